"""Errors for a Poisson regression whose counts vary more than their means."""

from typing import NamedTuple

import numpy as np


class Dispersion(NamedTuple):
    """What one Poisson fit says of extra spread."""

    factor: float  # Pearson's statistic over its degrees of freedom
    scores: tuple[float, float]  # standard normal for Poisson counts
    covariance: np.ndarray  # of the coefficients, whatever the counts' variance


def dispersion(
    x: np.ndarray, y: np.ndarray, mean: np.ndarray, repeats: np.ndarray | float = 1.0
) -> Dispersion:
    """From the gradient `x` of the log mean, the counts, their fitted means and any frequency weights.

    The scores look for a variance in proportion to the mean and to its square (Dean, 1992). The covariance
    is the sandwich with residuals corrected for leverage. A row that fits itself has no residual to go by,
    so each also gets its leverage's share of the quasi-Poisson variance.
    """
    repeats, mean = np.broadcast_to(repeats, y.shape), np.maximum(mean, 1e-300)
    root = np.sqrt(repeats * mean)[:, None]
    lengths = np.linalg.norm(root * x, axis=0)
    back = np.linalg.pinv(np.linalg.qr(root * x / lengths, mode="r")) / lengths[:, None]
    z = x @ back
    leverage, squares = mean * (z * z).sum(axis=1), (y - mean) ** 2
    factor = repeats @ (squares / mean) / max(repeats.sum() - x.shape[1], 1)
    excess = repeats * (squares - y + leverage * mean)
    # Tiny means would let a single count decide the first score.
    weights = 1 / np.maximum(mean, 0.5), np.ones(len(y))
    first, second = (excess @ w / np.sqrt(2 * repeats @ (w * mean) ** 2) for w in weights)
    variances = squares / np.maximum(1 - leverage, 1e-6) + leverage * factor * mean
    return Dispersion(factor, (first, second), back @ (z.T * (repeats * variances)) @ z @ back.T)
