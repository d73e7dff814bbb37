"""Give each column of text cells its type."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesimpute.files import dates, numbers
from bayesimpute.files.grid import Grid
from bayesimpute.files.hints import Hints
from bayesimpute.table import codebook
from bayesimpute.wording import cited

_TRUTH = {"true": True, "false": False}
_DATE_NAME = re.compile(r"(?<![a-z])date(?![a-z])", re.IGNORECASE)
_CODE = re.compile(r"[A-Z]{1,4}")
_NOT_CODES = {"YES", "NO", "OK", "AB", *(a + b for a in "ACGT" for b in "ACGT")}  # answers, blood, genotypes
_REGIONS = {"EU", "EMEA", "APAC", "LATAM"}
# ISO 3166's two-letter codes of countries, by first letter, with UK, EL and XK.
_COUNTRIES = (
    "A:DEFGILMOQRSTUWXZ B:ABDEFGHIJLMNOQRSTVWYZ C:ACDFGHIKLMNORUVWXYZ D:EJKMOZ E:CEGHLRST F:IJKMOR "
    "G:ABDEFGHILMNPQRSTUWY H:KMNRTU I:DELMNOQRST J:EMOP K:EGHIMNPRWYZ L:ABCIKRSTUVY "
    "M:ACDEFGHKLMNOPQRSTUVWXYZ N:CEFGILOPRUZ O:M P:AEFGHKLMNRSTWY Q:A R:EOSUW S:ABCDEGHIJKLMNORSTVXYZ "
    "T:CDFGHJKLMNORTVWZ U:AGKMSYZ V:ACEGINU W:FS X:K Y:ET Z:AMW"
)
_PLACES = {group[0] + second for group in _COUNTRIES.split() for second in group[2:]}


def to_frame(grid: Grid, hints: Hints, usual_mark: str | None, stored: set[str]) -> pd.DataFrame:
    """Convert a grid.

    `usual_mark` is the decimal mark to assume where the file shows none. The columns named in `stored` were
    fractions in a workbook, so they have a decimal point whatever the locale.
    """
    names = [name or f"column {j + 1}" for j, name in enumerate(grid.names)]
    written = dict(zip(names, grid.columns, strict=True))
    if len(written) < len(names):
        raise ValueError("a column has no name. Give each its own name.")
    cells = {name: _with_gaps(name, column, hints) for name, column in written.items()}
    _require_na_is_a_gap(written, cells, hints)
    free = [column[:2000] for name, column in cells.items() if name not in {*hints.text, *stored}]
    marks = {hints.decimal} if hints.decimal else numbers.marks_shown(free)
    orders = dates.orders_shown(cell for column in free for cell in column[:200].drop_null().to_pylist())
    columns = {}
    for name, column in cells.items():
        own = {"."} if name in stored else marks
        simple = "," not in own and (bool(own) or usual_mark == ".")
        if name in hints.text:
            values = column.to_pandas()
        elif column.null_count == len(column):
            values = np.full(len(column), np.nan)
        elif not simple or (values := numbers.plain(column)) is None:
            values = _convert(name, column, grid.lines, own, usual_mark, orders, hints)
        dated = _DATE_NAME.search(name) and values.dtype.kind in "if"
        if dated and 10_000 < values.min() <= values.max() < 60_000:
            hints.notes.append(f"Column {name!r} was read as numbers, which may be counts of days.")
        columns[name] = values
    # Copying joins the columns into blocks, which pandas needs only for wide tables.
    frame = pd.DataFrame(columns, copy=len(columns) > 50)
    labels = frame[names[0]]
    # R and pandas write row labels as a first column with no name.
    if not grid.names[0] and len(names) > 1 and labels.is_unique and labels.notna().all():
        frame = frame.set_index(names[0]).rename_axis(None)
    book = {name: codebook.Entry(text) for name, text in grid.captions.items() if name in frame}
    codebook.attach(frame, book)
    return frame


def _with_gaps(name: str, column: pa.Array, hints: Hints) -> pa.Array:
    if name in hints.text:
        return column
    gaps = pc.is_in(column, pa.array(list(hints.gaps), column.type))
    if not gaps.true_count:
        return column
    found = column.filter(gaps).unique().to_pylist()
    meant = ("#N/A", "#NULL!", *hints.missing)
    if errors := [cell for cell in found if cell[0] == "#" and cell not in meant]:
        hints.notes.append(f"Column {name!r} holds spreadsheet errors ({cited(errors)}), read as gaps.")
    return pc.if_else(gaps, None, column)


def _require_na_is_a_gap(written: dict[str, pa.Array], cells: dict[str, pa.Array], hints: Hints) -> None:
    """NA is also Namibia, North America, sodium and many people's initials."""
    if "NA" in hints.missing:
        return
    lost = [name for name, column in cells.items() if column.null_count > written[name].null_count]
    holders = [name for name in lost if pc.equal(written[name], "NA").true_count]
    others = {name: set(cells[name].drop_null()[:2000].to_pylist()) - _NOT_CODES for name in holders}
    coded = [name for name in holders if others[name] and all(map(_CODE.fullmatch, others[name]))]
    for name in holders:
        places = 5 * len(others[name] & _PLACES) >= 4 * len(others[name]) > 0 or others[name] & _REGIONS
        # A file that writes NA among its numbers uses it for a gap.
        paired = name in coded and len(coded) == len(holders) and any(len(code) == 2 for code in others[name])
        genotypes = len(set("".join(others[name]))) <= 2
        if places or (paired and not genotypes):
            raise ValueError(
                f"column {name!r} holds 'NA' among codes such as {cited(sorted(others[name]), 2)}. If it is "
                f"a code too, pass text=[{name!r}]; if it is a gap, pass missing=['NA']."
            )


