"""The shapes of soft Bayesian trees, and their moves.

Each tree is one branch of up to three splits that ends in a leaf. A split is a ramp,
``clip(slope * x + offset, 0, 1)``, anywhere from a sharp step to nearly a line, and a row's share of the
leaf is the product of the ramps. So a tree needs no record of which row went where, and every pass over
the rows is a loop that vectorises.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import ONE, ZERO
from bayesimpute.numerics.compiler import inner_kernel, kernel, vector_kernel

DEPTH = 3
PLACE, SOFTNESS, SLOPE, OFFSET = range(4)

_ABSENT = (0.0, 0.3, 0.6)  # the prior chance that a branch has no split at each depth
_WIDTHS = (0.1, 6.0)  # a ramp's width is log-uniform between these, in standard deviations
_STEP = 1e-4


class Forest(NamedTuple):
    variables: np.ndarray  # [tree, depth]: a row of the design; 0, the constant, for no split
    splits: np.ndarray  # [tree, depth, (PLACE, SOFTNESS, SLOPE, OFFSET)]
    leaves: np.ndarray  # [tree]

    @classmethod
    def bare(cls, trees: int, leaf: float) -> "Forest":
        """Trees with no splits yet."""
        splits = np.zeros((trees, DEPTH, 4), np.float32)
        splits[..., OFFSET] = 1
        return cls(np.zeros((trees, DEPTH), np.int32), splits, np.full(trees, leaf))


class SplitPrior(NamedTuple):
    cumulative: np.ndarray  # [design row]: the running total of the chance of being split
    knots: np.ndarray  # [design row, quantile]; all equal for an indicator


@vector_kernel
def ramp(x: float, slope: float, offset: float) -> float:
    return min(max(slope * x + offset, ZERO), ONE)  # type: ignore[return-value]


@vector_kernel
def add_trees(matrix: np.ndarray, forest: Forest, out: np.ndarray, multiply: bool) -> None:
    """Add the forest's value to each row of `out` or, for variance trees, multiply by it."""
    variables, splits, leaves = forest
    for t in range(len(leaves)):
        v0, v1, v2 = variables[t, 0], variables[t, 1], variables[t, 2]
        a0, a1, a2 = splits[t, 0, SLOPE], splits[t, 1, SLOPE], splits[t, 2, SLOPE]
        b0, b1, b2 = splits[t, 0, OFFSET], splits[t, 1, OFFSET], splits[t, 2, OFFSET]
        leaf = np.float32(leaves[t])
        for i in range(len(out)):
            share = ramp(matrix[v0, i], a0, b0) * ramp(matrix[v1, i], a1, b1) * ramp(matrix[v2, i], a2, b2)
            out[i] = out[i] * (ONE - share + share * leaf) if multiply else out[i] + share * leaf


@vector_kernel
def leaf_shares(matrix: np.ndarray, forest: Forest, out: np.ndarray) -> None:
    """Each row's share of each leaf, as ``out[tree, row]``."""
    for t in range(len(out)):
        for d in range(DEPTH):
            x, slope, offset = (
                matrix[forest.variables[t, d]],
                forest.splits[t, d, SLOPE],
                forest.splits[t, d, OFFSET],
            )
            for i in range(out.shape[1]):
                out[t, i] = (out[t, i] if d else ONE) * ramp(x[i], slope, offset)


@kernel
def propose_split(
    rng: Generator, forest: Forest, prior: SplitPrior, t: int, d: int, soft: bool, split: np.ndarray
) -> int:
    """Write a candidate for split d of tree t into `split`, and return its variable.

    It is a draw from the prior, or a symmetric nudge of the present split, so the
    acceptance ratio is that of the likelihoods.
    """
    variables, splits, _ = forest
    variable, u = variables[t, d], rng.random()
    if u < 0.3 and variable > 0:
        split[PLACE] = _reflect(splits[t, d, PLACE] + 0.3 * (rng.random() - 0.5))
        split[SOFTNESS] = _reflect(splits[t, d, SOFTNESS] + 0.4 * (rng.random() - 0.5))
        rising = splits[t, d, SLOPE] > 0
    else:
        # An absent split is never nudged; it keeps its state that often, for detailed balance.
        absent = u < 0.3 or rng.random() < _ABSENT[d]
        variable = 0 if absent else _draw_variable(rng, prior.cumulative)
        split[PLACE], split[SOFTNESS], rising = rng.random(), rng.random(), rng.random() < 0.5
    if variable == 0:
        split[SLOPE], split[OFFSET] = 0.0, 1.0
        return 0
    last = prior.knots.shape[1] - 1
    at = min(int(split[PLACE] * last), last - 1)
    left, right = prior.knots[variable, at], prior.knots[variable, at + 1]
    centre = left + (split[PLACE] * last - at) * (right - left)
    width = _WIDTHS[0] * math.exp(split[SOFTNESS] * math.log(_WIDTHS[1] / _WIDTHS[0]))
    if not soft or prior.knots[variable, 0] == prior.knots[variable, last]:
        width, centre = _STEP, centre + _STEP
    split[SLOPE] = (1.0 if rising else -1.0) / width
    split[OFFSET] = 0.5 - split[SLOPE] * centre
    return variable


@kernel
def _reflect(u: float) -> float:
    return 1.0 - abs(1.0 - abs(u))


@inner_kernel
def _draw_variable(rng: Generator, cumulative: np.ndarray) -> int:
    u = rng.random() * cumulative[-1]
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > u:
            high = middle
        else:
            low = middle + 1
    return low


@vector_kernel
def compare_splits(
    matrix: np.ndarray,
    forest: Forest,
    t: int,
    d: int,
    variable: int,
    split: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    shares: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Route the rows through tree t as it is (row 0 of `shares` and `sums`) and with the candidate (1).

    The sums are of w s, w s^2 and w s v, for weights w, shares s and values v; the candidate's
    fourth is of w times both shares.
    """
    variables, splits, _ = forest
    e, f = (d + 1) % DEPTH, (d + 2) % DEPTH
    v0, v1, v2 = variables[t, d], variables[t, e], variables[t, f]
    a0, a1, a2, a3 = splits[t, d, SLOPE], splits[t, e, SLOPE], splits[t, f, SLOPE], split[SLOPE]
    b0, b1, b2, b3 = splits[t, d, OFFSET], splits[t, e, OFFSET], splits[t, f, OFFSET], split[OFFSET]
    x0, x1, x2, x3, olds, news = matrix[v0], matrix[v1], matrix[v2], matrix[variable], shares[0], shares[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = ZERO
    for i in range(len(weights)):
        kept = ramp(x1[i], a1, b1) * ramp(x2[i], a2, b2)
        old, new = kept * ramp(x0[i], a0, b0), kept * ramp(x3[i], a3, b3)
        weighted_old, weighted_new, value = weights[i] * old, weights[i] * new, values[i]
        olds[i], news[i] = old, new
        s0, s1, s2 = s0 + weighted_old, s1 + weighted_old * old, s2 + weighted_old * value
        s3, s4, s5 = s3 + weighted_new, s4 + weighted_new * new, s5 + weighted_new * value
        s6 += weighted_new * old
    sums[0, 0], sums[0, 1], sums[0, 2], sums[1, 0], sums[1, 1], sums[1, 2] = s0, s1, s2, s3, s4, s5
    sums[1, 3] = s6


@inner_kernel
def accept_split(forest: Forest, t: int, d: int, variable: int, split: np.ndarray) -> None:
    forest.variables[t, d] = variable
    for k in range(4):
        forest.splits[t, d, k] = split[k]
