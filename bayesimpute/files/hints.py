"""What the user said about a file, and what the reader has to say back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

GAP_SPELLINGS = (
    *("", ".", "NA", "N/A", "n/a", "N/a", "N.A.", "n.a.", "NaN", "nan", "NAN", "NaT", "NULL", "null", "<NA>"),
    *("#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"),
)


@dataclass
class Hints:
    """The options of `read`, plus the notes gathered while reading."""

    missing: Sequence[str] = ()
    text: Sequence[str] = ()
    declared: Mapping[str, str | float] = field(default_factory=dict)
    decimal: str | None = None
    dayfirst: bool | None = None
    first_year: int | None = None
    skip: int | None = None
    header: int | None = None
    footer: int | None = None
    ragged: bool = False
    names: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def gaps(self) -> set[str]:
        return {*GAP_SPELLINGS, *self.missing}


def spelt(code: object) -> str:
    """A code as people write it: 9, not 9.0."""
    return repr(float(code)).removesuffix(".0") if isinstance(code, float) else str(code)
