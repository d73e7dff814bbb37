"""The two ways in: pool fits that were made already, or run an analysis on each table and pool it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import pandas as pd

from bayesimpute.analysis.fits import Fit, allowing_for_dispersion
from bayesimpute.analysis.translation import translate
from bayesimpute.formula.demands import Request
from bayesimpute.formula.design import Design
from bayesimpute.pooling import sources
from bayesimpute.pooling.display import warn
from bayesimpute.pooling.functions import Function, read_result, same_estimates
from bayesimpute.pooling.gaps import differing_rows
from bayesimpute.pooling.model import FormulaModel, Map
from bayesimpute.pooling.pooled import Pooled
from bayesimpute.pooling.posterior import PooledPosterior, Trace
from bayesimpute.pooling.sources import Suited
from bayesimpute.table.frames import Lazy

Suit = Callable[[Request], Suited]


def pool(
    fits: Iterable[Any],
    covariances: Iterable[Any] | None = None,
    *,
    df: float | None = None,
    notes: Iterable[str] = (),
    var_names: Sequence[str] | None = None,
) -> Pooled:
    """Combine one analysis of each completed table by Rubin's rules.

    Parameters
    ----------
    fits : iterable
        One result per table: a statsmodels result, a lifelines fitter, a PyMC trace, a pair
        `(estimate, variance or covariance)`, or a dict or DataFrame with `estimate` and one of `se`,
        `variance` and `covariance`. With `covariances`, just the estimates.
    covariances : iterable, optional
        Each table's variances or covariance matrix.
    df : float, optional
        The complete-data degrees of freedom. By default the fits' residual degrees of freedom (events
        less coefficients for survival models, and from the clusters if there are any), and
        infinite for plain estimates.
    notes : iterable of str
        Lines to print with the summary.
    var_names : list of str, optional
        The variables of a trace to keep.

    Returns
    -------
    Pooled
    """
    if isinstance(covariances, str) or callable(covariances):
        raise TypeError(
            "bi.pool takes fitted models. To run an analysis, use result.pool(analysis), or "
            "bi.pooling.pool_tables(tables, analysis) for a list or a stack of completed tables."
        )
    if isinstance(fits, pd.DataFrame):
        fits = [row for _, row in fits.iterrows()]
    if covariances is not None:
        if isinstance(covariances, pd.DataFrame):
            covariances = [row for _, row in covariances.iterrows()]
        fits, covariances = list(fits), list(covariances)
        if len(fits) != len(covariances):
            raise ValueError(f"There are {len(fits)} estimates and {len(covariances)} covariances.")
        fits = zip(fits, covariances, strict=True)
    if not isinstance(fits, Iterable):
        raise TypeError("Give a list with one fit for each completed table.")
    results = [read_result(fit, var_names) for fit in fits]
    read = [result for result in results if isinstance(result, Fit)]
    dropped = [fit.dropped for fit in read]
    if any(dropped) and not all(dropped):
        number, count = next((k, count) for k, count in enumerate(dropped, 1) if count)
        raise ValueError(
            f"Fit {number} left out {count} rows for their gaps, and other fits none. Pool the fits of "
            "completed tables only: leave out that of the original data."
        )
    lost = [f"The fits left out up to {max(dropped)} rows, which still have gaps."] if any(dropped) else []
    pooled = _combine(results, df, _lines(notes) + lost)
    warn(lost + differing_rows(fit.rows for fit in read))
    return pooled


def _lines(notes: Iterable[str]) -> list[str]:
    return [notes] if isinstance(notes, str) else list(notes)


def _combine(results: Sequence[Fit | Trace], df: float | None, notes: list[str]) -> Pooled:
    traces = [result for result in results if isinstance(result, Trace)]
    if traces:
        if len(traces) < len(results) or df is not None:
            raise ValueError("Posterior draws are pooled with other posterior draws only, and take no df.")
        posterior = PooledPosterior(traces, notes)
        warn(posterior.warnings)
        return posterior
    read, spread = allowing_for_dispersion([result for result in results if isinstance(result, Fit)])
    counts = Counter(doubt for fit in read for doubt in fit.doubts)
    doubts = [f"{doubt} in {count} of {len(read)} tables." for doubt, count in counts.items()]
    pooled = Pooled(read, df, notes + spread + doubts)
    warn(doubts)
    return pooled


def pool_tables(
    tables: Iterable[pd.DataFrame],
    analysis: str | Callable[[pd.DataFrame], Any],
    family: object = None,
    *,
    redraw: bool = True,
    df: float | None = None,
    notes: Iterable[str] = (),
    map: Map = map,
    var_names: Sequence[str] | None = None,
) -> Pooled:
    """Run an analysis on each completed table, one table at a time, and pool the results.

    Parameters
    ----------
    tables : sequence of DataFrame, or one DataFrame
        One DataFrame holds the tables stacked, as mice, SPSS, Stata and SAS export them.
    analysis : str or callable
        A formula, such as `"y ~ x * z"` or `"Surv(time, event) ~ age"`, or a function from a table to
        anything that `pool` takes.
    family : str, optional
        For a formula: "linear", "logistic", "firth", "poisson", "multinomial", "ordinal" or "cox". By
        default logistic for an outcome with two values, Cox for `Surv(...)`, ordinal or multinomial for
        more levels with or without an order, and otherwise linear.
    redraw : bool
        If `tables` is the result of `impute`, as for its `pool`.
    df, notes, var_names
        As in `pool`.
    map : callable
        Called as `map(function, tables)` to give the results in order, such as an executor's `map`.

    Returns
    -------
    Pooled
    """
    tables = sources.as_sequence(tables)
    suit = partial(tables.suited_to, redraw=redraw) if hasattr(tables, "suited_to") else None
    return pool_suited(tables, suit, analysis, family, df, notes, map, var_names)


def pool_suited(
    tables: Sequence[Any],
    suit: Suit | None,
    analysis: str | Callable[[pd.DataFrame], Any],
    family: object = None,
    df: float | None = None,
    notes: Iterable[str] = (),
    map: Map = map,
    var_names: Sequence[str] | None = None,
) -> Pooled:
    """As `pool_tables`, on the tables that `suit` gives for the analysis."""
    tables = sources.as_sequence(tables)
    lines = _lines(notes) + sources.cautions(tables)
    if callable(analysis):
        if family is not None:
            raise ValueError("family= goes with a formula. A function chooses its own model.")
        pooled, suited = _pool_function(tables, suit, Function(analysis, var_names), df, lines, map)
    elif isinstance(analysis, str):
        if family is None and hasattr(tables, "family_of"):
            family = tables.family_of(analysis)
        suited = suit(Request(analysis, family)) if suit else Suited()
        frames, first = sources.as_frames(suited.redrawn or tables, analysis)
        design = Design(analysis, first, family)
        del first  # one table at a time
        model = FormulaModel(design, frames, map)
        lines += [*suited.notes, *model.notes, *model.dispersion_notes, *model.warnings]
        pooled = Pooled(model.fits, df, lines, model)
        warn(model.warnings)
    else:
        raise TypeError(f"The analysis is a formula or a function, not a {type(analysis).__name__}.")
    pooled.redrawn, pooled.untold = suited.redrawn, tuple(suited.untold)
    return pooled


def _pool_function(
    tables: Sequence[Any], suit: Suit | None, function: Function, df: float | None, notes: list[str], map: Map
) -> tuple[Pooled, Suited]:
    """The first fit shows the model. It is one of the m, unless the tables are then drawn afresh."""
    analysed, suited = [], Suited()
    if suit:
        (first,) = map(partial(function.analyse, state=True), [tables[0]])
        request = first.stated and translate(first.stated, *sources.example(tables))
        analysed.append(first._replace(stated=None))
        del first
        if request and request.formula is None:
            # What the function made may not depend on any fill, and then neither do its results.
            while len(analysed) < len(tables) and same_estimates(analysed[0].result, analysed[-1].result):
                analysed += map(function.analyse, [tables[len(analysed)]])
            if same_estimates(analysed[0].result, analysed[-1].result):
                request = None
        suited = suit(request) if request else suited
        if suited.redrawn:
            tables, analysed = suited.redrawn, []
    analysed += map(function.analyse, Lazy(tables.__getitem__, range(len(analysed), len(tables))))
    lost = function.gap_warnings(tables, analysed)
    fits = [one.result for one in analysed]
    # A fit that does not count its rows has those of its table.
    sizes = differing_rows(one.rows for one in analysed if getattr(one.result, "rows", None) is None)
    pooled = _combine(fits, df, [*notes, *suited.notes, *lost, *sizes])
    warn(lost)
    return pooled, suited
