"""Read SPSS, Stata and SAS files, with their labels."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.files import clocks, shapes
from bayesimpute.files.declared import Variable, settle
from bayesimpute.files.extras import require
from bayesimpute.files.hints import Hints, spelt
from bayesimpute.table import codebook
from bayesimpute.table.codebook import Code, Entry
from bayesimpute.table.missing_codes import is_gap_word

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}


def read_labelled(path: Path, encoding: str | None, catalog: Path | None, hints: Hints) -> pd.DataFrame:
    """Read a statistics package's file, with value labels as categories and a codebook in `attrs`."""
    suffix = path.suffix.lower()
    stored, meta = _load(path, encoding, catalog)
    known = shapes.parse("".join(meta.notes or ()))
    forms = {name: form or "" for name, form in meta.original_variable_types.items()}
    variables = {}
    for name, column in stored.items():
        labels = dict(meta.variable_value_labels.get(name, {}))
        # Our note has the labels that the format cut short or could not hold.
        noted = known.get(name, {}).get("labels", ())
        labels |= {code: label for code, label in noted if label.startswith(labels.get(code, ""))}
        timed = name not in hints.text and clocks.to_times(pd.Series([0.0]), forms[name], suffix) is not None
        variables[name] = _variable(column, labels, timed, meta)
    columns, book = {}, {}
    for name, (variable, kept) in settle(variables, hints).items():
        column, labels, codes = without_codes(variable.values, hints), variable.labels, {}
        numeric = column.dtype.kind in "iuf"
        if not numeric and "" not in labels:
            column = _blanks_as_gaps(column)
        times = clocks.to_times(column, forms[name], suffix) if numeric and name not in hints.text else None
        if times is not None:
            column, labels = times, {}
        elif name not in hints.text and (codes := _level_codes(column, labels)):
            ordered = meta.variable_measure.get(name) == "ordinal" and not kept and _have_order(codes)
            levels = pd.Categorical(column, list(codes.values()), ordered).rename_categories(list(codes))
            column = pd.Series(levels, name=name)
        columns[name] = without_codes(column, hints) if codes else column
        label = meta.column_names_to_labels.get(name)
        label = label if label and label != name else ""
        unit = forms[name] if times is not None and suffix == ".dta" else ""
        book[name] = Entry(label, labels if numeric or codes else {}, codes, kept, unit)
    frame = pd.DataFrame(columns)
    codebook.attach(frame, book)
    return shapes.restore(frame, {name: shape for name, shape in known.items() if name not in hints.text})


def _load(path: Path, encoding: str | None, catalog: Path | None) -> tuple[pd.DataFrame, Any]:
    readstat = require("pyreadstat", "Reading SPSS, Stata and SAS files")
    suffix = path.suffix.lower()
    # pyreadstat knows only some formats of dates, and turns durations into times of day.
    options: dict[str, Any] = {"disable_datetime_conversion": True}
    if encoding and suffix != ".por":
        options["encoding"] = encoding
    if suffix not in (".por", ".xpt"):
        options["user_missing"] = True
    try:
        frame, meta = getattr(readstat, READERS[suffix])(str(path), **options)
        if catalog is not None:
            formats = readstat.read_sas7bcat(str(catalog))[1].value_labels
            meta.variable_value_labels = {
                name: formats.get(form) or formats.get(re.sub(r"\d*\.\d*$", "", form), {})
                for name, form in meta.variable_to_label.items()
            }
    except (readstat.ReadstatError, readstat.PyreadstatError) as error:
        raise ValueError(f"it is damaged or not a {path.suffix} file ({error}).") from None
    except UnicodeDecodeError:
        raise ValueError(
            "its text is not in the encoding it states. Name it, as in encoding='cp1252'."
        ) from None
    if suffix == ".xpt":
        _restore_letters(frame, meta, path)
    return frame, meta


