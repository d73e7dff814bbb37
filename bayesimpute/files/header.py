"""Find the header. A row is taken into it, or left out above it, only if it cannot be a case."""

import re
from collections.abc import Sequence

import numpy as np

from bayesimpute.files.hints import Hints
from bayesimpute.files.rows import (
    MARGIN,
    Cells,
    Row,
    belongs,
    column_of,
    figure_columns,
    filled,
    has_figure,
    words_in,
)
from bayesimpute.table.missing_codes import is_gap_word
from bayesimpute.wording import cited

_NUMBER = re.compile(r"[-+−($€£]*[\d.,\s']+([eE][-+]?\d+)?[)%]?")
_YEAR = re.compile(r"(18|19|20)\d\d")
_UNIT = re.compile(
    r"[(\[].+[)\]]|(([kcdmµμnp]?(g|m|l|mol|s|pa|w|j|v|hz|iu)|mmhg|bpm|kcal|lbs?|oz|ft|in|min|h|hrs?|sec|ppm"
    r"|(second|minute|hour|day|week|month|year|unit|point)s?|yrs?|count|pcs|percent|eur|usd|gbp|chf|[%$€£]"
    r"|°[cf]?|deg ?[cf]?)\^?[23²³]?(/|$))+",
    re.IGNORECASE,
)
_SURVEY_SUBHEADS = {"Response", "Open-Ended Response"}
_SURVEY_CAPTIONS = {"Start Date", "Response ID", "ResponseID", "Response Type", "Recorded Date"}


def find_header(head: Sequence[Row], hints: Hints) -> tuple[list[str], list[str], int]:
    """From the first rows: the columns' names and captions, and the position of the first row below them."""
    start = hints.skip or 0
    if not any(cell.strip() for row in head[start:] for cell in row):
        raise ValueError("it is empty." if not start else f"nothing is left after skip={start}.")
    if hints.names is not None:
        return list(hints.names), [], start + (hints.header or 0)
    text = [[" ".join(cell.split()) for cell in row] for row in head]
    rows = [filled(row, hints) for row in head]
    if hints.skip is None:
        start = _likeliest_header(text, rows, hints.header is not None)
        if hints.header is None:
            _require_names(rows[start], rows[start + 1 :], start)
    depth = hints.header or _depth(text, rows, start)
    if hints.skip is None and hints.header is None and depth == 1 and _needs_row_above(text, start):
        start, depth = start - 1, 2
    if hints.skip is None and (above := [" ".join(row).strip() for row in text[:start] if any(row)]):
        hints.notes.append(
            f"Row {start + 1} was taken as the header, and the text above it left out ({cited(above)}). "
            "If that is wrong, give the number of rows above the header, as in skip=0."
        )
    if depth == 1 or start + 1 == len(text):
        return text[start], [], start + 1
    if hints.header is None:
        hints.notes.append(f"Rows {start + 1} to {start + depth} were taken as the header.")
    return *_joined(text[start], text[start + 1]), start + depth


def _likeliest_header(text: Sequence[Row], rows: Sequence[Cells], first: bool) -> int:
    counts = [sum(map(bool, row)) for row in text]
    most = max(counts)
    if first:
        return next(i for i, count in enumerate(counts) if count >= min(2, most))
    # The column of row labels has no name.
    unnamed = [len(row) == most == counts[i] + 1 and not row[0] for i, row in enumerate(text)]
    start = next(
        i for i, count in enumerate(counts) if count and (2 * (count + unnamed[i]) > most or count > 3)
    )
    figures = figure_columns(rows[start + 1 :])
    for i in range(start + 1, min(start + MARGIN, len(rows))):
        if len(rows[i]) > 2 and has_figure(rows[i], figures):
            break
        wider = len(rows[i]) > counts[start] + unnamed[start]
        # Details of an export, in pairs, are as wide as a table of two columns.
        apart = most == counts[i] == 2 and not counts[i - 1] and not any(map(is_gap_word, text[i]))
        if figures and (wider or apart) and len(words_in(rows[i], figures)) == len(figures):
            if any(cell in column_of(rows[i + 1 :], j) for j, cell in rows[i].items() if j not in figures):
                break
            start = i
    return start


def _require_names(row: Cells, below: Sequence[Cells], start: int) -> None:
    """Refuse to take a case for the header."""
    rest = [other for other in below if other != row]
    if not any(cell in column_of(rest, j) for j, cell in row.items()):  # a header may come again, whole
        below = rest
    figures = figure_columns(below)
    cells = {j: cell for j, cell in row.items() if j in figures}
    for j, cell in cells.items():
        if cell[0].isalpha() or not (_NUMBER.fullmatch(cell) or belongs(cell, column_of(below, j))):
            return

    def is_value(j: int) -> bool:
        others = set(column_of(below, j))
        return len(others) > 1 and re.sub(r"\d+", "9", row[j]) in {re.sub(r"\d+", "9", c) for c in others}

    labels = row.keys() - figures
    alike = sum(map(is_value, labels))
    if (alike or not _are_numbered_names(cells, below, bool(labels))) if cells else 2 * alike > len(labels):
        commas = " If it is one column with decimal commas, pass sep=';'." * (len(cells) == len(row) == 2)
        raise ValueError(
            f"row {start + 1} holds values ({cited(row.values())}) where column names should be. Name the "
            f"columns with names=[...], or pass skip={start} if this row is the header.{commas}"
        )


