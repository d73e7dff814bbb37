"""A field's coded values as the quantities that relations speak of, and back."""

import numpy as np

from bayesimpute.table import Field
from bayesimpute.table.rules import in_days

Interval = tuple[np.ndarray, np.ndarray]
_ROUND_OFF = 1e-12  # what coding can make of a zero, against the column's size
_SLIVER = 1e-6  # of a step between whole numbers


def quantities(field: Field, coded: np.ndarray, rounded: bool = True) -> np.ndarray:
    """Numbers as a completed table will hold them, dates as days, and labels as their codes."""
    if field.averaged:
        low, high = _pair(field)
        return low + (high - low) * coded
    if field.levelled:
        return coded
    start, step = in_days(field.units)
    return start + step * _cleaned(field, field.numbers(coded, rounded=rounded))


def coded(field: Field, values: np.ndarray, rounded: bool = True) -> np.ndarray:
    """The nearest values that the field can hold, coded."""
    if field.levelled:
        low, high = _pair(field) if field.averaged else (0.0, 1.0)
        codes = np.clip((values - low) / (high - low), 0, field.n_levels - 1)
        return np.rint(codes) if rounded else codes
    start, step = in_days(field.units)
    numbers = _cleaned(field, (values - start) / step)
    numbers = np.clip(np.rint(numbers) if field.whole and rounded else numbers, *field.bounds)
    return (numbers - field.center) / field.scale


def extent(field: Field) -> tuple[float, float]:
    """The least and the greatest quantity that the field can hold."""
    if field.levelled:
        return _pair(field) if field.averaged else (0.0, field.n_levels - 1.0)
    start, step = in_days(field.units)
    return start + step * field.bounds[0], start + step * field.bounds[1]


def coded_limits(field: Field, interval: Interval) -> np.ndarray:
    """[(low, high), cell]: where a number is drawn so that it lies in the interval once it is decoded."""
    start, step = in_days(field.units)
    low, high = (np.clip(_cleaned(field, (end - start) / step), *field.bounds) for end in interval)
    if field.whole:
        low = np.ceil(low - _SLIVER)
        low, high = low - 0.5 + _SLIVER, np.maximum(np.floor(high + _SLIVER), low) + 0.5 - _SLIVER
    return (np.array([low, high]) - field.center) / field.scale


def narrowed(interval: Interval, other: Interval) -> Interval:
    """Their common part or, if there is none, the first's end that is nearest. A NaN end is open."""
    low, high = interval
    return np.fmin(np.fmax(other[0], low), high), np.fmax(np.fmin(other[1], high), low)


def _cleaned(field: Field, numbers: np.ndarray) -> np.ndarray:
    return np.where(np.abs(numbers) < _ROUND_OFF * (abs(field.center) + field.scale), 0.0, numbers)


def _pair(field: Field) -> tuple[float, float]:
    assert field.levels is not None
    low, high = field.levels.tolist()
    return float(low), float(high)
