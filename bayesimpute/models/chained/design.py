"""Some rows of an equation's predictors, laid out for the kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesimpute.numerics.compiler import inner_kernel, kernel, vector_kernel

# A design row is a feature, or else one of these.
PRODUCT, BORROWED, FORMULA = -1, -2, -3

PRODUCT_LIMIT = np.float32(4)  # a product's factors are clipped here, so that it cannot run away
ZERO, ONE = np.float32(0), np.float32(1)
NOTHING_BORROWED = np.empty((0, 0), np.float32)
_PADDING = 64  # rows; whole vectors leave the loops no slow remainder
_WORK_ROWS = 6


class Design(NamedTuple):
    """A design matrix, padded with rows of weight 0, and working space of the same length."""

    matrix: Any  # [design row, row]: an array or, in a graph, a tensor
    weights: np.ndarray  # each row's precision
    residual: np.ndarray  # its working response, less the predictor
    spare: np.ndarray
    scratch: np.ndarray  # [3, row]
    size: int  # rows before padding
    duplicates: np.ndarray = np.empty(0)  # each row's duplicate record's value, or NaN
    thorough: bool = False  # whether an update should also make its slower moves

    def only(self, rows: np.ndarray) -> "Design":
        """The design of some increasing `rows` (int32). This one is overwritten."""
        _gather(self.matrix, NOTHING_BORROWED, np.arange(len(self.matrix)), rows, self.matrix)
        end = _padded(len(rows))
        work = self.weights[:end], self.residual[:end], self.spare[:end], self.scratch
        return Design(self.matrix, *work, len(rows), thorough=self.thorough)


class Workspace:
    """Reusable memory, aligned for vector loads."""

    def __init__(self) -> None:
        self._buffer = np.empty(0, np.float32)
        self._designs: dict[tuple[int, int], Design] = {}

    def design(
        self,
        features: np.ndarray,
        borrowed: np.ndarray,
        layout: tuple[np.ndarray, np.ndarray],
        rows: np.ndarray,
        edit: Callable[[np.ndarray], None] | None = None,
    ) -> Design:
        """The design with these sources and pairs at `rows` (int32). It is valid until the next call.

        `edit` may write into ``matrix[design row, row]`` before the products are formed.
        """
        sources, pairs = layout
        design = self._designs.get((len(sources), len(rows))) or self._empty(len(sources), len(rows))
        _gather(features, borrowed, sources, rows, design.matrix)
        if edit:
            edit(design.matrix[:, : len(rows)])
        if len(pairs):
            _multiply(sources, pairs, PRODUCT_LIMIT, design.matrix)
        return design

    def _empty(self, height: int, size: int) -> Design:
        needed = (height + _WORK_ROWS) * _padded(size)
        if needed > len(self._buffer) or len(self._designs) > 5000:
            raw = np.zeros(max(needed, len(self._buffer)) + 16, np.float32)
            self._buffer, self._designs = raw[-raw.ctypes.data % 64 // 4 :], {}
        rows = self._buffer[:needed].reshape(height + _WORK_ROWS, _padded(size))
        weights, residual, spare = rows[height : height + 3]
        self._designs[height, size] = Design(rows[:height], weights, residual, spare, rows[-3:], size)
        return self._designs[height, size]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workspace, ()


def _padded(size: int) -> int:
    return -(-size // _PADDING) * _PADDING


@vector_kernel
def _gather(
    features: np.ndarray, borrowed: np.ndarray, sources: np.ndarray, rows: np.ndarray, matrix: np.ndarray
) -> None:
    lent = 0
    for a in range(len(sources)):
        out = matrix[a]
        if sources[a] >= 0 or sources[a] == BORROWED:
            source = features[sources[a]] if sources[a] >= 0 else borrowed[lent]
            lent += sources[a] == BORROWED
            for i in range(len(rows)):
                out[i] = source[np.uint32(rows[i])]
        for i in range(len(rows), len(out)):
            out[i] = 0.0


@vector_kernel
def _multiply(sources: np.ndarray, pairs: np.ndarray, limit: np.float32, matrix: np.ndarray) -> None:
    product = 0
    for a in range(len(sources)):
        if sources[a] == PRODUCT:
            x, y, out = matrix[pairs[product, 0]], matrix[pairs[product, 1]], matrix[a]
            product += 1
            for i in range(len(out)):
                out[i] = min(max(x[i], -limit), limit) * min(max(y[i], -limit), limit)


@inner_kernel
def segment(x: float, knots: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """The value and slope of the broken line through the points, continued straight at both ends."""
    k = 0
    for inner in range(1, len(knots) - 1):
        k += x > knots[inner]
    slope = (values[k + 1] - values[k]) / (knots[k + 1] - knots[k])
    return values[k] + (x - knots[k]) * slope, slope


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
            features[first + 1, rows[i]] = segment(min(max(x, knots[0]), knots[-1]), knots, values)[0]


@kernel
def write_levels(
    features: np.ndarray, first: int, rows: np.ndarray, coded: np.ndarray, coding: np.ndarray
) -> None:
    """A level's features: its row of `coding`."""
    for f in range(coding.shape[1]):
        for i in range(len(rows)):
            features[first + f, rows[i]] = coding[int(coded[i]), f]
