"""Gibbs updates of the mixture's covariances, and of the one that they shrink towards."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.parameters import ClassPriors, Gamma, gamma_above, update_variances
from bayesimpute.numerics.compiler import kernel, unsigned
from bayesimpute.numerics.linalg import cholesky, solve_upper

POOLING_SD = 1.0  # of the logarithm of `pooling`
LOADING_SCALE = 0.1


class Parameters(NamedTuple):
    weight: np.ndarray  # [component]
    level_weight: np.ndarray  # [level]
    level_probability: np.ndarray  # [component, level]
    mean_variance: np.ndarray  # [number]
    mean: np.ndarray  # [component, number]
    shared_variance: np.ndarray  # [number]
    precision: np.ndarray  # [component, number, number]
    loading: np.ndarray  # [pair of numbers]
    loading_variance: np.ndarray  # 0-d
    pooling: np.ndarray  # 0-d
    effect: np.ndarray  # [level, number]
    effect_variance: np.ndarray  # [factor, number]


@kernel
def scatters(residuals: np.ndarray, labels: np.ndarray, components: int) -> np.ndarray:
    """[component, number, number], in the lower triangle."""
    d = residuals.shape[1]
    scatter = np.zeros((components, d, d))
    for i in range(len(labels)):
        k = unsigned(labels[i])
        for a in range(d):
            residual = residuals[i, a]
            for b in range(a + 1):
                scatter[k, a, b] += residual * residuals[i, b]
    return scatter


@kernel
def shared_factor(state: Parameters, priors: ClassPriors) -> np.ndarray:
    """The Cholesky factor A of the covariance that the components shrink towards."""
    d = len(priors.floors)
    factor = np.zeros((d, d))
    for a in range(d):
        factor[a, a] = math.sqrt(priors.floors[a] + state.shared_variance[a])
        for b in range(a):
            factor[a, b] = state.loading[a * (a - 1) // 2 + b]
    return factor


@kernel
def degrees(pooling: float, d: int) -> float:
    return d + 1 + pooling


@kernel
def shared_conditional(state: Parameters, sizes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Of A: the gamma shape and rates of its squared diagonal before truncation, and an upper triangle U.

    Given the diagonal, U'A is standard normal below its diagonal. Empty components are integrated out.
    """
    d, shape = len(state.shared_variance), 1.0
    nu, ridge = degrees(state.pooling.item(), d), 1.0 / state.loading_variance[()]
    flipped, upper, rates = np.zeros((d, d)), np.zeros((d, d)), np.empty(d)
    for k in range(len(sizes)):
        shape += nu / 2 if sizes[k] else 0.0
        for a in range(d if sizes[k] else 0):
            for b in range(a + 1):
                flipped[a, b] += nu * state.precision[k, d - 1 - a, d - 1 - b]
    for a in range(d):
        flipped[a, a] += ridge
    cholesky(flipped, d)
    for a in range(d):
        for b in range(a, d):
            upper[a, b] = flipped[d - 1 - a, d - 1 - b]
        rates[a] = 1.0 + (upper[a, a] ** 2 - ridge) / 2
    return shape, rates, upper


@kernel
def _update_shared(rng: Generator, state: Parameters, sizes: np.ndarray, priors: ClassPriors) -> None:
    """The precisions must be drawn next."""
    shape, rates, upper = shared_conditional(state, sizes)
    d, column = len(rates), np.empty(len(rates))
    for b in range(d):
        square = gamma_above(rng, Gamma(shape, rates[b]), priors.floors[b])
        state.shared_variance[b], column[b] = max(square - priors.floors[b], 0.0), math.sqrt(square)
        for a in range(b + 1, d):
            value = rng.standard_normal()
            for t in range(b, a):
                value -= upper[t, a] * column[t]
            state.loading[a * (a - 1) // 2 + b] = column[a] = value / upper[a, a]
    loadings, variance = np.empty((len(state.loading), 1)), np.empty(1)
    for pair in range(len(loadings)):
        loadings[pair, 0] = state.loading[pair]
    update_variances(rng, loadings, np.ones(len(loadings), np.intp), LOADING_SCALE, variance)
    state.loading_variance[()] = variance[0]


@kernel
def precision_conditional(shared: np.ndarray, pooling: float, scatter: np.ndarray) -> np.ndarray:
    """The Cholesky factor of each component's Wishart inverse scale. Its size adds to the `degrees`."""
    d, factors = len(shared), scatter.copy()
    for a in range(d):
        for b in range(a + 1):
            covariance = 0.0
            for t in range(b + 1):
                covariance += shared[a, t] * shared[b, t]
            for k in range(len(factors)):
                factors[k, a, b] += degrees(pooling, d) * covariance
    for k in range(len(factors)):
        cholesky(factors[k], d)
    return factors


@kernel
def pooling_log_density(
    pooling: float, shared: np.ndarray, sizes: np.ndarray, factors: np.ndarray, priors: ClassPriors
) -> float:
    """Of log(pooling), up to a constant, with the precisions integrated out. `factors` are theirs."""
    nu, total = degrees(pooling, len(shared)), -0.5 * (math.log(pooling / priors.pooling) / POOLING_SD) ** 2
    for a in range(len(shared)):
        prior = nu * math.log(math.sqrt(nu) * shared[a, a]) - math.lgamma((nu - a) / 2)
        for k, size in enumerate(sizes):
            if size:
                total += prior - (nu + size) * math.log(factors[k, a, a]) + math.lgamma((nu + size - a) / 2)
    return total


@kernel
def _wishart(rng: Generator, nu: float, factor: np.ndarray, draw: np.ndarray) -> None:
    """Bartlett's construction, from the Cholesky factor of the inverse scale."""
    d, column = len(factor), np.empty(len(factor))
    for c in range(d):
        for a in range(d):
            column[a] = rng.standard_normal() if a > c else 0.0
        column[c] = math.sqrt(2.0 * rng.standard_gamma((nu - c) / 2))
        solve_upper(factor, column, d)
        for a in range(d):
            value = column[a]
            for b in range(d):
                draw[a, b] = value * column[b] + (draw[a, b] if c else 0.0)


@kernel
def update_covariances(
    rng: Generator, state: Parameters, sizes: np.ndarray, scatter: np.ndarray, priors: ClassPriors
) -> bool:
    """Returns whether the Metropolis step of `pooling` moved."""
    _update_shared(rng, state, sizes, priors)
    shared, current = shared_factor(state, priors), state.pooling.item()
    proposed = current * math.exp(rng.standard_normal() * (0.2 if rng.random() < 0.5 else 1.0))
    factors = precision_conditional(shared, current, scatter)
    tried = precision_conditional(shared, proposed, scatter)
    gain = pooling_log_density(proposed, shared, sizes, tried, priors)
    moved = gain - pooling_log_density(current, shared, sizes, factors, priors) > -rng.standard_exponential()
    if moved:
        state.pooling[()], factors = proposed, tried
    for k, size in enumerate(sizes):
        _wishart(rng, degrees(state.pooling.item(), len(shared)) + size, factors[k], state.precision[k])
    return moved
