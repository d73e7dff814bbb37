"""A formula bound to a table's levels and knots, which turns any completed copy into the same matrix."""

import ast
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.formula.bases import Basis
from bayesimpute.formula.codings import codings, require_small
from bayesimpute.formula.expressions import Coded, Expression, coded, numbers
from bayesimpute.formula.parsing import Formula, Term, family_name

Arrays = Mapping[Hashable, np.ndarray]
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta")


def levels_of(column: pd.Series) -> tuple[Any, ...] | None:
    """A categorical column's levels, declared or else sorted; None for numbers and times."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return tuple(column.dtype.categories.tolist())
    if column.dtype.kind in "iufmM" or pd.api.types.infer_dtype(column) in _NUMERIC + _TIMES:
        return None
    return tuple(pd.Categorical(column.dropna().unique().tolist()).categories.tolist())


def floats_of(column: pd.Series) -> np.ndarray:
    """A numeric column as floats. Durations are in days, and dates in days since 1970."""
    kind = "" if column.dtype.kind in "iufb" else pd.api.types.infer_dtype(column)
    if column.dtype.kind == "m" or kind.startswith("timedelta"):
        column = column.astype("timedelta64[us]") / pd.Timedelta(days=1)
    elif column.dtype.kind == "M" or kind in _TIMES:
        moments = pd.to_datetime(column.astype(object), utc=True)
        column = (moments - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    return column.to_numpy(float, na_value=np.nan)


def codes_of(column: pd.Series, levels: Sequence[Any]) -> np.ndarray:
    """Positions in `levels`, with -1 for a gap."""
    codes, seen = column.array.factorize()
    known = {level: i for i, level in enumerate(levels)}
    try:
        return np.array([*(known[level] for level in seen.tolist()), -1])[codes]
    except KeyError as error:
        raise ValueError(_new_level(str(column.name), error.args[0])) from None


def _new_level(label: str, level: Any) -> str:
    return (
        f"{label} has the level {level!r}, which the first table lacks, so it has no coefficient to pool. "
        "Merge rare levels, or treat the column as a number."
    )


class Response(NamedTuple):
    """The outcome, and what else a likelihood needs beside the model matrix."""

    y: np.ndarray  # numbers, level codes, or the event indicator
    offset: np.ndarray
    time: np.ndarray | None = None
    entry: np.ndarray | None = None
    cluster: np.ndarray | None = None  # codes of strata or of groups


class _Block(NamedTuple):
    """Adjacent columns of the matrix: a product of factors, each with or without its reference level."""

    term: Term
    factors: tuple[tuple[Expression, bool], ...]
    span: slice


class Design:
    """A formula with its family, levels and knots fixed from one table.

    Parameters
    ----------
    formula : str or Formula
    table : DataFrame
        Its rows that are complete in the formula's columns set the levels, centres and knots.
    family : str, optional
        By default chosen from the outcome.
    levels : mapping, optional
        For some columns, the levels that codes given to `matrix` and `response` will count in.

    Attributes
    ----------
    formula : Formula
    family : str
        "linear", "logistic", "firth", "poisson", "multinomial", "ordinal" or "cox".
    names : list of str
        The columns of the matrix.
    levels : dict
        The levels of each categorical column of the table.
    outcome_levels : tuple
        For a categorical outcome or an event, the levels that `Response.y` counts in.
    notes : list of str

    Examples
    --------
    >>> design = Design("y ~ x * sex", table)
    >>> arrays = design.encode(table.dropna())  # floats, and codes for categories
    >>> design.matrix(arrays), design.response(arrays).y
    """

    def __init__(
        self,
        formula: str | Formula,
        table: pd.DataFrame,
        family: object = None,
        levels: Mapping[Hashable, Sequence[Any]] | None = None,
    ) -> None:
        self.formula = Formula.parse(formula, table.columns) if isinstance(formula, str) else formula
        self.notes: list[str] = []
        self.levels: dict[Hashable, tuple[Any, ...]] = {}
        self._ordered: dict[Hashable, bool] = {}
        self._learnt: dict[ast.AST, Basis] = {}
        self._factor_levels: dict[Expression, tuple[Any, ...]] = {}
        for name in self.formula.columns:
            column = table[name]
            if isinstance(column, pd.DataFrame):
                raise ValueError(f"Several columns are named {name!r}. Rename them.")
            found = tuple(levels[name]) if levels and name in levels else levels_of(column)
            if found is not None:
                self.levels[name] = found
                self._ordered[name] = bool(getattr(column.dtype, "ordered", False))
            elif column.dtype.kind in "mM":
                self.notes.append(f"{name} is counted in days.")
        arrays, _ = self.complete_rows(self.encode(table))
        with np.errstate(all="ignore"):
            values = self._values(arrays)
            self._choose_family(values, family)
            self._lay_out(values)
        self.response(arrays)  # offsets and times learn their centres from this table too

    def encode(self, table: pd.DataFrame, columns: Iterable[Hashable] | None = None) -> dict[Hashable, Any]:
        """The formula's columns as floats (NaN for a gap), or as positions in `levels` (-1 for a gap)."""
        arrays = {}
        for name in self.formula.columns if columns is None else columns:
            if name not in table.columns:
                raise ValueError(f"The formula reads the column {name!r}, which this table lacks. Add it.")
            column = table[name]
            arrays[name] = codes_of(column, self.levels[name]) if name in self.levels else floats_of(column)
        return arrays

    def complete_rows(self, arrays: Arrays) -> tuple[Arrays, list[Hashable]]:
        """The rows of encoded columns that have no gap, and the columns that have gaps."""
        gaps = {name: a < 0 if name in self.levels else np.isnan(a) for name, a in arrays.items()}
        gappy = [name for name, gap in gaps.items() if gap.any()]
        keep = ~np.any([gaps[name] for name in gappy or gaps], axis=0)
        if not keep.any():
            raise ValueError(f"No row is complete in {gappy}. Take the emptiest column out of the formula.")
        return ({name: a[keep] for name, a in arrays.items()} if gappy else arrays), gappy

    def span(self, term: Term) -> slice:
        """Where a term's columns lie in the matrix."""
        spans = [block.span for block in self._blocks if block.term is term]
        return slice(spans[0].start, spans[-1].stop) if spans else slice(0, 0)

    def positions(self, column: Hashable) -> np.ndarray:
        """The columns of the matrix that change with a column of the table."""
        spans = [block.span for block in self._blocks if column in block.term.columns]
        return np.array([i for span in spans for i in range(span.start, span.stop)], dtype=np.intp)

    def matrix(self, arrays: Arrays, reading: Hashable | None = None) -> np.ndarray:
        """The model matrix, from complete arrays coded as by `encode`.

        With `reading`, only the columns `positions(reading)`, from only the arrays that they need.
        A value outside a function's domain gives NaN or infinity, for the caller to judge.
        """
        values = self._values(arrays)
        rows = len(next(iter(arrays.values())))
        parts = [np.ones((1, rows))] if self.intercept and reading is None else [np.empty((0, rows))]
        cache: dict[Expression, np.ndarray] = {}
        with np.errstate(all="ignore"):
            for block in self._blocks:
                if reading is not None and reading not in block.term.columns:
                    continue
                product = None
                for factor, reduced in block.factors:
                    if factor not in cache:
                        cache[factor] = self._columns(factor, values)
                    part = cache[factor][int(reduced) :]
                    product = part if product is None else (part[:, None] * product).reshape(-1, rows)
                parts.append(np.ones((1, rows)) if product is None else product)
        return np.concatenate(parts).T

    def offset(self, arrays: Arrays) -> np.ndarray:
        """The sum of the formula's offsets in each row."""
        values = self._values(arrays)
        total = np.zeros(len(next(iter(arrays.values()))))
        with np.errstate(all="ignore"):
            for offset in self.formula.offsets:
                total += self._numbers(offset, values)
        return total

    def response(self, arrays: Arrays) -> Response:
        """The outcome, offset, times and clusters, from complete arrays coded as by `encode`."""
        values, formula = self._values(arrays), self.formula
        *times, outcome = formula.outcome
        with np.errstate(all="ignore"):
            y = self._codes(outcome, values) if self.outcome_levels else self._numbers(outcome, values)
            clock = [self._numbers(time, values) for time in reversed(times)]
        cluster = self.clusters(arrays).codes if formula.strata + formula.group else None
        return Response(y, self.offset(arrays), *clock)._replace(cluster=cluster)

    def clusters(self, arrays: Arrays) -> Coded:
        """Each row's stratum or group. A level is a tuple, with a value for each thing in `strata(...)`."""
        values = self._values(arrays)
        codes = np.zeros(len(next(iter(arrays.values()))), np.intp)
        levels: list[tuple[Any, ...]] = [()]
        for expression in self.formula.strata + self.formula.group:
            value = coded(expression.evaluate(values, self._learnt))
            width = len(value.levels)
            used, codes = np.unique(codes * width + value.codes, return_inverse=True)
            levels = [(*levels[cell // width], value.levels[cell % width]) for cell in used]
        return Coded(codes, tuple(levels))

    def _values(self, arrays: Arrays) -> dict[Hashable, Any]:
        values: dict[Hashable, Any] = dict(arrays)
        for name, levels in self.levels.items():
            if name in values:
                values[name] = Coded(values[name].astype(np.intp, copy=False), levels, self._ordered[name])
        return values

    def _numbers(self, expression: Expression, values: Mapping[Hashable, Any]) -> np.ndarray:
        value = expression.evaluate(values, self._learnt)
        try:
            return numbers(value)
        except ValueError as error:
            label = expression.label
            raise ValueError(
                f"Cannot use {label} in a {self.family} model: {error}. Make it numeric, or model one "
                f"level, as I({label} == {value.levels[-1]!r})."
            ) from None

    def _codes(self, expression: Expression, values: Mapping[Hashable, Any]) -> np.ndarray:
        value, levels = coded(expression.evaluate(values, self._learnt)), self._factor_levels[expression]
        if value.levels == levels:
            return value.codes
        known = {level: i for i, level in enumerate(levels)}
        codes = np.array([known.get(level, -1) for level in value.levels])[value.codes]
        if codes.min() < 0:
            raise ValueError(_new_level(expression.label, value.levels[value.codes[codes.argmin()]]))
        return codes

    def _columns(self, factor: Expression, values: Mapping[Hashable, Any]) -> np.ndarray:
        """A factor's columns, one to a row."""
        if factor in self._factor_levels:
            return np.arange(len(self._factor_levels[factor]))[:, None] == self._codes(factor, values)
        return np.atleast_2d(numbers(factor.evaluate(values, self._learnt)).T)

    def _fix_levels(self, expression: Expression, value: Coded) -> tuple[Any, ...]:
        counts = np.bincount(value.codes, minlength=len(value.levels))
        unused = [level for level, count in zip(value.levels, counts, strict=True) if not count]
        if unused:
            self.notes.append(f"{expression.label}: left out the unused levels {unused}.")
        used = tuple(level for level, count in zip(value.levels, counts, strict=True) if count)
        if len(used) < 2:
            raise ValueError(
                f"{expression.label} is {used[0]!r} in every row analysed. Take it out of the formula."
            )
        self._factor_levels[expression] = used
        return used

    def _choose_family(self, values: Mapping[Hashable, Any], family: object) -> None:
        formula, outcome = self.formula, self.formula.outcome[-1]
        value = outcome.evaluate(values, self._learnt)
        if not isinstance(value, Coded) and value.ndim > 1:
            raise ValueError(f"The outcome {outcome.label} has several columns. Give one.")
        distinct = np.unique(value.codes if isinstance(value, Coded) else value)
        if family is not None:
            self.family = family_name(family)
        elif formula.survival or len(distinct) == 2:
            self.family = "cox" if formula.survival else "logistic"
        elif isinstance(value, Coded):
            self.family = "ordinal" if value.ordered else "multinomial"
        else:
            self.family = "linear"
        if formula.survival != (self.family == "cox"):
            raise ValueError("A Cox model, and no other family, has the outcome Surv(time, event).")
        if formula.group and self.family != "linear":
            raise ValueError(f"(1 | group) is for linear models. For a {self.family} one, pool a function.")
        if formula.offsets and self.family == "multinomial":
            raise ValueError("A multinomial model takes no offset. Make it a term.")
        self.intercept = formula.intercept and self.family not in ("cox", "ordinal")

        self.outcome_levels: tuple[Any, ...] = ()
        if self.family in ("linear", "poisson"):
            return
        if self.family == "cox":
            self.outcome_levels = self._factor_levels[outcome] = event_levels(coded(value), outcome.label)
            if self.outcome_levels != (0, 1):
                self.notes.append(f"The event is {outcome.label} = {self.outcome_levels[1]}.")
            return
        levels = self.outcome_levels = self._fix_levels(outcome, coded(value))
        if self.family == "multinomial":
            if len(levels) > 50:
                raise ValueError(f"{outcome.label} has {len(levels)} levels. Make it numeric, or merge them.")
            self.notes.append(f"Models the log odds of each level of {outcome.label} against {levels[0]}.")
        elif self.family == "ordinal":
            order = " < ".join(map(str, levels))
            self.notes.append(f"Models the log odds of a higher level of {outcome.label} ({order}).")
        elif len(levels) == 2:
            self.notes.append(f"Models the log odds of {outcome.label} = {levels[1]} against {levels[0]}.")
        else:
            raise ValueError(
                f"A logistic model needs two levels, and {outcome.label} has {len(levels)}. Model one of "
                f"them, as I({outcome.label} == {levels[-1]!r}), or use family='multinomial'."
            )

    def _lay_out(self, values: Mapping[Hashable, Any]) -> None:
        terms = self.formula.terms
        suffixes: dict[Expression, list[Any]] = {}
        keys: dict[Expression, str] = {}
        for i, factor in enumerate(dict.fromkeys(factor for term in terms for factor in term.factors)):
            value = factor.evaluate(values, self._learnt)
            if isinstance(value, Coded) or value.dtype == bool:
                keys[factor], suffixes[factor] = f"k{i}", list(self._fix_levels(factor, coded(value)))
                rows = len(coded(value).codes)
                if len(suffixes[factor]) > max(rows / 2, 50):
                    raise ValueError(
                        f"{factor.label} has {len(suffixes[factor])} levels in {rows} rows, as an identifier "
                        "or free text has. Take it out of the formula, or make it numeric."
                    )
            else:
                keys[factor] = f"x{i}"
                suffixes[factor] = list(range(value.shape[1])) if value.ndim > 1 else []

        named = {term.label: tuple(keys[f] for f in term.factors) for term in terms}
        widths = {key: len(suffixes[factor]) or 1 for factor, key in keys.items()}
        require_small(named, widths, len(self.outcome_levels) - 1 if self.family == "multinomial" else 1)
        # Cox and ordinal models have a constant of their own, so their factors too lose a level.
        constant = self.formula.intercept or self.family in ("cox", "ordinal")
        layout = codings(tuple(tuple(keys[f] for f in term.factors) for term in terms), constant)
        self.names = ["Intercept"] if self.intercept else []
        self._blocks: list[_Block] = []
        for term, products in zip(terms, layout, strict=True):
            for product in products:
                factors = tuple((f, product[keys[f]]) for f in term.factors if keys[f] in product)
                names = [""]
                for f, reduced in factors:
                    own = [f"{f.label}[{'T.' * reduced}{s}]" for s in suffixes[f][int(reduced) :]]
                    own = own or [f.label]
                    names = [f"{before}:{name}" if before else name for name in own for before in names]
                start = len(self.names)
                self.names += names
                self._blocks.append(_Block(term, factors, slice(start, len(self.names))))


def event_levels(value: Coded, label: str) -> tuple[Any, ...]:
    """The levels that mean censored and event. Other codings are refused: guessing would swap them."""
    used = [value.levels[code] for code in np.unique(value.codes)]
    if set(used) in ({0, 1}, {1}):
        return (0, 1)
    if set(used) == {1, 2}:
        return (1, 2)
    if {str(level).lower() for level in used} == {"no", "yes"}:
        return tuple(sorted(used, key=str.lower))
    if used == [0]:
        raise ValueError(f"{label} marks no event. Check how it is coded.")
    raise ValueError(
        f"The event {label} has the values {used[:6]}. Say which is the event, as in "
        f"Surv(time, {label} == VALUE), with text in quotes."
    )
