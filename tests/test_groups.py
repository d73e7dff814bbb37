"""Two-level data."""

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.terms import Predictor

GROUP = {"school": bi.Column(role="group")}


def impute(data, columns=GROUP, model="linear", **options):
    return bi.impute(data, model, columns=columns, **({"m": 10, "seed": 1, "progress": False} | options))


def schools(clusters=60, size=12, seed=0):
    """x acts on y one way within schools and the other way between them."""
    rng = np.random.default_rng(seed)
    school = np.repeat(np.arange(clusters), size)
    centre, own = rng.normal(size=clusters)[school], rng.normal(size=len(school))
    funding = (centre[::size] + rng.normal(0, 0.5, clusters))[school]
    y = own - 2 * centre + rng.normal(0, 1.5, clusters)[school] + rng.normal(0, 0.5, len(school))
    return pd.DataFrame({"school": school, "x": centre + own, "funding": funding, "y": y}), rng


@pytest.mark.parametrize("model", ["linear", "auto"])
def test_fills_keep_the_variation_within_and_between_clusters(model):
    truth, rng = schools()
    data = truth.mask((rng.random(truth.shape) < 0.25) & [False, True, False, True])
    result = impute(data, model=model)

    def within(table):
        centred = table[["x", "y"]] - table.groupby("school")[["x", "y"]].transform("mean")
        slope = centred.x @ centred.y / (centred.x @ centred.x)
        return slope, (centred.y - slope * centred.x).std()

    found = np.array([within(table) for table in result])
    assert (np.abs(found.mean(axis=0) - within(truth)) < 4 * found.std(axis=0, ddof=1)).all()


