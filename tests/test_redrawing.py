"""`pool` draws compatible tables when a formula needs them, and always says what it did."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from awkward import TABLES

import bayesimpute as bi
from bayesimpute.imputations import Imputations
from bayesimpute.pooling import pool_tables

pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("xzwy"))
    frame = frame.assign(t=rng.exponential(size=120), e=rng.integers(0, 2, 120), g=np.arange(120) // 4)
    return frame.assign(y=frame.y + frame.x * frame.z, x=frame.x.mask(rng.random(120) < 0.3))


def impute(data, model="linear", **options):
    return bi.impute(data, model, m=3, seed=5, max_sweeps=6, progress=False, **options)


@pytest.mark.parametrize(
    ("told", "formula", "redrawn"),
    [
        (None, "y ~ x + z", False),
        (None, "y ~ scale(x) + I(z - 1)", False),
        (None, "y ~ w * z", False),
        (None, "y ~ x * z", True),
        (None, "x ~ w * z", True),
        (None, "y ~ x + I(z**2)", True),
        (None, "log(t) ~ x", True),
        (None, "Surv(t, e) ~ x", True),
        (None, "y ~ x + (1 | g)", True),
        (None, "y ~ x + C(g)", True),
        (None, "y ~ x + C(e)", False),
        ("y ~ C(g) + np.exp(x)", "y ~ C(g, ref=2) + exp(x)", False),
        ("y ~ x * z + I(x**2)", "y ~ z * x + w", False),
        ("y ~ x * z", "y ~ x * w", True),
        ("y ~ x * z", "w ~ x * z", True),
        ("Surv(t, e) ~ x + z", "Surv(t, e) ~ x", False),
    ],
)
def test_when_tables_are_redrawn(data, told, formula, redrawn):
    pooled = impute(data, analysis=told).pool(formula)
    assert (pooled.redrawn is not None) == redrawn == ("drawn afresh" in repr(pooled))


def test_the_redraw_is_the_run_that_was_told_and_is_sampled_once(data, monkeypatch):
    result, before = impute(data), impute(data)[0]
    pooled = result.pool("y ~ x * z", notes=["Mine."])
    expected = impute(data, analysis="y ~ x * z").pool("y ~ x * z")
    pd.testing.assert_frame_equal(pooled.estimates, expected.estimates)
    pd.testing.assert_frame_equal(result[0], before)
    assert pooled.notes[0] == "Mine." and "x:z" in pooled.notes[1]
    monkeypatch.setattr(Imputations, "draw", None)
    assert result.pool("y ~ x * z").redrawn is pooled.redrawn


def test_redraw_false_pools_the_tables_as_they_stand_and_says_so(data):
    result = impute(data)
    pooled = result.pool("y ~ x * z", redraw=False)
    pd.testing.assert_frame_equal(pooled.estimates, pool_tables(list(result), "y ~ x * z").estimates)
    assert "redraw=False" in pooled.notes[0] and pooled.redrawn is None


def test_a_loaded_result_redraws_the_same_tables(data, tmp_path):
    result = impute(data)
    result.save(tmp_path / "result.nc")
    found = bi.load(tmp_path / "result.nc").pool("y ~ x * z")
    pd.testing.assert_frame_equal(found.estimates, result.pool("y ~ x * z").estimates)


def test_new_rows_are_refilled_from_a_compatible_fit(data):
    pooled = impute(data[:80]).impute_new(data[80:]).pool("y ~ x * z")
    assert pooled.rows == 40 and pooled.redrawn.run.analysis == "y ~ x * z"


def test_a_delta_carries_over(data):
    fills = [
        impute(data, columns={"x": bi.Column(delta=delta)}).pool("y ~ x * z").redrawn[0].x[data.x.isna()]
        for delta in (0, 5)
    ]
    np.testing.assert_allclose(fills[1] - fills[0], 5)


@pytest.mark.parametrize("analysis", ["y ~ x * z", lambda t: smf.ols("y ~ x * z", t).fit()])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "biig"}, "BIIG cannot"),
        ({"columns": {"z": bi.Column(role="carry")}}, "'z' is not modelled"),
    ],
)
def test_an_analysis_that_cannot_be_redrawn_is_refused_until_accepted(data, options, reason, analysis):
    result = bi.impute(data, **({"model": "linear", "m": 3, "seed": 1, "progress": False} | options))
    with pytest.raises(ValueError, match=f"x:z.*{reason}.*redraw=False"):
        result.pool(analysis)
    pooled = result.pool(analysis, redraw=False)
    assert pooled.untold == ("x:z",)
    np.testing.assert_allclose(pooled.estimates, pool_tables(list(result), "y ~ x * z").estimates)


def test_a_predictor_that_is_derived_from_the_outcome_is_refused(data):
    result = impute(data.assign(v=data.x + data.w), columns={"v": bi.Column(derive="x + w")})
    with pytest.raises(ValueError, match="follow from each other"):
        result.pool("x ~ v * z")


def test_a_number_read_as_levels_keeps_its_pattern():
    rng = np.random.default_rng(0)
    dose = rng.integers(0, 5, 1500).astype(float)
    full = pd.DataFrame({"dose": dose, "y": 2 * (dose % 2) + rng.normal(size=1500)})
    result = bi.impute(full.assign(dose=full.dose.mask(rng.random(1500) < 0.4)), m=10, seed=1, progress=False)
    row = result.pool("y ~ C(dose)").summary().loc["C(dose)[T.1]"]
    assert abs(row.estimate - 2) < 4 * row.se


def test_a_column_carried_by_inference_is_modelled_when_the_formula_reads_it():
    rng = np.random.default_rng(0)
    day = np.arange(1, 601)
    y = pd.Series(day / 100 + rng.normal(size=600)).mask(rng.random(600) < 0.4)
    data = pd.DataFrame({"day_id": day, "y": y, "z": rng.normal(size=600)})
    for told in (None, "y ~ day_id"):
        result = bi.impute(data, "linear", analysis=told, m=10, seed=1, progress=False)
        pooled = result.pool("y ~ day_id")
        row = pooled.summary().loc["day_id"]
        assert abs(row.estimate - 0.01) < 4 * row.se and (pooled.redrawn is None) == bool(told)
    kept_out = impute(data, columns={"day_id": bi.Column(role="carry")}).pool("y ~ day_id")
    assert kept_out.redrawn is None and "day_id was kept out" in kept_out.notes[0]


def test_pool_tables_redraws_a_result_as_its_own_pool_does(data):
    result = impute(data)
    assert pool_tables(result, "y ~ x * z").redrawn is result.pool("y ~ x * z").redrawn is not None
    assert pool_tables(result, "y ~ x * z", redraw=False).redrawn is None


def test_survival_curves_of_an_imputed_group_come_from_compatible_tables(data):
    data = data.assign(arm=(data.x > 0).astype(float).mask(data.x.isna()))
    found, told = (impute(data, analysis=text) for text in (None, "Surv(t, e) ~ strata(arm)"))
    curves = bi.pooling.kaplan_meier(found, "Surv(t, e) ~ arm")
    expected = bi.pooling.kaplan_meier(list(told), "Surv(t, e) ~ arm")
    pd.testing.assert_frame_equal(curves.summary(), expected.summary())


@pytest.mark.parametrize("model", ["biig", "wbiig", "naive_bayes", "linear"])
def test_summaries_say_which_models_under_cover(data, model, tmp_path):
    bi.impute(data, model, m=2, seed=1, progress=False).save(tmp_path / "result.nc")
    result = bi.load(tmp_path / "result.nc")
    summaries = [
        result.pool("y ~ x").summary(),
        result.pool(lambda t: (t.x.mean(), t.x.sem() ** 2)).contrast("2 * estimate").summary(),
        result.impute_new(data).pool("e ~ x").ratios(),
        pool_tables(result, "y ~ x"),
        pool_tables(result.frames, "y ~ x"),
        bi.pooling.table_one(result),
        bi.pooling.kaplan_meier(result, "Surv(t, e) ~ I(x > 0)"),
    ]
    assert [repr(shown).count("under-cover") for shown in summaries] == [model != "linear"] * len(summaries)


def test_clusters_in_the_analysis_become_the_group(data):
    result = impute(data, analysis="y ~ x + (1 | g)")
    assert result.table.columns["g"].role == "group" and result.pool("y ~ x + (1 | g)").redrawn is None


def test_batches_of_new_rows_are_redrawn_from_one_fit():
    data = TABLES["plain"]()
    result = impute(data)
    batches = [result.impute_new(rows) for rows in (data, data.iloc[::-1])]
    first, second = (batch.pool("y ~ x + I(x**2)").redrawn.point() for batch in batches)
    pd.testing.assert_frame_equal(first, second.iloc[::-1], rtol=1e-5)


def test_pool_inherits_the_family_that_impute_was_told():
    result = impute(TABLES["counts"](), analysis="visits ~ x", family="poisson")
    assert result.pool("visits ~ x").family == result.pool("visits ~ x", "poisson").family == "poisson"
