"""The links of an analysis's outcome and covariates."""

from typing import Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Chain, State
from bayesimpute.models.chained.compatible.outcomes import Drawable, Outcome
from bayesimpute.models.chained.compatible.terms import Arrays, Rows, Terms
from bayesimpute.models.chained.equations import NOISE_ROWS, Equation, Levels, Numbers
from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.kernels.candidates import narrow_to_present, resample, spread_noise, turn_away
from bayesimpute.models.chained.kernels.noise import SHARE
from bayesimpute.models.chained.plan import Plan, spread_rows
from bayesimpute.table import Table

CANDIDATES = 6  # the present value among them
_MOST_ENUMERATED = 24  # levels
_BATCH = 4000  # gaps
_TUNED_AT = (8, 20)  # updates, all within the warm-up
_STICKY = 0.5  # the mean chance of keeping the present value, above which a finer step is added
_FINER, _MOST_STEPS = 0.25, 8


class _AnalysisLink:
    """A link that holds a model of the outcome, fitted to `rows`."""

    def __init__(self, plan: Plan, j: int, terms: Terms, outcome: Outcome, rows: np.ndarray) -> None:
        self.j, self.terms, self.outcome, self._fitted_rows = j, terms, outcome, rows
        self._fitted: Rows | None = None
        self._batches: tuple[Table | None, list[tuple[slice, Rows]]] = None, []

    def _update_outcome(self, rng: Generator, state: State) -> None:
        if self._fitted is None:
            self._fitted = Rows(self.terms, state.table, self._fitted_rows)
        arrays = self._fitted.arrays(state.cells)
        inputs, _ = self._inputs(state, self._fitted.rows, arrays)
        self.outcome.update(rng, inputs, self._seen(state, self._fitted, arrays))

    def _inputs(self, state: State, rows: np.ndarray, arrays: Arrays) -> tuple[Inputs, np.ndarray]:
        """The outcome's predictors, and -inf for each row outside the formula's domain."""
        inputs = self.outcome.predictors.inputs(state, rows)
        return inputs, self.terms.write(arrays, inputs.features[len(self.outcome.predictors.read) :])

    def _seen(self, state: State, rows: Rows, arrays: Arrays) -> Any:
        if rows.seen is None or not rows.incomplete.isdisjoint(self.outcome.reads):
            lead = self.outcome.predictors.j
            coded = state.table.values[lead, rows.rows]
            if state.table is state.plan.table and lead in state.plan.structure.gated:
                coded = state.plan.responses(lead)[rows.rows]
            rows.seen = self.outcome.observe(coded, arrays)
        return rows.seen

    def _gaps(self, table: Table) -> list[tuple[slice, Rows]]:
        """This field's gaps in batches, each with its place among them."""
        known, batches = self._batches
        if known is not table:
            gaps = table.gap_rows[self.j]
            places = [slice(start, start + _BATCH) for start in range(0, len(gaps), _BATCH)]
            batches = [(at, Rows(self.terms, table, gaps[at])) for at in places]
            self._batches = table, batches
        return batches


class OutcomeLink(_AnalysisLink):
    """Fills the outcome from its model."""

    outcome: Drawable

    def update(self, rng: Generator, state: State) -> None:
        self._update_outcome(rng, state)

    def fill(self, state: State, noise: np.ndarray) -> None:
        parts = []
        for at, rows in self._gaps(state.table):
            inputs, _ = self._inputs(state, rows.rows, rows.arrays(state.cells))
            parts.append(self.outcome.draw(inputs, np.ascontiguousarray(noise[:, at])))
        state.put(self.j, *map(np.concatenate, zip(*parts, strict=True)))

    def arrays(self) -> list[np.ndarray]:
        return self.outcome.arrays()


