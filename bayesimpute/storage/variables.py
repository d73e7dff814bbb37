"""Columns and cells as variables that other programs understand, and back again exactly."""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from bayesimpute.sampling.posterior import CellSummary, Posterior
from bayesimpute.storage.coding import values_of
from bayesimpute.storage.container import Group
from bayesimpute.table import Table
from bayesimpute.table.units import Units, family

_TICKS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_INEXACT = (TypeError, ValueError, OverflowError, NotImplementedError)
_BLOCK = 1 << 20  # cells


class Variable(NamedTuple):
    """Stands in the manifest for values that a variable holds, with what it takes to give them back."""

    path: str
    dtype: Any
    units: Units | None = None  # None for an array that is stored as it is
    blank: Any = np.nan  # what marks a gap among objects

    def restore(self, stored: np.ndarray) -> Any:
        text = stored.dtype.kind == "S"
        if self.units is None:
            return np.char.decode(stored, "utf-8") if text else stored.astype(self.dtype, copy=False)
        seen = stored != b"" if text else ~np.isnan(stored)
        known = stored[seen]
        known = pa.array(known).cast("large_string").to_pandas() if text else self.units.restore(known)
        values, places = values_of(pd.Series(known).astype(self.dtype)), np.where(seen, seen.cumsum() - 1, -1)
        if values.dtype == object:
            return np.append(values, [self.blank])[places]
        return pd.api.extensions.take(values, places, allow_fill=True)

    def read(self, file: h5py.File) -> Any:
        held = file[self.path][...]
        return self.restore(held.view(f"S{held.shape[-1]}")[..., 0] if held.dtype.kind == "S" else held)


def publish(group: Group, name: str, dims: Any, values: Any, units: Any = None, **attrs: Any) -> Any:
    """Write values as numbers or text. Return a `Variable` if that holds them exactly, or else the values."""
    if isinstance(values.dtype, np.dtype) and values.dtype.char in "?bBhHiIlLqQfdU" and values.ndim:
        stored = values.view("i1") if values.dtype == bool else values
        stored = np.char.encode(stored, "utf-8", "replace") if values.dtype.kind == "U" else stored
        return Variable(group.add(name, dims, stored, **attrs), values.dtype.str)
    if values.ndim != 1:
        return values
    column = pd.Series(values, dtype=values.dtype, copy=False)
    (stored, units), objects = _plain(column, units), column.dtype == object
    blank = next(iter(column[column.isna()] if objects else ()), np.nan)
    path = group.add(name, dims, stored, **attrs, **_unit_names(units))
    variable = Variable(path, column.dtype, units, blank)
    with suppress(*_INEXACT), warnings.catch_warnings(action="ignore"):
        back = pd.Series(variable.restore(stored), dtype=column.dtype)
        alike = not objects or (stored.dtype.kind == "S" and [*map(type, back)] == [*map(type, column)])
        return variable if alike and back.equals(column) else values
    return values


