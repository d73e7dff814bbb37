"""Simulated studies with a known coefficient. Every gap is missing at random."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

Study = tuple[pd.DataFrame, pd.DataFrame]  # before and after cells are hidden


@dataclass(frozen=True)
class Scenario:
    simulate: Callable[[Generator], Study]
    formula: str
    truth: float
    term: str = "x"
    family: str = "gaussian"


def _normals(rng: Generator, rows: int, names: list[str], correlation: float) -> pd.DataFrame:
    shared, own = rng.standard_normal((rows, 1)), rng.standard_normal((rows, len(names)))
    return pd.DataFrame(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own, columns=names)


def _hide(rng: Generator, full: pd.DataFrame, columns: list[str], driver: pd.Series) -> Study:
    """The columns go missing together in about 35% of the rows: from 12% to 62% as the driver rises."""
    gone = rng.random(len(full)) < expit(2.5 * driver.rank(pct=True) - 2)
    return full, full.assign(**{name: full[name].mask(gone) for name in columns})


def modest(rng: Generator) -> Study:
    """Six effects of 0.2, each about three standard errors, and a fifth of every column missing."""
    d = _normals(rng, 300, ["x", *"abcde"], 0.3)
    d["y"] = 0.2 * d.sum(axis=1) + rng.standard_normal(len(d))
    return d, d.mask(rng.random(d.shape) < 0.2)


def collinear(rng: Generator) -> Study:
    """Two covariates with a correlation of 0.9, missing in the same rows."""
    d = _normals(rng, 300, ["x", "a"], 0.9)
    d["b"] = 0.4 * d["a"] + rng.standard_normal(len(d))
    d["y"] = 0.6 * d["x"] + 0.3 * d["a"] + 0.3 * d["b"] + rng.standard_normal(len(d))
    return _hide(rng, d, ["x", "a"], d["y"])


def ordinal(rng: Generator) -> Study:
    """Four ordered grades with unevenly spaced effects; the top one is tested against the first."""
    d = _normals(rng, 300, ["x", "a"], 0.4)
    grade = np.digitize(d["x"], [-0.5, 0.3, 1.0])
    d["x"] = pd.Categorical.from_codes(grade, ["none", "mild", "moderate", "severe"], ordered=True)
    d["y"] = np.array([0, 0.2, 0.5, 1.2])[grade] + 0.4 * d["a"] + rng.standard_normal(len(d))
    return _hide(rng, d, ["x"], d["y"])


def zero_inflated(rng: Generator) -> Study:
    """An exposure that is zero in half of the rows and gamma in the rest."""
    d = _normals(rng, 300, ["a", "b"], 0.3)
    exposed = rng.random(len(d)) < expit(0.8 * d["a"])
    d["x"] = exposed * rng.gamma(2, 0.6 * np.exp(0.2 * d["b"]))
    d["y"] = 0.5 * d["x"] + 0.4 * d["a"] + 0.3 * d["b"] + rng.standard_normal(len(d))
    return _hide(rng, d, ["x"], d["y"])


def poisson(rng: Generator) -> Study:
    """A count outcome with a log link."""
    d = _normals(rng, 300, ["x", "a"], 0.3)
    d["y"] = rng.poisson(np.exp(0.5 + 0.4 * d["x"] + 0.3 * d["a"])).astype(float)
    return _hide(rng, d, ["x"], d["y"])


def many_columns(rng: Generator) -> Study:
    """80 rows and 100 correlated columns, two of which bear on the outcome."""
    d = _normals(rng, 80, ["x", "a", *(f"other{k}" for k in range(97))], 0.3)
    d["y"] = 0.7 * d["x"] + 0.5 * d["a"] + rng.standard_normal(len(d))
    return _hide(rng, d, ["x"], d["a"])


def thin_site(rng: Generator) -> Study:
    """Four sites. One has higher values, and records only 4 of its 75."""
    d = _normals(rng, 300, ["a", "b"], 0.3)
    d["site"] = pd.Categorical.from_codes(np.arange(300) // 75, ["north", "east", "south", "west"])
    d["x"] = 0.8 * (d["site"] == "west") + 0.5 * d["a"] + rng.standard_normal(len(d))
    d["y"] = 0.7 * d["x"] + 0.4 * d["a"] + rng.standard_normal(len(d))
    return d, d.assign(x=d["x"].mask(np.where(d["site"] == "west", d.index < 296, rng.random(len(d)) < 0.1)))


SCENARIOS = {
    "modest effects": Scenario(modest, "y ~ x + a + b + c + d + e", 0.2),
    "collinear": Scenario(collinear, "y ~ x + a + b", 0.6),
    "ordinal": Scenario(ordinal, "y ~ x + a", 1.2, "x[T.severe]"),
    "zero-inflated": Scenario(zero_inflated, "y ~ x + a + b", 0.5),
    "Poisson": Scenario(poisson, "y ~ x + a", 0.4, family="poisson"),
    "many columns": Scenario(many_columns, "y ~ x + a", 0.7),
    "thin site": Scenario(thin_site, "x ~ site + a", 0.8, "site[T.west]"),
}
