"""Move a covariate together with the gaps that hold it in place, such as height with weight given BMI.

The whole block is proposed as p(a | rest) p(b | a, rest), without the outcome, and each row accepts it by the
ratio of the outcome's likelihoods. `ties` does the like for columns outside the formula.
"""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.chain import Chain, State
from bayesimpute.models.chained.compatible.links import CovariateLink
from bayesimpute.models.chained.compatible.roles import Roles
from bayesimpute.models.chained.compatible.terms import Rows
from bayesimpute.models.chained.equations import Equation, fresh_noise
from bayesimpute.models.chained.joint import tied_gaps
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.recipes import without
from bayesimpute.models.chained.ruled import Wrapper
from bayesimpute.models.chained.ties import LINEAR_TIE

Block = tuple[int, ...]
_MOST_EQUATIONS, _LARGEST_BLOCK = 12, 4
_HEAD_START = 12


def tied_blocks(plan: Plan, roles: Roles) -> list[Block]:
    """The commonest sets of tied gaps that hold a covariate, the smallest first."""
    table, structure, joint = plan.table, plan.structure, plan.drawn_joint
    ruled = {*structure.gated, *structure.cluster_level, *roles.hidden}
    limits = [
        np.inf
        if field.levelled or field.spec.method or j in ruled or structure.descendants[j]
        else LINEAR_TIE
        for j, field in enumerate(table.fields)
    ]
    _, mask = tied_gaps(joint, np.array(limits), np.isnan(table.values))
    patterns, counts = np.unique(mask, axis=0, return_counts=True)
    blocks: list[Block] = []
    for pattern in patterns[np.argsort(-counts, kind="stable")]:
        block = tuple(joint.fields[pattern].tolist())
        equations = {known[at:] for known in (*blocks, block) for at in range(len(known))}
        affordable = len(block) <= _LARGEST_BLOCK and len(equations) <= _MOST_EQUATIONS
        if affordable and len(block) > 1 and not set(block).isdisjoint(roles.covariates):
            blocks.append(block)
    return sorted(blocks, key=len)


class BlockLink(Wrapper):
    """Moves the blocks at every other sweep, before the covariate whose model of the outcome it uses."""

    inner: CovariateLink

    def __init__(self, inner: CovariateLink, blocks: list[Block], hidden: set[int]) -> None:
        super().__init__(inner)
        self.blocks, self.hidden = blocks, hidden
        self.rows: dict[Block, Rows] = {}
        self.equations: dict[Block, Equation] = {}  # keyed (field, *those left out)

    def update(self, rng: Generator, state: State) -> None:
        assert isinstance(state, Chain)
        if not self.rows:
            self._prepare(state)
        if state.sweeps % 2:
            state.resting.discard(self.j)
            everywhere = np.arange(state.table.n_rows)
            for (j, *_), equation in self.equations.items():
                sample = equation.sample(state, everywhere, state.column(j))
                for _ in range(_HEAD_START if state.sweeps == 1 else 1):
                    equation.update(rng, state, sample)
            for block, rows in self.rows.items():
                self._move(rng, state, block, rows)
        self.inner.update(rng, state)

    def fill(self, state: State, noise: np.ndarray) -> None:
        self.inner.fill(state, noise)

    def _prepare(self, chain: Chain) -> None:
        plan, table, ties = chain.plan, chain.table, chain.ties
        for block in self.blocks:
            rows = np.flatnonzero(np.isnan(table.values[list(block)]).all(axis=0))
            self.rows[block] = Rows(self.inner.terms, table, rows)
            beyond = ties.mask[:, ~np.isin(plan.drawn_joint.fields, block)].any(axis=1)
            left = beyond | ~np.isin(ties.rows, rows)
            ties.rows, ties.mask = ties.rows[left], ties.mask[left]
            for at, j in enumerate(block):
                recipe = without(plan.recipe(j), np.isin(plan.owners, [*self.hidden, *block[at + 1 :]]))
                recipe = recipe._replace(rich_noise=recipe.rich_noise | (plan.priors.trees > 0))
                priors = plan.priors._replace(trees=plan.priors.trees // 2)
                self.equations[block[at:]] = Equation(j, table.fields[j], recipe, priors)

    def _move(self, rng: Generator, state: State, block: Block, rows: Rows) -> None:
        before, was = self.inner.present_likelihood(state, rows), {}
        for at, j in enumerate(block):
            values, places = state.fills(j)[0], np.searchsorted(state.gaps[j], rows.rows)
            was[j] = places, values[places]
            predictive = self.equations[block[at:]].predict(state, rows.rows)
            values[places] = predictive.draw(fresh_noise(rng, len(places)))[0]
            state.put(j, values)
        after = self.inner.present_likelihood(state, rows)
        refused = ~(after > before - rng.standard_exponential(len(after)))
        for j, (places, old) in was.items():
            values = state.fills(j)[0]
            values[places[refused]] = old[refused]
            state.put(j, values)
