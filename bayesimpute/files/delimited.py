"""Split a text file into rows of cells."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
from bs4 import UnicodeDammit

from bayesimpute.files.grid import ROWS
from bayesimpute.files.hints import Hints
from bayesimpute.files.rows import HEAD

_BATCH = 500  # rows; with more alive at once, Python's garbage collector takes most of the time
_LONGEST_CELL = 2**31 - 1


def decode(path: Path, encoding: str | None, hints: Hints) -> bytes:
    """Return the text of a file, which may be compressed, as UTF-8."""
    with pa.input_stream(str(path)) as stream:
        raw = stream.read()
    if not raw:
        raise ValueError("it is empty.")
    stated = [codecs.lookup(encoding).name] if encoding else []
    text = UnicodeDammit(raw, known_definite_encodings=stated, user_encodings=["utf-8", "cp1252"])
    used = codecs.lookup(text.original_encoding or "utf-8").name
    if used not in stated and not used.startswith("utf"):
        hints.notes.append(
            f"The text is not {encoding or 'UTF-8'} and was read as {used}. If its letters look wrong, "
            "name the encoding, as in encoding='cp1251'."
        )
    return (text.unicode_markup or "").encode()


def _records(content: bytes, sep: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    lines: Iterator[str] = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    if sep == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def find_separator(content: bytes, candidates: str) -> str:
    """Pick the candidate that splits the most rows into one same number of cells; the first wins a tie."""

    head = content[:100_000].decode(errors="ignore").encode()

    def agreement(sep: str) -> int:
        widths = Counter(len(row) for row in islice(_records(head, sep), HEAD) if row)
        split = {width: count for width, count in widths.items() if width > 1}
        return max(split.values()) if split and sum(split.values()) >= widths[1] else 0

    best = max(candidates, key=agreement)
    return best if agreement(best) else ","


def split(content: bytes, sep: str) -> pa.Array:
    """Return every row as a list of its cells."""
    records = _records(content, sep, strict=True)
    batches: list[pa.Array] = []
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        while True:
            rows: list[list[str]] = []
            rows.extend(islice(records, _BATCH))
            if not batches and rows and "".join(rows[0]).startswith("sep="):
                rows[0] = []
            batches.append(pa.array(rows, ROWS))
            if len(rows) < _BATCH:
                return pa.concat_arrays(batches)
    except csv.Error as error:
        raise ValueError(
            f"a quotation mark in row {_BATCH * len(batches) + len(rows) + 1} is out of place or never "
            f"closed ({error}). Put that cell in quotation marks, and double those inside it."
        ) from None
    finally:
        csv.field_size_limit(limit)
