"""The predictors of some rows, and the memory in which an equation's design is laid out."""

import numpy as np

from bayesimpute.models.chained.kernels.design import gather
from bayesimpute.models.chained.neighbours import Borrowed
from bayesimpute.models.chained.recipes import Recipe
from bayesimpute.models.chained.regressions import WORK_ROWS, Block

_PADDING = 64  # rows; whole vectors leave the loops no slow remainder
_NOTHING = Borrowed(np.empty((0, 0), np.float32), np.empty(0))


class Inputs:
    """What equations read: the feature matrix, and what each field borrows from similar rows."""

    def __init__(self, features: np.ndarray, borrowed: dict[int, Borrowed]) -> None:
        self.features, self.borrowed, self._space = features, borrowed, _Workspace()

    def block(self, j: int, recipe: Recipe, rows: np.ndarray) -> Block:
        """Field j's design at `rows` (int32). It is valid until the next call."""
        block = self._space.block(len(recipe.sources), len(rows))
        lent = self.borrowed.get(j, _NOTHING).predictors
        gather(self.features, lent, recipe.sources, recipe.pairs, rows, block.design)
        return block


class _Workspace:
    """Reusable memory, aligned for vector loads."""

    def __init__(self) -> None:
        self._buffer = np.empty(0, np.float32)
        self._blocks: dict[tuple[int, int], Block] = {}

    def block(self, terms: int, size: int) -> Block:
        if (terms, size) not in self._blocks:
            length = -(-size // _PADDING) * _PADDING
            needed = (terms + WORK_ROWS) * length
            if needed > len(self._buffer) or len(self._blocks) > 5000:
                raw = np.zeros(max(needed, len(self._buffer)) + 16, np.float32)
                self._buffer, self._blocks = raw[-raw.ctypes.data % 64 // 4 :], {}
            rows = self._buffer[:needed].reshape(terms + WORK_ROWS, length)
            weights, residual, spare = rows[terms : terms + 3]
            self._blocks[terms, size] = Block(rows[:terms], weights, residual, spare, rows[terms + 3 :], size)
        return self._blocks[terms, size]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Workspace, ()
