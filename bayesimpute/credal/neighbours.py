"""Exact nearest neighbours over the observed cells of mixed columns."""

import numpy as np

from bayesimpute.numerics.compiler import kernel

# The mean squared difference between two random rows in a standardised column.
_UNKNOWN = 2.0
_RUN = 1024


@kernel
def nearest(rows: np.ndarray, donors: np.ndarray, mismatch: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """Each row's k nearest donors, and their sums of squared differences, both [row, rank].

    `rows` is [row, column] and `donors` [column, donor], both standardised, with NaN for gaps. A column with
    a positive `mismatch` holds unordered codes, and that is the cost of two that differ. The earlier donor
    wins a tie. Each pair's sum is taken in the same order whatever the other rows are, which a matrix
    product would not promise.
    """
    last, sums = k - 1, np.empty(_RUN)
    found, squares = np.empty((len(rows), k), np.int64), np.empty((len(rows), k))
    for i in range(rows.shape[0]):
        for rank in range(last + 1):
            squares[i, rank] = np.inf
            found[i, rank] = rank
        for start in range(0, donors.shape[1], _RUN):
            count = min(_RUN, donors.shape[1] - start)
            for d in range(count):
                sums[d] = 0.0
            for j in range(rows.shape[1]):
                if not np.isnan(rows[i, j]):
                    _add_column(sums, rows[i, j], donors[j, start : start + count], mismatch[j])
            worst = squares[i, last]
            for d in range(count):
                if sums[d] < worst:
                    rank = last
                    while rank > 0 and squares[i, rank - 1] > sums[d]:
                        squares[i, rank] = squares[i, rank - 1]
                        found[i, rank] = found[i, rank - 1]
                        rank -= 1
                    squares[i, rank] = sums[d]
                    found[i, rank] = start + d
                    worst = squares[i, last]
    return found, squares


@kernel
def _add_column(sums: np.ndarray, value: float, donors: np.ndarray, mismatch: float) -> None:
    for d in range(len(donors)):
        square = (donors[d] - value) ** 2
        if mismatch > 0 and square > 0:
            square = mismatch
        sums[d] += _UNKNOWN if np.isnan(square) else square
