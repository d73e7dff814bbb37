"""How every graph states a column: its observed values as data, and its gaps as latent variables.

Field j of a table becomes the variables ``observed_j`` and ``gaps_j``, in the table's coding, along the
dimensions ``observed_cell_j`` and ``gap_j``. Their coordinates read ``name[row position]``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.transforms import Interval

from bayesimpute.sampling.pymc.column_step import by_column
from bayesimpute.table import Table


def gap_name(j: int) -> str:
    return f"gaps_{j}"


def observed_name(j: int) -> str:
    return f"observed_{j}"


def labels(table: Table, j: int, rows: np.ndarray) -> list[str]:
    return [f"{table.names[j]}[{row}]" for row in rows]


def dimension(name: str, table: Table, j: int, rows: np.ndarray) -> str:
    """Give the model in context a dimension for some of field j's cells."""
    pm.modelcontext(None).add_coord(name, labels(table, j, rows))
    return name


def column(table: Table, j: int, distribution: Callable[..., Any]) -> Any:
    """Add field j to the model in context, and return the completed column, coded.

    ``distribution(name, rows, **options)`` makes the variable for some row positions, and passes the
    options (`dims`, and `observed` unless these are the gaps) on to PyMC.
    """
    field = table.fields[j]
    gaps, seen = table.gap_rows[j], np.flatnonzero(~np.isnan(table.values[j]))
    known = np.nan_to_num(table.values[j]).astype(np.int64 if field.levelled else float)
    completed = pt.as_tensor(known)
    if len(seen):
        dim = dimension(f"observed_cell_{j}", table, j, seen)
        distribution(observed_name(j), seen, dims=dim, observed=known[seen])
    if len(gaps):
        latent = distribution(gap_name(j), gaps, dims=dimension(f"gap_{j}", table, j, gaps))
        completed = completed[gaps].set(by_column(latent, field.n_levels) if field.levelled else latent)
    return completed


def generated(table: Table, j: int, completed: Any) -> Any:
    """A `column` with its observed variable in place of the data, so that rows are predicted whole."""
    seen = np.flatnonzero(~np.isnan(table.values[j]))
    return completed[seen].set(pm.modelcontext(None)[observed_name(j)])


def normal(table: Table, j: int, mu: Any, sigma: Any) -> Any:
    """A numeric `column`; `mu` and `sigma` are scalars or have a value per row.

    Gaps are confined to the field's limits and the density is not renormalised, which is the posterior
    of a Gibbs sampler that truncates its draws of the cells.
    """

    def distribution(name: str, rows: np.ndarray, **options: Any) -> Any:
        given = {"mu": at_rows(mu, rows), "sigma": at_rows(sigma, rows), **options}
        if "observed" in options:
            return pm.Normal(name, **given)
        return confined_normal(name, table.fields[j].limits, **given)

    return column(table, j, distribution)


def confined_normal(name: str, limits: tuple[float, float], **given: Any) -> Any:
    """A latent `pm.Normal` that stays within `limits`, with its density not renormalised."""
    low, high = (limit if np.isfinite(limit) else None for limit in limits)
    if low is None and high is None:
        return pm.Normal(name, **given)
    return _ConfinedNormal(name, lower=low, upper=high, default_transform=Interval(low, high), **given)


def categorical(table: Table, j: int, p: Any) -> Any:
    """A levelled `column`; `p` is [level] or [row, level]."""
    return column(
        table, j, lambda name, rows, **options: pm.Categorical(name, at_rows(p, rows, 1), **options)
    )


def at_rows(value: Any, rows: np.ndarray, ndim: int = 0) -> Any:
    """A parameter of `ndim` dimensions, for some rows if it has one value per row."""
    value = pt.as_tensor(value)
    return value[rows] if value.ndim > ndim else value


def read_gaps(table: Table, j: int, draws: Any) -> np.ndarray:
    """Field j's coded cells, [chain, draw, cell], from a group of a trace such as ``trace.posterior``."""
    name, dim = gap_name(j), f"gap_{j}"
    if name not in draws:
        raise ValueError(
            f"The trace has no variable {name!r}, which holds the gaps of column {table.names[j]!r}. "
            "Sample a graph built from this table, and keep that variable in the trace."
        )
    if dim not in draws[name].coords or list(draws[dim].values) != labels(table, j, table.gap_rows[j]):
        raise ValueError(
            f"The gaps in the trace's {name!r} are not those of column {table.names[j]!r}. "
            "Pass the same table and `columns` that the graph was built from."
        )
    return draws[name].transpose("chain", "draw", dim).to_numpy().astype(float)


def read_cells(table: Table, draws: Any) -> np.ndarray:
    """Every coded cell, [chain, draw, cell], from a group of a trace."""
    none = np.empty((draws.sizes["chain"], draws.sizes["draw"], 0))
    return np.concatenate([none, *(read_gaps(table, j, draws) for j in table.incomplete)], axis=-1)


class _ConfinedNormalRV(TruncatedNormalRV):
    name = "confined_normal"


class _ConfinedNormal(pm.TruncatedNormal):
    """Drawn, and started, like a truncated normal, but with the plain normal's density."""

    rv_type = _ConfinedNormalRV
    rv_op = _ConfinedNormalRV()

    def logp(value: Any, mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
        return pt.switch((value < lower) | (value > upper), -np.inf, pm.Normal.logp(value, mu, sigma))
