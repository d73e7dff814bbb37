"""Gibbs updates of the mixture's means, level effects and covariances, given completed rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from bayesimpute.kernels.class_parameters import (
    Gamma,
    Priors,
    State,
    gamma_above,
    inverse_variance_conditional,
    mean_variance_conditional,
    update_classes,
)
from bayesimpute.kernels.compiler import kernel
from bayesimpute.kernels.linalg import cholesky, solve_lower, solve_upper
from bayesimpute.kernels.row_state import Rows

POOLING_SD = 1.0  # of the logarithm of `pooling`
LOADING_SCALE = 0.1


class Normals(NamedTuple):
    """Independent normal vectors, each with density proportional to exp(x' shift - x' precision x / 2)."""

    precision: np.ndarray
    shift: np.ndarray


class Offsets(NamedTuple):
    """What is added to the rows' numbers, and its prior variances."""

    mean: np.ndarray
    mean_variance: np.ndarray
    effect: np.ndarray
    effect_variance: np.ndarray


@kernel
def offset_conditional(
    residuals: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    precisions: np.ndarray,
    variances: np.ndarray,
) -> Normals:
    """Of vectors ``offsets[group] ~ N(0, variances)`` added to rows: component means, or level effects."""
    (count, d), components = offsets.shape, len(precisions)
    sums = np.zeros((count, components, d + 1))
    for i in range(len(labels)):
        g, k = groups[i], labels[i]
        sums[g, k, d] += 1.0
        for a in range(d):
            sums[g, k, a] += residuals[i, a] + offsets[g, a]
    precision, shift = np.zeros((count, d, d)), np.zeros((count, d))
    for g in range(count):
        for a in range(d):
            precision[g, a, a] = 1.0 / variances[a]
        for k in range(components):
            size = sums[g, k, d]
            for a in range(d if size else 0):
                for b in range(d):
                    precision[g, a, b] += size * precisions[k, a, b]
                    shift[g, a] += precisions[k, a, b] * sums[g, k, b]
    return Normals(precision, shift)


@kernel
def _redraw(
    conditional: Normals, noise: np.ndarray, offsets: np.ndarray, groups: np.ndarray, residuals: np.ndarray
) -> None:
    """Replace the offsets with a draw, and keep the residuals in step."""
    precision, change = conditional
    d = offsets.shape[1]
    for g in range(len(offsets)):
        cholesky(precision[g], d)
        solve_lower(precision[g], change[g], d)
        for a in range(d):
            change[g, a] += noise[g, a]
        solve_upper(precision[g], change[g], d)
        for a in range(d):
            change[g, a], offsets[g, a] = change[g, a] - offsets[g, a], change[g, a]
    for i in range(len(groups)):
        for a in range(d):
            residuals[i, a] -= change[groups[i], a]


@kernel
def row_residuals(rows: Rows, means: np.ndarray, effects: np.ndarray) -> np.ndarray:
    numbers, levels, labels = rows.numbers, rows.levels, rows.labels
    residuals = np.empty(numbers.shape)
    for i in range(len(labels)):
        for a in range(numbers.shape[1]):
            residual = numbers[i, a] - means[labels[i], a]
            for j in range(levels.shape[1]):
                residual -= effects[levels[i, j], a]
            residuals[i, a] = residual
    return residuals


@kernel
def scatters(residuals: np.ndarray, labels: np.ndarray, components: int) -> np.ndarray:
    d = residuals.shape[1]
    scatter = np.zeros((components, d, d))
    for i in range(len(labels)):
        k = labels[i]
        for a in range(d):
            for b in range(d):
                scatter[k, a, b] += residuals[i, a] * residuals[i, b]
    return scatter


def shared_factor(state: State, priors: Priors) -> np.ndarray:
    """The Cholesky factor of the covariance that the components shrink towards."""
    factor = np.diag(np.sqrt(priors.floors + state["shared_variance"]))
    factor[np.tri(len(factor), k=-1, dtype=bool)] = state["loading"]
    return factor