def _plain(column: pd.Series, units: Units | None) -> tuple[np.ndarray, Units]:
    """Floats with NaN at the gaps or, failing that, text that is empty there."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        stored, units = _plain(pd.Series(column.cat.categories), units)
        return np.append(stored, b"" if stored.dtype.kind == "S" else np.nan)[column.cat.codes], units
    seen = column.notna().to_numpy(bool)
    with suppress(*_INEXACT):
        if family(known := column[seen]) != "label" or pd.api.types.infer_dtype(known) == "boolean":
            numbers, units = np.full(len(column), np.nan), units or Units.of(known)
            numbers[seen] = units.measure(known)
            return numbers, units
    codes, distinct = pd.factorize(column.astype(str).where(seen, ""))
    # Every row is as wide as the longest, so a stray essay is cut short. The manifest then has it whole.
    longest = 255 + 20 * int(np.mean(np.array([*map(len, distinct)], int)[codes])) if len(codes) else 0
    return np.array([text[:longest].encode(errors="replace") for text in distinct], "S")[codes], Units()


def _unit_names(units: Units) -> dict[str, str]:
    """In the CF conventions, where they have a word."""
    if units.tick is None:
        return {} if units.origin is None else {"units": f"periods after {units.origin}"}
    tick = next(word for unit, word in _TICKS.items() if pd.Timedelta(1, unit) == units.tick)
    if units.family == "duration":
        return {"units": tick}
    return {"units": f"{tick} since {units.origin.tz_convert(None) if units.origin.tz else units.origin}"}


def write_table(group: Group, table: Table) -> list[Any]:
    """A variable for each column, with what it takes to put the cells into it."""
    fields, columns = {field.position: field for field in table.fields}, []
    for position, (name, column) in enumerate(table.frame.items()):
        field, missing = fields.get(position), table.spec_of(name).missing or None
        levels, units = (field.levels, None if field.levelled else field.units) if field else (None, None)
        lists = {"levels": levels, "constant": table.constants.get(position), "missing_codes": missing}
        attrs = {key: [*map(_text, own)] for key, own in lists.items() if own is not None}
        short = "row_" if str(name) == "row" else str(name)  # which would label the dimension
        stored = publish(group, short, ["row"], values_of(column), units, long_name=_text(name), **attrs)
        columns.append(stored)
    return columns


def _text(value: Any) -> str:
    return str(value).replace("\0", " ").encode(errors="replace").decode()


def write_cells(group: Group, private: Group, table: Table, posterior: Posterior) -> None:
    """The tables' cells and the summaries, in their columns' units or as level codes.

    Rounding and bounds lose a little of the sampler's numbers, so `private` gets the bits that differ.
    """
    m, n, coding = len(posterior.chosen), table.n_cells, _coding(table)
    positions = np.array([field.position for field in table.fields], "i4").repeat(np.diff(table.starts))
    group.add("row", ["cell"], np.concatenate([[], *table.gap_rows]).astype(int), comment="counts from 0")
    group.add("column", ["cell"], positions, comment="the place of a variable in /table, counting from 0")
    for name, whole in {"imputed": posterior.cells, **posterior.summary._asdict()}.items():
        dims, shape = (["imputation", "cell"], (m, n)) if name == "imputed" else (["cell"], (n,))
        bits = np.dtype(f"u{whole.itemsize}")
        shown, lost = group.create(name, dims, shape, "f8"), private.create(name, dims, shape, bits)
        shown.attrs["coordinates"] = "row column"
        for rows in _blocks(m, n) if name == "imputed" else [slice(0, n)]:
            coded = whole[*posterior.chosen[rows].T] if name == "imputed" else whole
            group.put(shown, rows.start, values := _in_units(table, name, coded))
            private.put(lost, rows.start, _recoded(name, values, coding, bits) ^ coded.view(bits))


def read_cells(file: h5py.File, table: Table, chosen: np.ndarray, others: np.ndarray, shape: Any) -> Any:
    """The cells of a `Posterior` and their summary, given the `others`: the draws that made no table."""
    cells, coding = np.empty(shape, others.dtype), _coding(table)

    def coded(name: str, rows: Any = ...) -> np.ndarray:
        values, lost = file["cells"][name][rows], file["bayesimpute"][name][rows]
        return (_recoded(name, values, coding, lost.dtype) ^ lost).view(f"f{lost.itemsize}")

    cells[unchosen(shape, chosen)] = others
    for rows in _blocks(len(chosen), table.n_cells):
        cells[*chosen[rows].T] = coded("imputed", rows)
    return {"cells": cells, "chosen": chosen, "summary": CellSummary(*map(coded, CellSummary._fields))}


def unchosen(shape: tuple[int, ...], chosen: np.ndarray) -> np.ndarray:
    """A mask [chain, draw] of the draws that made no table."""
    mask = np.ones(shape[:2], bool)
    mask[*chosen.T] = False
    return mask


def _blocks(m: int, cells: int) -> list[slice]:
    step = _BLOCK // (cells or 1) or 1
    return [slice(k, k + step) for k in range(0, m, step)]


def _coding(table: Table) -> np.ndarray:
    pairs = np.reshape([(field.center, field.scale) for field in table.fields], (-1, 2))
    return pairs.T.repeat(np.diff(table.starts), axis=1)


def _in_units(table: Table, name: str, coded: np.ndarray) -> np.ndarray:
    values = coded.astype(float)
    for j in (j for j in table.incomplete if not table.fields[j].levelled):
        field, at = table.fields[j], np.s_[..., table.span(j)]
        if name == "imputed" and field.units.family == "number":
            values[at] = table.decode(j, coded[at])
        elif name == "sd":
            values[at] *= field.scale
        else:
            values[at] = field.numbers(coded[at], rounded=name != "mean")
    return values


def _recoded(name: str, values: np.ndarray, coding: np.ndarray, bits: np.dtype) -> np.ndarray:
    """The bits of values coded again, by arithmetic that every machine rounds alike."""
    coded = (values - (name != "sd") * coding[0]) / coding[1]
    return np.where(np.isnan(coded), np.nan, coded).astype(f"f{bits.itemsize}").view(bits)
