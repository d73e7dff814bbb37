"""The real and simulated tables. Every column is float, categorical or ordered categorical."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import catalogue

MOST_ROWS = 1000

# Recodings of another column, a cluster label, and a column that three quarters of the rows lack.
_DROPPED = {"adult": ["education_num"], "anes96": ["popul"], "brandsma": ["sch"], "titanic": ["deck"]}


def seed_of(*labels: object) -> int:
    return zlib.crc32(repr(labels).encode())


def available(names: tuple[str, ...], folder: Path | None, only: list[str] | None) -> list[str]:
    """Those of the tables that were asked for and can be read."""
    return catalogue.available([name for name in names if not only or name in only], folder)


def real(name: str, folder: Path | None) -> pd.DataFrame:
    """A table as it was published, gaps included."""
    return catalogue.load(name, folder).drop(columns=_DROPPED.get(name, []))


def known(name: str, folder: Path | None) -> pd.DataFrame:
    """A random sample of a table's complete rows."""
    frame = real(name, folder).dropna()
    frame = frame.sample(min(len(frame), MOST_ROWS), random_state=seed_of(name), ignore_index=True)
    levelled = frame.select_dtypes("category")
    return frame.assign(**{column: levelled[column].cat.remove_unused_categories() for column in levelled})


def simulated(rows: int, columns: int, *, levels: int = 0) -> pd.DataFrame:
    """Columns that share three factors, each a fifth missing. A third of them are categories.

    `levels` turns the first column into a factor with that many. Columns are made one at a time, so that
    making the table does not set the peak of memory.
    """
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((rows, 3))
    made = {}
    for j in range(columns):
        values = factors @ rng.normal(0, 0.7, 3) + rng.standard_normal(rows)
        hidden = rng.random(rows) < 0.2
        count = levels if levels and j == 0 else (2, 4, 2, 4, 2)[j // 3 % 5] if j % 3 == 2 else 0
        if count:
            codes = rng.permutation(count)[pd.qcut(values, count, labels=False)]
            names = [f"level{k}" for k in range(count)]
            made[f"x{j}"] = pd.Categorical.from_codes(np.where(hidden, -1, codes), names)
        else:
            made[f"x{j}"] = np.where(hidden, np.nan, values)
    return pd.DataFrame(made, copy=False)


def level_counts(frame: pd.DataFrame) -> np.ndarray:
    """For each column, its number of levels, or 0 for a number."""
    return np.array([len(getattr(dtype, "categories", ())) for dtype in frame.dtypes])


def coded(frame: pd.DataFrame) -> np.ndarray:
    """The table as floats, with levels numbered from 0 and NaN in the gaps."""
    columns = [
        column.cat.codes.where(column.notna()) if count else column
        for (_, column), count in zip(frame.items(), level_counts(frame), strict=True)
    ]
    return np.column_stack(columns).astype(float)


def decoded(values: np.ndarray, like: pd.DataFrame) -> pd.DataFrame:
    columns = {
        name: pd.Categorical.from_codes(column.astype(int), dtype=like[name].dtype) if count else column
        for name, column, count in zip(like, values.T, level_counts(like), strict=True)
    }
    return pd.DataFrame(columns)
