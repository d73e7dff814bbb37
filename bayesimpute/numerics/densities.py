"""The log-densities that several kernels share."""

import math

import numpy as np

from bayesimpute.numerics.compiler import Index, inner_kernel, kernel
from bayesimpute.numerics.draws import normal_cdf

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
FAR = 8.5  # standard deviations beyond which a normal has no mass in double precision


@kernel
def log_mass(low: float, high: float) -> float:
    """The log-probability that a standard normal lies in [low, high]."""
    if low > 0.0:
        low, high = -high, -low
    if high < -30.0:
        share = math.expm1(high * (high - low)) / high  # the tail is exponential here
        return math.log(share) - 0.5 * high * high - LOG_ROOT_TWO_PI - 1.0 / (high * high)
    if high > FAR:
        return math.log1p(-normal_cdf(low)) if low > -FAR else 0.0
    return math.log(max(normal_cdf(high) - (normal_cdf(low) if low > -40.0 else 0.0), 1e-300))


@inner_kernel
def exponentiate(logs: np.ndarray, first: Index, last: int, weights: np.ndarray) -> tuple[float, float]:
    """Write ``exp(logs[first:last] - top)`` to `weights`, which may be `logs` if `first` is 0.

    Returns top, the largest log, and their sum.
    """
    if last - first == 2:
        one, other = logs[first], logs[first + 1]
        ahead = other > one
        weights[int(ahead)], weights[1 - ahead] = 1.0, math.exp(-abs(other - one))
        return other if ahead else one, weights[0] + weights[1]
    top, total, own = -np.inf, 0.0, logs[first:last]
    for log in own:
        top = max(top, log)
    for k in range(len(own)):
        weights[k] = math.exp(own[k] - top)
        total += weights[k]
    return top, total
