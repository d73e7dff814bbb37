"""Random-studies yardstick: are pooled coefficients unbiased, and do they cover, in studies nobody chose?

    python -m benchmarks.yardsticks.studies [--first SEED] [--count N] [--route tables|formula] [--out CSV]

Each seed makes a new study: its size, the kinds and dependence of its covariates, the outcome's family,
the effects and the gaps are all random. The analysis model is true, and gaps are missing at random given
the outcome and one complete covariate. Route `tables` fits the tables as `impute` drew them, with nothing
declared, as a user's own function or another program would. Route `formula` goes through
`result.pool(formula)`.

Terms of incomplete columns are scored. `kept %` is the slope of the pooled estimates on the estimates
before deletion (100 is no attenuation), and `se` is the standard error of the column before it, over
studies. Work on a few hundred seeds, and report on a range that you have not looked at.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import bayesimpute as bi

Rng = np.random.RandomState
KINDS = ["normal", "skewed", "binary", "count", "zero_inflated", "likert", "nominal"]
SIZES = [200, 200, 600, 600, 600, 2000, 2000, 6000]


@dataclass(frozen=True)
class Study:
    full: pd.DataFrame
    data: pd.DataFrame
    family: str
    terms: list[tuple[str, ...]]  # one column, a column and a level, or ("*", a, b) for a product
    truth: np.ndarray
    kinds: dict[str, str]

    @property
    def formula(self) -> str:
        parts = dict.fromkeys(f"{t[1]}:{t[2]}" if t[0] == "*" else t[0] for t in self.terms)
        return "y ~ " + " + ".join(parts)

    @property
    def names(self) -> list[str]:
        return [
            f"{t[1]}:{t[2]}" if t[0] == "*" else f"{t[0]}[T.{t[1]}]" if len(t) == 2 else t[0]
            for t in self.terms
        ]


def covariate(kind: str, score: np.ndarray, rng: Rng) -> np.ndarray | pd.Categorical:
    """A column of the given kind that rises with a standardised score."""
    n = len(score)
    if kind == "skewed":
        return np.exp(rng.uniform(0.4, 0.8) * score)
    if kind == "binary":
        return (score > rng.uniform(0, 1)).astype(float)
    if kind == "count":
        return rng.poisson(np.exp(0.5 + 0.5 * score.clip(-3, 3))).astype(float)
    if kind == "zero_inflated":
        return (score + rng.normal(size=n) > 0) * rng.gamma(2, np.exp(0.3 * score))
    if kind == "likert":
        return 1.0 + np.searchsorted([-1.2, -0.4, 0.3, 1.1], score)
    if kind == "nominal":
        level = (np.outer(score, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)
        return pd.Categorical.from_codes(level, list("abc"))
    return score


def design(frame: pd.DataFrame, terms: list[tuple[str, ...]]) -> np.ndarray:
    columns = [
        frame[t[1]] * frame[t[2]] if t[0] == "*" else frame[t[0]] == t[1] if len(t) == 2 else frame[t[0]]
        for t in terms
    ]
    return np.column_stack([*columns, np.ones(len(frame))]).astype(float)


def simulate(seed: int, kinds_of: Sequence[str] = KINDS, make: Callable = covariate) -> Study:
    rng = Rng(seed)
    n, p = rng.choice(SIZES), rng.randint(4, 9)
    family = rng.choice(["linear", "linear", "logistic", "poisson"])
    kinds = {f"x{j}": rng.choice(kinds_of) if j else "normal" for j in range(p)}
    full, scores = pd.DataFrame(), np.empty((n, 0))
    for name, kind in kinds.items():
        k = scores.shape[1]
        signal = scores @ (rng.normal(0, 0.5, k) * (rng.rand(k) < 0.6))
        if k and rng.rand() < 0.3:
            signal += 0.6 * np.abs(scores[:, rng.randint(k)])
        scores = np.column_stack([scores, stats.zscore(signal + rng.normal(size=n))])
        full[name] = make(kind, scores[:, -1], rng)
    terms = [t for c, k in kinds.items() for t in ([(c, "b"), (c, "c")] if k == "nominal" else [(c,)])]
    numbers = [c for c, k in kinds.items() if k in ("normal", "binary", "likert")]
    if len(numbers) > 1 and rng.rand() < 0.3:
        terms.append(("*", *sorted(rng.choice(numbers, 2, replace=False))))
    x = design(full, terms)[:, :-1]
    size = {"linear": 0.4, "logistic": 0.5, "poisson": 0.15}[family]
    truth = size * rng.choice([0, 0.3, 0.6, 1], len(terms)) * rng.choice([-1, 1], len(terms)) / x.std(axis=0)
    eta = (x - x.mean(axis=0)) @ truth
    if family == "linear":
        full["y"] = eta + rng.normal(size=n)
    elif family == "logistic":
        full["y"] = (rng.rand(n) < expit(eta - 0.7)).astype(float)
    else:
        full["y"] = rng.poisson(np.exp(eta + 0.7)).astype(float)
    for j in range(rng.choice([0, 3, 12])):
        full[f"extra{j}"] = rng.choice([0, 0.6]) * scores[:, rng.randint(p)] + rng.normal(size=n)
    data = full.copy()
    outcome = stats.zscore(full.y.rank())
    for name in rng.choice(list(kinds)[1:], rng.randint(2, min(p, 5)), replace=False):
        odds = rng.uniform(-1.8, -0.3) + rng.uniform(-0.8, 0.8) * outcome + rng.uniform(-0.6, 0.6) * full.x0
        data[name] = data[name].mask(rng.rand(n) < expit(odds))
    return Study(full, data, family, terms, truth, kinds)


def fit(study: Study, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """(coefficients, variances) by iteratively reweighted least squares, less the intercept's."""
    x, y = design(frame, study.terms), frame.y.to_numpy(float)
    if study.family == "linear":
        inverse = np.linalg.inv(x.T @ x)
        beta = inverse @ x.T @ y
        return beta[:-1], np.diag(inverse)[:-1] * np.sum((y - x @ beta) ** 2) / (len(y) - len(beta))
    beta, logistic = np.zeros(x.shape[1]), study.family == "logistic"
    beta[-1] = 0 if logistic else np.log(y.mean())
    for _ in range(25):
        mean = expit(x @ beta) if logistic else np.exp(x @ beta)
        inverse = np.linalg.inv(x.T * (mean * (1 - mean) if logistic else mean) @ x)
        beta += (step := inverse @ x.T @ (y - mean))
        if np.abs(step).max() < 1e-7:
            break
    return beta[:-1], np.diag(inverse)[:-1]


