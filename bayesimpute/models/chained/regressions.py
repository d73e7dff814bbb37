"""The three likelihoods of chained equations, each holding its parameters and updating them."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.kernels import logits
from bayesimpute.models.chained.kernels.noise import VARIANCE, Noise, precisions, update_noise, weigh_rows
from bayesimpute.models.chained.kernels.surface import (
    FAMILIES,
    Surface,
    SurfacePrior,
    evaluate,
    update_effects,
    update_terms,
    update_trees,
)
from bayesimpute.models.chained.kernels.trees import DEPTH, OFFSET, Forest

LOGIT_SCALE = 2.5  # priors on log-odds are this much wider than on a standardised number
WORK_ROWS = 6


class Block(NamedTuple):
    """Some rows of an equation's design, padded with zeros, and scratch space of the same length."""

    design: np.ndarray
    weights: np.ndarray
    residual: np.ndarray
    spare: np.ndarray
    scratch: np.ndarray  # [3, row]
    size: int  # rows before padding


def bare_forest(trees: int, leaf: float) -> Forest:
    """Trees with no splits yet."""
    splits = np.zeros((trees, DEPTH, 4), np.float32)
    splits[..., OFFSET] = 1
    return Forest(np.zeros((trees, DEPTH), np.int32), splits, np.full(trees, leaf))


def flat_surface(prior: SurfacePrior, trees: int, intercept: float) -> Surface:
    terms, factors = len(prior.families), len(prior.level_starts) - 1
    coefficients = np.zeros(terms)
    coefficients[0] = intercept
    variances = np.array([*prior.family**2, prior.trees**2 / max(trees, 1) / 10, *[0.1] * factors])
    effects = np.zeros(prior.level_starts[-1])
    return Surface(coefficients, np.ones(terms), variances, effects, bare_forest(trees, 0.0))


def update_surface(rng: Generator, block: Block, surface: Surface, prior: SurfacePrior) -> None:
    """One Gibbs scan of a surface, given the block's weights and residual."""
    design, weights, residual = block[:3]
    update_terms(rng, design, surface, prior, weights, residual)
    if len(surface.effects):
        update_effects(rng, design, surface, prior, weights, residual)
    if len(surface.forest.leaves):
        update_trees(rng, design, surface, prior, weights, residual, block.scratch)


def _arrays(surface: Surface) -> list[np.ndarray]:
    return [*surface[:-1], *surface.forest]


def _on_logits(prior: SurfacePrior) -> SurfacePrior:
    names = ("intercept", "slab", "family", "trees", "effects")
    return prior._replace(**{name: getattr(prior, name) * LOGIT_SCALE for name in names})


