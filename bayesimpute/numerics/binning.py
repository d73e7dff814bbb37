"""Cutting one column into bins."""

from typing import NamedTuple

import numpy as np

from bayesimpute.numerics.chimerge import chimerge

SAMPLE = 20_000  # cuts and ranks settle long before this many rows


class Bins(NamedTuple):
    """Intervals closed on the right."""

    cuts: np.ndarray
    levelled: bool = False  # the values are level codes, and so their own bins

    @property
    def size(self) -> int:
        return len(self.cuts) + 1

    def code(self, x: np.ndarray) -> np.ndarray:
        """Each value's bin, or -1 for a gap."""
        if self.levelled:
            return np.fmax(x, -1).astype(np.int16)
        codes = -np.isnan(x).astype(np.int16)
        for cut in self.cuts:
            codes += x > cut
        return codes


def evenly_spaced(size: int, most: int = SAMPLE) -> np.ndarray:
    return np.arange(size) if size <= most else np.arange(most) * size // most


def level_bins(levels: int) -> Bins:
    return Bins(np.arange(levels - 1) + 0.5, levelled=True)


def numeric_bins(x: np.ndarray, most: int, labels: np.ndarray | None = None, alpha: float = 0.05) -> Bins:
    """At most `most` bins: one per value if that is enough, else by ChiMerge or, unlabelled, by quantile."""
    rows = np.flatnonzero(~np.isnan(x))
    values = np.sort(x[rows[evenly_spaced(len(rows))]])
    steps = np.flatnonzero(values[1:] > values[:-1])
    if len(steps) >= most:
        if labels is not None and len(rows := rows[labels[rows] >= 0]):
            rows = rows[evenly_spaced(len(rows))]
            return _between(*chimerge(x[rows], labels[rows], int(labels.max()) + 1, alpha, 1, most))
        steps = _equal_shares(steps, len(values), most)
    return _between(values[steps], values[steps + 1])


def _between(low: np.ndarray, high: np.ndarray) -> Bins:
    # A hair above the middle, so that a new value at the middle goes down in any units.
    cuts = low + (high - low) * 0.500001
    return Bins(np.where(cuts < high, cuts, low))


def _equal_shares(steps: np.ndarray, size: int, most: int) -> np.ndarray:
    """The steps that part sorted values most evenly. What a run of ties leaves is shared out afresh."""
    chosen, start = [], 0
    for remaining in range(most, 1, -1):
        if len(steps):
            nearest = np.argmin(np.abs(steps + 1 - start - (size - start) / remaining))
            chosen.append(steps[nearest])
            start, steps = steps[nearest] + 1, steps[nearest + 1 :]
    return np.array(chosen)
