"""Validity yardstick: do pooled 95% intervals hold the true coefficient 95% of the time?

    python -m benchmarks.yardsticks.validity [--reps N] [--first SEED] [--model NAME] [--aware] [SCENARIO ...]
        [--peers NAME ...] [--rscript PATH]

--aware tells the imputer the analysis formula (`analysis=`). The fits and Rubin's rules here are
independent of the package's own. With 400 repetitions the standard error of a coverage is 0.011.
--peers runs peers, such as mice or "mice rf", on the same tables.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import bayesimpute as bi
from benchmarks.peers.methods import COPIES, PEERS, SINGLE_FILL, Effort, Fill, Imputers
from benchmarks.peers.tables import decoded

Rng = np.random.RandomState


@dataclass(frozen=True)
class Scenario:
    simulate: Callable[[Rng], pd.DataFrame]
    formula: str
    terms: Callable[[pd.DataFrame], list[pd.Series]]  # the first one is the term under test
    truth: float
    logistic: bool = False


def predictors(rng: Rng, n: int) -> pd.DataFrame:
    z = rng.normal(size=n)
    return pd.DataFrame({"x": 0.5 * z + 0.866 * rng.normal(size=n), "z": z, "w": rng.normal(size=n)})


def hide(frame: pd.DataFrame, column: str, driver: str, rng: Rng) -> pd.DataFrame:
    """Hide about a third of `column`, more often where the observed `driver` is high."""
    score = stats.norm.ppf(frame[driver].rank() / (len(frame) + 1))
    return frame.assign(**{column: frame[column].mask(rng.rand(len(frame)) < expit(score - 0.8))})


def linear(rng: Rng, n: int = 500) -> pd.DataFrame:
    d = predictors(rng, n)
    return hide(d.assign(y=d.x + 0.5 * d.z + rng.normal(size=n)), "x", "y", rng)


def wide(rng: Rng, n: int = 150) -> pd.DataFrame:
    noise = pd.DataFrame(rng.normal(size=(n, 60))).add_prefix("noise")
    return pd.concat([linear(rng, n), noise], axis=1)


def skewed(rng: Rng, n: int = 500) -> pd.DataFrame:
    d = predictors(rng, n)
    d["x"] = np.exp(0.7 * d.x)
    return hide(d.assign(y=d.x + 0.5 * d.z + rng.normal(size=n)), "x", "y", rng)


def auxiliary(rng: Rng, n: int = 500) -> pd.DataFrame:
    """A column that the analysis leaves out carries the effect of x."""
    d = predictors(rng, n)
    d["a"] = d.x + rng.normal(size=n)
    return hide(d.assign(y=d.a + 0.5 * d.z + 0.5 * rng.normal(size=n)), "x", "y", rng)


def nominal(rng: Rng, n: int = 500) -> pd.DataFrame:
    d = predictors(rng, n)
    level = (np.outer(d.z, [0, 0.7, -0.7]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
    d["x"] = pd.Categorical.from_codes(level, ["a", "b", "c"])
    y = np.array([0, 1, -0.5])[level] + 0.5 * d.z + rng.normal(size=n)
    return hide(d.assign(y=y), "x", "y", rng)


def logistic(rng: Rng, n: int = 500) -> pd.DataFrame:
    d = predictors(rng, n)
    d["z"] = (d.z > 0).astype(float)
    d["y"] = (rng.rand(n) < expit(d.x + 0.5 * d.z - 0.5)).astype(float)
    return hide(hide(d, "x", "y", rng), "z", "w", rng)


def interaction(rng: Rng, n: int = 500) -> pd.DataFrame:
    d = predictors(rng, n)
    y = d.x + 0.5 * d.z + 0.7 * d.x * d.z + rng.normal(size=n)
    return hide(d.assign(y=y), "x", "y", rng)


def curved(rng: Rng, n: int = 500) -> pd.DataFrame:
    d = predictors(rng, n)
    return hide(d.assign(y=d.x + 0.5 * d.z**2 + rng.normal(size=n)), "y", "z", rng)


SCENARIOS = {
    "linear": Scenario(linear, "y ~ x + z", lambda d: [d.x, d.z], 1.0),
    "small": Scenario(lambda rng: linear(rng, 50), "y ~ x + z", lambda d: [d.x, d.z], 1.0),
    "wide": Scenario(wide, "y ~ x + z", lambda d: [d.x, d.z], 1.0),
    "skewed": Scenario(skewed, "y ~ x + z", lambda d: [d.x, d.z], 1.0),
    "auxiliary": Scenario(auxiliary, "y ~ x + z", lambda d: [d.x, d.z], 1.0),
    "nominal": Scenario(nominal, "y ~ x + z", lambda d: [d.x == "b", d.x == "c", d.z], 1.0),
    "logistic": Scenario(logistic, "y ~ x + z", lambda d: [d.x, d.z], 1.0, logistic=True),
    "interaction": Scenario(interaction, "y ~ x * z", lambda d: [d.x * d.z, d.x, d.z], 0.7),
    "curved": Scenario(curved, "y ~ x + z + I(z**2)", lambda d: [d.z**2, d.x, d.z], 0.5),
}


def fit(scenario: Scenario, copy: pd.DataFrame) -> tuple[float, float, int]:
    """(estimate, variance, residual degrees of freedom) of the term under test."""
    design = np.column_stack([*scenario.terms(copy), np.ones(len(copy))]).astype(float)
    y, dof = copy.y.to_numpy(float), design.shape[0] - design.shape[1]
    if not scenario.logistic:
        inverse = np.linalg.inv(design.T @ design)
        beta = inverse @ design.T @ y
        return beta[0], inverse[0, 0] * np.sum((y - design @ beta) ** 2) / dof, dof
    beta = np.zeros(design.shape[1])
    for _ in range(8):
        p = expit(design @ beta)
        inverse = np.linalg.inv(design.T * (p * (1 - p)) @ design)
        beta += inverse @ design.T @ (y - p)
    return beta[0], inverse[0, 0], dof


def pool(scenario: Scenario, copies: list[pd.DataFrame]) -> tuple[float, float]:
    """(estimate, half-width of its 95% interval), with Barnard-Rubin degrees of freedom."""
    estimates, variances, dofs = np.array([fit(scenario, copy) for copy in copies]).T
    m, dof = len(copies), dofs[0]
    between = (1 + 1 / m) * estimates.var(ddof=1)
    total = variances.mean() + between
    share = between / total
    df = 1 / (share**2 / (m - 1) + (dof + 3) / ((dof + 1) * dof * (1 - share)))
    return estimates.mean(), stats.t.ppf(0.975, df) * np.sqrt(total)


def summarise(scenario: Scenario, pooled: list[tuple[float, float]]) -> dict[str, float]:
    estimate, half = np.array(pooled).T
    return {
        "bias %": 100 * (estimate.mean() / scenario.truth - 1),
        "coverage": np.mean(np.abs(estimate - scenario.truth) < half),
        "width": 2 * half.mean(),
    }


def run(
    scenarios: dict[str, Scenario], seeds: range, model: str = "auto", aware: bool = False
) -> pd.DataFrame:
    rows = {}
    for name, scenario in scenarios.items():
        options = {"analysis": scenario.formula} if aware else {}
        pooled = []
        for seed in seeds:
            data = scenario.simulate(Rng(seed))
            result = bi.impute(data, model=model, m=COPIES, seed=seed, progress=False, **options)
            pooled.append(pool(scenario, list(result)))
        rows[name] = summarise(scenario, pooled)
    return pd.DataFrame(rows).T


def run_peer(scenarios: dict[str, Scenario], seeds: range, peer: str, imputers: Imputers) -> pd.DataFrame:
    """As `run`, over the repetitions that the peer finished."""
    rows = {}
    for name, scenario in scenarios.items():
        tables = [scenario.simulate(Rng(seed)) for seed in seeds]
        pooled = [
            pool(scenario, [decoded(copy, table) for copy in fill.copies])
            for table, fill in zip(tables, imputers.fill(peer, tables, Effort(COPIES, COPIES)), strict=True)
            if isinstance(fill, Fill)
        ]
        rows[name] = (summarise(scenario, pooled) if pooled else {}) | {"finished": len(pooled)}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*")
    parser.add_argument("--reps", type=int, default=400)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--aware", action="store_true")
    parser.add_argument("--peers", nargs="+", default=[], choices=[p for p in PEERS if p not in SINGLE_FILL])
    parser.add_argument("--rscript", default="Rscript")
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.reps)
    chosen = {name: SCENARIOS[name] for name in args.scenarios or SCENARIOS}
    print(run(chosen, seeds, args.model, args.aware).round(3), flush=True)
    installed = Imputers([args.rscript], None)
    for method in installed.among(args.peers):
        print(f"\n{method}\n{run_peer(chosen, seeds, method, installed).round(3)}", flush=True)
