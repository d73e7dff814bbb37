"""The stand-in for a model that a user built or changed in PyMC, of which only the trace is known."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import xarray as xr

from bayesimpute.models.base import Model
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Column, Table

_NO_GRAPH = "This result was read from a trace, so it does not know the model behind it."


@dataclass(repr=False)
class Traced(Model):
    """Holds the trace's labels, so that `to_arviz` can give them back."""

    name: ClassVar[str] = "traced"

    dims: dict[str, list[str]] = field(default_factory=dict)
    coords: dict[str, list[Any]] = field(default_factory=dict)

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        return ["The imputations were drawn from our own model, sampled in PyMC. [Describe that model here.]"]

    def build(self, data: Any, columns: Mapping[Any, Column] | None = None) -> Any:
        raise ValueError(f"{_NO_GRAPH} Use the graph that you sampled.")

    def sample(self, table: Table, run: Run) -> Posterior:
        raise ValueError(f"{_NO_GRAPH} Sample your graph with pm.sample, and call bi.from_trace.")

    def sample_new(self, fitted: Table, posterior: Posterior, rows: Table, run: Run) -> Posterior:
        raise ValueError(f"{_NO_GRAPH} To fill new rows, add them to the table and sample your graph again.")

    def inference_groups(self, table: Table, posterior: Posterior, run: Run) -> dict[str, xr.Dataset]:
        variables = {name: (self.dims[name], values) for name, values in posterior.parameters.items()}
        return {"posterior": xr.Dataset(variables, self.coords)}

    def __repr__(self) -> str:
        return "a PyMC trace"
