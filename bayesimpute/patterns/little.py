"""Little's (1988) test that the gaps are missing completely at random."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.numerics.masks import distinct_patterns
from bayesimpute.patterns.normal import RIDGE, Rows, fit_normal
from bayesimpute.table import Column, Table

_LEAST_ROWS, _MOST_LEVELS = 5, 12
_MOST_KURTOSIS = 5
_SINGULAR = 1000 * RIDGE


@dataclass(frozen=True)
class LittleTest:
    """The result of `little_test`.

    Attributes
    ----------
    statistic : float
        Chi-squared on `df` degrees of freedom if the gaps are missing completely at random.
    df : int
    p : float
    patterns : int
        How many patterns of gaps were compared.
    notes : tuple of str
    """

    statistic: float
    df: int
    p: float
    patterns: int
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        if self.p < 0.05:
            verdict = "The gaps depend on observed values, so complete cases may be biased."
        else:
            verdict = "No sign that the gaps depend on observed values. They may depend on unseen ones."
        head = f"Little's test: chi-squared = {self.statistic:.2f}, df = {self.df}, p = {self.p:.3g}"
        lines = [f"{head} ({self.patterns} patterns)", verdict]
        if not self.df:
            lines = ["Little's test: there are no patterns of gaps to compare."]
        lines += [f"Note: {note}" for note in self.notes]
        return "\n".join(fill(line, 100, subsequent_indent="  ") for line in lines)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    series = pd.Series(values)
    return special.ndtri(series.rank().to_numpy() / (series.count() + 1))


def _heavy_tails(table: Table) -> list[str]:
    names = [
        str(field.name)
        for field, values in zip(table.fields, table.values, strict=True)
        if not field.levelled and pd.Series(values).kurt() > _MOST_KURTOSIS  # type: ignore[operator]
    ]
    advice = "can make p too small. Check with ranks=True."
    return [f"Heavy tails in {', '.join(names[:8])} {advice}"] if names else []


def _numeric(table: Table, ranks: bool) -> tuple[np.ndarray, list[str]]:
    """The table as standardised numbers: ordinals by their codes, nominal columns as indicators."""
    columns, notes = [], [f"Left out {name} ({reason})." for name, reason in table.carried.items()]
    for field, values in zip(table.fields, table.values, strict=True):
        if field.kind != "nominal":
            columns.append(_normal_scores(values) if ranks else values)
            continue
        gap = np.isnan(values)
        counts = np.bincount(values[~gap].astype(np.intp))
        order = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        common = order[: max(np.count_nonzero(counts[order] >= _LEAST_ROWS), 2)]
        if len(common) < len(counts):
            notes.append(f"{field.name}: all but its {len(common)} commonest levels were merged.")
        # Those left over are the reference; if they are few, a common level joins them.
        rest = counts.sum() - counts[common].sum()
        columns += [np.where(gap, np.nan, values == level) for level in common[int(rest < _LEAST_ROWS) :]]
    x = np.array(columns).reshape(len(columns), table.n_rows).T
    x = x[:, np.nanstd(x, axis=0) > 0]
    return (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0), notes


def little_test(
    data: Any, columns: Mapping[Hashable, Column] | None = None, *, ranks: bool = False
) -> LittleTest:
    """Test whether rows with different patterns of gaps have the same means.

    A small p-value is evidence against "missing completely at random". No test can tell "missing at
    random" from "missing not at random".

    Parameters
    ----------
    data : DataFrame
        Any mix of columns, in any units. Nominal ones enter as indicators of their levels.
    columns : dict, optional
        As in `impute`: for missing-value codes, kinds, and columns to leave out.
    ranks : bool
        Test the normal scores of each column's ranks, which keeps the test's size on skewed columns.

    Returns
    -------
    LittleTest
        With `statistic`, `df` and `p`.
    """
    table = Table.from_frame(data, columns)
    x, notes = _numeric(table, ranks)
    x = x[~np.isnan(x).all(axis=1)]
    if not np.isnan(x).any():
        return LittleTest(0.0, 0, 1.0, 1, tuple(note for note in notes if note.startswith("Left out")))
    if len(x) <= x.shape[1] + 1:
        raise ValueError(
            f"Little's test needs more rows than columns and levels, and has {len(x)} rows for "
            f"{x.shape[1]}. Test a few columns at a time."
        )
    patterns, which, counts = distinct_patterns(np.isnan(x))
    normal = fit_normal(x, patterns, which, counts)
    if not normal.converged:
        notes.append("EM did not converge, as some columns are seldom seen together: p is approximate.")

    df = np.count_nonzero(~patterns) - x.shape[1]
    variances, directions = np.linalg.eigh(normal.covariance)
    null = directions[:, variances < _SINGULAR]
    if null.size:
        # A pattern that sees all the columns of an exact relation has that many fewer free means.
        hidden = np.linalg.matrix_rank(patterns[:, :, None] * null, tol=1e-3)
        df += null.shape[1] - int((null.shape[1] - hidden).sum())
        variances = np.where(variances < _SINGULAR, 10 * _SINGULAR, variances)
        notes.append(
            "Some columns determine others in the rows that hold them all, so df is reduced. If that is "
            "only because such rows are few, test fewer columns."
        )
    precision = (directions / variances) @ directions.T
    sums = np.column_stack([np.bincount(which, column) for column in np.nan_to_num(x).T])
    root = np.sqrt(counts)
    deviations, _ = Rows(root, sums / root[:, None], patterns).expect(normal.mean, precision)
    statistic = float(((deviations @ precision) * deviations).sum())
    p = float(special.chdtrc(df, statistic)) if df > 0 else 1.0
    if p < 0.05 and not ranks:
        notes += _heavy_tails(table)
    return LittleTest(statistic, max(int(df), 0), p, len(patterns), tuple(notes))
