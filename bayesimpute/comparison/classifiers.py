"""The classifiers that judge a fill by the accuracy that it leaves. Each maps filled rows to predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from bayesimpute.classic import C45Classifier
from bayesimpute.comparison.boosting import feature_types, require_xgboost
from bayesimpute.comparison.features import Features
from bayesimpute.numerics.em import column_scale


class Fold(NamedTuple):
    features: Features
    train: np.ndarray  # [row, field], coded
    labels: np.ndarray  # codes from 0, none of them skipped
    test: np.ndarray
    seed: int


def _standardised(train: np.ndarray, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre, spread = column_scale(train)
    return (train - centre) / spread, (test - centre) / spread


def _expanded(fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    return _standardised(fold.features.expand(fold.train), fold.features.expand(fold.test))


def _c45(fold: Fold) -> np.ndarray:
    nominal = dict.fromkeys(np.flatnonzero(fold.features.nominal).tolist(), "category")
    train, test = (pd.DataFrame(x).astype(nominal) for x in (fold.train, fold.test))
    return C45Classifier().fit(train, fold.labels).predict(test)


def _forest(fold: Fold) -> np.ndarray:
    train, test = _expanded(fold)
    return RandomForestClassifier(random_state=fold.seed).fit(train, fold.labels).predict(test)


def _knn(fold: Fold) -> np.ndarray:
    train, test = _expanded(fold)
    return KNeighborsClassifier(min(5, len(train))).fit(train, fold.labels).predict(test)


def _naive_bayes(fold: Fold) -> np.ndarray:
    labels = fold.features.labels
    scores = np.tile(np.log(np.bincount(fold.labels)), (len(fold.test), 1))
    even = np.full(scores.shape[1], 1 / scores.shape[1])
    if not labels.all():
        train, test = _standardised(fold.train[:, ~labels], fold.test[:, ~labels])
        normal = GaussianNB(priors=even, var_smoothing=1e-3)
        scores += normal.fit(train, fold.labels).predict_joint_log_proba(test)
    if labels.any():
        levels = np.array([field.n_levels or 2 for field in fold.features.fields])[labels]
        train, test = (np.rint(x[:, labels]).clip(0, levels - 1) for x in (fold.train, fold.test))
        categorical = CategoricalNB(class_prior=even, min_categories=levels)
        scores += categorical.fit(train, fold.labels).predict_joint_log_proba(test)
    return scores.argmax(axis=1)


def _xgboost(fold: Fold) -> np.ndarray:
    nominal = fold.features.nominal
    scaled = zip((fold.train, fold.test), _standardised(fold.train, fold.test), strict=True)
    train, test = (np.where(nominal, codes, numbers) for codes, numbers in scaled)
    booster = require_xgboost().XGBClassifier(n_jobs=1, random_state=fold.seed, **feature_types(nominal))
    return booster.fit(train, fold.labels).predict(test)


CLASSIFIERS: dict[str, Callable[[Fold], np.ndarray]] = {
    "c45": _c45,
    "forest": _forest,
    "naive_bayes": _naive_bayes,
    "knn": _knn,
    "xgboost": _xgboost,
}
