"""The one detector of values that stand for a gap: numbers such as -999, dates such as 9999-12-31, and words.

A number is suspected only if it is a customary code, and its column would hardly have produced it.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_WIDTHS = range(2, 11)
_NINES = [float("9" * width) for width in _WIDTHS] + [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_SURVEY = [float("9" * (width - 1) + last) for width in _WIDTHS for last in "678"]
_SURVEY += [float(digit * width) for width in _WIDTHS for digit in "678"]
_LONG = np.array([*_NINES, *_SURVEY])
CODES = np.unique([*_LONG, *-_LONG, *range(-9, 0), 7, 8, 9, -9.9, -9.99])
_CHANCE = 1e-4  # of a column's own tail giving what is seen
_COMMON = 5  # rows, for a value at the end of a column to be no stray
_DATES = ["1582-10-14", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1960-01-01", "1970-01-01"]
_LAST_YEARS = (2099, 2999, 9999)

_MARKS = r"[-–—.?_]+|#?n[/.]?a\.?|nan|nat|<na>|\(?(null|blank|empty)\)?|#[a-z/0]+[!?]|-9+|9{3,}|-?9{2,}\.9+"
_NON_ANSWERS = (
    r"((system|user) )?missing( data| value)?|unknown|unk|n/?[dk]|nr|dk(/\w+)?|refus(ed|al)|declined"
    r"|(don'?t|do not|does not|doesn'?t|didn'?t) (know|apply)|inap(plicable)?|iap|no (answer|response|data)"
    r"|not (applicable|available|known|recorded|reported|stated|asked|answered|ascertained|done|measured)"
    r"|(prefer|rather) not to \w+|can'?t (say|choose)"
)
# A code may come before the words, as in "9. Refused", and more words after them.
_GAP_WORD = re.compile(rf"{_MARKS}|([(\[]?-?\d+[)\].:= ]+)?({_NON_ANSWERS})( to \w+|[ ]?[/(,].*)?\.?")


def suspected_codes(numbers: np.ndarray) -> list[float]:
    """The values of a column without gaps that look like codes for a gap."""
    values, counts = np.unique(numbers, return_counts=True)
    if numbers.dtype == np.float32:
        values = values.astype(str)  # so that 99.9 stays 99.9
    values = values.astype(float)
    coded = np.isin(values, CODES)
    if not coded.any() or len(values) < 2 or np.array_equal(values, -values[::-1]):
        return []
    found = _beyond(values, counts, coded)
    found |= _beyond(-values[::-1], counts[::-1], (coded & (values < 0))[::-1], below=True)[::-1]
    found |= _negative(values, counts, coded) | _piled(values, counts)
    return values[found].tolist()


def _beyond(values: np.ndarray, counts: np.ndarray, coded: np.ndarray, below: bool = False) -> np.ndarray:
    """Codes at the top of sorted values, cut off from the others by more than the tail's own spacing."""
    found = np.zeros(len(values), bool)
    coded = coded & (values > 0)
    first = len(values) - np.argmin(coded[::-1]) if not coded.all() else 1
    for cut in range(first, len(values)):
        if _stands_apart(values[:cut], counts[:cut], values[cut:], counts[cut:].sum(), below):
            found[cut:] = True
            break
    return found


def _stands_apart(rest: np.ndarray, counts: np.ndarray, codes: np.ndarray, rows: int, below: bool) -> bool:
    gap, width = codes[0] - rest[-1], rest[-1] - rest[0]
    if len(rest) == 1:
        return bool(abs(rest[0]) <= 1 and codes[0] >= (7 if below else 99))
    if codes[0] < 10 and not below:
        # 8 and 9 are codes only after a short scale that stops dead: 1, 2, 4, 8 are doses, and 7 is a week.
        scale = rest[0] in (0, 1) and np.array_equal(rest, rest[0] + np.arange(len(rest)))
        stops = counts[-1] >= max(2 * _COMMON, counts[-2] / 4, 0.02 * counts.sum())
        stops |= codes[-1] == 9 and rows >= max(_COMMON, 2 * counts[-1])
        return bool(scale and stops and gap > {9: 1, 8: 2}.get(codes[-1], np.inf))
    empty = gap / np.diff(rest[-6:]).max() - 1
    if empty < 1:
        return False
    # A tail does not rise, so a value is at least as likely in each empty step as on a code.
    repeated = (len(codes) / (len(codes) + empty)) ** rows < _CHANCE
    # A skewed column may reach as many times past its top as its top lies past its middle.
    remote = (gap + width) / width > max(2, width / (np.median(rest) - rest[0]))
    return bool(repeated or (remote and empty >= 10))


def _negative(values: np.ndarray, counts: np.ndarray, coded: np.ndarray) -> np.ndarray:
    """Negative codes in a column that has no other negative value, and does not taper off into them."""
    negative = values < 0
    rest = values[~negative]
    if not negative.any() or not coded[negative].all() or len(rest) < 3:
        return np.zeros(len(values), bool)
    own = values[negative]
    if (rest != np.rint(rest)).mean() > 0.5 or own[-1] <= -7:
        return negative
    abrupt = counts[0] >= _COMMON and counts[0] >= counts[1] / 4
    floor = len(own) == 1 and counts[1] >= max(10 * counts[0], counts.max() / 2)
    return negative & bool(rest[-1] > -2 * own[0] and (abrupt or floor))


def _piled(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A run of nines among the other values that is far commoner than any of them but zero."""
    nines = np.isin(np.abs(values), _NINES)
    others = counts[~nines & (values != 0)]
    if len(others) < 10:
        return np.zeros(len(values), bool)
    return nines & (counts >= max(4 * others.max(), 2 * _COMMON))


def suspected_dates(times: pd.Series) -> list[str]:
    """Dates that programs write for an empty field, if they lie far from the others."""
    distinct = pd.DatetimeIndex(times.unique()).tz_localize(None)
    coded = distinct.strftime("%Y-%m-%d").isin(_DATES) if distinct.min().year <= 1970 else False
    coded = coded | distinct.year.isin(_LAST_YEARS) | (distinct.year == 1)
    rest = distinct[~coded]
    if not coded.any() or len(rest) < 2:
        return []
    years = rest.year.min(), rest.year.max()
    reach = max((years[1] - years[0]) / 2, 5)
    far = (distinct.year < years[0] - reach) | (distinct.year > years[1] + reach)
    return [str(day).removesuffix(" 00:00:00") for day in distinct[coded & far].sort_values()]


def gap_words(levels: Iterable[object]) -> list[str]:
    """The levels that say "no value" or "no answer"."""
    words = [level for level in levels if isinstance(level, str)]
    found = [w for w in words if _GAP_WORD.fullmatch(" ".join(w.lower().replace("’", "'").split()))]
    others = [word for word in words if word not in found]
    if any(set(word) <= set("+-/") for word in others):  # a test's results
        found = [word for word in found if set(word) != {"-"}]
    for shape in (re.compile("[A-Z]{2}"), re.compile("[A-Z][a-z]")):
        # Namibia and Denmark among countries, and sodium among elements.
        if sum(bool(shape.fullmatch(word)) and word.lower() != "no" for word in others) > 1:
            found = [word for word in found if not shape.fullmatch(word)]
    return found
