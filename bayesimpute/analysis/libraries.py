"""Reading the fits of statsmodels and lifelines."""

from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.analysis.dispersion import Dispersion, dispersion
from bayesimpute.analysis.fits import Fit, plain
from bayesimpute.analysis.mixed import constant_within, term_df
from bayesimpute.analysis.regression import independent_columns
from bayesimpute.analysis.statements import cluster_labels, formula_spec, kinds

_RATIOS = dict.fromkeys(["Logit", "MNLogit", "ConditionalLogit", "ConditionalMNLogit"], "odds ratio")
_RATIOS |= {"PHReg": "hazard ratio", "GenericZeroInflated": "ratio", "HurdleCountModel": "ratio"}
_RATIOS |= dict.fromkeys(["CountModel", "ConditionalPoisson"], "rate ratio")
_LINKS = dict.fromkeys(["logit", "logistic", "_multinomiallogit"], "odds ratio") | {"log": "ratio"}


def marginal_effects(effects: Any) -> Fit:
    fit = plain(effects.summary_frame().iloc[:, 0], effects.margeff_cov)
    model = statsmodels_fit(effects.results)
    spread = model.dispersion
    if spread is not None and set(fit.terms) <= set(model.terms):
        # An effect is nearly proportional to its coefficient, so its error grows as that one's does.
        at = [model.terms.index(term) for term in fit.terms]
        growth = np.sqrt(np.diag(spread.covariance) / model.variances)[at]
        fit = fit._replace(dispersion=spread._replace(covariance=fit.covariance * np.outer(growth, growth)))
    if cluster_labels(effects.results) is not None:
        own = dict(zip(model.terms, () if model.term_df is None else model.term_df, strict=False))
        fit = fit._replace(df=model.df, term_df=np.array([own.get(term, model.df) for term in fit.terms]))
    return fit._replace(
        title="marginal effects", ratio="", rows=model.rows, dropped=model.dropped, doubts=model.doubts
    )


def statsmodels_fit(result: Any) -> Fit:
    model = getattr(result, "model", None)
    if model is None:
        return plain(result.params, result.cov_params())
    kind, params, covariance = type(model).__name__, result.params, np.asarray(result.cov_params(), float)
    terms = list(params.index if hasattr(params, "index") else model.exog_names or ())
    estimate = np.asarray(params, float)
    x: Any = getattr(model, "exog", None)
    width = x.shape[1] if np.ndim(x) == 2 else 0
    if estimate.ndim == 2:
        levels = list(getattr(model, "_ynames_map", {}).values())[1:] or range(1, estimate.shape[1] + 1)
        terms, estimate = [f"{level}: {term}" for level in levels for term in terms], estimate.ravel("F")
    elif kind == "MixedLM":
        # The variance components are far from normal, and statsmodels reports them rescaled.
        terms, estimate, covariance = terms[:width], estimate[:width], covariance[:width, :width]
    elif "OrderedModel" in kinds(model):
        estimate, covariance = _with_cuts(estimate, covariance, width)
    if len(terms) != len(estimate):
        terms = list(range(len(estimate)))

    linear, ratio = kind in ("OLS", "WLS", "GLS"), _ratio(model)
    checked = width == len(estimate) and (ratio or kind == "Probit") and kind != "PHReg"
    doubts = []
    if not (getattr(result, "mle_retvals", None) or {}).get("converged", getattr(result, "converged", True)):
        doubts.append("The fit did not converge")
    elif checked and ((x @ covariance) * x).sum(axis=1).max() > 1e4:
        doubts.append("The predictors seem to separate the outcome, so the estimates mean little")
    ancillary = _ancillary(model, terms, width) if np.ndim(params) == 1 else ()
    if width == len(estimate) and kinds(model) & {"RegressionModel", "GLM", "RLM"} and _is_aliased(model):
        # statsmodels shares an effect among aliased terms at will; a formula gives it to the earliest.
        kept = independent_columns(x)
        if aliased := [str(term) for i, term in enumerate(terms) if i not in kept]:
            onto = np.linalg.lstsq(x[:, kept], x)[0]
            estimate, covariance = onto @ estimate, onto @ covariance @ onto.T
            terms, x = [terms[i] for i in kept], x[:, kept]
            doubts.append(
                f"Left out {', '.join(aliased)}: constant, or determined by earlier terms (aliased)"
            )
    spec = formula_spec(model)
    spans = getattr(spec, "term_name_slices", {}) if np.ndim(params) == 1 else {}
    df, by_term = _degrees_of_freedom(result, x, len(terms), np.ndim(params) == 2)
    return Fit(
        terms,
        estimate,
        covariance,
        df,
        int(getattr(result, "nobs", 0) or len(model.endog)),
        f"{kind} fits",
        ratio,
        (result.rsquared, result.rsquared_adj) if linear else None,
        {name: [c for c in spec.column_names[span] if c in terms] for name, span in spans.items()},
        tuple(doubts),
        by_term,
        ancillary,
        _dispersion(result, x, covariance),
        len(getattr(model.data, "missing_row_idx", ())),
    )


