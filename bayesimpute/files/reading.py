"""`read`: one entry point for every kind of file."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from bayesimpute.files import labelled
from bayesimpute.files.cells import to_frame
from bayesimpute.files.grid import find_table
from bayesimpute.files.hints import Hints, spelt
from bayesimpute.files.parquet import read_parquet
from bayesimpute.files.workbook import read_workbook
from bayesimpute.wording import cited

_TEXT = {".csv": "\t;|,", ".tsv": "\t;|,", ".tab": "\t;|,", ".txt": "\t;|, ", ".dat": "\t;|, "}
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
EXTENSIONS = (*_TEXT, *_WORKBOOKS, *_PARQUET, *labelled.READERS)


def read(
    path: str | os.PathLike[str],
    *,
    missing: Sequence[str | float] = (),
    text: Sequence[str] = (),
    declared: Mapping[str | float, str | float] | None = None,
    sheet: str | int | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    first_year: int | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    header: int | None = None,
    footer: int | None = None,
    ragged: bool = False,
    names: Sequence[str] | None = None,
    catalog: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Read a table from a CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file.

    The separator, header row, decimal mark and spelling of dates are found from the file. Value labels become
    categories, and codes and labels are kept in ``attrs`` for `write`. Blanks, ``NA``, ``N/A`` and a lone dot
    become gaps.

    Parameters
    ----------
    path : path
        A local file. Its extension says which format it has.
    missing : list of str or float
        More values that mean a gap, in every column, such as ``["?", -999]``.
    text : list of str
        Columns to keep as written, in which only a blank is a gap.
    declared : dict, optional
        What becomes of values that an SPSS, Stata or SAS file declares missing: ``"gap"``, ``"keep"`` or a
        number. A key is a code or its label (``".a"``), one in one column (``"births:.a"``), or ``"*"``.
    sheet : str or int, optional
        A workbook's sheet, by name or position from 0. Needed only if several visible sheets hold tables.
    sep : str, optional
        The character between the cells of a text file.
    decimal : {".", ","}, optional
        The decimal mark. Needed only if the file leaves it open, as ``1,234`` does.
    dayfirst : bool, optional
        Whether ``01/02/2024`` is in February. Needed only if no day in the file is above 12.
    first_year : int, optional
        The earliest year that two digits can stand for: with 1930, ``29`` is 2029 and ``30`` is 1930.
    encoding : str, optional
        Needed for text that is not UTF-8, UTF-16 with a byte-order mark, or Windows-1252.
    skip : int, optional
        The number of rows above the header.
    header : int, optional
        The number of rows in the header. The second gives variable labels, or names within a group.
    footer : int, optional
        The number of rows at the end, not counting empty ones, that are not cases.
    ragged : bool
        Whether a row with too few cells lacks its last ones.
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
        Once, listing what was left out or assumed.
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
    if (header is not None and header < 1) or (footer is not None and footer < 0):
        raise ValueError("header counts rows from 1, and footer from 0. For no header, pass names=[...].")
    choices = {spelt(key): choice for key, choice in (declared or {}).items()}
    if wrong := [c for c in choices.values() if c not in ("gap", "keep") and not isinstance(c, int | float)]:
        raise ValueError(f"declared takes 'gap', 'keep' or a number for each code, not {wrong[0]!r}.")
    codes = [missing] if isinstance(missing, str | int | float) else missing
    kept = [text] if isinstance(text, str) else list(text)
    gaps = [str(code) for code in codes]
    hints = Hints(gaps, kept, choices, decimal, dayfirst, first_year, skip, header, footer, ragged, names)
    try:
        if file.suffix.lower() in labelled.READERS and not file.is_dir():
            frame = labelled.read_labelled(file, encoding, None if catalog is None else Path(catalog), hints)
        else:
            frame = _read_unlabelled(file, sheet, sep, encoding, hints)
            for name in frame.columns if gaps else ():
                frame[name] = labelled.without_codes(frame[name], hints)
        if unknown := [name for name in kept if name not in frame.columns]:
            raise ValueError(f"text= names {cited(unknown)}, but the columns are {cited(frame.columns, 20)}.")
    except (ValueError, LookupError) as error:
        raise ValueError(f"Cannot read {file.name}: {error}") from None
    if notes := hints.notes:
        warnings.warn("\n- ".join([f"In {file.name}:", *notes]), stacklevel=2)
    return frame


def _read_unlabelled(
    file: Path, sheet: str | int | None, sep: str | None, encoding: str | None, hints: Hints
) -> pd.DataFrame:
    suffix = file.suffix.lower()
    if suffix in _PARQUET or file.is_dir():
        return read_parquet(file)
    if suffix in _WORKBOOKS:
        return read_workbook(file, sheet, hints)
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
    # R's `write.table` opens the second line with the quoted label of a row.
    row_labels = bool(re.match(rb'[^\r\n]*[\r\n]+"', content))
    grid = find_table(delimited.split(content, sep), hints, row_labels, sep == " ")
    del content
    # Semicolons are what spreadsheets write in the countries that use a decimal comma.
    return to_frame(grid, hints, None if sep == ";" else ".", set())