def effect_variance_conditional(state: State, edges: np.ndarray, priors: Priors) -> Gamma:
    """Of its inverse."""
    squares = np.add.reduceat(state["effect"] ** 2, edges[:-1])
    return inverse_variance_conditional(np.diff(edges)[:, None], squares, priors.effect_scale)


def loading_variance_conditional(state: State) -> Gamma:
    """Of its inverse."""
    return inverse_variance_conditional(len(state["loading"]), (state["loading"] ** 2).sum(), LOADING_SCALE)


def degrees(pooling: np.ndarray | float, d: int) -> float:
    return d + 1 + float(pooling)


def shared_conditional(state: State, precisions: np.ndarray) -> tuple[Gamma, np.ndarray]:
    """Of the shared factor A: its squared diagonal before truncation, and an upper triangle U.

    Given the diagonal, U'A is standard normal below its diagonal.
    """
    count, d, _ = precisions.shape
    nu, ridge = degrees(state["pooling"], d), 1 / state["loading_variance"]
    upper = np.linalg.cholesky((nu * precisions.sum(axis=0) + ridge * np.eye(d))[::-1, ::-1])[::-1, ::-1]
    return Gamma(1 + count * nu / 2, 1 + (upper.diagonal() ** 2 - ridge) / 2), upper


