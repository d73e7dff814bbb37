"""A simulated multi-centre survival trial, whose truth is known. No patient in it is real."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_FORMULA = "Surv(time, event) ~ treatment + age + bmi + smoker + stage + log_crp"
_COEFFICIENTS = {
    "treatment[T.drug]": -0.5,
    "age": 0.03,
    "bmi": 0.05,
    "smoker[T.yes]": 0.5,
    "stage[T.II]": 0.4,
    "stage[T.III]": 0.9,
    "log_crp": 0.4,
}


@dataclass(frozen=True)
class Trial:
    """A simulated trial and its truth.

    Attributes
    ----------
    data : DataFrame
        The table as an analyst would get it, with gaps.
    complete : DataFrame
        The same table before any value was hidden.
    coefficients : Series
        The true log hazard ratios of `formula`, indexed by term.
    formula : str
        The Cox model that generated the survival times.
    """

    data: pd.DataFrame
    complete: pd.DataFrame
    coefficients: pd.Series
    formula: str = _FORMULA

    def __repr__(self) -> str:
        return (
            f"Simulated trial of {len(self.data)} patients (.data, .complete, .coefficients)\n"
            f"True model: {self.formula}"
        )


def simulate_trial(patients: int = 800, centres: int = 16, seed: int | None = 0) -> Trial:
    """Simulate a randomised survival trial. The defaults give ``load("trial")``.

    ========================  ====================================================================
    ``centre``, ``hospital``  the cluster, and its type (constant within a centre)
    ``treatment``             placebo or drug
    ``age``, ``sex``          in whole years; female or male
    ``height``, ``weight``    in cm and kg; with gaps
    ``bmi``                   ``weight / (height / 100)**2``; missing where either is
    ``smoker``                no or yes; with gaps
    ``cigarettes``            per day; asked only if ``smoker == 'yes'``, and truly 0 otherwise
    ``stage``                 I < II < III; with gaps
    ``log_crp``               log of C-reactive protein in mg/l; differs by centre; with gaps
    ``time``, ``event``       years of follow-up; 1 for death and 0 for censoring
    ========================  ====================================================================

    Centres differ in their patients, and affect survival only through them. Values are missing at random
    given the fully observed columns, the outcome among them, so a complete-case analysis is biased.

    Parameters
    ----------
    patients, centres : int
        The size of the trial.
    seed : int, optional
        Fixes the trial, on every version of NumPy.
    """
    if not 1 <= centres <= patients:
        raise ValueError(f"A trial needs 1 <= centres <= patients, not {centres} and {patients}.")
    rng = np.random.RandomState(seed)  # the one generator whose stream NumPy keeps frozen
    complete = _follow_up(_enrol(patients, centres, rng), rng)
    return Trial(_hide(complete, rng), complete, pd.Series(_COEFFICIENTS, name="truth").rename_axis("term"))


def _happens(log_odds: np.ndarray | pd.Series, rng: np.random.RandomState) -> np.ndarray:
    return np.asarray(rng.logistic(size=len(log_odds)) < log_odds)


def _labelled(codes: np.ndarray, levels: list[str], ordered: bool = False) -> pd.Categorical:
    return pd.Categorical.from_codes(codes.astype(int), pd.Index(levels), ordered=ordered)


def _enrol(n: int, centres: int, rng: np.random.RandomState) -> pd.DataFrame:
    others = rng.choice(centres, n - centres, p=rng.dirichlet([8] * centres))
    centre = np.sort(np.r_[np.arange(centres), others])
    teaching = centre % 3 == 0
    age = np.round(62 + rng.normal(0, 2, centres)[centre] + rng.normal(0, 9, n))
    male = rng.rand(n) < 0.55
    height = np.round(163 + 13 * male - 0.1 * (age - 62) + rng.normal(0, 6.5, n), 1)
    weight = np.round(np.exp(rng.normal(np.log(26.5), 0.15, n)) * (height / 100) ** 2, 1)
    bmi = weight / (height / 100) ** 2
    smoker = _happens(-1.0 + 0.5 * male - 0.03 * (age - 62), rng)
    cigarettes = smoker * (1.0 + rng.negative_binomial(5, 5 / (16 + 4 * male)))
    stage = np.digitize(0.03 * (age - 62) + 0.5 * smoker + 0.6 * teaching + rng.logistic(size=n), [-0.2, 1.5])
    log_crp = 0.6 + 0.45 * stage + 0.05 * (bmi - 27) + 0.02 * cigarettes + rng.normal(0, 0.4, centres)[centre]
    return pd.DataFrame(
        {
            "centre": _labelled(centre, [f"C{k + 1:02}" for k in range(centres)]),
            "hospital": _labelled(teaching, ["district", "teaching"]),
            "treatment": _labelled(rng.rand(n) < 0.5, ["placebo", "drug"]),
            "age": age.astype("int64"),
            "sex": _labelled(male, ["female", "male"]),
            "height": height,
            "weight": weight,
            "bmi": bmi,
            "smoker": _labelled(smoker, ["no", "yes"]),
            "cigarettes": cigarettes,
            "stage": _labelled(stage, ["I", "II", "III"], ordered=True),
            "log_crp": np.round(log_crp + rng.normal(0, 0.7, n), 2),
        }
    )


def _follow_up(patients: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    """Weibull survival with proportional hazards, censored by dropout and by the end of the trial."""
    p, n = patients, len(patients)
    terms = [p.treatment == "drug", p.age - 62, p.bmi - 27, p.smoker == "yes"]
    terms += [p.stage == "II", p.stage == "III", p.log_crp - 1]
    risk = np.column_stack(terms).astype(float) @ np.array(list(_COEFFICIENTS.values()))
    death = 6.5 * (rng.exponential(size=n) * np.exp(-risk)) ** (1 / 1.3)
    censoring = np.minimum(rng.uniform(3, 6, n), rng.exponential(25, n))
    time = np.ceil(np.minimum(death, censoring) * 1000) / 1000
    return patients.assign(time=time, event=(death <= censoring).astype("int64"))


def _hide(complete: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    c, data = complete, complete.copy()
    early_death = c.event * (c.time < 2)
    log_odds = {
        "height": -2.4 + 0.04 * (c.age - 62),
        "weight": -2.2 + 0.8 * (c.sex == "female") + 0.6 * early_death,
        "smoker": -2.4 + 0.7 * c.event,
        "cigarettes": -2.0 + 0.5 * (c.sex == "male"),
        "stage": -2.5 + 0.7 * (c.hospital == "district"),
        "log_crp": -1.7 + 1.8 * early_death * (c.treatment == "placebo") + 0.03 * (c.age - 62),
    }
    for name, odds in log_odds.items():
        data[name] = data[name].mask(_happens(odds, rng))
    data["bmi"] = data.bmi.mask(data.height.isna() | data.weight.isna())
    data["cigarettes"] = data.cigarettes.where(data.smoker == "yes")
    return data
