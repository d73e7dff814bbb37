"""What a numeric column's observed values say about its shape: point masses and a monotone transformation."""

import numpy as np

from bayesimpute.models.chained.spec import IDENTITY

_PLACES = np.array([0, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 1])


def point_masses(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Up to two values, such as zero or a top code, that are far commoner than those beside them."""
    if len(distinct) < 5:
        return np.empty(0)
    padded = np.pad(counts, 2)
    beside = np.max([padded[k : k + len(counts)] for k in (0, 1, 3, 4)], axis=0)
    needed = np.full(len(counts), 0.15)
    needed[[0, -1]] = 0.02
    common = np.flatnonzero((counts >= np.maximum(8, needed * counts.sum())) & (counts >= 3 * beside))
    return distinct[np.sort(common[np.argsort(-counts[common], kind="stable")[:2]])]


def learn_transformation(values: np.ndarray, design: np.ndarray, hat: np.ndarray) -> np.ndarray:
    """The increasing broken line g that makes g(values) most nearly a normal linear regression.

    Returns [(value, transformed value), knot], standardised; a straight line unless the likelihood clearly
    gains. ``hat @ x`` gives the coefficients of the regression of x on ``design[row, term]``.
    """
    n = len(values)
    places = np.rint(_PLACES * (n - 1)).astype(int)
    supported = (np.minimum(places, n - 1 - places) >= 10) | (_PLACES % 1 == 0)  # by ten values beyond
    knots = np.unique(np.sort(values)[places[supported]])
    if len(knots) < 2:
        return IDENTITY
    slopes = np.ones(len(knots) - 1)
    if len(slopes) > 2 and n > 2 * design.shape[1]:
        ramps = np.clip(values[:, None] - knots[:-1], 0, np.diff(knots))
        errors = ramps - design @ (hat @ ramps)
        counts = (np.histogram(values, knots)[0] + np.histogram(-values, -knots[::-1])[0][::-1]) / 2
        slopes = _likeliest_slopes(errors.T @ errors, counts)
    line = np.concatenate([[0], np.cumsum(slopes * np.diff(knots))])
    transformed = np.interp(values, knots, line)
    curve = np.array([knots, (line - transformed.mean()) / transformed.std()])
    return curve if np.ptp(slopes) else np.ascontiguousarray(curve[:, [0, -1]])


def _likeliest_slopes(scatter: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Maximise the concave ``counts . log(s) - s' scatter s / 2`` by Newton's method."""

    def likelihood(slopes: np.ndarray) -> float:
        return float(counts @ np.log(slopes) - slopes @ scatter @ slopes / 2)

    straight = slopes = np.full(len(counts), np.sqrt(counts.sum() / max(scatter.sum(), 1e-12)))
    for _ in range(30):
        step = np.linalg.solve(scatter + np.diag(counts / slopes**2), counts / slopes - scatter @ slopes)
        slopes = slopes + step / max(1.0, 2 * np.max(-step / slopes))
        if np.max(np.abs(step / slopes)) < 1e-3:
            break
    worthwhile = likelihood(slopes) - likelihood(straight) > max(2.5 * len(counts), 0.01 * counts.sum())
    return slopes if worthwhile else straight
