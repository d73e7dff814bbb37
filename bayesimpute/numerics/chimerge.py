"""Kerber's ChiMerge in n log n: a tournament tree holds the chi-square of each adjacent pair."""

import numpy as np

from bayesimpute.numerics.compiler import kernel

_PADDING = 1e-4  # added to every cell, as R's discretization::chiM does
_TIE = 1 + 1e-12


@kernel
def chi_square(counts: np.ndarray, a: int, b: int) -> float:
    """Pearson's statistic of rows a and b, in a form that is exactly 0 for equal rows."""
    total_a = total_b = value = 0.0
    for c in range(counts.shape[1]):
        total_a += counts[a, c] + _PADDING
        total_b += counts[b, c] + _PADDING
    for c in range(counts.shape[1]):
        in_a, in_b = counts[a, c] + _PADDING, counts[b, c] + _PADDING
        value += (in_a * total_b - in_b * total_a) ** 2 / (in_a + in_b)
    return value / (total_a * total_b)


@kernel
def _enter(tree: np.ndarray, pair: int, value: float) -> None:
    node = len(tree) // 2 + pair
    while node > 0 and tree[node] != value:
        tree[node] = value
        if tree[node ^ 1] < value:
            value = tree[node ^ 1]
        node //= 2


@kernel
def _leftmost_smallest(tree: np.ndarray) -> int:
    node, limit = 1, tree[1] * _TIE
    while node < len(tree) // 2:
        node = 2 * node + (tree[2 * node] > limit)
    return node - len(tree) // 2


@kernel
def _merge(
    counts: np.ndarray, tree: np.ndarray, links: np.ndarray, threshold: float, fewest: int, most: int
) -> None:
    """Merge in place. An interval goes by its first value; links[i] is (previous, next), or -1 once gone."""
    size = remaining = len(counts)
    for a in range(size - 1):
        _enter(tree, a, chi_square(counts, a, a + 1))
    while remaining > fewest and (tree[1] <= threshold or remaining > most):
        a = _leftmost_smallest(tree)
        before, b = links[a, 0], links[a, 1]
        after = links[b, 1]
        for c in range(counts.shape[1]):
            counts[a, c] += counts[b, c]
        links[a, 1], links[b, 1] = after, -1
        if after < size:
            links[after, 0] = a
        _enter(tree, a, chi_square(counts, a, after) if after < size else np.inf)
        _enter(tree, b, np.inf)
        if before >= 0:
            _enter(tree, before, chi_square(counts, before, a))
        remaining -= 1


def midpoints(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Cuts that keep `low` in the lower bin and `high` in the upper, even for neighbouring floats."""
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def chimerge(
    values: np.ndarray,
    labels: np.ndarray,
    classes: int,
    alpha: float = 0.05,
    min_intervals: int = 1,
    max_intervals: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The values just below and just above each cut. There are no gaps, and `labels` holds class codes."""
    from scipy.special import chdtri

    distinct, position = np.unique(values, return_inverse=True)
    size = len(distinct)
    if size < 2:
        return np.empty(0), np.empty(0)
    counts = np.bincount(position * classes + labels, minlength=size * classes).reshape(size, classes)
    tree = np.full(2 << (size - 1).bit_length(), np.inf)
    links = np.arange(size)[:, None] + np.array([-1, 1])
    threshold = float(chdtri(classes - 1, alpha)) if classes > 1 else np.inf
    _merge(counts, tree, links, threshold, int(min_intervals), int(max_intervals or size))
    starts = np.flatnonzero(links[:, 1] >= 0)[1:]
    return distinct[starts - 1], distinct[starts]
