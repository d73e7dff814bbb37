"""The noise of the normal family: its sampler, its draws and its density.

    noise ~ (1 - share) N(0, v) + share N(shift, inflation * v)

where 1 / v is 1 / variance times the product of the variance trees' leaves. Unless the noise is flexible,
it has no trees and share 0.
"""

import math

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import ONE, ZERO, segment
from bayesimpute.models.chained.terms.forest import (
    Forest,
    SplitPrior,
    accept_split,
    add_trees,
    compare_splits,
    propose_split,
)
from bayesimpute.numerics.compiler import inner_kernel, kernel, vector_kernel
from bayesimpute.numerics.densities import LOG_ROOT_TWO_PI, log_mass
from bayesimpute.numerics.draws import normal_cdf, truncated_quantile
from bayesimpute.numerics.linalg import summed
from bayesimpute.numerics.variances import half_cauchy_variance

VARIANCE, SHARE, SHIFT, INFLATION = range(4)
NOISE_SCALE = 1.0  # sqrt(variance) ~ half-Cauchy
SHARE_PRIOR = (1.0, 9.0)  # beta
INFLATION_PRIOR = (2.0, 8.0)  # inverse gamma; shift ~ N(0, variance)
VARIANCE_DEPTH = 2
LEAF_SHAPE = 3.0  # a variance tree's leaf ~ gamma(shape, rate = shape)


@vector_kernel
def precisions(matrix: np.ndarray, settings: np.ndarray, forest: Forest, count: int, out: np.ndarray) -> None:
    """1 / v for the first `count` rows, and 0 for the padding."""
    base = np.float32(1.0 / settings[VARIANCE])
    for i in range(len(out)):
        out[i] = base if i < count else ZERO
    add_trees(matrix, forest, out, count >= 0)


@kernel
def weigh_rows(
    rng: Generator,
    matrix: np.ndarray,
    settings: np.ndarray,
    forest: Forest,
    response: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    wide: np.ndarray,
) -> None:
    """Draw which rows are in the `wide` component. `residual` comes in holding the predictor."""
    share, shift, inflation = settings[SHARE], settings[SHIFT], settings[INFLATION]
    precisions(matrix, settings, forest, len(response), weights)
    for i in range(len(response)):
        residual[i] = response[i] - residual[i]
    if share == 0.0:
        return
    odds = share / (1.0 - share) / math.sqrt(inflation)
    for i in range(len(response)):
        r = residual[i]
        excess = 0.5 * weights[i] * (r * r - (r - shift) ** 2 / inflation)
        u = rng.random()
        # exp(x) <= 1 / (1 - x) settles most rows without an exponential.
        if u * (1.0 - excess) > (1.0 - u) * odds or u > (1.0 - u) * odds * math.exp(min(excess, 50.0)):
            wide[i] = ZERO
        else:
            wide[i], weights[i], residual[i] = ONE, weights[i] / inflation, r - shift


