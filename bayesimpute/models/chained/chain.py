"""One chain of chained equations: the filled table, and the links that refill it column by column."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.equations import Sample, fresh_noise
from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.neighbours import Borrowed
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.ties import Ties
from bayesimpute.table import Table
from bayesimpute.table.rules import Reader

HEAD_START = 4


class State(Inputs):
    """The present fill of a table, fitted or new, as cells and as predictors."""

    def __init__(
        self, plan: Plan, table: Table, features: np.ndarray, borrowed: dict[int, Borrowed], cells: np.ndarray
    ) -> None:
        super().__init__(features, borrowed)
        self.plan, self.table, self.cells = plan, table, cells
        self.expected = np.zeros(table.slots[-1])
        self.gaps = [rows.astype(np.int32) for rows in table.gap_rows]
        structure, fitted = plan.structure, table is plan.table
        self.reader = structure.reader if fitted else Reader(table, structure.rules, plan.table)
        self.clusters = plan.clusters() if fitted else None

    def fills(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        """Views of field j's gaps, and of their expectations [gap, slot]. After a change, call `put`."""
        values, slots = self.cells[self.table.span(j)], self.table.slots
        return values, self.expected[slots[j] : slots[j + 1]].reshape(len(values), -1)

    def column(self, j: int) -> np.ndarray:
        """Field j's coded values in every row."""
        values = self.table.values[j].copy()
        values[self.gaps[j]] = self.cells[self.table.span(j)]
        return values

    def put(self, j: int, values: np.ndarray, expected: np.ndarray | None = None) -> None:
        """Set field j's gaps."""
        starts, slots = self.table.starts, self.table.slots
        self.cells[starts[j] : starts[j + 1]] = values
        if expected is not None:
            self.expected[slots[j] : slots[j + 1]] = expected
        self.plan.codings[j].write(self.features, self.table.gap_rows[j], values)
        if self.clusters is not None:
            self.clusters.average(self.features, j)


class Link(Protocol):
    """The way that one field's gaps are filled."""

    j: int

    def update(self, rng: Generator, state: State) -> None:
        """Draw the parameters, given the fitted table's present fill."""

    def fill(self, state: State, noise: np.ndarray) -> None:
        """Redraw the gaps, of the fitted table or of new rows, from `fresh_noise` alone."""

    def arrays(self) -> list[np.ndarray]:
        """The parameters that `fill` reads; writing into them sets them."""


class Shifts(Protocol):
    """Moves the fills that are not missing at random; see `bayesimpute.models.chained.shifts`."""

    def apply(self, state: State, links: Iterable[Link], noise: np.ndarray) -> np.ndarray:
        """Shift the fills, and return the cells as they were."""

    def undo(self, state: State, before: np.ndarray) -> None:
        """Put those cells back."""


class RegressionLink:
    """The usual link: the field's equation, fitted to the rows where it is observed."""

    def __init__(self, plan: Plan, j: int) -> None:
        self.j, self.equation = j, plan.equation(j)
        self.sample: Sample | None = None

    def update(self, rng: Generator, state: State) -> None:
        if self.sample is None:
            values = state.plan.responses(self.j)
            rows = np.flatnonzero(~np.isnan(values))
            sample = self.equation.sample(state, rows, values[rows])
            shared = type(self) is RegressionLink and self.equation.recipe is state.plan.recipes.get(self.j)
            self.sample = state.plan.samples.setdefault(self.j, sample) if shared else sample
        self.equation.update(rng, state, self.sample)

    def fill(self, state: State, noise: np.ndarray) -> None:
        predictive = self.equation.predict(state, state.gaps[self.j])
        state.put(self.j, *predictive.draw(noise))

    def arrays(self) -> list[np.ndarray]:
        return self.equation.arrays()


class Chain(State):
    """Sweeps the links in order. See `bayesimpute.sampling.chains.Chain`."""

    def __init__(self, plan: Plan, links: list[Link], rng: Generator, shifts: Shifts | None = None) -> None:
        table = plan.table
        features, draws = plan.rough_fill(table.values, plan.normals(rng, table.n_rows))
        borrowed = plan.borrowed(link.j for link in links)
        super().__init__(plan, table, features, borrowed, np.concatenate([np.empty(0), *draws]))
        self.rng, self.links, self.sweeps = rng, links, 0
        self.shifts, self.unshifted = shifts, self.cells
        for j in table.incomplete if plan.structure.active else ():
            known = plan.structure.known[j, table.gap_rows[j]]
            self.put(j, np.where(np.isnan(known), self.cells[table.span(j)], known))
        if self.clusters is not None:
            self.clusters.average(self.features)
        self.resting: set[int] = set()
        self.every = 1
        self.ties = Ties(self, {link.j: link for link in links if type(link) is RegressionLink})

    def sweep(self) -> None:
        if self.shifts and self.sweeps:
            self.shifts.undo(self, self.unshifted)
        if self.sweeps == 0:  # fit before filling, or the first draws would undo the good start
            for link in self.links:
                for _ in range(HEAD_START):
                    link.update(self.rng, self)
        self.ties.loosen(self)
        noise: dict[int, np.ndarray] = {}  # kept only for the shifts, which reuse it
        for link in self.links:
            if link.j in self.resting and self.sweeps % self.every:
                continue
            link.update(self.rng, self)
            noise[link.j] = fresh_noise(self.rng, len(self.gaps[link.j]))
            link.fill(self, noise[link.j] if self.shifts else noise.pop(link.j))
        if self.shifts and noise:
            self.unshifted = self.shifts.apply(self, self.links, np.hstack([noise[j] for j in sorted(noise)]))
        self.sweeps += 1

    def rest(self, fields: set[int], every: int) -> None:
        """Visit these fields less often. Where columns bind each other by rules, all must keep in step."""
        if not self.shifts:
            self.ties.search(self)
        if not (self.shifts or self.plan.structure.active):
            self.resting, self.every = fields - self.ties.fields(), every

    def snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        return {"links": pack(self.links)} | ({"unshifted": self.unshifted.copy()} if self.shifts else {}), {}


def pack(links: list[Link]) -> np.ndarray:
    """The links' parameters, end to end."""
    return np.concatenate([np.empty(0), *(array.ravel() for link in links for array in link.arrays())])


def unpack(links: list[Link], packed: np.ndarray) -> None:
    """The inverse of `pack`."""
    start = 0
    for array in (array for link in links for array in link.arrays()):
        array[...] = packed[start : start + array.size].reshape(array.shape)
        start += array.size
