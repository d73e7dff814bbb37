"""Do the intervals of `cells()`, and the copies themselves, hold hidden values as often as they say?"""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import bayesimpute as bi
from benchmarks.catalogue import HELD_OUT, TUNING
from benchmarks.peers import tables
from benchmarks.peers.methods import OURS, Imputers, impute
from benchmarks.peers.results import Results, show

BINS = [f"pit{k}" for k in range(20)]
FEWEST_VALUES, LARGEST_TIE = 20, 0.1  # of a column that counts as continuous


def run(options: Namespace, imputers: Imputers, results: Results) -> None:
    methods = [method for method in imputers.among(list(OURS)) if method in OURS]
    for name in tables.available((*HELD_OUT, *TUNING), *options.choice):
        truth = tables.known(name, options.data)
        rng = np.random.default_rng(tables.seed_of(name, "cells"))
        masked = bi.ampute(truth, 0.2, "MCAR", rng)
        jitter = rng.random(truth.shape)
        for method in methods:
            if results.wanted(table=name, method=method):
                results.put(
                    _columns(truth, masked, impute(method, masked), jitter), table=name, method=method
                )


def _columns(
    truth: pd.DataFrame, masked: pd.DataFrame, result: bi.Imputations, jitter: np.ndarray
) -> Iterator[dict[str, Any]]:
    actual, copies = tables.coded(truth), np.stack([tables.coded(copy) for copy in result])
    # The true value's rank among the copies, with ties broken at random: uniform if it is one more draw.
    places = ((copies < actual).sum(axis=0) + jitter * ((copies == actual).sum(axis=0) + 1)) / (
        len(copies) + 1
    )
    cells = result.cells()
    for j, (name, levels) in enumerate(zip(truth, tables.level_counts(truth), strict=True)):
        shares = truth[name].value_counts(normalize=True)
        smooth = len(shares) >= FEWEST_VALUES and shares.max() <= LARGEST_TIE
        kind = "levels" if levels else "continuous" if smooth else "tied"
        hidden = masked[name].isna().to_numpy()
        row = {"column": name, "kind": kind, "cells": hidden.sum()}
        if kind == "continuous":
            stated = cells[cells["column"] == name]
            value = actual[stated["row"].to_numpy(), j]
            row["held"] = np.sum((stated["lower"] <= value) & (value <= stated["upper"]))
        yield row | dict(zip(BINS, np.histogram(places[hidden, j], len(BINS), (0, 1))[0], strict=True))


def held(frame: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The share of continuous cells inside their 95% interval."""
    sums = frame[frame["kind"] == "continuous"].groupby(by, sort=False)[["held", "cells"]].sum()
    return sums.assign(held=sums["held"] / sums["cells"])


def report(frame: pd.DataFrame) -> None:
    frame = frame.assign(tables=np.where(frame["table"].isin(TUNING), "tuning", "held out"))
    show("Continuous cells inside the 95% interval", held(frame, ["table", "method"]).unstack())
    show("Over the tables", held(frame, ["method", "tables"]))
    show("The columns held least often", held(frame, ["method", "table", "column"]).nsmallest(10, "held"))
    counts = frame.groupby(["method", "kind"])[BINS].sum()
    shares = counts.div(counts.sum(axis=1), axis=0)
    spans = {"lowest 5%": BINS[:1], "middle 50%": BINS[5:15], "middle 90%": BINS[1:-1], "top 5%": BINS[-1:]}
    summary = pd.DataFrame({span: shares[bins].sum(axis=1) for span, bins in spans.items()})
    show("Randomised PIT", summary.assign(cells=counts.sum(axis=1)))
