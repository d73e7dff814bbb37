"""Calibration and speed of the fusion rules, and the credal classifier beside single fills.

Usage: python benchmarks/fusion.py {calibration,tables,speed} [--data FOLDER]
"""

import argparse
import time

import catalogue
import numpy as np
import pandas as pd
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesimpute as bi
from bayesimpute.evidence import error_rate, fuse, imprecision_rate, u65

RULES = ["consensus", "average", "grouped", "cautious", "discounted"]
TABLES = {"Iris": "iris", "Wine": "wine", "Seeds": "seeds", "Heart": "heart_statlog"}
RATES = (0.3, 0.4, 0.5)


def fuse_arrays(probabilities, rule="consensus"):
    return fuse([pd.DataFrame(p) for p in probabilities], lambda table: table, rule)


def normalised(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


def calibration(repetitions=10, rows=3000):
    """Three unit Gaussians whose second coordinate is missing, and is drawn from its exact posterior."""
    centres = np.array([[0, 0], [1, 2.5], [2, 0]])
    records = []
    for seed in range(repetitions):
        rng = np.random.default_rng(seed)
        truth = rng.integers(3, size=rows)
        seen = np.exp(-0.5 * (rng.normal(centres[truth, 0])[:, None] - centres[:, 0]) ** 2)
        exact = normalised(seen)
        for m in (5, 20, 100):
            drawn = (rng.random((m, rows, 1)) > exact.cumsum(axis=1)[:, :2]).sum(axis=2)
            unseen = np.exp(-0.5 * (rng.normal(centres[drawn, 1])[..., None] - centres[:, 1]) ** 2)
            copies = normalised(seen * unseen)
            logs = np.log(copies).sum(axis=0)
            fusions = {"exact posterior": fuse_arrays([exact])}
            fusions |= {rule: fuse_arrays(copies, rule) for rule in RULES}
            fusions["plain Dempster"] = fuse_arrays([normalised(np.exp(logs - logs.max(axis=1)[:, None]))])
            for name, fusion in fusions.items():
                given = fusion.probability.to_numpy()[np.arange(rows), truth]
                loss = -np.log(np.maximum(given, 1e-15)).mean()
                records.append((seed, name, m, loss, u65(truth, fusion.decision)))
    scores = pd.DataFrame(records, columns=["seed", "rule", "m", "log loss", "u65"])
    print(scores.groupby(["rule", "m"], sort=False)[["log loss", "u65"]].agg(["mean", "sem"]).round(3))
    loss = scores[scores.m == 100].pivot(index="seed", columns="rule", values="log loss")
    excess = 100 * (loss["consensus"] / loss["exact posterior"] - 1)
    print(f"Consensus at m = 100: log loss {excess.mean():.2f}% (se {excess.sem():.2f}) above the exact one")


def logistic(*fill):
    return make_pipeline(StandardScaler(), *fill, LogisticRegression(max_iter=1000))


def hide(table, rate, rng):
    return table.mask(rng.random(table.shape) < rate)


def indicators(table):
    """Indicator columns for the peers, in which a missing level stays missing."""
    parts = [
        column
        if column.dtype != "category"
        else pd.get_dummies(column, dtype=float).mask(column.isna(), axis=0)
        for _, column in table.items()
    ]
    return pd.concat(parts, axis=1).to_numpy(float)


def decisions_of_one_fold(train, labels, test, seed):
    """Each method's decisions at each rate. All methods see the same hidden cells."""
    from xgboost import XGBClassifier

    rng = np.random.default_rng(seed)
    numbers = indicators(train)
    peers = {
        "mean fill": logistic(SimpleImputer()).fit(numbers, labels),
        "KNN fill": logistic(KNNImputer(n_neighbors=9)).fit(numbers, labels),
        "xgboost": XGBClassifier(n_jobs=1).fit(numbers, labels),
    }
    ours = {
        f"credal, {imputer}": bi.CredalClassifier(logistic(), imputer=imputer, random_state=seed).fit(
            train, labels
        )
        for imputer in ("knn", "auto", "mixture")
    }
    for rate in RATES:
        rows = hide(test, rate, rng)
        for name, peer in peers.items():
            yield name, peer.predict(indicators(rows))
        # Two stronger peers: trees that have met gaps, and a single fill that may also answer with a set.
        practice = indicators(hide(pd.concat([train] * 5, ignore_index=True), rate, rng))
        trees = XGBClassifier(n_jobs=1).fit(practice, np.tile(labels, 5))
        yield "xgboost, trained with gaps", trees.predict(indicators(rows))
        yield "KNN fill, with sets", fuse_arrays([peers["KNN fill"].predict_proba(indicators(rows))]).decision
        for name, classifier in ours.items():
            yield name, classifier.predict_set(rows)


def tables(folder, repetitions=3):
    """Five-fold cross-validation: complete training rows, and test cells hidden completely at random."""
    records = []
    titles = {name: title for title, name in TABLES.items()}
    for name in catalogue.available(titles, folder):
        title, table = titles[name], catalogue.load(name, folder)
        labels, features = pd.factorize(table.iloc[:, -1])[0], table.iloc[:, :-1]
        features = features.apply(
            lambda column: column if column.dtype == float else column.cat.as_unordered()
        )
        folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=repetitions, random_state=0)
        for fold, (train, test) in enumerate(folds.split(features, labels)):
            for method, sets in decisions_of_one_fold(
                features.iloc[train], labels[train], features.iloc[test], fold
            ):
                scores = [score(labels[test], sets) for score in (error_rate, imprecision_rate, u65)]
                records.append((title, fold, method, *scores))
    scores = pd.DataFrame(records, columns=["table", "fold", "method", "error", "imprecision", "u65"])
    for score in ("error", "imprecision", "u65"):
        means = scores.pivot_table(score, "method", "table", sort=False)
        print(means.assign(mean=means.mean(axis=1)).round(3).rename_axis(columns=score), end="\n\n")
    by_fold = scores.pivot_table("u65", "fold", "method", sort=False)
    best = by_fold[["mean fill", "KNN fill", "xgboost"]].mean().idxmax()
    print(f"u65 less that of {best}, over {len(by_fold)} folds")
    print(by_fold.sub(by_fold[best], axis=0).agg(["mean", "sem"]).T.round(4))


