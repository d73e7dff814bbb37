"""The chained samplers that have no graph of their own, against exact references and a planted bug each."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from awkward import impute
from graph_checks import worst_z
from scipy import stats
from scipy.special import expit

import bayesimpute as bi
from bayesimpute.models.chained import agreement, joint, links, normal_chain, regressions, ties
from bayesimpute.models.chained.chain import Chain, RegressionLink, pack
from bayesimpute.models.chained.equations import fresh_noise
from bayesimpute.models.chained.kernels.gaussian import draw_gaps
from bayesimpute.models.chained.kernels.surface import UNSHRUNK
from bayesimpute.models.chained.matching import NEAREST
from bayesimpute.models.chained.plan import Plan
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

LEVEL = 1e-4  # of each test of fit


def linear_plan(data, columns=None):
    return Plan.of(Table.from_frame(data, columns), bi.ChainedEquations(trees=0).priors)


def warm_chain(data, columns=None):
    chain = links.chain_starter(linear_plan(data, columns), Run(2, 0))(np.random.default_rng(0))
    for _ in range(10):
        chain.sweep()
    return chain


def uniformity(places):
    return stats.kstest(np.ravel(places), "uniform").pvalue


def enumerated(x, y, prior):
    """The chance of each fill of a logit's gaps, by quadrature over its intercept, slope and horseshoe."""
    z, u = np.linspace(-6, 6, 61), np.linspace(-15, 15, 60)  # u: the log of a product of two half-Cauchys
    intercept, z, u = np.meshgrid(np.linspace(-12, 12, 97), z, u, indexing="ij", sparse=True)
    scale = prior.family[0] * np.exp(u)
    spread = np.hypot(scale, prior.slab)
    weights = np.exp(-0.5 * (intercept / prior.intercept) ** 2 - 0.5 * z**2) * u / np.sinh(u) / spread
    chances = [expit(intercept + z * scale * prior.slab / spread * level) for level in (0, 1)]
    found = []
    for fill in product([0, 1], repeat=np.isnan(y).sum()):
        rows = zip(x, [*fill, *y[len(fill) :]], strict=True)
        found.append((weights * np.prod([chances[k] if one else 1 - chances[k] for k, one in rows], 0)).sum())
    return np.array(found) / sum(found)


def test_a_tiny_table_has_its_enumerated_posterior(monkeypatch):
    x, y = [0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1], np.array([*[np.nan] * 3, 0, 0, 0, 1, 1, 1, 1, 0])
    data = pd.DataFrame({"x": x, "y": y})
    prior = linear_plan(data).equation(1).choice.prior
    assert prior.families[1] != UNSHRUNK
    exact = enumerated(x, y, prior)

    def z_score():
        runs = [impute(data, "linear", m=1000, seed=seed).posterior.cells for seed in range(4)]
        return worst_z((np.concatenate(runs) @ [4, 2, 1])[..., None] == np.arange(8), exact)

    assert z_score() < 4
    monkeypatch.setattr(regressions, "update_terms", lambda *_: None)  # a sampler that never moves passes B
    assert z_score() > 4


