"""A formula fitted to each completed table, and what can be done only by going back to the tables."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.analysis.dispersion import Dispersion, dispersion
from bayesimpute.analysis.fits import Fit, allowing_for_dispersion
from bayesimpute.analysis.regression import DivergenceError, Regression, log_likelihood, regress
from bayesimpute.formula.design import Design, Response
from bayesimpute.pooling import rules
from bayesimpute.pooling.gaps import Gaps, count_gaps, left_out, require_completed
from bayesimpute.wording import listed

Map = Callable[[Callable[[Any], Any], Any], Iterable[Any]]
TITLES = {
    "linear": ("linear regression", ""),
    "logistic": ("logistic regression", "odds ratio"),
    "firth": ("logistic regression (Firth)", "odds ratio"),
    "poisson": ("Poisson regression", "rate ratio"),
    "multinomial": ("multinomial regression", "odds ratio"),
    "ordinal": ("proportional-odds regression", "odds ratio"),
    "cox": ("Cox regression", "hazard ratio"),
}


class _Outcome(NamedTuple):
    """What one table gave. `regression` is None if the columns in `runaway` have no finite estimate."""

    regression: Regression | None
    runaway: Sequence[int]
    rows: int
    dropped: int
    gaps: Gaps
    means: np.ndarray
    dispersion: Dispersion | None


def model_arrays(design: Design, table: pd.DataFrame) -> tuple[np.ndarray, Response, Gaps]:
    """One table's checked model matrix and response, and the gaps that cost it rows."""
    arrays, gappy = design.complete_rows(design.encode(table))
    x, response, formula = design.matrix(arrays), design.response(arrays), design.formula
    outcome = formula.outcome[-1].label
    checks = [(outcome, response.y), ("The offset", response.offset)]
    checks += [("The time", clock) for clock in (response.time, response.entry) if clock is not None]
    if not np.isfinite(x).all():
        checks += zip(design.names, x.T, strict=True)
    for label, values in checks:
        if bad := np.count_nonzero(~np.isfinite(values)):
            raise ValueError(
                f"{label} is not finite in {bad} rows. If imputed values fall outside a function's domain, "
                "impute with bi.Column(bounds=...); if observed ones do, change the formula."
            )
    if design.family == "poisson" and ((response.y < 0).any() or not response.y.any()):
        raise ValueError(f"A Poisson model needs counts, and {outcome} is negative or always zero.")
    if response.time is not None and response.entry is not None and (response.entry >= response.time).any():
        raise ValueError("In Surv(entry, time, event), each entry must come before its time.")
    if design.outcome_levels:
        counts = np.bincount(response.y, minlength=len(design.outcome_levels))
        if not counts[formula.survival :].all():
            absent = design.outcome_levels[-1 if formula.survival else int(counts.argmin())]
            raise ValueError(f"In one table no row has {outcome} = {absent!r}. Merge rare levels.")
    return x, response, count_gaps(table, gappy)


def _fit(design: Design, family: str, table: pd.DataFrame) -> _Outcome:
    x, response, gaps = model_arrays(design, table)
    regression, runaway, spread = None, [], None
    try:
        regression = regress(family, x, response, design.intercept, len(design.outcome_levels))
    except DivergenceError as error:
        runaway = list(error.args[0])
    if regression and family == "poisson":
        kept = x[:, regression.kept]
        spread = dispersion(kept, response.y, np.exp(kept @ regression.estimate + response.offset))
    return _Outcome(regression, runaway, len(x), len(table) - len(x), gaps, x.mean(axis=0), spread)


def _refit(design: Design, subsets: Sequence[np.ndarray], table: pd.DataFrame) -> list[Regression]:
    x, response, _ = model_arrays(design, table)
    levels = len(design.outcome_levels)
    return [
        regress(design.family, x[:, kept], response, design.intercept and 0 in kept, levels, reml=False)
        for kept in subsets
    ]