def cpu_seconds(function, *arguments, repetitions=3):
    times = []
    for _ in range(repetitions):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return f"{np.median(times):.4f}"


def speed():
    """Median CPU seconds of three runs."""
    rng = np.random.default_rng(0)
    for rows in (100, 100_000):
        copies = rng.dirichlet(np.ones(5), (20, rows))
        for rule in RULES:
            seconds = cpu_seconds(lambda *given: fuse_arrays(*given).summary(), copies, rule)
            print(f"fuse and summarise {rows} x 20 x 5, {rule}: {seconds}")
    for rows in (200, 10_000):
        complete = pd.DataFrame(rng.normal(size=(2 * rows, 20)) + rng.normal(size=(2 * rows, 1)))
        labels = (complete[0] + complete[1] > complete[2]).to_numpy()[:rows]
        train, test = hide(complete[:rows], 0.1, rng), hide(complete[rows:], 0.1, rng)
        methods = {
            "credal, knn": bi.CredalClassifier(logistic()),
            "credal, auto": bi.CredalClassifier(logistic(), imputer="auto", random_state=0),
            "KNN fill": logistic(KNNImputer(n_neighbors=9)),
        }
        for name, method in methods.items():
            fit, predict = cpu_seconds(method.fit, train, labels), cpu_seconds(method.predict, test)
            print(f"{rows} x 20, a tenth missing, {name}: fit {fit}, predict {predict}")
            if name != "KNN fill":
                print(f"    what_to_measure, 200 rows: {cpu_seconds(method.what_to_measure, test[:200])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["calibration", "tables", "speed"])
    catalogue.add_data_option(parser)
    options = parser.parse_args()
    if options.part != "tables":
        {"calibration": calibration, "speed": speed}[options.part]()
    else:
        tables(options.data)
