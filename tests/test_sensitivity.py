"""Shifts for gaps that are not missing at random, and the tipping point."""

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute import Column
from bayesimpute.sensitivity import tipping_point

TERM = "arm[T.drug]"
pytestmark = pytest.mark.filterwarnings("ignore:The chains did not settle")


def impute(data, model="linear", **columns):
    """Of one length whatever the shift, so that the draws before it are the same."""
    return bi.impute(data, model, m=10, seed=1, columns=columns, max_sweeps=10, progress=False)


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 400
    drug, base = np.arange(n) % 2, rng.normal(size=n)
    y = 0.6 * drug + base + rng.normal(size=n)
    table = pd.DataFrame(
        {
            "arm": pd.Categorical.from_codes(drug, ["control", "drug"]),
            "base": base,
            "y": y,
            "twin": y + rng.normal(0, 0.3, n),
            "visits": rng.integers(0, 4, n).astype(float),
            "well": pd.Categorical.from_codes((rng.random(n) < 0.3 + 0.25 * drug).astype(int), ["no", "yes"]),
            "grade": pd.Categorical.from_codes(rng.integers(0, 3, n), ["I", "II", "III"], ordered=True),
            "site": rng.choice(["a", "b", "c"], n),
            "seen": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
        }
    )
    table.loc[rng.random(n) < 0.3, "y":] = None
    return table


@pytest.fixture(scope="module")
def plain(data):
    return impute(data)


def test_a_number_moves_by_delta_exactly_and_nothing_else_moves(data, plain):
    shifted = impute(
        data, y=Column(delta=-2, delta_if="arm == 'drug'"), seen=Column(delta=pd.Timedelta("7D"))
    )
    rows = data.assign(y=np.nan)[:9]
    for result, base, gaps in [
        (shifted, plain, data),
        (shifted.impute_new(rows, seed=1), plain.impute_new(rows, seed=1), rows),
    ]:
        for table, before in [(result[0], base[0]), (result[9], base[9]), (result.point(), base.point())]:
            np.testing.assert_allclose(
                table.y - before.y, -2 * (gaps.y.isna() & (gaps.arm == "drug")), atol=1e-9
            )
            assert ((table.seen - before.seen).dt.days == 7 * gaps.seen.isna()).all()
            assert table.twin.equals(before.twin)
    assert "y: not missing at random; fills are shifted by -2, where arm == 'drug'" in shifted.notes


def test_a_shift_of_a_complete_table_waits_for_new_rows(data):
    complete = data[["base", "y"]].dropna()
    shifted, rows = impute(complete, y=Column(delta=3)), complete[:5].assign(y=np.nan)
    assert any("it has no gaps" in note for note in shifted.notes)
    np.testing.assert_allclose(
        shifted.impute_new(rows).point().y - impute(complete).impute_new(rows).point().y, 3
    )


def test_whole_numbers_stay_whole_and_in_bounds(data, plain):
    gaps = np.tile(data.visits.isna(), 10)
    raised = impute(data, visits=Column(delta=0.3)).long().visits
    steps = (raised - plain.long().visits)[gaps & (plain.long().visits < 3)]
    assert raised.max() == 3
    assert set(steps) == {0, 1} and abs(steps.mean() - 0.3) < 4 * np.sqrt(0.21 / len(steps))
    lowered = impute(data, visits=Column(delta=-2)).long().visits[gaps]
    assert (lowered == np.maximum(plain.long().visits[gaps] - 2, 0)).all()


def test_levels_move_in_log_odds(data, plain):
    shifted = impute(data, well=Column(delta=1), grade=Column(delta=-1), site=Column(delta={"b": 1}))
    gaps = np.tile(data.well.isna(), 10)
    after, before = shifted.long()[gaps], plain.long()[gaps]
    for test in (
        lambda t: t.well == "yes",
        lambda t: t.grade == "I",
        lambda t: t.grade < "III",
        lambda t: t.site == "b",
    ):
        odds = [np.log(test(t).mean() / (1 - test(t).mean())) for t in (after, before)]
        assert odds[0] - odds[1] == pytest.approx(1, abs=0.25)  # three standard errors of 1,200 draws
        assert (test(after) >= test(before)).all() or "b" in set(after.site[test(after)])
    assert after.y.equals(before.y)


