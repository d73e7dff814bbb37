"""Keep a field's draws in agreement with the columns that are computed from it or gated by it.

Those columns cannot be its predictors, but they still tell something. Who smokes 20 a day is a smoker; a
known BMI and height give the weight; and a derived logarithm rules out a negative draw.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from bayesimpute.formula.expressions import numbers
from bayesimpute.models.chained.chain import Link, State
from bayesimpute.models.chained.kernels.logits import draw_levels
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.ruled import Wrapper, settle
from bayesimpute.numerics.hashing import uniforms_of

_TRIES = 8
_GRID = 17
_CLOSE = 1e-7  # standard deviations


class Demands:
    """What the dependent columns ask of field j's gaps."""

    def __init__(self, plan: Plan, j: int) -> None:
        rules, fields = plan.structure.rules, plan.table.fields
        self.j = j
        self.gates = [k for k, rule in rules.only_if.items() if j in rules.sources(rule)]
        self.derived = [k for k, rule in rules.derive.items() if j in rules.sources(rule)]
        self.solved = [k for k in self.derived if not (fields[k].levelled or rules.derive[k].compares)]

    def met(self, state: State) -> np.ndarray:
        """Which gaps, as now filled, contradict no observed cell that is a category or a condition."""
        table, reader, rows = state.table, state.reader, state.table.gap_rows[self.j]
        met = np.ones(len(rows), bool)
        for k in self.gates:
            values = table.values[k, rows]
            other = values == table.fields[k].fallback
            at = ~np.isnan(values) & ~(other & (k in state.plan.structure.usual))
            if at.any():
                met[at] &= reader.holds(reader.rules.only_if[k], rows[at], state.cells) != other[at]
        for k in set(self.derived) - set(self.solved):
            if (at := ~np.isnan(table.values[k, rows])).any():
                met[at] &= np.abs(reader.derived(k, rows[at], state.cells) - table.values[k, rows[at]]) < 0.01
        return met

    def computable(self, state: State) -> np.ndarray:
        """Which gaps, as now filled, give a valid value to each derived gap in their row."""
        rows = state.table.gap_rows[self.j]
        valid = np.ones(len(rows), bool)
        for k in self.derived:
            if (at := np.isnan(state.table.values[k, rows])).any():
                valid[at] &= ~np.isnan(state.reader.derived(k, rows[at], state.cells))
        return valid

    def equations(self, state: State) -> list[tuple[int, np.ndarray]]:
        """Each observed derived number, with the gaps of j that are the last unknown in its expression."""
        table, rules, order = state.table, state.reader.rules, state.plan.order.tolist()
        rows, found = table.gap_rows[self.j], []
        for k in self.solved:
            at = ~np.isnan(table.values[k, rows])
            if k in rules.only_if:
                at &= table.values[k, rows] != table.fields[k].fallback
            for other in rules.sources(rules.derive[k]) if at.any() else ():
                if other not in rules.derive and order.index(other) > order.index(self.j):
                    at &= ~np.isnan(table.values[other, rows])
            at &= state.reader.readable(rules.derive[k])[rows] if at.any() else False
            found += [(k, np.flatnonzero(at))] if at.any() else []
        return found


