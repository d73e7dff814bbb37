"""A study's "table one": each column described overall and by group, pooled over completed tables."""

from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.formula.design import floats_of, levels_of
from bayesimpute.pooling import rules, sources
from bayesimpute.pooling.display import noted, p_text
from bayesimpute.pooling.gaps import Gaps, count_gaps, differing_rows, require_completed
from bayesimpute.pooling.model import Map
from bayesimpute.table.frames import require_columns
from bayesimpute.wording import listed

_MOST_LEVELS = 30
_OVERALL = "Overall"


class _Description(NamedTuple):
    """One column of one table. The arrays run over the whole table, then over each group."""

    values: dict[Any, np.ndarray]  # by statistic, or the counts of each level
    rows: np.ndarray
    p: float
    df: int


def _by_group(codes: np.ndarray, groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    sums = np.bincount(codes + 1, weights, groups + 1).astype(float)
    sums[0] = sums.sum()
    return sums


def _mean_distance(means: np.ndarray, covariances: np.ndarray) -> float:
    """The standardised difference of Yang and Dalton (2012), averaged over pairs of groups."""
    distances = []
    for a, b in zip(*np.triu_indices(len(means), 1), strict=True):
        gap, spread = means[a] - means[b], (covariances[a] + covariances[b]) / 2
        if not np.isfinite(spread).all():
            return np.nan
        weights = np.linalg.pinv(spread, hermitian=True) @ gap
        overlap = np.allclose(spread @ weights, gap, rtol=1e-6, atol=1e-9 * np.abs(gap).max())
        distances.append(np.sqrt(abs(gap @ weights)) if overlap else np.inf)
    return float(np.mean(distances)) if distances else np.nan


def _numeric(x: np.ndarray, codes: np.ndarray, groups: int, skewed: bool) -> _Description:
    codes, x = codes[~np.isnan(x)], x[~np.isnan(x)]
    rows = _by_group(codes, groups)
    mean = _by_group(codes, groups, x) / rows
    squares = _by_group(codes, groups, (x - mean[codes + 1]) ** 2)
    squares[0] = ((x - mean[0]) ** 2).sum()
    variance = np.where(rows > 1, squares / (rows - 1), np.nan)
    values = {"mean": mean, "variance": variance}
    if skewed:
        parts = [x, *(x[codes == group] for group in range(groups))]
        quartiles = [np.quantile(part, [0.5, 0.25, 0.75]) if len(part) else [np.nan] * 3 for part in parts]
        values |= dict(zip(("median", "q1", "q3"), np.array(quartiles).T, strict=True))

    df, p = int(np.count_nonzero(rows[1:])) - 1, np.nan
    if df > 0:
        y = pd.Series(x[codes >= 0]).rank().to_numpy() if skewed else x[codes >= 0]
        y = y - y.mean()
        explained = np.nansum(_by_group(codes[codes >= 0], groups, y)[1:] ** 2 / rows[1:]) / (y @ y)
        left = len(y) - df - 1
        if skewed:
            p = special.chdtrc(df, (len(y) - 1) * explained)
        else:
            p = special.fdtrc(df, left, explained / df / (np.maximum(1 - explained, 0) / left))
    return _Description(values, rows, p, df)


def _categorical(column: pd.Series, codes: np.ndarray, groups: int) -> _Description:
    own, levels = column.array.factorize()
    codes, own = codes[own >= 0], own[own >= 0]
    counts = np.array([_by_group(codes[own == i], groups) for i in range(len(levels))])
    counts = counts.reshape(len(levels), groups + 1)
    rows = counts.sum(axis=0)
    cells = counts[:, 1:][counts[:, 1:].any(axis=1)][:, rows[1:] > 0]
    df, p = max(len(cells) - 1, 0) * max(cells.shape[1] - 1, 0), np.nan
    if df:
        expected = np.outer(cells.sum(axis=1), cells.sum(axis=0)) / cells.sum()
        p = special.chdtrc(df, ((cells - expected) ** 2 / expected).sum())
    return _Description(dict(zip(levels.tolist(), counts, strict=True)), rows, p, df)


def _describe(
    styles: dict[Hashable, str], by: Hashable | None, groups: Sequence[Any], table: pd.DataFrame
) -> tuple[np.ndarray, Gaps, list[_Description]]:
    codes = np.full(len(table), -1)
    if by is not None:
        own, seen = table[by].array.factorize()
        if new := [level for level in seen.tolist() if level not in groups]:
            raise ValueError(f"Only some tables have rows with {by} = {new[0]!r}. Merge rare groups.")
        codes = np.array([*(groups.index(level) for level in seen.tolist()), -1])[own]
    with np.errstate(divide="ignore", invalid="ignore"):
        described = [
            _categorical(table[name], codes, len(groups))
            if style == "levels"
            else _numeric(floats_of(table[name]), codes, len(groups), style == "median")
            for name, style in styles.items()
        ]
    gaps = count_gaps(table, styles if by is None else [*styles, by])
    return _by_group(codes, len(groups)), gaps, described


def _pooled_p(tables: Sequence[_Description]) -> float:
    """D2, on the chi-squared statistics that have each table's p-value."""
    df, p = max(table.df for table in tables), np.array([table.p for table in tables])
    if df < 1 or np.isnan(p).any():
        return np.nan
    return rules.d2(special.chdtri(df, np.maximum(p, 1e-300)), df).p


def _pool_column(
    tables: Sequence[_Description], style: str, declared: Sequence[Any]
) -> tuple[dict[tuple[Any, str], np.ndarray], float]:
    """By level and statistic, the pooled values; and the standardised difference between groups."""
    if style == "levels":
        seen = dict.fromkeys(level for table in tables for level in table.values)
        pooled = {}
        for level in [v for v in declared if v in seen] + [v for v in seen if v not in declared]:
            counts = np.array([table.values.get(level, 0 * table.rows) for table in tables])
            pooled[level, "count"] = counts.mean(axis=0)
            with np.errstate(invalid="ignore"):
                pooled[level, "percent"] = 100 * (counts / [table.rows for table in tables]).mean(axis=0)
        shares = np.array(list(pooled.values()))[1::2, 1:].T / 100
        return pooled, _mean_distance(shares, np.array([np.diag(s) - np.outer(s, s) for s in shares]))
    means = {key: np.mean([table.values[key] for table in tables], axis=0) for key in tables[0].values}
    means["sd"] = np.sqrt(means["variance"])
    shown = ("mean", "sd") if style == "mean" else ("median", "q1", "q3")
    smd = _mean_distance(means["mean"][1:, None], means["variance"][1:, None, None])
    return {("", key): means[key] for key in shown}, smd


def _as_text(pooled: dict[tuple[Any, str], np.ndarray], style: str) -> dict[str, list[str]]:
    if style == "levels":
        return {
            str(level): [f"{n:.0f} ({s:.1f}%)" for n, s in zip(counts, pooled[level, "percent"], strict=True)]
            for (level, statistic), counts in pooled.items()
            if statistic == "count"
        }
    values = np.array(list(pooled.values()))
    spread = values[1, 0] if style == "mean" else values[2, 0] - values[1, 0]
    size = spread if spread > 0 else abs(values[0, 0])
    digits = max(0, 2 - int(np.floor(np.log10(size)))) if 0 < size < np.inf else 0
    label, shape = ("mean (SD)", "{} ({})") if style == "mean" else ("median [Q1, Q3]", "{} [{}, {}]")
    return {label: [shape.format(*(f"{value:.{digits}f}" for value in group)) for group in values.T]}


def _names(value: Any, table: pd.DataFrame) -> list[Hashable]:
    names = [value] if isinstance(value, str | int) else list(value)
    require_columns(names, table.columns, "table_one")
    return names


def _distinct(column: pd.Series) -> list[Any]:
    """The values that occur, in the order of the column's levels."""
    seen = set(column.dropna().unique().tolist())
    return [level for level in levels_of(column) or sorted(seen) if level in seen]


def table_one(
    tables: Iterable[pd.DataFrame],
    columns: Iterable[Hashable] | None = None,
    *,
    by: Hashable | None = None,
    categorical: Iterable[Hashable] = (),
    median: Iterable[Hashable] = (),
    text: bool = True,
    map: Map = map,
) -> pd.DataFrame:
    """Describe each column, overall and by group, averaged over the completed tables.

    Parameters
    ----------
    tables : sequence of DataFrame, or one DataFrame that stacks them
    columns : list, optional
        By default all but dates, empty columns and text with over 30 levels.
    by : optional
        The column that makes the groups. It may be imputed.
    categorical : list
        Numeric columns to count by value. Those with two values are counted anyway.
    median : list
        Numeric columns to give as median and quartiles, in place of mean and standard deviation.
    text : bool
        True for cells such as "26.5 (4.1)". False for numbers, with a row for each statistic.
    map : callable
        As in `pool_tables`.

    Returns
    -------
    DataFrame
        A column "Overall" and one for each group. With groups, also `p` (one-way ANOVA, Kruskal-Wallis
        for medians, or Pearson's chi-squared; pooled by D2) and `smd`, the standardised mean difference.
    """
    source = sources.as_sequence(tables)
    (tables, first), notes = sources.as_frames(source), sources.cautions(source)
    counted, skewed = _names(categorical, first), _names(median, first)
    groups = [] if by is None else _distinct(first[_names([by], first)[0]])
    if by is not None and not 0 < len(groups) <= _MOST_LEVELS:
        raise ValueError(f"{by} has {len(groups)} values. Group by a column with 1 to {_MOST_LEVELS}.")
    styles: dict[Hashable, str] = {}
    skipped = []
    for name in [name for name in first.columns if name != by] if columns is None else _names(columns, first):
        column = first[name]
        labelled, distinct = levels_of(column) is not None, column.nunique()
        if labelled and name in skewed:
            raise ValueError(f"{name} is not numeric, so it has no median. Take it out of median=.")
        unwieldy = column.dtype.kind == "M" or (labelled and distinct > _MOST_LEVELS)
        if not distinct or (unwieldy and columns is None):
            skipped.append(str(name))
        elif name in skewed:
            styles[name] = "median"
        else:
            styles[name] = "levels" if labelled or name in counted or distinct <= 2 else "mean"
            if column.dtype.kind in "mM":
                notes.append(f"{name} is in days.")
    sizes, gaps, described = zip(*map(partial(_describe, styles, by, groups), tables), strict=True)
    require_completed(gaps)
    notes += differing_rows(int(size[0]) for size in sizes)

    size = np.mean(sizes, axis=0)
    blank = ["", ""] if text else [np.nan, np.nan]
    rows: dict[tuple[Any, ...], list[Any]] = {}
    rows[("n", "") if text else ("n", "", "count")] = [f"{n:.0f}" if text else n for n in size] + blank
    for (name, style), results in zip(styles.items(), zip(*described, strict=True), strict=True):
        pooled, smd = _pool_column(results, style, _distinct(first[name]) if style == "levels" else ())
        p = _pooled_p(results)
        tests: list[Any] = [p_text(p), "" if np.isnan(smd) else f"{smd:.2f}"] if text else [p, smd]
        cells: dict[Any, Any] = {(k,): v for k, v in _as_text(pooled, style).items()} if text else pooled
        for i, (key, values) in enumerate(cells.items()):
            rows[(name, *key)] = [*values, *(blank if i else tests)]
        if lost := size[0] - np.mean([result.rows[0] for result in results]):
            notes.append(f"{name} leaves out {lost:.0f} rows that still have gaps.")
    if by is not None and (lost := round(size[0] - size[1:].sum(), 6)):
        notes.append(f"{lost:.0f} rows with a gap in {by} count in {_OVERALL} only.")
    if skipped:
        notes.append(f"Not described: {listed(skipped)}.")
    index = pd.MultiIndex.from_tuples(list(rows), names=["column", "level", "statistic"][: 3 - text])
    labels = [f"{by} = {group}" if group in (_OVERALL, "p", "smd") else group for group in groups]
    frame = pd.DataFrame(list(rows.values()), index, [_OVERALL, *labels, "p", "smd"])
    return noted(frame.rename_axis(columns=by) if groups else frame[[_OVERALL]], notes)
