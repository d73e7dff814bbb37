import subprocess
import sys
from pathlib import Path

import awkward
import pandas as pd
import pytest

import bayesimpute as bi
from bayesimpute.cli import main
from bayesimpute.table.stacks import unstack

QUICK = ["-m", "3", "--seed", "1", "--max-sweeps", "6"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    awkward.TABLES["plain"]().dropna(how="all").to_csv("data.csv", index=False)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as ending:
            main(list(arguments))
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return run


def test_demo_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesimpute", "demo"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "flipper_length_mm" in done.stdout and "fmi" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"pymc", "arviz", "sklearn", "statsmodels", "matplotlib", "scipy.stats"}


def test_impute_gives_what_python_gives(run):
    assert "seed 1" in run("impute", "data.csv", "-o", "out.csv", *QUICK).out
    expected = awkward.impute(bi.read("data.csv"), m=3, seed=1, max_sweeps=6)
    for written, table in zip(unstack(bi.read("out.csv")), expected, strict=True):
        pd.testing.assert_frame_equal(written, table, check_exact=True)


def test_pool_agrees_from_data_tables_and_saved_result(run):
    run("impute", "data.csv", "-o", "out.csv", "--layout", "mice", "--save", "fit.nc", *QUICK)
    expected = bi.load("fit.nc").pool("y ~ x + g").summary()
    for source in (["fit.nc"], ["out.csv"], ["data.csv", *QUICK]):
        assert "estimate" in run("pool", *source, "y ~ x + g", "-o", "pooled.csv").out
        assert pd.read_csv("pooled.csv", index_col=0).to_numpy() == pytest.approx(expected.to_numpy())


def test_options_overrule_the_spec(run):
    Path("a.toml").write_text('model = "linear"\nm = 4\nseed = 5\n[columns.x]\nbounds = [-9, 9]\n')
    assert run("impute", "data.csv", "-o", "fit.nc", "--spec", "a.toml", "--seed", "0", "-q").out == ""
    result = bi.load("fit.nc")
    assert (len(result), result.seed, result.model.trees) == (4, 0, 0)
    assert result.table.columns["x"].bounds == (-9, 9)


def test_new_rows_from_a_saved_result(run):
    run("impute", "data.csv", "-o", "fit.nc", *QUICK)
    Path("new.csv").write_text("x,y,g\n0.5,,\n")
    run("impute", "new.csv", "--fit", "fit.nc", "-o", "out.csv")
    assert pd.read_csv("out.csv").notna().sum().tolist() == [3] * 5


def test_report(run):
    run("report", "data.csv", "-o", "page.html", "--formula", "y ~ x + g", *QUICK)
    assert "g[T.b]" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("impute data.csv -o ./data.csv", 1, "would change the input"),
        ("impute data.csv -o link.csv", 1, "would change the input"),
        ("pool data.csv y~x -o data.csv", 1, "would change the input"),
        ("report data.csv -o data.csv", 1, "would change the input"),
        ("impute absent.csv -o out.csv", 1, "no file absent.csv"),
        ("impute data.csv -o out.doc", 1, "extensions"),
        ("impute data.csv -o absent/out.csv", 1, "folder does not exist"),
        ("impute data.csv -o out.csv -m 0", 1, "m must be"),
        ("impute data.csv -o out.csv --spec absent.toml", 1, "absent.toml"),
        ("impute stray.csv -o out.csv", 1, "--missing='refused'"),
        ("pool fit.nc y~x -m 5", 1, "-m does not apply"),
        ("pool fit.nc y~x", 1, "not a saved result"),
        ("impute data.csv", 2, "--output"),
        ("impute data.csv -o out.csv -m many", 2, "Invalid value"),
        ("fill data.csv", 2, "No such command"),
    ],
)
def test_errors_take_one_line_and_change_nothing(run, tmp_path, arguments, status, message):
    Path("link.csv").hardlink_to("data.csv")
    Path("fit.nc").write_text("x")
    Path("stray.csv").write_text("x,y\n" + "".join(f"{i},1\n" for i in range(20)) + "refused,1\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    printed = run(*arguments.split(), status=status)
    assert printed.err.startswith("error: ") and printed.err.count("\n") == 1 and message in printed.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_and_version(run):
    assert all(command in run().out for command in ("demo", "impute", "pool", "report"))
    assert bi.__version__ in run("--version").out
