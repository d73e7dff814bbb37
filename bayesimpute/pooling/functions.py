"""Running a user's function on each table: reading what it returns, and minding the gaps that it meets."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.analysis.fits import Fit, named_estimates, plain
from bayesimpute.analysis.libraries import lifelines_fit, marginal_effects, statsmodels_fit
from bayesimpute.analysis.statements import Statement, statement
from bayesimpute.pooling.gaps import Gaps, count_gaps, require_completed, unfilled
from bayesimpute.pooling.posterior import Trace, read_trace
from bayesimpute.table.frames import as_frame, is_frame, is_polars
from bayesimpute.wording import listed


def read_result(result: Any, var_names: Sequence[str] | None = None) -> Fit | Trace:
    """The numbers of a statsmodels result, a lifelines fitter, a trace, or an estimate with its variance."""
    if isinstance(result, Fit | Trace):
        return result
    if trace := read_trace(result, var_names):
        return trace
    if isinstance(result, pd.DataFrame | pd.Series | Mapping):
        if fit := named_estimates(result):
            return fit
    elif hasattr(result, "margeff_cov"):
        return marginal_effects(result)
    elif hasattr(result, "cov_params"):
        return statsmodels_fit(result)
    elif hasattr(result, "variance_matrix_"):
        return lifelines_fit(result)
    elif isinstance(result, Sequence) and not isinstance(result, str) and len(result) == 2:
        # An array of two is more likely two estimates, so it is no pair. A named pair, such as SciPy's
        # (statistic, pvalue), must say that it holds a variance.
        if not (fields := getattr(result, "_fields", None)):
            return plain(*result)
        if fit := named_estimates(dict(zip(fields, result, strict=True))):
            return fit
    elif hasattr(result, "endog"):
        raise TypeError(f"This {type(result).__name__} model is not fitted. Pool what its .fit() returns.")
    raise TypeError(
        f"Cannot pool a {type(result).__name__}. Give a fitted statsmodels or lifelines model, a PyMC trace, "
        "a tuple (estimate, variance or covariance), or a dict or DataFrame with 'estimate' and 'se'."
        + " For completed tables, use bi.pooling.pool_tables(tables, analysis)."
        * is_frame(result)
    )


class Analysed(NamedTuple):
    """What one table gave. A fitted model holds its table, so only its numbers are kept."""

    result: Fit | Trace
    rows: int | None
    gaps: Gaps
    stated: Statement | None = None


class Function(NamedTuple):
    """A user's analysis."""

    call: Callable[[Any], Any]
    var_names: Sequence[str] | None

    def analyse(self, table: Any, state: bool = False) -> Analysed:
        rows, gaps = (len(table), _gaps(table)) if is_frame(table) else (None, {})
        result = self.call(table)
        return Analysed(read_result(result, self.var_names), rows, gaps, statement(result) if state else None)

    def gap_warnings(self, tables: Sequence[Any], analysed: Sequence[Analysed]) -> list[str]:
        """Refuse a table that is not completed, and remark on other gaps, if the function reads them."""
        # A fit that counts every row of its table has lost none to gaps.
        gaps = [one.gaps if getattr(one.result, "rows", None) != one.rows else {} for one in analysed]
        uneven, harmless = unfilled([one.gaps for one in analysed]), set()
        for k, own in enumerate(gaps):
            names = [name for name in uneven if name in own and name not in harmless]
            if names and self._reads(tables[k], analysed[k], names):
                require_completed([{n: one.gaps[n] for n in names if n in one.gaps} for one in analysed])
            harmless.update(names)
        k = int(np.argmax([sum(own.values()) for own in gaps]))
        names = [name for name in gaps[k] if name not in uneven]
        fits = [one.result for one in analysed if isinstance(one.result, Fit)]
        if dropped := max((fit.dropped for fit in fits), default=0):
            # A column with more gaps than there are rows lost is not among those read.
            causes = listed(name for name in names if gaps[k][name] <= dropped) or "terms that it computes"
            return [f"The fit left out up to {dropped} rows, which have gaps in {causes}."]
        if fits and names and self._reads(tables[k], analysed[k], names):
            return [f"The analysis is affected by the gaps that the tables still have in {listed(names)}."]
        return []

    def _reads(self, table: Any, analysed: Analysed, names: Sequence[Hashable]) -> bool:
        """Whether the result changes when these columns' gaps get any value."""
        if not isinstance(analysed.result, Fit):
            return True
        frame = as_frame(table).copy()
        for name in names:
            column = frame[name].ffill().bfill()
            frame[name] = column if column.notna().all() else 0
        if is_polars(table):
            import polars as pl

            frame = table.with_columns(pl.from_pandas(frame[list(names)]))
        try:
            again = self.analyse(frame).result
        except Exception:  # whatever went wrong, the new values caused it
            return True
        return not same_estimates(again, analysed.result)


def same_estimates(one: Fit | Trace, other: Fit | Trace) -> bool:
    return isinstance(one, Fit) and isinstance(other, Fit) and np.array_equal(one.estimate, other.estimate)


def _gaps(table: Any) -> Gaps:
    frame = table.to_pandas() if is_polars(table) else table
    return count_gaps(frame, frame.columns[frame.isna().any().to_numpy()])
