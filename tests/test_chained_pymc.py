"""Chained equations through PyMC: `build`, ``sampler="pymc"`` and a user's own regression."""

from functools import partialmethod

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from awkward import TABLES, base, check_contract, impute
from graph_checks import mean_and_error, uncompiled, worst_z  # noqa: F401
from pymc.sampling.mcmc import assign_step_methods
from pytensor.compile import Mode

import bayesimpute as bi
from bayesimpute.models.chained.terms.forest_graph import TreeStep, tree_shares
from bayesimpute.sampling.pymc.column_step import ColumnGibbs

pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")


@pytest.mark.parametrize("name", TABLES)
def test_awkward_tables_have_a_finite_density(name):
    with pytensor.config.change_flags(mode=Mode("py", None)):  # rewrites cost more than one evaluation
        for column, graph in bi.ChainedEquations(trees=5).build(TABLES[name]()).items():
            assert np.isfinite(graph.compile_logp()(graph.initial_point())), column


def one_gap_column(n=40):
    return base(n)[0][["x", "y"]].assign(y=lambda d: d.y.mask(d.index < 3))


def test_a_plain_sample_assigns_the_steps():
    graphs = bi.ChainedEquations(trees=5).build(TABLES["odd names"]())
    assert set(graphs) == {"wt (kg)", "a:b", "kg/m2"}
    graph = graphs["kg/m2"]
    assert {"wt (kg)", "a:b"} <= set(graph.coords["choice_term"])
    steps = {step: [value.name for value in values] for step, values in assign_step_methods(graph)[1].items()}
    assert steps[TreeStep] == ["choice_trees"]
    assert steps[ColumnGibbs] == ["gaps_2"]


def test_the_tree_step_follows_an_edit():
    """With only the shapes free, the posterior is the prior reweighted, by a likelihood of the user's."""
    graph = bi.ChainedEquations(trees=2).build(one_gap_column())["y"]
    start = graph.initial_point()
    fixed = {rv.name: start[rv.name] if rv.name in start else 1.0 + 0 * rv.eval() for rv in graph.free_RVs}
    del fixed["number_trees"]
    with pm.do(graph, fixed) as edited:
        shapes = edited["number_trees"]
        pm.Potential("prefers_low_x", 2 * tree_shares(shapes, pm.math.constant([[-2.0]] * 10)).sum())
        step = TreeStep([shapes], rng=0)
    logp, prior = edited.compile_logp(), pm.draw(shapes, 600, random_seed=0)
    weights = np.exp([logp({"number_trees": draw}) for draw in prior])
    weights /= weights.sum()
    point, draws = {"number_trees": start["number_trees"]}, []
    for _ in range(700):
        point, _ = step.step(point)
        draws.append(point["number_trees"])

    def rising(shapes):
        return (np.asarray(shapes)[..., 2] > 0).sum(axis=(1, 2))

    exact = weights @ rising(prior)
    error = np.sqrt(weights**2 @ (rising(prior) - exact) ** 2)
    assert worst_z(rising(draws[50:])[None], exact, error) < 4
    assert worst_z(rising(draws[50:])[None], rising(prior).mean()) > 4


def test_the_kernel_agrees_with_pm_sample():
    data = one_gap_column(12)
    graph = bi.ChainedEquations(trees=0).build(data)["y"]
    trace = pm.sample(
        150, tune=60, chains=1, model=graph, random_seed=0, quiet=True, compute_convergence_checks=False
    )
    ours = impute(data, "linear", m=1000).posterior.cells
    theirs = bi.from_trace({"y": trace}, data).posterior.cells
    for statistic in (lambda x: x, lambda x: np.abs(x - ours.mean(axis=(0, 1)))):
        assert worst_z(statistic(theirs), *mean_and_error(statistic(ours))) < 4


@pytest.mark.parametrize(("name", "trees"), [("zeros", 2), ("categories only", 0)])
def test_the_pymc_sampler_meets_the_contract(name, trees):
    data = TABLES[name]().iloc[:, -2:]
    data.isetitem(0, data.iloc[:, 0].ffill().bfill())
    result = impute(data, bi.ChainedEquations(trees=trees), sampler="pymc", max_sweeps=4, chains=1)
    check_contract(data, result)
    check_contract(data.head(8), result.impute_new(data.head(8)))


CALLS = []


def robust(x):
    CALLS.append(1)
    return pm.StudentT.dist(4, mu=100 + pm.Normal("slope", 0, 20) * x["x"], sigma=0.5)


