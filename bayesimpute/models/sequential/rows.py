"""Draw rows' gaps from a sequence of regressions whose parameters are known.

A row is a vector of coded values, in the order of the regressions. Field i owns the slots from
``starts[i]`` to ``starts[i + 1]``: one if it is numeric, else one per level.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.rows import AGAIN, FITTING, FRESH
from bayesimpute.numerics.compiler import Index, inner_kernel, kernel, unsigned
from bayesimpute.numerics.densities import exponentiate, log_mass
from bayesimpute.numerics.draws import categorical, truncated_normal
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper

_CHANCE = 1 / 3  # of each move for hard rows, in a chain that has many sweeps ahead


class Network(NamedTuple):
    """One draw of the parameters."""

    starts: np.ndarray
    limits: np.ndarray  # [field, (low, high)]
    effects: np.ndarray  # [predicting slot, predicted slot]
    intercepts: np.ndarray  # [slot]
    noise: np.ndarray  # [field]; 0 if it has levels


class Point(NamedTuple):
    """A completed row, with what follows from it."""

    values: np.ndarray  # [field]
    linear: np.ndarray  # [slot]: the means and log-odds
    terms: np.ndarray  # [field]: its log-density given those before it, less the normal's constant


class Work(NamedTuple):
    """Room for one row at a time."""

    current: Point
    trial: Point
    numeric: np.ndarray  # the fields of its numeric gaps
    slopes: np.ndarray  # [numeric gap, field]: its effect on that field's standardised residual
    factor: np.ndarray  # the Cholesky factor of those gaps' precision under the numeric regressions alone
    z: np.ndarray
    shares: np.ndarray
    logs: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray) -> "Work":
        n, slots = len(starts) - 1, starts[-1]
        current, trial = (Point(np.zeros(n), np.zeros(slots), np.zeros(n)) for _ in range(2))
        shapes = [(n, n), (n, n), (n,), (slots,), (slots,)]
        return cls(current, trial, np.zeros(n, np.intp), *(np.zeros(shape) for shape in shapes))


@inner_kernel
def _shift(net: Network, point: Point, i: int, value: float, sign: float) -> None:
    """Add what field i at this value does to the later fields, or take it away."""
    slot, size = (net.starts[i], sign * value) if net.noise[i] > 0.0 else (net.starts[i] + int(value), sign)
    for later in range(unsigned(net.starts[i + 1]), unsigned(len(point.linear))):
        point.linear[later] += size * net.effects[slot, later]


@inner_kernel
def _move(net: Network, point: Point, i: int, value: float) -> None:
    if net.noise[i] > 0.0:
        _shift(net, point, i, value - point.values[i], 1.0)
    elif value != point.values[i]:
        _shift(net, point, i, point.values[i], -1.0)
        _shift(net, point, i, value, 1.0)
    point.values[i] = value


@inner_kernel
def score(net: Network, point: Point, first: Index, shares: np.ndarray) -> float:
    """Bring the terms from field `first` on up to date, and return the sum of all of them."""
    total = 0.0
    for i in range(first):
        total += point.terms[i]
    for i in range(first, len(point.values)):
        value, slot, sd = point.values[i], net.starts[i], net.noise[i]
        if sd > 0.0:
            mean, low, high = point.linear[slot], net.limits[i, 0], net.limits[i, 1]
            term = -0.5 * ((value - mean) / sd) ** 2
            if low > -np.inf or high < np.inf:
                term -= log_mass((low - mean) / sd, (high - mean) / sd)
        else:
            top, odds = exponentiate(point.linear, slot, net.starts[i + 1], shares)
            term = point.linear[slot + int(value)] - top - math.log(odds)
        point.terms[i] = term
        total += term
    return total


@inner_kernel
def load(net: Network, row: np.ndarray, point: Point) -> None:
    """Make a point of a completed row. Its terms are not yet worked out."""
    for slot in range(len(point.linear)):
        point.linear[slot] = net.intercepts[slot]
    for i in range(len(row)):
        point.values[i], point.terms[i] = row[i], 0.0
        _shift(net, point, i, row[i], 1.0)


@inner_kernel
def _copy(source: Point, target: Point) -> None:
    for i in range(len(source.values)):
        target.values[i], target.terms[i] = source.values[i], source.terms[i]
    for slot in range(len(source.linear)):
        target.linear[slot] = source.linear[slot]


@inner_kernel
def _accepted(rng: Generator, work: Work, log_ratio: float) -> bool:
    """The Metropolis-Hastings test. A trial that passes becomes the current point."""
    passed = log_ratio > -rng.standard_exponential()
    if passed:
        _copy(work.trial, work.current)
    return passed


@inner_kernel
def _draw_forward(
    rng: Generator, net: Network, point: Point, missing: np.ndarray, shares: np.ndarray
) -> None:
    """Draw each gap from its own regression, ignoring the values after it."""
    for i in range(len(missing)):
        if not missing[i]:
            continue
        slot, sd = net.starts[i], net.noise[i]
        if sd > 0.0:
            mean, low, high = point.linear[slot], net.limits[i, 0], net.limits[i, 1]
            z = truncated_normal(rng, (low - mean) / sd, (high - mean) / sd)
            value = min(max(mean + sd * z, low), high)
        else:
            exponentiate(point.linear, slot, net.starts[i + 1], shares)
            value = float(categorical(rng.random(), shares[: net.starts[i + 1] - slot]))
        _move(net, point, i, value)


@inner_kernel
def _factorise(net: Network, missing: np.ndarray, work: Work) -> int:
    """Find the numeric gaps and their precision. Returns how many there are."""
    count, fields = 0, len(missing)
    for gap in range(fields):
        if not (missing[gap] and net.noise[gap] > 0.0):
            continue
        work.numeric[count] = gap
        for i in range(fields):
            effect = 1.0 if i == gap else -net.effects[net.starts[gap], net.starts[i]]
            work.slopes[count, i] = effect / net.noise[i] if net.noise[i] > 0.0 else 0.0
        for other in range(count + 1):
            product = 0.0
            for i in range(gap, fields):
                product += work.slopes[count, i] * work.slopes[other, i]
            work.factor[count, other] = product
        count += 1
    cholesky(work.factor, count)
    return count


@inner_kernel
def _whiten(net: Network, point: Point, count: int, work: Work) -> None:
    """Set ``work.z`` to the numeric gaps' standardised distance from their mean, by ``work.factor``."""
    for a in range(count):
        work.z[a] = 0.0
    for i in range(work.numeric[0], len(point.values)):
        if net.noise[i] > 0.0:
            residual = (point.values[i] - point.linear[net.starts[i]]) / net.noise[i]
            for a in range(count):
                work.z[a] += residual * work.slopes[a, i]
    solve_lower(work.factor, work.z, count)