def _convert(
    name: str,
    column: pa.Array,
    lines: np.ndarray,
    marks: set[str],
    usual_mark: str | None,
    orders: set[str],
    hints: Hints,
) -> pd.Series:
    """Convert the distinct values, and spread them over the rows."""
    encoded = column.dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    values = pd.Series(pd.array(encoded.dictionary, dtype="string[pyarrow]"))

    def strays(unread: np.ndarray, what: str) -> tuple[str, str]:
        words = values[unread].tolist()
        line = lines[np.argmax(codes == np.argmax(unread))]
        cause = f"column {name!r} holds {what}, but also {cited(words)} (first in row {line})."
        return cause, f"If that means a gap, pass missing=[{words[0]!r}]"

    def refuse(unread: np.ndarray, what: str) -> ValueError:
        cause, remedy = strays(unread, what)
        rows = np.flatnonzero(unread[codes] & (codes >= 0))
        if rows[-1] == 0:
            remedy += f"; if the row belongs to the header, pass header={(hints.header or 1) + 1}"
        elif (last := len(codes) - rows[0]) <= 3 < rows[0]:
            remedy += f"; if the table ends above that row, pass footer={(hints.footer or 0) + last}"
        return ValueError(f"{cause} {remedy}; else correct it, or keep the column with text=[{name!r}].")

    if len(values) <= 6 and values.str.lower().isin(list(_TRUTH)).all():
        truths = pd.array([_TRUTH[value.lower()] for value in values]).take(codes, allow_fill=True)
        return pd.Series(truths, dtype="boolean" if column.null_count else bool)

    times = dates.parse(name, values, orders, hints)
    if times is not None and times.notna().mean() >= 0.5:
        if times.isna().any():
            raise refuse(times.isna().to_numpy(), "dates")
        return pd.Series(times.array.take(codes, allow_fill=True))

    if numbers.are_answers(name, values, "," in marks or usual_mark is None, hints):
        return column.to_pandas()
    digits = numbers.respell(name, values, marks, hints)
    unread = digits.isna().to_numpy()
    if not unread.any():
        converted = numbers.plain(pa.array(digits.array).cast(pa.large_string()).take(encoded.indices))
        if converted is not None:
            return converted
    elif not unread.all() and not digits.str.contains(r"^0\d+$").any():
        share = unread[codes[codes >= 0]].mean()
        few = unread.sum() <= 3 or share <= 0.05
        minority = share <= 0.5 or unread.mean() <= 0.5
        many = (~unread).sum() > numbers.MANY
        # Fractions and limits of detection are measurements, unless they stand among codes such as E11.9.
        fractions = digits.str.contains(r"\.\d*[1-9]").sum() > 2
        limits = many and values[unread].str.match("[<>≤≥]").any()
        measured = (fractions or limits) and not values[unread].str.match(r"[A-Za-z]+\d|[\d.]+\.\d+\.").any()
        if (few and many) or (measured and minority):
            raise refuse(unread, "numbers")
        if minority:
            cause, remedy = strays(unread, "numbers")
            hints.notes.append(f"C{cause[1:]} It was read as text. {remedy}.")
    levels = encoded.dictionary.cast(pa.large_string())
    if not pc.all(pc.string_is_ascii(levels)).as_py():
        levels = pa.array([unicodedata.normalize("NFC", value) for value in values], levels.type)
    return levels.take(encoded.indices).to_pandas()
