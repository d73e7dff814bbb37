"""Redraw together the gaps of a row that hold each other in place.

Near copies, or height, weight and BMI, predict each other so well that when they are missing in the same
row one-at-a-time draws barely move them. The same goes for a whole panel of correlated columns, where small
disagreements between the equations also add up to a drift.

A set of columns that is found to stick gets *reduced equations*, from which it is proposed as
p(a | rest) p(b | a, rest) p(c | a, b, rest). Each row accepts that by the ratio of its steps' factors:
first the constraints, after which derived columns can be computed, and then the analysis's likelihood.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.equation import Equation, Regression
from bayesimpute.models.chained.families.base import fresh_noise
from bayesimpute.models.chained.state import EVERY_GAP, State
from bayesimpute.models.chained.steps.conditional import Factor, Step
from bayesimpute.models.chained.steps.ties import Ties

Fields = tuple[int, ...]
MOST_SET_EQUATIONS, MOST_PATTERN_EQUATIONS = 16, 40
_SMALL_BLOCK = 4  # larger ones are whole patterns of gaps, such as a lab panel, that several rows share
_SHARED_BY = 3
_WARMUP = 12  # updates of a new equation


class Block(NamedTuple):
    rows: np.ndarray
    places: list[np.ndarray]  # of those rows among each field's gaps
    equations: list[Regression]
    stages: list[list[tuple[int, Factor]]]  # its constraints, then its likelihood, each with its field
    derived: list[Step]  # the columns that are computed from its own


class Blocks:
    """One chain's blocks. `reduced(field, left out, completed)` makes an equation for one."""

    def __init__(
        self, steps: list[Step], reduced: Callable[[int, list[int], bool], Equation], state: State
    ) -> None:
        self.steps, self.reduced = {step.j: step for step in steps}, reduced
        self.free = {step.j: step for step in steps if step.blockable}
        self.ties = Ties(self.free, state)  # the rows that no block covers
        self.blocks: dict[Fields, Block] = {}
        self.equations: dict[tuple[int, frozenset[int]], Equation] = {}  # by field, and those left out
        self.followers: list[Step] = []  # they read a moved field, and nothing may see them out of date

    def fields(self) -> set[int]:
        return {j for block in self.blocks for j in block} | self.ties.fields()

    def move(self, rng: Generator, state: State) -> None:
        self.ties.move(rng, state)
        for reduced in self.equations.values():
            reduced.update(rng, state)
        for fields, (rows, places, equations, stages, derived) in self.blocks.items():
            before = [state.fills(j)[0][at] for j, at in zip(fields, places, strict=True)]
            present = [_log_weights(state, rows, factors) for factors in stages]
            for j, at, equation in zip(fields, places, equations, strict=True):
                self.steps[j].propose(rng, state, equation, at)
            for factors, logs in zip(stages, present, strict=True):
                refused = _log_weights(state, rows, factors) < logs - rng.standard_exponential(len(rows))
                for j, at, values in zip(fields, places, before, strict=True):
                    state.put(j, values[refused], at[refused])
                refill(rng, state, derived)
        refill(rng, state, self.followers)

    def search(self, rng: Generator, state: State) -> None:
        """Add the sets of columns that stick, the most harmful first, as far as the budget allows."""
        patterns, sets = defaultdict[Fields, list[float]](list), defaultdict[Fields, list[float]](list)
        # Levels are drawn first, since they often mark out clusters.
        order = sorted(self.free, key=lambda j: not state.table.fields[j].levelled)
        for row, stuck in _stuck_cells(rng, state, self.free).items() if len(order) > 1 else ():
            pattern = tuple(np.compress(np.isnan(state.table.values[order, row]), order).tolist())
            if len(stuck) > 1 and len(pattern) > _SMALL_BLOCK:
                patterns[pattern].append(sum(stuck.values()))
            if len(stuck) > 1:
                sets[tuple(j for j in pattern if j in stuck)].append(sum(stuck.values()))
        shared = {pattern: harms for pattern, harms in patterns.items() if len(harms) >= _SHARED_BY}
        for harms, budget in [(shared, MOST_PATTERN_EQUATIONS), (sets, MOST_SET_EQUATIONS)]:
            totals = [(sum(own), fields) for fields, own in harms.items()]
            for harm, fields in sorted(totals, reverse=True):
                if harm > 0.1 and (harms is shared or len(fields) <= _SMALL_BLOCK):
                    self._add(rng, state, fields, budget)
        self.ties.cover(state, [*sets], {fields: block.rows for fields, block in self.blocks.items()})
        self.blocks = dict(sorted(self.blocks.items(), key=lambda item: len(item[0])))
        moved = state.structure.following(self.fields())
        moved |= state.setup.roles.hidden if any(self.steps[j].likelihood for j in self.fields()) else set()
        self.followers = [step for j, step in self.steps.items() if j in moved]

    def _add(self, rng: Generator, state: State, fields: Fields, budget: int) -> None:
        """A block with a covariate of the analysis is proposed without the outcome, then weighed by it."""
        likelihood = [(j, factor) for j in fields for factor in self.steps[j].likelihood][:1]
        hidden = state.setup.roles.hidden if likelihood else set()
        fields = tuple(j for j in fields if j not in hidden)
        following, last = state.structure.following(fields), self.steps[fields[-1]]
        keys = [(j, frozenset({*fields[at + 1 :], *hidden, *following})) for at, j in enumerate(fields)]
        # The last field's own equation will do, unless it reads what the proposal must not.
        own = [] if following or bool(last.likelihood) != bool(likelihood) else [last.equation]
        keys = keys[: len(keys) - len(own)]
        if len(fields) < 2 or len({*self.equations, *keys}) > budget:
            return
        for j, left_out in (key for key in keys if key not in self.equations):
            self.equations[j, left_out] = equation = self.reduced(j, list(left_out), bool(likelihood))
            for _ in range(_WARMUP):
                equation.update(rng, state)
        rows = reduce(np.intersect1d, (self.steps[j].usual_rows(state) for j in fields))
        if not len(rows):
            return
        constraints = [(j, factor) for j in fields for factor in self.steps[j].constraints]
        self.blocks[fields] = Block(
            rows,
            [np.searchsorted(state.gaps[j], rows) for j in fields],
            [*(self.equations[key] for key in keys), *own],
            [factors for factors in (constraints, likelihood) if factors],
            [step for j, step in self.steps.items() if j in following and not step.conditionals],
        )


