"""ChiMerge as a scikit-learn transformer."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_scalar

from bayesimpute.classic.base import TableEstimator, class_codes
from bayesimpute.numerics.chimerge import chimerge, midpoints
from bayesimpute.table.units import family


@dataclass(repr=False, eq=False)
class ChiMerge(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """Cut numeric columns into intervals whose class distributions differ (Kerber, 1992).

    Starting from one interval per value, the adjacent pair with the smallest chi-square is merged until that
    exceeds its critical value. It takes n log n time, and follows R's ``discretization::chiM``.

    Parameters
    ----------
    alpha : float
        The significance level. A smaller one leaves fewer intervals.
    max_intervals, min_intervals : int, optional
        Merge on while there are more than the first; stop at the second.

    Attributes
    ----------
    cuts_ : dict
        The cut points of each numeric column. A value equal to a cut goes to the lower interval.
    """

    _needs_target = True

    alpha: float = 0.05
    max_intervals: int | None = None
    min_intervals: int = 1

    def fit(self, X: Any, y: Any) -> Self:
        """Find the cuts from the rows where both the value and its label are known."""
        check_scalar(self.alpha, "alpha", Real, min_val=0, max_val=1, include_boundaries="neither")
        check_scalar(self.min_intervals, "min_intervals", Integral, min_val=1)
        if self.max_intervals is not None:
            check_scalar(self.max_intervals, "max_intervals", Integral, min_val=self.min_intervals)
        table = self._learn_columns(X)
        labels, classes = class_codes(np.asarray(self._target(X, y)))
        constant = [j for j, value in table.constants.items() if family(value.to_series()) != "label"]
        cuts = dict.fromkeys(table.frame.columns[constant], np.empty(0))
        self._cuts = {}
        for j, (field, x) in enumerate(zip(table.fields, table.values, strict=True)):
            if not field.levelled:
                known = ~np.isnan(x) & (labels >= 0)
                limits = (self.alpha, self.min_intervals, self.max_intervals)
                points = self._cuts[j] = midpoints(*chimerge(x[known], labels[known], len(classes), *limits))
                cuts[field.name] = field.units.restore(np.floor(points)) if field.kind == "date" else points
        self.cuts_ = {name: cuts[name] for name in table.frame.columns if name in cuts}
        return self

    def transform(self, X: Any) -> Any:
        """Each numeric value's interval, counted from 0. Gaps and other columns are left as they are."""
        frame, table = self._read(X)
        binned = frame.copy()
        intervals = {table.names[j]: np.searchsorted(cuts, table.values[j]) for j, cuts in self._cuts.items()}
        for name in self.cuts_:
            binned[name] = np.where(table.gaps_of(name), np.nan, intervals.get(name, 0))
        return self._as_given(X, binned)
