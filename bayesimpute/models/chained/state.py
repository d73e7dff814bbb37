"""The present fill of a table, fitted or new, as cells and as predictors."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any, Self, TypeVar

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.clusters import first_rows_only
from bayesimpute.models.chained.design import NOTHING_BORROWED, Design, Workspace
from bayesimpute.models.chained.links import Layout
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.spec import Spec
from bayesimpute.relations.quantities import quantities
from bayesimpute.table import Table
from bayesimpute.table.rules import Reader

Value = TypeVar("Value")
EVERY_GAP = slice(None)


class State:
    """A table's cells, their expectations, and the feature matrix [feature, row] that follows from them."""

    def __init__(self, setup: Setup, table: Table, features: np.ndarray, cells: np.ndarray) -> None:
        self.setup, self.structure, self.table = setup, setup.structure, table
        self.features, self.cells, self.expected = features, cells, np.zeros(table.slots[-1])
        self.gaps, self.fitted = [rows.astype(np.int32) for rows in table.gap_rows], table is setup.table
        self.reader = (
            self.structure.reader if self.fitted else Reader(table, self.structure.rules, setup.table)
        )
        self.layout = self.structure.links.fitted if self.fitted else Layout(self.structure.links, table)
        self.clusters = setup.clusters() if self.fitted else None
        self.borrowed = setup.borrowed() if self.fitted else {}
        self.thorough = False  # see `Design`
        self._space, self._remembered = Workspace(), dict[Hashable, Any]()
        self._quantities: dict[int, np.ndarray] = {}

    @classmethod
    def of(cls, setup: Setup, rng: Generator) -> Self:
        """The fitted table, roughly filled, with the gaps that are certain already in place."""
        table, known = setup.table, setup.structure.known
        features, draws = setup.rough_fill.draw(setup.features, table.values, rng)
        state = cls(setup, table, features, np.concatenate([np.empty(0), *draws]))
        if setup.structure.active or setup.structure.linked:
            certain = known[np.isnan(table.values)]
            state.put_all(np.where(np.isnan(certain), state.cells, certain))
        return state

    def fills(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        """Views of field j's gaps, and of their expectations [gap, slot]. After a change, call `put`."""
        starts, slots = self.table.starts, self.table.slots
        values = self.cells[starts[j] : starts[j + 1]]
        return values, self.expected[slots[j] : slots[j + 1]].reshape(len(values), -1)

    def column(self, j: int) -> np.ndarray:
        """Field j's coded values in every row."""
        values = self.table.values[j].copy()
        values[self.gaps[j]] = self.cells[self.table.span(j)]
        return values

    def quantities(self, j: int) -> np.ndarray:
        """A linked field in every row, as relations read it."""
        if j not in self._quantities:
            known = self.layout.known[j]
            self._quantities[j] = quantities(
                self.table.fields[j], np.where(np.isnan(known), self.column(j), known)
            )
        return self._quantities[j]

    def forget(self, j: int) -> None:
        """Field j's gaps have changed."""
        self._quantities.pop(j, None)

    def restart(self, features: np.ndarray, cells: np.ndarray) -> None:
        """Take up another fill."""
        self.features, self.cells, self._quantities = features, cells, {}

    def responses(self, j: int) -> np.ndarray:
        """The column, with NaN where it does not apply, and where it only repeats its cluster's value."""
        values, structure, gaps = self.column(j), self.structure, self.gaps[j]
        values[structure.doubted.get(j, [])] = np.nan
        if j in structure.gated:
            applies = ~np.isnan(structure.responses(j))
            applies[gaps] = self.reader.holds(structure.rules.only_if[j], gaps, self.cells)
            values[~applies] = np.nan
        return (
            first_rows_only(self.clusters.codes, values)
            if self.clusters and j in structure.cluster_level
            else values
        )

    def leaders(self, j: int) -> np.ndarray | None:
        """If field j has one value a cluster: for each gap, the first in its cluster, whose draw it gets."""
        if not (self.clusters and j in self.structure.cluster_level):
            return None
        codes = self.clusters.codes[self.gaps[j]]
        first, which = self.remember(("leaders", j), lambda: np.unique(codes, True, True)[1:])
        return first[which]

    def put(self, j: int, values: np.ndarray, at: Any = EVERY_GAP) -> None:
        """Set some of field j's gaps."""
        self.cells[self.table.starts[j] : self.table.starts[j + 1]][at] = values
        self.forget(j)
        self.setup.features.codings[j].write(self.features, self.table.gap_rows[j][at], values)
        if self.clusters:
            self.clusters.average(self.features, j)

    def put_all(self, cells: np.ndarray) -> None:
        for j in self.table.incomplete:
            self.put(j, cells[self.table.span(j)].astype(float))
        if self.clusters:
            self.clusters.average(self.features)

    def trying(self, j: int, rows: np.ndarray, candidates: np.ndarray) -> Iterator[int]:
        """Put each column of `candidates` in field j's gaps at `rows` in turn, for rules to read."""
        values, at = self.fills(j)[0], np.searchsorted(self.gaps[j], rows)
        before = values[at]
        for c, values[at] in enumerate(candidates.T):
            yield c
        values[at] = before

    def settle(self, j: int, which: Any, values: np.ndarray) -> None:
        """Give some of field j's gaps values that leave no doubt. Then call `put`."""
        (fills, expected), levels = self.fills(j), self.table.fields[j].n_levels
        fills[which] = values
        expected[which] = values[:, None] == np.arange(levels) if levels else values[:, None]

    def design(self, j: int, spec: Spec, rows: np.ndarray, edit: Any = None) -> Design:
        """The design of an equation for field j; see `Workspace.design`."""
        borrowed = self.borrowed.get(j)
        lent = borrowed.predictors if borrowed else NOTHING_BORROWED
        design = self._space.design(self.features, lent, (spec.sources, spec.pairs), rows, edit)
        design = design._replace(thorough=True) if self.thorough else design
        if borrowed and len(spec.duplicate_fields):
            return design._replace(duplicates=borrowed.matches(rows))
        return design

    def remember(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Keep something that depends on the table, but not on its fill."""
        if key not in self._remembered:
            self._remembered[key] = make()
        return self._remembered[key]
