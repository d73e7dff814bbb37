"""The one detector of values that stand for a gap: numbers such as -999, dates such as 9999-12-31, and words.

A number is suspected only if it is a customary code or a far pile, and its column would hardly have made it.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_WIDTHS = range(2, 11)
_NINES = [float("9" * width) for width in _WIDTHS]
_NINES += [float(f"{'9' * width}.{'9' * places}") for width in range(2, 6) for places in (1, 2, 3)]
_SURVEY = [float("9" * (width - 1) + last) for width in _WIDTHS for last in "678"]
_SURVEY += [float(digit * width) for width in _WIDTHS for digit in "678"]
_LONG = np.array([*_NINES, *_SURVEY, 995, 9995, 32767, 32768, 65535, 2**31 - 1, 2**31])
CODES = np.unique([*_LONG, *-_LONG, *range(-9, 0), 7, 8, 9, -9.9, -9.99])
_CHANCE = 1e-4  # of a column's own tail giving what is seen
_COMMON = 5  # rows, for a value at the end of a column to be no stray
_DATES = ["1582-10-14", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1960-01-01", "1970-01-01"]
_LAST_YEARS = (2099, 2999, 9999)

_MARKS = re.compile(r"[-–—.?_]+|#?n ?[/.]? ?a\.?|[nk]\.[ad]\.|#[a-z/0]+[!?]|-9+|9{3,}|-?9{2,}\.9+")
WITHHELD = (
    r"refus(ed|al)|declined|unknown|unk|undisclosed|undetermined|unanswered|unspecified|illegible|n/?[dk]|nr"
    r"|dk(/\w+)?|(don'?t|do not|does not|doesn'?t|didn'?t) know|(can'?t|cannot) (say|choose|remember)"
    r"|no (answer|response|reply)|non ?response|(prefer|rather) not( \w+)?|not (sure|available|known|recorded"
    r"|reported|stated|specified|given|provided|answered|ascertained|done|measured|collected|assessed)"
    r"|keine angabe|wei(ß|ss) nicht|unbekannt|ne sait pas|no (sabe|contesta)"
)
UNEXPLAINED = r"missing( data| values?)?|no (data|info(rmation)?)|undefined|nan|nat|na|null|blank|empty"
INAPPLICABLE = (
    r"(don'?t|do not|does not|doesn'?t|didn'?t) apply|not (applicable|asked|in universe)|inap(plicable)?|iap"
    r"|niu|(valid|legitimate|logical) skip|missing by design"
)
# A code may come before the words, as in "9. Refused", and more words after them.
_GAP_WORD = re.compile(
    r"(-?\d+[)\].:= ]+)?((system|user|item|question|respondent|patient) )?"
    rf"({WITHHELD}|{UNEXPLAINED}|{INAPPLICABLE})( to .*| ?[/(,].*)?\.?"
)
# Beside these, the words are outcomes, as "not given" is beside "given".
_OUTCOMES = {"declined": "approved accepted improved", "refused": "accepted granted", "missing": "present"}


def suspected_codes(numbers: np.ndarray) -> list[float]:
    """The values of a column without gaps that look like codes for a gap."""
    values, counts = np.unique(numbers, return_counts=True)
    if numbers.dtype == np.float32:
        values = values.astype(str)  # so that 99.9 stays 99.9
    values = values.astype(float)
    if len(values) < 2 or np.array_equal(values, -values[::-1]):
        return []
    coded = np.isin(values, CODES) | _far_piles(values, counts)
    prices = np.count_nonzero(~coded) > 1 and values[0] > 0 and (np.ceil(values + 0.005) % 10 == 0).all()
    if prices or not coded.any():
        return []
    found = _beyond(values, counts, coded)
    found |= _beyond(-values[::-1], counts[::-1], (coded & (values < 0))[::-1], below=True)[::-1]
    found |= _negative(values, counts, coded) | _piled(values, counts)
    return values[found].tolist()


def _far_piles(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An instrument's own code: an end that many rows share, very far out or the only negative value."""
    found = np.zeros(len(values), bool)
    if len(values) > 10:
        found[0] = values[1] - values[0] > (1 if values[0] < 0 <= values[1] else 20) * np.ptp(values[1:])
        found[-1] = values[-1] - values[-2] > 20 * np.ptp(values[:-1])
    return found & (counts >= _COMMON) & (values != 0)


