"""A number with point masses: a logit chooses one of them, a duplicate record's value, or a normal."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families.base import OPEN, Arrays, Family, Named, Target, under
from bayesimpute.models.chained.families.cumulative import Cumulative
from bayesimpute.models.chained.families.levels import draw_levels, within
from bayesimpute.models.chained.families.multinomial import Multinomial
from bayesimpute.models.chained.families.normal import Normal
from bayesimpute.models.chained.spec import Labels

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope


class Hurdle(Family):
    """Its parameters are the choice's probabilities, the masses [cell, mass], and the normal's."""

    title = "hurdle regression"
    keeps_moments = False

    def __init__(self, target: Target) -> None:
        spec = target.spec
        self.masses, self.number = spec.masses, Normal(target)
        self.choice = (Cumulative if len(spec.counts) == 2 else Multinomial)(spec, target.priors)
        # A whole number that is drawn beside a mass at its bound must not round onto that mass.
        ends = np.isin(target.field.bounds, target.field.numbers(self.masses)) & target.field.whole
        self.inner = np.where(ends, target.field.limits + np.array([1, -1]) / target.field.scale, OPEN[:, 0])
        masses = ("point_masses",) * bool(len(spec.masses)) + ("duplicates",) * bool(
            len(spec.duplicate_fields)
        )
        self.parts = (*masses, *self.number.parts)

    @classmethod
    def of(cls, target: Target) -> Self | None:
        return cls(target) if len(target.spec.counts) > 1 else None

    def response(self, design: Design, values: np.ndarray) -> Arrays:
        codes = _parts(self._masses(design), values).astype(np.int32)
        rest = np.flatnonzero(codes == 0).astype(np.int32)
        return codes, rest, *self.number.response(design, values[rest])

    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        self.choice.update(rng, design, response[:1])
        self.number.update(rng, design.only(response[1]), response[2:])

    def predict(self, design: Design) -> Arrays:
        return *self.choice.predict(design), self._masses(design), *self.number.predict(design)

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        shares, part = _shares(parameters, limits), np.empty(noise.shape[1])
        values, expected = self.number.draw(parameters[2:], noise, self._off_masses(limits))
        draw_levels(shares, noise[2], part)
        expected *= shares[:, 0]
        for k, mass in enumerate(parameters[1].T, 1):
            values = np.where(part == k, mass, values)
            expected += shares[:, k] * np.where(shares[:, k] > 0, mass, 0)
        return values, expected

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        parts = _parts(parameters[1], values)
        chosen = self.choice.logpdf((_shares(parameters, limits),), parts)
        return chosen + np.where(
            parts == 0, self.number.logpdf(parameters[2:], values, self._off_masses(limits)), 0
        )

    def smooth(self, parameters: Arrays, values: np.ndarray) -> np.ndarray:
        return _parts(parameters[1], values) == 0

    def moved(self, parameters: Arrays, shift: np.ndarray, stretch: float) -> Arrays:
        return *parameters[:2], *self.number.moved(parameters[2:], shift, stretch)

    def state(self) -> dict[str, np.ndarray]:
        return under("choice", self.choice.state()) | under("number", self.number.state())

    def graph(self, scope: "Scope") -> Callable[..., Any]:
        import pymc as pm

        choice, number = self.choice.graph(scope), self.number.graph(scope)

        def variable(name: str, design: Design, response: Any, limits: np.ndarray, dims: Any) -> Any:
            codes = choice(f"{name}_choice", design, response[:1], OPEN, dims)
            rest = design._replace(matrix=design.matrix[:, response[1]]) if response else design
            values = number(f"{name}_number", rest, response[2:], self._off_masses(limits), dims)
            for k, mass in enumerate(() if response else self._masses(design).T, 1):
                values = pm.math.switch(pm.math.eq(codes, k) & ~np.isnan(mass), np.nan_to_num(mass), values)
            return values if response else pm.Deterministic(name, values, dims=dims)

        return variable

    def labelled(self, labels: Labels) -> Named:
        yield from self.number.labelled(labels)
        yield from self.choice.labelled(labels._replace(outcome=f"{labels.outcome} (point mass)"))

    def _off_masses(self, limits: np.ndarray) -> np.ndarray:
        """The number's limits, unless they leave room for a mass alone."""
        if limits is OPEN or np.isinf(self.inner).all():
            return limits
        narrowed = np.clip(limits, *self.inner)
        return np.where(narrowed[0] < narrowed[1], narrowed, limits)

    def _masses(self, design: Design) -> np.ndarray:
        masses = np.empty((design.size, len(self.choice.values) - 1))
        masses[:, : len(self.masses)] = self.masses
        if masses.shape[1] > len(self.masses):
            masses[:, -1] = design.duplicates
        return masses


def _parts(masses: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Which mass each value is, counting from 1; 0 for none."""
    matches = values[:, None] == masses
    return np.where(matches.any(axis=1), matches.argmax(axis=1) + 1, 0)


def _shares(parameters: Arrays, limits: np.ndarray) -> np.ndarray:
    """The choice's probabilities, without the masses that a cell lacks or may not take."""
    if (inside := within(parameters[1], limits)).all():
        return parameters[0]
    shares = np.column_stack([parameters[0][:, 0] + 1e-300, parameters[0][:, 1:] * inside])
    return shares / shares.sum(axis=1, keepdims=True)
