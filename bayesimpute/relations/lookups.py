"""Bands and recodings: a column of few values that is a function of one other column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesimpute.relations.forms import Lookup
from bayesimpute.relations.observed import EVIDENCE, Observed, information

_ROWS = 500
_FEW = 30  # values of a number that may be codes
_ROWS_A_LEVEL = 4
_NEIGHBOURS = 10  # on each side of an edge, whose spacing says how wide a gap there may be
_WIDEST_GAP = 40  # times that spacing
_MARGIN = 1e-3  # of the gap between two bands


class _Runs(NamedTuple):
    """The stretches of a source over which the subject stays the same, in order."""

    low: np.ndarray
    high: np.ndarray
    outputs: np.ndarray


def lookups(observed: Observed) -> list[Lookup]:
    """Those with the most detailed sources first, and of those, the most detailed subjects."""
    fields, distinct = observed.table.fields, observed.distinct
    ranked = sorted(observed.fields, key=lambda j: (-len(distinct[j]), not fields[j].levelled))
    subjects = [j for j in ranked if fields[j].levelled or len(distinct[j]) <= _FEW]
    found = (_lookup(observed, k, j) for j, k in _suspects(observed, ranked, subjects))
    return [lookup for lookup in found if lookup]


def _suspects(observed: Observed, sources: list[int], subjects: list[int]) -> Iterator[tuple[int, int]]:
    """Sorted by its source, a subject changes at few places, or never between equal values."""
    if not subjects:
        return
    outputs = np.column_stack([observed.sample[k][:_ROWS] for k in subjects])
    counts = np.array([len(observed.distinct[k]) for k in subjects])
    for j in sources:
        x, count = observed.sample[j][:_ROWS], len(observed.distinct[j])
        order = np.argsort(x, kind="stable")[: np.count_nonzero(~np.isnan(x))]
        changes = np.abs(np.diff(outputs[order], axis=0)) > 0
        if observed.table.fields[j].levelled or count <= _FEW:
            likely = ~changes[np.diff(x[order]) == 0].any(axis=0)
        else:
            likely = changes.sum(axis=0) <= counts + len(order) // 50
        yield from ((j, k) for k in np.compress(likely & (counts <= count), subjects).tolist() if k != j)


def _lookup(observed: Observed, subject: int, source: int) -> Lookup | None:
    (y, x), fields = observed.complete((subject, source)), observed.table.fields
    if (
        information(y) < EVIDENCE + np.log(len(observed.fields))
        or not np.isin(observed.distinct[subject], y).all()
    ):
        return None
    every, count = observed.values[source][~np.isnan(observed.values[source])], len(observed.distinct[source])
    runs = _by_value(x, y, every) if fields[source].levelled or count <= _FEW else None
    if runs is None and not fields[source].levelled:
        runs = _by_stretch(x, y, every)
    if runs is None:
        return None
    banded = not fields[source].levelled and len(runs.outputs) == len(np.unique(runs.outputs))
    # A number that goes with each of another's values says nothing of a value that is yet to be seen.
    grouped = banded and count >= 2 * len(runs.outputs)
    if not (fields[source].levelled or grouped or (fields[subject].levelled and fields[source].whole)):
        return None
    edges, bands = _edges(runs, fields[source].whole)
    return Lookup((subject, source), edges, tuple(runs.outputs.tolist()), bands if banded else ())


def _edges(runs: _Runs, whole: bool) -> tuple[tuple[float, ...], tuple[tuple[float, float], ...]]:
    """Half way between the runs, and each run's stretch. A run of one value, such as 0, is just that."""
    single, below, gaps = (runs.low == runs.high) & (not whole), runs.high[:-1], runs.low[1:] - runs.high[:-1]
    edges = below + gaps * np.select([single[:-1], single[1:]], [_MARGIN, 1 - _MARGIN], 0.5)
    low = np.where(single, runs.low, [-np.inf, *(edges + _MARGIN * gaps)])
    high = np.where(single, runs.high, [*(edges - _MARGIN * gaps), np.inf])
    return tuple(edges.tolist()), tuple(zip(low.tolist(), high.tolist(), strict=True))


def _by_value(x: np.ndarray, y: np.ndarray, every: np.ndarray) -> _Runs | None:
    """If each of the source's values has one output, shown by enough rows."""
    values, first, which = np.unique(x, return_index=True, return_inverse=True)
    outputs = y[first]
    if (
        len(x) < _ROWS_A_LEVEL * len(values)
        or (outputs[which] != y).any()
        or not np.isin(every, values).all()
    ):
        return None
    if information(np.delete(y, first)) < EVIDENCE:  # a value's first row could have had any output
        return None
    starts = np.flatnonzero(np.diff(outputs, prepend=np.nan))
    return _Runs(values[starts], values[np.append(starts[1:], 0) - 1], outputs[starts])


def _by_stretch(x: np.ndarray, y: np.ndarray, every: np.ndarray) -> _Runs | None:
    """If each output has its own stretch of the source, and the stretches meet.

    Rounding may leave an edge's own value on both sides. Groups that lie well apart are not bands.
    """
    outputs, which = np.unique(y, return_inverse=True)
    low, high = np.full(len(outputs), np.inf), np.full(len(outputs), -np.inf)
    np.minimum.at(low, which, x)
    np.maximum.at(high, which, x)
    order = np.lexsort((high, low))
    low, high = low[order], high[order]
    gaps = low[1:] - high[:-1]
    if (
        len(x) < _ROWS_A_LEVEL * len(outputs)
        or (gaps < 0).any()
        or np.isin(x, low[1:][gaps == 0]).mean() > 0.05
    ):
        return None
    starts, ends = np.array([_spacing(x[which == k]) for k in order]).T
    at = np.maximum(np.searchsorted(low, every, side="right") - 1, 0)
    unplaced = np.count_nonzero((every < low[at]) | (every > high[at]))
    if not (gaps <= _WIDEST_GAP * np.fmin(ends[:-1], starts[1:])).all() or unplaced > 2 * len(
        outputs
    ) + 4 + 0.02 * len(every):
        return None
    return _Runs(low, high, outputs[order])


def _spacing(band: np.ndarray) -> tuple[float, float]:
    """The mean distance between a band's distinct values, at its start and at its end; NaN if it has one."""
    steps = np.diff(np.unique(band))
    return (steps[:_NEIGHBOURS].mean(), steps[-_NEIGHBOURS:].mean()) if len(steps) else (np.nan, np.nan)
