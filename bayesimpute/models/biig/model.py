"""BIIG and WBIIG: one pass of naive Bayes over binned columns, in order of information gain."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from bayesimpute import ordering
from bayesimpute.models.base import SAVED_VALUES, Model, StaleState, require_shapes
from bayesimpute.models.biig.single_pass import SinglePass
from bayesimpute.models.biig.step import Step
from bayesimpute.numerics.binning import Bins
from bayesimpute.sampling.chains import worker_count
from bayesimpute.sampling.posterior import (
    CellSummary,
    Posterior,
    as_dataset,
    cell_precision,
    column_summaries,
    spaced,
)
from bayesimpute.sampling.progress import progress_bar
from bayesimpute.sampling.run import Run, is_positive, require, require_choice, require_whole
from bayesimpute.table import Column, Table
from bayesimpute.table.notes import Note
from bayesimpute.wording import describe_order

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_MOST_BINS, _NUTS_DRAWS, _NUTS_TUNE = 100, 200, 500
_THREADED_WORK = 1e6  # cells times columns; below it, threads only wait for the GIL
_FITTED: WeakKeyDictionary[Posterior, SinglePass] = WeakKeyDictionary()  # for new rows


@dataclass
class BIIG(Model):
    """Naive Bayes imputation, a column at a time in order of information gain (Liu Peng and others).

    Numeric columns are cut into bins. For column t, with ``N`` counting the rows where t is observed,

        P(t = v | x) ∝ P(t = v) Π_k P(x_k | t = v),    P(x_k = u | t = v) = (N_vku + α) / (N_vk + α V_k)

    over the available predictors. Filled cells count as data for later columns. ``point()`` is the published
    fill: the likeliest bin's median, without the label. Each of the m tables is a pass that draws the
    probabilities from their Dirichlet posterior, then a bin, then an observed value in it, given the label.
    Binning and independence make those draws approximate: prefer the default model for inference.

    Parameters
    ----------
    target : column name, optional
        The class label, which sets the ChiMerge bins and the order. Without it, bins are quantiles.
    bins : int
        The most bins in a numeric column.
    significance : float
        ChiMerge's level.
    smoothing : float or "adaptive"
        The α above; 1 is Laplace's correction. "adaptive" shrinks each table towards independence from t,
        as far as its marginal likelihood favours, which mutes irrelevant predictors.
    dependence : {"naive", "tree"}
        "tree" lets each predictor depend on one other (Friedman, Geiger and Goldszmidt, 1997).
    fill : {"median", "mean"}
        What ``point()`` gives. "mean" is the posterior mean given the row's observed cells alone.
    label_in_point : bool
        Let ``point()`` use the label. That writes it into the features, and flatters a classifier.
    """

    name: ClassVar[str] = "biig"
    supports: ClassVar[frozenset[str]] = frozenset({"predictors"})

    target: Hashable | None = None
    bins: int = ordering.BINS
    significance: float = ordering.ALPHA
    smoothing: float | str = 1.0
    dependence: str = "naive"
    fill: str = "median"
    label_in_point: bool = False

    def __post_init__(self) -> None:
        require_whole("bins", self.bins, 2, _MOST_BINS)
        level, smoothing = self.significance, self.smoothing
        require("significance", level, is_positive(level) and level < 1, "in (0, 1)")
        if smoothing != "adaptive":
            require("smoothing", smoothing, is_positive(smoothing), "a positive number or 'adaptive'")
        require_choice("dependence", self.dependence, "naive", "tree")
        require_choice("fill", self.fill, "median", "mean")

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        order = [note.column for note in posterior.notes if note.code == "visited"]
        learner = "tree-augmented naive Bayes" if self.dependence == "tree" else "naive Bayes"
        sentences = [
            f"We used {self.name.upper()}, which fills the variables one at a time by {learner}, treating "
            "earlier fills as data.",
            describe_order(order, self.name == "wbiig", self.target),
        ]
        if numeric := not all(field.levelled for field in table.fields):
            merged = f"by ChiMerge (Kerber, 1992) at the {self.significance:g} level"
            rule = "at quantiles" if self.target is None else merged
            sentences.append(f"Numeric variables were cut into at most {self.bins} bins {rule}.")
        adaptive = self.smoothing == "adaptive"
        prior = "weights chosen by marginal likelihood" if adaptive else f"weight {self.smoothing:g}"
        sentences.append(
            "Each data set came from an independent pass that drew the probabilities from their Dirichlet "
            f"posterior (prior {prior}){' in PyMC' * (run.sampler == 'pymc')}, and then the missing values"
            f"{' (for numbers, a bin and then an observed value in it)' * numeric}."
        )
        return [*sentences, "A single pass of this kind gives only approximate posterior draws."]

    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> dict[Hashable, "pm.Model"]:
        """Each incomplete column's step, in the order of the pass, with its gaps' bins latent as ``missing``.

        Earlier columns stand as the deterministic pass filled them.
        """
        from bayesimpute.models.biig.graph import step_model

        table = Table.from_frame(data, columns)
        self.check(table, Run(1, 0))
        one_pass = self._prepare(table, 0)
        met = one_pass.point_codes(one_pass.point(), table.incomplete)
        return {table.names[j]: step_model(one_pass.step(j), codes, *one_pass.labels(j)) for j, codes in met}

    def sample(self, table: Table, run: Run) -> Posterior:
        one_pass = self._prepare(table, run.seed)
        cells = np.empty((run.m, table.n_cells), cell_precision(table, run.m))
        parameters: dict[str, np.ndarray] = {}
        notes: list[Note] = []
        with progress_bar(run.m, run.progress, "table") as bar:
            summary = one_pass.point()
            if run.sampler == "pymc":
                parameters, notes = _draw_by_pymc(one_pass, run, cells)
            elif table.n_cells:
                for j in table.incomplete:
                    one_pass.step(j)  # before the threads share it
                large = table.n_cells * len(table.fields) > _THREADED_WORK
                with ThreadPoolExecutor(worker_count(run.n_jobs) if large else 1) as pool:
                    for _ in pool.map(lambda k: one_pass.draw([k], one_pass.conjugate, cells), range(run.m)):
                        bar.update()
        fixed = {
            "order": np.array(one_pass.order, dtype=np.int64),
            "sizes": np.array([bins.size for bins in one_pass.bins], dtype=np.int64),
            "cuts": np.concatenate([np.empty(0), *(bins.cuts for bins in one_pass.bins)]),
            "seed": np.frombuffer(str(run.seed).encode(), np.uint8),  # as digits, for it may be of any size
        }
        posterior = _posterior(table, cells, summary)
        return replace(posterior, parameters=parameters, fixed=fixed, notes=(*one_pass.notes(), *notes))

    def check_state(self, table: Table, posterior: Posterior, run: Run) -> None:
        fixed, n = posterior.fixed, len(table.fields)
        if sorted(fixed.get("order", ())) != list(range(n)) or "sizes" not in fixed:
            raise StaleState("The stored order or bins do not fit the table. Impute again.")
        cuts, digits = int(fixed["sizes"].sum()) - n, len(str(run.seed))
        require_shapes(fixed, {"order": (n,), "sizes": (n,), "cuts": (cuts,), "seed": (digits,)})
        one_pass, drawn = self._fitted(table, posterior), table.incomplete if run.sampler == "pymc" else []
        shapes = {f"tables_{j}": (1, run.m, *map(len, one_pass.labels(j))) for j in drawn}
        require_shapes(posterior.parameters, shapes)

    def saved_groups(self, table: Table, posterior: Posterior, run: Run) -> Mapping[str, "xr.Dataset | None"]:
        sizes = posterior.fixed["sizes"]
        large = run.m * sizes.sum() * sizes[table.incomplete].sum() > SAVED_VALUES
        return {"posterior": None} if large else self.inference_groups(table, posterior, run)

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        return _posterior(rows, *self._fitted(fitted, posterior).fill_new(posterior, rows, run))

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        if not table.incomplete:
            return {}
        one_pass, names, rows = self._fitted(table, posterior), [], []
        for entries, bins in map(one_pass.labels, table.incomplete):
            names += [f"P({e} | {b})" if i else f"P({b})" for i, e in enumerate(entries) for b in bins]
        for k in range(len(posterior.chosen)):
            drawn = {j: tables for j, tables, _ in one_pass.drawn_tables(posterior, k, table.incomplete)}
            rows.append(np.concatenate([drawn[j] for j in table.incomplete], axis=None))
        draws = {"tables": np.array([rows])}
        return {"posterior": as_dataset(draws, {"tables": ["entry"]}, {"entry": names})}

    def working_bytes(self, table: Table, run: Run) -> float:
        levels = np.array([field.n_levels or self.bins for field in table.fields])
        return 2.0 * table.values.nbytes + 8.0 * levels.sum() * levels[table.incomplete].sum()

    def _order(self, table: Table, bins: Sequence[Bins], target: int | None) -> list[int]:
        return ordering.rank(table, bins, target).order(weighted=False)

    def _prepare(self, table: Table, seed: int) -> SinglePass:
        target = ordering.target_field(table, self.target)
        bins = ordering.field_bins(table, target, self.bins, self.significance)
        return SinglePass(self, table, bins, self._order(table, bins, target), seed)

    def _fitted(self, table: Table, posterior: Posterior) -> SinglePass:
        if posterior not in _FITTED:
            fixed = posterior.fixed
            cuts = np.split(fixed["cuts"], np.cumsum(fixed["sizes"] - 1))
            bins = [Bins(points, field.levelled) for points, field in zip(cuts, table.fields, strict=False)]
            order, seed = fixed["order"].tolist(), int(fixed["seed"].tobytes())
            _FITTED[posterior] = SinglePass(self, table, bins, order, seed)
        return _FITTED[posterior]


@dataclass
class WBIIG(BIIG):
    """`BIIG` with the columns in order of gain times entropy weight (Xu Xianan and Zhang Hong).

    The weights set the order only; see `rank_columns`. It takes `BIIG`'s settings, and one more.

    Parameters
    ----------
    negative : sequence of column names
        Columns whose entropy weight is measured down from the maximum, not up from the minimum.
    """

    name: ClassVar[str] = "wbiig"

    negative: Sequence[Hashable] = ()

    def _order(self, table: Table, bins: Sequence[Bins], target: int | None) -> list[int]:
        names = [self.negative] if isinstance(self.negative, str) else self.negative
        return ordering.rank(table, bins, target, dict.fromkeys(names, "negative")).order(weighted=True)


def _posterior(table: Table, cells: np.ndarray, summary: CellSummary) -> Posterior:
    # The passes are independent, so the trace is m chains of one draw, with nothing to converge.
    trace = column_summaries(table, cells)[:, None]
    return Posterior(cells[None], spaced(1, len(cells), len(cells)), summary, trace)


def _draw_by_pymc(one_pass: SinglePass, run: Run, cells: np.ndarray) -> tuple[dict, list[Note]]:
    """One NUTS chain a step, over the tables of all passes at once. Its last draw serves them all."""
    from bayesimpute.models.biig.graph import tables_model
    from bayesimpute.sampling.pymc.route import sample_trace

    parameters, notes, one_chain = {}, [], replace(run, m=1, chains=1)

    def sampler(step: Step, _: Sequence[int], counts: list[np.ndarray]) -> np.ndarray:
        graph = tables_model(step, np.array(counts), *one_pass.labels(step.column))
        tables = np.ones(np.shape(counts))
        if graph.free_RVs:
            trace = sample_trace(graph, one_chain, _NUTS_DRAWS, _NUTS_TUNE, step.column, var_names=["tables"])
            tables = trace["posterior"]["tables"].to_numpy()[0, -1]
            if divergent := int(trace["sample_stats"]["diverging"].sum()):
                name = one_pass.table.names[step.column]
                notes.append(Note(name, "diverged", f"{divergent} draws of NUTS diverged"))
        parameters[f"tables_{step.column}"] = tables[None]
        return tables

    one_pass.draw(range(run.m), sampler, cells)
    return parameters, notes
