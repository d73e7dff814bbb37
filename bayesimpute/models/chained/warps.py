"""What a numeric column's observed values say about its shape: point masses and a monotone warp."""

import numpy as np

IDENTITY = np.array([[0.0, 1.0], [0.0, 1.0]])
_LONG_TAIL = 3.0  # times the width of the middle three quarters
_PLACES = np.array([0, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 1])


def point_masses(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Up to two values, such as zero or a top code, that are far commoner than those beside them."""
    if len(distinct) < 5:
        return np.empty(0)
    padded = np.pad(counts, 2)
    beside = np.max([padded[k : k + len(counts)] for k in (0, 1, 3, 4)], axis=0)
    needed = np.full(len(counts), 0.15)
    needed[[0, -1]] = 0.02
    piled = np.flatnonzero((counts >= np.maximum(8, needed * counts.sum())) & (counts >= 3 * beside))
    return distinct[np.sort(piled[np.argsort(-counts[piled], kind="stable")[:2]])]


def learn_warp(values: np.ndarray, design: np.ndarray, hat: np.ndarray) -> np.ndarray:
    """The increasing broken line g that makes g(values) most nearly a normal linear regression.

    Returns [(value, warped value), knot], standardised; a straight line unless the likelihood clearly
    gains. ``hat @ x`` gives the coefficients of the regression of x on ``design[row, term]``.
    """
    n, knots = len(values), _knots(np.sort(values))
    if len(knots) < 2:
        return IDENTITY
    slopes = np.ones(len(knots) - 1)
    if len(slopes) > 2 and n > 2 * design.shape[1]:
        ramps = np.clip(values[:, None] - knots[:-1], 0, np.diff(knots))
        errors = ramps - design @ (hat @ ramps)
        counts = (np.histogram(values, knots)[0] + np.histogram(-values, -knots[::-1])[0][::-1]) / 2
        slopes = _likeliest_slopes(errors.T @ errors, counts)
    line = np.concatenate([[0], np.cumsum(slopes * np.diff(knots))])
    warped = np.interp(values, knots, line)
    warp = np.array([knots, (line - warped.mean()) / warped.std()])
    return warp if np.ptp(slopes) else np.ascontiguousarray(warp[:, [0, -1]])


def _knots(ordered: np.ndarray) -> np.ndarray:
    """Quantiles with at least ten values between them, and closer ones along a very long tail."""
    n = len(ordered)
    places = np.rint(_PLACES * (n - 1)).astype(int)
    knots = [ordered[places[(np.minimum(places, n - 1 - places) >= 10) | (_PLACES % 1 == 0)]]]
    bulk, depth = ordered[places[6]] - ordered[places[2]], max(places[1], min(10, n // 4))
    while depth > 1:
        for tail in (ordered, ordered[::-1]):
            if abs(tail[0] - tail[depth]) > _LONG_TAIL * bulk > 0:
                knots.append(tail[[max(depth // 3, 1)]])
        depth //= 3
    return np.unique(np.concatenate(knots))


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


def apply_warp(warp: np.ndarray, values: np.ndarray) -> np.ndarray:
    """g(values), continued straight beyond the knots."""
    knots, line = warp
    k = np.clip(np.searchsorted(knots, values) - 1, 0, len(knots) - 2)
    return line[k] + (values - knots[k]) * (np.diff(line) / np.diff(knots))[k]
