"""Make a number's fills keep the moments that a regression on the completed table is made of.

An equation is fitted on its own scale, and shrinks its curves. Values drawn from it for the observed rows
would then not have the data's own variance, nor their covariances with the predictors, and effects would
fade. So such replicates are drawn, and the equation's centre and spread are moved until they do, on average
over the posterior. The move is an offset, outside the graph. With heavy tails the moments are less sure than
the posterior is, so the offset also varies by the excess of their sandwich variance.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import PRODUCT
from bayesimpute.models.chained.equation import Equation, Limits, Sample, confined
from bayesimpute.models.chained.families.base import Predictive, Target, fresh_noise
from bayesimpute.models.chained.spec import UNSHRUNK
from bayesimpute.models.chained.state import State
from bayesimpute.table.inference import usual_range

EARLY, EVERY = range(5, 15), 5  # the updates after which the offset is refined: these, and then every fifth
MOST_ALLOWED = 0.2  # of the noise's variance
_NUDGE, _MOST_DOUBT = 0.05, 0.15
_PRIOR_ROWS = 20  # the offset is held at zero with the weight of so many rows
_MOST_SHIFT = np.float32(1)  # standard deviations of the noise
_MOST_STRETCH = 0.5  # the log of a factor on the noise


class CalibratedEquation(Equation):
    """The offset is linear in the unshrunk terms and the products.

    Where other columns confine the fills, `row_limits` confine the replicates likewise.
    """

    def __init__(self, j: int, target: Target, sample: Sample, row_limits: Limits | None = None) -> None:
        super().__init__(j, target, sample)
        self.row_limits, self.needed = row_limits, bool(row_limits or not self.family.keeps_moments)
        groups = self.spec.groups
        moved = (groups == UNSHRUNK) | (self.spec.sources[: len(groups)] == PRODUCT)
        self.terms, self.rows = np.union1d([0], np.flatnonzero(moved)), sample.rows
        # Each has a settled part, and one that every update redraws, with the spread `root` or `doubt`.
        self.shift, self.stretch = np.zeros((2, len(self.terms)), np.float32), np.zeros(2)
        self.root = np.zeros((len(self.terms), 0))
        self.doubt = 0.0
        self.updates = self.steps = 0
        self.observed, self.inverse, self.penalty = np.empty(0), np.empty((0, 0)), 0.0
        # Drawn coefficients add this share of the noise's variance to a fill, so the noise gives it up.
        self.allowance = 0.5 * np.log1p(-min((len(self.terms) - 1) / len(self.rows), MOST_ALLOWED))

    def update(self, rng: Generator, state: State) -> None:
        super().update(rng, state)
        self.updates += 1
        if self.needed and (self.updates in EARLY or self.updates % EVERY == 0):
            self._refine(rng, state)
        self.shift[1] = self.root @ rng.standard_normal(self.root.shape[1])
        self.stretch[1] = self.doubt * rng.standard_normal()

    def predict(self, state: State, rows: np.ndarray) -> Predictive:
        design = self.design(state, rows)
        shift = _bounded(self.shift.sum(axis=0) @ design.matrix[self.terms, : design.size])
        parameters = self.family.moved(
            self.family.predict(design), shift, self.stretch.sum() + self.allowance
        )
        return Predictive(self.family, parameters, self.limits)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"shift": self.shift, "stretch": self.stretch}

    def _refine(self, rng: Generator, state: State) -> None:
        """One step of stochastic approximation (Robbins and Monro, 1951), scaled as Newton's would be."""
        design, noise = self.design(state, self.rows), fresh_noise(rng, len(self.rows))
        terms, parameters = design.matrix[self.terms, : design.size], self.family.predict(design)
        own = Predictive(self.family, parameters, self.limits)
        limits = (
            confined(own, self.row_limits(state)[:, self.rows]).limits if self.row_limits else self.limits
        )

        def replicate(extra: float) -> tuple[np.ndarray, ...]:
            moved = self.family.moved(
                parameters, _bounded(self.shift[0] @ terms) + np.float32(extra), self.stretch[0]
            )
            return self.family.draw(moved, noise, limits)

        (drawn, expected), wide = replicate(0.0), terms.astype(float)
        if not self.steps:
            slopes = np.abs(replicate(_NUDGE)[1] - expected) / _NUDGE
            self._start(wide, expected, slopes, self.family.smooth(parameters, drawn).any())
        self.steps += 1
        missed = wide @ (self.observed - expected) - self.penalty * self.shift[0]
        self.shift[0] += self.inverse @ missed / (self.steps + 1)
        both = np.array([self.observed, drawn])
        both -= np.linalg.solve(wide @ wide.T + 1e-3 * np.eye(len(wide)), wide @ both.T).T @ wide
        seen, replicated = np.einsum("ki,ki->k", both, both)
        excess = np.sum(np.square(both[0] ** 2)) / (seen**2 + 1e-300) - 3 / len(drawn)
        self.doubt = min(math.sqrt(max(excess, 0.0)) / 2, _MOST_DOUBT)
        step = (seen - replicated) / (seen + replicated + 1e-300) / (self.steps + 1)
        self.stretch[0] = min(max(self.stretch[0] + step, -_MOST_STRETCH), _MOST_STRETCH)

    def _start(self, terms: np.ndarray, expected: np.ndarray, slopes: np.ndarray, smooth: np.bool_) -> None:
        """Fix the steps' scale, from the `slopes` of the expectations in the shift, and the shift's doubt."""
        assert self.sample
        values, identity = self.sample.values[self.rows], np.eye(len(terms))
        self.observed, self.penalty = (
            np.clip(values, *usual_range(values)),
            _PRIOR_ROWS * slopes.mean() + 1e-9,
        )
        self.inverse = np.linalg.inv((terms * slopes) @ terms.T + self.penalty * identity)
        if smooth:
            influence = self.inverse @ (terms * (self.observed - expected))
            posterior = np.linalg.inv(terms @ terms.T + _PRIOR_ROWS * identity)
            variances, axes = np.linalg.eigh(influence @ influence.T - posterior)
            self.root = axes * np.sqrt(np.maximum(variances, 0))


def _bounded(shifts: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(shifts, -_MOST_SHIFT), _MOST_SHIFT)
