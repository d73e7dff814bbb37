"""What pooling needs from one table's analysis, and reading that from plain numbers."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.analysis.dispersion import Dispersion

# Poisson counts pass this in about one analysis in 200, and then lose a little precision, not coverage.
_CLEAR_DISPERSION = 2.8
_ESTIMATES = ("estimate", "estimates", "params", "coef")
_VARIANCES = ("covariance", "cov", "vcov", "variance", "variances", "var")
_ERRORS = ("se", "std_error", "bse")


class Fit(NamedTuple):
    """What pooling needs from one table's analysis."""

    terms: list[Any]
    estimate: np.ndarray
    covariance: np.ndarray  # a vector where only the variances are known
    df: float = np.inf
    rows: int | None = None
    title: str = "estimates"
    ratio: str | None = None  # what exp(estimate) is called; "" if it means nothing
    r_squared: tuple[float, float] | None = None  # plain and adjusted
    groups: Mapping[str, Sequence[str]] = {}  # the coefficients of each term of the formula
    doubts: tuple[str, ...] = ()
    term_df: np.ndarray | None = None  # where `df` does not hold for every term
    ancillary: tuple[Any, ...] = ()  # terms that are no effects, such as cuts, and so have no ratio
    dispersion: Dispersion | None = None  # of a Poisson fit
    dropped: int = 0  # rows that the fit left out for their gaps

    @property
    def variances(self) -> np.ndarray:
        return self.covariance if self.covariance.ndim == 1 else np.diag(self.covariance)


def named_estimates(parts: Any) -> Fit | None:
    """From a dict, DataFrame or Series with `estimate` and `se`, or the like."""
    estimate = next((parts[key] for key in _ESTIMATES if key in parts), None)
    spread = next((parts[key] for key in _VARIANCES if key in parts), None)
    if spread is None:
        spread = next((_labelled(parts[key]) ** 2 for key in _ERRORS if key in parts), None)
    return None if estimate is None or spread is None else plain(estimate, spread)


def _labelled(values: Any) -> Any:
    if isinstance(values, Mapping):
        return pd.Series(values, dtype=float)
    return values if isinstance(values, pd.Series | pd.DataFrame) else np.asarray(values, float)


def plain(estimate: Any, spread: Any) -> Fit:
    """From estimates, and their variances or covariance."""
    estimate, spread = _labelled(estimate), _labelled(spread)
    if np.ndim(estimate) > 1:
        raise ValueError(f"An estimate is a number or a vector, not of shape {np.shape(estimate)}.")
    size = np.size(estimate)
    if isinstance(estimate, pd.Series):
        terms = list(estimate.index)
        if isinstance(spread, pd.Series | pd.DataFrame) and not isinstance(spread.index, pd.RangeIndex):
            if any(set(axis) != set(terms) for axis in spread.axes):
                raise ValueError(f"The estimate names {terms} and its variance {list(spread.index)}.")
            if estimate.index.is_unique:
                spread = spread.loc[terms] if spread.ndim == 1 else spread.loc[terms, terms]
    elif isinstance(spread, pd.Series | pd.DataFrame):
        terms = list(spread.index)
    else:
        terms = ["estimate"] if np.ndim(estimate) == 0 else list(range(size))
    matrix = np.atleast_1d(np.asarray(spread, float))
    if matrix.shape not in ((size,), (size, size)):
        raise ValueError(f"{size} estimates need {size} variances or a square matrix; got {matrix.shape}.")
    return Fit(terms, np.atleast_1d(np.asarray(estimate, float)), matrix)


def allowing_for_dispersion(fits: list[Fit], always: bool = False) -> tuple[list[Fit], list[str]]:
    """Poisson fits with robust errors if their counts vary too much, and the note that says so."""
    found = [fit.dispersion for fit in fits if fit.dispersion]
    if not found or len(found) < len(fits):
        return fits, []
    if not (always or np.mean([one.scores for one in found], axis=0).max() > _CLEAR_DISPERSION):
        return fits, []
    robust = [fit._replace(covariance=one.covariance) for fit, one in zip(fits, found, strict=True)]
    return robust, [
        f"The counts vary {np.mean([one.factor for one in found]):.1f} times as much as a Poisson model "
        "allows, so the standard errors are robust (sandwich) ones."
    ]


def aligned(fits: Iterable[Fit]) -> list[Fit]:
    """The fits with their terms in one order, after checking that they can be pooled."""
    result: list[Fit] = []
    for number, fit in enumerate(fits, 1):
        terms = result[0].terms if result else fit.terms
        if repeated := [term for term, count in Counter(fit.terms).items() if count > 1]:
            raise ValueError(f"Fit {number} has several terms named {repeated[0]!r}. Rename them.")
        if fit.terms != terms:
            if differing := [term for term in terms + fit.terms if (term in terms) != (term in fit.terms)]:
                raise ValueError(
                    f"The terms of fits 1 and {number} differ: only one has {differing}. Fit the same model "
                    "to every table: give any cut fixed labels, and merge levels so rare that some tables "
                    "lack them."
                )
            order = [fit.terms.index(term) for term in terms]
            covariance = fit.covariance[np.ix_(*[order] * fit.covariance.ndim)]
            by_term = None if fit.term_df is None else fit.term_df[order]
            fit = fit._replace(
                terms=terms, estimate=fit.estimate[order], covariance=covariance, term_df=by_term
            )
        usable = np.isfinite(fit.estimate) & np.isfinite(fit.variances) & (fit.variances >= 0)
        if not usable.all():
            raise ValueError(
                f"Fit {number} has no finite estimate with a variance of 0 or more for "
                f"{terms[usable.argmin()]!r}. Look at that fit; the model may be too rich for the table."
            )
        result.append(fit)
    require_several(len(result))
    return result


def require_several(m: int) -> None:
    if m < 2:
        raise ValueError(f"Pooling needs at least 2 completed tables, and got {m}. Impute with m=20.")
