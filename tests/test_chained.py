"""What the default model must learn. Each bound lies between the right answer and the known fault."""

import numpy as np
import pandas as pd
import pytest
from awkward import impute
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.chained import normal_chain
from bayesimpute.models.chained.families.polya_gamma import polya_gamma
from bayesimpute.numerics.draws import normal_quantile, truncated_quantile
from bayesimpute.sampling.convergence import r_hat_and_ess


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def hidden_draws(truth, hidden, name, model="auto", **options):
    result = impute(truth.mask(hidden), model, m=20, **options)
    rows = np.asarray(hidden[name])
    return np.array([table[name].to_numpy()[rows] for table in result]), result.point()[name][rows], result


def at_random(truth, rng, names, rate=0.3):
    return pd.DataFrame({name: (rng.random(len(truth)) < rate) & (name in names) for name in truth})


@pytest.mark.parametrize("logit", [0.0, 1.5, 2.7, 12.0])
def test_polya_gamma_has_its_laplace_transform(rng, logit):
    draws = np.array([polya_gamma(rng, logit) for _ in range(20_000)])
    for t in (1.0, 10.0):
        values = np.exp(-t * draws)
        exact = np.cosh(logit / 2) / np.cosh(np.sqrt(logit**2 / 4 + t / 2))
        assert abs(values.mean() - exact) < 4 * stats.sem(values)


def test_quantiles_match_scipy():
    for u in (1e-6, 0.2, 0.5, 0.97):
        assert normal_quantile(u) == pytest.approx(stats.norm.ppf(u), abs=1e-7)
        for low, high in [(-np.inf, np.inf), (-1, 0.5), (6, np.inf), (-np.inf, -12), (40, 41)]:
            assert truncated_quantile(u, low, high) == pytest.approx(
                stats.truncnorm.ppf(u, low, high), abs=5e-3
            )


@pytest.mark.parametrize("model", ["auto", "linear"])
def test_near_copies_missing_together_move_together(rng, model):
    z = rng.normal(size=400)
    a = z + 0.5 * rng.normal(size=400)
    truth = pd.DataFrame({"z": z, "a": a, "b": a + 1e-3 * rng.normal(size=400)})
    both = np.arange(400) < 100
    draws, point, result = hidden_draws(truth, pd.DataFrame({"z": False, "a": both, "b": both}), "a", model)
    assert np.sqrt(np.mean((point - a[both]) ** 2)) < 0.5 * 1.3  # stuck chains give 0.5 * sqrt(1.5) or more
    assert draws.std(axis=0).mean() == pytest.approx(0.5, rel=0.2)
    assert (result[0].a - result[0].b).abs().max() < 0.02


def test_a_curved_identity_missing_together_mixes(rng):
    height, weight = rng.normal(1.7, 0.15, 600), rng.lognormal(4.2, 0.25, 600)
    truth = pd.DataFrame({"height": height, "weight": weight, "bmi": weight / height**2})
    both = np.arange(600) < 60
    draws, _, _ = hidden_draws(truth, pd.DataFrame({"height": False, "weight": both, "bmi": both}), "weight")
    within_chain = np.mean([draws[chain::2].std(axis=0, ddof=1) for chain in (0, 1)])
    assert within_chain > 0.7 * weight.std()


def test_trees_learn_what_a_line_cannot(rng):
    x = rng.uniform(-3, 3, (600, 2))
    truth = pd.DataFrame({"a": x[:, 0], "b": x[:, 1]})
    truth["y"] = np.sin(2 * truth.a) + (truth.b > 1) + 0.2 * rng.normal(size=600)
    hidden = at_random(truth, rng, ["y"])
    errors = {
        model: (hidden_draws(truth, hidden, "y", model)[1] - truth.y).std() for model in ("auto", "linear")
    }
    assert errors["auto"] < 0.5 * errors["linear"]


