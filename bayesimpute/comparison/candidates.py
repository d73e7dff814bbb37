"""Our models, scikit-learn's imputers and the baselines, behind one way to fill a table."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import KNNImputer, SimpleImputer

from bayesimpute.api import impute
from bayesimpute.classic.base import without_new_levels
from bayesimpute.comparison.features import Features
from bayesimpute.imputations import Imputations
from bayesimpute.models.base import Model, named_model
from bayesimpute.numerics.em import Scale, column_scale
from bayesimpute.table import Column

UNIMPUTED = "xgboost"


class Filled(NamedTuple):
    """Coded rows, [row, field]."""

    point: np.ndarray
    result: Imputations | None = None  # of the same rows, where there are draws


class Setting(NamedTuple):
    features: Features
    target: Hashable | None
    columns: dict[Hashable, Column]
    m: int


@dataclass
class Candidate:
    """A way to fill a table. This one leaves the gaps as they are."""

    name: str
    setting: Setting

    @property
    def imputes(self) -> bool:
        return type(self) is not Candidate

    def fit_fill(self, rows: pd.DataFrame, seed: int) -> Filled:
        """Learn from these rows, which hold the target if there is one, and fill them."""
        return self.fill(rows)

    def fill(self, rows: pd.DataFrame) -> Filled:
        """Fill held-out rows, which lack the target."""
        return Filled(self.setting.features.code(rows))


@dataclass
class _Bayesian(Candidate):
    model: Model

    def fit_fill(self, rows: pd.DataFrame, seed: int) -> Filled:
        target = self.setting.target
        if target is not None and self.model.get_params().get("target") != target:
            rows = rows.drop(columns=[target])
        columns = {name: spec for name, spec in self.setting.columns.items() if name in rows}
        self.result = impute(rows, self.model, m=self.setting.m, seed=seed, columns=columns, progress=False)
        return Filled(self.setting.features.code(self.result.point()), self.result)

    def fill(self, rows: pd.DataFrame) -> Filled:
        fitted = self.result.table
        known = without_new_levels(fitted, rows.reindex(columns=fitted.frame.columns))
        result, code = self.result.impute_new(known), self.setting.features.code
        given = code(rows)
        return Filled(np.where(np.isnan(given), code(result.point()), given), result)


@dataclass
class _Transformer(Candidate):
    """A scikit-learn imputer. Ours take the mixed table; any other gets numbers and indicators."""

    imputer: Any
    standardise: bool = False

    def fit_fill(self, rows: pd.DataFrame, seed: int) -> Filled:
        settings = self.imputer.get_params()
        unseeded = [name for name in settings if name.endswith("random_state") and settings[name] is None]
        self.fitted = clone(self.imputer).set_params(**dict.fromkeys(unseeded, seed))
        features, target = self.setting.features, self.setting.target
        y = None if target is None else rows[target].to_numpy()
        if self._is_ours():
            return Filled(features.code(self.fitted.fit_transform(rows[features.names], y)))
        self.training = features.expand(features.code(rows))
        width = self.training.shape[1]
        unscaled = Scale(np.zeros(width), np.ones(width))
        self.centre, self.spread = column_scale(self.training) if self.standardise else unscaled
        given = (self.training - self.centre) / self.spread
        return self._read(given, self.fitted.fit_transform(given.copy(), y))

    def fill(self, rows: pd.DataFrame) -> Filled:
        features = self.setting.features
        if self._is_ours():
            return Filled(features.code(self.fitted.transform(rows[features.names])))
        given = (features.expand(features.code(rows)) - self.centre) / self.spread
        return self._read(given, self.fitted.transform(given.copy()))

    def _is_ours(self) -> bool:
        return any(base.__module__.startswith("bayesimpute.") for base in type(self.imputer).__mro__)

    def _read(self, given: np.ndarray, returned: Any) -> Filled:
        filled, seen = np.asarray(returned, dtype=float), ~np.isnan(given)
        if filled.shape != given.shape or not np.allclose(filled[seen], given[seen], rtol=1e-5, atol=0):
            raise ValueError(
                f"{type(self.imputer).__name__} must return its columns with the observed cells unchanged. "
                "Take any scaler or indicator out of it; for KNN on standardised columns, use the name 'knn'."
            )
        return Filled(self.setting.features.contract(filled * self.spread + self.centre, self.training))


def named_candidates(models: Any, setting: Setting) -> list[Candidate]:
    """The candidates by the names given or, for a list, by their own."""
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    else:
        listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        names = [model if isinstance(model, str) else type(model).__name__ for model in listed]
        pairs = [
            (f"{name} {names[:k].count(name) + 1}" if names.count(name) > 1 else name, model)
            for k, (name, model) in enumerate(zip(names, listed, strict=True))
        ]
    if not pairs:
        raise ValueError("models is empty. Name at least one, such as ['auto', 'knn'].")
    return [_candidate(name, model, setting) for name, model in dict(pairs).items()]


def _candidate(name: str, model: Any, setting: Setting) -> Candidate:
    if isinstance(model, Model):
        return _Bayesian(name, setting, model)
    if not isinstance(model, str):
        if isinstance(model, type) or not all(hasattr(model, x) for x in ("fit_transform", "get_params")):
            raise TypeError(
                f"{model!r} is not a model's name, a model object or a scikit-learn imputer object."
            )
        return _Transformer(name, setting, model)
    if model == "mean":
        return _Transformer(name, setting, SimpleImputer(keep_empty_features=True))
    if model == "knn":
        neighbours = KNNImputer(n_neighbors=10, keep_empty_features=True)
        return _Transformer(name, setting, neighbours, standardise=True)
    if model == UNIMPUTED:
        if setting.target is None:
            raise ValueError("'xgboost' fills nothing, so it is judged by its predictions. Give a target.")
        return Candidate(name, setting)
    try:
        chosen = named_model(model)
    except ValueError as error:
        raise ValueError(f"{error} compare also knows 'mean', 'knn' and 'xgboost'.") from None
    if "target" in chosen.get_params():
        chosen.set_params(target=setting.target)
    return _Bayesian(name, setting, chosen)
