"""One modelled column: its kind, and the coding between its values and the samplers' numbers."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.table.column import Column
from bayesimpute.table.frames import gaps
from bayesimpute.table.units import Units


@dataclass(frozen=True, eq=False)
class Field:
    """A column as the models see it.

    Binary, ordinal and nominal fields are coded 0, 1, ... over their observed `levels`. The others are
    coded as ``(number - center) / scale``, with the observed median and standard deviation.
    """

    name: Hashable
    position: int  # in the DataFrame
    kind: str
    spec: Column
    levels: pd.Index | None = None
    averaged: bool = False  # two numbers modelled as levels: the best guess is still their mean
    units: Units = Units()
    center: float = 0.0
    scale: float = 1.0
    bounds: tuple[float, float] = (-np.inf, np.inf)  # in `units`
    whole: bool = False

    @property
    def levelled(self) -> bool:
        return self.levels is not None

    @property
    def n_levels(self) -> int:
        """The number of levels; 0 for a numeric field."""
        return 0 if self.levels is None else len(self.levels)

    @property
    def limits(self) -> tuple[float, float]:
        """The coded range to truncate draws to. Whole numbers get half a step more, to be rounded."""
        margin = 0.5 if self.whole else 0.0
        low, high = self.bounds
        return (low - margin - self.center) / self.scale, (high + margin - self.center) / self.scale

    @property
    def near_bound(self) -> bool:
        """Whether a bound lies so near that it shapes the distribution."""
        return min(map(abs, self.limits)) < 3

    @property
    def otherwise(self) -> float:
        """`otherwise`, coded."""
        if self.levels is not None:
            return float(list(self.levels).index(self.spec.otherwise))
        return (self._otherwise_number - self.center) / self.scale

    @property
    def _otherwise_number(self) -> float:
        value = self.spec.otherwise
        return float(value if self.units.family == "number" else self.units.measure(pd.Series([value]))[0])

    def unknown(self, series: pd.Series) -> np.ndarray:
        """Which cells of new rows hold a level that cannot be coded. A new cluster label can be."""
        if self.levels is None or self.spec.role == "group":
            return np.zeros(len(series), bool)
        return ~(series.isin(self.levels).to_numpy(bool) | gaps(series, self.spec))

    def encode(self, observed: pd.Series) -> np.ndarray:
        """Code values that have no gaps."""
        if self.levels is not None:
            local, seen = pd.factorize(observed)
            lookup = {level: code for code, level in enumerate(self.levels)}
            if unseen := [level for level in seen if level not in lookup]:
                raise ValueError(
                    f"Column {self.name!r} has levels that the fitted table did not: {unseen[:10]}. "
                    "Recode them to known levels or to missing, or fit again with these rows included."
                )
            return np.array([lookup[level] for level in seen], dtype=float)[local]
        return (measured(self.name, self.units, observed) - self.center) / self.scale

    def numbers(self, coded: np.ndarray, *, rounded: bool = True) -> np.ndarray:
        """Coded values of a numeric field in its `units`, inside its bounds."""
        numbers = np.asarray(coded, dtype=float) * self.scale + self.center
        numbers = np.clip(np.rint(numbers) if self.whole and rounded else numbers, *self.bounds) + 0.0
        if self.spec.otherwise is None:
            return numbers
        # `otherwise` may lie outside the bounds, and must come back exactly from single precision too.
        otherwise = self.otherwise
        return np.where(
            np.abs(coded - otherwise) <= 2e-7 * abs(otherwise) + 1e-12, self._otherwise_number, numbers
        )

    def decode(self, coded: np.ndarray) -> Any:
        """Coded values as levels, numbers or dates."""
        if self.levels is not None:
            return self.levels.take(np.asarray(coded).astype(np.intp))
        return self.units.restore(self.numbers(coded))


def measured(name: Hashable, units: Units, observed: pd.Series) -> np.ndarray:
    """A column's values as finite floats, or an error that names it."""
    try:
        numbers = units.measure(observed)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {name!r} must hold {units.family}s ({error}). Correct the value, or declare it "
            "with bi.Column(missing=[...])."
        ) from error
    if not np.isfinite(numbers).all():
        raise ValueError(
            f"Column {name!r} holds infinity. Replace it with a number, or have it imputed with "
            "bi.Column(missing=[float('inf'), float('-inf')])."
        )
    return numbers