class Gaussian:
    """A number, on its warped scale; see `bayesimpute.models.chained.kernels.noise`."""

    def __init__(self, prior: SurfacePrior, trees: int, variance_trees: int, mixed: bool) -> None:
        self.prior, self.surface = prior, flat_surface(prior, trees, 0.0)
        self.noise = Noise(np.array([0.5, 0.05 * mixed, 0.0, 4.0]), bare_forest(variance_trees, 1.0))

    def arrays(self) -> list[np.ndarray]:
        return [*_arrays(self.surface), self.noise.settings, *self.noise.forest]

    def update(self, rng: Generator, block: Block, response: np.ndarray) -> None:
        design, weights, residual, wide, scratch, size = block
        if size and not self.surface.coefficients.any():
            self._start(rng, block, response)
        evaluate(design, self.surface, self.prior.level_starts, residual)
        weigh_rows(rng, design, self.noise, response, weights, residual, wide)
        update_surface(rng, block, self.surface, self.prior)
        update_noise(rng, design, self.noise, self.prior.splits, size, weights, residual, wide, scratch)

    def _start(self, rng: Generator, block: Block, response: np.ndarray) -> None:
        """Begin at the linear fit, with trees on the scale of its errors.

        Trees that start larger than the noise cancel each other and take long to shrink.
        """
        design, weights, residual, size = *block[:3], block.size
        weights[size:], residual[size:], residual[:size] = 0, 0, response
        variance, spare = 1.0, size - len(self.surface.coefficients)
        for _ in range(4 if spare >= 10 else 0):
            weights[:size] = 1 / variance
            update_terms(rng, design, self.surface, self.prior, weights, residual)
            variance = max(float(np.mean(residual[:size] ** 2)), 1e-10)
        self.noise.settings[VARIANCE] = variance
        self.surface.variances[FAMILIES] *= min(2 * variance, 1)

    def predict(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each row's centre and precision."""
        centre, precision = np.empty((2, block.design.shape[1]), np.float32)
        evaluate(block.design, self.surface, self.prior.level_starts, centre)
        precisions(block.design, self.noise, block.size, precision)
        return centre[: block.size], precision[: block.size]


class Cumulative:
    """Ordered levels, or two: P(y <= k) = logistic(cuts[k] - surface)."""

    def __init__(self, prior: SurfacePrior, trees: int, counts: np.ndarray) -> None:
        below = np.cumsum(counts + 0.5)
        cuts = np.log(below[:-1] / (below[-1] - below[:-1]))
        self.prior, self.cuts = _on_logits(prior), cuts - cuts[0]
        self.surface = flat_surface(self.prior, trees, -cuts[0])

    def arrays(self) -> list[np.ndarray]:
        return [*_arrays(self.surface), self.cuts]

    def update(self, rng: Generator, block: Block, codes: np.ndarray) -> None:
        evaluate(block.design, self.surface, self.prior.level_starts, block.residual)
        logits.weigh_ordinal(rng, codes, self.cuts, block.weights, block.residual)
        update_surface(rng, block, self.surface, self.prior)

    def predict(self, block: Block) -> np.ndarray:
        """[row, level] probabilities."""
        shares = np.empty((block.size, len(self.cuts) + 1))
        evaluate(block.design, self.surface, self.prior.level_starts, block.residual)
        logits.ordinal_shares(block.residual, self.cuts, shares)
        return shares


class Multinomial:
    """Unordered levels: P(y = k) is proportional to exp(surface k). Commoner levels get more trees."""

    def __init__(self, prior: SurfacePrior, trees: int, counts: np.ndarray) -> None:
        self.prior = _on_logits(prior)
        shares = (counts + 0.5) / (counts + 0.5).sum()
        intercepts = np.log(shares) - np.log(shares).mean()
        sizes = np.minimum(1.5 * trees * shares, trees / 2).astype(int)
        self.surfaces = [
            flat_surface(self.prior, size if size > 1 else 0, intercept)
            for size, intercept in zip(sizes, intercepts, strict=True)
        ]

    def arrays(self) -> list[np.ndarray]:
        return [array for surface in self.surfaces for array in _arrays(surface)]

    def update(self, rng: Generator, block: Block, codes: np.ndarray) -> None:
        values, odds, total = self._odds(block)
        for k, surface in enumerate(self.surfaces):
            logits.weigh_level(rng, codes, k, values, odds, total, block.weights, block.residual)
            update_surface(rng, block, surface, self.prior)
            logits.close_level(k, values, odds, total, block.residual)

    def predict(self, block: Block) -> np.ndarray:
        """[row, level] probabilities."""
        _, odds, total = self._odds(block)
        return np.ascontiguousarray((odds / total).T)

    def _odds(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = np.empty((len(self.surfaces), block.design.shape[1]), np.float32)
        for surface, row in zip(self.surfaces, values, strict=True):
            evaluate(block.design, surface, self.prior.level_starts, row)
        odds, total = np.empty((len(values), block.size)), np.empty(block.size)
        logits.total_odds(values, odds, total)
        return values, odds, total


def levelled(prior: SurfacePrior, trees: int, counts: np.ndarray, ordered: bool) -> Cumulative | Multinomial:
    return (Cumulative if ordered or len(counts) == 2 else Multinomial)(prior, trees, counts)