def precision_conditional(
    shared: np.ndarray, pooling: np.ndarray | float, sizes: np.ndarray, scatter: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each component's Wishart degrees of freedom, and the Cholesky factor of its inverse scale."""
    nu = degrees(pooling, len(shared))
    inverse_scale = nu * shared @ shared.T + scatter
    # The relative jitter is at rounding level: it keeps exactly collinear columns positive definite.
    return nu + sizes, np.linalg.cholesky(inverse_scale * (1 + 1e-13 * np.eye(len(shared))))


def pooling_log_density(
    pooling: float, shared: np.ndarray, sizes: np.ndarray, scatter: np.ndarray, priors: Priors
) -> float:
    """Of log(pooling), up to a constant, with the precisions integrated out."""
    d = len(shared)
    nu, steps = degrees(pooling, d), np.arange(d)
    after, factors = precision_conditional(shared, pooling, sizes, scatter)
    prior = nu * np.log(np.sqrt(nu) * shared.diagonal()).sum() - gammaln((nu - steps) / 2).sum()
    posterior = (
        after @ np.log(factors[:, steps, steps]).sum(axis=1) - gammaln((after[:, None] - steps) / 2).sum()
    )
    return len(sizes) * prior - posterior - 0.5 * (np.log(pooling / priors.pooling) / POOLING_SD) ** 2


@kernel
def _update_effects(
    rows: Rows, residuals: np.ndarray, offsets: Offsets, precisions: np.ndarray, noise: np.ndarray
) -> None:
    """Each factor's effects in turn. `noise` has a row for each level, then one for each factor."""
    means, mean_variance, effects, effect_variance = offsets
    groups = np.empty(len(rows.labels), np.intp)
    for j, variances in enumerate(effect_variance):
        first, last = rows.edges[j], rows.edges[j + 1]
        for i in range(len(groups)):
            groups[i] = rows.levels[i, j] - first
        own = effects[first:last]
        conditional = offset_conditional(residuals, rows.labels, groups, own, precisions, variances)
        _redraw(conditional, noise[first:last], own, groups, residuals)
        # The rows cannot tell a shift of all a factor's effects from one of the means: draw it directly.
        for a in range(means.shape[1]):
            precision, pull = len(own) / variances[a] + len(means) / mean_variance[a], 0.0
            for k in range(len(means)):
                pull += means[k, a] / mean_variance[a]
            for level in range(len(own)):
                pull -= own[level, a] / variances[a]
            shift = (pull + math.sqrt(precision) * noise[len(effects) + j, a]) / precision
            for k in range(len(means)):
                means[k, a] -= shift
            for level in range(len(own)):
                own[level, a] += shift


def _update_offsets(rng: Generator, state: State, rows: Rows, priors: Priors) -> np.ndarray:
    """The means and the level effects. Returns the rows' residuals."""
    offsets, precisions = Offsets(*(state[name] for name in Offsets._fields)), state["precision"]
    means, mean_variance, effects, effect_variance = offsets
    residuals = row_residuals(rows, means, effects)
    conditional = offset_conditional(residuals, rows.labels, rows.labels, means, precisions, mean_variance)
    _redraw(conditional, rng.standard_normal(means.shape), means, rows.labels, residuals)
    if priors.effect_scale and len(effects):
        noise = rng.standard_normal((len(effects) + len(effect_variance), means.shape[1]))
        _update_effects(rows, residuals, offsets, precisions, noise)
        state["effect_variance"] = 1 / effect_variance_conditional(state, rows.edges, priors).draw(rng)
    return residuals


def _update_shared(rng: Generator, state: State, occupied: np.ndarray, priors: Priors) -> None:
    """Empty components are integrated out, so the precisions must be drawn before they are used."""
    (shape, rate), upper = shared_conditional(state, state["precision"][occupied])
    diagonal = gamma_above(rng, shape, rate, priors.floors)
    d = len(diagonal)
    below = np.tri(d, k=-1, dtype=bool)
    white = below * rng.standard_normal((d, d)) + np.diag(upper.diagonal() * np.sqrt(diagonal))
    state["shared_variance"] = np.maximum(diagonal - priors.floors, 0)
    state["loading"] = np.linalg.solve(upper.T, white)[below]
    state["loading_variance"] = 1 / loading_variance_conditional(state).draw(rng)


def _update_pooling(
    rng: Generator, state: State, shared: np.ndarray, sizes: np.ndarray, scatter: np.ndarray, priors: Priors
) -> bool:
    current = float(state["pooling"])
    proposed = current * np.exp(rng.standard_normal() * (0.2 if rng.random() < 0.5 else 1.0))
    old, new = (pooling_log_density(value, shared, sizes, scatter, priors) for value in (current, proposed))
    accepted = bool(-rng.standard_exponential() < new - old)
    state["pooling"] = np.array(proposed if accepted else current)
    return accepted


@kernel
def _wishart(factors: np.ndarray, normals: np.ndarray, chi_squares: np.ndarray) -> np.ndarray:
    """Bartlett's construction, from the Cholesky factors of the inverse scales."""
    components, d, _ = factors.shape
    draws, column = np.zeros((components, d, d)), np.empty(d)
    for k in range(components):
        for c in range(d):
            for a in range(d):
                column[a] = 0.0 if a < c else normals[k, a, c]
            column[c] = np.sqrt(chi_squares[k, c])
            solve_upper(factors[k], column, d)
            for a in range(d):
                for b in range(d):
                    draws[k, a, b] += column[a] * column[b]
    return draws


def update_mixture(rng: Generator, state: State, rows: Rows, priors: Priors) -> bool:
    """Every parameter of the mixture. Returns whether the one Metropolis step, of `pooling`, moved."""
    sizes = np.bincount(rows.labels, minlength=priors.components)
    occupied, d = sizes > 0, rows.numbers.shape[1]
    update_classes(rng, state, rows, sizes, priors)
    if not d:
        return True
    state["mean_variance"] = 1 / mean_variance_conditional(state["mean"][occupied], priors).draw(rng)
    scatter = scatters(_update_offsets(rng, state, rows, priors), rows.labels, priors.components)
    _update_shared(rng, state, occupied, priors)
    shared = shared_factor(state, priors)
    accepted = _update_pooling(rng, state, shared, sizes[occupied], scatter[occupied], priors)
    after, factors = precision_conditional(shared, state["pooling"], sizes, scatter)
    chi_squares = rng.chisquare(after[:, None] - np.arange(d))
    state["precision"] = _wishart(factors, rng.standard_normal(factors.shape), chi_squares)
    return accepted
