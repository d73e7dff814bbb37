"""Redraw together the gaps of a row that hold each other in place.

Near copies, or height, weight and BMI, predict each other so well that when they are missing in the same
row one-at-a-time draws barely move them. The same goes for a whole panel of correlated columns, where small
disagreements between the equations also add up to a drift.

Before a sweep such *tied* gaps are redrawn as a block:

- a set of columns that is found to stick gets *reduced equations*, so that it can be drawn exactly as
  p(a | rest) p(b | a, rest) p(c | a, b, rest);
- other linear ties are drawn from the joint normal approximation.

Only the predictors are changed. Each cell is still drawn last by its own equation.
"""

from collections import defaultdict
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from bayesimpute.models.chained.equations import Equation, Sample, fresh_noise
from bayesimpute.models.chained.joint import redraw_tied, tied_gaps
from bayesimpute.models.chained.recipes import without

if TYPE_CHECKING:
    from bayesimpute.models.chained.chain import Chain, RegressionLink

Block = tuple[int, ...]
LINEAR_TIE, NEAR_COPY = 5.0, 30.0  # see `tied_gaps`; the second is for columns with links of their own
SEARCH_AT = 6  # the warm-up sweep at which the equations are good enough to show what sticks
MOST_SET_EQUATIONS, MOST_PATTERN_EQUATIONS = 16, 40
_SMALL_BLOCK = 4  # larger ones are whole patterns of gaps, such as a lab panel, that several rows share
_SHARED_BY = 3
_HEAD_START = 12


