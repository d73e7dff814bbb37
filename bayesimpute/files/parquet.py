"""Read and write Parquet."""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bayesimpute.files import shapes
from bayesimpute.table import codebook

_EXACT = 2**53


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a file or folder as it is stored, with calendar dates as datetimes and every digit of integers."""
    frame = pd.read_parquet(path)
    floats = [name for name, dtype in frame.dtypes.items() if dtype == "float64" and isinstance(name, str)]
    if large := [name for name in floats if frame[name].abs().max() >= _EXACT]:
        # pandas makes floats of integers that have gaps.
        for name, column in pd.read_parquet(path, columns=large, dtype_backend="numpy_nullable").items():
            if column.dtype.kind in "iu":
                frame[name] = column.array
    for name in frame.columns[frame.dtypes == "object"]:
        frame[name] = _native(frame[name])
    return shapes.restore(frame, shapes.parse(str(frame.attrs.pop(shapes.MARK, ""))))


def _native(column: pd.Series) -> pd.Series:
    """Give a column of Python objects the pandas dtype that fits them."""
    kind = pd.api.types.infer_dtype(column)
    if kind in ("date", "datetime"):
        return pd.to_datetime(column) if kind == "datetime" else column.astype("datetime64[us]")
    if kind == "time":
        return pd.to_timedelta(column.map(datetime.time.isoformat, na_action="ignore"))
    if kind not in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return column.astype("boolean") if kind == "boolean" else column
    numbers = column.astype(float)
    if kind in ("integer", "decimal") and numbers.abs().max() >= _EXACT:
        whole = [None if pd.isna(cell) else int(cell) for cell in column]
        if all(number is None or number == cell for number, cell in zip(whole, column, strict=True)):
            if numbers.abs().max() < 2**63:
                return pd.Series(pd.array(whole, "Int64"), column.index)
            return pd.Series([number if number is None else str(number) for number in whole], column.index)
    return numbers


def to_arrow(block: pd.DataFrame) -> pa.Table:
    """Convert a table, spelling out any column whose values are of mixed types."""
    for name, column in block.items():
        try:
            pa.array(column, from_pandas=True)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
            block = block.assign(**{str(name): column.astype(object).map(str, na_action="ignore")})
    return pa.Table.from_pandas(block, preserve_index=False)


def write_parquet(blocks: Iterator[pd.DataFrame], original: pd.DataFrame, path: Path) -> None:
    """Write tables one below the other, with the codebook and the levels of `original`."""
    import pyarrow.parquet

    known = shapes.describe(original)
    attrs = {key: text for key, text in original.attrs.items() if key == codebook.KEY}
    if known:
        attrs[shapes.MARK] = "".join(shapes.pieces(known, 2**31))
    worded = shapes.worded(known)

    def converted(block: pd.DataFrame) -> pa.Table:
        text = {name: block[name].astype("category").cat.rename_categories(str) for name in worded}
        return to_arrow(block.assign(**text))

    first = converted(next(blocks))
    schema = first.schema.with_metadata(first.schema.metadata | {b"PANDAS_ATTRS": json.dumps(attrs)})
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        writer.write_table(first)
        for block in blocks:
            writer.write_table(converted(block).cast(schema))
