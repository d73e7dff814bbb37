"""Find totals and notes. A row is left out only if it cannot be a case; if it may be, the user is asked."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesimpute.files.hints import Hints
from bayesimpute.files.rows import (
    FIGURE,
    Cells,
    belongs,
    column_of,
    figure_columns,
    has_figure,
    shape_of,
    words_in,
)
from bayesimpute.table.missing_codes import is_gap_word
from bayesimpute.wording import cited

_SUM = re.compile(r"(grand |overall )?(totals?|sum)\s*:?", re.IGNORECASE)
_SUMMARY = re.compile(rf"{_SUM.pattern}|(mean|average|median|sd|st(d|dev)\.?|min|max|count)\s*:?", re.I)
_REMARK = re.compile(r"```|[#*†‡©]+\s*\S+ \S|(sources?|notes?)\s*:|\(\d+ rows?( affected)?\)", re.IGNORECASE)


class Foot(NamedTuple):
    """The last rows that are not empty."""

    rows: list[Cells]
    lines: np.ndarray
    above: list[Cells]  # a sample of the rows above them
    numbers: Callable[[int], np.ndarray]  # all of a column as numbers, with NaN where a cell is none


def footer_rows(foot: Foot, width: int, hints: Hints) -> int:
    """How many of the last rows are totals or notes."""
    figures = figure_columns(foot.above + foot.rows)
    notes = _notes_start(foot, figures, width)
    end = _summaries_start(foot, notes, figures)
    if end < len(foot.rows):
        what = "notes below the table" if end == notes else "a summary of the rows above it"
        hints.notes.append(
            f"From row {foot.lines[end]} on ({cited(foot.rows[end].values())}), the rows were left out as "
            f"{what}. To keep them, pass footer=0."
        )
    return len(foot.rows) - end


def _doubt(foot: Foot, i: int, what: str) -> ValueError:
    return ValueError(
        f"row {foot.lines[i]} ({cited(foot.rows[i].values())}) may be {what}, or a case. Pass "
        f"footer={len(foot.rows) - i} to leave out the rows from there on, or footer=0 to keep them."
    )


def _notes_start(foot: Foot, figures: set[int], width: int) -> int:
    rows = foot.rows
    apart = np.diff(foot.lines, prepend=foot.lines[0]) > 1

    def strange(i: int, j: int, upto: int) -> bool:
        cell = rows[i][j]
        if is_gap_word(cell) or (j in figures and FIGURE.fullmatch(cell)):
            return False
        others = column_of(foot.above + rows[:upto], j)
        return not belongs(cell, others) and (j in figures or shape_of(cell) not in map(shape_of, others))

    def is_case(i: int, upto: int) -> bool:
        return not any(strange(i, j, upto) for j in rows[i])

    start = len(rows)
    while start > 1 and len(rows[start - 1]) <= max(width / 2, 1):
        start -= 1
    for i in range(start, len(rows)):
        if not rows[i]:
            continue
        j, cell = next(iter(rows[i].items()))
        above = foot.above + rows[:i]
        others = column_of(above, j)
        known = any(text in column_of(above, k) for k, text in rows[i].items() if k not in figures)
        if known or belongs(cell, others) or _SUMMARY.fullmatch(cell):
            continue
        if width == 1:  # every row is sparse, and an empty one is a gap
            if _REMARK.match(cell) and i == len(rows) - 1 and not is_case(i, i):
                return i
            continue
        sentence = len(cell.split()) >= max(3, 1 + max((len(other.split()) for other in others), default=0))
        worded = len(rows[i]) == 1 and j == 0 and not is_case(i, i)
        # Among names, a few words may be one more name.
        nameless = len(cell.split()) > 5 or all("9" in shape_of(other) for other in others)
        if worded and (_REMARK.match(cell) or (apart[i] and sentence and nameless)):
            if any(is_case(k, i) and len(rows[k]) > 1 for k in range(i + 1, len(rows))):
                raise _doubt(foot, i, "a note")
            return i
        alone = apart[i] and (len(rows[i]) == 1 and j not in figures or strange(i, j, i))
        words = {word for row in rows[i:] for word in words_in(row, figures) if not is_gap_word(word)}
        scattered = len(words) > 1 and not has_figure(rows[i], figures)
        if alone or scattered or (worded and (sentence or j in figures)):
            raise _doubt(foot, i, "the start of notes below the table")
    return len(rows)


def _summaries_start(foot: Foot, end: int, figures: set[int]) -> int:
    rows = foot.rows

    def label(i: int) -> str | None:
        j, cell = next(iter(rows[i].items()), (0, ""))
        others = [rows[i][k] for k in rows[i] if k != j]
        # "total" and "average" are also ordinary levels, of a kind of operation or of a rating.
        named = _SUMMARY.fullmatch(cell) and cell not in column_of(foot.above + rows[:i], j)
        return cell if named and others and all(map(FIGURE.fullmatch, others)) else None

    def agree(i: int, statistic: Callable[[np.ndarray], float]) -> list[bool]:
        """For each number in the row, whether it is this statistic of the numbers above."""
        found = []
        for j in rows[i].keys() & figures:
            column = foot.numbers(j)
            value, above = column[i - len(rows)], column[: i - len(rows)]
            if not np.isnan(value) and len(above := above[~np.isnan(above)]) > 1 and above.any():
                places = len(re.sub(r"^.*?([.,]|$)", "", rows[i][j]))
                found.append(abs(statistic(above) - value) <= 0.51 * 10.0**-places + 1e-9 * abs(value))
        return found

    start = end
    while start > 2 and label(start - 1):
        start -= 1
    if start < end:
        summed = _SUM.fullmatch(label(start) or "")
        matches = agree(start, np.sum if summed else np.mean)
        if (summed and any(matches)) or (len(matches) > 1 and all(matches)):
            return start
        # One row on its own may be South Dakota, Max, or the only rating of "average".
        j, word = next(iter(rows[start].items()))
        others = column_of(foot.above + rows[:start], j)
        ordinary = word.lower() in ("sd", "min", "max") or (word.islower() and len(set(others)) < len(others))
        if summed or any(matches) or start < end - 1 or not ordinary:
            raise _doubt(foot, start, "a summary of the rows above it")
    if end > 5 and _exceeds(rows[end - 1], foot.above + rows[: end - 1], figures):
        matches = agree(end - 1, np.sum)
        if sum(matches) > 1 or (matches and all(matches)):
            raise _doubt(foot, end - 1, "the total of the rows above it")
    return end


def _exceeds(row: Cells, above: Sequence[Cells], figures: set[int]) -> bool:
    """Whether a number may be the sum of several above it. It spares most files the arithmetic."""

    def size(cell: str) -> float:
        return float(re.match(r"\d*", cell)[0] or 0)  # type: ignore[index]

    return any(
        size(row[j]) > 2 * max(map(size, column_of(above, j)), default=np.inf) > 0
        for j in row.keys() & figures
    )


def are_subtotals(marked: np.ndarray, columns: Sequence[np.ndarray]) -> bool:
    """Whether each number in the marked rows is the sum of a run of rows above it, or else of those below."""
    at = np.flatnonzero(marked)
    checked = [column for column in columns if not np.isnan(column[at]).any() and column[at].any()]
    runs = np.diff([-1, *at, len(marked)]) - 1
    for side in (slice(None, -1), slice(1, None)):
        sums = (np.bincount(np.cumsum(marked), np.nan_to_num(column) * ~marked)[side] for column in checked)
        if checked and runs[side].max() > 1 and all(map(np.allclose, sums, (c[at] for c in checked))):
            return True
    return False
