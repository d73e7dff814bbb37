"""Naive Bayes and the mixture against brute force and PyMC's sampler, and as their users meet them."""

import itertools
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, check_contract, impute
from class_tables import MASSES, NAN, coded_table, warm_chain
from graph_checks import mean_and_error, uncompiled, worst_z  # noqa: F401
from scipy import stats
from scipy.special import gammaln, poch

import bayesimpute as bi
from bayesimpute.models.latent_class.parameters import Gamma, count_tables, gamma_above
from bayesimpute.models.latent_class.rows import AGAIN, FRESH, GAP, SEEN, row_seeds
from bayesimpute.models.mixture.levels import update_levels
from bayesimpute.models.mixture.parameters import row_residuals
from bayesimpute.table import Table

SMALL = [bi.NaiveBayes(classes=2, concentration=3), bi.Mixture(2, concentration=3, effect_scale=0.5)]
QUICK = {"warmup": 50, "sweeps": 100}
both = pytest.mark.parametrize("model", SMALL, ids=lambda model: model.name)


def completions(chain, i):
    """Each choice of row i's class and levels: its density, and the normal distribution of the numbers."""
    rows, state = chain.rows, chain.state
    options = [
        range(first, last) if unknown else [level]
        for level, unknown, first, last in zip(
            rows.levels[i], rows.unknown[i], rows.edges, rows.edges[1:], strict=False
        )
    ]
    seen = rows.status[i] == SEEN
    for k, *levels in itertools.product(range(len(state.weight)), *options):
        mean, precision = state.mean[k], state.precision[k]
        if precision.ndim == 1:
            covariance = np.diag(1 / precision)
        else:
            mean, covariance = mean + state.effect[levels].sum(axis=0), np.linalg.inv(precision)
        density = state.weight[k] * state.level_probability[k, levels].prod()
        if seen.any():
            among = covariance[np.ix_(seen, seen)]
            density *= stats.multivariate_normal.pdf(rows.numbers[i, seen], mean[seen], among)
            slope = covariance[:, seen] @ np.linalg.inv(among)
            mean, covariance = (
                mean + slope @ (rows.numbers[i] - mean)[seen],
                covariance - slope @ covariance[seen],
            )
        yield density, levels, mean, covariance


def exact_expectations(chain):
    """The vector of expectations at fixed parameters. Only number 1 is limited, and only from below."""
    rows, table, found = chain.rows, chain.coding.table, []
    for i in range(table.n_rows):
        total, numbers, shares = 0.0, np.zeros(3), np.zeros(rows.edges[-1])
        for density, levels, mean, covariance in completions(chain, i):
            if rows.status[i, 1] == GAP:
                sd = np.sqrt(covariance[1, 1])
                z = (rows.low[1] - mean[1]) / sd
                density *= stats.norm.sf(z)
                mean = mean + covariance[1] / sd * np.exp(stats.norm.logpdf(z) - stats.norm.logsf(z))
            total += density
            numbers += density * mean * [1, 1, levels[0] == 1]
            shares[levels] += density
        found.append([*(numbers / total), shares[2:5] / total, shares[5:] / total])
    return np.concatenate([np.ravel(found[i][j]) for j in table.incomplete for i in table.gap_rows[j]])


def as_expectations(table, cells):
    parts = [(cells[table.span(j)], table.fields[j].n_levels) for j in table.incomplete]
    return np.concatenate([np.eye(n)[part.astype(int)].ravel() if n else part for part, n in parts])


@both
@pytest.mark.parametrize("stage", [AGAIN, FRESH])
def test_rows_match_enumeration(model, stage):
    chain = warm_chain(model, model.coding(coded_table(), MASSES))
    chain.state.level_probability[:] = (
        chain.state.level_probability + chain.neutral_state().level_probability
    ) / 2
    exact, draws, expected = exact_expectations(chain), [], []
    for _ in range(2000):
        chain.fill(row_seeds(chain.rng, 6), stage)
        draws.append(as_expectations(chain.coding.table, chain.cells))
        expected.append(chain.expected.copy())
    one_draw = 1 / len(draws)  # the error where an outcome is too rare to be drawn at all
    assert worst_z([draws], exact, one_draw) < 4.5
    assert worst_z([expected], exact, one_draw) < 4.5


