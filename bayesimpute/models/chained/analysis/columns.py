"""The right side of a formula, computed from coded values."""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.formula.design import Design, floats_of
from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained.families.levels import nearest
from bayesimpute.numerics.compiler import kernel
from bayesimpute.table import Field, Table

Columns = dict[Hashable, np.ndarray]
_DIGITS = 12
_FAR = 1e3  # standard deviations; it also keeps single precision finite


class Reading(NamedTuple):
    """How a field's coded values become the numbers, or codes, that the formula reads."""

    levels: np.ndarray | None = None
    scale: float = 1.0  # coded * scale + center counts in steps of 1 / per_unit
    center: float = 0.0
    per_unit: float = 1.0
    origin: float = 0.0  # of a date, in days
    reach: tuple[float, float] | None = None  # coded; the formula refuses values beyond it
    allowed: np.ndarray | None = None  # coded; the formula takes these values only

    def __call__(self, coded: np.ndarray) -> np.ndarray:
        if self.levels is not None:
            return self.levels[coded.astype(np.intp)]
        if self.allowed is not None:
            coded = self.allowed[nearest(self.allowed, coded)]
        elif self.reach is not None:
            coded = np.clip(coded, *self.reach)
        # Rounding gives back the very number that was coded, which a comparison such as x > 0 needs.
        numbers = np.rint(coded * self.scale + self.center) / self.per_unit
        return numbers + self.origin if self.origin else numbers


class FormulaColumns:
    """A formula's terms and offset, made uncorrelated and of unit size so that one wide prior suits all.

    `cells` is any fill of the table. It fixes the knots and the scaling, which change no fitted value.
    """

    def __init__(self, table: Table, formula: Formula, family: str | None, cells: np.ndarray) -> None:
        frame = table.complete(cells)
        self.design = design = Design(replace(formula, group=()), frame, family)
        if len(design.names) >= len(frame):
            raise ValueError(
                f"The analysis has {len(design.names)} coefficients for {len(frame)} rows. Use fewer terms."
            )
        arrays = design.encode(frame)
        self.fields = {name: table.names.index(name) for name in arrays if name in table.names}
        self.constants = {name: values[0] for name, values in arrays.items() if name not in self.fields}
        self.readings = {name: _reading(table.fields[j], design) for name, j in self.fields.items()}
        self.example = {name: values[:1] for name, values in arrays.items()}
        self._whiten(self._raw(arrays), table, formula)
        self._find_domains(table, cells)

    def write(self, arrays: Columns, out: np.ndarray) -> np.ndarray:
        """Put the terms in ``out[term, row]``. Returns 0 for each row, or -inf outside their domain."""
        scores = np.zeros(out.shape[1])
        with np.errstate(invalid="ignore"):
            _store_terms(self._back @ self._raw(arrays), self._shift, out, scores)
        return scores

    def allowed(self, j: int) -> np.ndarray | None:
        """The only coded values of field j that the formula takes, if it takes only some."""
        return next((self.readings[name].allowed for name, k in self.fields.items() if k == j), None)

    def _raw(self, arrays: Columns) -> np.ndarray:
        raw = self.design.matrix(arrays).T
        return np.vstack([raw, self.design.offset(arrays)]) if self.design.formula.offsets else raw

    def _whiten(self, raw: np.ndarray, table: Table, formula: Formula) -> None:
        labels = [*self.design.names, "the offset"]
        usable = np.isfinite(raw).all(axis=0)
        for label, values in zip(labels, raw, strict=False):
            observed = np.ones(len(values), bool)
            for name in formula.predictor_columns if not usable.all() else ():
                observed &= ~table.gaps_of(name)
            if bad := np.count_nonzero(~np.isfinite(values) & observed):
                raise ValueError(f"In the analysis, {label} is not finite in {bad} rows. Change the formula.")
        raw = raw[:, usable]
        mean, spread = raw.mean(axis=1), raw.std(axis=1)
        kept = np.flatnonzero(spread > 1e-14 * np.abs(mean))
        scaled = (raw[kept] - mean[kept, None]) / spread[kept, None]
        root = np.linalg.cholesky(scaled @ scaled.T / raw.shape[1] + 1e-11 * np.eye(len(kept)))
        self._back = np.zeros((len(kept), len(raw)))
        self._back[:, kept] = np.linalg.inv(root) / spread[kept]
        self._shift, self.count = self._back @ mean, len(kept)

    def _find_domains(self, table: Table, cells: np.ndarray) -> None:
        """`cut` refuses a number beyond its breaks, and `C` one that it has not seen."""
        for name in self.design.formula.predictor_columns:
            if name not in self.fields or self.readings[name].levels is not None:
                continue
            values = table.values[self.fields[name]]
            seen = np.union1d(values[~np.isnan(values)], cells[table.span(self.fields[name])])
            if len(seen) < 2:
                continue
            between = (seen[1:] + seen[:-1])[:200] / 2
            if self._takes(name, np.array([-_FAR, _FAR, *between])):
                continue
            if not self._takes(name, np.append(between, seen[-1] + 1e-3 * (seen[-1] - seen[-2]))):
                inside = self._takes(name, between) and not table.fields[self.fields[name]].whole
                if not inside:
                    self.readings[name] = self.readings[name]._replace(allowed=seen)
                    continue
            reach = (self._edge(name, seen[0], -_FAR), self._edge(name, seen[-1], _FAR))
            self.readings[name] = self.readings[name]._replace(reach=reach)

    def _edge(self, name: Hashable, taken: float, refused: float) -> float:
        for _ in range(30):
            middle = (taken + refused) / 2
            taken, refused = (middle, refused) if self._takes(name, np.array([middle])) else (taken, middle)
        return taken

    def _takes(self, name: Hashable, coded: np.ndarray) -> bool:
        arrays = {other: values.repeat(len(coded)) for other, values in self.example.items()}
        try:
            self._raw(arrays | {name: self.readings[name](coded)})
        except ValueError:
            return False
        return True


