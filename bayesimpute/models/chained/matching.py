"""Predictive mean matching: fill a number with the observed value of a row that is predicted alike."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.equation import Equation, Sample
from bayesimpute.models.chained.families.base import (
    NOISE_ROWS,
    OPEN,
    Arrays,
    Distribution,
    Predictive,
    Target,
)
from bayesimpute.models.chained.pilot.sample import spread_rows
from bayesimpute.models.chained.state import State

NEAREST = 5
_MOST_DONORS = 20_000


class MatchedEquation(Equation, Distribution):
    """Each gap takes one of its nearest donors, or any donor tied with that one, by its own noise.

    Donors get Bayesian bootstrap weights at each update. Where many are tied, as when all predictors are
    categories, new coefficients would change no match, and the weights carry the uncertainty instead.
    """

    def __init__(self, j: int, target: Target, sample: Sample) -> None:
        super().__init__(j, target, sample)
        self.donors = spread_rows(sample.rows, _MOST_DONORS)
        self.observed = sample.values[self.donors]
        # Sorted by predictive mean; `below` is the running total of the weights.
        self.means, self.values, self.below = (np.zeros(len(self.donors) + extra) for extra in (0, 0, 1))

    def update(self, rng: Generator, state: State) -> None:
        super().update(rng, state)
        means = self.predict(state, self.donors).parameters[0]
        order = np.argsort(means, kind="stable")
        self.means[:], self.values[:] = means[order], self.observed[order]
        np.cumsum(rng.standard_exponential(len(order)), out=self.below[1:])

    def predict(self, state: State, rows: np.ndarray) -> Predictive:
        fitted = super().predict(state, rows)
        return Predictive(self, (fitted.draw(np.zeros((NOISE_ROWS, len(rows))))[1], *fitted.parameters))

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        means, k = self.means, min(NEAREST, len(self.means))
        first = np.searchsorted((means[:-k] + means[k:]) / 2, parameters[0])
        tied = np.searchsorted(means, means, "left"), np.searchsorted(means, means, "right")
        near = self._pick(first, first + k, noise[1])
        donors = self._pick(tied[0][near], tied[1][near], noise[2])
        totals = np.concatenate([[0], np.cumsum(self.values)])
        averages = (totals[tied[1]] - totals[tied[0]]) / (tied[1] - tied[0])
        return self.values[donors], averages[first[:, None] + np.arange(k)].mean(axis=1)

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        """Donors give no density to other values, so the regression's stands in."""
        return self.family.logpdf(parameters[1:], values, limits)

    def state(self) -> dict[str, np.ndarray]:
        return super().state() | {"means": self.means, "donors": self.values, "weights": self.below}

    def _pick(self, start: np.ndarray, stop: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        place = self.below[start] + uniform * (self.below[stop] - self.below[start])
        return np.clip(np.searchsorted(self.below, place, "right") - 1, start, stop - 1)
