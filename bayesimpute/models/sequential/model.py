"""One joint model of the table: each column regressed on those before it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from bayesimpute.models.base import Model, require_shapes
from bayesimpute.models.sequential.chain import SequentialChain
from bayesimpute.models.sequential.new_rows import sample_rows
from bayesimpute.models.sequential.regressions import PriorScales, Regressions, dimension
from bayesimpute.ordering import visit_order
from bayesimpute.sampling.chains import Schedule, run_chains
from bayesimpute.sampling.posterior import Posterior, as_dataset
from bayesimpute.sampling.run import Run, require_choice, require_positive, require_whole
from bayesimpute.table import Column, Table
from bayesimpute.wording import describe_order, joined

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

_DEFAULTS = PriorScales()


@dataclass
class SequentialRegression(Model):
    """A joint model in which each column is regressed on those before it (Ibrahim, Chen and Lipsitz, 1999).

    Numbers follow a normal regression, truncated to their bounds; nominal and binary columns a
    multinomial logit; ordinal columns an adjacent-category logit.

    Parameters
    ----------
    target : column name, optional
        A class label that the columns are ranked against. It comes last.
    order : {"wbiig", "biig"}
        Rank by weighted or by plain information gain; see `rank_columns`.
    slope_scale : float
        The scale of the slopes' Student-t prior, on standardised columns, before it is divided by the
        square root of the number of predicting columns.
    intercept_scale : float
        The scale of the intercepts' Student-t prior.
    noise_scale, noise_floor : float
        The scale and the lower end of each residual standard deviation's truncated normal prior, as
        shares of the column's standard deviation.
    warmup, sweeps : int
        The sweeps that each chain discards, and the least number kept over all chains.
    """

    name: ClassVar[str] = "sequential"

    target: Hashable | None = None
    order: str = "wbiig"
    slope_scale: float = _DEFAULTS.slope_scale
    intercept_scale: float = _DEFAULTS.intercept_scale
    noise_scale: float = _DEFAULTS.noise_scale
    noise_floor: float = _DEFAULTS.noise_floor
    warmup: int = 150
    sweeps: int = 600

    def __post_init__(self) -> None:
        require_choice("order", self.order, "wbiig", "biig")
        require_positive(self, *PriorScales._fields)
        require_whole("warmup", self.warmup)
        require_whole("sweeps", self.sweeps)

    @property
    def priors(self) -> PriorScales:
        """The settings as the graph and the kernels read them."""
        return PriorScales(*(float(getattr(self, name)) for name in PriorScales._fields))

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        order = self._order(table) if posterior.stale else posterior.fixed["order"]
        links = {
            "binary": "logistic regression for binary variables",
            "nominal": "multinomial logistic regression for nominal variables",
            "ordinal": "adjacent-category logit regression for ordinal variables",
        }
        numeric = "normal regression for numeric variables"
        used = dict.fromkeys(links.get(field.kind, numeric) for field in table.fields)
        return [
            "We used a Bayesian joint model, written as a sequence of regressions of each variable on those "
            f"before it (Ibrahim, Chen and Lipsitz, 1999): {joined(used)}, with Student-t priors on the "
            "coefficients.",
            describe_order([table.names[j] for j in order], self.order == "wbiig", self.target),
        ]

    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> "pm.Model":
        """The joint model of this table, with its gaps as latent variables."""
        table = Table.from_frame(data, columns)
        self.check(table, Run(m=1, seed=0))
        return self._graph(Regressions(table, self._order(table)))

    def sample(self, table: Table, run: Run) -> Posterior:
        regressions = Regressions(table, self._order(table))
        if run.sampler == "pymc":
            from bayesimpute.sampling.pymc.route import sample_graph

            posterior = sample_graph(self._graph(regressions), table, run, draws=300)
        else:
            schedule = Schedule.of_joint(self.warmup, self.sweeps, 4 * self.sweeps, run)
            start = partial(SequentialChain, regressions, self.priors, schedule.warmup)
            posterior = run_chains(start, table, run, schedule)
        fixed = {"order": np.array(regressions.order, int)}
        return replace(posterior, fixed=fixed, notes=(*regressions.notes(), *posterior.notes))

    def check_state(self, table: Table, posterior: Posterior, run: Run) -> None:
        require_shapes(posterior.fixed, {"order": (len(table.fields),)})
        labels = Regressions(table, posterior.fixed["order"].tolist()).coordinates()
        draws = posterior.cells.shape[:2]
        require_shapes(posterior.parameters, {name: (*draws, len(own)) for name, own in labels.items()})

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        return sample_rows(Regressions(fitted, posterior.fixed["order"].tolist()), posterior, rows, run)

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, "xr.Dataset"]:
        labels = Regressions(table, posterior.fixed["order"].tolist()).coordinates()
        coords = {dimension(name): own for name, own in labels.items()}
        dims = {name: [dimension(name)] for name in labels}
        return {"posterior": as_dataset(posterior.parameters, dims, coords)}

    def working_bytes(self, table: Table, run: Run) -> float:
        widths = np.array([max(field.n_levels, 1) for field in table.fields], float)
        slots, metrics = widths.sum(), widths @ np.cumsum(widths) ** 2
        return 8.0 * (run.chains * (4 * slots * table.n_rows + metrics) + 2 * run.m * slots**2)

    def _order(self, table: Table) -> list[int]:
        return visit_order(table, self.target, weighted=self.order == "wbiig")

    def _graph(self, regressions: Regressions) -> "pm.Model":
        import pymc as pm

        from bayesimpute.models.sequential.graph import add_regressions

        with pm.Model() as graph:
            add_regressions(regressions, self.priors)
        return graph
