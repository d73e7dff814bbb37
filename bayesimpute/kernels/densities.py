"""The log-densities that the joint models' kernels share."""

import math

import numpy as np

from bayesimpute.kernels.compiler import Index, inner_kernel, kernel
from bayesimpute.kernels.draws import normal_cdf

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
FAR = 8.5  # standard deviations beyond which a normal has no mass in double precision


@kernel
def log_mass(low: float, high: float) -> float:
    """The log-probability that a standard normal lies in [low, high]."""
    if low > 0.0:
        low, high = -high, -low
    if high < -30.0:
        return -0.5 * high * high - math.log(-high) - LOG_ROOT_TWO_PI - 1.0 / (high * high)
    if high > FAR:
        return math.log1p(-normal_cdf(low)) if low > -FAR else 0.0
    return math.log(max(normal_cdf(high) - (normal_cdf(low) if low > -40.0 else 0.0), 1e-300))


@inner_kernel
def log_total(logs: np.ndarray, first: Index, last: int, weights: np.ndarray) -> float:
    """The logarithm of the sum of ``exp(logs[first:last])``. Their shares of it go to `weights`."""
    top, total = -np.inf, 0.0
    for k in range(first, last):
        top = max(top, logs[k])
    for k in range(first, last):
        weights[k - first] = math.exp(logs[k] - top) if logs[k] != top else 1.0
        total += weights[k - first]
    for k in range(last - first):
        weights[k] /= total
    return top + math.log(total)
