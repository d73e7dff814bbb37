"""Accept a user's table, check it, and write filled cells into a copy of it."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesimpute.table.column import Column

MAX_ROWS, MAX_COLUMNS = 20_000_000, 5_000


class Lazy(Sequence[Any]):
    """The tables `make(item)`, each made when it is asked for, with any lines for their pooled summaries."""

    def __init__(self, make: Callable[..., Any], items: Sequence[Any], cautions: Sequence[str] = ()) -> None:
        self._make, self._items, self.cautions = make, items, cautions

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self._make(item) for item in self._items[k]]
        if not -len(self) <= k < len(self):
            raise IndexError(f"There is no table {k}: they are numbered from 0 to {len(self) - 1}.")
        return self._make(self._items[k])


def is_polars(data: Any) -> bool:
    return type(data).__module__.startswith("polars") and hasattr(data, "to_pandas")


def is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or is_polars(data)


def as_frame(data: Any) -> pd.DataFrame:
    """A checked pandas DataFrame from a pandas or polars one, or from a matrix."""
    if is_polars(data):
        data = _from_polars(data)
    elif isinstance(data, np.ndarray) and data.ndim == 2:
        data = pd.DataFrame(data)
    if not isinstance(data, pd.DataFrame):
        remedy = "Use .to_frame()" if isinstance(data, pd.Series) else "For a file, use bi.read(path)"
        raise TypeError(f"Expected a DataFrame, not {type(data).__name__}. {remedy}.")
    if 0 in data.shape:
        raise ValueError(f"The table has no {'columns' if len(data) else 'rows'}. Pass one that has data.")
    if data.columns.has_duplicates:
        repeated = data.columns[data.columns.duplicated()][0]
        raise ValueError(f"Column {repeated!r} appears more than once. Rename or drop the duplicates.")
    if len(data) > MAX_ROWS:
        raise ValueError(
            f"The table has {len(data):,} rows; the limit is {MAX_ROWS:,}. Fit on a sample and fill the "
            "rest in parts with result.impute_new, or use bayesimpute.scale."
        )
    if data.shape[1] > MAX_COLUMNS:
        raise ValueError(f"The table has {data.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}. Drop some.")
    return data


def _from_polars(data: Any) -> Any:
    """Integers with gaps stay integers: as floats, they would get fills that their column cannot hold."""
    frame = data.to_pandas()
    for name, dtype in getattr(data, "schema", {}).items():
        if dtype.is_integer() and data[name].null_count():
            frame[name] = data[name].to_pandas(use_pyarrow_extension_array=True).astype(str(dtype))
    return frame


def own_copy(data: Any) -> pd.DataFrame:
    """A checked table that later changes to `data` cannot reach. Pandas 3 copies only on a write."""
    return as_frame(data).copy(deep=pd.__version__.startswith("2."))


def require_columns(names: Iterable[Hashable], known: pd.Index, where: str) -> None:
    """Raise a ValueError, with a likely spelling, for a name that is not a column."""
    for name in names:
        if name not in known:
            close = get_close_matches(str(name), [str(column) for column in known], n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The columns are {list(known[:20])}."
            raise ValueError(f"{where} names {name!r}, which is not a column of the table. {remedy}")


def refuse_misspelt(absent: Iterable[Hashable], unknown: Iterable[Hashable]) -> None:
    """Raise if a column that new rows lack seems to be there under another spelling."""
    spellings = {re.sub(r"[\W_]", "", str(name).lower()): name for name in unknown}
    for name in absent:
        if close := get_close_matches(re.sub(r"[\W_]", "", str(name).lower()), spellings, n=1, cutoff=0.9):
            raise ValueError(
                f"The new rows lack the column {name!r}, but have {spellings[close[0]]!r}. Rename that "
                f"if it is the same, or add {name!r} filled with NaN."
            )


def checked_specs(frame: pd.DataFrame, columns: Mapping[Any, Column] | None) -> dict[Hashable, Column]:
    specs = dict(columns or {})
    require_columns(specs, frame.columns, "columns=")
    for name, spec in specs.items():
        if not isinstance(spec, Column):
            raise TypeError(f"columns[{name!r}] must be a bi.Column(...), not {spec!r}.")
        require_columns(spec.predictors or (), frame.columns, f"predictors= of column {name!r}")
    return specs


def gaps(series: pd.Series, spec: Column) -> np.ndarray:
    """Which cells are missing, by pandas' own markers or by the declared codes."""
    absent = series.isna().to_numpy()
    if series.dtype.kind == "f" and not isinstance(series.dtype, np.dtype):
        absent = np.isnan(series.to_numpy(float, na_value=np.nan))  # nullable floats can also hold NaN
    return absent | holds(series, spec.missing) if spec.missing else absent


