"""What a statsmodels or lifelines fit says of its own model: its terms, and the data that they read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_FAMILIES = {
    "logistic": ("Logit", "Probit", "ConditionalLogit", "Binomial"),
    "multinomial": ("MNLogit", "ConditionalMNLogit", "NominalGEE"),
    "ordinal": ("OrderedModel", "OrdinalGEE"),
    "poisson": ("CountModel", "ConditionalPoisson", "Poisson", "NegativeBinomial"),
    "cox": ("PHReg",),
    "linear": ("RegressionModel", "RLM", "MixedLM", "GLM", "BetaModel"),
}


class Statement(NamedTuple):
    """A fit's model. Factors are Python source, as patsy and formulaic hold them, or columns' names."""

    frame: pd.DataFrame  # the rows that the fit was given, with as many of its columns as it keeps
    family: str
    outcome: Sequence[str]  # for survival: any entry, the time, and the event
    terms: Sequence[Sequence[str]]
    values: Mapping[str, pd.DataFrame]  # what the fit computed for some factors, by position in `frame`
    offset: str | None = None
    strata: Sequence[str] = ()
    group: str | None = None
    log_link: bool = False  # of a linear family
    slopes: bool = False  # whether there are random effects beyond an intercept
    has_formula: bool = True
    moments: Mapping[str, tuple[float, float]] | None = None  # of the columns that lifelines does not keep
    all_events: bool = False  # a survival outcome has no column of events


def statement(fit: Any) -> Statement | None:
    """None for anything that is not a regression of one of the two libraries."""
    if hasattr(fit, "margeff_cov"):
        fit = fit.results
    if hasattr(fit, "cov_params"):
        return _statsmodels(fit) if hasattr(getattr(fit, "model", None), "data") else None
    return _lifelines(fit) if hasattr(fit, "variance_matrix_") and hasattr(fit, "regressors") else None


def kinds(model: Any) -> set[str]:
    """The names of an object's classes."""
    return {kind.__name__ for kind in type(model).__mro__}


def formula_spec(model: Any) -> Any:
    """The design of a statsmodels formula, by patsy or formulaic; None without one."""
    return getattr(model.data, "model_spec", None) or getattr(model.data, "design_info", None)


def cluster_labels(fit: Any) -> np.ndarray | None:
    """The cluster of each row of a statsmodels fit; of several clusterings, the coarsest."""
    groups = fit.model.groups if kinds(fit.model) & {"GEE", "MixedLM", "PHReg"} else None
    if getattr(fit, "cov_type", None) == "cluster":
        groups = fit.cov_kwds["groups"]
    if groups is None:
        return None
    ways = groups if isinstance(groups, tuple) else np.asarray(groups).reshape(len(groups), -1).T
    return min((np.asarray(way) for way in ways), key=lambda labels: len(pd.unique(labels)))


def _factors(term: Any) -> list[str]:
    sources = [factor.expr if hasattr(factor, "expr") else factor.name() for factor in term.factors]
    return [source for source in sources if source != "1"]


