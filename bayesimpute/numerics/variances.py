"""Conditional draws of variances."""

from numpy.random import Generator

from bayesimpute.numerics.compiler import inner_kernel


@inner_kernel
def half_cauchy_variance(
    rng: Generator, variance: float, scale: float, count: float, squares: float
) -> float:
    """The next variance of `count` centred normals whose standard deviation is half-Cauchy(scale).

    Uses the inverse-gamma mixture of Makalic and Schmidt (2016).
    """
    mixing = rng.standard_exponential() / (1.0 / variance + 1.0 / (scale * scale))
    shape = rng.standard_exponential() if count == 1.0 else rng.standard_gamma((count + 1.0) / 2.0)
    return min(max((mixing + squares / 2.0) / shape, 1e-12), 1e12)
