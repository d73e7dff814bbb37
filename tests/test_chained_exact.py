"""The chained samplers that have no graph of their own, against exact references and a planted bug each."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from awkward import impute
from chains import LEVEL, assemble, fills, uniformity, warm_chain
from graph_checks import worst_z
from scipy import stats
from scipy.special import expit

import bayesimpute as bi
from bayesimpute.models.chained import normal_chain
from bayesimpute.models.chained.chain import Chain
from bayesimpute.models.chained.families.base import Predictive
from bayesimpute.models.chained.matching import NEAREST
from bayesimpute.models.chained.pilot.rough_fill import draw_gaps
from bayesimpute.models.chained.spec import UNSHRUNK, Spec, transform
from bayesimpute.models.chained.terms.linear import Linear


def enumerated(x, y, prior):
    """The chance of each fill of a logit's gaps, by quadrature over its intercept, slope and horseshoe."""
    z, u = np.linspace(-6, 6, 61), np.linspace(-15, 15, 60)  # u: the log of a product of two half-Cauchys
    intercept, z, u = np.meshgrid(np.linspace(-12, 12, 97), z, u, indexing="ij", sparse=True)
    scale = prior.widths[0] * np.exp(u)
    spread = np.hypot(scale, prior.slabs[1])
    weights = np.exp(-0.5 * (intercept / prior.slabs[0]) ** 2 - 0.5 * z**2) * u / np.sinh(u) / spread
    chances = [expit(intercept + z * scale * prior.slabs[1] / spread * level) for level in (0, 1)]
    found = []
    for fill in product([0, 1], repeat=np.isnan(y).sum()):
        rows = zip(x, [*fill, *y[len(fill) :]], strict=True)
        found.append((weights * np.prod([chances[k] if one else 1 - chances[k] for k, one in rows], 0)).sum())
    return np.array(found) / sum(found)


def test_a_tiny_table_has_its_enumerated_posterior(monkeypatch):
    x, y = [0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1], np.array([*[np.nan] * 3, 0, 0, 0, 1, 1, 1, 1, 0])
    data = pd.DataFrame({"x": x, "y": y})
    prior = assemble(data).equation(1).family.predictor.linear.prior
    assert prior.groups[1] != UNSHRUNK
    exact = enumerated(x, y, prior)

    def z_score():
        runs = [impute(data, "linear", m=1000, seed=seed).posterior.cells for seed in range(4)]
        return worst_z((np.concatenate(runs) @ [4, 2, 1])[..., None] == np.arange(8), exact)

    assert z_score() < 4
    monkeypatch.setattr(Linear, "update", lambda *_: None)  # a sampler that never moves passes B
    assert z_score() > 4


def test_cross_products_give_the_general_equations_very_draws(monkeypatch):
    """Fed the same random numbers, the two routes differ by rounding alone, sweep after sweep."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)), columns=list("abc"))
    data = data.mask(rng.random(data.shape) < 0.3).assign(g=rng.choice(list("uvw"), 200))
    assembly = assemble(data, {"c": bi.Column(bounds=(-9, 9))})  # its response is shifted and scaled
    assert normal_chain.suits(assembly)
    monkeypatch.setattr(normal_chain, "SEARCH_AT", None)

    def difference():
        fast, general = (
            kind(assembly, np.random.default_rng(1)) for kind in (normal_chain.NormalChain, Chain)
        )
        for name, array in (*fast.named.items(), *general.named.items()):
            if name.endswith("coefficients"):
                array[0, 0] = 0.1  # past the general route's own start
        for _ in range(20):
            fast.sweep()
            for step in general.steps:
                step.update(general.rng, general.state)
                step.fill(general.state, general.rng.standard_normal((1, len(general.state.gaps[step.j]))))
        return np.abs(fast.cells - general.cells).max()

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


def test_reduced_equations_draw_a_block_afresh_from_its_predictive(monkeypatch):
    """p(a | z) p(b | a, z). The slopes are unshrunk, and 300 rows leave their prior no say."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=340)
    a = z + rng.normal(size=340)
    data = pd.DataFrame({"z": z, "a": a, "b": a + 0.5 * z + 0.1 * rng.normal(size=340)})
    data.loc[:39, ["a", "b"]] = np.nan

    def p_value():
        chain = warm_chain(data)
        (block,), state = chain.blocks.blocks, chain.state
        seen, drawn = state.table.values[[0, *block], 40:].T, []
        for turn in range(1000):
            for step in chain.steps:
                step.update(chain.rng, state)
                state.put(step.j, np.full(40, 2.0))
            chain.blocks.move(chain.rng, state)
            drawn.append([state.column(j)[turn % 40] for j in (0, *block)])
        drawn = np.array(drawn)
        return min(
            uniformity(predictive_places(seen[:, :k], seen[:, k], drawn[:, :k], drawn[:, k], 298 - k))
            for k in (1, 2)
        )

    assert p_value() > LEVEL
    monkeypatch.setattr(Spec, "without", lambda spec, dropped: spec)
    assert p_value() < LEVEL


