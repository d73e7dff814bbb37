"""One column's conditional distribution given the others: fit it to some rows, predict others."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.kernels.logits import draw_levels
from bayesimpute.models.chained.kernels.noise import draw_numbers
from bayesimpute.models.chained.kernels.surface import SurfacePrior
from bayesimpute.models.chained.kernels.trees import SplitPrior
from bayesimpute.models.chained.recipes import Recipe
from bayesimpute.models.chained.regressions import Block, Gaussian, levelled
from bayesimpute.models.chained.warps import apply_warp
from bayesimpute.table import Field
from bayesimpute.table.inference import STRAY

_REACH = 2  # times the observed range: how far beyond it rich noise may draw
NOISE_ROWS = 3  # what a draw consumes for each cell: a standard normal and two uniforms


class Priors(NamedTuple):
    """The settings of `ChainedEquations` that shape an equation."""

    trees: int
    slab: float
    sparsity: float
    tree_scale: float
    grouped: bool = False


class Levels(NamedTuple):
    """A predictive distribution over levels, or over the few values of a number."""

    shares: np.ndarray  # [cell, level]
    support: np.ndarray

    def draw(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coded values, and their expectations as laid out in `Table.slots`."""
        codes = np.empty(len(self.shares))
        draw_levels(self.shares, noise[1], codes)
        if len(self.support):
            return self.support[codes.astype(int)], self.shares @ self.support
        return codes, self.shares.ravel()


class Numbers(NamedTuple):
    """A predictive distribution over numbers: point masses, and a warped, truncated normal mixture."""

    centre: np.ndarray  # [cell]
    precision: np.ndarray
    settings: np.ndarray
    warp: np.ndarray
    limits: np.ndarray  # warped
    shares: np.ndarray | None  # [cell, (the rest, each mass)]
    masses: np.ndarray  # [cell or 1, mass]

    def draw(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coded values, and their expectations."""
        values, expected = np.empty((2, len(self.centre)))
        draw_numbers(*self[:5], noise, values, expected)
        if self.shares is None:
            return values, expected
        part = np.empty(len(values))
        draw_levels(self.shares, noise[2], part)
        for k, mass in enumerate(self.masses.T, 1):
            values = np.where(part == k, mass, values)
        return values, self.shares[:, 0] * expected + (self.shares[:, 1:] * self.masses).sum(axis=1)


class Sample(NamedTuple):
    """Rows to fit, with their responses in the form that each regression takes."""

    rows: np.ndarray
    codes: np.ndarray
    numeric_rows: np.ndarray
    warped: np.ndarray


class Equation:
    """A `choice` among levels or point masses, a `number`, or both."""

    def __init__(self, j: int, field: Field, recipe: Recipe, priors: Priors) -> None:
        self.j, self.recipe = j, recipe
        self.prior = surface_prior(recipe, priors)
        trees = priors.trees if recipe.split_weights.any() else 0
        discrete = field.levelled or len(recipe.support) > 0
        self.choice, self.number = None, None
        if len(recipe.counts) > 1:
            self.choice = levelled(self.prior, trees, recipe.counts, discrete and field.kind != "nominal")
        if not discrete:
            rich = bool(recipe.rich_noise)
            self.number = Gaussian(self.prior, trees, rich * min(trees // 5, recipe.counts[0] // 30), rich)
            limits, (low, high) = np.array(field.limits), recipe.warp[0, [0, -1]]
            if rich:  # variance trees multiply, and could give a corner that has no data any spread at all
                limits = np.clip(limits, low - _REACH * (high - low), high + _REACH * (high - low))
            self.limits = apply_warp(recipe.warp, limits)

    def arrays(self) -> list[np.ndarray]:
        """Every parameter; writing into them sets it."""
        return [array for part in (self.choice, self.number) if part for array in part.arrays()]

    def sample(self, inputs: Inputs, rows: np.ndarray, values: np.ndarray) -> Sample:
        """Prepare coded `values` at `rows` for `update`."""
        rows, recipe = rows.astype(np.int32), self.recipe
        if self.number is None:
            codes = np.searchsorted(recipe.support, values - 1e-9) if len(recipe.support) else values
            return Sample(rows, codes.astype(np.int32), rows[:0], np.empty(0, np.float32))
        if self.choice is None:
            return Sample(rows, rows[:0], rows, self._warped(values))
        matches = values[:, None] == self.masses(inputs, rows)
        rest = ~matches.any(axis=1)
        codes = np.where(rest, 0, matches.argmax(axis=1) + 1).astype(np.int32)
        return Sample(rows, codes, rows[rest], self._warped(values[rest]))

    def update(self, rng: Generator, inputs: Inputs, sample: Sample) -> None:
        """One Gibbs scan of the parameters."""
        if self.choice:
            self.choice.update(rng, inputs.block(self.j, self.recipe, sample.rows), sample.codes)
        if self.number:
            self.number.update(rng, inputs.block(self.j, self.recipe, sample.numeric_rows), sample.warped)

    def predict(self, inputs: Inputs, rows: np.ndarray, block: Block | None = None) -> Levels | Numbers:
        """The distribution of the column at `rows` (int32), under the present parameters."""
        block = block or inputs.block(self.j, self.recipe, rows)
        shares = self.choice.predict(block) if self.choice else None
        if self.number is None:
            assert shares is not None
            return Levels(shares, self.recipe.support)
        if shares is not None and len(self.recipe.search.twin_fields):
            shares[:, -1] *= inputs.borrowed[self.j].matched(rows)
            shares[:, 0] += 1e-300
            shares /= shares.sum(axis=1, keepdims=True)
        settings = self.number.noise.settings
        return Numbers(
            *self.number.predict(block),
            settings,
            self.recipe.warp,
            self.limits,
            shares,
            self.masses(inputs, rows),
        )

    def _warped(self, values: np.ndarray) -> np.ndarray:
        if self.recipe.rich_noise:  # one typing error must not set the scale of every draw
            low, high = self.recipe.warp[0, [0, -1]]
            inside = np.clip(values, low, high)
            values = np.where(np.abs(values - inside) > STRAY * (high - low), inside, values)
        return apply_warp(self.recipe.warp, values).astype(np.float32)

    def masses(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        masses = self.recipe.masses
        if len(self.recipe.counts) <= len(masses) + 1:
            return masses[None]
        return np.column_stack([np.tile(masses, (len(rows), 1)), inputs.borrowed[self.j].twin[rows]])


def surface_prior(recipe: Recipe, priors: Priors) -> SurfacePrior:
    """The prior of an equation's surface, for a standardised number."""
    splits = SplitPrior(np.cumsum(recipe.split_weights), recipe.knots)
    family = priors.sparsity * np.array([1.0, 0.3, 1.0])
    return SurfacePrior(
        recipe.families,
        recipe.level_starts,
        splits,
        10.0,
        float(priors.slab),
        family,
        float(priors.tree_scale),
        0.5,
        priors.grouped,
    )


def fresh_noise(rng: Generator, cells: int) -> np.ndarray:
    noise = np.empty((NOISE_ROWS, cells))
    rng.random(out=noise[1:])
    rng.standard_normal(out=noise[0])
    return noise
