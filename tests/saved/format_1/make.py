"""How the files here were made, by bayesimpute 0.1.0 (commit d8e8a9e). Never make them with later code.

    PYTHONPATH=RELEASE:tests python tests/saved/format_1/make.py [CASE ...]

`pandas_3` and the `sums` ran on Python 3.13, pandas 3.1 and PyMC 6; the rest on 3.11, pandas 2.2 and PyMC 5.
Each case has the result (CASE.nc), what it showed before saving (CASE.json) and new rows (CASE_new.parquet).
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
from saved_records import by_column, dtypes, parameters

import bayesimpute as bi

FOLDER = Path(__file__).parent
ROWS, NEW = 48, 12
# Trees take most of a file, so only the case "auto" has all 60.
SMALL = {"model": bi.ChainedEquations(trees=3), "m": 3, "seed": 1, "max_sweeps": 8, "progress": False}
GRADES = ["low", "middle", "high"]


def people():
    """Complete rows whose columns predict each other well, so that a fill that ignores them stands out."""
    rng, n = np.random.default_rng(0), ROWS + NEW
    size, z = rng.normal(size=(2, n))
    clinic = np.arange(n) % 8
    smoker = size + 0.3 * rng.normal(size=n) > 0
    time = rng.exponential(np.exp(-size))
    frame = pd.DataFrame(
        {
            "height": 170 + 9 * size,
            "weight": 75 + 10 * size + 2 * rng.normal(size=n),
            "smoker": np.where(smoker, "yes", "no").astype(object),
            "grade": pd.cut(size + 0.3 * rng.normal(size=n), [-9, -0.5, 0.5, 9], labels=GRADES),
            "site": pd.Categorical(rng.choice(["north", "south", "west"], n)),
            "visits": rng.poisson(np.exp(1.5 + 0.6 * size)),
            "daily": np.where(smoker, rng.uniform(5, 25, n), 0),
            "z": z,
            "y": size + z + size * z + 0.4 * rng.normal(size=n),
            "clinic": [f"clinic {k}" for k in clinic],
            "score": size + rng.normal(size=8)[clinic] + 0.3 * rng.normal(size=n),
            "time": np.minimum(time, 2) + 0.01,
            "died": (time < 2).astype(int),
            "name": [f"person {k}" for k in range(n)],
        }
    )
    return frame.round(2)


def split(frame, *incomplete):
    """Rows to fit, with a seventh of each `incomplete` column hidden, and new rows with one gap each."""
    frame, rng = frame.copy(), np.random.default_rng(1)
    for k, name in enumerate(incomplete):
        hidden = np.r_[rng.random(ROWS) < 1 / 7, np.arange(NEW) % len(incomplete) == k]
        frame[name] = frame[name].mask(hidden)
    return frame.iloc[:ROWS], frame.iloc[ROWS:]


def fit(names, incomplete, formula, **settings):
    data, new = split(people()[names.split()], *incomplete.split())
    return bi.impute(data, **SMALL | settings), formula, new


def by_model(model):
    settings = {"model": model, "max_sweeps": 4 if model == "auto" else 8}
    return fit("height weight smoker grade site", "weight smoker grade site", "weight ~ height", **settings)


def compatible(names, formula, **settings):
    return fit(names, "weight height", formula, analysis=formula, **settings)


def traced():
    data, _ = split(people()[["height", "weight", "smoker"]], "weight", "smoker")
    with bi.SequentialRegression().build(data):
        trace = pm.sample(30, tune=150, chains=2, cores=1, random_seed=1, quiet=True)
    return bi.from_trace(trace, data, m=SMALL["m"]), "weight ~ height", None


def rules():
    frame = people()[["name", "height", "weight", "smoker", "daily", "visits"]]
    data, new = split(frame, "weight", "daily", "visits")
    data, new = (
        part.assign(bmi=part.weight / (part.height / 100) ** 2).fillna({"visits": -999})
        for part in (data, new)
    )
    columns = {
        "name": bi.Column(role="carry"),
        "weight": bi.Column(bounds=(40, 120)),
        "bmi": bi.Column(derive="weight / (height / 100)**2"),
        "daily": bi.Column(only_if="smoker == 'yes'", otherwise=0),
        "visits": bi.Column(kind="count", missing=[-999]),
    }
    return bi.impute(data, columns=columns, **SMALL), "bmi ~ smoker", new


def sums(trees):
    """Columns whose settings add parameters to their equation's, with other columns after them."""
    frame = people()[["height", "weight", "z", "y", "smoker", "daily"]]
    data, new = split(frame.assign(total=frame.weight + frame.z + frame.y), *frame.columns[1:], "total")
    columns = {
        "weight": bi.Column(method="pmm"),
        "total": bi.Column(derive="weight + z + y"),
        "daily": bi.Column(only_if="smoker == 'yes'", otherwise=0, method="pmm"),
    }
    settings = SMALL | {"model": bi.ChainedEquations(trees=trees)}
    return bi.impute(data, columns=columns, **settings), "weight ~ height", new


