"""Predictors borrowed from similar rows: the linear fit's average error, and a duplicate record's value.

They are computed once, from observed cells alone and never from the row's own value of the column, so
they mean the same in a row to be fitted and in a row to be filled. Both fade to zero in a row that has
little to be compared on, which leaves such a row to the rest of the equation.
"""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained.features import Places
from bayesimpute.models.chained.pilot import similar_rows
from bayesimpute.models.chained.spec import Spec

POOL = 3000
_NEAREST = 12
_BLINDED = 0.08  # of the donors borrow nothing, so that the equation also learns what to do without
_GOLDEN = 0.6180339887  # its multiples spread evenly, whatever the period of the rows


class Borrowed(NamedTuple):
    predictors: np.ndarray  # [predictor, row], float32
    duplicates: np.ndarray  # [row]: the best match's coded value; empty without that search

    def matches(self, rows: np.ndarray) -> np.ndarray:
        """The duplicates' values, or NaN where nothing speaks for the best match, which is then arbitrary."""
        return np.where(self.predictors[-2, rows] > 0.25, self.duplicates[rows], np.nan)

    def tiled(self, times: int) -> "Borrowed":
        return Borrowed(np.tile(self.predictors, times), np.tile(self.duplicates, times))


def borrow(spec: Spec, pool: Places, outcomes: np.ndarray, rows: Places) -> Borrowed:
    """The predictors of `rows`, from the `pool` of donors and their coded `outcomes`."""
    count = len(rows.rows)
    at = np.minimum(np.searchsorted(spec.donors, rows.rows), len(spec.donors) - 1)
    own = np.where(spec.donors[at] == rows.rows, at, -1)
    predictors, match = [], np.empty(0)
    shown = (own < 0) | (own * _GOLDEN % 1 >= _BLINDED)

    def compared(fields: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return rows.values[fields], rows.seen[fields], own, pool.values[fields], pool.seen[fields]

    if len(spec.near_fields):
        found, apart = np.empty((count, _NEAREST), np.int32), np.empty((count, _NEAREST), np.float32)
        similar_rows.nearest(*compared(spec.near_fields), spec.near_weights.astype(np.float32), found, apart)
        known = shown * (spec.near_weights[:, None] * rows.seen[spec.near_fields]).sum(axis=0)
        for power in (2, 8):
            weights = (apart[:, :1] / apart) ** power
            weights *= known[:, None] / weights.sum(axis=1, keepdims=True)
            predictors += [(weights * quantity[found]).sum(axis=1) for quantity in spec.donor_errors.T]
        predictors.append(known * (2 * np.log(apart[:, 0]) + 2))
    if len(spec.duplicate_fields):
        best, scores = np.empty(count, np.int32), np.empty(count, np.float32)
        similar_rows.duplicates(*compared(spec.duplicate_fields), best, scores)
        match = outcomes[np.where(shown, best, (own + len(outcomes) // 3) % len(outcomes))]
        scores = shown * scores
        predictors += [np.clip(scores / 8, -2, 4), np.clip(match, -4, 4) * np.clip(scores / 8, 0, 1)]
    return Borrowed(np.array(predictors, np.float32), match)
