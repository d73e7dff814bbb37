"""Designs yardstick: do the completed tables give the answer that the table before deletion gave?

    python -m benchmarks.yardsticks.designs [--reps N] [--first SEED] [plain | declared | SCENARIO ...]

`plain` scenarios call `impute` with nothing declared; `declared` ones name the design in `columns=`.
The estimators here are independent of the package's own, and see the tables as `impute` drew them.

`shift` is the mean of (pooled estimate - estimate before deletion), in standard deviations of the latter,
with its standard error. `se/sd` is the mean pooled standard error over the pooled estimates' real spread.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import expit

import bayesimpute as bi

Rng = np.random.RandomState
Tables = tuple[pd.DataFrame, pd.DataFrame]  # before and after deletion
Estimate = tuple[float, float, float]  # with its variance and degrees of freedom, or NaN for those


@dataclass(frozen=True)
class Scenario:
    simulate: Callable[[Rng], Tables]
    estimate: Callable[[pd.DataFrame], Estimate]
    truth: float = np.nan
    columns: dict[str, str | dict] = field(default_factory=dict)  # a role, or the settings of a Column


def slope(y: ArrayLike, *terms: ArrayLike) -> Estimate:
    """The first term's least-squares coefficient."""
    x, y = np.column_stack([*terms, np.ones(len(y))]).astype(float), np.asarray(y, float)
    inverse, dof = np.linalg.inv(x.T @ x), len(y) - x.shape[1]
    beta = inverse @ x.T @ y
    return beta[0], inverse[0, 0] * np.sum((y - x @ beta) ** 2) / dof, dof


def hide(full: pd.DataFrame, names: list[str], chance: ArrayLike, rng: Rng) -> Tables:
    return full, full.assign(**{name: full[name].mask(rng.rand(len(full)) < chance) for name in names})


def numbered(values: np.ndarray, prefix: str) -> pd.DataFrame:
    return pd.DataFrame(values.astype(float)).add_prefix(prefix)


def trial(rng: Rng, n: int = 200, modified: float = 0.0) -> Tables:
    """A randomised trial with an effect of two standard errors."""
    d = numbered(rng.normal(size=(n, 8)), "x").assign(arm=np.arange(n) % 2, old=(rng.rand(n) < 0.4) * 1)
    y = 0.3 * d.arm + modified * d.arm * d.old + 0.5 * d.x0 + rng.normal(size=n)
    return hide(d.assign(y=y), ["y"], 0.35, rng)


def confounded(rng: Rng, n: int = 600) -> Tables:
    """No effect of the exposure, and eight modest confounders."""
    x = rng.normal(size=(n, 8))
    d = numbered(x, "x").assign(a=(rng.rand(n) < expit(0.3 * x.sum(axis=1))) * 1)
    return hide(d.assign(y=0.25 * x.sum(axis=1) + rng.normal(size=n)), ["x0", "x1", "x2", "x3"], 0.35, rng)


def weak(rng: Rng, n: int = 300) -> Tables:
    x = rng.normal(size=(n, 10))
    d = numbered(x, "x").assign(y=0.12 * x.sum(axis=1) + rng.normal(size=n))
    return hide(d, list(d)[:10], 0.3, rng)


def items(rng: Rng, n: int = 400) -> Tables:
    """A questionnaire of twelve five-point items."""
    score = 0.65 * rng.normal(size=(n, 1)) + 0.76 * rng.normal(size=(n, 12))
    d = numbered(1 + np.searchsorted([-1.2, -0.4, 0.4, 1.2], score), "q")
    return hide(d, list(d), 0.25, rng)


def ceiling(rng: Rng, n: int = 400) -> Tables:
    z = rng.normal(size=n)
    d = pd.DataFrame({"z": z, "y": np.round(28 + 2 * z + 2 * rng.normal(size=n)).clip(0, 30)})
    return hide(d, ["y"], 0.3, rng)


def site_codes(rng: Rng, n: int = 600) -> Tables:
    """Twelve sites, coded 1 to 12."""
    site = rng.randint(1, 13, n)
    x = 1.2 * rng.normal(size=13)[site] + rng.normal(size=n)
    y = 0.5 * x + rng.normal(size=13)[site] + rng.normal(size=n)
    return hide(pd.DataFrame({"site": site, "x": x, "y": y}), ["x"], expit(y - 0.8), rng)


