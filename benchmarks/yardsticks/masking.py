"""Masking yardstick: hide known cells of real tables, impute them, score the result.

    python -m benchmarks.yardsticks.masking [--model NAME] [--data FOLDER] [--rscript PATH] [TABLE ...]

Scores are divided by the best peer's on the same table and mask, so 1.00 equals the best of all peers and
lower is better. The peers' scores are kept in build/peer_scores.json, or in the file given as --peer-scores,
and the installed peers are run on each table that it lacks. A peer_scores.json in the data folder is read
instead if it has every table, unless --peer-scores is given.
"""

import argparse
import json
import time
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bayesimpute as bi
from benchmarks import catalogue
from benchmarks.peers.methods import SINGLE_FILL, Effort, Imputers
from benchmarks.peers.tables import decoded

TABLES = catalogue.TUNING
MAX_ROWS, RATE, COPIES = 1000, 0.2, 20
REDUNDANT = ["education_num"]  # a recoding of `education`
PEER_COPIES = {"mice": 20, "mice cart": 5, "mice rf": 10, "miceforest": 4} | dict.fromkeys(SINGLE_FILL, 1)
PEER_SECONDS = 300  # on one table, after which an R peer is left out
PEER_SCORES = Path(__file__).resolve().parents[2] / "build" / "peer_scores.json"

Peers = dict[str, dict[str, dict[str, float]]]  # table, peer, measure


def complete_tables(folder: Path | None) -> list[str]:
    return catalogue.available(TABLES, folder)


def masked_pair(folder: Path | None, table: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """(truth, truth with a fifth of its cells hidden completely at random)."""
    rng = np.random.RandomState(zlib.crc32(table.encode()))  # a stream frozen across NumPy versions
    truth = catalogue.load(table, folder).drop(columns=REDUNDANT, errors="ignore")
    truth = truth.iloc[rng.permutation(len(truth))[:MAX_ROWS]].reset_index(drop=True)
    for column in truth.select_dtypes("category"):
        truth[column] = truth[column].cat.remove_unused_categories()
    return truth, truth.mask(rng.random_sample(truth.shape) < RATE)


def _hidden_cells(frame: pd.DataFrame, column: str, hidden: np.ndarray, scale: float | None) -> np.ndarray:
    values = frame[column].to_numpy()[hidden]
    if pd.isna(values).any():
        raise ValueError(f"gaps left in {column}")
    return values.astype(str) if scale is None else values.astype(float) / scale


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b) if a.dtype == float else (a != b).astype(float)


def score(
    truth: pd.DataFrame, masked: pd.DataFrame, point: pd.DataFrame | None, copies: list[pd.DataFrame]
) -> dict[str, float]:
    """Means over columns.

    point: RMSE over the column's SD, or the share of wrong labels.
    spread: the fair CRPS of the copies over the column's SD, or half their fair Brier score.
    The spread is unbiased for any number of copies, provided that they are independent draws:
    stratified or antithetic copies would flatter it, and are not valid multiple imputations.
    """
    point_errors, spread_scores = [], []
    for column in truth:
        hidden = masked[column].isna().to_numpy()
        numeric = truth[column].dtype == float
        scale = truth[column].std() if numeric else None
        cells = partial(_hidden_cells, column=column, hidden=hidden, scale=scale)
        actual = cells(truth)
        if point is not None:
            error = _distance(cells(point), actual)
            point_errors.append(np.sqrt(np.mean(error**2)) if numeric else error.mean())
        if copies:
            draws, m = np.stack([cells(copy) for copy in copies]), len(copies)
            between = _distance(draws[:, None], draws[None]).mean() * m / (m - 1)
            spread_scores.append(_distance(draws, actual).mean() - between / 2)
    found = {"point": point_errors, "spread": spread_scores}
    return {name: float(np.mean(values)) for name, values in found.items() if values}


def _best_guess(copies: list[pd.DataFrame]) -> pd.DataFrame:
    """Each cell's mean, or its commonest label."""
    guess = {}
    for name, column in copies[0].items():
        draws = pd.concat([copy[name] for copy in copies], axis=1, ignore_index=True)
        guess[name] = draws.mean(axis=1) if column.dtype == float else draws.mode(axis=1)[0]
    return pd.DataFrame(guess)


def score_peers(truth: pd.DataFrame, masked: pd.DataFrame, imputers: Imputers) -> dict[str, dict[str, float]]:
    found = {}
    for peer in imputers.among(list(PEER_COPIES)):
        (fill,) = imputers.fill(
            peer, [masked], Effort(PEER_COPIES[peer], PEER_COPIES[peer], limit=PEER_SECONDS)
        )
        if isinstance(fill, str):
            print(f"{peer} failed, so left out: {fill}")
            continue
        copies = [decoded(copy, masked) for copy in fill.copies]
        found[peer] = score(truth, masked, _best_guess(copies), copies if len(copies) > 1 else [])
    return found


def peer_scores(
    folder: Path | None, tables: list[str], rscript: str = "Rscript", path: Path | None = None
) -> Peers:
    if path is None and folder and (folder / PEER_SCORES.name).is_file():
        given = json.loads((folder / PEER_SCORES.name).read_text())
        if set(tables) <= set(given):
            return given
    path = path or PEER_SCORES
    peers = json.loads(path.read_text()) if path.is_file() else {}
    for table in tables:
        if table not in peers:
            peers[table] = score_peers(*masked_pair(folder, table), Imputers([rscript], None))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(peers, indent=1))
    return peers


def ratios(scores: dict[str, float], peers: dict[str, dict[str, float]]) -> dict[str, float]:
    """Point and spread over the best peer's; NaN where no peer has that score."""
    return {
        measure: scores[measure] / min((p[measure] for p in peers.values() if measure in p), default=np.nan)
        for measure in ("point", "spread")
        if measure in scores
    }


def peer_means(peers: Peers, tables: list[str]) -> pd.DataFrame:
    """Each peer's geometric means, over the tables that it finished."""
    rows = {(peer, t): ratios(scores, peers[t]) for t in tables for peer, scores in peers[t].items()}
    logs = np.log(pd.DataFrame(rows).T).groupby(level=0)
    return np.exp(logs.mean()).assign(tables=logs.size())


def run(
    folder: Path | None, tables: list[str], model: str = "auto", peers: Peers | None = None
) -> pd.DataFrame:
    peers = peers or peer_scores(folder, tables)
    rows = {}
    for table in tables:
        truth, masked = masked_pair(folder, table)
        start = time.perf_counter()
        result = bi.impute(masked, model=model, m=COPIES, seed=1, progress=False)
        seconds = time.perf_counter() - start
        ours = score(truth, masked, result.point(), list(result))
        rows[table] = ratios(ours, peers[table]) | {"seconds": seconds}
    report = pd.DataFrame(rows).T
    report.loc["geometric mean"] = np.exp(np.log(report).mean())
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--model", default="auto")
    catalogue.add_data_option(parser)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--peer-scores", type=Path)
    args = parser.parse_args()
    names = args.tables or complete_tables(args.data)
    found = peer_scores(args.data, names, args.rscript, args.peer_scores)
    print(run(args.data, names, args.model, found).round(3), peer_means(found, names).round(3), sep="\n\n")
