"""The compiled chain of a sequence of regressions. It alternates between parameters and rows."""

import math

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.rows import FITTING
from bayesimpute.models.sequential import parameters as kernels
from bayesimpute.models.sequential.new_rows import network
from bayesimpute.models.sequential.regressions import (
    INTERCEPT,
    NOISE,
    SLOPE,
    Equation,
    PriorScales,
    Regressions,
)
from bayesimpute.models.sequential.rows import Work, update_rows

_PATH, _MOST_LEAPS = 1.5, 12  # a quarter turn of a normal posterior gives an independent draw
_ACCEPTANCE = 0.85
_NAMES = (SLOPE, INTERCEPT, NOISE)
_SIMULATED_ROWS, _MOST_COPIES = 4000, 8  # behind each estimate of the Fisher information


class RegressionStep:
    """One regression's parameters, and the tuning of their Hamiltonian steps."""

    def __init__(self, regressions: Regressions, equation: Equation, priors: PriorScales) -> None:
        j, terms = equation.field, equation.n_terms
        responses, intercepts = regressions.responses[j].matrix, regressions.intercepts[j].matrix
        count = responses.shape[1]
        each = intercepts.shape[1] // count
        slopes = (priors.slope_scale * regressions.slope_scales[equation.slopes]).reshape(terms, count).T
        scales = np.hstack([slopes, np.full((count, each), priors.intercept_scale)])
        own = intercepts.argmax(axis=1)
        places = np.where(intercepts.any(axis=1), terms + own % each, -1)
        channels, limits = np.column_stack([own // each, responses.sum(axis=1), places]), []
        if not regressions.table.fields[j].levelled:
            channels, scales = np.vstack([channels, [0, 0, terms + 1]]), np.c_[scales, priors.noise_scale]
            limits = [*regressions.limits(j), priors.noise_floor]
        self.regression = kernels.Regression(channels.astype(np.intp), scales.copy(), np.array(limits), terms)
        self.theta, self.metric, self.size = np.zeros(scales.shape), np.empty((0, 0, 0)), 0.5

    def move(self, rng: Generator, design: np.ndarray, outcome: np.ndarray, rate: float) -> float:
        """Move the parameters, and adapt the step size at `rate`. Returns the probability of accepting."""
        size = self.size * (0.4 + 0.8 * rng.random())
        path = (size, min(math.ceil(_PATH / self.size), _MOST_LEAPS), rng.standard_exponential())
        momentum = rng.standard_normal(self.theta.shape)
        accepted = kernels.hamiltonian_step(
            self.regression, self.theta, design, outcome, self.metric, momentum, *path
        )
        self.size = min(self.size * math.exp(rate * (accepted - _ACCEPTANCE)), 1.0)
        return accepted

    def measure(self, rng: Generator, design: np.ndarray) -> None:
        """Set the metric to each block's Fisher information, from the scores of simulated outcomes."""
        channels, scales, limits, terms = self.regression
        design, values = design[:terms], kernels.predict(self.regression, self.theta, design)
        copies = min(-(-_SIMULATED_ROWS // design.shape[1]), _MOST_COPIES)
        scores = np.tile(values, copies)
        strata = np.arange(copies).repeat(design.shape[1])
        outcome = kernels.simulate(limits, scores, (strata + rng.random(len(strata))) / copies)
        kernels.score(limits, outcome, scores)
        information = []
        for b, scale in enumerate(scales):
            own = channels[:, kernels.BLOCK] == b
            pull = channels[own, kernels.MULTIPLE] @ scores[own]
            rest = scores[own & (channels[:, kernels.INTERCEPT] >= 0)]
            weights = (pull * np.vstack([pull, rest])).reshape(len(rest) + 1, copies, -1).sum(axis=1)
            cross = design @ weights[1:].T
            block = np.block([[design * weights[0] @ design.T, cross], [cross.T, rest @ rest.T]])
            information.append(block * (1 + 1e-10 * np.eye(len(scale))) / copies + np.diag(scale**-2.0))
        self.metric = np.linalg.cholesky(information)

    def parameters(self) -> dict[str, np.ndarray]:
        """This regression's part of each of the graph's variables."""
        limits, terms = self.regression.limits, self.regression.terms
        slopes, rest = self.theta[:, :terms].T.ravel(), self.theta[:, terms:].ravel()
        if not len(limits):
            return {SLOPE: slopes, INTERCEPT: rest, NOISE: rest[:0]}
        return {SLOPE: slopes, INTERCEPT: rest[:1], NOISE: limits[kernels.FLOOR] + np.exp(rest[1:])}


class SequentialChain:
    """Its steps are tuned during the first `warmup` sweeps, and fixed from then on."""

    def __init__(self, regressions: Regressions, priors: PriorScales, warmup: int, rng: Generator) -> None:
        self.regressions, self.warmup, self.rng, self.sweeps = regressions, warmup, rng, 0
        table = regressions.table
        self.steps = [RegressionStep(regressions, equation, priors) for equation in regressions.equations]
        self.rows = table.values[regressions.order].T.copy()
        self.missing = np.isnan(self.rows)
        for values, gaps in zip(self.rows.T, self.missing.T, strict=True):
            values[gaps] = rng.choice(values[~gaps], gaps.sum())
        self.places = np.argsort(regressions.order)
        self.design = np.zeros((regressions.layout.terms.shape[1], table.n_rows))
        self.work = Work.of(regressions.layout.starts)
        self.acceptance = 1.0
        self.cells, self.expected = np.zeros(table.n_cells), np.zeros(table.slots[-1])
        self.read(everything=True)

    def sweep(self) -> None:
        self.update_parameters()
        if self.cells.size:
            net = network(self.regressions, self.parameters())
            update_rows(self.rng, net, self.rows, self.missing, self.work, 1, FITTING)
            self.read()

    def update_parameters(self) -> None:
        done, self.sweeps = self.sweeps, self.sweeps + 1
        # The metric follows the chain closely at first, and the step size has a last stretch to itself.
        due = 0 < done < 0.7 * self.warmup and int(2 * math.log(done + 1)) > int(2 * math.log(done))
        rate = min(1.0, 5 / math.sqrt(done + 1)) * (1 - done / self.warmup) if done < self.warmup else 0.0
        accepted = []
        for step, outcome in zip(self.steps, self.rows.T.copy(), strict=True):
            if due or not done:
                step.measure(self.rng, self.design)
            accepted.append(step.move(self.rng, self.design, outcome, rate))
        self.acceptance = sum(accepted) / max(len(accepted), 1)

    def parameters(self) -> dict[str, np.ndarray]:
        """The graph's variables."""
        parts = [step.parameters() for step in self.steps]
        return {name: np.concatenate([[], *(part[name] for part in parts)]) for name in _NAMES}

    def graph_point(self) -> dict[str, np.ndarray]:
        """The chain's state as values of all the graph's free variables."""
        from bayesimpute.sampling.pymc.gaps import gap_name

        table = self.regressions.table
        return self.parameters() | {gap_name(j): self.cells[table.span(j)] for j in table.incomplete}

    def read(self, everything: bool = False) -> None:
        """Carry the gaps, or `everything` in the rows, to the design and the vectors of cells."""
        table = self.regressions.table
        for j in range(len(table.fields)) if everything else table.incomplete:
            place, gaps, coding = self.places[j], table.gap_rows[j], self.regressions.terms[j].matrix
            rows, first = slice(None) if everything else gaps, self.regressions.equations[place].n_terms
            values, slots = self.rows[:, place], slice(table.slots[j], table.slots[j + 1])
            self.cells[table.span(j)] = cells = values[gaps]
            if table.fields[j].levelled:
                self.design[first : first + coding.shape[1], rows] = coding[values[rows].astype(np.intp)].T
                self.expected[slots] = (cells[:, None] == np.arange(len(coding))).ravel()
            else:
                self.design[first, rows], self.expected[slots] = values[rows], cells

    def snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        drawn = {name: values for name, values in self.parameters().items() if values.size}
        return drawn, {"acceptance_rate": self.acceptance}
