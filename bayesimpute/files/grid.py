"""Turn the rows of a sheet or a text file into named columns of cells, with one row for each case."""

from collections import Counter
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesimpute.files.footer import Foot, are_subtotals, footer_rows
from bayesimpute.files.header import find_header
from bayesimpute.files.hints import Hints
from bayesimpute.files.rows import HEAD, MARGIN, Cells, figure_columns, filled
from bayesimpute.wording import cited

ROWS = pa.large_list(pa.large_string())
_TOTAL = r"(?i)^((.+ |sub-?)?totals?|total .+):?$"
_REDCAP_STATUS = "Complete?"  # ends each form in an export with labels


class Grid(NamedTuple):
    """Cells column by column, as text or null, with the number in the file of each row."""

    names: list[str]
    captions: dict[str, str]
    columns: list[pa.Array]
    lines: np.ndarray
    positions: list[int]  # of the columns in the file


def find_table(rows: pa.Array, hints: Hints, row_labels: bool = False, spaced: bool = False) -> Grid:
    """The cases among `rows`.

    With `row_labels`, a cell more than the header has is known to be a label. `spaced` cells were set apart
    by runs of spaces, so that a blank one leaves no trace.
    """
    names, captions, first = find_header(rows[: HEAD + (hints.skip or 0)].to_pylist(), hints)
    described = {name: caption for name, caption in zip(names, captions, strict=False) if caption}
    rows, lines = rows[first:], np.arange(first, len(rows)) + 1
    offsets = rows.offsets.to_numpy()
    widths = np.diff(offsets)
    cells = pc.utf8_trim(rows.values, " \t\r\n\0\xa0\u3000\u200b\ufeff")
    cells = pc.if_else(pc.equal(pc.binary_length(cells), 0), None, cells)
    reach = _reach(cells, offsets)
    one_more = set(np.unique(widths[reach > 0])) == {len(names) + 1} and reach.max() > len(names)
    if one_more and hints.names is None:
        names = _with_row_labels(names, rows, row_labels, first, hints)
    if len(long := np.flatnonzero(reach > len(names))):
        raise ValueError(
            f"row {lines[long[0]]} has {widths[long[0]]} cells, but there are {len(names)} column names. Put "
            "text that holds the separator in quotation marks, or name the separator, as in sep=';'."
        )
    columns = [cells.take(pa.array(offsets[:-1] + j, mask=widths <= j)) for j in range(len(names))]
    kept = [j for j, name in enumerate(names) if name or columns[j].null_count < len(rows)]
    distinct = _distinct([names[j] for j in kept], first)
    grid = Grid(distinct, described, [columns[j] for j in kept], lines, kept)
    cases = _cases(grid, reach > 0, widths >= len(names), hints)
    if not len(cases):
        raise ValueError("it has column names but no rows of data.")
    if not hints.ragged and len(kept) > 1:
        width = max((j + 1 for j, name in enumerate(names) if name), default=0)
        # A short row may have lost any of its cells, which moves the later ones into the wrong columns.
        short = cases[((widths < width) & (reach > 1))[cases]]
        # Some programs never write the blanks at the end of a row.
        habit = len(short) >= max(3, 0.05 * len(cases)) and (reach == widths)[cases].all() and not spaced
        if len(short) and not habit:
            raise ValueError(
                f"{_row_named(grid, short[0], hints)} has only {widths[short[0]]} of {width} cells (short "
                f"rows in all: {len(short)}). If only their last cells are absent, pass ragged=True; "
                "otherwise correct the file."
            )
    if len(cases) == len(lines):
        return grid
    return grid._replace(columns=[column.take(cases) for column in grid.columns], lines=lines[cases])


def _reach(cells: pa.Array, offsets: np.ndarray) -> np.ndarray:
    """For each row, the number of cells up to its last that is not blank."""
    used = cells.is_valid().to_numpy(zero_copy_only=False)
    reach = np.diff(offsets)
    rows = np.flatnonzero(reach)
    while len(rows := rows[~used[offsets[rows] + reach[rows] - 1]]):
        reach[rows] -= 1
        rows = rows[reach[rows] > 0]
    return reach


def _with_row_labels(names: list[str], rows: pa.Array, known: bool, first: int, hints: Hints) -> list[str]:
    head = [filled(row, hints) for row in rows[:HEAD].to_pylist() if row]
    matrix = len(names) > 2 and figure_columns(head) == set(range(1, len(names) + 1))
    if (known or matrix) and len({row.get(0) for row in head}) == len(head):
        return ["", *names]
    raise ValueError(
        f"each row from row {first + 1} on has {len(names) + 1} cells, but there are {len(names)} column "
        f"names. Name every column with names=[...] and skip={first}, or name the separator, as in sep=';'."
    )


