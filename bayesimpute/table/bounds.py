"""The bounds that a column's observed values show.

The observed range is no bound in itself: where the high values are the missing ones, fills must pass it.
"""

from collections.abc import Hashable

import numpy as np

from bayesimpute.table.notes import Note

WELL_OBSERVED = 20
SCALE_POINTS = 31  # the days of a month
_WHOLES = (1.0, 100.0)


def shown_bounds(
    name: Hashable, numbers: np.ndarray, kind: str, quantity: bool
) -> tuple[tuple[float, float], list[Note]]:
    """The bounds, and a note for each. Only a `quantity`, unlike a date, has a meaningful zero."""
    distinct, counts = np.unique(numbers, return_counts=True)
    low, high, notes = -np.inf, np.inf, []
    if quantity and distinct[0] >= 0:
        if evidence := _floor(numbers, kind):
            low, notes = 0.0, [Note(name, "floor", f"bounded below by 0, as {evidence}")]
        if whole := next((top for top in _WHOLES if _presses(numbers, top)), None):
            high = whole
            notes.append(Note(name, "upper_end", f"bounded above by {whole:g}, as its values end there"))
    if distinct[0] > low and (evidence := _end(counts)):
        low, notes = distinct[0], [note for note in notes if note.code != "floor"]
        notes.append(Note(name, "lower_end", f"bounded below by its least value, as {evidence}"))
    if high == np.inf and (evidence := _end(counts[::-1])):
        high = distinct[-1]
        notes.append(Note(name, "upper_end", f"bounded above by its greatest value, as {evidence}"))
    return (float(low), float(high)), notes


def _floor(numbers: np.ndarray, kind: str) -> str | None:
    """Why a quantity with no negative value is taken to have none."""
    if kind == "count":
        return "it counts"
    if len(numbers) >= WELL_OBSERVED or np.count_nonzero(numbers == 0) >= 3:
        return "no value is negative"
    return None


def _presses(numbers: np.ndarray, top: float) -> bool:
    """Whether the values of a share or a percentage reach its top, or crowd under it, and stop there."""
    if not 0.9 * top < numbers.max() <= top:
        return False
    return bool(np.sum(numbers == top) > 1 or np.sum(numbers > top - numbers.std() / 4) >= 5)


def _end(counts: np.ndarray) -> str | None:
    """Why the values cannot pass the first of those that are counted: their tail does not thin out."""
    if len(counts) < 2 or counts[0] < max(5, 0.01 * counts.sum()):
        return None
    if len(counts) <= SCALE_POINTS:
        return "that looks like the end of a scale"
    return "values pile up there" if counts[0] >= 2 * counts[1:3].max() else None
