import json
import sys

import numpy as np
import pandas as pd
import pytest
from awkward import TABLES
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesimpute as bi
from bayesimpute import classic, comparison
from bayesimpute.comparison.experiment import _Trial
from bayesimpute.comparison.features import Features
from bayesimpute.numerics.em import column_scale
from bayesimpute.table import Table

QUICK = {"repeats": 2, "m": 4, "seed": 0, "progress": False}


@pytest.fixture(scope="module")
def penguins():
    return bi.datasets.load("penguins").drop(columns="year")


@pytest.fixture(scope="module")
def ranked(penguins):
    return bi.compare(penguins, ["mean", "wbiig", "knn", KNNImputer(), classic.EMImputer()], **QUICK)


def test_metrics():
    true, imputed = [1, 2, 3, 4], [1, 3, 3, 2]
    assert comparison.nrmse(true, imputed) == pytest.approx(0.866025, abs=1e-6)
    assert comparison.mad(true, imputed) == comparison.crps(true, [imputed]) == 0.75
    assert comparison.rmsd(true, imputed) == pytest.approx(1.118034, abs=1e-6)
    draws = np.random.default_rng(0).normal(size=(5, 4))
    fair = np.abs(draws - true).mean() - np.abs(draws[:, None] - draws).mean() * 5 / 4 / 2
    assert comparison.crps(true, draws) == pytest.approx(fair)


def test_models_are_ranked_with_standard_errors(ranked):
    summary = ranked.summary()
    assert summary.index[-1] == "mean"
    assert summary.nrmse.is_monotonic_increasing
    assert summary.nrmse_se["knn"] == pytest.approx(ranked.scores.loc["knn"].nrmse.std() / np.sqrt(2))
    assert summary.behind.tolist() == pytest.approx((summary.nrmse - summary.nrmse.min()).tolist())
    assert summary.coverage.dropna().index.tolist() == ["wbiig"]
    assert summary.crps["knn"] == pytest.approx(summary.mad["knn"])
    assert summary.crps["wbiig"] < summary.mad["wbiig"]
    assert ranked.summary("wrong_labels").wrong_labels.is_monotonic_increasing


def test_display(ranked):
    assert "20% of cells hidden MCAR" in repr(ranked)
    assert [ax.get_title("left") for ax in ranked.plot(["nrmse", "crps"]).axes] == ["NRMSE", "CRPS"]
    named = comparison.Comparison(ranked.scores.rename(index={"knn": "<b>$^$"}), ranked.design)
    assert "<b>" not in named._repr_html_()
    named.plot().draw_without_rendering()


def test_scores_are_those_of_the_hidden_cells():
    data = pd.DataFrame({"x": np.arange(50.0) ** 2, "word": list("aabbb") * 10})
    scores = bi.compare(data, "mean", standardise=False, **QUICK).scores.iloc[0]
    amputed = bi.ampute(data, seed=0)
    hidden = data.x[amputed.x.isna()]
    assert scores.mad == pytest.approx((hidden - amputed.x.mean()).abs().mean())
    assert scores.wrong_labels == (data.word[amputed.word.isna()] != amputed.word.mode()[0]).mean()


def test_rounding_does_not_count_against_an_interval_of_no_width():
    data = pd.DataFrame({"x": np.arange(8) * 1.1})
    truth = data.to_numpy()
    features = Features.of(Table.from_frame(data), None)
    trial = _Trial(features, truth, column_scale(truth), data, np.ones((8, 1), bool), 0)
    answers = np.tile(truth.T.astype(np.float32), (5, 1)) + 0.01 * (np.arange(8) < 2)
    assert trial._cell_scores([answers], np.arange(8))["coverage"] == 0.75


def test_a_seed_fixes_everything_but_the_time(penguins):
    models = ["biig", classic.EMImputer(), classic.EMImputer(5)]
    first, second = (bi.compare(penguins, models, mechanism="MAR", **QUICK).scores for _ in range(2))
    pd.testing.assert_frame_equal(first.drop(columns="seconds"), second.drop(columns="seconds"))
    assert list(first.index.unique("model")) == ["biig", "EMImputer 1", "EMImputer 2"]


def test_accuracy_of_each_classifier(penguins):
    settings = QUICK | {"repeats": 1, "folds": 2}
    scores = bi.compare(penguins, ["wbiig", "xgboost"], target="species", **settings).summary()
    names = [f"poa_{name}" for name in ["c45", "forest", "naive_bayes", "knn", "xgboost"]]
    assert (scores.loc["wbiig", names] > 0.8).all()
    assert scores.loc["xgboost"].dropna().index.tolist() == ["poa_xgboost"]


