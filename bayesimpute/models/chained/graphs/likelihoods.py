"""The likelihoods of chained equations: a `choice` among levels or point masses, and a `number`.

Each adds its parameters to the model in context, states a variable for any rows of a design, and can
write a draw of its parameters into the arrays that the kernels use.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval

from bayesimpute.models.chained.graphs.surfaces import Surfaces, Values
from bayesimpute.models.chained.graphs.trees import Growth, as_forest, tree_shapes, tree_shares
from bayesimpute.models.chained.kernels import logits, noise
from bayesimpute.models.chained.kernels.noise import Noise


class Choice:
    """A multinomial logit over several surfaces, or a cumulative logit on one."""

    def __init__(self, surfaces: Surfaces, levels: Sequence[str]) -> None:
        self.surfaces, self.cuts = surfaces, pt.zeros(1)
        if not surfaces.dims and len(levels) > 2:
            pm.modelcontext(None).add_coord("choice_inner_level", levels[1:-1])
            widths = pm.Exponential("choice_width", logits.GAP_RATE, dims="choice_inner_level")
            self.cuts = pt.concatenate([self.cuts, pt.cumsum(widths)])

    def variable(self, name: str, design: Any, **options: Any) -> Any:
        surface = self.surfaces(design)
        if self.surfaces.dims:
            return pm.Categorical(name, logit_p=surface, **options)
        # P(y = k) as a product, which keeps its precision where a difference of two logistics would not.
        logit, one = self.cuts - surface[:, None], pt.ones_like(surface)[:, None]
        upto, beyond = (
            pt.concatenate([pt.sigmoid(logit), one], 1),
            pt.concatenate([one, pt.sigmoid(-logit)], 1),
        )
        widths = pt.concatenate([[1.0], -pt.expm1(self.cuts[:-1] - self.cuts[1:]), [1.0]])
        return pm.Categorical(name, upto * beyond * widths, **options)

    def write_cuts(self, values: Values, cuts: np.ndarray) -> None:
        cuts[1:] = np.cumsum(values.get("choice_width", np.empty(0)))


class Number:
    """A surface plus noise, on the warped scale; see `bayesimpute.models.chained.kernels.noise`."""

    def __init__(self, surfaces: Surfaces, start: Noise, limits: np.ndarray) -> None:
        self.surfaces, self.trees = surfaces, len(start.forest.leaves)
        self.mixed = start.settings[noise.SHARE] > 0
        self.limits = [float(limit) if np.isfinite(limit) else None for limit in limits]
        self.sd = pm.HalfCauchy("noise_sd", noise.NOISE_SCALE)
        if self.mixed:
            self.share = pm.Beta("wide_share", *noise.SHARE_PRIOR)
            self.shift = pm.Deterministic("wide_shift", self.sd * pm.Normal("wide_shift_z"))
            self.inflation = pm.InverseGamma("wide_inflation", *noise.INFLATION_PRIOR)
        if self.trees:
            pm.modelcontext(None).add_coord("noise_tree", range(self.trees))
            growth = Growth(surfaces.prior.splits, soft=False, depth=noise.VARIANCE_DEPTH)
            self.shapes = tree_shapes("noise_trees", growth, "noise_tree", self.trees)
            self.leaves = pm.Gamma("noise_leaf", noise.LEAF_SHAPE, noise.LEAF_SHAPE, dims="noise_tree")

    def variable(self, name: str, design: Any, **options: Any) -> Any:
        """Gaps are truncated to the limits. Observed values are not, so the parameters stay conjugate."""
        centre, sd = self.surfaces(design), self.sd
        if self.trees:
            sd = sd * pt.exp(-0.5 * pt.dot(tree_shares(self.shapes, design), pt.log(self.leaves)))
        family, bounds = pm.Normal, {}
        if "observed" not in options and self.limits != [None, None]:
            family, bounds = pm.TruncatedNormal, {"lower": self.limits[0], "upper": self.limits[1]}
            options["default_transform"] = Interval(*self.limits)
        if not self.mixed:
            return family(name, centre, sd, **bounds, **options)
        usual = family.dist(centre, sd, **bounds)
        wide = family.dist(centre + self.shift, sd * pt.sqrt(self.inflation), **bounds)
        return pm.Mixture(name, pt.stack([1 - self.share, self.share]), [usual, wide], **options)

    def write_noise(self, values: Values, target: Noise) -> None:
        target.settings[noise.VARIANCE] = values["noise_sd"] ** 2
        if self.mixed:
            wide = [values[f"wide_{part}"] for part in ("share", "shift", "inflation")]
            target.settings[[noise.SHARE, noise.SHIFT, noise.INFLATION]] = wide
        if self.trees:
            forest = as_forest(values["noise_trees"], values["noise_leaf"])
            for array, source in zip(target.forest, forest, strict=True):
                array[...] = source


def unwarp(warp: np.ndarray, warped: Any) -> Any:
    """The inverse of the increasing broken line through ``warp[(value, warped value), knot]``."""
    knots, line = warp
    slopes = np.diff(knots) / np.diff(line)
    bends = pt.maximum(warped[:, None] - line[1:-1], 0.0) * np.diff(slopes)
    return knots[0] + slopes[0] * (warped - line[0]) + bends.sum(axis=1)