def test_coefficients_and_intercepts_are_drawn_jointly_from_their_exact_conditional():
    rng, n, draws = np.random.default_rng(0), 64, 3000
    codes = np.arange(n) % 4
    design = np.array([np.ones(n), codes - 1.5, rng.normal(size=n), codes], np.float32)
    weights, y = rng.uniform(1, 9, n).astype(np.float32), rng.normal(size=n) + codes
    spec = Spec(np.arange(4), np.zeros(3, int), np.array([4]), np.array(True), np.zeros(3), *np.empty((4, 0)))
    x = np.column_stack([design[:3].T, np.eye(4)[codes]])
    covariance = np.linalg.inv(x.T * weights @ x + np.diag([0.01, 1.25, 1.25, *[10] * 4]))
    found = np.empty((draws, 7))
    for draw in found:
        predictor = Predictor(spec, Priors(0, 2.0, 1.0, 1.0), 3.0)
        state = predictor.state()
        state["random_effects/effects"][:] = effects = np.array([1, -2, 0, 2])
        residual = (y - 3 - effects[codes]).astype(np.float32)
        predictor.update(rng, Design(design, weights, residual, None, None, n))
        draw[:] = *state["linear/coefficients"][0], *state["random_effects/effects"][0]
    white = np.linalg.solve(np.linalg.cholesky(covariance), (found - covariance @ (x.T * weights @ y)).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(draws)
    assert np.abs(np.cov(white) - np.eye(7)).max() < 4 * np.sqrt(2 / draws)


def test_a_cluster_with_no_observed_value_is_predicted_from_cluster_means():
    truth, _ = schools(100)
    data = truth.drop(columns="funding").assign(y=truth.y.mask(truth.school >= 70))
    guess = impute(data).point()
    means = guess[guess.school >= 70].groupby("school").mean()
    assert np.polyfit(means.x, means.y, 1)[0] < -1


def test_a_cluster_level_column_has_one_value_a_cluster():
    truth, rng = schools()
    truth["kind"] = np.where(truth.funding > 0.5, "private", np.where(truth.funding > -0.5, "mixed", "state"))
    data = truth.copy()
    data.loc[(data.school < 15) | (rng.random(len(data)) < 0.3), ["funding", "kind"]] = np.nan
    result = impute(data)
    assert "funding: constant within each school, so it has one value a cluster" in result.notes
    for table in [*result, result.point()]:
        assert (table.groupby("school")[["funding", "kind"]].nunique() == 1).all().all()
        known = table.school >= 15
        np.testing.assert_allclose(table.funding[known], truth.funding[known], atol=1e-12)
    cells = result.cells().query("column == 'funding' and row < 180")
    assert 0.35 < cells.sd.mean() < 0.8
    assert np.corrcoef(cells.estimate.astype(float), truth.funding[:180])[0, 1] > 0.6


@pytest.mark.filterwarnings("ignore:The chains did not settle")
def test_a_shift_moves_whole_clusters_and_spares_known_ones():
    truth, _ = schools(30, 5)
    data = truth.assign(funding=truth.funding.mask((truth.school < 15) | (truth.index % 5 == 0)))
    result = impute(data, max_sweeps=10)
    shifted = impute(data, GROUP | {"funding": bi.Column(delta=2)}, max_sweeps=10)
    np.testing.assert_allclose(shifted[0].funding - result[0].funding, 2 * (data.school < 15), atol=1e-9)
    np.testing.assert_allclose(shifted.impute_new(data[:3])[4].funding, shifted[4].funding[:3])


@pytest.mark.parametrize(
    "label",
    [
        lambda k: k * 1000.5 - 7,
        lambda k: "school " + k.astype(str),
        lambda k: pd.Timestamp("2020-01-01") + pd.to_timedelta(k, "D"),
        lambda k: k.astype(object).where(k % 2 == 0, k.astype(str)),
        lambda k: pd.Categorical(k, categories=range(99)),
        lambda k: k > 10,
        lambda k: k.where(k < 10, 100 + k.index.to_numpy()),
        lambda k: k.index,
    ],
    ids=["numbers", "text", "dates", "mixed", "unused", "two", "some of one", "all of one"],
)
def test_any_labels_and_clusters_of_one(label):
    truth, rng = schools(20, 6)
    data = truth.assign(school=label(truth.school), y=truth.y.mask(rng.random(120) < 0.2)).sample(
        frac=1, random_state=0
    )
    result = impute(data, m=4)
    assert result[0].school.equals(data.school) and result[0].y.between(-15, 15).all()
    assert result.impute_new(data[:20])[0].y.between(-15, 15).all()


def test_new_rows_use_their_fitted_cluster_or_learn_an_unseen_one():
    truth, _ = schools(100)
    fitted, unseen = truth[truth.school < 70], truth[truth.school >= 70]
    result = impute(fitted.assign(x=fitted.x.mask(fitted.index % 9 == 0)))
    rows = fitted[1::12].assign(y=np.nan, funding=np.nan)
    guess = result.impute_new(rows).point()
    assert (guess.y - truth.y[rows.index]).std() < 0.8
    np.testing.assert_allclose(guess.funding, truth.funding[rows.index], atol=1e-12)
    pd.testing.assert_frame_equal(result.impute_new(rows[3:4]).point(), guess[3:4], atol=1e-5)
    hidden = unseen.index % 3 == 0
    new = result.impute_new(unseen.assign(y=unseen.y.mask(hidden), funding=np.nan))
    assert (new.point().y - unseen.y)[hidden].std() < 0.9  # 1.6 or more with the intercept unknown
    assert (new[0].groupby("school").funding.nunique() == 1).all()
    alone = result.impute_new(unseen.assign(y=np.nan)).cells()
    assert alone.sd.mean() > 1.3


def test_a_cluster_level_covariate_is_drawn_compatible_with_a_cross_level_product():
    truth, rng = schools()
    truth["y"] = truth.x * truth.funding + rng.normal(0, 0.7, len(truth))
    data = truth.assign(funding=truth.funding.mask(truth.school < 20))
    result = impute(data, analysis="y ~ x * funding + (1 | school)")
    assert (result[0].groupby("school").funding.nunique() == 1).all()
    assert (result.point().funding - truth.funding)[:240].std() < 0.3  # 0.55 from the cluster means alone
    new = result.impute_new(data[:24].assign(school=99 + data.school[:24]))
    assert (new[0].groupby("school").funding.nunique() == 1).all()


def test_an_unseen_cluster_is_not_split_between_batches(monkeypatch):
    truth, _ = schools(30, 5)
    result = impute(truth[truth.school < 20], m=2)
    monkeypatch.setattr("bayesimpute.models.chained.new_rows._WORKING_CELLS", 1)
    rows = truth[90:].assign(funding=np.nan)
    assert (result.impute_new(rows)[0].groupby("school").funding.nunique() == 1).all()


def test_labels_that_cannot_work_are_refused():
    truth, _ = schools(10, 4)
    gapped = truth.assign(school=truth.school.mask(truth.index < 3))
    with pytest.raises(ValueError, match="'school' is missing in 3 rows"):
        impute(gapped)
    with pytest.raises(ValueError, match="'school' is missing in 3 rows"):
        impute(truth).impute_new(gapped)
    with pytest.raises(ValueError, match="Only one column"):
        impute(truth, GROUP | {"funding": bi.Column(role="group")})
    with pytest.raises(ValueError, match="does not support group"):
        impute(truth, model="mixture")


@pytest.mark.filterwarnings("ignore:The chains did not settle")
def test_estimators_take_a_new_cluster_for_a_cluster():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"school": np.repeat(list("abcdef"), 12), "x": rng.normal(size=72)})
    data["y"] = (data.x + rng.normal(size=72)).mask(np.arange(72) % 6 == 0)
    new, settings = data[:3].assign(school="z"), {"m": 2, "columns": GROUP, "random_state": 0}
    strict, lenient = (
        bi.BayesImputer("linear", handle_unknown=how, **settings).fit(data).transform(new)
        for how in ("error", "ignore")
    )
    assert lenient.equals(strict) and lenient.notna().all(axis=None)
    classifier = bi.CredalClassifier(imputer="linear", **settings).fit(data, data.x > 0)
    assert classifier.predict_proba(new).sum(axis=1) == pytest.approx(1)
