"""Hide known cells on purpose, under a chosen mechanism."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy.special import ndtri

from bayesimpute.ordering import visit_order
from bayesimpute.table import Column, Table, frames

_MECHANISMS = ("MCAR", "MAR", "MNAR")


def ampute(
    data: Any,
    rate: float = 0.2,
    mechanism: str = "MCAR",
    seed: Any = None,
    *,
    columns: Sequence[Hashable] | None = None,
    driver: Hashable | None = None,
    strength: float = 0.5,
) -> Any:
    """A copy of the table with a share of its known cells hidden.

    Each column loses the cells that are lowest in ``sqrt(1 - strength) * noise + sqrt(strength) * z``, where
    z is a normal score. Categories are ranked in the order of their levels.

    Parameters
    ----------
    data : DataFrame
        Of any mix of columns. Gaps that it already has stay.
    rate : float
        The share of the known cells of `columns` to hide, met to the nearest cell.
    mechanism : {"MCAR", "MAR", "MNAR"}
        MCAR: z is 0. MAR: z is the score of `driver`, which loses nothing; if it is among `columns`, the
        others make up its share. MNAR: z is the cell's own score, so small values go missing.
    seed : int or Generator, optional
    columns : sequence of column names, optional
        Where to hide. By default, everywhere.
    driver : column name, optional
        For MAR. By default the column that says most about the others, among the most complete, preferring
        one outside `columns` and one whose values have an order.
    strength : float
        From 0, which is MCAR, to 1, where z alone decides.

    Returns
    -------
    DataFrame
        A NumPy integer column that gains gaps becomes float (``Int64`` if a float cannot hold it), and a
        boolean one ``boolean``. Other dtypes are kept.
    """
    frame = frames.as_frame(data)
    hidden = hidden_cells(frame, rate, mechanism, mask_generator(seed), columns, driver, strength)
    if frames.is_polars(data):
        import polars as pl

        gone = zip(data.columns, hidden.T, strict=True)
        return data.with_columns(
            pl.when(pl.Series(~mask)).then(data[name]).alias(name) for name, mask in gone
        )
    amputed = hide(frame, hidden)
    return amputed.to_numpy() if isinstance(data, np.ndarray) else amputed


def mask_generator(seed: Any) -> np.random.Generator:
    """Not ``default_rng(seed)``: a table simulated from that very stream would lose its own lowest values."""
    return np.random.default_rng(seed).spawn(1)[0]


def hide(frame: pd.DataFrame, hidden: np.ndarray) -> pd.DataFrame:
    """A copy with gaps where ``hidden[row, column]`` is true."""
    amputed = frame.copy()
    for position in np.flatnonzero(hidden.any(axis=0)):
        series = frame.iloc[:, position]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biu":
            exact = series.dtype.kind != "b" and series.min() > -(2**53) and series.max() < 2**53
            series = series.astype(float) if exact else series.convert_dtypes()
        amputed.isetitem(position, series.mask(hidden[:, position]))
    return amputed


def hidden_cells(
    frame: pd.DataFrame,
    rate: float,
    mechanism: str,
    rng: np.random.Generator,
    columns: Sequence[Hashable] | None = None,
    driver: Hashable | None = None,
    strength: float = 0.5,
) -> np.ndarray:
    """[row, column]: the cells that `ampute` hides."""
    for name, share in (("rate", rate), ("strength", strength)):
        if not isinstance(share, Real) or not 0 <= share <= 1:
            raise ValueError(f"{name} must be a share from 0 to 1, such as 0.2, not {share!r}.")
    if str(mechanism).upper() not in _MECHANISMS:
        raise ValueError(f"mechanism must be one of {', '.join(map(repr, _MECHANISMS))}, not {mechanism!r}.")
    mechanism = mechanism.upper()
    if driver is not None and mechanism != "MAR":
        raise ValueError("driver applies to mechanism='MAR' only. Set that, or leave the driver out.")
    names = list(frame.columns if columns is None else columns if is_list_like(columns) else [columns])
    frames.require_columns(names, frame.columns, "columns=")
    known = frame.notna().to_numpy() & frame.columns.isin(names)
    wanted = round(rate * known.sum())
    z = np.zeros(len(frame))
    if mechanism == "MAR":
        driver = _default_driver(frame, names) if driver is None else driver
        frames.require_columns([driver], frame.columns, "driver=")
        z = _normal_scores(frame[driver])
        known[:, frame.columns.get_loc(driver)] = False
        if wanted > known.sum():
            raise ValueError(
                f"MAR keeps {driver!r} whole, so a rate of {rate} cannot be met. Lower the rate."
            )
    reached = np.rint(known.sum(axis=0).cumsum() * (wanted / max(known.sum(), 1))).astype(int)
    counts = np.diff(reached, prepend=0)
    hidden = np.zeros(frame.shape, dtype=bool, order="F")
    for position in np.flatnonzero(counts):
        rows = np.flatnonzero(known[:, position])
        if mechanism == "MNAR":
            z = _normal_scores(frame.iloc[:, position])
        # The floor on the noise breaks ties at random when z alone decides.
        noise = np.sqrt(max(1 - strength, 1e-20)) * rng.standard_normal(len(rows))
        risk = noise + np.sqrt(strength) * z[rows]
        hidden[rows[np.argpartition(risk, counts[position] - 1)[: counts[position]]], position] = True
    return hidden


def _normal_scores(series: pd.Series) -> np.ndarray:
    """Normal quantiles of the ranks. Ties share a score, and a gap scores 0."""
    if series.dtype.kind == "f":  # sorting is several times faster when most values are distinct
        x = series.to_numpy(float, na_value=np.nan)
        codes = np.where(np.isnan(x), -1, np.unique(x, return_inverse=True)[1])
    else:
        codes = pd.factorize(series, sort=True)[0]
    counts = np.bincount(codes + 1)[1:]
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return np.r_[ndtri(ranks / (counts.sum() + 1)), 0.0][codes]


def _default_driver(frame: pd.DataFrame, amputed: list[Hashable]) -> Hashable:
    table = Table.from_frame(frame, dict.fromkeys(frame.columns, Column(real=True)))
    if len(frame.columns) < 2 or not table.fields:
        raise ValueError("MAR needs a second column, not constant, to drive the gaps. Add one, or use MCAR.")

    def drawbacks(j: int) -> tuple[bool, int, bool, bool]:
        name, kind = table.names[j], table.fields[j].kind
        return amputed == [name], len(table.gap_rows[j]), name in amputed, kind == "nominal"

    return table.names[min(visit_order(table, weighted=False), key=drawbacks)]
