"""Links that follow a rule: derived columns, columns that apply to some rows, and one value a cluster."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Link, State
from bayesimpute.models.chained.equations import Equation


class Wrapper:
    """A link that amends another's fills."""

    def __init__(self, inner: Link) -> None:
        self.j, self.inner = inner.j, inner

    def update(self, rng: Generator, state: State) -> None:
        self.inner.update(rng, state)

    def arrays(self) -> list[np.ndarray]:
        return self.inner.arrays()


def equation_of(link: Link) -> Equation | None:
    """The equation that a link draws from, under any wrappers, if it has one."""
    while isinstance(link, Wrapper):
        link = link.inner
    return getattr(link, "equation", None)


class DerivedLink:
    """Computes a field from the present fill of the others."""

    def __init__(self, j: int) -> None:
        self.j = j

    def update(self, rng: Generator, state: State) -> None:
        """There are no parameters."""

    def fill(self, state: State, noise: np.ndarray) -> None:
        rows, reader = state.table.gap_rows[self.j], state.reader
        values = reader.derived(self.j, rows, state.cells)
        if (failed := np.isnan(values)).any():
            levelled = state.table.fields[self.j].levelled
            raise ValueError(
                f"{reader.rules.derive[self.j].where} gives no valid value in row "
                f"{reader.label(rows[failed][0])!r}. "
                + (
                    "Give the column a categorical dtype that lists every level that it can take."
                    if levelled
                    else "It must be finite and within the column's bounds: set bounds or missing= on the "
                    "columns that it reads, or exempt such rows with only_if."
                )
            )
        state.put(self.j, values, certain(state, self.j, values).ravel())

    def arrays(self) -> list[np.ndarray]:
        return []


class GatedLink(Wrapper):
    """Gives `otherwise` to the gaps where `only_if` is false under the present fill."""

    def fill(self, state: State, noise: np.ndarray) -> None:
        self.inner.fill(state, noise)
        idle = ~state.reader.holds(
            state.reader.rules.only_if[self.j], state.table.gap_rows[self.j], state.cells
        )
        settle(state, self.j, idle, np.full(np.count_nonzero(idle), state.table.fields[self.j].fallback))


class ClusterLink(Wrapper):
    """Gives a cluster's gaps its observed value, or else one draw for them all."""

    def fill(self, state: State, noise: np.ndarray) -> None:
        self.inner.fill(state, noise)
        assert state.clusters is not None
        j, rows = self.j, state.table.gap_rows[self.j]
        values, expected = state.fills(j)
        leaders = state.clusters.leaders(j, rows)
        values[:], expected[:] = values[leaders], expected[leaders]
        given = cluster_given(state, j)
        settle(state, j, ~np.isnan(given), given[~np.isnan(given)])


def cluster_given(state: State, j: int, shifted: bool = False) -> np.ndarray:
    """For each gap of a cluster-level field, the value that its cluster is known to have, or NaN."""
    assert state.clusters is not None
    return state.clusters.given(
        j, applicable(state, j, state.table.values[j]), state.table.gap_rows[j], shifted
    )


def applicable(state: State, j: int, values: np.ndarray) -> np.ndarray:
    """Field j's values, with NaN for an `otherwise` that only says that the field does not apply."""
    structure = state.plan.structure
    if j not in structure.gated or j in structure.usual:
        return values
    return np.where(values == state.table.fields[j].fallback, np.nan, values)


def certain(state: State, j: int, values: np.ndarray) -> np.ndarray:
    """The expectations [gap, slot] of gaps that are sure to take these values."""
    levels = state.table.fields[j].n_levels
    return (values[:, None] == np.arange(levels)).astype(float) if levels else values[:, None]


def settle(state: State, j: int, which: np.ndarray, values: np.ndarray) -> None:
    """Set some of field j's gaps to values that leave no doubt."""
    fills, expected = state.fills(j)
    fills[which], expected[which] = values, certain(state, j, values)
    state.put(j, fills)
