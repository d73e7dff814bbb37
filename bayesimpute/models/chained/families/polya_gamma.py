"""The weights that make a logit's likelihood a normal one (Polson, Scott and Windle, 2013)."""

import math

from numpy.random import Generator

from bayesimpute.numerics.compiler import inner_kernel

_JOIN = 0.64  # where the two halves of the envelope meet
_LEVY_MASS = 2.0 * math.erfc(1.0 / math.sqrt(2.0 * _JOIN))


@inner_kernel
def polya_gamma(rng: Generator, logit: float) -> float:
    """An exact PG(1, logit) draw, by Devroye's series method.

    Left of the join the envelope is the untilted density for a small tilt, and the whole inverse
    Gaussian for a large one. Either way its mass needs no normal CDF.
    """
    z = min(abs(logit), 60.0) / 2.0
    rate = math.pi**2 / 8.0 + z * z / 2.0
    right = math.pi / 2.0 / rate * math.exp(-rate * _JOIN)
    left = _LEVY_MASS if z < 1.3 else 2.0 * math.exp(-z)
    while True:
        if rng.random() * (left + right) < right:
            x = _JOIN + rng.standard_exponential() / rate
        elif z < 1.3:
            e = rng.standard_exponential()
            while e * e * _JOIN > 2.0 * rng.standard_exponential():
                e = rng.standard_exponential()
            x = _JOIN / (1.0 + _JOIN * e) ** 2
            if z * z * x > 2.0 * rng.standard_exponential():
                continue
        else:
            y = rng.standard_normal() ** 2 / z
            x = (1.0 + y / 2.0 - math.sqrt(y + y * y / 4.0)) / z
            if rng.random() * (1.0 + x * z) > 1.0:
                x = 1.0 / (z * z * x)
            if x > _JOIN:
                continue
        u = rng.random()
        if u < 0.994:  # the second term of the series is below 0.006 everywhere
            return x / 4.0
        decay = math.exp(-4.0 / x if x <= _JOIN else -(math.pi**2) * x)
        if u < 1.0 - 3.0 * decay + 5.0 * decay**3 - 7.0 * decay**6:  # later terms are below rounding
            return x / 4.0
