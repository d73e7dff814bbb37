from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi

OPENML_COLUMNS = [
    "age",
    "sex",
    "chest",
    "resting_blood_pressure",
    "serum_cholestoral",
    "fasting_blood_sugar",
    "resting_electrocardiographic_results",
    "maximum_heart_rate_achieved",
    "exercise_induced_angina",
    "oldpeak",
    "slope",
    "number_of_major_vessels",
    "thal",
    "class",
]
OPENML_ROWS = [
    [70, 1, 4, 130, 322, 0, 2, 109, 0, 2.4, 2, 3, 3, "present"],
    [67, 0, 3, 115, 564, 0, 2, 160, 0, 1.6, 2, 0, 7, "absent"],
    [57, 1, 2, 124, 261, 0, 0, 141, 0, 0.3, 1, 0, 7, "present"],
]


@pytest.fixture
def openml_heart(monkeypatch):
    frame = pd.DataFrame(OPENML_ROWS, columns=OPENML_COLUMNS).astype({"class": "category"})
    monkeypatch.delenv("BAYESIMPUTE_DATA", raising=False)
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **_: SimpleNamespace(frame=frame))
    return bi.datasets.load("heart")


def test_penguins():
    table = bi.datasets.load("penguins")
    assert table.shape == (344, 8)
    assert table.isna().sum().sum() == 19
    assert list(table.sex.cat.categories) == ["female", "male"]


def test_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="'penguins', 'heart', 'trial'"):
        bi.datasets.load("iris")


def test_heart_from_openml_is_labelled(openml_heart):
    assert list(openml_heart.chest_pain) == ["asymptomatic", "non_anginal", "atypical_angina"]
    assert openml_heart.st_slope.cat.ordered
    assert openml_heart.notna().all().all()


def test_heart_is_the_same_from_either_source(openml_heart, tmp_path, monkeypatch):
    openml_heart.to_csv(tmp_path / "heart_statlog.csv", index=False)
    monkeypatch.setenv("BAYESIMPUTE_DATA", str(tmp_path))
    monkeypatch.delattr("sklearn.datasets.fetch_openml")
    pd.testing.assert_frame_equal(bi.datasets.load("heart"), openml_heart)


def test_heart_errors_name_the_remedy(monkeypatch, tmp_path):
    def offline(**_):
        raise URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_openml", offline)
    monkeypatch.setenv("BAYESIMPUTE_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="unset the variable"):
        bi.datasets.load("heart")
    monkeypatch.delenv("BAYESIMPUTE_DATA")
    with pytest.raises(OSError, match="set BAYESIMPUTE_DATA"):
        bi.datasets.load("heart")


def test_trial_has_its_structure():
    trial = bi.datasets.simulate_trial()
    data, complete = trial.data, trial.complete
    pd.testing.assert_frame_equal(data, bi.datasets.load("trial"))
    pd.testing.assert_frame_equal(data, complete.mask(data.isna()))
    assert complete.notna().all().all()
    assert data.bmi.equals(data.weight / (data.height / 100) ** 2)
    assert data.cigarettes[data.smoker != "yes"].isna().all()
    assert ((complete.cigarettes > 0) == (complete.smoker == "yes")).all()
    assert (data.groupby("centre", observed=True).hospital.nunique() == 1).all()


def test_trial_follows_its_true_coefficients():
    from formulaic import model_matrix
    from statsmodels.duration.hazard_regression import PHReg

    trial = bi.datasets.simulate_trial(patients=3000, seed=1)
    design = model_matrix(trial.formula.split("~")[1], trial.complete)[trial.coefficients.index]
    fit = PHReg(trial.complete.time, design, trial.complete.event).fit()
    assert np.all(np.abs(fit.params - trial.coefficients.to_numpy()) < 4 * fit.bse)
