"""Showing a table with the notes that a reader of its numbers must see."""

import inspect
import warnings
from collections.abc import Iterable
from html import escape
from pathlib import Path
from textwrap import fill

import pandas as pd


def warn(messages: Iterable[str]) -> None:
    """Warn at the first caller outside this package."""
    for message in messages:
        frame, level = inspect.currentframe(), 1
        while frame and Path(__file__).parents[1] in Path(frame.f_code.co_filename).parents:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, UserWarning, stacklevel=level)


def notes_text(notes: Iterable[str]) -> str:
    return "".join("\n" + fill(f"Note: {note}", 100, subsequent_indent="  ") for note in notes)


def notes_html(notes: Iterable[str]) -> str:
    return "".join(f"<p><small>Note: {escape(note)}</small></p>" for note in notes)


class NotedFrame(pd.DataFrame):
    """A DataFrame that prints all its columns, and `attrs["notes"]` under them."""

    @property
    def _constructor(self) -> type["NotedFrame"]:
        return NotedFrame

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", 20, "display.width", 120):
            return super().__repr__() + notes_text(self.attrs.get("notes", ()))

    def _repr_html_(self) -> str | None:
        table = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        return table and table + notes_html(self.attrs.get("notes", ()))


def noted(frame: pd.DataFrame, notes: Iterable[str]) -> pd.DataFrame:
    """`frame`, printing these notes."""
    frame = NotedFrame(frame)
    frame.attrs["notes"] = tuple(notes)
    return frame


def p_text(p: float) -> str:
    return "" if pd.isna(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def rounded(summary: pd.DataFrame) -> pd.DataFrame:
    """A summary as text, to the digits that are worth reading."""
    formats = {"p": p_text, "df": lambda df: f"{df:.1f}" if df < 1e5 else ">1e5", "fmi": "{:.2f}".format}
    formats |= {"r_hat": "{:.3f}".format, "mc_error": "{:.2g}".format, "ess": "{:.0f}".format}
    columns = {name: summary[name].map(formats.get(name, "{:.4g}".format)) for name in summary.columns}
    return pd.DataFrame(columns).rename_axis(index=None)
