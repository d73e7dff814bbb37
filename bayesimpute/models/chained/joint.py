"""A joint normal approximation of the table, which gives chains a start and loosens linear ties."""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained.features import COLUMN, Coding
from bayesimpute.models.chained.kernels.gaussian import draw_gaps

_STEPS = 12
_CHUNK = 50_000


class Joint(NamedTuple):
    features: np.ndarray  # [variable]: its row of the feature matrix
    fields: np.ndarray  # [variable]
    mean: np.ndarray
    precision: np.ndarray

    def fill(self, features: np.ndarray, gaps: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """[row, variable], with the `gaps[field, row]` drawn from standard normal `noise`."""
        rows = np.ascontiguousarray(features[self.features].T) - self.mean
        draw_gaps(rows, np.ascontiguousarray(gaps[self.fields].T), self.precision, noise)
        return rows + self.mean

    def coded(self, coding: Coding, j: int, rows: np.ndarray) -> np.ndarray:
        """Field j's values nearest to the filled `rows`."""
        own = np.flatnonzero(self.fields == j)
        if not len(own):
            return np.zeros(len(rows))
        if not len(coding.levels):
            return np.clip(rows[:, own[0]], *coding.reach)
        levels = coding.levels[:, self.features[own] - coding.first]
        return np.argmax(rows[:, own] @ levels.T - 0.5 * (levels**2).sum(axis=1), axis=1).astype(float)


def fit_joint(
    codings: list[Coding], features: np.ndarray, gaps: np.ndarray, rng: np.random.Generator
) -> Joint:
    """Stochastic EM on a sample of rows."""
    chosen = [
        (row, j)
        for j, coding in enumerate(codings)
        for row in (
            coding.rows[:-1] if len(coding.levels) > 2 and coding.families[-1] == COLUMN else coding.rows[:1]
        )
        if coding.families[0] == COLUMN
    ]
    rows, fields = np.array(chosen, int).reshape(-1, 2).T
    absent = np.ascontiguousarray(gaps[fields].T)
    data = np.ascontiguousarray(features[rows].T, float)
    seen = np.maximum((~absent).sum(axis=0), 1)
    mean = data.sum(axis=0) / seen
    data = np.where(absent, 0.0, data - mean)
    variance = np.maximum((data**2).sum(axis=0) / seen, 1e-4)
    precision = np.diag(1 / variance)
    for _ in range(_STEPS):
        draw_gaps(data, absent, precision, rng.standard_normal(data.shape))
        drift = data.mean(axis=0)
        data, mean = data - drift, mean + drift
        precision = np.linalg.inv(_scatter(data, variance) / len(data))
    return Joint(rows, fields, mean, precision)


def _scatter(centred: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Cross products, with a ridge that matters only when there are few rows for each variable."""
    n, width = centred.shape
    return centred.T @ centred + np.diag(variance * n * min(1e-7 + (width / n) ** 4, 1.0))


def tied_gaps(joint: Joint, limits: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows with tied gaps, and their mask [row, variable].

    A gap is tied if knowing the row's other gaps would divide its variance by more than its field's limit.
    """
    limits = limits[joint.fields]
    scale = np.sqrt(np.diag(joint.precision))
    partial = joint.precision / np.outer(scale, scale)
    # Freeing more gaps only raises the ratio, so freeing them all finds the only candidates.
    free = np.flatnonzero(np.isfinite(limits) & gaps.any(axis=1)[joint.fields])
    free = free[np.diag(np.linalg.inv(partial[np.ix_(free, free)])) > limits[free]]
    absent = gaps[joint.fields[free]].T
    rows = np.flatnonzero(absent.sum(axis=1) > 1)
    patterns, which = np.unique(absent[rows], axis=0, return_inverse=True)
    masks = np.zeros((len(patterns), len(joint.fields)), bool)
    for pattern, mask in zip(patterns, masks, strict=True):
        at = free[pattern]
        mask[at] = np.diag(np.linalg.inv(partial[np.ix_(at, at)])) > limits[at]
    keep = masks.any(axis=1)[which]
    return rows[keep], masks[which[keep]]


def redraw_tied(
    joint: Joint, features: np.ndarray, rows: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[row, variable] with the tied gaps redrawn, under a fresh posterior draw of the distribution."""
    data = features[joint.features, :: max(1, features.shape[1] // _CHUNK)].T.astype(float)
    (n, width), mean = data.shape, data.mean(axis=0)
    root = np.linalg.cholesky(np.linalg.inv(_scatter(data - mean, data.var(axis=0) + 1e-4)))
    bartlett = np.tril(rng.standard_normal((width, width)), -1)
    bartlett[np.diag_indices(width)] = np.sqrt(rng.chisquare(max(n, width + 1) - np.arange(width)))
    factor = root @ bartlett
    mean = mean + np.linalg.solve(factor.T, rng.standard_normal(width)) / np.sqrt(n)
    tied = np.ascontiguousarray(features[np.ix_(joint.features, rows)].T) - mean
    draw_gaps(tied, mask, factor @ factor.T, rng.standard_normal(tied.shape))
    return tied + mean
