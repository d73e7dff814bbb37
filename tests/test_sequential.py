"""SequentialRegression: its graph and its PyMC route."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from awkward import TABLES, check_contract, impute
from graph_checks import assert_finite_density, uncompiled  # noqa: F401
from sequential_tables import BOUNDS, mixed

import bayesimpute as bi
from bayesimpute.models.sequential.regressions import INTERCEPT, NOISE, SLOPE
from bayesimpute.table import Table


@pytest.mark.parametrize("name", TABLES)
def test_awkward_tables_have_a_finite_density(name):
    assert_finite_density(bi.SequentialRegression().build(TABLES[name]()))


@pytest.fixture(scope="module")
def fitted():
    return impute(TABLES["odd names"](), "sequential", sampler="pymc", max_sweeps=8)


def test_the_contract(fitted):
    check_contract(TABLES["odd names"](), fitted)
    for name in ("categories only", "nothing to model"):
        check_contract(
            TABLES[name](), impute(TABLES[name](), "sequential", sampler="pymc", max_sweeps=4, chains=1)
        )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_seed_fixes_the_result_for_any_n_jobs(fitted):
    again = impute(TABLES["odd names"](), "sequential", sampler="pymc", max_sweeps=8, n_jobs=2)
    pd.testing.assert_frame_equal(again.long(), fitted.long(), check_exact=True)


def test_arviz_names_the_columns_in_coordinates(fitted):
    trace = fitted.to_arviz()
    assert set(trace.posterior.data_vars) == {SLOPE, INTERCEPT, NOISE, "cells"}
    assert set(trace.posterior[NOISE].coords["column_noise_of"].values) == {"wt (kg)", "a:b"}
    assert trace.sample_stats["diverging"].shape == (2, 8)


def test_new_rows(fitted):
    rows = TABLES["odd names"]().head(12)
    rows.iloc[1, [0, 2]] = np.nan
    new = fitted.impute_new(rows)
    check_contract(rows, new)
    pd.testing.assert_frame_equal(fitted.impute_new(rows.iloc[[1]], seed=5).point(), new.point().iloc[[1]])
    same = rows.iloc[[1] * 20]
    assert fitted.impute_new(same)[0]["wt (kg)"].nunique() == 20
    assert fitted.impute_new(same, common_noise=True)[0]["wt (kg)"].nunique() == 1
    assert len(fitted.impute_new(rows.dropna()).cells()) == 0


def test_new_rows_at_and_past_a_bound():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 400)
    data = pd.DataFrame(
        {"x": x, "y": x + rng.normal(0, 2, 400), "g": rng.choice(list("abc"), 400, p=[0.8, 0.1, 0.1])}
    )
    bounds = {"x": bi.Column(bounds=(0, 100)), "y": bi.Column(bounds=(-10, 110))}
    result = impute(data, bi.SequentialRegression(target="y"), m=200, columns=bounds)
    new = result.impute_new(pd.DataFrame({"x": [np.nan, 100, 100], "y": [106, 109.999, 110.001], "g": None}))
    # Three standard deviations past the bound, the distance from it is about exponential with mean 0.57.
    assert max(100 - table.x[0] for table in new) < 0.57 * np.log(200 / 1e-4)
    inside, outside = new.cells().query("column == 'g' and row > 0").probability
    assert outside == pytest.approx(inside, abs=4 * np.sqrt(0.5 / 400))


def test_priors_are_settings_and_predict():
    graph = bi.SequentialRegression(slope_scale=1e-4, noise_floor=0.5).build(mixed(), BOUNDS)
    slopes, noise, dose = pm.draw([graph[SLOPE], graph[NOISE], graph["observed_4"]], 5, random_seed=0)
    assert np.median(np.abs(slopes)) < 1e-3
    assert noise.min() > 0.5
    assert dose.min() > Table.from_frame(mixed(), BOUNDS).fields[4].limits[0]


def test_prior_draws_are_of_whole_rows():
    """A column follows the draw of the one before it, not that column's data."""
    graph = bi.SequentialRegression().build(TABLES["plain"]()[["x", "y"]].dropna())
    draws = pm.draw([graph["observed_0"], graph["observed_1"], graph[SLOPE]], 200, random_seed=0)
    correlations = np.array([np.corrcoef(x, y)[0, 1] for x, y, _ in zip(*draws, strict=True)])
    assert np.corrcoef(correlations, np.sign(draws[2][:, 0]))[0, 1] > 4 / np.sqrt(200)


def test_the_target_comes_last():
    graph = bi.SequentialRegression(target="g", order="biig").build(TABLES["plain"]())
    assert graph.observed_RVs[-1].name == "observed_2"


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match="order must be"):
        bi.SequentialRegression(order="random")
    with pytest.raises(ValueError, match="slope_scale must be"):
        bi.SequentialRegression(slope_scale=0)
    with pytest.raises(ValueError, match="does not support delta"):
        bi.SequentialRegression().build(mixed(), {"x": bi.Column(delta=1)})
