"""What a user can say about one column."""

import ast
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import pandas as pd
from pandas.api.types import is_list_like

NUMERIC_KINDS = ("continuous", "count", "date")
LEVELLED_KINDS = ("binary", "ordinal", "nominal")
_WORDED_CONSTANT = re.compile(
    r"[-+]?inf(inity)?|now|today|\d+[-/][a-z]{3,9}[-/]\d+|[a-z]{3}-\d{4}", re.IGNORECASE
)


@dataclass(frozen=True, repr=False, kw_only=True)
class Column:
    """Overrule what is inferred about a column: ``bi.impute(data, columns={"age": bi.Column(...)})``.

    Parameters
    ----------
    kind : {"continuous", "count", "date", "binary", "ordinal", "nominal"}, optional
        How to model the column. Ordinal levels follow the categorical dtype's order, or numeric order.
    method : "pmm" or callable, optional
        ``"pmm"`` fills with observed values only (predictive mean matching). A function makes your own
        PyMC regression this column's equation.
    predictors : sequence of column names, optional
        The only columns that this one is predicted from. By default, all the others.
    missing : sequence, optional
        Values that stand for a gap, such as ``[-999]``.
    real : sequence or True, optional
        Values that look like a missing code, a tick or a misspelling, but mean what they say. True vouches
        for every value of the column.
    blank : optional
        The value that an empty cell stands for, such as 0 in a tick box. Such cells are not gaps.
    bounds : (low, high), optional
        Draws are truncated to this range. ``None`` leaves a side open; ``(None, None)`` also turns off
        an inferred bound. A side may be an expression in other columns, such as ``("admitted", None)``.
    derive : str, optional
        An expression in other columns that computes this one, such as ``"wgt / (hgt / 100)**2"``.
    only_if : str, optional
        A condition under which the column applies, such as ``"smoker == 'yes'"``.
    otherwise : optional
        The value of a gap in a row where `only_if` is false.
    delta : float or dict, optional
        A shift of the imputed values, for gaps that are not missing at random: on the column's scale
        for numbers, in log-odds for categories (``{level: shift}`` for a nominal column).
    delta_if : str, optional
        A condition that limits `delta` to some rows, such as ``"arm == 'treated'"``.
    role : {"carry", "group"}, optional
        ``"carry"`` keeps the column out of the model, gaps and all. ``"group"`` marks the cluster
        label of two-level data.
    """

    kind: str | None = None
    method: str | Callable[..., Any] | None = None
    predictors: Sequence[Hashable] | None = None
    missing: Sequence[Any] = ()
    real: Sequence[Any] | Literal[True] | None = None
    blank: Any = None
    bounds: tuple[Any, Any] | None = None
    derive: str | None = None
    only_if: str | None = None
    otherwise: Any = None
    delta: Any = None
    delta_if: str | None = None
    role: str | None = None

    def __post_init__(self) -> None:
        _check_choice("kind", self.kind, NUMERIC_KINDS + LEVELLED_KINDS)
        _check_choice("role", self.role, ("carry", "group"))
        if not callable(self.method):
            _check_choice("method", self.method, ("pmm",))
        for name in ("predictors", "missing", "real", "bounds"):
            value = getattr(self, name)
            if value is not None and not (name == "real" and value is True):
                object.__setattr__(self, name, tuple(value) if is_list_like(value) else (value,))
        if self.blank is not None and (is_list_like(self.blank) or pd.isna(self.blank)):
            raise ValueError("blank must be one value, such as 0 or 'no'.")
        if self.bounds is not None and len(self.bounds) != 2:
            raise ValueError("bounds must be a pair (low, high); use None for an open side.")
        if (self.only_if is None) != (self.otherwise is None):
            raise ValueError("only_if and otherwise go together: give the condition and the value elsewhere.")
        if self.delta_if is not None and self.delta is None:
            raise ValueError("delta_if needs delta, the shift to apply in those rows.")
        for name in ("derive", "only_if", "delta_if"):
            if (text := getattr(self, name)) is not None and not (isinstance(text, str) and text.strip()):
                raise ValueError(f"{name} must be an expression written as text, not {text!r}.")
        if self.only_if and (is_list_like(self.otherwise) or pd.isna(self.otherwise)):
            raise ValueError("otherwise must be one value, such as 0 or 'none': every gap gets filled.")
        drawing = [name for name in ("method", "predictors", "delta") if name in self.given()]
        if self.derive and drawing:
            raise ValueError(f"A derived column is computed, so set {drawing[0]} on the columns it reads.")
        if self.derive and self.bound_expressions:
            raise ValueError(
                "A derived column is computed, so its bounds must be numbers. Bound what it reads."
            )
        if self.role and (idle := drawing + [name for name in ("derive", "only_if") if getattr(self, name)]):
            raise ValueError(f"A column with role={self.role!r} is never imputed. Remove {idle[0]}.")
        if self.role == "group" and self.kind not in (None, "nominal"):
            raise ValueError("role='group' makes a column's values labels. Remove kind.")

    @property
    def bound_expressions(self) -> dict[int, str]:
        """The sides of `bounds` that read other columns: -1 for the lower, and 1 for the upper."""
        return {side: x for side, x in zip((-1, 1), self.bounds or (), strict=False) if _is_expression(x)}

    def given(self) -> dict[str, Any]:
        """The settings that differ from their defaults."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {k: v for k, v in values.items() if v is not None and not (k == "missing" and not v)}

    def __repr__(self) -> str:
        return f"Column({', '.join(f'{name}={value!r}' for name, value in self.given().items())})"


def fixed_side(bound: Any) -> Any:
    """One side of `bounds`, or None if it is an expression."""
    return None if _is_expression(bound) else bound


def _is_expression(bound: Any) -> bool:
    """Text may also be a date or a duration, such as "2020-01-01" or "3 days"."""
    if not isinstance(bound, str) or _WORDED_CONSTANT.fullmatch(bound.strip()):
        return False
    try:
        return any(isinstance(node, ast.Name) for node in ast.walk(ast.parse(bound.strip(), mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "`" in bound


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise ValueError(f"{name}={value!r} is not known. Use one of {', '.join(map(repr, choices))}.")
