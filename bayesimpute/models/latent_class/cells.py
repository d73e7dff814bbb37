"""Read a table's cells, and their expectations, out of the rows of naive Bayes or the mixture."""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.latent_class.rows import Expected, Rows
from bayesimpute.numerics.compiler import inner_kernel, unsigned


class Places(NamedTuple):
    """Where each incomplete field lies. A field that is neither number nor factor is the class."""

    fields: np.ndarray  # [incomplete field, (its cells, its number or -1, its factor or -1, has masses)]
    rows: np.ndarray  # [cell]


@inner_kernel
def read_cells(places: Places, rows: Rows, expected: Expected, cells: np.ndarray, means: np.ndarray) -> None:
    """`means` has a place for a numeric cell, and one for each level of any other."""
    start = slot = 0
    for field in places.fields:
        count, a, f, massed = field[0], field[1], field[2], field[3]
        gaps, found, start = places.rows[start : start + count], cells[start:], start + count
        if f < 0:
            for c, i in enumerate(gaps):
                found[c] = rows.labels[i] if a < 0 else rows.numbers[i, a]
                for k in range(expected.classes.shape[1] if a < 0 else 1):
                    means[slot] = expected.classes[i, k] if a < 0 else expected.numbers[i, a]
                    slot += 1
            continue
        first, width = rows.edges[f], rows.edges[f + 1] - rows.edges[f]
        shares, out = expected.shares[expected.starts[gaps[0], f] :], means[slot:]
        slot += count if massed else count * width
        if not massed:
            for c, i in enumerate(gaps):
                found[c] = rows.levels[unsigned(i), unsigned(f)] - first
            for share in range(count * width):
                out[share] = shares[share]
            continue
        for c, i in enumerate(gaps):
            out[c] = 0.0
            for code in range(width):
                mass = rows.masses[first + code]
                value = rows.numbers[i, a] if np.isnan(mass) else mass
                out[c] += shares[c * width + code] * value
                if first + code == rows.levels[i, f]:
                    found[c] = value
