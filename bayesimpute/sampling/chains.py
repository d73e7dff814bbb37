"""Run any model's chains side by side, for as long as convergence takes."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from tqdm import tqdm

from bayesimpute.sampling.convergence import quick, unsettled
from bayesimpute.sampling.posterior import Posterior, cell_precision, column_edges, spaced, summarise
from bayesimpute.sampling.progress import progress_bar
from bayesimpute.sampling.recording import summarise_columns
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

UNSETTLED = "did not settle"
_INTERVAL_BYTES = 400e6  # for the draws behind the cells' intervals
_INTERVAL_DRAWS = (40, 400)  # a 95% interval needs 39
_LONGEST_REST = 4


class Chain(Protocol):
    """One Markov chain. It must survive pickling, so none of its arrays may be a view of another.

    A chain that also has a method ``rest(fields, every)`` is told, when it must run longer, which fields
    have settled and need a visit only every so many sweeps.
    """

    cells: np.ndarray  # the current draw of every cell, coded, float64
    expected: np.ndarray  # the conditional means and level shares behind that draw; see `Table.slots`

    def sweep(self) -> None:
        """Update every parameter and cell once."""

    def snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        """Copies of the current parameters, and the sampler's statistics."""


@dataclass(frozen=True)
class Schedule:
    """A model's chain lengths, and when its chains gain from threads."""

    warmup: int  # sweeps discarded by each chain
    sweeps: int  # retained over all chains, before convergence is first checked
    max_sweeps: int  # a chain's length doubles while it stays within this
    snapshot_bytes: float = 0  # parameters are kept at every sweep that fits in this, and at every table
    # A table with fewer cells gets one thread by default: handing over the GIL would outlast its kernels.
    threaded_cells: int = 0

    @classmethod
    def of_joint(cls, warmup: int, sweeps: int, max_sweeps: int, run: Run) -> "Schedule":
        """A joint model's. A run that is capped gets a warm-up to match."""
        warmup = min(warmup, 2 * (run.max_sweeps or warmup))
        return cls(warmup, sweeps, max_sweeps, snapshot_bytes=16e6, threaded_cells=3000)


class _Snapshot(NamedTuple):
    cells: np.ndarray
    parameters: dict[str, np.ndarray]
    statistics: dict[str, float]


