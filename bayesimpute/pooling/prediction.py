"""Predictions from a pooled formula, combined on the link scale, where they are nearest to normal."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.analysis.likelihoods import expit, softmax
from bayesimpute.pooling import rules
from bayesimpute.pooling.model import FormulaModel

_INVERSE_LINKS: dict[str, Callable[..., Any]] = {"linear": np.asarray, "poisson": np.exp, "cox": np.exp}


def _multinomial(x: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's probabilities, and their gradients in `theta`."""
    p = softmax(x, theta).T
    slopes = p[:, :, None] * (np.eye(p.shape[1])[:, 1:] - p[:, None, 1:])
    return p, (slopes[..., None] * x[:, None, None]).reshape(*p.shape, -1)


def _ordinal(x: np.ndarray, offset: np.ndarray, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    width = x.shape[1]
    below = expit(theta[width:] - (x @ theta[:width] + offset)[:, None])
    rows, cuts = below.shape
    inner = np.concatenate([np.repeat(-x[:, None], cuts, 1), np.tile(np.eye(cuts), (rows, 1, 1))], axis=2)
    slopes = (below * (1 - below))[..., None] * inner
    return np.diff(below, axis=1, prepend=0, append=1), np.diff(slopes, axis=1, prepend=0, append=0)


def predict(model: FormulaModel, rows: pd.DataFrame, df: float, level: float, scale: str) -> pd.DataFrame:
    if scale not in ("response", "link"):
        raise ValueError(f"scale is 'response' or 'link', not {scale!r}.")
    design, index = model.design, rows.index

    arrays = design.encode(rows, design.formula.predictor_columns) or {None: np.zeros(len(rows))}
    if gappy := [name for name in design.formula.predictor_columns if rows[name].isna().any()]:
        raise ValueError(f"The rows have gaps in {gappy}. Fill them first, as `impute_new` does.")
    x, offset = design.matrix(arrays)[:, model.kept], design.offset(arrays)
    if not (np.isfinite(x).all() and np.isfinite(offset).all()):
        raise ValueError("Some rows lie outside the domain of a function in the formula. Leave them out.")
    if model.family == "cox":
        x = x - model.means

    estimates, variances = [], []
    levels = design.outcome_levels if model.family in ("multinomial", "ordinal") else ()
    chances = partial(_ordinal, x, offset) if model.family == "ordinal" else partial(_multinomial, x)
    for fit in model.fits:
        if levels:
            p, slopes = chances(fit.estimate)
            p = np.clip(p.ravel(), 1e-15, 1 - 1e-15)
            value, gradient = np.log(p / (1 - p)), slopes.reshape(len(p), -1) / (p * (1 - p))[:, None]
        else:
            value, gradient = x @ fit.estimate + offset, x
        estimates.append(value)
        variances.append(np.maximum(((gradient @ fit.covariance) * gradient).sum(axis=1), 0))
    pooled = rules.combine(np.array(estimates), np.array(variances), df)

    inverse = np.asarray if scale == "link" else _INVERSE_LINKS.get(model.family, expit)
    estimate, (lower, upper) = inverse(pooled.estimate), map(inverse, pooled.limits(level))
    slope = {np.exp: estimate, expit: estimate * (1 - estimate)}.get(inverse, 1)
    if levels:
        outer = [index.get_level_values(i).repeat(len(levels)) for i in range(index.nlevels)]
        index = pd.MultiIndex.from_arrays([*outer, list(levels) * len(x)], names=[*index.names, "level"])
        if scale == "response":
            estimate = estimate / estimate.reshape(len(x), -1).sum(axis=1).repeat(len(levels))
    columns = {"estimate": estimate, "se": pooled.se * slope, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"fmi": pooled.fmi}, index=index)
