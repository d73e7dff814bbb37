"""BIIG and WBIIG: one pass of naive Bayes over binned columns, in order of information gain."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from bayesimpute import ordering
from bayesimpute.models.base import SAVED_VALUES, Model, StaleState, require_shapes
from bayesimpute.models.biig.single_pass import Plan
from bayesimpute.models.biig.step import Step, current_counts
from bayesimpute.numerics.binning import Bins
from bayesimpute.sampling.chains import worker_count
from bayesimpute.sampling.posterior import CellSummary, Posterior, cell_precision, column_summaries, spaced
from bayesimpute.sampling.progress import progress_bar
from bayesimpute.sampling.run import Run, is_positive, is_whole
from bayesimpute.table import Column, Table
from bayesimpute.table.notes import Note
from bayesimpute.wording import describe_order

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_MOST_BINS, _NUTS_STEPS = 100, 200
_THREADED_WORK = 1e6  # cells times columns; below it, threads only wait for the GIL
_PLANS: WeakKeyDictionary[Posterior, Plan] = WeakKeyDictionary()  # for new rows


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
        positive = is_positive(self.smoothing)
        rules = {
            "bins": (is_whole(self.bins, 2, _MOST_BINS), f"from 2 to {_MOST_BINS}"),
            "significance": (is_positive(self.significance) and self.significance < 1, "in (0, 1)"),
            "smoothing": (positive or self.smoothing == "adaptive", "a positive number or 'adaptive'"),
            "dependence": (self.dependence in ("naive", "tree"), "'naive' or 'tree'"),
            "fill": (self.fill in ("median", "mean"), "'median' or 'mean'"),
        }
        for setting, (valid, wanted) in rules.items():
            if not valid:
                raise ValueError(f"{setting} must be {wanted}, not {getattr(self, setting)!r}.")

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        order = [note.column for note in posterior.notes if note.code == "visited"]
        learner = "tree-augmented naive Bayes" if self.dependence == "tree" else "naive Bayes"
        sentences = [
            f"We used {self.name.upper()}, which fills the variables one at a time by {learner}, treating "
            "earlier fills as data.",
            describe_order(order, self.name == "wbiig", self.target),
        ]
        if numeric := not all(field.levelled for field in table.fields):
            rule = (
                "at quantiles"
                if self.target is None
                else f"by ChiMerge (Kerber, 1992) at the {self.significance:g} level"
            )
            sentences.append(f"Numeric variables were cut into at most {self.bins} bins {rule}.")
        prior = (
            "weights chosen by marginal likelihood"
            if self.smoothing == "adaptive"
            else f"weight {self.smoothing:g}"
        )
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
        plan, models = self._plan(table, 0), {}
        for j, codes in plan.point_codes(plan.point(), table.incomplete):
            step = plan.step(j)
            counts = current_counts(step, plan.data, codes)
            models[table.names[j]] = step_model(step, counts, codes, *_labels(plan, step), table.gap_rows[j])
        return models

    def sample(self, table: Table, run: Run) -> Posterior:
        plan = self._plan(table, run.seed)
        cells = np.empty((run.m, table.n_cells), cell_precision(table, run.m))
        parameters: dict[str, np.ndarray] = {}
        notes: list[Note] = []
        with progress_bar(run.m, run.progress, "table") as bar:
            summary = plan.point()
            if run.sampler == "pymc":
                parameters, notes = _draw_by_pymc(plan, run, cells)
            elif table.n_cells:
                for j in table.incomplete:
                    plan.step(j)  # before the threads share it
                large = table.n_cells * len(table.fields) > _THREADED_WORK
                with ThreadPoolExecutor(worker_count(run.n_jobs) if large else 1) as pool:
                    for _ in pool.map(lambda k: plan.draw([k], plan.conjugate, cells), range(run.m)):
                        bar.update()
        fixed = {
            "order": np.array(plan.order, dtype=np.int64),
            "sizes": np.array([bins.size for bins in plan.bins], dtype=np.int64),
            "cuts": np.concatenate([np.empty(0), *(bins.cuts for bins in plan.bins)]),
            "seed": np.frombuffer(str(run.seed).encode(), np.uint8),  # as digits, for it may be of any size
        }
        return replace(
            _posterior(table, cells, summary),
            parameters=parameters,
            fixed=fixed,
            notes=(*_notes(plan), *notes),
        )

    def check_state(self, table: Table, posterior: Posterior, run: Run) -> None:
        fixed, n = posterior.fixed, len(table.fields)
        if sorted(fixed.get("order", ())) != list(range(n)) or "sizes" not in fixed:
            raise StaleState("The stored order or bins do not fit the table. Impute again.")
        cuts, digits = int(fixed["sizes"].sum()) - n, len(str(run.seed))
        require_shapes(fixed, {"order": (n,), "sizes": (n,), "cuts": (cuts,), "seed": (digits,)})
        plan, drawn = self._fitted_plan(table, posterior), table.incomplete if run.sampler == "pymc" else []
        shapes = {f"tables_{j}": (1, run.m, *map(len, _labels(plan, plan.step(j)))) for j in drawn}
        require_shapes(posterior.parameters, shapes)

    def saved_groups(self, table: Table, posterior: Posterior, run: Run) -> Mapping[str, "xr.Dataset | None"]:
        sizes = posterior.fixed["sizes"]
        large = run.m * sizes.sum() * sizes[table.incomplete].sum() > SAVED_VALUES
        return {"posterior": None} if large else self.inference_groups(table, posterior, run)

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        return _posterior(rows, *self._fitted_plan(fitted, posterior).fill_new(posterior, rows, run))

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        plan, m = self._fitted_plan(table, posterior), len(posterior.chosen)
        drawn: dict[int, list[np.ndarray]] = {j: [] for j in table.incomplete}
        for k in range(m):
            for j, tables, _ in plan.drawn_tables(posterior, k, table.incomplete):
                drawn[j].append(tables.ravel())
        if not drawn:
            return {}
        names = []
        for j in drawn:
            entries, bins = _labels(plan, plan.step(j))
            names += [f"P({e} | {b})" if i else f"P({b})" for i, e in enumerate(entries) for b in bins]
        tables = np.concatenate(list(drawn.values()), axis=1)[None]
        coords = {"chain": [0], "draw": np.arange(m), "entry": names}
        return {"posterior": xr.Dataset({"tables": (("chain", "draw", "entry"), tables)}, coords)}

    def working_bytes(self, table: Table, run: Run) -> float:
        levels = sum(field.n_levels or self.bins for field in table.fields)
        return 2.0 * table.values.nbytes + 8.0 * levels * sum(
            table.fields[j].n_levels or self.bins for j in table.incomplete
        )

    def _order(self, table: Table, bins: Sequence[Bins], target: int | None) -> list[int]:
        return ordering.rank(table, bins, target).order(weighted=False)

    def _plan(self, table: Table, seed: int) -> Plan:
        target = ordering.target_field(table, self.target)
        bins = ordering.field_bins(table, target, self.bins, self.significance)
        return self._assemble(table, bins, self._order(table, bins, target), seed)

    def _fitted_plan(self, table: Table, posterior: Posterior) -> Plan:
        if posterior not in _PLANS:
            fixed = posterior.fixed
            cuts = np.split(fixed["cuts"], np.cumsum(fixed["sizes"] - 1))
            bins = [Bins(points, field.levelled) for points, field in zip(cuts, table.fields, strict=False)]
            _PLANS[posterior] = self._assemble(
                table, bins, fixed["order"].tolist(), int(fixed["seed"].tobytes())
            )
        return _PLANS[posterior]

    def _assemble(self, table: Table, bins: Sequence[Bins], order: Sequence[int], seed: int) -> Plan:
        target, tree = ordering.target_field(table, self.target), self.dependence == "tree"
        return Plan(
            table, bins, order, target, seed, tree, self.smoothing, self.fill == "mean", self.label_in_point
        )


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


def _draw_by_pymc(plan: Plan, run: Run, cells: np.ndarray) -> tuple[dict[str, np.ndarray], list[Note]]:
    """One NUTS chain a step, over the tables of all passes at once. Its last draw serves them all."""
    from bayesimpute.models.biig.graph import tables_model
    from bayesimpute.sampling.pymc.route import sample_trace

    parameters, notes, one_chain = {}, [], replace(run, m=1, chains=1)

    def sampler(step: Step, passes: Sequence[int], counts: list[np.ndarray]) -> np.ndarray:
        graph = tables_model(step, np.array(counts), *_labels(plan, step))
        tables = np.ones((len(passes), *counts[0].shape))
        if graph.free_RVs:
            trace = sample_trace(
                graph, one_chain, draws=_NUTS_STEPS, stream=step.column, var_names=["tables"]
            )
            tables = trace["posterior"]["tables"].to_numpy()[0, -1]
            if divergent := int(trace["sample_stats"]["diverging"].sum()):
                notes.append(
                    Note(plan.table.names[step.column], "diverged", f"{divergent} draws of NUTS diverged")
                )
        parameters[f"tables_{step.column}"] = tables[None]
        return tables

    plan.draw(range(run.m), sampler, cells)
    return parameters, notes


def _bin_names(plan: Plan, j: int) -> list[str]:
    field = plan.table.fields[j]
    if field.levels is not None:
        return [str(level) for level in field.levels]
    donors = plan.donors(j)
    low, high = (field.decode(donors.values[at]) for at in (donors.edges[:-1], donors.edges[1:] - 1))
    style = ".10g" if field.units.family == "number" else ""
    return [
        f"{a:{style}}" if a == b else f"{a:{style}} to {b:{style}}" for a, b in zip(low, high, strict=True)
    ]


def _labels(plan: Plan, step: Step) -> tuple[list[str], list[str]]:
    """The names of a step's entries, and of its response's bins."""
    names, entries = plan.table.names, ["marginal"]
    for child, _, parent, _ in step.factors:
        conditions = (
            [f"[{names[parent]}: {name}] " for name in _bin_names(plan, parent)] if parent >= 0 else []
        )
        entries += [
            f"{c}{names[child]} = {name}" for c in ["", *conditions] for name in _bin_names(plan, child)
        ]
    return entries, [f"{names[step.column]} = {name}" for name in _bin_names(plan, step.column)]


def _notes(plan: Plan) -> tuple[Note, ...]:
    notes = []
    for place, j in enumerate(plan.visited(plan.table), 1):
        size = plan.bins[j].size
        binned = "" if plan.bins[j].levelled else f", in {size} bins"
        if size == 1:
            binned = ", in one bin, so without regard to the other columns"
        notes.append(Note(plan.table.names[j], "visited", f"filled at step {place} of the pass{binned}"))
    return tuple(notes)
