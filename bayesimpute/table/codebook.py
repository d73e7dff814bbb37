"""What a statistics file said about its columns: codes, value labels and variable labels.

It travels in ``frame.attrs``. pandas copies that deeply on every operation and writes it to Parquet as JSON,
so it is held as one string of JSON. The user may since have changed the columns, so every question is
answered by comparing the entry with the column as it now is.
"""

import json
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

KEY = "codebook"
Code = int | float | str
_CORRECTED = 0.02  # the share of cells that may change without the column counting as recoded


@dataclass(frozen=True)
class Entry:
    """One column's description."""

    label: str = ""
    labels: dict[Code, str] = field(default_factory=dict)  # by code, whether or not any row holds it
    codes: dict[str, Code] = field(default_factory=dict)  # by level; empty if the column stayed numeric
    real: list[Code] = field(default_factory=list)  # declared missing in the file, but kept by the user
    unit: str = ""  # Stata's format for a date, such as "%tm" for months
    mark: list[int] = field(default_factory=list)  # tells whether labelled numbers are still those read


def attach(frame: pd.DataFrame, book: Mapping[Any, Entry]) -> None:
    """Make `book` the codebook of `frame`, whose columns it describes as they now are."""
    stored = {}
    for name, entry in book.items():
        if entry.labels and not entry.codes and frame[name].dtype.kind in "iuf":
            entry = replace(entry, mark=_mark(frame[name], entry))
        # Pairs, as the keys of JSON are always text.
        parts = {k: list(v.items()) if isinstance(v, dict) else v for k, v in vars(entry).items() if v}
        if parts:
            stored[str(name)] = parts
    frame.attrs.pop(KEY, None)
    if stored:
        frame.attrs[KEY] = json.dumps(stored)


def labelled_numbers(frame: pd.DataFrame, name: Hashable) -> dict[Code, str]:
    """The label of each labelled number in a column that stayed numeric, such as the ends of a scale."""
    found = entry(frame, name)
    return {} if found.codes else {code: found.labels[code] for code in _numbers(found)}


def entries(frame: pd.DataFrame) -> dict[Hashable, Entry]:
    """The `entry` of each column that has one."""
    return {name: found for name in frame.columns if (found := entry(frame, name)) != Entry()}


def entry(frame: pd.DataFrame, name: Hashable) -> Entry:
    """As much of a column's description as is still true."""
    text = frame.attrs.get(KEY)
    if not isinstance(text, str) or not (book := _parsed(text)):
        return Entry()
    column = frame[name]
    if (found := book.get(str(name))) is None:
        return _before_renaming(column, [book[key] for key in book.keys() - set(frame.columns.tolist())])
    if found.codes and (levels := _levels(column)) and (current := _for_levels(found, levels)):
        return current
    if found.mark and _same_numbers(column, found):
        return found
    return Entry(found.label, unit=found.unit)


@lru_cache(maxsize=4)
def _parsed(text: str) -> dict[str, Entry]:
    try:
        return {
            name: Entry(**parts | {key: dict(parts.get(key, ())) for key in ("labels", "codes")})
            for name, parts in json.loads(text).items()
        }
    except (ValueError, TypeError, AttributeError):  # some other program's "codebook"
        return {}


def _levels(column: pd.Series) -> list[Any]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.categories.tolist()
    return column.dropna().unique().tolist() if pd.api.types.infer_dtype(column) == "string" else []


def _for_levels(entry: Entry, levels: list[Any]) -> Entry | None:
    """The entry for these levels. Added ones get the next codes; if any was renamed, no code is trusted."""
    known: dict[str, Code] = {entry.labels[code]: code for code in _numbers(entry)} | entry.codes
    labels = dict(entry.labels)
    if added := [level for level in levels if level not in known]:
        taken = [*_numbers(entry), *entry.codes.values()]
        if not entry.codes.keys() <= set(levels) or any(isinstance(code, str) for code in taken):
            return None
        for code, level in enumerate(added, int(max(taken)) + 1):
            known[level], labels[code] = code, str(level)
    return replace(entry, labels=labels, codes={level: known[level] for level in levels})


def _numbers(entry: Entry) -> list[Any]:
    """The labelled codes, without Stata's .a to .z."""
    return sorted(code for code in entry.labels if not isinstance(code, str))


def _before_renaming(column: pd.Series, orphans: list[Entry]) -> Entry:
    """The entry of a column that is gone, if this one has exactly its levels or its numbers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = set(column.cat.categories)
        alike = [old for old in orphans if old.codes and old.codes.keys() == levels]
    else:
        marked = [old for old in orphans if old.mark] if column.dtype.kind in "iuf" else []
        checksum = _mark(column, marked[0])[0] if marked else None
        alike = [old for old in marked if old.mark[0] == checksum]
    if not alike or any((old.codes, old.labels) != (alike[0].codes, alike[0].labels) for old in alike):
        return Entry()
    # Many questions share one set of answers, so the levels do not tell which question this is.
    return replace(alike[0], label="") if alike[0].codes else alike[0]


def _mark(column: pd.Series, entry: Entry) -> list[int]:
    """Checksums of the numbers and of which rows agree, then the counts at and between the labelled ones."""
    numbers = column.to_numpy(float, na_value=np.nan)
    checksums = [zlib.crc32(part.tobytes()) for part in (np.nan_to_num(numbers), pd.factorize(numbers)[0])]
    edges, seen = np.array(_numbers(entry), float), numbers[~np.isnan(numbers)]
    bins = np.searchsorted(edges, seen, "left") + np.searchsorted(edges, seen, "right")
    return [*checksums, *np.bincount(bins, minlength=2 * len(edges) + 1).tolist()]


def _same_numbers(column: pd.Series, entry: Entry) -> bool:
    """Whether rows were at most dropped, added, sorted or corrected, and the scale not reversed or moved."""
    if column.dtype.kind not in "iuf":
        return False
    then, now = np.array(entry.mark), np.array(_mark(column, entry))
    if now[1] == then[1]:
        return bool(now[0] == then[0])
    change = now[2:] - then[2:]
    moved = min(change[change > 0].sum(), -change[change < 0].sum())
    return bool(moved <= _CORRECTED * now[2:].sum())
