"""Gibbs updates of the mixture's means and level effects, given completed rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.parameters import ClassPriors, update_classes, update_variances
from bayesimpute.models.latent_class.rows import Rows
from bayesimpute.models.mixture.covariances import Parameters, scatters, update_covariances
from bayesimpute.numerics.compiler import inner_kernel, kernel, unsigned
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper


class Offsets(NamedTuple):
    """Vectors ``values[group] ~ N(0, variances)`` added to rows: component means, or a factor's effects."""

    groups: np.ndarray  # [row]
    values: np.ndarray
    variances: np.ndarray


@inner_kernel
def _subtract(residuals: np.ndarray, groups: np.ndarray, offsets: np.ndarray) -> None:
    for i in range(len(groups)):
        g = unsigned(groups[i])
        for a in range(residuals.shape[1]):
            residuals[i, a] -= offsets[g, a]


@kernel
def row_residuals(rows: Rows, state: Parameters) -> np.ndarray:
    residuals = rows.numbers.copy()
    _subtract(residuals, rows.labels, state.mean)
    for j in range(rows.levels.shape[1]):
        _subtract(residuals, rows.levels[:, j], state.effect)
    return residuals


@kernel
def offset_conditional(
    residuals: np.ndarray, labels: np.ndarray, added: Offsets, precisions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each offset's precision P and shift s: its density is proportional to exp(x's - x'Px / 2)."""
    groups, offsets, variances = added
    (count, d), components = offsets.shape, len(precisions)
    sums = np.zeros((count, components, d + 1))
    for i in range(len(labels)):
        g, k = unsigned(groups[i]), unsigned(labels[i])
        sums[g, k, unsigned(d)] += 1.0
        for a in range(d):
            sums[g, k, a] += residuals[i, a]
    precision, shift = np.zeros((count, d, d)), np.zeros((count, d))
    for group in range(count):
        for a in range(d):
            precision[group, a, a] = 1.0 / variances[a]
        for c in range(components):
            size = sums[group, c, d]
            for a in range(d if size else 0):
                total = sums[group, c, a] + size * offsets[group, a]
                for b in range(d):
                    precision[group, a, b] += size * precisions[c, a, b]
                    shift[group, b] += precisions[c, a, b] * total
    return precision, shift


@kernel
def _redraw(rng: Generator, residuals: np.ndarray, rows: Rows, added: Offsets, state: Parameters) -> None:
    """Replace the offsets with a draw, and keep the residuals in step."""
    precision, change = offset_conditional(residuals, rows.labels, added, state.precision)
    offsets, d = added.values, residuals.shape[1]
    for g in range(len(offsets)):
        cholesky(precision[g], d)
        solve_lower(precision[g], change[g], d)
        for a in range(d):
            change[g, a] += rng.standard_normal()
        solve_upper(precision[g], change[g], d)
        for a in range(d):
            change[g, a], offsets[g, a] = change[g, a] - offsets[g, a], change[g, a]
    _subtract(residuals, added.groups, change)


@kernel
def _exchange(rng: Generator, effects: np.ndarray, variances: np.ndarray, state: Parameters) -> None:
    """The rows cannot tell a shift of all a factor's effects from one of the means: draw it directly."""
    for a, variance in enumerate(state.mean_variance):
        precision, pull = len(effects) / variances[a] + len(state.mean) / variance, 0.0
        for k in range(len(state.mean)):
            pull += state.mean[k, a] / variance
        for level in range(len(effects)):
            pull -= effects[level, a] / variances[a]
        shift = (pull + math.sqrt(precision) * rng.standard_normal()) / precision
        for k in range(len(state.mean)):
            state.mean[k, a] -= shift
        for level in range(len(effects)):
            effects[level, a] += shift


@kernel
def update(rng: Generator, state: Parameters, rows: Rows, priors: ClassPriors) -> bool:
    """Every parameter of the mixture. Returns whether the one Metropolis step, of `pooling`, moved."""
    sizes = update_classes(rng, state, rows, priors, np.bool_(True))
    if not rows.numbers.shape[1]:
        return True
    residuals, labels, groups = row_residuals(rows, state), rows.labels, np.empty(len(rows.labels), np.intp)
    update_variances(rng, state.mean, sizes, priors.mean_scale, state.mean_variance)
    _redraw(rng, residuals, rows, Offsets(labels, state.mean, state.mean_variance), state)
    for j in range(rows.levels.shape[1] if priors.effect_scale else 0):
        effects, variances = state.effect[rows.edges[j] : rows.edges[j + 1]], state.effect_variance[j]
        for i in range(len(groups)):
            groups[i] = rows.levels[i, j] - rows.edges[j]
        _redraw(rng, residuals, rows, Offsets(groups, effects, variances), state)
        _exchange(rng, effects, variances, state)
        update_variances(rng, effects, np.ones(len(effects), np.intp), priors.effect_scale, variances)
    return update_covariances(rng, state, sizes, scatters(residuals, labels, len(sizes)), priors)