def test_cross_products_give_the_general_equations_very_draws(monkeypatch):
    """Fed the same random numbers, the two routes differ by rounding alone, sweep after sweep."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)), columns=list("abc"))
    data = data.mask(rng.random(data.shape) < 0.3).assign(g=rng.choice(list("uvw"), 200))
    plan = linear_plan(data, {"c": bi.Column(bounds=(-9, 9))})  # its response is shifted and scaled

    def difference():
        fast, general = (
            kind(plan, [RegressionLink(plan, j) for j in range(3)], np.random.default_rng(1))
            for kind in (normal_chain.NormalChain, Chain)
        )
        assert normal_chain.suits(plan, fast.links)
        for link in (*fast.links, *general.links):
            link.equation.number.surface.coefficients[0] = 0.1  # past the general route's own start
        for _ in range(20):
            fast.sweep()
            for link in general.links:
                link.update(general.rng, general)
                link.fill(general, general.rng.standard_normal((1, len(general.gaps[link.j]))))
        ours, theirs = (np.append(chain.cells, np.arcsinh(pack(chain.links))) for chain in (fast, general))
        return np.abs(ours - theirs).max()

    assert difference() < 1e-3
    restore = normal_chain.restore_products
    monkeypatch.setattr(
        normal_chain, "restore_products", lambda *given: restore(*given[:2], given[2][:, 1:].copy())
    )
    assert difference() > 1e-2


COVARIANCE = np.array([[1, 0.6, 0.5], [0.6, 1, 0.9], [0.5, 0.9, 1]])


@pytest.mark.parametrize("gaps", list(product([False, True], repeat=3))[1:], ids=str)
def test_a_rows_gaps_have_their_conditional_normal(gaps):
    """The draw is linear in its noise, so four draws show its mean and covariance."""
    gaps, row, precision = np.array(gaps), np.array([1.0, -2.0, 0.5]), np.linalg.inv(COVARIANCE)
    slopes = COVARIANCE[gaps][:, ~gaps] @ np.linalg.inv(COVARIANCE[~gaps][:, ~gaps])
    spread = COVARIANCE[gaps][:, gaps] - slopes @ COVARIANCE[~gaps][:, gaps]

    def error(precision):
        rows = np.tile(row, (4, 1))
        draw_gaps(rows, np.tile(gaps, (4, 1)), precision, np.eye(4, 3, -1))
        assert (rows[:, ~gaps] == row[~gaps]).all()
        root = (rows[1:] - rows[0])[:, gaps]
        return np.abs([*(rows[0, gaps] - slopes @ row[~gaps]), *(root.T @ root - spread).flat]).max()

    assert error(precision) < 1e-12
    assert error(1.1 * precision) > 1e-3


def predictive_places(x, y, at, drawn, degrees):
    """Where draws fall in the Student-t predictive distribution of y given x, under flat priors."""
    x, at = (np.column_stack([np.ones(len(part)), part]) for part in (x, at))
    slopes, (squares,), *_ = np.linalg.lstsq(x, y, rcond=None)
    leverage = np.einsum("ij,jk,ik->i", at, np.linalg.inv(x.T @ x), at)
    return stats.t.cdf((drawn - at @ slopes) / np.sqrt(squares / degrees * (1 + leverage)), degrees)


def test_tied_gaps_have_the_joint_normals_posterior_predictive(monkeypatch):
    """With a Wishart precision on n degrees of freedom, each gap given those before it is Student-t."""
    rng, n = np.random.default_rng(0), 16
    data = rng.multivariate_normal(np.zeros(3), COVARIANCE, n)
    data[0] = 6, 0, 0  # far out, where the doubt about the parameters counts
    features = np.ascontiguousarray(data.T)
    model = joint.Joint(np.arange(3), np.arange(3), np.zeros(3), np.eye(3))
    monkeypatch.setattr(joint, "_scatter", lambda centred, _: centred.T @ centred)  # no ridge

    def p_value():
        row, mask = np.array([0]), np.array([[False, True, True]])
        drawn = np.vstack([joint.redraw_tied(model, features, row, mask, rng) for _ in range(4000)])
        return min(
            uniformity(predictive_places(data[:, :k], data[:, k], drawn[:, :k], drawn[:, k], n - 2 + k))
            for k in (1, 2)
        )

    assert p_value() > LEVEL
    fixed = np.linalg.inv(np.cov(features, ddof=0))
    monkeypatch.setattr(joint, "draw_gaps", lambda rows, mask, _, noise: draw_gaps(rows, mask, fixed, noise))
    assert p_value() < LEVEL


def test_reduced_equations_draw_a_block_afresh_from_its_predictive(monkeypatch):
    """p(a | z) p(b | a, z). The slopes are clear, so unshrunk, and 300 rows leave their prior no say."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=340)
    a = z + rng.normal(size=340)
    data = pd.DataFrame({"z": z, "a": a, "b": a + 0.5 * z + 0.1 * rng.normal(size=340)})
    data.loc[:39, ["a", "b"]] = np.nan

    def p_value():
        chain = warm_chain(data)
        (block,) = chain.ties.blocks
        seen, drawn = chain.table.values[[0, *block], 40:].T, []
        for turn in range(1000):
            for link in chain.links:
                link.update(chain.rng, chain)
                chain.put(link.j, np.full(40, 2.0))
            chain.ties.loosen(chain)
            drawn.append(chain.features[np.add([0, *block], 1), turn % 40])
        drawn = np.array(drawn)
        return min(
            uniformity(predictive_places(seen[:, :k], seen[:, k], drawn[:, :k], drawn[:, k], 298 - k))
            for k in (1, 2)
        )

    assert p_value() > LEVEL
    monkeypatch.setattr(ties, "without", lambda recipe, dropped: recipe)
    assert p_value() < LEVEL


