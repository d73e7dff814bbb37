"""The exact sampler of BIIG and WBIIG: one pass over the binned columns for each table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesimpute.models.biig import count_tables
from bayesimpute.models.biig.bin_values import Donors
from bayesimpute.models.biig.count_tables import Binned, bin_codes
from bayesimpute.models.biig.step import Step, likeliest, log_tables, plan_step
from bayesimpute.numerics.binning import Bins
from bayesimpute.ordering import target_field
from bayesimpute.sampling.posterior import CellSummary, Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

if TYPE_CHECKING:
    from bayesimpute.models.biig.model import BIIG

_KEPT_BYTES = 200e6  # of tables rebuilt for new rows
LogTables = dict[int, np.ndarray]  # by column
# Given a step, the numbers of some passes and their counts: each pass's draw of the step's tables.
TableSampler = Callable[[Step, Sequence[int], list[np.ndarray]], Iterable[np.ndarray]]


class SinglePass:
    """A table's bins and order, and each column's step.

    A step's tables are not stored, for there are m times columns squared of them. Pass k draws those of
    column j from a random stream of their own, so they can be drawn again from the seed and the filled cells.
    """

    def __init__(self, model: "BIIG", table: Table, bins: list[Bins], order: list[int], seed: int) -> None:
        self.model, self.table, self.bins, self.order = model, table, bins, order
        self.target, self.data = target_field(table, model.target), Binned.of(bins, table.values)
        self.generator = Run(1, seed).generator
        self._steps: dict[tuple[int, bool], Step] = {}
        self._donors: dict[int, Donors] = {}
        self._kept: dict[tuple[int, int], np.ndarray] = {}

    def visited(self, table: Table) -> list[int]:
        return [j for j in self.order if len(table.gap_rows[j])]

    def donors(self, j: int) -> Donors:
        if j not in self._donors:
            self._donors[j] = Donors.of(self.table.values[j], self.bins[j].cuts)
        return self._donors[j]

    def step(self, j: int, point: bool = False) -> Step:
        """Column j's model: for the draws or, without the label unless asked, for the point fill."""
        blind = point and not self.model.label_in_point and self.target not in (None, j)
        if (j, blind) not in self._steps:
            chosen = self.table.fields[j].spec.predictors
            allowed = np.array([chosen is None or name in chosen for name in self.table.names])
            allowed[j] = False
            if blind:
                allowed[self.target] = False
            settings = self.model.dependence == "tree", self.model.smoothing
            self._steps[j, blind] = plan_step(self.data, j, np.flatnonzero(allowed), *settings)
        return self._steps[j, blind]

    def labels(self, j: int) -> tuple[list[str], list[str]]:
        """The names of the entries of column j's step, and of its own bins."""
        names, entries = self.table.names, ["marginal"]
        for child, _, parent, _ in self.step(j).factors:
            given = [f"[{names[parent]}: {name}] " for name in self._bin_names(parent)] if parent >= 0 else []
            own = [f"{names[child]} = {name}" for name in self._bin_names(child)]
            entries += [condition + entry for condition in ["", *given] for entry in own]
        return entries, [f"{names[j]} = {name}" for name in self._bin_names(j)]

    def notes(self) -> Iterator[Note]:
        """The order of the pass, each numeric column's bins, and the size of each tree."""
        for place, j in enumerate(self.visited(self.table), 1):
            name, size = self.table.names[j], self.bins[j].size
            binned = "" if self.bins[j].levelled else f", in {size} bins"
            if size == 1:
                binned = ", in one bin, so without regard to the other columns"
            yield Note(name, "visited", f"filled at step {place} of the pass{binned}")
            if self.model.dependence == "tree" and (edges := np.sum(self.step(j).factors[:, 2] >= 0)):
                yield Note(name, "equation", f"{edges} of its predictors may depend on another")
        for name, bins, gaps in zip(self.table.names, self.bins, self.table.gap_rows, strict=True):
            if not bins.levelled and not len(gaps):
                yield Note(name, "equation", f"predicts from {bins.size} bin{'s' * (bins.size > 1)}")

    def conjugate(self, step: Step, passes: Sequence[int], counts: list[np.ndarray]) -> Iterator[np.ndarray]:
        for k, counted in zip(passes, counts, strict=True):
            yield step.tables(counted, self.generator(2, k, step.column))

    def draw(self, passes: Sequence[int], sampler: TableSampler, cells: np.ndarray) -> None:
        """Make these passes side by side, and write pass k's fills to ``cells[k]``."""
        filled = [self.data.codes.copy() for _ in passes]
        noise = [self.generator(0, k) for k in passes]
        for j in self.visited(self.table):
            step, rows, donors = self.step(j), self.data.rows(j), self.donors(j)
            counts = [step.current_counts(codes) for codes in filled]
            for i, tables in enumerate(sampler(step, passes, counts)):
                shares = count_tables.posterior(step.factors, log_tables(tables, counts[i]), filled[i], rows)
                bins = filled[i][j, rows] = donors.quantile(shares, noise[i].random(len(rows)))[0]
                levelled = self.bins[j].levelled
                cells[passes[i], self.table.span(j)] = bins if levelled else donors.bootstrap(bins, noise[i])

    def point(self) -> CellSummary:
        """The deterministic pass, with the distribution behind each of its fills."""
        return self._summarise(self.table, self.data.codes.copy())

    def point_codes(self, summary: CellSummary, columns: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Each of these columns, with the binned table as the deterministic pass met it."""
        cells = np.full(self.table.n_cells, np.nan) if self.model.fill == "mean" else summary.mean
        return self._replay(cells, columns)

    def drawn_tables(
        self, posterior: Posterior, k: int, columns: Iterable[int]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each of these columns, with its tables and counts in pass k."""
        for j, codes in self._replay(posterior.table_cells(k), columns):
            counts = self.step(j).current_counts(codes)
            if f"tables_{j}" in posterior.parameters:  # PyMC's draws cannot be made again
                yield j, posterior.table_parameters(f"tables_{j}")[k], counts
            else:
                yield j, next(self.conjugate(self.step(j), [k], [counts])), counts

    def fill_new(self, posterior: Posterior, rows: Table, run: Run) -> tuple[np.ndarray, CellSummary]:
        """Replay every pass on new rows: (their cells, [table, cell]; their summary)."""
        visited, binned = self.visited(rows), bin_codes(self.bins, rows.values)
        gaps = {j: rows.gap_rows[j].astype(np.uint32) for j in visited}
        noise = {j: run.generator(0, j) for j in visited}
        cells = np.empty((len(posterior.chosen), rows.n_cells))
        for k, drawn in enumerate(cells):
            logs, codes = self._logs(posterior, k, visited), binned.copy()
            for j in visited:
                shares = count_tables.posterior(self.step(j).factors, logs[j], codes, gaps[j])
                uniforms = noise[j].random(1 if run.common_noise else len(gaps[j]))
                codes[j, gaps[j]], drawn[rows.span(j)] = self.donors(j).quantile(shares, uniforms)
        return cells, self._summarise(rows, binned, self._logs(posterior, -1, visited))

    def _summarise(self, table: Table, codes: np.ndarray, known: LogTables | None = None) -> CellSummary:
        """Fill `codes` by each step's log tables: those `known` from the fit, or else counted from it."""
        summary = CellSummary(*np.full((len(CellSummary._fields), table.n_cells), np.nan))
        for j in self.visited(table):
            span, rows, donors = table.span(j), table.gap_rows[j].astype(np.uint32), self.donors(j)
            step = self.step(j, point=True)
            logs = step.mean_logs(codes) if known is None else known[j]
            shares = count_tables.posterior(step.factors, logs, codes, rows)
            best = likeliest(shares)
            summary.mean[span], summary.sd[span] = donors.moments(shares)
            summary.lower[span], summary.upper[span] = (donors.quantile(shares, p)[1] for p in (0.025, 0.975))
            if self.bins[j].levelled:
                summary.mode[span], summary.probability[span] = best, shares.max(axis=0)
            if self.model.fill != "mean":  # a mean is taken over the other gaps, with no guess at them
                summary.mean[span], codes[j, rows] = donors.medians[best], best
        return summary

    def _replay(self, cells: np.ndarray, columns: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
        codes, wanted = self.data.codes.copy(), set(columns)
        for j in self.order:
            if j in wanted:
                yield j, codes
            codes[j, self.data.rows(j)] = self.bins[j].code(cells[self.table.span(j)])

    def _logs(self, posterior: Posterior, k: int, columns: list[int]) -> LogTables:
        """The log tables of pass k, or of the deterministic pass for k = -1."""
        logs = {j: self._kept[k, j] for j in columns if (k, j) in self._kept}
        if not (absent := [j for j in columns if j not in logs]):
            return logs
        if k < 0:
            for j, codes in self.point_codes(posterior.summary, absent):
                logs[j] = self.step(j, point=True).mean_logs(codes)
        else:
            for j, tables, counts in self.drawn_tables(posterior, k, absent):
                logs[j] = log_tables(tables, counts)
        room = _KEPT_BYTES / (len(posterior.chosen) + 1) / len(self.order)
        self._kept |= {(k, j): logs[j] for j in absent if logs[j].nbytes <= room}
        return logs

    def _bin_names(self, j: int) -> list[str]:
        field = self.table.fields[j]
        if field.levels is not None:
            return [str(level) for level in field.levels]
        values, edges, *_ = self.donors(j)
        ends = zip(field.decode(values[edges[:-1]]), field.decode(values[edges[1:] - 1]), strict=True)
        style = ".10g" if field.units.family == "number" else ""
        return [f"{a:{style}}" if a == b else f"{a:{style}} to {b:{style}}" for a, b in ends]