class _Recorder:
    """A chain and what is kept of it. Doubling its length halves the rate at which draws are kept."""

    def __init__(self, start: Callable[[np.random.Generator], Chain], table: Table, run: Run, c: int) -> None:
        self.start, self.rng, self.edges = start, run.generator(0, c), column_edges(table)
        self.precision = cell_precision(table, run.m)
        self.chain: Chain | None = None
        self.trace: list[np.ndarray] = []
        self.expected = np.zeros(table.slots[-1], self.precision)
        self.draws: list[np.ndarray] = []
        self.snapshots: list[_Snapshot] = []
        self.draw_stride = self.snapshot_stride = 1
        self.done = 0

    def advance(
        self, schedule: Schedule, length: int, thin: int, chains: int, stop: threading.Event | None = None
    ) -> "_Recorder":
        """Sweep until `length` sweeps are retained, with a table every `thin`."""
        if self.chain is None:
            self.chain = self.start(self.rng)
            self._choose_strides(self.chain, schedule, length, thin, chains)
        else:
            self.draws, self.draw_stride = self.draws[1::2], 2 * self.draw_stride
            self.snapshots, self.snapshot_stride = self.snapshots[1::2], 2 * self.snapshot_stride
        while len(self.trace) < length and not (stop and stop.is_set()):
            self.chain.sweep()
            self.done += 1
            if self.done > schedule.warmup:
                self._record(self.chain)
        return self

    def _choose_strides(self, chain: Chain, schedule: Schedule, length: int, thin: int, chains: int) -> None:
        strides = [stride for stride in range(1, thin + 1) if thin % stride == 0]
        size = chain.cells.nbytes + sum(value.nbytes for value in chain.snapshot()[0].values())
        fitting = [s for s in strides if chains * length // s * size <= schedule.snapshot_bytes]
        self.snapshot_stride = min(fitting, default=thin)
        wanted = np.clip(_INTERVAL_BYTES / max(4 * len(chain.cells), 1), *_INTERVAL_DRAWS)
        self.draw_stride = max((s for s in strides if chains * length // s >= wanted), default=1)

    def _record(self, chain: Chain) -> None:
        self.trace.append(np.empty((len(self.edges) - 1, 2)))
        summarise_columns(chain.cells, self.edges, self.trace[-1])
        self.expected += chain.expected
        at = len(self.trace)
        if at % self.draw_stride == 0:
            self.draws.append(chain.cells.astype(np.float32))
        if at % self.snapshot_stride == 0:
            shared = self.precision is np.float32 and at % self.draw_stride == 0
            cells = self.draws[-1] if shared else chain.cells.astype(self.precision)
            self.snapshots.append(_Snapshot(cells, *chain.snapshot()))


def run_chains(
    start: Callable[[np.random.Generator], Chain], table: Table, run: Run, schedule: Schedule
) -> Posterior:
    """Sample until R-hat and ESS say that the m tables are converged and nearly independent.

    `start` makes a chain from its random stream. It is called on the chain's own thread, and must be
    picklable (a class or a `functools.partial`) to run on a cluster.
    """
    if run.n_jobs is None and table.values.size < schedule.threaded_cells:
        run = replace(run, n_jobs=1)
    each = -(-run.m // run.chains)
    thin = max(-(-schedule.sweeps // (each * run.chains)), 2)
    cap = run.max_sweeps or max(schedule.max_sweeps, 16 * each)
    thin = max(min(thin, cap // each), 1)
    recorders = [_Recorder(start, table, run, c) for c in range(run.chains)]
    resting, every = np.zeros(len(table.incomplete), bool), 1
    with progress_bar(0, run.progress) as bar:
        while True:
            bar.total = run.chains * (schedule.warmup + each * thin)
            recorders = _advance_all(recorders, (schedule, each * thin, thin, run.chains), run, bar)
            trace = np.array([recorder.trace for recorder in recorders])
            lagging = unsettled(trace, run.m)
            if not lagging.any() or 2 * each * thin > cap:
                break
            thin, every = 2 * thin, min(2 * every, _LONGEST_REST)
            resting = ~lagging & (resting | quick(trace))
            for recorder in recorders:
                if rest := getattr(recorder.chain, "rest", None):
                    rest(set(np.compress(resting, table.incomplete).tolist()), every)
    names = [table.names[j] for j, lags in zip(table.incomplete, lagging, strict=True) if lags]
    advice = f"{UNSETTLED} in {each * thin} sweeps a chain; see diagnostics(), and raise max_sweeps"
    return _collect(recorders, table, run.m, trace, tuple(Note(name, "unsettled", advice) for name in names))


def _advance_all(
    recorders: list[_Recorder], plan: tuple[Schedule, int, int, int], run: Run, bar: tqdm
) -> list[_Recorder]:
    if run.executor is not None:
        futures = [run.executor.submit(_Recorder.advance, recorder, *plan) for recorder in recorders]
        recorders = [future.result() for future in futures]
        bar.update(sum(recorder.done for recorder in recorders) - bar.n)
        return recorders
    # Even a single worker gets a thread, so that Ctrl-C never waits for a kernel to return.
    stop, pool = threading.Event(), ThreadPoolExecutor(worker_count(run.n_jobs))
    try:
        futures = [pool.submit(recorder.advance, *plan, stop) for recorder in recorders]
        while True:
            finished, running = wait(futures, timeout=0.1)
            for future in finished:
                future.result()
            bar.update(sum(recorder.done for recorder in recorders) - bar.n)
            if not running:
                return recorders
    finally:
        stop.set()
        pool.shutdown(wait=False, cancel_futures=True)


def worker_count(n_jobs: int | None) -> int:
    return (os.cpu_count() or 1) if n_jobs in (None, -1) else int(n_jobs or 1)


def _collect(
    recorders: list[_Recorder], table: Table, m: int, trace: np.ndarray, notes: tuple[Note, ...]
) -> Posterior:
    for recorder in recorders:
        recorder.chain = None
    expected = sum(recorder.expected for recorder in recorders) / (trace.shape[0] * trace.shape[1])
    summary = summarise(table, [draw for recorder in recorders for draw in recorder.draws], expected)
    for recorder in recorders:
        recorder.draws.clear()
    kept = [recorder.snapshots for recorder in recorders]
    parameters, statistics = (
        {
            name: np.array([[shot[part][name] for shot in chain] for chain in kept])
            for name in kept[0][0][part]
        }
        for part in (1, 2)
    )
    cells = np.empty((len(kept), len(kept[0]), table.n_cells), recorders[0].precision)
    for chain, rows in zip(kept, cells, strict=True):
        for row in rows:
            row[:] = chain.pop(0).cells  # freed one by one, so that they are never held twice
    chosen = spaced(len(cells), cells.shape[1], m)
    return Posterior(cells, chosen, summary, trace, parameters, statistics, notes=notes)
