"""`Pooled`: one analysis of m completed tables, combined."""

from collections.abc import Iterable, Mapping
from html import escape
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.analysis.fits import Fit, aligned
from bayesimpute.pooling import rules
from bayesimpute.pooling.contrasts import read_contrasts
from bayesimpute.pooling.display import noted, notes_html, notes_text, rounded
from bayesimpute.pooling.gaps import differing_rows
from bayesimpute.pooling.model import FormulaModel
from bayesimpute.pooling.prediction import predict
from bayesimpute.table.frames import as_frame
from bayesimpute.wording import listed


class Pooled:
    """An analysis of m completed tables, combined by Rubin's rules.

    Made by `Imputations.pool`, `pool` and `pool_tables`.

    Attributes
    ----------
    terms : list
        The names of the coefficients.
    m : int
        The number of tables.
    df_complete : float
        The degrees of freedom that the analysis would have with no gaps (the largest, if terms differ).
    rows : int or None
        The rows analysed in each table (the fewest, if they differ).
    notes : tuple of str
        What a reader of the numbers must know. They print with the summary.
    formula, family : str or None
        None unless a formula was pooled.
    redrawn : Imputations or None
        The tables that `Imputations.pool` drew afresh for this analysis, if it did.
    untold : tuple of str
        The parts of the analysis that the pooled tables are known not to respect, as with `redraw=False`.
    """

    def __init__(
        self,
        fits: Iterable[Fit],
        df: float | None = None,
        notes: Iterable[str] = (),
        model: FormulaModel | None = None,
    ) -> None:
        if df is not None and not df > 0:
            raise ValueError(f"df, the complete-data degrees of freedom, must be positive; got {df!r}.")
        self._fits, self._model = aligned(fits), model
        self._estimates = np.array([fit.estimate for fit in self._fits])
        self._variances = np.array([fit.variances for fit in self._fits])
        self.terms, self.m = self._fits[0].terms, len(self._fits)
        self.df_complete = float(min(fit.df for fit in self._fits) if df is None else df)
        own = [fit.term_df for fit in self._fits if fit.term_df is not None and df is None]
        self._df = np.min(own, axis=0) if own else np.full(len(self.terms), self.df_complete)
        self.rows = min((fit.rows for fit in self._fits if fit.rows), default=None)
        self.notes = (*notes, *differing_rows(fit.rows for fit in self._fits))
        self.formula = model.design.formula.text if model else None
        self.family = model.family if model else None
        self.redrawn: Any = None
        self.untold: tuple[str, ...] = ()

    def _combined(self, tables: Any = slice(None)) -> rules.Combined:
        return rules.combine(self._estimates[tables], self._variances[tables], self._df)

    def _covariances(self, used: np.ndarray) -> np.ndarray:
        if len(used) == 1:
            return self._variances[:, used, None]
        if any(fit.covariance.ndim == 1 for fit in self._fits):
            raise ValueError("Combining terms needs their covariances, and these fits gave only variances.")
        return np.array([fit.covariance[np.ix_(used, used)] for fit in self._fits])

    def _by_term(self, columns: dict[str, np.ndarray]) -> pd.DataFrame:
        return noted(pd.DataFrame(columns, pd.Index(self.terms, name="term", tupleize_cols=False)), ())

    def _formula_model(self, what: str, remedy: str) -> FormulaModel:
        if self._model is None:
            raise ValueError(f"{what} needs a pooled formula. {remedy}")
        return self._model

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The pooled coefficients.

        Returns
        -------
        DataFrame
            By term: `estimate`, `se`, `df` (Barnard-Rubin), the interval's `lower` and `upper` limits,
            `p`, `fmi` (the fraction of missing information) and `mc_error` (the estimate's standard
            error from using only m tables).
        """
        pooled = self._combined()
        lower, upper = pooled.limits(level)
        columns = {"estimate": pooled.estimate, "se": pooled.se, "df": pooled.df, "lower": lower}
        columns |= {"upper": upper, "p": pooled.p(), "fmi": pooled.fmi, "mc_error": pooled.mc_error}
        return noted(self._by_term(columns), self.notes)

    @property
    def estimates(self) -> pd.DataFrame:
        """Each table's coefficients, a table to a row."""
        return pd.DataFrame(self._estimates, columns=self.terms, copy=True).rename_axis("imputation")

    @property
    def covariance(self) -> pd.DataFrame:
        """The total covariance of the pooled coefficients."""
        within = self._covariances(np.arange(len(self.terms))).mean(axis=0)
        total = within + (1 + 1 / self.m) * np.cov(self._estimates.T)
        return pd.DataFrame(total, index=self.terms, columns=self.terms)

    def variances(self) -> pd.DataFrame:
        """By term, the `within`, `between` and `total` variance, and its relative increase `riv`."""
        parts = self._combined()
        return self._by_term(
            {"within": parts.within, "between": parts.between, "total": parts.se**2, "riv": parts.riv}
        )

    def ratios(self, level: float = 0.95) -> pd.DataFrame:
        """Odds, rate or hazard ratios: `ratio`, `lower`, `upper`, `p` and `fmi`, pooled on the log scale.

        Cuts, dispersions and shapes are no effects, so they are left out.
        """
        kind, ancillary = self._fits[0].ratio, self._fits[0].ancillary
        if kind == "":
            raise ValueError("This model has no log or logit link, so no ratios. Use summary().")
        if len(ancillary) == len(self.terms):
            raise ValueError(f"{listed(ancillary)} is no effect, so there are no ratios. Use summary().")
        table = self.summary(level)
        frame = table[["estimate", "lower", "upper", "p", "fmi"]].rename(columns={"estimate": "ratio"})
        with np.errstate(over="ignore"):
            frame.iloc[:, :3] = np.exp(frame.to_numpy()[:, :3])
        frame = frame.loc[[term not in ancillary for term in self.terms]]
        return noted(frame, [f"Each ratio is exp(estimate){f': the {kind}' if kind else ''}.", *self.notes])

    def _linear(self, weights: np.ndarray, constants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        used = np.flatnonzero(weights.any(axis=0))
        covariances, weights = self._covariances(used), weights[:, used]
        return self._estimates[:, used] @ weights.T + constants, weights @ covariances @ weights.T

    def contrast(self, contrasts: Any) -> "Pooled":
        """Pool linear combinations of the coefficients.

        Parameters
        ----------
        contrasts
            Text such as `"age[T.60-99] - age[T.40-59]"` or `"10 * bmi"`, a dict from terms to weights, or
            a vector of weights; or a list of those, or a dict that names each.

        Returns
        -------
        Pooled
            With a term for each contrast, so that `summary`, `ratios` and `test` apply.
        """
        names, weights, constants = read_contrasts(contrasts, self.terms)
        first, ratio, df = self._fits[0], self._fits[0].ratio, self._least_df(weights)
        mixed = weights[:, [term in first.ancillary for term in self.terms]].any(axis=1)
        title, ancillary = f"contrasts of {first.title}", tuple(compress(names, mixed))
        fits = [
            Fit(names, estimate, spread, df.max(), self.rows, title, ratio, term_df=df, ancillary=ancillary)
            for estimate, spread in zip(*self._linear(weights, constants), strict=True)
        ]
        return Pooled(fits, None, self.notes)

    def _least_df(self, weights: np.ndarray) -> np.ndarray:
        return np.where(weights != 0, self._df, np.inf).min(axis=1)

    def _named(self, terms: Any) -> list[Any]:
        """The coefficients that `terms` names; hypotheses written as text pass through."""
        if terms is None:
            slopes = [term for term in self.terms if term not in self._fits[0].ancillary]
            return [term for term in slopes if str(term).split(": ")[-1] not in ("Intercept", "const")]
        if isinstance(terms, Pooled):
            if extra := [term for term in terms.terms if term not in self.terms]:
                raise ValueError(f"The smaller model is not nested in this one: only it has {extra}.")
            return [term for term in self.terms if term not in terms.terms]
        found: list[Any] = []
        spellings = {_squeeze(label): group for label, group in self._fits[0].groups.items()}
        for name in [terms] if isinstance(terms, str | int) else terms:
            levels = [term for term in self.terms if str(term).startswith(f"{name}[") and "]:" not in term]
            found += [name] if name in self.terms else spellings.get(_squeeze(name)) or levels or [name]
        return list(dict.fromkeys(found))

    def test(self, terms: Any = None, method: str = "D1") -> rules.JointTest:
        """Test that several coefficients are all zero.

        Parameters
        ----------
        terms : str, list or Pooled, optional
            Coefficients; terms of the formula, so that `"age"` stands for all its levels; hypotheses such
            as `"a = b"`; or a smaller pooled model. By default, everything but the intercept.
        method : {"D1", "D2", "D3"}
            D1 is the Wald test with Reiter's small-sample degrees of freedom. D2 pools each table's Wald
            statistic. D3 is Meng and Rubin's likelihood ratio test, for formulas.

        Returns
        -------
        JointTest
            With `statistic`, `df1`, `df2` and `p`.
        """
        method, names = str(method).upper(), self._named(terms)
        if method not in ("D1", "D2", "D3"):
            raise ValueError(f"method is 'D1', 'D2' or 'D3', not {method!r}.")
        if not names:
            raise ValueError(f"There is nothing to test. Name some of the terms {self.terms}.")
        hypotheses = [{name: 1} if name in self.terms else str(name) for name in names]
        _, weights, constants = read_contrasts(hypotheses, self.terms)
        estimates, covariances = self._linear(weights, constants)
        if method == "D1":
            return rules.d1(estimates, covariances, self._least_df(weights).min())
        if method == "D2":
            return rules.d2(rules.wald_statistics(estimates, covariances), len(names))
        return self._formula_model("D3", "Use method='D1'.").likelihood_ratio(names)

    def anova(self, method: str = "D1") -> pd.DataFrame:
        """Test each term of the formula, given all the others: `statistic`, `df1`, `df2`, `p` and `riv`."""
        groups = self._fits[0].groups or {term: [term] for term in self.terms}
        labels = [term.label for term in self._model.design.formula.terms] if self._model else list(groups)
        tests = {t: self.test(groups[t], method)[:5] for t in labels if groups[t] and t != "Intercept"}
        frame = pd.DataFrame.from_dict(tests, orient="index", columns=list(rules.JointTest._fields[:5]))
        return noted(frame.rename_axis("term"), self.notes)

    def r_squared(self, adjusted: bool = False, level: float = 0.95) -> pd.Series:
        """A linear model's R-squared, pooled as Fisher's z of R (Harel, 2009).

        Returns
        -------
        Series
            `estimate`, `lower`, `upper` and `fmi`.
        """
        values = [fit.r_squared[adjusted] for fit in self._fits if fit.r_squared]
        if not values or not self.rows or self.rows <= 3:
            raise ValueError("R-squared needs a linear regression without random effects, on 4 or more rows.")
        z = np.arctanh(np.sqrt(np.clip(values, 0, 1 - 1e-15)))
        pooled = rules.combine(z, np.full(self.m, 1 / (self.rows - 3)), np.inf)
        half = special.ndtri(rules.upper_tail(level)) * pooled.se
        squares = np.tanh(np.maximum(pooled.estimate + np.array([0, -half, half]), 0)) ** 2
        return pd.Series([*squares, pooled.fmi], ["estimate", "lower", "upper", "fmi"], float, "r_squared")

    def predict(self, rows: Any, level: float = 0.95, scale: str = "response") -> pd.DataFrame:
        """The pooled mean outcome of new rows, with its confidence interval.

        Parameters
        ----------
        rows : DataFrame, dict of columns, or one row as a dict or Series
            Complete in the formula's predictors.
        scale : {"response", "link"}
            On the response scale: a mean, probability or count; each level's probability for multinomial
            and ordinal models; for a Cox model, the hazard relative to the average row.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `lower`, `upper` and `fmi`.
        """
        model = self._formula_model("predict", "Pool a function that returns predictions and variances.")
        if isinstance(rows, Mapping | pd.Series):
            rows = pd.DataFrame(rows if any(np.ndim(value) for _, value in rows.items()) else [rows])
        return noted(predict(model, as_frame(rows), self._df.min(), level, scale), self.notes)

    def monte_carlo_error(self, level: float = 0.95) -> pd.DataFrame:
        """How much `estimate`, `se`, `lower`, `upper`, `p` and `fmi` would vary from seed to seed.

        These are jackknife standard errors over the tables (Royston, Carlin and White, 2009).
        """
        if self.m < 3:
            raise ValueError("The Monte Carlo error of a standard error needs at least 3 tables.")
        without = [self._combined(np.arange(self.m) != i) for i in range(self.m)]
        values = np.array([[c.estimate, c.se, *c.limits(level), c.p(), c.fmi] for c in without])
        errors = np.sqrt((self.m - 1) * values.var(axis=0))
        return self._by_term(dict(zip(("estimate", "se", "lower", "upper", "p", "fmi"), errors, strict=True)))

    def imputations_needed(self, cv: float = 0.05) -> int:
        """How many tables would make every standard error repeat to within a fraction `cv` of itself.

        This is von Hippel's (2020) rule, 1 + (fmi / cv)^2 / 2, at the upper 95% limit of the largest
        fraction of missing information.
        """
        if not 0 < cv < 1:
            raise ValueError(f"cv must lie between 0 and 1, as 0.05 does; got {cv!r}.")
        fmi = special.expit(special.logit(self._combined().fmi.max()) + 1.96 * np.sqrt(2 / self.m))
        return max(2, int(np.ceil(1 + (fmi / cv) ** 2 / 2)))

    def complete_cases(self, data: pd.DataFrame, level: float = 0.95) -> pd.DataFrame:
        """The same formula, levels and knots, fitted to the rows of `data` that need no imputing.

        Parameters
        ----------
        data : DataFrame
            The table before imputation, with missing-value codes already made gaps.

        Returns
        -------
        DataFrame
            For the same terms as `summary`: `estimate`, `se`, `df`, `lower`, `upper`, `p` and `rows`.
            A term that these rows cannot estimate is NaN.
        """
        pooled = self._formula_model("complete_cases", "Call your function on data.dropna().")
        model = FormulaModel(pooled.design, [as_frame(data)], map, pooled.family, pooled.robust)
        fit = model.fits[0]
        se = np.sqrt(fit.variances)
        estimated = model.family == "linear" or model.robust  # whether the variance is
        df = np.inf if not estimated else fit.df if fit.term_df is None else fit.term_df
        half = special.stdtrit(df, rules.upper_tail(level)) * se
        columns = {"estimate": fit.estimate, "se": se, "df": df, "lower": fit.estimate - half}
        columns |= {"upper": fit.estimate + half, "p": 2 * special.stdtr(df, -np.abs(fit.estimate / se))}
        frame = pd.DataFrame(columns, index=fit.terms).reindex(self.terms).rename_axis("term")
        # With an aliased column gone, those it depended on answer another question.
        frame.loc[model.confounded(pooled.kept)] = np.nan
        return noted(frame.assign(rows=fit.rows), model.warnings + model.dispersion_notes)

    def _heading(self) -> tuple[str, str]:
        facts = [f"{self.m} imputations", f"{self.rows:,} rows" if self.rows else ""]
        df = " or ".join(f"{value:.7g}" for value in np.unique(self._df))
        facts.append(f"complete-data df {df}".replace("inf", "infinite (set it with df=)"))
        return f"Pooled {self._fits[0].title}", ", ".join(filter(None, facts))

    def __repr__(self) -> str:
        table = rounded(self.summary()).to_string(max_rows=100)
        return "\n".join([*self._heading(), table]) + notes_text(self.notes)

    def _repr_html_(self) -> str:
        title, facts = map(escape, self._heading())
        table = rounded(self.summary()).to_html(max_rows=100, border=0)
        return f"<div><p><strong>{title}</strong><br>{facts}</p>{table}{notes_html(self.notes)}</div>"


def _squeeze(name: Any) -> tuple[str, ...]:
    """A term's name without the spacing, quoting and order of factors that do not change its meaning."""
    return tuple(sorted(str(name).replace(" ", "").replace("`", "").replace("^", "**").split(":")))
