"""The expressions of `Column` (derive, only_if, delta_if, bounds), and their values in a table's rows."""

import ast
from collections.abc import Hashable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayesimpute.formula.bases import LEARNERS
from bayesimpute.formula.expressions import FUNCTIONS, Coded, Expression, OutsideBreaks, mask, numbers
from bayesimpute.table.field import Field
from bayesimpute.table.units import Units, family

if TYPE_CHECKING:
    from bayesimpute.table.table import Table

# A rule holds row by row, so it cannot use what is learnt from a whole column.
ROW_FUNCTIONS = tuple(f for f in FUNCTIONS[: FUNCTIONS.index("cut") + 1] if f not in (*LEARNERS, "I"))
_DAY = pd.Timedelta(days=1)


class Rule:
    """One setting of one column, parsed."""

    def __init__(self, table: "Table", name: Hashable, setting: str, text: str | None = None) -> None:
        text, names = text or getattr(table.columns[name], setting), list(table.frame.columns)
        self.where = f"{setting}={text!r} of column {name!r}"
        try:
            node = ast.parse(mask(text, names).strip(), mode="eval").body
            self.expression = Expression(node, names, ROW_FUNCTIONS)
            _read_dates(node, table.frame)
        except (SyntaxError, RecursionError, MemoryError):
            raise ValueError(f"{self.where} is not an expression. To test equality, write ==.") from None
        except ValueError as error:
            raise ValueError(f"{self.where}: {error}") from None
        self.columns = self.expression.columns
        if not self.columns:
            raise ValueError(f"{self.where} names no column. Write it in terms of other columns.")
        self.fields = [table.names.index(column) for column in self.columns if column in table.names]
        self.compares = any(isinstance(part, ast.Compare | ast.BoolOp) for part in ast.walk(node))

    def slope(self, name: Hashable) -> float:
        """How much a linear expression rises with one of its columns."""
        values = {column: np.array([0.0, column == name]) for column in self.columns}
        return float(np.diff(self.expression.evaluate(values, {}))[0])


class Bound(NamedTuple):
    """One side of field j's `bounds`, written as an expression."""

    j: int
    side: int  # -1 for the lower, 1 for the upper
    rule: Rule


class Rules:
    """A table's rules, by field."""

    def __init__(self, table: "Table") -> None:
        self.derive, self.only_if, self.delta_if = (
            {j: Rule(table, f.name, setting) for j, f in enumerate(table.fields) if getattr(f.spec, setting)}
            for setting in ("derive", "only_if", "delta_if")
        )
        self.bounds = [
            Bound(j, side, Rule(table, field.name, "bounds", text))
            for j, field in enumerate(table.fields)
            for side, text in field.spec.bound_expressions.items()
        ]
        self.parents: dict[int, list[int]] = {}
        for j, rule in (*self.derive.items(), *self.only_if.items()):
            self.parents[j] = list(dict.fromkeys([*self.parents.get(j, ()), *rule.fields]))
        try:
            self.order = [j for j in TopologicalSorter(self.parents).static_order() if j in self.parents]
        except CycleError as error:
            circle = " -> ".join(repr(table.names[j]) for j in error.args[1])
            raise ValueError(f"derive and only_if go round in a circle: {circle}. Remove one.") from None

    def sources(self, rule: Rule) -> list[int]:
        """The fields that a rule reads, directly or through derived ones."""
        deeper = (k for j in rule.fields if j in self.derive for k in self.sources(self.derive[j]))
        return list(dict.fromkeys([*rule.fields, *deeper]))


class _Source(NamedTuple):
    """A column in an expression's terms: numbers, days, or positions in `levels`."""

    values: np.ndarray
    absent: np.ndarray
    levels: tuple[Any, ...] | None
    ordered: bool
    j: int | None
    slots: np.ndarray  # [row]: a gap's place in a vector of cells
    positions: np.ndarray  # [the field's level]: its place in `levels`


