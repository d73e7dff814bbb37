"""The per-sweep summaries that convergence is judged on."""

import math

import numpy as np

from bayesimpute.numerics.compiler import vector_kernel


@vector_kernel
def summarise_columns(cells: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    """Write the mean and standard deviation of each column's cells into the rows of `out`."""
    for j in range(len(edges) - 1):
        values = cells[edges[j] : edges[j + 1]]
        total = squares = 0.0
        for i in range(len(values)):
            total += values[i] - values[0]
            squares += (values[i] - values[0]) ** 2
        shift = total / len(values)
        out[j, 0] = values[0] + shift
        out[j, 1] = math.sqrt(max(squares / len(values) - shift * shift, 0.0))
