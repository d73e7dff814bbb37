"""The conditional step and the families of ``analysis=``, against exact references and a planted bug each."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from chains import LEVEL, fills, warm_chain
from graph_checks import uncompiled, worst_z  # noqa: F401
from scipy import stats
from scipy.special import digamma, expit, softmax

import bayesimpute as bi
from bayesimpute.models.chained.build import add_likelihood
from bayesimpute.models.chained.families.base import fresh_noise
from bayesimpute.models.chained.families.hazards import BASELINE_PRIOR
from bayesimpute.models.chained.steps import conditional
from bayesimpute.models.chained.terms import Predictor

ROWS, GAPS = 400, 100
EVERY_ROW = np.arange(ROWS, dtype=np.int32)


def outcomes(family, eta, rng):
    if family == "cox":
        time = rng.exponential(np.exp(-eta))
        return {"y": np.minimum(time, 1.5), "event": (time < 1.5).astype(int)}
    if family == "poisson":
        return {"y": rng.poisson(np.exp(1 + eta) * rng.gamma(3, 1 / 3, len(eta))).astype(float)}
    if family == "logistic":
        return {"y": rng.random(len(eta)) < expit(eta)}
    return {"y": eta + rng.standard_t(3, len(eta))}


def family_chain(family, right, gaps, trees=0):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROWS, 2)), columns=["x", "z"])
    data = data.assign(**outcomes(family, 0.4 * data.eval(right), rng), x=data.x.mask(data.index < gaps))
    formula = f"{'Surv(y, event)' if family == 'cox' else 'y'} ~ {right}"
    data = data if "z" in right else data.drop(columns="z")
    return data, warm_chain(data, analysis=formula, family=None if family == "cox" else family, trees=trees)


def exposures(factor, spells):
    """[row, piece]: the time that each row spends in each piece of the clock."""
    edges = factor.analysis.clocks["event"].edges
    return np.clip((edges[spells[:, 2].astype(int)] + spells[:, 4])[:, None] - edges[:-1], 0, np.diff(edges))


def textbook_likelihood(family, y, state, factor):
    """Of the rows with gaps, under the present fill."""
    equation, rows, own = factor.equation, state.gaps[0], factor.equation.state()
    parameters = equation.predict(state, rows).parameters
    if family == "cox":
        spells, (eta,) = factor.analysis.present(state, rows)[:, 0], parameters
        return spells[:, 0] * eta - exposures(factor, spells) @ own["event/baseline"][0] * np.exp(eta)
    if family == "poisson":
        return stats.nbinom.logpmf(y, own["size"], own["size"] / (own["size"] + np.exp(parameters[0])))
    if family == "logistic":
        return stats.bernoulli.logpmf(y, parameters[0][:, 1])
    (centre, precision), (_, share, shift, inflation) = parameters, own["noise"]
    assert share > 0
    error = equation.family.response(None, state.table.values[equation.j, rows])[0] - centre
    usual, wide = stats.norm(0, precision**-0.5), stats.norm(shift, (precision / inflation) ** -0.5)
    return np.log((1 - share) * usual.pdf(error) + share * wide.pdf(error))


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson", "cox"])
def test_candidates_are_weighed_by_the_outcomes_likelihood(family, monkeypatch):
    data, chain = family_chain(family, "x * z", GAPS, trees=60 * (family == "linear"))
    state, (factor,), exact = chain.state, chain.steps[0].likelihood, []
    candidates = np.random.default_rng(1).uniform(-2, 2, (GAPS, 3))
    for values in candidates.T:
        state.put(0, values.copy())
        exact.append(textbook_likelihood(family, data.y[:GAPS].to_numpy(float), state, factor))

    def discrepancy():
        return np.ptp(
            factor.log_weights(state, state.gaps[0], candidates) - np.transpose(exact), axis=1
        ).max()

    assert discrepancy() < 1e-3
    monkeypatch.setattr(factor, "changing", {})  # the formula's terms then keep the present value
    assert discrepancy() > 1e-2


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson", "cox"])
def test_a_covariates_graph_holds_the_same_likelihood(family):
    """As its gaps move, the graph's density of the outcome changes as the step's weights do."""
    _, chain = family_chain(family, "x * z", 5)
    state, (factor,), rng = chain.state, chain.steps[0].likelihood, np.random.default_rng(1)
    with pm.Model() as graph:
        built = add_likelihood(state, factor, pm.Normal("x", shape=5))
    point = {
        name: value + 0.1 * rng.normal(size=value.shape) for name, value in graph.initial_point().items()
    }
    built.write(built.reader()(point), factor.equation)
    density = graph.compile_fn(graph.datalogp, inputs=graph.value_vars)
    candidates = rng.uniform(-2, 2, (5, 3))
    stated = [density(point | {"x": values}) for values in candidates.T]
    assert np.ptp(stated) > 1e-3
    assert np.ptp(stated - factor.log_weights(state, state.gaps[0], candidates).sum(axis=0)) < 1e-4


def parameter_draws(state, equation, read, count=2500):
    """[1, draw, parameter] of the outcome's model, with the fill held."""
    rng, drawn = np.random.default_rng(1), []
    lines = np.polyfit(state.column(0), equation.design(state, EVERY_ROW).matrix[:, :ROWS].T.astype(float), 1)
    for _ in range(count):
        equation.update(rng, state)
        drawn.append(read(lines))
    return np.array(drawn)[None, 100:]


