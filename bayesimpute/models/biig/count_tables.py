"""Counting and reading the tables of a discrete naive Bayes model.

`codes` is [column, row], with -1 for a gap. One array [entry, level of the response] holds all tables of a
model. Entry 0 is the response's own. Each row of `factors` is (predictor, its number of levels, its parent
or -1, its first entry). A factor has one group of entries for all rows, then one per level of its parent.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesimpute.numerics.binning import Bins
from bayesimpute.numerics.compiler import kernel


def bin_codes(bins: Sequence[Bins], values: np.ndarray) -> np.ndarray:
    codes = np.empty(values.shape, np.int16)
    for j, own in enumerate(bins):
        codes[j] = own.code(values[j])
    return codes


class Binned(NamedTuple):
    codes: np.ndarray  # [column, row]
    sizes: np.ndarray  # [column]: its number of levels
    gaps: np.ndarray  # the rows of all gaps, column by column
    starts: np.ndarray  # [column + 1]: where its gaps begin

    @classmethod
    def of(cls, bins: Sequence[Bins], values: np.ndarray) -> "Binned":
        codes, sizes = bin_codes(bins, values), np.array([own.size for own in bins])
        gaps = [np.empty(0, np.uint32), *(np.flatnonzero(x < 0).astype(np.uint32) for x in codes)]
        return cls(codes, sizes, np.concatenate(gaps), np.cumsum([len(rows) for rows in gaps]))

    def rows(self, column: int) -> np.ndarray:
        return self.gaps[self.starts[column] : self.starts[column + 1]]


@kernel
def count_rows(codes: np.ndarray, column: int, factors: np.ndarray, counts: np.ndarray) -> None:
    """Count every row. Gaps go to a spare last entry and last level, which keeps the loops free of jumps."""
    response = codes[column]
    for row in range(len(response)):
        counts[0, response[row]] += 1
    for f in range(len(factors)):
        x, size, parent, first = codes[factors[f, 0]], factors[f, 1], factors[f, 2], factors[f, 3]
        for row in range(len(response)):
            counts[first + x[row] if x[row] >= 0 else -1, response[row]] += 1
        if parent >= 0:
            for row in range(len(response)):
                if x[row] >= 0 and codes[parent, row] >= 0:
                    counts[first + (1 + codes[parent, row]) * size + x[row], response[row]] += 1


@kernel
def count_fills(data: Binned, filled: np.ndarray, j: int, factors: np.ndarray, counts: np.ndarray) -> None:
    """Add what the filled cells bring to `count_rows` of column j."""
    observed, _, gaps, starts = data
    response = observed[j]
    for f in range(len(factors)):
        child, size, parent, first = factors[f, 0], factors[f, 1], factors[f, 2], factors[f, 3]
        x = filled[child]
        for k in range(starts[child], starts[child + 1]):
            row = gaps[k]
            if x[row] < 0:
                break  # a column is filled all at once
            counts[first + x[row], response[row]] += 1
            if parent >= 0 and filled[parent, row] >= 0:
                counts[first + (1 + filled[parent, row]) * size + x[row], response[row]] += 1
        if parent >= 0:
            for k in range(starts[parent], starts[parent + 1]):
                row = gaps[k]
                if observed[child, row] >= 0 and filled[parent, row] >= 0:
                    counts[first + (1 + filled[parent, row]) * size + x[row], response[row]] += 1


@kernel
def posterior(factors: np.ndarray, logs: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[level, row]: the response's distribution. A missing predictor reads the last entry, which is 0."""
    levels = logs.shape[1]
    out, entries = np.empty((levels, len(rows))), np.empty(len(rows), np.uint32)
    for level in range(levels):
        for k in range(len(rows)):
            out[level, k] = logs[0, level]
    for f in range(len(factors)):
        x, size, parent, first = codes[factors[f, 0]], factors[f, 1], factors[f, 2], factors[f, 3]
        for k in range(len(rows)):
            group = 1 + codes[parent, rows[k]] if parent >= 0 else 0
            entries[k] = first + group * size + x[rows[k]] if x[rows[k]] >= 0 else len(logs) - 1
        for level in range(levels):
            for k in range(len(rows)):
                out[level, k] += logs[entries[k], level]
    for k in range(len(rows)):
        top, total = -np.inf, 0.0
        for level in range(levels):
            top = out[level, k] if out[level, k] > top else top
        for level in range(levels):
            out[level, k] = math.exp(out[level, k] - top)
            total += out[level, k]
        for level in range(levels):
            out[level, k] /= total
    return out
