"""What a result shows on screen: what was done, what needs a look, and the next step."""

from html import escape

import pandas as pd

from bayesimpute.formula.expressions import quoted
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

_MOST_LINES = 12


class Overview:
    def __init__(self, table: Table, diagnostics: pd.DataFrame, notes: list[Note], model: str, run: Run):
        rows, columns = table.frame.shape
        self.title = (
            f"{run.m} completed tables of {rows:,} rows x {columns:,} columns; {table.n_filled:,} cells "
            f"filled by {model.partition('(')[0]}, seed {run.seed}"
        )
        self.columns = diagnostics.round({"r_hat": 2}).astype({"ess": int})
        self.columns.insert(0, "kind", [table.fields[j].kind for j in table.incomplete])
        self.columns.insert(1, "filled", [len(table.gap_rows[j]) for j in table.incomplete])
        self.notes: list[str] = [note for note in notes if not note.routine]
        if len(self.notes) > _MOST_LINES:
            self.notes[_MOST_LINES:] = [f"and {len(self.notes) - _MOST_LINES} more in .notes"]
        analysis = [run.analysis or _example_formula(table), *([run.family] if run.family else [])]
        self.steps = [
            (f".pool({', '.join(map(repr, analysis))})", "fit a model to every table and pool it"),
            (".cells()", "how sure each filled cell is"),
            (".point()", "one best-guess table (not for standard errors)"),
            (".notes", "every automatic decision"),
        ]

    def text(self) -> str:
        width = max(len(call) for call, _ in self.steps)
        columns = self.columns.to_string(max_rows=2 * _MOST_LINES) if len(self.columns) else ""
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        steps = "\n".join(f"  {call:<{width}}  {purpose}" for call, purpose in self.steps)
        return "\n\n".join(filter(None, [self.title, columns, notes, f"Next:\n{steps}"]))

    def html(self) -> str:
        title = f"<p><b>{escape(self.title)}</b></p>"
        columns = self.columns.to_html(max_rows=2 * _MOST_LINES, border=0) if len(self.columns) else ""
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        steps = "".join(f"<li><code>{escape(call)}</code>: {purpose}</li>" for call, purpose in self.steps)
        return f"<div>{title}{columns}<ul>{notes}</ul><p>Next:</p><ul>{steps}</ul></div>"


def _example_formula(table: Table) -> str:
    usable = [f for f in table.fields if isinstance(f.name, str) and f.kind != "date" and f.n_levels <= 10]
    # A column with gaps makes the better example, and is never a serial number.
    gapped = {table.names[j] for j in table.incomplete}
    usable.sort(key=lambda field: field.name not in gapped)
    outcome = next((field for field in usable if not field.levelled), None)
    if outcome is None or len(usable) < 2:
        return "y ~ x + z"
    terms = [quoted(field.name) for field in usable if field is not outcome]
    return f"{quoted(outcome.name)} ~ {' + '.join(terms[:2])}"
