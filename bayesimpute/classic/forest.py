"""Breiman's two fills for random forests: the rough one, and the one by proximity."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.utils import check_scalar

from bayesimpute.classic.base import Imputer, class_codes, is_quantity
from bayesimpute.numerics.em import column_scale
from bayesimpute.sampling.run import require_choice
from bayesimpute.table import Table


def _typical_row(table: Table, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Each field's median or the first of its commonest levels; NaN if nothing is observed."""
    typical = np.full(len(table.fields), np.nan)
    for j, x in enumerate(table.values[:, rows]):
        if len(seen := x[~np.isnan(x)]):
            levelled = table.fields[j].levelled
            typical[j] = np.bincount(seen.astype(int)).argmax() if levelled else np.median(seen)
    return typical


def _rough_fill(table: Table, overall: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
    values = table.values.copy()
    if y is not None and not is_quantity(y):
        labels, classes = class_codes(y)
        for rows in (np.flatnonzero(labels == label) for label in range(len(classes))):
            own = values[:, rows]
            values[:, rows] = np.where(np.isnan(own), _typical_row(table, rows)[:, None], own)
    return np.where(np.isnan(values), overall[:, None], values)


@dataclass(repr=False, eq=False)
class RoughImputer(Imputer):
    """Fill each gap with its column's median or commonest level (Breiman and Cutler).

    Parameters
    ----------
    by_class : bool
        In ``fit_transform(X, y)``, take them within the row's class, as Breiman does. False ignores the
        class, as R's ``na.roughfix`` does. Unlabelled rows, classes with nothing observed, a continuous `y`
        and `transform` always get the whole column's value.
    """

    by_class: bool = True

    def _fit(self, table: Table, y: np.ndarray | None) -> np.ndarray:
        self._overall = _typical_row(table)
        return _rough_fill(table, self._overall, y if self.by_class else None)

    def _fill(self, table: Table) -> np.ndarray:
        return _rough_fill(table, self._overall)


def donor_statistics(values: np.ndarray, levels: int) -> np.ndarray:
    """[row, statistic] of one column: an indicator per level, or (value, 1). Zeros for a gap."""
    if levels:
        return (values[:, None] == np.arange(levels)).astype(float)
    return np.column_stack([np.nan_to_num(values), ~np.isnan(values)])


def proximity_fill(
    sums: np.ndarray, totals: np.ndarray, previous: np.ndarray, levels: int, vote: str
) -> np.ndarray:
    """One column's fills from its donors' statistics, summed by proximity (`sums`) and plainly (`totals`)."""
    if levels:
        votes = sums / np.maximum(totals, 1) if vote == "mean" else sums
        return np.where(sums.any(axis=1), votes.argmax(axis=1), previous)
    return np.divide(sums[:, 0], sums[:, 1], out=previous.copy(), where=sums[:, 1] > 0)


@dataclass(repr=False, eq=False)
class ProximityImputer(Imputer):
    """Fill each gap from the rows that share its leaves in a random forest for `y` (Breiman and Cutler).

    From a rough fill, it repeatedly grows a forest and sets each gap to the mean, or the commonest level, of
    the observed values, weighted by the share of trees in which their row meets the gap's row. The sums are
    taken leaf by leaf, so time and memory grow with the rows, not with their square. `transform` sends new
    rows, roughly filled, down the last forest as many times.

    Parameters
    ----------
    n_iter, n_estimators : int
        The number of forests, and of trees in each.
    by_class : bool
        Start from the rough fill within each class, as Breiman does, not from the whole column's, as R does.
        On a long table the forest then learns the class from the fills themselves, and they end up worse.
    out_of_bag : bool
        Count only the trees that were grown without either row, as R does.
    vote : {"sum", "mean"}
        Compare levels by their donors' summed proximity or, as R does, by their mean, which favours rare
        levels.
    n_jobs, random_state : int, optional
        As for scikit-learn's forests.

    Attributes
    ----------
    forest_ : RandomForestClassifier, or RandomForestRegressor for a continuous `y`
        The last forest. Its inputs are the standardised columns.
    """

    _needs_target = True

    n_iter: int = 5
    n_estimators: int = 300
    _: KW_ONLY
    by_class: bool = False
    out_of_bag: bool = False
    vote: str = "sum"
    n_jobs: int | None = None
    random_state: Any = None

    def _fit(self, table: Table, y: np.ndarray | None) -> np.ndarray:
        check_scalar(self.n_iter, "n_iter", Integral, min_val=1)
        require_choice("vote", self.vote, "sum", "mean")
        self._overall, self._donors = _typical_row(table), table.values
        self._scale = column_scale(table.values.T)
        values = _rough_fill(table, self._overall, y if self.by_class else None)
        if not table.fields:
            return values
        self.forest_, outcome = self._new_forest(np.asarray(y))
        labelled, rng = ~np.isnan(outcome), np.random.default_rng(self.random_state)
        for _ in range(self.n_iter if table.n_cells else 1):
            inputs = self._inputs(values)
            self.forest_.set_params(random_state=int(rng.integers(2**31)))
            self.forest_.fit(inputs[labelled], outcome[labelled])
            self._leaves = self.forest_.apply(inputs).T.astype(np.int32, order="C")
            self._counted = np.ones(self._leaves.shape, dtype=bool)
            if self.out_of_bag:
                for counted, bag in zip(self._counted, self.forest_.estimators_samples_, strict=True):
                    counted[np.flatnonzero(labelled)[bag]] = False
            self._update(table, values, np.where(self._counted, self._leaves, -1))
        return values

    def _fill(self, table: Table) -> np.ndarray:
        values = _rough_fill(table, self._overall)
        for _ in range(self.n_iter if table.n_cells else 0):
            self._update(table, values, self.forest_.apply(self._inputs(values)).T)
        return values

    def _new_forest(self, y: np.ndarray) -> tuple[Any, np.ndarray]:
        """An unfitted forest with the settings of R's randomForest, and its outcome, NaN where unknown."""
        shared = {"n_estimators": self.n_estimators, "n_jobs": self.n_jobs}
        if is_quantity(y):
            outcome = pd.to_numeric(pd.Series(y)).to_numpy(float, na_value=np.nan)
            forest = RandomForestRegressor(max_features=1 / 3, min_samples_split=6, **shared)
            return forest, (outcome - np.nanmean(outcome)) / (np.nanstd(outcome) or 1.0)
        labels = class_codes(y)[0]
        return RandomForestClassifier(**shared), np.where(labels < 0, np.nan, labels)

    def _inputs(self, values: np.ndarray) -> np.ndarray:
        # Forests work in single precision, which would flatten a column that lies far from zero.
        return ((values.T - self._scale.centre) / self._scale.spread).astype(np.float32)

    def _update(self, table: Table, values: np.ndarray, leaves: np.ndarray) -> None:
        """Refill the gaps in place, given each row's leaves, [tree, row]; -1 where a tree does not count."""
        if not table.incomplete:
            return
        parts = [donor_statistics(self._donors[j], table.fields[j].n_levels) for j in table.incomplete]
        statistics = np.hstack(parts)
        sums = np.zeros((table.n_rows, statistics.shape[1]))
        pointers = np.arange(len(statistics) + 1, dtype=np.int32)
        for homes, counted, reached in zip(self._leaves, self._counted, leaves, strict=True):
            shape = (max(homes.max(), reached.max()) + 2, len(homes))  # the last leaf is empty
            sums += (sparse.csc_array((counted.astype(float), homes, pointers), shape) @ statistics)[reached]
        columns = np.split(sums, np.cumsum([part.shape[1] for part in parts[:-1]]), axis=1)
        for j, part, summed in zip(table.incomplete, parts, columns, strict=True):
            rows, levels, totals = table.gap_rows[j], table.fields[j].n_levels, part.sum(axis=0)
            values[j, rows] = proximity_fill(summed[rows], totals, values[j, rows], levels, self.vote)
