"""A note on an automatic decision: text for people, with a column and a code for programs."""

from collections.abc import Hashable
from typing import Any, Self

# Decisions that every table meets. The rest are shown when a result is printed.
_ROUTINE = {
    *("lower_end", "upper_end", "calibrated", "codes"),
    *("kind", "floor", "visited", "compatible", "cluster_level", "derived", "not_applicable", "clusters"),
    *("point_masses", "equation", "family", "transformed", "duplicates", "products", "neighbours", "blocked"),
    *("flexible_noise", "few_values", "screened", "shrunk", "informed", "normal_scores", "random_effects"),
    *("observed_values", "baseline", "relation_for_new_rows"),
}


class Note(str):
    """The text ``"column: what was decided"``.

    Attributes
    ----------
    column : column name or None
        None if it is about the whole table.
    code : str
        The kind of decision, such as ``"kind"``, ``"carried"`` or ``"unsettled"``.
    public : str
        The same note without any level or value from the table.
    """

    column: Hashable
    code: str
    text: str
    without_values: str | None

    def __new__(cls, column: Hashable, code: str, text: str, without_values: str | None = None) -> Self:
        note = super().__new__(cls, _headed(column, text))
        note.column, note.code, note.text, note.without_values = column, code, text, without_values
        return note

    @property
    def public(self) -> str:
        return _headed(self.column, self.without_values or self.text)

    @property
    def routine(self) -> bool:
        return self.code in _ROUTINE

    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Note, tuple(vars(self).values())


def _headed(column: Hashable, text: str) -> str:
    return f"{'all columns' if column is None else column}: {text}"
