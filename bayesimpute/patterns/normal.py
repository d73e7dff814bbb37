"""The maximum likelihood mean and covariance of a normal sample with gaps."""

from typing import NamedTuple

import numpy as np

# On standardised columns this keeps exact copies invertible and moves nothing else that matters.
RIDGE = 1e-9
_TOLERANCE = 1e-8
_CYCLES = 300
_BATCH_CELLS = 2_000_000


class Normal(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    converged: bool


class Rows:
    """Weighted rows with gaps, batched by their number of gaps so that each batch is one array operation.

    A row of weight w stands for w times a row of data, which lets a few rows stand for a whole pattern.
    """

    def __init__(self, weights: np.ndarray, values: np.ndarray, missing: np.ndarray) -> None:
        self.weights, self.missing, self.values = weights, missing, np.where(missing, 0, values)
        self.batches, gaps = [], missing.sum(axis=1)
        for count in np.unique(gaps[gaps > 0]):
            alike = np.flatnonzero(gaps == count)
            for rows in np.array_split(alike, 1 + len(alike) * count**2 // _BATCH_CELLS):
                self.batches.append((rows, np.nonzero(missing[rows])[1].reshape(len(rows), -1)))

    def expect(self, mean: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Deviations from the mean, gaps at their conditional means; and the gaps' summed covariance."""
        width = len(mean)
        deviations = np.where(self.missing, 0, self.values - np.outer(self.weights, mean))
        pull, spread = deviations @ precision, np.zeros(width * width)
        for rows, gaps in self.batches:
            cells = gaps[:, :, None] * width + gaps[:, None, :]
            conditional = np.linalg.inv(precision.take(cells))
            deviations[rows[:, None], gaps] = -np.einsum("ijk,ik->ij", conditional, pull[rows[:, None], gaps])
            conditional *= self.weights[rows, None, None] ** 2
            spread += np.bincount(cells.ravel(), conditional.ravel(), width * width)
        return deviations, spread.reshape(width, width)


def _condensed(x: np.ndarray, patterns: np.ndarray, which: np.ndarray, counts: np.ndarray) -> Rows:
    """Replace the rows of each large pattern by a triangle with the same sums and cross-products."""
    augmented = np.column_stack([np.ones(len(x)), np.nan_to_num(x)])
    large = counts > 2 * augmented.shape[1]
    parts, owners = [augmented[~large[which]]], [which[~large[which]]]
    order, ends = np.argsort(which), counts.cumsum()
    for i in np.flatnonzero(large):
        parts.append(np.linalg.qr(augmented[order[ends[i] - counts[i] : ends[i]]], mode="r"))
        owners.append(np.full(len(parts[-1]), i))
    stacked = np.concatenate(parts)
    return Rows(stacked[:, 0], stacked[:, 1:], patterns[np.concatenate(owners)])


def fit_normal(x: np.ndarray, patterns: np.ndarray, which: np.ndarray, counts: np.ndarray) -> Normal:
    """EM on standardised columns, sped up by squared extrapolation (Varadhan and Roland, 2008)."""
    rows, width = _condensed(x, patterns, which, counts), x.shape[1]

    def step(theta: np.ndarray) -> np.ndarray:
        """`theta` is the mean stacked on the covariance."""
        deviations, spread = rows.expect(theta[0], np.linalg.inv(theta[1:]))
        shift = rows.weights @ deviations / len(x)
        covariance = (deviations.T @ deviations + (spread + spread.T) / 2) / len(x) - np.outer(shift, shift)
        return np.vstack([theta[0] + shift, covariance + RIDGE * np.eye(width)])

    theta, longest = np.vstack([np.zeros(width), np.eye(width)]), 1.0
    for _ in range(_CYCLES):
        once = step(theta)
        if np.abs(once - theta).max() < _TOLERANCE:
            return Normal(once[0], once[1:], True)
        twice = step(once)
        move, turn = once - theta, twice - 2 * once + theta
        length = min(max(float(np.linalg.norm(move) / max(np.linalg.norm(turn), 1e-300)), 1.0), longest)
        longest *= 4 if length == longest else 1
        floor = np.linalg.eigvalsh(twice[1:])[0] / 10
        while np.linalg.eigvalsh((ahead := theta + 2 * length * move + length**2 * turn)[1:])[0] < floor:
            length = (length + 1) / 2
        theta = step(ahead)
    return Normal(theta[0], theta[1:], False)
