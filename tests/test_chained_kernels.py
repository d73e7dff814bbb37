"""Each family's sampler against its PyMC graph, with each kind of term.

A: the two give the same log-density. B: sweeps leave the graph's prior where it is.
"""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from chains import LEVEL, assemble
from graph_checks import uncompiled  # noqa: F401
from scipy import stats

from bayesimpute.models.chained import features
from bayesimpute.models.chained.equation import Equation, Sample
from bayesimpute.models.chained.families import normal
from bayesimpute.models.chained.families.base import OPEN, Target, fresh_noise
from bayesimpute.models.chained.graph import EquationGraph
from bayesimpute.models.chained.spec import MAIN, SPARSE, UNSHRUNK, Priors
from bayesimpute.models.chained.state import State
from bayesimpute.models.chained.terms import Predictor
from bayesimpute.models.chained.terms.linear import prior_precision
from bayesimpute.models.chained.terms.trees import Trees

ROWS, GAPS = 14, 3
OUTCOMES = {
    "normal": lambda z: z,
    "count": lambda z: np.argsort(z) * 1.0,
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


def zeros_and_skew(rng):
    """Enough rows to learn a point mass and a transformation from. The gaps share one distribution."""
    z, gaps = rng.normal(size=(300, 3)), np.arange(300) >= 200
    z[gaps] = 0
    y = np.exp(0.5 * z[:, 0] + 0.5 * rng.normal(size=300)) * (z[:, 0] + rng.normal(size=300) > -0.7)
    return pd.DataFrame(z, columns=list("abc")).assign(y=np.where(gaps, np.nan, y))[list("yabc")]


def predictors(family):
    parts = [getattr(family, name) for name in ("choice", "number", "rate") if hasattr(family, name)]
    return [part.predictor for part in parts or [family]]


def graph_of(state, equation):
    with pm.Model():
        return EquationGraph(state, equation)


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
        setup = assemble(data.assign(site=list("pqrs" * ROWS)[:ROWS]) if factor else data, trees=trees).setup
        spec, logit = setup.spec(0), kind in ("binary", "ordinal", "nominal")
        groups = spec.groups.copy()
        groups[1:3] = SPARSE if kind == "binary" else UNSHRUNK, MAIN
        spec = spec._replace(groups=groups, clustered=np.array(factor and kind == "normal"))
        if trees and not logit:  # two trees for the variance
            patch.setattr(normal, "VARIANCE_TREES", (2 / trees, 1))
            spec = spec._replace(flexible_noise=np.array(True))
        unit = 0.4 if logit else 1.0
        priors = Priors(trees, 2.0, unit, 1.0, intercept=unit)
        target = Target(setup.table.fields[0], spec, priors, "poisson" if kind == "count" else None)
        equation = Equation(0, target, Sample(setup.table.values[0]))
    state = State.of(setup, rng)
    return state, equation, graph_of(state, equation)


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


def likelihood(state, equation, rows, values):
    family, parameters, _ = equation.predict(state, rows)
    return family.logpdf(parameters, values).sum()


def coefficient_prior(equation):
    return sum(
        -0.5 * prior_precision(linear.prior, local, overall, a) * value**2
        for linear in (predictor.linear for predictor in predictors(equation.family))
        for own, local, overall in zip(linear.coefficients, linear.local, linear.overall, strict=True)
        for a, value in enumerate(own)
    )


def log_jacobian(equation, values):
    """The graph observes transformed values."""
    knots, line = equation.spec.transformation
    values = values[~np.isin(values, equation.spec.masses)]
    return np.log(np.diff(line) / np.diff(knots))[np.searchsorted(knots[1:-1], values)].sum()


def discrepancy(state, equation, built):
    """Test A: in the likelihood at a random point, and in the joint density as the coefficients move."""
    graph, rng, read, rows = built.model, np.random.default_rng(1), built.reader(), equation.sample.rows
    density = graph.compile_fn([graph.observedlogp, graph.logp()], inputs=graph.value_vars)
    here, values = random_point(graph, rng), state.table.values[0, rows]
    block = [name for name in here if name.endswith(("intercept", "coefficient_z"))]
    there = here | {name: np.asarray(0.5 * rng.normal(size=here[name].shape)) for name in block}
    found = []
    for point in (here, there):
        built.write(read(point), equation)
        ours = likelihood(state, equation, rows, values) - log_jacobian(equation, values)
        found.append(np.array([ours, ours + coefficient_prior(equation)]) - density(point))
    return max(abs(found[0][0]), abs(found[1][0]), abs(found[1][1] - found[0][1]))


SINGLE_PRECISION = 1e-3  # of a sum over rows


@pytest.mark.parametrize("case", [*CASES, ("count", 0, True), HURDLE], ids=str)
def test_a_the_densities_agree(case, monkeypatch):
    (state, equation, built), allowed = small(*case), SINGLE_PRECISION * (20 if case == HURDLE else 1)
    assert discrepancy(state, equation, built) < allowed
    linear = predictors(equation.family)[0].linear
    monkeypatch.setattr(linear, "prior", linear.prior._replace(slabs=linear.prior.slabs / 10))
    assert discrepancy(state, equation, built) > 10 * allowed


def test_a_for_hazards(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.normal(size=150), "t": rng.exponential(size=150), "e": rng.random(150) < 0.6}
    )
    data = data.assign(x=data.x.mask(data.index < 5), s=rng.choice(["a", "b"], 150))
    assembly = assemble(data, analysis="Surv(t, e) ~ x + strata(s)")
    state, (factor,) = State.of(assembly.setup, rng), assembly.likelihood(0)
    equation, built = factor.equation, graph_of(state, factor.equation)
    assert {name.split("/")[0] for name in equation.state()} == {"event", "dropout"}
    point, rows = random_point(built.model, rng), equation.sample.rows
    built.write(built.reader()(point), equation)
    stated = built.model.compile_fn(built.model.potentiallogp, inputs=built.model.value_vars)(point)
    assert likelihood(state, equation, rows, assembly.analysis.present(state, rows)) == pytest.approx(
        stated, rel=1e-5
    )


