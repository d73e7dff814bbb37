"""Imputation that is compatible with an analysis."""

import pickle
from concurrent.futures import Future

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bayesimpute as bi
from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained.steps import candidates
from bayesimpute.pooling import pool_tables

pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")


def impute(data, analysis, model="auto", **options):
    return bi.impute(data, model, analysis=analysis, **({"m": 10, "seed": 1, "progress": False} | options))


def quick(data, analysis, **options):
    return impute(data, analysis, bi.ChainedEquations(trees=5), m=2, max_sweeps=4, **options)


def covariates(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=n)
    return rng, pd.DataFrame({"x": 0.5 * z + 0.866 * rng.normal(size=n), "z": z, "w": rng.normal(size=n)})


def hide(full, rng, column, driver):
    score = stats.norm.ppf(full[driver].rank() / (len(full) + 1))
    return full.assign(**{column: full[column].mask(rng.random(len(full)) < expit(score - 0.6))})


def product_table(n=150):
    rng, d = covariates(n)
    return hide(d.assign(y=d.x + d.x * d.z + rng.normal(size=n)), rng, "x", "y")


def assert_recovers(full, data, formula, family=None, **options):
    """Pooled and full-data estimates differ by the spread that the gaps add, which Rubin's rules give."""
    result = impute(data, formula, family=family, m=60, max_sweeps=60, **options)
    pooled = result.pool(formula, family)
    assert pooled.redrawn is None
    truth = pool_tables([full, full], formula, family).summary().estimate
    parts = pooled.variances()
    scores = (pooled.summary().estimate - truth) / np.sqrt(parts.total - parts.within)
    df = len(result) // 3  # tables only two sweeps apart are correlated
    assert scores.abs().max() < stats.t.isf(0.002 / len(scores), df), scores
    return result


def outcome(name, d, rng):
    n, eta = len(d), 0.6 * d.x + 0.3 * d.z + 0.8 * d.x * d.z
    if name == "cox":
        time, censored = rng.exponential(np.exp(-eta)) ** 0.5, rng.exponential(np.exp(0.7 - 0.5 * d.x))
        return d.assign(y=np.minimum(time, censored), event=(time < censored).astype(int))
    ordered = pd.cut(eta + rng.logistic(size=n), [-np.inf, -0.5, 1, np.inf], labels=list("abc"))
    return d.assign(
        y={
            "linear": eta + 0.5 * rng.normal(size=n),
            "logged": np.exp(0.5 * eta + 0.3 * rng.normal(size=n)),
            "logistic": (rng.random(n) < expit(1.5 * eta)).astype(float),
            "poisson": rng.poisson(np.exp(0.5 + 0.6 * np.clip(eta, -9, 9))).astype(float),
            "ordinal": ordered,
        }[name]
    )


@pytest.mark.parametrize(
    ("name", "left", "family"),
    [
        ("linear", "y", None),
        ("logged", "log(y)", None),
        ("logistic", "y", None),
        ("poisson", "y", "poisson"),
        ("ordinal", "y", None),
        ("cox", "Surv(y, event)", None),
    ],
)
def test_a_product_survives_gaps_in_a_covariate_and_the_outcome(name, left, family):
    rng, d = covariates(1500)
    full = outcome(name, d, rng)
    data = hide(full, rng, "x", "z" if name == "ordinal" else "y")
    if name != "cox":  # other rows, so that the gaps in x depend on observed outcomes only
        data["y"] = data.y.mask(data.x.notna() & (rng.random(len(d)) < 0.15) & (d.w > 0))
        data.loc[(d.w < -1.3), ["x", "y"]] = np.nan
    assert_recovers(full, data, f"{left} ~ x * z", family, model=bi.ChainedEquations(trees=10))


def test_a_column_outside_the_formula_may_carry_the_effect():
    rng, d = covariates(1200)
    d["a"] = d.x + rng.normal(size=len(d))
    full = d.assign(y=d.a + 0.5 * d.x * d.z + 0.5 * rng.normal(size=len(d)))
    assert_recovers(full, hide(full, rng, "x", "y"), "y ~ x * z", model="linear")


def test_a_category_in_a_product():
    rng, d = covariates(1200)
    codes = (np.outer(d.z, [0, 0.7, -0.7]) + rng.gumbel(size=(len(d), 3))).argmax(axis=1)
    y = np.array([0, 1.5, -1])[codes] * d.z + 0.6 * rng.normal(size=len(d))
    full = d.assign(x=pd.Categorical.from_codes(codes, list("abc")), y=y)
    assert_recovers(full, hide(full, rng, "x", "y"), "y ~ x * z", model="linear")