@both
def test_log_likelihood_matches_enumeration(model):
    chain = warm_chain(model, model.coding(coded_table(), MASSES))
    exact = [np.log(sum(term[0] for term in completions(chain, i))) for i in range(6)]
    np.testing.assert_allclose(chain.log_likelihood(), exact, atol=1e-10)


def test_likelihood_is_unbiased_where_levels_are_too_many_to_sum():
    model = SMALL[1]
    table = coded_table([[0.5, -1, 1], [NAN, 0, 11], [NAN, 3, 7]], [0, 17, 17], {})
    chain = warm_chain(model, model.coding(table, {}))
    estimates = np.exp([chain.log_likelihood()[0] for _ in range(200)])
    assert estimates.std() > 0
    assert worst_z([estimates], sum(term[0] for term in completions(chain, 0))) < 4


@both
def test_whole_posterior_matches_enumeration(model):
    """Two binary columns: sum over classes and gaps, and integrate the level weights by quadrature."""
    values = np.array([[0, 0, 1, 1, 0, NAN], [0, 0, 1, NAN, 0, 0]])
    table = coded_table(values, [2, 2], {})
    nodes, masses = np.polynomial.laguerre.laggauss(40)
    a, b = model.level_weight * nodes[:, None], model.level_weight * nodes

    def evidence(labels, column):
        counts = [[np.sum((labels == k) & (column == level)) for level in (0, 1)] for k in (0, 1)]
        return masses @ np.prod([poch(a, p) * poch(b, q) / poch(a + b, p + q) for p, q in counts], 0) @ masses

    exact = np.zeros(4)
    for labels in map(np.array, itertools.product((0, 1), repeat=6)):
        prior = np.exp(gammaln(1.5 + np.bincount(labels, minlength=2)).sum())
        fits = [[evidence(labels, np.nan_to_num(column, nan=fill)) for fill in (0, 1)] for column in values]
        exact += prior * np.outer(*fits).ravel()
    chain, drawn = warm_chain(model, model.coding(table, {})), []
    for _ in range(4000):
        chain.sweep()
        drawn.append(np.eye(4)[int(chain.cells @ [2, 1])])
    assert worst_z([drawn], exact / exact.sum()) < 4


def test_level_probabilities_with_the_gaps_summed_out_match_quadrature():
    model, x = bi.Mixture(1), np.linspace(0, 1.5, 12)
    chain = warm_chain(model, model.coding(coded_table([x, [0, 0, 1] + [NAN] * 9], [0, 2], {}), {}))
    chain.set_state({"level_weight": [1.5, 0.7], "mean": 0, "effect": [[0], [1]], "precision": 2})
    p = np.linspace(0, 1, 2001)[1:-1]
    fits = stats.norm.pdf(x[3:, None], [0, 1], 0.5**0.5) @ [1 - p, p]
    observed_only = stats.beta.pdf(p, 0.7 + 1, 1.5 + 2)
    drawn = []
    for _ in range(4000):
        residuals = row_residuals(chain.rows, chain.state)
        update_levels(
            chain.rng,
            chain.rows,
            chain.coding.places,
            chain.state,
            residuals,
            row_seeds(chain.rng, 12),
            chain.moments,
            True,
        )
        drawn.append(chain.state.level_probability[0, 1])
    assert worst_z([drawn], np.average(p, weights=observed_only * fits.prod(axis=0))) < 4
    assert worst_z([drawn], np.average(p, weights=observed_only)) > 4  # as if every proposal were accepted


@pytest.mark.parametrize("floor", [0.1, 4.0, 30.0])
def test_truncated_gamma(floor):
    rng = np.random.default_rng(0)
    draws = [gamma_above(rng, Gamma(3.0, 2.0), floor) for _ in range(5000)]
    whole = stats.gamma(3, scale=0.5)
    assert stats.kstest(whole.sf(draws) / whole.sf(floor), "uniform").pvalue > 1e-3


