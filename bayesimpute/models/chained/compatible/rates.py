"""Log-linear rates, and the outcome model of a Poisson analysis."""

from collections.abc import Hashable

import numpy as np
from numpy.random import Generator
from scipy.special import gammaln

from bayesimpute.models.chained.compatible.predictors import Predictors
from bayesimpute.models.chained.compatible.terms import Arrays
from bayesimpute.models.chained.equations import Priors, surface_prior
from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.kernels.candidates import draw_counts
from bayesimpute.models.chained.kernels.surface import Surface, evaluate
from bayesimpute.models.chained.regressions import LOGIT_SCALE, Block, flat_surface, update_surface
from bayesimpute.table import Field

_LOG_LIMIT = 30.0
_FOLLOW = 0.4  # the share of each draw that enters the point about which the likelihood is expanded


class LogRate:
    """A surface for the log of a mean, drawn from the normal approximation of its conditional.

    The likelihood is expanded about a running average of the draws, which stays beside the mode.
    """

    def __init__(self, predictors: Predictors, priors: Priors, intercept: float) -> None:
        self.prior = surface_prior(predictors.recipe, priors._replace(slab=priors.slab * LOGIT_SCALE))
        self.surface, self.anchor = (flat_surface(self.prior, 0, intercept) for _ in range(2))

    def arrays(self) -> list[np.ndarray]:
        return [self.surface.coefficients, self.surface.effects]

    def at(self, block: Block, surface: Surface | None = None) -> np.ndarray:
        evaluate(
            block.design, self.surface if surface is None else surface, self.prior.level_starts, block.spare
        )
        return np.minimum(np.maximum(block.spare[: block.size], -_LOG_LIMIT), _LOG_LIMIT, dtype=float)

    def update(
        self,
        rng: Generator,
        block: Block,
        now: np.ndarray,
        y: np.ndarray,
        exposure: np.ndarray | float,
        size: float,
    ) -> None:
        """For counts `y` of variance mean + mean^2 / size, where `now` is the present log rate."""
        anchor = self.at(block, self.anchor)
        mean = np.maximum(exposure * np.exp(anchor), 1e-12)
        weights, working = mean / (1 + mean / size), anchor + y / mean - 1
        block.weights[: block.size], block.weights[block.size :] = weights, 0
        block.residual[: block.size], block.residual[block.size :] = working - now, 0
        update_surface(rng, block, self.surface, self.prior)
        # Far from the mode, or with no event in a level, the exponential outruns its expansion: step less.
        change, step = self.at(block) - anchor, 1.0
        while step > 1e-3:
            moved = step * change
            if weights @ (np.expm1(moved) - moved - 0.75 * moved * moved) < 2:
                break
            step /= 2
        for drawn, centre in zip(self.arrays(), (self.anchor.coefficients, self.anchor.effects), strict=True):
            drawn += (step - 1) * (drawn - centre)
            centre += _FOLLOW * (drawn - centre)


class Counts:
    """Negative binomial counts, which are Poisson unless the data are more spread.

    ``1 / sqrt(size)``, the extra coefficient of variation, is exponential with mean 1.
    """

    reads: frozenset[Hashable] = frozenset()

    def __init__(self, field: Field, predictors: Predictors, priors: Priors, observed: np.ndarray) -> None:
        counts = field.numbers(observed)
        if counts.min() < 0:
            raise ValueError(f"A Poisson model needs counts, and {field.name} is negative in some rows.")
        self.field, self.predictors = field, predictors
        self.rate = LogRate(predictors, priors, np.log(counts.mean()))
        self.size = np.array([counts.mean() ** 2 / max(counts.var() - counts.mean(), counts.mean() / 4)])
        self.values, self.repeats = np.unique(counts, return_counts=True)

    def observe(self, coded: np.ndarray, arrays: Arrays) -> np.ndarray:
        return self.field.numbers(coded)

    def update(self, rng: Generator, inputs: Inputs, seen: np.ndarray) -> None:
        block = self.predictors.block(inputs)
        now = self.rate.at(block)
        # One Metropolis step, whose length varies since the posterior's width is not known.
        logs = np.log(self.size) + [0, rng.standard_normal() * 2 * 0.02 ** rng.random()]
        sizes = np.exp(logs)[:, None]
        heights = (gammaln(self.values + sizes) - gammaln(sizes) - self.values * logs[:, None]) @ self.repeats
        heights -= ((seen + sizes) * np.log1p(np.exp(now) / sizes)).sum(axis=1) + np.exp(-logs / 2) + logs / 2
        if heights[1] - heights[0] > -rng.standard_exponential() and -5 < logs[1] < 14:
            self.size[:] = sizes[1]
        self.rate.update(rng, block, now, seen, 1.0, self.size[0])

    def score(self, inputs: Inputs, seen: np.ndarray, scores: np.ndarray) -> None:
        logs, y = self.rate.at(self.predictors.block(inputs)).reshape(scores.shape), seen[:, None]
        scores += np.where(np.isnan(y), 0, y * logs - (y + self.size) * np.log1p(np.exp(logs) / self.size))

    def draw(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        out, field = np.empty((2, noise.shape[1])), self.field
        limits = np.array([np.ceil(field.bounds[0]), np.floor(field.bounds[1])], float)
        draw_counts(np.exp(self.rate.at(self.predictors.block(inputs))), self.size[0], limits, noise[1], out)
        values, expected = (out - field.center) / field.scale
        return values, expected

    def arrays(self) -> list[np.ndarray]:
        return [*self.rate.arrays(), self.size]