def _are_numbered_names(cells: Cells, below: Sequence[Cells], beside_words: bool) -> bool:
    """Years and visits are names too. They come whole, in rising order, and unlike the numbers below."""
    if not all(map(str.isdecimal, cells.values())):
        return False
    numbers = np.array([float(cell) for cell in cells.values()])
    steps = np.diff(numbers)
    if (steps <= 0).any():
        return False
    years = all(map(_YEAR.fullmatch, cells.values()))
    years &= not any(all(map(_YEAR.fullmatch, column_of(below, j))) for j in cells)
    if beside_words and (years or (len(steps) > 1 and (steps == 1).all())):
        return True

    def unlike(j: int, number: float) -> bool:
        column = column_of(below, j)
        whole = [float(cell) for cell in column if cell.isdecimal()]
        if len(column) < 5 or 5 * len(whole) < len(column):
            return len(column) >= 5
        return not 2 * min(whole) - max(whole) <= number <= 2 * max(whole) - min(whole)

    return len(steps) > 0 and all(map(unlike, cells, numbers))


def _needs_row_above(text: Sequence[Row], start: int) -> bool:
    """Whether the names repeat, or are absent, under a row of names for groups of columns."""
    if not start or sum(map(bool, text[start - 1])) < 2:
        return False
    names = [name for name in text[start] if name]
    named_above = any(top and not name for top, name in zip(text[start - 1], text[start], strict=False))
    return len(set(names)) < len(names) or named_above


def _depth(text: Sequence[Row], rows: Sequence[Cells], start: int) -> int:
    """The number of rows in the header."""
    for depth in (3, 2):
        if any(cell.startswith('{"ImportId"') for row in text[start + depth - 1 :][:1] for cell in row):
            return depth
    depth = 1
    while depth < 4 and start + depth < len(rows) - 1 and _is_caption(text[start], rows, start, depth):
        depth += 1
    return depth


def _is_caption(names: Row, rows: Sequence[Cells], start: int, depth: int) -> bool:
    row, below = rows[start + depth], rows[start + depth + 1 :]
    columns = {j: column_of(below, j) for j in row}
    new = {j: cell for j, cell in row.items() if not belongs(cell, columns[j])}
    if len(_SURVEY_CAPTIONS & set(new.values())) > 1 or _SURVEY_SUBHEADS & set(new.values()):
        return True
    figures = figure_columns(below)
    if new == row and len(row.keys() & figures) > 1 and all(map(_UNIT.fullmatch, row.values())):
        return True
    if not row or has_figure(row, figures) or row == rows[start]:
        return False
    always = {j for j in range(len(names)) if all(j in other for other in below if other)}
    unnamed = [j for j in row if j and (j >= len(names) or not names[j])]
    if unnamed and any(names[j] and j not in row for j in always):
        return True
    words = words_in(row, figures)
    if len(new) < len(row) or any(map(is_gap_word, words)):
        return False
    questions = sum(cell.endswith("?") and " " in cell for cell in row.values())
    if questions and (2 * questions >= len(row) or len(words) == len(figures) > 0):
        return True
    units = words and all(map(_UNIT.fullmatch, words))
    # A name could be a case's. A level that no other row has, beside words for every number, could not.
    texts = [columns[j] for j in row if j not in figures]
    foreign = not texts or any(4 * len(set(column)) < len(column) for column in texts)
    all_words = foreign and len(set(words)) == len(figures) > 2
    if units or all_words or (len(set(words)) > 1 and not always <= set(row)):
        return True
    levelled = [j for j, column in columns.items() if 4 * len(set(column)) < len(column)]
    if (any(map(str.isalpha, "".join(words))) and 2 * len(words) >= len(figures)) or len(levelled) > 1:
        raise ValueError(
            f"row {start + depth + 1} ({cited(row.values())}) may be part of the header, or a case. Pass "
            f"header={depth + 1} to take it as header, or header={depth} to keep it as a case."
        )
    return False


def _joined(top: Row, under: Row) -> tuple[list[str], list[str]]:
    """Names and captions from two rows. A name that spans columns is joined to each name under it."""
    width = max(len(top), len(under))
    top, under = ([*row, *[""] * (width + 1 - len(row))] for row in (top, under))
    names, captions, group = [], [], ""
    for j in range(width):
        group = top[j] or group
        spans = under[j] and (not top[j] or top.count(group) > 1 or (under[j + 1] and not top[j + 1]))
        names.append(" - ".join(filter(None, [group, under[j]])) if spans else top[j])
        captions.append("" if spans or under[j] in _SURVEY_SUBHEADS else under[j])
    return names, captions
