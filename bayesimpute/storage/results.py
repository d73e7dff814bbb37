"""Which parts of a result are stored, and how they are put together again."""

import io
import os
import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from bayesimpute.files.reading import EXTENSIONS
from bayesimpute.models.base import Model, named_model
from bayesimpute.sampling.posterior import CellSummary, Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.storage import container
from bayesimpute.storage.coding import Encoder, decode
from bayesimpute.storage.format_1 import as_notes
from bayesimpute.table import Column, Field, Table, codebook
from bayesimpute.table.notes import Note
from bayesimpute.table.units import Units


@dataclass(frozen=True)
class UnsavedFunction:
    """Stands where a column's ``method=function`` stood, since a file holds no code."""

    column: Any

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"Column {self.column!r} was imputed by your own function, which a saved file cannot hold. "
            "To fill new rows, call bi.impute again with that function."
        )


_RECORDS = {
    record.__name__: record
    for record in (CellSummary, Column, Field, Note, Posterior, Run, Units, UnsavedFunction)
}


def save(path: str | os.PathLike[str], table: Table, posterior: Posterior, model: Model, run: Run) -> None:
    """Write a result. If the write fails or is killed, an earlier file at `path` stays whole."""
    if Path(path).suffix.lower() in EXTENSIONS:
        raise ValueError(
            f"save writes a netCDF file, and {Path(path).name} is the name of a data file. End the name in "
            ".nc, or use result.write(path) for the completed tables."
        )
    columns = dict(table.columns)
    for name, spec in columns.items():
        if callable(spec.method) and not isinstance(spec.method, UnsavedFunction):
            columns[name] = replace(spec, method=UnsavedFunction(name))
            warnings.warn(
                f"The function that imputes {name!r} is not saved. The loaded result has all its tables and "
                "draws, but cannot run that function for new rows.",
                stacklevel=3,
            )
    parts = {
        "model": model.name,
        "settings": model.get_params(),
        "run": replace(run, executor=None),
        "posterior": posterior,
        "codebook": _codebook(table),
        "polars": None
        if table.source is None
        else np.frombuffer(table.source.write_ipc(None).getvalue(), "u1"),
        "table": {
            "frame": table.frame,
            "columns": columns,
            "fields": tuple(
                replace(field, spec=columns.get(field.name, field.spec)) for field in table.fields
            ),
            "constants": table.constants,
            "carried": table.carried,
            "notes": table.notes,
        },
    }
    encoder = Encoder(_RECORDS)
    try:
        contents = encoder(parts)
    except TypeError as error:
        raise ValueError(
            f"{_culprit(table)}: {error}. Convert it to text or drop it, and impute again."
        ) from None
    container.write(path, contents, encoder.arrays)


def _codebook(table: Table) -> str | None:
    """What still holds of the codebook. The labels of columns that were dropped stay out of the file."""
    frame = table.frame.copy(deep=False)
    codebook.attach(frame, codebook.entries(table.frame))
    return frame.attrs.get(codebook.KEY)


def _culprit(table: Table) -> str:
    for name, column in table.frame.items():
        try:
            Encoder(_RECORDS)(column.reset_index(drop=True))
        except TypeError:
            return f"Column {name!r}"
    return "The index or a setting"


def load(path: str | os.PathLike[str]) -> tuple[Table, Posterior, Model, Run]:
    """Read what `save` wrote."""
    file = Path(path).expanduser()
    contents, arrays = container.read(file)
    try:
        parts = decode(contents, arrays, _RECORDS)
        if parts.get("codebook"):
            parts["table"]["frame"].attrs[codebook.KEY] = parts["codebook"]
        uncoded = Table(**parts["table"], values=np.empty(0), source=_polars(parts["polars"]))
        names, posterior = uncoded.frame.columns, parts["posterior"]
        table = replace(
            uncoded, values=uncoded.like(uncoded.frame).values, notes=as_notes(uncoded.notes, names)
        )
        posterior = replace(posterior, notes=as_notes(posterior.notes, names))
        return table, posterior, named_model(parts["model"], **parts["settings"]), parts["run"]
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise container.damaged(file) from error


def _polars(stored: np.ndarray | None) -> Any:
    """The polars table that was imputed. Without polars, the result gives pandas tables."""
    if stored is None or find_spec("polars") is None:
        return None
    import polars

    return polars.read_ipc(io.BytesIO(stored.tobytes()))
