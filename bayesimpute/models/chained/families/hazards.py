"""Proportional hazards, with a baseline that is constant on each piece of a clock in each stratum."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families.base import OPEN, Arrays, Family, Target, under
from bayesimpute.models.chained.families.log_rate import LogRate

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope

BASELINE_PRIOR = 0.1  # shape and rate of a gamma


class Hazards(Family):
    """A hazard for each way of leaving. `Target.widths` has each one's [stratum, piece] of time.

    A row's value is a spell for each: whether it ended so, the pieces in which it starts and ends,
    and how far into them. Its parameters are the log hazard ratios.
    """

    title = "proportional hazards regression"

    def __init__(self, target: Target) -> None:
        spec, priors = target.spec, target.priors
        self.causes = {
            cause: (LogRate(spec, priors, 0.0), np.ones_like(w), w) for cause, w in target.widths.items()
        }

    @classmethod
    def of(cls, target: Target) -> Self | None:
        return cls(target) if target.widths else None

    def response(self, design: Design | None, values: np.ndarray) -> Arrays:
        """[cause, row] of endings, then [cause, (start, end), row] of slots and of times within them."""
        parts = np.ascontiguousarray(values.transpose(1, 2, 0))
        return parts[:, 0], parts[:, 1:3].astype(np.intp), parts[:, 3:]

    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        for (rate, baseline, widths), ended, slots, within in zip(
            self.causes.values(), *response, strict=True
        ):
            now = rate.at(design)
            signed = np.exp(now) * [[-1], [1]]
            leaving, partly = (
                np.bincount(slots.ravel(), risk.ravel(), widths.size).reshape(widths.shape)
                for risk in (signed, signed * within)
            )
            exposed = (leaving.sum(axis=1, keepdims=True) - leaving.cumsum(axis=1)) * widths + partly
            events = np.bincount(slots[1], ended, widths.size).reshape(widths.shape)
            drawn = rng.standard_gamma(events + BASELINE_PRIOR) / (np.maximum(exposed, 0) + BASELINE_PRIOR)
            baseline[:] = np.maximum(drawn, 1e-30)
            rate.update(rng, design, now, ended, _cumulative(baseline, widths, slots, within), np.inf)

    def predict(self, design: Design) -> Arrays:
        return tuple(rate.at(design) for rate, *_ in self.causes.values())

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        raise TypeError("A spell is no cell: missing times and events have equations of their own.")

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        causes = zip(parameters, self.causes.values(), *self.response(None, values), strict=True)
        return np.sum([_log_likelihood(np, logs, *own[1:], *spells) for logs, own, *spells in causes], axis=0)

    def state(self) -> dict[str, np.ndarray]:
        state: dict[str, np.ndarray] = {}
        for cause, (rate, baseline, _) in self.causes.items():
            state |= under(cause, rate.predictor.state() | {"baseline": baseline})
        return state

    def graph(self, scope: "Scope") -> Callable[..., Any]:
        import pymc as pm

        parts = []
        for cause, (rate, baseline, widths) in self.causes.items():
            own = scope.within(cause)
            dims = own.dim("stratum", range(len(widths))), own.dim("piece", range(widths.shape[1]))
            drawn = own.add(pm.Gamma, "baseline", BASELINE_PRIOR, BASELINE_PRIOR, dims=dims)
            own.bind(baseline, drawn)
            parts.append((rate.predictor.graph(own), drawn, widths))

        def variable(name: str, design: Design, response: Any, limits: np.ndarray, dims: Any) -> Any:
            each = (
                _log_likelihood(pm.math, predictor(design.matrix), *own, *(part[c] for part in response))
                for c, (predictor, *own) in enumerate(parts)
            )
            return pm.Potential(name, sum(each))

        return variable


def _cumulative(baseline: Any, widths: np.ndarray, slots: Any, within: Any) -> Any:
    """The baseline's integral over each spell, of arrays or of tensors."""
    areas = baseline * widths
    upto = (areas.cumsum(axis=1) - areas).flatten()[slots] + baseline.flatten()[slots] * within
    return abs(upto[1] - upto[0])  # rounding can leave an empty spell below zero


def _log_likelihood(
    math: Any, logs: Any, baseline: Any, widths: np.ndarray, ended: Any, slots: Any, within: Any
) -> Any:
    hazard = logs + math.log(baseline).flatten()[slots[1]]
    return ended * hazard - _cumulative(baseline, widths, slots, within) * math.exp(logs)
