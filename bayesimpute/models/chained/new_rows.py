"""Fill new rows from stored parameter draws, by a short chain of their own under each draw."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.clusters import Profile, group_field
from bayesimpute.models.chained.families.base import NOISE_ROWS, fresh_noise
from bayesimpute.models.chained.links import Layout
from bayesimpute.models.chained.new_clusters import Newcomers, batch_ends, profile
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.steps.conditional import Step
from bayesimpute.models.chained.steps.constraints import obey_rules
from bayesimpute.models.chained.steps.delta import Deltas, unshifted_cells
from bayesimpute.sampling.posterior import Posterior, spaced, summarise
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.rules import Reader

_SWEEPS, _AVERAGED = 7, 3  # the last few sweeps go into the summary
_SUMMARY_CHAINS = 40  # over all parameter draws
_WARMUP, _BETWEEN = 60, 3  # updates of a column that was complete: at first, and for each table
_WORKING_CELLS = 5_000_000


class Filler:
    """A fitted model's steps, one set for each table, ready for any number of batches."""

    def __init__(self, assembly: Assembly, posterior: Posterior, run: Run) -> None:
        self.assembly, self.setup, self.run = assembly, assembly.setup, run
        self.deltas = Deltas(assembly.setup)
        self.cells = unshifted_cells(posterior)
        self.shifted_cells = [posterior.table_cells(k) for k in range(len(self.cells))]
        self.steps = [
            {step.j: step for step in assembly.restore(posterior, tuple(at))} for at in posterior.chosen
        ]
        self._ready: set[int] = set()

    def fill(self, rows: Table, run: Run) -> Posterior:
        group_field(rows)
        for j in rows.incomplete:
            if j not in self._ready:
                self._fit_what_is_lacking(j)
        m, repeats = len(self.steps), -(-_SUMMARY_CHAINS // len(self.steps))
        cells = np.empty((m, rows.n_cells))
        expected = np.zeros(rows.slots[-1])
        draws = np.empty((m * repeats * 2, rows.n_cells), np.float32)
        step = max(1, _WORKING_CELLS // (m * (repeats + 1) * len(self.setup.features.owners)))
        rng = run.generator(2)
        for start, stop in pairwise([0, *batch_ends(self.setup, rows, step)]):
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
        structure = self.setup.structure
        obey_rules(Reader(rows, structure.rules, self.setup.table), Layout(structure.links, rows), summary)
        return Posterior(cells[None], spaced(1, m, m), summary, trace)

    @cached_property
    def _profiles(self) -> list[Profile]:
        state = State.of(self.setup, np.random.default_rng(0))
        return [profile(state, *pair) for pair in zip(self.cells, self.shifted_cells, strict=True)]

    def _fill_part(
        self, part: Table, repeats: int, run: Run, rng: np.random.Generator
    ) -> dict[int, tuple[np.ndarray, ...]]:
        """For each field: the m draws, further draws for the summary, and the expectations.

        Each row is copied `repeats` times for the summary, with noise that is the same for every row and
        call, and once more for the draw itself.
        """
        setup, m, n, copies = self.setup, len(self.steps), part.n_rows, repeats + 1
        fixed, common = np.random.default_rng(0), run.generator(3)
        width, fields = len(setup.rough_fill.fields), len(part.fields)
        start = np.empty((m, copies, n, width))
        start[:, :-1] = fixed.standard_normal((m, repeats, 1, width))
        start[:, -1] = (
            common.standard_normal((m, 1, width)) if run.common_noise else rng.standard_normal((m, n, width))
        )
        group = setup.structure.group
        newcomers = None if group is None else Newcomers(setup, group, part, copies, run.common_noise)
        values = newcomers.values if newcomers else part.values
        features, first = setup.rough_fill.draw(
            setup.features, np.tile(values, m * copies), start.reshape(m * copies * n, width)
        )
        tiled = replace(part, values=np.tile(part.values, copies))
        state = State(setup, tiled, features[:, :0], np.empty(0))
        state.borrowed = {
            j: lent.tiled(copies) for j, lent in setup.borrowed(part.incomplete, values).items()
        }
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
        order = [j for j in setup.order if sizes[j]]
        starts = np.concatenate([drawn.reshape(m, -1) for drawn in first], axis=1)
        kept, expected = np.empty((m, 2, tiled.n_cells)), np.zeros(tiled.slots[-1])
        for k, steps in enumerate(self.steps):
            state.restart(features[:, k * copies * n : (k + 1) * copies * n].copy(), starts[k].copy())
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
                        newcomers.prepare(state, steps[j], choose=sweep in (0, 2))
                    steps[j].fill(state, noise[:, sweep, tiled.span(j)].copy())
                if sweep >= _SWEEPS - _AVERAGED:
                    before = self.deltas.apply(state, [steps[j] for j in order], noise[:, sweep])
                    expected += state.expected / (m * _AVERAGED)
                    kept[k, int(sweep > _SWEEPS - _AVERAGED)] = state.cells
                    self.deltas.undo(state, before)
        found: dict[int, tuple[np.ndarray, ...]] = {}
        for j in order:
            cells = kept[:, :, tiled.span(j)].reshape(m, 2, copies, -1)
            means = expected[tiled.slots[j] : tiled.slots[j + 1]].reshape(copies, -1)[:-1].mean(axis=0)
            found[j] = (cells[:, 1, -1], cells[:, :, :-1].reshape(-1, sizes[j]), means)
        return found

    def _fit_what_is_lacking(self, j: int) -> None:
        """A column with no gaps had no equation, and a linked one only those that its own gaps needed."""
        if j not in self.steps[-1]:
            for steps, step in zip(self.steps, self._fitted(j, self.assembly.step), strict=True):
                steps[j] = step
        if self.assembly.spare_step(j).conditionals:
            for steps, spare in zip(self.steps, self._fitted(j, self.assembly.spare_step), strict=True):
                steps[j].conditionals = [*steps[j].conditionals, *spare.conditionals]
        self._ready.add(j)

    def _fitted(self, j: int, make: Callable[[int], Step]) -> list[Step]:
        """For each completed table, a step whose parameters are drawn given it."""
        rng, step, steps = self.run.generator(4, j), make(j), []
        state, fitted = State.of(self.setup, rng), step.state()
        for k, cells in enumerate(self.cells):
            state.put_all(cells)
            for _ in range(_BETWEEN if k else _WARMUP):
                step.update(rng, state)
            steps.append(make(j))
            for name, array in steps[-1].state().items():
                array[...] = fitted[name]
        return steps
