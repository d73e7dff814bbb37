"""Predictors borrowed from similar rows: the linear fit's average error there, and a twin's value.

They are computed once, from observed cells alone and never from the row's own value of the column, so
they mean the same in a row to be fitted and in a row to be filled. Both fade to zero in a row that has
little to be compared on, which leaves such a row to the rest of the equation.
"""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained.kernels import similar_rows

POOL = 3000
_NEAREST = 12
_BLINDED = 0.08  # of the donors borrow nothing, so that the equation also learns what to do without
_GOLDEN = 0.6180339887  # its multiples spread evenly, whatever the period of the rows


class Search(NamedTuple):
    """What one equation's searches compare. Empty arrays turn a search off."""

    rows: np.ndarray  # [donor]: sorted rows of the fitted table
    near_fields: np.ndarray
    near_weights: np.ndarray
    carried: np.ndarray  # [donor, quantity]: the errors that are averaged over the nearest donors
    twin_fields: np.ndarray

    @property
    def width(self) -> int:
        """The number of predictors."""
        return (2 * self.carried.shape[1] + 1) * bool(len(self.near_fields)) + 2 * bool(len(self.twin_fields))


NO_SEARCH = Search(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty((0, 0)), np.empty(0, int))


class Borrowed(NamedTuple):
    predictors: np.ndarray  # [predictor, row], float32
    twin: np.ndarray  # [row]: the twin's coded value; empty without a twin search

    def matched(self, rows: np.ndarray) -> np.ndarray:
        """Whether anything speaks for these rows' twins. If not, the twin is an arbitrary row."""
        return self.predictors[-2, rows] > 0.25

    def tiled(self, times: int) -> "Borrowed":
        return Borrowed(np.tile(self.predictors, times), np.tile(self.twin, times))


class Places(NamedTuple):
    """Rows as the searches see them: [field, row], on a scale where 1 is a typical difference."""

    values: np.ndarray
    seen: np.ndarray
    rows: np.ndarray  # where each is in the fitted table; -1 for a new row


def borrow(search: Search, pool: Places, outcomes: np.ndarray, rows: Places) -> Borrowed:
    """The predictors of `rows`, from the `pool` of donors and their coded `outcomes`."""
    count = len(rows.rows)
    at = np.minimum(np.searchsorted(search.rows, rows.rows), len(search.rows) - 1)
    own = np.where(search.rows[at] == rows.rows, at, -1)
    predictors, twin = [], np.empty(0)
    shown = (own < 0) | (own * _GOLDEN % 1 >= _BLINDED)

    def compared(fields: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return rows.values[fields], rows.seen[fields], own, pool.values[fields], pool.seen[fields]

    if len(search.near_fields):
        found, apart = np.empty((count, _NEAREST), np.int32), np.empty((count, _NEAREST), np.float32)
        similar_rows.nearest(
            *compared(search.near_fields), search.near_weights.astype(np.float32), found, apart
        )
        known = shown * (search.near_weights[:, None] * rows.seen[search.near_fields]).sum(axis=0)
        for power in (2, 8):
            weights = (apart[:, :1] / apart) ** power
            weights *= known[:, None] / weights.sum(axis=1, keepdims=True)
            predictors += [(weights * quantity[found]).sum(axis=1) for quantity in search.carried.T]
        predictors.append(known * (2 * np.log(apart[:, 0]) + 2))
    if len(search.twin_fields):
        best, scores = np.empty(count, np.int32), np.empty(count, np.float32)
        similar_rows.twins(*compared(search.twin_fields), best, scores)
        twin, scores = (
            outcomes[np.where(shown, best, (own + len(outcomes) // 3) % len(outcomes))],
            shown * scores,
        )
        predictors += [np.clip(scores / 8, -2, 4), np.clip(twin, -4, 4) * np.clip(scores / 8, 0, 1)]
    return Borrowed(np.array(predictors, np.float32), twin)
