"""A survival outcome as the spells that `Hazards` takes."""

import numpy as np

from bayesimpute.formula.design import Design, Response
from bayesimpute.models.chained.analysis.columns import Columns

_MOST_PIECES, _EVENTS_A_PIECE, _CLOCK_KNOTS = 20, 10, 500
_FEWEST_DROPOUTS = 30


class Clock:
    """Time as the whole sample's cumulative hazard, cut into pieces that hold equally many events.

    On this clock a baseline hazard is nearly flat, and the units and origin of time do not matter.
    With `censoring_before`, the "events" are the censorings before that time.
    """

    def __init__(self, design: Design, arrays: Columns, censoring_before: float | None = None) -> None:
        self.design, self.censoring_before, response = design, censoring_before, design.response(arrays)
        assert response.time is not None
        events = np.sort(response.time[self._ended(response)])
        # Tied events fall one after another, and the last reading at a moment is the clock's.
        at_risk = len(response.time) - np.searchsorted(np.sort(response.time), events)
        at_risk -= np.arange(len(events)) - np.searchsorted(events, events)
        if response.entry is not None:
            at_risk -= len(response.entry) - np.searchsorted(np.sort(response.entry), events)
        hazard = np.cumsum(1 / np.maximum(at_risk, 1))
        self.moments = np.unique(events[np.linspace(0, len(events) - 1, _CLOCK_KNOTS).astype(int)])
        self.readings = np.append(0, hazard[np.searchsorted(events, self.moments, "right") - 1])
        codes, strata = design.clusters(arrays)[:2] if design.formula.strata else (np.zeros(1, int), ())
        # The commonest stratum comes first, and also serves a combination that was never seen.
        order = np.argsort(-np.bincount(codes), kind="stable")
        self.strata = {strata[k]: s for s, k in enumerate(order)} if len(strata) else {}
        pieces = np.clip(len(events) // (_EVENTS_A_PIECE * max(len(strata), 1)), 1, _MOST_PIECES)
        inner = np.searchsorted(self.moments, events[np.arange(1, pieces) * len(events) // pieces])
        self.edges = np.unique([0, *self.readings[inner + 1], self.readings[-1]])
        self.widths = np.tile(np.diff(self.edges), (len(order), 1))

    def spells(self, arrays: Columns) -> np.ndarray:
        """[row, (ended so, slots at the start and the end, time within those)]."""
        response = self.design.response(arrays)
        assert response.time is not None
        at = np.minimum(np.searchsorted(self.moments, response.time), len(self.moments) - 1)
        ended, midway = self._ended(response), (self.readings[at] + self.readings[at + 1]) / 2
        # An event lies midway through its moment, which matters where many are tied.
        end = np.where(ended, midway, self._read(response.time))
        start = np.zeros(len(end)) if response.entry is None else np.minimum(self._read(response.entry), end)
        strata = np.zeros(len(end), np.intp)
        if self.strata:
            codes, levels = self.design.clusters(arrays)[:2]
            strata = np.array([self.strata.get(level, 0) for level in levels])[codes]
        times = np.array([start, end])
        pieces = np.clip(np.searchsorted(self.edges, times) - 1, 0, len(self.edges) - 2)
        slots = pieces + strata * (len(self.edges) - 1)
        return np.column_stack([ended, *slots, *times - self.edges[pieces]])

    def _ended(self, response: Response) -> np.ndarray:
        assert response.time is not None
        if self.censoring_before is None:
            return response.y == 1
        return (response.y == 0) & (response.time < self.censoring_before)

    def _read(self, times: np.ndarray) -> np.ndarray:
        return self.readings[np.searchsorted(self.moments, times, "right")]


def clocks_of(design: Design, arrays: Columns) -> dict[str, Clock]:
    """The clock of the events and, if enough rows drop out before the last one, of the dropouts."""
    events, response = Clock(design, arrays), design.response(arrays)
    dropouts = np.count_nonzero((response.y == 0) & (response.time < events.moments[-1]))
    leaving = {"dropout": Clock(design, arrays, events.moments[-1])} if dropouts >= _FEWEST_DROPOUTS else {}
    return {"event": events} | leaving