def holds(series: pd.Series, values: Iterable[Any]) -> np.ndarray:
    """Which cells have one of the values, as a user would write them."""
    codes = pd.Series(list(values))
    if series.dtype.kind in "fM" and codes.dtype.kind in ("fi" if series.dtype.kind == "f" else "O"):
        codes = codes.astype(series.dtype)  # 99.9 as float32, or a date given as text
    return series.isin(codes).to_numpy(bool)


def empty_text(series: pd.Series) -> list[str]:
    """The column's values that are text with nothing in it."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        values = series.cat.remove_unused_categories().cat.categories
    elif series.dtype.kind in "OU" and types.infer_dtype(series) in ("string", "mixed-integer", "mixed"):
        values = series.to_numpy() if series.dtype == object else series.dropna().unique()
    else:
        return []
    return sorted({value for value in values.tolist() if isinstance(value, str) and not value.strip()})


def fill_blanks(frame: pd.DataFrame, specs: Mapping[Hashable, Column]) -> None:
    """Give the empty cells of each column that has a `blank` that value."""
    for name, spec in specs.items():
        if spec.blank is None or name not in frame.columns:
            continue
        series = frame[name]
        empty = gaps(series, Column(missing=empty_text(series)))
        if empty.all():
            frame[name] = pd.Series([spec.blank] * len(series), index=series.index)
            continue
        if isinstance(series.dtype, pd.CategoricalDtype) and spec.blank not in series.cat.categories:
            series = series.cat.set_categories([spec.blank, *series.cat.categories])
        if isinstance(spec.blank, str) != isinstance(series[~empty].iloc[0], str):
            raise ValueError(
                f"Column {name!r} cannot hold blank={spec.blank!r}. Use a value of its own type."
            )
        frame[name] = series.mask(empty, spec.blank)


def filled(series: pd.Series, rows: np.ndarray, values: Any) -> pd.Series:
    """A copy of `series`, of the same dtype, with `values` at the positions `rows`."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiubO":
        array = series.to_numpy(copy=True)
        array[rows] = np.asarray(values, dtype=dtype)
    elif isinstance(dtype, pd.CategoricalDtype):
        codes = series.array.codes.copy()
        codes[rows] = pd.Categorical(values, dtype=dtype).codes
        array = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
    else:
        if types.is_integer_dtype(dtype):
            values = np.asarray(values).astype(getattr(dtype, "numpy_dtype", np.int64))
        # Not every extension array can be assigned to, but all can be joined and indexed.
        joined = pd.concat([series, pd.Series(values).astype(dtype)], ignore_index=True).array
        order = np.arange(len(series))
        order[rows] = len(series) + np.arange(len(rows))
        array = joined.take(order)
    return pd.Series(array, index=series.index, dtype=dtype, copy=False)


def to_polars(source: Any, completed: pd.DataFrame, changed: Iterable[Hashable]) -> Any:
    """The polars table `source` with the gaps of the `changed` columns taken from `completed`."""
    import polars as pl

    def restored(name: Any) -> pl.Series:
        column = pl.Series(pl.from_pandas(completed[name])).alias(name)
        dtype = source.schema.get(name, pl.Null)
        # New rows may have come in a dtype that cannot hold their fills.
        widened = dtype == pl.Null or (dtype.is_integer() and column.dtype.is_float())
        return column if widened else column.cast(dtype)

    return source.with_columns(map(restored, changed))
