"""The mixture's density of one row, with its missing numbers integrated out.

The component is the last axis of every array, so that the inner loops vectorise. With precision Q and
residuals r, the gaps g given the rest o have precision Q_gg = L L' and mean -L'^-1 y, for y = L^-1 Q_go r_o.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesimpute.kernels.class_parameters import State
from bayesimpute.kernels.compiler import Flag, Index, inner_kernel
from bayesimpute.kernels.row_state import SEEN, Rows, normalise

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Components(NamedTuple):
    constant: np.ndarray  # [component]: log weight + log |Q| / 2
    mean: np.ndarray  # [number, component]
    precision: np.ndarray  # [number, number, component]
    probability: np.ndarray  # [component, level]
    log_probability: np.ndarray  # [level, component]
    effect: np.ndarray  # [level, number]
    typical: np.ndarray  # [factor, number, component]: the effect, averaged over the factor's levels

    @classmethod
    def of(cls, state: State, edges: np.ndarray) -> "Components":
        probability, effect = state["level_probability"], state["effect"]
        typical = np.add.reduceat(effect[:, :, None] * probability.T[:, None], edges[:-1])
        constant = np.log(state["weight"]) + 0.5 * np.linalg.slogdet(state["precision"])[1]
        arrays = (constant, state["mean"].T, state["precision"].T, probability, np.log(probability).T)
        return cls(*(np.array(array, dtype=float, order="C") for array in (*arrays, effect, typical)))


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
    averaged: np.ndarray  # [component]: the same, with typical effects for the unknown levels
    weight: np.ndarray  # [component]: posterior probabilities
    vector: np.ndarray  # [number]

    @classmethod
    def of(cls, components: Components) -> "Work":
        factors, d, k = components.typical.shape
        pattern = (np.full(d, -1), np.zeros(d, np.intp), np.zeros((d, d, k)), components.constant.copy())
        levels = (np.zeros(factors, np.intp), np.zeros(factors, np.intp))
        shapes = [(k,), (d,), (d,), (d, k), (k,), (k,), (k,), (d,)]
        return cls._make([*pattern, *levels, *(np.zeros(shape) for shape in shapes)])


@inner_kernel
def _factorise(gaps: int, components: Components, work: Work) -> None:
    """Work out what follows from ``work.seen``, in every component."""
    order, factor, peak, product = work.order, work.factor, work.peak, work.weight
    d, count, placed = len(order), len(peak), 0
    for a in range(d):
        order[d - 1 - (a - placed) if work.seen[a] else placed] = a
        placed += 1 - work.seen[a]
    for k in range(count):
        peak[k] = components.constant[k] - (d - gaps) * _HALF_LOG_TWO_PI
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
        level = np.uintp(rows.levels[i, j])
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
    d, span = len(order), range(np.uintp(first), np.uintp(first) + np.uintp(count))
    for k in span:
        distance[k] = 0.0
    for place in range(d - 1, -1, -1):
        a = np.uintp(order[place])
        shift = work.known[a]
        for u in range(0 if averaged else unknown):
            shift += components.effect[rows.levels[i, work.unknown[u]], a]
        offset[a] = shift
        if place < gaps:
            continue
        value, here = rows.numbers[i, a] - shift, np.uintp(place)
        for k in span:
            residual[here, k] = value - components.mean[a, k]
        for u in range(unknown if averaged else 0):
            j = work.unknown[u]
            for k in span:
                residual[here, k] -= components.typical[j, a, k]
        for other in range(place, d):
            there, b = np.uintp(other), np.uintp(order[other])
            share = 0.5 if other == place else 1.0
            for k in span:
                distance[k] += share * precision[a, b, k] * residual[here, k] * residual[there, k]
    for here in range(np.uintp(gaps)):
        a = np.uintp(order[here])
        for k in span:
            residual[here, k] = 0.0
        for other in range(np.uintp(gaps), np.uintp(d)):
            b = np.uintp(order[other])
            for k in span:
                residual[here, k] += precision[a, b, k] * residual[other, k]
        for other in range(here):
            for k in span:
                residual[here, k] -= work.factor[here, other, k] * residual[other, k]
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
