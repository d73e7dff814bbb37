"""Predictive mean matching: fill a number with the observed value of a row that is predicted alike."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Link, RegressionLink, State
from bayesimpute.models.chained.equations import NOISE_ROWS
from bayesimpute.models.chained.plan import Plan, spread_rows
from bayesimpute.models.chained.ruled import Wrapper

NEAREST = 5
_MOST_DONORS = 20_000


def matching(plan: Plan, inner: Link) -> Link:
    """Match on the link's predictive mean if it has one, else on its draw."""
    plain = isinstance(inner, RegressionLink) and type(inner).fill is RegressionLink.fill
    return MatchingLink(plan, inner) if plain else NearestLink(plan, inner)  # type: ignore[arg-type]


class MatchingLink(Wrapper):
    """Each gap takes one of its nearest donors, or any donor tied with that one, by its own noise.

    Donors get Bayesian bootstrap weights at each update. Where many are tied, as when all predictors are
    categories, new coefficients would change no match, and the weights carry the uncertainty instead.
    """

    def __init__(self, plan: Plan, inner: RegressionLink) -> None:
        super().__init__(inner)
        self.equation, responses = inner.equation, plan.responses(inner.j)
        self.rows = spread_rows(np.flatnonzero(~np.isnan(responses)), _MOST_DONORS).astype(np.int32)
        self.observed = responses[self.rows]
        # Sorted by score; `below` is the running total of the weights.
        self.scores, self.values, self.below = (np.zeros(len(self.rows) + extra) for extra in (0, 0, 1))

    def update(self, rng: Generator, state: State) -> None:
        self.inner.update(rng, state)
        scores = self._scores(state, self.rows)
        order = np.argsort(scores, kind="stable")
        self.scores[:], self.values[:] = scores[order], self.observed[order]
        np.cumsum(rng.standard_exponential(len(order)), out=self.below[1:])

    def fill(self, state: State, noise: np.ndarray) -> None:
        scores, k = self.scores, min(NEAREST, len(self.scores))
        first = np.searchsorted((scores[:-k] + scores[k:]) / 2, self._scores(state, state.gaps[self.j]))
        tied = np.searchsorted(scores, scores, "left"), np.searchsorted(scores, scores, "right")
        near = self._pick(first, first + k, noise[1])
        donors = self._pick(tied[0][near], tied[1][near], noise[2])
        totals = np.concatenate([[0], np.cumsum(self.values)])
        means = (totals[tied[1]] - totals[tied[0]]) / (tied[1] - tied[0])
        state.put(self.j, self.values[donors], means[first[:, None] + np.arange(k)].mean(axis=1))

    def arrays(self) -> list[np.ndarray]:
        return [*self.inner.arrays(), self.scores, self.values, self.below]

    def _scores(self, state: State, rows: np.ndarray) -> np.ndarray:
        """The predictive mean, without its noise."""
        return self.equation.predict(state, rows).draw(np.zeros((NOISE_ROWS, len(rows))))[1]

    def _pick(self, start: np.ndarray, stop: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        place = self.below[start] + uniform * (self.below[stop] - self.below[start])
        return np.clip(np.searchsorted(self.below, place, "right") - 1, start, stop - 1)


class NearestLink(Wrapper):
    """Takes the observed value nearest to another link's draw."""

    def __init__(self, plan: Plan, inner: Link) -> None:
        super().__init__(inner)
        responses = plan.responses(inner.j)
        self.values = np.unique(responses[~np.isnan(responses)])

    def fill(self, state: State, noise: np.ndarray) -> None:
        self.inner.fill(state, noise)
        drawn, expected = state.fills(self.j)
        nearest = self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, drawn)]
        state.put(self.j, nearest, np.clip(expected[:, 0] + nearest - drawn, self.values[0], self.values[-1]))