def rubin(study: Study, copies: Sequence[pd.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    """(estimates, half-widths of their 95% intervals)."""
    estimates, variances = np.array([fit(study, copy) for copy in copies]).transpose(1, 0, 2)
    m, dof = len(copies), len(study.full) - len(study.terms) - 1
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    total = variances.mean(axis=0) + between
    share = between / total
    df = 1 / (share**2 / (m - 1) + (dof + 3) / ((dof + 1) * dof * (1 - share)))
    return estimates.mean(axis=0), stats.t.ppf(0.975, df) * np.sqrt(total)


def scored(study: Study, seed: int, estimate: np.ndarray, half: np.ndarray) -> pd.DataFrame:
    before, variance = fit(study, study.full)
    gaps = study.data.isna().any()
    rows = pd.DataFrame(
        {
            "seed": seed,
            "rows": len(study.full),
            "family": study.family,
            "term": ["product" if t[0] == "*" else study.kinds[t[0]] for t in study.terms],
            "truth": study.truth,
            "before": before,
            "unit": np.sqrt(variance),
            "estimate": estimate,
            "half": half,
        }
    )
    return rows[[any(gaps.get(part, False) for part in t) for t in study.terms]]


def run(seeds: range, route: str = "tables", simulate: Callable[[int], Study] = simulate) -> pd.DataFrame:
    found = []
    for seed in seeds:
        study = simulate(seed)
        result = bi.impute(study.data, m=20, seed=seed, progress=False)
        if route == "tables":
            estimate, half = rubin(study, list(result))
        else:
            summary = result.pool(study.formula, study.family).summary().loc[study.names]
            estimate, half = summary.estimate.to_numpy(), (summary.upper - summary.estimate).to_numpy()
        found.append(scored(study, seed, estimate, half))
    return pd.concat(found, ignore_index=True)


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    def ratio(part: pd.DataFrame, top: pd.Series, bottom: pd.Series) -> tuple[float, float]:
        """A ratio of sums, and its standard error with the study as the unit."""
        a, b = top.groupby(part.seed).sum(), bottom.groupby(part.seed).sum()
        return a.sum() / b.sum(), np.sqrt(((a - b * a.sum() / b.sum()) ** 2).sum()) / b.sum()

    def line(part: pd.DataFrame) -> dict[str, float]:
        weight = part.truth / (part.unit**2 * part.rows)
        kept, kept_se = ratio(part, weight * part.estimate, weight * part.before)
        held, held_se = ratio(part, (part.estimate - part.truth).abs() < part.half, part.unit > 0)
        width = np.exp(np.log(part.half / (1.96 * part.unit)).mean())
        return {"terms": len(part), "kept %": 100 * kept, "se": 100 * kept_se,
                "coverage": held, "se ": held_se, "width": width}  # fmt: skip

    groups = {f"{by} {k}": part for by in ("rows", "family", "term") for k, part in rows.groupby(by)}
    return pd.DataFrame({name: line(part) for name, part in ({"all": rows} | groups).items()}).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--route", choices=["tables", "formula"], default="tables")
    parser.add_argument("--out")
    args = parser.parse_args()
    terms = run(range(args.first, args.first + args.count), args.route)
    if args.out:
        terms.to_csv(args.out, index=False)
    print(summarise(terms).round(3))
