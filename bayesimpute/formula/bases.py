"""Functions of a formula that learn something from a column: centres, scales and spline knots.

Each takes the column of one table and returns a picklable function, which then serves every table.
formulaic's would do the same several times as slowly, and `analysis=` evaluates them at every sweep.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

Basis = Callable[[np.ndarray], np.ndarray]


def _affine(x: np.ndarray, shift: float, spread: float) -> np.ndarray:
    return (x - shift) / spread


def center(x: np.ndarray) -> Basis:
    return partial(_affine, shift=x.mean(), spread=1.0)


def scale(x: np.ndarray, ddof: int = 1) -> Basis:
    return partial(_affine, shift=x.mean(), spread=x.std(ddof=ddof) or 1.0)


def _powers(x: np.ndarray, standardise: Basis, weights: np.ndarray) -> np.ndarray:
    powers = np.ones((len(weights), len(x)))
    powers[1] = standardise(x)
    for k in range(2, len(weights)):
        powers[k] = powers[k - 1] * powers[1]
    return powers.T @ weights


def poly(x: np.ndarray, degree: int = 1, raw: bool = False) -> Basis:
    """Orthonormal polynomials, as R's `poly`; with `raw`, plain powers."""
    if not 1 <= degree < len(np.unique(x)):
        raise ValueError("the degree must be at least 1 and less than the number of distinct values")
    identity = np.eye(degree + 1)
    if raw:
        return partial(_powers, standardise=np.asarray, weights=identity[:, 1:])
    triangle = np.linalg.qr(_powers(x, scale(x), identity), mode="r")
    triangle *= np.sign(np.diag(triangle))[:, None]
    return partial(_powers, standardise=scale(x), weights=np.linalg.inv(triangle)[:, 1:])


def _knots(x: np.ndarray, count: int | None, inner: Sequence[float] | None) -> np.ndarray:
    """The two ends of `x` around `inner`, or around `count` of its quantiles."""
    if inner is None:
        if count is None or count < 0:
            raise ValueError("give knots=[...], or a larger df=")
        inner = np.quantile(x, np.linspace(0, 1, count + 2)[1:-1]).tolist()
    knots = np.array([x.min(), *sorted(inner), x.max()])
    if (np.diff(knots) <= 0).any():
        raise ValueError("the knots must differ and lie inside the column's range: lower df=, or give knots=")
    return knots


def bs(x: np.ndarray, df: int | None = None, knots: Sequence[float] | None = None, degree: int = 3) -> Basis:
    """B-splines without the constant, as R's `bs`. The end polynomials go on beyond the range."""
    from scipy.interpolate import BSpline

    padded = np.pad(_knots(x, (df or degree) - degree, knots), degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1)[:, 1:], degree)


def _straight_ends(x: np.ndarray, spline: Any) -> np.ndarray:
    inside = np.clip(x, spline.x[0], spline.x[-1])
    values = spline(inside)
    beyond = np.flatnonzero(inside != x)
    if len(beyond):
        values[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return values


def _natural(knots: np.ndarray) -> Basis:
    from scipy.interpolate import CubicSpline

    return partial(_straight_ends, spline=CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural"))


def ns(x: np.ndarray, df: int | None = None, knots: Sequence[float] | None = None) -> Basis:
    """A natural cubic spline on R's knots. A coefficient is the curve's rise from the first knot."""
    return _natural(_knots(x, df and df - 1, knots))


def cr(x: np.ndarray, df: int | None = None, knots: Sequence[float] | None = None) -> Basis:
    """As `ns`, on patsy's knots: `df` counts the constant, and ties count once."""
    return _natural(_knots(np.unique(x), df and df - 2, knots))


LEARNERS: dict[str, Callable[..., Basis]] = {
    "center": center,
    "scale": scale,
    "standardize": partial(scale, ddof=0),
    "poly": poly,
    "bs": bs,
    "ns": ns,
    "cr": cr,
}
