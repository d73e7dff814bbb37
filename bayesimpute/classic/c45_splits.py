"""C4.5's search for a split among weighted rows with gaps."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.numerics.compiler import kernel

TIE = 1e-12


class Training(NamedTuple):
    values: np.ndarray  # [column, row], with NaN gaps; level codes in nominal columns
    levels: np.ndarray  # [column]: how many, or 0 for a numeric column
    labels: np.ndarray  # [row]
    classes: int
    min_weight: float  # at least two branches must hold this much
    gap_branch: bool  # gaps form a branch of their own


@kernel
def _x_log_x(x: float) -> float:
    return x * math.log2(x) if x > TIE else 0.0


@kernel
def _bits(counts: np.ndarray, branch: int) -> tuple[float, float]:
    """A branch's weight, and its weight times its class entropy."""
    weight = inner = 0.0
    for c in range(counts.shape[1]):
        weight += counts[branch, c]
        inner += _x_log_x(counts[branch, c])
    return weight, _x_log_x(weight) - inner


@kernel
def _best_threshold(
    data: Training, column: int, rows: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> tuple[int, float, float]:
    """Move sorted rows from branch 1 to branch 0: (last row of the best left side, its bits, its weight)."""
    x = data.values[column]
    best, fewest_bits, best_left = -1, np.inf, 0.0
    for k in range(len(rows) - 1):
        row = rows[k]
        counts[0, data.labels[row]] += weights[row]
        counts[1, data.labels[row]] -= weights[row]
        if x[rows[k + 1]] > x[row]:
            left, left_bits = _bits(counts, 0)
            right, right_bits = _bits(counts, 1)
            allowed = left + TIE >= data.min_weight and right + TIE >= data.min_weight
            if allowed and left_bits + right_bits < fewest_bits - TIE * (left + right):
                best, fewest_bits, best_left = k, left_bits + right_bits, left
    return best, fewest_bits, best_left


@kernel
def score_splits(data: Training, order: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
    """Set scores[column] to (gain, split information, the values on either side of the threshold).

    order[column] lists the node's rows by rising value, gaps last. The gain is scaled by the observed share
    of the weight, and is 0 where no split is allowed.
    """
    for column in range(len(order)):
        x, rows, levels = data.values[column], order[column], data.levels[column]
        branches = levels if levels else 2
        seen, gaps, everything = branches, branches + 1, branches + 2
        counts = np.zeros((branches + 3, data.classes))
        for row in rows:
            counts[everything, data.labels[row]] += weights[row]
            if math.isnan(x[row]):
                counts[gaps, data.labels[row]] += weights[row]
            else:
                counts[seen, data.labels[row]] += weights[row]
                counts[int(x[row]) if levels else 1, data.labels[row]] += weights[row]
        total, all_bits = _bits(counts, everything)
        observed, before = _bits(counts, seen)
        absent, gap_bits = _bits(counts, gaps)
        after = spread = 0.0
        if levels:
            large = 1 if data.gap_branch and absent > 0 and absent + TIE >= data.min_weight else 0
            for level in range(levels):
                weight, bits = _bits(counts, level)
                after, spread = after + bits, spread + _x_log_x(weight)
                large += weight > 0 and weight + TIE >= data.min_weight
            allowed = large >= 2
        else:
            last, after, left = _best_threshold(data, column, rows, weights, counts)
            spread, allowed = _x_log_x(left) + _x_log_x(observed - left), last >= 0
            scores[column, 2], scores[column, 3] = x[rows[last]], x[rows[last + 1]]
        saved = all_bits - after - gap_bits if data.gap_branch else before - after
        scores[column, 0] = saved / total if allowed else 0.0
        scores[column, 1] = (_x_log_x(total) - spread - _x_log_x(absent)) / total
