"""Two levels, or ordered ones: P(y <= k) = logistic(cut[k] - predictor)."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families.base import Arrays, Named, Target
from bayesimpute.models.chained.families.levels import Logit
from bayesimpute.models.chained.families.polya_gamma import polya_gamma
from bayesimpute.models.chained.spec import Labels, Priors, Spec
from bayesimpute.models.chained.terms import Predictor
from bayesimpute.numerics.compiler import kernel

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope

GAP_RATE = 0.25  # the gaps between cut points are exponential; the first cut is 0


class Cumulative(Logit):
    def __init__(self, spec: Spec, priors: Priors) -> None:
        super().__init__(spec)
        below = np.cumsum(spec.counts + 0.5)
        cuts = np.log(below[:-1] / (below[-1] - below[:-1]))
        self.predictor, self.cuts = Predictor(spec, priors.on_logs(), -cuts[0]), cuts - cuts[0]
        self.title = "logistic regression" if len(cuts) == 1 else "cumulative logit regression"

    @classmethod
    def of(cls, target: Target) -> Self | None:
        return cls(target.spec, target.priors) if target.field.levelled or len(target.spec.support) else None

    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        _weigh_ordinal(
            rng, response[0], self.cuts, design.weights, self.predictor.evaluate(design.residual, design)
        )
        self.predictor.update(rng, design)

    def predict(self, design: Design) -> Arrays:
        shares = np.empty((design.size, len(self.cuts) + 1))
        _ordinal_shares(self.predictor.evaluate(design.residual, design), self.cuts, shares)
        return (shares,)

    def state(self) -> dict[str, np.ndarray]:
        return self.predictor.state() | {"cuts": self.cuts}

    def graph(self, scope: "Scope") -> Callable[..., Any]:
        import pymc as pm
        import pytensor.tensor as pt

        predictor, cuts = self.predictor.graph(scope := scope.within("choice")), pt.zeros(1)
        if inner := scope.labels.levels[1:-1]:
            widths = scope.add(pm.Exponential, "width", GAP_RATE, dims=scope.dim("inner_level", inner))
            cuts = pt.concatenate([cuts, pt.cumsum(widths)])
            scope.bind(self.cuts, cuts)

        def variable(name: str, design: Design, response: Any, limits: np.ndarray, dims: Any) -> Any:
            # P(y = k) as a product, which keeps its precision where a difference of two logistics would not.
            logit = cuts - predictor(design.matrix)[:, None]
            one = pt.ones_like(logit[:, :1])
            upto, beyond = (
                pt.concatenate(x, 1) for x in ([pt.sigmoid(logit), one], [one, pt.sigmoid(-logit)])
            )
            between = pt.concatenate([[1.0], -pt.expm1(cuts[:-1] - cuts[1:]), [1.0]])
            return self.variable(name, response, dims, p=upto * beyond * between)

        return variable

    def labelled(self, labels: Labels) -> Named:
        yield "coefficient", labels.coefficients(), self.predictor.linear.coefficients[0]
        yield "cut", [f"{labels.outcome} {k + 1}" for k in range(1, len(self.cuts))], self.cuts[1:]


@kernel
def _weigh_ordinal(
    rng: Generator, codes: np.ndarray, cuts: np.ndarray, weights: np.ndarray, residual: np.ndarray
) -> None:
    """Draw the weights, then the cut points. `residual` comes in holding the predictor.

    P(y = k) is logistic(cut[k] - f) x logistic(f - cut[k - 1]) x (1 - exp(cut[k - 1] - cut[k])), so a row
    has one weight for the cut above it and one for the cut below.
    """
    last, n = len(cuts), len(codes)
    mass, pull, counts = np.zeros(last), np.zeros(last), np.zeros(last + 1)
    omega = np.zeros((2, n))
    for i in range(n):
        k = int(codes[i])
        counts[k] += 1.0
        for side in range(2):
            cut = k - side
            if 0 <= cut < last:
                omega[side, i] = w = polya_gamma(rng, cuts[cut] - residual[i])
                mass[cut] += w
                pull[cut] += w * residual[i] + 0.5 - side
    for _ in range(5):
        for cut in range(1, last):
            _move_cut(rng, cuts, cut, mass[cut], pull[cut], counts)
    for i in range(len(weights)):
        weights[i] = 0.0
    for i in range(n):
        k = int(codes[i])
        above = omega[0, i] * cuts[k] - 0.5 if k < last else 0.0
        below = omega[1, i] * cuts[k - 1] + 0.5 if k > 0 else 0.0
        weights[i] = omega[0, i] + omega[1, i]
        residual[i] = (above + below) / weights[i] - residual[i]


@kernel
def _cut_log_density(
    cuts: np.ndarray, k: int, at: float, mass: float, pull: float, counts: np.ndarray
) -> float:
    """The conditional log density of cut k at `at`, given the Polya-Gamma weights."""
    top = k == len(cuts) - 1
    if at <= cuts[k - 1] or (not top and at >= cuts[k + 1]):
        return -np.inf
    density = at * (pull - 0.5 * mass * at) + counts[k] * math.log(-math.expm1(cuts[k - 1] - at))
    return density + (-GAP_RATE * at if top else counts[k + 1] * math.log(-math.expm1(at - cuts[k + 1])))


@kernel
def _move_cut(rng: Generator, cuts: np.ndarray, k: int, mass: float, pull: float, counts: np.ndarray) -> None:
    at = cuts[k] + rng.standard_normal() * 2.0 * rng.random() / math.sqrt(mass + 0.25)
    gain = _cut_log_density(cuts, k, at, mass, pull, counts) - _cut_log_density(
        cuts, k, cuts[k], mass, pull, counts
    )
    if gain > -rng.standard_exponential():
        cuts[k] = at


@kernel
def _ordinal_shares(predictor: np.ndarray, cuts: np.ndarray, shares: np.ndarray) -> None:
    for i in range(len(shares)):
        below = 0.0
        for k in range(len(cuts)):
            upto = 1.0 / (1.0 + math.exp(predictor[i] - cuts[k]))
            shares[i, k], below = upto - below, upto
        shares[i, len(cuts)] = 1.0 - below
