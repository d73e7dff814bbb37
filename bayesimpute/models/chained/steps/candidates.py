"""Noise for candidate values of a gap, and the choice among them."""

import math

import numpy as np

from bayesimpute.numerics.compiler import kernel
from bayesimpute.numerics.hashing import GOLDEN, uniform_of


@kernel
def spread_noise(keys: np.ndarray, stream: int, out: np.ndarray) -> None:
    """Fill ``out[(normal, uniform, uniform), cell, copy]`` from each cell's own uniform key alone."""
    for i in range(len(keys)):
        key = np.uint64(keys[i] * 2.0**53) * np.uint64(2047) + np.uint64(stream << 20) * GOLDEN
        spare = 0.0
        for k in range(out.shape[2]):
            if k % 2:
                out[0, i, k] = spare
            else:
                a = b = square = 2.0
                while square >= 1.0:  # Marsaglia's polar method
                    a, b = 2.0 * uniform_of(key + GOLDEN) - 1.0, 2.0 * uniform_of(key + GOLDEN + GOLDEN) - 1.0
                    key, square = key + GOLDEN + GOLDEN, a * a + b * b
                radius = math.sqrt(-2.0 * math.log(square) / square)
                out[0, i, k], spare = a * radius, b * radius
            for row in range(1, 3):
                key += GOLDEN
                out[row, i, k] = uniform_of(key)


@kernel
def resample(scores: np.ndarray, uniform: np.ndarray, chosen: np.ndarray) -> None:
    """Make each row of log weights into shares, and choose by them. A row with none possible gets -1."""
    for i in range(len(chosen)):
        top, total = -np.inf, 0.0
        for k in range(scores.shape[1]):
            top = scores[i, k] if scores[i, k] > top else top
        for k in range(scores.shape[1]):
            scores[i, k] = math.exp(scores[i, k] - top) if scores[i, k] > -np.inf else 0.0
            total += scores[i, k]
        chosen[i], left = -1, uniform[i]
        for k in range(scores.shape[1] if total > 0.0 else 0):
            scores[i, k] /= total
            if left >= 0.0 and scores[i, k] > 0.0:
                chosen[i], left = k, left - scores[i, k]


@kernel
def turn_away(candidates: np.ndarray, shares: np.ndarray, uniform: np.ndarray, chosen: np.ndarray) -> None:
    """Choose the candidate half way round from the first, on a circle that holds their shares in order.

    Any turn keeps the distribution. A half turn sends low values to middling or high ones and middling ones
    to either end, which offsets the way that a fill and the parameters fitted to it hold each other.
    """
    count = shares.shape[1]
    for i in range(len(chosen)):
        if shares[i, 0] == 0.0:
            continue
        values, place = candidates[i], 0.0
        for k in range(count):
            place += shares[i, k] * (values[k] < values[0])
        tied = 0.0
        for k in range(count):
            tied += shares[i, k] * (values[k] == values[0])
        place = (place + uniform[i] * tied + 0.5) % 1.0
        best = -1.0
        for k in range(count):
            below = 0.0
            for other in range(count):
                below += shares[i, other] * (values[other] < values[k])
            if shares[i, k] > 0.0 and best < below <= place:
                chosen[i], best = k, below
