"""Chained equations: each column regressed on all the others."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesimpute.models.base import Model
from bayesimpute.models.chained import description, normal_chain
from bayesimpute.models.chained.assembly import Assembly, named_state
from bayesimpute.models.chained.chain import BLOCKED, Chain
from bayesimpute.models.chained.interactions import NONE, find_interaction, formula_of
from bayesimpute.models.chained.new_rows import Filler
from bayesimpute.models.chained.pilot.choices import MOST_TERMS
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.spec import Priors
from bayesimpute.models.chained.steps.constraints import obey_rules
from bayesimpute.models.chained.structure import Structure
from bayesimpute.relations.search import find_relations
from bayesimpute.sampling.chains import Schedule, run_chains
from bayesimpute.sampling.posterior import Posterior, as_dataset
from bayesimpute.sampling.run import Run, require_positive, require_whole
from bayesimpute.table import Column, Table

if TYPE_CHECKING:
    import xarray as xr

SCHEDULE = Schedule(warmup=20, sweeps=120, max_sweeps=500, snapshot_bytes=2e6, threaded_cells=100_000)
# Without trees each sweep redraws whole equations, so chains arrive sooner, and kernel calls are shorter.
LINEAR_SCHEDULE = replace(SCHEDULE, warmup=8, threaded_cells=1_000_000)
INTERACTION = "interaction"
_FILLERS: WeakKeyDictionary[Posterior, Filler] = WeakKeyDictionary()


@dataclass
class ChainedEquations(Model):
    """Each incomplete column given all the others: a sparse regression plus soft Bayesian trees.

    Numbers get normal noise on a learned monotone scale, with point masses at values that recur;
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
        The scale of the horseshoe's global half-Cauchy prior. Smaller values expect fewer effects. It
        acts on curves and products, and on main effects that have fewer than five observed rows each.
    tree_scale : float
        The half-normal scale of the trees' total contribution.
    relations : bool
        Find the sums, products, logarithms, bands, sets of dummies and orders that every complete row
        obeys, and keep them in the fills.
    """

    name = "chained"
    state_version = 3
    supports = frozenset(
        {"predictors", "method", "derive", "only_if", "otherwise", "delta", "delta_if", "group", "analysis"}
        | {"an expression in bounds"}
    )

    trees: int = 60
    slab: float = 2.0
    sparsity: float = 0.3
    tree_scale: float = 1.0
    relations: bool = True

    def __post_init__(self) -> None:
        require_whole("trees", self.trees, 0, 2000)
        require_positive(self, "slab", "sparsity", "tree_scale")
        if not isinstance(self.relations, bool):
            raise ValueError(f"relations must be True or False, not {self.relations!r}.")

    @property
    def priors(self) -> Priors:
        return Priors(self.trees, self.slab, self.sparsity, self.tree_scale)

    def build(
        self,
        data: Any,
        columns: Mapping[Any, Column] | None = None,
        analysis: str | None = None,
        family: str | None = None,
    ) -> Any:
        """A PyMC model for each incomplete column, with its gaps latent and the other gaps roughly filled.

        With an `analysis`, as for `impute`, the graph of each of its covariates also holds its outcome.
        """
        from bayesimpute.models.chained.build import build

        setup, _ = self._setup(self.prepare(Table.from_frame(data, columns)), analysis)
        return build(Assembly(setup, Run(1, 0, analysis=analysis, family=family)))

    def prepare(self, table: Table) -> Table:
        if table.relations is not None and self.relations:
            return table
        with _blas().limit(limits=1):
            fields = Structure(table).undeclared() if self.relations else []
            return replace(table, relations=find_relations(table, fields))

    def sample(self, table: Table, run: Run) -> Posterior:
        schedule = SCHEDULE if self.trees else LINEAR_SCHEDULE
        if (
            run.analysis
            or run.sampler == "pymc"
            or any(f.spec.derive or f.spec.only_if or f.spec.bound_expressions for f in table.fields)
            or any(not set(one.fields).isdisjoint(table.incomplete) for one in table.relations or ())
        ):
            schedule = replace(schedule, warmup=SCHEDULE.warmup)
        with _blas().limit(limits=1):
            setup, interaction = self._setup(table, run.analysis)
            assembly = Assembly(setup, run)
            chain = normal_chain.NormalChain if normal_chain.suits(assembly) else Chain
            posterior = run_chains(partial(chain, assembly), table, run, schedule)
        structure = assembly.setup.structure
        obey_rules(structure.reader, structure.links.fitted, posterior.summary)
        notes = description.decisions(assembly, posterior.parameters.pop(BLOCKED).any(axis=(0, 1)))
        return replace(
            posterior, fixed=setup.state() | {INTERACTION: interaction}, notes=(*notes, *posterior.notes)
        )

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        return list(description.sentences(table, posterior.notes, run, self.trees))

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        with _blas().limit(limits=1):
            return self.filler(fitted, posterior, run).fill(rows, run)

    def filler(self, fitted: Table, posterior: Posterior, run: Run) -> Filler:
        """The fitted steps of each table, rebuilt once."""
        if posterior not in _FILLERS:
            _FILLERS[posterior] = Filler(
                self._restore(fitted, posterior, run), posterior, replace(run, seed=0)
            )
        return _FILLERS[posterior]

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        assembly, shape = self._restore(table, posterior, run), posterior.cells.shape[:2]
        steps = assembly.restore(posterior, (0, 0))
        equations = [step.equation for step in steps if step.conditionals]
        named = {name: array for name, array in named_state(steps).items() if array.size}
        labels, values = defaultdict[str, list[str]](list), defaultdict[str, list[float]](list)
        for at, draw in enumerate(np.ndindex(shape)):
            for name, array in named.items():
                array[...] = posterior.parameters[name][draw]
            for kind, names, drawn in (found for one in equations for found in one.labelled(assembly.setup)):
                labels[f"{kind}_of"] += [] if at else names
                values[kind] += drawn.tolist()
        draws = {kind: np.reshape(drawn, (*shape, -1)) for kind, drawn in values.items() if drawn}
        dims = {kind: [f"{kind}_of"] for kind in draws}
        return {"posterior": as_dataset(draws, dims, labels)} if draws else {}

    def _setup(self, table: Table, analysis: str | None) -> tuple[Setup, np.ndarray]:
        """With the interaction that stands in for an analysis, if none is named."""
        setup = Setup.of(table, self.priors, analysis)
        found = find_interaction(setup) if self.trees and analysis is None else NONE
        return (Setup.of(table, self.priors, formula_of(table, found)) if len(found) else setup), found

    def _restore(self, table: Table, posterior: Posterior, run: Run) -> Assembly:
        analysis = run.analysis or formula_of(table, posterior.fixed.get(INTERACTION, NONE))
        return Assembly(Setup.restore(table, self.priors, analysis, posterior.fixed), run)

    def working_bytes(self, table: Table, run: Run) -> float:
        features = sum(min(field.n_levels, 20) or 2 for field in table.fields)
        widest = max((field.n_levels for field in table.fields), default=0)
        floats = features + min(features, MOST_TERMS) + len(table.fields) + 3 * widest
        return 4.0 * run.chains * table.n_rows * floats


@cache
def _blas() -> ThreadpoolController:
    """The matrices here are small: BLAS threads would only spin, and compete with the chains."""
    return ThreadpoolController().select(user_api="blas")
