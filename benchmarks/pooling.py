"""Pooling and the missingness tools: speed beside the peers, and the size of Little's test.

    python benchmarks/pooling.py [speed] [size] [--rscript PATH]

Times are CPU seconds, the least of several runs, with imports left out.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesimpute as bi
from bayesimpute.formula.design import Design
from bayesimpute.pooling import kaplan_meier, pool_tables, table_one

M = 20
MICE = """suppressMessages({library(mice); library(survival)}); a <- commandArgs(TRUE)
d <- read.csv(a[1], stringsAsFactors = TRUE); f <- as.formula(a[2])
fit <- switch(a[3], linear = function() lm(f, d), cox = function() coxph(f, d),
  logistic = function() glm(f, binomial, d), poisson = function() glm(f, poisson, d))
run <- function(m) sum(system.time(summary(pool(lapply(seq_len(m), function(i) fit()))))[1:2])
invisible(run(2)); cat(run(as.integer(a[4])))"""


def seconds(function, repeats=5):
    times = []
    while len(times) < repeats and sum(times) < 2:
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def predictors(rng, rows, columns, mixed=True):
    z = 0.6 * rng.normal(size=(rows, 4)) @ rng.normal(size=(4, columns)) + rng.normal(size=(rows, columns))
    table = pd.DataFrame(z / z.std(axis=0)).add_prefix("x")
    for j, name in enumerate(table.columns if mixed else []):
        if j % 3 == 2:
            cuts, labels = ([0.3], ["no", "yes"]) if j % 2 == 0 else ([-0.7, 0, 0.7], list("cadb"))
            table[name] = pd.Categorical(np.array(labels)[np.searchsorted(cuts, table[name])])
    return table


def mice_seconds(rscript, table, formula, family, m):
    with tempfile.TemporaryDirectory() as folder:
        script, csv = Path(folder, "time.R"), Path(folder, "table.csv")
        script.write_text(MICE)
        table.to_csv(csv, index=False)
        return float(subprocess.check_output([rscript, script, csv, formula, family, str(m)]))


def speed(rows, columns, rscript):
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(0)
    table = predictors(rng, rows, columns)
    gappy, right = table.mask(rng.random(table.shape) < 0.2), " + ".join(table.columns)
    eta, group = 0.5 * table["x0"] - 0.3 * table["x1"], rng.integers(0, 50, rows)
    latent = eta + rng.logistic(size=rows)
    table = table.assign(
        y=latent + rng.normal(size=50)[group],
        sick=(latent > 0).astype(int),
        visits=rng.poisson(np.exp(eta)),
        grade=np.digitize(latent, [-1, 1]),
        time=np.ceil(100 * rng.exponential(np.exp(-eta))),
        dead=rng.binomial(1, 0.7, rows),
        group=group,
    )
    tables = [table] * M
    # A peer repeats the same work for each table, so on the large table it is timed on two and scaled.
    few = M if rows <= 1000 else 2
    peers = {
        "linear": ("y", lambda t: smf.ols(f"y ~ {right}", t).fit()),
        "logistic": ("sick", lambda t: smf.logit(f"sick ~ {right}", t).fit(disp=0)),
        "poisson": ("visits", lambda t: smf.poisson(f"visits ~ {right}", t).fit(disp=0)),
        "multinomial": ("grade", lambda t: smf.mnlogit(f"grade ~ {right}", t).fit(disp=0)),
        "ordinal": ("grade", None),
        "cox": ("Surv(time, dead)", None),
    }
    results = {}
    for family, (outcome, peer) in peers.items():
        formula = f"{outcome} ~ {right}"
        row = results[family] = {"bayesimpute": seconds(partial(pool_tables, tables, formula, family))}
        if peer:
            row["statsmodels"] = seconds(partial(pool_tables, tables[:few], peer), 2) * M / few
        if rscript and family not in ("multinomial", "ordinal"):
            row["R mice"] = mice_seconds(rscript, table, formula, family, few) * M / few
    pooled, fit = pool_tables(tables, f"y ~ {right}"), peers["linear"][1](table)
    others = {
        "random intercept": lambda: pool_tables(tables, f"y ~ {right} + (1 | group)"),
        "pool(fits)": lambda: bi.pool([fit] * M).summary(),
        "D1 test": lambda: pooled.test("x5"),
        "D3 test": lambda: pooled.test("x5", "D3"),
        "predict": lambda: pooled.predict(table),
        "table_one": lambda: table_one(tables, gappy.columns, by="sick"),
        "kaplan_meier": lambda: kaplan_meier(tables, "Surv(time, dead) ~ x5").summary(),
        "missingness": lambda: repr(bi.missingness(gappy)),
        "little_test": lambda: bi.little_test(gappy),
    }
    results |= {name: {"bayesimpute": seconds(function)} for name, function in others.items()}
    print(f"\nCPU seconds, {M} tables of {rows:,} rows and {columns} predictors")
    print(pd.DataFrame(results).T.to_string(float_format="{:.3g}".format, na_rep=""))
    design = Design("y ~ x0 * x1 + I(x0 ** 2) + x5", table)
    arrays = {name: array[:200] for name, array in design.encode(table).items()}
    each = seconds(lambda: [design.matrix(arrays) for _ in range(1000)]) * 1000
    print(f"Design.matrix, 200 rows of {len(design.names)} columns: {each:.0f} microseconds")


def size(repeats=400):
    rng, rows = np.random.default_rng(0), {}
    for n, kind in [(50, "normal"), (300, "normal"), (300, "skewed"), (300, "mixed"), (1000, "mixed")]:
        found = []
        for _ in range(repeats):
            table = predictors(rng, n, 6, kind == "mixed")
            table = np.exp(table) if kind == "skewed" else table
            at_random = table.mask(rng.random(table.shape) < 0.15)
            chance = 1 / (1 + np.exp(1 - (table["x0"] - table["x0"].mean()) / table["x0"].std()))
            driven = at_random.assign(x0=table["x0"], x1=table["x1"].mask(rng.random(n) < chance))
            flagged = (bi.missingness(at_random).predictors["p"] < 0.05).groupby("column").any().mean()
            tests = [bi.little_test(at_random), bi.little_test(at_random, ranks=True), bi.little_test(driven)]
            found.append([*(test.p < 0.05 for test in tests), flagged])
        rows[f"{n} rows, {kind}"] = np.mean(found, axis=0)
    print(f"\nShare rejected at 5%, {repeats} tables of 6 columns (standard error at most 0.025)")
    columns = ["Little, MCAR", "with ranks, MCAR", "Little, MAR", "missingness, MCAR"]
    print(pd.DataFrame.from_dict(rows, orient="index", columns=columns).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "size"])
    parser.add_argument("--rscript")
    arguments = parser.parse_args()
    if "speed" in arguments.parts:
        speed(1000, 15, arguments.rscript)
        speed(20_000, 30, arguments.rscript)
    if "size" in arguments.parts:
        size()