class Ties:
    """One chain's tied gaps. `links` are its plain ones, by field."""

    def __init__(self, chain: "Chain", links: dict[int, "RegressionLink"]) -> None:
        table = chain.table
        self.links = {j: link for j, link in links.items() if table.fields[j].spec.predictors is None}
        ruled = {*chain.plan.structure.gated, *chain.plan.structure.cluster_level}
        limits = [
            np.inf if field.levelled or j in ruled else LINEAR_TIE if j in self.links else NEAR_COPY
            for j, field in enumerate(table.fields)
        ]
        self.rows, self.mask = tied_gaps(chain.plan.drawn_joint, np.array(limits), np.isnan(table.values))
        self.variables = chain.plan.drawn_joint.fields
        self.blocks: dict[Block, np.ndarray] = {}
        self.reduced: dict[Block, tuple[Equation, Sample]] = {}  # keyed (field, *those left out)

    def fields(self) -> set[int]:
        """The fields whose predictors `loosen` changes."""
        return {j for block in self.blocks for j in block} | set(
            self.variables[self.mask.any(axis=0)].tolist()
        )

    def loosen(self, chain: "Chain") -> None:
        """Redraw the tied gaps; every other sweep is enough, and halves the cost."""
        if chain.sweeps == SEARCH_AT:
            self.search(chain)
        if chain.sweeps % 2:
            return
        if len(self.rows):
            self._draw_jointly(chain)
        for equation, sample in self.reduced.values():
            equation.update(chain.rng, chain, sample)
        for block, rows in self.blocks.items():
            for at, j in enumerate(block):
                last = at == len(block) - 1
                _redraw(chain, self.links[j].equation if last else self.reduced[block[at:]][0], rows)

    def _draw_jointly(self, chain: "Chain") -> None:
        joint = chain.plan.drawn_joint
        drawn = redraw_tied(joint, chain.features, self.rows, self.mask, chain.rng)
        tied = [(v, joint.fields[v], self.mask[:, v]) for v in np.flatnonzero(self.mask.any(axis=0))]
        for variable, j, at in tied:
            chain.plan.codings[j].write(chain.features, self.rows[at], drawn[at, variable])
        # Bring the rows back to the equations' curves before anything is fitted to them.
        for _, j, at in tied:
            if j in self.links:
                _redraw(chain, self.links[j].equation, self.rows[at].astype(np.int32))

    def search(self, chain: "Chain") -> None:
        """Give reduced equations to sets of columns that stick, as far as the budget allows."""
        if len(self.links) < 2:
            return
        stuck = _stuck_cells(chain, self.links)
        gaps = {row: self._gaps_of(chain, row) for row, cells in stuck.items() if len(cells) > 1}
        patterns, sets = defaultdict[Block, list[float]](list), defaultdict[Block, list[float]](list)
        for row, pattern in gaps.items():
            harm = sum(stuck[row].values())
            if len(pattern) > _SMALL_BLOCK:
                patterns[pattern].append(harm)
            if len(stuck[row]) <= _SMALL_BLOCK:
                sets[tuple(j for j in pattern if j in stuck[row])].append(harm)
        shared = {pattern: harms for pattern, harms in patterns.items() if len(harms) >= _SHARED_BY}
        for found, budget in [(shared, MOST_PATTERN_EQUATIONS), (sets, MOST_SET_EQUATIONS)]:
            for harm, block in sorted(((sum(harms), block) for block, harms in found.items()), reverse=True):
                if harm > 0.1:
                    self._add_block(chain, block, budget)
        self.blocks = dict(sorted(self.blocks.items(), key=lambda item: len(item[0])))
        covered = {row for block, rows in self.blocks.items() if len(block) > _SMALL_BLOCK for row in rows}
        left = [row for row in gaps if len(stuck[row]) > _SMALL_BLOCK and row not in covered]
        self._add_jointly(chain, {row: gaps[row] for row in left})

    def _gaps_of(self, chain: "Chain", row: int) -> Block:
        """A row's gaps in the order of drawing: levels first, since they often mark out clusters."""
        absent, fields = np.isnan(chain.table.values[:, row]), chain.table.fields
        return tuple(sorted((j for j in self.links if absent[j]), key=lambda j: not fields[j].levelled))

    def _add_block(self, chain: "Chain", block: Block, budget: int) -> None:
        plan = chain.plan
        needed = [block[at:] for at in range(len(block) - 1) if block[at:] not in self.reduced]
        if len(self.reduced) + len(needed) > budget:
            return
        priors = plan.priors._replace(trees=plan.priors.trees // 2)
        for j, *left_out in needed:
            recipe = without(self.links[j].equation.recipe, np.isin(plan.owners, left_out))
            # With columns left out, the noise has more to explain.
            recipe = recipe._replace(rich_noise=recipe.rich_noise | (plan.priors.trees > 0))
            equation, values = Equation(j, chain.table.fields[j], recipe, priors), plan.responses(j)
            seen = np.flatnonzero(~np.isnan(values))
            sample = equation.sample(chain, seen, values[seen])
            for _ in range(_HEAD_START):
                equation.update(chain.rng, chain, sample)
            self.reduced[j, *left_out] = equation, sample
        self.blocks[block] = rows = reduce(np.intersect1d, (chain.gaps[j] for j in block))
        keep = self.mask[:, ~np.isin(self.variables, block)].any(axis=1) | ~np.isin(self.rows, rows)
        self.rows, self.mask = self.rows[keep], self.mask[keep]

    def _add_jointly(self, chain: "Chain", gaps: dict[int, Block]) -> None:
        """Have the numbers among these rows' gaps drawn from the joint normal."""
        numeric = np.array([not chain.table.fields[j].levelled for j in self.variables], bool)
        rows = np.union1d(self.rows, list(gaps)).astype(int)
        mask = np.zeros((len(rows), len(self.variables)), bool)
        mask[rows.searchsorted(self.rows)] = self.mask
        for row, pattern in gaps.items():
            mask[rows.searchsorted(row)] |= numeric & np.isin(self.variables, pattern)
        self.rows, self.mask = rows, mask


def _redraw(chain: "Chain", equation: Equation, rows: np.ndarray) -> None:
    values, _ = equation.predict(chain, rows).draw(fresh_noise(chain.rng, len(rows)))
    chain.plan.codings[equation.j].write(chain.features, rows, values)


def _stuck_cells(chain: "Chain", links: dict[int, "RegressionLink"]) -> dict[int, dict[int, float]]:
    """By row and field, the cells that do not mix, and how much each harms its column's summaries.

    The fill and a shuffled copy of it are swept with the same noise. Cells that mix then agree.
    """
    table, start = chain.table, chain.cells.copy()
    seed, paths = chain.rng.integers(2**63), []
    for shuffled in (True, False):
        noise = np.random.default_rng(seed)
        for j in links:
            cells = start[table.span(j)]
            chain.put(j, chain.rng.permutation(cells) if shuffled else cells)
        for sweep in range(4):
            for j, link in links.items():
                link.fill(chain, fresh_noise(noise, len(chain.gaps[j])))
            if sweep in (0, 3):
                paths.append(chain.cells.astype(np.float32))
    early, late = np.abs(paths[0] - paths[2]), np.abs(paths[1] - paths[3])
    stuck: dict[int, dict[int, float]] = defaultdict(dict)
    for j in links:
        span = table.span(j)
        if table.fields[j].levelled:
            apart, jitter = np.minimum(late[span], 1), np.mean(paths[2][span] != paths[3][span]) / 2
        else:
            apart = late[span] * (late[span] > 0.4 * early[span])
            jitter = np.mean((paths[3][span] - chain.expected[table.slots[j] : table.slots[j + 1]]) ** 2)
        harm = apart**2 / (jitter + 1e-12)  # a cell's persisting variance, against a typical draw's
        if harm.mean() > 0.15:
            for at in np.flatnonzero(harm > 0.5):
                stuck[chain.gaps[j][at]][j] = min(harm[at] / len(harm), 1.0)
    return stuck
