"""Clusters, extra spread, links, leftover gaps, stacks and formulas that are too large."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, WeibullAFTFitter
from numpy.testing import assert_allclose
from pooling_tables import study
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesimpute as bi
from bayesimpute.pooling import kaplan_meier, pool_tables, table_one

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::statsmodels.tools.sm_exceptions.ModelWarning"
)
TABLES = [table.assign(urban=table.school % 2) for table in study(m=3)]
TABLE = TABLES[0]
LINKS = sm.families.links


def ols(table):
    return smf.ols("y ~ x", table).fit()


def mean(table):
    return table.x.mean(), table.x.sem() ** 2


@pytest.mark.parametrize(
    ("function", "between", "within"),
    [
        (lambda t: smf.gee("y ~ urban + x", "school", t).fit(), 13, 14),
        (lambda t: smf.mixedlm("y ~ urban + x", t, groups="school").fit(), 13, 184),
        (lambda t: smf.mixedlm("y ~ urban * x", t, groups="school", re_formula="x").fit(), 13, 13),
        (lambda t: smf.ols("y ~ urban + x", t).fit("pinv", "cluster", {"groups": t.school}), 13, 14),
        (lambda t: smf.phreg("time ~ urban + x", t, status="dead").fit(groups=t.school), 13, 14),
        (lambda t: CoxPHFitter().fit(t, "time", "dead", formula="urban + x", cluster_col="school"), 14, 14),
        (
            lambda t: (
                smf.logit("sick ~ urban + x", t)
                .fit(disp=0, cov_type="cluster", cov_kwds={"groups": t.school})
                .get_margeff()
            ),
            13,
            14,
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_degrees_of_freedom_come_from_the_clusters(function, between, within):
    df = np.array([between, within])
    assert_allclose(bi.pool([function(TABLE)] * 2).summary().df[["urban", "x"]], df * (df + 1) / (df + 3))


def counts(rng, rows, spread):
    x, u = rng.normal(size=(2, rows))
    rate = np.exp(0.7 + 0.3 * x) * (rng.gamma(1 / spread, spread, rows) if spread else 1)
    return pd.DataFrame({"x": x, "u": u, "y": rng.poisson(rate)})


def test_overdispersed_counts_keep_their_coverage_and_the_size_of_tests():
    rng, repeats, misses = np.random.default_rng(0), 200, []
    for _ in range(repeats):
        table = counts(rng, 300, 1)
        pooled = pool_tables([table] * 2, "y ~ x + u", "poisson")
        rows = pooled.summary().loc["x"], pooled.complete_cases(table).loc["x"]
        tests = [pooled.test("u", method).p < 0.05 for method in ("D1", "D2", "D3")]
        misses.append([*(not row.lower < 0.3 < row.upper for row in rows), *tests])
    assert_allclose(np.mean(misses, axis=0), 0.05, atol=4 * np.sqrt(0.05 * 0.95 / repeats))


@pytest.mark.parametrize("spread", [0, 1])
def test_poisson_fits_of_statsmodels_get_the_errors_of_the_formula(spread):
    table = counts(np.random.default_rng(0), 2000, spread)
    model = smf.glm("y ~ x", table, family=sm.families.Poisson())
    fit, se = (
        smf.poisson("y ~ x", table).fit(disp=0),
        pool_tables([table] * 2, "y ~ x", "poisson").summary().se,
    )
    assert_allclose(
        se, model.fit(cov_type="HC0" if spread else "nonrobust").bse, rtol=0.01 if spread else 1e-5
    )
    for own in (fit, model.fit()):
        assert_allclose(bi.pool([own] * 2).summary().se, se, rtol=1e-5)
    effects = smf.poisson("y ~ x", table).fit(disp=0, cov_type="HC0" if spread else "nonrobust").get_margeff()
    assert_allclose(bi.pool([fit.get_margeff()] * 2).summary().se, effects.margeff_se, rtol=0.05)
    chosen = model.fit(scale="X2")
    assert_allclose(bi.pool([chosen] * 2).summary().se, chosen.bse)


def test_the_cuts_of_an_ordered_model_are_cuts_and_have_no_ratio():
    def fit(table):
        return OrderedModel.from_formula("grade ~ x + z", table, distr="logit").fit(method="newton", disp=0)

    theirs, ours = pool_tables(TABLES, fit), pool_tables(TABLES, "grade ~ x + z")
    assert_allclose(theirs.summary()[["estimate", "se"]], ours.summary()[["estimate", "se"]], rtol=1e-3)
    for pooled in (theirs, ours):
        assert list(pooled.ratios().index) == ["x", "z"] and pooled.test().df1 == 2
        with pytest.raises(ValueError, match="no ratios"):
            pooled.contrast({pooled.terms[-1]: 1}).ratios()


@pytest.mark.parametrize(
    "function",
    [
        lambda t: smf.probit("sick ~ x", t).fit(disp=0),
        lambda t: smf.glm("sick ~ x", t, family=sm.families.Binomial(LINKS.Probit())).fit(),
        lambda t: smf.glm("sick ~ x", t, family=sm.families.Binomial(LINKS.CLogLog())).fit(),
        lambda t: smf.glm("z ~ x", t, family=sm.families.Gamma()).fit(),
        lambda t: smf.gee("y ~ x", "school", t).fit(),
        lambda t: smf.quantreg("y ~ x", t).fit(),
        lambda t: smf.rlm("y ~ x", t).fit(),
        lambda t: smf.logit("sick ~ x", t).fit(disp=0).get_margeff(),
        lambda t: OrderedModel.from_formula("grade ~ x", t, distr="probit").fit(method="bfgs", disp=0),
    ],
)
def test_links_without_ratios_are_refused(function):
    with pytest.raises(ValueError, match="no ratios"):
        bi.pool([function(TABLE)] * 2).ratios()


def test_dispersions_and_shapes_have_no_ratio():
    negative_binomial = smf.negativebinomial("visits ~ x", TABLE).fit(disp=0)
    assert list(bi.pool([negative_binomial] * 2).ratios().index) == ["Intercept", "x"]
    weibull = WeibullAFTFitter().fit(TABLE, "time", "dead", formula="x")
    assert list(bi.pool([weibull] * 2).ratios().index) == ["lambda_: Intercept", "lambda_: x"]


def test_aliased_terms_of_statsmodels_are_left_out_as_a_formula_leaves_them():
    tables, formula = [t.assign(twice=2 * t.x) for t in TABLES], "y ~ x + twice + z"
    with pytest.warns(UserWarning, match="Left out twice"):
        found = pool_tables(tables, lambda t: smf.ols(formula, t).fit())
    assert_allclose(found.summary(), pool_tables(tables, "y ~ x + z").summary())


ORIGINAL = TABLE.assign(x=TABLE.x.mask(TABLE.index % 3 == 0))


@pytest.mark.parametrize(
    "analyse",
    [
        lambda tables: pool_tables(tables, "y ~ x"),
        lambda tables: pool_tables(tables, ols),
        lambda tables: pool_tables(tables, lambda t: ols(t[["x", "y"]].dropna())),
        lambda tables: pool_tables(tables, mean),
        lambda tables: bi.pool(map(ols, tables)),
        lambda tables: table_one(tables, ["x"]),
        lambda tables: kaplan_meier(tables, "Surv(time, dead) ~ I(x > 0)"),
    ],
)
def test_gaps_matter_only_where_the_analysis_reads_them(analyse):
    with pytest.raises(ValueError, match="original data"):
        analyse([*TABLES, ORIGINAL])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        assert "gaps" in repr(analyse([ORIGINAL] * 2))
        warnings.simplefilter("error", UserWarning)
        unread = [t.assign(z=t.z.mask(t.index < k), entry=np.nan) for k, t in enumerate(TABLES)]
        assert repr(analyse(unread)) == repr(analyse(TABLES))


def test_differing_rows_are_remarked():
    subgroups = [table[table.x > 0] for table in TABLES]
    remark = f"from {min(map(len, subgroups))} to {max(map(len, subgroups))} rows"
    assert remark in pool_tables(TABLES, lambda t: ols(t[t.x > 0])).notes[0]
    for analysis in ("y ~ x", mean):
        assert remark in pool_tables(subgroups, analysis).notes[0]
    with pytest.warns(UserWarning, match=remark):
        bi.pool(map(ols, subgroups))


@pytest.mark.parametrize("polars", [False, True])
def test_one_stacked_frame(polars):
    stack = pd.concat(t.assign(**{".imp": k, ".id": t.index + 1}) for k, t in enumerate([ORIGINAL, *TABLES]))
    if polars:
        stack = pytest.importorskip("polars").from_pandas(stack)
    for analysis in ("y ~ x", lambda t: ols(t.to_pandas() if polars else t)):
        assert repr(pool_tables(stack, analysis)) == repr(
            pool_tables(TABLES, ols if callable(analysis) else analysis)
        )
    assert "told of x:z" in pool_tables(stack, "y ~ x * z").notes[0]
    assert table_one(stack, ["x"], by="g").equals(table_one(TABLES, ["x"], by="g"))
    curves = [kaplan_meier(tables, "Surv(time, dead) ~ g").summary() for tables in (stack, TABLES)]
    assert curves[0].equals(curves[1])
    with pytest.raises(TypeError, match="pool_tables"):
        bi.pool(stack, "y ~ x")


NAMES = [f"v{k}" for k in range(50)]


@pytest.mark.parametrize(
    "right",
    [
        "*".join(NAMES[:12]),
        "*".join(NAMES),
        ":".join(f"I({name} > 0)" for name in NAMES[:12]),
        f"({' + '.join(NAMES[:12])})**12",
        ":".join(f"({' + '.join(NAMES[k::5])})" for k in range(5)),
        ".**2",
        ".**40",
        "C(a) * C(b) * C(c)",
        "C(a):C(b):v0",
        "bs(v0, df=40):bs(v1, df=40)",
        "bs(v0, df=100000)",
    ],
)
def test_formulas_past_the_limits_are_refused(right):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 51)), columns=["y", *NAMES])
    table[["a", "b", "c"]] = rng.integers(0, 40, (300, 3))
    with pytest.raises(ValueError, match="limit"):
        pool_tables([table] * 2, f"y ~ {right}")
    with pytest.raises(ValueError, match="limit"):
        bi.impute(table.assign(v0=table.v0.mask(table.index < 9)), analysis=f"y ~ {right}", progress=False)


def test_a_high_power_of_a_few_columns_is_their_product():
    found, expected = (pool_tables(TABLES, f"y ~ {right}") for right in ("(x + z + sex)**50", "x * z * sex"))
    assert_allclose(found.summary().loc[expected.terms], expected.summary())
