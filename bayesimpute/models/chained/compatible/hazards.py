"""The outcome model of a Cox analysis."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.formula.design import Design, Response
from bayesimpute.models.chained.compatible.predictors import Predictors
from bayesimpute.models.chained.compatible.rates import LogRate
from bayesimpute.models.chained.compatible.terms import Arrays
from bayesimpute.models.chained.equations import Priors
from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.regressions import Block

_HAZARD_PRIOR = 0.1  # shape and rate of a gamma
_MOST_PIECES, _EVENTS_A_PIECE, _CLOCK_KNOTS = 20, 10, 500
_FEWEST_DROPOUTS = 30


class Clock:
    """Time as the whole sample's cumulative hazard, cut into pieces that hold equally many events.

    On this clock a baseline hazard is nearly flat, and the units and origin of time do not matter.
    With `censoring_before`, the "events" are the censorings before that time.
    """

    def __init__(self, design: Design, arrays: Arrays, censoring_before: float | None = None) -> None:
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
        strata = design.clusters(arrays).levels if design.formula.strata else ()
        self.strata = {level: s for s, level in enumerate(strata, 1)}
        pieces = np.clip(len(events) // (_EVENTS_A_PIECE * max(len(strata), 1)), 1, _MOST_PIECES)
        inner = np.searchsorted(self.moments, events[np.arange(1, pieces) * len(events) // pieces])
        self.edges = np.unique([0, *self.readings[inner + 1], self.readings[-1]])

    def spells(self, arrays: Arrays) -> "Spells":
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
        return Spells(ended.astype(float), slots, times - self.edges[pieces])

    def _ended(self, response: Response) -> np.ndarray:
        assert response.time is not None
        if self.censoring_before is None:
            return response.y == 1
        return (response.y == 0) & (response.time < self.censoring_before)

    def _read(self, times: np.ndarray) -> np.ndarray:
        return self.readings[np.searchsorted(self.moments, times, "right")]


class Spells(NamedTuple):
    """Each row's stay at risk. The last two are [(start, end), row]."""

    events: np.ndarray
    slots: np.ndarray  # its stratum's piece of the clock
    within: np.ndarray  # how far into that piece


class Hazards:
    """Proportional hazards, with a baseline that is constant on each piece of the clock in each stratum."""

    def __init__(self, clock: Clock, predictors: Predictors, priors: Priors) -> None:
        self.clock, self.widths = clock, np.diff(clock.edges)
        self.rate = LogRate(predictors, priors, 0.0)
        self.baseline = np.ones((len(clock.strata) + 1, len(self.widths)))

    def update(self, rng: Generator, block: Block, seen: Spells) -> None:
        shape, count = self.baseline.shape, self.baseline.size
        now = self.rate.at(block)
        signed, slots = np.exp(now) * [[-1], [1]], seen.slots.ravel()
        ending = np.bincount(slots, signed.ravel(), count).reshape(shape)
        later = ending.sum(axis=1, keepdims=True) - ending.cumsum(axis=1)
        exposed = later * self.widths + np.bincount(slots, (signed * seen.within).ravel(), count).reshape(
            shape
        )
        events = np.bincount(seen.slots[1], seen.events, count).reshape(shape)
        drawn = rng.standard_gamma(events + _HAZARD_PRIOR) / (np.maximum(exposed, 0) + _HAZARD_PRIOR)
        self.baseline[:] = np.maximum(drawn, 1e-30)
        if self.clock.strata:  # the first row serves a combination of strata that was never seen
            self.baseline[0] = self.baseline[1:].mean(axis=0)
        self.rate.update(rng, block, now, seen.events, self._cumulative(seen), np.inf)

    def score(self, block: Block, seen: Spells, scores: np.ndarray) -> None:
        """`seen` holds a spell for each row, or for each copy."""
        logs = self.rate.at(block).reshape(len(seen.events), -1)
        baseline = np.log(self.baseline.ravel()[seen.slots[1]])[:, None]
        heights = seen.events[:, None] * (logs + baseline) - self._cumulative(seen)[:, None] * np.exp(logs)
        scores += heights.reshape(scores.shape)

    def arrays(self) -> list[np.ndarray]:
        return [*self.rate.arrays(), self.baseline]

    def _cumulative(self, seen: Spells) -> np.ndarray:
        areas = self.baseline * self.widths
        start, end = (areas.cumsum(axis=1) - areas).take(seen.slots) + self.baseline.take(
            seen.slots
        ) * seen.within
        return np.maximum(end - start, 0)


class FollowUp:
    """A hazard for the event, and one for dropping out, which may depend on a covariate too."""

    def __init__(self, clocks: list[Clock], predictors: Predictors, priors: Priors) -> None:
        self.predictors, formula = predictors, clocks[0].design.formula
        self.hazards = [Hazards(clock, predictors, priors) for clock in clocks]
        self.reads = frozenset(name for part in formula.outcome + formula.strata for name in part.columns)

    def observe(self, coded: np.ndarray, arrays: Arrays) -> list[Spells]:
        return [hazard.clock.spells(arrays) for hazard in self.hazards]

    def update(self, rng: Generator, inputs: Inputs, seen: list[Spells]) -> None:
        block = self.predictors.block(inputs)
        for hazard, spells in zip(self.hazards, seen, strict=True):
            hazard.update(rng, block, spells)

    def score(self, inputs: Inputs, seen: list[Spells], scores: np.ndarray) -> None:
        block = self.predictors.block(inputs)
        for hazard, spells in zip(self.hazards, seen, strict=True):
            hazard.score(block, spells, scores)

    def arrays(self) -> list[np.ndarray]:
        return [array for hazard in self.hazards for array in hazard.arrays()]


def clocks_of(design: Design, arrays: Arrays) -> list[Clock]:
    """The clock of the events and, if enough rows are censored before the last event, that of those."""
    events, response = Clock(design, arrays), design.response(arrays)
    dropouts = np.count_nonzero((response.y == 0) & (response.time < events.moments[-1]))
    return [events, Clock(design, arrays, events.moments[-1])] if dropouts >= _FEWEST_DROPOUTS else [events]
