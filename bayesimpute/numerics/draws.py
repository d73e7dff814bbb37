"""Scalar distributions that the samplers share."""

import math

import numpy as np
from numpy.random import Generator

from bayesimpute.numerics.compiler import inner_kernel, kernel

_ROOT_HALF = math.sqrt(0.5)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# The numerator and denominator of the quantile's central part (Wichura, 1988), highest power first.
_CENTRAL = (
    (2509.0809287301227, 5226.495278852854),
    (33430.57558358813, 28729.085735721943),
    (67265.7709270087, 39307.89580009271),
    (45921.95393154987, 21213.794301586597),
    (13731.69376550946, 5394.196021424751),
    (1971.5909503065513, 687.1870074920579),
    (133.14166789178438, 42.31333070160091),
    (3.3871328727963665, 1.0),
)


@kernel
def normal_cdf(z: float) -> float:
    return 0.5 * math.erfc(-z * _ROOT_HALF)


@kernel
def normal_pdf(z: float) -> float:
    return math.exp(-0.5 * z * z) / _ROOT_TWO_PI


@kernel
def normal_quantile(p: float) -> float:
    """The inverse of `normal_cdf`. In the tails it is Hastings' approximation, then Halley's method."""
    if abs(p - 0.5) <= 0.425:
        r, above, below = 0.180625 - (p - 0.5) ** 2, 0.0, 0.0
        for numerator, denominator in _CENTRAL:
            above, below = above * r + numerator, below * r + denominator
        return (p - 0.5) * above / below
    tail = max(min(p, 1.0 - p), 1e-300)
    t = math.sqrt(-2.0 * math.log(tail))
    z = (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    ) - t
    step = (normal_cdf(z) - tail) / normal_pdf(z)
    z -= step / (1.0 + 0.5 * z * step)
    return z if p < 0.5 else -z


@kernel
def truncated_quantile(u: float, low: float, high: float) -> float:
    """The u-quantile of a standard normal truncated to [low, high], sound far into the tails."""
    sign = 1.0
    if low > 0.0:  # work in the left tail, where the CDF keeps its precision
        sign, low, high, u = -1.0, -high, -low, 1.0 - u
    if high < -30.0:  # the tail is exponential here
        return sign * (
            high + math.log(max(1.0 - (1.0 - u) * -math.expm1(high * (high - low)), 1e-300)) / -high
        )
    below = normal_cdf(low) if low > -8.5 or high < -2.0 else 0.0
    above = normal_cdf(high) if high < 8.5 else 1.0
    return sign * min(max(normal_quantile(below + u * (above - below)), low), high)


@inner_kernel
def truncated_normal(rng: Generator, low: float, high: float) -> float:
    """A standard normal draw within [low, high]."""
    if low < 0.5 and high > -0.5 and high - low > 1.0:
        for _ in range(4):
            z = rng.standard_normal()
            if low <= z <= high:
                return z
    return truncated_quantile(rng.random(), low, high)


@inner_kernel
def categorical(u: float, weights: np.ndarray) -> int:
    """The level at quantile u of the distribution proportional to `weights`."""
    total = 0.0
    for k in range(len(weights)):
        total += weights[k]
    left = u * total
    for k in range(len(weights) - 1):
        left -= weights[k]
        if left < 0.0:
            return k
    return len(weights) - 1
