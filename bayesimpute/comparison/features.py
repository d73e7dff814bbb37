"""The columns under comparison, coded in one way for every imputer."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesimpute.table import Field, Table


@dataclass(frozen=True, eq=False)
class Features:
    """The modelled columns but the target: numbers in their own units, levels as codes."""

    fields: tuple[Field, ...]
    labels: np.ndarray  # [field]: whether a fill is right or wrong, not near or far

    @classmethod
    def of(cls, table: Table, target: Hashable | None) -> "Features":
        chosen = [field for field in table.fields if field.name != target]
        return cls(tuple(map(_plain, chosen)), np.array([field.levelled for field in chosen], dtype=bool))

    @property
    def names(self) -> list[Hashable]:
        return [field.name for field in self.fields]

    @property
    def nominal(self) -> np.ndarray:
        return np.array([field.kind == "nominal" for field in self.fields])

    def code(self, frame: pd.DataFrame) -> np.ndarray:
        """[row, field], with NaN gaps."""
        values = np.full((len(frame), len(self.fields)), np.nan, order="F")
        for j, field in enumerate(self.fields):
            series = frame[field.name]
            seen = series.notna().to_numpy()
            if seen.any():
                values[seen, j] = field.encode(series if seen.all() else series[seen])
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Coded rows with an indicator for each level of a nominal column."""
        parts = [
            np.where(np.isnan(x), np.nan, x == np.arange(field.n_levels)) if field.kind == "nominal" else x
            for field, x in zip(self.fields, values.T[..., None], strict=True)
        ]
        return np.hstack(parts)

    def contract(self, expanded: np.ndarray, training: np.ndarray) -> np.ndarray:
        """The inverse of `expand`: the level with the largest indicator, and of equals the commonest."""
        widths = [field.n_levels if field.kind == "nominal" else 1 for field in self.fields]
        totals, columns = np.nansum(training, axis=0), []
        for field, width, end in zip(self.fields, widths, np.cumsum(widths), strict=True):
            x, counts = expanded[:, end - width : end], totals[end - width : end]
            if field.kind == "nominal":
                best = np.argmax(x + 1e-9 * counts / max(counts.sum(), 1), axis=1)
                columns.append(np.where(np.isnan(x).any(axis=1), np.nan, best))
            else:
                columns.append(np.rint(x[:, 0]).clip(0, field.n_levels - 1) if field.levelled else x[:, 0])
        return np.column_stack(columns)


def _plain(field: Field) -> Field:
    if field.averaged:  # its best guess may lie between its two values, so code them 0 and 1 on a line
        low, high = np.asarray(field.levels, float)
        return replace(field, levels=None, center=low, scale=high - low)
    return replace(field, center=0.0, scale=1.0)