class AgreeingLink(Wrapper):
    """Weighs another link's draws by what the dependent columns say: exactly for levels, else by rejection.

    A blank follow-up question is evidence too. Among rows with an unknown condition, those with an answer
    are settled, so the rest are less likely to meet it; `blank` holds the chance of a blank either way.
    """

    def __init__(self, plan: Plan, inner: Link) -> None:
        super().__init__(inner)
        table, structure, field = plan.table, plan.structure, plan.table.fields[inner.j]
        self.demands, responses = Demands(plan, inner.j), plan.responses(inner.j)
        self.blank = np.ones((len(self.demands.gates), 2))  # [gate, its truth]
        self.unsure = []
        for k in self.demands.gates:
            rule = structure.rules.only_if[k]
            rows = np.flatnonzero(~structure.reader.known(rule) & structure.reader.readable(rule))
            self.unsure.append(rows[:0] if np.isnan(table.values[k, rows]).all() else rows)
        observed = np.unique(responses[~np.isnan(responses)])
        # Where draws are often refused, the inner link's expectations are not those of the kept draws.
        self.binding = bool(self.demands.gates) or any(
            k not in self.demands.solved or table.fields[k].spec.bounds for k in self.demands.derived
        )
        self.exact = field.levelled and not callable(field.spec.method)
        self.possible = np.isin(np.arange(field.n_levels), observed)
        picks = np.linspace(0, len(observed) - 1, _GRID).round().astype(int)
        self.grid = observed if field.levelled else np.unique(observed[picks])
        self.ends = np.clip(plan.codings[self.j].reach, *field.limits)

    def update(self, rng: Generator, state: State) -> None:
        self.inner.update(rng, state)
        for k, rows, chances in zip(self.demands.gates, self.unsure, self.blank, strict=True):
            if len(rows):
                truth = state.reader.holds(state.reader.rules.only_if[k], rows, state.cells)
                counts = np.bincount(2 * truth + np.isnan(state.table.values[k, rows]), minlength=4)
                chances[:] = np.maximum(rng.beta(counts[1::2] + 0.5, counts[::2] + 0.5), 1e-6)

    def arrays(self) -> list[np.ndarray]:
        return [*self.inner.arrays(), self.blank]

    def fill(self, state: State, noise: np.ndarray) -> None:
        before = state.fills(self.j)[0].copy()
        self.inner.fill(state, noise)
        if self.exact:
            self._reweigh(state, noise)
            return
        self._reject(state, noise, before)
        for k, at in self.demands.equations(state):
            settle(state, self.j, at, self._solve(state, k, at, before[at]))

    def _weights(self, state: State) -> np.ndarray:
        """How well each gap's present fill suits the dependent columns, from 0 to 1."""
        weights = (self.demands.met(state) & self.demands.computable(state)).astype(float)
        rows = state.table.gap_rows[self.j]
        for k, chances in zip(self.demands.gates, self.blank, strict=True):
            if chances[0] != chances[1] and (at := np.isnan(state.table.values[k, rows])).any():
                truth = state.reader.holds(state.reader.rules.only_if[k], rows[at], state.cells)
                weights[at] *= chances[truth.astype(int)] / chances.max()
        return weights

    def _reweigh(self, state: State, noise: np.ndarray) -> None:
        values, shares = state.fills(self.j)
        drawn, weights, equations = values.copy(), np.empty(shares.shape), self.demands.equations(state)
        misses = np.zeros(shares.shape)
        for level in range(shares.shape[1]):
            values[:] = level
            weights[:, level] = self._weights(state)
            for k, at in equations:
                misses[at, level] += np.nan_to_num(np.abs(self._miss(state, k, at)), nan=1e30)
        weights *= misses <= misses.min(axis=1, keepdims=True) + _CLOSE
        weights[~weights.any(axis=1)] = 1
        # Levels never seen where the column applies are left to the rows that demand them.
        weights[(weights * self.possible).any(axis=1)] *= self.possible
        changed = np.ptp(weights, axis=1) > 0
        weights *= np.maximum(shares, 1e-300)
        shares[:] = weights / weights.sum(axis=1, keepdims=True)
        draw_levels(shares, remixed(noise, 0)[1], values)
        state.put(self.j, np.where(changed, values, drawn))

    def _reject(self, state: State, noise: np.ndarray, before: np.ndarray) -> None:
        values, weights = state.fills(self.j)[0], self._weights(state)
        if weights.min() == 1 and not self.binding:
            return
        kept, doubtful = values.copy(), (weights < 1) | self.binding
        refused = remixed(noise, 0)[2] >= weights
        for turn in range(1, _TRIES):
            if not refused.any():
                break
            self.inner.fill(state, remixed(noise, 2 * turn))
            kept[refused] = values[refused]
            refused &= remixed(noise, 2 * turn + 1)[2] >= self._weights(state)
        if refused.any():  # an unlikely region: stay where the chain was, or start from an observed value
            distance = np.full(len(kept), np.inf)
            drawn = kept.copy()
            for k, candidate in enumerate([before, *self.grid]):
                values[:] = candidate
                apart = np.abs(values - drawn) if k else np.zeros(len(kept))
                better = refused & (self._weights(state) > 0) & (apart < distance)
                kept[better], distance[better] = values[better], apart[better]
                if np.isfinite(distance[refused]).all() and not k:
                    break
        values[:] = kept
        settle(state, self.j, doubtful, kept[doubtful])

    def _miss(self, state: State, k: int, at: np.ndarray) -> np.ndarray:
        """How far derived field k's expression is from its observed value, in standard deviations."""
        rows, reader = state.table.gap_rows[self.j][at], state.reader
        value = numbers(reader.evaluate(reader.rules.derive[k], rows, state.cells))
        return reader.code(k, value, checked=False) - state.table.values[k, rows]

    def _solve(self, state: State, k: int, at: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The values of the gaps `at` that reproduce derived field k, or come nearest."""
        values, field = state.fills(self.j)[0], state.table.fields[self.j]
        best, least = values[at].copy(), np.full(len(at), np.inf)

        def miss(candidate: np.ndarray | float) -> np.ndarray:
            values[at] = candidate
            found = self._miss(state, k, at)
            better = np.abs(found) < least - (least < _CLOSE)
            best[better], least[better] = values[at][better], np.abs(found[better])
            return found

        drawn = best.copy()
        miss(drawn)
        miss(before)
        if (least >= _CLOSE).any():
            grid = self.grid if field.levelled else np.linspace(self.ends[0], self.ends[1], _GRID)
            misses = np.array([miss(point) for point in grid])
            if not field.levelled:
                _bisect(miss, grid, misses, drawn, 0.25 / field.scale if field.whole else _CLOSE / 100)
        return best


def _bisect(
    miss: Callable[[np.ndarray], np.ndarray],
    grid: np.ndarray,
    misses: np.ndarray,
    drawn: np.ndarray,
    width: float,
) -> None:
    """Close in on the change of sign in ``misses[point, gap]`` that is nearest to each draw."""
    signs = np.sign(misses)
    step = np.where(signs[:-1] * signs[1:] < 0, np.abs(grid[:-1, None] - drawn), np.inf).argmin(axis=0)
    low, high, side = grid[step], grid[step + 1], signs[step, np.arange(len(drawn))]
    while (high - low).max() > width * max(1.0, np.abs(grid).max() * 1e-6):
        middle = (low + high) / 2
        same = np.sign(miss(middle)) == side
        low, high = np.where(same, middle, low), np.where(same, high, middle)


def remixed(noise: np.ndarray, turn: int) -> np.ndarray:
    """Further noise that follows from each cell's own, so that a new row's draw ignores the other rows."""
    fresh = uniforms_of(noise.ravel().view(np.uint64), turn).reshape(noise.shape)
    angle = 2 * np.pi * (fresh[0] * 2.0**26 % 1)
    fresh[0] = np.sqrt(-2 * np.log(fresh[0])) * np.cos(angle)
    return fresh
