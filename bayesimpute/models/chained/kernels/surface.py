"""The regression surface behind every chained equation: sparse linear terms, soft trees, level effects.

Given `weights` (precisions) and `residual` (working response minus surface), every likelihood is the
same weighted Gaussian one. Each update keeps `residual` current. Rows of weight 0 are padding.

    coefficient ~ N(0, (global * local)^2) x N(0, slab^2)    local, global ~ half-Cauchy (a horseshoe)
    leaf ~ N(0, tree scale^2 * own)                          own ~ inverse gamma, tree scale ~ half-normal
    level effect ~ N(0, factor scale^2)                      factor scale ~ half-Cauchy
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.kernels.trees import (
    DEPTH,
    ZERO,
    Forest,
    SplitPrior,
    accept_split,
    add_trees,
    compare_splits,
    propose_split,
)
from bayesimpute.numerics.compiler import inner_kernel, kernel, vector_kernel
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper
from bayesimpute.numerics.variances import half_cauchy_variance

FAMILIES = 3  # of terms, each with a global scale: columns, curvature and products, neighbours
UNSHRUNK = -1  # the family of terms that have the slab alone
THIN = -2  # and of those that have a narrower one: the levels at which the column is seldom observed
THIN_SLAB = 0.5
LEAF_DEGREES = 3.0
_CHUNK = 2048  # rows summed in single precision before the sum moves to double


class Surface(NamedTuple):
    coefficients: np.ndarray  # [term]; the first is the intercept
    local: np.ndarray  # [term], variances
    variances: np.ndarray  # the global ones by family, then the trees', then each factor's
    effects: np.ndarray  # [level], factor after factor
    forest: Forest


class SurfacePrior(NamedTuple):
    families: np.ndarray  # [term]
    level_starts: np.ndarray  # [factor + 1]; the factors' codes are the design's rows after the terms
    splits: SplitPrior
    intercept: float  # standard deviations, in the units of the response
    slab: float
    family: np.ndarray  # [family]
    trees: float
    effects: float
    grouped: bool = False  # the first factor is a cluster label; this changes the moves, not the posterior


@vector_kernel
def evaluate(design: np.ndarray, surface: Surface, level_starts: np.ndarray, out: np.ndarray) -> None:
    """The surface at each row of the design."""
    for i in range(len(out)):
        out[i] = ZERO
    terms = len(surface.coefficients)
    _add_terms(design, surface.coefficients, out)
    add_trees(design, surface.forest, out, terms < 0)
    for g in range(len(level_starts) - 1):
        for i in range(len(out)):
            out[i] += surface.effects[level_starts[g] + int(design[terms + g, i])]


@vector_kernel
def _add_terms(design: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    for a in range(len(coefficients)):
        coefficient, x = np.float32(coefficients[a]), design[a]
        for i in range(len(out)):
            out[i] += coefficient * x[i]


@vector_kernel
def cross_products(
    design: np.ndarray, weights: np.ndarray, residual: np.ndarray, gram: np.ndarray, score: np.ndarray
) -> None:
    """Add X'WX (its lower triangle, at least) to `gram` and X'Wr to `score`."""
    terms, last = len(score), len(score) - 1
    for start in range(0, len(weights), _CHUNK):
        stop = start + _CHUNK
        w, r = weights[start:stop], residual[start:stop]
        for a in range(0, terms, 2):
            a1 = min(a + 1, last)
            x, y = design[a, start:stop], design[a1, start:stop]
            s0 = s1 = ZERO
            for i in range(len(w)):
                s0, s1 = s0 + w[i] * r[i] * x[i], s1 + w[i] * r[i] * y[i]
            score[a] += s0
            score[a1] += s1 if a1 > a else ZERO
            for b in range(0, a1 + 1, 4):
                p, q = design[b, start:stop], design[min(b + 1, last), start:stop]
                u, v = design[min(b + 2, last), start:stop], design[min(b + 3, last), start:stop]
                s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = ZERO
                for i in range(len(w)):
                    wx, wy = w[i] * x[i], w[i] * y[i]
                    s0, s1, s2, s3 = s0 + wx * p[i], s1 + wx * q[i], s2 + wx * u[i], s3 + wx * v[i]
                    s4, s5, s6, s7 = s4 + wy * p[i], s5 + wy * q[i], s6 + wy * u[i], s7 + wy * v[i]
                block = (s0, s1, s2, s3, s4, s5, s6, s7)
                for k in range(8):
                    gram[a + k // 4, b + k % 4] += block[k]


@inner_kernel
def prior_precision(surface: Surface, prior: SurfacePrior, a: int) -> float:
    if a == 0:
        return prior.intercept**-2
    if prior.families[a] < 0:
        return (prior.slab * (THIN_SLAB if prior.families[a] == THIN else 1.0)) ** -2
    return 1.0 / (surface.local[a] * surface.variances[prior.families[a]]) + prior.slab**-2


@vector_kernel
def _integrate_out_effects(
    design: np.ndarray,
    surface: Surface,
    levels: int,
    weights: np.ndarray,
    residual: np.ndarray,
    gram: np.ndarray,
    score: np.ndarray,
) -> None:
    """Take the first factor's effects out of the normal equations of the coefficients.

    Given its effects, a term that is constant within a level could hardly move.
    """
    terms, precision = len(score), 1.0 / surface.variances[FAMILIES + 1]
    sums = np.zeros((levels, terms + 1))  # of w x, where x starts with the constant; then of w r
    for i in range(len(weights)):
        own, w = sums[int(design[terms, i])], float(weights[i])
        own[terms] += w * residual[i]
        for a in range(terms):
            own[a] += w * design[a, i]
    for k in range(levels):
        own = sums[k]
        pull = own[terms] - precision * surface.effects[k]
        for a in range(terms):
            share, row = own[a] / (own[0] + precision), gram[a]
            score[a] -= share * pull
            for b in range(a + 1):
                row[b] -= share * own[b]


@kernel
def update_terms(
    rng: Generator,
    design: np.ndarray,
    surface: Surface,
    prior: SurfacePrior,
    weights: np.ndarray,
    residual: np.ndarray,
) -> None:
    """Draw all coefficients at once, then their horseshoe scales. `update_effects` must come next."""
    terms = len(surface.coefficients)
    gram, step = np.zeros((terms + 4, terms + 4)), np.zeros(terms)
    cross_products(design, weights, residual, gram, step)
    for a in range(terms):
        # This covers single-precision error. Solving for the step leaves the mode unmoved by it.
        gram[a, a] *= 1.0 + 1e-6
    if prior.grouped and len(surface.effects):
        _integrate_out_effects(design, surface, prior.level_starts[1], weights, residual, gram, step)
    draw_terms(rng, gram, step, surface, prior)
    _add_terms(design, step, residual)


@kernel
def draw_terms(
    rng: Generator, gram: np.ndarray, step: np.ndarray, surface: Surface, prior: SurfacePrior
) -> None:
    """The draw itself, from X'WX and X'Wr. `step` ends as the old coefficients minus the new."""
    coefficients, local, variances = surface.coefficients, surface.local, surface.variances
    terms = len(coefficients)
    for a in range(terms):
        precision = prior_precision(surface, prior, a)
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
    for family in range(FAMILIES):
        count = squares = 0.0
        for a in range(1, terms):
            if prior.families[a] == family:
                size = coefficients[a] ** 2
                local[a] = half_cauchy_variance(rng, local[a], 1.0, 1.0, size / variances[family])
                count, squares = count + 1.0, squares + size / local[a]
        variances[family] = half_cauchy_variance(rng, variances[family], prior.family[family], count, squares)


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
def leaf_conditional(
    mass: float, pull: float, sums: tuple[float, float, float], variance: float
) -> tuple[float, float]:
    """A leaf's precision and its precision times its mean, with the intercept integrated out.

    `mass` and `pull` are the same two for the intercept, and `sums` are of w s, w s^2 and w s r.
    """
    precision = max(sums[1] - sums[0] * sums[0] / mass, 1e-5 * sums[1]) + 1.0 / variance
    return precision, sums[2] - sums[0] * pull / mass


@kernel
def update_trees(
    rng: Generator,
    design: np.ndarray,
    surface: Surface,
    prior: SurfacePrior,
    weights: np.ndarray,
    residual: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """For each tree, try one other split and draw its leaf along with the intercept; then the scale."""
    forest, leaves, intercept = surface.forest, surface.forest.leaves, surface.coefficients
    total, split, sums = scratch[2], np.zeros(4, np.float32), np.zeros((2, 4))
    for i in range(len(total)):
        total[i] = ZERO
    weight, weighted_residual, _, _, _ = _totals(weights, residual, total)
    mass, spread = weight + prior.intercept**-2, surface.variances[FAMILIES]
    squares = 0.0
    for t in range(len(leaves)):
        was = leaves[t]
        own = (LEAF_DEGREES + was * was / spread) / (2.0 * rng.standard_gamma((LEAF_DEGREES + 1.0) / 2.0))
        d = int(rng.random() * DEPTH)
        variable = propose_split(rng, forest, prior.splits, t, d, t >= 0, split)
        compare_splits(design, forest, t, d, variable, split, weights, residual, scratch, sums)
        pull = weighted_residual + was * sums[0, 0] - intercept[0] * prior.intercept**-2
        kept = leaf_conditional(
            mass, pull, (sums[0, 0], sums[0, 1], sums[0, 2] + was * sums[0, 1]), spread * own
        )
        tried = leaf_conditional(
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
    _update_tree_scale(rng, surface, prior, squares, weights, residual, total)


@kernel
def _update_tree_scale(
    rng: Generator,
    surface: Surface,
    prior: SurfacePrior,
    squares: float,
    weights: np.ndarray,
    residual: np.ndarray,
    total: np.ndarray,
) -> None:
    """Draw the scale given the leaves, then again with the leaves stretching along (interweaving).

    The second draw is what lets a forest that has nothing to explain shrink away in a few sweeps.
    """
    leaves, spread = surface.forest.leaves, surface.variances[FAMILIES]
    limit = prior.trees**2 / len(leaves)
    if len(leaves) > 1:
        candidate = squares / (2.0 * rng.standard_gamma((len(leaves) - 1.0) / 2.0))
        if candidate - spread < 2.0 * limit * rng.standard_exponential():
            spread = candidate
    weight, weighted_residual, s0, s1, s2 = _totals(weights, residual, total)
    mass = weight + prior.intercept**-2
    pull = weighted_residual + s0 - surface.coefficients[0] * prior.intercept**-2
    precision, score = leaf_conditional(mass, pull, (s0, s1, s2 + s1), limit / spread)
    stretch = (score + rng.standard_normal() * math.sqrt(precision)) / precision
    shift = (pull - stretch * s0 + rng.standard_normal() * math.sqrt(mass)) / mass
    surface.coefficients[0] += shift
    surface.variances[FAMILIES] = max(spread * stretch * stretch, 1e-20)
    for t in range(len(leaves)):
        leaves[t] *= stretch
    for i in range(len(residual)):
        residual[i] -= np.float32(stretch - 1.0) * total[i] + np.float32(shift)


@kernel
def update_effects(
    rng: Generator,
    design: np.ndarray,
    surface: Surface,
    prior: SurfacePrior,
    weights: np.ndarray,
    residual: np.ndarray,
) -> None:
    """Draw each many-level factor's random intercepts, and their variance."""
    for g in range(len(prior.level_starts) - 1):
        effects = surface.effects[prior.level_starts[g] : prior.level_starts[g + 1]]
        codes, at = design[len(surface.coefficients) + g], FAMILIES + 1 + g
        mass, step = np.zeros(len(effects)), np.zeros(len(effects))
        for i in range(len(weights)):
            mass[int(codes[i])] += weights[i]
            step[int(codes[i])] += weights[i] * residual[i]
        squares = 0.0
        for k in range(len(effects)):
            precision = mass[k] + 1.0 / surface.variances[at]
            now = (step[k] + mass[k] * effects[k] + rng.standard_normal() * math.sqrt(precision)) / precision
            step[k], effects[k] = now - effects[k], now
            squares += now * now
        for i in range(len(weights)):
            residual[i] -= step[int(codes[i])]
        count = float(len(effects))
        surface.variances[at] = half_cauchy_variance(
            rng, surface.variances[at], prior.effects, count, squares
        )