def shifts():
    columns = {
        "height": bi.Column(method="pmm", predictors=["weight"]),
        "weight": bi.Column(delta=10, delta_if="smoker == 'yes'"),
        "site": bi.Column(delta={"west": 2}),
    }
    return fit("height weight smoker site", "height weight site", "weight ~ height", columns=columns)


def group():
    columns = {"clinic": bi.Column(role="group")}
    return fit("clinic height score", "score height", "score ~ height + (1 | clinic)", columns=columns)


def robust(x):
    mean = pm.Normal("intercept", 75, 20) + x.matrix @ pm.Normal("slopes", 0, 20, shape=len(x.terms))
    return pm.StudentT.dist(nu=4, mu=mean, sigma=pm.HalfNormal("sigma", 5))


def function():
    columns = {"weight": bi.Column(method=robust)}
    return *fit("height weight smoker", "weight smoker", "weight ~ height", columns=columns)[:2], None


def dates():
    known = people()
    frame = known[["height", "weight"]].assign(
        seen=pd.Timestamp("2020-01-01") + pd.to_timedelta((10 * known.height + 30 * known.z).round(), "D"),
        woke=pd.Timestamp("2024-03-31", tz="Europe/Paris") + pd.to_timedelta((9000 * known.y).round(), "s"),
        stay=pd.to_timedelta(known.visits, "h"),
    )
    data, new = split(frame, "seen", "woke", "stay", "weight")
    return bi.impute(data, **SMALL), "weight ~ height", new


def odd_index():
    frame = people()[["height", "weight", "visits", "smoker"]].astype({"visits": "Int16", "weight": "f4"})
    frame = frame.assign(smoker=(frame.smoker == "yes").astype("boolean"), year=2020)
    days = pd.Timestamp("2020-01-01") - pd.to_timedelta(np.arange(len(frame)) // 4, "D")
    frame.index = pd.MultiIndex.from_arrays([people().site.astype(object), days], names=["site", "day"])
    data, new = split(frame, "weight", "visits", "smoker")
    return bi.impute(data, **SMALL), "weight ~ height", new


def polars():
    frame = people()[["height", "weight", "smoker", "grade", "visits"]]
    data, new = split(frame, "weight", "smoker", "grade", "visits")
    data = pl.from_pandas(data).cast({"visits": pl.Int32, "grade": pl.String})
    return bi.impute(data.cast({"grade": pl.Enum(GRADES)}), **SMALL), "weight ~ height", new


MODELS = ("auto", "linear", "mixture", "naive_bayes", "sequential", "biig", "wbiig")
CASES = {
    **{model: partial(by_model, model) for model in MODELS},
    **{case.__name__: case for case in (traced, rules, shifts, group, function, dates, odd_index, polars)},
    "product": partial(compatible, "y height weight z", "y ~ height * z"),
    "poisson": partial(compatible, "visits height weight", "visits ~ height", family="poisson"),
    "cox": partial(compatible, "time died height weight", "Surv(time, died) ~ height"),
    "clusters": partial(compatible, "score clinic height weight", "score ~ height + (1 | clinic)"),
    "sums": partial(sums, 3),
    "sums_linear": partial(sums, 0),
    "pandas_3": partial(by_model, "linear"),
}


def make(name):
    result, formula, new = CASES[name]()
    shown = {
        "dtypes": dtypes(result[0]),
        "tables": [by_column(table) for table in result],
        "point": by_column(result.point()),
        "cells": by_column(result.cells()),
        "notes": result.notes,
        "diagnostics": by_column(result.diagnostics()),
        "parameters": parameters(result),
        "formula": formula,
        "pooled": by_column(result.pool(formula, redraw=False).summary()),
    }
    if new is not None:
        new.to_parquet(FOLDER / f"{name}_new.parquet")
        filled = result.impute_new(new)
        shown |= {"new_point": by_column(filled.point()), "new_cells": by_column(filled.cells())}
    lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in shown.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    result.save(FOLDER / f"{name}.nc")


if __name__ == "__main__":
    for name in sys.argv[1:] or [name for name in CASES if name != "pandas_3"]:
        make(name)
