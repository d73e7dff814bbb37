"""What `bounds` written as expressions ask of the bounded field's gaps, and of the gaps that they read."""

import numpy as np

from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import LAST_RESORT, Factor
from bayesimpute.models.chained.structure import Structure
from bayesimpute.relations.quantities import Interval, coded_limits, narrowed, quantities
from bayesimpute.table.rules import Bound


class Bounds(Factor):
    """The bounds that field j has, or that read it. Who was discharged in May was not admitted in June.

    Its own bounds, and those that are linear in it, are `limits`. Any others must weigh candidates.
    """

    def __init__(self, structure: Structure, j: int) -> None:
        rules, self.j = structure.rules, j
        self.own = [bound for bound in rules.bounds if bound.j == j]
        self.reading = [bound for bound in rules.bounds if j in rules.sources(bound.rule)]
        self.linear = [
            bound
            for bound in self.reading
            if not bound.rule.expression.nonlinear and rules.derive.keys().isdisjoint(bound.rule.fields)
        ]
        self.irregular = len(self.linear) < len(self.reading)

    def limits(self, state: State) -> np.ndarray:
        """[(low, high), gap], coded."""
        return self._limits(state, state.gaps[self.j])

    def row_limits(self, state: State) -> np.ndarray:
        """The same for every row, observed or not."""
        return self._limits(state, np.arange(state.table.n_rows))

    def log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        faults = np.zeros(candidates.shape)
        for c in state.trying(self.j, rows, candidates):
            for bound in (*self.own, *self.reading):
                excess = bound.side * (
                    _held(state, bound.j, rows) - state.reader.end(bound, rows, state.cells)
                )
                excess /= state.table.fields[bound.j].scale
                faults[:, c] += np.where(excess > 1e-9, 2 - 1 / (1 + np.abs(excess)), 0)
        return LAST_RESORT * faults

    def _limits(self, state: State, rows: np.ndarray) -> np.ndarray:
        field, reader = state.table.fields[self.j], state.reader
        ends = [
            (bound.side, reader.end(bound, rows, state.cells), reader.known(bound.rule)) for bound in self.own
        ]
        ends += [
            (*self._reversed(state, bound, rows), ~np.isnan(state.table.values[bound.j]))
            for bound in self.linear
        ]
        span: Interval = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        for firm in (True, False):  # where they disagree, an observed cell outranks a fill
            for side, end, known in ends:
                end = np.where(known[rows] == firm, end, np.nan)
                span = narrowed(span, (end, end * np.nan) if side < 0 else (end * np.nan, end))
        return coded_limits(field, span)

    def _reversed(self, state: State, bound: Bound, rows: np.ndarray) -> tuple[int, np.ndarray]:
        """The side and the value of field j at which a linear bound just holds."""
        slope = bound.rule.slope(state.table.names[self.j])
        room = _held(state, bound.j, rows) - state.reader.end(bound, rows, state.cells)
        end = quantities(state.table.fields[self.j], state.column(self.j)[rows]) + room / (slope or np.nan)
        return -bound.side * int(np.sign(slope)), end


def _held(state: State, j: int, rows: np.ndarray) -> np.ndarray:
    """Field j's quantities, with NaN where it does not apply."""
    values = state.column(j)[rows]
    return quantities(state.table.fields[j], np.where(state.structure.answered(j, values), values, np.nan))
