"""A table as naive Bayes and the mixture see it: normal numbers, and factors with levels.

A normal distribution cannot describe ties. So a numeric column with a point mass becomes a factor
(at that value, or not) plus a number for the rest, and one with only a few values becomes a factor.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesimpute.models.latent_class.cells import Places
from bayesimpute.models.latent_class.rows import GAP, SEEN, UNDER_MASS, Expected, Rows
from bayesimpute.table import Field, Table
from bayesimpute.table.notes import Note

FEW_VALUES = 4
END_MASS_SHARE, INNER_MASS_SHARE, MASS_COUNT, MASS_RATIO = 0.03, 0.3, 5, 3.0
VARIANCE_FLOOR = 1e-4


def find_masses(table: Table) -> dict[int, np.ndarray]:
    """The coded point masses of each field that has any. A last NaN stands for all its other values."""
    masses = {}
    for j, field in enumerate(table.fields):
        if field.levelled:
            continue
        values, counts = np.unique(table.values[j][~np.isnan(table.values[j])], return_counts=True)
        if len(values) <= FEW_VALUES and counts.min() >= MASS_COUNT and field.spec.kind != "continuous":
            masses[j] = values
            continue
        # A point mass stands far above the three values on either side. Inside the range it must also be
        # large: heaps at round numbers stay numbers, or the column would lose its linear relations.
        shares = np.full(len(values), INNER_MASS_SHARE)
        shares[[0, -1]] = END_MASS_SHARE
        is_mass = counts >= np.maximum(MASS_COUNT, shares * counts.sum())
        for at in np.flatnonzero(is_mass):
            neighbours = [*counts[max(at - 3, 0) : at], *counts[at + 1 : at + 4]]
            is_mass[at] = counts[at] >= MASS_RATIO * (max(neighbours, default=0) + 1)
        if is_mass.any() and np.count_nonzero(~is_mass) > FEW_VALUES:
            masses[j] = np.append(values[is_mass], np.nan)
    return masses


@dataclass(frozen=True, eq=False)
class RowCoding:
    """Which fields are numbers and which are factors. The `target` of naive Bayes is neither."""

    table: Table
    masses: dict[int, np.ndarray]
    target: int | None = None

    @cached_property
    def numbers(self) -> list[int]:
        numeric = (j for j, field in enumerate(self.table.fields) if not field.levelled)
        return [j for j in numeric if j not in self.masses or np.isnan(self.masses[j][-1])]

    @cached_property
    def factors(self) -> list[int]:
        fields = enumerate(self.table.fields)
        return [j for j, field in fields if (field.levelled or j in self.masses) and j != self.target]

    @cached_property
    def edges(self) -> np.ndarray:
        widths = [self.table.fields[j].n_levels or len(self.masses[j]) for j in self.factors]
        return np.cumsum([0, *widths])

    @cached_property
    def known(self) -> np.ndarray:
        """Each row's observed class, or -1."""
        if self.target is None:
            return np.full(self.table.n_rows, -1)
        return np.nan_to_num(self.table.values[self.target], nan=-1).astype(np.intp)

    @property
    def floors(self) -> np.ndarray:
        """The least variance that the classes may share: for whole numbers, that of rounding."""
        fields = [self.table.fields[j] for j in self.numbers]
        return np.array([max(VARIANCE_FLOOR, f.whole / f.scale / f.scale / 12) for f in fields])

    def limits(self, j: int) -> tuple[float, float]:
        """Where number j's gaps may lie. A whole number that is off its masses must not round onto one."""
        field = self.table.fields[j]
        low, high = field.limits
        if field.whole and j in self.masses:
            at_low, at_high = np.isin(field.bounds, field.numbers(self.masses[j][:-1]))
            return low + at_low / field.scale, high - at_high / field.scale
        return low, high

    def codes(self, j: int) -> np.ndarray:
        """Factor j's level in each row, counted from 0; -1 at its gaps."""
        values = self.table.values[j]
        if j not in self.masses:
            return np.nan_to_num(values, nan=-1).astype(np.intp)
        distances = np.abs(values[:, None] - self.masses[j])
        if j in self.numbers:
            distances[:, -1] = np.nextafter(0, 1)
        return np.where(np.isnan(values), -1, distances.argmin(axis=1))

    def status(self, j: int) -> np.ndarray:
        values = self.table.values[j]
        status = np.where(np.isnan(values), GAP, SEEN)
        return np.where(np.isin(values, self.masses[j]), UNDER_MASS, status) if j in self.masses else status

    def rows(self) -> Rows:
        """The samplers' state, with valid placeholders in the gaps."""
        n, limits = self.table.n_rows, [self.limits(j) for j in self.numbers]
        low, high = (np.array([pair[end] for pair in limits], float) for end in (0, 1))
        numbers = np.nan_to_num(self.table.values[self.numbers].T.copy())
        status = np.reshape([self.status(j) for j in self.numbers], (-1, n)).T.astype(np.int8, order="C")
        codes = np.reshape([self.codes(j) for j in self.factors], (-1, n)).T.astype(np.intp, order="C")
        levels, labels = np.maximum(codes, 0) + self.edges[:-1], np.maximum(self.known, 0)
        masses = [self.masses.get(j, np.zeros(self.table.fields[j].n_levels)) for j in self.factors]
        unknown, known, flat = codes < 0, self.known.copy(), np.concatenate([[], *masses])
        # Rows with the same gaps side by side share work, and their branches are foreseen.
        visits = np.lexsort([known, *unknown.T, *status.T])
        return Rows(numbers, status, levels, unknown, labels, self.edges, low, high, flat, known, visits)

    def expected(self, rows: Rows) -> Expected:
        """Room for the expectations, with the shares laid out factor by factor."""
        widths = rows.unknown.T * np.diff(self.edges)[:, None]
        starts = (np.cumsum(widths).reshape(widths.shape) - widths).T.copy()
        target = self.target
        classes = (0, 0) if target is None else (self.table.n_rows, self.table.fields[target].n_levels)
        return Expected(np.zeros(rows.numbers.shape), np.zeros(widths.sum()), starts, np.zeros(classes))

    @cached_property
    def places(self) -> Places:
        """For reading the table's cells out of the rows."""
        numbers, factors = ({j: at for at, j in enumerate(group)} for group in (self.numbers, self.factors))
        gaps = {j: self.table.gap_rows[j] for j in self.table.incomplete}
        fields = [(len(gaps[j]), numbers.get(j, -1), factors.get(j, -1), j in self.masses) for j in gaps]
        rows = np.concatenate([[], *gaps.values()]).astype(np.intp)
        return Places(np.array(fields, np.intp).reshape(-1, 4), rows)

    def log_scales(self) -> np.ndarray:
        """For each row, what its log density loses in going from coded numbers to the data's units."""
        terms = (np.log(self.table.fields[j].scale) * (self.status(j) == SEEN) for j in self.numbers)
        return sum(terms, np.zeros(self.table.n_rows))

    def coords(self) -> dict[str, list[str]]:
        """Labels for the numbers, the factors and all their levels."""
        names = [str(name) for name in self.table.names]
        numbers, factors = ([names[j] for j in group] for group in (self.numbers, self.factors))
        levels = [f"{names[j]}={level}" for j in self.factors for level in self._level_names(j)]
        return {"number": numbers, "factor": factors, "level": levels}

    def notes(self) -> Iterator[Note]:
        start = "modelled with point masses"
        for j, values in self.masses.items():
            masses = ", ".join(_shown(self.table.fields[j], values[~np.isnan(values)]))
            only = "" if j in self.numbers else ", and no other value"
            yield Note(self.table.names[j], "point_masses", f"{start} at {masses}{only}", start)

    def _level_names(self, j: int) -> list[str]:
        field = self.table.fields[j]
        if field.levels is not None:
            return [str(level) for level in field.levels]
        return _shown(field, self.masses[j][~np.isnan(self.masses[j])]) + ["other"] * (j in self.numbers)


def _shown(field: Field, coded: np.ndarray) -> list[str]:
    if field.units.family != "number":
        return [str(value) for value in field.decode(coded)]
    numbers = field.numbers(coded)
    return [f"{value:.12g}" for value in np.where(np.abs(numbers) < 1e-12 * field.scale, 0, numbers)]
