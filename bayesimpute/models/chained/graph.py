"""An equation as a PyMC graph, made of its family's and its terms'."""

import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayesimpute.models.chained.analysis.outcome import Analysis, Likelihood
from bayesimpute.models.chained.equation import Equation, Sample
from bayesimpute.models.chained.families.base import Target
from bayesimpute.models.chained.own_regression import OwnRegression
from bayesimpute.models.chained.scope import Scope
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.state import State
from bayesimpute.sampling.pymc import gaps

# PyMC 6 says this of any variable whose prior draws are made in Python. It tells a user nothing to act on.
_DRAWN_IN_PYTHON = r"Numba will use object mode to run CustomDist_\w+_(scales|trees)_rv"
_GRID = 64  # values of a number at which the analysis's terms are tabulated
_WALL = -1e6  # the log weight, a step of that grid away, of leaving the formula's domain


def build(setup: Setup, family: str | None) -> dict[Hashable, pm.Model]:
    """A graph for each incomplete column. The other columns' gaps hold the chains' rough first fill."""
    table, roles, graphs = setup.table, setup.roles, {}
    for field in table.fields:
        if field.spec.delta is not None or field.spec.method == "pmm":
            raise ValueError(
                f"delta and pmm act on the draws of {field.name!r}, so no graph holds them. Remove them."
            )
    analysis = Analysis(setup, roles.formula, family) if roles.formula else None
    specs = {
        j: setup.spec(j)
        for j in setup.order.tolist()
        if j in table.incomplete and j not in setup.structure.derived
    }
    state = State.of(setup, np.random.default_rng(0))
    for j, spec in specs.items():
        if callable(table.fields[j].spec.method):
            graphs[table.names[j]] = OwnRegression(state, j).with_gaps(state)
            continue
        equation = Equation(
            j, Target(table.fields[j], spec, setup.priors), Sample(setup.structure.responses(j))
        )
        if analysis and roles.draws_outcome(j):
            equation = analysis.equation(spec, setup.priors)
        with pm.Model() as graphs[table.names[j]]:
            latent = EquationGraph(state, equation).add_gaps(state)
            if analysis and j in roles.covariates:
                add_likelihood(state, analysis.likelihood(j), latent)
    return graphs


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

    def add_gaps(self, state: State) -> Any:
        """Add the column's gaps as latent variables, and return them, coded."""
        j, design = self.equation.j, self.equation.design(state, state.gaps[self.equation.j])
        self.model.add_coord(f"gap_{j}", gaps.labels(state.table, j, state.gaps[j]))
        design = design._replace(matrix=pt.as_tensor(design.matrix[:, : design.size].astype(float)))
        return self.variable(gaps.gap_name(j), design, (), self.equation.limits, f"gap_{j}")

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


def add_likelihood(state: State, likelihood: Likelihood, latent: Any) -> EquationGraph:
    """Add the analysis's outcome, whose design at the covariate's gaps is interpolated from a table.

    That is exact for levels, and for terms that are linear in a number, such as its products.
    """
    j, sample, setup = likelihood.j, likelihood.equation.sample, state.setup
    assert sample
    rows, at, places = np.intersect1d(state.gaps[j], sample.rows, return_indices=True)
    grid = np.arange(float(setup.table.fields[j].n_levels))
    if not len(grid):
        seen, (low, high) = setup.landmarks(j, every=True), setup.features.codings[j].reach
        steps = np.union1d(np.linspace(low, high, _GRID), [2 * low - high, 2 * high - low])
        grid = np.union1d(seen[:: 1 + len(seen) // _GRID], steps.round(9) + 1e-10)
    design, _, logs = likelihood.trial(state, rows, np.tile(grid, (len(rows), 1)))
    table = np.vstack([design.matrix[:, : design.size], np.maximum(logs, _WALL)])
    step = (latent[at, None] > grid[1:-1]).sum(axis=1)
    left, right = (pt.as_tensor(table)[:, np.arange(len(rows)) * len(grid) + step + side] for side in (0, 1))
    between = (
        left + (right - left) * (latent[at] - pt.as_tensor(grid)[step]) / pt.as_tensor(np.diff(grid))[step]
    )
    if logs.any():
        pm.Potential("outcome_domain", pt.minimum(between[-1], 0))
    return EquationGraph(
        state, likelihood.equation, "outcome_", edit=lambda m: pt.as_tensor(m)[:, places].set(between[:-1])
    )
