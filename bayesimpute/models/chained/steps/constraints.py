"""What `derive`, `only_if` and clusters ask of a field's gaps, as factors and settlers of its step.

A column that is computed from a field, or gated by it, cannot be its predictor, but still tells something.
Who smokes 20 a day is a smoker; BMI and height give the weight; a logarithm rules out a negative draw.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from bayesimpute.formula.expressions import numbers
from bayesimpute.models.chained.links import Layout
from bayesimpute.models.chained.setup import LANDMARKS, Setup
from bayesimpute.models.chained.state import EVERY_GAP, State
from bayesimpute.models.chained.steps.conditional import LAST_RESORT, Factor
from bayesimpute.models.chained.steps.relations import follow_guesses
from bayesimpute.sampling.posterior import CellSummary
from bayesimpute.table.rules import Reader

_CLOSE = 1e-7  # standard deviations


class Dependents(Factor):
    """The columns that are computed from field j, or gated by it.

    A blank follow-up question is evidence too. Among rows with an unknown condition, those with an answer
    are settled, so the rest are less likely to meet it; `blank` holds the chance of a blank either way.
    """

    def __init__(self, setup: Setup, j: int) -> None:
        table, rules, reader = setup.table, setup.structure.rules, setup.structure.reader
        self.j, self.rules = j, rules
        self.gates = [k for k, rule in rules.only_if.items() if j in rules.sources(rule)]
        self.derived = [k for k, rule in rules.derive.items() if j in rules.sources(rule)]
        self.solved = [k for k in self.derived if not (table.fields[k].levelled or rules.derive[k].compares)]
        self.blank = np.ones((len(self.gates), 2))  # [gate, its truth]
        self.unsure = []
        for k in self.gates:
            rows = np.flatnonzero(~reader.known(rules.only_if[k]) & reader.readable(rules.only_if[k]))
            self.unsure.append(rows[:0] if np.isnan(table.values[k, rows]).all() else rows)

    def update(self, rng: Generator, state: State) -> None:
        for k, rows, chances in zip(self.gates, self.unsure, self.blank, strict=True):
            if len(rows):
                truth = state.reader.holds(self.rules.only_if[k], rows, state.cells)
                counts = np.bincount(2 * truth + np.isnan(state.table.values[k, rows]), minlength=4)
                chances[:] = np.maximum(rng.beta(counts[1::2] + 0.5, counts[::2] + 0.5), 1e-6)

    def state(self) -> dict[str, np.ndarray]:
        return {"blank": self.blank}

    def log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        weights, at = np.empty(candidates.shape), np.searchsorted(state.gaps[self.j], rows)
        equations = self.equations(state) if state.table.fields[self.j].levelled else []
        for c in state.trying(self.j, rows, candidates):
            weights[:, c] = np.where(self.agree(state, rows), self._evidence(state, rows), -np.inf)
            for k, last in equations:
                miss = np.nan_to_num(np.abs(self._miss(state, k, rows[last[at]])), nan=1e20)
                weights[last[at], c] += LAST_RESORT * np.floor(miss / _CLOSE)
        return weights

    def agree(self, state: State, rows: np.ndarray) -> np.ndarray:
        """Which rows, as now filled, contradict no observed cell that is a category or a condition."""
        table, reader, agree = state.table, state.reader, np.ones(len(rows), bool)
        for k in self.gates:
            values = table.values[k, rows]
            other = values == table.fields[k].otherwise
            if (at := ~np.isnan(values) & ~(other & (k in state.structure.ambiguous))).any():
                agree[at] &= reader.holds(self.rules.only_if[k], rows[at], state.cells) != other[at]
        for k in set(self.derived) - set(self.solved):
            if (at := ~np.isnan(table.values[k, rows])).any():
                agree[at] &= (
                    np.abs(reader.derived(k, rows[at], state.cells) - table.values[k, rows[at]]) < 0.01
                )
        return agree

    def equations(self, state: State) -> list[tuple[int, np.ndarray]]:
        """Each observed derived number, with a mask of the gaps that are its expression's last unknown."""

        def last_unknown(k: int) -> np.ndarray:
            rows, rule = state.gaps[self.j], self.rules.derive[k]
            last = state.structure.answered(k, state.table.values[k, rows])
            last &= ~np.isnan(state.table.values[np.ix_(state.setup.later_sources(self.j, k), rows)]).any(
                axis=0
            )
            return last & state.reader.readable(rule)[rows] if last.any() else last

        masks = [state.remember(("last", self.j, k), partial(last_unknown, k)) for k in self.solved]
        return [(k, mask) for k, mask in zip(self.solved, masks, strict=True) if mask.any()]

    def solve(self, state: State, before: np.ndarray) -> None:
        """A settler for numbers: the value that reproduces each observed derived number, or comes nearest."""
        for k, last in self.equations(state):
            state.settle(self.j, last, self._solution(state, k, last, before[last]))

    def _evidence(self, state: State, rows: np.ndarray) -> np.ndarray:
        """The log weight of the blanks: a derived gap needs a valid value, and a follow-up has its chance."""
        logs, values = np.zeros(len(rows)), state.table.values
        for k in self.derived:
            if (at := np.isnan(values[k, rows])).any():
                logs[at] += np.where(np.isnan(state.reader.derived(k, rows[at], state.cells)), -np.inf, 0)
        for k, chances in zip(self.gates, self.blank, strict=True):
            if chances[0] != chances[1] and (at := np.isnan(values[k, rows])).any():
                truth = state.reader.holds(self.rules.only_if[k], rows[at], state.cells)
                logs[at] += np.log(chances)[truth.astype(int)]
        return logs

    def _miss(self, state: State, k: int, rows: np.ndarray) -> np.ndarray:
        """How far derived field k's expression is from its observed value, in standard deviations."""
        value = numbers(state.reader.evaluate(self.rules.derive[k], rows, state.cells))
        return state.reader.code(k, value, checked=False) - state.table.values[k, rows]

    def _solution(self, state: State, k: int, at: np.ndarray, before: np.ndarray) -> np.ndarray:
        values, field, rows = state.fills(self.j)[0], state.table.fields[self.j], state.gaps[self.j][at]
        drawn, best, least = values[at], values[at], np.full(len(rows), np.inf)

        def miss(candidate: np.ndarray | float) -> np.ndarray:
            values[at] = candidate
            found = self._miss(state, k, rows)
            better = np.abs(found) < least - (least < _CLOSE)
            best[better], least[better] = values[at][better], np.abs(found[better])
            return found

        miss(drawn)
        miss(before)
        if (least >= _CLOSE).any():
            low, high = np.clip(state.setup.features.codings[self.j].reach, *field.limits)
            _bisect(
                miss,
                np.linspace(low, high, LANDMARKS),
                drawn,
                0.25 / field.scale if field.whole else _CLOSE / 100,
            )
        return (field.numbers(best) - field.center) / field.scale if field.whole else best


