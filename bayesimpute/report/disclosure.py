"""What a report may print: nothing that names a person, or that few enough people hold to point at one."""

import re
from collections.abc import Hashable, Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from bayesimpute.plots.scales import FEWEST_SHARING
from bayesimpute.table import Table, frames
from bayesimpute.table.column import fixed_side
from bayesimpute.table.identifiers import names_cases
from bayesimpute.table.missing_codes import CODES, is_gap_word
from bayesimpute.table.units import family

_MOST_CATEGORIES = 20  # more labels than this may be people, families or small places
_LITERAL = re.compile(r"""'([^']*)'|"([^"]*)"|(?:(?<=[=!]=)|(?<=[=!]= ))(\d{4,})\b""")


def _may_be_people(levels: Any) -> bool:
    """Many labels, or several that are one word and a number, as P01 and P02 are."""
    stems = {re.sub(r"(?<=[A-Za-z])[-_ #]?\d+$", "", str(level)) for level in levels}
    return len(levels) > _MOST_CATEGORIES or (len(levels) > 5 and len(stems) == 1)


class Disclosure:
    """The private columns, levels and values of one table."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @cached_property
    def naming(self) -> set[Hashable]:
        """The columns whose values may be names or numbers of people."""
        labels = (f for f in self.table.fields if f.kind == "nominal" and _may_be_people(f.levels))
        return {
            *self.table.carried,
            *(field.name for field in labels),
            *(f.name for f in self.table.fields if f.spec.role == "group" or names_cases(f.name)),
        }

    def open_levels(self, j: int) -> np.ndarray:
        """Which of field j's levels can be named."""
        coded, field = self.table.values[j], self.table.fields[j]
        counts = np.bincount(coded[~np.isnan(coded)].astype(np.intp), minlength=field.n_levels)
        return (counts >= FEWEST_SHARING) & (field.name not in self.naming)

    def rule(self, text: str) -> str:
        """A condition or expression, unless it picks out rows by a name."""
        read = [str(name) for name in self.naming if re.search(rf"(?<!\w){re.escape(str(name))}(?!\w)", text)]
        return f"a rule on {' and '.join(sorted(read))}" if read else self.formula(text)

    def formula(self, text: str) -> str:
        """A formula without the private values that it spells out."""
        return _LITERAL.sub(lambda m: "..." if "".join(m.groups("")) in self._labels else m[0], text)

    def shared(self, name: Hashable, value: object) -> bool:
        """Whether a setting's value is a customary code, or held by no row or by enough of them."""
        if is_gap_word(str(value)) or (isinstance(value, Real) and float(value) in CODES):
            return True
        rows = frames.holds(self.table.frame[name], [value]).sum()
        return bool(rows == 0 or (rows >= FEWEST_SHARING and name not in self.naming))

    def setting(self, name: Hashable, key: str, value: Any) -> str:
        """One of a column's settings, as it can be printed."""
        if key in ("derive", "only_if", "delta_if"):
            return repr(self.rule(value))
        if key == "bounds":
            return repr(tuple(side if fixed_side(side) is side else self.rule(side) for side in value))
        named = value if key in ("missing", "real", "delta") and isinstance(value, tuple | Mapping) else ()
        return getattr(value, "__name__", repr(value)) if all(self.shared(name, x) for x in named) else "..."

    def open_term(self, term: object) -> bool:
        """Whether a coefficient belongs to no private level."""
        text = str(term)
        levels = {text, *text.split(": "), *text.split("|"), *re.findall(r"\[(?:T\.)?(.*?)\]", text)}
        levels |= {text.partition("[")[0].removeprefix(f"{name}_") for name in self.table.frame}  # a dummy
        levels |= set(map("".join, _LITERAL.findall(text)))
        coded = (self._private(name) for name in self.table.frame.columns if f"C({name}" in text)
        return all(levels.isdisjoint(private) for private in (self._labels, *coded))

    def open_remark(self, text: str) -> bool:
        """Whether a note on an analysis quotes no private level."""
        worded = (label for label in self._labels if label in text and not label.replace(".", "").isdigit())
        quoted = any(re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text) for label in worded)
        return not quoted and ("[" not in text or self.open_term(text))

    @cached_property
    def _labels(self) -> set[str]:
        frame = self.table.frame
        labelled = (name for name in frame if name in self.naming or family(frame[name].dropna()) == "label")
        return set().union(*map(self._private, labelled)) - {*map(str, frame.columns), ""}

    def _private(self, name: Hashable) -> set[str]:
        counts = self.table.frame[name].dropna().astype(str).value_counts()
        private = counts.index if name in self.naming else counts.index[counts < FEWEST_SHARING]
        return {*private, *(value.removesuffix(".0") for value in private)}
