"""Describing gaps, and Little's test."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import RESULTS
from oracle.tables import incomplete
from scipy import stats

import bayesimpute as bi


def mixed(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1))
    table = pd.DataFrame({"a": z[:, 0], "b": z[:, 1], "sex": np.where(z[:, 2] > 0, "m", "f")})
    table["site"] = np.array(["north", "east", "south"])[np.digitize(z[:, 3], [-0.6, 0.6])]
    return table, rng


def at_random(rows=300, seed=0):
    table, rng = mixed(rows, seed)
    return table.mask(rng.random(table.shape) < 0.15)


def test_patterns_and_flux_equal_mice():
    found, mice = bi.missingness(incomplete()), RESULTS["missingness"]
    ours = found.columns.assign(pobs=1 - found.columns["fraction"]).loc[list(mice["missing"])]
    assert_allclose(ours[list(mice["flux"])], pd.DataFrame(mice["flux"]), rtol=1e-10)
    assert ours["missing"].to_dict() == mice["missing"]
    patterns = pd.DataFrame(mice["patterns"], columns=["rows", *mice["missing"]]).set_index("rows") == 0
    assert sorted((rows, *gaps) for (rows, _), *gaps in found.patterns.itertuples(name=None)) == sorted(
        patterns[found.patterns.columns].itertuples(name=None)
    )


def test_littles_test_equals_naniar():
    test, naniar = bi.little_test(incomplete()), RESULTS["missingness"]["little"]
    assert (test.df, test.patterns) == (naniar["df"], naniar["missing.patterns"])
    # naniar stops its EM early.
    assert_allclose([test.statistic, test.p], [naniar["statistic"], naniar["p.value"]], rtol=1e-3)


def test_a_small_table_by_hand():
    table = pd.DataFrame({"rows": [1, 2, 3, 4], "b": [1, 2, 3, -9], "c": ["u", "v", None, None]})
    found = bi.missingness(table, {"b": bi.Column(missing=[-9])})
    assert (found.rows, found.complete_rows, found.monotone) == (4, 2, True)
    assert list(found.patterns.index) == [(2, 0), (1, 1), (1, 2)]
    assert_allclose(found.columns[["influx", "outflux"]], [[0, 1], [1 / 9, 1 / 3], [3 / 9, 0]])
    assert not bi.missingness(at_random()).monotone


def test_what_predicts_each_gap():
    table, rng = mixed(1000)
    chance = rng.random((3, 1000)) < 0.6
    table = table.assign(
        high=table["b"].mask((table["a"] > 0.5) & chance[0]),
        tails=table["a"].mask((table["b"].abs() > 1.5) & chance[1]),
        place=table["a"].mask((table["site"] == "east") & chance[2]),
    )
    best = bi.missingness(table).predictors.drop(["high", "tails", "place"], level="predictor")
    best = best.groupby("column").head(1)
    assert best["where"].to_dict() == {
        ("high", "a"): "high values",
        ("tails", "b"): "both extremes",
        ("place", "site"): "east",
    }
    assert (best["p"] < 1e-10).all()


def test_with_one_incomplete_column_littles_test_is_an_analysis_of_variance():
    table, rng = mixed()
    gap = rng.random(300) < 0.3
    test = bi.little_test(table[["a"]].assign(b=table["b"].mask(gap)))
    assert test.df == 1
    assert_allclose(test.statistic, 300 * stats.pearsonr(table["a"], gap * 1.0).statistic ** 2, rtol=1e-6)


def test_false_alarms_on_mixed_tables_come_at_the_stated_rate():
    repeats = 60
    tests = [bi.little_test(at_random(seed=seed)) for seed in range(repeats)]
    scores = [(test.statistic - test.df) / np.sqrt(2 * test.df) for test in tests]
    assert abs(np.mean(scores)) < 4 / np.sqrt(repeats)
    table, _ = mixed()
    assert bi.little_test(table.assign(b=table["b"].mask(table["site"] == "east"))).p < 1e-10


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(factor, shift):
    table = at_random()
    moved = table.assign(a=table["a"] * factor + shift)
    assert_allclose(bi.little_test(moved).statistic, bi.little_test(table).statistic, rtol=1e-5)
    assert_allclose(bi.missingness(moved).predictors["p"], bi.missingness(table).predictors["p"], rtol=1e-3)


def test_columns_and_rows_that_add_nothing_change_nothing():
    table = at_random()
    more = table.assign(copy=2 * table["a"], constant=1.0, empty=np.nan, id=[f"p{i}" for i in table.index])
    plain, test = bi.little_test(table), bi.little_test(more.reindex(range(305)))
    assert test.df == plain.df
    assert_allclose(test.statistic, plain.statistic, rtol=1e-4)
    assert "Left out id" in repr(test) and "df is reduced" in repr(test)
    assert bi.missingness(more).columns.loc["empty", "fraction"] == 1


@pytest.mark.parametrize(
    "table",
    [
        mixed()[0],
        at_random()[["a"]],
        pd.DataFrame({"a": [np.nan] * 3}),
        pd.DataFrame({0: [1, 2, None, 4, 5.5], 1: [2, None, 3, 9, 1.5]}, index=[1, 1, 1, 0, 0]),
        pd.DataFrame({"a": [1, 2, 4, None, None, None], "b": [None, None, None, 1, 5, 2]}),
        at_random().convert_dtypes(dtype_backend="pyarrow").assign(day=pd.date_range("2020", periods=300)),
        at_random().assign(many=np.arange(300) % 80).astype({"many": "category"}),
        at_random().set_axis(pd.MultiIndex.from_product([["x", "y"], [1, 2]]), axis=1),
    ],
)
def test_awkward_tables(table):
    found, test = bi.missingness(table), bi.little_test(table)
    assert found.columns["missing"].sum() == table.isna().sum().sum()
    assert np.isfinite(found.columns).all(axis=None) and found.predictors["p"].between(0, 1).all()
    assert "rows" in repr(found) and "rows" in found._repr_html_()
    assert 0 < test.p <= 1 and "Little" in repr(test)


def test_names_and_levels_stay_text():
    table, _ = mixed()
    table = table.replace("east", "<i>").assign(**{"<b>": table["a"].mask(table["site"] == "east")})
    page = bi.missingness(table)._repr_html_()
    assert "&lt;b&gt;" in page and "&lt;i&gt;" in page and "<b>" not in page and "<i>" not in page


def test_ranks_are_advised_for_heavy_tails_and_ignore_them():
    table, _ = mixed()
    table["b"] = table["b"].mask(table["a"] > 1)
    skewed = table.assign(a=np.exp(table["a"]))
    assert "Heavy tails in a" in repr(bi.little_test(skewed))
    assert bi.little_test(skewed, ranks=True) == bi.little_test(table, ranks=True)


def test_too_few_rows():
    with pytest.raises(ValueError, match="more rows than columns"):
        bi.little_test(pd.DataFrame(np.random.default_rng(0).normal(size=(5, 8))).mask(np.eye(5, 8) > 0))
