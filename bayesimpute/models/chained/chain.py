"""One chain of chained equations: the filled table, and the steps that refill it column by column."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.assembly import Assembly, named_state
from bayesimpute.models.chained.families.base import fresh_noise
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.blocks import Blocks, refill
from bayesimpute.models.chained.steps.delta import BEFORE_DELTA, Deltas

SEARCH_AT = 6  # the warm-up sweep at which the equations are good enough to show what sticks
THOROUGH_EVERY = 4  # sweeps, once a chain has had to be extended
BLOCKED = "blocked"


class Chain:
    """Sweeps the steps in order. See `bayesimpute.sampling.chains.Chain`."""

    def __init__(self, assembly: Assembly, rng: Generator) -> None:
        self.rng, self.state, self.steps = rng, State.of(assembly.setup, rng), assembly.steps()
        self.cells, self.expected, self.named = self.state.cells, self.state.expected, named_state(self.steps)
        self.blocks, self.deltas = Blocks(self.steps, assembly.reduced, self.state), Deltas(assembly.setup)
        self.before_delta, self.sweeps = self.cells, 0
        self.resting, self.every, self.extended = set[int](), 1, False
        # A covariate's equations are fitted to its fills, so it must follow its condition at once.
        structure, covariates = self.state.structure, set(assembly.setup.roles.covariates)
        self.followers = {
            j: [step for step in self.steps if step.j in later]
            for j, later in structure.descendants.items()
            if later & covariates.intersection(structure.gated)
        }

    def sweep(self) -> None:
        rng, state = self.rng, self.state
        self.deltas.undo(state, self.before_delta)
        state.thorough = self.extended and self.sweeps % THOROUGH_EVERY == 2
        if self.sweeps == SEARCH_AT:
            self.blocks.search(rng, state)
        if self.sweeps % 2 == 0:  # that is enough, and halves the cost
            self.blocks.move(rng, state)
        noise = {}  # kept only for the deltas, which reuse it
        for step in self.steps:
            if step.j not in self.resting or self.sweeps % self.every == 0:
                step.update(rng, state)
                noise[step.j] = fresh_noise(rng, len(state.gaps[step.j]))
                step.fill(state, noise[step.j] if self.deltas.moved else noise.pop(step.j))
                refill(rng, state, self.followers.get(step.j, []) if self.sweeps else [])
        if noise:
            self.before_delta = self.deltas.apply(
                state, self.steps, np.hstack([noise[j] for j in sorted(noise)])
            )
        self.sweeps += 1

    def rest(self, fields: set[int], every: int) -> None:
        """Visit these fields less often. Where rules bind the columns, all must keep in step."""
        self.extended = True
        if not self.deltas.moved:
            self.blocks.search(self.rng, self.state)
        if not (self.deltas.moved or self.state.structure.active):
            self.resting, self.every = fields - self.blocks.fields() - self.state.setup.roles.hidden, every

    def snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        arrays = self.named | ({BEFORE_DELTA: self.before_delta} if self.deltas.moved else {})
        blocked = np.zeros(len(self.state.gaps), np.int8)
        blocked[list(self.blocks.fields())] = 1
        return {name: array.copy() for name, array in arrays.items()} | {BLOCKED: blocked}, {}