def _restore_letters(frame: pd.DataFrame, meta: Any, path: Path) -> None:
    """A transport file has the letter of .A to .Z in a number's first byte, which pyreadstat passes over."""
    content = path.read_bytes()
    start = content.find(b"HEADER RECORD*******OBS") + 80
    edges = np.cumsum([0, *(meta.variable_storage_width[name] for name in frame.columns)])
    rows = np.frombuffer(content, np.uint8, len(frame) * edges[-1], start).reshape(len(frame), edges[-1])
    for name, edge in zip(frame.columns, edges, strict=False):
        tagged = frame[name].isna() & (rows[:, edge] >= ord("A"))
        if frame[name].dtype.kind == "f" and tagged.any():
            letters = pd.Series(rows[:, edge]).map(chr).astype(object)
            frame[name] = frame[name].astype(object).mask(tagged, letters)


def _variable(column: pd.Series, labels: dict[Any, str], timed: bool, meta: Any) -> Variable:
    """Set apart the cells that the file declares missing."""
    text = meta.readstat_variable_types[column.name] == "string"
    if not text:
        labels = {_code(code): label for code, label in labels.items() if code == code}
    if not text and column.dtype.kind not in "iuf":
        numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
        letters = column[numbers.isna() & column.notna()]
        if len(letters):
            return Variable(numbers, letters.astype(object).map(_code), labels, True)
        column = numbers
    # A label on a date says that it is no date.
    absent = column.isin(list(labels) if timed else [])
    for span in meta.missing_ranges.get(column.name, ()):
        absent |= column == span["lo"] if text else column.between(span["lo"], span["hi"])
    if text:
        absent &= column != ""
    codes = column[absent].astype(object)
    return Variable(column.mask(absent), codes if text else codes.map(_code).astype(object), labels, False)


def _code(code: Any) -> Code:
    if isinstance(code, str):
        return f".{code.lower()}"
    return int(code) if float(code).is_integer() else float(code)


def without_codes(column: pd.Series, hints: Hints) -> pd.Series:
    """Turn the user's missing codes into gaps, whether the column holds them as text or as numbers."""
    if not hints.missing or column.name in hints.text or column.dtype.kind in "bmM":
        return column
    codes = [*hints.missing, *pd.to_numeric(pd.Series(hints.missing), errors="coerce").dropna()]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_categories([level for level in column.cat.categories if level in codes])
    if column.dtype.kind in "iuf":
        codes = codes[len(hints.missing) :]
    absent = column.isin(codes)
    if absent.any() and column.dtype.kind in "iu" and column.abs().max() >= 2**53:
        column = column.convert_dtypes()
    return column.mask(absent)


def _blanks_as_gaps(column: pd.Series) -> pd.Series:
    blank = column.astype(object).str.strip() == ""
    # Filling the blanks of a flag, such as "Y" for died, would raise it for everyone.
    return column if column[~blank].nunique() == 1 else column.mask(blank)


def _level_codes(column: pd.Series, labels: dict[Code, str]) -> dict[str, Code]:
    """Each level's code, in their order; nothing if the column is not a set of levels."""
    if not labels:
        return {}
    numeric = column.dtype.kind in "iuf"
    codes = [_code(code) if numeric else code for code in sorted(column.dropna().unique().tolist())]
    if not any(code in labels for code in codes) or (numeric and _is_scale(codes, labels)):
        return {}
    levels = [labels.get(code) or spelt(code) for code in codes]
    counts = Counter(levels)
    return {
        level if counts[level] == 1 else f"{level} ({spelt(code)})": code
        for code, level in zip(codes, levels, strict=True)
    }


def _is_scale(codes: list[Any], labels: dict[Code, str]) -> bool:
    """Whether numbers are meant as numbers: few are named, or only the ends and the middle."""
    unnamed = [code for code in codes if labels.get(code, spelt(code)).strip() in ("", spelt(code))]
    if not unnamed:
        return False
    answers = [code for code in sorted(set(codes) - set(unnamed)) if not is_gap_word(labels[code])]
    named = [code for code in answers if not code < 0 <= unnamed[0]]
    if len(named) <= len(unnamed):
        return True
    low, *inner, high = named
    return low < unnamed[0] and high > unnamed[-1] and inner in ([], [(low + high) / 2])


def _have_order(codes: dict[str, Code]) -> bool:
    """The alphabet does not order H, L and M."""
    text = [code for code in codes.values() if isinstance(code, str)]
    return all(len(code) == 1 for code in text) and all(np.diff([ord(code) for code in text]) == 1)
