"""The regressions behind formulas, against statsmodels and lifelines, and on tables that break them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pooling_tables import study
from statsmodels.genmod import families

from bayesimpute.analysis.regression import DivergenceError, regress
from bayesimpute.formula.design import Response
from bayesimpute.pooling import pool, pool_tables
from bayesimpute.pooling.rules import d3

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TABLES = study(m=3)


def assert_same(formula, function, family=None, rtol=1e-6):
    ours, theirs = pool_tables(TABLES, formula, family), pool_tables(TABLES, function)
    assert sorted(ours.terms) == sorted(theirs.terms)
    assert_allclose(ours.summary(), theirs.summary().loc[ours.terms], rtol=rtol, atol=rtol / 100)
    return ours, theirs


def test_linear():
    ours, theirs = assert_same("y ~ x * g + z", lambda t: smf.ols("y ~ x * g + z", t).fit())
    for adjusted in (False, True):
        assert_allclose(ours.r_squared(adjusted), theirs.r_squared(adjusted))
    assert_allclose(ours.anova(), theirs.anova().loc[ours.anova().index])


@pytest.mark.parametrize("formula", ["y ~ 0 + x", "y ~ 0 + g + x", "y ~ 0 + x + z"])
def test_r_squared_without_an_intercept(formula):
    ours, theirs = assert_same(formula, lambda t: smf.ols(formula, t).fit())
    assert_allclose(ours.r_squared(True), theirs.r_squared(True))


@pytest.mark.parametrize("family", [None, "binomial", "Logit", families.Binomial(), families.Binomial])
def test_logistic(family):
    assert_same("sick ~ x + g", lambda t: smf.logit("sick ~ x + g", t).fit(disp=0), family)


def test_poisson_with_an_offset():
    def fit(t):
        return smf.poisson("visits ~ x + g", t, exposure=t["z"]).fit(disp=0)

    ours, _ = assert_same("visits ~ x + g + offset(log(z))", fit, "poisson")
    assert any(
        "times as much as a Poisson" in note for note in pool_tables(TABLES, "time ~ x", "poisson").notes
    )
    assert "rate ratio" in repr(ours.ratios())


def test_multinomial():
    def fit(t):
        from statsmodels.discrete.discrete_model import MNLogit

        return MNLogit(t["colour"], t[["x", "z"]].assign(Intercept=1.0)).fit(disp=0)

    ours, _ = assert_same("colour ~ x + z", fit)
    assert ours.terms[:2] == ["green: Intercept", "green: x"]
    assert ours.test("x").df1 == ours.test("x", "D3").df1 == 2
    one = pool_tables([TABLES[0]] * 2, "colour ~ x + z").predict(TABLES[0][:3])
    assert_allclose(one["estimate"].unstack(), fit(TABLES[0]).predict()[:3])


def test_ordinal():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    table = TABLES[0]
    fit = OrderedModel(table["grade"], table[["x", "z"]], distr="logit").fit(method="newton", disp=0)
    ours = pool_tables([table] * 2, "grade ~ x + z")
    assert ours.terms == ["x", "z", "none|low", "low|mid", "mid|top"]
    cuts = fit.model.transform_threshold_params(fit.params)[1:-1]
    assert_allclose(ours.summary()["estimate"], [*fit.params[:2], *cuts], rtol=1e-5)
    assert_allclose(ours.summary()["se"][:3], fit.bse[:3], rtol=1e-4)
    assert_allclose(ours.predict(table[:3])["estimate"], fit.predict()[:3].ravel(), rtol=1e-5)
    assert ours.test().df1 == 2
    assert_allclose(ours.test(method="D3").statistic, fit.llr / 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, dead) ~ x + g", {}),
        ("Surv(time, dead) ~ x + g + strata(sex, sick)", {"strata": ["sex", "sick"]}),
        ("Surv(entry, time, dead) ~ x + g", {"entry_col": "entry"}),
    ],
)
def test_cox_with_ties(formula, options):
    from lifelines import CoxPHFitter, CoxTimeVaryingFitter

    def fit(t):
        if "entry_col" in options:
            t = pd.get_dummies(t[["x", "g", "entry", "time", "dead"]], prefix_sep="[T.", drop_first=True)
            t = t.rename(columns=lambda name: name + "]" * ("[" in name))
            return CoxTimeVaryingFitter().fit(t, "dead", "entry", "time")
        precise = {"precision": 1e-12, "r_precision": 1e-15}
        return CoxPHFitter().fit(t, "time", "dead", formula="x + g", fit_options=precise, **options)

    assert_same(formula, fit, rtol=1e-4)


@pytest.mark.parametrize("late", [False, True])
def test_cox_with_small_and_large_strata(late):
    from statsmodels.duration.hazard_regression import PHReg

    table = TABLES[0].assign(sets=np.maximum(np.arange(200) // 4, 15), entry=TABLES[0]["entry"] + 0.5)
    options = {"strata": table["sets"].to_numpy(), "entry": table["entry"].to_numpy() if late else None}
    fit = PHReg(table["time"], table[["x", "z"]], table["dead"], ties="efron", **options).fit()
    with pytest.warns(UserWarning, match=r"Left out log\(sets\)"):
        ours = pool_tables(
            [table] * 2, f"Surv({'entry, ' * late}time, dead) ~ x + z + log(sets) + strata(sets)"
        )
    assert_allclose(ours.summary()[["estimate", "se"]].T, [fit.params, fit.bse], rtol=1e-6)


def test_random_intercept():
    def fit(t, formula="y ~ x + g", reml=True):
        return smf.mixedlm(formula, t, groups=t["school"]).fit(reml=reml)

    # statsmodels' covariance allows for the estimated variances; lme4's, like ours, does not.
    ours, theirs = pool_tables(TABLES, "y ~ x + g + (1 | school)"), pool_tables(TABLES, fit)
    assert_allclose(ours.estimates, theirs.estimates[ours.terms], atol=1e-4)
    assert_allclose(ours.summary()["se"], theirs.summary()["se"][ours.terms], rtol=0.01)
    ratio = 2 * (fit(TABLES[0], reml=False).llf - fit(TABLES[0], "y ~ g", reml=False).llf)
    same = pool_tables([TABLES[0]] * 2, "y ~ x + g + (1 | school)")
    assert_allclose(same.test("x", "D3").statistic, ratio, rtol=1e-5)


def test_a_group_level_term_is_judged_on_the_groups():
    # In a balanced design this is exactly the t test on the groups' means.
    table = TABLES[0].assign(school=np.arange(200) % 10, arm=np.arange(200) % 2)
    table["y"] += 2 * np.sin(table["school"])
    means = smf.ols("y ~ arm", table.groupby("school")[["y", "arm"]].mean()).fit()
    pooled = pool_tables([table] * 2, "y ~ arm + (1 | school)")
    assert_allclose(pooled.summary(), pool([means] * 2).summary(), rtol=1e-5)
    both = pool_tables([table] * 2, "y ~ arm + x + (1 | school)")
    assert "df 8 or 189" in repr(both) and both.test("arm").df2 < 8 < both.test("x").df2


def test_separation_is_found_when_a_linear_programme_finds_it():
    from scipy.optimize import linprog
    from statsmodels.genmod.generalized_linear_model import GLM

    rng, verdicts = np.random.default_rng(0), []
    for rows in [20, 60, 200] * 25:
        x = np.column_stack([np.ones(rows), rng.standard_t(2, (rows, 2)), np.arange(rows) < 6])
        y = (x[:, 1] * rng.choice([1, 10]) + rng.logistic(size=rows) > 0).astype(int)
        signed, response = (2 * y - 1)[:, None] * x, Response(y, np.zeros(rows))
        verdicts.append(linprog(-signed.sum(axis=0), -signed, np.zeros(rows), bounds=(-1, 1)).fun < -1e-7)
        try:
            regress("logistic", x, response, True)
        except DivergenceError:
            # A maximum too flat to locate in floating point counts as none.
            assert verdicts[-1] or GLM(y, x, families.Binomial()).fit(tol=1e-12).bse.max() > 1e3
        else:
            assert not verdicts[-1]
        assert np.isfinite(regress("firth", x, response, True).covariance).all()
    assert 0 < sum(verdicts) < len(verdicts)


def test_d3_for_a_logistic_model_holds_every_parameter_at_its_pooled_value():
    own, pooled = [], []
    for formula in ("sick ~ x + g", "sick ~ x"):
        fits = [smf.logit(formula, t).fit(disp=0) for t in TABLES]
        own.append(np.array([fit.llf for fit in fits]))
        pooled.append(np.array([fit.model.loglike(np.mean([f.params for f in fits], 0)) for fit in fits]))
    expected = d3(2 * (own[0] - own[1]), 2 * (pooled[0] - pooled[1]), 2)
    assert_allclose(pool_tables(TABLES, "sick ~ x + g").test("g", "D3")[:5], expected[:5], rtol=1e-6)


@pytest.mark.parametrize("outcome", ["y", "sick", "colour", "grade", "Surv(time, dead)"])
@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(outcome, factor, shift):
    moved = [t.assign(x=t["x"] * factor + shift) for t in TABLES]
    ours, plain = (pool_tables(tables, f"{outcome} ~ x + g") for tables in (moved, TABLES))
    assert_allclose(ours.anova(), plain.anova(), rtol=1e-4)


def test_separation_switches_to_firth_and_says_so():
    # For a two-by-two table, Firth's estimate is the log odds ratio with a half added to each cell.
    table = pd.DataFrame({"x": [0] * 10 + [1] * 6, "y": [0] * 7 + [1] * 9})
    with pytest.warns(UserWarning, match=r"separation\) in x\. Firth"):
        pooled = pool_tables([table] * 2, "y ~ x")
    assert_allclose(pooled.summary().loc["x", "estimate"], np.log(6.5 / 0.5 * 7.5 / 3.5), rtol=1e-6)
    assert "Firth" in repr(pooled.summary())


def test_complete_separation():
    with pytest.warns(UserWarning, match="separation"):
        pooled = pool_tables(TABLES, "I(x > 0) ~ x + z")
    assert np.isfinite(pooled.summary()).all(axis=None)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("visits ~ x + I(visits == 0)", "poisson"),
        ("Surv(time, dead) ~ x + I(dead == 0)", None),
        ("colour ~ x + I(colour == 'red' & z > 4)", None),
        ("grade ~ x + I(grade == 'top' & z > 4)", None),
    ],
)
def test_other_infinite_estimates_are_errors_that_name_the_term(formula, family):
    with pytest.raises(ValueError, match=r"separation\) in I\(.*\[T.True\]\. Merge"):
        pool_tables(TABLES, formula, family)


def test_aliased_terms_and_unused_levels_are_left_out_and_named():
    tables = [t.assign(twice=2 * t["x"] + 1, one=0.1, g=pd.Categorical(t["g"], list("qabc"))) for t in TABLES]
    with pytest.warns(UserWarning, match="Left out twice, one"):
        pooled = pool_tables(tables, "y ~ x + twice + one + g")
    assert "unused levels ['q']" in repr(pooled)
    assert_allclose(pooled.summary(), pool_tables(TABLES, "y ~ x + g").summary())


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("level", ["A", "rare"])
def test_a_level_in_only_some_tables_is_an_error(position, level):
    tables = [t.copy() for t in TABLES]
    tables[position].loc[0, "g"] = level
    with pytest.raises(ValueError, match="Merge"):
        pool_tables(tables, "y ~ g")


def test_rows_with_gaps_are_reported():
    tables = [t.assign(z=t["z"].mask(t.index < 5), sex=t["sex"].mask(t.index == 9)) for t in TABLES]
    with pytest.warns(UserWarning, match="6 of 200 rows.*z, sex") as caught:
        pooled = pool_tables(tables, "y ~ x + z + sex")
    assert caught[0].filename == __file__
    assert_allclose(pooled.summary(), pool_tables([t.dropna() for t in tables], "y ~ x + z + sex").summary())


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ x", "gamma", "Unknown family"),
        ("sick ~ x", families.Binomial(families.links.Probit()), "Unknown family or link"),
        ("colour ~ x", "logistic", "two levels"),
        ("sex ~ x", "linear", r"I\(sex == 'male'\)"),
        ("y ~ x", "poisson", "needs counts"),
        ("time ~ x", "cox", "Surv"),
    ],
)
def test_wrong_families(formula, family, message):
    with pytest.raises(ValueError, match=message):
        pool_tables(TABLES, formula, family)


def test_nearly_collinear_powers_keep_their_digits():
    tables = [t.assign(year=2000 + 5 * t["z"]) for t in TABLES]
    raw = pool_tables(tables, "y ~ year + I(year ** 2) + I(year ** 3)")
    assert_allclose(
        raw.test("I(year ** 3)").p, pool_tables(tables, "y ~ poly(z, 3)").summary()["p"].iloc[-1], rtol=1e-5
    )


def test_more_coefficients_than_rows():
    with pytest.raises(ValueError, match="4 coefficients for 4 rows"):
        pool_tables([t[:4] for t in TABLES], "y ~ x * z")


def test_a_formula_loads_no_heavy_library():
    script = """
import sys, pandas as pd, bayesimpute as bi
table = pd.DataFrame({"y": [1, 2, 4, 3, 7], "g": list("aabbb")})
repr(bi.pooling.pool_tables([table, table], "y ~ g"))
print([name for name in ("statsmodels", "scipy.stats", "matplotlib", "arviz") if name in sys.modules])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
