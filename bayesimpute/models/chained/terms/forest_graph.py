"""The shapes of a forest as one PyMC variable, and the step that moves them.

Only the splits are custom. Leaves and their scale are ordinary variables, which NUTS samples.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence
from pytensor.gradient import zero_grad

from bayesimpute.models.chained.scope import Scope
from bayesimpute.models.chained.terms.forest import DEPTH, OFFSET, SLOPE, Forest, SplitPrior, propose_split
from bayesimpute.sampling.pymc.column_step import GraphStep

VARIABLE = 4  # a split is the kernel's four numbers, then the row of the design that it looks at
_PRIOR_ROUNDS = 12  # each proposal is a fresh prior draw with chance 0.7, so none is in one of 2 million


class Growth(NamedTuple):
    """How a forest may split."""

    prior: SplitPrior
    soft: bool
    depth: int


def add_forest(scope: Scope, forest: Forest, growth: Growth) -> tuple[str, Callable[[Any], Any]]:
    """Add the variable [tree, depth, split], whose density is stated relative to its prior, so is constant.

    Returns the dimension of the trees, and `tree_shares` as a function of a design matrix.
    """
    model, trees = pm.modelcontext(None), len(forest.leaves)
    model.add_coord("depth", range(DEPTH))
    model.add_coord("split", ["place", "softness", "slope", "offset", "term"])
    shapes = scope.add(
        pm.CustomDist,
        "trees",
        random=partial(_draw_shapes, growth),
        logp=pt.zeros_like,
        support_point=lambda rv, size: pt.as_tensor(_bare(trees)),
        dims=(tree := scope.dim("tree", range(trees)), "depth", "split"),
    )
    shapes.owner.op.growth = growth
    scope.bind(forest.variables, shapes[..., VARIABLE])
    scope.bind(forest.splits, shapes[..., :VARIABLE])
    return tree, partial(tree_shares, shapes)


def tree_shares(shapes: Any, matrix: Any) -> Any:
    """[row, tree]: each row's share of each leaf, the product of the branch's ramps."""
    shapes, shares = zero_grad(shapes), 1.0
    for d in range(DEPTH):
        x = matrix[shapes[:, d, VARIABLE].astype("int64")]
        shares = shares * pt.clip(shapes[:, d, SLOPE, None] * x + shapes[:, d, OFFSET, None], 0.0, 1.0)
    return pt.transpose(shares)


def _as_forest(shapes: np.ndarray) -> Forest:
    splits = np.ascontiguousarray(shapes[..., :VARIABLE], np.float32)
    return Forest(shapes[..., VARIABLE].astype(np.int32), splits, np.zeros(len(shapes)))


def _bare(trees: int) -> np.ndarray:
    shapes = np.zeros((trees, DEPTH, VARIABLE + 1))
    shapes[..., OFFSET] = 1
    return shapes


def _propose(rng: np.random.Generator, growth: Growth, forest: Forest, t: int, d: int) -> np.ndarray:
    """The kernel's proposal, which is reversible with respect to the prior."""
    split = np.zeros(VARIABLE, np.float32)
    variable = propose_split(rng, forest, growth.prior, t, d, growth.soft, split)
    return np.array([*split, variable], float)


def _draw_shapes(growth: Growth, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
    shapes = _bare(int(np.prod(size[:-2])))
    for _ in range(_PRIOR_ROUNDS):
        forest = _as_forest(shapes)
        for t, d in np.ndindex(len(shapes), growth.depth):
            shapes[t, d] = _propose(rng, growth, forest, t, d)
    return shapes.reshape(size)


class TreeStep(GraphStep):
    """Tries another split in each tree. The tree kernel proposes, and the graph as it stands decides."""

    name = "tree_step"
    stats_dtypes_shapes: dict[str, Any] = {"splits_accepted": (float, [])}

    def prepare(self, model: Any, options: dict[str, Any] | None) -> None:
        self.growths = {value.name: model.values_to_rvs[value].owner.op.growth for value in self.vars}
        self.logp = self.compile(model, model.logp(), options)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if hasattr(var.owner.op, "growth") else Competence.INCOMPATIBLE

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, float]]]:
        point = point | {name: point[name].copy() for name in self.growths}
        values = [point[name] for name in self.inputs]
        current, accepted = float(self.logp(*values)), []
        for name, growth in self.growths.items():
            shapes = point[name]
            forest = _as_forest(shapes)
            for t, d in enumerate(self.rng.integers(growth.depth, size=len(shapes))):
                before = shapes[t, d].copy()
                shapes[t, d] = _propose(self.rng, growth, forest, t, d)
                changed = before[VARIABLE] > 0 or shapes[t, d, VARIABLE] > 0
                proposed = float(self.logp(*values)) if changed else current
                accepted.append(proposed - current > -self.rng.exponential())
                if accepted[-1]:
                    current = proposed
                else:
                    shapes[t, d] = before
        return point, [{"splits_accepted": float(np.mean(accepted))}]


STEP_METHODS.insert(0, TreeStep)
