"""The place in a PyMC model where terms and families state their parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from bayesimpute.models.chained.spec import Labels


class Scope:
    """Adds variables named ``prefix_part`` to the model in context.

    `dims` starts the dimensions of a predictor that has an output for each level. `bound` pairs each of the
    sampler's arrays with the tensor of its value, so that a draw from the graph can be copied into them.
    """

    def __init__(self, labels: Labels, prefix: str = "", bound: list[Any] | None = None) -> None:
        self.labels, self.prefix = labels, prefix
        self.bound: list[tuple[np.ndarray, Any]] = [] if bound is None else bound
        self.dims: tuple[str, ...] = ()

    def within(self, name: str, levels: Sequence[str] = ()) -> "Scope":
        inner = Scope(self.labels, f"{self.prefix}{name}_", self.bound)
        inner.dims = (inner.dim("level", levels),) if levels else ()
        return inner

    def add(self, distribution: Any, part: str, *parameters: Any, **options: Any) -> Any:
        return distribution(self.prefix + part, *parameters, **options)

    def dim(self, name: str, labels: Sequence[Any]) -> str:
        pm.modelcontext(None).add_coord(self.prefix + name, labels)
        return self.prefix + name

    def bind(self, array: np.ndarray, tensor: Any) -> None:
        self.bound.append((array, pm.math.flatten(tensor)))