class Reader:
    """Evaluates rules on a fitted table, or on new rows coded like it, with the gaps read from `cells`.

    Observed values come from the frame and fills are decoded first, so a rule sees the very numbers that
    the completed table will hold. The coded values may be several copies of the frame, end to end.
    """

    def __init__(self, table: "Table", rules: Rules, fitted: "Table | None" = None) -> None:
        self.table, self.rules, self.fitted = table, rules, fitted or table
        self._sources: dict[Hashable, _Source] = {}

    def holds(self, rule: Rule, rows: np.ndarray, cells: np.ndarray, means: bool = False) -> np.ndarray:
        """A condition's truth in each of the rows."""
        truth = self._numbers(rule, self.evaluate(rule, rows, cells, means))
        if ((truth != 0) & (truth != 1)).any():
            raise ValueError(f"{rule.where} must be true or false in each row. Write a comparison.")
        return truth == 1

    def end(self, bound: Bound, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A bound's value in each of the rows; NaN where it is undefined, or reads a gap that stays one."""
        found, readable = np.full(len(rows), np.nan), self.readable(bound.rule)[rows]
        found[readable] = self._numbers(bound.rule, self.evaluate(bound.rule, rows[readable], cells))
        return np.where(np.isfinite(found), found, np.nan)

    def derived(self, j: int, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Field j's coded values as its `derive` and `only_if` give them; NaN where none is valid."""
        field = self.table.fields[j]
        if j not in self.rules.only_if:
            return self._computed(j, rows, cells)
        applies, coded = self.holds(self.rules.only_if[j], rows, cells), np.full(len(rows), field.otherwise)
        coded[applies] = self._computed(j, rows[applies], cells)
        return coded

    def _computed(self, j: int, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """A draw beyond the breaks of a `cut` is invalid; an observed value there is an error."""
        rule = self.rules.derive[j]
        try:
            return self.code(j, self.evaluate(rule, rows, cells))
        except OutsideBreaks as error:
            if self.known(rule)[rows[error.outside]].any():
                raise
            coded, inside = np.full(len(rows), np.nan), ~error.outside
        coded[inside] = self._computed(j, rows[inside], cells)
        return coded

    def code(self, j: int, value: Any, checked: bool = True) -> np.ndarray:
        """What field j's `derive` gave, coded; if `checked`, also rounded, and NaN if out of bounds."""
        field, rule = self.table.fields[j], self.rules.derive[j]
        if field.levels is not None:
            return _level_codes(field, value)
        start, step = in_days(field.units)
        found = (self._numbers(rule, value) - start) / step
        if not checked:
            return (found - field.center) / field.scale
        found = np.rint(found) if field.whole else found
        valid = np.isfinite(found) & (found >= field.bounds[0]) & (found <= field.bounds[1])
        return np.where(valid, (found - field.center) / field.scale, np.nan)

    def evaluate(self, rule: Rule, rows: np.ndarray, cells: np.ndarray, means: bool = False) -> Any:
        """A rule's value. With `means`, cells are posterior means, which need not be whole or a level."""
        if not len(rows):
            return np.empty(0)
        values = {name: self._column(rule, name, rows, cells, means) for name in rule.columns}
        try:
            with np.errstate(all="ignore"):
                return rule.expression.evaluate(values, {})
        except ValueError as error:
            error.args = (f"{rule.where}: {error}",)
            raise

    def known(self, rule: Rule) -> np.ndarray:
        """In which rows a rule's value follows from observed cells alone."""
        known = np.ones(self.table.n_rows, bool)
        for source in (self._source(rule, name) for name in rule.columns):
            found = ~source.absent
            if source.j in self.rules.derive:
                parts = [
                    rules[source.j] for rules in (self.rules.derive, self.rules.only_if) if source.j in rules
                ]
                found |= np.all([self.known(part) for part in parts], axis=0)
            known &= found
        return known

    def readable(self, rule: Rule) -> np.ndarray:
        """In which rows a rule meets no gap that stays unfilled."""
        sources = [self._source(rule, name) for name in rule.columns]
        return ~np.any([source.absent & (source.j is None) for source in sources], axis=0)

    def label(self, row: int) -> Any:
        """A row's index label, for a message."""
        return self.table.frame.index[[row % len(self.table.frame)]].tolist()[0]

    def _numbers(self, rule: Rule, value: Any) -> np.ndarray:
        try:
            return numbers(value)
        except ValueError:
            raise ValueError(
                f"{rule.where} gives labels where numbers are needed. To derive labels, give the column a "
                "categorical dtype that lists them; for a condition, write a comparison."
            ) from None

    def _column(self, rule: Rule, name: Hashable, rows: np.ndarray, cells: np.ndarray, means: bool) -> Any:
        source = self._source(rule, name)
        values, absent = source.values[rows], source.absent[rows]
        if absent.any():
            gaps = rows[absent]
            if source.j is None:
                raise ValueError(
                    f"{rule.where} needs {name!r} in row {self.label(gaps[0])!r}, where it is missing and is "
                    "not imputed. Fill it in, or have it modelled with bi.Column(kind=...)."
                )
            field, coded = self.table.fields[source.j], cells[source.slots[gaps]]
            if source.j in self.rules.derive and not means:
                coded = np.nan_to_num(self.derived(source.j, gaps, cells))  # its own step reports a failure
            smooth = means and not rule.compares and self.table.frame.dtypes.iloc[field.position].kind == "f"
            if smooth and field.averaged:
                low, high = np.asarray(field.levels, float)
                values = np.array(source.levels, float)[values]
                values[absent] = low + (high - low) * coded
                return values
            if field.levelled:
                values[absent] = source.positions[np.rint(coded).astype(np.intp)]
            else:
                start, step = in_days(field.units)
                values[absent] = start + step * field.numbers(coded, rounded=not smooth)
        return values if source.levels is None else Coded(values, source.levels, source.ordered)

    def _source(self, rule: Rule, name: Hashable) -> _Source:
        if name not in self._sources:
            if name not in self.table.frame.columns:
                raise ValueError(f"The new rows lack {name!r}, which {rule.where} reads. Add that column.")
            self._sources[name] = _read_source(self.table, self.fitted, name)
        return self._sources[name]


def derived_scales(table: "Table") -> tuple[Field, ...]:
    """The fields, with each seldom observed derived number centred and scaled by its computed values."""
    rules, fields = Rules(table), list(table.fields)
    reader = Reader(table, rules)
    for j in rules.order:
        field = fields[j]
        if j in rules.derive and not field.levelled and field.units.family == "number":
            rows = np.flatnonzero(reader.known(rules.derive[j]))
            if len(rows) > 2 * (table.n_rows - len(table.gap_rows[j])):
                rows = rows[reader.readable(rules.only_if[j])[rows]] if j in rules.only_if else rows
                found = reader.derived(j, rows, np.zeros(table.n_cells)) * field.scale + field.center
                if len(found := found[np.isfinite(found)]):
                    fields[j] = replace(
                        field, center=float(np.median(found)), scale=float(found.std()) or 1.0
                    )
    return tuple(fields)


def _read_source(table: "Table", fitted: "Table", name: Hashable) -> _Source:
    series, absent = table.frame[name], table.gaps_of(name)
    j = table.names.index(name) if name in table.names else None
    reference = fitted.frame[name][~fitted.gaps_of(name)]
    values: np.ndarray
    field, levels, ordered, positions = None if j is None else table.fields[j], None, False, np.empty(0, int)
    if name not in table.carried and field is None:  # a constant, whose gaps have one fill
        series = series.astype(object).mask(absent, reference.iloc[0])
        absent = np.zeros(len(series), bool)
    if field.levelled if field else family(reference) == "label":
        categorical = isinstance(reference.dtype, pd.CategoricalDtype)
        ordered = bool(categorical and reference.cat.ordered)
        own = field.levels.tolist() if field and field.levels is not None else reference.unique().tolist()
        local, seen = pd.factorize(series[~absent])
        levels = tuple(
            dict.fromkeys([*(reference.cat.categories.tolist() if categorical else ()), *own, *seen.tolist()])
        )
        place = {level: k for k, level in enumerate(levels)}
        positions = np.array([place[level] for level in own], np.intp)
        values = np.zeros(len(series), np.intp)
        values[~absent] = np.array([place[level] for level in seen.tolist()], np.intp)[local]
    else:
        units = field.units if field else Units.of(reference)
        (start, step), values = in_days(units), np.zeros(len(series))
        if not absent.all():
            values[~absent] = start + step * units.measure(series[~absent])
    copies = table.n_rows // len(series)
    values, absent = np.tile(values, copies), np.tile(absent, copies)
    slots = np.empty(0, int) if j is None else np.cumsum(absent) - 1 + table.starts[j]
    return _Source(values, absent, levels, ordered, j, slots, positions)


def in_days(units: Units) -> tuple[float, float]:
    """Expressions see dates as days since 1970, and durations as days: the ticks' start and length."""
    if units.tick is None:
        return (float(units.origin.ordinal), 1.0) if units.family == "period" else (0.0, 1.0)
    return (units.origin.timestamp() / 86400 if units.family == "instant" else 0.0), units.tick / _DAY


def _read_dates(node: ast.expr, frame: pd.DataFrame) -> None:
    """Turn text that is compared with a date column into days."""
    for comparison in (part for part in ast.walk(node) if isinstance(part, ast.Compare)):
        sides = [comparison.left, *comparison.comparators]
        for side in (side for side in sides if isinstance(side, ast.Name)):
            column = frame.iloc[:, int(side.id.strip("_c"))]
            if is_numeric_dtype(column) or family(column.dropna()) != "instant":
                continue
            units = Units.of(column.dropna())
            start, step = in_days(units)
            for text in sides:
                if isinstance(text, ast.Constant) and isinstance(text.value, str):
                    text.value = start + step * float(units.measure(pd.Series([text.value]))[0])


def _level_codes(field: Field, value: Any) -> np.ndarray:
    assert field.levels is not None
    lookup = {level: code for code, level in enumerate(field.levels)}
    if isinstance(value, Coded):
        intervals = value.ordered and not any(level in lookup for level in value.levels)
        if intervals and field.kind != "nominal" and len(value.levels) == field.n_levels:
            return value.codes.astype(float)  # `cut`, matched in order
        distinct, which = list(value.levels), value.codes
    else:
        found, which = np.unique(value, return_inverse=True)
        distinct = found.tolist()
    return np.array([lookup.get(level, np.nan) for level in distinct], float)[which]
