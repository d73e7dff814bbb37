"""Information gain, mutual information and entropy weights, in NumPy. Codes are [column, row], -1 a gap."""

import numpy as np

Columns = slice | np.ndarray


def x_log_x(x: np.ndarray) -> np.ndarray:
    return x * np.log2(np.where(x > 0, x, 1))


def _indicators(codes: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """([level of any column, row] as 0 or 1; each column's first level)."""
    starts = np.cumsum(sizes) - sizes
    owner = np.repeat(np.arange(len(sizes)), sizes)
    level = (np.arange(len(owner)) - starts[owner]).astype(codes.dtype)
    return (codes[owner] == level[:, None]).astype(np.float32), starts


def shared_bits(codes: np.ndarray, sizes: np.ndarray, these: Columns, others: Columns) -> np.ndarray:
    """[one of these, one of the others]: their mutual information, times the rows that have both."""
    indicators, starts = _indicators(codes[these], sizes[these])
    references, firsts = _indicators(codes[others], sizes[others])
    joint = (indicators @ references.T).astype(float)  # whole numbers, so exact in single precision

    def down(x: np.ndarray) -> np.ndarray:
        return np.add.reduceat(x.T, starts, axis=1).T

    def across(x: np.ndarray) -> np.ndarray:
        return np.add.reduceat(x, firsts, axis=1)

    rows, columns = across(joint), down(joint)
    bits = down(across(x_log_x(joint)) - x_log_x(rows)) - across(x_log_x(columns)) + x_log_x(down(rows))
    return np.maximum(bits, 0.0)


def divergence(values: np.ndarray, negative: bool = False) -> float:
    """One minus the normalised entropy of a column's observed values, rescaled to run from 0 to 1."""
    if len(values) < 2 or values.min() == values.max():
        return 0.0
    z = values.max() - values if negative else values - values.min()
    return float(1 + x_log_x(z / z.sum()).sum() / np.log2(len(z)))
