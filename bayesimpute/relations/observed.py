"""What the searches know of a table's observed cells."""

from functools import cached_property

import numpy as np

from bayesimpute.relations.quantities import quantities
from bayesimpute.table import Table

# Minus the log of the chance that unrelated columns would look as they do. Real columns are related, which
# makes an accident far likelier, so this is well beyond what the number of comparisons alone would ask.
EVIDENCE = 35.0
FEW_VALUES = 12  # a column with no more than this many is not taken to be rounded
_SAMPLED = 20_000
_FINEST = 500  # how many times the rounding step may go into the least distance between two values


class Observed:
    """The quantities of some fields, with NaN at the gaps.

    Attributes
    ----------
    values : dict
        By field, in every row.
    sample : dict
        The same in some rows, the most complete first. Searches run on these, and are verified on all.
    distinct : dict
        Each field's sorted values in the sample.
    """

    def __init__(self, table: Table, fields: list[int]) -> None:
        self.table, self.fields = table, fields
        self.values = {j: quantities(table.fields[j], table.values[j]) for j in fields}
        rows = np.random.default_rng(0).permutation(table.n_rows)[:_SAMPLED]
        rows = rows[np.argsort(sum(np.isnan(self.values[j][rows]) for j in fields), kind="stable")]
        self.sample = {j: values[rows] for j, values in self.values.items()}
        self.distinct = {j: np.unique(x[~np.isnan(x)]) for j, x in self.sample.items()}
        self._steps: dict[int, float] = {}

    @cached_property
    def measured(self) -> list[int]:
        """The fields that arithmetic can be done on. Two labels count as 0 and 1."""
        return [j for j in self.fields if self.table.fields[j].n_levels <= 2 and len(self.distinct[j]) > 1]

    @cached_property
    def binary(self) -> list[int]:
        return [j for j in self.measured if self.table.fields[j].levelled]

    def complete(self, fields: tuple[int, ...]) -> np.ndarray:
        """[field, row], in the rows where all of these are observed."""
        values = np.array([self.values[j] for j in fields])
        return values[:, ~np.isnan(values).any(axis=0)]

    def spread(self, j: int) -> float:
        """A typical distance between field j's distinct values."""
        distinct = self.distinct[j]
        return float(distinct[-1 - len(distinct) // 4] - distinct[len(distinct) // 4])

    def step(self, j: int) -> float:
        """The spacing of the grid that field j is rounded to, whatever its units; 0 if there is none."""
        if j not in self._steps:
            self._steps[j] = _grid(self.distinct[j]) if len(self.distinct[j]) > FEW_VALUES else 0.0
        return self._steps[j]


def information(values: np.ndarray) -> float:
    """Minus the log of the chance of guessing all the values from their frequencies."""
    counts = np.unique(values, return_counts=True)[1]
    return float(-counts @ np.log(counts / len(values)))


def _grid(distinct: np.ndarray) -> float:
    distances = np.diff(distinct)
    distances = np.sort(distances[distances > 1e-9 * (distinct[-1] - distinct[0])])
    distances = distances[: max(len(distances) * 3 // 4, 1)][:: 1 + len(distances) // 100]
    multiples = np.arange(1, _FINEST + 1)[:, None] * distances / distances[0]
    fits = (np.abs(multiples - np.rint(multiples)) < 0.05).all(axis=1)
    return float(distances[0] / (fits.argmax() + 1)) if fits.any() else 0.0
