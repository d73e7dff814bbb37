"""A normal linear equation updated from cross products alone, at the cost of its gaps, not of its rows."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import segment
from bayesimpute.models.chained.families.noise import VARIANCE, update_variance
from bayesimpute.models.chained.terms.linear import Prior, cross_products, draw_coefficients
from bayesimpute.numerics.compiler import kernel, vector_kernel


@kernel
def draw_from_products(
    rng: Generator,
    products: np.ndarray,
    sources: np.ndarray,
    gaps: np.ndarray,
    transformation: np.ndarray,
    prior: Prior,
    coefficients: np.ndarray,
    local: np.ndarray,
    overall: np.ndarray,
    settings: np.ndarray,
) -> None:
    """Take the rows of `gaps` out of the field's cross products, and draw its parameters from the rest.

    `gaps` holds the `sources`, the last of which is the field itself. The other rows' products are left in
    `products` for the field's own row and column; `restore_products` completes them.
    """
    size, line = len(sources), segment(0.0, transformation[0], transformation[1])  # intercept and slope
    terms = size - 1
    gram, score = np.zeros((size + 4, size + 4)), np.zeros(size)
    cross_products(gaps, gaps[0], gaps[0], gram, score)
    seen = np.zeros((size, size))
    for a in range(size):
        for b in range(a + 1):
            seen[a, b] = seen[b, a] = products[sources[a], sources[b]] - gram[a, b]
    step = np.zeros(terms)
    for a in range(terms):
        step[a] = line[0] * seen[a, 0] + line[1] * seen[a, terms]
        for b in range(terms):
            step[a] -= seen[a, b] * coefficients[b]
            gram[a, b] = seen[a, b] / settings[VARIANCE]
        step[a] /= settings[VARIANCE]
    draw_coefficients(rng, gram, step, prior, coefficients, local, overall)
    for a in range(size):  # the errors are this combination of the sources
        score[a] = line[1] if a == terms else (line[0] if a == 0 else 0.0) - coefficients[a]
    squares = 0.0
    for a in range(size):
        products[sources[a], sources[terms]] = products[sources[terms], sources[a]] = seen[a, terms]
        for b in range(size):
            squares += score[a] * seen[a, b] * score[b]
    update_variance(rng, settings, seen[0, 0], max(squares, 0.0))


@vector_kernel
def restore_products(products: np.ndarray, sources: np.ndarray, gaps: np.ndarray) -> None:
    """Add back the rows of `gaps`, with the field's new values, to its row and column."""
    own, values = sources[-1], gaps[-1]
    for a in range(len(sources)):
        x, total = gaps[a], 0.0
        for i in range(len(values)):
            total += x[i] * values[i]
        products[own, sources[a]] = products[sources[a], own] = products[own, sources[a]] + total
