"""Carry a warp's bend on into a long tail.

A warp is learnt from observed values, and goes on straight beyond them. Where gaps depend on the outcome,
the far tail is mostly missing, and a straight end would hold back just the fills that the outcome asks for.
"""

import numpy as np

_STEP, _BEYOND = 0.4, 4  # warped units between the new knots, and their number past the last observed value
_FARTHEST = 4.0  # times as far from the middle as that value


def with_long_tails(warp: np.ndarray) -> np.ndarray:
    if warp.shape[1] < 6:
        return warp
    upper = _continued(warp, warp.shape[1] // 2)
    return np.ascontiguousarray(
        -_continued(-upper[:, ::-1], upper.shape[1] - 1 - warp.shape[1] // 2)[:, ::-1]
    )


def _continued(warp: np.ndarray, middle: int) -> np.ndarray:
    """If the upper half flattens, end it with the shifted logarithm through three of its knots."""
    joint = (middle + warp.shape[1]) // 2
    if not middle < joint < warp.shape[1] - 1:
        return warp
    (x0, x1, x2), (g0, g1, g2) = warp[:, [middle, joint, -1]]
    rates = np.linspace(0.02, 2, 100)
    reached = x0 + (x1 - x0) * np.expm1(rates * (g2 - g0)) / np.expm1(rates * (g1 - g0))
    if x2 <= reached[0]:
        return warp
    rate = np.interp(x2, reached, rates)
    line = g1 + _STEP * np.arange(1, min((g2 - g1) // _STEP, 8) + _BEYOND + 1)
    knots = x0 + (x1 - x0) * np.expm1(rate * (line - g0)) / np.expm1(rate * (g1 - g0))
    near = knots - x0 < _FARTHEST * (x2 - x0)
    return np.hstack([warp[:, : joint + 1], [knots[near], line[near]]]) if near.any() else warp
