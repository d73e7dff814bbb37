"""The terms of a sequence of regressions, each column on those before it. Arrays only: no PyMC here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from bayesimpute.table import Table
from bayesimpute.table.notes import Note

SLOPE, INTERCEPT, NOISE = "column_slope", "column_intercept", "column_noise"
_REMOTE = 6.0  # standard deviations beyond the observed range


class PriorScales(NamedTuple):
    """Scales, in standard deviations of the columns or in log-odds."""

    slope_scale: float = 1.0
    intercept_scale: float = 2.5
    noise_scale: float = 1.0
    noise_floor: float = 0.01


class Coding(NamedTuple):
    """Columns of numbers that stand for a field: ``matrix[level]``, or the coded number itself."""

    matrix: np.ndarray
    labels: list[str]


class Equation(NamedTuple):
    """Where one regression lies in the vectors of parameters."""

    field: int
    n_terms: int
    slopes: slice  # a [term, response] matrix, flattened
    intercepts: slice
    noise: int  # for a numeric field


class Layout(NamedTuple):
    """All the regressions as matrices over *slots*: one for a numeric field, else one for each level."""

    starts: np.ndarray  # the first slot of each field in order, and the end of the last
    limits: np.ndarray  # [field in order, (low, high)]
    numeric: np.ndarray  # [field in order]
    terms: np.ndarray  # [slot, term]
    responses: np.ndarray  # [slot, response]
    intercepts: np.ndarray  # [slot, intercept]
    slopes: np.ndarray  # [(term, response), slope]


@dataclass(frozen=True, eq=False)
class Regressions:
    """The fields in `order`. The first `given` of them are only conditioned on."""

    table: Table
    order: list[int]
    given: int = 0

    @cached_property
    def terms(self) -> dict[int, Coding]:
        """Each field as a predictor: centred indicators of the levels, or of the steps between them."""
        codings = {}
        for j in self.order:
            name, levels = self.table.names[j], self.table.fields[j].levels
            matrix, labels = self.intercepts[j]
            if levels is not None:
                if self.table.fields[j].kind == "ordinal":
                    matrix = np.tri(len(levels), len(levels) - 1, -1)
                    labels = [f"{name}>={level}" for level in levels[1:]]
                matrix = matrix - np.average(matrix, axis=0, weights=self._counts(j))
            codings[j] = Coding(matrix, labels)
        return codings

    @cached_property
    def intercepts(self) -> dict[int, Coding]:
        """Each field's intercepts: one for every level but the commonest."""
        codings = {}
        for j in self.order:
            name, levels = self.table.names[j], self.table.fields[j].levels
            if levels is None:
                codings[j] = Coding(np.ones((1, 1)), [str(name)])
            else:
                others = np.delete(np.arange(len(levels)), self._counts(j).argmax())
                codings[j] = Coding(np.eye(len(levels))[:, others], [f"{name}={levels[k]}" for k in others])
        return codings

    @cached_property
    def responses(self) -> dict[int, Coding]:
        """What the slopes act on. An ordinal field has one set, on the log-odds of each next level."""
        codings = dict(self.intercepts)
        for j in self.order:
            if self.table.fields[j].kind == "ordinal":
                steps = np.arange(self.table.fields[j].n_levels, dtype=float) - self._counts(j).argmax()
                codings[j] = Coding(steps[:, None], [str(self.table.names[j])])
        return codings

    @cached_property
    def equations(self) -> list[Equation]:
        equations = []
        n_terms = slope = intercept = noise = 0
        for place, j in enumerate(self.order):
            if place >= self.given:
                slopes = slice(slope, slope + n_terms * len(self.responses[j].labels))
                intercepts = slice(intercept, intercept + len(self.intercepts[j].labels))
                equations.append(Equation(j, n_terms, slopes, intercepts, noise))
                slope, intercept = slopes.stop, intercepts.stop
                noise += not self.table.fields[j].levelled
            n_terms += len(self.terms[j].labels)
        return equations

    def coordinates(self) -> dict[str, list[str]]:
        """The labels of each parameter's entries."""
        terms = [label for j in self.order for label in self.terms[j].labels]
        fields = [equation.field for equation in self.equations]
        return {
            SLOPE: [
                f"{response} ~ {term}"
                for equation in self.equations
                for term in terms[: equation.n_terms]
                for response in self.responses[equation.field].labels
            ],
            INTERCEPT: [label for j in fields for label in self.intercepts[j].labels],
            NOISE: [str(self.table.names[j]) for j in fields if not self.table.fields[j].levelled],
        }

    @cached_property
    def edges(self) -> np.ndarray:
        """[slope, (predicted field, predicting field)]."""
        owners = np.array([j for j in self.order for _ in self.terms[j].labels], int)
        pairs = [np.empty((0, 2), int)]
        for equation in self.equations:
            predictors = owners[: equation.n_terms].repeat(len(self.responses[equation.field].labels))
            pairs.append(np.column_stack([np.full_like(predictors, equation.field), predictors]))
        return np.concatenate(pairs)

    @cached_property
    def layout(self) -> Layout:
        """For a sequence in which nothing is `given`."""
        terms, responses, intercepts = (
            block_diag(np.empty((0, 0)), *(codings[j].matrix for j in self.order))
            for codings in (self.terms, self.responses, self.intercepts)
        )
        slopes, first = [np.empty((2, 0), int)], 0
        for equation in self.equations:
            count = len(self.responses[equation.field].labels)
            slopes.append(np.indices((equation.n_terms, count)).reshape(2, -1) + np.c_[[0, first]])
            first += count
        levels = np.array([self.table.fields[j].n_levels for j in self.order], int)
        starts, limits = np.cumsum([0, *np.maximum(levels, 1)]), [self.limits(j) for j in self.order]
        matrices = (terms, responses, intercepts, np.hstack(slopes))
        return Layout(starts, np.reshape(limits, (-1, 2)), levels == 0, *matrices)

    def limits(self, j: int) -> tuple[float, float]:
        """Where field j is truncated. A bound far from any draw, such as 0 for a year, only costs time."""
        low, high = self.table.fields[j].limits
        below, above = np.nanmin(self.table.values[j]) - low, high - np.nanmax(self.table.values[j])
        return (low if below < _REMOTE else -np.inf), (high if above < _REMOTE else np.inf)

    def notes(self) -> Iterator[Note]:
        for place, j in enumerate(self.order, 1):
            field = self.table.fields[j]
            yield Note(field.name, "visited", f"regression {place} of {len(self.order)} in the sequence")
            if self.limits(j) != field.limits:
                yield Note(field.name, "equation", "not truncated at a bound that lies far from its values")

    @cached_property
    def slope_scales(self) -> np.ndarray:
        """Relative prior scales. Predictors share the variance; indicators and log-odds each count double."""
        levelled = np.array([field.levelled for field in self.table.fields])
        predecessors = np.argsort(self.order)[self.edges[:, 0]]
        return 2.0 ** levelled[self.edges].sum(axis=1) / np.sqrt(predecessors)

    def _counts(self, j: int) -> np.ndarray:
        coded = self.table.values[j]
        return np.bincount(coded[~np.isnan(coded)].astype(int), minlength=self.table.fields[j].n_levels)


def dimension(parameter: str) -> str:
    return f"{parameter}_of"
