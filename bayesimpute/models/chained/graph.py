"""An equation as a PyMC graph, made of its family's and its terms'."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesimpute.models.chained.equation import Equation
from bayesimpute.models.chained.scope import Scope
from bayesimpute.models.chained.state import State
from bayesimpute.sampling.pymc import gaps

# PyMC 6 says this of any variable whose prior draws are made in Python. It tells a user nothing to act on.
_DRAWN_IN_PYTHON = r"Numba will use object mode to run CustomDist_\w+_(scales|trees)_rv"


class EquationGraph:
    """Adds an equation and its observed rows to the model in context.

    If `changing`, those rows are shared variables, to be set by `data`. `edit` may change the design matrix.
    """

    def __init__(
        self,
        state: State,
        equation: Equation,
        prefix: str = "",
        changing: bool = False,
        edit: Any = pt.as_tensor,
    ) -> None:
        warnings.filterwarnings("ignore", _DRAWN_IN_PYTHON, UserWarning)
        self.equation, self.model, self.lock = equation, pm.modelcontext(None), threading.Lock()
        scope = Scope(state.setup.features.labels(equation.j, equation.spec), prefix)
        self.variable = equation.family.graph(scope)
        names = {id(array): name for name, array in equation.state().items()}
        self.tensors = {names[id(array)]: tensor for array, tensor in scope.bound}
        design, self.inputs = equation.data(state)[0], _arrays(state, equation)
        if changing:
            self.inputs = [pytensor.shared(x, shape=(*x.shape[:-1], None)) for x in self.inputs]
        matrix, *response = self.inputs
        name = gaps.observed_name(equation.j)
        self.variable(prefix + name, design._replace(matrix=edit(matrix)), response, equation.limits, None)

    def add_gaps(self, state: State, limits: np.ndarray | None = None) -> Any:
        """Add the column's gaps as latent variables, within any `limits` for each, and return them, coded."""
        j, design = self.equation.j, self.equation.design(state, state.gaps[self.equation.j])
        self.model.add_coord(f"gap_{j}", gaps.labels(state.table, j, state.gaps[j]))
        design = design._replace(matrix=pt.as_tensor(design.matrix[:, : design.size].astype(float)))
        limits = self.equation.limits if limits is None else limits + np.array([[-1e-9], [1e-9]])
        return self.variable(gaps.gap_name(j), design, (), limits, f"gap_{j}")

    def data(self, state: State, equation: Equation) -> list[tuple[Any, np.ndarray]]:
        """Each shared variable, with its value for a chain's copy of the equation."""
        return list(zip(self.inputs, _arrays(state, equation), strict=True))

    def reader(self) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
        """A function from a point of PyMC's samplers to the values of `tensors`."""
        outputs = self.model.replace_rvs_by_values(list(self.tensors.values()))
        return self.model.compile_fn(
            outputs, inputs=self.model.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )

    def write(self, values: list[np.ndarray], equation: Equation) -> None:
        """Set an equation's parameters to these values of `tensors`."""
        state = equation.state()
        for name, value in zip(self.tensors, values, strict=True):
            state[name].flat = value


def _arrays(state: State, equation: Equation) -> list[Any]:
    design, response = equation.data(state)
    return [
        x.astype(float if x.dtype.kind == "f" else np.int64)
        for x in (design.matrix[:, : design.size], *response)
    ]
