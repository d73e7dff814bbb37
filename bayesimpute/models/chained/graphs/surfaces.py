"""The regression surface of a chained equation, as its kernel samples it."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesimpute.models.chained.graphs.horseshoe import Horseshoe
from bayesimpute.models.chained.graphs.trees import Growth, as_forest, tree_shapes, tree_shares
from bayesimpute.models.chained.kernels.surface import (
    FAMILIES,
    LEAF_DEGREES,
    THIN,
    THIN_SLAB,
    Surface,
    SurfacePrior,
)
from bayesimpute.models.chained.kernels.trees import DEPTH

Values = dict[str, np.ndarray]  # one draw of a graph's named variables
_FAMILY_NAMES = ("columns", "curves and products", "similar rows")
# PyMC 6 says this of any variable whose prior draws are made in Python. It tells a user nothing to act on.
_DRAWN_IN_PYTHON = r"Numba will use object mode to run CustomDist_(choice|number|noise)_(scales|trees)_rv"


class Labels(NamedTuple):
    """Coordinates for an equation."""

    terms: list[str]  # after the intercept
    factors: list[str]
    effects: list[str]


class Surfaces:
    """One surface, or one for each of some `levels`, added to the model in context under `name`.

    Normal variables are stated as a scale times a standard one (``*_z``), which NUTS explores better.
    """

    def __init__(
        self, name: str, prior: SurfacePrior, trees: Sequence[int], labels: Labels, levels: Sequence[str] = ()
    ) -> None:
        warnings.filterwarnings("ignore", _DRAWN_IN_PYTHON, UserWarning)
        self.name, self.prior, self.trees = name, prior, np.array(trees)
        self.model, self.made = pm.modelcontext(None), dict[str, Any]()
        self.shrunk = np.flatnonzero(prior.families[1:] >= 0)
        self.dims = (self._dim("level", levels),) if levels else ()
        self._add(pm.Normal, "intercept", 0.0, prior.intercept, dims=self.dims or None)
        if labels.terms:
            self._add_terms(labels)
        if labels.factors:
            self._add_effects(labels)
        if self.trees.any():
            self._add_trees(levels)

    def __call__(self, design: Any) -> Any:
        """[row], or [row, level], for a design [design row, row]."""
        made, terms, starts = self.made, len(self.prior.families), self.prior.level_starts
        total = made["intercept"] + (pt.zeros_like(design[:1].T) if self.dims else pt.zeros_like(design[0]))
        if "coefficient" in made:
            total += pt.dot(design[1:terms].T, made["coefficient"].T)
        for g, start in enumerate(starts[:-1]):
            total += made["effect"].T[start + design[terms + g].astype("int64")]
        if "leaf" in made:
            owners = np.eye(len(self.trees)).repeat(self.trees, axis=0)
            leaves = made["leaf"][:, None] * owners if self.dims else made["leaf"]
            total += pt.dot(tree_shares(made["trees"], design), leaves)
        return total

    def write(self, values: Values, surfaces: Sequence[Surface]) -> None:
        """Set the kernel's surfaces to a draw."""
        drawn = {part: values[variable.name] for part, variable in self.made.items()}
        ends, planted = np.cumsum(self.trees), np.cumsum(self.trees > 0) - 1
        for k, surface in enumerate(surfaces):
            at = k if self.dims else ...
            surface.coefficients[0] = drawn["intercept"][at]
            if "coefficient" in drawn:
                surface.coefficients[1:] = drawn["coefficient"][at]
            if "scales" in drawn:
                families = np.unique(self.prior.families[1 + self.shrunk])
                overall, local = np.split(drawn["scales"][at] ** 2, [len(families)])
                surface.variances[families], surface.local[1 + self.shrunk] = overall, local
            if "effect" in drawn:
                surface.effects[:] = drawn["effect"][at]
                surface.variances[FAMILIES + 1 :] = drawn["effect_scale"][at] ** 2
            if self.trees[k]:
                own = slice(ends[k] - self.trees[k], ends[k])
                surface.variances[FAMILIES] = drawn["leaf_scale"][planted[k]] ** 2
                forest = as_forest(drawn["trees"][own], drawn["leaf"][own])
                for target, source in zip(surface.forest, forest, strict=True):
                    target[...] = source

    def _add_terms(self, labels: Labels) -> None:
        dims = (*self.dims, self._dim("term", labels.terms))
        z = self._add(pm.Normal, "coefficient_z", dims=dims)
        scale = pt.ones_like(z) * self.prior.slab * np.where(self.prior.families[1:] == THIN, THIN_SLAB, 1.0)
        if len(self.shrunk):
            scale = pt.set_subtensor(scale[..., self.shrunk], self._horseshoe(labels))
        self._add(pm.Deterministic, "coefficient", z * scale, dims=dims)

    def _horseshoe(self, labels: Labels) -> Any:
        """The standard deviations of the shrunk terms."""
        families, family_of = np.unique(self.prior.families[1 + self.shrunk], return_inverse=True)
        horseshoe = Horseshoe(self.prior.family[families], family_of, self.prior.slab)
        names = [*(f"all {_FAMILY_NAMES[k]}" for k in families), *(labels.terms[a] for a in self.shrunk)]
        scales = self._add(horseshoe.variable, "scales", dims=(*self.dims, self._dim("scale_of", names)))
        scale = horseshoe.products(scales)
        return scale / pt.sqrt(1 + (scale / self.prior.slab) ** 2)

    def _add_effects(self, labels: Labels) -> None:
        by_factor = (*self.dims, self._dim("factor", labels.factors))
        scale = self._add(pm.HalfCauchy, "effect_scale", self.prior.effects, dims=by_factor)
        factor_of = np.arange(len(labels.factors)).repeat(np.diff(self.prior.level_starts))
        dims = (*self.dims, self._dim("factor_level", labels.effects))
        z = self._add(pm.Normal, "effect_z", dims=dims)
        self._add(pm.Deterministic, "effect", z * scale[..., factor_of], dims=dims)

    def _add_trees(self, levels: Sequence[str]) -> None:
        planted = np.flatnonzero(self.trees)
        sizes, tree = self.trees[planted], self._dim("tree", range(self.trees.sum()))
        forest = self._dim("forest", [levels[k] for k in planted.tolist()] if levels else ["all"])
        growth = Growth(self.prior.splits, soft=True, depth=DEPTH)
        self._add(tree_shapes, "trees", growth, tree, int(sizes.sum()))
        scale = self._add(pm.HalfNormal, "leaf_scale", self.prior.trees / np.sqrt(sizes), dims=forest)
        z = self._add(pm.StudentT, "leaf_z", nu=LEAF_DEGREES, dims=tree)
        self._add(pm.Deterministic, "leaf", z * scale[np.arange(len(sizes)).repeat(sizes)], dims=tree)

    def _add(self, family: Any, part: str, *parameters: Any, **options: Any) -> Any:
        self.made[part] = family(f"{self.name}_{part}", *parameters, **options)
        return self.made[part]

    def _dim(self, name: str, labels: Sequence[Any]) -> str:
        self.model.add_coord(f"{self.name}_{name}", labels)
        return f"{self.name}_{name}"