class Rows:
    """Some rows of one table, with what the formula reads of them."""

    def __init__(self, terms: FormulaColumns, table: Table, rows: np.ndarray) -> None:
        self._known = {name: np.full(len(rows), value) for name, value in terms.constants.items()}
        self._gaps = []
        self.outcomes: np.ndarray | None = None  # kept here by the analysis
        for name, j in terms.fields.items():
            coded, reading = table.values[j, rows], terms.readings[name]
            self._known[name] = reading(np.nan_to_num(coded))
            if len(at := np.flatnonzero(np.isnan(coded))):
                cells = table.starts[j] + np.searchsorted(table.gap_rows[j], rows[at])
                self._gaps.append((name, reading, at, cells))
        self.incomplete = {name for name, *_ in self._gaps}

    def columns(self, cells: np.ndarray) -> Columns:
        """The formula's columns under this fill."""
        arrays = dict(self._known)
        for name, reading, at, own in self._gaps:
            arrays[name] = values = arrays[name].copy()
            values[at] = reading(cells[own])
        return arrays


def _reading(field: Field, design: Design) -> Reading:
    if field.levels is not None:
        frame = pd.DataFrame({field.name: pd.Series(field.levels, dtype=field.levels.dtype)})
        return Reading(design.encode(frame, [field.name])[field.name])
    size = max(abs(field.center), field.scale)
    steps = 1.0 if field.whole else 10.0 ** (_DIGITS + 1 - np.ceil(np.log10(size)))
    reading = Reading(None, field.scale * steps, field.center * steps, steps)
    if field.units.family == "number":
        return reading
    far = np.ceil(size)
    start, end = floats_of(pd.Series(field.units.restore(np.array([0.0, far]))))
    return reading._replace(per_unit=steps * far / (end - start), origin=start)


@kernel
def _store_terms(terms: np.ndarray, shift: np.ndarray, out: np.ndarray, scores: np.ndarray) -> None:
    """Copy ``terms - shift`` to `out`. A row outside the formula's domain gets zeros, and scores -inf."""
    for t in range(len(terms)):
        for i in range(len(scores)):
            value = terms[t, i] - shift[t]
            if not math.isfinite(value):
                value, scores[i] = 0.0, -np.inf
            out[t, i] = min(max(value, -_FAR), _FAR)
