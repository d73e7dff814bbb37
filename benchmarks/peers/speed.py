"""CPU seconds for 20 imputations. A slow peer draws fewer, and its time is scaled."""

from argparse import Namespace

import pandas as pd

from benchmarks.peers import tables
from benchmarks.peers.methods import COPIES, METHODS, OURS, SINGLE_FILL, Effort, Fill, Imputers
from benchmarks.peers.results import Results, show, show_failures
from benchmarks.yardsticks import speed

SIMULATED, REAL = "simulated", ("heart_disease", "airquality")
OUR_RUNS = 3


def run(options: Namespace, imputers: Imputers, results: Results) -> None:
    inputs = (
        {SIMULATED: speed.table(*speed.SHAPES["small"])}
        if not options.only or SIMULATED in options.only
        else {}
    )
    inputs |= {name: tables.real(name, options.data) for name in tables.available(REAL, *options.choice)}
    for method in imputers.among(METHODS):
        for name, table in inputs.items():
            if results.wanted(table=name, method=method):
                runs = [table] * (OUR_RUNS if method in OURS else 1)
                fills = list(imputers.fill(method, runs, Effort(1, COPIES, options.aim)))
                shape = {"rows": len(table), "columns": table.shape[1]}
                results.put([shape | _timing(method, fill) for fill in fills], table=name, method=method)


def _timing(method: str, fill: Fill | str) -> dict[str, float | str]:
    if isinstance(fill, str):
        return {"failure": fill}
    return {"seconds": fill.seconds * (1 if method in SINGLE_FILL else COPIES), "copies": len(fill.copies)}


def summary(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.groupby(["table", "method"], sort=False)[["seconds", "copies"]].median().dropna()


def report(frame: pd.DataFrame) -> None:
    title = f"CPU seconds for {COPIES} imputations (one fill for {', '.join(SINGLE_FILL)}), and copies timed"
    show(title, summary(frame).unstack("table"))
    show_failures(frame, ["table", "method"])
