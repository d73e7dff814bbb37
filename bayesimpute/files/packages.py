"""Write Stata and SPSS files, within those programs' rules for names and types."""

import io
import re
import struct
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.files import clocks, shapes
from bayesimpute.files.extras import require
from bayesimpute.table import codebook
from bayesimpute.table.codebook import Code, Entry
from bayesimpute.wording import cited

_STATA_WORDS = {
    *("_all", "_b", "_coef", "_cons", "_n", "_N", "_pi", "_pred", "_rc", "_se", "_skip", "byte", "double"),
    *("float", "if", "in", "int", "long", "strL", "using", "with"),
}
_SPSS_WORDS = {"all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with"}
_MOST_LABELS = 1000
_STATA_LARGEST = 2_147_483_620


def plain_values(column: pd.Series) -> pd.Series:
    """Return a column with categories, Python objects and Arrow times as the ordinary dtype of its values."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "mM":
        return column.array.__arrow_array__().to_pandas().set_axis(column.index).rename(column.name)
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        values = column.astype(object)
        if pd.api.types.infer_dtype(values) == "integer":  # by way of floats, they would lose digits
            whole = pd.array(values.where(column.notna(), None).tolist())
            return pd.Series(whole, column.index, name=column.name)
        return values.convert_dtypes()
    return column


class Stored(NamedTuple):
    """A column as numbers, dates, durations or text, with its value labels."""

    values: pd.Series
    labels: dict[Code, str]
    shape: dict[str, Any]


def _stored(column: pd.Series, entry: Entry, cases: int, longest_label: int, text_codes: bool) -> Stored:
    values = plain_values(column)
    shape = shapes.shape_of(column)
    if values.dtype.kind == "M" and values.dt.tz is not None:
        values = values.dt.tz_convert(None)
    if values.dtype.kind in "mM":
        return Stored(values, {}, {})
    if values.dtype.kind in "iu" and ((values > 2**53) | (values < -(2**53))).any():
        return Stored(_as_text(values), {}, shape or {"type": "integer"})
    if values.dtype.kind in "biuf":
        numbers = pd.Series(values.to_numpy(float, na_value=np.nan))
        return Stored(numbers, {} if entry.codes else entry.labels, shape)
    text = _as_text(column)
    levels = shape.get("levels") or sorted(text[column.notna()].unique(), key=lambda v: (v.casefold(), v))
    # Both programs impute and model only numeric variables. Identifiers and free text stay text.
    if not shape and not entry.codes and _are_identifiers(levels, column[:cases].count(), cases):
        return Stored(text, {}, {})
    codes, labels = _codes(levels, shape.get("ordered", False), entry, text_codes)
    if any(len(labels.get(code, "").encode()) > longest_label for code in codes.values()):
        if not entry.codes:
            return Stored(text, {}, shape)
        shape = shape | {"labels": list(labels.items())}
    coded = text.map(codes).where(column.notna())
    worded = any(isinstance(code, str) for code in codes.values())
    return Stored(coded.fillna("").astype(object) if worded else coded.astype(float), labels, shape)


def _as_text(column: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(column)
    return pd.Series(np.array([*map(str, distinct), ""], object)[codes], dtype=object)


def _are_identifiers(levels: list[str], observed: int, cases: int) -> bool:
    distinct = len(levels) == cases or len(levels) == observed >= 10
    numbered = all(level.isdecimal() for level in levels) and max(map(len, levels), default=0) > 2
    return distinct or numbered or len(levels) > _MOST_LABELS


def _codes(
    levels: list[str], ordered: bool, entry: Entry, text_codes: bool
) -> tuple[dict[str, Code], dict[Code, str]]:
    """The source file's codes and labels, if the format can hold them and they still show the order."""
    if entry.codes and all(level in entry.codes for level in levels):
        codes: list[Any] = [entry.codes[level] for level in levels]
        if (text_codes or not isinstance(codes[0], str)) and (not ordered or codes == sorted(codes)):
            return entry.codes, entry.labels
    # Both programs take 0 and 1 for no and yes.
    fresh: dict[str, Code] = {level: k for k, level in enumerate(levels, len(levels) != 2)}
    return fresh, {code: level for level, code in fresh.items()}


def _legal_names(names: list[str], length: int, reserved: set[str], start: str) -> list[str]:
    def tidy(name: str) -> str:
        name = name if re.fullmatch(r"\w+", name) else re.sub(r"\W+", "_", name).strip("_")
        name = name if re.match(start, name) and not {name, name.lower()} & reserved else f"v_{name}"
        return _cut(name, length)

    legal: dict[str, str] = {}
    used: set[str] = set()
    # Names that are legal already go first, so that none of them loses out to a repaired one.
    for name in sorted(names, key=lambda name: tidy(name) != name):
        new, count = tidy(name), 1
        while new.lower() in used:
            count += 1
            new = f"{_cut(tidy(name), length - 6)}_{count}"
        legal[name] = new
        used.add(new.lower())
    if changed := [f"{name} -> {new}" for name, new in legal.items() if name != new]:
        warnings.warn(
            f"Some column names are not allowed in this format and were changed: {cited(changed, 10)}. "
            "A column with no variable label has its full name as one.",
            stacklevel=5,
        )
    return [legal[name] for name in names]


