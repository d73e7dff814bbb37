"""Each chained equation's kernel against its PyMC graph.

A: the two give the same log-density. B: sweeps leave the graph's prior where it is.
"""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from graph_checks import uncompiled, worst_z  # noqa: F401
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.chained import equations, features, regressions
from bayesimpute.models.chained.equations import fresh_noise
from bayesimpute.models.chained.kernels import logits, noise
from bayesimpute.models.chained.kernels.surface import THIN, UNSHRUNK, prior_precision
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.pymc_links import EquationGraph, rough_state, surfaces_of
from bayesimpute.models.chained.regressions import bare_forest
from bayesimpute.table import Table

ROWS, GAPS = 14, 3
UNBOUNDED = np.array([-np.inf, np.inf])
OUTCOMES = {
    "normal": lambda z: z,
    "binary": lambda z: z > np.median(z),
    "ordinal": lambda z: pd.qcut(z, 4, labels=list("abcd")),
    "nominal": lambda z: pd.qcut(z, 3, labels=list("abc")).as_unordered(),
}
# The kind of outcome, the number of trees, and whether a many-level factor predicts it.
CASES = [
    ("normal", 0, True),
    ("binary", 0, True),
    ("ordinal", 0, False),
    ("nominal", 0, False),
    ("normal", 3, False),
    ("binary", 3, False),
]
HURDLE = ("hurdle", 3, False)


def coded(data, trees):
    return rough_state(Plan.of(Table.from_frame(data), bi.ChainedEquations(trees=trees).priors))


def zeros_and_skew(rng):
    """Enough rows to learn a point mass and a warp from. The gaps share one distribution."""
    z, gaps = rng.normal(size=(300, 3)), np.arange(300) >= 200
    z[gaps] = 0
    y = np.exp(0.5 * z[:, 0] + 0.5 * rng.normal(size=300)) * (z[:, 0] + rng.normal(size=300) > -0.7)
    return pd.DataFrame(z, columns=list("abc")).assign(y=np.where(gaps, np.nan, y))[list("yabc")]


def parts(equation):
    return [part for part in (equation.choice, equation.number) if part]


@cache
def small(kind, trees, factor):
    """A tiny equation with every part of its kind, under priors narrow enough for its data to matter."""
    rng = np.random.default_rng(0)
    if kind == "hurdle":
        data = zeros_and_skew(rng)
    else:
        data = pd.DataFrame(rng.normal(size=(ROWS, 3)), columns=["y", "a", "b"])
        data["y"] = pd.Series(OUTCOMES[kind](data.y.to_numpy())).mask(data.index < GAPS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "MOST_DUMMIES", 3 if factor else features.MOST_DUMMIES)
        state = coded(data.assign(site=list("pqrs" * ROWS)[:ROWS]) if factor else data, trees)
    equation = state.plan.equation(0)
    for part in parts(equation):
        families = part.prior.families.copy()
        families[1:3] = THIN if kind == "binary" else UNSHRUNK, features.COLUMN
        part.prior = part.prior._replace(
            intercept=1.0,
            family=np.ones(len(part.prior.family)),
            families=families,
            grouped=factor and kind == "normal",
        )
    if (number := equation.number) and trees:
        number.noise = number.noise._replace(forest=bare_forest(2, 1.0))
        number.noise.settings[noise.SHARE] = 0.1
    return state, equation, EquationGraph(state, equation)


def random_point(graph, rng):
    """Away from the start in every parameter, with trees from the prior."""
    point = graph.initial_point()
    for rv in graph.free_RVs:
        name = graph.rvs_to_values[rv].name
        if name.endswith("trees"):
            point[name] = pm.draw(rv, random_seed=rng)
        elif point[name].dtype.kind == "f":
            point[name] = np.asarray(point[name] + 0.5 * rng.normal(size=point[name].shape))
    return point


