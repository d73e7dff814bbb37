"""Write the completed tables in one file, stacked as the next program expects them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesimpute.files import for_r, packages, shapes
from bayesimpute.files.atomic import check_destination, replacing
from bayesimpute.files.extras import require
from bayesimpute.files.parquet import to_arrow, write_parquet
from bayesimpute.table import codebook
from bayesimpute.wording import cited


class Layout(NamedTuple):
    """The names of the two columns that say which table and which case a row belongs to."""

    table: str
    case: str
    with_original: bool


LAYOUTS = {
    "long": Layout("imputation", "row", False),
    "mice": Layout(".imp", ".id", True),
    "stata": Layout("_mj", "_mi", True),
    "spss": Layout("Imputation_", "Case_", True),
}
_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".dta", ".sav")
_USUAL_LAYOUT = {".dta": "stata", ".sav": "spss"}
_EXTRAS = {".xlsx": "xlsxwriter", ".sav": "pyreadstat"}
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_TEXT = 1_048_576, 16_384, 32_767
_EXCEL_TIMES = {"day": "yyyy-mm-dd", "time": "yyyy-mm-dd hh:mm:ss", "span": "[h]:mm:ss"}
_FORMULA = r"^\s*(?:=|[-+@].*[(|!])"


def check_output(
    path: str | os.PathLike[str], layout: str | None = None, rows: int = 0, m: int = 0
) -> Layout:
    """Return the layout for `path`, or raise if `m` tables of `rows` rows cannot be written there."""
    suffix = Path(path).suffix.lower()
    if suffix not in _SUFFIXES:
        raise ValueError(f"Cannot write {Path(path).name}: use one of the extensions {' '.join(_SUFFIXES)}.")
    if layout is not None and layout not in LAYOUTS:
        raise ValueError(f"The layout must be one of {cited(LAYOUTS)}, not {layout!r}.")
    check_destination(path)
    if suffix in _EXTRAS:
        require(_EXTRAS[suffix], f"Writing a {suffix} file")
    chosen = LAYOUTS[layout or _USUAL_LAYOUT.get(suffix, "long")]
    if suffix == ".xlsx" and (total := rows * (m + chosen.with_original)) >= _EXCEL_ROWS:
        raise ValueError(
            f"The stacked tables have {total:,} rows, and an Excel sheet holds {_EXCEL_ROWS - 1:,}. "
            "Write .csv or .parquet."
        )
    return chosen


def write(
    original: pd.DataFrame,
    tables: Sequence[pd.DataFrame],
    path: str | os.PathLike[str],
    layout: str | None = None,
) -> None:
    """Write completed tables, one below the other, replacing `path` only once the new file is whole.

    Parameters
    ----------
    original : pandas.DataFrame
        The table with its gaps.
    tables : sequence of pandas.DataFrame
        The completed tables.
    path : path
        Ends in ``.csv``, ``.tsv``, ``.parquet``, ``.xlsx``, ``.dta`` or ``.sav``.
    layout : {"long", "mice", "stata", "spss"}, optional
        ``"long"`` holds the completed tables alone. The others put `original` first, as table 0, under the
        names that R's ``as.mids``, Stata's ``mi import ice`` and SPSS look for. By default ``.dta`` gets
        ``"stata"``, ``.sav`` gets ``"spss"`` and the rest ``"long"``.

    Warns
    -----
    UserWarning
        With the R code that restores the order of levels, if R cannot learn it from the format.
    """
    chosen = check_output(path, layout, len(original), len(tables))
    suffix = Path(path).suffix.lower()
    described = _described(original)
    blocks = _blocks(described, tables, chosen)
    with replacing(path) as draft:
        if suffix == ".parquet":
            write_parquet(blocks, described, draft)
        elif suffix == ".xlsx":
            _excel(blocks, described, draft)
        elif suffix in (".dta", ".sav"):
            writer = packages.write_stata if suffix == ".dta" else packages.write_spss
            writer(pd.concat(blocks, ignore_index=True), described, draft)
        else:
            _text(blocks, draft, chosen)
    known = shapes.describe(described) if suffix in (".csv", ".tsv", ".xlsx") else {}
    if code := for_r.ordering_code(known, Path(path), chosen is LAYOUTS["mice"]):
        warnings.warn(
            f"R cannot learn the order of levels from a {suffix} file. To read it there, run:\n{code}",
            stacklevel=3,
        )


def _described(original: pd.DataFrame) -> pd.DataFrame:
    """The incomplete table under the names that are written, with what still holds of its codebook."""
    names = {name: " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in original}
    if len(set(names.values())) < original.shape[1]:
        raise ValueError("Two columns have the same name once it is written as text. Rename one of them.")
    described = original.set_axis(list(names.values()), axis=1)
    codebook.attach(described, {names[name]: entry for name, entry in codebook.entries(original).items()})
    return described


def _blocks(original: pd.DataFrame, tables: Sequence[pd.DataFrame], layout: Layout) -> Iterator[pd.DataFrame]:
    """Yield one table at a time, under the column names of `original`, with its index among the columns."""
    names, index = list(original.columns), original.index
    keys = {layout.table: 0, layout.case: np.arange(1, len(index) + 1)}
    if any(index.names) or not index.equals(pd.RangeIndex(len(index))):
        for level, name in enumerate(index.names):
            free = _unused("index" if name is None else str(name), [*keys, *names])
            keys[free] = index.get_level_values(level)
    if layout.with_original and (taken := [name for name in layout[:2] if name in names]):
        raise ValueError(f"This layout needs the column name {taken[0]!r} for itself. Rename that column.")
    front = pd.DataFrame({_unused(name, names): values for name, values in keys.items()})
    for number in range(not layout.with_original, len(tables) + 1):
        table = tables[number - 1] if number else original
        front[front.columns[0]] = number
        yield pd.concat([front, table.set_axis(names, axis=1).reset_index(drop=True)], axis=1)


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _spelt(column: pd.Series) -> pd.Series:
    """Spell truths as R does, and dates and durations as pandas does: Arrow writes them in raw units."""
    values = column.dtype.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if values.dtype.kind == "b" or pd.api.types.infer_dtype(values) == "boolean":
        return column.astype(object).map({True: "TRUE", False: "FALSE"}).astype("string")
    if isinstance(column.dtype, pd.CategoricalDtype) and values.dtype.kind in "iu":
        return packages.plain_values(column)
    if values.dtype.kind in "mM" or isinstance(values.dtype, pd.IntervalDtype | pd.PeriodDtype):
        codes, distinct = pd.factorize(column)
        spelt = pd.array(distinct.astype(str), dtype="string")
        return pd.Series(spelt.take(codes, allow_fill=True))
    return column


def _text(blocks: Iterable[pd.DataFrame], path: Path, layout: Layout) -> None:
    import pyarrow.csv

    sep = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("wb") as file:
        for number, block in enumerate(blocks):
            block = pd.DataFrame({name: _spelt(column) for name, column in block.items()})
            table = to_arrow(block)
            if number == 0:
                _check_text(table, layout)
            if layout is LAYOUTS["mice"] and any(column.null_count for column in table.columns):
                # R takes a blank in a column of text for a level.
                block.to_csv(file, sep=sep, na_rep="NA", index=False, header=number == 0, lineterminator="\n")
            else:
                options = pyarrow.csv.WriteOptions(include_header=number == 0, delimiter=sep)
                pyarrow.csv.write_csv(table, file, options)


def _check_text(table: pa.Table, layout: Layout) -> None:
    formulas = [name for name in table.column_names if re.match(_FORMULA, name)]
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if kind in (pa.string(), pa.large_string()):
            values = column.unique().cast(pa.large_string())
            if layout is LAYOUTS["mice"] and pc.any(pc.equal(values, "NA")).as_py():
                raise ValueError(
                    f"Column {name!r} has a level 'NA', which R would read as a gap. Rename the level, or "
                    "write a .parquet or .sav file with this layout."
                )
            if pc.any(pc.match_substring_regex(values, _FORMULA)).as_py():
                formulas.append(name)
    if formulas:
        warnings.warn(
            f"Text in {cited(formulas)} looks like a formula, and a text file cannot mark it as text. "
            "Write .xlsx if the file is to be opened in a spreadsheet.",
            stacklevel=5,
        )


def _excel(blocks: Iterable[pd.DataFrame], original: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet("imputations")
        sheet.freeze_panes(1, 0)
        styles = {kind: book.add_format({"num_format": form}) for kind, form in _EXCEL_TIMES.items()}
        row = 1
        for block in blocks:
            if block.shape[1] > _EXCEL_COLUMNS:
                raise ValueError(f"An Excel sheet holds {_EXCEL_COLUMNS:,} columns. Write .csv or .parquet.")
            kinds, columns = zip(*(_excel_cells(column) for _, column in block.items()), strict=True)
            if row == 1:
                for j, name in enumerate(block.columns):
                    sheet.write_string(0, j, name)
                    sheet.set_column(j, j, min(40, max(len(name) + 2, 19 if kinds[j] == "time" else 11)))
            typed = {"text": sheet.write_string, "number": sheet.write_number, "truth": sheet.write_boolean}
            writers = [(typed.get(kind, sheet.write_datetime), styles.get(kind)) for kind in kinds]
            for cells in zip(*columns, strict=True):
                for j, (cell, (put, style)) in enumerate(zip(cells, writers, strict=True)):
                    if cell is not None:
                        put(row, j, cell, style)
                row += 1
        if note := shapes.pieces(shapes.describe(original), _EXCEL_TEXT):
            hidden = book.add_worksheet(shapes.MARK)
            hidden.hide()
            for row, piece in enumerate(note):
                hidden.write_string(row, 0, piece)


def _excel_cells(column: pd.Series) -> tuple[str, list[object]]:
    """Return how a column is stored in a workbook, and its cells with None for gaps."""
    column = packages.plain_values(column)
    seen = column.dropna()
    kind = {"b": "truth", "i": "number", "u": "number", "f": "number"}.get(column.dtype.kind, "text")
    # Excel has no time zones, dates before 1900, negative durations or exact integers past 15 digits.
    if column.dtype.kind == "M" and seen.dt.tz is None and (seen >= "1900-03-01").all():
        kind = "day" if (seen == seen.dt.normalize()).all() else "time"
    elif column.dtype.kind == "m" and (seen >= pd.Timedelta(0)).all():
        kind = "span"
    elif column.dtype.kind in "iu" and (seen.abs() >= 10**15).any():
        kind = "text"
    cells = column.astype(object).where(column.notna(), None).tolist()
    if kind == "text":
        cells = [None if cell is None else str(cell) for cell in cells]
        if any(cell and len(cell) > _EXCEL_TEXT for cell in cells):
            raise ValueError(f"Column {column.name!r} has text too long for Excel. Write .csv or .parquet.")
    return kind, cells