def visits(rng: Rng, n: int = 200, absent: bool = False) -> Tables:
    """A row a visit. People drop out after a high value, more often on placebo."""
    arm, time = np.arange(n) % 2, np.arange(4)
    y = rng.normal(0, 2, (n, 1)) + (rng.normal(0, 1.2, (n, 1)) - 0.5 * arm[:, None]) * time
    y += rng.normal(size=(n, 4))
    leaves = rng.rand(n, 4) < expit(-1.6 - 1.5 * arm[:, None] + 0.5 * y)
    gone = (np.cumsum(leaves, axis=1) > leaves).ravel()
    person = np.repeat(1000 + rng.permutation(n), 4)
    d = pd.DataFrame(
        {"patient_id": person, "arm": np.repeat(arm, 4), "visit": np.tile(time, n), "y": y.ravel()}
    )
    return d, d[~gone].reset_index(drop=True) if absent else d.assign(y=d.y.mask(gone))


def schools(rng: Rng, groups: int = 40, size: int = 25) -> Tables:
    school, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    y = (
        rng.normal(0, 0.5, groups)[school]
        + rng.normal(0.5, 0.5, groups)[school] * x
        + rng.normal(size=len(x))
    )
    return hide(pd.DataFrame({"school": school, "x": x, "y": y}), ["y"], 0.4, rng)


def three_levels(rng: Rng, top: int = 24) -> Tables:
    """Pupils in classes in randomised schools; whole classes go missing too."""
    room = np.repeat(np.arange(top * 4), 8)
    school, x = room // 4, rng.normal(size=len(room))
    y = 0.4 * (school % 2) + rng.normal(0, 0.5, top)[school] + rng.normal(0, 0.6, top * 4)[room]
    d = pd.DataFrame({"school": school, "room": room, "arm": school % 2, "x": x})
    chance = np.where(rng.rand(top * 4)[room] < 0.2, 1, expit(x - 1.2))
    return hide(d.assign(y=y + 0.5 * x + rng.normal(size=len(x))), ["y"], chance, rng)