def test_one_component_is_the_joint_normal_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    data = pd.DataFrame({"x": x, "y": 5 + 2 * x + rng.normal(size=1500)})
    data.loc[x + rng.normal(size=1500) > 1, "y"] = NAN
    seen, absent = data.dropna(), data.x[data.y.isna()]
    line = stats.linregress(seen.x, seen.y)
    cells = impute(data, bi.Mixture(1, **QUICK)).cells()
    standard_error = line.stderr * np.sqrt(seen.x.var() + (absent - seen.x.mean()) ** 2)
    assert (
        np.abs(cells.estimate - (line.intercept + line.slope * absent).to_numpy()) < standard_error.to_numpy()
    ).all()
    assert cells.sd.mean() == pytest.approx(np.std(seen.y - line.slope * seen.x), rel=0.03)


def clusters(n=300):
    rng = np.random.default_rng(0)
    k = rng.integers(3, size=n)
    x = np.array([-8, 0, 8])[k] + rng.normal(size=n)
    y = np.array([500, 0, 500])[k] + 30 * rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": y, "kind": np.array(["left", "middle", "right"])[k]})


def test_the_number_of_components_is_learnt():
    result = impute(clusters()[["x", "y"]], bi.Mixture(10, sweeps=100))
    assert np.median((result.posterior.parameters["weight"] > 0.1).sum(axis=-1)) == 3


@pytest.mark.parametrize("model", [bi.NaiveBayes("kind", **QUICK), bi.Mixture(6, "kind", **QUICK)])
def test_new_rows_mix_over_a_missing_class(model):
    result = impute(clusters(), model, m=20)
    rows = pd.DataFrame({"x": NAN, "y": [500.0] * 200, "kind": None})
    filled, by_kind = result.impute_new(rows).long(), clusters().groupby("kind").y
    assert ((filled.x > 0) == (filled.kind == "right")).mean() > 0.95
    odds = by_kind.size() * stats.norm.pdf(500, by_kind.mean(), by_kind.std())
    shares = (filled.kind == "right").to_numpy().reshape(20, -1).mean(axis=1)
    assert shares.mean() == pytest.approx(odds["right"] / odds.sum(), abs=4 * stats.sem(shares))
    pd.testing.assert_frame_equal(*(result.impute_new(rows[:1], seed=seed).cells() for seed in (1, 2)))


@pytest.mark.parametrize("model", [bi.NaiveBayes(**QUICK), bi.Mixture(4, **QUICK)])
def test_point_masses_are_imputed_at_their_rate(model):
    rng = np.random.default_rng(0)
    dose = np.where(rng.random(600) < 0.6, 0, rng.gamma(4, size=600))
    data = pd.DataFrame({"dose": dose, "arm": rng.choice([1.0, 2.5, 10.0], 600)})
    data.iloc[:200] = NAN
    result = impute(data, model, m=20)
    filled = pd.concat(table[:200] for table in result)
    assert (filled.dose == 0).mean() == pytest.approx((dose[200:] == 0).mean(), abs=0.04)
    assert set(filled.arm) == {1.0, 2.5, 10.0}
    assert "dose: modelled with point masses at 0" in result.notes
    assert result.impute_new({"dose": NAN, "arm": 3.0})[0].arm[0] == 3.0
    plain = impute(data, type(model)(**model.get_params() | {"point_masses": False}), max_sweeps=4)
    assert (plain[0].dose[:200] > 0).all()


@pytest.mark.parametrize("model", [bi.NaiveBayes("kind", **QUICK), bi.Mixture(4, **QUICK)])
def test_the_best_guess_is_the_mean_where_classes_differ_in_their_pile(model):
    rng = np.random.default_rng(0)
    high = rng.random(600) < 0.5
    dose = np.where(rng.random(600) < np.where(high, 0.05, 0.9), 0, rng.normal(np.where(high, 100, 20), 4))
    data = pd.DataFrame({"kind": pd.Categorical(high), "dose": dose, "other": rng.normal(size=600)})
    data.iloc[:50, :2] = NAN
    result = impute(data, model, m=100)
    means = [table.dose[:50].mean() for table in result]
    assert result.point().dose[:50].mean() == pytest.approx(np.mean(means), abs=4 * stats.sem(means))


