"""Chained equations: each column regressed on all the others."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesimpute.models.base import Model
from bayesimpute.models.chained import archive, links
from bayesimpute.models.chained.chain import unpack
from bayesimpute.models.chained.equations import Priors
from bayesimpute.models.chained.labels import named_parameters
from bayesimpute.models.chained.new_rows import Filler
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.recipes import MOST_TERMS
from bayesimpute.models.chained.ruled import equation_of
from bayesimpute.models.chained.structured import obey_rules
from bayesimpute.sampling.chains import Schedule, run_chains
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import Run, is_positive, is_whole
from bayesimpute.table import Column, Table

if TYPE_CHECKING:
    import xarray as xr

SCHEDULE = Schedule(warmup=20, sweeps=120, max_sweeps=500, snapshot_bytes=2e6, threaded_cells=100_000)
# Without trees each sweep redraws whole equations, so chains arrive sooner, and kernel calls are shorter.
LINEAR_SCHEDULE = replace(SCHEDULE, warmup=6, threaded_cells=1_000_000)
_FILLERS: WeakKeyDictionary[Posterior, Filler] = WeakKeyDictionary()


@dataclass
class ChainedEquations(Model):
    """Each incomplete column given all the others: a sparse regression plus soft Bayesian trees.

    Numbers get normal noise on a learned monotone scale, with point masses where values pile up;
    ordered and binary columns a cumulative logit; unordered ones a multinomial logit. Columns are visited
    in WBIIG order. As in all chained equations (van Buuren, 2007), the conditionals need not belong to one
    joint distribution. Priors are stated for standardised columns, and are 2.5 times wider on log-odds.

    Parameters
    ----------
    trees : int
        Trees in each equation. 0 gives generalised linear equations, ``model="linear"``.
    slab : float
        The standard deviation of the normal prior that bounds every coefficient.
    sparsity : float
        The scale of the horseshoe's global half-Cauchy prior. Smaller values expect fewer effects.
    tree_scale : float
        The half-normal scale of the trees' total contribution.
    """

    name = "chained"
    supports = links.SUPPORTED

    trees: int = 60
    slab: float = 2.0
    sparsity: float = 0.3
    tree_scale: float = 1.0

    def __post_init__(self) -> None:
        if not is_whole(self.trees, 0, 2000):
            raise ValueError(f"trees must be a whole number from 0 to 2,000, not {self.trees!r}.")
        for name in ("slab", "sparsity", "tree_scale"):
            if not is_positive(value := getattr(self, name)):
                raise ValueError(f"{name} must be a positive number, not {value!r}.")

    @property
    def priors(self) -> Priors:
        return Priors(self.trees, self.slab, self.sparsity, self.tree_scale)

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        from types import SimpleNamespace

        from bayesimpute.models.chained.description import describe

        return describe(SimpleNamespace(table=table, posterior=posterior, run=run), self)

    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> Any:
        """A PyMC model for each incomplete column, with its gaps latent and the other gaps roughly filled."""
        from bayesimpute.models.chained.pymc_links import build

        return build(Plan.of(Table.from_frame(data, columns), self.priors))

    def sample(self, table: Table, run: Run) -> Posterior:
        schedule = SCHEDULE if self.trees else LINEAR_SCHEDULE
        if run.analysis or run.sampler == "pymc":
            schedule = replace(schedule, warmup=SCHEDULE.warmup)
        with _blas().limit(limits=1):
            plan = Plan.of(table, self.priors)
            posterior = run_chains(links.chain_starter(plan, run), table, run, schedule)
        obey_rules(plan.structure.reader, posterior.summary)
        notes = (*links.plan_notes(plan), *posterior.notes)
        return replace(posterior, fixed=archive.archive(plan), notes=notes)

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        with _blas().limit(limits=1):
            return self.filler(fitted, posterior, run).fill(rows, run)

    def filler(self, fitted: Table, posterior: Posterior, run: Run) -> Filler:
        """The fitted links of each table, rebuilt once."""
        if posterior not in _FILLERS:
            plan = archive.restore(fitted, self.priors, posterior.fixed)
            fit = replace(run, seed=0)
            _FILLERS[posterior] = Filler(plan, links.link_maker(plan, fit), posterior, fit)
        return _FILLERS[posterior]

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        import xarray as xr

        filler, packed = self.filler(table, posterior, run), posterior.parameters["links"]
        made = [filler.make_link(filler.plan, j) for j in filler.plan.order if len(table.gap_rows[j])]
        equations = [equation for link in made if (equation := equation_of(link))]
        labels: dict[str, list[str]] = defaultdict(list)
        values: dict[str, list[float]] = defaultdict(list)
        for at, draw in enumerate(np.ndindex(packed.shape[:2])):
            unpack(made, packed[draw])
            for kind, names, drawn in (
                found for one in equations for found in named_parameters(filler.plan, one)
            ):
                labels[kind] += [] if at else names
                values[kind] += drawn.tolist()
        coords = {"chain": range(packed.shape[0]), "draw": range(packed.shape[1])}
        variables = {
            kind: xr.DataArray(
                np.reshape(values[kind], (*packed.shape[:2], -1)), coords | {f"{kind}_of": names}
            )
            for kind, names in labels.items()
            if names
        }
        return {"posterior": xr.Dataset(variables)} if variables else {}

    def working_bytes(self, table: Table, run: Run) -> float:
        features = sum(min(field.n_levels, 20) or 2 for field in table.fields)
        widest = max((field.n_levels for field in table.fields), default=0)
        return (
            4.0
            * run.chains
            * table.n_rows
            * (features + min(features, MOST_TERMS) + len(table.fields) + 3 * widest)
        )


@cache
def _blas() -> ThreadpoolController:
    """The matrices here are small: BLAS threads would only spin, and compete with the chains."""
    return ThreadpoolController().select(user_api="blas")
