"""Speed yardstick: CPU seconds for 20 imputations, beside a peer in the same run.

    python -m benchmarks.yardsticks.speed [small] [medium] [numeric] [--rscript PATH]

small and medium time the default model against R mice's default; numeric times model="linear" against
scikit-learn's IterativeImputer. Both peers repeat the same work for each imputation, so they are timed on
fewer and scaled. Compiling is left out here.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesimpute as bi

COPIES = 20
SHAPES = {"small": (1000, 15, True), "medium": (20_000, 30, True), "numeric": (20_000, 30, False)}
MICE = """suppressMessages(library(mice)); a <- commandArgs(TRUE)
d <- read.csv(a[1], na.strings = "", stringsAsFactors = TRUE)
cat(sum(system.time(mice(d, m = as.integer(a[2]), printFlag = FALSE, seed = 1))[1:2]))"""


def table(rows: int, columns: int, mixed: bool, seed: int = 0) -> pd.DataFrame:
    """Four factors, and a fifth of the cells missing. If mixed, a third of the columns are categories."""
    rng = np.random.RandomState(seed)
    z = 0.6 * rng.normal(size=(rows, 4)) @ rng.normal(size=(4, columns))
    z += rng.normal(size=(rows, columns))
    frame = pd.DataFrame(z / z.std(axis=0)).add_prefix("x")
    for j, name in enumerate(frame.columns if mixed else []):
        if j % 15 >= 10:
            cuts, labels = ([0.3], ["no", "yes"]) if j % 15 < 13 else ([-0.7, 0, 0.7], list("cadb"))
            frame[name] = pd.Categorical(np.array(labels)[np.searchsorted(cuts, frame[name])])
    return frame.mask(rng.random_sample(frame.shape) < 0.2)


def mice_seconds(data: pd.DataFrame, rscript: str) -> float:
    m = 5 if len(data) <= 1000 else 1
    with tempfile.TemporaryDirectory() as folder:
        script, csv = Path(folder, "time.R"), Path(folder, "table.csv")
        script.write_text(MICE)
        data.to_csv(csv, index=False)
        return float(subprocess.check_output([rscript, script, csv, str(m)])) * COPIES / m


def sklearn_seconds(data: pd.DataFrame) -> float:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # spinning BLAS threads would inflate the peer's CPU time
        start = time.process_time()
        IterativeImputer(sample_posterior=True, max_iter=5, random_state=0).fit_transform(data)
        return (time.process_time() - start) * COPIES


def measure(shape: str, rscript: str = "Rscript", seed: int = 0) -> dict[str, float]:
    rows, columns, mixed = SHAPES[shape]
    data, model = table(rows, columns, mixed, seed), "auto" if mixed else "linear"
    bi.impute(data.head(200), model=model, m=2, seed=0, progress=False)
    cpu, wall = time.process_time(), time.perf_counter()
    list(bi.impute(data, model=model, m=COPIES, seed=1, progress=False))
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peer = mice_seconds(data, rscript) if mixed else sklearn_seconds(data)
    return {"cpu": cpu, "wall": wall, "peer cpu": peer, "times faster": peer / max(cpu, wall)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*")
    parser.add_argument("--rscript", default="Rscript")
    args = parser.parse_args()
    print(pd.DataFrame({s: measure(s, args.rscript) for s in args.shapes or SHAPES}).T.round(2))
