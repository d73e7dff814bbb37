"""Keep the predictors current as gaps are refilled, and lay out one equation's rows of them."""

import numpy as np

from bayesimpute.numerics.compiler import inner_kernel, kernel, vector_kernel

PRODUCT, BORROWED = -1, -2
PRODUCT_LIMIT = np.float32(4)  # factors of a product are clipped here, so that it cannot run away


@inner_kernel
def interpolate(x: float, knots: np.ndarray, values: np.ndarray) -> float:
    """The broken line through the points, continued straight at both ends."""
    k = 0
    for inner in range(1, len(knots) - 1):
        k += x > knots[inner]
    return values[k] + (x - knots[k]) * (values[k + 1] - values[k]) / (knots[k + 1] - knots[k])


@inner_kernel
def write_numbers(
    features: np.ndarray,
    first: int,
    rows: np.ndarray,
    coded: np.ndarray,
    reach: np.ndarray,
    scores: np.ndarray,
) -> None:
    """A number's features: itself, within `reach`, and its normal score if it has `scores`."""
    knots, values = scores[0], scores[1]
    for i in range(len(rows)):
        x = min(max(coded[i], reach[0]), reach[1])
        features[first, rows[i]] = x
        if len(knots):
            features[first + 1, rows[i]] = interpolate(min(max(x, knots[0]), knots[-1]), knots, values)


@kernel
def write_levels(
    features: np.ndarray, first: int, rows: np.ndarray, coded: np.ndarray, coding: np.ndarray
) -> None:
    """A level's features: its row of `coding`."""
    for f in range(coding.shape[1]):
        for i in range(len(rows)):
            features[first + f, rows[i]] = coding[int(coded[i]), f]


@vector_kernel
def gather(
    features: np.ndarray,
    borrowed: np.ndarray,
    sources: np.ndarray,
    pairs: np.ndarray,
    rows: np.ndarray,
    design: np.ndarray,
) -> None:
    """Fill the design with the `sources` at `rows`: features, or the next PRODUCT or BORROWED predictor."""
    product = lent = 0
    for a in range(len(sources)):
        out = design[a]
        if sources[a] != PRODUCT:
            source = borrowed[lent] if sources[a] == BORROWED else features[sources[a]]
            lent += sources[a] == BORROWED
            for i in range(len(rows)):
                out[i] = source[np.uint32(rows[i])]
            for i in range(len(rows), len(out)):
                out[i] = 0.0
        else:
            x, y = design[pairs[product, 0]], design[pairs[product, 1]]
            product += 1
            for i in range(len(out)):
                left = min(max(x[i], -PRODUCT_LIMIT), PRODUCT_LIMIT)
                out[i] = left * min(max(y[i], -PRODUCT_LIMIT), PRODUCT_LIMIT)
