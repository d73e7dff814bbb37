"""Refuse values that read two ways with different answers, until the user says which is meant."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.table import codebook, frames
from bayesimpute.table.column import Column
from bayesimpute.table.missing_codes import CODES, gap_words, is_gap_word, suspected_codes, suspected_dates
from bayesimpute.table.units import family

_MOST_SHOWN = 8
_MANY_ROWS = 300
_FEW = 10  # up to this many numbers may well be meant as labels
_TICKS = {"1", "1.0", "y", "yes", "true", "t", "x", "✓", "✔", "☑", "*", "on", "ja", "j", "oui", "si", "sí"}
_TICKS |= {"checked", "ticked", "selected", "mentioned", "marked", "present"}
_CATCH_ALL = re.compile(r"other|none|never|no |andere|sonstig|autre|otr[oa]", re.IGNORECASE)


def refuse_doubtful(
    frame: pd.DataFrame, specs: Mapping[Hashable, Column], carried: Iterable[Hashable]
) -> None:
    """Raise one ValueError with every doubt about the table. `carried` columns reach no model."""
    unmodelled, doubts = set(carried), {}
    for name, series in frame.items():
        spec = specs.get(name, Column())
        if spec.role is not None or spec.real is True:
            continue
        observed = series[~frames.gaps(series, spec)]
        if observed.empty:
            continue
        doubt = _numbers_as_text(name, observed, spec)
        if not doubt and name not in unmodelled:
            doubt = next(_doubts(frame, name, observed, spec), None)
        if doubt:
            doubts[name] = f"Column {name!r} {doubt}"
    if doubts:
        rest = list(doubts)[_MOST_SHOWN:]
        more = [f"There are such doubts about {len(rest)} more columns: {rest}."] * bool(rest)
        raise ValueError("\n".join([*list(doubts.values())[:_MOST_SHOWN], *more]))


def refuse_new_codes(name: Hashable, new: pd.Series, fitted: pd.Series, spec: Column) -> None:
    """Raise if new rows bring a missing code that the fitted column did not hold."""
    if spec.real is True or spec.role is not None or new.dtype.kind not in "iuf":
        return
    numbers = new.to_numpy(float, na_value=np.nan)
    if not np.isin(numbers.round(2), CODES).any():
        return
    known, added = (_floats(part[~frames.gaps(part, spec)]) for part in (fitted, new))
    if not len(known) or not ((added < known.min()) | (added > known.max())).any():
        return
    found = suspected_codes(np.concatenate([known, added]))
    if codes := _undeclared([_plain(code) for code in found if code not in known], spec):
        raise ValueError(
            f"In the new rows, column {name!r} holds {_quoted(codes)}, unlike any fitted value and like a "
            f"code for a gap. If it is one, replace it with NaN; if not, fit with bi.Column(real={codes})."
        )


def _doubts(frame: pd.DataFrame, name: Hashable, observed: pd.Series, spec: Column) -> Iterator[str]:
    held = family(observed)
    levels = observed.drop_duplicates().tolist() if held == "label" else []
    codes = _undeclared(_codes(frame, name, observed, held, levels), spec)
    rows = int(frames.holds(observed, codes).sum()) if codes else 0
    # One row in hundreds with a level of its own, which no gap can draw, moves no estimate either way.
    if rows and not (held == "label" and rows == 1 and len(observed) == len(frame) > _MANY_ROWS):
        yield (
            f"holds {_quoted(codes)} in {rows:,} row{'s' * (rows > 1)}, which may stand for a gap. If so, "
            f"pass {_setting(name, 'missing', [*spec.missing, *codes])}; if it means what it says, "
            f"{_setting(name, 'real', [*_vouched(spec), *codes])}."
        )
    if frame[name].hasnans and spec.derive is None and (held == "label" or held == "number"):
        ticks = levels or ([1] if (observed == 1).all() else [])
        if _undeclared(ticks, spec) and _is_tick_box(frame, name, ticks):
            truth = isinstance(ticks[0], bool | np.bool_)
            unticked = False if truth else "No" if isinstance(ticks[0], str) else 0
            yield (
                f"is {_quoted(ticks)} or blank, like a tick box, and filling it would tick every row. "
                f"If blank means no, pass {_setting(name, 'blank', unticked)}; if every row has that value, "
                f"{_setting(name, 'real', ticks)}."
            )
    if alike := _undeclared(_respellings(level for level in levels if isinstance(level, str)), spec):
        yield (
            f"has the levels {_quoted(alike)}, which differ only in case, spacing or a full stop. Spell each "
            f"level one way or, if they do differ, pass {_setting(name, 'real', [*_vouched(spec), *alike])}."
        )


def _codes(
    frame: pd.DataFrame, name: Hashable, observed: pd.Series, held: str, levels: list[Any]
) -> list[Any]:
    """The column's values that may stand for a gap."""
    if held == "instant":
        return suspected_dates(observed) if observed.dtype.kind == "M" else []
    if held == "number":
        numbers, labels = _floats(observed), codebook.labelled_numbers(frame, name)
        found = set(suspected_codes(numbers))
        found |= {float(code) for code, label in labels.items() if is_gap_word(label) and code in numbers}
        return [_plain(code) for code in sorted(found)]
    words = gap_words(levels)
    rest = [level for level in levels if level not in words and not isinstance(level, bool | np.bool_)]
    if coded := codebook.entry(frame, name).codes:
        # A label in any language is suspect under a code such as -1 or 99, however few rows have it.
        numbers = pd.to_numeric(pd.Series(map(coded.get, rest)), errors="coerce").to_numpy(float)
        found = set(suspected_codes(np.repeat(numbers[~np.isnan(numbers)], 20)))
        if 0 not in numbers and np.count_nonzero(numbers > 0) > np.count_nonzero(numbers < 0):
            found |= set(numbers[numbers < 0])
        rest = [level for level, code in zip(rest, numbers, strict=True) if code in found]
        return words + [level for level in rest if not _CATCH_ALL.match(str(level))]
    numbers = pd.to_numeric(pd.Series(map(str, rest)), errors="coerce").to_numpy(float)
    if rest and not np.isnan(numbers).any():
        found = set(suspected_codes(np.repeat(numbers, observed.value_counts()[rest].to_numpy(int))))
    else:  # 99 is a code among words, but not among other numbers
        odd = np.isin(numbers, CODES[(CODES < 0) | (CODES >= 9)])
        found = set(numbers[odd]) if not re.search(r"\d", str(list(compress(rest, ~odd)))) else set()
    return words + [level for level, number in zip(rest, numbers, strict=True) if number in found]