def test_a_derived_column_in_a_product():
    rng, d = covariates(1500)
    d = d.assign(height=1.7 + 0.1 * d.z, weight=75 + 10 * d.x).drop(columns=["x", "z"])
    d["bmi"] = d.weight / d.height**2
    full = d.assign(y=0.3 * (d.bmi - 26) * (1 + d.w) + 0.5 * rng.normal(size=len(d)))
    data = hide(full, rng, "weight", "y").assign(bmi=lambda t: t.weight / t.height**2)
    columns = {"bmi": bi.Column(derive="weight / height**2")}
    table = assert_recovers(full, data, "y ~ I(bmi - 26) * w", columns=columns, model="linear")[0]
    np.testing.assert_allclose(table.bmi, table.weight / table.height**2)


def test_two_levels():
    rng, d = covariates(1500)
    d["school"] = np.arange(len(d)) // 15
    d["x"] += rng.normal(size=100)[d.school]
    full = d.assign(
        y=d.x + 0.7 * d.x * d.z + 2 * rng.normal(size=100)[d.school] + 0.7 * rng.normal(size=len(d))
    )
    columns = {"school": bi.Column(role="group")}
    data = hide(full, rng, "x", "y")
    assert_recovers(full, data, "y ~ x * z + (1 | school)", columns=columns, model="linear")


def test_gaps_still_move_when_the_outcome_all_but_fixes_them():
    rng, d = covariates(300)
    full = d.assign(y=d.x * (3 + d.z) + 0.02 * rng.normal(size=len(d)))
    data = hide(full, rng, "x", "w")
    result, gaps = impute(data, "y ~ x * z", "linear"), data.x.isna() & (d.z > -2)
    draws = np.array([table.x[gaps] for table in result])
    assert np.median(np.abs(draws - full.x[gaps].to_numpy())) < 0.02
    assert (np.diff(draws[::2], axis=0) == 0).mean() < 0.02
    new = full.head(40).assign(x=np.nan)
    assert (result.impute_new(new).point().x - full.x[:40]).abs().median() < 0.02


def test_covariates_that_hold_each_other_move_together():
    rng, d = covariates(400)
    full = d.assign(v=d.x + 0.01 * rng.normal(size=400), y=2 * d.x * d.z + 0.3 * rng.normal(size=400))
    gaps = (rng.random(400) < 0.2) & (d.z.abs() > 0.7)
    data = full.assign(x=full.x.mask(gaps), v=full.v.mask(gaps))
    result = impute(data, "y ~ x * z", "linear", max_sweeps=30)
    assert (result.point().x - full.x)[gaps].abs().mean() < 0.2  # only the product tells; without it, 0.7
    assert (result[0].x - result[0].v).abs().max() < 0.1


def test_the_formula_is_not_shrunk_among_many_other_columns():
    rng, d = covariates(200)
    noise = pd.DataFrame(rng.normal(size=(200, 40))).add_prefix("n")
    full = pd.concat([d.assign(y=0.15 * d.x * d.z + rng.normal(size=200)), noise], axis=1)
    data = full.assign(y=full.y.mask(np.arange(200) % 2 == 0))
    pooled = impute(data, "y ~ x * z", "linear", m=100).pool("y ~ x * z")
    found, expected = pooled.summary(), pooled.complete_cases(data)
    assert found.fmi["x:z"] > 0.3  # a shrunk coefficient would hardly vary between the tables
    assert abs(found.estimate["x:z"] - expected.estimate["x:z"]) < 0.5 * expected.se["x:z"]


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ log(p) * z",
        "y ~ cut(p, [0, 1, 2, 12]) * z",
        "y ~ C(k) + ns(x, df=3) + poly(p, 2)",
        "I(y > 0) ~ x * few",
        "I(y - w) ~ x * day",
        "g ~ x * z",
        "y ~ many + g:x - 1 + offset(x)",
        "Surv(t, e) ~ x + strata(g)",
        "Surv(start, t, e == 1) ~ log(p) + flag",
        "y ~ 1",
    ],
)
def test_fills_stay_where_the_formula_can_be_computed(formula):
    rng, d = covariates(200)
    d = d.assign(
        y=d.x + rng.normal(size=200),
        p=rng.uniform(0.05, 3, 200),
        few=rng.integers(0, 4, 200).astype(float),
        k=rng.choice(np.arange(0, 36, 3), 200).astype(float),
        g=rng.choice(list("abc"), 200),
        many=pd.Categorical(np.arange(200) % 28),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 200), "D"),
        flag=pd.array(rng.random(200) < 0.5, "boolean"),
        t=rng.exponential(size=200) + 1,
        e=rng.integers(0, 2, 200).astype(float),
    )
    kept = [name for name in d if name in Formula.parse(formula, [*d, "start"]).columns]
    data = d[kept].mask(rng.random((200, len(kept))) < 0.15).assign(start=0.5 * rng.random(200) - 9)
    result = quick(data, formula)
    assert not result[0].isna().any().any()
    assert np.isfinite(result.pool(formula).summary().estimate).all()
    assert not result.impute_new(data.head(8))[0].isna().any().any()