def moments_z(draws, weights, *grids):
    """The largest z-score of the draws' means and variances, against those of a posterior on a grid."""
    means = np.array([(weights * grid).sum() for grid in grids])
    variances = [(weights * (grid - mean) ** 2).sum() for grid, mean in zip(grids, means, strict=True)]
    return max(worst_z(draws, means), worst_z((draws - means) ** 2, variances))


def overweigh(patch):
    update = Predictor.update

    def planted(predictor, rng, design):
        design.weights[:] *= 2
        update(predictor, rng, design)

    patch.setattr(Predictor, "update", planted)


def test_a_count_model_has_its_posterior_by_quadrature(monkeypatch):
    """The coefficients come from a normal approximation, whose error here is below Monte Carlo error."""
    data, chain = family_chain("poisson", "x", 1)
    equation, x = chain.steps[0].likelihood[0].equation, chain.state.column(0)
    ends = (-0.1, 0.9), (0.6, 1.4), (0, 2.5)
    slope, intercept, log_size = np.meshgrid(*(np.linspace(*pair, 25) for pair in ends), sparse=True)
    size, heights = np.exp(log_size), stats.expon.logpdf(np.exp(-log_size / 2)) - log_size / 2
    for at, y in zip(x, data.y, strict=True):
        heights = heights + stats.nbinom.logpmf(y, size, size / (size + np.exp(intercept + slope * at)))

    def z_score():
        own = equation.state()
        draws = parameter_draws(
            chain.state,
            equation,
            lambda lines: [*lines @ own["linear/coefficients"][0], *np.log(own["size"])],
        )
        return moments_z(draws, softmax(heights), slope, intercept, log_size)

    assert z_score() < 4
    overweigh(monkeypatch)
    assert z_score() > 4


def test_a_hazard_model_has_its_posterior_by_quadrature(monkeypatch):
    """The gamma baseline is integrated out exactly. The coefficients are drawn as for counts."""
    _, chain = family_chain("cox", "x", 1)
    state, (factor,), x = chain.state, chain.steps[0].likelihood, chain.state.column(0)
    own, spells = factor.equation.state(), factor.analysis.present(state, EVERY_ROW)[:, 0]
    slope, intercept = np.meshgrid(np.linspace(-0.1, 0.9, 41), np.linspace(-4, 10, 57))
    eta, prior = intercept[..., None] + slope[..., None] * x, BASELINE_PRIOR
    shape = prior + np.bincount(spells[:, 2].astype(int), spells[:, 0])
    rate = prior + np.exp(eta) @ exposures(factor, spells)
    weights = softmax(eta @ spells[:, 0] - np.log(rate) @ shape + stats.norm.logpdf(intercept, 0, 10))
    log_hazards = np.tensordot(weights, intercept[..., None] + digamma(shape) - np.log(rate))

    def read(lines):
        slope, intercept = lines @ own["event/linear/coefficients"][0]
        return [slope, *(intercept + np.log(own["event/baseline"][0]))]

    def z_scores():
        draws = parameter_draws(state, factor.equation, read)
        return moments_z(draws[..., :1], weights, slope), worst_z(draws[..., 1:], log_hazards)

    assert max(z_scores()) < 4
    overweigh(monkeypatch)
    factor.analysis.clocks["event"].widths /= 2  # and time at risk is lost
    assert min(z_scores()) > 4


def fit_to_weighted(drawn, pool, scores):
    """The p-value of ``drawn[draw, gap]`` against ``pool[gap, copy]`` weighted by the likelihood."""
    weights, drawn = softmax(scores, axis=1), np.asarray(drawn)[..., None]
    below, tied = ((weights * which).sum(axis=2) for which in (pool < drawn, pool == drawn))
    places = below + np.random.default_rng(2).random(below.shape) * tied
    return stats.kstest(places.ravel(), "uniform").pvalue


