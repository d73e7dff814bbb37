"""The samplers behind ``analysis=``, against exact references and a planted bug each."""

import numpy as np
import pandas as pd
import pytest
from graph_checks import worst_z
from scipy import stats
from scipy.special import digamma, expit, softmax

import bayesimpute as bi
from bayesimpute.models.chained import links
from bayesimpute.models.chained.compatible import hazards, rates
from bayesimpute.models.chained.compatible.links import CANDIDATES, CovariateLink, _number_candidates
from bayesimpute.models.chained.compatible.terms import Rows
from bayesimpute.models.chained.equations import NOISE_ROWS, Numbers, fresh_noise
from bayesimpute.models.chained.kernels.candidates import narrow_to_present, spread_noise
from bayesimpute.models.chained.kernels.noise import SHARE
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.warps import IDENTITY
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

ROWS, GAPS = 400, 100
LEVEL = 1e-4  # of each test of fit


def warm_chain(data, formula, family=None, columns=None, trees=0):
    plan = Plan.of(Table.from_frame(data, columns), bi.ChainedEquations(trees=trees).priors)
    run = Run(2, 0, analysis=formula, family=family)
    chain = links.chain_starter(plan, run)(np.random.default_rng(0))
    for _ in range(10):
        chain.sweep()
    return chain


def covariate_link(chain):
    (link,) = chain.links
    return getattr(link, "inner", link)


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
    return data, warm_chain(data, formula, None if family == "cox" else family, trees=trees)


def present_inputs(chain, link, rows):
    rows = Rows(link.terms, chain.table, rows)
    arrays = rows.arrays(chain.cells)
    return link._inputs(chain, rows.rows, arrays)[0], link._seen(chain, rows, arrays)


def exposures(hazard, spells):
    """[row, piece]: the time that each row spends in each piece of the clock."""
    edges = hazard.clock.edges
    return np.clip((edges[spells.slots[1]] + spells.within[1])[:, None] - edges[:-1], 0, np.diff(edges))


def textbook_likelihood(family, y, chain, link):
    """Of the rows with gaps, under the present fill."""
    (inputs, seen), outcome = present_inputs(chain, link, chain.gaps[0]), link.outcome
    block = outcome.predictors.block(inputs)
    if family == "cox":
        (hazard,), (spells,) = outcome.hazards, seen
        eta = hazard.rate.surface.coefficients @ block.design[:, :GAPS]
        return spells.events * eta - exposures(hazard, spells) @ hazard.baseline[0] * np.exp(eta)
    if family == "poisson":
        mean = np.exp(outcome.rate.surface.coefficients @ block.design[:, :GAPS])
        return stats.nbinom.logpmf(y, outcome.size, outcome.size / (outcome.size + mean))
    if family == "logistic":
        return stats.bernoulli.logpmf(y, outcome.equation.choice.predict(block)[:, 1])
    number = outcome.equation.number
    (centre, precision), (_, share, shift, inflation) = number.predict(block), number.noise.settings
    assert share > 0
    error = outcome.equation.sample(inputs, np.arange(GAPS), seen.coded).warped - centre
    usual, wide = stats.norm(0, precision**-0.5), stats.norm(shift, (precision / inflation) ** -0.5)
    return np.log((1 - share) * usual.pdf(error) + share * wide.pdf(error))


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson", "cox"])
def test_a_candidates_are_scored_by_the_outcomes_likelihood(family, monkeypatch):
    data, chain = family_chain(family, "x * z", GAPS, trees=60 * (family == "linear"))
    link, candidates = covariate_link(chain), np.random.default_rng(1).uniform(-2, 2, (GAPS, 3))
    exact = []
    for values in candidates.T:
        chain.put(0, values.copy())
        exact.append(textbook_likelihood(family, data.y[:GAPS].to_numpy(float), chain, link))
    ((_, rows),) = link._gaps(chain.table)

    def discrepancy():
        scores = link._likelihood(chain, rows, rows.arrays(chain.cells), candidates)
        return np.ptp(scores - np.transpose(exact), axis=1).max()

    assert discrepancy() < 1e-3
    monkeypatch.setattr(link, "reading", None)  # the formula's terms then keep the present value
    assert discrepancy() > 1e-2


def parameter_draws(chain, link, read, count=2500):
    """[1, draw, parameter] of the outcome's model, with the fill held."""
    (inputs, seen), rng, drawn = present_inputs(chain, link, np.arange(ROWS)), np.random.default_rng(1), []
    design = link.outcome.predictors.block(inputs).design[:, :ROWS]
    lines = np.polyfit(chain.column(0), design.T.astype(float), 1)
    for _ in range(count):
        link.outcome.update(rng, inputs, seen)
        drawn.append(read(lines))
    return np.array(drawn)[None, 100:]


