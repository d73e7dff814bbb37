"""Stacked imputations, as other programs export them."""

import os
import subprocess
import sys

import awkward
import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.cli import main
from bayesimpute.table.stacks import unstack

FORMULA = "y ~ x + g"


@pytest.fixture(scope="module")
def result():
    return awkward.impute(awkward.TABLES["plain"]().dropna(how="all").reset_index(drop=True), "linear")


def stacked(result, table, case=None, original=True):
    data = result.table.frame
    keys = {case: np.arange(1, len(data) + 1)} if case else {}
    parts = [part.assign(**{table: k}, **keys) for k, part in enumerate([data, *result])]
    return pd.concat(parts[not original :], ignore_index=True)


def stata_long(result):
    stack = stacked(result, "_mi_m", "_mi_id")
    incomplete = np.tile(result.table.frame.isna().any(axis=1), len(result) + 1)
    return stack.assign(_mi_miss=incomplete.astype(int))[(stack._mi_m == 0) | incomplete]


def stata_wide(result):
    copies = {f"_{k}_{name}": table[name] for k, table in enumerate(result, 1) for name in table}
    return result.table.frame.assign(_mi_miss=1, **copies)


def spss(result):
    stack = stacked(result, "Imputation_")
    return stack.assign(Imputation_=stack.Imputation_.astype(str).replace("0", "Original data"))


STACKS = {
    "mice": lambda r: stacked(r, ".imp", ".id"),
    "mice without the original": lambda r: stacked(r, ".imp", ".id", original=False),
    "sorted by case": lambda r: stacked(r, ".imp", ".id").sort_values([".id", ".imp"]),
    "spss": spss,
    "spss with labels": lambda r: spss(r).rename(columns={"Imputation_": "Imputation Number"}),
    "sas": lambda r: stacked(r, "_Imputation_", original=False),
    "sas through R": lambda r: stacked(r, "X_IMPUTATION_", original=False),
    "stata flong": lambda r: stacked(r, "_mi_m", "_mi_id").assign(_mi_miss=0),
    "stata mlong": stata_long,
    "stata wide": stata_wide,
    "stata ice": lambda r: stacked(r, "_mj", "_mi"),
    "renamed": lambda r: stacked(r, "imp"),
    "long()": lambda r: r.long(),
}


@pytest.mark.parametrize("name", STACKS)
def test_stack_pools_as_its_tables_and_is_not_imputed(name, result):
    stack = STACKS[name](result)
    for found, table in zip(unstack(stack), result, strict=True):
        pd.testing.assert_frame_equal(found.reset_index(drop=True), table)
    expected = result.pool(FORMULA, redraw=False).summary().to_numpy()
    assert bi.pooling.pool_tables(stack, FORMULA).summary().to_numpy() == pytest.approx(expected)
    with pytest.raises(ValueError, match="imputed already"):
        bi.impute(stack)


def test_command_line_takes_keys_that_come_last(result, tmp_path, capsys):
    STACKS["mice"](result).to_csv(tmp_path / "long.csv", index=False)
    for command, status in [(["pool", FORMULA], 0), (["impute", "-o", str(tmp_path / "out.csv")], 1)]:
        with pytest.raises(SystemExit) as ending:
            main([command[0], str(tmp_path / "long.csv"), *command[1:]])
        assert ending.value.code == status
    printed = capsys.readouterr()
    assert f"4 imputations, {len(result[0])} rows" in printed.out and "imputed already" in printed.err


def test_command_line_names_a_factor_that_a_stack_may_not_respect(result, tmp_path, capsys):
    STACKS["mice"](result).assign(k=lambda t: t[".id"] % 3).to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(SystemExit):
        main(["pool", str(tmp_path / "long.csv"), "y ~ C(k)"])
    assert "told of C(k)" in capsys.readouterr().out


def test_stack_that_is_cut_short(result):
    with pytest.raises(ValueError, match="cut short"):
        unstack(STACKS["mice"](result)[:-3])


def test_own_column_of_that_name_and_one_table_of_a_stack_are_data(result):
    data = awkward.TABLES["plain"]().assign(imp=np.arange(60) % 3)
    assert unstack(data) == [] and awkward.impute(data, "linear")[0].imp.equals(data.imp)
    original = STACKS["mice"](result).query("`.imp` == 0")
    assert awkward.impute(original, "linear")[0].x.equals(result[0].x)


def test_output_that_cannot_spell_a_name(result, tmp_path):
    STACKS["mice"](result).rename(columns={"x": "βeta"}).to_csv(tmp_path / "long.csv", index=False)
    command = [sys.executable, "-m", "bayesimpute", "pool", tmp_path / "long.csv", "y ~ βeta"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and rb"\u03b2eta" in done.stdout