@kernel
def update_noise(
    rng: Generator,
    matrix: np.ndarray,
    settings: np.ndarray,
    forest: Forest,
    prior: SplitPrior,
    count: int,
    weights: np.ndarray,
    residual: np.ndarray,
    wide: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Draw the noise's parameters. `weights` and `residual` are used up."""
    mixed = settings[SHARE] > 0.0
    if mixed:
        _update_wide_component(rng, settings, count, weights, residual, wide)
    for i in range(len(weights)):  # from here on: each row's squared standardised error, and 1 or 0
        residual[i] *= residual[i] * weights[i]
        weights[i] = ONE if i < count else ZERO
    _update_variance_trees(rng, matrix, forest, prior, weights, residual, scratch)
    squares = summed(residual) * settings[VARIANCE] + settings[SHIFT] ** 2
    update_variance(rng, settings, float(count + mixed), squares)


@kernel
def update_variance(rng: Generator, settings: np.ndarray, count: float, squares: float) -> None:
    variance = half_cauchy_variance(rng, settings[VARIANCE], NOISE_SCALE, count, squares)
    settings[VARIANCE] = max(variance, 1e-10)  # single precision cannot tell smaller errors apart


@vector_kernel
def _update_wide_component(
    rng: Generator,
    settings: np.ndarray,
    count: int,
    weights: np.ndarray,
    residual: np.ndarray,
    wide: np.ndarray,
) -> None:
    members = mass = pull = squares = 0.0
    for i in range(count):
        w = float(wide[i] * weights[i])
        members, mass = members + wide[i], mass + w
        pull, squares = pull + w * residual[i], squares + w * residual[i] * residual[i]
    precision = mass + 1.0 / settings[VARIANCE]
    step = (
        pull - settings[SHIFT] / settings[VARIANCE] + rng.standard_normal() * math.sqrt(precision)
    ) / precision
    squares = max(squares - 2.0 * step * pull + step * step * mass, 0.0) * settings[INFLATION]
    inflation = (INFLATION_PRIOR[1] + squares / 2.0) / rng.standard_gamma(INFLATION_PRIOR[0] + members / 2.0)
    moved, ratio = np.float32(step), np.float32(settings[INFLATION] / inflation)
    for i in range(count):
        residual[i] -= wide[i] * moved
        weights[i] *= ONE - wide[i] + wide[i] * ratio
    inside = rng.standard_gamma(SHARE_PRIOR[0] + members)
    settings[SHARE] = inside / (inside + rng.standard_gamma(SHARE_PRIOR[1] + count - members))
    settings[SHIFT], settings[INFLATION] = settings[SHIFT] + step, inflation


@vector_kernel
def _update_variance_trees(
    rng: Generator,
    matrix: np.ndarray,
    forest: Forest,
    prior: SplitPrior,
    real: np.ndarray,
    errors: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Sharp splits make each leaf conjugate, as in Murray's (2021) log-linear trees."""
    split, sums = np.zeros(4, np.float32), np.zeros((2, 4))
    old, new, alone = scratch[0], scratch[1], scratch[2]
    for t in range(len(forest.leaves)):
        d = int(rng.random() * VARIANCE_DEPTH)
        variable = propose_split(rng, forest, prior, t, d, t < 0, split)
        compare_splits(matrix, forest, t, d, variable, split, real, errors, scratch, sums)
        leaf, kept, tried = np.float32(forest.leaves[t]), 0.0, 0.0
        for i in range(len(errors)):
            alone[i] = errors[i] / (ONE - old[i] + old[i] * leaf)
            kept, tried = kept + alone[i] * old[i], tried + alone[i] * new[i]
        shapes = (LEAF_SHAPE + sums[0, 0] / 2.0, LEAF_SHAPE + sums[1, 0] / 2.0)
        rates = (LEAF_SHAPE + kept / 2.0, LEAF_SHAPE + tried / 2.0)
        gain = math.lgamma(shapes[1]) - shapes[1] * math.log(rates[1]) + rates[1]
        gain -= math.lgamma(shapes[0]) - shapes[0] * math.log(rates[0]) + rates[0]
        side = int(gain > -rng.standard_exponential())
        if side:
            accept_split(forest, t, d, variable, split)
        forest.leaves[t] = rng.standard_gamma(shapes[side]) / rates[side]
        leaf, share = np.float32(forest.leaves[t]), scratch[side]
        for i in range(len(errors)):
            errors[i] = alone[i] * (ONE - share[i] + share[i] * leaf)


@inner_kernel
def _ends(line: np.ndarray, limits: np.ndarray, i: int) -> tuple[float, float]:
    return segment(limits[0, i], line[0], line[1])[0], segment(limits[1, i], line[0], line[1])[0]


@inner_kernel
def draw_numbers(
    centre: np.ndarray,
    precision: np.ndarray,
    settings: np.ndarray,
    line: np.ndarray,
    limits: np.ndarray,
    noise: np.ndarray,
    out: np.ndarray,
) -> None:
    """Turn standard normal `noise[0]` and uniform `noise[1]` into draws. Each component is truncated alone.

    `out` gets them, then each one's average with its mirror image over both components: an unbiased estimate
    of the conditional mean that is exact where nothing is transformed or truncated.
    """
    share, widening, first, last = settings[SHARE], math.sqrt(settings[INFLATION]), 0.0, 0.0
    for i in range(len(centre)):
        first, last = _ends(line, limits, i) if i < limits.shape[1] else (first, last)
        z, sd, mean = noise[0, i], 1.0 / math.sqrt(precision[i]), 0.0
        for component in range(2 if share > 0.0 else 1):
            at = centre[i] + component * settings[SHIFT]
            scale = sd * widening if component else sd
            low, high = (first - at) / scale, (last - at) / scale
            drawn, mirrored = z, -z
            if low > -4.0 - abs(z) or high < 4.0 + abs(z):
                u = normal_cdf(z)
                drawn, mirrored = truncated_quantile(u, low, high), truncated_quantile(1.0 - u, low, high)
            value = segment(at + scale * drawn, line[1], line[0])[0]
            pair = value + segment(at + scale * mirrored, line[1], line[0])[0]
            mean += 0.5 * pair * (share if component else 1.0 - share)
            if component == 0 or noise[1, i] < share:
                out[0, i] = value
        out[1, i] = mean


@inner_kernel
def log_densities(
    centre: np.ndarray,
    precision: np.ndarray,
    settings: np.ndarray,
    line: np.ndarray,
    limits: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    """The log density with which `draw_numbers` gives each value."""
    share, widening, first, last = settings[SHARE], math.sqrt(settings[INFLATION]), 0.0, 0.0
    weights = math.log1p(-share), math.log(max(share, 1e-300) / widening)
    for i in range(len(values)):
        first, last = _ends(line, limits, i) if i < limits.shape[1] else (first, last)
        value, slope = segment(values[i], line[0], line[1])
        root, top, total = math.sqrt(precision[i]), 0.0, 1.0
        for component in range(2 if share > 0.0 else 1):
            at, per = centre[i] + component * settings[SHIFT], root / widening if component else root
            log = weights[component] - 0.5 * ((value - at) * per) ** 2
            log -= log_mass((first - at) * per, (last - at) * per)
            if component:
                total += math.exp(-abs(log - top))
            top = max(top, log) if component else log
        out[i] = top + math.log(total * root * slope) - LOG_ROOT_TWO_PI if first <= value <= last else -np.inf
