"""Masking yardstick: hide known cells of real tables, impute them, score the result.

    python -m benchmarks.yardsticks.masking [--model NAME] [--data DIR] [TABLE ...]

Scores are divided by the best peer's on the same table and mask (peer_scores.json in the
data folder), so 1.00 equals the best of all peers and lower is better.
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

TABLES = (
    "heart_statlog",
    "iris",
    "wine",
    "glass",
    "seeds",
    "german_credit",
    "concrete",
    "abalone",
    "adult",
    "wine_quality_red",
    "california_housing",
)
MAX_ROWS, RATE, COPIES = 1000, 0.2, 20
REDUNDANT = ["education_num"]  # a recoding of `education`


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


def ratios(folder: Path | None, table: str, ours: dict[str, float]) -> dict[str, float]:
    peers = json.loads((folder / "peer_scores.json").read_text())[table].values()
    return {k: v / min(peer[k] for peer in peers if k in peer) for k, v in ours.items()}


def run(folder: Path | None, tables: list[str], model: str = "auto") -> pd.DataFrame:
    rows = {}
    for table in tables:
        truth, masked = masked_pair(folder, table)
        start = time.perf_counter()
        result = bi.impute(masked, model=model, m=COPIES, seed=1, progress=False)
        seconds = time.perf_counter() - start
        ours = score(truth, masked, result.point(), list(result))
        rows[table] = ratios(folder, table, ours) | {"seconds": seconds}
    report = pd.DataFrame(rows).T
    report.loc["geometric mean"] = np.exp(np.log(report).mean())
    return report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--model", default="auto")
    catalogue.add_data_option(parser)
    args = parser.parse_args()
    print(run(args.data, args.tables or complete_tables(args.data), args.model).round(3))
