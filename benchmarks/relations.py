"""Found relations: how often one is found by chance, what the search costs, and whether keeping one biases.

    python -m benchmarks.relations chance [--count N]
    python -m benchmarks.relations cost
    python -m benchmarks.relations bias [--count N]

`chance` searches simulated tables that have no relation, of several sizes. `bias` compares estimates with
those before deletion, under gaps that depend on the outcome (`each`) or on the derived column (`sources`).
"""

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesimpute as bi
from bayesimpute.table import Table
from benchmarks.yardsticks.studies import KINDS, covariate, simulate

ROWS = [15, 30, 60, 200, None]


def found(data: pd.DataFrame) -> list[str]:
    table = bi.ChainedEquations().prepare(Table.from_frame(data, dict.fromkeys(data, bi.Column(real=True))))
    return [relation.statement([*map(str, table.names)]) for relation in table.relations or ()]


def close_columns(seed: int, rows: int = 1000, width: int = 15) -> pd.DataFrame:
    """Rounded columns of every kind and of like sizes, whose scores correlate by up to 0.9."""
    rng = np.random.RandomState(seed)
    shared, loading = rng.normal(size=rows), rng.uniform(0.3, 0.95)
    columns = {}
    for j in range(width):
        score = rng.choice([-1, 1, 1]) * loading * shared + np.sqrt(1 - loading**2) * rng.normal(size=rows)
        values = covariate(kind := rng.choice(KINDS), score, rng)
        if kind in ("normal", "skewed", "zero_inflated"):
            values = np.round(values * rng.uniform(1, 10) + rng.choice([0, 10]), rng.randint(3))
        columns[f"x{j}"] = values
    return pd.DataFrame(columns).mask(rng.random_sample((rows, width)) < 0.1)


def chance(count: int) -> pd.DataFrame:
    makers: dict[str, Callable[[int], pd.DataFrame]] = {
        "random studies": lambda seed: simulate(seed).data,
        "close columns": close_columns,
    }
    counts = pd.DataFrame(0, list(makers), [str(rows or "all") for rows in ROWS])
    for name, make in makers.items():
        for seed in range(count):
            data = make(seed)
            for rows in ROWS:
                if relations := found(data[:rows]):
                    counts.loc[name, str(rows or "all")] += 1
                    print(name, seed, rows, relations)
    return counts


def cost() -> pd.DataFrame:
    rows = {}
    found(close_columns(0))  # imports
    for shape in [(1000, 15), (20_000, 30), (2000, 500)]:
        data = close_columns(0, *shape)
        columns = dict.fromkeys(data, bi.Column(real=True))
        table, start = Table.from_frame(data, columns), time.process_time()
        bi.ChainedEquations().prepare(table)
        rows[shape] = {"search": time.process_time() - start}
        if shape[1] < 100:
            bi.impute(data[:300], columns=columns, m=2, seed=0, progress=False)  # compiles
            start = time.process_time()
            bi.impute(data, columns=columns, seed=0, progress=False)
            rows[shape]["imputing"] = time.process_time() - start
    return pd.DataFrame(rows).T


def related(rng: np.random.Generator, n: int = 500) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """Each kind of relation as a table whose last column is derived, with a covariate of its columns."""
    z, (e, f) = rng.normal(size=n), rng.normal(size=(2, n))
    height, parts = 170 + 3.6 * z + 8 * e, rng.gamma(2, np.exp(0.3 * z), (3, n))
    weight, x = 75 + 0.7 * (height - 170) + 3 * z + 9 * f, 1 + 0.4 * z + 0.5 * e
    group = (np.outer(z, [0, 0.7, -0.7, 0.3]) + rng.gumbel(size=(n, 4))).argmax(axis=1)
    tables = {
        "ratio": np.round([weight, height, weight / (height / 100) ** 2], 1),
        "sum": [*parts, parts.sum(axis=0)],
        "logarithm": [x, np.exp(x)],
        "band": [x, np.digitize(x, [0.5, 1, 1.6])],
        "dummies": [group == k for k in (1, 2, 3, 0)],
        "order": [2 * parts[0] * rng.beta(2, 1, n), 2 * parts[0]],
    }
    for name, columns in tables.items():
        yield name, pd.DataFrame(np.transpose(columns).astype(float)).add_prefix("x"), z


def _estimates(table: pd.DataFrame) -> np.ndarray:
    slope = np.linalg.lstsq(np.column_stack([table.x0, table.z, np.ones(len(table))]), table.y)[0][0]
    return np.array([table.x0.mean(), slope])


def bias(count: int) -> pd.DataFrame:
    """The error of x0's mean, in per cent of its standard deviation, and of its slope, in per cent."""
    errors = []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        for name, own, z in related(rng):
            scores = (own - own.mean()) / own.std()
            full = own.assign(z=z, y=0.6 * scores.x0 + 0.3 * z + rng.normal(size=len(z)))
            each = rng.random(own.shape) < expit(0.7 * full.y.to_numpy()[:, None] - 0.9)
            sources = rng.random((len(z), 1)) < expit(0.8 * scores.to_numpy()[:, -1:] - 0.7)
            for gaps, mask in {"each": each, "sources": sources & (own.columns != own.columns[-1])}.items():
                data, model = full.assign(**own.mask(mask)), bi.ChainedEquations()
                for kept in (True, False):
                    tables = bi.impute(data, replace(model, relations=kept), m=6, seed=seed, progress=False)
                    error = np.mean([_estimates(table) for table in tables], axis=0) - _estimates(full)
                    errors.append([name, gaps, kept, *(100 * error / [own.x0.std(), 0.6 / own.x0.std()])])
    frame = pd.DataFrame(errors, columns=["relation", "gaps", "kept", "mean", "slope"])
    return frame.groupby(["relation", "gaps", "kept"], sort=False).agg(["mean", "sem"]).unstack("kept")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["chance", "cost", "bias"])
    parser.add_argument("--count", type=int)
    args = parser.parse_args()
    parts = {
        "chance": lambda: chance(args.count or 500),
        "cost": cost,
        "bias": lambda: bias(args.count or 30),
    }
    print(parts[args.part]().round(2).to_string())
