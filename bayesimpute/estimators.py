"""The scikit-learn transformer."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import FLOAT_DTYPES, check_is_fitted, validate_data

from bayesimpute.api import impute
from bayesimpute.imputations import Imputations
from bayesimpute.models.base import Model, named_model
from bayesimpute.sampling.run import is_whole
from bayesimpute.table import Column, frames


class BayesImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill gaps from a posterior that is fitted once, on the training rows.

    A row's fill depends only on that row and the fit. The target `y` is never looked at. A pandas or polars
    DataFrame comes back as one, with its dtypes. Given an array, or fitted on one, it returns an array.

    Parameters
    ----------
    model : str or model object
        As in `impute`. Searches reach its settings as ``model__trees`` and so on.
    m : int
        The number of posterior draws that are kept for filling rows.
    draw : int, optional
        By default each gap gets its best guess. With ``draw=k`` it gets a random value under posterior draw
        k, for an ensemble of pipelines. Rows then share their noise, so pool analyses with `impute` instead.
    columns : dict, optional
        A `Column` for each column whose treatment you want to decide; by position for an array.
    handle_unknown : {"error", "ignore"}
        For a level that `fit` did not see: raise, or keep the cell and fill its row without it.
    max_sweeps : int, optional
        The cap on each chain's length.
    random_state : int, Generator or RandomState, optional
        Fixes the fit. Without it a fresh seed is drawn.
    n_jobs : int, optional
        The most threads to use.

    Attributes
    ----------
    result_ : Imputations
        The fit to the training rows, with its `notes` and `diagnostics`. It holds the modelled columns'
        values, but not the index or the carried columns.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Set if the training columns have text names.
    """

    def __init__(
        self,
        model: str | Model = "auto",
        *,
        m: int = 20,
        draw: int | None = None,
        columns: Mapping[Any, Column] | None = None,
        handle_unknown: str = "error",
        max_sweeps: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.m = m
        self.draw = draw
        self.columns = columns
        self.handle_unknown = handle_unknown
        self.max_sweeps = max_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior from `X` alone."""
        if self.handle_unknown not in ("error", "ignore"):
            raise ValueError(f"handle_unknown must be 'error' or 'ignore', not {self.handle_unknown!r}.")
        if self.draw is not None and not is_whole(self.draw, 0, self.m - 1):
            raise ValueError(f"draw must be None or a whole number from 0 to m - 1, not {self.draw!r}.")
        self._fitted_on_frame = frames.is_frame(X)
        result = impute(
            self._as_frame(X, reset=True),
            self.model,
            m=self.m,
            seed=self.random_state,
            columns=self.columns,
            max_sweeps=self.max_sweeps,
            n_jobs=self.n_jobs,
            progress=False,
        )
        # A fitted estimator gets pickled and passed on.
        self.result_ = Imputations(result.table.without_carried(), result.posterior, result.model, result.run)
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with its gaps filled."""
        check_is_fitted(self)
        given = self._as_frame(X, reset=False)
        fitted = self.result_.table.frame.columns
        if not given.columns.equals(fitted) and isinstance(X, pd.DataFrame) and set(given) == set(fitted):
            raise ValueError(f"The columns must be in the order that fit saw: {list(fitted[:20])}.")
        filled = self._fill(given.set_axis(fitted, axis=1)).set_axis(given.columns, axis=1)
        if not (self._fitted_on_frame and frames.is_frame(X)):
            return filled.to_numpy(copy=True)
        if frames.is_polars(X):
            changed = [name for name in given if not filled[name].equals(given[name])]
            return frames.to_polars(X, filled, changed)
        return filled

    def _fill(self, rows: pd.DataFrame) -> pd.DataFrame:
        unknown = self._unknown_cells(rows)
        hidden = rows.copy() if unknown else rows
        for name, mask in unknown.items():
            hidden[name] = rows[name].mask(mask)
        new = self.result_.impute_new(hidden, common_noise=self.draw is not None)
        filled = new.point() if self.draw is None else new[self.draw]
        for name, mask in unknown.items():
            gaps = np.flatnonzero(new.table.gaps_of(name) & ~mask)
            filled[name] = frames.filled(rows[name], gaps, filled[name].iloc[gaps].to_numpy())
        return filled

    def _unknown_cells(self, rows: pd.DataFrame) -> dict[Hashable, np.ndarray]:
        unknown = {}
        for field in self.result_.table.fields:
            # A number that took two values in one fold is no error for taking a third in the next.
            tolerated = field.averaged or self.handle_unknown == "ignore"
            if tolerated and (mask := field.unknown(rows[field.name])).any():
                unknown[field.name] = mask
        return unknown

    def _as_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if frames.is_frame(X):
            frame = frames.as_frame(X)
            validate_data(self, frame, reset=reset, skip_check_array=True)
            return frame
        objects = getattr(X, "dtype", None) == np.dtype(object)
        words = objects and any(isinstance(cell, str) for cell in X.flat)
        dtype = None if words else FLOAT_DTYPES
        array = validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite="allow-nan")
        return pd.DataFrame(array).infer_objects()

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one, such as ``model__trees``, also works for a model given by name."""
        model = params.get("model", self.model)
        if any(key.startswith("model__") for key in params):
            params["model"] = named_model(model)
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
