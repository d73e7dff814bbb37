"""The contract that every model must meet. A new model joins by being named in MODELS."""

import pickle

import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, check_contract, impute
from hypothesis import given
from hypothesis import strategies as st

import bayesimpute as bi

MODELS = ["chained", "linear", "naive_bayes", "mixture", "sequential", "biig", "wbiig"]
pytestmark = pytest.mark.parametrize("model", MODELS)


@pytest.mark.parametrize("name", TABLES)
def test_awkward_table(model, name):
    data = TABLES[name]()
    before = data.copy()
    result = impute(data, model, max_sweeps=20)
    pd.testing.assert_frame_equal(data, before)
    assert len(result) == 4
    check_contract(data, result)
    assert "pool" in repr(result)
    assert "pool" in result._repr_html_()


@pytest.mark.parametrize("name", ["plain", "dtypes", "times", "zeros", "nothing missing"])
def test_new_rows(model, name):
    data = TABLES[name]()
    result = impute(data, model, max_sweeps=20)
    rows = data.head(12).copy()
    rows.iloc[0, 0] = rows.iloc[1, 2] = np.nan
    new = result.impute_new(rows)
    for table in new:
        assert table.notna().all().all()
        pd.testing.assert_series_equal(table.dtypes, rows.dtypes)
    alone = result.impute_new(rows.iloc[[1]]).point()
    pd.testing.assert_frame_equal(alone, new.point().iloc[[1]], rtol=1e-5)


def test_identical_new_rows_get_independent_noise(model):
    data = TABLES["plain"]()
    rows = data.dropna().iloc[[0] * 50].assign(x=np.nan)
    result = impute(data, model)
    assert result.impute_new(rows)[0].x.nunique() > 10
    assert result.impute_new(rows).point().x.nunique() == 1
    assert result.impute_new(rows, common_noise=True)[0].x.nunique() == 1


def test_a_seed_fixes_the_result_for_any_n_jobs(model):
    data = TABLES["dtypes"]()
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    one, two, other = (
        impute(data, model, seed=s, n_jobs=j, max_sweeps=20) for s, j in [(1, 1), (1, 2), (2, 2)]
    )
    pd.testing.assert_frame_equal(one.long(), two.long(), check_exact=True)
    assert not one.long().equals(other.long())
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_a_fresh_seed_is_recorded(model):
    data = TABLES["plain"]()
    first, second = impute(data, model, seed=None), impute(data, model, seed=None)
    assert first.seed != second.seed
    pd.testing.assert_frame_equal(impute(data, model, seed=first.seed).long(), first.long())
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(first)).long(), first.long())


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_do_not_matter(model, factor, shift):
    data = TABLES["plain"]()
    plain = impute(data, model, m=200).cells().query("column == 'x'")
    moved = impute(data.assign(x=data.x * factor + shift), model, m=200).cells().query("column == 'x'")
    sd = plain.sd.to_numpy(float)
    # Rounding can send the chains down other paths; each mean then rests on at least 200 effective draws.
    error = ((moved.estimate.to_numpy(float) - shift) / factor - plain.estimate.to_numpy(float)) / sd
    assert np.abs(error).max() < 4.5 * np.sqrt(2 / 200)
    assert np.mean(moved.sd.to_numpy(float) / factor / sd) == pytest.approx(1, abs=4.5 / np.sqrt(200))


def test_bounds_truncate(model):
    data = TABLES["plain"]()
    data = data.assign(x=data.x.where(data.x.between(-1, 1)))
    fills = impute(data, model, m=20, columns={"x": bi.Column(bounds=(-1, 1))}).long().x
    assert fills.between(-1, 1, inclusive="neither").all()


def test_missing_codes_are_gaps(model):
    data = TABLES["nothing missing"]().assign(score=lambda d: np.where(d.index < 9, -99, d.index % 13))
    table = impute(data, model, columns={"score": bi.Column(missing=[-99])})[0]
    assert table.score.dtype == data.score.dtype
    assert (table.score >= 0).all()


_VALUES = [
    st.floats(-1e6, 1e6, width=32),
    st.integers(-3, 40).map(float),
    st.sampled_from(["a", "b", "c"]),
    st.booleans(),
]


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 15))
    kinds = draw(st.lists(st.sampled_from(_VALUES), min_size=1, max_size=4))
    cells = [draw(st.lists(st.none() | kind, min_size=rows, max_size=rows)) for kind in kinds]
    return pd.DataFrame({f"c{j}": values for j, values in enumerate(cells)})


@given(data=tables())
def test_any_table(model, data):
    as_they_stand = dict.fromkeys(data, bi.Column(real=True))  # chance makes tick boxes and codes
    check_contract(data, impute(data, model, m=2, max_sweeps=10, columns=as_they_stand))


def test_a_new_value_beyond_all_reason_is_refused(model):
    data = TABLES["plain"]()
    with pytest.raises(ValueError, match="'y'.*far from"):
        impute(data, model, max_sweeps=4).impute_new(data.head(2).assign(x=np.nan, y=1e160))
