"""Real-tables yardstick: defaults on tables with real gaps, as they come.

    python -m benchmarks.yardsticks.real_tables [--rscript PATH] [--out FILE.csv] [PACKAGE/TABLE ...]

For each table it counts fills that break what every observed row obeys, notes a refusal or a convergence
warning, and times 20 imputations; with --rscript, beside R mice's default (one imputation, scaled; left
out where mice fails). The four rules below only score: they are a sample of what a reader would spot, not
a design for the package.
"""

import argparse
import itertools
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesimpute as bi
from benchmarks.catalogue import from_r as load

COPIES, ENOUGH = 20, 30
TABLES = Path(__file__).with_suffix(".txt").read_text().split()
RULES = ["negative", "ceiling", "scale", "identity"]
MICE = """suppressMessages(library(mice)); invisible(mice(nhanes2, m = 1, printFlag = FALSE))
d <- read.csv(commandArgs(TRUE)[1], na.strings = "", stringsAsFactors = TRUE)
cat(sum(system.time(mice(d, m = 1, printFlag = FALSE, seed = 1))[1:2]))"""


def out_of_range(seen: np.ndarray, fills: np.ndarray) -> dict[str, int]:
    low, high = seen.min(), seen.max()
    found = {"negative": np.sum(fills < 0) if low >= 0 else 0}
    if low >= 0 and high in (1, 100) and np.sum(seen == high) > 1:
        found["ceiling"] = np.sum(fills > high)
    if np.all(seen % 1 == 0) and high - low <= 30:
        common = max(5, 0.01 * len(seen))
        found["scale"] = np.sum((fills > high) & (np.sum(seen == high) >= common))
        found["scale"] += np.sum((fills < low) & (np.sum(seen == low) >= common))
    return found


def broken_identities(data: pd.DataFrame, stack: pd.DataFrame) -> int:
    """Filled rows that miss a logarithm, square, sum or product which holds in every complete row."""
    varied = [c for c in data if data[c].nunique() > 10]
    candidates = [(f, (a,)) for f in (np.log, np.square) for a in varied]
    candidates += [(f, pair) for f in (np.add, np.multiply) for pair in itertools.combinations(varied, 2)]
    seen, filled = data[varied].to_numpy().T, stack[varied].to_numpy().T
    scales, broken = np.nanstd(seen, axis=1, keepdims=True), 0
    with np.errstate(all="ignore"):
        for function, names in candidates:
            at = [varied.index(name) for name in names]
            miss = np.abs(seen - function(*seen[at])) / scales
            holds = (np.isfinite(miss).sum(axis=1) >= ENOUGH) & ~(miss > 1e-3).any(axis=1)
            for j in set(np.flatnonzero(holds)) - set(at):
                broken += np.sum(np.abs(filled[j] - function(*filled[at])) > 0.05 * scales[j])
    return broken


def impossible(data: pd.DataFrame, copies: list[pd.DataFrame]) -> dict[str, int]:
    numbers = data.select_dtypes("number").astype(float)
    stack = pd.concat([copy[numbers.columns].astype(float) for copy in copies])
    found = dict.fromkeys(RULES, 0) | {"identity": broken_identities(numbers, stack)}
    for name, column in numbers.items():
        if column.count() >= ENOUGH:
            fills = stack[name].to_numpy()[np.tile(column.isna(), len(copies))]
            for rule, count in out_of_range(column.dropna().to_numpy(), fills).items():
                found[rule] += count
    return found


def mice_seconds(table: pd.DataFrame, rscript: str) -> float:
    labels = table.select_dtypes(exclude="number").nunique()
    with tempfile.TemporaryDirectory() as folder:
        script, csv = Path(folder, "time.R"), Path(folder, "table.csv")
        script.write_text(MICE)
        table.drop(columns=labels.index[labels > 50]).to_csv(csv, index=False)  # as its users must
        done = subprocess.run([rscript, script, csv], capture_output=True, text=True)
    return np.nan if done.returncode else COPIES * float(done.stdout.split()[-1])


def run(names: list[str], rscript: str | None = None) -> pd.DataFrame:
    rows, tables = {}, [load(name) for name in names]
    for name, data in zip(names, tables, strict=True):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                bi.impute(data, m=2, seed=0, max_sweeps=10, progress=False)  # compiles what this table needs
                said.clear()
                start = time.process_time()
                copies = list(bi.impute(data, m=COPIES, seed=1, progress=False))
            except ValueError as error:
                rows[name] = {"refused": str(error)}
                continue
            seconds = time.process_time() - start
        unsettled = any(word in str(w.message) for w in said for word in ("settle", "converge"))
        rows[name] = impossible(data, copies) | {"unsettled": unsettled, "cpu": seconds}
    report = pd.DataFrame.from_dict(rows, orient="index").reindex(names)
    return report.assign(mice=[mice_seconds(t, rscript) for t in tables]) if rscript else report


def summarise(report: pd.DataFrame) -> pd.Series:
    found = {"tables": len(report), "refused": report.cpu.isna().sum()}
    found |= {"with impossible fills": (report[RULES] > 0).any(axis=1).sum(), **(report[RULES] > 0).sum()}
    found |= {"unsettled": report.unsettled.eq(True).sum(), "cpu in all": report.cpu.sum()}
    if "mice" in report:
        ratio = (report.mice / report.cpu).dropna()
        found |= {"timed beside mice": len(ratio), "times faster": np.exp(np.log(ratio).mean())}
        found |= {"slower than mice": (ratio < 1).sum()}
    return pd.Series(found)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--rscript")
    parser.add_argument("--out")
    args = parser.parse_args()
    report = run(args.tables or TABLES, args.rscript)
    if args.out:
        report.to_csv(args.out)
    print(report.round(2).to_string(), summarise(report).round(1).to_string(), sep="\n\n")
