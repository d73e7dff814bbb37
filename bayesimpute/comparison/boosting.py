"""Boosted trees through xgboost, whose splits learn a default direction for gaps."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from bayesimpute.classic.base import is_quantity
from bayesimpute.comparison.features import Features
from bayesimpute.files.extras import require
from bayesimpute.imputations import Imputations
from bayesimpute.table import Column, Table, frames

_IMPORTANCES = ("weight", "gain", "cover")


def require_xgboost() -> Any:
    return require("xgboost", "Boosting", "xgboost")


def feature_types(nominal: np.ndarray) -> dict[str, Any]:
    """The settings that make xgboost read these columns of an array as categories."""
    return {"feature_types": ["c" if flag else "q" for flag in nominal], "enable_categorical": True}


def pool_importances(tables: Any, target: Hashable, estimator: Any = None) -> pd.DataFrame:
    """xgboost's importance of each column, averaged over completed tables, with its spread.

    Parameters
    ----------
    tables : Imputations, sequence of DataFrames, or one DataFrame
        Any gaps are left to xgboost's learned default directions. Rows that lack the target are skipped.
    target : column name
    estimator : xgboost.XGBClassifier or xgboost.XGBRegressor, optional
        By default one with xgboost's own settings, chosen by the target's values.

    Returns
    -------
    DataFrame
        By column, in order of falling gain. ``weight`` is the number of splits on it, ``gain`` their mean
        gain and ``cover`` their mean summed Hessian; all are 0 for an unused column. ``NAME_sd`` is the
        standard deviation over the tables: the doubt that the gaps add, not a standard error.
    """
    xgboost = require_xgboost()
    completed: Iterable[pd.DataFrame]
    # The observed levels are those of all the tables; a plain list has to be searched for them.
    if isinstance(tables, Imputations):
        completed, table = tables.frames, tables.table
    else:
        completed = [frames.as_frame(one) for one in ([tables] if frames.is_frame(tables) else tables)]
        stacked = pd.concat(completed)
        table = Table.from_frame(stacked, dict.fromkeys(stacked.columns, Column(real=True)))
    field = table.fields[table.index_of(target, "target=")]
    features = Features.of(table, target)
    if not features.fields:
        raise ValueError(f"There is no column to predict {target!r} from. Add one that is not constant.")
    if estimator is None:
        regression = not field.levelled and is_quantity(table.frame[target].to_numpy())
        estimator = xgboost.XGBRegressor() if regression else xgboost.XGBClassifier()
    centres = np.array([0.0 if f.levelled else f.center for f in table.fields if f.name != target])
    estimator, found = clone(estimator).set_params(**feature_types(features.nominal)), []
    for frame in completed:
        frame = frame[frame[target].notna().to_numpy()]
        y = pd.factorize(frame[target], sort=True)[0] if is_classifier(estimator) else frame[target]
        fitted = clone(estimator).fit(features.code(frame) - centres, y)  # xgboost has single precision
        scores = [fitted.get_booster().get_score(importance_type=kind) for kind in _IMPORTANCES]
        found.append([[score.get(f"f{j}", 0.0) for j in range(len(centres))] for score in scores])
    columns = {}
    for kind, draws in zip(_IMPORTANCES, np.swapaxes(found, 0, 1), strict=True):
        columns[kind], columns[f"{kind}_sd"] = draws.mean(axis=0), pd.DataFrame(draws).std().to_numpy()
    names = table.frame.columns[[field.position for field in features.fields]]
    return pd.DataFrame(columns, index=names).sort_values("gain", ascending=False, kind="stable")
