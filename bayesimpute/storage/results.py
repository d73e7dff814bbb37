"""Which parts of a result are stored, and how they are put together again.

The groups that other programs read, with the manifest in /bayesimpute, are the stable tier. /state holds what
only one version of a model's sampler understands, and a result loads without it.
"""

import io
import json
import os
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np
import pandas as pd

from bayesimpute.files.reading import EXTENSIONS
from bayesimpute.models.base import Model, named_model
from bayesimpute.relations.forms import Lookup, Order, Product, Sum
from bayesimpute.sampling.posterior import CellSummary, Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.storage import container, format_1
from bayesimpute.storage.coding import Encoder, decode, fields_of, frame_of, values_of
from bayesimpute.storage.container import Group
from bayesimpute.storage.variables import Variable, publish, read_cells, unchosen, write_cells, write_table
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
    for record in (CellSummary, Column, Field, Note, Posterior, Run, Units, UnsavedFunction, Variable)
} | {f"{form.__name__}Relation": form for form in (Lookup, Order, Product, Sum)}


def save(path: Any, table: Table, posterior: Posterior, model: Model, run: Run, notes: list[Note]) -> None:
    """Write a result. If the write fails or is killed, an earlier file at `path` stays whole."""
    if Path(path).suffix.lower() in EXTENSIONS:
        raise ValueError(
            f"save writes a netCDF file, and {Path(path).name} is the name of a data file. End the name in "
            ".nc, or use result.write(path) for the completed tables."
        )
    specs = dict(table.columns)
    for name, spec in specs.items():
        if callable(spec.method) and not isinstance(spec.method, UnsavedFunction):
            specs[name] = replace(spec, method=UnsavedFunction(name))
            warnings.warn(
                f"The function that imputes {name!r} is not saved. The loaded result has all its tables and "
                "draws, but cannot run that function for new rows.",
                stacklevel=3,
            )
    frame = table.frame.copy(deep=False)
    codebook.attach(frame, codebook.entries(table.frame))  # dropped columns' labels stay out of the file
    parts: dict[str, Any] = {"model": model.name, "settings": model.get_params(), "run": run}
    given = {str(name): spec.given() for name, spec in specs.items()}
    settings = json.dumps(parts | {"run": fields_of(run), "columns": given}, default=str, skipkeys=True)
    state, shape, chosen = [posterior.parameters, posterior.fixed], posterior.cells.shape, posterior.chosen
    fields = tuple(replace(field, spec=specs.get(field.name, field.spec)) for field in table.fields)
    parts |= {
        "codebook": frame.attrs.get(codebook.KEY),
        "polars": _write_polars(table.source, frame),
        "table": {name: getattr(table, name) for name in ("constants", "carried", "notes", "relations")},
        "cells": (chosen, posterior.cells[unchosen(shape, chosen)], shape),
        "state": (model.state_version, None if posterior.stale else _seal(state)),
    }
    parts["table"] |= {"columns": specs, "fields": fields}
    with container.writing(path, settings=settings, codebook=parts["codebook"] or "{}") as group:
        columns = write_table(group("table"), table)
        parts["frame"] = [_write_index(group("index"), frame.index), frame.columns, *columns]
        write_cells(group("cells"), private := group("bayesimpute"), table, posterior)
        written: dict[int, Any] = {}  # by identity, since most models label their state as it stands
        parts["posterior"] = _write_draws(group, table, posterior, written)
        said = group("notes")
        for part in ("column", "code", "text"):
            texts = ["" if (value := getattr(note, part)) is None else str(value) for note in notes]
            publish(said, part, ["note"], np.array(texts, str))
        _write_pool(private, parts, table)
        named = [{name: written.get(id(array), array) for name, array in part.items()} for part in state]
        _write_pool(group("state"), named, table)


def _write_index(group: Group, index: pd.Index) -> Any:
    if isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index))):
        return index
    levels = [index.get_level_values(k) for k in range(index.nlevels)]
    stored = [publish(group, str(level.name or "label"), ["row"], values_of(level)) for level in levels]
    compact = isinstance(index, pd.RangeIndex | pd.MultiIndex) or getattr(index, "freq", None) is not None
    return index if compact else (stored[0], index.name)


