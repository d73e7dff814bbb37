"""Troubles that the yardsticks seldom meet, each as one figure. The ablation scores these too.

python -m benchmarks.stress
"""

import time
import warnings

import numpy as np
import pandas as pd

import bayesimpute as bi
from benchmarks.yardsticks import large, masking, validity


def _impute(data: pd.DataFrame, seed: int, **options: object) -> bi.Imputations:
    return bi.impute(data, m=20, seed=seed, progress=False, **options)


def near_identity() -> float:
    """The point error on 10,000 diamonds, whose sizes nearly determine each other, errors and all."""
    truth, masked = large.masked_pair("ggplot2/diamonds", None)
    return masking.score(truth, masked, _impute(masked, 0, max_sweeps=60).point(), [])["point"]


def typing_error() -> float:
    """The error of the draws when one observed value is 1,000 too high, over what it is at best."""
    errors = []
    for seed in range(10):
        rng = np.random.RandomState(seed)
        x = rng.normal(size=300)
        y = x + 0.3 * rng.normal(size=300)
        data = pd.DataFrame({"x": x, "y": np.concatenate([np.full(90, np.nan), y[90:-1], y[-1:] + 1000])})
        errors += [np.mean((table.y[:90] - y[:90]) ** 2) for table in _impute(data, seed)]
    return float(np.sqrt(np.mean(errors) / (2 * 0.3**2)))


def silent_site() -> float:
    """How often the 95% interval holds the mean at a site that records a column twice, in a wide table."""
    held = []
    for seed in range(40):
        rng = np.random.RandomState(seed)
        data = pd.DataFrame(rng.normal(size=(160, 30))).assign(site=np.repeat(list("abcd"), 40))
        y = data[0] + rng.normal(size=160) + rng.normal(size=4).repeat(40) * (data.site == "a")
        means = [table.y[:40].mean() for table in _impute(data.assign(y=y.mask(data.index < 38)), seed)]
        held.append(abs(np.mean(means) - y[:40].mean()) < 2.14 * np.std(means, ddof=1))
    return float(np.mean(held))


def split_clusters() -> float:
    """The share of clusters that get two values of a column which has one value a cluster."""
    rng = np.random.RandomState(0)
    data = pd.DataFrame({"school": np.arange(400) // 8, "x": rng.normal(size=400)})
    data["size"] = pd.Series(rng.normal(size=50).repeat(8)).mask(rng.rand(400) < 0.2)
    table = _impute(data, 0, columns={"school": bi.Column(role="group")})[0]
    return float((table.groupby("school")["size"].nunique() > 1).mean())


def plain_seconds() -> float:
    """CPU seconds for five normal tables of 2,000 x 4, with gaps in one column."""
    start = time.process_time()
    for seed in range(5):
        rng = np.random.RandomState(seed)
        _impute(validity.linear(rng, 2000), seed, max_sweeps=60)
    return time.process_time() - start


def wide_seconds() -> float:
    """CPU seconds for 2,000 x 600, with gaps in three columns."""
    rng = np.random.RandomState(0)
    values = rng.normal(size=(2000, 600)) + rng.normal(size=(2000, 1))
    values[:, :3][rng.uniform(size=(2000, 3)) < 0.2] = np.nan
    start = time.process_time()
    _impute(pd.DataFrame(values).add_prefix("v"), 0, max_sweeps=30)
    return time.process_time() - start


def many_levels_error() -> float:
    """The point error, over the noise, of a column that depends on a factor of 300 levels in 1,500 rows."""
    rng = np.random.RandomState(0)
    site, hidden = rng.randint(300, size=1500), rng.uniform(size=1500) < 0.3
    truth = rng.normal(size=300)[site] + rng.normal(size=1500)
    data = pd.DataFrame({"site": pd.Categorical(site), "y": np.where(hidden, np.nan, truth)})
    guess = np.mean([table["y"] for table in _impute(data, 0)], axis=0)
    return float(np.sqrt(np.mean((guess - truth)[hidden] ** 2)))


def interaction_bias() -> float:
    """The bias in percent of an interaction that the imputer is not told of, over enough repetitions."""
    return float(validity.run({"it": validity.SCENARIOS["interaction"]}, range(400)).loc["it", "bias %"])


CASES = (
    *(near_identity, typing_error, silent_site, split_clusters, many_levels_error, interaction_bias),
    *(plain_seconds, wide_seconds),
)


def run() -> pd.Series:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pd.Series({case.__name__.replace("_", " "): case() for case in CASES})


if __name__ == "__main__":
    print(run().round(3).to_string())
