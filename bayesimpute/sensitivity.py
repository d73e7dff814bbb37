"""Tipping-point analysis: how far from missing at random the gaps must be for a conclusion to change."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesimpute.imputations import Imputations
from bayesimpute.models.chained.model import ChainedEquations
from bayesimpute.models.chained.tipping import Reshifter
from bayesimpute.pooling.running import pool_suited
from bayesimpute.sampling.posterior import spaced
from bayesimpute.table import Field

if TYPE_CHECKING:
    from bayesimpute.plots import Chart

_POINTS = 13  # in the default grid
_DOUBLINGS = 4
_REFINEMENTS = 5
_DIP_STEPS = 10


@dataclass(frozen=True, eq=False, repr=False)
class TippingPoint:
    """One term of an analysis under a range of shifts. Made by `tipping_point`.

    Attributes
    ----------
    delta : float
        The shift nearest to 0 at which the interval starts or stops covering `null`, with no shift in the
        other rows. NaN if that happens nowhere in the range that was tried.
    mc_error : float
        About the standard error of `delta` from using only m tables.
    notes : tuple of str
        What the pooled analyses remarked.
    """

    term: Any
    shifted: str  # what is shifted, in words
    scale: str
    null: float
    level: float
    delta: float
    mc_error: float
    notes: tuple[str, ...]
    _fits: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """The pooled term, as in `Pooled.summary`, by `delta`; also by `other_delta` if there are any.

        `tipped` marks where the conclusion differs from the one with no shift.
        """
        return self._fits.copy()

    def plot(self) -> "Chart":
        """The estimate and its interval against delta; with `other_deltas`, a map of the conclusions."""
        from bayesimpute.plots.tipping import plot_tipping

        axis = f"Shift of {self.shifted} ({self.scale})"
        margin = partial(_margin, self._line().loc[0.0], self.null)
        return plot_tipping(self._fits, str(self.term), axis, self.null, self.delta, self._verdict(), margin)

    def _line(self) -> pd.DataFrame:
        """The fits with no shift in the other rows."""
        return self._fits.xs(0.0, level="other_delta") if self._fits.index.nlevels > 1 else self._fits

    def _verdict(self) -> str:
        line = self._line()
        start = line.loc[0.0]
        covers = start["lower"] <= self.null <= start["upper"]
        text = (
            f"With no shift, {self.term} is {start['estimate']:.3g}, and its {self.level * 100:g}% interval "
            f"({start['lower']:.3g} to {start['upper']:.3g}) {'covers' if covers else 'excludes'} "
            f"{self.null:g}. "
        )
        if np.isnan(self.delta):
            span = f"from {line.index[0]:g} to {line.index[-1]:g}"
            return text + f"That holds for every shift of {self.shifted} {span} ({self.scale})."
        return text + (
            f"That changes at a shift of {self.shifted} by {self.delta:.3g} ({self.scale}; Monte Carlo error "
            f"about {self.mc_error:.2g})."
        )

    def _shown(self) -> pd.DataFrame:
        if self._fits.index.nlevels > 1:
            return self._fits["p"].unstack("other_delta").round(3).rename_axis(columns="p, by other_delta")
        return self._fits[["estimate", "se", "lower", "upper", "p", "tipped"]]

    def __repr__(self) -> str:
        table = self._shown().to_string(float_format="{:.4g}".format)
        return "\n".join([self._verdict(), table, *self.notes])

    def _repr_html_(self) -> str:
        table = self._shown().to_html(float_format="{:.4g}".format)
        return f"<p>{escape(self._verdict())}</p>{table}" + "".join(f"<p>{escape(n)}</p>" for n in self.notes)


def tipping_point(
    result: Imputations,
    analysis: str | Callable[[pd.DataFrame], Any],
    term: Any,
    column: Hashable,
    deltas: Sequence[float] | None = None,
    *,
    delta_if: str | None = None,
    other_deltas: Sequence[float] | None = None,
    toward: Any = None,
    family: str | None = None,
    null: float = 0.0,
    level: float = 0.95,
    redraw: bool = True,
    df: float | None = None,
) -> TippingPoint:
    """Shift one column's fills by each of `deltas`, pool the analysis, and find where its conclusion changes.

    The shifts are those of ``Column(delta=...)``, applied to the draws that `result` already holds. They
    replace any delta that this column was imputed with; other columns keep theirs.

    Parameters
    ----------
    result : Imputations
        Of the default model.
    analysis : str or callable
        A formula or a function, as for `Imputations.pool`.
    term
        The coefficient to follow, or a contrast such as ``"arm[T.high] - arm[T.low]"``.
    column
        The column whose gaps may not be missing at random.
    deltas : sequence of float, optional
        On the column's scale (days for dates), or in log-odds for categories; 0 is always added. By default
        a grid around 0, widened until the conclusion changes, to about 16 standard deviations or log-odds.
    delta_if : str, optional
        A condition that limits the shift to some rows, such as ``"arm == 'treated'"``.
    other_deltas : sequence of float, optional
        Shifts for the rows where `delta_if` is false. Every pair is tried.
    toward : optional
        The level whose log-odds are shifted. A column of three or more unordered levels needs it.
    family, redraw, df
        As for `Imputations.pool`.
    null : float
        The value of the term that the conclusion is about; for a ratio, on the log scale.
    level : float
        The confidence level.

    Returns
    -------
    TippingPoint
        With `delta`, `summary` and `plot`.
    """
    field = _shifted_field(result, column)
    if other_deltas is not None and delta_if is None:
        raise ValueError("other_deltas shift the rows where delta_if is false. Give delta_if too.")
    if toward is not None and not field.levelled:
        raise ValueError(f"toward names a level, but {column!r} holds numbers. Remove it.")
    if toward is None and field.kind == "nominal" and field.n_levels > 2:
        raise ValueError(f"The levels of {column!r} have no order. Name one to shift to with toward=.")
    result = _unlinked(result, result.table.index_of(column))
    unshifted = result.pool(analysis, family, redraw=redraw, df=df)
    result, notes = unshifted.redrawn or result, dict.fromkeys(unshifted.notes)

    def prepared(fit: Imputations) -> tuple[Imputations, Reshifter]:
        assert isinstance(fit.model, ChainedEquations)
        filler = fit.model.filler(fit.table, fit.posterior, fit.run)
        return fit, Reshifter(filler, fit.table.index_of(column), delta_if, fit.seed)

    result, shifter = result.with_sampler(prepared)
    if not shifter.chosen():
        raise ValueError(
            f"{column!r} has no gaps where {delta_if}, so there is nothing to shift. Name other rows."
        )

    @cache
    def fit(delta: float, other: float) -> pd.Series:
        sizes = [size if toward is None else {toward: size} for size in (delta, other)]
        cells = shifter.cells(sizes[0], sizes[1] if other else None)
        posterior = replace(result.posterior, cells=cells[None], chosen=spaced(1, len(cells), len(cells)))
        shifted = Imputations(result.table, posterior, result.model, result.run)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # they come back as notes
            pooled = pool_suited(shifted, None, analysis, unshifted.family, df)
        notes.update(dict.fromkeys(pooled.notes))
        if term in pooled.terms:
            return pd.DataFrame(pooled.summary(level)).iloc[pooled.terms.index(term)]
        return pd.DataFrame(pooled.contrast(term).summary(level)).iloc[0]

    start = fit(0.0, 0.0)

    def margin(row: pd.Series) -> float:
        return _margin(start, null, row["lower"], row["upper"])

    def along(delta: float) -> float:
        return margin(fit(delta, 0.0))

    grid = _default_grid(field, along) if deltas is None else _with_zero(deltas, "deltas")
    if start["lower"] <= null <= start["upper"]:
        # Large shifts widen the interval, so it may exclude the null only between two points of the grid.
        ends = lambda delta: null - fit(delta, 0.0)["lower"], lambda delta: fit(delta, 0.0)["upper"] - null
        grid = sorted({*grid, *(dip for end in ends for dip in _dip(grid, end))})
    if other_deltas is None:
        pairs, index = [(delta, 0.0) for delta in grid], pd.Index(grid, name="delta")
    else:
        others = _with_zero(other_deltas, "other_deltas")
        index = pd.MultiIndex.from_product([grid, others], names=["delta", "other_delta"])
        pairs = list(index)
    rows = [fit(*pair) for pair in pairs]
    fits = pd.DataFrame(rows).set_axis(index).assign(tipped=[margin(row) < 0 for row in rows])
    tip, slope = _crossing(grid, along)
    error = np.nan if np.isnan(tip) else float(fit(tip, 0.0)["mc_error"] / abs(slope))
    shifted = f"the imputed {column}" + (f" where {delta_if}" if delta_if else "")
    return TippingPoint(term, shifted, _scale(field, toward), null, level, tip, error, tuple(notes), fits)


def _margin(start: pd.Series, null: float, lower: Any, upper: Any) -> Any:
    """Positive while an interval lies as `start` does: above `null`, below it, or across."""
    above, below = lower - null, null - upper
    return above if start["lower"] > null else below if start["upper"] < null else -np.maximum(above, below)


def _unlinked(result: Imputations, j: int) -> Imputations:
    """Found relations yield to a delta, so a fit that keeps any on field j is repeated without those."""
    found = result.table.relations or ()
    if (others := tuple(relation for relation in found if j not in relation.fields)) == found:
        return result
    return Imputations.draw(replace(result.table, relations=others), result.model, result.run)


def _shifted_field(result: Imputations, column: Hashable) -> Field:
    if not isinstance(result, Imputations):
        raise TypeError(f"tipping_point needs the result of bi.impute, not a {type(result).__name__}.")
    if not isinstance(result.model, ChainedEquations) or result.table.fitted is not None:
        raise ValueError(
            "tipping_point needs a table that was fitted by the default model. Use bi.impute(data)."
        )
    table = result.table
    j = table.index_of(column, "tipping_point")
    if table.fields[j].spec.derive:
        raise ValueError(f"{column!r} is derived. Shift one of the columns that it is computed from.")
    if j not in table.incomplete:
        raise ValueError(f"{column!r} has no gaps, so there is nothing to shift. Name another column.")
    return table.fields[j]


def _with_zero(deltas: Sequence[float], name: str) -> list[float]:
    values = np.asarray(deltas, float)
    if values.ndim != 1 or not np.isfinite(values).all() or not values.any():
        raise ValueError(f"{name} must be a list of finite numbers, not all of them 0.")
    values = np.where(np.abs(values) < 1e-12 * np.abs(values).max(), 0.0, values)  # as np.arange gives for 0
    return np.union1d(values, [0.0]).tolist()


def _default_grid(field: Field, margin: Callable[[float], float]) -> list[float]:
    unit = 1.0 if field.levelled else field.scale
    if field.units.tick is not None:
        unit *= field.units.tick / pd.Timedelta(days=1)
    widths = (unit * 2.0**k for k in range(_DOUBLINGS + 1))
    width = next((w for w in widths if min(margin(-w), margin(w)) < 0), unit * 2.0**_DOUBLINGS)
    half = _POINTS // 2
    power = 10.0 ** np.floor(np.log10(width / half))
    step = next(size * power for size in (1, 1.5, 2, 2.5, 3, 4, 5, 8, 10) if size * power * half >= width)
    return [float(f"{k * step:.6g}") for k in range(-half, half + 1)]


def _dip(grid: list[float], margin: Callable[[float], float]) -> list[float]:
    """A shift at which `margin` is negative although it is at no point of the grid, if there is one."""
    from scipy.optimize import minimize_scalar

    k = int(np.argmin([margin(delta) for delta in grid]))
    if margin(grid[k]) < 0:
        return []
    around = grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]
    least = minimize_scalar(margin, bounds=around, method="bounded", options={"maxiter": _DIP_STEPS})
    delta = float(f"{least.x:.3g}")
    return [delta] if margin(delta) < 0 else []


def _crossing(grid: list[float], margin: Callable[[float], float]) -> tuple[float, float]:
    """The root of `margin` nearest to 0, by false position, and the slope there."""
    zero, found = grid.index(0.0), []
    for side in (grid[zero:], grid[zero::-1]):
        step = next((k for k, delta in enumerate(side) if margin(delta) < 0), None)
        if step:
            near, far = side[step - 1], side[step]
            slope = (margin(far) - margin(near)) / (far - near)
            for _ in range(_REFINEMENTS):
                root = near + (far - near) * margin(near) / (margin(near) - margin(far))
                if abs(margin(root)) < 1e-3 * abs(slope * root):
                    break
                near, far = (near, root) if margin(root) < 0 else (root, far)
            found.append((float(root), float(slope)))
    return min(found, key=lambda pair: abs(pair[0]), default=(np.nan, np.nan))


def _scale(field: Field, toward: Any) -> str:
    if field.levels is None:
        return "in its own units" if field.units.tick is None else "in days"
    if toward is None and field.n_levels > 2:
        return "in log-odds of a higher level"
    return f"in log-odds of {field.levels.tolist()[1] if toward is None else toward}"
