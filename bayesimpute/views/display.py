"""What a result shows on screen: what was done, what needs a look, and the next step."""

from html import escape
from keyword import iskeyword
from typing import NamedTuple

import pandas as pd

from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

_MOST_LINES = 12


class Overview(NamedTuple):
    title: str
    columns: pd.DataFrame
    notes: list[str]
    steps: list[tuple[str, str]]


def overview(table: Table, diagnostics: pd.DataFrame, notes: list[Note], model: str, run: Run) -> Overview:
    rows, columns = table.frame.shape
    title = (
        f"{run.m} completed tables of {rows:,} rows x {columns:,} columns; {table.n_filled:,} cells filled "
        f"by {model.partition('(')[0]}, seed {run.seed}"
    )
    shown = diagnostics.round({"r_hat": 2}).astype({"ess": int})
    shown.insert(0, "kind", [table.fields[j].kind for j in table.incomplete])
    shown.insert(1, "filled", [len(table.gap_rows[j]) for j in table.incomplete])
    lines: list[str] = [note for note in notes if not note.routine]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more in .notes"]
    analysis = [run.analysis or _example_formula(table), *([run.family] if run.family else [])]
    steps = [
        (f".pool({', '.join(map(repr, analysis))})", "fit a model to every table and pool it"),
        (".cells()", "how sure each filled cell is"),
        (".point()", "one best-guess table (not for standard errors)"),
        (".notes", "every automatic decision"),
    ]
    return Overview(title, shown, lines, steps)


def as_text(view: Overview) -> str:
    width = max(len(call) for call, _ in view.steps)
    parts = [
        view.title,
        view.columns.to_string(max_rows=2 * _MOST_LINES) if len(view.columns) else "",
        "\n".join(f"Note: {note}" for note in view.notes),
        "Next:\n" + "\n".join(f"  {call:<{width}}  {purpose}" for call, purpose in view.steps),
    ]
    return "\n\n".join(filter(None, parts))


def as_html(view: Overview) -> str:
    columns = view.columns.to_html(max_rows=2 * _MOST_LINES, border=0) if len(view.columns) else ""
    notes = "".join(f"<li>{escape(note)}</li>" for note in view.notes)
    steps = "".join(f"<li><code>{escape(call)}</code>: {purpose}</li>" for call, purpose in view.steps)
    return (
        f"<div><p><b>{escape(view.title)}</b></p>{columns}<ul>{notes}</ul><p>Next:</p><ul>{steps}</ul></div>"
    )


def _example_formula(table: Table) -> str:
    usable = [f for f in table.fields if isinstance(f.name, str) and f.kind != "date" and f.n_levels <= 10]
    # A column with gaps makes the better example, and is never a serial number.
    gapped = {table.names[j] for j in table.incomplete}
    usable.sort(key=lambda field: field.name not in gapped)
    outcome = next((field for field in usable if not field.levelled), None)
    if outcome is None or len(usable) < 2:
        return "y ~ x + z"
    names = [str(field.name) for field in (outcome, *(other for other in usable if other is not outcome))]
    terms = [name if name.isidentifier() and not iskeyword(name) else f"`{name}`" for name in names[:3]]
    return f"{terms[0]} ~ {' + '.join(terms[1:])}"