@inner_kernel
def _jump(rng: Generator, net: Network, i: int, count: int, work: Work, density: float) -> float:
    """Propose all numeric gaps at once, with a new level if field i has levels.

    This moves near copies and separated clusters. Returns the row's log-density.
    """
    trial, z, ratio = work.trial, work.z, -density
    _copy(work.current, trial)
    _whiten(net, trial, count, work)
    for a in range(count):
        ratio -= 0.5 * z[a] ** 2
    if net.noise[i] == 0.0:
        _move(net, trial, i, float(int(rng.random() * (net.starts[i + 1] - net.starts[i]))))
        _whiten(net, trial, count, work)
    for a in range(count):
        fresh = rng.standard_normal()
        z[a] = fresh - z[a]
        ratio += 0.5 * fresh**2
    solve_upper(work.factor, z, count)
    for a, gap in enumerate(work.numeric[:count]):
        if not net.limits[gap, 0] <= trial.values[gap] + z[a] <= net.limits[gap, 1]:
            return density
        _move(net, trial, gap, trial.values[gap] + z[a])
    proposed = score(net, trial, min(i, work.numeric[0]), work.shares)
    return proposed if _accepted(rng, work, ratio + proposed) else density


@inner_kernel
def _draw_level(rng: Generator, net: Network, i: int, work: Work, density: float) -> float:
    """A Gibbs step. Returns the row's log-density."""
    levels, was = net.starts[i + 1] - net.starts[i], work.current.values[i]
    _copy(work.current, work.trial)
    for k in range(levels):
        work.logs[k] = density
        if k != was:
            _move(net, work.trial, i, float(k))
            work.logs[k] = score(net, work.trial, i, work.shares)
    exponentiate(work.logs, np.intp(0), levels, work.shares)
    level = float(categorical(rng.random(), work.shares[:levels]))
    if level == was:
        return density
    _move(net, work.current, i, level)
    return score(net, work.current, i, work.shares)


