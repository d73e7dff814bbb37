"""Fill new rows from stored parameter draws, by a short chain of their own under each draw."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesimpute.models.chained.chain import Chain, Link, State, pack, unpack
from bayesimpute.models.chained.clusters import Profile, group_field
from bayesimpute.models.chained.equations import NOISE_ROWS, fresh_noise
from bayesimpute.models.chained.new_clusters import Newcomers, batch_ends, profile
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.shifts import Shifter, unshifted_cells
from bayesimpute.models.chained.structured import LinkMaker, obey_rules
from bayesimpute.sampling.posterior import Posterior, spaced, summarise
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.rules import Reader

_SWEEPS, _AVERAGED = 7, 3  # the last few sweeps go into the summary
_SUMMARY_CHAINS = 40  # over all parameter draws
_WARMUP, _BETWEEN = 60, 3  # updates of a column that was complete: at first, and for each table
_WORKING_CELLS = 5_000_000


class Filler:
    """A fitted model's links, one set for each table, ready for any number of batches."""

    def __init__(self, plan: Plan, make_link: LinkMaker, posterior: Posterior, run: Run) -> None:
        self.plan, self.make_link = plan, make_link
        self.run = run
        self.cells = unshifted_cells(posterior)
        self.shifted_cells = [posterior.table_cells(k) for k in range(len(self.cells))]
        self.shifts = Shifter(plan) if plan.structure.shifted else None
        self.links: list[dict[int, Link]] = []
        for packed in posterior.table_parameters("links"):
            links = [make_link(plan, j) for j in plan.order if len(plan.table.gap_rows[j])]
            unpack(links, packed)
            self.links.append({link.j: link for link in links})

    def fill(self, rows: Table, run: Run) -> Posterior:
        group_field(rows)
        for j in rows.incomplete:
            if j not in self.links[-1]:
                self._fit_complete_column(j)
        m, repeats = len(self.links), -(-_SUMMARY_CHAINS // len(self.links))
        cells = np.empty((m, rows.n_cells))
        expected = np.zeros(rows.slots[-1])
        draws = np.empty((m * repeats * 2, rows.n_cells), np.float32)
        step = max(1, _WORKING_CELLS // (m * (repeats + 1) * len(self.plan.owners)))
        rng = run.generator(2)
        for start, stop in pairwise([0, *batch_ends(self.plan, rows, step)]):
            frame = rows.frame if stop - start == rows.n_rows else rows.frame.iloc[start:stop]
            part = replace(rows, frame=frame, values=rows.values[:, start:stop])
            found = self._fill_part(part, repeats, run, rng) if part.n_cells else {}
            for j, (own, others, means) in found.items():
                first = np.searchsorted(rows.gap_rows[j], start)
                at = slice(rows.starts[j] + first, rows.starts[j] + first + own.shape[1])
                cells[:, at], draws[:, at] = own, others
                slot = rows.slots[j] + first * max(rows.fields[j].n_levels, 1)
                expected[slot : slot + len(means)] = means
        trace = np.empty((1, 0, len(rows.incomplete), 2))
        summary = summarise(rows, list(draws), expected)
        obey_rules(Reader(rows, self.plan.structure.rules, self.plan.table), summary)
        return Posterior(cells[None], spaced(1, m, m), summary, trace)

    @cached_property
    def _profiles(self) -> list[Profile]:
        return [profile(self.plan, *pair) for pair in zip(self.cells, self.shifted_cells, strict=True)]

    def _fill_part(
        self, part: Table, repeats: int, run: Run, rng: np.random.Generator
    ) -> dict[int, tuple[np.ndarray, ...]]:
        """For each field: the m draws, further draws for the summary, and the expectations.

        Each row is copied `repeats` times for the summary, with noise that is the same for every row and
        call, and once more for the draw itself.
        """
        plan, m, n, copies = self.plan, len(self.links), part.n_rows, repeats + 1
        fixed, common = np.random.default_rng(0), run.generator(3)
        width, fields = len(plan.joint.fields), len(part.fields)
        start = np.empty((m, copies, n, width))
        start[:, :-1] = fixed.standard_normal((m, repeats, 1, width))
        start[:, -1] = (
            common.standard_normal((m, 1, width)) if run.common_noise else rng.standard_normal((m, n, width))
        )
        group = plan.structure.group
        newcomers = None if group is None else Newcomers(plan, group, part, copies, run.common_noise)
        values = newcomers.values if newcomers else part.values
        features, first = plan.rough_fill(np.tile(values, m * copies), [start.reshape(m * copies * n, width)])
        tiled = replace(part, values=np.tile(part.values, copies))
        borrowed = {j: lent.tiled(copies) for j, lent in plan.borrowed(part.incomplete, values).items()}
        state = State(plan, tiled, features[:, :0], borrowed, np.empty(0))
        shared = np.concatenate(
            [
                fresh_noise(source, m * _SWEEPS * fields * count).reshape(
                    NOISE_ROWS, m, _SWEEPS, fields, count
                )
                for source, count in [(fixed, repeats), (common, 1)]
            ],
            axis=-1,
        )
        sizes = np.diff(part.starts)
        owner = np.repeat(np.arange(fields), sizes * copies)
        copy = np.concatenate([np.repeat(np.arange(copies), size) for size in sizes])
        order = [j for j in plan.order if sizes[j]]
        starts = np.concatenate([drawn.reshape(m, -1) for drawn in first], axis=1)
        kept, expected = np.empty((m, 2, tiled.n_cells)), np.zeros(tiled.slots[-1])
        for k, links in enumerate(self.links):
            state.features = features[:, k * copies * n : (k + 1) * copies * n].copy()
            state.cells = starts[k].copy()
            noise = shared[:, k][:, :, owner, copy]
            if not run.common_noise:
                noise[:, :, copy == repeats] = fresh_noise(rng, _SWEEPS * part.n_cells).reshape(
                    NOISE_ROWS, _SWEEPS, -1
                )
            if newcomers:
                newcomers.start(state, self._profiles[k], fixed, common if run.common_noise else rng)
            for sweep in range(_SWEEPS):
                for j in order:
                    if newcomers:
                        newcomers.prepare(state, links[j], choose=sweep in (0, 2))
                    links[j].fill(state, noise[:, sweep, tiled.span(j)].copy())
                if sweep >= _SWEEPS - _AVERAGED:
                    if self.shifts:
                        before = self.shifts.apply(state, [links[j] for j in order], noise[:, sweep])
                    expected += state.expected / (m * _AVERAGED)
                    kept[k, int(sweep > _SWEEPS - _AVERAGED)] = state.cells
                    if self.shifts:
                        self.shifts.undo(state, before)
        found: dict[int, tuple[np.ndarray, ...]] = {}
        for j in order:
            cells = kept[:, :, tiled.span(j)].reshape(m, 2, copies, -1)
            means = expected[tiled.slots[j] : tiled.slots[j + 1]].reshape(copies, -1)[:-1].mean(axis=0)
            found[j] = (cells[:, 1, -1], cells[:, :, :-1].reshape(-1, sizes[j]), means)
        return found

    def _fit_complete_column(self, j: int) -> None:
        """A column with no gaps had no equation. Draw its parameters given each completed table."""
        plan, rng = self.plan, self.run.generator(4, j)
        link = self.make_link(plan, j)
        state = Chain(plan, [link], rng)
        for k, (links, cells) in enumerate(zip(self.links, self.cells, strict=True)):
            for other in plan.table.incomplete:
                state.put(other, cells[plan.table.span(other)].astype(float))
            for _ in range(_BETWEEN if k else _WARMUP):
                link.update(rng, state)
            links[j] = self.make_link(plan, j)
            unpack([links[j]], pack([link]))