def _heights(design: Design, models: Sequence[tuple[Any, Any, Any]], table: pd.DataFrame) -> list[float]:
    x, response, _ = model_arrays(design, table)
    return [log_likelihood(design.family, x[:, kept], response, *rest) for kept, *rest in models]


class FormulaModel:
    """A design fitted to every table.

    Attributes
    ----------
    fits : list of Fit
    notes, warnings : list of str
        The warnings are those of the notes that a reader must not miss.
    kept : ndarray
        The columns of the design that have coefficients.
    robust : bool
        Whether a Poisson model's errors allow for extra spread. Unless it is asked for, the counts decide.
    """

    def __init__(
        self, design: Design, tables: Sequence[pd.DataFrame], map: Map, family: str = "", robust: bool = False
    ) -> None:
        self.design, self.tables, self.family, self._map = design, tables, family or design.family, map
        if not design.names and design.family != "ordinal":
            raise ValueError(f"The formula {design.formula.text!r} has nothing to estimate. Add a term.")
        self.notes: list[str] = list(design.notes)
        self.warnings: list[str] = []
        outcomes = self._fit_all()
        require_completed([outcome.gaps for outcome in outcomes])
        regressions = [outcome.regression for outcome in outcomes if outcome.regression]
        self.kept = regressions[0].kept
        self.means = np.mean([outcome.means for outcome in outcomes], axis=0)[self.kept]
        self.variances = np.mean([regression.variances for regression in regressions], axis=0)
        self._check_aliases(regressions)
        self._remark(outcomes)
        self._plain_fits = self._label(regressions, outcomes)
        self.fits, self.dispersion_notes = allowing_for_dispersion(self._plain_fits, robust)
        self.robust = bool(self.dispersion_notes)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_map": map}  # a cluster's map does not pickle

    def _fit_all(self) -> list[_Outcome]:
        outcomes = []
        for outcome in self._map(partial(_fit, self.design, self.family), self.tables):
            if outcome.regression is None:
                break
            outcomes.append(outcome)
        else:
            return outcomes
        names = listed(self.design.names[i] for i in outcome.runaway)
        where = f"In table {len(outcomes) + 1}" if len(self.tables) > 1 else "In these rows"
        problem = f"{where} the likelihood has no finite maximum (separation) in {names}."
        if self.family != "logistic":
            raise ValueError(f"{problem} Merge levels that have few rows or events, or drop those terms.")
        self.family = "firth"
        self.warnings.append(f"{problem} Firth's penalised likelihood was used for every table.")
        return self._fit_all()

    def _check_aliases(self, regressions: Sequence[Regression]) -> None:
        names = self.design.names
        counts = np.bincount(np.concatenate([fit.kept for fit in regressions]), minlength=len(names))
        if uneven := [name for name, n in zip(names, counts, strict=True) if 0 < n < len(regressions)]:
            raise ValueError(
                f"The tables' terms differ: {listed(uneven)} can be estimated in only some of them. "
                "Merge levels so rare that some tables lack them, or drop those terms."
            )
        if aliased := [name for name, n in zip(names, counts, strict=True) if not n]:
            if len(aliased) == len(names):
                raise ValueError(f"{listed(aliased)} is constant, so there is nothing to estimate.")
            self.warnings.append(
                f"Left out {listed(aliased)}: constant, or determined by earlier terms (aliased)."
            )

    def _remark(self, outcomes: Sequence[_Outcome]) -> None:
        if len(outcomes) > 1:
            rows = max(outcome.rows + outcome.dropped for outcome in outcomes)
            self.warnings += left_out([one.dropped for one in outcomes], rows, [one.gaps for one in outcomes])
        if self.design.formula.group:
            within, between = self.variances
            self.notes.append(
                f"Random intercept for {self.design.formula.group[0].label} (REML): variance {between:.4g}, "
                f"residual variance {within:.4g}, intraclass correlation {between / (between + within):.3f}."
            )

    def _coefficients(self, columns: Iterable[int]) -> list[str]:
        names = [self.design.names[i] for i in columns if i in self.kept]
        if self.family == "multinomial":
            return [f"{level}: {name}" for level in self.design.outcome_levels[1:] for name in names]
        return names

    def _label(self, regressions: Sequence[Regression], outcomes: Sequence[_Outcome]) -> list[Fit]:
        design, (title, ratio) = self.design, TITLES[self.family]
        terms, levels = self._coefficients(self.kept), design.outcome_levels
        steps = zip(levels, levels[1:], strict=False) if self.family == "ordinal" else ()
        cuts = tuple(f"{low}|{high}" for low, high in steps)
        terms += cuts
        everything = range(len(design.names))
        # A column stands for all its terms, unless it is itself the name of one.
        groups = {str(c): self._coefficients(design.positions(c)) for c in design.formula.predictor_columns}
        groups |= {name: self._coefficients([i]) for i, name in enumerate(design.names)}
        groups |= {t.label: self._coefficients(everything[design.span(t)]) for t in design.formula.terms}
        title = f"{'mixed ' * bool(design.formula.group)}{title}: {design.formula.text}"
        return [
            Fit(
                terms,
                fit.estimate,
                fit.covariance,
                fit.df,
                outcome.rows,
                title,
                ratio,
                fit.r_squared,
                groups,
                term_df=fit.term_df,
                ancillary=cuts,
                dispersion=outcome.dispersion,
            )
            for fit, outcome in zip(regressions, outcomes, strict=True)
        ]

    def confounded(self, wanted: np.ndarray) -> list[str]:
        """The coefficients that absorb those of `wanted` that are aliased here, and so change meaning."""
        lost = np.setdiff1d(wanted, self.kept)
        if not len(lost):
            return []
        x = model_arrays(self.design, self.tables[0])[0]
        if self.family in ("cox", "ordinal"):
            x = x - x.mean(axis=0)
        x = x / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
        weights = np.linalg.lstsq(x[:, self.kept], x[:, lost])[0]
        return self._coefficients(self.kept[np.abs(weights).max(axis=1) > 1e-6])

    def likelihood_ratio(self, terms: Sequence[str]) -> rules.JointTest:
        """D3 for these coefficients: every parameter, variances too, is held at its pooled value."""
        if self.family == "firth":
            raise ValueError("D3 needs a maximum likelihood fit, and this one is penalised. Use D1.")
        null = np.array([i for i in self.kept if not set(self._coefficients([i])) <= set(terms)], dtype=int)
        if len(self._coefficients(self.kept)) - len(self._coefficients(null)) != len(terms):
            raise ValueError("D3 drops a term from the whole model, not one level's part or a cut. Use D1.")
        subsets = (self.kept, null)
        pairs = list(self._map(partial(_refit, self.design, subsets), self.tables))
        pooled = [
            (kept, np.mean([f.estimate for f in fits], axis=0), np.mean([f.variances for f in fits], axis=0))
            for kept, fits in zip(subsets, zip(*pairs, strict=True), strict=True)
        ]
        own = np.array([[fit.log_likelihood for fit in pair] for pair in pairs])
        at_pooled = np.array(list(self._map(partial(_heights, self.design, pooled), self.tables)))
        weights = np.array([2, -2]) / self._inflation(terms)
        return rules.d3(own @ weights, at_pooled @ weights, len(terms))

    def _inflation(self, terms: Sequence[str]) -> float:
        """By how much extra spread multiplies a likelihood ratio statistic (Rao and Scott, 1981)."""
        if not self.robust:
            return 1.0
        at = [self.fits[0].terms.index(term) for term in terms]
        plain, robust = (
            np.mean([fit.covariance[np.ix_(at, at)] for fit in fits], axis=0)
            for fits in (self._plain_fits, self.fits)
        )
        return np.trace(np.linalg.solve(plain, robust)) / len(at)
