"""The exact sampler of BIIG and WBIIG: one pass over the binned columns for each table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesimpute.models.biig import step as one_pass
from bayesimpute.models.biig.bin_values import Donors
from bayesimpute.models.biig.step import Binned, Step
from bayesimpute.numerics.binning import Bins
from bayesimpute.sampling.posterior import CellSummary, Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

_KEPT_BYTES = 200e6  # of tables rebuilt for new rows
# Given a step, the numbers of some passes and their counts: each pass's draw of the step's tables.
TableSampler = Callable[[Step, Sequence[int], list[np.ndarray]], Iterable[np.ndarray]]


@dataclass(eq=False)
class Plan:
    """A table's bins and order, and each column's step.

    A step's tables are not stored, for there are m times columns squared of them. Pass k draws those of
    column j from a random stream of their own, so they can be drawn again from the seed and the filled cells.
    """

    table: Table
    bins: Sequence[Bins]
    order: Sequence[int]
    target: int | None
    seed: int
    tree: bool
    smoothing: float | str
    mean_fill: bool
    label_in_point: bool
    _steps: dict[tuple[int, bool], Step] = field(default_factory=dict)
    _donors: dict[int, Donors] = field(default_factory=dict)
    _kept: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @cached_property
    def data(self) -> Binned:
        return one_pass.index_gaps(self.codes(self.table), np.array([bins.size for bins in self.bins]))

    def codes(self, table: Table) -> np.ndarray:
        codes = np.empty(table.values.shape, np.int16)
        for j, bins in enumerate(self.bins):
            codes[j] = bins.code(table.values[j])
        return codes

    def visited(self, table: Table) -> list[int]:
        return [j for j in self.order if len(table.gap_rows[j])]

    def donors(self, j: int) -> Donors:
        if j not in self._donors:
            self._donors[j] = Donors.of(self.table.values[j], self.bins[j].cuts)
        return self._donors[j]

    def step(self, j: int, point: bool = False) -> Step:
        """Column j's model: for the draws or, without the label unless asked, for the point fill."""
        blind = point and not self.label_in_point and self.target not in (None, j)
        if (j, blind) not in self._steps:
            chosen = self.table.fields[j].spec.predictors
            allowed = np.array([chosen is None or name in chosen for name in self.table.names])
            allowed[j] = False
            if blind:
                allowed[self.target] = False
            predictors = np.flatnonzero(allowed)
            self._steps[j, blind] = one_pass.plan_step(self.data, j, predictors, self.tree, self.smoothing)
        return self._steps[j, blind]

    def generator(self, *purpose: int) -> np.random.Generator:
        return Run(1, self.seed).generator(*purpose)

    def conjugate(self, step: Step, passes: Sequence[int], counts: list[np.ndarray]) -> Iterator[np.ndarray]:
        for k, counted in zip(passes, counts, strict=True):
            yield one_pass.tables(step, counted, self.generator(2, k, step.column))

    def draw(self, passes: Sequence[int], sampler: TableSampler, cells: np.ndarray) -> None:
        """Make these passes side by side, and write pass k's fills to ``cells[k]``."""
        filled = [self.data.codes.copy() for _ in passes]
        noise = [self.generator(0, k) for k in passes]
        for j in self.visited(self.table):
            step, rows, donors = self.step(j), self.data.rows(j), self.donors(j)
            counts = [one_pass.current_counts(step, self.data, codes) for codes in filled]
            for i, tables in enumerate(sampler(step, passes, counts)):
                shares = one_pass.posterior(
                    step.factors, one_pass.log_tables(tables, counts[i]), filled[i], rows
                )
                bins = filled[i][j, rows] = donors.quantile(shares, noise[i].random(len(rows)))[0]
                levelled = self.bins[j].levelled
                cells[passes[i], self.table.span(j)] = bins if levelled else donors.bootstrap(bins, noise[i])

    def point(self) -> CellSummary:
        """The deterministic pass, with the distribution behind each of its fills."""

        def logs(j: int, codes: np.ndarray) -> np.ndarray:
            step = self.step(j, point=True)
            counts = one_pass.current_counts(step, self.data, codes)
            return one_pass.log_tables(one_pass.tables(step, counts), counts)

        return self._summarise(self.table, self.data.codes.copy(), logs)

    def point_codes(self, summary: CellSummary, columns: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Each of these columns, with the binned table as the deterministic pass met it."""
        return self._replay(np.full(self.table.n_cells, np.nan) if self.mean_fill else summary.mean, columns)

    def drawn_tables(
        self, posterior: Posterior, k: int, columns: Iterable[int]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each of these columns, with its tables and counts in pass k."""
        for j, codes in self._replay(posterior.table_cells(k), columns):
            counts = one_pass.current_counts(self.step(j), self.data, codes)
            if f"tables_{j}" in posterior.parameters:  # PyMC's draws cannot be made again
                yield j, posterior.table_parameters(f"tables_{j}")[k], counts
            else:
                yield j, next(self.conjugate(self.step(j), [k], [counts])), counts

    def fill_new(self, posterior: Posterior, rows: Table, run: Run) -> tuple[np.ndarray, CellSummary]:
        """Replay every pass on new rows: (their cells, [table, cell]; their summary)."""
        visited, binned = self.visited(rows), self.codes(rows)
        gaps = {j: rows.gap_rows[j].astype(np.uint32) for j in visited}
        noise = {j: run.generator(0, j) for j in visited}
        cells = np.empty((len(posterior.chosen), rows.n_cells))
        for k, drawn in enumerate(cells):
            logs, codes = self._logs(posterior, k, visited), binned.copy()
            for j in visited:
                shares = one_pass.posterior(self.step(j).factors, logs[j], codes, gaps[j])
                uniforms = noise[j].random(1 if run.common_noise else len(gaps[j]))
                codes[j, gaps[j]], drawn[rows.span(j)] = self.donors(j).quantile(shares, uniforms)
        logs = self._logs(posterior, -1, visited)
        return cells, self._summarise(rows, binned, lambda j, _: logs[j])

    def _summarise(
        self, table: Table, codes: np.ndarray, logs: Callable[[int, np.ndarray], np.ndarray]
    ) -> CellSummary:
        summary = CellSummary(*np.full((len(CellSummary._fields), table.n_cells), np.nan))
        for j in self.visited(table):
            span, rows, donors = table.span(j), table.gap_rows[j].astype(np.uint32), self.donors(j)
            shares = one_pass.posterior(self.step(j, point=True).factors, logs(j, codes), codes, rows)
            best = one_pass.likeliest(shares)
            summary.mean[span], summary.sd[span] = donors.moments(shares)
            summary.lower[span], summary.upper[span] = (donors.quantile(shares, p)[1] for p in (0.025, 0.975))
            if self.bins[j].levelled:
                summary.mode[span], summary.probability[span] = best, shares.max(axis=0)
            if not self.mean_fill:  # a mean is taken over the other gaps, so no guess stands in for them
                summary.mean[span], codes[j, rows] = donors.medians[best], best
        return summary

    def _replay(self, cells: np.ndarray, columns: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        codes, wanted = self.data.codes.copy(), set(columns)
        for j in self.order:
            if j in wanted:
                yield j, codes
            codes[j, self.data.rows(j)] = self.bins[j].code(cells[self.table.span(j)])

    def _logs(self, posterior: Posterior, k: int, columns: list[int]) -> dict[int, np.ndarray]:
        """The log tables of pass k, or of the deterministic pass for k = -1."""
        logs = {j: self._kept[k, j] for j in columns if (k, j) in self._kept}
        if absent := [j for j in columns if j not in logs]:
            found = self._mean_tables(posterior, absent) if k < 0 else self.drawn_tables(posterior, k, absent)
            room = _KEPT_BYTES / (len(posterior.chosen) + 1) / len(self.order)
            for j, tables, counts in found:
                logs[j] = one_pass.log_tables(tables, counts)
                if logs[j].nbytes <= room:
                    self._kept[k, j] = logs[j]
        return logs

    def _mean_tables(
        self, posterior: Posterior, columns: list[int]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for j, codes in self.point_codes(posterior.summary, columns):
            step = self.step(j, point=True)
            counts = one_pass.current_counts(step, self.data, codes)
            yield j, one_pass.tables(step, counts), counts
