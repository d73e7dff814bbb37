"""The linear model with a random intercept, fitted from each group's sums."""

from typing import NamedTuple

import numpy as np


class MixedFit(NamedTuple):
    estimate: np.ndarray
    covariance: np.ndarray
    variances: tuple[float, float]  # within and between groups
    height: float


def constant_within(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Which columns have one value in each group."""
    first = np.unique(group, return_index=True)[1]
    return np.abs(x - x[first[group]]).max(axis=0) <= 1e-9 * np.ptp(x, axis=0)


def term_df(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Between-within degrees of freedom: a column constant in each group is judged on the groups alone."""
    between, groups = constant_within(x, group), group.max() + 1
    df = np.where(between, groups - between.sum(), len(x) - groups - (~between).sum())
    return np.maximum(df, 1).astype(float)


class RandomIntercept:
    """y = x beta + u[group] + e, with beta and the variance of e profiled out of the likelihood."""

    def __init__(self, x: np.ndarray, y: np.ndarray, group: np.ndarray) -> None:
        both = np.column_stack([x, y])
        self.rows, self.width = x.shape
        self.sizes = np.bincount(group)
        if not 1 < len(self.sizes) < self.rows:
            raise ValueError("A random intercept needs two or more groups, and a group of several rows.")
        self.means = np.column_stack([np.bincount(group, column) / self.sizes for column in both.T])
        within = both - self.means[group]
        self.within = within.T @ within

    def _gram(self, ratio: float) -> np.ndarray:
        return self.within + (self.means.T * (self.sizes / (1 + ratio * self.sizes))) @ self.means

    def height(self, within: float, between: float) -> float:
        """The log-likelihood with beta at zero."""
        ratio = between / within
        determinant = self.rows * np.log(2 * np.pi * within) + np.log1p(ratio * self.sizes).sum()
        return -(determinant + self._gram(ratio)[-1, -1] / within) / 2

    def fit(self, reml: bool) -> MixedFit:
        from scipy.optimize import minimize_scalar

        df = self.rows - self.width * reml

        def deviance(log_ratio: float) -> float:
            ratio = np.exp(log_ratio)
            logs = 2 * np.log(np.diag(np.linalg.cholesky(self._gram(ratio))))
            return df * logs[-1] + np.log1p(ratio * self.sizes).sum() + reml * logs[:-1].sum()

        best = minimize_scalar(deviance, bounds=(-20, 20), method="bounded", options={"xatol": 1e-7})
        ratio = np.exp(best.x)
        gram = self._gram(ratio)
        inverse = np.linalg.inv(gram[:-1, :-1])
        estimate = inverse @ gram[:-1, -1]
        within = (gram[-1, -1] - estimate @ gram[:-1, -1]) / df
        height = -(best.fun + df * (1 + np.log(2 * np.pi / df))) / 2
        return MixedFit(estimate, within * inverse, (within, within * ratio), height)
