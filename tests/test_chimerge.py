import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import load_iris

import bayesimpute as bi
from bayesimpute.classic import ChiMerge
from bayesimpute.numerics.chimerge import chi_square

X = pd.DataFrame({"x": [1, 3, 7, 8, 9, 11, 23, 37, 39, 45, 46, 59]})
Y = [1, 2, 1, 1, 1, 2, 2, 1, 2, 1, 1, 1]


def slow_cuts(x, y, alpha, most):
    """The definition, with every statistic computed afresh for each merge."""
    counts = pd.crosstab(x, y)
    rows, values = list(counts.to_numpy()), counts.index.to_numpy()
    cuts = list((values[:-1] + values[1:]) / 2)
    while cuts:
        tables = np.stack([rows[:-1], rows[1:]], axis=1) + 1e-4
        expected = (
            tables.sum(1, keepdims=True) * tables.sum(2, keepdims=True) / tables.sum((1, 2), keepdims=True)
        )
        found = ((tables - expected) ** 2 / expected).sum((1, 2))
        if found.min() > stats.chi2.isf(alpha, counts.shape[1] - 1) and len(rows) <= most:
            break
        k = np.argmax(found <= found.min() * (1 + 1e-9) + 1e-20)
        rows[k : k + 2] = [rows[k] + rows[k + 1]]
        del cuts[k]
    return cuts


def test_statistic():
    assert chi_square(np.array([[4, 1], [1, 3]]), 0, 1) == pytest.approx(2.722378, abs=1e-6)
    assert chi_square(np.array([[1, 0], [0, 1]]), 0, 1) == pytest.approx(1.999600, abs=1e-6)


def test_worked_example():
    assert ChiMerge(alpha=0.10).fit(X, Y).cuts_["x"].tolist() == [10, 42]
    assert ChiMerge(alpha=0.05).fit(X, Y).cuts_["x"].tolist() == []


def test_iris_cuts_are_those_of_r():
    expected = [(5.45, 5.75, 7.05), (2.95, 3.35), (2.45, 4.75, 5.15), (0.80, 1.75)]
    for found, cuts in zip(ChiMerge().fit(*load_iris(return_X_y=True)).cuts_.values(), expected, strict=True):
        assert_allclose(found, cuts)


def test_heart_interval_counts_are_those_of_r(shared, monkeypatch):
    monkeypatch.setenv("BAYESIMPUTE_DATA", str(shared / "data"))
    heart = bi.datasets.load("heart")
    data = heart[["age", "resting_bp", "cholesterol", "max_heart_rate", "st_depression"]]
    for settings, expected in [({}, [4, 4, 21, 5, 7]), ({"max_intervals": 5, "min_intervals": 5}, [5] * 5)]:
        cuts = ChiMerge(**settings).fit(data, heart.heart_disease).cuts_
        assert [len(points) + 1 for points in cuts.values()] == expected


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_the_definition(seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2 + seed % 3, size=70)
    x = np.round(rng.normal(y), 1)
    most = 3 if seed % 2 else 99
    assert_allclose(ChiMerge(0.1, most).fit(x[:, None], y).cuts_[0], slow_cuts(x, y, 0.1, most))


def test_transform_closes_intervals_on_the_right_and_keeps_the_rest():
    fitted = ChiMerge(alpha=0.10).fit(X.assign(word="a", same=1.0), Y)
    new = pd.DataFrame({"x": [-1e9, 10, 10.01, 42, 1e9, np.nan], "word": "b", "same": 2.0})
    expected = new.assign(x=[0, 0, 1, 1, 2, np.nan], same=0.0)
    pd.testing.assert_frame_equal(fitted.transform(new), expected)


def test_gaps_and_unlabelled_rows_are_skipped_and_dates_are_cut():
    data = pd.DataFrame({"x": [*X.x, np.nan, 20]})
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.x, "D")
    cuts = ChiMerge(alpha=0.10).fit(data, [*Y, 1, np.nan]).cuts_
    assert cuts["x"].tolist() == [10, 42]
    assert list(cuts["day"]) == [pd.Timestamp("2020-01-11"), pd.Timestamp("2020-02-12")]
