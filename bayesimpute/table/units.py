"""Numbers, dates and durations of any dtype as plain floats, and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

_FAMILIES = {
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], "number"),
    **dict.fromkeys(["datetime64", "datetime", "date"], "instant"),
    **dict.fromkeys(["timedelta64", "timedelta"], "duration"),
    "period": "period",
}
_TICKS = ("D", "s", "ms", "us", "ns")


def family(observed: pd.Series) -> str:
    """What a column without gaps holds: "number", "instant", "duration", "period" or "label"."""
    if isinstance(observed.dtype, pd.CategoricalDtype) or types.is_bool_dtype(observed.dtype):
        return "label"
    return _FAMILIES.get(types.infer_dtype(observed), "label")


@dataclass(frozen=True)
class Units:
    """How a quantity is measured: in its own numbers, or in ticks (days, say) from an origin."""

    family: str = "number"
    origin: Any = None
    tick: Any = None
    calendar_dates: bool = False

    @classmethod
    def of(cls, observed: pd.Series) -> "Units":
        """The coarsest units in which every observed value is a whole number of ticks."""
        held = family(observed)
        if held == "period":
            return cls(held, origin=observed.min())
        if held not in ("instant", "duration"):
            return cls()
        times = _times(observed, held)
        origin = times.min() if held == "instant" else pd.Timedelta(0).as_unit(times.dt.unit)
        offsets = times - origin
        ticks = (pd.Timedelta(np.array(1, f"m8[{unit}]")[()]) for unit in _TICKS)
        tick = next(tick for tick in ticks if (offsets % tick == pd.Timedelta(0)).all())
        return cls(held, origin, tick, calendar_dates=types.infer_dtype(observed) == "date")

    def measure(self, observed: pd.Series) -> np.ndarray:
        """Values without gaps, as floats."""
        if self.family == "number":
            return np.asarray(observed, dtype=float)
        if self.family == "period":
            return pd.PeriodIndex(observed, freq=self.origin.freq).asi8 - float(self.origin.ordinal)
        times = _times(observed, self.family)
        if self.family == "instant" and times.dt.tz is None and self.origin.tz is not None:
            times = times.dt.tz_localize(self.origin.tz)
        return ((times - self.origin) / self.tick).to_numpy(float)

    def restore(self, numbers: np.ndarray) -> Any:
        """The inverse of `measure`; times are rounded to a tick."""
        if self.family == "number":
            return numbers
        ticks = np.rint(numbers).astype(np.int64)
        if self.family == "period":
            return pd.PeriodIndex.from_ordinals(ticks + self.origin.ordinal, freq=self.origin.freq)
        times = self.origin + pd.TimedeltaIndex(ticks * self.tick.to_timedelta64())
        return times.date if self.calendar_dates else times

    def restore_spread(self, numbers: np.ndarray) -> Any:
        """Standard deviations in the column's terms: durations for dates."""
        if self.tick is None:
            return numbers
        return pd.to_timedelta(numbers * (self.tick / pd.Timedelta(1, "s")), "s")


def _times(observed: pd.Series, held: str) -> pd.Series:
    if isinstance(observed.dtype, pd.ArrowDtype):
        observed = observed.astype(object)
    return pd.to_datetime(observed) if held == "instant" else pd.to_timedelta(observed)
