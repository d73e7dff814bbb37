"""Fill gaps from the nearest training rows."""

import numpy as np

from bayesimpute.credal.neighbours import nearest
from bayesimpute.table import Table

# Searching at most this many donors for a training gap keeps the fit linear in the number of rows.
_POOL = 2000


class Donors:
    """The training rows as donors. Copy k of a new row takes all its missing values from its kth nearest.

    Attributes
    ----------
    training_cells : array, fits x cells
        Fills of the training table's own gaps. Each donor holds one of them.
    """

    def __init__(self, table: Table, labels: np.ndarray, m: int, fits: int) -> None:
        self.m = min(m, table.n_rows)
        self._scale, self._mismatch = _metric(table)
        # Ties go to the earlier donor, which in a table sorted by class would favour the first class.
        order = np.random.default_rng(0).permutation(table.n_rows)
        self.training_cells = self._fill_training(table, labels, order, fits)
        values = table.values.copy()
        field, row = np.nonzero(np.isnan(values))
        # Rows take turns, or close donors would all repeat the one value that is nearest to them.
        values[field, row] = self.training_cells[row % fits, np.arange(len(row))]
        self._values = np.ascontiguousarray(values[:, order])
        self._scaled = self._values / self._scale

    def draw(self, rows: Table) -> tuple[np.ndarray, np.ndarray]:
        """The coded fills (m x cells), and each copy's reliability (rows x m)."""
        found, squares = self._nearest(rows.values / self._scale, self._scaled, self.m)
        observed = (~np.isnan(rows.values)).sum(axis=0)[:, None]
        distance = np.sqrt(squares / np.maximum(observed, 1))
        field, row = np.nonzero(np.isnan(rows.values))
        return self._values[field, found[row].T], np.exp(distance[:, :1] - distance) * (observed > 0)

    def _fill_training(self, table: Table, labels: np.ndarray, order: np.ndarray, fits: int) -> np.ndarray:
        """Fill k of a training gap comes from the kth nearest row of the same class that has the value.

        Donors of any class would weaken the very relation between column and class that is to be learnt.
        """
        cells = np.empty((fits, table.n_cells))
        scaled = table.values / self._scale
        for j in table.incomplete:
            missing = table.gap_rows[j]
            having = order[~np.isnan(scaled[j, order])]
            for label in np.unique(labels[missing]):
                pool = having[labels[having] == label]
                # A class's few values, copied to all its rows, would pass for a mark of that class.
                pool = (pool if len(pool) >= fits else having)[:_POOL]
                own = np.flatnonzero(labels[missing] == label)
                found, _ = self._nearest(scaled[:, missing[own]], scaled[:, pool], min(fits, len(pool)))
                ranks = np.arange(fits) % found.shape[1]
                cells[:, table.starts[j] + own] = table.values[j, pool[found.T[ranks]]]
        return cells

    def _nearest(self, rows: np.ndarray, donors: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
        return nearest(np.ascontiguousarray(rows.T), np.ascontiguousarray(donors), self._mismatch, int(k))


def _metric(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each field's scale and cost of a mismatch, such that two random rows differ by 2 in mean square."""
    scale, mismatch = np.ones((len(table.fields), 1)), np.zeros(len(table.fields))
    for j, field in enumerate(table.fields):
        seen = table.values[j, ~np.isnan(table.values[j])]
        if field.kind == "nominal":
            mismatch[j] = 2 / (1 - np.sum((np.bincount(seen.astype(int)) / len(seen)) ** 2))
        elif field.levelled:
            scale[j] = seen.std()
    return scale, mismatch
