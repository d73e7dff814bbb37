import datetime

import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, check_contract, impute

import bayesimpute as bi
from bayesimpute.table import Table

RNG = np.random.default_rng(0)


def field(values, **spec):
    return Table.from_frame(pd.DataFrame({"v": values}), {"v": bi.Column(**spec)}).fields[0]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([0.5, 1.5, np.nan, -2.0], "continuous"),
        ([3.0, 0.0, np.nan, 12.0], "count"),
        ([3, -1, 12], "continuous"),
        ([0.0, 1.0, np.nan], "binary"),
        ([True, False, None], "binary"),
        (["u", "v", "w", None], "nominal"),
        (pd.Categorical([1, 2, 3], ordered=True), "ordinal"),
        (pd.to_datetime(["2020-01-01", None, "2021-03-04"]), "date"),
        ([datetime.date(2020, 1, 1), None, datetime.date(2020, 5, 1)], "date"),
        (pd.to_timedelta([1, None, 4], "h"), "date"),
    ],
)
def test_kind_is_inferred_and_noted(values, kind):
    table = Table.from_frame(pd.DataFrame({"v": values}))
    assert table.fields[0].kind == kind
    assert any(note.startswith("v: modelled as") and kind in note for note in table.notes)


@pytest.mark.parametrize(
    ("values", "bounded"),
    [
        (RNG.poisson(3, 300), True),
        (np.maximum(RNG.normal(size=300), 0), True),
        (RNG.lognormal(size=300), True),
        (RNG.normal(4, 1, 300), True),
        (np.linspace(3.1, 5.3, 15), False),
    ],
)
def test_a_floor_at_zero_needs_evidence(values, bounded):
    assert values.min() >= 0
    assert (field(values).bounds[0] == 0) == bounded
    assert field(values, bounds=(None, None)).bounds == (-np.inf, np.inf)


@pytest.mark.parametrize(
    ("data", "columns", "message"),
    [
        ({"dose": [1.0, np.inf, 2.0]}, None, "'dose' holds infinity"),
        ({"dose": []}, None, "no rows"),
        ({"dose": [1.0, 2.0]}, {"does": bi.Column()}, "Did you mean 'dose'"),
        ({"dose": [1.0, 2.0]}, {"dose": bi.Column(predictors=["age"])}, "'age', which is not a column"),
        ({"dose": [1.0, 9.0, 2.5]}, {"dose": bi.Column(bounds=(0, 5))}, "'dose' has observed values outside"),
        ({"dose": [1.5, 2.0]}, {"dose": bi.Column(kind="count")}, "'dose' is declared a count"),
        ({"dose": list("abc")}, {"dose": bi.Column(kind="continuous")}, "'dose'.*pd.to_numeric"),
        ({"dose": list("abc")}, {"dose": bi.Column(kind="ordinal")}, "'dose'.*text has no order"),
        ({"dose": list("abc")}, {"dose": bi.Column(kind="binary")}, "'dose'.*3 levels"),
        ({"dose": np.arange(1500)}, {"dose": bi.Column(kind="nominal")}, "'dose' has 1,500 levels"),
    ],
)
def test_unusable_input_names_the_column(data, columns, message):
    with pytest.raises(ValueError, match=message):
        bi.impute(pd.DataFrame(data), columns=columns)


def test_duplicate_names_and_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="'a' appears more than once"):
        bi.impute(pd.DataFrame([[1.0, 2.0]], columns=["a", "a"]))
    with pytest.raises(ValueError, match="limit is 5,000"):
        bi.impute(np.zeros((2, 5001)))


def test_carried_columns_are_warned_about_once():
    with pytest.warns(UserWarning, match="Gaps are left") as caught:
        bi.impute(TABLES["carried"](), m=2, seed=0, progress=False)
    (warning,) = (str(w.message) for w in caught if "Gaps are left" in str(w.message))
    assert "'name'" in warning and "'nothing'" in warning


def test_later_changes_to_the_input_do_not_reach_the_result():
    data = TABLES["plain"]()
    result, before = impute(data), data.copy()
    data.iloc[:, 0] = 0.0
    table = result[0]
    table.iloc[:, 1] = 0.0
    check_contract(before, result)


def test_point_masses_come_back_exactly():
    data = TABLES["zeros"]().assign(dose=lambda d: d.dose + 0.1)
    fills = impute(data, m=20).long().dose[np.tile(data.dose.isna(), 20)]
    assert (fills == 0.1).mean() > 0.2
    assert not (fills - 0.1).abs().between(0, 1e-9, inclusive="neither").any()


def test_new_rows_take_the_fitted_dtype_where_a_gap_hides_it():
    result = impute(TABLES["plain"]())
    row = result.impute_new({"g": None, "y": 0.2, "x": None})[0]
    assert list(row.columns) == ["g", "y", "x"]
    assert row.x.dtype == float and row.g.iloc[0] in "abc"
    with pytest.raises(ValueError, match="'g' has levels.*'z'"):
        result.impute_new({"g": "z", "y": 0.2, "x": None})


def test_polars_integers_with_gaps_are_filled_as_pandas_integers_are():
    pl = pytest.importorskip("polars")
    x = np.random.default_rng(1).normal(size=80)
    data = pd.DataFrame({"x": x, "flag": 1 + 4 * (x > 0), "count": np.rint(50 + 10 * x)})
    data = data.astype({"flag": "Int64", "count": "Int32"})
    data.loc[:9, ["flag", "count"]] = None
    given = pl.from_pandas(data)
    point = impute(given, "linear").point()
    assert point.equals(pl.from_pandas(impute(data, "linear").point()))
    assert point.schema == given.schema and set(point["flag"][:10]) == {1, 5}


def test_new_rows_get_fractions_whatever_dtype_they_came_in():
    x = np.random.default_rng(1).normal(size=(2, 80))
    data = pd.DataFrame({"x": x[0], "y": 20.5 + x[0] + 0.1 * x[1]})
    result = impute(data, "linear", columns={"y": bi.Column(missing=[-999])})
    expected = result.impute_new({"x": 0.1, "y": np.nan}).point()["y"][0]
    assert expected % 1
    assert result.impute_new({"x": 0.1, "y": -999}).point()["y"][0] == expected
    pl = pytest.importorskip("polars")
    for gaps in ([None, None], [None, 21], [-999, 21]):
        point = result.impute_new(pl.DataFrame({"x": [0.1, 0.5], "y": gaps})).point()
        assert point["y"][0] == pytest.approx(expected)


def test_the_value_of_otherwise_is_not_called_a_stray():
    columns = {"cigarettes": bi.Column(only_if="smoker == 'yes'", otherwise=0)}
    data = bi.datasets.load("trial")
    assert not any("very far" in note for note in Table.from_frame(data, columns).notes)
    data.loc[data.cigarettes.first_valid_index(), "cigarettes"] = 5000
    assert any("5000 lies very far" in note for note in Table.from_frame(data, columns).notes)


def test_a_fill_does_not_overflow_the_narrow_integers_of_new_rows():
    x = np.random.default_rng(1).normal(size=80)
    result = impute(pd.DataFrame({"x": x, "k": np.rint(5000 + 100 * x).astype(int)}), "linear")
    new = result.impute_new(pd.DataFrame({"x": [0.0], "k": pd.array([None], "Int8")}))
    assert [4900 < table["k"][0] < 5100 for table in new.frames[:2]] == [True, True]
