"""The linear term: an intercept, and a coefficient for each of the design's terms.

    coefficient ~ N(0, (global * local)^2) x N(0, slab^2)    local, global ~ half-Cauchy (a horseshoe)

Each shrinkage group has a global scale. An unshrunk coefficient has the slab alone.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import ZERO, Design
from bayesimpute.models.chained.spec import SPARSE, UNSHRUNK, Priors, Spec
from bayesimpute.models.chained.terms.base import Basis, Term
from bayesimpute.numerics.compiler import inner_kernel, kernel, vector_kernel
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper
from bayesimpute.numerics.variances import half_cauchy_variance

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope
    from bayesimpute.models.chained.terms import Predictor

_GROUPS = {"columns": 1.0, "curves and products": 0.3, "similar rows": 1.0}  # times `sparsity`
_CHUNK = 2048  # rows summed in single precision before the sum moves to double


class Prior(NamedTuple):
    groups: np.ndarray  # [term]; negative if it has no horseshoe
    slabs: np.ndarray  # [term]: standard deviations, the intercept's first
    widths: np.ndarray  # [group]: of the global scale's half-Cauchy


class Linear(Term):
    name = "linear"

    def __init__(self, prior: Prior, outputs: int) -> None:
        self.prior = prior
        self.coefficients = np.zeros((outputs, len(prior.groups)))
        self.local, self.overall = np.ones_like(self.coefficients), np.tile(prior.widths**2, (outputs, 1))

    @classmethod
    def of(cls, spec: Spec, priors: Priors, shares: np.ndarray) -> Self:
        groups, slabs = spec.groups.copy(), priors.slab * np.where(spec.groups == SPARSE, 0.5, 1.0)
        groups[0], slabs[0] = UNSHRUNK, priors.intercept
        return cls(Prior(groups, slabs, priors.sparsity * np.array([*_GROUPS.values()])), len(shares))

    def add_to(self, out: np.ndarray, design: Design, k: int) -> None:
        _add(design.matrix, self.coefficients[k], out)

    def update(self, rng: Generator, design: Design, k: int, predictor: "Predictor") -> None:
        correction = predictor.correction(design, k)
        _update(
            rng, *design[:3], correction, self.prior, self.coefficients[k], self.local[k], self.overall[k]
        )

    def basis(self, rng: Generator, design: Design, k: int) -> Basis:
        precisions = prior_precisions(self.prior, self.local[k], self.overall[k])
        return Basis(design.matrix[: len(precisions), : design.size], self.coefficients[k], precisions)

    def state(self) -> dict[str, np.ndarray]:
        return {"coefficients": self.coefficients, "local": self.local, "global": self.overall}

    def graph(self, scope: "Scope") -> Callable[[Any], Any]:
        """Coefficients are a scale times a standard normal, which NUTS explores better."""
        import pymc as pm
        import pytensor.tensor as pt

        from bayesimpute.models.chained.terms.horseshoe import Horseshoe

        (groups, slabs, widths), labels = self.prior, scope.labels.terms
        whole = scope.add(pm.Normal, "intercept", 0.0, slabs[0], dims=scope.dims or None)[..., None]
        if labels:
            dims, shrunk = (*scope.dims, scope.dim("term", labels)), np.flatnonzero(groups >= 0)
            z = scope.add(pm.Normal, "coefficient_z", dims=dims)
            sd = pt.ones_like(z) * slabs[1:]
            if len(shrunk):
                used, group_of = np.unique(groups[shrunk], return_inverse=True)
                horseshoe = Horseshoe(widths[used], group_of, slabs[shrunk[0]])
                names = [*(f"all {[*_GROUPS][g]}" for g in used), *(labels[a - 1] for a in shrunk)]
                scales = scope.add(horseshoe.variable, "scales", (*scope.dims, scope.dim("scale_of", names)))
                sd = sd[..., shrunk - 1].set(horseshoe.deviations(scales))
                overall, local = (pt.as_tensor(array.copy()) for array in (self.overall, self.local))
                scope.bind(self.overall, overall[:, used].set(scales[..., : len(used)] ** 2))
                scope.bind(self.local, local[:, shrunk].set(scales[..., len(used) :] ** 2))
            whole = pt.concatenate([whole, scope.add(pm.Deterministic, "coefficient", z * sd, dims=dims)], -1)
        scope.bind(self.coefficients, whole)
        return lambda matrix: pt.dot(matrix[: len(groups)].T, whole.T)


@vector_kernel
def _add(matrix: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    for a in range(len(coefficients)):
        coefficient, x = np.float32(coefficients[a]), matrix[a]
        for i in range(len(out)):
            out[i] += coefficient * x[i]


@vector_kernel
def cross_products(
    matrix: np.ndarray, weights: np.ndarray, residual: np.ndarray, gram: np.ndarray, score: np.ndarray
) -> None:
    """Add X'WX (its lower triangle, at least) to `gram` and X'Wr to `score`."""
    terms, last = len(score), len(score) - 1
    for start in range(0, len(weights), _CHUNK):
        stop = start + _CHUNK
        w, r = weights[start:stop], residual[start:stop]
        for a in range(0, terms, 2):
            a1 = min(a + 1, last)
            x, y = matrix[a, start:stop], matrix[a1, start:stop]
            s0 = s1 = ZERO
            for i in range(len(w)):
                s0, s1 = s0 + w[i] * r[i] * x[i], s1 + w[i] * r[i] * y[i]
            score[a] += s0
            score[a1] += s1 if a1 > a else ZERO
            for b in range(0, a1 + 1, 4):
                p, q = matrix[b, start:stop], matrix[min(b + 1, last), start:stop]
                u, v = matrix[min(b + 2, last), start:stop], matrix[min(b + 3, last), start:stop]
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = ZERO
                for i in range(len(w)):
                    wx, wy = w[i] * x[i], w[i] * y[i]
                    s0, s1, s2, s3 = s0 + wx * p[i], s1 + wx * q[i], s2 + wx * u[i], s3 + wx * v[i]
                    s4, s5, s6, s7 = s4 + wy * p[i], s5 + wy * q[i], s6 + wy * u[i], s7 + wy * v[i]
                block = (s0, s1, s2, s3, s4, s5, s6, s7)
                for k in range(8):
                    gram[a + k // 4, b + k % 4] += block[k]


@inner_kernel
def prior_precision(prior: Prior, local: np.ndarray, overall: np.ndarray, a: int) -> float:
    return prior.slabs[a] ** -2 + (1.0 / (local[a] * overall[prior.groups[a]]) if prior.groups[a] >= 0 else 0)


@kernel
def prior_precisions(prior: Prior, local: np.ndarray, overall: np.ndarray) -> np.ndarray:
    precisions = np.zeros(len(local))
    for a in range(len(local)):
        precisions[a] = prior_precision(prior, local, overall, a)
    return precisions


@kernel
def _update(
    rng: Generator,
    matrix: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    correction: np.ndarray,
    prior: Prior,
    coefficients: np.ndarray,
    local: np.ndarray,
    overall: np.ndarray,
) -> None:
    terms = len(coefficients)
    gram, step = np.zeros((terms + 4, terms + 4)), np.zeros(terms)
    cross_products(matrix, weights, residual, gram, step)
    for a in range(terms):
        # This covers single-precision error. Solving for the step leaves the mode unmoved by it.
        gram[a, a] *= 1.0 + 1e-6
    for a in range(len(correction)):
        step[a] += correction[a, terms]
        for b in range(a + 1):
            gram[a, b] += correction[a, b]
    draw_coefficients(rng, gram, step, prior, coefficients, local, overall)
    _add(matrix, step, residual)


@kernel
def draw_coefficients(
    rng: Generator,
    gram: np.ndarray,
    step: np.ndarray,
    prior: Prior,
    coefficients: np.ndarray,
    local: np.ndarray,
    overall: np.ndarray,
) -> None:
    """Draw them all at once from X'WX and X'Wr, then their scales. `step` ends as the old less the new."""
    terms = len(coefficients)
    for a in range(terms):
        precision = prior_precision(prior, local, overall, a)
        gram[a, a] += precision
        step[a] -= precision * coefficients[a]
    cholesky(gram, terms)
    solve_lower(gram, step, terms)
    for a in range(terms):
        step[a] += rng.standard_normal()
    solve_upper(gram, step, terms)
    for a in range(terms):
        coefficients[a] += step[a]
        step[a] = -step[a]
    for group in range(len(overall)):
        count = squares = 0.0
        for a in range(terms):
            if prior.groups[a] == group:
                size = coefficients[a] ** 2
                local[a] = half_cauchy_variance(rng, local[a], 1.0, 1.0, size / overall[group])
                count, squares = count + 1.0, squares + size / local[a]
        overall[group] = half_cauchy_variance(rng, overall[group], prior.widths[group], count, squares)
