"""Decide, from dtype and values, how each column is modelled, and say why."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesimpute.table.bounds import shown_bounds
from bayesimpute.table.column import LEVELLED_KINDS, Column, fixed_side
from bayesimpute.table.field import Field, measured
from bayesimpute.table.identifiers import is_identifier
from bayesimpute.table.notes import Note
from bayesimpute.table.units import Units, family

MAX_LEVELS = 1000
STRAY = 20
_DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"


@dataclass(frozen=True)
class Carried:
    """A column kept out of the model."""

    reason: str


@dataclass(frozen=True, eq=False)
class Constant:
    """A column with one observed value, which fills its gaps."""

    value: pd.Index


Decision = tuple[Field | Carried | Constant, list[Note]]


def infer(name: Hashable, position: int, observed: pd.Series, spec: Column, rows: int) -> Decision:
    """How to treat a column, given its observed values, with a note for each inference."""
    if spec.role == "carry":
        return Carried("as asked"), []
    if observed.empty and spec.derive is None:
        return Carried("nothing is observed"), []
    if spec.derive is not None or spec.otherwise is not None:
        observed = _with_possible_values(name, observed, spec)
        if observed.empty:
            return _unobserved_number(name, position, observed, spec), []
    held = family(observed)
    asked = bool(spec.given().keys() - {"missing", "real", "blank"})  # any other setting asks for a model
    if not asked and len(observed) == 1 and rows >= 10 and isinstance(observed.iloc[0], str):
        return Carried("it has text in just one row"), []
    if spec.role == "group" or spec.kind in LEVELLED_KINDS or (held == "label" and spec.kind is None):
        return _levelled(name, position, observed, spec)
    if held == "label":
        numbered = observed.dtype == "category" and types.is_numeric_dtype(observed.cat.categories)
        if spec.kind == "date" or not numbered:
            raise ValueError(
                f"Column {name!r} is declared {spec.kind} but has dtype {observed.dtype}. "
                "Convert it first, with pd.to_numeric or pd.to_datetime."
            )
        raise ValueError(f"Column {name!r} is categorical. Convert it with .astype(float) to model numbers.")
    if held == "number" and not asked:
        numbers = measured(name, Units(), observed)
        # No measurement has so many digits.
        long = observed.dtype.kind in "iu" and np.abs(numbers).max() > 2**53
        if long or is_identifier(name, numbers, len(observed) == rows):
            return Carried("it looks like an identifier"), []
    return _numeric(name, position, observed, spec)


def _with_possible_values(name: Hashable, observed: pd.Series, spec: Column) -> pd.Series:
    """The observed values, and those that a rule can give although no row holds them."""
    categorical = isinstance(observed.dtype, pd.CategoricalDtype)
    extra: list[Any] = []
    if spec.derive is not None and (categorical or types.is_bool_dtype(observed.dtype)):
        extra = list(observed.cat.categories) if categorical else [False, True]
    if spec.otherwise is not None and (extra or not observed.empty):
        value, held = spec.otherwise, family(observed)
        try:
            if categorical:
                fits = value in observed.cat.categories
            elif held == "number":
                number = float(value)
                fits = number == value and (number.is_integer() or observed.dtype.kind not in "iu")
            else:
                fits = family(pd.Series([value], dtype=observed.dtype)) == held
                fits &= held != "label" or pd.Series([value], dtype=observed.dtype).iloc[0] == value
                fits &= held == "label" or not isinstance(value, int | float)
            pd.Series([value] if fits else [], dtype=observed.dtype)
        except (TypeError, ValueError, OverflowError):
            fits = False
        if not fits:
            remedy = "Add it with .cat.add_categories" if categorical else "Use a value of that type"
            raise ValueError(f"Column {name!r} ({observed.dtype}) cannot hold otherwise={value!r}. {remedy}.")
        extra.append(value)
    if not extra:
        return observed
    return pd.concat([observed, pd.Series(extra, dtype=observed.dtype)], ignore_index=True)


def _unobserved_number(name: Hashable, position: int, observed: pd.Series, spec: Column) -> Field:
    if spec.kind not in (None, "continuous", "count") or observed.dtype.kind not in "fiuO":
        raise ValueError(
            f"Derived column {name!r} has no observed value to tell its levels or dates by. Give it a "
            "categorical, boolean or numeric dtype, or compute it in the rows where you can."
        )
    whole = observed.dtype.kind in "iu"
    bounds = _declared_bounds(name, spec.bounds or (None, None), Units(), np.inf, -np.inf, whole)
    return Field(name, position, spec.kind or "continuous", spec, bounds=bounds, whole=whole)


def _levelled(name: Hashable, position: int, observed: pd.Series, spec: Column) -> Decision:
    try:
        levels = pd.Index(observed.drop_duplicates(), dtype=observed.dtype, tupleize_cols=False)
        hash(tuple(levels[:100]))
    except (TypeError, NotImplementedError):
        return Carried("its values are not labels or numbers"), []
    categorical = isinstance(observed.dtype, pd.CategoricalDtype)
    declared = spec.kind is not None or spec.role == "group"
    if not declared and (reason := _unusable(observed, len(levels), categorical)):
        return Carried(reason), []
    if family(observed) == "number":
        measured(name, Units(), observed)
    if len(levels) == 1 and spec.derive is None:
        return Constant(levels), []
    if len(levels) > MAX_LEVELS and spec.role != "group":
        raise ValueError(
            f"Column {name!r} has {len(levels):,} levels; the limit is {MAX_LEVELS:,}. Merge rare levels, or "
            "use bi.Column(role='group') for a cluster label or bi.Column(role='carry') to leave it out."
        )
    try:
        levels = levels.sort_values()
    except (TypeError, NotImplementedError):
        levels = levels.take(np.argsort([str(level) for level in levels]))
    ordered = categorical and observed.cat.ordered and spec.role != "group"
    kind = spec.kind or ("binary" if len(levels) == 2 else "ordinal" if ordered else "nominal")
    _check_levelled(name, observed, spec, len(levels), categorical)
    notes = [] if declared else [Note(name, "kind", f"modelled as {kind}, with {len(levels)} levels")]
    if categorical and (unused := len(observed.cat.categories) - len(levels)):
        notes.append(
            Note(name, "unused_levels", f"{unused} of its levels are never observed, so never imputed")
        )
    if not (declared or categorical) and len(levels) > 10 and (advice := _unconverted(levels.to_series())):
        notes.append(Note(name, "text", f"its {len(levels)} values are taken as unordered labels ({advice})"))
    return Field(name, position, kind, spec, levels), notes


def _check_levelled(name: Hashable, observed: pd.Series, spec: Column, count: int, categorical: bool) -> None:
    if spec.kind == "binary" and count > 2:
        raise ValueError(f"Column {name!r} is declared binary but has {count} levels. Declare it nominal.")
    if spec.kind == "ordinal" and count > 2 and not categorical and family(observed) == "label":
        raise ValueError(
            f"Column {name!r} is declared ordinal, but text has no order. Give it one with "
            "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True)."
        )
    if spec.bounds is not None:
        raise ValueError(f"Column {name!r} has levels, so bounds do not apply. Remove them.")


def _unusable(observed: pd.Series, distinct: int, categorical: bool) -> str | None:
    """Why labels cannot be modelled, if they cannot."""
    unique = distinct >= 10 and distinct >= 0.9 * len(observed)
    sparse = distinct > MAX_LEVELS or distinct > max(100, len(observed) / 3)
    if categorical:
        return "it looks like an identifier" if distinct >= 10 and distinct == len(observed) else None
    if not (unique or sparse):
        return None
    return _unconverted(observed) or "it looks like an identifier or free text"


def _unconverted(values: pd.Series) -> str | None:
    """What to do about labels that look like whole numbers or dates, if they do."""
    text = values.head(2000).astype(str)
    if text.str.fullmatch(r"-?[1-9]\d*|0").all():
        return "it holds numbers as text; unless they are labels, convert it with pd.to_numeric"
    if text.str.match(_DATE).mean() > 0.8:
        return "it holds dates as text; convert it with pd.to_datetime"
    return None


def _numeric(name: Hashable, position: int, observed: pd.Series, spec: Column) -> Decision:
    units = Units.of(observed)
    numbers = measured(name, units, observed)
    low, high = numbers.min(), numbers.max()
    timed = units.family != "number"
    if spec.kind is not None and timed != (spec.kind == "date"):
        raise ValueError(
            f"Column {name!r} is declared {spec.kind} but has dtype {observed.dtype}. Convert it."
        )
    whole = bool((numbers == np.rint(numbers)).all())
    if spec.kind == "count" and (low < 0 or not whole):
        raise ValueError(f"Column {name!r} is declared a count but has negative or fractional values.")
    if low == high and spec.derive is None:
        return Constant(pd.Index(observed.iloc[:1], dtype=observed.dtype)), []
    if spec.kind is None and not timed and spec.derive is None:
        two_values = ((numbers == low) | (numbers == high)).all()
        if two_values and spec.bounds is None and (len(numbers) >= 6 or (low, high) == (0, 1)):
            levels = pd.Index(observed.iloc[[numbers.argmin(), numbers.argmax()]].to_numpy())
            field = Field(name, position, "binary", spec, levels, averaged=True)
            return field, [Note(name, "kind", "modelled as binary")]
    integer = types.is_integer_dtype(observed.dtype)
    whole = whole and (integer or (spec.kind != "continuous" and spec.derive is None) or timed)
    kind = spec.kind or ("date" if timed else "count" if whole and low >= 0 else "continuous")
    notes = [] if spec.kind else [Note(name, "kind", f"modelled as {'a count' if kind == 'count' else kind}")]
    bounds = (-np.inf, np.inf)
    if spec.otherwise is not None:  # it is the last value; bounds are for the rows where the column applies
        at_zero = numbers[-1] == 0 and spec.bounds is None
        numbers = numbers[:-1] if at_zero or low == high else numbers[numbers != numbers[-1]]
    if spec.bounds is not None:
        ends = numbers.min(initial=np.inf), numbers.max(initial=-np.inf)
        bounds = _declared_bounds(name, spec.bounds, units, *ends, whole)
    elif spec.derive is None:
        bounds, found = shown_bounds(name, numbers, kind, units.family in ("number", "duration"))
        notes += found
    if integer:
        storable = np.iinfo(getattr(observed.dtype, "numpy_dtype", observed.dtype))
        if storable.bits < 64:
            bounds = (max(bounds[0], storable.min), min(bounds[1], storable.max))
        elif storable.min == 0:
            bounds = (max(bounds[0], 0.0), bounds[1])
    if not timed and (usual := usual_range(numbers)) != (numbers.min(), numbers.max()):
        stray = numbers.max() if numbers.max() > usual[1] else numbers.min()
        far = "lies very far from the other values; check it"
        notes.append(Note(name, "stray", f"{stray:g} {far}", f"one value {far}"))
    # The median keeps the bulk's precision beside a huge outlier; dividing first avoids overflow.
    center, reach = float(np.median(numbers)), float(high - low) or 1.0
    scale = float(np.std((numbers - center) / reach)) * reach or 1.0
    return Field(name, position, kind, spec, None, False, units, center, scale, bounds, whole), notes


def _declared_bounds(
    name: Hashable, declared: tuple[Any, Any], units: Units, low: float, high: float, whole: bool
) -> tuple[float, float]:
    lower, upper = (
        side if bound is None or bound == side else float(measured(name, units, pd.Series([bound]))[0])
        for bound, side in zip(map(fixed_side, declared), (-np.inf, np.inf), strict=True)
    )
    if low < lower or high > upper:
        raise ValueError(
            f"Column {name!r} has observed values outside its bounds {declared}. Widen the bounds, or "
            "declare those values with bi.Column(missing=[...])."
        )
    return (float(np.ceil(lower)), float(np.floor(upper))) if whole else (lower, upper)


def usual_range(numbers: np.ndarray) -> tuple[float, float]:
    """The range without the one or two values, if any, that lie `STRAY` times its width beyond it."""
    if len(numbers) < 50:
        return numbers.min(), numbers.max()
    ends = np.partition(numbers, [0, 1, 2, -3, -2, -1])
    low, high = ends[:3], ends[:-4:-1]
    reach = STRAY * (high[2] - low[2]) or np.inf
    return low[np.argmax(low[2] - low <= reach)], high[np.argmax(high - high[2] <= reach)]
