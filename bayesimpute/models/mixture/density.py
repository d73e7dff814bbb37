"""The mixture's density of one row, with its missing numbers integrated out.

The component is the last axis of every array, so that the inner loops vectorise. With precision Q and
residuals r, the gaps g given the rest o have precision Q_gg = L L' and mean -L'^-1 y, for y = L^-1 Q_go r_o.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.models.latent_class.rows import SEEN, Rows, normalise
from bayesimpute.models.mixture.covariances import Parameters
from bayesimpute.numerics.compiler import Flag, Index, inner_kernel, kernel, unsigned
from bayesimpute.numerics.densities import LOG_ROOT_TWO_PI
from bayesimpute.numerics.linalg import cholesky

ENUMERATED = 256  # a row's unknown levels are summed out exactly up to this many combinations


class Components(NamedTuple):
    weight: np.ndarray  # [component]
    constant: np.ndarray  # [component]: log weight + log |Q| / 2
    mean: np.ndarray  # [number, component]
    precision: np.ndarray  # [number, number, component]
    probability: np.ndarray  # [component, level]
    log_probability: np.ndarray  # [level, component]
    effect: np.ndarray  # [level, number]
    typical: np.ndarray  # [factor, number, component]: the effect, averaged over the factor's levels


@kernel
def components_of(state: Parameters, edges: np.ndarray) -> Components:
    (count, d), effect, levels = state.mean.shape, state.effect, len(state.effect)
    constant, mean, precision = np.empty(count), np.empty((d, count)), np.empty((d, d, count))
    logs, typical = np.empty((levels, count)), np.zeros((len(edges) - 1, d, count))
    root = np.empty((d, d))
    for k in range(count):
        for a in range(d):
            mean[a, k] = state.mean[k, a]
            for b in range(d):
                precision[a, b, k] = root[a, b] = state.precision[k, a, b]
        cholesky(root, d)
        constant[k] = math.log(state.weight[k])
        for a in range(d):
            constant[k] += math.log(root[a, a])
        for j in range(len(edges) - 1):
            for level in range(unsigned(edges[j]), unsigned(edges[j + 1])):
                logs[level, k] = math.log(state.level_probability[k, level])
                for a in range(d):
                    typical[j, a, k] += state.level_probability[k, level] * effect[level, a]
    return Components(state.weight, constant, mean, precision, state.level_probability, logs, effect, typical)


class Row(NamedTuple):
    """The row in hand."""

    i: int
    gaps: int  # among its numbers
    unknown: int  # among its levels


class Work(NamedTuple):
    """What is known of the row in hand."""

    seen: np.ndarray  # [number]: 1 if observed; the next three hold for any row that has the same pattern
    order: np.ndarray  # its missing numbers, then its observed ones
    factor: np.ndarray  # [gap, gap, component]: L, with the reciprocal on its diagonal
    peak: np.ndarray  # [component]: log weight + the log density of the observed numbers at their mean
    unknown: np.ndarray  # its factors that have a gap
    kept: np.ndarray  # their levels, while others are tried
    constant: np.ndarray  # [component]: the peak + the log probability of the known levels
    known: np.ndarray  # [number]: the summed effects of the known levels
    offset: np.ndarray  # [number]: those of all the levels
    residual: np.ndarray  # [place in order, component]: y at the gaps, r elsewhere
    distance: np.ndarray  # [component]: half the squared Mahalanobis distance of the observed numbers
    weight: np.ndarray  # [component]: posterior probabilities
    vector: np.ndarray  # [number]
    terms: np.ndarray  # of a sum over the unknown levels


@kernel
def work_for(components: Components) -> Work:
    factors, d, k = components.typical.shape
    pattern, levels = np.zeros((2, d), np.intp), np.zeros((2, factors), np.intp)
    by_k, by_d = np.zeros((4, k)), np.zeros((3, d))
    for a in range(d):
        pattern[0, a] = -1
    for c in range(k):  # all that there is to it if the table has no numbers
        by_k[0, c] = components.constant[c]
    return Work(
        pattern[0],
        pattern[1],
        np.zeros((d, d, k)),
        by_k[0],
        levels[0],
        levels[1],
        by_k[1],
        by_d[0],
        by_d[1],
        np.zeros((d, k)),
        by_k[2],
        by_k[3],
        by_d[2],
        np.empty(2 * ENUMERATED),
    )


@inner_kernel
def _factorise(gaps: int, components: Components, work: Work) -> None:
    """Work out what follows from ``work.seen``, in every component."""
    order, factor, peak, product = work.order, work.factor, work.peak, work.weight
    d, count, placed = len(order), len(peak), 0
    for a in range(d):
        order[d - 1 - (a - placed) if work.seen[a] else placed] = a
        placed += 1 - work.seen[a]
    for k in range(count):
        peak[k] = components.constant[k] - (d - gaps) * LOG_ROOT_TWO_PI
        product[k] = 1.0
    for a in range(gaps):
        for b in range(a + 1):
            first, second = order[a], order[b]
            for k in range(count):
                factor[a, b, k] = components.precision[first, second, k]
            for t in range(b):
                for k in range(count):
                    factor[a, b, k] -= factor[a, t, k] * factor[b, t, k]
            for k in range(count if b < a else 0):
                factor[a, b, k] *= factor[b, b, k]
        for k in range(count):
            factor[a, a, k] = 1.0 / math.sqrt(max(factor[a, a, k], 1e-100))
            product[k] *= factor[a, a, k]
        if a % 8 == 7 or a == gaps - 1:  # logarithms are slow, but a longer product could overflow
            for k in range(count):
                peak[k] += math.log(product[k])
                product[k] = 1.0


@inner_kernel
def prepare(rows: Rows, i: int, components: Components, work: Work) -> Row:
    """Take row i in hand. It is quickest after a row with gaps in the same numbers."""
    gaps, unknown, changed = 0, 0, False
    for a in range(len(work.seen)):
        seen = int(rows.status[i, a] == SEEN)
        changed |= seen != work.seen[a]
        gaps, work.seen[a], work.known[a] = gaps + 1 - seen, seen, 0.0
    if changed:
        _factorise(gaps, components, work)
    for k in range(len(work.peak)):
        work.constant[k] = work.peak[k]
    for j in range(rows.levels.shape[1]):
        if rows.unknown[i, j]:
            work.unknown[unknown] = j
            unknown += 1
            continue
        level = unsigned(rows.levels[i, j])
        for k in range(len(work.peak)):
            work.constant[k] += components.log_probability[level, k]
        for a in range(len(work.known)):
            work.known[a] += components.effect[level, a]
    return Row(i, gaps, unknown)


@inner_kernel
def measure(
    rows: Rows, row: Row, components: Components, work: Work, first: Index, count: Index, averaged: Flag
) -> None:
    """The row's residuals and distance in `count` components from `first` on.

    If `averaged`, each unknown level has its factor's typical effect in place of its current one.
    """
    order, residual, offset, distance = work.order, work.residual, work.offset, work.distance
    precision, (i, gaps, unknown) = components.precision, row
    d, span = len(order), range(unsigned(first), unsigned(first) + unsigned(count))
    for k in span:
        distance[k] = 0.0
    for place in range(d - 1, -1, -1):
        a = unsigned(order[place])
        shift = work.known[a]
        for u in range(0 if averaged else unknown):
            shift += components.effect[rows.levels[i, work.unknown[u]], a]
        offset[a] = shift
        if place < gaps:
            continue
        value, here = rows.numbers[i, a] - shift, unsigned(place)
        for k in span:
            residual[here, k] = value - components.mean[a, k]
        for u in range(unknown if averaged else 0):
            j = work.unknown[u]
            for k in span:
                residual[here, k] -= components.typical[j, a, k]
        for there in range(here, unsigned(d)):
            b, share = unsigned(order[there]), 0.5 if there == here else 1.0
            for k in span:
                distance[k] += share * precision[a, b, k] * residual[here, k] * residual[there, k]
    for here in range(unsigned(gaps)):
        a = unsigned(order[here])
        for k in span:
            residual[here, k] = 0.0
        for there in range(unsigned(gaps), unsigned(d)):
            b = unsigned(order[there])
            for k in span:
                residual[here, k] += precision[a, b, k] * residual[there, k]
        for there in range(here):
            for k in span:
                residual[here, k] -= work.factor[here, there, k] * residual[there, k]
        for k in span:
            residual[here, k] *= work.factor[here, here, k]
            distance[k] -= 0.5 * residual[here, k] ** 2


@inner_kernel
def weigh(rows: Rows, row: Row, components: Components, work: Work, averaged: Flag) -> float:
    """Set the components' posterior probabilities for the row, and return its log density.

    Unknown levels count as observed at their current values, unless `averaged`.
    """
    weight = work.weight
    measure(rows, row, components, work, np.intp(0), len(weight), averaged)
    for k in range(len(weight)):
        weight[k] = work.constant[k] - work.distance[k]
    for u in range(0 if averaged else row.unknown):
        level = rows.levels[row.i, work.unknown[u]]
        for k in range(len(weight)):
            weight[k] += components.log_probability[level, k]
    return normalise(weight)
