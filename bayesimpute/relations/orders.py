"""Pairs of columns of which one never exceeds the other, where that is no matter of size or of chance."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from bayesimpute.relations.forms import Order
from bayesimpute.relations.observed import Observed

_ROWS = 200
_FEWEST_VALUES = 5
_SHUFFLED = 20, 0.03  # the number and the share of rows that must break it if the two were paired at random
_AS_ONE = 0.3  # that share, for columns that differ little beside their spread
_SMOOTH = 8  # the rows that a normal law would put beyond it: of the difference, and of that over the sum


def orders(observed: Observed) -> list[Order]:
    """Without those that follow from two others."""
    fields = [j for j in observed.measured if len(observed.distinct[j]) >= _FEWEST_VALUES]
    pairs = {pair for pair in _suspects(observed, fields) if _binds(observed, *pair)}
    above = {j: {high for low, high in pairs if low == j} for j in fields}
    direct = (pair for pair in sorted(pairs) if not any(pair[1] in above[k] for k in above[pair[0]]))
    return [Order.between(*pair) for pair in direct]


def _suspects(observed: Observed, fields: list[int]) -> Iterator[tuple[int, int]]:
    values = np.array([observed.sample[j][:_ROWS] for j in fields])
    lowest = np.array([observed.distinct[j][0] for j in fields])
    families = np.array([observed.table.fields[j].units.family for j in fields])
    for j, own, family in zip(fields, values, families, strict=True):
        likely = ~(own > values + 1e-9 * np.abs(own)).any(axis=1) & (observed.distinct[j][-1] > lowest)
        yield from ((j, k) for k in np.compress(likely & (families == family), fields).tolist() if k != j)


def _binds(observed: Observed, low: int, high: int) -> bool:
    """Whether it always holds, although the ranges overlap, and the rows press against it."""
    a, b = observed.complete((low, high))
    room = b - a
    if not (room > 0).any() or Order.between(low, high).broken({low: a, high: b}).any():
        return False
    if not (observed.table.fields[low].whole and observed.table.fields[high].whole):
        a, b = np.unique([a, b], axis=1)  # fractions that recur are one subject's, and count once
        room = b - a
    shuffled = np.searchsorted(np.sort(b), a).mean()
    if observed.table.fields[low].units.family != "number":  # times share their units for certain
        return bool(shuffled >= _SHUFFLED[0] / 2)
    if shuffled < max(_SHUFFLED[0], _SHUFFLED[1] * len(a)):
        return False
    # Rows in which both are 0 say nothing, and a column that is a multiple of the other leaves a skewed room.
    informative = (a != 0) | (b != 0)
    a, b, room = a[informative], b[informative], room[informative]
    scales = [room, room / (a + b)] if a.min() >= 0 else [room]
    nearest, near, usual = np.quantile(scales[-1], [0, 0.05, 0.5])
    beyond = min(len(x) * ndtr(-x.mean() / x.std()) for x in scales)
    # Either many rows crowd at the limit, or one reaches it and the two columns move as one.
    presses = near <= usual / 4 or (nearest <= usual / 8 and shuffled >= _AS_ONE * len(informative))
    return bool(beyond >= _SMOOTH and presses)
