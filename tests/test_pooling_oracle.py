"""Pooling against R's results for fixed simulated tables. tests/oracle/results.R has the R code."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import RESULTS
from oracle.tables import completed

from bayesimpute.pooling import pool, pool_tables

MODELS = RESULTS["models"]
# nnet and lme4 maximise without second derivatives, which limits their precision.
TOLERANCES = {"multinomial": 1e-5, "mixed": 1e-5}


def having(key):
    return [name for name, model in MODELS.items() if key in model]


def pooled_model(name, formula="formula", **options):
    model = MODELS[name]
    family = "poisson" if model["family"] == "poisson" else None
    return pool_tables(completed(model["size"]), model[formula], family, **options)


def plainly(term):
    """A term's name without the marks in which R's names and ours differ."""
    return re.sub(r"\[T\.|\W", "", term)


def assert_as_r(pooled, name, named=True):
    model = MODELS[name]
    theirs = pd.DataFrame(model["pooled"], index=[plainly(term) for term in model["terms"]])
    ours = pd.concat([pd.DataFrame(pooled.summary()), pooled.variances()], axis=1)
    if named:
        ours = ours.rename(index=plainly).loc[theirs.index]
    assert_allclose(ours[theirs.columns], theirs, rtol=TOLERANCES.get(name, 1e-6))
    if "df" in model:
        assert pooled.df_complete == model["df"]


@pytest.mark.parametrize("name", MODELS)
def test_formulas_equal_r(name):
    assert_as_r(pooled_model(name), name)


@pytest.mark.parametrize("name", having("fits"))
def test_the_fits_of_r_pool_as_in_mice(name):
    assert_as_r(pool([tuple(fit) for fit in MODELS[name]["fits"]], df=MODELS[name]["df"]), name, named=False)


def test_cox_fits_of_other_libraries_equal_mice():
    from statsmodels.duration.hazard_regression import PHReg

    models = [
        PHReg.from_formula("time ~ x + np.log(z) + y", table, status=table["dead"].to_numpy(), ties="efron")
        for table in completed("large")
    ]
    assert_as_r(pool([model.fit() for model in models]), "cox", named=False)


@pytest.mark.parametrize(("name", "key"), [(n, key) for n in having("tests") for key in MODELS[n]["tests"]])
def test_joint_tests_equal_mice_and_mitml(name, key):
    method, _, large_sample = key.partition("_")
    full = pooled_model(name, df=np.inf if large_sample else None)
    test = full.test(pooled_model(name, "null"), method)
    assert_allclose(test[:5], MODELS[name]["tests"][key], rtol=TOLERANCES.get(name, 1e-6))


@pytest.mark.parametrize("name", having("r_squared"))
def test_r_squared_equals_mice(name):
    # mice's limits use 1.96 for the normal quantile.
    ours = [pooled_model(name).r_squared(adjusted, level=0.950004209703559) for adjusted in (False, True)]
    assert_allclose(ours, MODELS[name]["r_squared"], rtol=1e-6)


@pytest.mark.parametrize("name", RESULTS["scalars"])
def test_scalars_equal_mice(name):
    case = RESULTS["scalars"][name]
    pooled = pool(list(zip(case["estimates"], case["variances"], strict=True)), df=case["df"])
    assert_allclose(pooled.summary().iloc[0][list(case["pooled"])], list(case["pooled"].values()), rtol=1e-6)