def survey(rng: Rng, strata: int = 15, size: int = 40) -> Tables:
    """Two sampling units a stratum, coded 1 and 2 within it."""
    unit = np.repeat(np.arange(2 * strata), size)
    w, x = rng.lognormal(0, 0.5, len(unit)), rng.normal(size=len(unit))
    y = rng.normal(0, 0.35, 2 * strata)[unit] + 0.5 * x + 0.5 * (np.log(w) - 0.25) + rng.normal(size=len(x))
    d = pd.DataFrame({"stratum": unit // 2, "psu": 1 + unit % 2, "w": w, "x": x, "y": y})
    return hide(d, ["y"], expit(0.7 * x - 0.45), rng)


def assay(rng: Rng, n: int = 400) -> Tables:
    """Values under each batch's detection limit are blank."""
    z = rng.normal(size=n)
    x = np.exp(0.5 * z + 0.8 * rng.normal(size=n))
    d = pd.DataFrame({"z": z, "limit": rng.choice([0.5, 0.8], n), "x": x})
    d["y"] = 0.5 * np.log(x) + 0.5 * z + rng.normal(size=n)
    return d, d.assign(x=d.x.mask(d.x < d.limit))


def last_visit(d: pd.DataFrame) -> Estimate:
    return slope(d.y[d.visit == 3], d.arm[d.visit == 3])


def school_slopes(d: pd.DataFrame) -> Estimate:
    x, y = (d[c] - d.groupby("school")[c].transform("mean") for c in "xy")
    slopes = (x * y).groupby(d.school).sum() / (x * x).groupby(d.school).sum()
    return slopes.mean(), slopes.var() / len(slopes), len(slopes) - 1


def school_means(d: pd.DataFrame) -> Estimate:
    means = d.groupby("school")[["y", "arm"]].mean()
    return slope(means.y, means.arm)


def weighted_mean(d: pd.DataFrame) -> Estimate:
    mean = np.average(d.y, weights=d.w)
    totals = (d.w * (d.y - mean) / d.w.sum()).groupby([d.stratum, d.psu]).sum().unstack()
    return mean, np.sum((totals[1] - totals[2]) ** 2), len(totals)


def alone(value: float) -> Estimate:
    return value, np.nan, np.nan


def subgroup(d: pd.DataFrame) -> Estimate:
    return slope(d.y, d.arm * d.old, d.arm, d.old, d.x0)


LONG = {"patient_id": "group", "visit": "time", "arm": "arm"}
SCENARIOS = {
    "trial": Scenario(trial, lambda d: slope(d.y, d.arm, d.x0), 0.3),
    "confounded": Scenario(confounded, lambda d: slope(d.y, d.a, d.filter(like="x")), 0.0),
    "weak": Scenario(weak, lambda d: slope(d.y, d.filter(like="x").sum(axis=1)), 0.12),
    "items": Scenario(items, lambda d: alone((d.corr().to_numpy().sum() - 12) / 132)),
    "ceiling": Scenario(ceiling, lambda d: alone(d.y.std())),
    "site_codes": Scenario(site_codes, lambda d: slope(d.y, d.x, pd.get_dummies(d.site).iloc[:, 1:]), 0.5),
    "visits_undeclared": Scenario(visits, last_visit, -1.5),
    "subgroup": Scenario(lambda rng: trial(rng, 400, 0.4), subgroup, 0.4, {"arm": "arm"}),
    "visits": Scenario(visits, last_visit, -1.5, LONG),
    "visits_absent": Scenario(lambda rng: visits(rng, absent=True), last_visit, -1.5, LONG),
    "random_slope": Scenario(schools, school_slopes, 0.5, {"school": "group"}),
    "slope_spread": Scenario(schools, lambda d: alone(school_slopes(d)[1]), columns={"school": "group"}),
    "three_levels": Scenario(three_levels, school_means, 0.4, {"school": "group", "room": "group"}),
    "survey": Scenario(survey, weighted_mean, 0.0, {"stratum": "stratum", "psu": "group", "w": "weight"}),
    "assay": Scenario(assay, lambda d: slope(d.y, np.log(d.x), d.z), 0.5, {"x": {"censored": (0, "limit")}}),
}


def rubin(found: list[Estimate]) -> tuple[float, float, float]:
    """(estimate, standard error, half-width of the 95% interval)."""
    estimates, variances, dofs = np.array(found).T
    m, dof = len(found), dofs[0]
    between = (1 + 1 / m) * estimates.var(ddof=1)
    total = variances.mean() + between
    share = between / total
    df = 1 / (share**2 / (m - 1) + (dof + 3) / ((dof + 1) * dof * (1 - share)))
    return estimates.mean(), np.sqrt(total), stats.t.ppf(0.975, df) * np.sqrt(total)


def measure(scenario: Scenario, seeds: range) -> dict[str, float]:
    columns = {
        name: bi.Column(role=how) if isinstance(how, str) else bi.Column(**how)
        for name, how in scenario.columns.items()
    }
    rows = []
    for seed in seeds:
        full, data = scenario.simulate(Rng(seed))
        result = bi.impute(data, m=20, seed=seed, columns=columns, progress=False)
        rows.append((scenario.estimate(full)[0], *rubin([scenario.estimate(copy) for copy in result])))
    before, estimate, se, half = np.array(rows).T
    shift = (estimate - before) / before.std(ddof=1)
    held = np.nan if np.isnan(scenario.truth) else np.mean(np.abs(estimate - scenario.truth) < half)
    return {
        "shift": shift.mean(),
        "se": stats.sem(shift),
        "coverage": held,
        "se/sd": se.mean() / estimate.std(),
    }


def run(scenarios: dict[str, Scenario], seeds: range) -> pd.DataFrame:
    rows = {}
    for name, scenario in scenarios.items():
        try:
            rows[name] = measure(scenario, seeds)
        except (TypeError, ValueError) as error:
            rows[name] = {"shift": np.nan}
            print(f"{name} was refused: {error}")
    return pd.DataFrame(rows).T


def chosen(words: list[str]) -> dict[str, Scenario]:
    return {
        name: scenario
        for name, scenario in SCENARIOS.items()
        if not words or name in words or ("declared" if scenario.columns else "plain") in words
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*")
    parser.add_argument("--reps", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    args = parser.parse_args()
    print(run(chosen(args.scenarios), range(args.first, args.first + args.reps)).round(3))
