"""Imputation that is compatible with an analysis: its validity, its cost and the accuracy of its cells.

    python benchmarks/analysis.py [validity] [cost] [accuracy] [--reps N] [--only NAME ...] [--data FOLDER]

Each simulation runs a plain `impute`, and pools it twice: with the redraw, which is the run that `analysis=`
gives, and with `redraw=False`. `cost` and `accuracy` take titanic and boys from the data folder.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import catalogue
import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import bayesimpute as bi
from bayesimpute.formula.parsing import Formula
from bayesimpute.pooling import pool_tables


class Scenario(NamedTuple):
    simulate: Callable  # from a generator to the full table
    gaps: dict  # column: the observed column that drives its gaps
    formula: str
    term: str
    truth: float
    family: str | None = None


def covariates(rng, n=500):
    z = rng.normal(size=n)
    return pd.DataFrame({"x": 0.5 * z + 0.866 * rng.normal(size=n), "z": z, "w": rng.normal(size=n)})


def hide(full, gaps, rng):
    """Hide about a third of each column, more often where its driver is high."""
    data = full.copy()
    for column, driver in gaps.items():
        score = ndtri(full[driver].rank() / (len(full) + 1))
        data[column] = full[column].mask(rng.random(len(full)) < expit(score - 0.8))
    return data


def product(rng, n=500):
    return covariates(rng, n).assign(y=lambda d: d.x + 0.5 * d.z + 0.7 * d.x * d.z + rng.normal(size=n))


def square(rng):
    return covariates(rng).assign(y=lambda d: d.x + 0.5 * d.x**2 + 0.5 * d.z + rng.normal(size=500))


def logged(rng):
    d = covariates(rng).assign(y=lambda d: d.x + 0.5 * d.z + rng.normal(size=500))
    return d.assign(x=np.exp(0.7 * d.x))


def logistic(rng):
    return covariates(rng, 1000).assign(
        y=lambda d: rng.random(1000) < expit(0.7 * d.x + 0.5 * d.z + d.x * d.z)
    )


def poisson(rng):
    return covariates(rng).assign(y=lambda d: rng.poisson(np.exp(0.5 + 0.4 * d.x + 0.3 * d.x * (d.z > 0))))


def consequence(rng):
    """A column outside the formula is caused by the outcome."""
    return product(rng).assign(a=lambda d: d.y + 1.5 * rng.normal(size=500))


def two_level(rng):
    d = covariates(rng, 600).assign(school=np.arange(600) // 12)
    d["x"] += 0.7 * rng.normal(size=50)[d.school]
    return d.assign(
        y=d.x + 0.5 * d.z + 0.7 * d.x * d.z + rng.normal(size=50)[d.school] + rng.normal(size=600)
    )


SCENARIOS = {
    "two gaps": Scenario(product, {"x": "y", "z": "w"}, "y ~ x * z", "x:z", 0.7),
    "outcome too": Scenario(product, {"x": "z", "y": "w"}, "y ~ x * z", "x:z", 0.7),
    "square": Scenario(square, {"x": "y"}, "y ~ x + I(x**2) + z", "I(x ** 2)", 0.5),
    "logarithm": Scenario(logged, {"x": "y"}, "y ~ log(x) + z", "log(x)", 1 / 0.7),
    "logistic": Scenario(logistic, {"x": "y"}, "y ~ x * z", "x:z", 1.0),
    "poisson": Scenario(poisson, {"x": "y"}, "y ~ x * I(z > 0)", "x:I(z > 0)[T.True]", 0.3, "poisson"),
    "two levels": Scenario(two_level, {"x": "y"}, "y ~ x * z + (1 | school)", "x:z", 0.7),
    "consequence": Scenario(consequence, {"x": "y"}, "y ~ x * z", "x:z", 0.7),
}


def validity(scenarios, reps, first_seed=0):
    for name, (simulate, gaps, formula, term, truth, family) in scenarios.items():
        found = {"full data": [], "compatible": [], "redraw=False": []}
        for seed in range(first_seed, first_seed + reps):
            rng = np.random.default_rng(seed)
            full = simulate(rng)
            result = bi.impute(hide(full, gaps, rng), seed=seed, progress=False)
            try:
                plain = result.pool(formula, family, redraw=False).summary()
            except ValueError:  # a plain fill may lie outside the domain of a term
                plain = pd.DataFrame(np.nan, [term], ["estimate", "lower", "upper"])
            summaries = (
                pool_tables([full] * 2, formula, family).summary(),
                result.pool(formula, family).summary(),
            )
            for rows, summary in zip(found.values(), (*summaries, plain), strict=True):
                rows.append(summary.loc[term, ["estimate", "lower", "upper"]].to_numpy(float))
        for route, rows in found.items():
            estimate, lower, upper = pd.DataFrame(rows).dropna().to_numpy().T
            errors, count = 100 * (estimate / truth - 1), len(estimate)
            print(
                f"{name:<14}{route:<14}bias {errors.mean():5.1f}% (se {errors.std() / count**0.5:.1f})  "
                f"coverage {np.mean((lower < truth) & (truth < upper)):.3f}  "
                f"width {np.mean(upper - lower):.3f}  of {count}",
                flush=True,
            )


def real_tables(folder):
    formulas = {
        "airquality": "log(ozone) ~ solar_r + wind * temp",
        "pbc": "Surv(time, status == 'dead') ~ age + log(bili) + albumin + chol + copper + protime",
        "titanic": "survived ~ age * sex + pclass",
        "boys": "hc ~ ns(age, df=4) + hgt * wgt",
    }
    return {
        name: (catalogue.load(name, folder), formulas[name]) for name in catalogue.available(formulas, folder)
    }


def seconds(data, repeats, **options):
    times = []
    for seed in range(repeats + 1):
        start = time.process_time()
        bi.impute(data, seed=seed, progress=False, **options)
        times.append(time.process_time() - start)
    return np.mean(times[1:])


def cost(folder):
    rng = np.random.default_rng(0)
    tables = real_tables(folder)
    tables["500 x 4"] = hide(product(rng), {"x": "y"}, rng), "y ~ x * z"
    large = pd.concat(
        [product(rng, 20_000), pd.DataFrame(rng.normal(size=(20_000, 6))).add_prefix("a")], axis=1
    )
    tables["20,000 x 10"] = hide(large, {"x": "y", "z": "w", "a0": "a1"}, rng), "y ~ x * z"
    for name, (data, formula) in tables.items():
        repeats = 1 if len(data) > 10_000 else 5
        plain, told = seconds(data, repeats), seconds(data, repeats, analysis=formula)
        print(f"{name:<14}plain {plain:.2f} s  analysis= {told:.2f} s  ratio {told / plain:.1f}", flush=True)


def accuracy(folder, masks=3):
    """Hide a fifth of the formula's numeric columns. Errors are relative to the plain run's."""
    for name, (data, formula) in real_tables(folder).items():
        read = Formula.parse(formula, data.columns).columns
        names = [c for c in read if c != "time" and data[c].dtype.kind in "if" and data[c].nunique() > 10]
        errors, covered = np.zeros((2, len(names))), [[], []]
        for seed in range(masks):
            hidden = (np.random.default_rng(seed).random((len(data), len(names))) < 0.2) & data[names].notna()
            masked = data.assign(**data[names].mask(hidden))
            for k, analysis in enumerate((None, formula)):
                cells = bi.impute(masked, analysis=analysis, seed=seed, progress=False).cells()
                for c, column in enumerate(names):
                    truth = data[column][hidden[column]]
                    found = cells[cells.column == column].set_index("row").loc[truth.index]
                    errors[k, c] += ((found.estimate - truth) ** 2).sum()
                    covered[k] += list((found.lower <= truth) & (truth <= found.upper))
        print(
            f"{name:<14}error {np.sqrt(errors[1] / errors[0]).mean():.3f}  "
            f"95% intervals hold {np.mean(covered[1]):.3f} (plain {np.mean(covered[0]):.3f})",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["validity", "cost", "accuracy"])
    parser.add_argument("--reps", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=list(SCENARIOS))
    catalogue.add_data_option(parser)
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The chains did not settle")
    if "validity" in args.parts:
        validity({name: SCENARIOS[name] for name in args.only}, args.reps, args.first_seed)
    for part in (part for part in (cost, accuracy) if part.__name__ in args.parts):
        part(args.data)
