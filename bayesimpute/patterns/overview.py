"""`missingness`: how much is missing, in which patterns, and what predicts it."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.numerics.masks import distinct_patterns
from bayesimpute.patterns.association import holm, with_levels, with_numbers
from bayesimpute.table import Column, Table

_SHOWN_PATTERNS, _SHOWN_COLUMNS = 10, 40


def _flux(patterns: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """The statistics of van Buuren (2018, section 4.1), by column, under their names in mice."""
    width, gaps = patterns.shape[1], patterns.sum(axis=1)
    missing, observed = counts @ patterns, counts @ ~patterns
    inbound, outbound = (counts * (width - gaps)) @ patterns, (counts * gaps) @ ~patterns

    def share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return part / np.maximum(whole, 1)

    return {
        "missing": missing,
        "fraction": missing / counts.sum(),
        "influx": share(inbound, observed.sum()),
        "outflux": share(outbound, missing.sum()),
        "ainb": share(inbound, missing * (width - 1)),
        "aout": share(outbound, observed * (width - 1)),
        "fico": share((counts * (gaps > 0)) @ ~patterns, observed),
    }


def _part(shown: int, total: int) -> str:
    return f" (the first {shown} of {total:,})" if shown < total else ""


class Missingness:
    """A table's gaps, described. Made by `missingness`.

    Attributes
    ----------
    columns : DataFrame
        By column: the number `missing` and their `fraction`; `influx` (how well its gaps are covered by
        other columns' values) and `outflux` (how much of the others' gaps its values cover); and `ainb`,
        `aout` and `fico` as in mice.
    patterns : DataFrame
        A row for each pattern, commonest first, True where a column is missing. The index holds the number
        of `rows` with that pattern and its number of `gaps`.
    rows, complete_rows : int
    monotone : bool
        Whether the columns can be ordered so that a gap is followed only by gaps, as in dropout.
    """

    def __init__(self, table: Table) -> None:
        self._table, names = table, table.frame.columns
        self._missing = np.column_stack([table.gaps_of(name) for name in names])
        patterns, _, counts = distinct_patterns(self._missing)
        gaps = patterns.sum(axis=1)
        self.columns = pd.DataFrame(_flux(patterns, counts), index=names)
        order = np.lexsort([gaps, -counts])
        index = pd.MultiIndex.from_arrays([counts[order], gaps[order]], names=["rows", "gaps"])
        self.patterns = pd.DataFrame(patterns[order], index, names)
        self.rows, self.complete_rows = table.n_rows, int(counts[gaps == 0].sum())
        nested = patterns[np.argsort(gaps)]
        self.monotone = bool((nested[1:] >= nested[:-1]).all())

    def _associations(self) -> Iterator[tuple[int, Hashable, float, float, str]]:
        incomplete = np.flatnonzero(self._missing.any(axis=0))
        for field, values in zip(self._table.fields, self._table.values, strict=True):
            seen = ~np.isnan(values)
            x, gaps = values[seen], self._missing[seen][:, incomplete]
            varies = gaps.any(axis=0) & ~gaps.all(axis=0)
            if not varies.any() or x.min() == x.max():
                continue
            gaps = gaps[:, varies].astype(float)
            if field.levels is None:
                found = with_numbers(x, gaps)
            else:
                found = with_levels(x.astype(np.intp), field.levels, gaps)
            # Less what chance alone explains, which grows with the number of levels.
            adjusted = 1 - (1 - found.explained) * (len(x) - 1) / max(len(x) - 1 - found.df, 1)
            strength, p = np.sqrt(adjusted.clip(0, 1)), special.chdtrc(found.df, found.statistic)
            for i, position in enumerate(incomplete[varies]):
                yield position, field.name, strength[i], p[i], found.where[i]

    @cached_property
    def predictors(self) -> pd.DataFrame:
        """For each incomplete column, how each other column predicts its gaps, strongest first.

        `strength` is a correlation from 0 to 1, `p` is Holm-adjusted over that column's predictors, and
        `where` says at which of the predictor's values the gaps gather.
        """
        labels = ["column", "predictor", "strength", "p", "where"]
        frame = pd.DataFrame(self._associations(), columns=labels).astype({"strength": float, "p": float})
        frame["p"] = frame.groupby("column")["p"].transform(lambda p: holm(p.to_numpy()))
        frame = frame.sort_values(["column", "strength"], ascending=[True, False])
        frame["column"] = self.columns.index.to_flat_index().take(frame["column"].astype(int))
        return frame.set_index(["column", "predictor"])

    def _headline(self) -> str:
        missing, cells = int(self.columns["missing"].sum()), self._missing.size
        if not missing:
            return f"No gaps in {self.rows:,} rows and {len(self.columns)} columns."
        return (
            f"{missing:,} of {cells:,} cells are missing ({missing / cells:.1%}), in "
            f"{(self.columns['missing'] > 0).sum()} of {len(self.columns)} columns. "
            f"{self.complete_rows:,} of {self.rows:,} rows are complete "
            f"({self.complete_rows / self.rows:.1%})."
        )

    def _sections(self) -> list[tuple[str, pd.DataFrame]]:
        """The tables that the reprs show, as text, each with its caption."""
        order = np.argsort(-self.columns["missing"].to_numpy(), kind="stable")
        order = order[: np.count_nonzero(self.columns["missing"])]
        if not len(order):
            return []
        shown = self.columns.iloc[order[:_SHOWN_COLUMNS]]
        best: dict[Hashable, str] = {}
        for (name, predictor), strength, _, where in self.predictors.query("p < 0.05").itertuples():
            best.setdefault(name, f"{predictor}: {where} ({strength:.2f})")
        columns = pd.DataFrame(
            {
                "missing": shown["missing"],
                "share": shown["fraction"].map("{:.1%}".format),
                **{name: shown[name].map("{:.2f}".format) for name in ("influx", "outflux")},
                "most missing at (strength)": [best.get(name, "-") for name in shown.index],
            }
        )
        common = self.patterns.iloc[:_SHOWN_PATTERNS, order[:_SHOWN_COLUMNS]].droplevel("gaps")
        grid = pd.DataFrame(np.where(common.T, "x", "."), shown.index, common.index)
        kind = "Monotone patterns" if self.monotone else "Patterns"
        return [
            (f"Incomplete columns{_part(len(shown), len(order))}", columns),
            (f"{kind}, with x for a gap{_part(len(common), len(self.patterns))}", grid),
        ]

    def __repr__(self) -> str:
        tables = [f"{caption}\n{frame.to_string()}" for caption, frame in self._sections()]
        return "\n\n".join([self._headline(), *tables])

    def _repr_html_(self) -> str:
        sections = self._sections()
        tables = "".join(f"<p><strong>{head}</strong></p>{body.to_html(border=0)}" for head, body in sections)
        return f"<div><p>{escape(self._headline())}</p>{tables}</div>"


def missingness(data: Any, columns: Mapping[Hashable, Column] | None = None) -> Missingness:
    """Describe a table's gaps: their counts and patterns, influx and outflux, and what predicts them.

    Parameters
    ----------
    data : DataFrame
        Any mix of columns, in any units.
    columns : dict, optional
        As in `impute`: for missing-value codes and kinds.

    Returns
    -------
    Missingness
        With the DataFrames `columns`, `patterns` and `predictors`.
    """
    return Missingness(Table.from_frame(data, columns))
