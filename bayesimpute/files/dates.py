"""Read dates and durations as people spell them, never guessing between day and month."""

import re
from collections.abc import Iterable

import pandas as pd

from bayesimpute.files.hints import Hints

_TIME = r"(?:[ T:,]+\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?)?"
_ISO = r"\d{4}-\d\d?-\d\d?(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| ?[-+]\d\d(?::?\d\d)?)?)?"
_YEAR = r"(?:\d{4}|\d\d)"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_DAY = r"(?:[0-2]?\d|3[01])"
_EITHER = rf"{_DAY}[-/]{_DAY}[-/]{_YEAR}{_TIME}"
_DURATION = r"-?(?:\d+ days?,? \+?)?\d+:[0-5]\d:[0-5]\d(?:\.\d+)?"
# Each spelling with the order of its fields. Dates with dots are day first wherever they are used.
_SPELLINGS = {
    rf"\d{{4}}[/.]\d\d?[/.]\d\d?{_TIME}": "Ymd",
    rf"(?:\d\d?\. ?\d\d?\. ?\d{{4}}|\d\d\.\d\d\.\d\d){_TIME}": "dmY",
    rf"\d\d?[-. ]*{_MONTH}[-, ]*{_YEAR}{_TIME}": "dbY",
    rf"{_MONTH} \d\d?,? \d{{4}}{_TIME}": "bdY",
    _EITHER: "",
}
_ANY = re.compile("|".join([_ISO, _DURATION, *_SPELLINGS]))
_BIRTH = re.compile(r"birth|born|dob|geb|naiss|nacim", re.IGNORECASE)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


def orders_shown(values: Iterable[str]) -> set[str]:
    """The orders of day and month that these values prove, by a day above 12."""
    shown = set()
    for value in filter(re.compile(_EITHER).fullmatch, values):
        first, second = map(int, re.split("[-/]", value)[:2])
        if min(first, second) <= 12 < max(first, second) <= 31:
            shown.add("dmY" if first > 12 else "mdY")
    return shown


def parse(name: str, values: pd.Series, orders: set[str], hints: Hints) -> pd.Series | None:
    """Convert distinct `values`, with NaT for those that are not dates; None if few of them look like one."""
    sample = values[:50].tolist()
    if 2 * sum(bool(_ANY.fullmatch(value)) for value in sample) < len(sample):
        return None
    if (fits := values.str.fullmatch(_DURATION)).mean() >= 0.5:
        return _durations(values.where(fits))
    parts = []
    if len(iso := values[values.str.fullmatch(_ISO)]):
        zoned = iso.str.contains(r":.*[-+Z]")
        if zoned.any() and (not zoned.all() or len(iso) < len(values)):
            iso, values = iso[zoned], iso[zoned].reindex(values.index)
        parts.append(pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=bool(zoned.any())))
    if len(iso) < len(values):
        for pattern, order in _SPELLINGS.items():
            if len(alike := values[values.str.fullmatch(pattern).fillna(False)]):
                parts.append(_in_order(name, alike, order or _order(name, alike, orders, hints), hints))
    return pd.concat(parts).reindex(values.index) if parts else None


def _durations(values: pd.Series) -> pd.Series:
    """A minus before days is theirs alone, as Python and pandas write it; before hours, it is the whole's."""
    parts = values.astype(object).str.extract(r"(?:(-?\d+) days?,? \+?)?(-?)(\d+):(\d+):(.+)")
    days, hours, minutes, seconds = (parts[j].astype(float) for j in (0, 2, 3, 4))
    clock = pd.to_timedelta(60 * hours + minutes, unit="min") + pd.to_timedelta(seconds, unit="s")
    return pd.to_timedelta(days.fillna(0), unit="D") + clock.where(parts[1] != "-", -clock)


def _order(name: str, values: pd.Series, orders: set[str], hints: Hints) -> str:
    if hints.dayfirst is not None:
        return "dmY" if hints.dayfirst else "mdY"
    own = orders_shown(values.str.replace(r"[ T:,].*", "", regex=True).unique().tolist())
    if len(own or orders) == 1:
        return min(own or orders)
    cause = (
        "some with the day first and some with the month" if own else "where day and month could be either"
    )
    raise ValueError(
        f"column {name!r} has dates like {values.iloc[0]!r}, {cause}. "
        f"Pass dayfirst=True or dayfirst=False; or text=[{name!r}] if they are not dates."
    )


def _in_order(name: str, values: pd.Series, order: str, hints: Hints) -> pd.Series:
    tidy = values.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
    tidy = tidy.str.replace(r"^ ?(\w+)[-/., ]+(\w+)[-/., ]+(\d+)[ T:,]*", r"\1 \2 \3 ", regex=True)
    tidy = tidy.str.strip().str.replace(r" ?([AaPp][Mm])$", r" \1", regex=True)
    short = tidy.str.contains(r"^\w{1,3} \w+ \d\d(?: |$)").to_numpy(bool)
    dates = pd.Series(pd.NaT, index=values.index, dtype="datetime64[us]")
    for rows, fields in ((~short, order), (short, order.replace("Y", "y"))):
        for clock in _CLOCKS:
            if (todo := rows & dates.isna().to_numpy()).any():
                form = " ".join(f"%{letter}" for letter in fields) + clock
                dates[todo] = pd.to_datetime(tidy[todo], format=form, errors="coerce").dt.as_unit("us")
    if (rows := short & dates.notna().to_numpy()).any():
        dates[rows] = _in_century(name, dates[rows], values[rows].iloc[0], order, hints)
    return dates


def _in_century(name: str, dates: pd.Series, example: str, order: str, hints: Hints) -> pd.Series:
    """Settle two-digit years, which were read as 1969 to 2068."""
    years = dates.dt.year
    if order == "dmY" and hints.dayfirst is None and (years % 100).between(1, 31).all():
        days = dates.dt.day
        if years.nunique() > days.nunique() + 3 and days.max() - days.min() < days.nunique() + 2:
            raise ValueError(
                f"column {name!r} has dates like {example!r}, where the year may come first. If so, keep it "
                f"with text=[{name!r}] and convert it with pd.to_datetime; if not, pass dayfirst=True."
            )
    if hints.first_year is not None:
        shifts = hints.first_year + (years - hints.first_year) % 100 - years
        for shift in shifts.unique():
            dates = dates.mask(shifts == shift, dates + pd.DateOffset(years=int(shift)))
        return dates
    today = pd.Timestamp.today()
    if dates.max() > today or (_BIRTH.search(name) and years.max() >= 2000):
        late = dates.max().year
        raise ValueError(
            f"column {name!r} has two-digit years, and {late % 100:02} may be {late - 100} or {late}. Pass "
            f"the earliest year that the file can hold, as in first_year={min(late, today.year + 1) - 100}."
        )
    hints.notes.append(
        f"Column {name!r} has two-digit years, read as {years.min()} to {years.max()}. If they are a century "
        "older, pass the earliest year that the file can hold, as in first_year=1900."
    )
    return dates