@pytest.fixture(scope="module")
def own():
    data, rng = base(40)
    truth = 100 + 10 * data.x + 0.5 * rng.standard_t(4, 40)
    data = data.assign(y=truth.mask(data.index < 6), g=data.g.mask(data.index % 7 == 0))
    options = {"columns": {"y": bi.Column(method=robust)}, "max_sweeps": 10}
    CALLS.clear()
    return data, options, impute(data, "linear", **options), len(CALLS)


def test_a_users_regression_is_a_step(own):
    data, options, result, calls = own
    assert calls == 1
    check_contract(data, result)
    np.testing.assert_allclose(result.point().y[:6], 100 + 10 * data.x[:6], atol=1)
    pd.testing.assert_frame_equal(impute(data, "linear", n_jobs=1, **options).long(), result.long())


def test_it_fills_new_rows_until_it_is_saved(own, tmp_path):
    data, _, result, _ = own
    new = result.impute_new(data.head(4))
    np.testing.assert_allclose(new.point().y, 100 + 10 * data.x[:4], atol=1)
    pd.testing.assert_frame_equal(result.impute_new(data.iloc[[2]]).point(), new.point().iloc[[2]])
    with pytest.warns(UserWarning, match="not saved"):
        result.save(tmp_path / "own.nc")
    with pytest.raises(ValueError, match="function"):
        bi.load(tmp_path / "own.nc").impute_new(data.head(4))


def censored(x):
    return pm.Censored.dist(pm.Normal.dist(pm.Normal("slope") * x["x"], 1), lower=0, upper=None)


def logistic(x):
    return pm.Bernoulli.dist(logit_p=x.matrix @ pm.Normal("slopes", 0, 2, shape=len(x.terms)))


def test_censored_and_binary_regressions():
    data = one_gap_column().assign(y=lambda d: d.y.clip(lower=0), side=lambda d: (d.x > 0).astype("boolean"))
    data.loc[30:, "side"] = None
    columns = {"y": bi.Column(method=censored), "side": bi.Column(method=logistic, predictors=["x"])}
    result = impute(data, "linear", columns=columns, m=10, max_sweeps=10, chains=1)
    check_contract(data, result)
    assert (result.long().y[:, 0] == 0).any() or (result.long().y[:, 1] == 0).any()
    assert (result.point().side == (data.x > 0))[data.x.abs() > 0.5].all()
    graphs = bi.ChainedEquations().build(data, columns)
    assert pm.draw(graphs["y"]["gaps_1"], 20, random_seed=0).min() == pytest.approx(
        -result.table.fields[1].center / result.table.fields[1].scale
    )


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda x: pm.Normal("y", pm.Normal("a")), "distribution unnamed"),
        (lambda x: None, "distribution unnamed"),
        (lambda x: pm.Poisson.dist(pm.HalfNormal("a")), "has fractions"),
        (lambda x: pm.Normal.dist(pm.Normal("a") * (x["x"] - x["x"].mean())), "that row's predictors alone"),
        (lambda x: pm.Normal.dist(pm.Normal("a") + np.arange(37.0)), "that row's predictors alone"),
    ],
)
def test_a_method_that_cannot_work_is_refused(method, message):
    with pytest.raises(ValueError, match=f"'y'.*{message}"):
        impute(one_gap_column(), "linear", columns={"y": bi.Column(method=method)})


@pytest.mark.parametrize(("formula", "family"), [("n ~ x * z", "poisson"), ("Surv(t, e) ~ x * z", None)])
def test_an_analysis_has_graphs_that_pymc_samples(formula, family, monkeypatch):
    short = partialmethod(pm.NUTS.__init__, max_treedepth=1, early_max_treedepth=1)
    monkeypatch.setattr(pm.NUTS, "__init__", short)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=30), "z": rng.normal(size=30)})
    data = data.assign(x=data.x.mask(data.index < 3), e=rng.random(30) < 0.8)
    data = (
        data.assign(n=rng.poisson(3, 30) * 1.0).drop(columns="e")
        if family
        else data.assign(t=rng.exponential(size=30))
    )
    graph = bi.ChainedEquations(trees=0).build(data, analysis=formula, family=family)["x"]
    assert any(name.startswith("outcome_") for name in graph.named_vars)
    point, density = graph.initial_point(0), graph.compile_fn(graph.datalogp, inputs=graph.value_vars)
    point = {name: value + 0.3 for name, value in point.items()}
    assert density(point) != density(point | {"gaps_0": point["gaps_0"] + 1})
    options = {"analysis": formula, "family": family, "sampler": "pymc", "max_sweeps": 2, "m": 2, "chains": 1}
    check_contract(data, impute(data, "linear", **options))