def test_uneven_noise_gets_uneven_intervals(rng):
    x = rng.normal(size=800)
    truth = pd.DataFrame({"x": x, "y": np.where(x > 0, 2.0, 0.2) * rng.normal(size=800)})
    hidden = at_random(truth, rng, ["y"])
    spread, loud = hidden_draws(truth, hidden, "y")[0].std(axis=0), x[hidden.y] > 0
    assert np.median(spread[loud]) > 4 * np.median(spread[~loud])


def test_one_typing_error_does_not_spoil_the_fills(rng):
    x = rng.normal(size=300)
    truth = pd.DataFrame({"x": x, "y": x + 0.3 * rng.normal(size=300)})
    hidden = at_random(truth, rng, ["y"])
    truth.loc[0, "y"], hidden.loc[0, "y"] = 1e6, False
    _, point, result = hidden_draws(truth, hidden, "y")
    assert (point - truth.y).std() < 0.5
    assert any(note.startswith("y: 1e+06 lies very far") for note in result.notes)


def test_a_real_effect_survives_sixty_noise_columns(rng):
    truth = pd.DataFrame(rng.normal(size=(200, 61))).add_prefix("v")
    truth["y"] = truth.v0 + 0.5 * rng.normal(size=200)
    hidden = at_random(truth, rng, ["y"])
    point = hidden_draws(truth, hidden, "y")[1]
    assert np.polyfit(truth.v0[hidden.y], point, 1)[0] == pytest.approx(1, abs=4 * 0.5 / np.sqrt(140))


def test_repeated_records_lend_their_values(rng):
    records = pd.DataFrame(rng.normal(size=(150, 5))).add_prefix("v")
    truth = pd.concat([records] * 3, ignore_index=True)
    hidden = at_random(truth, rng, ["v0"], 0.2)
    draws, _, result = hidden_draws(truth, hidden, "v0")
    cells, actual = result.cells(), truth.v0[hidden.v0].to_numpy()
    assert ((cells.lower <= actual) & (actual <= cells.upper)).mean() > 0.9
    assert np.mean(draws == truth.v0[hidden.v0].to_numpy()) > 0.8


def test_rows_that_lack_every_measurement_follow_their_group():
    known = bi.datasets.load("penguins")
    data = pd.concat([known, known[["species", "island", "year"]].iloc[::4]], ignore_index=True)
    tables = [table[len(known) :] for table in impute(data, m=40)]
    females = pd.DataFrame(
        [(table.sex == "female").groupby(table.species, observed=True).mean() for table in tables]
    )
    assert (
        (females.mean() - 0.5).abs() < 4 * females.sem() + 0.03
    ).all()  # the table's own shares are within 0.03


def test_a_missing_panel_of_correlated_repeated_columns_does_not_drift(rng):
    panel = np.exp(0.5 * rng.normal(size=(150, 1)) + 0.2 * rng.normal(size=(150, 7))).round(3)
    known = pd.DataFrame(np.vstack([panel, panel]))
    means = pd.DataFrame([table[300:].mean() for table in impute(known.reindex(range(400)), m=20)])
    assert ((means.mean() - known.mean()).abs() < 3 * means.std()).all()  # within the stated uncertainty
    assert (means.std() < 0.5 * known.std()).all()


def test_few_fractional_values_are_imputed_as_those_values(rng):
    z = rng.normal(size=300)
    truth = pd.DataFrame(
        {
            "z": z,
            "age": np.array([17.5, 22, 27, 32, 37])[np.digitize(z + rng.normal(size=300), [-1, 0, 1, 2])],
        }
    )
    assert set(hidden_draws(truth, at_random(truth, rng, ["age"]), "age")[0].flat) <= set(truth.age)


def test_intervals_of_cells_cover(rng):
    z = rng.normal(size=(1500, 1))
    truth = pd.DataFrame(z + rng.normal(size=(1500, 3)), columns=list("abc")).assign(
        c=lambda d: np.exp(d.c / 2)
    )
    cells = impute(truth.mask(at_random(truth, rng, "abc")), m=20).cells()
    actual = truth.stack().loc[list(zip(cells.row, cells.column, strict=True))].to_numpy()
    covered = (cells.lower <= actual) & (actual <= cells.upper)
    assert covered.mean() == pytest.approx(0.95, abs=4 * np.sqrt(0.95 * 0.05 / len(cells)))


