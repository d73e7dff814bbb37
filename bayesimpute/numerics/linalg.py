"""Small dense linear algebra on the leading k x k block of a work array.

At these sizes plain loops beat LAPACK's call overhead, start no threads and compile quickly.
"""

import math

import numpy as np

from bayesimpute.numerics.compiler import vector_kernel


@vector_kernel
def summed(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@vector_kernel
def cholesky(matrix: np.ndarray, k: int) -> None:
    """Overwrite the lower triangle with L, where L L' is the matrix. Reads the lower triangle only."""
    for i in range(k):
        for j in range(i + 1):
            rest = 0.0
            for t in range(j):
                rest += matrix[i, t] * matrix[j, t]
            if j < i:
                matrix[i, j] = (matrix[i, j] - rest) / matrix[j, j]
            else:  # the floor keeps exactly collinear columns finite
                matrix[i, i] = math.sqrt(max(matrix[i, i] - rest, 1e-12 * matrix[i, i], 1e-300))


@vector_kernel
def solve_lower(factor: np.ndarray, vector: np.ndarray, k: int) -> None:
    """Overwrite `vector` with the solution of L x = vector."""
    for i in range(k):
        rest = 0.0
        for t in range(i):
            rest += factor[i, t] * vector[t]
        vector[i] = (vector[i] - rest) / factor[i, i]


@vector_kernel
def solve_upper(factor: np.ndarray, vector: np.ndarray, k: int) -> None:
    """Overwrite `vector` with the solution of L' x = vector."""
    for i in range(k - 1, -1, -1):
        value = vector[i] / factor[i, i]
        vector[i] = value
        for t in range(i):
            vector[t] -= factor[i, t] * value
