"""The state that the naive Bayes and mixture samplers share: completed rows, each with a class."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.numerics.compiler import inner_kernel, vector_kernel
from bayesimpute.numerics.hashing import GOLDEN, uniform_of
from bayesimpute.numerics.linalg import summed

SEEN, GAP, UNDER_MASS = 0, 1, 2  # a number is observed, missing, or latent because the cell is a point mass
# How rows are being filled: by a chain, or under fixed parameters, from placeholders or from earlier draws.
FITTING, FRESH, AGAIN = range(3)
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))


class Rows(NamedTuple):
    """The levels of all factors are numbered in one run: factor j has ``edges[j]`` up to ``edges[j + 1]``."""

    numbers: np.ndarray  # [row, number], gaps filled
    status: np.ndarray  # [row, number]: SEEN, GAP or UNDER_MASS
    levels: np.ndarray  # [row, factor], gaps filled
    unknown: np.ndarray  # [row, factor]: whether the level is a gap
    labels: np.ndarray  # [row]: its class or component
    edges: np.ndarray
    low: np.ndarray  # [number]: the limits of a GAP
    high: np.ndarray
    masses: np.ndarray  # [level]: a point mass, or NaN for the values off the masses
    known: np.ndarray  # [row]: its observed class, or -1
    visits: np.ndarray  # the rows in the order of their updates


class Expected(NamedTuple):
    """Unbiased estimates of the gaps' conditional means, with less noise than the draws."""

    numbers: np.ndarray  # [row, number], set at the gaps only
    shares: np.ndarray  # the level probabilities of each unknown level, in row order
    starts: np.ndarray  # [row, factor]: where they start in `shares`
    classes: np.ndarray  # [row, class] probabilities; it has no rows unless the class is a column


@inner_kernel
def uniform(stream: np.ndarray) -> float:
    """The next number in (0, 1) from the stream whose state is stream[0].

    Each row gets a stream of its own, so that its draws can be made independent of the other rows'.
    """
    stream[0] += GOLDEN
    return uniform_of(stream[0])


@inner_kernel
def draw_level(stream: np.ndarray, probabilities: np.ndarray) -> int:
    """They must sum to 1. Counting, where a search would branch, is several times as fast for a few."""
    left, level = uniform(stream), 0
    for k in range(len(probabilities) - 1):
        left -= probabilities[k]
        level += left >= 0.0
    return level


def row_seeds(rng: np.random.Generator, count: int, *, common: bool = False) -> np.ndarray:
    seeds = rng.bit_generator.random_raw(1 if common else count)
    return np.repeat(seeds, count) if common else seeds


@vector_kernel
def _largest(values: np.ndarray) -> float:
    top = values[0]
    for k in range(len(values)):
        top = values[k] if values[k] > top else top
    return top


@inner_kernel
def _exp(x: float) -> float:
    """exp(x) for x <= 0 to 13 digits, and 0 below rounding. Unlike the C library's, it vectorises."""
    y, value = x / 256.0, 0.0
    for coefficient in _TAYLOR:
        value = value * y + coefficient
    for _ in range(8):
        value *= value
    return value if x > -36.0 else 0.0


@inner_kernel
def normalise(weights: np.ndarray) -> float:
    """Turn finite log weights into probabilities, in place. Returns the logarithm of their sum."""
    top = _largest(weights)
    if len(weights) < 8:
        for k in range(len(weights)):
            weights[k] = math.exp(weights[k] - top)
    else:
        for k in range(len(weights)):
            weights[k] = _exp(weights[k] - top)
    total = summed(weights)
    for k in range(len(weights)):
        weights[k] *= 1.0 / total
    return top + math.log(total)
