"""Gibbs updates of naive Bayes' parameters, given each row's class."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.parameters import (
    ClassPriors,
    Gamma,
    draw_gamma,
    gamma_above,
    update_classes,
    update_variances,
)
from bayesimpute.models.latent_class.rows import GAP, SEEN, Rows
from bayesimpute.numerics.compiler import kernel, unsigned


class Parameters(NamedTuple):
    weight: np.ndarray  # [class]
    level_weight: np.ndarray  # [level]
    level_probability: np.ndarray  # [class, level]
    mean_variance: np.ndarray  # [number]
    mean: np.ndarray  # [class, number]
    shared_variance: np.ndarray  # [number]
    precision: np.ndarray  # [class, number]


@kernel
def class_moments(rows: Rows, classes: int) -> np.ndarray:
    """[class, number, (count, sum, sum of squares)]. A gap with no limits says nothing, and is left out."""
    moments = np.zeros((classes, rows.numbers.shape[1], 3))
    for i in range(len(rows.labels)):
        k = unsigned(rows.labels[i])
        for a in range(rows.numbers.shape[1]):
            status, value = rows.status[i, a], rows.numbers[i, a]
            if status == SEEN or (status == GAP and (rows.low[a] > -np.inf or rows.high[a] < np.inf)):
                moments[k, a, 0] += 1.0
                moments[k, a, 1] += value
                moments[k, a, 2] += value * value
    return moments


@kernel
def mean_conditional(state: Parameters, moments: np.ndarray, k: int, a: int) -> tuple[float, float]:
    """Its mean and precision."""
    precision = 1.0 / state.mean_variance[a] + moments[k, a, 0] * state.precision[k, a]
    return moments[k, a, 1] * state.precision[k, a] / precision, precision


@kernel
def precision_conditional(
    state: Parameters, moments: np.ndarray, priors: ClassPriors, k: int, a: int
) -> Gamma:
    count, mean = moments[k, a, 0], state.mean[k, a]
    scatter = max(moments[k, a, 2] - 2.0 * mean * moments[k, a, 1] + count * mean * mean, 0.0)
    shared = priors.floors[a] + state.shared_variance[a]
    return Gamma((priors.pooling + count) / 2, (priors.pooling * shared + scatter) / 2)


@kernel
def shared_conditional(state: Parameters, sizes: np.ndarray, priors: ClassPriors, a: int) -> Gamma:
    """Of the floor plus the shared variance, before truncation. Empty classes are integrated out."""
    shape = rate = 1.0
    for k in range(len(sizes)):
        if sizes[k]:
            shape, rate = shape + priors.pooling / 2, rate + priors.pooling / 2 * state.precision[k, a]
    return Gamma(shape, rate)


@kernel
def update(rng: Generator, state: Parameters, rows: Rows, priors: ClassPriors) -> None:
    """Every parameter. The gaps must be drawn next."""
    sizes = update_classes(rng, state, rows, priors, np.bool_(False))
    update_variances(rng, state.mean, sizes, priors.mean_scale, state.mean_variance)
    moments = class_moments(rows, len(sizes))
    for a, floor in enumerate(priors.floors):
        shared = gamma_above(rng, shared_conditional(state, sizes, priors, a), floor)
        state.shared_variance[a] = max(shared - floor, 0.0)
        for k in range(len(sizes)):
            mean, precision = mean_conditional(state, moments, k, a)
            state.mean[k, a] = mean + rng.standard_normal() / math.sqrt(precision)
            state.precision[k, a] = draw_gamma(rng, precision_conditional(state, moments, priors, k, a))
