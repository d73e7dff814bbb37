"""Lists and numbers as a paper writes them."""

from collections.abc import Hashable, Iterable
from typing import Any

MOST_NAMED = 8


def joined(parts: Iterable[object]) -> str:
    *first, last = map(str, parts)
    return f"{', '.join(first)} and {last}" if first else last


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
