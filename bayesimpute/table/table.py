"""A user's DataFrame held once, with its coded values and the positions of its gaps."""

import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesimpute.table import frames
from bayesimpute.table.column import Column
from bayesimpute.table.doubts import refuse_doubtful, refuse_new_codes
from bayesimpute.table.field import Field
from bayesimpute.table.inference import Carried, Constant, infer
from bayesimpute.table.notes import Note
from bayesimpute.table.rules import Rules, derived_scales
from bayesimpute.table.stacks import refuse_stack

if TYPE_CHECKING:
    from bayesimpute.relations.forms import Relation

_UNSPECIFIED = Column()
_REMOTE = 1e12  # standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The one owner of coding, scaling and cell positions.

    The modelled columns are the `fields`. Their gaps are the *cells*, numbered field by field and, within
    a field, by row. Every sampler reports a vector of coded values in that order.
    """

    frame: pd.DataFrame  # as given, missing codes included
    columns: dict[Hashable, Column]
    fields: tuple[Field, ...]
    constants: dict[int, pd.Index]  # by position in the frame
    carried: dict[Hashable, str]  # with the reason
    notes: tuple[Note, ...]
    values: np.ndarray  # [field, row], coded, NaN at the gaps; read-only
    source: Any = None  # the polars table, if one was given
    fitted: "Table | None" = None  # for new rows, the table that they are coded like
    relations: "tuple[Relation, ...] | None" = None  # those that its fills keep; None until they are sought

    @classmethod
    def from_frame(cls, data: Any, columns: Mapping[Any, Column] | None = None) -> "Table":
        """Infer each column's kind, as far as `columns` does not give it, and code the table."""
        frame = frames.own_copy(data)
        refuse_stack(frame)
        specs = frames.checked_specs(frame, columns)
        frames.fill_blanks(frame, specs)
        fields, constants, carried, notes = [], {}, {}, []
        for position, (name, series) in enumerate(frame.items()):
            spec = _with_empty_text(series, specs.get(name, _UNSPECIFIED))
            absent = frames.gaps(series, spec)
            decision, remarks = infer(name, position, series[~absent], spec, len(frame))
            if isinstance(decision, Carried):
                carried[name] = decision.reason
                remarks = [Note(name, "carried", f"carried through unmodelled ({decision.reason})")]
            elif isinstance(decision, Constant):
                constants[position] = decision.value
                filled = "constant; any gap gets its one value"
                remarks = [Note(name, "constant", f"{filled}, {decision.value[0]}", filled)]
            else:
                fields.append(decision)
            if spec.missing and (name in specs or name not in carried):
                as_declared, count = spec == specs.get(name), absent.sum() - series.isna().sum()
                what = "a declared missing code" if as_declared else "empty text or a missing code"
                remarks.append(Note(name, "missing", f"{count} cells held {what}"))
                specs[name] = spec
            notes += remarks
        refuse_doubtful(frame, specs, carried)
        source = data if frames.is_polars(data) else None
        values = _code(frame, fields)
        table = cls(frame, specs, tuple(fields), constants, carried, tuple(notes), values, source)
        if not any(spec.derive for spec in specs.values()):
            return table
        scaled = derived_scales(table)
        return replace(table, fields=scaled, values=_code(frame, list(scaled)))

    def like(self, rows: Any) -> "Table":
        """New rows coded as this table is. Columns may come in any order, and those left out are gaps."""
        if isinstance(rows, pd.Series | Mapping):
            rows = pd.DataFrame([rows])
        frame = frames.own_copy(rows)
        frames.fill_blanks(frame, self.columns)
        needed = [*self.names, *self.frame.columns[list(self.constants)]]
        absent = [name for name in needed if name not in frame.columns]
        if absent:
            frames.refuse_misspelt(absent, [name for name in frame.columns if name not in self.frame.columns])
            if len(absent) == len(needed):
                raise ValueError(f"The new rows have none of the fitted columns, such as {needed[:5]}.")
            frame = frame.reindex(columns=[*frame.columns, *absent])
        for field in self.fields:
            if not field.levelled and field.units.family == "number":
                refuse_new_codes(field.name, frame[field.name], self.frame[field.name], field.spec)
        place = frame.columns.get_loc
        fields = [Field(**(vars(field) | {"position": place(field.name)})) for field in self.fields]
        fields = [_with_new_clusters(f, frame[f.name]) if f.spec.role == "group" else f for f in fields]
        constants = {place(self.frame.columns[j]): value for j, value in self.constants.items()}
        values = _code(frame, fields)
        if remote := [
            f.name for f, coded in zip(fields, values, strict=True) if (abs(coded) > _REMOTE).any()
        ]:
            raise ValueError(
                f"Column {remote[0]!r} has a value too far from the fitted ones to compute with. "
                "Check its units, or set it to NaN."
            )
        incomplete = [f.position for f, coded in zip(fields, values, strict=True) if np.isnan(coded).any()]
        for position in [*incomplete, *constants]:
            name = frame.columns[position]
            _conform(frame, position, self.frame[name].dtype, self.spec_of(name))
        carried = {name: "it was not modelled" for name in frame.columns if name not in set(needed)}
        source = rows if frames.is_polars(rows) else None
        notes = tuple(
            Note(name, "absent", "absent from the new rows, so filled in each of them") for name in absent
        )
        return Table(frame, self.columns, tuple(fields), constants, carried, notes, values, source, self)

    @property
    def n_rows(self) -> int:
        return self.values.shape[1]

    @property
    def n_cells(self) -> int:
        return int(self.starts[-1])

    @property
    def n_filled(self) -> int:
        """The cells, and the gaps of constant columns."""
        return self.n_cells + sum(len(rows) for _, rows, _ in self.constant_gaps())

    @cached_property
    def names(self) -> list[Hashable]:
        return [field.name for field in self.fields]

    @cached_property
    def gap_rows(self) -> tuple[np.ndarray, ...]:
        """For each field, the positions of the rows where it is missing."""
        return tuple(np.flatnonzero(np.isnan(coded)) for coded in self.values)

    @cached_property
    def starts(self) -> np.ndarray:
        """Field j's cells are numbered from ``starts[j]`` up to ``starts[j + 1]``."""
        return np.cumsum([0, *map(len, self.gap_rows)])

    @cached_property
    def slots(self) -> np.ndarray:
        """Like `starts`, for a vector of expectations: a mean for a numeric cell, else a share per level."""
        widths = [max(field.n_levels, 1) for field in self.fields]
        return np.cumsum([0, *(np.diff(self.starts) * widths)])

    @cached_property
    def incomplete(self) -> list[int]:
        """The fields that have gaps."""
        return [j for j, rows in enumerate(self.gap_rows) if len(rows)]

    @property
    def grouped(self) -> bool:
        return any(spec.role == "group" for spec in self.columns.values())

    def fingerprint(self) -> int:
        """A checksum of the coded values and the index."""
        labels = pd.util.hash_pandas_object(self.frame.index).to_numpy()
        return zlib.crc32(labels.tobytes(), zlib.crc32(self.values.tobytes()))

    def span(self, j: int) -> slice:
        """Where field j lies in a vector of cells."""
        return slice(self.starts[j], self.starts[j + 1])

    def index_of(self, name: Hashable, where: str = "The call") -> int:
        """The field of a column, or an error that says why it has none."""
        frames.require_columns([name], self.frame.columns, where)
        if name not in self.names:
            reason = self.carried.get(name, "it is constant")
            raise ValueError(f"{where} names {name!r}, which is not modelled ({reason}). Use another column.")
        return self.names.index(name)

    def pinned_columns(self) -> dict[Hashable, Column]:
        """Settings under which fewer rows or cells raise no new doubts, and labels stay labels."""
        pinned = {name: replace(self.spec_of(name), real=True, blank=None) for name in self.frame}
        pinned |= {name: Column(role="carry") for name in self.carried}
        for field in self.fields:
            if field.levelled and not field.averaged and field.spec.role is None:
                pinned[field.name] = replace(pinned[field.name], kind=field.kind)
        return pinned

    def without_carried(self) -> "Table":
        """The table less what can name a person and fills no new row: the index, and carried columns."""
        rules = Rules(self)
        every = [*rules.derive.values(), *rules.only_if.values(), *rules.delta_if.values()]
        every += [bound.rule for bound in rules.bounds]
        read = {name for rule in every for name in rule.columns}
        frame = self.frame.reset_index(drop=True)
        frame.attrs = {}
        for name in self.carried.keys() - read:
            frame[name] = np.nan
        return replace(self, frame=frame.copy(), source=None)

    def spec_of(self, name: Hashable) -> Column:
        return self.columns.get(name, _UNSPECIFIED)

    def gaps_of(self, name: Hashable) -> np.ndarray:
        """A mask of the missing cells of any column, modelled or not."""
        return frames.gaps(self.frame[name], self.spec_of(name))

    def constant_gaps(self) -> Iterator[tuple[int, np.ndarray, pd.Index]]:
        """The position, missing rows and fills of each constant column that has gaps."""
        for position, value in self.constants.items():
            rows = np.flatnonzero(self.gaps_of(self.frame.columns[position]))
            if len(rows):
                yield position, rows, value.repeat(len(rows))

    def with_gaps(self) -> pd.DataFrame:
        """The table before imputing, with declared missing codes turned into gaps."""
        return self._without_codes(list(self.frame.columns))

    def complete(self, cells: np.ndarray) -> pd.DataFrame:
        """The table with its gaps filled from a vector of coded cells."""
        return self.fill(lambda j: self.decode(j, cells[self.span(j)]))

    def fill(self, fills: Callable[[int], Any]) -> pd.DataFrame:
        """The table with ``fills(j)``, in the column's own terms, in the gaps of each field j."""
        frame = self._without_codes(list(self.carried))
        modelled = ((self.fields[j].position, self.gap_rows[j], fills(j)) for j in self.incomplete)
        for position, rows, values in (*modelled, *self.constant_gaps()):
            frame.isetitem(position, frames.filled(self._series[position], rows, values))
        return frame

    def decode(self, j: int, coded: np.ndarray, slack: float = 0.0) -> Any:
        """Field j's coded values in its own terms. A copy of an observed value comes back exactly."""
        field = self.fields[j]
        if field.levelled or field.whole:
            return field.decode(coded)
        numbers = field.numbers(coded)
        known, originals = self._repeatable(j)
        if len(known):
            known = known.astype(coded.dtype)
            at = np.minimum(np.searchsorted(known, coded - slack), len(known) - 1)
            numbers = np.where(np.abs(known[at] - coded) <= slack, originals[at], numbers)
        return field.units.restore(numbers)

    def native(self, completed: pd.DataFrame) -> Any:
        """A completed table in the library that the input came in."""
        if self.source is None:
            return completed
        filled = {name for name in self.frame if name not in self.carried and self.gaps_of(name).any()}
        changed = [name for name in self.frame if name in filled or self.spec_of(name).blank is not None]
        return frames.to_polars(self.source, completed, changed)

    @cached_property
    def _series(self) -> list[pd.Series]:
        return [series for _, series in self.frame.items()]

    @cached_property
    def _repeats(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return {}

    def _repeatable(self, j: int) -> tuple[np.ndarray, np.ndarray]:
        """The sorted codes that a draw may equal exactly, and the values that they stand for."""
        if j not in self._repeats:
            field, seen = self.fields[j], ~np.isnan(self.values[j])
            numbers = field.units.measure(self._series[field.position][seen]) if seen.any() else np.empty(0)
            distinct, counts = np.unique(numbers, return_counts=True)
            if field.spec.method != "pmm" and not self.grouped and len(distinct) > 10_000:
                distinct = distinct[counts > 1]
            if self.fitted and (field.spec.method == "pmm" or self.grouped):
                distinct = np.union1d(distinct, self.fitted._repeatable(j)[1])
            self._repeats[j] = ((distinct - field.center) / field.scale, distinct)
        return self._repeats[j]

    def _without_codes(self, names: list[Hashable]) -> pd.DataFrame:
        frame = self.frame.copy()
        for name in names:
            if self.spec_of(name).missing:
                frame[name] = frame[name].mask(self.gaps_of(name))
        return frame

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}