def fills(chain, link, count):
    """[draw, gap], with the parameters held."""
    rng, drawn = np.random.default_rng(1), []
    for _ in range(count):
        link.fill(chain, fresh_noise(rng, len(chain.gaps[link.j])))
        drawn.append(chain.fills(link.j)[0].copy())
    return np.array(drawn)


def test_a_number_that_must_agree_with_a_class_is_a_truncated_normal(monkeypatch):
    x = np.random.default_rng(0).normal(size=300)
    data = pd.DataFrame({"x": np.where(np.arange(300) < 100, np.nan, x), "high": x > 0})
    chain = warm_chain(data, {"high": bi.Column(derive="x > 0")})
    (link,), field, high = chain.links, chain.table.fields[0], x[:100] > 0
    predicted = link.inner.equation.predict(chain, chain.gaps[0])
    assert np.array_equal(*predicted.warp)
    normal = stats.norm(predicted.centre, predicted.precision**-0.5)
    edge = normal.cdf(-field.center / field.scale)

    def p_value():
        below = normal.cdf(fills(chain, link, 30))
        return uniformity(np.where(high, (below - edge) / (1 - edge), below / edge))

    assert p_value() > LEVEL
    remixed = agreement.remixed
    monkeypatch.setattr(agreement, "remixed", lambda noise, turn: remixed(noise, turn) + [[0.5], [0], [0]])
    assert p_value() < LEVEL


def test_a_condition_is_weighed_by_its_blank_follow_up():
    """Bayes' rule: the equation's odds, times the ratio of the chances of a blank, which are beta."""
    rng = np.random.default_rng(0)
    smoker = rng.random(300) < 0.4
    data = pd.DataFrame({"smoker": smoker.astype(float), "dose": smoker * rng.uniform(1, 9, 300)})
    data.loc[:99, "smoker"], data.loc[:79, "dose"] = np.nan, np.nan
    chain = warm_chain(data, {"dose": bi.Column(only_if="smoker == 1", otherwise=0)})
    (link,) = (link for link in chain.links if link.j == 0)
    counts, drawn = np.bincount(2 * chain.fills(0)[0].astype(int) + (np.arange(100) < 80)), []
    for _ in range(300):
        link.update(rng, chain)
        drawn.append(link.blank[0].copy())
    assert uniformity(stats.beta.cdf(drawn, counts[1::2] + 0.5, counts[::2] + 0.5)) > LEVEL
    assert uniformity(stats.beta.cdf(drawn, counts[::2] + 0.5, counts[1::2] + 0.5)) < LEVEL
    link.blank[0] = 0.9, 0.3
    weights = link.inner.equation.predict(chain, chain.gaps[0]).shares[0] * link.blank[0]

    def p_value():
        drawn = fills(chain, link, 40)
        assert (drawn[:, 80:] == smoker[80:100]).all()
        return stats.binomtest(int(drawn[:, :80].sum()), 40 * 80, weights[1] / weights.sum()).pvalue

    assert p_value() > LEVEL
    link.blank[0] = 1
    assert p_value() < LEVEL


def test_matching_takes_the_nearest_donors_by_their_weights():
    rng = np.random.default_rng(0)
    x = np.append(np.full(100, 0.3), rng.normal(size=40))
    y = np.where(np.arange(140) < 100, np.nan, x + 0.3 * rng.normal(size=140))
    chain = warm_chain(pd.DataFrame({"x": x, "y": y}), {"y": bi.Column(method="pmm")})
    (link,), nearest = chain.links, 100 + np.argsort(np.abs(x[100:] - 0.3))[:NEAREST]
    donors = chain.table.values[1, nearest]
    weights = np.diff(link.below)[[link.values.tolist().index(donor) for donor in donors]]

    def p_value():
        counts = (fills(chain, link, 30).reshape(-1, 1) == donors).sum(axis=0)
        return stats.chisquare(counts, 3000 * weights / weights.sum()).pvalue

    assert p_value() > LEVEL
    link.below[:] = np.arange(41)
    assert p_value() < LEVEL
