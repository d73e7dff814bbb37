import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier
from watermelon import watermelon

import bayesimpute as bi
from bayesimpute.classic import C45Classifier, RoughImputer
from bayesimpute.classic.c45_splits import Training
from bayesimpute.classic.tree import split_scores
from bayesimpute.table import Table

X, Y = watermelon().drop(columns="good"), watermelon().good
QUERY = pd.DataFrame([["pale", "curled", "dull", None, "sunken", "hard"]], columns=X.columns)
UNPRUNED = {"min_weight": 0, "confidence": None}


def scores(weights):
    table = Table.from_frame(X)
    levels = np.array([field.n_levels for field in table.fields])
    data = Training(table.values, levels, (Y == "yes").to_numpy(np.intp), 2, 0.0, False)
    gain, ratio, _ = split_scores(data, np.argsort(table.values, axis=1), np.array(weights, float))
    return pd.Series(gain, X.columns), ratio


def test_gains_at_the_root():
    gain, ratio = scores(np.ones(17))
    assert_allclose(X.notna().mean(), np.array([14, 15, 15, 15, 15, 15]) / 17)
    assert_allclose(gain, [0.251966, 0.171178, 0.144803, 0.423560, 0.288825, 0.005713], atol=1e-6)
    assert_allclose(ratio, [0.128932, 0.095960, 0.082392, 0.228800, 0.154232, 0.004286], atol=1e-6)


@pytest.mark.parametrize(
    ("level", "rows", "good", "best", "gain"),
    [
        ("clear", 7, 97 / 119, ["root"], 0.387776),
        ("hazy", 5, 4 / 17, ["sound"], 0.381444),
        ("blurry", 3, 1 / 17, ["colour", "root", "navel"], 0.322757),
    ],
)
def test_rows_with_gaps_enter_every_child(level, rows, good, best, gain):
    found = scores(np.where(X.texture.isna(), rows / 15, X.texture == level))[0]
    assert list(found.index[np.isclose(found, gain, atol=1e-6)]) == best
    assert found.max() == pytest.approx(gain, abs=1e-6)
    nodes = C45Classifier(max_depth=2, **UNPRUNED).fit(X, Y).nodes_
    child = nodes[nodes[0].children[["blurry", "clear", "hazy"].index(level)]]
    assert child.counts.sum() == pytest.approx(rows + 2 * rows / 15)
    assert child.counts[1] / child.counts.sum() == pytest.approx(good)
    assert X.columns[child.column] == best[0]


@pytest.mark.parametrize(
    ("rule", "depth", "good"),
    [("U", 1, 1 / 2), ("C", 2, 1), ("S", 2, 1), ("F", 2, 23 / 35), ("H", 2, 8 / 17), ("F", 1, 8 / 17)],
)
def test_prediction_rules(rule, depth, good):
    tree = C45Classifier(rule, max_depth=depth, **UNPRUNED).fit(X, Y)
    assert tree.predict_proba(QUERY)[0, 1] == pytest.approx(good)


def test_an_untested_gap_has_no_effect_and_a_new_level_is_a_gap():
    tree = C45Classifier(max_depth=2, **UNPRUNED).fit(X, Y)
    rows = pd.concat([QUERY.assign(texture=t, touch=None) for t in ["clear", "hazy", "blurry", "spotted"]])
    assert_allclose(tree.predict_proba(rows)[:, 1], [1, 4 / 7, 0, 23 / 35])


def test_rule_u_falls_back_where_training_had_no_gap():
    whole = X.texture.notna()
    fits = [
        C45Classifier(rule, max_depth=1, **UNPRUNED).fit(X[whole][["texture"]], Y[whole]) for rule in "UF"
    ]
    assert_allclose(*(fit.predict_proba(QUERY[["texture"]]) for fit in fits))


def test_rule_s_takes_any_imputer():
    for imputer, good in [
        (RoughImputer(), 1),
        (SimpleImputer(strategy="constant", fill_value="hazy"), 4 / 7),
    ]:
        tree = C45Classifier("S", max_depth=2, imputer=imputer, **UNPRUNED).fit(X, Y)
        assert tree.predict_proba(QUERY.astype("str").mask(QUERY.isna()))[0, 1] == pytest.approx(good)


def test_numeric_splits_are_those_of_an_entropy_tree():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 4)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=500)) > 0
    ours = C45Classifier(max_depth=3, min_weight=20, confidence=None).fit(x, y)
    theirs = DecisionTreeClassifier(criterion="entropy", max_depth=3, min_samples_leaf=20).fit(x, y)
    assert_allclose(ours.predict_proba(x), theirs.predict_proba(x))


def test_numeric_gaps_are_shared_out():
    tree = C45Classifier(**UNPRUNED).fit(pd.DataFrame({"x": [1, 2, 3, 4, 5, np.nan]}), list("aabbbb"))
    assert tree.export_text().splitlines() == [
        "all rows: b (6/2)",
        "|   x <= 2.5: a (2.4/0.4)",
        "|   x > 2.5: b (3.6/0)",
    ]


def test_pruning_follows_quinlans_example():
    """Leaves of 6, 9 and 1 rows are expected to make 3.3 errors, and one leaf of 16 rows 2.5."""
    data, y = pd.DataFrame({"x": ["n"] * 6 + ["y"] * 9 + ["u"]}), ["democrat"] * 15 + ["republican"]
    assert len(C45Classifier(confidence=None).fit(data, y).nodes_) == 4
    assert C45Classifier().fit(data, y).export_text() == "all rows: democrat (16/1)"


@pytest.mark.parametrize("rule", "UCSFH")
def test_classifies_a_mixed_table_with_gaps(rule):
    data = bi.datasets.load("penguins")
    x = bi.ampute(data.drop(columns="species"), 0.1, seed=0)
    tree = C45Classifier(rule, criterion="gain_ratio")
    assert (
        cross_val_score(
            tree, x.sample(frac=1, random_state=0), data.species.sample(frac=1, random_state=0), cv=3
        ).mean()
        > 0.8
    )
    assert_allclose(tree.fit(x, data.species).predict_proba(x).sum(axis=1), 1)
