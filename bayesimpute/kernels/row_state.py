"""The state that the naive Bayes and mixture samplers share: completed rows, each with a class."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.compiler import inner_kernel
from bayesimpute.kernels.hashing import GOLDEN, uniform_of

SEEN, GAP, UNDER_MASS = 0, 1, 2  # a number is observed, missing, or latent because the cell is a point mass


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


class Expected(NamedTuple):
    """Unbiased estimates of the gaps' conditional means, with less noise than the draws."""

    numbers: np.ndarray  # [row, number], set at the gaps only
    shares: np.ndarray  # the level probabilities of each unknown level, in row order
    starts: np.ndarray  # [row, factor]: where they start in `shares`


@inner_kernel
def uniform(stream: np.ndarray) -> float:
    """The next number in (0, 1) from the stream whose state is stream[0].

    Each row gets a stream of its own, so that its draws can be made independent of the other rows'.
    """
    stream[0] += GOLDEN
    return uniform_of(stream[0])


def row_seeds(rng: np.random.Generator, count: int, *, common: bool = False) -> np.ndarray:
    seeds = rng.bit_generator.random_raw(1 if common else count)
    return np.repeat(seeds, count) if common else seeds


@inner_kernel
def normalise(weights: np.ndarray) -> float:
    """Turn log weights into probabilities, in place. Returns the logarithm of their sum."""
    top, total = -np.inf, 0.0
    for k in range(len(weights)):
        top = max(top, weights[k])
    for k in range(len(weights)):
        weights[k] = math.exp(weights[k] - top) if weights[k] > top - 36.0 else 0.0
        total += weights[k]
    for k in range(len(weights)):
        weights[k] /= total
    return top + math.log(total)