def test_a_number_that_must_agree_with_a_class_is_a_truncated_normal(monkeypatch):
    x = np.random.default_rng(0).normal(size=300)
    data = pd.DataFrame({"x": np.where(np.arange(300) < 100, np.nan, x), "high": x > 0})
    chain = warm_chain(data, {"high": bi.Column(derive="x > 0")})
    (step,), field, high = chain.steps, chain.state.table.fields[0], x[:100] > 0
    equation = step.conditionals[0].equation
    centre, precision = equation.predict(chain.state, chain.state.gaps[0]).parameters
    normal = stats.norm(centre, precision**-0.5)
    edge = normal.cdf(transform(equation.spec.transformation, -field.center / field.scale))

    def p_value():
        below = normal.cdf(transform(equation.spec.transformation, fills(chain, step, 300)[9::10]))
        return uniformity(np.where(high, (below - edge) / (1 - edge), below / edge))

    assert p_value() > LEVEL
    draw = Predictive.draw
    monkeypatch.setattr(Predictive, "draw", lambda own, noise: draw(own, noise + [[0.5], [0], [0]]))
    assert p_value() < LEVEL


def test_a_condition_is_weighed_by_its_blank_follow_up():
    """Bayes' rule: the equation's odds, times the ratio of the chances of a blank, which are beta."""
    rng = np.random.default_rng(0)
    smoker = rng.random(300) < 0.4
    data = pd.DataFrame({"smoker": smoker.astype(float), "dose": smoker * rng.uniform(1, 9, 300)})
    data.loc[:99, "smoker"], data.loc[:79, "dose"] = np.nan, np.nan
    chain = warm_chain(data, {"dose": bi.Column(only_if="smoker == 1", otherwise=0)})
    (step,), state = (step for step in chain.steps if step.j == 0), chain.state
    (blank,) = step.state()["column 0/blank"]
    counts, drawn = np.bincount(2 * state.fills(0)[0].astype(int) + (np.arange(100) < 80)), []
    for _ in range(300):
        step.update(rng, state)
        drawn.append(blank.copy())
    assert uniformity(stats.beta.cdf(drawn, counts[1::2] + 0.5, counts[::2] + 0.5)) > LEVEL
    assert uniformity(stats.beta.cdf(drawn, counts[::2] + 0.5, counts[1::2] + 0.5)) < LEVEL
    blank[:] = 0.9, 0.3
    weights = step.conditionals[0].equation.predict(state, state.gaps[0]).parameters[0][0] * blank

    def p_value():
        drawn = fills(chain, step, 40)
        assert (drawn[:, 80:] == smoker[80:100]).all()
        return stats.binomtest(int(drawn[:, :80].sum()), 40 * 80, weights[1] / weights.sum()).pvalue

    assert p_value() > LEVEL
    blank[:] = 1
    assert p_value() < LEVEL


def test_matching_takes_the_nearest_donors_by_their_weights():
    rng = np.random.default_rng(0)
    x = np.append(np.full(100, 0.3), rng.normal(size=40))
    y = np.where(np.arange(140) < 100, np.nan, x + 0.3 * rng.normal(size=140))
    chain = warm_chain(pd.DataFrame({"x": x, "y": y}), {"y": bi.Column(method="pmm")})
    (step,), nearest = chain.steps, 100 + np.argsort(np.abs(x[100:] - 0.3))[:NEAREST]
    donors, own = chain.state.table.values[1, nearest], step.conditionals[0].equation.state()
    weights = np.diff(own["weights"])[[own["donors"].tolist().index(donor) for donor in donors]]

    def p_value():
        counts = (fills(chain, step, 30).reshape(-1, 1) == donors).sum(axis=0)
        return stats.chisquare(counts, 3000 * weights / weights.sum()).pvalue

    assert p_value() > LEVEL
    own["weights"][:] = np.arange(41)
    assert p_value() < LEVEL