def test_new_rows_find_several_levels_as_well_as_the_fit_does():
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=(3, 600))
    data = pd.DataFrame(levels.T, columns=list("abc")).astype("category")
    data[list("xyz")] = (levels + 0.25 * rng.normal(size=levels.shape)).T
    data.iloc[:50, :3] = NAN
    result = impute(data, "mixture", m=40)
    old, new = (
        [(table.a[:50] == levels[0, :50]).mean() for table in one]
        for one in (result, result.impute_new(data[:50]))
    )
    assert np.mean(new) == pytest.approx(np.mean(old), abs=4 * np.hypot(stats.sem(old), stats.sem(new)))


def test_heaps_at_round_numbers_are_not_point_masses():
    rng = np.random.default_rng(0)
    pressure = rng.normal(130, 15, 500).round()
    data = pd.DataFrame({"pressure": np.where(rng.random(500) < 0.7, pressure.round(-1), pressure)})
    assert not bi.Mixture().coding(Table.from_frame(data)).masses


def test_table_counts_have_their_exact_mean():
    rng, cases = np.random.default_rng(0), [(200, 2.5), (3, 0.1), (40, 30.0)]
    tables = [[count_tables(rng, *case) for case in cases] for _ in range(4000)]
    assert worst_z([tables], [np.sum(w / (w + np.arange(n))) for n, w in cases]) < 4


def test_counts_off_a_pile_do_not_round_onto_it():
    coding = bi.Mixture().coding(Table.from_frame(pd.DataFrame({"n": [0] * 30 + [1, 2, 3, 4, 9, NAN]})))
    assert coding.table.fields[0].numbers(np.array(coding.limits(0)), rounded=False)[0] == pytest.approx(0.5)


def test_arviz_summarises_and_compares_in_the_data_s_units():
    data = TABLES["empty rows"]()
    data.iloc[3] = NAN
    models = {"naive": bi.NaiveBayes("g", **QUICK), "normal": bi.Mixture(1, **QUICK)}
    fits = {name: impute(data, model).to_arviz() for name, model in models.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter|invalid value")
        assert {"mean[b, x]", "weight[c]", "cells[x[0]]"} <= set(az.summary(fits["naive"]).index)
        assert "effect[g=a, y]" in az.summary(fits["normal"], var_names="effect").index
        assert az.loo(fits["naive"], pointwise=True).pareto_k.size == data.notna().any(axis=1).sum()
        assert list(az.compare(fits).index) == ["normal", "naive"]
    assert (fits["normal"]["sample_stats"]["occupied"] == 1).all()
    doubled = impute(data.assign(x=2 * data.x), models["naive"]).to_arviz()
    change = doubled["log_likelihood"]["observed"] - fits["naive"]["log_likelihood"]["observed"]
    np.testing.assert_allclose(change[0, 0], -np.log(2) * data.x.notna().to_numpy()[change.row], atol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bi.Mixture(0), "components must be a whole number"),
        (lambda: bi.Mixture(pooling=-1), "pooling must be a positive"),
        (lambda: bi.Mixture(effect_scale=NAN), "effect_scale must be"),
        (lambda: bi.NaiveBayes("g", classes=3), "not both"),
        (lambda: bi.NaiveBayes("x"), "'x' is numeric"),
        (lambda: bi.Mixture(target="z"), "'z'"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        impute(TABLES["plain"](), make())


@pytest.mark.parametrize(
    ("model", "columns"),
    [(bi.NaiveBayes("g"), ["x", "g"]), (bi.Mixture(1), ["x", "y"]), (SMALL[1], ["x", "g"])],
    ids=["naive Bayes", "normal", "mixture"],
)
def test_pymc_samples_the_same_posterior(model, columns, monkeypatch):
    # Uncompiled gradients are slow, so NUTS gets short trajectories.
    monkeypatch.setattr("bayesimpute.models.latent_class.model.TREE_DEPTH", 3)
    data = TABLES["plain"]()[columns][:12]
    slow = impute(data, model, sampler="pymc", chains=1, max_sweeps=80)
    check_contract(data, slow)
    fast = impute(data, model)
    for draws in (lambda fit: fit.cells, lambda fit: fit.parameters["mean"].sum(axis=2)):
        assert worst_z(draws(slow.posterior), *mean_and_error(draws(fast.posterior))) < 4.5
    assert slow.impute_new(data[:3])[0].notna().all().all()
    assert slow.to_arviz()["log_likelihood"]["observed"].shape[:2] == (1, 80)
