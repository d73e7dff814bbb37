"""Cumulative and multinomial logits, made Gaussian by Polya-Gamma weights (Polson, Scott, Windle, 2013)."""

import math

import numpy as np
from numpy.random import Generator

from bayesimpute.numerics.compiler import inner_kernel, kernel
from bayesimpute.numerics.draws import categorical

GAP_RATE = 0.25  # the gaps between cut points are exponential; the first cut is 0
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


@kernel
def weigh_ordinal(
    rng: Generator, codes: np.ndarray, cuts: np.ndarray, weights: np.ndarray, residual: np.ndarray
) -> None:
    """Draw the weights, then the cut points. `residual` comes in holding the surface.

    P(y = k) is logistic(cut[k] - f) x logistic(f - cut[k - 1]) x (1 - exp(cut[k - 1] - cut[k])), so a row
    has one weight for the cut above it and one for the cut below.
    """
    last, n = len(cuts), len(codes)
    mass, pull, counts = np.zeros(last), np.zeros(last), np.zeros(last + 1)
    omega = np.zeros((2, n))
    for i in range(n):
        k = int(codes[i])
        counts[k] += 1.0
        for side in range(2):
            cut = k - side
            if 0 <= cut < last:
                omega[side, i] = w = polya_gamma(rng, cuts[cut] - residual[i])
                mass[cut] += w
                pull[cut] += w * residual[i] + 0.5 - side
    for _ in range(5):
        for cut in range(1, last):
            _move_cut(rng, cuts, cut, mass[cut], pull[cut], counts)
    for i in range(len(weights)):
        weights[i] = 0.0
    for i in range(n):
        k = int(codes[i])
        above = omega[0, i] * cuts[k] - 0.5 if k < last else 0.0
        below = omega[1, i] * cuts[k - 1] + 0.5 if k > 0 else 0.0
        weights[i] = omega[0, i] + omega[1, i]
        residual[i] = (above + below) / weights[i] - residual[i]


@kernel
def cut_log_density(
    cuts: np.ndarray, k: int, at: float, mass: float, pull: float, counts: np.ndarray
) -> float:
    """The conditional log density of cut k at `at`, given the Polya-Gamma weights."""
    top = k == len(cuts) - 1
    if at <= cuts[k - 1] or (not top and at >= cuts[k + 1]):
        return -np.inf
    density = at * (pull - 0.5 * mass * at) + counts[k] * math.log(-math.expm1(cuts[k - 1] - at))
    return density + (-GAP_RATE * at if top else counts[k + 1] * math.log(-math.expm1(at - cuts[k + 1])))


@kernel
def _move_cut(rng: Generator, cuts: np.ndarray, k: int, mass: float, pull: float, counts: np.ndarray) -> None:
    at = cuts[k] + rng.standard_normal() * 2.0 * rng.random() / math.sqrt(mass + 0.25)
    gain = cut_log_density(cuts, k, at, mass, pull, counts) - cut_log_density(
        cuts, k, cuts[k], mass, pull, counts
    )
    if gain > -rng.standard_exponential():
        cuts[k] = at


@kernel
def ordinal_shares(surface: np.ndarray, cuts: np.ndarray, shares: np.ndarray) -> None:
    for i in range(len(shares)):
        below = 0.0
        for k in range(len(cuts)):
            upto = 1.0 / (1.0 + math.exp(surface[i] - cuts[k]))
            shares[i, k], below = upto - below, upto
        shares[i, len(cuts)] = 1.0 - below


@kernel
def total_odds(surfaces: np.ndarray, odds: np.ndarray, total: np.ndarray) -> None:
    """Each level's exp(surface), and each row's sum of them."""
    for i in range(len(total)):
        total[i] = 0.0
    for k in range(len(surfaces)):
        for i in range(len(total)):
            odds[k, i] = math.exp(min(max(surfaces[k, i], -80.0), 80.0))
            total[i] += odds[k, i]


@kernel
def weigh_level(
    rng: Generator,
    codes: np.ndarray,
    k: int,
    surfaces: np.ndarray,
    odds: np.ndarray,
    total: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
) -> None:
    """Level k against the rest, which is exactly a logit given the other levels' surfaces.

    Its row of `surfaces` is left holding the working response, for `close_level`.
    """
    for i in range(len(codes), len(weights)):
        weights[i] = residual[i] = 0.0
    for i in range(len(codes)):
        rest = total[i] - odds[k, i]
        if rest < 1e-6 * total[i]:  # the subtraction has lost its digits
            rest = 0.0
            for other in range(len(odds)):
                rest += odds[other, i] if other != k else 0.0
        logit = surfaces[k, i] - math.log(rest)
        weights[i] = polya_gamma(rng, logit)
        residual[i] = ((codes[i] == k) - 0.5) / weights[i] - logit
        surfaces[k, i] += residual[i]
        total[i] = rest


@kernel
def close_level(
    k: int, surfaces: np.ndarray, odds: np.ndarray, total: np.ndarray, residual: np.ndarray
) -> None:
    for i in range(len(total)):
        odds[k, i] = math.exp(min(max(surfaces[k, i] - residual[i], -80.0), 80.0))
        total[i] += odds[k, i]


@inner_kernel
def draw_levels(shares: np.ndarray, uniform: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = categorical(uniform[i], shares[i])
