"""Search a pool of donor rows for those most like each row, on the columns that both have observed.

Arrays are [column, row], with `seen` 1 or 0 and any finite value at a gap. `own` is each row's own place
in the pool, or -1.
"""

import numpy as np

from bayesimpute.models.chained.design import ONE, ZERO
from bayesimpute.numerics.compiler import vector_kernel

_FAR = np.float32(1e9)
_CAP = np.float32(2.0)  # the most that one column adds to a distance
_PRIOR = np.float32(0.15)  # the weight of a made-up column at distance 1, which handicaps small overlaps
_MISMATCH = np.float32(3.0)


@vector_kernel
def nearest(
    places: np.ndarray,
    seen: np.ndarray,
    own: np.ndarray,
    pool: np.ndarray,
    pool_seen: np.ndarray,
    weights: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
) -> None:
    """The nearest donors ``found[row, rank]`` by weighted mean absolute difference."""
    size, last = pool.shape[1], found.shape[1] - 1
    apart, shared = np.zeros(size, np.float32), np.zeros(size, np.float32)
    for i in range(len(found)):
        for d in range(size):
            apart[d] = shared[d] = _PRIOR
        for c in range(len(weights)):
            if seen[c, i]:
                x, w, others, present = places[c, i], weights[c], pool[c], pool_seen[c]
                for d in range(size):
                    apart[d] += w * present[d] * min(abs(others[d] - x), _CAP)
                    shared[d] += w * present[d]
        for d in range(size):
            apart[d] /= shared[d]
        if own[i] >= 0:
            apart[own[i]] = _FAR
        for rank in range(last + 1):
            found[i, rank], distances[i, rank] = 0, _FAR
        worst = _FAR
        for d in range(size):
            if apart[d] < worst:
                rank = last
                while rank > 0 and distances[i, rank - 1] > apart[d]:
                    found[i, rank], distances[i, rank] = found[i, rank - 1], distances[i, rank - 1]
                    rank -= 1
                found[i, rank], distances[i, rank] = d, apart[d]
                worst = distances[i, last]


@vector_kernel
def duplicates(
    places: np.ndarray,
    seen: np.ndarray,
    own: np.ndarray,
    pool: np.ndarray,
    pool_seen: np.ndarray,
    found: np.ndarray,
    scores: np.ndarray,
) -> None:
    """The donor that agrees exactly on the rarest values, scored as in record linkage."""
    size = pool.shape[1]
    score = np.zeros(size, np.float32)
    for i in range(len(found)):
        for d in range(size):
            score[d] = ZERO
        for c in range(len(pool)):
            if seen[c, i]:
                x, others, present, equal = places[c, i], pool[c], pool_seen[c], ZERO
                for d in range(size):
                    equal += present[d] if others[d] == x else ZERO
                surprise = np.float32(np.log(size / (equal + (ZERO if own[i] >= 0 else ONE))))
                for d in range(size):
                    score[d] += present[d] * (surprise if others[d] == x else -_MISMATCH)
        if own[i] >= 0:
            score[own[i]] = -_FAR
        best, at = -_FAR, 0
        for d in range(size):
            if score[d] > best:
                best, at = score[d], d
        found[i], scores[i] = at, best