def _with_empty_text(series: pd.Series, spec: Column) -> Column:
    """Empty text is a gap, as in a file. Beside one other value, as in a flag, it is the second level."""
    if spec.role == "carry" or spec.real is True:
        return spec
    empty = [text for text in frames.empty_text(series) if text not in (*spec.missing, *(spec.real or ()))]
    if not empty or series.astype(str)[~frames.gaps(series, spec)].nunique() == len(empty) + 1:
        return spec
    return replace(spec, missing=(*spec.missing, *empty))


def _code(frame: pd.DataFrame, fields: list[Field]) -> np.ndarray:
    values = np.full((len(fields), len(frame)), np.nan)
    for coded, field in zip(values, fields, strict=True):
        series = frame[field.name]
        seen = ~frames.gaps(series, field.spec)
        if seen.any():
            coded[seen] = field.encode(series if seen.all() else series[seen])
    values.flags.writeable = False
    return values


def _with_new_clusters(field: Field, labels: pd.Series) -> Field:
    """A cluster label's field, with the labels that the fitted table lacked after its own."""
    known = [] if field.levels is None else field.levels.tolist()
    every = list(dict.fromkeys([*known, *labels[~frames.gaps(labels, field.spec)].tolist()]))
    if len(every) == len(known):
        return field
    return replace(field, levels=pd.Index(every, dtype=object, tupleize_cols=False))


def _conform(frame: pd.DataFrame, position: int, fitted: Any, spec: Column) -> None:
    """Give a column of new rows a dtype that can hold any fill: a lone NaN says nothing of its type."""
    series = frame.iloc[:, position]
    if series.dtype == fitted or not (absent := frames.gaps(series, spec)).any():
        return
    if types.is_numeric_dtype(fitted) and not types.is_bool_dtype(fitted):
        whole = types.is_integer_dtype(series) and fitted.kind in "iu"
        own, needed = (getattr(dtype, "numpy_dtype", dtype.type) for dtype in (series.dtype, fitted))
        if types.is_float_dtype(series.dtype) or (whole and np.can_cast(needed, own)):
            return
        fitted = "Int64" if whole else float
    elif fitted == np.dtype(bool):
        fitted = "boolean"
    frame.isetitem(position, series.astype(object).where(~absent, None).astype(fitted))
