"""Quinlan's C4.5 decision tree, which learns from and classifies rows with gaps."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from bayesimpute import ordering
from bayesimpute.classic import tree
from bayesimpute.classic.base import TableEstimator, class_codes, without_new_levels
from bayesimpute.classic.c45_splits import Training
from bayesimpute.models.biig.bin_values import Donors
from bayesimpute.models.biig.count_tables import Binned, bin_codes, posterior
from bayesimpute.models.biig.step import likeliest, plan_step
from bayesimpute.numerics.binning import Bins, level_bins, numeric_bins
from bayesimpute.sampling.run import require_choice
from bayesimpute.table import Field, Table
from bayesimpute.table.frames import as_frame


class _Guesser(NamedTuple):
    """Rule S's default: naive Bayes for each tested column, from the row's observed cells."""

    bins: list[Bins]
    models: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]]  # factors, log tables and bin medians

    @classmethod
    def fit(cls, table: Table, labels: np.ndarray, tested: set[int]) -> "_Guesser":
        bins = [
            level_bins(field.n_levels) if field.levelled else numeric_bins(x, ordering.BINS, labels)
            for field, x in zip(table.fields, table.values, strict=True)
        ]
        data, models = Binned.of(bins, table.values), {}
        for j in tested:
            step = plan_step(data, j, np.delete(np.arange(len(bins)), j))
            medians = Donors.of(table.values[j], bins[j].cuts).medians
            models[j] = (step.factors, step.mean_logs(data.codes), medians)
        return cls(bins, models)

    def fill(self, table: Table) -> np.ndarray:
        values, codes = table.values.copy(), bin_codes(self.bins, table.values)
        for j, (factors, logs, medians) in self.models.items():
            rows = table.gap_rows[j].astype(np.uint32)
            values[j, rows] = medians[likeliest(posterior(factors, logs, codes, rows))]
        return values


@dataclass(repr=False, eq=False)
class C45Classifier(ClassifierMixin, TableEstimator):
    """A C4.5 decision tree (Quinlan, 1993) for mixed tables with gaps.

    A column's gain is computed on the rows where it is observed, and scaled by their share of the weight. A
    row that lacks the tested value goes down every branch, with its weight shared as the observed rows' is.
    Numbers, dates and ordered categories are split at a threshold; other categories get a branch per level.

    Parameters
    ----------
    rule : {"F", "U", "C", "S", "H"}
        What a prediction does when the tested value is missing, or is a level unseen in training.

        - F: follow all branches, and average them by their training weight.
        - U: follow a branch for missing values, which this rule grows; F where there is none.
        - C: follow the commonest branch at this node.
        - S: predict the value from the other columns, and follow it.
        - H: halt, and give this node's class distribution.
    criterion : {"gain", "gain_ratio"}
        The gain ratio counts the rows with gaps as one more branch, and is compared among the columns of at
        least average gain.
    max_depth : int, optional
    min_weight : float
        A split needs two branches with at least this weight of rows.
    confidence : float or None
        The level of the pessimistic error estimate that prunes subtrees to leaves. None does not prune.
    imputer : scikit-learn transformer, optional
        Predicts the values for rule S; it is fitted without the labels. By default, naive Bayes.

    Attributes
    ----------
    classes_ : ndarray
    nodes_ : list
        The root first. See `export_text`.
    """

    rule: str = "F"
    _: KW_ONLY
    criterion: str = "gain"
    max_depth: int | None = None
    min_weight: float = 2.0
    confidence: float | None = 0.25
    imputer: Any = None

    def fit(self, X: Any, y: Any) -> Self:
        """Grow and prune the tree. Every row needs a label."""
        self._check_settings()
        table = self._learn_columns(X)
        labels, self.classes_ = class_codes(np.asarray(self._target(X, y)))
        if unknown := np.sum(labels < 0):
            raise ValueError(f"y has {unknown} missing labels (NaN). Drop those rows, or impute y.")
        levels = np.array([0 if f.kind == "ordinal" else f.n_levels for f in table.fields], np.int64)
        classes, least = len(self.classes_), float(self.min_weight)
        data = Training(table.values, levels, labels, classes, least, self.rule == "U")
        nodes = tree.grow(data, np.ones(len(labels)), self.criterion == "gain_ratio", self.max_depth)
        self.nodes_ = nodes if self.confidence is None else tree.prune(nodes, self.confidence)
        self._guesser: _Guesser | None = None
        self._imputer: Any = None
        if self.rule == "S" and self.imputer is not None:
            self._imputer = clone(self.imputer).fit(X)
        elif self.rule == "S":
            tested = {node.column for node in self.nodes_ if node.children}
            self._guesser = _Guesser.fit(table, labels, tested)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        frame, table = self._read(X)
        values = self._predicted_values(X, frame, table) if self.rule == "S" else table.values
        return tree.probabilities(self.nodes_, values, self.rule)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        best = likeliest(self.predict_proba(X).T)
        return self.classes_[best]

    def export_text(self) -> str:
        """The tree as indented rules. Each ends with its class and the weight of its rows (all/wrong)."""
        check_is_fitted(self)
        lines, pending = [], [(self.nodes_[0], "all rows", 0)]
        while pending:
            node, condition, depth = pending.pop()
            weight, wrong = node.counts.sum(), node.counts.sum() - node.counts.max()
            verdict = f"{self.classes_[node.counts.argmax()]} ({round(weight, 2):g}/{round(wrong, 2):g})"
            lines.append(f"{'|   ' * depth}{condition}: {verdict}")
            for branch, child in reversed(node.children.items()):
                condition = _condition(self._table.fields[node.column], node.threshold, branch)
                pending.append((self.nodes_[child], condition, depth + 1))
        return "\n".join(lines)

    def _predicted_values(self, X: Any, frame: pd.DataFrame, table: Table) -> np.ndarray:
        if self._guesser is not None:
            return self._guesser.fill(table)
        if self._imputer is None:
            raise ValueError("Rule S learns to predict the missing values. Call fit again with rule='S'.")
        filled = as_frame(self._imputer.transform(X))
        if filled.shape != frame.shape:
            raise ValueError("The imputer must return the columns that it is given, no more and no fewer.")
        known = without_new_levels(self._table, filled.set_axis(frame.columns, axis=1))
        return self._table.like(known).values

    def _check_settings(self) -> None:
        require_choice("rule", self.rule, "U", "C", "S", "F", "H")
        require_choice("criterion", self.criterion, "gain", "gain_ratio")
        check_scalar(self.min_weight, "min_weight", Real, min_val=0)
        if self.max_depth is not None:
            check_scalar(self.max_depth, "max_depth", Integral, min_val=1)
        if (level := self.confidence) is not None:
            check_scalar(level, "confidence", Real, min_val=0, max_val=0.5, include_boundaries="right")


def _condition(field: Field, threshold: float | None, branch: int) -> str:
    if branch == tree.GAP:
        return f"{field.name} is missing"
    if threshold is None:
        return f"{field.name} = {field.decode(np.array([branch]))[0]}"
    stepped = field.levelled or field.kind == "date"
    limit = field.decode(np.floor([threshold]))[0] if stepped else f"{threshold:.12g}"
    return f"{field.name} {'>' if branch else '<='} {limit}"
