"""A fitted result's tables under another `delta`, with no new sampling."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesimpute.models.chained.families.base import fresh_noise
from bayesimpute.models.chained.new_rows import Filler
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.delta import Deltas, Shift, read_delta
from bayesimpute.table.rules import Rule


class Reshifter:
    """Shifts field j in each table. Every delta meets the same noise, so that results vary smoothly."""

    def __init__(self, filler: Filler, j: int, delta_if: str | None, seed: int) -> None:
        self.filler, self.j, self.seed, table = filler, j, seed, filler.setup.table
        self.field, self.subset = table.fields[j], None
        if delta_if is not None:
            spec = replace(self.field.spec, delta=0, delta_if=delta_if)
            self.subset = Rule(replace(table, columns={self.field.name: spec}), self.field.name, "delta_if")
        self.state = State.of(filler.setup, np.random.default_rng(0))
        self._shares: dict[tuple[int, int], np.ndarray] = {}

    def chosen(self) -> float:
        """How many gaps lie in the subset, on average over the tables."""
        rows, reader = self.state.table.gap_rows[self.j], self.state.reader
        if self.subset is None:
            return len(rows)
        return float(np.mean([reader.holds(self.subset, rows, cells).sum() for cells in self.filler.cells]))

    def cells(self, delta: Any, rest: Any = None) -> np.ndarray:
        """[table, cell], with `delta` in the subset and `rest` outside it."""
        shift = Shift(self._size(delta), self.subset, None if rest is None else self._size(rest))
        shifter = Deltas(self.filler.setup, {self.j: shift})
        state, table = self.state, self.state.table
        found = np.empty((len(self.filler.cells), table.n_cells))
        for k, (cells, steps) in enumerate(zip(self.filler.cells, self.filler.steps, strict=True)):
            noise = fresh_noise(np.random.default_rng([self.seed, k]), table.n_cells)
            state.put_all(cells)
            for j in (j for j in shifter.shifts if table.fields[j].levelled and j in steps):
                if (k, j) not in self._shares:
                    steps[j].fill(state, noise[:, table.span(j)].copy())
                    self._shares[k, j] = state.fills(j)[1].copy()
                state.fills(j)[1][:] = self._shares[k, j]
                state.put(j, cells[table.span(j)].astype(float))
            shifter.apply(state, steps.values(), noise)
            found[k] = state.cells
        return found

    def _size(self, delta: Any) -> np.ndarray:
        return read_delta(replace(self.field, spec=replace(self.field.spec, delta=delta)))
