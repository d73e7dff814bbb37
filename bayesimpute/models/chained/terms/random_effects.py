"""Random intercepts, for the cluster label and for any factor with many levels.

effect ~ N(0, scale^2)    scale ~ half-Cauchy, one for each factor
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.terms.base import NO_CORRECTION, Term
from bayesimpute.numerics.compiler import kernel, vector_kernel
from bayesimpute.numerics.variances import half_cauchy_variance

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope
    from bayesimpute.models.chained.terms import Predictor


class RandomEffects(Term):
    name = "random_effects"

    def __init__(self, spec: Spec, width: float, outputs: int) -> None:
        self.first, self.collapses = len(spec.groups), bool(spec.clustered)  # the design row of its codes
        self.width, self.starts = width, np.cumsum([0, *spec.factor_levels])
        self.coefficients = np.zeros((outputs, self.starts[-1]))  # factor after factor
        self.variances = np.full((outputs, len(spec.factor_levels)), 0.1)

    @classmethod
    def of(cls, spec: Spec, priors: Priors, shares: np.ndarray) -> Self | None:
        return cls(spec, priors.effects, len(shares)) if len(spec.factor_levels) else None

    def add_to(self, out: np.ndarray, design: Design, k: int) -> None:
        _add(design.matrix[self.first :], self.starts, self.coefficients[k], out)

    def update(self, rng: Generator, design: Design, k: int, predictor: "Predictor") -> None:
        codes, own = design.matrix[self.first :], (self.coefficients[k], self.variances[k])
        _update(rng, codes, design.weights, design.residual, self.starts, self.width, *own)

    def integrate_out(self, design: Design, k: int) -> np.ndarray:
        """Given the clusters' effects, a term that is constant within a cluster could hardly move."""
        if not self.collapses:
            return NO_CORRECTION
        return _correction(
            *design[:3], self.first, self.coefficients[k, : self.starts[1]], self.variances[k, 0]
        )

    def state(self) -> dict[str, np.ndarray]:
        return {"effects": self.coefficients, "variances": self.variances}

    def graph(self, scope: "Scope") -> Callable[[Any], Any]:
        import pymc as pm

        by_factor = (*scope.dims, scope.dim("factor", scope.labels.factors))
        by_level = (*scope.dims, scope.dim("factor_level", scope.labels.effects))
        scale = scope.add(pm.HalfCauchy, "effect_scale", self.width, dims=by_factor)
        z, sizes = scope.add(pm.Normal, "effect_z", dims=by_level), np.diff(self.starts)
        effects = scope.add(pm.Deterministic, "effect", z * scale.repeat(sizes, -1), dims=by_level)
        scope.bind(self.coefficients, effects)
        scope.bind(self.variances, scale**2)
        return lambda matrix: effects.T[self.starts[:-1, None] + matrix[self.first :].astype("int64")].sum(0)


@vector_kernel
def _add(codes: np.ndarray, starts: np.ndarray, effects: np.ndarray, out: np.ndarray) -> None:
    for g in range(len(codes)):
        for i in range(len(out)):
            out[i] += effects[starts[g] + int(codes[g, i])]


@kernel
def _update(
    rng: Generator,
    codes: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    starts: np.ndarray,
    width: float,
    every: np.ndarray,
    variances: np.ndarray,
) -> None:
    for g in range(len(codes)):
        effects = every[starts[g] : starts[g + 1]]
        mass, step = np.zeros(len(effects)), np.zeros(len(effects))
        for i in range(len(weights)):
            mass[int(codes[g, i])] += weights[i]
            step[int(codes[g, i])] += weights[i] * residual[i]
        squares = 0.0
        for k in range(len(effects)):
            precision = mass[k] + 1.0 / variances[g]
            now = (step[k] + mass[k] * effects[k] + rng.standard_normal() * math.sqrt(precision)) / precision
            step[k], effects[k] = now - effects[k], now
            squares += now * now
        for i in range(len(weights)):
            residual[i] -= step[int(codes[g, i])]
        variances[g] = half_cauchy_variance(rng, variances[g], width, float(len(effects)), squares)


@vector_kernel
def _correction(
    matrix: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    terms: int,
    effects: np.ndarray,
    variance: float,
) -> np.ndarray:
    sums = np.zeros((len(effects), terms + 1))  # of w x, where x starts with the constant; then of w r
    for i in range(len(weights)):
        own, w = sums[int(matrix[terms, i])], float(weights[i])
        own[terms] += w * residual[i]
        for a in range(terms):
            own[a] += w * matrix[a, i]
    correction = np.zeros((terms, terms + 1))
    for k in range(len(effects)):
        own = sums[k]
        for a in range(terms):
            share, row = own[a] / (own[0] + 1.0 / variance), correction[a]
            row[terms] -= share * (own[terms] - effects[k] / variance)
            for b in range(a + 1):
                row[b] -= share * own[b]
    return correction