@pytest.mark.parametrize("case", [HURDLE, ("count", 0, True)], ids=str)
def test_bounded_gaps_are_drawn_as_in_the_graph(case, monkeypatch):
    (state, equation, _), rng = small(*case), np.random.default_rng(0)
    monkeypatch.setattr(equation, "limits", np.array([[max(equation.limits[0, 0], -1.2)], [0.5]]))
    built, gaps = graph_of(state, equation), state.gaps[0]
    free, point = list(built.model.free_RVs), random_point(built.model, rng)
    built.write(built.reader()(point), equation)
    values = built.model.compile_fn(built.model.replace_rvs_by_values(free), inputs=built.model.value_vars)(
        point
    )
    with built.model:
        built.add_gaps(state)
    fixed = pm.do(built.model, {rv.name: value for rv, value in zip(free, values, strict=True)})
    expected = pm.draw(fixed["gaps_0"], 1500 // len(gaps), random_seed=0).ravel()

    def p_value(predicted):
        drawn = [predicted.draw(fresh_noise(rng, len(gaps)))[0] for _ in range(1500 // len(gaps))]
        return stats.ks_2samp(expected.round(9), np.ravel(drawn).round(9), method="asymp").pvalue

    predicted = equation.predict(state, gaps)
    assert p_value(predicted) > LEVEL
    assert p_value(predicted._replace(limits=OPEN)) < LEVEL


@cache
def prior_draws(case, count=400):
    return list(zip(*pm.draw(list(small(*case)[2].tensors.values()), count, random_seed=0), strict=True))


def summaries(equation):
    state = {name: array for name, array in equation.state().items() if not name.endswith("splits")}
    parts = [[np.count_nonzero(a)] if name.endswith("variables") else a.ravel() for name, a in state.items()]
    return np.concatenate([*parts, *map(np.abs, parts)])


def drift(case, sweeps=8, thorough=False):
    """Test B: the largest z-score of a change in mean rank, after sweeps that each redraw the data."""
    (state, equation, built), rng = small(*case), np.random.default_rng(0)
    draws, rows, family, ends = prior_draws(case), np.arange(GAPS, ROWS, dtype=np.int32), equation.family, []
    for values in draws:
        built.write(values, equation)
        before = summaries(equation)
        for sweep in range(sweeps):
            outcomes, _ = (
                equation.predict(state, rows)._replace(limits=OPEN).draw(fresh_noise(rng, len(rows)))
            )
            if sweep == sweeps - 1:  # the data are as likely under the new draw as under their source
                before = [*before, likelihood(state, equation, rows, outcomes)]
            design = equation.design(state, rows)._replace(thorough=thorough)
            family.update(rng, design, family.response(design, outcomes))
        ends.append([before, [*summaries(equation), likelihood(state, equation, rows, outcomes)]])
    ranks = stats.rankdata(np.reshape(ends, (2 * len(draws), -1)), axis=0).reshape(len(draws), 2, -1)
    change = ranks[:, 1] - ranks[:, 0]
    moved = change.any(axis=0)
    assert moved.mean() > 0.5
    return np.max(np.abs(change.sum(axis=0)[moved]) / np.sqrt((change**2).sum(axis=0)[moved]))


def test_b_for_the_joint_draw_of_leaves_and_coefficients(monkeypatch):
    case, basis = ("binary", 3, False), Trees.basis
    assert drift(case, 4, thorough=True) < 4.5

    def too_firm(*arguments):
        found = basis(*arguments)
        return found._replace(precisions=4 * found.precisions)

    monkeypatch.setattr(Trees, "basis", too_firm)
    assert drift(case, 4, thorough=True) > 4.5


@pytest.mark.parametrize("case", [*CASES, HURDLE], ids=str)
def test_b_sweeps_keep_the_prior(case, monkeypatch):
    """The graph neither limits draws nor mends typing errors, so both are switched off."""
    family = small(*case)[1].family
    monkeypatch.setattr(normal, "STRAY", np.inf)
    monkeypatch.setattr(getattr(family, "number", family), "reach", OPEN, raising=False)
    assert drift(case) < 4.5
    update = Predictor.update

    def with_half_the_weight(predictor, rng, design, k=0):
        design.weights[:] *= 0.5
        update(predictor, rng, design, k)

    if case[1]:
        trees = predictors(family)[-1].terms[-1]
        monkeypatch.setattr(trees, "limits", 4 * trees.limits)
    else:
        monkeypatch.setattr(Predictor, "update", with_half_the_weight)
    assert drift(case) > 4.5
