"""The mixture's update of each row's component and gaps, and its observed-data log-likelihood."""

import math

import numpy as np

from bayesimpute.models.latent_class.rows import FITTING, FRESH, GAP, Rows, draw_level, normalise, uniform
from bayesimpute.models.mixture.covariances import Parameters
from bayesimpute.models.mixture.density import (
    ENUMERATED,
    Components,
    Row,
    Work,
    components_of,
    measure,
    prepare,
    weigh,
    work_for,
)
from bayesimpute.numerics.compiler import inner_kernel, kernel, unsigned
from bayesimpute.numerics.draws import normal_quantile, truncated_quantile

_TRIES = 200  # at a row that has no state yet
_PLAIN = 0.3  # the share of jumps that propose a component by its weight alone
_JUMPS = 0.5  # the share of a chain's sweeps in which a row with unknown levels jumps


@inner_kernel
def _propose_numbers(
    rows: Rows, row: Row, k: int, components: Components, work: Work, stream: np.ndarray
) -> bool:
    """Draw the gaps of a measured row in component k into ``work.vector``. Are they within their limits?"""
    draw, inside = work.vector, True
    for place in range(row.gaps - 1, -1, -1):
        value = normal_quantile(uniform(stream)) - work.residual[place, k]
        for other in range(place + 1, row.gaps):
            value -= work.factor[other, place, k] * draw[other]
        draw[place] = value * work.factor[place, place, k]
    for place in range(row.gaps):
        a = work.order[place]
        draw[place] += components.mean[a, k] + work.offset[a]
        inside &= rows.status[row.i, a] != GAP or rows.low[a] <= draw[place] <= rows.high[a]
    return inside


@inner_kernel
def _accept(rows: Rows, row: Row, k: int, work: Work) -> None:
    rows.labels[row.i] = k
    for place in range(row.gaps):
        rows.numbers[row.i, work.order[place]] = work.vector[place]


@inner_kernel
def _misfit(rows: Rows, row: Row, k: int, components: Components, work: Work) -> float:
    """Measure the row in component k, and return the log of its chance as a proposal over its density."""
    measure(rows, row, components, work, k, np.intp(1), np.bool_(False))
    return work.distance[k] - work.constant[k] + math.log(work.weight[k])


@inner_kernel
def _weigh_typically(rows: Rows, row: Row, components: Components, work: Work) -> None:
    """Set ``work.weight`` to the chance of proposing each component.

    Where effects are strong, typical ones fit no component but the widest, so part goes by the plain weights.
    """
    weigh(rows, row, components, work, np.bool_(True))
    for k in range(len(work.weight)):
        work.weight[k] += _PLAIN * (components.weight[k] - work.weight[k])


@inner_kernel
def _propose_levels(rows: Rows, row: Row, components: Components, work: Work, stream: np.ndarray) -> int:
    """Draw a component by ``work.weight``, and the unknown levels from its probabilities."""
    k = draw_level(stream, work.weight)
    for u in range(row.unknown):
        j = work.unknown[u]
        first, last = rows.edges[j], rows.edges[j + 1]
        rows.levels[row.i, j] = first + draw_level(stream, components.probability[k, first:last])
    return k


@inner_kernel
def _combinations(rows: Rows, row: Row, work: Work) -> int:
    """Of the row's unknown levels, or 0 if there are more than `ENUMERATED`."""
    count = 1
    for j in work.unknown[: row.unknown]:
        count *= rows.edges[j + 1] - rows.edges[j]
        count *= count <= ENUMERATED
    return count


@inner_kernel
def _combine(rows: Rows, row: Row, work: Work, combination: int) -> None:
    """Set the unknown levels to one of their combinations."""
    for j in work.unknown[: row.unknown]:
        combination, code = divmod(combination, rows.edges[j + 1] - rows.edges[j])
        rows.levels[row.i, j] = rows.edges[j] + code


@inner_kernel
def _enumerate(rows: Rows, row: Row, components: Components, work: Work, combinations: int) -> float:
    """Write each combination's probability to ``work.terms``, and return the row's log density."""
    for combination in range(combinations):
        _combine(rows, row, work, combination)
        work.terms[combination] = weigh(rows, row, components, work, np.bool_(False))
    return normalise(work.terms[:combinations])


@kernel
def _draw_exactly(
    rows: Rows, row: Row, components: Components, work: Work, stream: np.ndarray, combinations: int
) -> None:
    """The levels, component and numbers at once, drawn again while the numbers leave their limits."""
    _enumerate(rows, row, components, work, combinations)
    for _ in range(_TRIES):
        _combine(rows, row, work, draw_level(stream, work.terms[:combinations]))
        weigh(rows, row, components, work, np.bool_(False))
        k = draw_level(stream, work.weight)
        if _propose_numbers(rows, row, k, components, work, stream):
            _accept(rows, row, k, work)
            return


@inner_kernel
def _jump(rows: Rows, row: Row, components: Components, work: Work, stream: np.ndarray, fresh: bool) -> None:
    """Metropolis steps that change the component and all the gaps at once, so that none pins the others."""
    _weigh_typically(rows, row, components, work)
    current = np.inf if fresh else _misfit(rows, row, rows.labels[row.i], components, work)
    for _ in range(_TRIES if fresh else 1):
        for u in range(row.unknown):
            work.kept[u] = rows.levels[row.i, work.unknown[u]]
        k = _propose_levels(rows, row, components, work, stream)
        proposed = _misfit(rows, row, k, components, work)
        likelier = proposed <= current or uniform(stream) < math.exp(current - proposed)
        if likelier and _propose_numbers(rows, row, k, components, work, stream):
            current = proposed
            _accept(rows, row, k, work)
        else:
            for u in range(row.unknown):
                rows.levels[row.i, work.unknown[u]] = work.kept[u]


