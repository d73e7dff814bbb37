"""Every imputer behind one call, on tables coded as floats."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

import bayesimpute as bi
from benchmarks.peers import python_peers
from benchmarks.peers.tables import coded, level_counts, simulated

COPIES = 20
OURS = {"default": "auto", "linear": "linear"}
R_PACKAGES = {
    "mice": ["mice"],
    "mice cart": ["mice", "rpart"],
    "mice rf": ["mice", "ranger"],
    "missForest": ["missForest"],
    "Amelia": ["Amelia"],
}
PYTHON_PEERS = {
    "miceforest": ("miceforest", python_peers.miceforest),
    "IterativeImputer": ("sklearn", python_peers.iterative),
    "IterativeImputer draws": ("sklearn", python_peers.iterative_draws),
    "KNNImputer": ("sklearn", python_peers.neighbours),
    "MICEData": ("statsmodels", python_peers.mice_data),
    "PyMC": ("pymc", python_peers.plain_pymc),
}
PEERS = (*R_PACKAGES, *PYTHON_PEERS)
METHODS = (*OURS, *PEERS)
SINGLE_FILL = ("missForest", "IterativeImputer", "KNNImputer")


@dataclass(frozen=True)
class Effort:
    """How many copies a peer draws: as many as fit in `aim` CPU seconds, from `least` to `most`.

    An R peer is stopped if its least would take over `limit` seconds.
    """

    least: int
    most: int
    aim: float = 0.0
    limit: float = np.inf


@dataclass(frozen=True)
class Fill:
    copies: np.ndarray  # [copy, row, column]
    seconds: float  # CPU time for one copy
    point: np.ndarray | None = None


class Imputers:
    """The methods that are installed, with the Rscript that has each R package."""

    def __init__(self, rscripts: Sequence[str], wanted: Sequence[str] | None) -> None:
        self.rscripts, self.wanted = rscripts, wanted

    def among(self, usual: Sequence[str]) -> list[str]:
        """The methods asked for, or else the usual ones of a part, less those that are not installed."""
        names = self.wanted or usual
        if absent := [name for name in names if not self._installed(name)]:
            print(f"Not installed, so left out: {', '.join(absent)}")
        return [name for name in names if name not in absent]

    def fill(self, method: str, tables: Sequence[pd.DataFrame], effort: Effort) -> Iterator[Fill | str]:
        """For each table its fill, or the reason why there is none."""
        if method in SINGLE_FILL:
            effort = Effort(1, 1, limit=effort.limit)
        if method in OURS:
            found = (_by_ours(method, table) for table in tables)
        elif method in R_PACKAGES:
            found = _by_r(self._rscript(method), method, tables, effort)
        else:
            found = (_by_python(method, table, effort) for table in tables)
        for fill in found:
            yield "left gaps" if isinstance(fill, Fill) and np.isnan(fill.copies).any() else fill

    def _installed(self, method: str) -> bool:
        if method in R_PACKAGES:
            return self._rscript(method) is not None
        return method in OURS or find_spec(PYTHON_PEERS[method][0]) is not None

    def _rscript(self, method: str) -> str | None:
        return next((path for path in self.rscripts if set(R_PACKAGES[method]) <= _r_packages(path)), None)


def impute(method: str, table: pd.DataFrame) -> bi.Imputations:
    """Ours, with default settings, on one thread. Equal tables get equal seeds, and others do not."""
    seed = int(pd.util.hash_pandas_object(table).sum() % 2**32)
    return bi.impute(table, OURS[method], m=COPIES, seed=seed, n_jobs=1, progress=False)


@cache
def warm_up(method: str) -> None:
    """Compile or load the kernels, which is not timed."""
    table = simulated(300, 9)
    table["x0"], table["x1"] = np.exp(table["x0"]), table["x1"].clip(lower=0)
    table["x5"] = table["x5"].cat.as_ordered()
    impute(method, table)


def _by_ours(method: str, table: pd.DataFrame) -> Fill:
    warm_up(method)
    start = time.process_time()
    result = impute(method, table)
    copies = list(result)
    seconds = time.process_time() - start
    return Fill(np.stack([coded(copy) for copy in copies]), seconds / COPIES, coded(result.point()))


def _by_python(method: str, table: pd.DataFrame, effort: Effort) -> Fill | str:
    prepare: Callable[[pd.DataFrame], Iterator[np.ndarray]] = PYTHON_PEERS[method][1]
    if method == "PyMC":  # one run gives every copy, so it cannot be scaled
        effort = Effort(COPIES, COPIES)
    copies: list[np.ndarray] = []
    try:
        draws = prepare(table)
        start = time.process_time()
        while len(copies) < effort.least or (
            len(copies) < effort.most and time.process_time() - start < effort.aim
        ):
            copies.append(next(draws))
    except Exception as error:  # a peer's failure is a result
        return f"{type(error).__name__}: {error}"
    return Fill(np.stack(copies), (time.process_time() - start) / len(copies))


@cache
def _r_packages(rscript: str) -> set[str]:
    try:
        return set(subprocess.check_output([rscript, "-e", "cat(.packages(TRUE))"], text=True).split())
    except FileNotFoundError:
        return set()


def _by_r(rscript: str, method: str, tables: Sequence[pd.DataFrame], effort: Effort) -> Iterator[Fill | str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{k}.csv") for k in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            kinds = zip(level_counts(table), table.dtypes, strict=True)
            letters = ["n" if not count else "o" if dtype.ordered else "f" for count, dtype in kinds]
            names = [f"{letter}{j}" for j, letter in enumerate(letters)]
            pd.DataFrame(coded(table), columns=names).to_csv(path, index=False, na_rep="NA")
        numbers = [str(number) for number in (effort.least, effort.most, effort.aim, effort.limit)]
        script = Path(__file__).with_name("impute.R")
        subprocess.run([rscript, script, method, folder, *numbers], check=True)
        for path, table in zip(paths, tables, strict=True):
            if path.with_suffix(".error").exists():
                yield " ".join(path.with_suffix(".error").read_text().split())
            else:
                copies = pd.read_csv(path.with_suffix(".out")).to_numpy(float).reshape(-1, *table.shape)
                yield Fill(copies, float(path.with_suffix(".seconds").read_text()))
