"""Stated uncertainty against what happened to hidden cells."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy import special

from bayesimpute.plots import canvas
from bayesimpute.plots.canvas import Chart, counted, percent
from bayesimpute.plots.holdout import LEVELS, Checked, Holdout, covered

MOST_COLUMNS = 12
_CELLS_A_BIN, _MOST_BINS = 25, 8


def plot_calibration(holdout: Holdout, all_rows: int) -> Chart:
    """For numbers and for levels: a curve over all hidden cells, and under it each column on its own."""
    summary = holdout.summary()
    levelled = np.array([one.field.levelled for one in holdout.columns])
    sides = [side for side in (False, True) if (levelled == side).any()]
    sample = f", in a sample of {holdout.rows:,} rows" * (holdout.rows < all_rows)
    caption = f"{percent(holdout.share)} of the known cells of {counted(len(summary), 'column')} were "
    caption += f"hidden at random and imputed again with the same model{sample}. "
    caption += "Points below their grey range mean too much confidence, and points above it too little."
    caption += " The chains of that run did not settle." * (not holdout.settled)
    most = max(np.sum(levelled == side) for side in sides)
    caption += f" The {MOST_COLUMNS} columns of a kind that fit worst are listed." * int(most > MOST_COLUMNS)
    key = [
        canvas.stroke("found", canvas.IMPUTED, marker="o", markersize=4.5, linewidth=0),
        canvas.stroke("stated", canvas.MUTED, linewidth=1),
        canvas.swatch("95% range of chance", canvas.CHANCE),
    ]
    listing = 0.2 + 0.21 * min(most, MOST_COLUMNS)
    title = f"Calibration on {counted(summary['cells'].sum(), 'hidden cell')}"
    if len(sides) == 2:
        figure = canvas.chart(3.55 + listing, title, caption, key)
        layout = figure.add_gridspec(2, 2, height_ratios=[2.3, listing])
        places = [(layout[0, k], layout[1, k]) for k in range(2)]
    else:
        figure = canvas.chart(3.3, title, caption, key)
        layout = figure.add_gridspec(1, 2)
        places = [(layout[0], layout[1])]
    figure.table = summary
    for side, (first, second) in zip(sides, places, strict=True):
        curve, columns = canvas.styled(figure.add_subplot(first), "left"), figure.add_subplot(second)
        checked = [one for one in holdout.columns if one.field.levelled == side]
        draw = _draw_reliability if side else _draw_coverage
        draw(curve, checked)
        _draw_columns(canvas.styled(columns), summary[levelled == side], side)
    return figure


def chance_range(stated: np.ndarray, cells: np.ndarray | int) -> np.ndarray:
    """[(low, high), ...]: the central 95% of the share of hits, if each cell is a hit as often as stated."""
    chance = np.clip(stated, 1e-9, 1 - 1e-9)
    return np.array([np.ceil(special.bdtrik(tail, cells, chance)) for tail in (0.025, 0.975)]) / cells


def overconfident(summary: pd.DataFrame) -> np.ndarray:
    """The columns with fewer hits than chance explains, at a level of 1% over all of them together."""
    cells, stated = summary["cells"].to_numpy(), summary["stated"].to_numpy().clip(max=1 - 1e-3)
    return special.bdtr(np.rint(summary["found"].to_numpy() * cells), cells, stated) < 0.01 / len(summary)


def _draw_coverage(ax: Axes, checked: list[Checked]) -> None:
    places = np.concatenate([one.places for one in checked])
    ax.fill_between(LEVELS, *chance_range(LEVELS, len(places)), color=canvas.CHANCE, linewidth=0)
    found = covered(places[:, None], LEVELS).mean(axis=0)
    _draw_curve(ax, LEVELS, found, 0)
    ax.set(xlabel="level of the interval", ylabel="true values inside it")
    detail = f"95% intervals held {found[-1]:.1%} of {counted(len(places), 'true value')}"
    canvas.name_panel(ax, "Numbers", detail, 2)


def _draw_reliability(ax: Axes, checked: list[Checked]) -> None:
    stated, right = np.hstack([one.stated for one in checked]), np.hstack([one.right for one in checked])
    count = int(np.clip(len(stated) // _CELLS_A_BIN, 1, _MOST_BINS))
    bins = np.array_split(np.argsort(stated, kind="stable"), count)
    x, y = (np.array([values[cells].mean() for cells in bins]) for values in (stated, right))
    lower, upper = chance_range(x, np.array([len(cells) for cells in bins]))
    ax.vlines(x, lower, upper, color=canvas.CHANCE, linewidth=7, zorder=1)
    _draw_curve(ax, x, y, np.floor(4 * min(*x, *y, *lower, 0.5)) / 4)
    ax.set(xlabel="probability given to the likeliest level", ylabel="share that was right")
    detail = f"{right.mean():.1%} of {len(right):,} were right; {stated.mean():.1%} was stated"
    canvas.name_panel(ax, "Categories", detail, 2)


def _draw_curve(ax: Axes, stated: np.ndarray, found: np.ndarray, start: float) -> None:
    ax.plot([start, 1], [start, 1], color=canvas.MUTED, linewidth=1)
    ax.plot(stated, found, "o", color=canvas.IMPUTED, markersize=4.5, clip_on=False, zorder=3)
    ticks = np.arange(start, 1.01, 0.25)
    ax.set(xlim=(start, 1.01), ylim=(start, 1.01), xticks=ticks, yticks=ticks)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))


def _draw_columns(ax: Axes, summary: pd.DataFrame, levelled: bool) -> None:
    stated, found, cells = (summary[name].to_numpy() for name in ("stated", "found", "cells"))
    misfit = np.abs(found - stated) / np.sqrt((stated * (1 - stated) + 1e-4) / cells)
    shown = np.sort(np.argsort(-misfit, kind="stable")[:MOST_COLUMNS])
    lower, upper = chance_range(stated[shown], cells[shown])
    y = np.arange(len(shown))
    ax.hlines(y, lower, upper, color=canvas.CHANCE, linewidth=8)
    ax.plot(stated[shown], y, "|", color=canvas.MUTED, markersize=9, markeredgewidth=1, clip_on=False)
    ax.plot(found[shown], y, "o", color=canvas.IMPUTED, markersize=4.5, clip_on=False, zorder=3)
    canvas.name_rows(ax, list(summary.index[shown]), 20)
    ax.set_xlim(max(min(*lower, *found[shown], 0.85) - 0.04, 0), 1.005)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.set_xlabel("share that was right" if levelled else "true values inside the 95% interval")
