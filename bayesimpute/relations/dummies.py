"""Sets of two-valued columns of which at most one, or exactly one, is set in each row."""

from collections.abc import Iterator

import numpy as np

from bayesimpute.relations.forms import Order, Relation, Sum
from bayesimpute.relations.observed import Observed
from bayesimpute.relations.quantities import extent

_OVERLAP = 25  # rows that would have two set if the columns were independent
_OWN_OVERLAP = 4  # the same, for one column and the rest of its set
_FEWEST_ROWS = 30


def dummy_sets(observed: Observed) -> Iterator[Relation]:
    fields = observed.binary
    if len(fields) < 2:
        return
    ends = np.array([extent(observed.table.fields[j]) for j in fields])
    codes = observed.table.values[fields]
    ones, seen = (codes == 1).astype(np.float32), (~np.isnan(codes)).astype(np.float32)
    among = ones @ seen.T
    expected, apart = among * among.T / np.maximum(seen @ seen.T, 1), ones @ ones.T == 0
    free = np.ones(len(fields), bool)
    for seed in np.argsort(-(expected * apart).sum(axis=1), kind="stable").tolist():
        members = [seed]
        while (
            free[seed]
            and (overlaps := expected[members].sum(axis=0) * (apart[members].all(axis=0) & free)).any()
        ):
            members.append(int(overlaps.argmax()))
        complete = codes[members][:, seen[members].all(axis=0)]
        exhaustive = complete.shape[1] >= _FEWEST_ROWS and bool((complete.sum(axis=0) == 1).all())
        if not exhaustive:
            members = [k for k in members if expected[k, members].sum() - expected[k, k] >= _OWN_OVERLAP]
        if np.triu(expected[np.ix_(members, members)], 1).sum() < _OVERLAP / (1 + exhaustive):
            continue
        free[members] = False
        members.sort(key=lambda k: -ones[k].mean())  # the commonest is computed, so draws pass through it
        own, weights = tuple(fields[k] for k in members), 1 / (ends[members, 1] - ends[members, 0])
        most = float(1 + weights @ ends[members, 0])
        if exhaustive:
            yield Sum(
                own, tuple((weights / -weights[0]).tolist()), most / float(weights[0]), ("",) * len(own)
            )
        yield Order(own, tuple(weights.tolist()), most)