@inner_kernel
def _draw_component_and_numbers(
    rows: Rows, row: Row, components: Components, work: Work, stream: np.ndarray, stage: int, out: np.ndarray
) -> None:
    """An exact joint draw given the levels, by rejection. If every try leaves the limits, a Gibbs step.

    `out` gets the numbers' conditional means.
    """
    order, solved, (i, gaps, _) = work.order, work.residual, row
    weigh(rows, row, components, work, np.bool_(False))
    for attempt in range(_TRIES if stage == FRESH else 8):
        k = draw_level(stream, work.weight)
        inside = _propose_numbers(rows, row, k, components, work, stream)
        # The result minus the first, unlimited try estimates what the limits add to the mean.
        for place in range(0 if attempt else gaps):
            out[order[place]] = -work.vector[place]
        if inside:
            _accept(rows, row, k, work)
            break
    if not inside:  # how often that happens does not depend on the current values, so the mixture is exact
        _draw_numbers_singly(rows, row, components, work, stream)
    for place in range(gaps - 1, -1, -1):
        a, mean = order[place], 0.0
        for other in range(place + 1, gaps):
            for k in range(len(work.weight)):
                solved[place, k] -= work.factor[other, place, k] * solved[other, k]
        for k in range(len(work.weight)):
            solved[place, k] *= work.factor[place, place, k]
            mean += work.weight[k] * (components.mean[a, k] - solved[place, k])
        out[a] = (out[a] + rows.numbers[i, a]) + mean + work.offset[a]


@inner_kernel
def _residuals(rows: Rows, row: Row, components: Components, work: Work, out: np.ndarray) -> None:
    """Of the completed row, in its component."""
    k = unsigned(rows.labels[row.i])
    for a in range(len(out)):
        out[a] = rows.numbers[row.i, a] - components.mean[a, k] - work.known[a]
    for u in range(row.unknown):
        level = unsigned(rows.levels[row.i, work.unknown[u]])
        for a in range(len(out)):
            out[a] -= components.effect[level, a]


@inner_kernel
def _draw_numbers_singly(
    rows: Rows, row: Row, components: Components, work: Work, stream: np.ndarray
) -> None:
    """Draw each missing number given all the rest of the row."""
    i, k, residual = row.i, rows.labels[row.i], work.vector
    _residuals(rows, row, components, work, residual)
    for place in range(row.gaps):
        a, pull = work.order[place], 0.0
        for b in range(len(residual)):
            pull += components.precision[a, b, k] * residual[b]
        sd = 1.0 / math.sqrt(components.precision[a, a, k])
        mean = rows.numbers[i, a] - pull * sd * sd
        low, high = (rows.low[a], rows.high[a]) if rows.status[i, a] == GAP else (-np.inf, np.inf)
        value = mean + sd * truncated_quantile(uniform(stream), (low - mean) / sd, (high - mean) / sd)
        residual[a] += value - rows.numbers[i, a]
        rows.numbers[i, a] = value


@inner_kernel
def _update_rows(
    rows: Rows, components: Components, work: Work, seeds: np.ndarray, stage: int, out: tuple[np.ndarray, ...]
) -> None:
    means, residuals = out
    for i in rows.visits:
        row, stream = prepare(rows, i, components, work), seeds[i : i + 1]
        # Each move weighs every component, so a chain with many sweeps ahead makes only one of them.
        jumping = row.unknown > 0 and (stage != FITTING or uniform(stream) < _JUMPS)
        combinations = _combinations(rows, row, work) if jumping and stage == FRESH else 0
        if combinations:
            _draw_exactly(rows, row, components, work, stream, combinations)
        elif jumping:
            _jump(rows, row, components, work, stream, stage == FRESH)
        if jumping and stage == FITTING:
            for place in range(row.gaps):
                means[row.i, work.order[place]] = rows.numbers[row.i, work.order[place]]
        else:
            _draw_component_and_numbers(rows, row, components, work, stream, stage, means[i])
        if row.unknown:
            _residuals(rows, row, components, work, residuals[i])


@kernel
def update_rows(rows: Rows, state: Parameters, seeds: np.ndarray, out: np.ndarray, stage: int) -> np.ndarray:
    """Update each row's component and gaps, with their means to `out`. Returns residuals for the levels."""
    components, residuals = components_of(state, rows.edges), np.empty(rows.numbers.shape)
    _update_rows(rows, components, work_for(components), seeds, stage, (out, residuals))
    return residuals


@inner_kernel
def _log_likelihood(rows: Rows, row: Row, components: Components, work: Work, stream: np.ndarray) -> float:
    combinations = _combinations(rows, row, work)
    if combinations:
        return _enumerate(rows, row, components, work, combinations)
    _weigh_typically(rows, row, components, work)
    for term in range(len(work.terms)):
        k = _propose_levels(rows, row, components, work, stream)
        work.terms[term] = -_misfit(rows, row, k, components, work)
    return normalise(work.terms) - math.log(len(work.terms))


@kernel
def log_likelihood(rows: Rows, state: Parameters, seeds: np.ndarray) -> np.ndarray:
    """Each row's log density of its observed cells. It overwrites the unknown levels.

    Past `ENUMERATED` combinations of those, the sum over them is estimated by importance sampling.
    """
    components = components_of(state, rows.edges)
    work, densities = work_for(components), np.empty(len(seeds))
    for i in rows.visits:
        row = prepare(rows, i, components, work)
        densities[i] = _log_likelihood(rows, row, components, work, seeds[i : i + 1])
    return densities