def kernel_density(state, equation, values):
    """The kernel's predictive density of the values that are not NaN, and its prior of the coefficients."""
    rows = np.flatnonzero(~np.isnan(values)).astype(np.int32)
    sample, predicted = equation.sample(state, rows, values[rows]), equation.predict(state, rows)
    likelihood = 0.0
    if equation.choice:
        likelihood += np.log(predicted.shares[np.arange(len(rows)), sample.codes]).sum()
    if equation.number:
        predicted = equation.predict(state, sample.numeric_rows)
        _, share, shift, inflation = predicted.settings
        error, sd = sample.warped - predicted.centre, predicted.precision.astype(float) ** -0.5
        means, sds = np.array([[0], [shift]]), np.outer([1, inflation**0.5], sd)
        usual, wide = -0.5 * ((error - means) / sds) ** 2 - np.log(sds * np.sqrt(2 * np.pi))
        likelihood += (np.logaddexp(np.log1p(-share) + usual, np.log(share) + wide) if share else usual).sum()
    prior = sum(
        -0.5 * prior_precision(surface, part.prior, a) * value**2
        for part in parts(equation)
        for surface in surfaces_of(part)
        for a, value in enumerate(surface.coefficients)
    )
    return likelihood, prior


def discrepancy(state, equation, built):
    """Test A: in the likelihood at a random point, and in the joint density as the coefficients move."""
    graph, rng, read = built.graph, np.random.default_rng(1), built.reader()
    density = graph.compile_fn([graph.observedlogp, graph.logp()], inputs=graph.value_vars)
    here = random_point(graph, rng)
    block = [name for name in here if name.endswith(("intercept", "coefficient_z"))]
    there = here | {name: np.asarray(0.5 * rng.normal(size=here[name].shape)) for name in block}
    found = []
    for point in (here, there):
        built.write(read(point), equation)
        likelihood, prior = kernel_density(state, equation, state.table.values[0])
        found.append(np.array([likelihood, likelihood + prior]) - density(point))
    return max(abs(found[0][0]), abs(found[1][0]), abs(found[1][1] - found[0][1]))


SINGLE_PRECISION = 1e-3  # of a sum over rows


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_the_densities_agree(case, monkeypatch):
    state, equation, built = small(*case)
    assert discrepancy(state, equation, built) < SINGLE_PRECISION
    part = equation.choice or equation.number
    monkeypatch.setattr(part, "prior", part.prior._replace(slab=part.prior.slab / 10))
    assert discrepancy(state, equation, built) > 10 * SINGLE_PRECISION


def forget_the_warp(patch):
    patch.setattr(equations, "apply_warp", lambda warp, values: values)


def test_a_with_a_hurdle_and_a_warp(monkeypatch):
    state, equation, built = small(*HURDLE)
    assert equation.choice
    assert equation.recipe.warp.shape[1] > 2
    assert discrepancy(state, equation, built) < 20 * SINGLE_PRECISION
    forget_the_warp(monkeypatch)
    assert discrepancy(state, equation, built) > 200 * SINGLE_PRECISION


def test_gaps_with_a_hurdle_a_warp_and_bounds_are_drawn_as_in_the_graph():
    (state, equation, _), rng = small(*HURDLE), np.random.default_rng(0)
    built = EquationGraph(state, equation)
    values = built.reader()(random_point(built.graph, rng))
    values["number_intercept"] = np.array(equation.limits[0])  # so that the bound binds
    built.write(values, equation)
    built.add_gaps(state)
    fixed = pm.do(built.graph, {rv.name: values[rv.name] for rv in built.graph.free_RVs if rv.name in values})
    expected = pm.draw(fixed["gaps_0"], 30, random_seed=0).ravel()

    def p_value(predicted):
        drawn = np.concatenate([predicted.draw(fresh_noise(rng, 100))[0] for _ in range(30)])
        return stats.ks_2samp(expected.round(9), drawn.round(9)).pvalue

    predicted = equation.predict(state, state.gaps[0])
    assert p_value(predicted) > 1e-4
    for bug in ({"limits": UNBOUNDED}, {"shares": None}, {"warp": predicted.warp[:, [0, -1]].copy()}):
        assert p_value(predicted._replace(**bug)) < 1e-4


