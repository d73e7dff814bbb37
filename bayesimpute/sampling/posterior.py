"""What every sampler hands back: named arrays only, so that storage needs to know no model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from bayesimpute.sampling.recording import summarise_columns
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

if TYPE_CHECKING:
    import xarray as xr

_DOUBLE_PRECISION_CELLS = 40e6
# An ArviZ group without xarray: its variables and its coordinates, each by name as (dimensions, values).
Labelled = tuple[dict[str, tuple[tuple[str, ...], np.ndarray]], ...]


class CellSummary(NamedTuple):
    """Each cell's posterior over all retained sweeps, coded. `mode` and `probability` are for levels."""

    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    mode: np.ndarray
    probability: np.ndarray


@dataclass(frozen=True, eq=False)
class Posterior:
    """Draws of the cells and parameters. Table k is the draw ``chosen[k] = (chain, draw)``."""

    cells: np.ndarray  # [chain, draw, cell], coded
    chosen: np.ndarray  # [m, 2]
    summary: CellSummary
    trace: np.ndarray  # [chain, sweep, incomplete field, (mean, sd) of its cells]
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # each [chain, draw, ...]
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # each [chain, draw]
    fixed: dict[str, np.ndarray] = field(default_factory=dict)  # what the model worked out once
    notes: tuple[Note, ...] = ()
    labelled: dict[str, Labelled] | None = None  # the model's ArviZ groups, as a file held them
    stale: str | None = None  # why a loaded result has no `parameters` or `fixed`

    def table_cells(self, k: int) -> np.ndarray:
        return self.cells[self.chosen[k, 0], self.chosen[k, 1]]

    def table_parameters(self, name: str) -> np.ndarray:
        """A parameter's m draws, in the order of the tables that they made."""
        return self.parameters[name][self.chosen[:, 0], self.chosen[:, 1]]

    def chosen_cells(self, cells: Any = slice(None)) -> np.ndarray:
        """Some cells' m draws, likewise."""
        return self.cells[*self.chosen.T, cells]

    def spread(self, most: int) -> np.ndarray:
        """Up to `most` (chain, draw) pairs, evenly `spaced`."""
        chains, draws, _ = self.cells.shape
        return spaced(chains, draws, min(most, chains * draws))

    @classmethod
    def from_draws(cls, table: Table, cells: np.ndarray, m: int, summary: CellSummary | None = None) -> Self:
        """Space m tables evenly over ``cells[chain, draw, cell]``, and summarise them if need be."""
        chains, draws, _ = cells.shape
        if chains * draws < m:
            raise ValueError(f"{chains * draws} draws cannot give m={m} tables. Draw more, or lower m.")
        flat = cells.reshape(chains * draws, table.n_cells)
        trace, summary = column_summaries(table, flat), summary or summarise(table, list(flat))
        return cls(cells, spaced(chains, draws, m), summary, trace.reshape(chains, draws, *trace.shape[1:]))


def as_dataset(draws: Mapping[str, np.ndarray], dims: Mapping[str, Any], coords: dict) -> "xr.Dataset":
    """Draws as an ArviZ group, given each variable's `dims` after chain and draw, and their labels."""
    import xarray as xr

    found = xr.Dataset({name: (("chain", "draw", *dims[name]), x) for name, x in draws.items()})
    return found.assign_coords({dim: coords.get(dim, np.arange(size)) for dim, size in found.sizes.items()})


def column_edges(table: Table) -> np.ndarray:
    """Where each incomplete field starts in a vector of cells, and where the last one ends."""
    return np.unique(table.starts)


def column_summaries(table: Table, draws: np.ndarray) -> np.ndarray:
    """[draw, incomplete field, (mean, sd) of its cells]."""
    found, edges = np.empty((len(draws), len(table.incomplete), 2)), column_edges(table)
    for draw, summaries in zip(draws, found, strict=True):
        summarise_columns(np.ascontiguousarray(draw, dtype=float), edges, summaries)
    return found


def cell_precision(table: Table, m: int) -> type[np.floating]:
    """The dtype that the tables' cells are kept in."""
    return np.float32 if table.n_cells * m > _DOUBLE_PRECISION_CELLS else np.float64


def spaced(chains: int, draws: int, m: int) -> np.ndarray:
    """m (chain, draw) pairs as far apart as they can be, taking the chains in turn."""
    each = -(-m // chains)
    k = np.arange(m)
    return np.column_stack([k % chains, (k // chains + 1) * draws // each - 1])


def summarise(table: Table, draws: list[np.ndarray], expected: np.ndarray | None = None) -> CellSummary:
    """Summarise vectors of cells, a field at a time so that memory stays small."""
    precision = np.float32 if table.n_cells > 1_000_000 else np.float64
    summary = CellSummary(*(np.full(table.n_cells, np.nan, precision) for _ in CellSummary._fields))
    for j in table.incomplete:
        span, levels = table.span(j), table.fields[j].n_levels
        values = np.stack([draw[span] for draw in draws], axis=1)
        exact = None if expected is None else expected[table.slots[j] : table.slots[j + 1]]
        if levels:
            shares = _shares(values, levels) if exact is None else exact.reshape(-1, levels)
            shares = shares / shares.sum(axis=1, keepdims=True)
            codes = np.arange(levels)
            summary.mean[span] = mean = (shares * codes).sum(axis=1)
            summary.sd[span] = np.sqrt(np.maximum((shares * codes**2).sum(axis=1) - mean**2, 0))
            summary.mode[span], summary.probability[span] = shares.argmax(axis=1), shares.max(axis=1)
            summary.lower[span], summary.upper[span] = ((shares.cumsum(1) < p).sum(1) for p in (0.025, 0.975))
        else:
            values.sort(axis=1)
            summary.mean[span] = values.mean(axis=1, dtype=float) if exact is None else exact
            summary.sd[span] = values.std(axis=1, ddof=min(1, len(draws) - 1), dtype=float)
            summary.lower[span], summary.upper[span] = _quantile(values, 0.025), _quantile(values, 0.975)
    return summary


def _shares(codes: np.ndarray, levels: int) -> np.ndarray:
    slots = codes.astype(np.intp) + levels * np.arange(len(codes))[:, None]
    return np.bincount(slots.ravel(), minlength=levels * len(codes)).reshape(-1, levels)


def _quantile(ordered: np.ndarray, p: float) -> np.ndarray:
    """Weibull's definition: a new draw falls below it with probability p, even from few draws."""
    count = ordered.shape[1]
    position = min(max(p * (count + 1) - 1, 0), count - 1)
    left = int(position)
    return ordered[:, left] + (position - left) * (ordered[:, min(left + 1, count - 1)] - ordered[:, left])
