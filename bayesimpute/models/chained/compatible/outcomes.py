"""The outcome model of a linear, logistic, ordinal or multinomial analysis: the column's own equation."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.compatible.predictors import Predictors
from bayesimpute.models.chained.compatible.terms import Arrays, Terms
from bayesimpute.models.chained.equations import Equation, Levels, Priors, Sample
from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.kernels.candidates import score_numbers
from bayesimpute.models.chained.warps import apply_warp
from bayesimpute.table import Field

_KNOTS, _TRIES = 24, 16


class Outcome(Protocol):
    """The distribution of the outcome. Its `inputs` hold just the rows in question."""

    predictors: Predictors
    reads: frozenset[Hashable]  # the columns whose fills `observe` depends on

    def observe(self, coded: np.ndarray, arrays: Arrays) -> Any:
        """What the likelihood needs of some rows: `coded` is the outcome's field, NaN where it is unknown."""

    def update(self, rng: Generator, inputs: Inputs, seen: Any) -> None:
        """Draw the parameters."""

    def score(self, inputs: Inputs, seen: Any, scores: np.ndarray) -> None:
        """Add the log-likelihood to ``scores[row, copy]``. `inputs` hold each row's copies side by side."""

    def arrays(self) -> list[np.ndarray]:
        """Every parameter; writing into them sets it."""


class Drawable(Outcome, Protocol):
    def draw(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coded outcomes, and their expectations."""


class _Seen:
    """Rows' outcomes as levels or point masses (`codes`) and as `warped` numbers."""

    def __init__(self, coded: np.ndarray) -> None:
        self.coded, self.known = coded, np.flatnonzero(~np.isnan(coded))
        self.sample: Sample | None = None
        self.warped = np.full(len(coded), np.nan)


class EquationOutcome:
    reads: frozenset[Hashable] = frozenset()

    def __init__(
        self, field: Field, predictors: Predictors, priors: Priors, family: str, limits: tuple[float, float]
    ) -> None:
        self.predictors = predictors
        if family == "multinomial" and len(predictors.recipe.counts) > 2:
            field = replace(field, kind="nominal")
        self.equation = equation = Equation(predictors.j, field, predictors.recipe, priors)
        if equation.number:
            equation.limits = apply_warp(predictors.recipe.warp, np.array(limits))

    def observe(self, coded: np.ndarray, arrays: Arrays) -> _Seen:
        return _Seen(coded)

    def update(self, rng: Generator, inputs: Inputs, seen: _Seen) -> None:
        self.equation.update(rng, inputs, self._sample(inputs, seen))

    def score(self, inputs: Inputs, seen: _Seen, scores: np.ndarray) -> None:
        sample = self._sample(inputs, seen)
        predictive = self.equation.predict(inputs, np.arange(scores.size, dtype=np.int32))
        if predictive.shares is not None:
            shares = predictive.shares.reshape(*scores.shape, -1)[seen.known, :, sample.codes]
            scores[seen.known] += np.log(np.maximum(shares, 1e-300))
        if not isinstance(predictive, Levels):
            score_numbers(seen.warped, predictive.centre, predictive.precision, predictive.settings, scores)

    def draw(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.equation.predict(inputs, np.arange(noise.shape[1], dtype=np.int32)).draw(noise)

    def arrays(self) -> list[np.ndarray]:
        return self.equation.arrays()

    def _sample(self, inputs: Inputs, seen: _Seen) -> Sample:
        if seen.sample is None:
            sample = self.equation.sample(inputs, seen.known, seen.coded[seen.known])
            seen.warped[sample.numeric_rows], seen.sample = sample.warped, sample
        return seen.sample


def analysis_scale(
    field: Field, observed: np.ndarray, terms: Terms
) -> tuple[np.ndarray, tuple[float, float]] | None:
    """The warp that makes a number the outcome of a linear analysis, and the coded limits of its domain.

    None if the formula's left side is no monotone function of the number alone.
    """
    (outcome,), distinct, limits = terms.design.formula.outcome, np.unique(observed), list(field.limits)
    if len(distinct) < 2 or (outcome.nonlinear and outcome.columns != (field.name,)):
        return None
    knots = line = distinct[[0, -1]]
    if outcome.nonlinear:
        transform = _left_side(field, terms)
        values = transform(distinct)
        if not np.isfinite(values).all():
            raise ValueError(
                f"In the analysis, {outcome.label} is not finite in some rows. Change the formula."
            )
        sign = np.sign(values[-1] - values[0])
        if not (sign * np.diff(values) >= 0).all() or len(np.unique(values)) < 0.9 * len(values):
            return None
        even = np.searchsorted(sign * values, sign * np.linspace(values[0], values[-1], _KNOTS)[:-1])
        points = np.unique([*distinct[even], *np.quantile(observed, np.linspace(0, 1, _KNOTS // 2))]).tolist()
        for side, way in enumerate((-1, 1)):
            end, step = points[-side], (distinct[-1] - distinct[0]) / 16
            blocked = False
            for _ in range(_TRIES):
                here, there = transform(np.array([end, end + way * step]))
                if np.isfinite(there) and way * sign * (there - here) > 0:
                    end, step = end + way * step, step * (0.5 if blocked else 1.5)
                    points.insert(len(points) * side, end)
                else:
                    step, blocked = step / 2.5, True
            limits[side] = (max, min)[side](limits[side], end)
        line, first = np.unique(sign * transform(np.array(points)), return_index=True)
        knots = np.array(points)[first]
    warped = np.interp(observed, knots, line)
    return np.array([knots, (line - warped.mean()) / warped.std()]), (limits[0], limits[1])


def _left_side(field: Field, terms: Terms) -> Callable[[np.ndarray], np.ndarray]:
    """The outcome at coded values; NaN where it, or it at the nearest whole number, is not finite."""
    reading = terms.readings[field.name]
    smooth = reading._replace(scale=reading.scale * 2**20, center=reading.center * 2**20)
    smooth = smooth._replace(per_unit=reading.per_unit * 2**20) if field.whole else reading

    def transform(coded: np.ndarray) -> np.ndarray:
        arrays = {name: values.repeat(2 * len(coded)) for name, values in terms.example.items()}
        arrays[field.name] = np.concatenate([smooth(coded), reading(coded)])
        exact, rounded = terms.design.response(arrays).y.reshape(2, -1)
        return np.where(np.isfinite(rounded), exact, np.nan)

    return transform