def _beyond(values: np.ndarray, counts: np.ndarray, coded: np.ndarray, below: bool = False) -> np.ndarray:
    """Codes at the top of sorted values, cut off from the others by more than the tail's own spacing."""
    found = np.zeros(len(values), bool)
    coded = coded & (values > 0)
    common = np.flatnonzero(coded & (counts >= _COMMON) & (values >= 99))
    # A typing error or two past a code does not make it a value.
    end = common[-1] + 1 if len(common) and counts[common[-1] + 1 :].sum() <= 2 else len(values)
    first = end - np.argmin(coded[:end][::-1]) if not coded[:end].all() else 1
    for cut in range(first, end):
        if _stands_apart(values[:cut], counts[:cut], values[cut:end], counts[cut:end].sum(), below):
            found[cut:] = coded[cut:]
            break
    return found


def _stands_apart(rest: np.ndarray, counts: np.ndarray, codes: np.ndarray, rows: int, below: bool) -> bool:
    gap, width = codes[0] - rest[-1], rest[-1] - rest[0]
    if len(rest) == 1:
        return bool(abs(rest[0]) <= 1 and codes[0] >= (7 if below else 99))
    if codes[0] < 10 and not below:
        # 8 and 9 are codes only after a short scale that stops dead: 1, 2, 4, 8 are doses, and 7 is a week.
        # A count's tail tapers, and skips one value by chance far more often than three.
        scale = rest[0] in (0, 1) and np.array_equal(rest, rest[0] + np.arange(len(rest)))
        stops = counts[-1] >= max(2 * _COMMON, counts[-2] / 4, 0.02 * counts.sum(), counts.max() / gap**2)
        stops |= codes[-1] == 9 and rows >= max(_COMMON * len(codes), 2 * counts[-1])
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


def plain_words(label: str) -> str:
    """Words without the case, brackets and joints of ``[Not_Available]``."""
    words = re.sub(r"(?<=[a-z])[-_](?=[a-z])", " ", label.lower().replace("’", "'"))
    return " ".join(words.split()).lstrip("([<").rstrip(")]>")


def is_gap_word(label: str) -> bool:
    """Whether words stand in place of a value, for whatever reason."""
    choices = plain_words(label).split(" or ")  # "unknown or no account" is a category
    return all(_MARKS.fullmatch(words) or _GAP_WORD.fullmatch(words) for words in choices)


def _opposites(word: str) -> list[str]:
    return _OUTCOMES.get(word, "").split() or re.findall(r"^(?:not? |non.?|un)(\w+)$", word)


def gap_words(levels: Iterable[object]) -> list[str]:
    """The levels that say "no value" or "no answer", given the other levels."""
    words = [level for level in levels if isinstance(level, str)]
    found = list(filter(is_gap_word, words))
    others = [word for word in words if word not in found]
    said = {last for word in others for last in word.lower().split()[-1:]}
    found = [word for word in found if said.isdisjoint(_opposites(word.lower()))]
    if any(set(word) <= set("+-/") for word in others):  # a test's results
        found = [word for word in found if set(word) != {"-"}]
    for shape in (re.compile("[A-Z]{2}"), re.compile("[A-Z][a-z]")):
        # Namibia and Denmark among countries, and sodium among elements.
        if sum(bool(shape.fullmatch(word)) and word.lower() != "no" for word in others) > 1:
            found = [word for word in found if not shape.fullmatch(word)]
    return found
