"""Choose a workbook's sheet, and read its cells."""

import re
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesimpute.files import cells, shapes
from bayesimpute.files.extras import require
from bayesimpute.files.grid import ROWS, find_table
from bayesimpute.files.hints import GAP_SPELLINGS, Hints, spelt
from bayesimpute.files.rows import MARGIN
from bayesimpute.wording import cited

# "Patient info" and "Key variables" are names for the cases, so the vaguer words count only on their own.
_ABOUT = re.compile(
    r"\b(notes?|read ?me|instructions?|code ?book|dictionary|metadata|documentation)\b"
    r"|^(cover|about|info|contents|legend|key|variables|(variable )?descriptions?)$",
    re.IGNORECASE,
)
_FEW_ROWS = 5  # a sheet this short may only summarise a hidden one
_DAY_ZERO = datetime(1899, 12, 31)


def read_workbook(path: Path, sheet: str | int | None, hints: Hints) -> pd.DataFrame:
    """Read the table on one sheet."""
    calamine = require("python_calamine", "Reading a workbook")
    merges = path.suffix.lower() != ".ods"  # calamine cannot see them there
    try:
        with path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        page = _choose(book, sheet, merges, hints)
        rows = page.to_python(skip_empty_area=False, preserve_errors=True)
        note = []
        if shapes.MARK in book.sheet_names:
            note = book.get_sheet_by_name(shapes.MARK, load_merged_cells=False).to_python()
        known = shapes.parse("".join(str(row[0]) for row in note))
    except calamine.CalamineError as error:
        raise ValueError(f"it is empty, damaged, locked by a password or no workbook ({error}).") from None
    _restore_durations(rows)
    text = [[cell if type(cell) is str else _spell(cell) for cell in row] for row in rows]
    # A cell merged down a column holds for every row that it covers, unless it heads the column.
    for (top, left), (bottom, _) in (merges and page.merged_cell_ranges) or ():
        if top < len(text) and left < len(text[top]) and not _heads(rows, top):
            for row in text[top + 1 : bottom + 1]:
                row[left] = text[top][left]
    if hints.names is not None and text and len(hints.names) != len(text[0]):
        raise ValueError(f"the sheet has {len(text[0])} columns, but names= has {len(hints.names)}.")
    header = text[0] if text else []
    hints.text = [*hints.text, *(name for name in shapes.worded(known) if name in header)]
    grid = find_table(pa.array(text, ROWS), hints)
    body = [rows[line - 1] for line in grid.lines]
    stored = set()
    for name, j in zip(grid.names, grid.positions, strict=True):
        numbers = [row[j] for row in body if type(row[j]) is float]
        if any(number % 1 for number in numbers):
            stored.add(name)
        if name not in hints.text:
            _require_digits(name, numbers)
    return shapes.restore(cells.to_frame(grid, hints, ".", stored), known)


def _heads(rows: list[list[Any]], top: int) -> bool:
    """Whether a row holds only text, and is the first with several cells."""
    several = (i for i, row in enumerate(rows) if sum(cell != "" for cell in row) > 1)
    return top <= next(several, 0) and all(type(cell) is str for cell in rows[top])


def _require_digits(name: str, numbers: list[float]) -> None:
    if numbers and min(numbers) >= 2**53 and max(numbers) < min(1e20, 10 * min(numbers)):
        raise ValueError(
            f"column {name!r} holds numbers like {numbers[0]:.0f}, of which a workbook keeps only the first "
            "15 digits, so identifiers may have merged. Export them again as text, or accept them as they "
            f"are with text=[{name!r}]."
        )


def _choose(book: Any, sheet: str | int | None, merged: bool, hints: Hints) -> Any:
    names = book.sheet_names
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        sheet = names[sheet]
    if sheet is not None:
        if sheet not in names:
            raise ValueError(f"it has no sheet {sheet!r}. Its sheets are {cited(names, 20)}.")
        return book.get_sheet_by_name(sheet, load_merged_cells=merged)
    sheets = [s for s in book.sheets_metadata if s.typ == type(s.typ).WorkSheet and s.name != shapes.MARK]
    hidden = {s.name for s in sheets if s.visible != type(s.visible).Visible}
    pages = [page for s in sheets if (page := book.get_sheet_by_name(s.name, load_merged_cells=merged)).start]
    if not pages:
        raise ValueError("it is empty.")
    shown = [page for page in pages if page.name not in hidden]
    shown = shown if any(page.height > _FEW_ROWS for page in shown) else pages
    tables = [page for page in shown if _holds_cases(page, shown)]
    if not tables or tables[0].name in hidden:
        tables = pages
    if len(tables) > 1:
        raise ValueError(
            f"the sheets {cited((page.name for page in tables), 20)} may each hold the cases. Name one, as "
            f"in sheet={tables[0].name!r}; to use several, read each and join them with pd.concat."
        )
    if others := [page.name for page in pages if page is not tables[0]]:
        hints.notes.append(
            f"Sheet {tables[0].name!r} was read, and not {cited(others)}, which are hidden or look like "
            f"notes. For another, pass sheet={others[0]!r}."
        )
    return tables[0]


def _holds_cases(page: Any, pages: list[Any]) -> bool:
    """Whether a sheet is more than a cover, notes or a codebook."""
    if _ABOUT.search(page.name.replace("_", " ")) or page.height < 2:
        return False
    head = page.to_python(nrows=MARGIN)
    if any(other is not page and other.to_python(nrows=1) == head[:1] for other in pages):
        return True
    figures = sum(any(type(cell) is not str for cell in row) for row in head)
    large = 4 * page.height * page.width >= max(other.height * other.width for other in pages)
    return 2 * figures >= len(head) and figures > 1 or (large and page.width > 1)


def _restore_durations(rows: list[list[Any]]) -> None:
    """Under the format h:mm, 26 hours come as a time on 1 January 1900."""
    for j in range(len(rows[0]) if rows else 0):
        times = [row[j] for row in rows if isinstance(row[j], date | time)]
        early = all(isinstance(cell, time) or (cell.year, cell.month) <= (1900, 2) for cell in times)
        if early and any(isinstance(cell, time | datetime) for cell in times):
            for row in rows:
                if isinstance(row[j], date):
                    row[j] = pd.Timestamp(row[j]) - _DAY_ZERO


def _spell(cell: Any) -> str:
    if isinstance(cell, float):
        return spelt(cell)
    if isinstance(cell, timedelta):
        return str(pd.Timedelta(cell))
    if isinstance(cell, int | date | time):
        return str(cell)
    return cell.value if cell.value in GAP_SPELLINGS else "#VALUE!"
