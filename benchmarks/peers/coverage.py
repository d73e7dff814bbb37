"""Bias, coverage and width of a pooled coefficient. No imputer is told the analysis."""

from argparse import Namespace

import numpy as np
import pandas as pd

from bayesimpute.pooling import pool_tables
from benchmarks.peers import tables
from benchmarks.peers.methods import COPIES, OURS, SINGLE_FILL, Effort, Fill, Imputers
from benchmarks.peers.results import Results, show
from benchmarks.peers.scenarios import SCENARIOS, Scenario

NO_GAPS = "before deletion"
BATCH = 25


def run(options: Namespace, imputers: Imputers, results: Results) -> None:
    methods = [method for method in imputers.among([*OURS, "mice"]) if method not in SINGLE_FILL]
    names = [name for name in SCENARIOS if not options.only or name in options.only]
    for first in range(0, options.reps, BATCH):
        for name in names:
            for method in (NO_GAPS, *methods):
                last = min(first + BATCH, options.reps if method in (NO_GAPS, *OURS) else options.peer_reps)
                if first < last and results.wanted(scenario=name, method=method, batch=first, rep=last - 1):
                    rows = _batch(name, method, range(first, last), imputers)
                    results.put(rows, scenario=name, method=method, batch=first)


def _batch(name: str, method: str, reps: range, imputers: Imputers) -> list[dict[str, float]]:
    scenario = SCENARIOS[name]
    studies = [scenario.simulate(np.random.default_rng(tables.seed_of(name, rep))) for rep in reps]
    if method == NO_GAPS:
        found = [_interval(scenario, [full, full]) for full, _ in studies]
    else:
        masked = [table for _, table in studies]
        found = [
            _interval(scenario, [tables.decoded(copy, table) for copy in fill.copies])
            if isinstance(fill, Fill)
            else {"failure": fill}
            for table, fill in zip(masked, imputers.fill(method, masked, Effort(COPIES, COPIES)), strict=True)
        ]
    return [{"rep": rep} | row for rep, row in zip(reps, found, strict=True)]


def _interval(scenario: Scenario, copies: list[pd.DataFrame]) -> dict[str, float]:
    pooled = pool_tables(copies, scenario.formula, scenario.family)
    return pooled.summary().loc[scenario.term, ["estimate", "lower", "upper"]].to_dict()


def summary(frame: pd.DataFrame) -> pd.DataFrame:
    """By scenario and method. `shift %` is the bias against the same study's estimate before deletion."""
    frame = frame.dropna(subset="estimate")
    whole = frame[frame["method"] == NO_GAPS].set_index(["scenario", "rep"])["estimate"]
    frame = frame.join(whole.rename("whole"), on=["scenario", "rep"])
    truth = frame["scenario"].map(lambda name: SCENARIOS[name].truth)
    groups = frame.assign(
        error=100 * (frame["estimate"] / truth - 1),
        moved=100 * (frame["estimate"] - frame["whole"]) / truth,
        covered=truth.between(frame["lower"], frame["upper"]).astype(float),
        width=frame["upper"] - frame["lower"],
    ).groupby(["scenario", "method"])
    measures = {
        "reps": groups.size(),
        "bias %": groups["error"].mean(),
        "bias se": groups["error"].sem(),
        "shift %": groups["moved"].mean(),
        "shift se": groups["moved"].sem(),
        "coverage": groups["covered"].mean(),
        "coverage se": groups["covered"].sem(),
        "width": groups["width"].mean(),
    }
    return pd.DataFrame(measures).reindex(list(SCENARIOS), level="scenario")


def report(frame: pd.DataFrame) -> None:
    show("The pooled coefficient and its 95% interval", summary(frame))
    if "failure" in frame:
        show("Left out", frame.value_counts(["scenario", "method", "failure"]).to_frame())
