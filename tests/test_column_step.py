"""The step that updates a whole discrete column, against exact enumeration."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from graph_checks import uncompiled, worst_z  # noqa: F401
from pymc.sampling.mcmc import assign_step_methods

from bayesimpute.sampling.pymc.column_step import ColumnGibbs, by_column

Y = np.array([0.3, 1.4, 2.2])


def plain(a, b):
    pm.Normal("y", a + b, 1, observed=Y)


def shuffled_rows(a, b):
    pm.Normal("y", (a - b)[[2, 0, 0, 1]], 1, observed=[*Y, 0.0])


def forbidden_level(a, b):
    pm.Potential("never", pm.math.switch(pm.math.eq(a, np.arange(3)), -np.inf, 0.3 * a * b))


def interaction(a, b):
    """While b is 0, as at the start, nothing shows that y depends on a."""
    pm.Normal("y", a * b, 0.8, observed=Y)


def lagged(a, b):
    pm.Normal("y", a[1:] - a[:-1] + b[1:], 0.8, observed=Y[:2])


def hidden_total(a, b):
    pm.Normal("y", b[0] * a.sum(), 1, observed=2.0)


@pytest.mark.parametrize(
    ("edit", "coupled"),
    [(plain, 0), (shuffled_rows, 0), (forbidden_level, 0), (interaction, 0), (lagged, 1), (hidden_total, 1)],
)
def test_draws_follow_the_graph_as_edited(edit, coupled):
    with pm.Model() as graph:
        a = by_column(pm.Categorical("a", [0.5, 0.3, 0.2], shape=3), 3)
        b = by_column(pm.Categorical("b", [0.6, 0.4], shape=3), 2)
        edit(a, b)
        step = ColumnGibbs([a, b], rng=0)
    logp = graph.compile_logp()
    states = np.array(list(product(*[range(3)] * 3, *[range(2)] * 3)))
    weights = np.exp([logp({"a": state[:3], "b": state[3:]}) for state in states])
    point, draws = {"a": np.array([1, 0, 0]), "b": np.zeros(3, int)}, []
    for _ in range(400):
        point, (statistics,) = step.step(point)
        draws.append([*point["a"], *point["b"]])

    def moments(states):
        return np.einsum("...i,...j->...ij", states, states)

    exact = np.average(moments(states), axis=0, weights=weights)
    assert worst_z(moments(np.array([draws[20:]])), exact) < 4.5
    assert statistics["coupled_columns"] == coupled


def test_only_marked_variables_are_claimed():
    with pm.Model() as graph:
        by_column(pm.Categorical("marked", [0.5, 0.5], shape=3), 2)
        pm.Categorical("other", [0.5, 0.5], shape=3)
        pm.Normal("x")
    for model in (graph, pm.do(graph, {"x": 1.0})):
        assert [value.name for value in assign_step_methods(model)[1][ColumnGibbs]] == ["marked"]


def test_the_cost_does_not_grow_with_the_cells():
    with pm.Model():
        a = by_column(pm.Categorical("a", [0.5, 0.3, 0.2], shape=500), 3)
        step = ColumnGibbs([a], rng=0)
    point, _ = step.step({"a": np.zeros(500, int)})
    terms, calls = step.terms, []
    step.terms = lambda *values: calls.append(1) or terms(*values)
    step.step(point)
    assert len(calls) == 3 + 2
