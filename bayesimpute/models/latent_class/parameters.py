"""Gibbs updates of the parameters that naive Bayes and the mixture share.

Each ``*_conditional`` gives a full conditional's parameters; each ``update_*`` draws from them, in place.
Arrays are named as the variables of the PyMC graph.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.rows import Rows
from bayesimpute.numerics.compiler import Flag, inner_kernel, kernel, unsigned
from bayesimpute.numerics.densities import exponentiate

TINY = 1e-300
LEVEL_SHAPE = 1.0
VARIANCE_SHAPE = 1.0


class ClassPriors(NamedTuple):
    """The prior settings, on the scale of standardised columns. The model cards give the equations."""

    components: int
    weight: float  # each component's Dirichlet parameter
    level_weight: float
    mean_scale: float
    pooling: float
    floors: np.ndarray  # [number]
    effect_scale: float = 0.0


class Gamma(NamedTuple):
    shape: float
    rate: float


@inner_kernel
def draw_gamma(rng: Generator, gamma: Gamma) -> float:
    return max(rng.standard_gamma(gamma.shape) / gamma.rate, TINY)


@kernel
def gamma_above(rng: Generator, gamma: Gamma, least: float) -> float:
    """A gamma draw, shape > 1, truncated below. Far floors use Dagpunar's (1978) exponential envelope."""
    shape, floor = gamma.shape, least * gamma.rate
    slope = (floor - shape + math.sqrt((floor - shape) ** 2 + 4 * floor)) / (2 * floor)
    peak = (shape - 1) / (1 - slope)
    while True:
        if not floor > shape:
            x = rng.standard_gamma(shape)
            if not x < floor:
                return x / gamma.rate
        else:
            x = floor + rng.standard_exponential() / slope
            if not -rng.standard_exponential() > (shape - 1) * (math.log(x / peak) + 1 - x / peak):
                return x / gamma.rate


@kernel
def variance_conditional(normals: np.ndarray, a: int, sizes: np.ndarray, scale: float) -> Gamma:
    """Of 1 / v, where v ~ InverseGamma(VARIANCE_SHAPE, scale**2) is the variance of ``normals[:, a]``.

    Those of size 0 are integrated out, and must be drawn next.
    """
    shape, rate = VARIANCE_SHAPE, scale * scale
    for k in range(len(normals)):
        if sizes[k]:
            shape, rate = shape + 0.5, rate + 0.5 * normals[k, a] ** 2
    return Gamma(shape, rate)


@kernel
def update_variances(
    rng: Generator, normals: np.ndarray, sizes: np.ndarray, scale: float, out: np.ndarray
) -> None:
    for a in range(len(out)):
        out[a] = 1.0 / draw_gamma(rng, variance_conditional(normals, a, sizes, scale))


@kernel
def count_rows(rows: Rows, classes: int, with_gaps: Flag) -> tuple[np.ndarray, np.ndarray]:
    """By [class], and by [class, level]. The Dirichlet conditionals add these to their priors."""
    sizes, counts = np.zeros(classes, np.intp), np.zeros((classes, rows.edges[-1]), np.intp)
    for i in range(len(rows.labels)):
        k = unsigned(rows.labels[i])
        sizes[k] += 1
        for j in range(rows.levels.shape[1]):
            counts[k, unsigned(rows.levels[i, j])] += with_gaps or not rows.unknown[i, j]
    return sizes, counts


@inner_kernel
def count_tables(rng: Generator, customers: int, weight: float) -> int:
    """A draw of the tables in a Chinese restaurant (Teh and others, 2006).

    Customer r opens one with probability weight / (weight + r). Once that is small, skip ahead at the last
    customer's higher rate, then thin.
    """
    tables, customer, rated = 0, 0.0, 0.0
    while customer < customers:
        tables += rng.random() * (weight + customer) <= weight + rated
        customer += 1
        if customer > 4 * weight:
            rated = customer
            customer += np.floor(rng.standard_exponential() / math.log1p(weight / rated))
    return tables


@inner_kernel
def dirichlet(rng: Generator, weights: np.ndarray) -> None:
    """Replace the weights with a draw. It goes through logarithms, so that small weights are safe."""
    for k, weight in enumerate(weights):
        boosted = weight < 1.0
        weights[k] = math.log(rng.standard_gamma(weight + boosted))
        weights[k] -= rng.standard_exponential() / weight if boosted else 0.0
    _, total = exponentiate(weights, np.intp(0), len(weights), weights)
    for k in range(len(weights)):
        weights[k] = max(weights[k] / total, TINY)


@kernel
def update_classes(rng: Generator, state: Any, rows: Rows, priors: ClassPriors, gaps: Flag) -> np.ndarray:
    """The class weights; the level weights, with the probabilities integrated out; those probabilities.

    Unless `gaps` count, unknown levels are integrated out, and must be drawn next. Returns the class sizes.
    """
    weight, level_weight, probability = state.weight, state.level_weight, state.level_probability
    sizes, counts = count_rows(rows, len(weight), gaps)
    for k in range(len(weight)):
        weight[k] = priors.weight + sizes[k]
    dirichlet(rng, weight)
    for j in range(rows.levels.shape[1]):
        first, last = rows.edges[j], rows.edges[j + 1]
        total, rate = 0.0, LEVEL_SHAPE / priors.level_weight
        for level in range(first, last):
            total += level_weight[level]
        for k in range(len(weight)):
            size = 0
            for level in range(first, last):
                size += counts[k, level]
            if size:  # minus the logarithm of a Beta(total, size) draw
                rate += math.log1p(rng.standard_gamma(float(size)) / draw_gamma(rng, Gamma(total, 1.0)))
        for level in range(first, last):
            shape = LEVEL_SHAPE
            for k in range(len(weight)):
                shape += count_tables(rng, counts[k, level], level_weight[level])
            level_weight[level] = draw_gamma(rng, Gamma(shape, rate))
        for k in range(len(weight)):
            for level in range(first, last):
                probability[k, level] = level_weight[level] + counts[k, level]
            dirichlet(rng, probability[k, first:last])
    return sizes
