"""`read`: one entry point for every kind of file."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayesimpute.files import labelled
from bayesimpute.files.cells import to_frame
from bayesimpute.files.grid import trim
from bayesimpute.files.hints import Hints, listed
from bayesimpute.files.workbook import read_sheet

_TEXT = {".csv": "\t;|,", ".tsv": "\t;|,", ".tab": "\t;|,", ".txt": "\t;|, ", ".dat": "\t;|, "}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
EXTENSIONS = (*_TEXT, *_WORKBOOKS, *_PARQUET, *labelled.READERS)


def read(
    path: str | os.PathLike[str],
    *,
    missing: Sequence[str | float] = (),
    text: Sequence[str] = (),
    sheet: str | int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    names: Sequence[str] | None = None,
    catalog: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Read a table from a CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file.

    The separator, header row, decimal mark and spelling of dates are found from the file. Value labels become
    categories. Blanks, ``NA``, ``N/A``, a lone dot and the missing codes that the file declares become gaps.

    Parameters
    ----------
    path : path
        A local file. Its extension says which format it has.
    missing : list of str or float
        More values that mean a gap, in every column, such as ``["?", -999]``.
    text : list of str
        Columns to keep as written, in which only a blank is a gap.
    sheet : str or int, optional
        A workbook's sheet, by name or position from 0. By default, the first that is not a small cover sheet.
    sep : str, optional
        The character between the cells of a text file.
    decimal : {".", ","}, optional
        The decimal mark. Needed only if the file leaves it open, as ``1,234`` does.
    dayfirst : bool, optional
        Whether ``01/02/2024`` is in February. Needed only if no day in the file is above 12.
    encoding : str, optional
        Needed for text that is not UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
    skip : int, optional
        The number of rows above the header.
    names : list of str, optional
        Column names for a file that has no header.
    catalog : path, optional
        The ``.sas7bcat`` file with the value labels of a ``.sas7bdat`` file.

    Returns
    -------
    pandas.DataFrame

    Raises
    ------
    ValueError
        If the file can be read in two ways, or a column of numbers or dates holds a stray word. The message
        names the column, the value and the option that settles it.

    Warns
    -----
    UserWarning
        Once, listing the rows left out and the values that look like undeclared missing codes.
    """
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"There is no file {file}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if sep is not None and len(sep) != 1:
        raise ValueError(f"sep must be one character, not {sep!r}.")
    if skip is not None and skip < 0:
        raise ValueError(f"skip counts the rows above the header, so it cannot be {skip}.")
    codes = [missing] if isinstance(missing, str | int | float) else missing
    kept = [text] if isinstance(text, str) else list(text)
    hints = Hints([str(code) for code in codes], kept, decimal, dayfirst, skip, names)
    try:
        frame = _by_format(file, hints, sheet, sep, encoding, None if catalog is None else Path(catalog))
        if unknown := [name for name in kept if name not in frame.columns]:
            raise ValueError(
                f"text= names {listed(unknown)}, but the columns are {listed(frame.columns, 20)}."
            )
    except (ValueError, LookupError) as error:
        raise ValueError(f"Cannot read {file.name}: {error}") from None
    if hints.missing:
        for name in frame.columns:
            frame[name] = labelled.without_codes(frame[name], hints)
    if notes := hints.notes:
        warnings.warn("\n- ".join([f"In {file.name}:", *notes]), stacklevel=2)
    return frame


def _by_format(
    file: Path,
    hints: Hints,
    sheet: str | int | None,
    sep: str | None,
    encoding: str | None,
    catalog: Path | None,
) -> pd.DataFrame:
    suffix = file.suffix.lower()
    if suffix in _PARQUET or file.is_dir():
        return labelled.read_parquet(file)
    if suffix in labelled.READERS:
        return labelled.read_labelled(file, encoding, catalog, hints)
    if suffix in _WORKBOOKS:
        grid, stored = read_sheet(file, sheet, hints)
        return to_frame(trim(grid, hints), hints, ".", stored)
    if suffix in (".gz", ".bz2", ".zst"):
        suffix = Path(file.stem).suffix.lower()
    if suffix not in _TEXT and sep is None:
        raise ValueError(
            f"its extension is none of {' '.join(EXTENSIONS)}. If it is text, name its separator, as in "
            "sep=','. For a saved result, use bi.load."
        )

    from bayesimpute.files import delimited

    content = delimited.decode(file, encoding, hints)
    sep = sep or delimited.find_separator(content, _TEXT[suffix])
    grid = trim(delimited.split(content, sep, hints), hints)
    del content
    # Semicolons are what spreadsheets write in the countries that use a decimal comma.
    return to_frame(grid, hints, None if sep == ";" else ".", set())