@cache
def prior_draws(case, count=400):
    variables = small(*case)[2].graph.unobserved_RVs
    drawn = pm.draw(variables, count, random_seed=0)
    names = [variable.name for variable in variables]
    return [dict(zip(names, values, strict=True)) for values in zip(*drawn, strict=True)]


def summaries(equation):
    values = np.concatenate([np.concatenate(parameters(part)) for part in parts(equation)])
    return np.concatenate([values, np.abs(values)])


def parameters(part):
    surface = surfaces_of(part)[-1]
    found = [
        surface.coefficients,
        surface.local,
        surface.variances,
        surface.effects[:2],
        surface.forest.leaves,
    ]
    forests = [surface.forest]
    if hasattr(part, "noise"):
        found += [part.noise.settings, part.noise.forest.leaves]
        forests.append(part.noise.forest)
    return [*found, getattr(part, "cuts", []), *([(forest.variables > 0).sum()] for forest in forests)]


def drift(case, sweeps=8):
    """Test B: the largest z-score of a change in mean rank, after sweeps that each redraw the data."""
    state, equation, built = small(*case)
    draws, rng = prior_draws(case), np.random.default_rng(0)
    rows, ends = np.arange(ROWS, dtype=np.int32), []
    for values in draws:
        built.write(values, equation)
        before = summaries(equation)
        for sweep in range(sweeps):
            outcomes, _ = equation.predict(state, rows).draw(fresh_noise(rng, ROWS))
            outcomes[:GAPS] = np.nan
            if sweep == sweeps - 1:  # the data are as likely under the new draw as under their source
                before = [*before, kernel_density(state, equation, outcomes)[0]]
            equation.update(rng, state, equation.sample(state, rows[GAPS:], outcomes[GAPS:]))
        ends.append([before, [*summaries(equation), kernel_density(state, equation, outcomes)[0]]])
    ranks = stats.rankdata(np.reshape(ends, (2 * len(draws), -1)), axis=0).reshape(len(draws), 2, -1)
    change = ranks[:, 1] - ranks[:, 0]
    moved = change.any(axis=0)
    assert moved.mean() > 0.5
    return np.max(np.abs(change.sum(axis=0)[moved]) / np.sqrt((change**2).sum(axis=0)[moved]))


def shrink_weights(weigh, position):
    def planted(*arguments):
        weigh(*arguments)
        arguments[position][:] *= 0.5

    return planted


@pytest.mark.parametrize("case", CASES, ids=str)
def test_b_sweeps_keep_the_prior(case, monkeypatch):
    assert drift(case) < 4.5
    kind, trees, _ = case
    part = small(*case)[1].choice or small(*case)[1].number
    if trees:
        monkeypatch.setattr(part, "prior", part.prior._replace(trees=2 * part.prior.trees))
    elif kind == "normal":
        monkeypatch.setattr(regressions, "weigh_rows", shrink_weights(regressions.weigh_rows, -3))
    elif kind == "nominal":
        monkeypatch.setattr(logits, "weigh_level", shrink_weights(logits.weigh_level, -2))
    else:
        monkeypatch.setattr(logits, "weigh_ordinal", shrink_weights(logits.weigh_ordinal, -2))
    assert drift(case) > 4.5


def test_b_with_a_hurdle_and_a_warp(monkeypatch):
    """The graph neither truncates observed values nor mends typing errors, so both are switched off."""
    monkeypatch.setattr(small(*HURDLE)[1], "limits", UNBOUNDED)
    monkeypatch.setattr(equations, "STRAY", np.inf)
    assert drift(HURDLE) < 4.5
    forget_the_warp(monkeypatch)
    assert drift(HURDLE, sweeps=3) > 4.5