def test_the_tipping_point_is_where_a_shifted_imputation_tips(data, plain):
    options = {"delta_if": "arm == 'drug'"}
    found = tipping_point(plain, "y ~ arm + base", TERM, "y", **options)
    summary = found.summary()
    assert summary.loc[0.0, "se"] == pytest.approx(plain.pool("y ~ arm + base").summary().loc[TERM, "se"])
    assert found.delta < 0 < found.mc_error
    assert (summary.tipped == (summary.index < found.delta))[summary.index > 2 * found.delta].all()
    refit = impute(data, y=Column(delta=found.delta, **options)).pool("y ~ arm + base").summary()
    assert refit.loc[TERM, "p"] == pytest.approx(0.05, abs=0.001)
    assert f"{found.delta:.3g}" in repr(found) and found.plot().table.equals(summary)


def test_a_loaded_and_shifted_result_tips_at_the_same_point(data, plain, tmp_path):
    impute(data, y=Column(delta=5), seen=Column(delta=pd.Timedelta("1D")), site=Column(delta={"a": 1})).save(
        tmp_path / "fit.nc"
    )
    found = [
        tipping_point(result, "y ~ arm", f"2 * {TERM}", "y", [-2], delta_if="arm == 'drug'").delta
        for result in (plain, bi.load(tmp_path / "fit.nc"))
    ]
    assert found[0] == pytest.approx(found[1])


def test_a_product_starts_from_the_tables_that_pool_redraws(plain):
    found = tipping_point(plain, "twin ~ arm * y", f"{TERM}:y", "y", [1])
    pooled = plain.pool("twin ~ arm * y")
    assert found.summary().estimate[0.0] == pytest.approx(pooled.summary().estimate[f"{TERM}:y"])
    assert found.notes == pooled.notes != ()


def test_two_arms_and_a_binary_outcome(plain):
    found = tipping_point(
        plain, "well ~ arm", TERM, "well", [-4, 2], delta_if="arm == 'drug'", other_deltas=[3]
    )
    estimates = found.summary().estimate.unstack()
    assert (np.diff(estimates, axis=0) > 0).all() and (np.diff(estimates, axis=1) < 0).all()
    assert found.summary().tipped[-4.0, 3.0] and len(found.plot().axes) == 1
    assert "&#x27;drug&#x27;" in found._repr_html_()


def test_a_conclusion_that_never_tips(plain):
    def mean(table):
        return pd.Series({"mean": table.base.mean()}), np.array([[table.base.var() / len(table)]])

    found = tipping_point(plain, mean, "mean", "site", [-1, 1], toward="b", null=5)
    assert np.isnan(found.delta) and "holds for every shift" in repr(found)
    assert found.plot().axes


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"site": Column(delta=1)}, "no order"),
        ({"site": Column(delta={"z": 1})}, "names 'z'"),
        ({"y": Column(delta={"a": 1})}, "finite number"),
        ({"y": Column(delta=np.inf)}, "finite number"),
        ({"one": Column(delta=1)}, "constant"),
    ],
)
def test_shifts_that_cannot_work_are_refused(data, columns, message):
    with pytest.raises(ValueError, match=message):
        impute(data.assign(one=1), **columns)


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("base", {}, "no gaps"),
        ("y", {"delta_if": "base > 99"}, "no gaps where"),
        ("y", {"other_deltas": [1]}, "Give delta_if"),
        ("y", {"deltas": [0]}, "not all of them 0"),
        ("y", {"toward": "a"}, "holds numbers"),
        ("site", {}, "toward="),
        ("z", {}, "not a column"),
    ],
)
def test_tipping_points_that_cannot_work_are_refused(plain, column, options, message):
    with pytest.raises(ValueError, match=message):
        tipping_point(plain, "y ~ arm", TERM, column, **options)


def test_a_change_between_two_points_of_the_grid_is_found(plain):
    def swinging(table):  # more shift raises the estimate, and its error faster still
        moved = (table.y - plain[0].y)[table.arm == "drug"].mean()
        return 1.8 + 3 * moved, 1 + (3 * moved) ** 2

    fine = tipping_point(plain, swinging, "estimate", "y", np.arange(0, 2, 0.2))
    coarse = tipping_point(plain, swinging, "estimate", "y", [-20, 20])
    assert fine.summary()["tipped"].any()
    assert coarse.delta == pytest.approx(fine.delta, rel=0.05)