def refill(rng: Generator, state: State, steps: list[Step]) -> None:
    for step in steps:
        step.fill(state, fresh_noise(rng, len(state.gaps[step.j])))


def _log_weights(state: State, rows: np.ndarray, factors: list[tuple[int, Factor]]) -> Any:
    """Of the rows as they are now filled."""
    return sum(factor.log_weights(state, rows, state.column(j)[rows, None])[:, 0] for j, factor in factors)


def _stuck_cells(rng: Generator, state: State, steps: dict[int, Step]) -> dict[int, dict[int, float]]:
    """By row and field, the cells that do not mix, and how much each harms its column's summaries.

    A rough fill and a shuffled one are swept with the same noise. Cells that mix then agree. The present
    fill would not do for the first: it may already have run away to where the second will end.
    """
    table, start = state.table, state.cells.copy()
    seed, paths = rng.integers(2**63), []
    rough = state.setup.rough_fill.draw(state.setup.features, table.values, rng)[1]
    for shuffled in (True, False):
        noise = np.random.default_rng(seed)
        for j in steps:
            state.put(j, rng.permutation(start[table.span(j)]) if shuffled else rough[j])
        for sweep in range(4):
            for step in steps.values():
                step.propose(noise, state, step.equation, EVERY_GAP)
            if sweep in (0, 3):
                paths.append(state.cells.astype(np.float32))
    state.put_all(start)
    early, late = np.abs(paths[0] - paths[2]), np.abs(paths[1] - paths[3])
    stuck: dict[int, dict[int, float]] = defaultdict(dict)
    for j in steps:
        span = table.span(j)
        if table.fields[j].levelled:
            apart, jitter = np.minimum(late[span], 1), np.mean(paths[2][span] != paths[3][span]) / 2
        else:
            apart = late[span] * (late[span] > 0.4 * early[span])
            jitter = np.mean((paths[3][span] - state.expected[table.slots[j] : table.slots[j + 1]]) ** 2)
        harm = apart**2 / (jitter + 1e-12)  # a cell's persisting variance, against a typical draw's
        if harm.mean() > 0.15:
            for at in np.flatnonzero(harm > 0.5):
                stuck[state.gaps[j][at]][j] = min(harm[at] / len(harm), 1.0)
    return stuck
