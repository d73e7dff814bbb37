"""The fusion rules whose focal sets are the single classes and one chain of nested sets."""

from typing import NamedTuple

import numpy as np

from bayesimpute.evidence.draws import Draws
from bayesimpute.evidence.scores import utility

_DISSENT = 0.1


class NestedMasses(NamedTuple):
    """A mass function per row. Both arrays are rows x classes.

    A class holds `floor` alone. With `rest` sorted downwards, the top i classes hold
    ``i * (rest[i] - rest[i + 1])`` together, so that a class's pignistic share of the chain is its `rest`.
    """

    floor: np.ndarray
    rest: np.ndarray

    def probability(self) -> np.ndarray:
        return self.floor + self.rest

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        order, chain = _chain(self.rest)
        rank = np.argsort(order)
        holding = np.cumsum(chain[:, ::-1], axis=1)[:, ::-1]
        return self.floor + chain[:, :1] * (rank == 0), self.floor + np.take_along_axis(holding, rank, axis=1)

    def decision(self) -> np.ndarray:
        """Which classes are in the set of highest expected u65; the smaller set wins a tie."""
        probability = self.probability()
        order = np.argsort(-probability, kind="stable")
        sizes = np.arange(1, order.shape[1] + 1)
        expected = np.take_along_axis(probability, order, axis=1).cumsum(axis=1) * utility(sizes)
        last = (expected >= expected.max(axis=1, keepdims=True) - 1e-12).argmax(axis=1, keepdims=True)
        return np.argsort(order) <= last

    def focal_sets(self, row: int) -> list[tuple[list[int], float]]:
        (order,), (chain,) = _chain(self.rest[[row]])
        singles = [([label], value) for label, value in enumerate(self.floor[row])]
        return singles + [(list(order[: last + 1]), value) for last, value in enumerate(chain)]


def _chain(rest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The classes by falling `rest`, and the mass of the top one, the top two, and so on."""
    order = np.argsort(-rest)
    steps = -np.diff(np.take_along_axis(rest, order, axis=1), append=0.0)
    # Remainders that differ by rounding alone are equal, and make no focal set.
    return order, np.where(steps > 1e-14, steps, 0.0) * np.arange(1, rest.shape[1] + 1)


def _with_ignorance(singles: np.ndarray, ignorance: np.ndarray) -> NestedMasses:
    """Normalise masses on the single classes and on the whole frame."""
    total = (singles.sum(axis=1) + ignorance)[:, None]
    rest = np.ones_like(singles) * ignorance[:, None] / total / singles.shape[1]
    return NestedMasses(singles / total, rest)


def average(draws: Draws) -> NestedMasses:
    """The mean probability, all of it on single classes."""
    trusted = draws.trusted()
    return _with_ignorance(draws.mean() * trusted[:, None], 1.0 - trusted)


def consensus(draws: Draws) -> NestedMasses:
    """The mean probability, of which a class holds alone only what nine tenths of the imputations grant."""
    mean, ignorance = average(draws)
    floor = np.minimum(mean, draws.quantile(_DISSENT))
    return NestedMasses(floor, mean - floor + ignorance)


def cautious(draws: Draws) -> NestedMasses:
    """Denoeux's rule, which on these masses keeps each class's best odds against ignorance."""
    if (draws.reliability >= 1).any():
        raise ValueError("The cautious rule needs every reliability below 1. Its default is 0.9.")
    odds = (draws.values * (draws.reliability / (1 - draws.reliability))[:, None, :]).max(axis=2)
    return _with_ignorance(odds, np.ones(len(odds)))


def discounted(draws: Draws) -> NestedMasses:
    """Dempster's rule, after each imputation is discounted to its share of the vote."""
    kept = draws.reliability * draws.share
    ignorance = (1 - kept).prod(axis=1)
    commonality = (draws.values * kept[:, None, :] + (1 - kept)[:, None, :]).prod(axis=2)
    return _with_ignorance(np.maximum(commonality - ignorance[:, None], 0.0), ignorance)