@inner_kernel
def _start_afresh(
    rng: Generator, net: Network, missing: np.ndarray, first: Index, work: Work, density: float
) -> float:
    """Propose all gaps from their own regressions: exact if nothing observed comes after them."""
    _copy(work.current, work.trial)
    _draw_forward(rng, net, work.trial, missing, work.shares)
    proposed, ratio = score(net, work.trial, first, work.shares), 0.0
    for i in range(first, len(missing)):
        ratio += 0.0 if missing[i] else work.trial.terms[i] - work.current.terms[i]
    return proposed if _accepted(rng, work, ratio) else density


@inner_kernel
def _move_singly(rng: Generator, net: Network, a: int, work: Work, density: float) -> float:
    """Numeric gap a alone: from a truncated normal, which suits a bound, or by a walk, which suits levels."""
    i, current, precision, pull, ratio = work.numeric[a], work.current, 0.0, 0.0, -density
    was, low, high = current.values[i], net.limits[i, 0], net.limits[i, 1]
    for later in range(i, len(current.values)):
        if net.noise[later] > 0.0:
            residual = (current.values[later] - current.linear[net.starts[later]]) / net.noise[later]
            precision, pull = precision + work.slopes[a, later] ** 2, pull + residual * work.slopes[a, later]
    centre, sd = was - pull / precision, 1.0 / math.sqrt(precision)
    if rng.random() < 0.5:
        value = centre + sd * truncated_normal(rng, (low - centre) / sd, (high - centre) / sd)
        ratio += 0.5 * precision * (value - was) * (value + was - 2.0 * centre)
    else:
        value = was + 3.0 * sd * rng.random() * rng.standard_normal()
    if not low <= value <= high:
        return density
    _copy(current, work.trial)
    _move(net, work.trial, i, value)
    proposed = score(net, work.trial, i, work.shares)
    return proposed if _accepted(rng, work, ratio + proposed) else density


@inner_kernel
def _sweep(rng: Generator, net: Network, missing: np.ndarray, count: int, work: Work, chance: float) -> None:
    """Gibbs steps for the levels, one joint step for the numbers and, by `chance`, moves for hard rows."""
    first, a = np.intp(0), 0
    while not missing[first]:
        first += 1
    density = score(net, work.current, first, work.shares)
    if rng.random() < chance:
        density = _start_afresh(rng, net, missing, first, work, density)
    for i in range(first, len(missing)):
        if not missing[i]:
            continue
        numeric, rare = net.noise[i] > 0.0, rng.random() < chance
        if numeric and rare:
            density = _move_singly(rng, net, a, work, density)
        if not numeric:
            density = _draw_level(rng, net, i, work, density)
        a += numeric
        if count and (a == 1 if numeric else rare):
            density = _jump(rng, net, i, count, work, density)


@kernel
def update_rows(
    rng: Generator, net: Network, rows: np.ndarray, missing: np.ndarray, work: Work, sweeps: int, stage: int
) -> None:
    """Update ``rows[row, field]`` where `missing`."""
    for r in range(len(rows)):
        if not missing[r].any():
            continue
        load(net, rows[r], work.current)
        count = _factorise(net, missing[r], work)
        if stage == FRESH:
            _draw_forward(rng, net, work.current, missing[r], work.shares)
        for _ in range(sweeps):
            _sweep(rng, net, missing[r], count, work, _CHANCE if stage == FITTING else 1.0)
        for i in range(rows.shape[1]):
            rows[r, i] = work.current.values[i]


@kernel
def fill_row(
    rng: Generator, nets: Network, given: np.ndarray, warmup: int, work: Work, out: np.ndarray
) -> None:
    """Write ``out[draw, sweep, field]``: the row filled under each draw in `nets`, after `warmup` sweeps."""
    row, missing = np.zeros((1, len(given))), np.zeros((1, len(given)), np.bool_)
    for i in range(len(given)):
        missing[0, i] = math.isnan(given[i])
        row[0, i] = 0.0 if missing[0, i] else given[i]
    for d in range(len(out)):
        net = Network(nets.starts, nets.limits, nets.effects[d], nets.intercepts[d], nets.noise[d])
        for sweep in range(out.shape[1]):
            update_rows(rng, net, row, missing, work, 1 if sweep else warmup + 1, AGAIN if sweep else FRESH)
            for i in range(len(given)):
                out[d, sweep, i] = row[0, i]
