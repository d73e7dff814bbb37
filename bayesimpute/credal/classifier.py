"""The scikit-learn classifier."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler, TargetEncoder
from sklearn.utils import Tags, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from bayesimpute.credal.donors import Donors
from bayesimpute.credal.measurement import worth_of_measuring
from bayesimpute.credal.posterior import PosteriorDraws
from bayesimpute.credal.rows import as_numbers, code_rows, copies, take
from bayesimpute.evidence import Fusion, Grouped
from bayesimpute.evidence.answers import normalise
from bayesimpute.evidence.draws import Draws
from bayesimpute.evidence.fusion import find_rule, full_reliability
from bayesimpute.models.base import Model
from bayesimpute.sampling.run import require_choice
from bayesimpute.table import Column, Table
from bayesimpute.table.frames import as_frame, is_frame

_BLOCK_CELLS = 2_000_000
_ENCODERS = (ColumnTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder)


@dataclass(repr=False, eq=False)
class CredalClassifier(ClassifierMixin, BaseEstimator):
    """A classifier for rows with gaps, which answers with a set of classes when it cannot tell.

    An incomplete row is filled in m ways, each copy is classified, and the answers are fused. A row's
    prediction does not depend on the other rows predicted with it.

    Parameters
    ----------
    estimator : classifier with ``predict_proba``, optional
        By default, logistic regression on standardised columns.
    imputer : "knn", a model's name, or a model
        ``"knn"`` copies from the nearest training rows, and trusts the farther ones less (after Liu, Liu,
        Dezert and Pan, 2015). Any model that `impute` takes gives posterior draws instead.
    m : int, optional
        The number of copies: by default 9 neighbours, or 100 posterior draws.
    rule : str or Grouped, optional
        A rule of `evidence.fuse`: by default "grouped" for neighbours and "consensus" for draws.
    columns : dict of Column, optional
        As in `impute`. Neighbours honour ``kind``, ``missing``, ``bounds`` and ``role="carry"``.
    n_fits : int
        If the training rows have gaps, the estimator is fitted to this many completed tables, and the
        probabilities of those fits are averaged.
    encode : "auto" or bool
        Whether the estimator is given a matrix of numbers (indicators for nominal columns, ranks for
        ordinal ones) in place of the completed table. "auto" encodes a table that is not all numbers,
        unless the estimator holds a ``ColumnTransformer`` or an encoder, or lists categorical features.
    random_state : int or RandomState, optional
        Fixes the posterior draws. Neighbours involve no chance.

    Attributes
    ----------
    classes_ : array
    estimators_ : list
        The fitted copies of `estimator`.
    notes_ : list of str
        How each column was read.
    """

    estimator: Any = None
    imputer: str | Model = "knn"
    _: KW_ONLY
    m: int | None = None
    rule: str | Grouped | None = None
    columns: Mapping[Any, Column] | None = None
    n_fits: int = 5
    encode: str | bool = "auto"
    random_state: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from rows that may have gaps. Every row needs its class."""
        estimator = self.estimator
        if estimator is None:
            estimator = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        self._check_settings(estimator)
        self._takes_frame = is_frame(X)
        table = Table.from_frame(self._read(X, reset=True), self.columns)
        kept = self._table = table.without_carried()
        y = _read_classes(y)
        check_consistent_length(table.frame, y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self.notes_ = list(table.notes)
        self._encodes = _needs_encoding(table, estimator) if self.encode == "auto" else self.encode
        unasked = [name for name in table.carried if table.columns.get(name, Column()).role is None]
        if self._encodes and unasked:
            reasons = ", ".join(f"{name!r} ({table.carried[name]})" for name in unasked)
            warnings.warn(f"The classifier leaves out {reasons}. Drop or convert them.", stacklevel=2)

        fits = self.n_fits if table.n_cells else 1
        self._source: Donors | PosteriorDraws
        if self.imputer == "knn":
            _check_neighbour_columns(table)
            self._source = Donors(kept, labels, self.m or 9, fits)
        else:
            self._source = PosteriorDraws(kept, labels, self.m or 100, fits, self.imputer, self.random_state)
        self.estimators_ = [
            clone(estimator).fit(self._features(table, cells[None]), y)
            for cells in self._source.training_cells
        ]
        return self

    def fuse(self, X: Any) -> Fusion:
        """Each row's probabilities, belief intervals, conflict, mass function and decision."""
        return self._classify(self._code(X))[1]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The pignistic probabilities. Under the grouped rule they are overconfident."""
        return self.fuse(X).probability.to_numpy(copy=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_set(self, X: Any) -> np.ndarray:
        """A frozenset for each row: one class, or the several among which the evidence cannot choose."""
        return self.fuse(X).decision.to_numpy(copy=True)

    def what_to_measure(self, X: Any, top: int | None = 1) -> pd.DataFrame:
        """For each undecided row that has gaps, the missing value that would settle most.

        Parameters
        ----------
        X : table
        top : int or None
            How many of a row's missing values to list, best first. None lists all.

        Returns
        -------
        DataFrame
            Indexed as `X` is. ``column`` names the value; ``gain`` is the expected fall in the Brier score
            from learning it; ``settles`` is the chance that the decision is then a single class.
        """
        if top is not None:
            check_scalar(top, "top", Integral, min_val=1)
        rows = self._code(X)
        undecided = self._classify(rows)[1].decision.map(len).to_numpy() > 1
        parts = [pd.DataFrame({"row": 0, "field": 0, "gain": 0.0, "settles": 0.0}, index=[])]
        for positions, block in self._blocks(rows, undecided & np.isnan(rows.values).any(axis=0)):
            worth = worth_of_measuring(self._table, block, self._source.draw(block), self._classify)
            parts.append(worth.assign(row=positions[worth["row"]]))
        worth = pd.concat(parts).sort_values(["row", "gain"], ascending=[True, False])
        worth = worth.groupby("row").head(top or len(rows.fields))
        worth.insert(0, "column", [rows.names[j] for j in worth["field"]])
        return worth[["column", "gain", "settles"]].set_axis(rows.frame.index[worth["row"]])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rule(self) -> str | Grouped:
        return self.rule or ("grouped" if self.imputer == "knn" else "consensus")

    def _check_settings(self, estimator: Any) -> None:
        if not hasattr(estimator, "predict_proba"):
            raise TypeError(
                f"{type(estimator).__name__} has no predict_proba. Wrap it in CalibratedClassifierCV."
            )
        require_choice("encode", self.encode, "auto", True, False)
        if self.m is not None:
            check_scalar(self.m, "m", Integral, min_val=1)
        check_scalar(self.n_fits, "n_fits", Integral, min_val=1)
        find_rule(self._rule())

    def _read(self, X: Any, reset: bool) -> pd.DataFrame:
        if is_frame(X):
            return validate_data(self, as_frame(X), reset=reset, skip_check_array=True)
        return pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan").astype(float))

    def _code(self, X: Any) -> Table:
        check_is_fitted(self, "estimators_")
        frame, names = self._read(X, reset=False), self._table.frame.columns
        # scikit-learn has checked any names that are text; arrays go by position.
        frame = frame[names] if set(frame.columns) == set(names) else frame.set_axis(names, axis=1)
        return code_rows(self._table, frame)

    def _blocks(self, rows: Table, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Table]]:
        """The wanted rows, few enough at a time for all their copies to be held."""
        positions = np.flatnonzero(wanted)
        width = sum(max(field.n_levels, 1) for field in rows.fields) + 1
        step = max(1, _BLOCK_CELLS // (self._source.m * width))
        for start in range(0, len(positions), step):
            yield positions[start : start + step], take(rows, positions[start : start + step])

    def _classify(self, rows: Table) -> tuple[Draws, Fusion]:
        m = self._source.m
        values, reliability = np.empty((rows.n_rows, len(self.classes_), m)), np.ones((rows.n_rows, m))
        incomplete = np.isnan(rows.values).any(axis=0)
        for positions, block in self._blocks(rows, ~incomplete):
            values[positions] = self._probabilities(block, np.empty((1, 0)))
        for positions, block in self._blocks(rows, incomplete):
            cells, reliability[positions] = self._source.draw(block)
            values[positions] = self._probabilities(block, cells)
        draws = Draws(values, reliability * full_reliability(self._rule()), np.full(m, 1 / m))
        return draws, Fusion(draws, self._rule(), rows.frame.index, pd.Index(self.classes_))

    def _probabilities(self, rows: Table, cells: np.ndarray) -> np.ndarray:
        """Rows x classes x copies."""
        features = self._features(rows, cells)
        mean = np.mean([fit.predict_proba(features) for fit in self.estimators_], axis=0, dtype=float)
        normalise(mean, pd.RangeIndex(len(mean)), "the estimator")
        return mean.reshape(len(cells), rows.n_rows, -1).transpose(1, 2, 0)

    def _features(self, rows: Table, cells: np.ndarray) -> Any:
        completed = copies(self._table, rows, cells)
        if self._encodes:
            return as_numbers(self._table, completed)
        return completed.frame if self._takes_frame else completed.frame.to_numpy()


def _read_classes(y: Any) -> np.ndarray:
    if y is None:
        raise ValueError("CredalClassifier requires y to be passed, but the target y is None.")
    if unknown := int(pd.isna(np.asarray(y, dtype=object)).sum()):
        raise ValueError(f"y is NaN or missing in {unknown} rows. Fit on the rows whose class is known.")
    y = column_or_1d(y, warn=True)
    check_classification_targets(y)
    return y


def _needs_encoding(table: Table, estimator: Any) -> bool:
    for name, value in estimator.get_params().items():
        listed = name.endswith(("categorical_features", "cat_features")) and pd.api.types.is_list_like(value)
        if listed or isinstance(value, _ENCODERS):
            return False
    plain = all(map(is_numeric_dtype, table.frame.dtypes))
    return not plain or bool(table.carried) or any(field.kind == "nominal" for field in table.fields)


def _check_neighbour_columns(table: Table) -> None:
    for name, spec in table.columns.items():
        honoured = {"kind", "missing", "bounds"} | ({"role"} if spec.role == "carry" else set())
        if settings := spec.given().keys() - honoured:
            raise ValueError(
                f"imputer='knn' does not support {min(settings)} (column {name!r}). Use imputer='auto'."
            )
