"""Dates and durations as Stata, SPSS and SAS count them. Only a display format marks them."""

import re

import numpy as np
import pandas as pd

SPSS_EPOCH = np.datetime64("1582-10-14", "us")
_EPOCH = np.datetime64("1960-01-01", "us")
_DAY = 86_400
_LONGEST = 10_000 * 366 * _DAY
_STATA = re.compile(r"%-?(?:t([cCdwmqhy])|(d))(.*)")
_STATA_CLOCK = re.compile(r"(?:HH|Hh|hH|hh|MM|mm|SS|ss|\.s+|[aA]\.?[mM]\.?|[:._ ])+")
_MONTHS = {"m": 1, "q": 3, "h": 6, "y": 12}
# The midnights that followed a leap second, which %tC counts.
_LEAPS = np.sort(
    np.array(
        [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)]
        + [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)],
        "datetime64[us]",
    )
)
# For each kind of format: the seconds in one unit, and where they count from.
_SPSS = {r"[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR": (1, SPSS_EPOCH), r"[DM]?TIME": (1, None)}
_SAS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*"
    r"|EURDFDT": (1, _EPOCH),
    r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM[A-Z]*": (1, None),
    r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYMON|MONYY|MONNAME|MONTH|DOWNAME|YEAR|QTRR?"
    r"|WEEK(DAT[EX]|DAY|[UVW])|YYWEEK[UVW]|WORDDAT[EX]|JULIAN|JULDAY|(B|E|IS)8601DA|NLDATE[A-Z]*|MINGUO|NENGO"
    r"|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)": (_DAY, _EPOCH),
}


def to_times(numbers: pd.Series, form: str, suffix: str) -> pd.Series | None:
    """Convert a column whose format is that of a date or a duration; None for any other."""
    if suffix == ".dta":
        return _from_stata(numbers, form)
    for pattern, (seconds, epoch) in (_SPSS if suffix in (".sav", ".zsav", ".por") else _SAS).items():
        if re.fullmatch(rf"(?:{pattern})\d*\.?\d*", form.upper()):
            return _counted(numbers, seconds, epoch)
    return None


def _counted(numbers: pd.Series, unit: float, epoch: np.datetime64 | None) -> pd.Series:
    seconds = numbers.to_numpy(float) * unit
    if (far := np.abs(seconds) > 2 * _LONGEST).any():
        code = f"{numbers[far].iloc[0]:.15g}"
        raise ValueError(
            f"column {numbers.name!r} is formatted as a date or a time, but holds {code}. If that means a "
            f"gap, pass missing=[{code}]; else keep its numbers with text=[{numbers.name!r}]."
        )
    # A double holds today's count of seconds only to a few microseconds.
    step = 1 if epoch is None else 10
    ticks = np.rint(np.nan_to_num(seconds) * (1e6 / step)).astype(np.int64) * step
    spans = np.where(np.isnan(seconds), np.timedelta64("NaT", "us"), ticks.astype("timedelta64[us]"))
    return pd.Series(spans if epoch is None else epoch + spans, name=numbers.name)


def is_stata_clock(form: str) -> bool:
    """Whether a format shows a time with no date."""
    match = _STATA.fullmatch(form)
    return bool(match and match[1] in ("c", "C") and _STATA_CLOCK.fullmatch(match[3]))


def _from_stata(numbers: pd.Series, form: str) -> pd.Series | None:
    if not (match := _STATA.fullmatch(form)):
        return None
    unit = match[1] or "d"
    if is_stata_clock(form) and not (numbers.abs() > 366_000 * _DAY).any():
        return _counted(numbers, 1e-3, None)
    if unit == "C":
        leaps = (_LEAPS - _EPOCH) / np.timedelta64(1, "ms") + 1000 * np.arange(1, len(_LEAPS) + 1)
        numbers = numbers - 1000 * np.searchsorted(leaps, numbers, "right")
    if unit in "cCd":
        return _counted(numbers, _DAY if unit == "d" else 1e-3, _EPOCH)
    return _counted(_first_days(numbers, unit), _DAY, _EPOCH)


def _first_days(periods: pd.Series, unit: str) -> pd.Series:
    """The days from 1960 to the start of each period. A Stata year has 52 weeks, the last of them longer."""
    count = np.floor(periods.fillna(0).clip(-1e9, 1e9).to_numpy()).astype(np.int64)
    months = count // 52 * 12 if unit == "w" else (count - 1960 * (unit == "y")) * _MONTHS[unit]
    days = (np.datetime64("1960-01") + months.astype("timedelta64[M]")) - np.datetime64("1960-01-01")
    return periods * 0 + days.astype(float) + (count % 52 * 7 if unit == "w" else 0)


def to_stata(times: pd.Series, observed: pd.Series, form: str) -> tuple[pd.Series, str]:
    """Dates as Stata's numbers, with their format: `form`, if the `observed` ones still fit it.

    Fills of a column of weeks, months or longer periods go to the period whose start is nearest.
    """
    elapsed = times.to_numpy("datetime64[us]") - _EPOCH
    days = pd.Series(elapsed / np.timedelta64(1, "D"))
    match = _STATA.fullmatch(form)
    unit = (match[1] or "d") if match else ""
    if unit in ("w", *_MONTHS):
        length = 365.2425 / 52 if unit == "w" else 365.2425 / 12 * _MONTHS[unit]
        periods = (days / length).round() + 1960 * (unit == "y")
        if (_first_days(periods, unit) == days)[times.isin(observed.dropna())].all():
            return periods, form
    if unit != "c" and (days.dropna() % 1 == 0).all():
        return days, form if unit == "d" else "%td"
    return pd.Series(elapsed / np.timedelta64(1, "ms")), form if unit == "c" else "%tc"
