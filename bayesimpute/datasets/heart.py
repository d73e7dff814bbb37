"""The Statlog (Heart) table, from a local folder or from OpenML."""

import os
from pathlib import Path

import pandas as pd

_OPENML_ID = 53
_FILE = "heart_statlog.csv"
_NAMES = {
    "chest": "chest_pain",
    "resting_blood_pressure": "resting_bp",
    "serum_cholestoral": "cholesterol",
    "fasting_blood_sugar": "fasting_sugar_high",
    "resting_electrocardiographic_results": "resting_ecg",
    "maximum_heart_rate_achieved": "max_heart_rate",
    "exercise_induced_angina": "exercise_angina",
    "oldpeak": "st_depression",
    "slope": "st_slope",
    "number_of_major_vessels": "major_vessels",
    "class": "heart_disease",
}
CODEBOOK = {
    "sex": {0: "female", 1: "male"},
    "chest_pain": {1: "typical_angina", 2: "atypical_angina", 3: "non_anginal", 4: "asymptomatic"},
    "fasting_sugar_high": {0: "no", 1: "yes"},
    "resting_ecg": {0: "normal", 1: "st_t_abnormality", 2: "lv_hypertrophy"},
    "exercise_angina": {0: "no", 1: "yes"},
    "st_slope": {1: "upsloping", 2: "flat", 3: "downsloping"},
    "thal": {3: "normal", 6: "fixed_defect", 7: "reversible_defect"},
}
_DTYPES = {
    **dict.fromkeys(["age", "resting_bp", "cholesterol", "max_heart_rate"], "float64"),
    **dict.fromkeys(["st_depression", "major_vessels"], "float64"),
    **{name: pd.CategoricalDtype(sorted(labels.values())) for name, labels in CODEBOOK.items()},
    "st_slope": pd.CategoricalDtype(list(CODEBOOK["st_slope"].values()), ordered=True),
    "heart_disease": pd.CategoricalDtype(["absent", "present"]),
}


def load_heart() -> pd.DataFrame:
    if not (folder := os.environ.get("BAYESIMPUTE_DATA")):
        return _from_openml().astype(_DTYPES)
    if not Path(folder, _FILE).is_file():
        raise FileNotFoundError(
            f"BAYESIMPUTE_DATA names {folder}, which has no {_FILE}. "
            "Put the file there, or unset the variable to download the table from OpenML."
        )
    return pd.read_csv(Path(folder, _FILE)).astype(_DTYPES)


def _from_openml() -> pd.DataFrame:
    from sklearn.datasets import fetch_openml

    try:
        frame = fetch_openml(data_id=_OPENML_ID, as_frame=True).frame.rename(columns=_NAMES)
    except OSError as error:
        raise OSError(
            f"The Heart table could not be downloaded from OpenML ({error}). "
            f"To work offline, set BAYESIMPUTE_DATA to a folder that holds {_FILE}."
        ) from error
    labelled = {name: frame[name].astype(float).map(labels) for name, labels in CODEBOOK.items()}
    return frame.assign(**labelled)
