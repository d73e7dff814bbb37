"""A joint normal approximation of the table, on normal scores where a number has them.

It fills the table for the pilot, gives chains their start, and shows which values contradict their rows.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.features import LAST_SCORE, Coding, Features
from bayesimpute.models.chained.spec import MAIN, transform
from bayesimpute.numerics.compiler import vector_kernel
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper

# A number contradicts its row if it is this far from what the rest predicts, in standard deviations of
# that prediction and of its column. Scores are bounded, so only closely related columns can do that.
CONTRADICTION = 8.0, 2.0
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
            c.rows[:-1] if c.indicators else c.rows[1:2] if c.scores.size else c.rows[:1]
            for c in features.codings
            if c.groups[0] == MAIN
        )
        sources, rng = np.array([row for rows in chosen for row in rows], int), np.random.default_rng(0)
        absent = np.ascontiguousarray(np.isnan(values)[features.owners[sources]].T)
        data = np.ascontiguousarray(features.matrix(values)[sources].T, float)
        seen = np.maximum((~absent).sum(axis=0), 1)
        mean = data.sum(axis=0) / seen
        data = np.where(absent, 0.0, data - mean)
        precision = np.diag(1 / np.maximum((data**2).sum(axis=0) / seen, 1e-4))
        for _ in range(_STEPS):
            draw_gaps(data, absent, precision, rng.standard_normal(data.shape))
            drift = data.mean(axis=0)
            data, mean = data - drift, mean + drift
            precision = precision_of(data)
        return cls(sources, features.owners[sources], mean, precision)

    def draw(
        self, features: Features, values: np.ndarray, noise: Generator | np.ndarray
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The features of coded `values` with the gaps drawn, and each field's draws.

        A value that contradicts its row has the features of what the row predicts in its place. `noise`
        gives standard normals, or is them: [row, variable].
        """
        matrix, gaps = features.matrix(values), np.isnan(values)
        for j, row, expected in list(self.contradictions(features, matrix, gaps)):
            features.codings[j].write(matrix, np.array([row]), expected)
        parts: list[list[np.ndarray]] = [[np.empty(0)] for _ in values]
        for chunk, rows, absent in self._chunks(matrix, gaps):
            normals = noise.standard_normal(rows.shape) if isinstance(noise, Generator) else noise[chunk]
            draw_gaps(rows, absent, self.precision, normals)
            for j in np.flatnonzero(gaps[:, chunk].any(axis=1)).tolist():
                parts[j].append(self.coded(features.codings[j], j, rows[gaps[j, chunk]] + self.mean))
        draws = [np.concatenate(part) for part in parts]
        for coding, absent, drawn in zip(features.codings, gaps, draws, strict=True):
            coding.write(matrix, np.flatnonzero(absent), drawn)
        return matrix, draws

    def contradictions(
        self, features: Features, matrix: np.ndarray, gaps: np.ndarray
    ) -> Iterator[tuple[int, int, np.ndarray]]:
        """The field, row and expected value of each number that the rest of its row rules out."""
        covariance, (errors, deviations) = np.linalg.inv(self.precision), CONTRADICTION
        spread = np.sqrt(np.diag(covariance))
        numbers = np.array([not len(features.codings[j].levels) for j in self.fields], bool)
        numbers &= 2 * LAST_SCORE * spread * np.sqrt(np.diag(self.precision)) > errors
        for chunk, rows, absent in self._chunks(matrix, gaps) if numbers.any() else ():
            draw_gaps(rows, absent, self.precision, np.zeros(rows.shape))
            pulls = rows @ self.precision  # each is a miss times its precision
            remote = (np.abs(pulls) * spread * numbers).max(axis=1) > errors**2 / (2 * LAST_SCORE)
            for i in np.flatnonzero(remote & ((pulls * rows).sum(axis=1) > errors**2)):
                seen = np.flatnonzero(~absent[i])
                while numbers[seen].any():
                    precision = np.linalg.inv(covariance[np.ix_(seen, seen)])
                    misses = precision @ rows[i, seen] / np.diag(precision)
                    scores = np.abs(misses) * np.sqrt(np.diag(precision)) * numbers[seen]
                    at, worst = scores.argmax(), seen[scores.argmax()]
                    if scores[at] < errors or abs(misses[at]) < deviations * spread[worst]:
                        break
                    rows[i, worst] -= misses[at]
                    j, seen = int(self.fields[worst]), np.delete(seen, at)
                    yield j, chunk.start + int(i), self.coded(features.codings[j], j, rows[[i]] + self.mean)

    def coded(self, coding: Coding, j: int, rows: np.ndarray) -> np.ndarray:
        """Field j's values nearest to the filled `rows`."""
        own = np.flatnonzero(self.fields == j)
        if not len(coding.levels):
            drawn = rows[:, own[0]]
            return np.clip(
                transform(coding.scores[::-1], drawn) if coding.scores.size else drawn, *coding.reach
            )
        levels = coding.levels[:, self.sources[own] - coding.first]
        return np.argmax(rows[:, own] @ levels.T - 0.5 * (levels**2).sum(axis=1), axis=1).astype(float)

    def _chunks(self, matrix: np.ndarray, gaps: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Runs of rows, with their centred values and their gaps as [row, variable]."""
        for chunk in (slice(start, start + _CHUNK) for start in range(0, matrix.shape[1], _CHUNK)):
            rows = np.ascontiguousarray(matrix[self.sources, chunk].T) - self.mean
            yield chunk, rows, np.ascontiguousarray(gaps[self.fields, chunk].T)


def precision_of(centred: np.ndarray) -> np.ndarray:
    """That of ``centred[row, variable]``, with a ridge that matters only if the rows are few."""
    (n, width), covariance = centred.shape, centred.T @ centred / len(centred)
    ridge = np.maximum(np.diag(covariance), 1e-4) * min(1e-7 + (width / n) ** 4, 1.0)
    return np.linalg.inv(covariance + np.diag(ridge))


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