def covariate(kind, z, rng):
    x = 0.5 * z + rng.normal(size=ROWS)
    if kind == "hurdle":
        return np.exp(0.5 * x) * (z + rng.normal(size=ROWS) > -0.7)
    if kind == "bounded":
        return np.abs(x)
    if kind == "cluster":
        return x[::4].repeat(4)
    if kind.endswith("levels"):
        count = int(kind.split()[0])
        return pd.qcut(x, count, labels=range(count))
    return x


@pytest.mark.parametrize(
    ("kind", "rounds"),
    [
        *[(kind, rounds) for kind in ("normal", "hurdle", "bounded") for rounds in (0, 2)],
        ("cluster", 1),
        ("3 levels", 0),
        ("28 levels", 0),
    ],
)
def test_a_step_keeps_its_equation_times_its_factors(kind, rounds, monkeypatch):
    """Each gap starts at a draw from that product, made by weighting many draws from the equation."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROWS)
    x = pd.Series(covariate(kind, z, rng))
    number = stats.zscore(x.to_numpy(float))
    data = pd.DataFrame(
        {"x": x.mask(x.index < GAPS), "z": z, "y": number * (1 + z / 2) + rng.normal(size=ROWS)}
    )
    columns = {"x": bi.Column(bounds=(0, None))} if kind == "bounded" else None
    if kind == "cluster":
        data["school"], columns = np.arange(ROWS) // 4, {"school": bi.Column(role="group")}
    chain = warm_chain(data, columns, analysis="y ~ x * z", trees=5 * (kind in ("hurdle", "bounded")))
    state, (step,) = chain.state, chain.steps
    leaders = np.arange(GAPS) // 4 * 4 if kind == "cluster" else np.arange(GAPS)
    for name, array in step.state().items():
        if name.endswith("rounds"):
            array[:] = rounds
        elif name.endswith("noise") and "equation" in name and array[1]:
            array[1:] = 0.4, -1.0, 4.0
    predictive, (factor,) = step.conditionals[0].equation.predict(state, state.gaps[0]), step.likelihood
    pool = np.transpose([predictive.draw(fresh_noise(rng, GAPS))[0] for _ in range(2000)])[leaders]
    scores = (
        pd.DataFrame(factor.log_weights(state, state.gaps[0], pool))
        .groupby(leaders)
        .transform("sum")
        .to_numpy()
    )
    below, first = softmax(scores, axis=1).cumsum(axis=1), np.unique(leaders)
    if rounds:  # the finer rounds must keep it on their own
        monkeypatch.setattr(
            conditional,
            "_afar",
            lambda own, present, noise: (present[:, None].repeat(6, 1), noise[0] * 0, False),
        )

    def p_value():
        drawn = []
        for seed in range(40):
            start = pool[np.arange(GAPS), (below < rng.random(GAPS)[leaders, None]).sum(axis=1)]
            state.put(0, start)
            drawn.append(fills(chain, step, 25 if rounds else 3, seed)[-1, first])
            assert (drawn[-1] != start[first]).mean() > 0.2
        return fit_to_weighted(drawn, pool[first], scores[first])

    assert p_value() > LEVEL
    weigh = factor.log_weights
    monkeypatch.setattr(factor, "log_weights", lambda *arguments: 0.2 * weigh(*arguments))
    assert p_value() < LEVEL


def test_a_block_of_covariates_has_its_equations_times_the_likelihood(monkeypatch):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, ROWS))
    data = pd.DataFrame({"x": x, "v": x + 0.05 * rng.normal(size=ROWS), "z": z})
    data["y"] = x * (1 + z / 2) + rng.normal(size=ROWS)
    data.loc[: GAPS - 1, ["x", "v"]] = np.nan
    chain = warm_chain(data, analysis="y ~ x * z")
    state, ((fields, block),), pool, scores = chain.state, chain.blocks.blocks.items(), [], []
    (((_, factor),),) = block.stages
    chain.blocks.equations.clear()  # so that their parameters are held

    def summaries():
        """Each row's x, and how far its near copy lies from it."""
        return np.append(chain.cells[:GAPS], chain.cells[GAPS:] - chain.cells[:GAPS])

    for _ in range(1000):
        for j, equation in zip(fields, block.equations, strict=True):
            state.put(j, equation.predict(state, block.rows).draw(fresh_noise(rng, GAPS))[0])
        pool.append(summaries())
        scores.append(np.tile(factor.log_weights(state, block.rows, chain.cells[:GAPS, None])[:, 0], 2))

    def p_value():
        drawn = []
        for _ in range(10):
            for _ in range(40):
                chain.blocks.move(rng, state)
            drawn.append(summaries())
        return fit_to_weighted(drawn, np.transpose(pool), np.transpose(scores))

    assert p_value() > LEVEL
    weigh = factor.log_weights
    monkeypatch.setattr(factor, "log_weights", lambda *arguments: 0.1 * weigh(*arguments))
    assert p_value() < LEVEL
