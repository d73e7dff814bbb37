"""Completed tables from a trace that the user sampled."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesimpute.imputations import Imputations
from bayesimpute.models.traced import Traced
from bayesimpute.sampling.chains import UNSETTLED
from bayesimpute.sampling.pymc import gaps
from bayesimpute.sampling.pymc.route import to_posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Column, Table
from bayesimpute.table.notes import Note

_ROUNDING = 1e-5  # of coded values, which some graphs hold in single precision
_SEPARATE = Note(
    None,
    "separate",
    "each equation was sampled on its own, with the other columns' gaps held fixed, so the "
    "tables understate the uncertainty of rows with several gaps",
)


def from_trace(
    trace: Any, data: Any, *, m: int = 20, columns: Mapping[Any, Column] | None = None
) -> Imputations:
    """Turn your own PyMC trace into m completed tables.

    Parameters
    ----------
    trace : DataTree or InferenceData, or a dict of them
        What `pm.sample` gave for a graph from a model's `build`, however you changed it, or for a model
        that uses `latent`. Where `build` gives a graph per column, pass ``{column: trace}``.
    data, columns
        As they were given to `build` or `latent`.
    m : int
        The number of tables, taken from draws that lie as far apart as they can.

    Returns
    -------
    Imputations
        With everything but `impute_new`, which would need your model.
    """
    table = Table.from_frame(data, columns)
    for name, spec in table.columns.items():
        ruled = spec.given().keys() & {"derive", "only_if", "delta"}
        if ruled or spec.bound_expressions or spec.method == "pmm" or spec.role == "group":
            raise ValueError(
                f"Column {name!r} has a rule that bi.impute applies outside the graphs, so tables from a "
                "trace would break it. Use bi.impute(..., sampler='pymc'), or bi.Column(method=function)."
            )
    separate = isinstance(trace, dict)
    parts = {name: _groups(part, table) for name, part in (trace if separate else {None: trace}).items()}
    groups = _joined(parts, table) if separate else parts[None]
    draws = groups["posterior"]
    run = Run(m, seed=0, sampler="pymc", chains=draws.sizes["chain"])
    _check_values(table, draws)
    posterior = to_posterior(groups, table, m)
    if separate and (np.isnan(table.values).sum(axis=0) > 1).any():
        posterior = replace(posterior, notes=(*posterior.notes, _SEPARATE))
        warnings.warn(
            f"For {_SEPARATE}. To put your regression in the chain, use bi.Column(method=function).",
            stacklevel=2,
        )
    if lagging := [note for note in posterior.notes if note.code == "unsettled"]:
        warnings.warn(f"The chains {UNSETTLED}. {'. '.join(lagging)}.", stacklevel=2)
    ordered = draws.transpose("chain", "draw", ...)
    dims = {name: [str(dim) for dim in ordered[name].dims] for name in posterior.parameters}
    used = {dim for names in dims.values() for dim in names[2:] if dim in draws.coords}
    coords = {dim: _plain(draws[dim].to_numpy()) for dim in sorted(used)}
    return Imputations(table, posterior, Traced(dims, coords), run)


def _groups(trace: Any, table: Table) -> dict[str, xr.Dataset]:
    if not hasattr(trace, "posterior"):
        raise ValueError("The trace has no posterior. Pass what pm.sample returned.")
    groups = {
        name: xr.Dataset(dict(getattr(trace, name).data_vars))
        for name in ("posterior", "sample_stats", "observed_data")
        if hasattr(trace, name)
    }
    for j in range(len(table.fields)):
        fitted = groups.get("observed_data", xr.Dataset()).get(gaps.observed_name(j))
        if fitted is not None and not _matches(table, j, fitted):
            raise ValueError(
                f"The trace was fitted to other values of column {table.names[j]!r}. "
                "Pass the same table and `columns` that the graph was built from."
            )
    return groups


def _matches(table: Table, j: int, fitted: xr.DataArray) -> bool:
    """Beside a point mass a graph observes only some rows, so each value need only be among the column's."""
    known, values = table.values[j][~np.isnan(table.values[j])], fitted.to_numpy().ravel()
    if len(values) != len(known):
        known = np.sort(known)
        known = known[np.minimum(np.searchsorted(known, values - _ROUNDING), len(known) - 1)]
    return np.allclose(values, known, atol=_ROUNDING)


def _joined(parts: dict[Any, dict[str, xr.Dataset]], table: Table) -> dict[str, xr.Dataset]:
    """The gaps of each column from its own trace, cut to the chains and draws that they all have."""
    needed = [table.names[j] for j in table.incomplete]
    if not needed or (absent := [name for name in needed if name not in parts]):
        raise ValueError(
            f"No trace was given for {absent if needed else 'any gap'}. Pass one for each column."
        )
    kept = []
    for j in table.incomplete:
        draws = parts[table.names[j]]["posterior"]
        gaps.read_gaps(table, j, draws)
        kept.append(draws[[gaps.gap_name(j)]])
    return {"posterior": xr.merge(kept, join="inner")}


def _check_values(table: Table, draws: xr.Dataset) -> None:
    for j in table.incomplete:
        cells, field = gaps.read_gaps(table, j, draws), table.fields[j]
        valid = np.isin(cells, np.arange(field.n_levels)) if field.levelled else np.isfinite(cells)
        if not valid.all():
            raise ValueError(
                f"The trace fills column {field.name!r} with {cells[~valid][0]}, which codes none of its "
                f"values. Keep {gaps.gap_name(j)!r} in the coding that `build` gave it."
            )


def _plain(labels: np.ndarray) -> list[Any]:
    """Coordinates as JSON can hold them."""
    return labels.tolist() if labels.dtype.kind in "iub" else [str(label) for label in labels]
