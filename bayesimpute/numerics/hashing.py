"""Random bits that follow from a key alone."""

import numpy as np

from bayesimpute.numerics.compiler import kernel

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the step from one of a stream's keys to the next


@kernel
def mix(z: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@kernel
def uniform_of(key: np.uint64) -> float:
    """The key, mixed, as a number in (0, 1)."""
    return (float(mix(key) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def uniforms_of(keys: np.ndarray, turn: int) -> np.ndarray:
    """The number at place `turn` of each key's stream."""
    out, offset = np.empty(len(keys)), np.uint64(turn + 1) * GOLDEN
    for i in range(len(keys)):
        out[i] = uniform_of(keys[i] + offset)
    return out
