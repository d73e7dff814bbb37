"""A function's fit gets the tables that its formula would get as text."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, WeibullAFTFitter
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesimpute as bi

pytestmark = pytest.mark.filterwarnings(
    "ignore:The chains did not settle",
    "ignore::DeprecationWarning",
    "ignore::statsmodels.tools.sm_exceptions.ModelWarning",
)
CENTRE = 0.3


def impute(data, **options):
    return bi.impute(data, "linear", m=3, seed=1, max_sweeps=4, progress=False, **options)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 200
    frame = pd.DataFrame(rng.normal(size=(n, 3)), 2 * np.arange(n) + 5, list("yxz")).assign(
        w=rng.uniform(50, 90, n),
        h=rng.uniform(1.5, 2, n),
        t=rng.exponential(size=n),
        e=rng.integers(0, 2, n),
        g=rng.integers(0, 10, n),
        k=rng.poisson(2, n),
        dose=rng.integers(1, 5, n),
        sex=rng.choice(["f", "m"], n),
        fate=rng.choice(["dead", "alive", "moved"], n),
        grade=pd.Categorical(rng.integers(0, 4, n), ordered=True),
        **{"a b": rng.uniform(1, 2, n)},
    )
    frame["y"] += frame.g % 3
    return frame.assign(x=frame.x.mask(rng.random(n) < 0.2), w=frame.w.mask(rng.random(n) < 0.2))


@pytest.fixture(scope="module")
def result(data):
    return impute(data)


def ols(formula, change=lambda t: t):
    return lambda t: smf.ols(formula, change(t)).fit()


def cox(change, *columns, **options):
    return lambda t: CoxPHFitter().fit(change(t), *columns, **options)


@pytest.mark.parametrize(
    ("function", "formula", "family"),
    [
        (ols("y ~ x * z"), "y ~ x * z", None),
        (ols("np.log(t) ~ x + Q('a b'):x"), "log(t) ~ x + `a b`:x", None),
        (ols("y ~ C(dose, Treatment(2)) + x"), "y ~ C(dose) + x", None),
        (ols("y ~ bs(x, df=4) + I(z**2)"), "y ~ bs(x, df=4) + I(z**2)", None),
        (ols("y ~ I(x - CENTRE) * z"), "y ~ x * z", None),
        (ols("y ~ np.arctan(x)"), "y ~ cr(x, df=6)", None),
        (ols("y ~ bmi", lambda t: t.assign(bmi=t.w / t.h**2)), "y ~ I(w * h**-2)", None),
        (ols("y ~ w", lambda t: t.assign(w=np.log(t.w))), "y ~ log(w)", None),
        (ols("y ~ u", lambda t: t.assign(u=t.x * (t.sex == "m"))), "y ~ I(x * (sex == 'm'))", None),
        (ols("y ~ u * z", lambda t: t.rename(columns={"x": "u"})), "y ~ x * z", None),
        (ols("y ~ dose + x", lambda t: t.astype({"dose": "category"})), "y ~ C(dose) + x", None),
        (ols("y ~ x * z", lambda t: t.sort_values("x", ignore_index=True)), "y ~ x * z", None),
        (ols("y ~ x", lambda t: t[t.sex == "f"].reset_index(drop=True)), "y ~ x * sex", None),
        (lambda t: sm.OLS(t.y, np.c_[t.x**0, t.x, t.x * t.z]).fit(), "y ~ x + x:z", None),
        (lambda t: smf.logit("e ~ x * z", t).fit(disp=0).get_margeff(), "e ~ x * z", None),
        (lambda t: smf.glm("k ~ x * z", t, family=sm.families.Poisson()).fit(), "k ~ x * z", "poisson"),
        (lambda t: smf.poisson("k ~ x", t, exposure=t.t).fit(disp=0), "k ~ x + offset(log(t))", "poisson"),
        (lambda t: smf.mnlogit("dose ~ x * z", t).fit(disp=0), "dose ~ x * z", "multinomial"),
        (
            lambda t: OrderedModel.from_formula("grade ~ x * z", t).fit(method="bfgs", disp=0),
            "grade ~ x * z",
            None,
        ),
        (lambda t: smf.mixedlm("y ~ x", t, groups="g").fit(), "y ~ x + (1 | g)", None),
        (lambda t: smf.gee("e ~ x", "g", t, family=sm.families.Binomial()).fit(), "e ~ x + (1 | g)", None),
        (
            lambda t: smf.phreg("t ~ x", t, status="e", strata="sex").fit(),
            "Surv(t, e) ~ x + strata(sex)",
            None,
        ),
        (cox(lambda t: t, "t", "e", formula="x * z"), "Surv(t, e) ~ x * z", None),
        (
            cox(lambda t: pd.get_dummies(t[["t", "e", "x", "fate"]], drop_first=True), "t", "e"),
            "Surv(t, e) ~ x + fate",
            None,
        ),
        (
            cox(lambda t: pd.DataFrame({"d": t.fate == "dead", "s": t.t / 7, "u": np.log(t.w)}), "s", "d"),
            "Surv(t, fate == 'dead') ~ log(w)",
            None,
        ),
        (
            cox(lambda t: t.assign(s=t.t.clip(upper=1), d=t.e * (t.t < 1)), "s", "d", formula="x"),
            "Surv(t, e) ~ x",
            None,
        ),
        (lambda t: WeibullAFTFitter().fit(t, "t", "e", formula="x"), "Surv(t, e) ~ x", None),
    ],
)
def test_a_function_gets_the_tables_of_its_formula(data, result, function, formula, family):
    expected = impute(data, analysis=formula, family=family)
    pd.testing.assert_frame_equal(result.pool(function).redrawn.long(), expected.long(), atol=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        ols("y ~ x + C(sex, Sum) + center(z)"),
        ols("y ~ h * z"),
        ols("y ~ x", lambda t: t.assign(x=(t.x - t.x.mean()) / t.x.std())),
        ols("change ~ x", lambda t: t.assign(change=t.y - t.z)),
        ols("y ~ u", lambda t: t.assign(u=t.x - t.groupby("g").x.transform("mean"))),
        ols("y ~ u", lambda t: t.assign(u=np.sin(t.h * t.z))),
        ols("value ~ variable * sex", lambda t: t.melt("sex", ["x", "y"])),
        lambda t: (t.x.mean(), t.x.sem() ** 2),
    ],
)
def test_a_function_that_needs_no_redraw_runs_once_a_table(result, function):
    calls = []
    pooled = result.pool(lambda table: calls.append(1) or function(table))
    assert pooled.redrawn is None and len(calls) == len(result)
    pd.testing.assert_frame_equal(pooled.estimates, bi.pool(map(function, result)).estimates)


def test_a_redraw_costs_one_more_fit_and_naming_the_analysis_none(data, result):
    for source, extra in ((result, 1), (impute(data, analysis="y ~ z * x"), 0)):
        calls = []
        source.pool(lambda table, calls=calls: calls.append(1) or ols("y ~ x * z")(table))
        assert len(calls) == len(source) + extra


def test_a_column_of_unknown_make_is_refused_and_each_remedy_works(data, result):
    function = ols("y ~ wave", lambda t: t.assign(wave=np.sin(t.x * t.z)))
    with pytest.raises(ValueError, match="computes wave"):
        result.pool(function)
    inside = result.pool(ols("y ~ np.sin(x * z)"))
    named = impute(data, analysis="y ~ sin(x * z)").pool(function)
    np.testing.assert_allclose(named.estimates, inside.estimates)
    assert result.pool(function, redraw=False).untold == ("wave",)


def test_polars_tables(data):
    import polars as pl

    result = impute(pl.from_pandas(data[["y", "x", "z", "sex"]]))
    pooled = result.pool(ols("y ~ x", lambda t: t.filter(pl.col("sex") == "f").to_pandas()))
    assert pooled.redrawn is not None and pooled.rows == (data.sex == "f").sum()
