"""Bounds that the observed values show."""

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi


def drawn(values, hidden, model="auto", **settings):
    z = np.random.default_rng(1).normal(size=len(values))
    data = pd.DataFrame(
        {"v": np.where(hidden, np.nan, values), "z": z + (values - values.mean()) / values.std()}
    )
    result = bi.impute(data, model=model, seed=0, columns={"v": bi.Column(**settings)}, progress=False)
    return np.array([table.v[hidden] for table in result]), {n.code for n in result.notes if n.column == "v"}


rng = np.random.default_rng(0)
NORMAL, HIDDEN = rng.normal(size=500), rng.random(500) < 0.3
ENDED = {
    "age": (np.abs(28 + 14 * NORMAL), 0, np.inf),
    "percentage": (100 - np.abs(15 * NORMAL), 0, 100),
    "share": (1 - np.abs(0.15 * NORMAL), 0, 1),
    "rating": (np.rint(6.5 + 2.5 * NORMAL).clip(0, 10), 0, 10),
    "half points": ((np.rint(7 + 3 * NORMAL) / 2).clip(-1, 6), -np.inf, 6),
    "month": (1.0 + np.argsort(NORMAL) % 12, 1, 12),
    "top code": (np.minimum(50 + 10 * NORMAL, 63.5), 0, 63.5),
    "negative floor": (np.maximum(NORMAL, -1.2), -1.2, np.inf),
}


@pytest.mark.parametrize("model", ["auto", "linear", "naive_bayes"])
@pytest.mark.parametrize("name", ENDED)
def test_fills_stay_within_the_ends_shown(name, model):
    values, low, high = ENDED[name]
    fills, codes = drawn(values, HIDDEN, model)
    assert low <= fills.min() and fills.max() <= high
    assert ("upper_end" in codes) == (high < np.inf)
    assert codes & {"floor", "lower_end"} or low == -np.inf


@pytest.mark.parametrize("rounded", [False, True])
def test_fills_pass_the_observed_range_when_the_high_values_are_the_missing_ones(rounded):
    values = np.rint(130 + 15 * NORMAL) if rounded else 130 + 15 * NORMAL
    fills, codes = drawn(values, values > 140)
    assert "upper_end" not in codes and fills.max() > 140


def test_declared_bounds_overrule_them():
    fills, codes = drawn(ENDED["age"][0], HIDDEN, "linear", bounds=(None, None))
    assert fills.min() < 0 and "floor" not in codes


def test_a_few_positive_values_show_no_floor():
    assert "floor" not in drawn(np.abs(NORMAL[:12]), HIDDEN[:12])[1]
