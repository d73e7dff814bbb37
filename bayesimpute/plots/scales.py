"""A column's values on an axis: bins for numbers, bars for levels, and dates written as dates."""

from collections.abc import Sequence
from datetime import UTC, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, num2date
from matplotlib.ticker import FuncFormatter, MaxNLocator

from bayesimpute import wording
from bayesimpute.plots.canvas import counted
from bayesimpute.table import Field, Table

MOST_LEVELS = 8
FEWEST_SHARING = 5  # rows; a value that fewer have could point to a person
_FENCE = 2.5  # an axis ends this many times the central 80% of the values beyond that 80%
_DATE_STYLES = ((3e7, "%Y"), (2.4e6, "%b %Y"), (8e4, "%Y-%m-%d"), (59, "%d %b %H:%M"), (0, "%H:%M:%S"))
_DURATIONS = (("d", 86400.0), ("h", 3600.0), ("min", 60.0), ("s", 1.0))


def observed(table: Table, j: int) -> np.ndarray:
    """Field j's observed values: codes of levels, or numbers in its units."""
    coded = table.values[j]
    return plotted(table.fields[j], coded[~np.isnan(coded)])


def plotted(field: Field, coded: np.ndarray) -> np.ndarray:
    return coded.astype(np.intp) if field.levelled else field.numbers(coded)