def _entry(original: pd.DataFrame, old: str, name: str) -> Entry:
    """A column's description. If its name was changed, the old one serves as its label."""
    entry = codebook.entry(original, old) if old in original else Entry()
    return replace(entry, label=old) if name != old and not entry.label else entry


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def write_stata(stack: pd.DataFrame, original: pd.DataFrame, path: Path) -> None:
    """Write a Stata 14 file."""
    names = _legal_names(list(stack.columns), 32, _STATA_WORDS, r"[^\W\d]")
    columns, labels, captions, formats, known = {}, {}, {}, {}, {}
    for old, name in zip(stack, names, strict=True):
        entry = _entry(original, old, name)
        values, given, shape = _stored(stack[old], entry, len(original), longest_label=1000, text_codes=False)
        if values.dtype.kind == "M":
            observed = plain_values(original[old]) if old in original else values
            values, formats[name] = clocks.to_stata(values, observed, entry.unit)
        elif values.dtype.kind == "m" and clocks.is_stata_clock(entry.unit):
            values, formats[name] = values / pd.Timedelta(1, "ms"), entry.unit
        elif values.dtype.kind == "m":
            values, shape = values.dt.total_seconds(), {"type": "seconds"}
        held = {key: text for code, text in given.items() if (key := _stata_code(code)) is not None}
        if len(held) < len(given):
            shape = shape | {"labels": [pair for pair in given.items() if not isinstance(pair[0], str)]}
            warnings.warn(
                f"Stata labels only whole numbers of up to nine digits. The other codes of {name!r} are "
                "written unchanged, with their labels in the file's notes.",
                stacklevel=4,
            )
        columns[name], captions[name] = values, entry.label[:80]
        if held:
            labels[name] = held
        if shape:
            known[name] = shape
    frame = pd.DataFrame(columns).astype(dict.fromkeys(names[:2], "int32"))
    content = io.BytesIO()
    frame.to_stata(
        content, write_index=False, version=118, byteorder="<", value_labels=labels, variable_labels=captions
    )
    forms = {j: formats[name] for j, name in enumerate(names) if name in formats}
    _finish_stata(content.getbuffer(), forms, shapes.pieces(known, 8000), path)


def _stata_code(code: Code) -> int | None:
    """The number under which Stata keeps a code's label. Those of .a to .z follow the largest integer."""
    if isinstance(code, str):
        return _STATA_LARGEST + 2 + ord(code[1]) - ord("a") if re.fullmatch(r"\.[a-z]", code) else None
    return int(code) if code % 1 == 0 and abs(code) <= _STATA_LARGEST else None


def _finish_stata(content: memoryview, formats: dict[int, str], notes: list[str], path: Path) -> None:
    """Add what pandas cannot write, by format 118's map of 14 offsets: display formats, and notes."""
    at = bytes(content[:1000]).index(b"<map>") + len("<map>")
    offsets = np.frombuffer(content, "<u8", 14, at)
    for j, form in formats.items():
        struct.pack_into("57s", content, int(offsets[5]) + len("<formats>") + 57 * j, form.encode())
    added = b""
    for number, note in enumerate([str(len(notes)), *notes] if notes else []):
        body = struct.pack("129s129s", b"_dta", b"note%d" % number) + note.encode() + b"\0"
        added += b"<ch>" + struct.pack("<I", len(body)) + body + b"</ch>"
    split = int(offsets[8]) + len("<characteristics>")
    offsets[9:] += len(added)
    with path.open("wb") as file:
        file.writelines([content[:split], added, content[split:]])


def write_spss(stack: pd.DataFrame, original: pd.DataFrame, path: Path) -> None:
    """Write an SPSS system file."""
    readstat = require("pyreadstat", "Writing an SPSS file")
    names = _legal_names(list(stack.columns), 64, _SPSS_WORDS, r"[^\W\d_]")
    columns, labels, captions, formats, measures, known = {}, {}, {}, {}, {}, {}
    for old, name in zip(stack, names, strict=True):
        entry = _entry(original, old, name)
        values, given, shape = _stored(stack[old], entry, len(original), longest_label=120, text_codes=True)
        seen = values.dropna()
        # pyreadstat writes wrong dates for some of pandas' time units, so it gets SPSS's own seconds.
        if values.dtype.kind == "M":
            values = (values.to_numpy("datetime64[us]") - clocks.SPSS_EPOCH) / np.timedelta64(1, "s")
            formats[name] = "DATE11" if (seen == seen.dt.normalize()).all() else "DATETIME20"
        elif values.dtype.kind == "m":
            values, formats[name] = values.dt.total_seconds(), "TIME12"
        elif values.dtype.kind == "f" and (seen % 1 == 0).all():
            formats[name] = "F12.0" if (seen.abs() < 1e11).all() else "F18.0"
        text = values.dtype == object
        held = {code: _cut(label, 120) for code, label in given.items() if isinstance(code, str) == text}
        levelled = text or shape or entry.codes or (held and not entry.labels) or stack[old].dtype.kind == "b"
        measures[name] = "ordinal" if shape.get("ordered") else "nominal" if levelled else "scale"
        columns[name], captions[name] = values, _cut(entry.label, 255) or None
        if held:
            labels[name] = held
        if shape:
            known[name] = shape
    readstat.write_sav(
        pd.DataFrame(columns),
        str(path),
        column_labels=captions,
        note=shapes.pieces(known, 80) or None,
        variable_value_labels=labels,
        variable_measure={**measures, names[0]: "nominal"},
        variable_format=formats,
    )