def _is_tick_box(frame: pd.DataFrame, name: Hashable, levels: list[Any]) -> bool:
    blank, codes = frame[name].isna().to_numpy(), codebook.entry(frame, name).codes
    words = [str(level).strip().lower() for level in levels]
    # Survey tools put the option's own wording in the box, or make it the label of a 1.
    worded = len(levels) == 1 and isinstance(levels[0], str)
    worded &= blank.mean() > 0.5 or words[0] in str(name).lower() or codes.get(levels[0]) == 1
    letters = {word for word in words if len(word) == 1}  # x beside y are two labels
    if not (worded or (_TICKS.issuperset(words) and len(letters) < 2)):
        return False
    # A row with nothing in it was not filled in at all.
    return frame.shape[1] == 1 or bool(frame[blank].notna().any(axis=None))


def _respellings(levels: Iterable[str]) -> list[str]:
    spellings = defaultdict(list)
    for level in levels:
        spellings[" ".join(unicodedata.normalize("NFKC", level).casefold().split()).rstrip(".")].append(level)
    # Genotypes, such as AA, Aa and aa, differ by case alone.
    alike = (group for key, group in spellings.items() if not re.fullmatch(r"(?:([a-z])/?\1)*", key))
    return [level for group in alike if len(group) > 1 for level in group]


def _numbers_as_text(name: Hashable, observed: pd.Series, spec: Column) -> str | None:
    """Measurements held as text would be left out of the model, or taken for unordered labels."""
    if spec.kind is not None or observed.dtype == "category" or family(observed) != "label":
        return None
    text = observed.head(2000).astype(str).str.strip()
    distinct = pd.Series(text.unique(), dtype=object)
    numeric = distinct.str.fullmatch(r"[-+]?(0|[1-9]\d*)?([.,]\d+)?(?<=\d)([eE][-+]?\d+)?").to_numpy(bool)
    if numeric.sum() <= _FEW or numeric.mean() < 0.8:
        return None
    strays = distinct[~numeric].tolist()
    if odd := [word for word in strays if word and not is_gap_word(word)]:
        if not (distinct[numeric].str.contains("[.,]").any() or any(word[0] in "<>≤≥" for word in odd)):
            return None
        cause = f"holds numbers, but is text because of {_quoted(odd)}. Correct those, and convert it"
    elif strays or distinct.str.contains("[.,]").any():
        cause = f"holds numbers as text{f', with {_quoted(strays)} for gaps' * bool(strays)}. Convert it"
    else:
        return None
    comma = ".str.replace(',', '.')" * bool(distinct[numeric].str.contains(",").any())
    return (
        f"{cause} with pd.to_numeric(data[{name!r}]{comma}, errors='coerce'). If they are labels, pass "
        f"{_setting(name, 'kind', 'nominal')}, or role='carry' to leave the column out."
    )


def _vouched(spec: Column) -> list[Any]:
    return [] if spec.real is None or spec.real is True else list(spec.real)


def _undeclared(values: list[Any], spec: Column) -> list[Any]:
    return [value for value in values if value not in [*_vouched(spec), spec.otherwise, spec.blank]]


def _floats(observed: pd.Series) -> np.ndarray:
    single = getattr(observed.dtype, "numpy_dtype", observed.dtype) == np.float32
    return np.asarray(observed, dtype=np.float32 if single else float)


def _plain(number: float) -> float:
    return int(number) if number.is_integer() else number


def _quoted(values: list[Any]) -> str:
    return ", ".join(map(repr, values[:6])) + (" and others" if len(values) > 6 else "")


def _setting(name: Hashable, key: str, value: Any) -> str:
    return f"columns={{{name!r}: bi.Column({key}={value!r})}}"