def test_new_rows_use_the_formula_also_after_loading(tmp_path):
    rng, d = covariates(600)
    full = d.assign(y=d.x * d.z + 0.1 * rng.normal(size=600))
    result = impute(hide(full[:500], rng, "x", "w"), "y ~ x * z", "linear", m=4)
    result.save(tmp_path / "result.nc")
    loaded, new = bi.load(tmp_path / "result.nc"), full[500:][lambda t: (t.x.abs() > 0.5) & (t.z.abs() > 0.5)]
    for column in "xzy":  # only x had gaps in the fit
        rows = new.assign(**{column: np.nan})
        filled = result.impute_new(rows)
        assert (filled.point()[column] - new[column]).abs().median() < 0.2
        pd.testing.assert_frame_equal(loaded.impute_new(rows)[1], filled[1])
    alone = result.impute_new(new.assign(x=np.nan)[3:4]).point().x.iloc[0]
    assert alone == pytest.approx(result.impute_new(new.assign(x=np.nan)).point().x.iloc[3], abs=1e-4)


def test_a_seed_fixes_the_tables_on_any_executor():
    class Pickling:
        def submit(self, function, *arguments):
            future = Future()
            future.set_result(pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(arguments))))))
            return future

    data = product_table()
    expected = quick(data, "y ~ x * z", n_jobs=1)[1]
    pd.testing.assert_frame_equal(quick(data, "y ~ x * z", executor=Pickling())[1], expected)


def test_units_do_not_matter():
    data = product_table()
    plain = impute(data, "y ~ x * z", "linear").cells()
    scaled = impute(
        data.assign(x=data.x * 1e-9, z=data.z + 1e5, y=data.y * 1e9), "y ~ x * z", "linear"
    ).cells()
    assert np.sqrt(np.mean(((scaled.estimate * 1e9 - plain.estimate) / plain.sd) ** 2)) < 0.3


def test_a_restatement_of_the_outcome_is_left_out_and_named():
    data = product_table()
    model = bi.ChainedEquations(trees=5, relations=False)  # or they would be computed from the outcome
    notes = impute(data.assign(high=data.y > 1, cubed=data.y**3), "y ~ x * z", model, m=2, max_sweeps=4).notes
    assert [note.split(":")[0] for note in notes if "restates" in note] == ["high", "cubed"]


def test_column_settings_hold():
    data = product_table().assign(smoker=lambda d: d.w > 0)
    data["dose"] = (data.z.abs() * data.smoker).mask(np.arange(150) % 5 == 0)
    data["smoker"] = data.smoker.astype("boolean").mask(np.arange(150) % 10 == 0)
    columns = {"x": bi.Column(method="pmm"), "dose": bi.Column(only_if="smoker", otherwise=0)}
    result = quick(data, "y ~ x * dose + smoker", columns=columns)
    table = result[0]
    assert table.x.isin(data.x).all() and (table.dose[~table.smoker] == 0).all()
    assert any(note.startswith("smoker: drawn by its usual") for note in result.notes)
    bounded = quick(
        product_table(), "y ~ x * z", columns={"x": bi.Column(bounds=(data.x.min(), data.x.max()))}
    )
    assert bounded[0].x.between(data.x.min(), data.x.max()).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x * v", {}, "no column 'v'"),
        ("y ~ x * z", {"columns": {"z": bi.Column(role="carry")}}, "'z' is not modelled"),
        ("y ~ log(z)", {}, r"log\(z\) is not finite"),
        ("log(y) ~ x", {}, r"log\(y\) is not finite"),
        ("y ~ x", {"family": "logistic"}, "needs two levels"),
        ("y ~ x + I(y**2)", {}, "made of its predictors alone"),
        (None, {"family": "poisson"}, "family of analysis"),
    ],
)
def test_what_cannot_work_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        quick(product_table(), formula, **options)


def test_spread_noise_is_standard_and_independent():
    noise = np.empty((3, 4000, 6))
    candidates.spread_noise(np.random.default_rng(0).random(4000), 1, noise)
    uniform = np.array([stats.norm.cdf(noise[0]), *noise[1:]])
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 0.001
    correlations = np.corrcoef(uniform.swapaxes(1, 2).reshape(18, -1)) - np.eye(18)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(4000)
