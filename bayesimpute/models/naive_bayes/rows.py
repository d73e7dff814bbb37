"""Naive Bayes' exact draw of each row's class and gaps, and its observed-data log-likelihood."""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.models.latent_class.rows import GAP, SEEN, Expected, Rows, draw_level, normalise, uniform
from bayesimpute.models.naive_bayes.parameters import Parameters
from bayesimpute.numerics.compiler import Flag, inner_kernel, kernel, unsigned
from bayesimpute.numerics.densities import LOG_ROOT_TWO_PI, log_mass
from bayesimpute.numerics.draws import truncated_quantile


class Classes(NamedTuple):
    """The class is the last axis, so that the inner loops vectorise."""

    log_weight: np.ndarray
    log_probability: np.ndarray  # [level, class]
    mean: np.ndarray  # [number, class], as are the rest
    root_precision: np.ndarray
    log_peak: np.ndarray  # the log density at the mean
    log_mass: np.ndarray  # the log probability of the limits
    limited_mean: np.ndarray


@kernel
def classes_of(state: Parameters, rows: Rows) -> Classes:
    (count, d), levels = state.mean.shape, len(state.level_weight)
    parts = np.empty((5, d, count))
    made = Classes(
        np.empty(count), np.empty((levels, count)), parts[0], parts[1], parts[2], parts[3], parts[4]
    )
    for k in range(count):
        made.log_weight[k] = math.log(state.weight[k])
        for level in range(levels):
            made.log_probability[level, k] = math.log(state.level_probability[k, level])
        for a in range(d):
            mean, root = state.mean[k, a], math.sqrt(state.precision[k, a])
            low, high = (rows.low[a] - mean) * root, (rows.high[a] - mean) * root
            mass = log_mass(low, high)
            pull = math.exp(-0.5 * low * low - LOG_ROOT_TWO_PI - mass)
            pull -= math.exp(-0.5 * high * high - LOG_ROOT_TWO_PI - mass)
            made.mean[a, k], made.root_precision[a, k] = mean, root
            made.log_peak[a, k], made.log_mass[a, k] = math.log(root) - LOG_ROOT_TWO_PI, mass
            made.limited_mean[a, k] = min(max(mean + pull / root, rows.low[a]), rows.high[a])
    return made


@inner_kernel
def weigh(rows: Rows, i: int, classes: Classes, sampling: Flag, weights: np.ndarray) -> float:
    """Set row i's class probabilities, and return its log density.

    For `sampling`, its gaps are known to lie within their limits.
    """
    known = rows.known[i]
    for k in range(len(weights)):
        weights[k] = classes.log_weight[k] if known < 0 or known == k else -1e300
    for a in range(len(classes.mean)):
        value = rows.numbers[i, a]
        if rows.status[i, a] == SEEN:
            for k in range(len(weights)):
                z = (value - classes.mean[a, k]) * classes.root_precision[a, k]
                weights[k] += classes.log_peak[a, k] - 0.5 * z * z
        elif sampling and rows.status[i, a] == GAP:
            for k in range(len(weights)):
                weights[k] += classes.log_mass[a, k]
    for j in range(rows.levels.shape[1]):
        level = unsigned(rows.levels[i, j])
        for k in range(0 if rows.unknown[i, j] else len(weights)):
            weights[k] += classes.log_probability[level, k]
    return normalise(weights)


@inner_kernel
def _draw_rows(
    rows: Rows, state: Parameters, classes: Classes, seeds: np.ndarray, expected: Expected, spare: np.ndarray
) -> None:
    for i in rows.visits:
        stream, label = seeds[i : i + 1], rows.known[i]
        weights, span = expected.classes[i] if len(expected.classes) else spare, range(label, label + 1)
        if label < 0:
            weigh(rows, i, classes, np.bool_(True), weights)
            label, span = draw_level(stream, weights), range(len(weights))
        else:
            weights[label] = 1.0
        rows.labels[i] = label
        for a in range(rows.numbers.shape[1]):
            if rows.status[i, a] == GAP:
                mean, root, average = classes.mean[a, label], classes.root_precision[a, label], 0.0
                low, high = (rows.low[a] - mean) * root, (rows.high[a] - mean) * root
                rows.numbers[i, a] = mean + truncated_quantile(uniform(stream), low, high) / root
                for k in span:
                    average += weights[k] * classes.limited_mean[a, k]
                expected.numbers[i, a] = average
        for j in range(rows.levels.shape[1]):
            if rows.unknown[i, j]:
                first, last = rows.edges[j], rows.edges[j + 1]
                rows.levels[i, j] = first + draw_level(stream, state.level_probability[label, first:last])
                shares = expected.shares[expected.starts[i, j] :]
                for code in range(last - first):
                    share = 0.0
                    for k in span:
                        share += weights[k] * state.level_probability[unsigned(k), unsigned(first + code)]
                    # These multiply a number that was drawn in one class, so they must be that class's.
                    paired = math.isnan(rows.masses[last - 1])
                    shares[code] = state.level_probability[label, first + code] if paired else share


@kernel
def update_rows(rows: Rows, state: Parameters, seeds: np.ndarray, expected: Expected) -> None:
    """Draw each row's class, unless it is known, then its gaps."""
    _draw_rows(rows, state, classes_of(state, rows), seeds, expected, np.empty(len(state.weight)))


@kernel
def log_likelihood(rows: Rows, state: Parameters) -> np.ndarray:
    """Each row's log density of its observed cells."""
    classes, weights = classes_of(state, rows), np.empty(len(state.weight))
    densities = np.empty(len(rows.labels))
    for i in range(len(densities)):
        densities[i] = weigh(rows, i, classes, np.bool_(False), weights)
    return densities