def moments_z(draws, weights, *grids):
    """The largest z-score of the draws' means and variances, against those of a posterior on a grid."""
    means = np.array([(weights * grid).sum() for grid in grids])
    variances = [(weights * (grid - mean) ** 2).sum() for grid, mean in zip(grids, means, strict=True)]
    return max(worst_z(draws, means), worst_z((draws - means) ** 2, variances))


def overweigh(patch):
    update = rates.update_surface

    def planted(rng, block, *rest):
        block.weights[:] *= 2
        update(rng, block, *rest)

    patch.setattr(rates, "update_surface", planted)


def test_a_count_model_has_its_posterior_by_quadrature(monkeypatch):
    """The coefficients come from a normal approximation, whose error here is below Monte Carlo error."""
    data, chain = family_chain("poisson", "x", 1)
    link, x = covariate_link(chain), chain.column(0)
    ends = (-0.1, 0.9), (0.6, 1.4), (0, 2.5)
    slope, intercept, log_size = np.meshgrid(*(np.linspace(*pair, 25) for pair in ends), sparse=True)
    size, heights = np.exp(log_size), stats.expon.logpdf(np.exp(-log_size / 2)) - log_size / 2
    for at, y in zip(x, data.y, strict=True):
        heights = heights + stats.nbinom.logpmf(y, size, size / (size + np.exp(intercept + slope * at)))

    def z_score():
        model = link.outcome
        draws = parameter_draws(
            chain, link, lambda lines: [*lines @ model.rate.surface.coefficients, np.log(model.size[0])]
        )
        return moments_z(draws, softmax(heights), slope, intercept, log_size)

    assert z_score() < 4
    overweigh(monkeypatch)
    assert z_score() > 4


def test_a_missing_count_is_its_models_quantile(monkeypatch):
    _, chain = family_chain("poisson", "x", 1)
    link, noise = covariate_link(chain), fresh_noise(np.random.default_rng(1), ROWS)
    model, (inputs, _) = link.outcome, present_inputs(chain, link, np.arange(ROWS))
    mean = np.exp(model.rate.at(model.predictors.block(inputs)))
    exact = stats.nbinom.ppf(noise[1], model.size, model.size / (model.size + mean))
    assert np.allclose(model.field.numbers(model.draw(inputs, noise)[0]), exact)
    monkeypatch.setattr(model, "size", np.array([1e6]))  # Poisson draws
    assert not np.allclose(model.field.numbers(model.draw(inputs, noise)[0]), exact)


def test_a_hazard_model_has_its_posterior_by_quadrature(monkeypatch):
    """The gamma baseline is integrated out exactly. The coefficients are drawn as for counts."""
    _, chain = family_chain("cox", "x", 1)
    link, x = covariate_link(chain), chain.column(0)
    (hazard,), (spells,) = link.outcome.hazards, present_inputs(chain, link, np.arange(ROWS))[1]
    slope, intercept = np.meshgrid(np.linspace(-0.1, 0.9, 41), np.linspace(-4, 10, 57))
    eta, prior = intercept[..., None] + slope[..., None] * x, hazards._HAZARD_PRIOR
    shape = prior + np.bincount(spells.slots[1], spells.events)
    rate = prior + np.exp(eta) @ exposures(hazard, spells)
    weights = softmax(eta @ spells.events - np.log(rate) @ shape + stats.norm.logpdf(intercept, 0, 10))
    log_hazards = np.tensordot(weights, intercept[..., None] + digamma(shape) - np.log(rate))

    def read(lines):
        slope, intercept = lines @ hazard.rate.surface.coefficients
        return [slope, *(intercept + np.log(hazard.baseline[0]))]

    def z_scores():
        draws = parameter_draws(chain, link, read)
        return moments_z(draws[..., :1], weights, slope), worst_z(draws[..., 1:], log_hazards)

    assert max(z_scores()) < 4
    overweigh(monkeypatch)
    monkeypatch.setattr(hazard, "widths", hazard.widths / 2)  # and time at risk is lost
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
    ("kind", "step"),
    [
        *[(kind, step) for kind in ("normal", "hurdle", "bounded") for step in (0, 1)],
        ("cluster", 0),
        ("3 levels", 0),
        ("28 levels", 0),
    ],
)
def test_a_covariates_step_keeps_its_equation_times_the_likelihood(kind, step, monkeypatch):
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
    chain = warm_chain(data, "y ~ x * z", columns=columns)
    link, leaders = covariate_link(chain), np.arange(GAPS) // 4 * 4 if kind == "cluster" else np.arange(GAPS)
    if kind in ("hurdle", "bounded"):
        link.prior.number.noise.settings[SHARE:] = 0.4, -1.0, 4.0
    ((_, rows),), predictive = link._gaps(chain.table), link.prior.predict(chain, chain.gaps[0])
    arrays = rows.arrays(chain.cells)
    pool = np.transpose([predictive.draw(fresh_noise(rng, GAPS))[0] for _ in range(2000)])[leaders]
    scores = CovariateLink._likelihood(link, chain, rows, arrays, pool)
    scores = pd.DataFrame(scores).groupby(leaders).transform("sum").to_numpy()
    below, first = softmax(scores, axis=1).cumsum(axis=1), np.unique(leaders)

    def p_value():
        drawn = []
        for _ in range(60):
            start = values = pool[np.arange(GAPS), (below < rng.random(GAPS)[leaders, None]).sum(axis=1)]
            for _ in range(30 if step else 3):
                keys = rng.random(GAPS)[leaders]
                candidates, _, chosen = link._step(chain, rows, arrays, predictive, values, keys, step)
                values = candidates[np.arange(GAPS), chosen]
            assert (values != start).mean() > 0.2
            drawn.append(values[first])
        return fit_to_weighted(drawn, pool[first], scores[first])

    assert p_value() > LEVEL
    likelihood = link._likelihood
    monkeypatch.setattr(link, "_likelihood", lambda *arguments: 0.3 * likelihood(*arguments))
    assert p_value() < LEVEL


