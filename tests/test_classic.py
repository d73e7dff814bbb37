import warnings

import numpy as np
import pandas as pd
import pytest
from awkward import TABLES
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils import estimator_checks as checks

import bayesimpute as bi
from bayesimpute import classic
from bayesimpute.classic.forest import donor_statistics, proximity_fill

IMPUTERS = [
    classic.RoughImputer(),
    classic.EMImputer(random_state=0),
    classic.NaiveBayesEMImputer(random_state=0),
    classic.ProximityImputer(2, 3, random_state=0),
]


def each(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda e: type(e).__name__)


@pytest.fixture(scope="module")
def penguins():
    data = bi.datasets.load("penguins").dropna().sample(frac=1, random_state=0)
    truth = data.drop(columns=["species", "year"])
    return bi.ampute(truth, 0.2, seed=0), data.species, truth


def test_rough_fills():
    x, y = pd.DataFrame({"x": [1, 2, 9, np.nan, 10, 20, np.nan]}), list("AAAABBB")
    imputer = classic.RoughImputer()
    assert imputer.fit_transform(x, y).x[[3, 6]].tolist() == [2, 15]
    assert imputer.transform(x).x[[3, 6]].tolist() == [9, 9]
    assert classic.RoughImputer(by_class=False).fit_transform(x, y).x[[3, 6]].tolist() == [9, 9]
    assert imputer.fit_transform(x, [*"AAA", None, *"BBC"]).x[[3, 6]].tolist() == [9, 9]
    factor = pd.DataFrame({"f": ["v", "v", None, "u", "u", None, "w"]})
    assert classic.RoughImputer().fit_transform(factor).f[[2, 5]].tolist() == ["u", "u"]


def test_proximity_updates():
    def fill(donors, proximities, levels, vote="sum"):
        statistics = donor_statistics(np.array(donors, float), levels)
        return proximity_fill(
            [proximities] @ statistics, statistics.sum(axis=0), np.array([7.0]), levels, vote
        )

    assert fill([1, 2, 10, np.nan], [0.5, 0.3, 0.2, 1], 0) == pytest.approx(3.1)
    assert fill([0, 0, 1], [0.3, 0.2, 0.4], 2) == 0
    assert fill([0, 0, 1], [0.3, 0.2, 0.4], 2, "mean") == 1
    assert fill([1, 2], [0, 0], 0) == fill([0, 1], [0, 0], 2) == 7


@pytest.mark.parametrize("out_of_bag", [False, True])
def test_leaf_sums_equal_the_proximity_matrix(penguins, out_of_bag):
    x, y, _ = penguins
    imputer = classic.ProximityImputer(2, 40, out_of_bag=out_of_bag, random_state=0)
    filled = imputer.fit_transform(x, y)
    leaves = imputer._leaves.astype(float)
    for row, bag in zip(leaves, imputer.forest_.estimators_samples_, strict=True):
        row[bag if out_of_bag else []] = np.nan
    proximity = (leaves[:, :, None] == leaves[:, None, :]).mean(axis=0)
    gaps = x.body_mass_g.isna().to_numpy()
    weights = proximity[gaps][:, ~gaps]
    assert_allclose(filled.body_mass_g[gaps], weights @ x.body_mass_g[~gaps] / weights.sum(axis=1))


@each(
    [
        *IMPUTERS[1:3],
        classic.EMImputer(fill="hard", random_state=0),
        classic.ProximityImputer(3, 20, random_state=0),
    ]
)
def test_new_rows_are_filled_better_than_by_the_median(estimator, penguins):
    x, y, truth = penguins

    def error(imputer):
        filled = clone(imputer).fit(x[:220], y[:220]).transform(x[220:])
        return (
            (
                (filled.select_dtypes("number") - truth.select_dtypes("number")[220:])
                / truth.std(numeric_only=True)
            )
            .pow(2)
            .sum()
            .sum()
        )

    assert error(estimator) < error(classic.RoughImputer())


