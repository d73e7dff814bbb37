"""A joint normal approximation of the table, which fills it for the pilot and gives chains their start."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.features import Coding, Features
from bayesimpute.models.chained.spec import MAIN
from bayesimpute.numerics.compiler import vector_kernel
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper

_STEPS = 12
_CHUNK = 50_000


class RoughFill(NamedTuple):
    sources: np.ndarray  # [variable]: its row of the feature matrix
    fields: np.ndarray  # [variable]
    mean: np.ndarray
    precision: np.ndarray

    @classmethod
    def fit(cls, features: Features, values: np.ndarray) -> Self:
        """Stochastic EM on some rows' coded values."""
        chosen = (
            c.rows[:-1] if c.indicators else c.rows[:1] for c in features.codings if c.groups[0] == MAIN
        )
        sources, rng = np.array([row for rows in chosen for row in rows], int), np.random.default_rng(0)
        absent = np.ascontiguousarray(np.isnan(values)[features.owners[sources]].T)
        data = np.ascontiguousarray(features.matrix(values)[sources].T, float)
        (n, width), seen = data.shape, np.maximum((~absent).sum(axis=0), 1)
        mean = data.sum(axis=0) / seen
        data = np.where(absent, 0.0, data - mean)
        variance = np.maximum((data**2).sum(axis=0) / seen, 1e-4)
        # The ridge matters only when there are few rows for each variable.
        precision, ridge = np.diag(1 / variance), np.diag(variance * min(1e-7 + (width / n) ** 4, 1.0))
        for _ in range(_STEPS):
            draw_gaps(data, absent, precision, rng.standard_normal(data.shape))
            drift = data.mean(axis=0)
            data, mean = data - drift, mean + drift
            precision = np.linalg.inv(data.T @ data / n + ridge)
        return cls(sources, features.owners[sources], mean, precision)

    def draw(
        self, features: Features, values: np.ndarray, noise: Generator | np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The features of coded `values` with the gaps drawn, and each field's draws.

        `noise` gives standard normals, or is them: [row, variable].
        """
        matrix, gaps = features.matrix(values), np.isnan(values)
        parts: list[list[np.ndarray]] = [[np.empty(0)] for _ in values]
        for chunk in (slice(start, start + _CHUNK) for start in range(0, values.shape[1], _CHUNK)):
            rows = np.ascontiguousarray(matrix[self.sources, chunk].T) - self.mean
            normals = noise.standard_normal(rows.shape) if isinstance(noise, Generator) else noise[chunk]
            draw_gaps(rows, np.ascontiguousarray(gaps[self.fields, chunk].T), self.precision, normals)
            for j in np.flatnonzero(gaps[:, chunk].any(axis=1)).tolist():
                parts[j].append(self._coded(features.codings[j], j, rows[gaps[j, chunk]] + self.mean))
        draws = [np.concatenate(part) for part in parts]
        for coding, absent, drawn in zip(features.codings, gaps, draws, strict=True):
            coding.write(matrix, np.flatnonzero(absent), drawn)
        return matrix, draws

    def _coded(self, coding: Coding, j: int, rows: np.ndarray) -> np.ndarray:
        """Field j's values nearest to the filled `rows`."""
        own = np.flatnonzero(self.fields == j)
        if not len(coding.levels):
            return np.clip(rows[:, own[0]], *coding.reach)
        levels = coding.levels[:, self.sources[own] - coding.first]
        return np.argmax(rows[:, own] @ levels.T - 0.5 * (levels**2).sum(axis=1), axis=1).astype(float)


@vector_kernel
def draw_gaps(rows: np.ndarray, gaps: np.ndarray, precision: np.ndarray, noise: np.ndarray) -> None:
    """Redraw the `gaps` of centred ``rows[row, variable]`` jointly, from standard normal `noise`."""
    width = rows.shape[1]
    at, block, step = np.zeros(width, np.int64), np.zeros((width, width)), np.zeros(width)
    for i in range(len(rows)):
        k = 0
        for a in range(width):
            if gaps[i, a]:
                at[k], rows[i, a] = a, 0.0
                k += 1
        for a in range(k):
            pull = 0.0
            for b in range(width):
                pull -= precision[at[a], b] * rows[i, b]
            step[a] = pull
            for b in range(a + 1):
                block[a, b] = precision[at[a], at[b]]
        cholesky(block, k)
        solve_lower(block, step, k)
        for a in range(k):
            step[a] += noise[i, at[a]]
        solve_upper(block, step, k)
        for a in range(k):
            rows[i, at[a]] = step[a]