def extent(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """A range that holds the bulk of every sample, and all but their wildest values."""
    ends = []
    for sample in samples:
        if sample.size:
            least, low, high, most = np.quantile(sample, [0, 0.1, 0.9, 1])
            reach = _FENCE * (high - low) or np.inf
            ends += [max(least, low - reach), min(most, high + reach)]
    low, high = min(ends), max(ends)
    margin = 0 if high > low else abs(low) / 100 or 0.5
    return low - margin, high + margin


def bin_edges(field: Field, seen: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """About `count` equal bins. If values are rounded, each bin holds as many of the possible ones."""
    distinct = np.unique(seen[:2000])
    unit = 1.0 if field.whole else np.diff(distinct).min(initial=high - low)
    origin = 0.0 if field.whole or not len(distinct) else distinct[0]
    if not field.whole and not (high - low) / 2000 < unit <= (high - low) / 4:
        return np.linspace(low, high, count + 1)
    first, last = np.rint((np.array([low, high]) - origin) / unit)
    step = np.ceil((last - first + 1) / (1.3 * count))
    return origin + unit * (first - 0.5 + step * np.arange(np.ceil((last - first + 1) / step) + 1))


def bin_shares(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The share of values in each bin. The end bins also hold what lies beyond them."""
    bins = np.searchsorted(edges[1:-1], values.ravel(), "right")
    return np.bincount(bins, minlength=len(edges) - 1) / max(values.size, 1)


class Bars(NamedTuple):
    names: list[str]
    of_level: np.ndarray  # [level]: its bar

    def shares(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(self.of_level[codes.ravel()], minlength=len(self.names)) / max(codes.size, 1)


def level_bars(field: Field, weights: np.ndarray, named: np.ndarray | None = None) -> Bars:
    """A bar a level. Of many, ordered ones merge with neighbours, and others give way to the heaviest.

    Levels that are not to be `named` go among the others.
    """
    names, count = level_names(field), field.n_levels
    named = np.ones(count, bool) if named is None else named
    if count <= MOST_LEVELS and named.all():
        return Bars(names, np.arange(count))
    if field.kind == "ordinal" and named.all():
        step = -(-count // MOST_LEVELS)
        runs = [names[start : start + step] for start in range(0, count, step)]
        return Bars([f"{r[0]} to {r[-1]}" if r[1:] else r[0] for r in runs], np.arange(count) // step)
    kept = np.argsort(-weights, kind="stable")
    kept = kept[named[kept]][: MOST_LEVELS - 1]
    kept = np.sort(kept) if field.kind == "ordinal" else kept
    of_level = np.full(count, len(kept))
    of_level[kept] = np.arange(len(kept))
    return Bars([*(names[code] for code in kept), counted(count - len(kept), "other")], of_level)


def level_names(field: Field) -> list[str]:
    return [] if field.levels is None else [wording.number(level) for level in field.levels]


def written(field: Field, number: float, precision: float) -> str:
    """A number in a field's units as text, with the digits that show a difference of `precision`."""
    units = field.units
    if units.family == "number":
        return figures(number, max(precision, 1) if field.whole and number % 1 == 0 else precision)
    if units.family == "period":
        return str(units.restore(np.array([number]))[0])
    seconds = units.tick.total_seconds()
    if units.family == "duration":
        name, size = _time_unit(20 * precision * seconds)
        return f"{figures(number * seconds / size, precision * seconds / size)} {name}"
    time = pd.Timestamp(units.restore(np.array([number]))[0])
    step = max(precision, 1) * seconds
    return time.strftime("%Y-%m-%d" if step >= 7200 else "%d %b %H:%M" if step >= 6 else "%H:%M:%S")


def _time_unit(seconds: float) -> tuple[str, float]:
    return next((unit for unit in _DURATIONS if seconds >= unit[1]), _DURATIONS[-1])


def figures(number: float, precision: float) -> str:
    if not np.isfinite(number):
        return str(number).replace("inf", "∞").replace("-", "−")
    if not 0 < precision < np.inf:
        precision = abs(number) / 1000 or 1
    decimals = -int(np.floor(np.log10(precision)))
    if -6 <= decimals <= 6 and abs(number) < 1e13:
        text = f"{number:z,.{max(decimals, 0)}f}"
    else:
        text = f"{number:.{int(np.clip(np.log10(abs(number) / precision + 1) + 2, 2, 12))}g}"
    return text.replace("-", "−")


def number_axis(axis: Axis, field: Field, ticks: int = 4, spread: bool = False) -> None:
    """Tick an axis of a field's values or, if `spread`, of differences between them."""
    (low, high), units = axis.get_view_interval(), field.units
    wordy = max(abs(low), abs(high)) > 1e4 * min(high - low, 1) or high - low < 0.05
    whole = field.whole and high - low >= 2
    locator = MaxNLocator(ticks - wordy, integer=whole, steps=[1, 2, 5, 10])
    if units.family == "number" or (spread and units.tick is None):
        axis.set_major_locator(locator)
        if axis is axis.axes.yaxis:  # matplotlib's note of a factor or offset would run into the heading
            step = np.diff(locator.tick_values(low, high))[0]
            axis.set_major_formatter(FuncFormatter(lambda number, _: figures(number, 1.001 * step)))
        return
    if units.family == "period":
        places = np.array(MaxNLocator(max(ticks - 2, 2), integer=True, min_n_ticks=1).tick_values(low, high))
        labels = [written(field, place, 1) for place in places]
    elif units.family == "duration" or spread:
        name, size = _time_unit(max(-low, high) * units.tick.total_seconds() / 2)
        per_tick = units.tick.total_seconds() / size
        amounts = MaxNLocator(ticks - 1, steps=[1, 2, 5, 10]).tick_values(low * per_tick, high * per_tick)
        places, labels = amounts / per_tick, [f"{amount:g} {name}" for amount in amounts]
    else:
        places, labels = _calendar_ticks(field, low, high)
    inside = np.flatnonzero((low <= places) & (places <= high))
    inside = inside[:: max(-(-len(inside) * len(labels[0]) // (6 * ticks)), 1)]
    axis.set_ticks(places[inside], [labels[k] for k in inside])


def _calendar_ticks(field: Field, low: float, high: float) -> tuple[np.ndarray, list[str]]:
    """Round dates or times of day, in the column's own time zone."""
    origin, tick = field.units.origin.tz_localize(None), field.units.tick
    start, seconds = origin.to_pydatetime(warn=False), tick.total_seconds()
    ends = (start + timedelta(seconds=end * seconds) for end in (low, max(high, low + 5 / seconds)))
    locator = AutoDateLocator(UTC, minticks=2, maxticks=7)
    days = locator.tick_values(*(end.replace(tzinfo=UTC) for end in ends))
    times = [time.replace(tzinfo=None) for time in num2date(days, UTC)]
    step = np.diff(days).max(initial=0) * 86400
    style = next(style for least, style in _DATE_STYLES if step >= least)
    places = np.array([(time - start).total_seconds() / seconds for time in times])
    return places, [f"{time:{style}}" for time in times]
