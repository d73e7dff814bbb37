"""What a format cannot say about a column, kept in a note inside the file: above all, the order of levels."""

import json
from typing import Any

import pandas as pd

from bayesimpute.table import codebook

MARK = "bayesimpute"
Shapes = dict[str, dict[str, Any]]


def shape_of(column: pd.Series) -> dict[str, Any]:
    """A categorical column's order, and its levels as they are written: numbers, or else text."""
    levels = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else pd.Index([])
    if levels.empty or levels.inferred_type == "boolean" or levels.dtype.kind in "mM":
        return {}
    exact = levels.dtype.kind == "f" or (levels.dtype.kind in "iu" and all(abs(n) < 10**15 for n in levels))
    return {"levels": levels.tolist() if exact else [*map(str, levels)], "ordered": bool(column.cat.ordered)}


def describe(table: pd.DataFrame) -> Shapes:
    """The shape of each column that has one."""
    return {str(name): shape for name, column in table.items() if (shape := shape_of(column))}


def pieces(shapes: Shapes, length: int) -> list[str]:
    """The note, in ASCII pieces without spaces, which some formats trim."""
    text = json.dumps({MARK: shapes}, separators=(",", ":")).replace(" ", r"\u0020") if shapes else ""
    return [text[start : start + length] for start in range(0, len(text), length)]


def parse(notes: str) -> Shapes:
    """Find the note among a file's others."""
    try:
        found = json.JSONDecoder().raw_decode(notes, notes.index(f'{{"{MARK}":'))[0][MARK]
        return {name: dict(shape) for name, shape in found.items()}
    except (ValueError, TypeError, AttributeError):
        return {}


def worded(shapes: Shapes) -> list[str]:
    """The columns whose levels are text, however much they look like numbers or gaps."""
    return [
        name for name, shape in shapes.items() if any(isinstance(v, str) for v in shape.get("levels", ()))
    ]


def restore(frame: pd.DataFrame, shapes: Shapes) -> pd.DataFrame:
    """Give columns their types back, unless the file has since been edited so that they no longer fit."""
    book = codebook.entries(frame) if shapes else {}
    for name, shape in shapes.items():
        if name not in frame.columns:
            continue
        column = frame[name]
        if "levels" in shape and set(column.dropna().unique()) <= set(shape["levels"]):
            frame[name] = pd.Categorical(column.astype(object), shape["levels"], shape.get("ordered", False))
        elif shape.get("type") == "seconds" and column.dtype.kind in "if":
            frame[name] = pd.to_timedelta(column, unit="s").dt.round("us")
        elif shape.get("type") == "integer" and column.dropna().astype(str).str.fullmatch(r"-?\d+").all():
            frame[name] = pd.array([None if pd.isna(cell) else int(cell) for cell in column])
    if book:
        codebook.attach(frame, book)
    return frame
