"""The figure of a tipping-point analysis."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesimpute.plots import canvas
from bayesimpute.plots.canvas import Chart

Margin = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of intervals' limits; negative once they tip


def plot_tipping(
    fits: pd.DataFrame, term: str, axis: str, null: float, tip: float, verdict: str, margin: Margin
) -> Chart:
    """`fits` is indexed by delta, for a band; or by two deltas, for a map."""
    two_way = fits.index.nlevels > 1
    key = [
        canvas.swatch("same conclusion as with no shift", canvas.OBSERVED_FILL),
        canvas.swatch("another conclusion", canvas.IMPUTED_FILL),
        canvas.stroke("estimate", canvas.MUTED if two_way else canvas.INK, lw=1.2),
    ]
    title = f"Tipping point of {canvas.clipped(term, 60)}"
    figure = canvas.chart(4.4 if two_way else 3.4, title, verdict, key)
    figure.table = fits.copy()
    ax = canvas.styled(figure.add_subplot(), "left")
    ax.set_xlabel(canvas.clipped(axis, 120))
    if two_way:
        _draw_map(ax, fits, margin)
    else:
        ax.set_ylabel(canvas.clipped(term, 50))
        _draw_band(ax, fits, null, tip, margin)
    return figure


def _draw_band(ax: Axes, fits: pd.DataFrame, null: float, tip: float, margin: Margin) -> None:
    deltas = fits.index.to_numpy()
    fine = np.linspace(deltas[0], deltas[-1], 1200)
    lower, upper = (np.interp(fine, deltas, fits[limit]) for limit in ("lower", "upper"))
    ax.fill_between(fine, lower, upper, color=canvas.OBSERVED_FILL, lw=0)
    ax.fill_between(fine, lower, upper, where=list(margin(lower, upper) < 0), color=canvas.IMPUTED_FILL, lw=0)
    ax.axhline(null, color=canvas.MUTED, lw=0.8)
    ax.plot(deltas, fits["estimate"], color=canvas.INK, lw=1.2, marker="o", markersize=3)
    ax.set_xlim(deltas[0], deltas[-1])
    ax.margins(y=0.12)
    marks = [(0.0, "no shift", canvas.MUTED, 0.02), (tip, f"tips at {tip:.3g}", canvas.IMPUTED, 0.95)]
    style: Any = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points", "size": canvas.NORMAL}
    for at, label, colour, height in marks:
        if np.isfinite(at):
            offset, side = (4, "left") if at < deltas[0] + 0.85 * np.ptp(deltas) else (-4, "right")
            ax.axvline(at, color=colour, lw=0.9, ls=(0, (3, 2)))
            ax.annotate(label, (at, height), (offset, 0), ha=side, color=colour, **style)


def _draw_map(ax: Axes, fits: pd.DataFrame, margin: Margin) -> None:
    from scipy.interpolate import RegularGridInterpolator

    tried = [fits.index.unique(name).to_numpy() for name in ("delta", "other_delta")]
    x, y = np.meshgrid(*(np.linspace(deltas[0], deltas[-1], 80) for deltas in tried))
    lower, upper, estimates = (
        RegularGridInterpolator(tried, fits[name].unstack().to_numpy())((x, y))
        for name in ("lower", "upper", "estimate")
    )
    margins = margin(lower, upper)
    reach = np.abs(margins).max() + 1
    ax.contourf(x, y, margins, [-reach, 0, reach], colors=[canvas.IMPUTED_FILL, canvas.OBSERVED_FILL])
    if fits["tipped"].any():
        ax.contour(x, y, margins, [0], colors=canvas.IMPUTED, linewidths=1.6)
    lines = ax.contour(x, y, estimates, colors=canvas.MUTED, linewidths=0.6, linestyles="-")
    for label in ax.clabel(lines, fontsize=canvas.SMALL, fmt="%g"):
        label.set(clip_on=False, in_layout=False)  # a number cut off at the edge would read as another
    ax.plot(0, 0, "o", color=canvas.INK, markersize=5, clip_on=False)
    ax.annotate("no shift", (0, 0), (6, 5), textcoords="offset points", size=canvas.NORMAL, color=canvas.INK)
    ax.set_ylabel("Shift in the other rows")