def _is_aliased(model: Any) -> bool:
    # df_model is the rank, less one for a constant; a GLM subtracts one with or without it.
    constant = model.k_constant if "RegressionModel" in kinds(model) else 1
    return model.df_model + constant < model.exog.shape[1]


def _with_cuts(estimate: np.ndarray, covariance: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """statsmodels holds the first cut, and the logarithm of each step to the next."""
    steps = np.exp(estimate[width + 1 :])
    slopes = np.eye(len(estimate))
    slopes[width:, width:] = np.tril(np.ones((len(steps) + 1,) * 2)) * np.append(1, steps)
    cuts = np.cumsum([estimate[width], *steps])
    return np.append(estimate[:width], cuts), slopes @ covariance @ slopes.T


def _ratio(model: Any) -> str | None:
    """What exp(coefficient) is called; "" if it means nothing, and None for a model of the user's own."""
    link = getattr(getattr(model, "family", model), "link", None)
    if "OrderedModel" in kinds(model):
        return _LINKS.get(getattr(model.distr, "name", ""), "")
    if link is not None and (hasattr(model, "family") or "BetaModel" in kinds(model)):
        return _LINKS.get(type(link).__name__.lower(), "")
    known = next((_RATIOS[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _RATIOS), None)
    return known or ("" if type(model).__module__.startswith("statsmodels") else None)


def _ancillary(model: Any, terms: list[Any], width: int) -> tuple[Any, ...]:
    """The cuts, dispersions and precisions, which follow the coefficients."""
    names = kinds(model)
    if "HurdleCountModel" in names:
        return tuple(term for term in terms if term in ("alpha", "zm_alpha"))
    if "GenericZeroInflated" in names:
        inflation = terms[: model.k_inflate] if model.inflation != "logit" else []
        return (*inflation, *terms[model.k_inflate + width :])
    return tuple(terms[width:]) if names & {"OrderedModel", "CountModel", "BetaModel"} else ()


def _degrees_of_freedom(result: Any, x: Any, size: int, by_level: bool) -> tuple[float, np.ndarray | None]:
    """For the whole fit, and by term where it has clusters."""
    model, labels = result.model, cluster_labels(result)
    df = getattr(result, "df_resid_inference", None)
    if type(model).__name__ == "PHReg":
        df = np.sum(model.status) - size
    df = max(float(getattr(result, "df_resid", np.inf) if df is None else df), 1.0)
    if labels is None or np.ndim(x) != 2 or len(labels) != len(x):
        return df, None
    group = pd.factorize(labels)[0]
    if "MixedLM" in kinds(model):
        by_term = _mixed_df(model, group)
        return by_term.max(), by_term
    # A sandwich rests on the clusters alone, and each term that is constant within them uses one up.
    clusters, between = group.max() + 1, constant_within(x, group)
    used = between.sum() + bool(kinds(model) & {"PHReg", "OrderedModel"})
    by_term = np.clip(clusters - np.where(between, used, 1), 1, df).astype(float)
    whole = float(np.clip(clusters - 1, 1, df))
    if by_level:
        return whole, np.resize(by_term, size)
    return whole, by_term if len(by_term) == size else np.full(size, by_term.min())


def _mixed_df(model: Any, group: np.ndarray) -> np.ndarray:
    """Between-within. A term that a random slope or a variance component spans is judged on its units."""
    x, df = model.exog, term_df(model.exog, group)
    if model.k_re == 1 and not model.k_vc and np.ptp(model.exog_re) == 0:
        return df
    rows = [model.row_indices[label] for label in model.group_labels]
    effects = [(len(rows), model.k_re, model.exog_re_li)] if model.k_re and len(rows) > 1 else []
    effects += [(sum(z.shape[1] for z in parts), 1, parts) for parts in model.exog_vc.mats]
    if len(rows) == 1:  # crossed effects, which statsmodels takes as one group
        df[:] = df.max()
    for units, each, parts in effects:
        left = np.zeros(x.shape[1])
        for at, z in zip(rows, parts, strict=True):
            z = z.toarray() if hasattr(z, "toarray") else z
            left += ((x[at] - z @ np.linalg.lstsq(z, x[at])[0]) ** 2).sum(axis=0)
        spanned = left <= 1e-12 * (x**2).sum(axis=0)
        df[spanned] = np.minimum(df[spanned], max(units - np.ceil(spanned.sum() / each), 1))
    return df


def _dispersion(result: Any, x: np.ndarray, covariance: np.ndarray) -> Dispersion | None:
    """For a Poisson fit whose errors take the variance to be the mean."""
    model = result.model
    family = getattr(model, "family", None)
    glm = type(model).__name__ == "GLM" and type(family).__name__ == "Poisson"
    if not (glm or type(model).__name__ == "Poisson") or result.cov_type != "nonrobust" or result.scale != 1:
        return None
    if hasattr(result, "constraints") or not np.isfinite(covariance).all():
        return None
    y, mean = np.asarray(model.endog, float), np.asarray(result.mu if glm else result.predict(), float)
    if not glm:
        return dispersion(x, y, mean)
    gradient = x / (model.family.link.deriv(mean) * mean)[:, None]
    return dispersion(gradient, y * model.var_weights, mean * model.var_weights, model.freq_weights)


def lifelines_fit(fitter: Any) -> Fit:
    table, kind = fitter.summary, type(fitter).__name__
    terms = [": ".join(term) if isinstance(term, tuple) else term for term in table.index]
    covariance, variances = np.asarray(fitter.variance_matrix_, float), table["se(coef)"].to_numpy() ** 2
    if not np.allclose(np.diag(covariance), variances, rtol=1e-6, atol=0):
        # With robust=True or clusters, lifelines keeps the sandwich's diagonal only.
        covariance = variances
    df = float(np.sum(fitter.event_observed)) - len(terms)
    if getattr(fitter, "cluster_col", None):
        df = min(df, len(pd.unique(np.asarray(fitter._clusters))) - 1)
    ratio, main = None if hasattr(fitter, "regressors") else "", None
    if kind in ("CoxPHFitter", "CoxTimeVaryingFitter"):
        ratio, main = "hazard ratio", "beta_"
    elif "ParametericAFTRegressionFitter" in kinds(fitter):
        ratio, main = "time ratio", fitter._primary_parameter_name
    # The other parameters are a shape, a scale or a baseline hazard.
    keys = [key for key in table.index if isinstance(key, tuple)]
    ancillary = tuple(": ".join(key) for key in keys if main and key[0] != main)
    estimate, rows = table["coef"].to_numpy(), len(fitter.event_observed)
    return Fit(terms, estimate, covariance, max(df, 1.0), rows, f"{kind} fits", ratio, ancillary=ancillary)
