"""Hide known cells of real tables, and score each method's best guess and its spread."""

from argparse import Namespace

import numpy as np
import pandas as pd

import bayesimpute as bi
from benchmarks.catalogue import HELD_OUT, TUNING
from benchmarks.peers import tables
from benchmarks.peers.methods import COPIES, METHODS, OURS, SINGLE_FILL, Effort, Fill, Imputers
from benchmarks.peers.results import Results, show, show_failures
from benchmarks.yardsticks import masking

SETTINGS = {
    "held out": (HELD_OUT, 0.2, "MCAR"),
    "MAR 20%": (TUNING, 0.2, "MAR"),
    "MCAR 40%": (TUNING, 0.4, "MCAR"),
}
USUAL = [name for name in METHODS if name != "PyMC"]


def run(options: Namespace, imputers: Imputers, results: Results) -> None:
    effort = Effort(2, COPIES, options.aim, options.limit)
    methods = imputers.among(USUAL)
    for setting in options.settings:
        names, rate, mechanism = SETTINGS[setting]
        truths = {name: tables.known(name, options.data) for name in tables.available(names, *options.choice)}
        for method in methods:
            due = [name for name in truths if results.wanted(setting=setting, table=name, method=method)]
            masked = [bi.ampute(truths[name], rate, mechanism, tables.seed_of(name, setting)) for name in due]
            fills = imputers.fill(method, masked, effort) if due else []
            for name, table, fill in zip(due, masked, fills, strict=True):
                row = (
                    {"failure": fill} if isinstance(fill, str) else scores(truths[name], table, fill, method)
                )
                results.put([row], setting=setting, table=name, method=method)


def scores(truth: pd.DataFrame, masked: pd.DataFrame, fill: Fill, method: str) -> dict[str, float]:
    """Means over the columns with gaps, of scores in units of the column's SD or in wrong labels."""
    actual, gaps, m = tables.coded(truth), masked.isna().to_numpy(), len(fill.copies)
    errors = []
    for j, levels in enumerate(tables.level_counts(truth)):
        if gaps[:, j].any():
            rows, unit = gaps[:, j], 1 if levels else actual[:, j].std()
            target, draws = actual[rows, j] / unit, fill.copies[:, rows, j] / unit
            guess = None if fill.point is None else fill.point[rows, j] / unit
            errors.append(
                _label_error(target, draws, guess, levels) if levels else _rmse(target, draws, guess)
            )
    copies = [] if method in SINGLE_FILL else [tables.decoded(copy, masked) for copy in fill.copies]
    spread = masking.score(truth.loc[:, gaps.any(axis=0)], masked, None, copies).get("spread", np.nan)
    return {"point": np.mean(errors), "spread": spread, "copies": m, "seconds": fill.seconds * m}


def _rmse(target: np.ndarray, draws: np.ndarray, guess: np.ndarray | None) -> float:
    if guess is not None:
        return np.sqrt(np.mean((guess - target) ** 2))
    squared, m = np.mean((draws.mean(axis=0) - target) ** 2), len(draws)
    if m > 1:  # what the mean of the full number of copies would score, so that drawing few costs nothing
        squared -= draws.var(axis=0, ddof=1).mean() * (1 / m - 1 / COPIES)
    return np.sqrt(max(squared, 0))


def _label_error(target: np.ndarray, draws: np.ndarray, guess: np.ndarray | None, levels: int) -> float:
    if guess is None:
        votes = (draws[..., None] == np.arange(levels)).sum(axis=0)
        guess = (votes + votes.mean(axis=0) / (len(draws) + 1)).argmax(
            axis=1
        )  # ties go to the commoner level
    return np.mean(guess != target)


def ratios(frame: pd.DataFrame) -> pd.DataFrame:
    """A row per setting, table, method and measure: its score over the best peer's, and who that is."""
    long = frame.melt(["setting", "table", "method"], ["point", "spread"], "measure", "score").dropna()
    keys = ["setting", "table", "measure"]
    best = long[~long["method"].isin(OURS)].sort_values("score").drop_duplicates(keys)
    joined = long.merge(best.rename(columns={"method": "best peer", "score": "best"}), on=keys)
    return joined.assign(ratio=joined["score"] / joined["best"])


def report(frame: pd.DataFrame) -> None:
    for setting, part in ratios(frame).groupby("setting", sort=False):
        ours = part[part["method"].isin(OURS)]
        by_table = ours.pivot(index="table", columns=["method", "measure"], values="ratio")
        for measure, rows in part.drop_duplicates(["table", "measure"]).groupby("measure"):
            by_table["best peer", measure] = rows.set_index("table")["best peer"]
        show(f"Accuracy, {setting}: score over the best peer's", by_table)
        logs = np.log(part["ratio"]).groupby([part["method"], part["measure"]], sort=False)
        means = {"geometric mean": np.exp(logs.mean()), "se": logs.sem(), "tables": logs.size()}
        show("Over the tables", pd.DataFrame(means).unstack())
    show_failures(frame, ["setting", "table", "method"])
