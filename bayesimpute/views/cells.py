"""The summary of each filled cell, in its column's own terms."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from bayesimpute.sampling.posterior import CellSummary
from bayesimpute.table import Table

_MEASURES = ["estimate", "sd", "lower", "upper", "probability"]


def cell_table(table: Table, summary: CellSummary) -> pd.DataFrame:
    parts = [
        (table.fields[j].position, table.gap_rows[j], _measures(table, summary, j)) for j in table.incomplete
    ]
    for position, rows, value in table.constant_gaps():
        if value.dtype.kind in "fiu":
            parts.append((position, rows, {"estimate": value, "sd": 0.0, "lower": value, "upper": value}))
        else:
            parts.append((position, rows, {"estimate": value, "probability": 1.0}))
    parts.sort(key=lambda part: part[0])
    rows = np.concatenate([np.empty(0, int), *(rows for _, rows, _ in parts)])
    positions = np.repeat([part[0] for part in parts], [len(part[1]) for part in parts]).astype(int)
    index, names = table.frame.index.to_flat_index(), table.frame.columns.to_flat_index()
    columns = {"row": index[rows], "column": names[positions]}
    for name in _MEASURES:
        pieces = (_array(found.get(name, np.nan), len(at)) for _, at, found in parts)
        columns[name] = np.concatenate([np.empty(0), *pieces])
    return pd.DataFrame(columns)


def _array(values: Any, length: int) -> np.ndarray:
    """Floats for numbers and objects for all else, so that joining columns converts nothing."""
    if np.ndim(values) == 0:
        return np.full(length, values)
    return np.asarray(values, float) if values.dtype.kind == "f" else np.asarray(values.astype(object))


def estimate(table: Table, summary: CellSummary, j: int) -> Any:
    """The best guesses for field j."""
    field, span = table.fields[j], table.span(j)
    integer = is_integer_dtype(table.frame.dtypes.iloc[field.position])
    if field.levels is None and table.grouped and not field.whole:
        return table.decode(j, summary.mean[span], 1e-12)  # a cluster's known value, less rounding error
    if field.levels is None:
        return field.units.restore(field.numbers(summary.mean[span], rounded=integer))
    if field.averaged and not integer:
        low, high = np.asarray(field.levels, float)
        return low + (high - low) * summary.mean[span]
    return field.decode(summary.mode[span])


def _measures(table: Table, summary: CellSummary, j: int) -> dict[str, Any]:
    field, span = table.fields[j], table.span(j)
    found = {"estimate": estimate(table, summary, j), "probability": summary.probability[span]}
    if field.levels is None:
        found["sd"] = field.units.restore_spread(summary.sd[span] * field.scale)
    elif field.averaged:
        found["sd"] = summary.sd[span] * np.ptp(np.asarray(field.levels, float))
    else:
        return found
    # The intervals come from single-precision draws; at that precision a repeated value is recognised.
    for end in ("lower", "upper"):
        found[end] = table.decode(j, getattr(summary, end)[span].astype(np.float32))
    return {name: np.asarray(x, float) if x.dtype.kind in "iu" else x for name, x in found.items()}
