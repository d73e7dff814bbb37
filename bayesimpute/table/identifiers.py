"""Tell a number that only names its row from one that measures something."""

import re
from collections.abc import Hashable

import numpy as np
from scipy import special

_FEWEST = 10
_DISTINCT = 0.98  # a record may have been entered twice
_CHANCE = 1e-6
_MOST_SITES = 20
_NAMING = {
    *("idno", "idnum", "mrn", "seqn", "ssn", "identifier"),
    *(f"{whose}id" for whose in ("", "p", "u", "s", "pt", "pat", "patient", "subj", "usubj", "case", "hh")),
}
_NUMBERING = _NAMING | {
    *("no", "nr", "num", "number", "serial", "record", "row", "rownames", "index", "unnamed", "obs", "key"),
    *("case", "subject", "patient", "participant", "respondent", "person", "name", "code", "pt"),
}
_ORDERING = {
    *("year", "yr", "quarter", "month", "week", "day", "date", "hour", "minute", "second", "time", "t"),
    *("period", "trend", "wave", "age", "dose", "rank", "ranking", "position", "depth", "distance"),
}


def _words(name: Hashable) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))]


def names_cases(name: Hashable) -> bool:
    """Whether a column's name says that it holds the labels of people or records."""
    words = _words(name)
    return bool(words) and (words[-1] in _NUMBERING or not _NAMING.isdisjoint(words))


def is_identifier(name: Hashable, numbers: np.ndarray, complete: bool) -> bool:
    """Whether numbers, in the order of their rows, are serial numbers.

    Those are whole and hardly ever repeat, and either the name says so or a measurement would have repeated.
    A time or a rank counts the rows off too, but means something. A person's number repeats over visits.
    """
    if (numbers != np.rint(numbers)).any():
        return False
    n, words = len(numbers), _words(name)
    if complete and words and words[-1] in _NAMING and len(np.unique(numbers)) > _MOST_SITES:
        return True
    if n < _FEWEST or any(len(np.unique(part)) < _DISTINCT * len(part) for part in (numbers[:1000], numbers)):
        return False
    if not _NAMING.isdisjoint(words):
        return True
    years = numbers.min() >= 1700 and numbers.max() <= 2100
    means = name == "x" or any(word.removesuffix("s") in _ORDERING for word in words)
    if means or (years and not names_cases(name)):
        return False
    steps = np.diff(numbers)
    if (np.abs(steps) == 1).mean() >= 0.9 or (names_cases(name) and (steps > 0).mean() >= _DISTINCT):
        return True
    # Repeats are rarest if all values in the range are equally likely, and are then about Poisson.
    distinct = len(np.unique(numbers))
    expected = -np.log1p(-np.arange(distinct) / (np.ptp(numbers) + 1)).sum()
    return bool((complete or names_cases(name)) and special.pdtr(n - distinct, expected) < _CHANCE)