@pytest.mark.parametrize(("limits", "inflation"), [((2, np.inf), 8), ((-3, -1.5), 8), ((31, np.inf), 1.2)])
def test_a_finer_step_keeps_a_truncated_mixture(limits, inflation, monkeypatch):
    """With no likelihood to weigh them, candidates near a draw must be draws themselves."""
    rng, n, limits = np.random.default_rng(0), 20_000, np.array(limits, float)
    normals = np.zeros(n, np.float32), np.ones(n, np.float32)
    predictive = Numbers(*normals, np.array([1, 0.2, 0, inflation]), IDENTITY, limits, None, np.empty((1, 0)))
    noise = np.empty((NOISE_ROWS, n, CANDIDATES))

    def p_value():
        values = predictive.draw(fresh_noise(rng, n))[0]
        for _ in range(15):
            spread_noise(rng.random(n), 1, noise)
            values = _number_candidates(predictive, values, noise, 1, tuple(limits))[0][:, 1].copy()
        usual, wide = (stats.truncnorm.cdf(values / sd, *limits / sd) for sd in (1, np.sqrt(inflation)))
        return stats.kstest(0.8 * usual + 0.2 * wide, "uniform").pvalue

    assert p_value() > LEVEL
    monkeypatch.setattr(  # the component is chosen as if neither were truncated
        "bayesimpute.models.chained.compatible.links.narrow_to_present",
        lambda *given: narrow_to_present(*given[:3], np.array([-np.inf, np.inf]), *given[4:]),
    )
    assert p_value() < LEVEL


def test_a_block_of_covariates_has_its_equations_times_the_likelihood(monkeypatch):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, ROWS))
    data = pd.DataFrame({"x": x, "v": x + 0.05 * rng.normal(size=ROWS), "z": z})
    data["y"] = x * (1 + z / 2) + rng.normal(size=ROWS)
    data.loc[: GAPS - 1, ["x", "v"]] = np.nan
    chain = warm_chain(data, "y ~ x * z")
    (link,) = (link for link in chain.links if hasattr(link, "blocks"))
    ((block, rows),), likelihood, pool, scores = link.rows.items(), link.inner.present_likelihood, [], []

    def summaries():
        """Each row's x, and how far its near copy lies from it."""
        return np.append(chain.cells[:GAPS], chain.cells[GAPS:] - chain.cells[:GAPS])

    for _ in range(1000):
        for at, j in enumerate(block):
            chain.put(j, link.equations[block[at:]].predict(chain, rows.rows).draw(fresh_noise(rng, GAPS))[0])
        pool.append(summaries())
        scores.append(np.tile(likelihood(chain, rows), 2))

    def p_value():
        drawn = []
        for _ in range(10):
            for _ in range(40):
                link._move(rng, chain, block, rows)
            drawn.append(summaries())
        return fit_to_weighted(drawn, np.transpose(pool), np.transpose(scores))

    assert p_value() > LEVEL
    monkeypatch.setattr(link.inner, "present_likelihood", lambda *arguments: 0.1 * likelihood(*arguments))
    assert p_value() < LEVEL
