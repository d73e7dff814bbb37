"""What a first call meets: tables as they come from a file, and natural slips."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bayesimpute as bi
from bayesimpute.cli import main
from bayesimpute.sampling.run import recorded_seed
from bayesimpute.table import Table

SIZES = [str(size) for size in range(10, 40)] * 4


def shown(values, **spec):
    table = Table.from_frame(pd.DataFrame({"v": values}), {"v": bi.Column(**spec)})
    return "\n".join(note for note in table.notes if not note.routine)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (SIZES, "numbers as text"),
        ([str(number) for number in range(200)], "numbers as text"),
        ([f"2020-01-{day}" for day in range(10, 30)] * 4, "dates as text"),
        (range(1001, 1101), "looks like an identifier"),
    ],
)
def test_a_doubtful_column_gets_a_note_on_screen(values, expected):
    assert expected in shown(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*SIZES, *["unknown"] * 60], "'unknown'"),
        ([*map(float, SIZES), "<5"], "'<5'"),
        (["yes", "no", "N/A"] * 9, "missing=['N/A']"),
        (["Male", "male ", "Female"] * 9, "'male '"),
        ([*range(0, 1200, 7), -99, -99], "missing=[-99]"),
        ([1, 2, 3, 4, 98, 99] * 9, "missing=[98, 99]"),
    ],
)
def test_a_column_with_two_readings_is_refused(values, expected):
    with pytest.raises(ValueError, match=re.escape(expected)):
        shown(values)


@pytest.mark.parametrize(
    ("values", "spec"),
    [
        (["1", "2", "3"] * 9, {}),
        (["+", "-"] * 9, {}),
        ([f"{code:03}" for code in range(20)] * 4, {}),
        (pd.Categorical(SIZES), {}),
        (SIZES, {"kind": "nominal"}),
        ([*range(40, 100)] * 2, {}),
        ([*range(-9, 30)] * 2, {}),
        (["yes", "no", "N/A"] * 9, {"missing": ["N/A"], "kind": "binary"}),
    ],
)
def test_a_sound_column_gets_no_doubt(values, spec):
    assert shown(values, **spec) in ("", "v: 9 cells held a declared missing code")


@pytest.mark.parametrize(
    "make", [np.int32, np.random.default_rng, np.random.RandomState, np.random.SeedSequence, np.random.PCG64]
)
def test_every_numpy_seed_repeats(make):
    assert recorded_seed(make(3)) == recorded_seed(make(3)) != recorded_seed(make(4))


def test_slips_are_told_the_remedy():
    data = pd.DataFrame({"x": [1.0, 2, 4], "y": [2.0, 1, 5]})
    with pytest.raises(ValueError, match="m=20"):
        bi.impute(data, 20)
    with pytest.raises(TypeError, match="to_frame"):
        bi.impute(data["x"])
    with pytest.raises(TypeError, match=r"result\.pool"):
        bi.pool([data, data], "y ~ x")
    with pytest.raises(TypeError, match=r"\.fit\(\)"):
        bi.pool([sm.OLS(data["y"], data["x"])] * 2)


@pytest.mark.parametrize(("formula", "cautioned"), [("y ~ x + z", False), ("y ~ x * z", True)])
def test_pooling_a_file_of_tables_says_that_they_may_not_suit(tmp_path, capsys, formula, cautioned):
    stack = pd.DataFrame(np.tile(np.random.default_rng(0).normal(size=(20, 3)), (2, 1)), columns=[*"xyz"])
    stack.loc[:4, "x"] += 1  # the filled cells
    stack.index = pd.MultiIndex.from_product([[1, 2], range(1, 21)], names=["imputation", "row"])
    stack.to_csv(tmp_path / "tables.csv")
    with pytest.raises(SystemExit, match="0"):
        main(["pool", str(tmp_path / "tables.csv"), formula])
    assert ("told of x:z" in capsys.readouterr().out) == cautioned


def test_two_estimates_are_not_taken_for_an_estimate_and_its_variance():
    slopes = [np.array([24.4, 2.9]), np.array([24.6, 3.0])]
    with pytest.raises(TypeError, match="tuple"):
        bi.pool(slopes)
    assert bi.pool(slopes, [[1, 1], [1, 1]]).summary()["estimate"].tolist() == pytest.approx([24.5, 2.95])