def test_held_out_labels_never_leak():
    """These imputers write the label into their training rows, but the labels are pure noise."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(400, 6))).assign(y=rng.integers(2, size=400))
    models = [classic.RoughImputer(), classic.NaiveBayesEMImputer(1), bi.WBIIG("y", label_in_point=True)]
    found = bi.compare(
        data, models, target="y", rate=0.5, folds=2, classifiers="c45", **QUICK | {"repeats": 1}
    )
    assert (found.scores.poa_c45 - 0.5).abs().max() < 4 * 0.5 / np.sqrt(400)


def test_each_fit_sees_its_training_rows_only(penguins):
    seen = []

    class Spy(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append((X.shape, len(y)))
            return self

        def transform(self, X):
            return np.nan_to_num(X)

    bi.compare(penguins, [Spy()], target="species", folds=4, classifiers=(), **QUICK)
    assert seen == [((258, 8), 258)] * 8


@pytest.mark.parametrize("name", ["dtypes", "times"])
def test_mixed_tables_and_rare_levels(name):
    data = TABLES[name]()
    data = data.assign(y=np.arange(len(data)) % 2, rare=["once", *["a", "b"] * len(data)][: len(data)])
    models = ["wbiig", "knn", classic.RoughImputer()]
    found = bi.compare(data, models, target="y", folds=2, classifiers=["c45", "naive_bayes"], **QUICK)
    assert found.scores.drop(columns="coverage").notna().all().all()


@pytest.mark.parametrize(
    ("models", "settings", "message"),
    [
        (["xgboost"], {}, "Give a target"),
        (["mice"], {}, "also knows"),
        (["mean"], {"target": "body_mass_g"}, "not a class label"),
        (["mean"], {"target": "sex", "classifiers": ["svm"]}, "'svm'"),
        (["mean"], {"rate": 0}, "hides no cell"),
        ([make_pipeline(StandardScaler(), SimpleImputer())], {}, "observed cells unchanged"),
    ],
)
def test_bad_settings(penguins, models, settings, message):
    with pytest.raises(ValueError, match=message):
        bi.compare(penguins, models, **settings)


def stump():
    import xgboost

    return xgboost.XGBRegressor(
        n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=1, base_score=0.5, n_jobs=1
    )


@pytest.mark.parametrize(
    ("gap_outcome", "expected"), [(1, [-1 / 3, 2 / 5, 2 / 5]), (0, [-2 / 5, 1 / 3, -2 / 5])]
)
def test_learned_default_direction(gap_outcome, expected):
    data = pd.DataFrame({"x": [1, 2, 3, 4, np.nan, np.nan], "y": [0, 0, 1, 1, gap_outcome, gap_outcome]})
    leaves = stump().fit(data[["x"]], data.y).predict(pd.DataFrame({"x": [2, 3, np.nan]})) - 0.5
    assert leaves == pytest.approx(expected, abs=1e-6)
    found = comparison.pool_importances(data, "y", stump()).loc["x"]
    assert found[["weight", "gain", "cover"]].tolist() == pytest.approx([1, 0.990476, 6], abs=1e-6)


def test_with_no_gap_in_training_a_gap_goes_right():
    booster = stump().fit(np.arange(4.0)[:, None], [0, 0, 1, 1]).get_booster()
    root = json.loads(booster.get_dump(dump_format="json")[0])
    assert root["missing"] == root["no"]


def test_importances_are_pooled_over_the_tables(penguins):
    data = bi.ampute(penguins.rename(columns={"flipper_length_mm": "flipper [<mm]"}), seed=0)
    result = bi.impute(data, "wbiig", m=3, seed=0)
    pooled = comparison.pool_importances(result, "body_mass_g", stump())
    each = pd.concat(
        [comparison.pool_importances(table, "body_mass_g", stump()).gain for table in result], axis=1
    )
    assert pooled.gain.to_numpy() == pytest.approx(each.mean(axis=1)[pooled.index])
    assert pooled.gain_sd.to_numpy() == pytest.approx(each.std(axis=1)[pooled.index])
    assert pooled.weight.sum() == pytest.approx(1)
    assert pooled.weight.iloc[-1] == 0
    assert comparison.pool_importances(result[:1], "sex").gain.max() > 0


def test_a_missing_xgboost_names_the_extra(penguins, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(ImportError, match=r"bayesimpute\[xgboost\]"):
        bi.compare(penguins, ["xgboost"], target="species")
