"""The mixture's update of unknown levels, a factor at a time, given each row's component and numbers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.cells import Places
from bayesimpute.models.latent_class.parameters import dirichlet
from bayesimpute.models.latent_class.rows import Expected, Rows, draw_level
from bayesimpute.models.mixture.covariances import Parameters
from bayesimpute.numerics.compiler import inner_kernel, kernel, unsigned
from bayesimpute.numerics.densities import exponentiate


class Factor(NamedTuple):
    j: int
    gaps: np.ndarray  # the rows where its level is unknown
    fits: np.ndarray  # [gap, level]: the likelihood of that row's numbers


@kernel
def _pulls(effects: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """[component, level, number + 1]: Q e for the level's effect e, and last -e'Q e / 2."""
    count, d = effects.shape
    pulls = np.zeros((len(precisions), count, d + 1))
    for k in range(len(precisions)):
        for level in range(count):
            for a in range(d):
                pull = 0.0
                for b in range(d):
                    pull += precisions[k, a, b] * effects[level, b]
                pulls[k, level, a] = pull
                pulls[k, level, d] -= 0.5 * pull * effects[level, a]
    return pulls


@inner_kernel
def _add_effect(rows: Rows, i: int, j: int, state: Parameters, sign: float, residuals: np.ndarray) -> None:
    level = unsigned(rows.levels[i, j])
    for a in range(residuals.shape[1]):
        residuals[i, a] += sign * state.effect[level, a]


@inner_kernel
def _likelihoods(pulls: np.ndarray, residual: np.ndarray, fits: np.ndarray) -> None:
    """Of a row's numbers at each level, over the largest. `residual` leaves out the factor's effect."""
    d = len(residual)
    for level in range(len(fits)):
        fit = pulls[level, unsigned(d)]
        for a in range(d):
            fit += pulls[level, a] * residual[a]
        fits[level] = fit
    exponentiate(fits, np.intp(0), len(fits), fits)


@kernel
def _renew_probabilities(rng: Generator, rows: Rows, factor: Factor, state: Parameters) -> None:
    """A Metropolis step for a factor's probabilities in each component, with its gaps summed out.

    Given their own fills, those of a component with few observed levels could hardly move. The proposal is
    the posterior given the observed levels alone, so the ratio is that of the incomplete rows' numbers.
    """
    j, gaps, fits = factor
    first, (count, _), width = rows.edges[j], state.mean.shape, fits.shape[1]
    proposal, gains, incomplete = np.zeros((count, width)), np.zeros(count), np.zeros(count)
    for i in range(len(rows.labels)):
        proposal[unsigned(rows.labels[i]), unsigned(rows.levels[i, j] - first)] += not rows.unknown[i, j]
    for i in gaps:
        incomplete[rows.labels[i]] = 1.0
    for k in range(count):
        if incomplete[k]:
            for level in range(width):
                proposal[k, level] += state.level_weight[first + level]
            dirichlet(rng, proposal[k])
    for gap, i in enumerate(gaps):
        own, old, new = unsigned(rows.labels[i]), 0.0, 0.0
        for level in range(width):
            old += fits[gap, level] * state.level_probability[own, unsigned(first + level)]
            new += fits[gap, level] * proposal[own, level]
        gains[own] += math.log(new / old)
    for k in range(count):
        for level in range(width if incomplete[k] and gains[k] > -rng.standard_exponential() else 0):
            state.level_probability[k, first + level] = proposal[k, level]


@inner_kernel
def _weigh(rows: Rows, factor: Factor, state: Parameters, pulls: np.ndarray, residuals: np.ndarray) -> None:
    j, gaps, fits = factor
    for gap in range(len(gaps)):
        i = unsigned(gaps[gap])
        _add_effect(rows, i, j, state, 1.0, residuals)
        _likelihoods(pulls[unsigned(rows.labels[i])], residuals[i], fits[gap])


@inner_kernel
def _draw(rows: Rows, factor: Factor, state: Parameters, seeds: np.ndarray, residuals: np.ndarray) -> None:
    """The `fits` become each gap's level probabilities."""
    j, gaps, fits = factor
    first = rows.edges[j]
    for gap, i in enumerate(gaps):
        shares, k, total = fits[gap], unsigned(rows.labels[i]), 0.0
        for level in range(len(shares)):
            shares[level] *= state.level_probability[k, unsigned(first + level)]
            total += shares[level]
        for level in range(len(shares)):
            shares[level] *= 1.0 / total
        rows.levels[i, j] = first + draw_level(seeds[i : i + 1], shares)
        _add_effect(rows, unsigned(i), j, state, -1.0, residuals)


@kernel
def update_levels(
    rng: Generator,
    rows: Rows,
    places: Places,
    state: Parameters,
    residuals: np.ndarray,
    seeds: np.ndarray,
    expected: Expected,
    fitting: bool,
) -> None:
    """Draw each unknown level given the rest of its row and, if `fitting`, its probabilities too."""
    cell = 0
    for field in places.fields:
        gaps, j, cell = places.rows[cell : cell + field[0]], field[2], cell + field[0]
        if j < 0:
            continue
        effects, start = state.effect[rows.edges[j] : rows.edges[j + 1]], expected.starts[gaps[0], j]
        fits = expected.shares[start : start + len(gaps) * len(effects)].reshape(len(gaps), len(effects))
        factor = Factor(j, gaps, fits)
        _weigh(rows, factor, state, _pulls(effects, state.precision), residuals)
        if fitting:
            _renew_probabilities(rng, rows, factor, state)
        _draw(rows, factor, state, seeds, residuals)
