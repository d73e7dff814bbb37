"""Completed tables as pooling takes them: a list, one stacked frame, or a result that knows its model.

Beyond being a sequence, a source of tables may have any of these.

- `suited_to(request, redraw)` gives a `Suited`.
- `cautions` are lines for every summary.
- `family_of(formula)` is the family that the imputation was told for it.
- `frames` are the tables for pandas. Where whole tables are too large, `frames_for(formula)` gives the
  columns that it reads, and `sample` is some rows of a table.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from bayesimpute.analysis.fits import require_several
from bayesimpute.formula.demands import Request, demands
from bayesimpute.formula.design import levels_of
from bayesimpute.formula.parsing import Formula
from bayesimpute.table.frames import Lazy, as_frame, is_frame, is_polars
from bayesimpute.table.stacks import unstack


class Suited(NamedTuple):
    """The answer of a source of tables to a `Request`."""

    redrawn: Any = None  # the tables to use in its place
    notes: Sequence[str] = ()
    untold: Sequence[str] = ()  # the parts of the formula that the tables are known not to respect


class _Stack(list[Any]):
    """The tables of a stacked frame, which does not say what their imputation was told."""

    def __init__(self, stack: Any) -> None:
        self.frames = unstack(as_frame(stack))
        if not self.frames:
            raise TypeError(
                "Pooling needs the m completed tables, not one DataFrame. Pass bi.impute(data), or a stack "
                "whose column '.imp' numbers the tables, as mice's complete(imp, 'long') gives."
            )
        if is_polars(stack):
            import polars as pl

            super().__init__(map(pl.from_pandas, self.frames))
        else:
            super().__init__(frame.copy() for frame in self.frames)  # a function may change its table

    def suited_to(self, request: Request, redraw: bool) -> Suited:
        if request.formula is None:
            return Suited()
        first = self.frames[0]
        numeric = [name for name, column in first.items() if not levels_of(column) and column.nunique() > 2]
        formula = Formula.parse(request.formula, first.columns)
        parts = [*demands(formula, (), numeric).values(), *(["the clusters"] if formula.group else [])]
        caution = (
            f"Unless the imputation was told of {', '.join(parts)}, these estimates can be biased, usually "
            "towards zero. Impute with analysis= (--analysis), or pool a saved .nc result, which draws "
            "compatible tables."
        )
        return Suited(notes=[caution] if parts else [])


def as_sequence(tables: Iterable[Any]) -> Sequence[Any]:
    """The completed tables, in the library that they came in."""
    if is_frame(tables):
        tables = _Stack(tables)
    sequence = tables if isinstance(tables, Sequence) else list(tables)
    require_several(len(sequence))
    return sequence


def as_frames(
    tables: Sequence[Any], formula: str | None = None
) -> tuple[Sequence[pd.DataFrame], pd.DataFrame]:
    """Completed tables as a sequence of pandas DataFrames, and the first of them."""
    if formula and hasattr(tables, "frames_for"):
        tables = tables.frames_for(formula)
    tables = getattr(tables, "frames", tables)
    first = tables[0]
    if not isinstance(first, pd.DataFrame):
        tables = Lazy(as_frame, tables)
    return tables, as_frame(first)


def cautions(tables: Sequence[Any]) -> list[str]:
    return list(getattr(tables, "cautions", ()))


def example(tables: Sequence[Any]) -> tuple[pd.DataFrame, bool]:
    """The first table, or else a sample of its rows; and whether it is whole."""
    return (tables.sample, False) if hasattr(tables, "sample") else (as_frames(tables)[1], True)
