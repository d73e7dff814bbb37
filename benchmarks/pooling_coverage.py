"""Coverage of pooled 95% intervals with few clusters, and with overdispersed counts.

python benchmarks/pooling_coverage.py [--repeats N]

The data are complete and each fit is pooled with itself, so only the standard errors and degrees of freedom
are on trial. "Own" is the interval that statsmodels gives for the same fit.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import statsmodels.api as sm

import bayesimpute as bi

CLUSTERS, SIZE = 8, 20
SLOPE = 0.3
# Each gives the variance of a count over its mean, less one.
EXCESS: dict[str, Callable[[np.ndarray], Any]] = {
    "μ": lambda mean: 1e-9,
    "1.4 μ": lambda mean: 0.4,
    "4 μ": lambda mean: 3.0,
    "μ + 0.15 μ²": lambda mean: 0.15 * mean,
    "μ + μ²": lambda mean: mean,
}


def covers(fit: Any, term: int, truth: float) -> tuple[bool, bool]:
    """Whether the pooled interval holds the truth, and whether the fit's own does."""
    pooled, (lower, upper) = bi.pool([fit, fit]).summary().iloc[term], np.asarray(fit.conf_int())[term]
    return pooled.lower < truth < pooled.upper, lower < truth < upper


def cluster_trial(rng: np.random.Generator) -> dict[str, tuple[bool, bool]]:
    """Half the clusters get a treatment with no effect. The intraclass correlation is 0.2."""
    group = np.repeat(np.arange(CLUSTERS), SIZE)
    x, shared = sm.add_constant(group % 2.0), rng.normal(0, 0.5, CLUSTERS)[group]
    y, time = shared + rng.normal(size=len(group)), rng.exponential(np.exp(shared))
    return {
        "`GEE`": covers(sm.GEE(y, x, group).fit(), 1, 0),
        "`GEE`, bias-reduced": covers(sm.GEE(y, x, group).fit(cov_type="bias_reduced"), 1, 0),
        "`MixedLM`": covers(sm.MixedLM(y, x, group).fit(), 1, 0),
        "clustered least squares": covers(
            sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": group}), 1, 0
        ),
        "`PHReg`": covers(sm.PHReg(time, x[:, 1:]).fit(groups=group), 0, 0),
    }


def counts(rng: np.random.Generator, rows: int, excess: Callable[[np.ndarray], Any]) -> tuple[bool, bool]:
    """Negative binomial counts with a mean of about 3, fitted as Poisson ones."""
    x = rng.normal(size=rows)
    mean = np.exp(1 + SLOPE * x)
    y = rng.poisson(rng.gamma(mean / excess(mean), excess(mean)))
    return covers(sm.Poisson(y, sm.add_constant(x)).fit(disp=False), 1, SLOPE)


def print_row(label: str, shares: np.ndarray) -> None:
    print(f"| {label} | {' | '.join(f'{share:.2f}' for share in shares.ravel())} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=500)
    repeats, rng = range(parser.parse_args().repeats), np.random.default_rng(0)
    warnings.simplefilter("ignore")  # a variance between so few clusters is often estimated at zero
    print("| fit | pooled | own |\n|---|---|---|")
    trials = [cluster_trial(rng) for _ in repeats]
    for name in trials[0]:
        print_row(name, np.mean([trial[name] for trial in trials], axis=0))
    print("\n| variance | 300 rows | own | 40 rows | own |\n|---|---|---|---|---|")
    for name, excess in EXCESS.items():
        print_row(name, np.mean([[counts(rng, n, excess) for n in (300, 40)] for _ in repeats], axis=0))