def test_category_shares_carry_parameter_uncertainty():
    labels = pd.DataFrame({"g": ["a"] * 4 + ["b"] * 3 + ["c"] * 3 + [None] * 500})
    shares = [(table.g[10:] == "a").mean() for table in impute(labels, m=100)]
    assert np.std(shares) == pytest.approx(np.sqrt(0.4 * 0.6 / 11), rel=0.3)  # 0.02 with fixed parameters


def test_the_cross_product_chain_has_the_general_chains_posterior(rng, monkeypatch):
    z = rng.normal(size=(2500, 1))
    truth = pd.DataFrame(z + rng.normal(size=(2500, 3)), columns=list("abc")).assign(
        c=lambda d: (9 * d.c + 80).round()
    )
    data = truth.mask(at_random(truth, rng, "abc")).assign(g=rng.choice(list("uvw"), 2500))
    visits, visit = [], normal_chain.restore_products
    monkeypatch.setattr(normal_chain, "restore_products", lambda *args: visits.append(visit(*args)))
    fast = impute(data, "linear", m=600).posterior.trace
    assert visits
    monkeypatch.setattr(normal_chain, "suits", lambda *_: False)
    general = impute(data, "linear", m=600).posterior.trace
    errors = [trace.std(axis=(0, 1)) / np.sqrt(r_hat_and_ess(trace)[1]) for trace in (fast, general)]
    assert (np.abs(fast.mean(axis=(0, 1)) - general.mean(axis=(0, 1))) < 4 * np.hypot(*errors)).all()
    assert fast.std(axis=(0, 1)) == pytest.approx(general.std(axis=(0, 1)), rel=4 / np.sqrt(600))


def test_predictors_limit_what_a_column_sees(rng):
    truth = pd.DataFrame({"x": rng.normal(size=400), "w": rng.normal(size=400)})
    truth["y"] = truth.x + 0.1 * rng.normal(size=400)
    hidden = at_random(truth, rng, ["y"])
    point = hidden_draws(truth, hidden, "y", columns={"y": bi.Column(predictors=["w"])})[1]
    assert (point - truth.y).std() > 0.8


@pytest.mark.parametrize("settings", [{"trees": -1}, {"trees": 1.5}, {"slab": 0}, {"sparsity": "low"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bi.ChainedEquations(**settings)


@pytest.mark.parametrize("model", ["chained", "linear"])
@pytest.mark.parametrize("ordered", [False, True])
def test_a_site_that_seldom_records_a_column_keeps_its_own_uncertain_mean(model, ordered):
    rng = np.random.default_rng(0)
    site = pd.Categorical.from_codes(np.arange(400) // 100, list("abcd"), ordered)
    x = rng.normal(size=400)
    x[200:300] = [0.4, 1.2, -0.2, 1.8, *[np.nan] * 96]
    result = impute(pd.DataFrame({"site": site, "x": x}), model, m=200)
    means = np.array([table.x[204:300].mean() for table in result])
    # Four values of variance 1, and a unit normal prior on the step to each neighbour. An unordered site has
    # that prior about an intercept, to which three other sites of prior variance 4 leave a variance of 4 / 3.
    precision = 4 + (2 if ordered else 1 / (1 + 4 / 3))
    assert means.mean() == pytest.approx(0.8 * 4 / precision, abs=4 / np.sqrt(200 * precision))
    assert means.std() > (1 - 4 / np.sqrt(400)) / np.sqrt(precision)
    assert any(note.startswith("x: seldom observed where site = c;") for note in result.notes)


def test_screening_keeps_a_site_that_never_records_a_column(rng):
    data = pd.DataFrame(rng.normal(size=(400, 120))).assign(site=np.repeat(list("abcd"), 100))
    data.loc[data.site == "c", 0] = np.nan
    result = impute(data, "linear", m=50)
    assert np.std([table[0][200:300].mean() for table in result]) > 1 - 4 / np.sqrt(100)
