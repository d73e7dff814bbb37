"""A row's gaps given the rest of it, under one joint normal distribution."""

import numpy as np

from bayesimpute.numerics.compiler import vector_kernel
from bayesimpute.numerics.linalg import cholesky, solve_lower, solve_upper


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
