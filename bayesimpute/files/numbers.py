"""Read numbers as people and locales spell them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesimpute.files.hints import Hints

# Beyond this many distinct values, a column is a measurement and not a set of levels.
MANY = 12
_EXACT = 2**53
_OPTIONS = re.compile(r"(0|[1-9][0-9]{0,3})((, ?| )(0|[1-9][0-9]{0,3}))*")


def _pattern(decimal: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _fits(values: pd.Series, mark: str) -> np.ndarray:
    return values.str.fullmatch(_PATTERNS[mark]).to_numpy(bool)


def marks_shown(columns: list[pa.Array]) -> set[str]:
    """The decimal marks that some column of numbers proves, by a value that allows no other reading."""
    shown = set()
    for column in columns:
        values = column.drop_null()
        point, comma = (
            pc.match_substring_regex(values, f"^{p}$").to_numpy(False) for p in _PATTERNS.values()
        )
        if comma.sum() > point.sum() and _may_be_answers(values.unique().to_pylist(), False):
            continue
        if point.sum() != comma.sum() and max(point.mean(), comma.mean()) > 0.9:
            shown.add("." if point.sum() > comma.sum() else ",")
    return shown


def _may_be_answers(values: list[str], comma_usual: bool) -> bool:
    """Whether distinct values such as 1, 3 and 1,3 may each list the options that somebody ticked."""
    if not all(map(_OPTIONS.fullmatch, values)):
        return False
    ticked = [[int(part) for part in re.split("[, ]+", value)] for value in values]
    lists = [options for options in ticked if len(options) > 1]
    if not lists or any(len(set(options)) < len(options) for options in lists):
        return False
    later = {option for options in lists for option in options[1:]}
    alone = {options[0] for options in ticked if len(options) == 1}
    familiar = 2 * len(later & alone) >= len(later) and bool(alone)
    rising = all(options == sorted(options) for options in lists) and max(later) < 100
    # Among decimals, 1,2 would be written 1,20 beside 1,10.
    uneven = min(later) < 10 and any(option % 10 == 0 for option in later if option)
    if comma_usual:
        menu = rising and len(lists) > 5 and max(later) <= 20 and min(map(min, ticked)) == 1
        return (rising and uneven) or (later != {5} and (familiar or menu))
    return familiar or rising


def are_answers(name: str, values: pd.Series, comma_usual: bool, hints: Hints) -> bool:
    """Whether the cells list several answers; an error if they could as well be numbers."""
    if not all(map(_OPTIONS.fullmatch, values[:50])) or not _may_be_answers(values.tolist(), comma_usual):
        return False
    marks = [mark for mark in hints.decimal or ",." if _fits(values, mark).all()]
    if marks and not hints.decimal:
        raise ValueError(
            f"column {name!r} has values like {values[values.str.contains('[, ]')].iloc[0]!r}, which may be "
            f"several answers or one number. Keep them as answers with text=[{name!r}], or pass "
            f"decimal={marks[-1]!r}."
        )
    return not marks


def plain(column: pa.Array) -> pd.Series | None:
    """Convert a column of numbers as programs write them; None if it holds anything else, or identifiers."""
    for kind in (pa.int64(), pa.float64()):
        try:
            # A failing cast is slow, so let it fail on a few cells.
            column[:100].cast(kind)
            numbers = column.cast(kind)
        except pa.ArrowInvalid:
            continue
        series = pd.Series(numbers.to_numpy(zero_copy_only=False, writable=True), copy=False)
        largest = max(-np.fmin.reduce(series.to_numpy()).item(), np.fmax.reduce(series.to_numpy()).item())
        zeros = column.filter(pc.starts_with(column, "0")).unique()
        if pc.match_substring_regex(zeros, r"^0[\dxX]").true_count:
            return None
        if kind == pa.float64():
            digits = largest >= _EXACT and pc.all(pc.match_substring_regex(column, r"^[-+]?\d+$")).as_py()
            return None if digits else series
        if numbers.null_count and largest >= _EXACT:
            return numbers.to_pandas(types_mapper={kind: pd.Int64Dtype()}.get)
        return series
    return None


def respell(name: str, values: pd.Series, marks: set[str], hints: Hints) -> pd.Series:
    """Rewrite distinct `values` as programs write numbers, with NA for those that are not numbers.

    `marks` are the decimal marks that the user stated or the rest of the file shows.
    """
    # pandas 2.2 would hand this pattern to `re`, which has no Unicode classes.
    if not pc.any(pc.match_substring_regex(pa.array(values.array), r"^[^A-Za-z]{0,3}\p{Nd}")).as_py():
        return values.where(np.zeros(len(values), bool))
    if values.str.contains(r"[^ -~]").any():
        values = values.str.normalize("NFKC").str.replace("^[−–]", "-", regex=True)
    if not values.str.startswith("(").all():
        values = values.str.replace(r"^\(([\d., ]+)\)$", r"-\1", regex=True)
    values = values.str.replace(r"^([\d., ]+)-$", r"-\1", regex=True)
    values = values.str.replace(r"^-([$€£¥])", r"\1-", regex=True)
    values, unit = _without_unit(values)
    fits = {mark: _fits(values, mark) for mark in ".,"}
    mark = _mark(name, values, fits, marks, hints)
    if unit and fits[mark].all():
        hints.notes.append(f"Column {name!r} was read as numbers, without the {unit!r} beside each.")
    digits = values.str.replace("[, '’+]" if mark == "." else "[. '’+]", "", regex=True)
    return digits.str.replace(",", ".", regex=False).where(fits[mark])


def _mark(name: str, values: pd.Series, fits: dict[str, np.ndarray], marks: set[str], hints: Hints) -> str:
    point, comma = fits["."].sum(), fits[","].sum()
    if hints.decimal and len(marks) == 1:
        return next(iter(marks))
    if comma > point and "." in marks and 2 * comma > len(values):
        raise ValueError(
            f"column {name!r} has values like {values[fits[','] & ~fits['.']].iloc[0]!r}, but other columns "
            f"have decimal points. Use one decimal mark throughout, or keep it as text with text=[{name!r}]."
        )
    if comma != point:
        return "," if comma > point else "."
    unclear = values[fits["."] & values.str.contains("[.,]").to_numpy(bool)]
    if len(marks) == 1 or unclear.empty or 2 * point < len(values):
        return min(marks, default=".")
    raise ValueError(
        f"column {name!r} has values like {unclear.iloc[0]!r}, where the mark may set off decimals or "
        "thousands. Name the decimal mark with decimal='.' or decimal=','."
    )


def _without_unit(values: pd.Series) -> tuple[pd.Series, str]:
    """Take off a unit or currency that every value of a measurement carries."""
    if len(values) > MANY:
        for pattern in (r"^([$€£¥]) ?[-+\d]", r"^[-+]?[\d.,]+ ?([%€]| [^\d\s.,]\S{0,9})$"):
            unit = values[:1].astype(object).str.extract(pattern).iloc[0, 0]
            if isinstance(unit, str) and (values.str.startswith(unit) | values.str.endswith(unit)).all():
                return values.str.removeprefix(unit).str.removesuffix(unit).str.strip(), unit.strip()
    return values, ""
