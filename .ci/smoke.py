"""Use each dependency once, as a new user would: python .ci/smoke.py

CI runs it with every dependency at its floor, so it needs only the package and its `all` extra.
"""

import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bayesimpute as bi

FORMULA = "body_mass_g ~ flipper_length_mm + sex"
PENGUINS = bi.datasets.load("penguins")
SMALL = PENGUINS[["flipper_length_mm", "body_mass_g", "sex"]]
CHECKS: list[Callable[[Path], None]] = []
check = CHECKS.append


@cache
def fitted() -> bi.Imputations:
    return bi.impute(SMALL, m=3, seed=1, progress=False)


def command(*arguments: str | Path, status: int = 0) -> str:
    done = subprocess.run([sys.executable, "-m", "bayesimpute", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


@check
def demo(_: Path) -> None:
    assert "flipper_length_mm" in command("demo")


@check
def help_pages(_: Path) -> None:
    from bayesimpute.cli import app

    listing = command("--help")
    for name in (entry.name or entry.callback.__name__ for entry in app.registered_commands):
        assert name in listing and f"bayesimpute {name}" in command(name, "--help")


@check
def text_files(folder: Path) -> None:
    for encoding, sep, decimal in [("utf-8", ",", "."), ("cp1252", ";", ","), ("utf-16", "\t", ".")]:
        table = PENGUINS.rename(columns={"island": "île"})
        table.to_csv(folder / "in.csv", index=False, encoding=encoding, sep=sep, decimal=decimal)
        back = bi.read(folder / "in.csv")
        assert list(back) == list(table), encoding
        np.testing.assert_allclose(back.bill_length_mm.astype(float), table.bill_length_mm)


@check
def commands(folder: Path) -> None:
    SMALL.to_csv(folder / "in.csv", index=False)
    command("impute", folder / "in.csv", "-o", folder / "out.csv", "-m", "3", "--missing", "?")
    command("impute", folder / "in.csv", status=2)  # a required option is left out
    assert "3 imputations" in command("pool", folder / "out.csv", FORMULA)


@check
def formats(folder: Path) -> None:
    stack = fitted().long()
    for suffix in (".csv", ".tsv", ".parquet", ".xlsx", ".dta", ".sav"):
        fitted().write(folder / f"out{suffix}", layout="long")
        back = bi.read(folder / f"out{suffix}")
        np.testing.assert_allclose(back.body_mass_g.astype(float), stack.body_mass_g, err_msg=suffix)
        assert list(back.sex) == list(stack.sex), suffix


@check
def saving(folder: Path) -> None:
    fitted().save(folder / "fit.nc")
    loaded = bi.load(folder / "fit.nc")
    pd.testing.assert_frame_equal(loaded[0], fitted()[0])
    assert loaded.impute_new(SMALL.head())[0].notna().all(axis=None)


@check
def polars(folder: Path) -> None:
    import polars as pl

    data = pl.from_pandas(SMALL)
    bi.impute(data, m=2, seed=1, progress=False).save(folder / "fit.nc")
    table = bi.load(folder / "fit.nc")[0]
    assert table.schema == data.schema and not any(table.null_count().row(0))


@check
def pooling(_: Path) -> None:
    import statsmodels.formula.api as smf

    own, theirs = (fitted().pool(how).summary() for how in (FORMULA, lambda t: smf.ols(FORMULA, t).fit()))
    np.testing.assert_allclose(sorted(own.estimate), sorted(theirs.estimate))


@check
def report(folder: Path) -> None:
    fitted().report(folder / "page.html", FORMULA)
    assert "image/svg" in (folder / "page.html").read_text(encoding="utf-8")


@check
def graph(_: Path) -> None:
    import arviz as az
    import pymc as pm

    data = SMALL[["sex", "body_mass_g"]].head(40)
    with bi.SequentialRegression().build(data):
        trace = pm.sample(10, tune=5, chains=1, quiet=True, compile_kwargs={"mode": "FAST_COMPILE"})
    assert bi.from_trace(trace, data, m=2)[0].notna().all(axis=None)
    assert len(az.summary(fitted().to_arviz(), var_names=["cells"])) == len(fitted().cells())


@check
def estimator(_: Path) -> None:
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline

    known = PENGUINS.dropna(subset="body_mass_g")
    x = known[["flipper_length_mm", "bill_length_mm"]].copy()
    x.iloc[::7, 0] = np.nan
    pipeline = make_pipeline(bi.BayesImputer(m=2, random_state=1), LinearRegression())
    assert pipeline.fit(x, known.body_mass_g).score(x, known.body_mass_g) > 0.5


@check
def xgboost(_: Path) -> None:
    gains = bi.comparison.pool_importances(fitted(), "body_mass_g").gain
    assert gains["flipper_length_mm"] > 0


@check
def dask(folder: Path) -> None:
    import dask.dataframe as dd
    from distributed import Client

    with Client(processes=False, n_workers=1, dashboard_address=None) as client:
        there = bi.impute(SMALL, m=3, seed=1, progress=False, executor=client)
    pd.testing.assert_frame_equal(there[0], fitted()[0])
    tables = bi.scale.impute(dd.from_pandas(SMALL, npartitions=2), folder / "out", m=2, progress=False)
    assert tables[0].compute().notna().all(axis=None)


def main() -> int:
    failed = 0
    for run in CHECKS:
        start, verdict = time.perf_counter(), "ok"
        with tempfile.TemporaryDirectory() as folder:
            try:
                run(Path(folder))
            except Exception:
                traceback.print_exc()
                failed, verdict = failed + 1, "FAILED"
        print(f"{run.__name__:12} {verdict:6} {time.perf_counter() - start:5.1f} s", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
