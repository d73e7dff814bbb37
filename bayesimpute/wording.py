"""Lists and numbers in words, for messages and for the methods paragraph."""

from collections.abc import Hashable, Iterable
from typing import Any

MOST_NAMED = 8


def joined(parts: Iterable[object]) -> str:
    *first, last = map(str, parts)
    return f"{', '.join(first)} and {last}" if first else last


def listed(names: Iterable[object], most: int = MOST_NAMED) -> str:
    """The first few, and how many more there are."""
    words = [str(name) for name in names]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def cited(values: Iterable[object], most: int = 4) -> str:
    """As `listed`, with text in quotation marks and cut short."""
    return listed((repr(value[:40] if isinstance(value, str) else value) for value in values), most)


def named(names: Iterable[object]) -> str:
    """Variables by name, or their number if the list would be too long to read."""
    names = list(names)
    return joined(names) if len(names) <= MOST_NAMED else f"{len(names):,} variables"


def was(items: Any) -> str:
    return "was" if len(items) == 1 else "were"


def number(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def describe_order(order: list[Hashable], weighted: bool, target: Hashable | None) -> str:
    gain = f"{'entropy-weighted ' * weighted}information gain"
    about = "the other variables" if target is None else target
    shown = f" ({', '.join(map(str, order))})" if len(order) <= MOST_NAMED else ""
    return f"The order{shown} was set by {gain} about {about}."
