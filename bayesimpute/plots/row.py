"""How sure each filled cell of one row is."""

import numpy as np
from matplotlib.axes import Axes

from bayesimpute.plots import canvas, scales
from bayesimpute.plots.canvas import Chart, counted, percent
from bayesimpute.sampling.posterior import CellSummary, Posterior
from bayesimpute.table import Field, Table

MOST_CELLS, _MOST_KNOWN = 20, 12


def fullest_row(table: Table) -> int:
    """The position of the row with most gaps, among those that have something to be imputed from."""
    gaps = np.isnan(table.values).sum(axis=0)
    partial = np.where(gaps < len(table.fields), gaps, 0)
    return int((partial if partial.any() else gaps).argmax())


def plot_row(table: Table, posterior: Posterior, position: int) -> Chart:
    """A panel for each filled cell."""
    gaps = np.isnan(table.values[:, position])
    fields = np.flatnonzero(gaps)[:MOST_CELLS].tolist()
    label = table.frame.index[position]
    name = "Row " + canvas.clipped(", ".join(map(str, label)) if isinstance(label, tuple) else label, 40)
    caption = "What each gap could hold, beside the column's observed values in the other rows."
    if len(fields) < gaps.sum():
        caption += f" The first {len(fields)} gaps are shown."
    caption += f" {_known(table, position)}"
    key = [
        canvas.swatch("observed in other rows", canvas.OBSERVED_FILL),
        canvas.swatch(f"this row, in the {counted(len(posterior.chosen), 'table')}", canvas.IMPUTED),
        canvas.stroke("estimate and 95% interval, as in cells()", canvas.INK, marker="o", markersize=4.5),
    ]
    down, across = canvas.grid_shape(len(fields))
    figure = canvas.chart(1.75 * down, f"{name}: {counted(gaps.sum(), 'filled cell')}", caption, key)
    for ax, j in zip(canvas.panels(figure, len(fields), (down, across)), fields, strict=True):
        field, cell = table.fields[j], table.starts[j] + np.searchsorted(table.gap_rows[j], position)
        draws = scales.plotted(field, posterior.chosen_cells(cell))
        summary = CellSummary(*(measure[cell] for measure in posterior.summary))
        draw = _draw_levels if field.levelled else _draw_number
        detail = draw(ax, field, scales.observed(table, j), draws, summary, across)
        canvas.name_panel(ax, field.name, detail, across)
    return figure


def _known(table: Table, position: int) -> str:
    known = [table.fields[j] for j in np.flatnonzero(~np.isnan(table.values[:, position]))]
    pairs = []
    for field in known[:_MOST_KNOWN]:
        value = table.frame.iat[position, field.position]
        real = isinstance(value, float | np.floating)
        text = f"{value:.6g}" if real else str(value).removesuffix(" 00:00:00")
        pairs.append(f"{canvas.clipped(field.name, 24)} = {canvas.clipped(text, 24)}")
    more = f" and {len(known) - len(pairs):,} more" * (len(known) > len(pairs))
    return f"Known: {', '.join(pairs)}{more}." if pairs else "Nothing in the row is known."


def _draw_number(
    ax: Axes, field: Field, seen: np.ndarray, draws: np.ndarray, summary: CellSummary, across: int
) -> str:
    mean = float(field.numbers(summary.mean, rounded=False))
    lower, upper = field.numbers(np.array([summary.lower, summary.upper]))
    count = int(np.clip(2.5 * len(seen) ** (1 / 3), 10, 40))
    ends = [*scales.extent([seen, draws]), lower, upper, draws.min(), draws.max()]
    edges = scales.bin_edges(field, seen, min(ends), max(ends), count)
    shares = scales.bin_shares(seen, edges)
    ax.stairs(shares / (shares.max() or 1), edges, fill=True, color=canvas.OBSERVED_FILL, linewidth=0)
    heights = 0.1 + 0.5 * (np.arange(len(draws)) * 0.618 % 1)  # spreads the dots evenly, in any number
    size, alpha = (4, 0.9) if len(draws) <= 50 else (2.5, 0.55)
    ax.plot(draws, heights, "o", color=canvas.IMPUTED, markersize=size, markeredgewidth=0, alpha=alpha)
    ax.plot([lower, upper], [0.8, 0.8], color=canvas.INK, linewidth=1.5, solid_capstyle="butt")
    ax.plot(mean, 0.8, "o", color=canvas.INK, markersize=5)
    margin = 0.03 * (edges[-1] - edges[0])
    ax.set(xlim=(edges[0] - margin, edges[-1] + margin), ylim=(0, 1.05), yticks=[])
    scales.number_axis(ax.xaxis, field, 8 - across)
    precision = (upper - lower) / 10 or field.scale / 100
    best, low, high = (scales.written(field, number, precision) for number in (mean, lower, upper))
    text = best if lower == upper == mean else f"{best} ({low} to {high})"
    return text if len(text) <= 124 // across else best


def _draw_levels(
    ax: Axes, field: Field, seen: np.ndarray, draws: np.ndarray, summary: CellSummary, across: int
) -> str:
    weights = np.bincount(draws, minlength=field.n_levels).astype(float)
    weights[int(summary.mode)] = np.inf
    bars = scales.level_bars(field, weights)
    places = np.arange(len(bars.names))
    ax.barh(places, bars.shares(seen), 0.76, color=canvas.OBSERVED_FILL, linewidth=0)
    ax.barh(places, bars.shares(draws), 0.36, color=canvas.IMPUTED, linewidth=0)
    if bars.of_level.tolist().count(place := bars.of_level[int(summary.mode)]) == 1:
        ax.plot(summary.probability, place, "o", color=canvas.INK, markersize=5)
    canvas.share_rows(ax, bars.names, 1, across)
    likeliest = canvas.clipped(scales.level_names(field)[int(summary.mode)], 60 // across)
    return f"{likeliest} ({percent(round(float(summary.probability), 9))} likely)"
