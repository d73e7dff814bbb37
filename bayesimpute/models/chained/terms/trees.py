"""The term of soft Bayesian trees; `forest` has their shapes.

leaf ~ N(0, scale^2 * own)    own ~ inverse gamma, scale ~ half-normal(tree_scale / sqrt(trees))
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import ZERO, Design
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.terms.base import Basis, Term
from bayesimpute.models.chained.terms.forest import (
    DEPTH,
    Forest,
    SplitPrior,
    accept_split,
    add_trees,
    compare_splits,
    leaf_shares,
    propose_split,
)
from bayesimpute.numerics.compiler import kernel, vector_kernel

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope
    from bayesimpute.models.chained.terms import Predictor

LEAF_DEGREES = 3.0


class Trees(Term):
    """One forest, of which each output has a run of trees."""

    name = "trees"

    def __init__(self, spec: Spec, scale: float, sizes: np.ndarray) -> None:
        self.prior, self.sizes = SplitPrior(np.cumsum(spec.split_weights), spec.knots), sizes
        self.runs = [slice(end - size, end) for size, end in zip(sizes, sizes.cumsum(), strict=True)]
        self.forest = Forest.bare(sizes.sum(), 0.0)
        self.coefficients, self.limits = self.forest.leaves, scale**2 / np.maximum(sizes, 1)
        self.variances = self.limits[:, None] / 10

    @classmethod
    def of(cls, spec: Spec, priors: Priors, shares: np.ndarray) -> Self | None:
        sizes = (priors.trees * shares).astype(int)
        sizes[sizes < min(2, len(sizes))] = 0
        return cls(spec, priors.tree_scale, sizes) if sizes.any() and spec.split_weights.any() else None

    def add_to(self, out: np.ndarray, design: Design, k: int) -> None:
        if forest := self._forest(k):
            add_trees(design.matrix, forest, out, False)

    def update(self, rng: Generator, design: Design, k: int, predictor: "Predictor") -> None:
        if forest := self._forest(k):
            scale = self.variances[k], self.limits[k]
            _update(rng, *design[:3], design.scratch, forest, self.prior, *scale, *predictor.intercept(k))

    def basis(self, rng: Generator, design: Design, k: int) -> Basis | None:
        if not (forest := self._forest(k)):
            return None
        shares = np.empty((len(forest.leaves), design.size), np.float32)
        leaf_shares(design.matrix, forest, shares)
        gammas = 2 * rng.standard_gamma((LEAF_DEGREES + 1) / 2, len(shares))
        return Basis(shares, forest.leaves, gammas / (LEAF_DEGREES * self.variances[k] + forest.leaves**2))

    def start(self, variance: float) -> None:
        """Trees that start larger than the noise cancel each other, and take long to shrink."""
        self.variances *= min(2 * variance, 1)

    def state(self) -> dict[str, np.ndarray]:
        return self.forest._asdict() | {"variances": self.variances}

    def graph(self, scope: "Scope") -> Callable[[Any], Any]:
        import pymc as pm
        import pytensor.tensor as pt

        from bayesimpute.models.chained.terms.forest_graph import Growth, add_forest

        planted, owners = np.flatnonzero(self.sizes), np.eye(len(self.sizes)).repeat(self.sizes, axis=0)
        tree, shares = add_forest(scope, self.forest, Growth(self.prior, soft=True, depth=DEPTH))
        limits = np.sqrt(self.limits[planted])
        scale = scope.add(pm.HalfNormal, "leaf_scale", limits, dims=scope.dim("forest", planted.tolist()))
        z = scope.add(pm.StudentT, "leaf_z", nu=LEAF_DEGREES, dims=tree)
        leaves = scope.add(pm.Deterministic, "leaf", z * pt.dot(owners[:, planted], scale), dims=tree)
        scope.bind(self.forest.leaves, leaves)
        scope.bind(self.variances, pt.as_tensor(self.limits)[planted].set(scale**2))
        return lambda matrix: pt.dot(shares(matrix), leaves[:, None] * owners if scope.dims else leaves)

    def _forest(self, k: int) -> Forest | None:
        if len(self.runs) == 1:
            return self.forest
        (variables, splits, leaves), run = self.forest, self.runs[k]
        return Forest(variables[run], splits[run], leaves[run]) if run.stop > run.start else None


@vector_kernel
def _totals(
    weights: np.ndarray, residual: np.ndarray, x: np.ndarray
) -> tuple[float, float, float, float, float]:
    """The sums of w, w r, w x, w x^2 and w x r."""
    s0 = s1 = s2 = s3 = s4 = 0.0
    for i in range(len(weights)):
        w = float(weights[i])
        s0, s1 = s0 + w, s1 + w * residual[i]
        s2, s3, s4 = s2 + w * x[i], s3 + w * x[i] * x[i], s4 + w * x[i] * residual[i]
    return s0, s1, s2, s3, s4


@vector_kernel
def _move_leaf(
    old: np.ndarray,
    new: np.ndarray,
    was: float,
    now: float,
    shift: float,
    residual: np.ndarray,
    total: np.ndarray,
) -> None:
    before, after, moved = np.float32(was), np.float32(now), np.float32(shift)
    for i in range(len(residual)):
        value = after * new[i]
        residual[i] += before * old[i] - value - moved
        total[i] += value


@kernel
def _leaf_conditional(
    mass: float, pull: float, sums: tuple[float, float, float], variance: float
) -> tuple[float, float]:
    """A leaf's precision and its precision times its mean, with the intercept integrated out.

    `mass` and `pull` are the same two for the intercept, and `sums` are of w s, w s^2 and w s r.
    """
    precision = max(sums[1] - sums[0] * sums[0] / mass, 1e-5 * sums[1]) + 1.0 / variance
    return precision, sums[2] - sums[0] * pull / mass


@kernel
def _update(
    rng: Generator,
    matrix: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    scratch: np.ndarray,
    forest: Forest,
    prior: SplitPrior,
    variance: np.ndarray,
    limit: float,
    intercept: np.ndarray,
    firmness: float,
) -> None:
    """For each tree, try one other split and draw its leaf along with the intercept; then the scale.

    `limit` is the prior variance of the scale, and `firmness` the prior precision of the intercept.
    """
    leaves = forest.leaves
    total, split, sums = scratch[2], np.zeros(4, np.float32), np.zeros((2, 4))
    for i in range(len(total)):
        total[i] = ZERO
    weight, weighted_residual, _, _, _ = _totals(weights, residual, total)
    mass, spread = weight + firmness, variance[0]
    squares = 0.0
    for t in range(len(leaves)):
        was = leaves[t]
        own = (LEAF_DEGREES + was * was / spread) / (2.0 * rng.standard_gamma((LEAF_DEGREES + 1.0) / 2.0))
        d = int(rng.random() * DEPTH)
        variable = propose_split(rng, forest, prior, t, d, t >= 0, split)
        compare_splits(matrix, forest, t, d, variable, split, weights, residual, scratch, sums)
        pull = weighted_residual + was * sums[0, 0] - intercept[0] * firmness
        kept = _leaf_conditional(
            mass, pull, (sums[0, 0], sums[0, 1], sums[0, 2] + was * sums[0, 1]), spread * own
        )
        tried = _leaf_conditional(
            mass, pull, (sums[1, 0], sums[1, 1], sums[1, 2] + was * sums[1, 3]), spread * own
        )
        gain = tried[1] ** 2 / tried[0] - kept[1] ** 2 / kept[0] - math.log(tried[0] / kept[0])
        side = int(gain > -2.0 * rng.standard_exponential())
        if side:
            accept_split(forest, t, d, variable, split)
        precision, score = tried if side else kept
        leaves[t] = now = (score + rng.standard_normal() * math.sqrt(precision)) / precision
        shift = (pull - now * sums[side, 0] + rng.standard_normal() * math.sqrt(mass)) / mass
        intercept[0] += shift
        weighted_residual += was * sums[0, 0] - now * sums[side, 0] - shift * weight
        _move_leaf(scratch[0], scratch[side], was, now, shift, residual, total)
        squares += now * now / own
    _update_scale(rng, leaves, variance, limit, intercept, firmness, squares, weights, residual, total)


@kernel
def _update_scale(
    rng: Generator,
    leaves: np.ndarray,
    variance: np.ndarray,
    limit: float,
    intercept: np.ndarray,
    firmness: float,
    squares: float,
    weights: np.ndarray,
    residual: np.ndarray,
    total: np.ndarray,
) -> None:
    """Draw the scale given the leaves, then again with the leaves stretching along (interweaving).

    The second draw is what lets a forest that has nothing to explain shrink away in a few sweeps.
    """
    spread = variance[0]
    if len(leaves) > 1:
        candidate = squares / (2.0 * rng.standard_gamma((len(leaves) - 1.0) / 2.0))
        if candidate - spread < 2.0 * limit * rng.standard_exponential():
            spread = candidate
    weight, weighted_residual, s0, s1, s2 = _totals(weights, residual, total)
    mass = weight + firmness
    pull = weighted_residual + s0 - intercept[0] * firmness
    precision, score = _leaf_conditional(mass, pull, (s0, s1, s2 + s1), limit / spread)
    stretch = (score + rng.standard_normal() * math.sqrt(precision)) / precision
    shift = (pull - stretch * s0 + rng.standard_normal() * math.sqrt(mass)) / mass
    intercept[0] += shift
    variance[0] = max(spread * stretch * stretch, 1e-20)
    for t in range(len(leaves)):
        leaves[t] *= stretch
    for i in range(len(residual)):
        residual[i] -= np.float32(stretch - 1.0) * total[i] + np.float32(shift)