def _distinct(names: list[str], first: int) -> list[str]:
    if names.count(_REDCAP_STATUS) > 1:
        forms = iter(range(1, len(names) + 1))
        names = [f"{name} {next(forms)}" if name == _REDCAP_STATUS else name for name in names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(
            f"more than one column is called {cited(repeated)}. Give each its own name, in the file or with "
            f"names=[...] and skip={first}."
        )
    return names


def _cells(grid: Grid, rows: np.ndarray, hints: Hints) -> list[Cells]:
    columns = [column.take(rows).fill_null("").to_pylist() for column in grid.columns]
    return [filled(row, hints) for row in zip(*columns, strict=True)]


def _row_named(grid: Grid, row: int, hints: Hints) -> str:
    return f"row {grid.lines[row]} ({cited(_cells(grid, np.array([row]), hints)[0].values())})"


def _cases(grid: Grid, used: np.ndarray, whole: np.ndarray, hints: Hints) -> np.ndarray:
    """The positions of the rows that are cases."""
    again = _repeated_headers(grid)
    rows = np.flatnonzero(used & ~again)
    footer = hints.footer or 0
    if hints.footer is None and len(rows):
        last, above = rows[-MARGIN:], _cells(grid, rows[:-MARGIN][:HEAD], hints)
        foot = Foot(_cells(grid, last, hints), grid.lines[last], above, cache(partial(_numbers, grid, rows)))
        footer = footer_rows(foot, len(grid.columns), hints)
    rows = rows[: max(len(rows) - footer, 0)]
    if not len(rows):
        return rows
    _require_no_subtotals(grid, rows, hints)
    inside, blank = np.arange(len(used)) <= rows[-1], whole & ~used
    if len(grid.columns) == 1:
        # With one column, an empty row is the only way to write a blank cell.
        return np.flatnonzero(inside | (blank & (not footer)))
    if blank.any() and all(column.take(rows).null_count for column in grid.columns):
        # Where any cell can be blank, so can all of a case's. A run of them at the end is a sheet's padding.
        inside |= not footer and blank[~inside].sum() <= blank[inside].sum() + 1
        rows = np.union1d(rows, np.flatnonzero(blank & inside))
    if empty := rows[-1] - rows[0] + 1 - len(rows):
        hints.notes.append(f"Empty rows or repeats of the header inside the table were left out: {empty}.")
    return rows


def _repeated_headers(grid: Grid) -> np.ndarray:
    """Files that were joined end to end each bring their header."""
    named = [(name, column) for name, column in zip(grid.names, grid.columns, strict=True) if name]
    again = pc.equal(named[0][1], named[0][0]).fill_null(False) if len(named) > 1 else None
    if again is not None and again.true_count:
        # A name that is also a level, or the mark in a tick box, does not come in just the same rows.
        alike = all(pc.equal(column, name).fill_null(False).equals(again) for name, column in named)
        if alike and any(len(column.drop_null().unique()) > 1 for _, column in named):
            return again.to_numpy(zero_copy_only=False)
    return np.zeros(len(grid.lines), bool)


def _numbers(grid: Grid, rows: np.ndarray, j: int) -> np.ndarray:
    cells = grid.columns[j].take(rows).to_pandas().astype(object).fillna("")
    if cells.str.contains(r",\d{1,2}$").any():
        cells = cells.str.replace(".", "").str.replace(",", ".")
    return pd.to_numeric(cells.str.replace(r"[,\s]", "", regex=True), errors="coerce").to_numpy(float)


def _require_no_subtotals(grid: Grid, rows: np.ndarray, hints: Hints) -> None:
    for name, column in zip(grid.names[:2], grid.columns, strict=False):
        marked = pc.match_substring_regex(column, _TOTAL).fill_null(False).to_numpy(False)[rows]
        if not marked.any() or name in hints.text or (hints.footer == 0 and not marked[:-1].any()):
            continue
        figures = figure_columns(_cells(grid, rows[:HEAD], hints))
        if are_subtotals(marked, [_numbers(grid, rows, j) for j in figures]):
            raise ValueError(
                f"{_row_named(grid, rows[marked][0], hints)} is the total of other rows, and no case. Delete "
                f"such rows from the file, or keep them with text=[{name!r}]."
            )
