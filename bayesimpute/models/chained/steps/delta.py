"""Gaps that are not missing at random: `delta` moves fills that were drawn as if they were.

The shift is never fed back. In the chain it would return through each column that is missing in the same
row, and grow by 1 / (1 - r^2) for a correlation r; here a delta of 5 moves the fills by 5.
"""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.models.chained.families.levels import draw_levels
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import Step
from bayesimpute.models.chained.steps.constraints import Dependents, cluster_value
from bayesimpute.numerics.hashing import uniforms_of
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.table import Field
from bayesimpute.table.notes import Note
from bayesimpute.table.rules import Rule

BEFORE_DELTA = "before delta"  # the name of the unshifted cells among the parameters


class Shift(NamedTuple):
    """One field's delta, as `read_delta` gives it."""

    size: np.ndarray
    subset: Rule | None = None
    rest: np.ndarray | None = None  # the size outside the subset


class Deltas:
    """Shifts a state's fills, and brings the fields that depend on them up to date."""

    def __init__(self, setup: Setup, instead: Mapping[int, Shift] | None = None) -> None:
        structure, fields = setup.structure, setup.table.fields
        self.shifts = {
            j: Shift(read_delta(fields[j]), structure.rules.delta_if.get(j)) for j in structure.shifted
        }
        self.shifts |= instead or {}
        self.dependents = {j: Dependents(setup, j) for j in self.shifts}
        moved = set(self.shifts) | structure.following(self.shifts)
        self.moved = [int(j) for j in setup.order if j in moved]

    def apply(self, state: State, steps: Iterable[Step], noise: np.ndarray) -> np.ndarray:
        """Shift the fills by `noise[:, cell]`, and return the cells as they were."""
        table, reader, before = state.table, state.reader, state.cells.copy()
        for step in (step for step in steps if step.j in self.moved and len(table.gap_rows[step.j])):
            j, rows = step.j, table.gap_rows[step.j]
            own = _remixed(noise[:, table.span(j)], -2)
            if j in reader.rules.derive:
                step.fill(state, own)
                continue
            chosen = np.ones(len(rows), bool)
            if gate := reader.rules.only_if.get(j):
                chosen = reader.holds(gate, rows, state.cells)
                _refill(state, step, own, chosen != reader.holds(gate, rows, before))
            if j in self.shifts:
                (size, subset, rest), uniform = self.shifts[j], _remixed(own, 0)[1]
                inside = reader.holds(subset, rows, before) if subset else np.ones(len(rows), bool)
                if (leaders := state.leaders(j)) is not None:  # a cluster moves as one
                    inside, uniform = (np.bincount(leaders, inside) > 0)[leaders], uniform[leaders]
                    given = cluster_value(j, state, shifted=True)
                    state.settle(j, sure := chosen & ~np.isnan(given), given[sure])
                    chosen &= ~sure
                self._shift(state, j, size, chosen & inside, uniform)
                if rest is not None:
                    self._shift(state, j, rest, chosen & ~inside, uniform)
                if limits := step.conditionals[0].limits:
                    self._confine(state, j, limits(state), chosen)
        return before

    def undo(self, state: State, before: np.ndarray) -> None:
        for j in self.moved:
            if len(state.table.gap_rows[j]):
                state.put(j, before[state.table.span(j)])

    def _confine(self, state: State, j: int, limits: np.ndarray, chosen: np.ndarray) -> None:
        values, expected = state.fills(j)
        for own in (values, expected[:, 0]):
            own[chosen] = np.clip(own, *limits)[chosen]
        state.put(j, values)

    def _shift(self, state: State, j: int, size: np.ndarray, chosen: np.ndarray, uniform: np.ndarray) -> None:
        field, dependents = state.table.fields[j], self.dependents[j]
        values, expected = state.fills(j)
        for k in dependents.solved:  # an observed derived number leaves its sources no room
            chosen &= ~state.structure.answered(k, state.table.values[k, state.gaps[j]])
        was, had, met = values.copy(), expected.copy(), dependents.agree(state, state.gaps[j])
        if field.levelled:
            values[chosen], expected[chosen] = _tilted(was[chosen], had[chosen], size, uniform[chosen])
        else:
            values[chosen], gain = _moved(field, was[chosen], float(size), uniform[chosen])
            expected[chosen, 0] += gain
        refuted = met & ~dependents.agree(state, state.gaps[j])
        values[refuted], expected[refuted] = was[refuted], had[refuted]
        state.put(j, values)


def unshifted_cells(posterior: Posterior) -> list[np.ndarray]:
    """Each table's cells as they were drawn, before any shift."""
    if BEFORE_DELTA in posterior.parameters:
        return list(posterior.table_parameters(BEFORE_DELTA))
    return [posterior.table_cells(k) for k in range(len(posterior.chosen))]


