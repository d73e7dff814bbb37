"""New rows on their way to the wrapped estimator: coded, copied, filled, and turned into numbers."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesimpute.table import Table
from bayesimpute.table.field import measured


def code_rows(training: Table, frame: pd.DataFrame) -> Table:
    """Code new rows as the training table is coded. A level that it never held counts as a gap."""
    frame = frame.copy()
    for field in training.fields:
        series = frame[field.name]
        if not field.averaged and (unseen := field.unknown(series)).any():
            warnings.warn(
                f"Column {field.name!r} has levels that the training rows did not, and they are treated "
                f"as missing: {series[unseen].unique().tolist()[:10]}. Recode them if they are misspelt.",
                stacklevel=2,
            )
            frame[field.name] = series.mask(unseen)
    snapped = snap(training, frame)
    rows = training.like(snapped)
    for name in snapped.columns[[f.position for f in training.fields if f.averaged]]:
        if not snapped[name].equals(frame[name]):
            rows.frame[name] = pd.to_numeric(frame[name])
    return rows


def snap(training: Table, frame: pd.DataFrame) -> pd.DataFrame:
    """Where a numeric column held two values in training, move any other to the nearer of them.

    Imputers model such a column as binary. The estimator is still given the value itself.
    """
    frame = frame.copy(deep=False)
    for field in training.fields:
        series = frame[field.name]
        if field.averaged and (other := field.unknown(series)).any():
            low, high = np.asarray(field.levels, float)
            numbers = series.to_numpy(float, na_value=np.nan, copy=True)
            above = measured(field.name, field.units, series[other]) > (low + high) / 2
            numbers[other] = np.where(above, high, low)
            frame[field.name] = numbers
    return frame


def take(table: Table, positions: np.ndarray) -> Table:
    """Some rows of a table, repeats allowed."""
    frame = table.frame.take(positions).reset_index(drop=True)
    return replace(table, frame=frame, values=table.values[:, positions], source=None)


def copies(training: Table, rows: Table, cells: np.ndarray) -> Table:
    """The rows once for each draw in `cells` (draws x cells), one copy after another, with no gaps."""
    stacked = take(rows, np.tile(np.arange(rows.n_rows), len(cells)))
    values = stacked.values.copy()
    for j in rows.incomplete:
        values[j, stacked.gap_rows[j]] = cells[:, rows.span(j)].ravel()
    frame = stacked.fill(lambda j: training.decode(j, cells[:, rows.span(j)].ravel()))
    return replace(stacked, frame=frame, values=values)


def as_numbers(training: Table, table: Table) -> np.ndarray:
    """A complete table as a matrix: numbers as they are, ranks for ordinals, indicators for nominals."""
    columns = []
    for field, coded in zip(training.fields, table.values, strict=True):
        if field.kind == "nominal":
            columns.extend(coded == np.arange(field.n_levels)[:, None])
        elif field.levelled and not field.averaged:
            columns.append(coded)
        else:
            columns.append(field.units.measure(table.frame[field.name]))
    return np.array(columns, dtype=float).reshape(-1, table.n_rows).T
