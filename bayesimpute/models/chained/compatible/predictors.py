"""The predictors of an outcome model: its column's usual recipe, with the formula's terms added."""

import copy

import numpy as np

from bayesimpute.models.chained.chain import State
from bayesimpute.models.chained.inputs import Inputs
from bayesimpute.models.chained.kernels.design import BORROWED, gather
from bayesimpute.models.chained.kernels.surface import UNSHRUNK
from bayesimpute.models.chained.neighbours import Borrowed
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.recipes import Recipe
from bayesimpute.models.chained.regressions import Block

_NO_PAIRS, _NOTHING_LENT = np.empty((0, 2), int), np.empty((0, 0), np.float32)


class Predictors:
    """A small feature matrix of its own: the features that the recipe reads, then the formula's terms.

    It also holds every feature of the `changing` fields, whose candidate values are written into it.
    """

    def __init__(self, plan: Plan, j: int, recipe: Recipe, terms: int, changing: list[int]) -> None:
        self.j, sources, at = j, recipe.sources, len(recipe.families)
        self.read = np.unique([*sources[sources >= 0], *(f for k in changing for f in plan.codings[k].rows)])
        self.codings = {
            k: plan.codings[k]._replace(first=np.array(np.searchsorted(self.read, plan.codings[k].first)))
            for k in changing
        }
        self.height, self.borrows = len(self.read) + terms, bool((sources == BORROWED).any())
        moved = np.where(sources >= 0, np.searchsorted(self.read, sources), sources)
        self.recipe = recipe._replace(
            sources=np.insert(moved, at, np.arange(len(self.read), self.height)),
            families=np.append(recipe.families, np.full(terms, UNSHRUNK)),
            split_weights=np.append(recipe.split_weights, np.zeros(terms)),
            knots=np.vstack([recipe.knots, np.zeros((terms, recipe.knots.shape[1]))]),
        )

    def inputs(self, state: State, rows: np.ndarray) -> Inputs:
        """The features of `rows` (int32), which are then numbered from 0. The terms are left to write."""
        inputs = copy.copy(state)  # for its working memory
        inputs.features, inputs.borrowed = np.empty((self.height, len(rows)), np.float32), {}
        gather(state.features, _NOTHING_LENT, self.read, _NO_PAIRS, rows, inputs.features)
        if self.borrows:
            lent, twin = state.borrowed[self.j]
            inputs.borrowed = {self.j: Borrowed(lent.take(rows, axis=1), twin[rows] if len(twin) else twin)}
        return inputs

    def block(self, inputs: Inputs) -> Block:
        """The design of all the rows that `inputs` hold."""
        return inputs.block(self.j, self.recipe, np.arange(inputs.features.shape[1], dtype=np.int32))