def read_delta(field: Field) -> np.ndarray:
    """A field's delta, checked: one number, in ticks for a date, or a log-odds for each level."""
    delta, name = field.spec.delta, field.name
    if field.levels is not None and callable(field.spec.method):
        raise ValueError(
            f"delta needs the probabilities of {name!r}, which method= does not give. Remove one."
        )
    if isinstance(delta, Mapping) and field.levels is not None:
        places = {str(level): k for k, level in enumerate(field.levels)}
        places |= {level: k for k, level in enumerate(field.levels)}
        if unknown := [level for level in delta if level not in places]:
            raise ValueError(f"delta of {name!r} names {unknown[0]!r}. The levels are {list(field.levels)}.")
        sizes = np.zeros(field.n_levels)
        sizes[[places[level] for level in delta]] = [_number(name, size) for size in delta.values()]
        return sizes
    if field.kind == "nominal" and field.n_levels > 2:
        raise ValueError(f"The levels of {name!r} have no order, so give delta as {{level: log-odds}}.")
    if field.units.tick is not None:
        days = delta if isinstance(delta, pd.Timedelta) else pd.Timedelta(days=_number(name, delta))
        return np.array(days / field.units.tick)
    return np.array(_number(name, delta))


def delta_note(field: Field, incomplete: bool) -> Note:
    delta, levels = field.spec.delta, field.levels
    if levels is None:
        limited = ", but not past a bound" if np.isfinite(field.bounds).any() else ""
        unit = " days" if field.units.tick is not None and isinstance(delta, Real) else ""
        how = f"by {delta}{unit}{limited}"
    elif isinstance(delta, Mapping):
        how = f"in log-odds by {dict(delta)}"
    else:
        how = f"by {delta} in the log-odds of {levels.tolist()[1]!r}" + (" or any higher" * (len(levels) > 2))
    rows = f", where {field.spec.delta_if}" if field.spec.delta_if else ""
    start, end = "not missing at random; fills are shifted", "" if incomplete else "; but it has no gaps"
    return Note(field.name, "delta", f"{start} {how}{rows}{end}", f"{start} by delta{end}")


def _number(name: object, value: object) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not np.isfinite(float(value)):
        raise ValueError(f"delta of {name!r} must be a finite number, not {value!r}.")
    return float(value)


def _refill(state: State, step: Step, noise: np.ndarray, changed: np.ndarray) -> None:
    """Redraw just the gaps whose condition a shift has changed."""
    if changed.any():
        values, expected = state.fills(step.j)
        was, had = values.copy(), expected.copy()
        step.fill(state, noise)
        values[~changed], expected[~changed] = was[~changed], had[~changed]
        state.put(step.j, values)


def _moved(
    field: Field, coded: np.ndarray, size: float, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Numbers plus `size`, and what that adds to their expectations.

    Whole numbers take one of the two nearest whole steps, so that the mean step is `size`.
    """
    if size == 0:
        return coded, np.zeros(len(coded))
    free = field.numbers(coded) + (np.floor(size + uniform) if field.whole else size)
    bounded = np.clip(free, *field.bounds)
    return (bounded - field.center) / field.scale, (size + bounded - free) / field.scale


def _tilted(
    codes: np.ndarray, shares: np.ndarray, sizes: np.ndarray, uniform: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """New levels and shares. A gap keeps its quantile, so it changes level only if the shift makes it."""
    if not sizes.any():
        return codes, shares
    upto = np.minimum(np.cumsum(shares, axis=1), 1.0)
    at = np.arange(len(codes)), codes.astype(np.intp)
    quantile = np.clip(upto[at] - uniform * shares[at], 0, 1 - 1e-12)
    factors = np.exp(np.clip(sizes - (sizes.max() if sizes.ndim else 0), -600, 600))
    if sizes.ndim:
        tilted = shares * factors
    else:
        above = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1] - shares
        tilted = np.diff(upto / (upto + np.maximum(above, 0) * factors), axis=1, prepend=0).clip(0)
    tilted /= tilted.sum(axis=1, keepdims=True)
    drawn = np.empty(len(codes))
    draw_levels(tilted, quantile, drawn)
    return drawn, tilted


def _remixed(noise: np.ndarray, turn: int) -> np.ndarray:
    """Further noise that follows from each cell's own, so that a new row's draw ignores the other rows."""
    fresh = uniforms_of(noise.ravel().view(np.uint64), turn).reshape(noise.shape)
    angle = 2 * np.pi * (fresh[0] * 2.0**26 % 1)
    fresh[0] = np.sqrt(-2 * np.log(fresh[0])) * np.cos(angle)
    return fresh
