"""The graphs that `ChainedEquations.build` gives, with their gaps as latent variables."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesimpute.models.chained.analysis.outcome import Likelihood
from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.equation import Sample
from bayesimpute.models.chained.graph import EquationGraph
from bayesimpute.models.chained.own_regression import OwnRegression
from bayesimpute.models.chained.state import State

_GRID = 64  # values of a number at which the analysis's terms are tabulated
_WALL = -1e6  # the log weight, a step of that grid away, of leaving the formula's domain


def build(assembly: Assembly) -> dict[Hashable, pm.Model]:
    """A graph for each incomplete column. The other columns' gaps hold the chains' rough first fill."""
    table, graphs = assembly.setup.table, {}
    for field in table.fields:
        if field.spec.delta is not None or field.spec.method == "pmm":
            raise ValueError(
                f"delta and pmm act on the draws of {field.name!r}, so no graph holds them. Remove them."
            )
    state = State.of(assembly.setup, np.random.default_rng(0))
    for j, main in ((step.j, step.conditionals[0]) for step in assembly.steps() if step.conditionals):
        if callable(table.fields[j].spec.method):
            graphs[table.names[j]] = OwnRegression(state, j).with_gaps(state)
            continue
        equation = assembly.equation(j)
        # A chain fits a covariate's equation to its fills too. Here those are variables of the graph.
        equation.sample = equation.sample or Sample(state.structure.responses(j))
        with pm.Model() as graphs[table.names[j]]:
            latent = EquationGraph(state, equation).add_gaps(
                state, main.limits(state) if main.limits else None
            )
            for likelihood in assembly.likelihood(j):
                add_likelihood(state, likelihood, latent)
    return graphs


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