class CovariateLink(_AnalysisLink):
    """Draws candidates from the covariate's own equation, and picks one by the outcome's likelihood.

    A few levels are all tried. Otherwise the present value is one of the candidates, which makes the step
    exact for any number of them. If the outcome says so much that the present value mostly wins, further
    steps draw candidates ever closer to it.
    """

    def __init__(self, plan: Plan, j: int, terms: Terms, outcome: Outcome, rows: np.ndarray) -> None:
        super().__init__(plan, j, terms, outcome, rows)
        # Fitted to all rows, the equation would cost more than a plain one if it had as many trees.
        self.field, share = (
            plan.table.fields[j],
            max(1 - len(plan.table.gap_rows[j]) / plan.table.n_rows, 0.5),
        )
        priors = plan.priors._replace(trees=int(np.ceil(share * plan.priors.trees)))
        self.prior = Equation(j, self.field, plan.recipe(j), priors)
        self.steps, self.updates = np.zeros(1), 0
        self.reading = terms.readings.get(self.field.name)
        following = plan.structure.descendants[j].intersection(plan.structure.derived)
        self.derived = [(name, k) for name, k in terms.fields.items() if k in following]

    def arrays(self) -> list[np.ndarray]:
        return [*self.prior.arrays(), *self.outcome.arrays(), self.steps]

    def update(self, rng: Generator, state: State) -> None:
        self._start_on_support(state)
        if isinstance(state, Chain):
            _adopt_loosened(state, self.terms)
            state.resting.discard(self.outcome.predictors.j)  # its fills must follow every move of these
        values, rows = state.column(self.j), _applicable(state, self.j)
        self.prior.update(
            rng, state, self.prior.sample(state, rows, values if len(rows) == len(values) else values[rows])
        )
        self._update_outcome(rng, state)
        self.updates += 1
        if self.updates in _TUNED_AT and self.prior.number:
            self._tune(rng, state, values)

    def fill(self, state: State, noise: np.ndarray) -> None:
        present, parts = state.cells[state.table.span(self.j)], []
        for at, rows in self._gaps(state.table):
            values, keys, arrays = present[at], noise[2, at], rows.arrays(state.cells)
            predictive = self.prior.predict(state, rows.rows)
            for step in range(int(self.steps[0]) + 1):
                candidates, shares, chosen = self._step(state, rows, arrays, predictive, values, keys, step)
                values = candidates[np.arange(len(chosen)), chosen]
            parts.append((values, self._expectations(candidates, shares)))
        state.put(self.j, *(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))))

    def present_likelihood(self, state: State, rows: Rows) -> np.ndarray:
        """The outcome's log-likelihood in each row, under the present fill."""
        arrays = rows.arrays(state.cells)
        inputs, scores = self._inputs(state, rows.rows, arrays)
        self.outcome.score(inputs, self._seen(state, rows, arrays), scores[:, None])
        return scores

    def _start_on_support(self, state: State) -> None:
        """A rough start may lie between, or beyond, the values of a number that has only a few."""
        if not self.updates and len(support := self.prior.recipe.support) and len(state.gaps[self.j]):
            start = state.fills(self.j)[0]
            state.put(self.j, support[np.searchsorted((support[1:] + support[:-1]) / 2, start)])

    def _step(
        self,
        state: State,
        rows: Rows,
        arrays: Arrays,
        predictive: Levels | Numbers,
        present: np.ndarray,
        keys: np.ndarray,
        step: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The candidates [gap, candidate], their chances, and which one is chosen."""
        noise = np.empty((NOISE_ROWS, len(keys), CANDIDATES))
        spread_noise(keys, step, noise)
        if isinstance(predictive, Levels):
            candidates, scores = _level_candidates(predictive, present, noise)
        else:
            candidates, scores = _number_candidates(predictive, present, noise, step, self.field.limits)
        if self.reading is not None:
            candidates = self.reading.snapped(candidates)
        scores += self._likelihood(state, rows, arrays, candidates)
        chosen = np.empty(len(keys), np.intp)
        spare = noise[2, :, 0].copy()  # the present value needs no noise
        resample(scores, spare, chosen)
        if isinstance(predictive, Numbers):
            turn_away(candidates, scores, spare, chosen)
        if chosen.min() < 0:  # a start outside the formula's domain: begin again from an observed value
            lost, seen = chosen < 0, state.plan.table.values[self.j]
            candidates[lost, 0], scores[lost, 0], chosen[lost] = (
                np.nanquantile(seen, 0.5, method="lower"),
                1,
                0,
            )
        return candidates, scores, chosen

    def _likelihood(self, state: State, rows: Rows, present: Arrays, candidates: np.ndarray) -> np.ndarray:
        copies, flat = candidates.shape[1], candidates.ravel()
        arrays = {name: values.repeat(copies) for name, values in present.items()}
        tried = [] if self.reading is None else [(self.field.name, flat)]
        tried += [(name, self._derive(state, rows.rows, k, candidates).ravel()) for name, k in self.derived]
        refused = []
        for name, coded in tried:
            reading = self.terms.readings[name]
            if reading.reach is not None or coded is not flat:
                low, high = reading.reach or (-np.inf, np.inf)
                refused.append(~((coded >= low) & (coded <= high)))
                coded = np.nan_to_num(coded)
            arrays[name] = reading(coded)
        inputs, scores = self._inputs(state, rows.rows.repeat(copies), arrays)
        for mask in refused:
            scores[mask] = -np.inf
        self.outcome.predictors.codings[self.j].write(inputs.features, np.arange(len(flat)), flat)
        scores = scores.reshape(candidates.shape)
        if any(name in self.outcome.reads for name, _ in tried):
            self.outcome.score(inputs, self.outcome.observe(flat, arrays), scores)
        else:
            self.outcome.score(inputs, self._seen(state, rows, present), scores)
        return scores

    def _derive(self, state: State, rows: np.ndarray, k: int, candidates: np.ndarray) -> np.ndarray:
        """Derived field k under each candidate. Where it or this field is observed, it stays as it is."""
        table, found = state.table, np.empty(candidates.shape)
        found[:] = table.values[k, rows, None]
        blank, drawn = np.isnan(found[:, 0]), np.isnan(table.values[self.j, rows])
        cells = table.starts[self.j] + np.searchsorted(table.gap_rows[self.j], rows[drawn])
        before = state.cells[cells]
        for c in range(candidates.shape[1]):
            state.cells[cells] = candidates[drawn, c]
            found[blank, c] = state.reader.derived(k, rows[blank], state.cells)
        state.cells[cells] = before
        return found

    def _expectations(self, candidates: np.ndarray, shares: np.ndarray) -> np.ndarray:
        levels = self.field.n_levels
        if not levels:
            return np.einsum("ik,ik->i", candidates, shares)
        slots = candidates.astype(np.intp) + levels * np.arange(len(shares))[:, None]
        return np.bincount(slots.ravel(), shares.ravel(), levels * len(shares))

    def _tune(self, rng: Generator, state: State, values: np.ndarray) -> None:
        """Count the steps that it takes to move rows whose outcome is known."""
        gaps = np.intersect1d(state.gaps[self.j], self._fitted_rows, assume_unique=True)
        rows = Rows(self.terms, state.table, spread_rows(gaps if len(gaps) else self._fitted_rows, 100))
        predictive, arrays = self.prior.predict(state, rows.rows), rows.arrays(state.cells)
        keys = rng.random(len(rows.rows))
        for step in range(_MOST_STEPS + 1):
            self.steps[0] = step
            candidates, shares, _ = self._step(state, rows, arrays, predictive, values[rows.rows], keys, step)
            if shares[:, 0].mean() < _STICKY:
                break


def _level_candidates(
    predictive: Levels, present: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Candidates and their log weights before the outcome is seen."""
    shares, support = predictive
    if shares.shape[1] <= _MOST_ENUMERATED:
        candidates = np.empty(shares.shape)
        candidates[:] = support if len(support) else np.arange(shares.shape[1])
        return candidates, np.log(np.maximum(shares, 1e-300))
    below = shares.cumsum(axis=1)[:, None, :-1]
    codes = (below < noise[1, :, :, None]).sum(axis=2)
    candidates = support[codes] if len(support) else codes.astype(float)
    candidates[:, 0] = present
    return candidates, np.zeros(candidates.shape)


def _number_candidates(
    predictive: Numbers, present: np.ndarray, noise: np.ndarray, step: int, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    centre, precision, settings, warp, warped_limits, shares, masses = predictive
    piled = None if shares is None else (present[:, None] == masses).any(axis=1)
    if step:
        centre, precision, spare = centre.copy(), precision.copy(), noise[:, :, 0].copy()
        narrow_to_present(present, settings, warp, warped_limits, _FINER**step, spare, centre, precision)
        settings, shares = settings.copy(), None
        settings[SHARE] = 0
    elif shares is not None:
        shares = shares.repeat(CANDIDATES, axis=0)
        masses = masses if len(masses) == 1 else masses.repeat(CANDIDATES, axis=0)
    repeated = Numbers(
        centre.repeat(CANDIDATES), precision.repeat(CANDIDATES), settings, warp, warped_limits, shares, masses
    )
    candidates = repeated.draw(noise.reshape(NOISE_ROWS, -1))[0].reshape(-1, CANDIDATES)
    candidates[:, 0] = present
    scores = np.zeros(candidates.shape)
    if step and piled is not None:  # nothing lies close to a point mass
        scores[piled, 1:] = -np.inf
    if limits != (-np.inf, np.inf):
        scores[(present < limits[0] - 1e-9) | (present > limits[1] + 1e-9), 0] = -np.inf
    return candidates, scores


def _applicable(state: State, j: int) -> np.ndarray:
    """The rows, observed or filled, in which field j applies."""
    if j not in state.plan.structure.gated:
        return np.arange(state.table.n_rows, dtype=np.int32)
    applies, gaps = ~np.isnan(state.plan.responses(j)), state.table.gap_rows[j]
    applies[gaps] = state.reader.holds(state.reader.rules.only_if[j], gaps, state.cells)
    return np.flatnonzero(applies)


def _adopt_loosened(state: Chain, terms: Terms) -> None:
    """Near copies are moved together in the predictors alone. Make those the present values."""
    if not len(state.ties.rows):
        return
    for j in terms.fields.values():
        if len(state.gaps[j]) and not state.table.fields[j].levelled:
            coding, cells = state.plan.codings[j], state.cells[state.table.span(j)]
            fed = state.features[int(coding.first), state.gaps[j]]
            moved = np.abs(fed - np.clip(cells, *coding.reach)) > 1e-5 * (1 + np.abs(fed))
            cells[moved] = fed[moved]
