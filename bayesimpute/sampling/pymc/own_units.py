"""Coded columns as the numbers that users write their own models in."""

from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pandas.api import types

from bayesimpute.table import Table


def in_own_units(table: Table, j: int, coded: Any) -> Any:
    """A tensor of field j's coded values in the data's units, or as its `level_numbers`."""
    field = table.fields[j]
    if field.levels is None:
        return coded * field.scale + field.center
    return pt.as_tensor(level_numbers(field.levels, table.frame[field.name].dtype))[coded.astype("int64")]


def observed_in_own_units(table: Table, j: int) -> np.ndarray:
    """The same for field j's observed values, with no rounding error."""
    field, seen = table.fields[j], ~np.isnan(table.values[j])
    series = table.frame[field.name]
    if field.levels is None:
        return field.units.measure(series[seen])
    return level_numbers(field.levels, series.dtype)[table.values[j, seen].astype(int)]


def level_numbers(levels: pd.Index, dtype: Any) -> np.ndarray:
    """A categorical's codes, numbers as they are, and any other label's position in sorted order."""
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.get_indexer(levels)
    if not types.is_numeric_dtype(levels.infer_objects()):
        return np.arange(len(levels))
    numbers = levels.to_numpy(float)
    return numbers.astype(int) if (numbers == np.rint(numbers)).all() else numbers