class SeenLevels(Factor):
    """A level that is never seen where a gated column applies is left to the rows that demand it."""

    def __init__(self, setup: Setup, j: int) -> None:
        seen = np.isin(np.arange(setup.table.fields[j].n_levels), setup.landmarks(j))
        self.logs = np.where(seen, 0, LAST_RESORT / 2)

    def log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.logs[candidates.astype(np.intp)]


def compute(j: int, state: State, before: np.ndarray) -> None:
    """Settle a derived field from the present fill of the others (passive imputation)."""
    rows, reader = state.gaps[j], state.reader
    values = reader.derived(j, rows, state.cells)
    if (failed := np.isnan(values)).any():
        remedy = (
            "Give the column a categorical dtype that lists every level that it can take."
            if state.table.fields[j].levelled
            else "It must be finite and within the column's bounds: set bounds or missing= on the "
            "columns that it reads, or exempt such rows with only_if."
        )
        where = reader.rules.derive[j].where
        raise ValueError(f"{where} gives no valid value in row {reader.label(rows[failed][0])!r}. {remedy}")
    state.settle(j, EVERY_GAP, values)


def give_otherwise(j: int, state: State, before: np.ndarray) -> None:
    """Settle the gaps where `only_if` is false under the present fill."""
    idle = ~state.reader.holds(state.reader.rules.only_if[j], state.gaps[j], state.cells)
    state.settle(j, idle, np.full(np.count_nonzero(idle), state.table.fields[j].otherwise))


def copy_cluster(j: int, state: State, before: np.ndarray) -> None:
    """Settle the gaps whose cluster has a known value."""
    given = cluster_value(j, state)
    state.settle(j, ~np.isnan(given), given[~np.isnan(given)])


def cluster_value(j: int, state: State, shifted: bool = False) -> np.ndarray:
    """For each gap of a cluster-level field, the value that its cluster is known to have, or NaN."""
    assert state.clusters
    return state.clusters.given(
        j, state.structure.applicable(j, state.table.values[j]), state.gaps[j], shifted
    )


def obey_rules(reader: Reader, layout: Layout, summary: CellSummary) -> None:
    """Make the best guesses of computed and gated fields follow from those of the fields that they read."""
    table, rules = reader.table, reader.rules
    if not (rules.order or layout.moves):
        return
    guesses = summary.mean.astype(float)
    for j in table.incomplete:
        if table.fields[j].levelled and not table.fields[j].averaged:
            guesses[table.span(j)] = summary.mode[table.span(j)]
    for j in (j for j in rules.order if j in table.incomplete):
        field, rows = table.fields[j], table.gap_rows[j]
        own, applies = guesses[table.span(j)], np.ones(len(rows), bool)
        if j in rules.only_if:
            applies = reader.holds(rules.only_if[j], rows, guesses, means=True)
            own[~applies] = field.otherwise
        if j in rules.derive:
            computed = reader.code(j, reader.evaluate(rules.derive[j], rows[applies], guesses, means=True))
            own[applies] = np.where(np.isnan(computed), own[applies], computed)
    follow_guesses(layout, guesses)
    for j in {*rules.order, *(move.j for move in layout.moves)}:
        field, span = table.fields[j], table.span(j)
        own = guesses[span]
        if field.levelled:
            mode, chance = summary.mode[span], summary.probability[span]
            level = np.where(own == np.rint(own), own, mode)
            chance[level != mode] = 1 - chance[level != mode] if field.n_levels == 2 else np.nan
            mode[:] = level
        if field.averaged or not field.levelled:
            summary.mean[span] = own


def _bisect(
    miss: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, drawn: np.ndarray, width: float
) -> None:
    """Close in on the change of sign along the grid that is nearest to each draw."""
    signs = np.sign([miss(point) for point in grid])
    step = np.where(signs[:-1] * signs[1:] < 0, np.abs(grid[:-1, None] - drawn), np.inf).argmin(axis=0)
    low, high, side = grid[step], grid[step + 1], signs[step, np.arange(len(drawn))]
    while (high - low).max() > width * max(1.0, np.abs(grid).max() * 1e-6):
        middle = (low + high) / 2
        same = np.sign(miss(middle)) == side
        low, high = np.where(same, middle, low), np.where(same, high, middle)
