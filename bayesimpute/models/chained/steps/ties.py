"""Restart the gaps of a row that nearly determine each other, from a joint normal.

Equations that are fitted apart never quite agree. Where each of two gaps all but fixes the other, a
disagreement is multiplied at every sweep, and the pair can run away together. A draw from the joint normal
reads none of them, so nothing builds up. Each cell is still drawn last by its own equation.
"""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.pilot.rough_fill import draw_gaps, precision_of
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import Step

_MOST_ROWS = 20_000


class Ties:
    """The tied gaps of those of `steps` that draw numbers from their own equations alone."""

    def __init__(self, steps: dict[int, Step], state: State) -> None:
        fields, self.joint = state.table.fields, state.setup.rough_fill
        self.steps = {
            j: step
            for j, step in steps.items()
            if not (fields[j].levelled or step.conditionals[0].factors or step.settlers)
            and fields[j].spec.predictors is None
        }
        self.rows, self.mask = np.empty(0, int), np.empty((0, len(self.joint.fields)), bool)

    def fields(self) -> set[int]:
        return set(self.joint.fields[self.mask.any(axis=0)].tolist())

    def cover(
        self, state: State, sets: list[tuple[int, ...]], blocks: dict[tuple[int, ...], np.ndarray]
    ) -> None:
        """Tie each set's gaps wherever a row lacks them all, unless a block holds all that is tied there."""
        absent, owners = np.isnan(state.table.values), self.joint.fields
        mask = np.zeros((absent.shape[1], len(owners)), bool)
        mask[self.rows] = self.mask
        for fields in sets:
            if len(own := [j for j in fields if j in self.steps]) > 1:
                mask[np.ix_(absent[own].all(axis=0), np.isin(owners, own))] = True
        for fields, rows in blocks.items():
            mask[rows[~mask[np.ix_(rows, ~np.isin(owners, fields))].any(axis=1)]] = False
        self.rows = np.flatnonzero(mask.any(axis=1))
        self.mask = mask[self.rows]

    def move(self, rng: Generator, state: State) -> None:
        """The normal is that of the table as now filled, under a Bayesian bootstrap."""
        if not len(self.rows):
            return
        joint, features = self.joint, state.features
        data = features[joint.sources, :: -(-features.shape[1] // _MOST_ROWS)].T
        weights = rng.dirichlet(np.ones(len(data)))
        mean = weights @ data
        precision = precision_of((data - mean) * np.sqrt(len(data) * weights)[:, None])
        rows = np.ascontiguousarray(features[np.ix_(joint.sources, self.rows)].T) - mean
        draw_gaps(rows, self.mask, precision, rng.standard_normal(rows.shape))
        places = {}
        for variable in np.flatnonzero(self.mask.any(axis=0)):
            j, tied = int(joint.fields[variable]), self.mask[:, variable]
            places[j] = np.searchsorted(state.gaps[j], self.rows[tied])
            state.put(j, joint.coded(state.setup.features.codings[j], j, rows[tied] + mean), places[j])
        for j, at in places.items():  # back onto the equations' curves, before anything is fitted to them
            self.steps[j].propose(rng, state, self.steps[j].equation, at)