def _write_draws(group: Callable[[str], Group], table: Table, posterior: Posterior, written: Any) -> Any:
    traces, stats, labelled = group("traces"), group("sample_stats"), {}
    for name, parts in (posterior.labelled or {}).items():
        own = group(name)
        for key, (dims, values) in (parts[1] | parts[0]).items():  # coordinates first: they make dimensions
            written[id(values)] = publish(own, key, dims, values)
        labelled[name] = tuple({k: (dims, written[id(v)]) for k, (dims, v) in part.items()} for part in parts)
    axes = {"incomplete": [str(table.names[j]) for j in table.incomplete], "measure": ["mean", "sd"]}
    for key, labels in axes.items():
        publish(traces, key, [key], np.array(labels, str))
    dims, comment = ("chain", "sweep", "incomplete", "measure"), "of standardised numbers, or of level codes"
    return {
        "trace": publish(traces, "trace", dims, posterior.trace, comment=comment),
        "statistics": {k: publish(stats, k, ["chain", "draw"], v) for k, v in posterior.statistics.items()},
        "notes": posterior.notes,
        "labelled": labelled,
    }


def _write_pool(group: Group, parts: Any, table: Table) -> None:
    encoder = Encoder(_RECORDS)
    try:
        contents = encoder(parts)
    except TypeError as error:
        raise ValueError(
            f"{_culprit(table)}: {error}. Convert it to text or drop it, and impute again."
        ) from None
    group.pool(contents, encoder.arrays)


def _culprit(table: Table) -> str:
    for name, column in table.frame.items():
        try:
            Encoder(_RECORDS)(column.reset_index(drop=True))
        except TypeError:
            return f"Column {name!r}"
    return "The index or a setting"


def _seal(state: list[dict[str, np.ndarray]]) -> int:
    """A checksum that ties each array's values to its name, dtype and shape."""
    seal = 0
    for name, array in (item for part in state for item in part.items()):
        seal = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), seal)
        seal = zlib.crc32(array.ravel().view(np.uint8), seal) if array.dtype.kind in "biuf" else seal
    return seal


def load(path: str | os.PathLike[str]) -> tuple[Table, Posterior, Model, Run]:
    """Read what `save` wrote, in this format or an earlier one."""
    with container.reading(Path(path).expanduser()) as (file, version):
        read: dict[str, Any] = {}

        def variable(path: str, **how: Any) -> Any:
            return read[path] if path in read else read.setdefault(path, Variable(path, **how).read(file))

        def unpack(group: h5py.Group) -> Any:
            return decode(*container.read_pool(group), _RECORDS | {"Variable": variable})

        parts = unpack(file if version == 1 else file["bayesimpute"])
        frame = parts["table"].pop("frame") if version == 1 else _frame(*parts["frame"])
        if parts.get("codebook"):
            frame.attrs[codebook.KEY] = parts["codebook"]
        table = Table(frame, **parts["table"], values=np.empty(0), source=_polars(parts["polars"], frame))
        table = replace(table, values=table.like(frame).values, relations=table.relations or ())
        model = named_model(parts["model"], **parts["settings"])
        state_version, seal = parts.get("state", (1, None))
        if version == 1:
            table, posterior = format_1.migrate(table, parts)
        else:
            draws = read_cells(file, table, *parts["cells"]) | parts["posterior"]
            posterior = Posterior(**draws, stale="is absent or damaged")
            with suppress(*container.DAMAGE):
                if state_version == model.state_version and _seal(state := unpack(file["state"])) == seal:
                    posterior = replace(posterior, parameters=state[0], fixed=state[1], stale=None)
    if state_version != model.state_version:
        posterior = replace(posterior, parameters={}, fixed={}, stale="is of another version of bayesimpute")
    return table, posterior, model, parts["run"]


def _frame(index: Any, *columns: Any) -> pd.DataFrame:
    if not isinstance(index, pd.Index):
        index = pd.Index(index[0], dtype=index[0].dtype, name=index[1], tupleize_cols=False)
    return frame_of(index, *columns)


def _write_polars(source: Any, frame: pd.DataFrame) -> np.ndarray | None:
    """The polars table that was imputed, or only its schema if `frame` gives the rest."""
    if source is None:
        return None
    import polars

    with suppress(polars.exceptions.PolarsError, *container.DAMAGE):
        source = source.clear() if polars.from_pandas(frame).cast(source.schema).equals(source) else source
    return np.frombuffer(source.write_ipc(None).getvalue(), "u1")


def _polars(stored: np.ndarray | None, frame: pd.DataFrame) -> Any:
    """Without polars, the result gives pandas tables."""
    if stored is None or find_spec("polars") is None:
        return None
    import polars

    source = polars.read_ipc(io.BytesIO(stored.tobytes()))
    return source if len(source) else polars.from_pandas(frame).cast(source.schema)
