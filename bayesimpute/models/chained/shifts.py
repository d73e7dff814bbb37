"""Gaps that are not missing at random: `delta` moves fills that were drawn as if they were.

The shift is never fed back. In the chain it would return through each column that is missing in the same
row, and grow by 1 / (1 - r^2) for a correlation r; here a delta of 5 moves the fills by 5.
"""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.models.chained.agreement import Demands, remixed
from bayesimpute.models.chained.chain import Link, State
from bayesimpute.models.chained.kernels.logits import draw_levels
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.ruled import cluster_given, settle
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.table import Field
from bayesimpute.table.notes import Note
from bayesimpute.table.rules import Rule


class Shift(NamedTuple):
    """One field's delta, as `read_delta` gives it."""

    size: np.ndarray
    subset: Rule | None = None
    rest: np.ndarray | None = None  # the size outside the subset


class Shifter:
    """Shifts a state's fills, and brings the fields that depend on them up to date."""

    def __init__(self, plan: Plan, instead: Mapping[int, Shift] | None = None) -> None:
        structure, fields = plan.structure, plan.table.fields
        self.shifts = {
            j: Shift(read_delta(fields[j]), structure.rules.delta_if.get(j)) for j in structure.shifted
        }
        self.shifts |= instead or {}
        self.demands = {j: Demands(plan, j) for j in self.shifts}
        moved = set(self.shifts).union(*(structure.descendants[j] for j in self.shifts))
        self.moved = [int(j) for j in plan.order if j in moved]

    def apply(self, state: State, links: Iterable[Link], noise: np.ndarray) -> np.ndarray:
        """Shift the fills by `noise[:, cell]`, and return the cells as they were."""
        table, reader, before = state.table, state.reader, state.cells.copy()
        for link in (link for link in links if link.j in self.moved and len(table.gap_rows[link.j])):
            j, rows = link.j, table.gap_rows[link.j]
            own = remixed(noise[:, table.span(j)], -2)
            if j in reader.rules.derive:
                link.fill(state, own)
                continue
            chosen = np.ones(len(rows), bool)
            if gate := reader.rules.only_if.get(j):
                chosen = reader.holds(gate, rows, state.cells)
                _refill(state, link, own, chosen != reader.holds(gate, rows, before))
            if j in self.shifts:
                (size, subset, rest), uniform = self.shifts[j], remixed(own, 0)[1]
                inside = reader.holds(subset, rows, before) if subset else np.ones(len(rows), bool)
                if j in state.plan.structure.cluster_level:  # a cluster moves as one
                    assert state.clusters is not None
                    leaders = state.clusters.leaders(j, rows)
                    inside, uniform = (np.bincount(leaders, inside) > 0)[leaders], uniform[leaders]
                    given = cluster_given(state, j, shifted=True)
                    settle(state, j, sure := chosen & ~np.isnan(given), given[sure])
                    chosen &= ~sure
                self._shift(state, j, size, chosen & inside, uniform)
                if rest is not None:
                    self._shift(state, j, rest, chosen & ~inside, uniform)
        return before

    def undo(self, state: State, before: np.ndarray) -> None:
        for j in self.moved:
            if len(state.table.gap_rows[j]):
                state.put(j, before[state.table.span(j)])

    def _shift(self, state: State, j: int, size: np.ndarray, chosen: np.ndarray, uniform: np.ndarray) -> None:
        field, demands = state.table.fields[j], self.demands[j]
        values, expected = state.fills(j)
        for _, at in demands.equations(state):
            chosen[at] = False
        was, had, met = values.copy(), expected.copy(), demands.met(state)
        if field.levelled:
            values[chosen], expected[chosen] = _tilted(was[chosen], had[chosen], size, uniform[chosen])
        else:
            values[chosen], gain = _moved(field, was[chosen], float(size), uniform[chosen])
            expected[chosen, 0] += gain
        refuted = met & ~demands.met(state)
        values[refuted], expected[refuted] = was[refuted], had[refuted]
        state.put(j, values)


def unshifted_cells(posterior: Posterior) -> list[np.ndarray]:
    """Each table's cells as they were drawn, before any shift."""
    if "unshifted" in posterior.parameters:
        return list(posterior.table_parameters("unshifted"))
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


def shift_note(field: Field, incomplete: bool) -> Note:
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


def _refill(state: State, link: Link, noise: np.ndarray, changed: np.ndarray) -> None:
    """Redraw just the gaps whose condition a shift has changed."""
    if changed.any():
        values, expected = state.fills(link.j)
        was, had = values.copy(), expected.copy()
        link.fill(state, noise)
        values[~changed], expected[~changed] = was[~changed], had[~changed]
        state.put(link.j, values)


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
