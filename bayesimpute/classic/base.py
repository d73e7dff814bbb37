"""What the classic estimators share: mixed tables as arrays in their own units, and back."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from bayesimpute.table import Column, Table, frames
from bayesimpute.table.identifiers import is_identifier

_MOST_CLASSES = 20


def is_quantity(y: np.ndarray) -> bool:
    """Whether a target holds measurements, not class labels."""
    known = pd.Series(y).dropna().infer_objects()
    if known.dtype.kind not in "fiu":
        return False
    return bool((known % 1 != 0).any() or known.nunique() > max(_MOST_CLASSES, np.sqrt(len(known))))


def class_codes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(each row's class, -1 where its label is missing; the sorted classes)."""
    codes, classes = pd.factorize(y, sort=True)
    if not len(classes):
        raise ValueError("Every label in y is missing. Give the class of at least some rows.")
    if classes.dtype.kind == "f" and not (np.isfinite(classes).all() and (classes % 1 == 0).all()):
        raise ValueError("Unknown label type: y is continuous, not class labels. Bin it first, with pd.qcut.")
    return codes, np.asarray(classes, dtype=y.dtype)


def without_new_levels(fitted: Table, frame: pd.DataFrame) -> pd.DataFrame:
    """New rows, with a gap for each level that the fitted table did not have."""
    masked = frame.copy(deep=False)
    for field in fitted.fields:
        if (unknown := field.unknown(frame[field.name])).any():
            masked[field.name] = frame[field.name].astype(object).where(~unknown, None)
    return masked


class TableEstimator(BaseEstimator):
    """Dtypes decide: numbers and dates are numeric, the rest categorical. An array is all numeric."""

    _table: Table  # the training table's fields, without its rows
    _needs_target = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = self._needs_target
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if not frames.is_frame(X):
            X = check_array(X, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", estimator=self)
        frame = frames.as_frame(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return frame if reset else frame.set_axis(self._table.frame.columns, axis=1)

    def _target(self, X: Any, y: Any) -> np.ndarray | None:
        if y is None:
            if self.__sklearn_tags__().target_tags.required:
                raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
            return None
        check_consistent_length(X, y)
        labels = np.asarray(y)
        return labels if labels.ndim == 1 else column_or_1d(labels, warn=True)

    def _measures(self, column: pd.Series) -> bool:
        """Whether a column holds numbers, other than a table's serial numbers."""
        if column.dtype.kind not in "fiu":
            return False
        if not self._named:
            return True
        return not is_identifier(column.name, column.dropna().to_numpy(float), not column.hasnans)

    def _learn_columns(self, X: Any) -> Table:
        """The training table, with its numbers left in their own units so that fills are exact."""
        frame, self._named = self._frame(X, reset=True), frames.is_frame(X)
        # Like scikit-learn's own imputers, these take every value as it stands.
        kinds = {name: "continuous" if self._measures(column) else None for name, column in frame.items()}
        table = Table.from_frame(frame, {name: Column(kind=kind, real=True) for name, kind in kinds.items()})
        table = table.without_carried()
        fields = tuple(replace(field, center=0.0, scale=1.0) for field in table.fields)
        no_rows, no_values = table.frame.iloc[:0].copy(), np.empty((len(fields), 0))
        self._table = replace(table, frame=no_rows, fields=fields, values=no_values)
        return self._table.like(frame)

    def _read(self, X: Any) -> tuple[pd.DataFrame, Table]:
        check_is_fitted(self)
        frame = self._frame(X, reset=False)
        return frame, self._table.like(without_new_levels(self._table, frame))

    def _as_given(self, X: Any, frame: pd.DataFrame) -> Any:
        """A table for a table, unless the estimator was fitted on an array and so knows no names."""
        if not (self._named and frames.is_frame(X)):
            return frame.to_numpy(copy=True)
        if frames.is_polars(X):
            import polars as pl

            return pl.from_pandas(frame)
        return frame.set_axis(X.columns, axis=1)


class Imputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator, ABC):
    """`fit_transform` may use the training rows' labels; `transform` never sees one."""

    @abstractmethod
    def _fit(self, table: Table, y: np.ndarray | None) -> np.ndarray:
        """Learn from the training rows, and return their values, [field, row], with the gaps filled."""

    @abstractmethod
    def _fill(self, table: Table) -> np.ndarray:
        """The values of new rows, with the gaps filled."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table with gaps. `y` may have gaps too."""
        self._fit(self._learn_columns(X), self._target(X, y))
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and fill the training rows, with the help of their labels where the method uses them."""
        table = self._learn_columns(X)
        return self._write(X, table.frame, table, self._fit(table, self._target(X, y)))

    def transform(self, X: Any) -> Any:
        """Fill new rows. A level unseen in training stays as it is, and is not used to predict."""
        frame, table = self._read(X)
        return self._write(X, frame, table, self._fill(table))

    def _write(self, X: Any, frame: pd.DataFrame, table: Table, values: np.ndarray) -> Any:
        def fills(j: int) -> Any:
            field, coded = table.fields[j], values[j, table.gap_rows[j]]
            if field.levelled:
                return field.decode(coded)
            whole = types.is_integer_dtype(table.frame.dtypes.iloc[field.position])
            return field.units.restore(np.rint(coded) if whole else coded)

        completed = table.fill(fills)
        for j in table.incomplete:
            position = table.fields[j].position
            given = frame.iloc[:, position]
            if table.fields[j].levelled and given.isna().sum() < len(table.gap_rows[j]):
                completed.isetitem(position, _gaps_filled(given, completed.iloc[:, position]))
        if left := [f"{name!r} ({why})" for name, why in self._table.carried.items() if frame[name].hasnans]:
            warnings.warn(
                f"Gaps are left in columns that cannot be modelled: {', '.join(left)}.", stacklevel=4
            )
        if self._named and frames.is_polars(X):
            changed = [name for name, gaps in zip(X.columns, frame.isna().any(), strict=True) if gaps]
            return frames.to_polars(X, completed.set_axis(X.columns, axis=1), changed)
        return self._as_given(X, completed)


def _gaps_filled(given: pd.Series, completed: pd.Series) -> pd.Series:
    rows = np.flatnonzero(given.isna())
    fills = completed.to_numpy(object)[rows]
    if isinstance(given.dtype, pd.CategoricalDtype):
        new = [level for level in pd.unique(fills) if level not in given.cat.categories]
        given = given.cat.add_categories(new)
    return frames.filled(given, rows, fills)