@each(IMPUTERS)
def test_a_row_does_not_depend_on_its_batch_or_on_units(estimator, penguins):
    x, y, _ = penguins
    fitted = clone(estimator).fit(x, y)
    whole = fitted.transform(x)
    pd.testing.assert_frame_equal(fitted.transform(x[5:9]), whole[5:9])
    moved = x.assign(body_mass_g=x.body_mass_g + 1e9, bill_depth_mm=x.bill_depth_mm * 2.0**-30)
    again = clone(estimator).fit(moved, y).transform(moved)
    assert_allclose(again.body_mass_g - 1e9, whole.body_mass_g, rtol=1e-6)
    assert_allclose(again.bill_depth_mm * 2.0**30, whole.bill_depth_mm, rtol=1e-6)


@each(IMPUTERS)
def test_a_new_level_is_kept_and_its_column_filled(estimator, penguins):
    x, y, _ = penguins
    new = x.head(2).assign(island=pd.Categorical(["Elsewhere", None]), sex=np.nan)
    filled = clone(estimator).fit(x, y).transform(new)
    assert filled.island.iloc[0] == "Elsewhere"
    assert filled.notna().all().all()


@each(IMPUTERS)
def test_awkward_tables(estimator):
    for name, make in TABLES.items():
        data = make()
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            labelled = data.rename(columns=str) if data.columns.inferred_type.startswith("mixed") else data
            filled = clone(estimator).fit_transform(labelled, np.arange(len(data)) % 2)
        pd.testing.assert_frame_equal(filled.mask(labelled.isna()).isna(), labelled.isna(), obj=name)
        pd.testing.assert_series_equal(filled.dtypes, labelled.dtypes, obj=name)
        for column, given in labelled.items():
            assert filled[column][given.notna().to_numpy()].equals(given.dropna()), name
            assert not filled[column].hasnans or any(repr(column) in str(w.message) for w in said), name


def test_em_takes_its_components_from_the_classes(penguins):
    x, y, _ = penguins
    assert len(classic.EMImputer().fit(x, y == "Adelie").weights_) == 2


def test_nb_em_keeps_known_labels_and_predicts_the_rest(penguins):
    x, y, _ = penguins
    fitted = classic.NaiveBayesEMImputer(random_state=0).fit(x, y.where(np.arange(len(y)) < 150))
    assert (fitted.labels_[:150] == y[:150]).all()
    assert (fitted.labels_[150:] == fitted.predict(x[150:])).all()
    assert (fitted.labels_[150:] == y[150:]).mean() > 0.8
    with pytest.raises(ValueError, match="at least some rows"):
        fitted.fit(x, [None] * len(x))


def test_proximity_takes_a_continuous_outcome_with_gaps(penguins):
    x = penguins[0]
    imputer = classic.ProximityImputer(1, 5, random_state=0)
    assert imputer.fit_transform(x.drop(columns="body_mass_g"), x.body_mass_g).notna().all().all()
    assert type(imputer.forest_).__name__ == "RandomForestRegressor"


@each([*IMPUTERS, classic.ChiMerge(), classic.C45Classifier(), classic.C45Classifier("S")])
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(estimator):
    results = checks.check_estimator(estimator, on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]
    name = type(estimator).__name__
    checks.check_dataframe_column_names_consistency(name, estimator)
    if hasattr(estimator, "transform"):
        checks.check_set_output_transform_pandas(name, estimator)
        checks.check_transformer_get_feature_names_out_pandas(name, estimator)


def test_a_polars_table_keeps_its_dtypes():
    pl = pytest.importorskip("polars")
    schema = {"grade": pl.Enum(["low", "high"]), "day": pl.Date, "count": pl.Int16}
    data = pl.DataFrame([["low", "high", "low", None], [1, None, 3, 8], [None, 2, 4, 9]], schema)
    filled = bi.classic.RoughImputer().fit_transform(data)
    assert filled.schema == data.schema and filled.row(3)[0] == "low" and filled["count"][0] == 4


@each(IMPUTERS)
def test_a_serial_number_never_predicts(estimator):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": np.sort(rng.normal(size=80)), "noise": rng.normal(size=80)})
    table.loc[::4, "size"] = np.nan
    y = rng.integers(2, size=80)
    numbered = clone(estimator).fit_transform(table.assign(id=np.arange(80)), y)
    pd.testing.assert_frame_equal(numbered.drop(columns="id"), clone(estimator).fit_transform(table, y))
    assert numbered["id"].tolist() == list(range(80))
