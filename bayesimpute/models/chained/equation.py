"""One column's distribution given the others: a family on a spec's design, fitted to some rows."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families import family_for
from bayesimpute.models.chained.families.base import Arrays, Named, Predictive, Target
from bayesimpute.models.chained.families.levels import within
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.spec import Labels
from bayesimpute.models.chained.state import State

Limits = Callable[[State], np.ndarray]  # [(low, high), cell], coded, under the present fill


class Regression(Protocol):
    """What a step draws from: an `Equation`, or a user's own."""

    def update(self, rng: Generator, state: State) -> None:
        """Draw the parameters, given the fitted table's present fill."""

    def predict(self, state: State, rows: np.ndarray) -> Predictive:
        """The column's distribution at `rows` (int32), of the fitted table or of new rows."""

    def state(self) -> dict[str, np.ndarray]:
        """Every parameter, by name. Writing into them sets it."""

    def labelled(self, setup: Setup) -> Named:
        """The parameters that mean something to a reader."""


class Sample:
    """The rows whose coded `values` are not NaN. Chains may share it, and so its prepared response."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.rows = values, np.flatnonzero(~np.isnan(values)).astype(np.int32)
        self.response: Arrays = ()


class Equation:
    """Fitted to a `sample` or, with none, to the whole column as it is now filled."""

    sampler: Callable[[Generator, State, "Equation"], None] | None = None  # in place of the family's own
    _labels: Labels | None = None

    def __init__(self, j: int, target: Target, sample: Sample | None) -> None:
        self.j, self.spec, self.sample, self.family = j, target.spec, sample, family_for(target)
        self.limits = np.array(target.field.limits)[:, None]

    def design(self, state: State, rows: np.ndarray) -> Design:
        return state.design(self.j, self.spec, rows)

    def data(self, state: State) -> tuple[Design, Arrays]:
        sample = self.sample or Sample(state.responses(self.j))
        design = self.design(state, sample.rows)
        sample.response = sample.response or self.family.response(design, sample.values[sample.rows])
        return design, sample.response

    def update(self, rng: Generator, state: State) -> None:
        if self.sampler:
            self.sampler(rng, state, self)
        else:
            self.family.update(rng, *self.data(state))

    def predict(self, state: State, rows: np.ndarray) -> Predictive:
        return Predictive(self.family, self.family.predict(self.design(state, rows)), self.limits)

    def state(self) -> dict[str, np.ndarray]:
        return self.family.state()

    def labelled(self, setup: Setup) -> Named:
        self._labels = self._labels or setup.features.labels(self.j, self.spec)
        return self.family.labelled(self._labels)


def confined(own: Predictive, limits: np.ndarray) -> Predictive:
    """A distribution within further limits for each cell, but for the cells that it has no value for."""
    limits = np.clip(limits + [[-1e-9], [1e-9]], *own.limits)
    if few := own.distribution.table(own.parameters, own.limits):
        limits = np.where(within(few[0], limits).any(axis=1), limits, own.limits)
    return own._replace(limits=np.ascontiguousarray(limits))
