"""Unordered levels: P(y = k) is proportional to exp(predictor k)."""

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


class Multinomial(Logit):
    title = "multinomial logistic regression"

    def __init__(self, spec: Spec, priors: Priors) -> None:
        super().__init__(spec)
        shares = (spec.counts + 0.5) / (spec.counts + 0.5).sum()
        intercepts = np.log(shares) - np.log(shares).mean()
        # Commoner levels get more of the trees.
        self.predictor = Predictor(spec, priors.on_logs(), intercepts, np.minimum(1.5 * shares, 0.5))

    @classmethod
    def of(cls, target: Target) -> Self | None:
        field, spec, priors, asked, _ = target
        unordered = field.kind == "nominal" or (
            asked == "multinomial" and (field.levelled or len(spec.support))
        )
        return cls(spec, priors) if unordered and len(spec.counts) > 2 else None

    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        logits, odds, total = self._odds(design)
        for k in range(len(logits)):
            _weigh_level(rng, response[0], k, logits, odds, total, design.weights, design.residual)
            self.predictor.update(rng, design, k)
            _close_level(k, logits, odds, total, design.residual)

    def predict(self, design: Design) -> Arrays:
        _, odds, total = self._odds(design)
        return (np.ascontiguousarray((odds / total).T),)

    def state(self) -> dict[str, np.ndarray]:
        return self.predictor.state()

    def graph(self, scope: "Scope") -> Callable[..., Any]:
        logits = self.predictor.graph(scope.within("choice", scope.labels.levels))
        return lambda name, design, response, _, dims: self.variable(
            name, response, dims, logit_p=logits(design.matrix)
        )

    def labelled(self, labels: Labels) -> Named:
        first, *others = self.predictor.linear.coefficients  # only their differences are identified
        for level, own in zip(labels.levels[1:], others, strict=True):
            yield (
                "coefficient",
                labels._replace(outcome=f"{labels.outcome}={level}").coefficients(),
                own - first,
            )

    def _odds(self, design: Design) -> Arrays:
        logits = np.empty((len(self.values), len(design.weights)), np.float32)
        for k, row in enumerate(logits):
            self.predictor.evaluate(row, design, k)
        odds, total = np.empty((len(logits), design.size)), np.empty(design.size)
        _total_odds(logits, odds, total)
        return logits, odds, total


@kernel
def _total_odds(logits: np.ndarray, odds: np.ndarray, total: np.ndarray) -> None:
    """Each level's exp(predictor), and each row's sum of them."""
    for i in range(len(total)):
        total[i] = 0.0
    for k in range(len(logits)):
        for i in range(len(total)):
            odds[k, i] = math.exp(min(max(logits[k, i], -80.0), 80.0))
            total[i] += odds[k, i]


@kernel
def _weigh_level(
    rng: Generator,
    codes: np.ndarray,
    k: int,
    logits: np.ndarray,
    odds: np.ndarray,
    total: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
) -> None:
    """Level k against the rest, which is exactly a logit given the other levels' logits.

    Its row of `logits` is left holding the working response, for `_close_level`.
    """
    for i in range(len(codes), len(weights)):
        weights[i] = residual[i] = 0.0
    for i in range(len(codes)):
        rest = total[i] - odds[k, i]
        if rest < 1e-6 * total[i]:  # the subtraction has lost its digits
            rest = 0.0
            for other in range(len(odds)):
                rest += odds[other, i] if other != k else 0.0
        logit = logits[k, i] - math.log(rest)
        weights[i] = polya_gamma(rng, logit)
        residual[i] = ((codes[i] == k) - 0.5) / weights[i] - logit
        logits[k, i] += residual[i]
        total[i] = rest


@kernel
def _close_level(
    k: int, logits: np.ndarray, odds: np.ndarray, total: np.ndarray, residual: np.ndarray
) -> None:
    for i in range(len(total)):
        odds[k, i] = math.exp(min(max(logits[k, i] - residual[i], -80.0), 80.0))
        total[i] += odds[k, i]
