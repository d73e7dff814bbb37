"""Describe values and DataFrames as JSON plus plain arrays, and build them again without running code.

A JSON list is always ``[tag, *parts]``, and the tag picks one of the fixed builders in `_BUILDERS`.
"""

import dataclasses
import datetime
import decimal
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_PLAIN = (type(None), bool, int, float, str)


class Encoder:
    """Turns values into JSON, and gathers their arrays. `records` are the classes that may be stored."""

    def __init__(self, records: Mapping[str, type]) -> None:
        self.names = {record: name for name, record in records.items()}
        self.arrays: list[np.ndarray] = []

    def __call__(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        tag, *parts = self._take_apart(value)
        return [tag, *map(self, parts)]

    def _take_apart(self, value: Any) -> tuple[Any, ...]:
        if type(value) in self.names:
            return "record", self.names[type(value)], fields_of(value)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            return _labelled(value)
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return _extension(value)
        if isinstance(value, Mapping):
            return "dict", *(part for item in value.items() for part in item)
        for container in (list, tuple, set, frozenset):
            if isinstance(value, container):
                return container.__name__, *value
        return _scalar(value)

    def _array(self, array: np.ndarray) -> tuple[Any, ...]:
        if array.dtype.kind in "OUST":
            return "objects", array.dtype.str, array.shape, *array.ravel().tolist()
        if array.dtype.kind not in "biufcmM":
            raise TypeError(f"an array of {array.dtype} cannot be saved")
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).ravel()
        known = flat.dtype.kind in "iu" or flat.dtype in ("float32", "float64")
        self.arrays.append(flat if known else flat.view(np.uint8))
        return "array", len(self.arrays) - 1, flat.dtype.str, array.shape


def fields_of(record: Any) -> dict[str, Any]:
    """The arguments from which a dataclass or named tuple can be made again."""
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.init}
    return record._asdict()


def values_of(labelled: pd.Series | pd.Index) -> Any:
    return labelled.to_numpy() if isinstance(labelled.dtype, np.dtype) else labelled.array


def _labelled(value: pd.DataFrame | pd.Series | pd.Index) -> tuple[Any, ...]:
    if isinstance(value, pd.DataFrame):
        return "frame", value.index, value.columns, *(values_of(column) for _, column in value.items())
    if isinstance(value, pd.Series):
        return "series", values_of(value), value.index, value.name
    if isinstance(value, pd.RangeIndex):
        return "range", value.start, value.stop, value.step, value.name
    if isinstance(value, pd.MultiIndex):
        return "levels", list(value.levels), list(value.codes), list(value.names)
    step = value.freqstr if isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    return "index", values_of(value), value.name, step


def _extension(array: Any) -> tuple[Any, ...]:
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "categorical", array.codes, dtype.categories, bool(dtype.ordered)
    if isinstance(dtype, pd.SparseDtype):
        return "sparse", array.to_dense(), dtype.fill_value
    if isinstance(dtype, pd.StringDtype):
        stored = pa.table({"values": pa.array(array, pa.large_string())})
        return "text", _to_bytes(stored), dtype.storage, dtype.na_value is pd.NA
    if isinstance(dtype, pd.ArrowDtype):
        return "arrow", _to_bytes(pa.table({"values": array.__arrow_array__()}))
    if not type(array).__module__.startswith("pandas."):
        raise TypeError(f"a column of dtype {dtype} cannot be saved")
    return "pandas", _to_bytes(pa.Table.from_pandas(pd.DataFrame({"values": array}), preserve_index=False))


def _to_bytes(table: pa.Table) -> np.ndarray:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _from_bytes(stream: np.ndarray) -> pa.Table:
    table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
    table.validate(full=True)
    return table


def _scalar(value: Any) -> tuple[Any, ...]:
    if value is pd.NA or value is pd.NaT:
        return (str(value),)
    if isinstance(value, np.generic):
        inline = value.dtype.kind in "biufUS" and value.dtype != np.longdouble
        return ("numpy", value.dtype.str, value.item()) if inline else ("first", np.array([value]))
    if isinstance(value, pd.Timestamp | pd.Timedelta | pd.Period):
        return "first", pd.Index([value])
    if isinstance(value, pd.Interval):
        return "interval", value.left, value.right, value.closed
    if isinstance(value, np.dtype | pd.api.extensions.ExtensionDtype):
        return "dtype", values_of(pd.Series([], dtype=value))
    if isinstance(value, datetime.timedelta):
        return "timedelta", value.days, value.seconds, value.microseconds
    if type(value) in (datetime.datetime, datetime.date, datetime.time):
        return type(value).__name__, value.isoformat()
    if type(value) in (decimal.Decimal, uuid.UUID, complex):
        return type(value).__name__, str(value)
    if isinstance(value, bytes):
        return "bytes", value.hex()
    raise TypeError(f"a value of type {type(value).__name__} cannot be saved")


def _objects(dtype: str, shape: tuple[int, ...], *items: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items)).astype(dtype, copy=False).reshape(shape)


def frame_of(index: pd.Index, columns: pd.Index, *arrays: Any) -> pd.DataFrame:
    frame = pd.DataFrame(
        {j: pd.Series(array, dtype=array.dtype) for j, array in enumerate(arrays)}, index=range(len(index))
    )
    frame.index, frame.columns = index, columns
    return frame


def _index(values: Any, name: Any, step: str | None) -> pd.Index:
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    # A business calendar's holidays are not in the name of its frequency, so that step may not fit.
    fits = step and len(index) and not step.lstrip("0123456789").startswith("C")
    return type(index)(index, freq=step) if fits else index


def _text(stream: np.ndarray, storage: Any, with_na: bool) -> Any:
    values = _from_bytes(stream)["values"]
    if not with_na and pd.__version__.startswith("2.2."):  # it lacks the dtype of pandas 3's text
        return values.to_pandas().fillna(np.nan).to_numpy(object)
    return (pd.StringDtype(storage) if with_na else pd.StringDtype(storage, np.nan)).__from_arrow__(values)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "objects": _objects,
    "frame": frame_of,
    "series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "index": _index,
    "categorical": lambda codes, levels, ordered: pd.Categorical.from_codes(codes, levels, ordered),
    "sparse": lambda values, fill: pd.arrays.SparseArray(values, fill_value=fill),
    "text": _text,
    "arrow": lambda stream: pd.arrays.ArrowExtensionArray(_from_bytes(stream)["values"]),
    "pandas": lambda stream: _from_bytes(stream).to_pandas()["values"].array.copy(),
    "<NA>": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "numpy": lambda dtype, item: np.dtype(dtype).type(item),
    "first": lambda values: values[0],
    "interval": pd.Interval,
    "dtype": lambda empty: empty.dtype,
    "timedelta": datetime.timedelta,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": decimal.Decimal,
    "UUID": uuid.UUID,
    "complex": complex,
    "bytes": bytes.fromhex,
}


def decode(described: Any, arrays: list[np.ndarray], records: Mapping[str, Any]) -> Any:
    """Build the value that an `Encoder` described."""

    def array(number: int, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        return arrays[number].view(dtype).reshape(shape)

    builders: dict[str, Callable[..., Any]] = {**_BUILDERS, "array": array}
    builders["record"] = lambda name, fields: records[name](**fields)

    def build(node: Any) -> Any:
        return builders[node[0]](*map(build, node[1:])) if isinstance(node, list) else node

    return build(described)