def _statsmodels(fit: Any) -> Statement | None:
    model, data = fit.model, fit.model.data
    names = kinds(model) | kinds(getattr(model, "family", None))
    family = next((family for family, known in _FAMILIES.items() if names.intersection(known)), None)
    if family is None or getattr(data, "orig_exog", None) is None:
        return None
    if hasattr(model, "endog_orig"):
        return _by_level(model, family)
    y, x = pd.DataFrame(data.orig_endog), pd.DataFrame(data.orig_exog)
    spec, given = formula_spec(model), getattr(data, "frame", None)
    has_formula = spec is not None and given is not None
    if given is not None and has_formula:
        frame = pd.DataFrame(given if isinstance(given, pd.DataFrame | Mapping) else given.to_pandas())
        text = model.formula if isinstance(model.formula, str) else model.formula.describe()
        outcome = text.partition("~")[0].strip()
        terms = [_factors(term) for term in spec.terms]
        values = {
            _factors(term)[0]: x.loc[:, x.columns.isin(spec.column_names[span])]
            for term, span in spec.term_slices.items()
            if len(_factors(term)) == 1
        }
    else:
        frame = pd.concat([y.reset_index(drop=True), x.reset_index(drop=True)], axis=1).set_axis(y.index)
        frame = frame.loc[:, ~frame.columns.duplicated()]
        outcome = "the outcome"
        values = {f"the predictor {name}": column.to_frame() for name, column in x.items()}
        terms = [[name] for name in values]
    rows = _positions(frame, y.index)
    if rows is None:
        return None
    if family == "logistic" and y.shape[1] == 2:
        if has_formula and "+" in outcome:  # successes and failures
            outcome = f"I({y.columns[0]} / ({outcome}))"
        y = (y.iloc[:, 0] / y.sum(axis=1)).to_frame()
    offsets = [o for key in ("offset", "exposure") if (o := getattr(model, key, None)) is not None]
    extras = {"the entry time": getattr(model, "entry", None), "the event": getattr(model, "status", None)}
    extras |= {"the offset": sum(offsets) if offsets else None, "the clusters": cluster_labels(fit)}
    extras |= {"the strata": getattr(model, "strata", None)}
    kept = {
        name: pd.DataFrame(np.asarray(v)) for name, v in extras.items() if np.asarray(v).shape == (len(y),)
    }
    kept = {name: column for name, column in kept.items() if column[0].nunique() > 1}
    return Statement(
        frame,
        family,
        [name for name in ("the entry time", outcome, "the event") if name in {outcome, *kept}],
        [term for term in terms if term],
        {name: part.set_axis(rows) for name, part in (values | kept | {outcome: y}).items()},
        "the offset" if "the offset" in kept else None,
        ["the strata"] if "the strata" in kept else [],
        "the clusters" if "the clusters" in kept else None,
        type(getattr(getattr(model, "family", None), "link", None)).__name__.lower() == "log",
        getattr(model, "k_re", 0) + getattr(model, "k_vc", 0) > 1,
        has_formula,
        all_events="the event" not in kept,
    )


def _by_level(model: Any, family: str) -> Statement | None:
    """A nominal or ordinal GEE repeats each row for each level, and keeps only its formula's text."""
    from bayesimpute.formula.expansion import expand

    frame = getattr(model.data, "frame", None)
    if not isinstance(frame, pd.DataFrame) or len(frame) != len(model.groups_orig):
        return None
    left, _, right = model.formula.partition("~")
    terms = [term for term in expand(right) if term != ["1"]]
    values = {"the clusters": pd.DataFrame(np.asarray(model.groups_orig))}
    return Statement(frame, family, [left.strip()], terms, values, group="the clusters")


def _positions(frame: pd.DataFrame, used: pd.Index) -> np.ndarray | None:
    """Where in `frame` the rows lie that the fit did not drop for their gaps."""
    if len(used) == len(frame):
        return np.arange(len(frame))
    if frame.index.is_unique:
        found = frame.index.get_indexer(used)
        return found if found.min() >= 0 else None
    labels = enumerate(frame.index)
    return np.array([next(i for i, label in labels if label == wanted) for wanted in used])


def _lifelines(fit: Any) -> Statement | None:
    terms: list[list[str]] = []
    for mapping in fit.regressors.mappings.values():
        if isinstance(mapping, list):
            terms += [[name] for name in mapping if name != "Intercept"]
        else:
            terms += [factors for term in mapping.terms if (factors := _factors(term))]
    if hasattr(fit, "start_stop_and_events"):
        roles = {fit.start_col: "start", fit.stop_col: "stop", fit.event_col: "event"}
        known = {name: fit.start_stop_and_events[role] for name, role in roles.items()}
    elif getattr(fit, "duration_col", None) is not None:
        entries = getattr(fit, "entries", getattr(fit, "entry", None))
        known = {fit.entry_col: entries, fit.duration_col: fit.durations, fit.event_col: fit.event_observed}
        known.pop(None, None)
    else:  # censored in intervals
        known = {fit.lower_bound_col: fit.lower_bound}
    index = getattr(fit.event_observed, "index", None)
    frame = pd.DataFrame({name: np.asarray(column) for name, column in known.items()}, index)
    strata = getattr(fit, "strata", None) or []
    means, spreads = (getattr(fit, name, None) for name in ("_norm_mean", "_norm_std"))
    moments = {}
    if isinstance(means, pd.Series) and isinstance(spreads, pd.Series):
        moments = {name: (mean, sd) for (name, mean), sd in zip(means.items(), spreads, strict=True)}
    return Statement(
        frame,
        "cox",
        list(known),
        terms,
        {},
        strata=[strata] if isinstance(strata, str) else list(strata),
        group=getattr(fit, "cluster_col", None),
        moments=moments,
        all_events=not getattr(fit, "event_col", None) or "lower_bound" in vars(fit),
    )
