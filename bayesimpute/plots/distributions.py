"""Imputed values beside observed ones: a column at a time, or one column against another."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from bayesimpute.plots import canvas, scales
from bayesimpute.plots.canvas import Chart, counted, percent
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.table import Field, Table

MOST_COLUMNS = 20
_BAND = (0.1, 0.9)
_FEWEST_FOR_BAND = 30  # cells in a table; with fewer, its histogram is all spikes
_MOST_POINTS = 1500


def plot_distributions(
    table: Table,
    posterior: Posterior,
    fields: Sequence[int] | None,
    open_levels: Callable[[int], np.ndarray] | None = None,
) -> Chart:
    """With `open_levels`, only those are named, and the few most extreme numbers are not shown."""
    caption = (
        f"The imputed values of all {counted(len(posterior.chosen), 'table')} together. They may rightly "
        "differ from the observed ones when the rows with gaps differ from the rest: look for values that "
        "could not occur."
    )
    if fields is None:
        fields = sorted(sorted(table.incomplete, key=lambda j: -len(table.gap_rows[j]))[:MOST_COLUMNS])
        if len(fields) < len(table.incomplete):
            caption += f" Of {len(table.incomplete):,} columns, the {len(fields)} with most gaps are shown."
    key = [
        canvas.swatch("observed", canvas.OBSERVED_FILL),
        canvas.stroke("imputed", canvas.IMPUTED, linewidth=1.8),
        canvas.swatch("range of 80% of the tables", canvas.IMPUTED_FILL),
    ]
    down, across = canvas.grid_shape(len(fields))
    figure = canvas.chart(down * (1.8 if across == 4 else 2.05), "Observed and imputed values", caption, key)
    for ax, j in zip(canvas.panels(figure, len(fields), (down, across)), fields, strict=True):
        field = table.fields[j]
        seen = scales.observed(table, j)
        tables = list(scales.plotted(field, posterior.chosen_cells(table.span(j))))
        detail = f"{len(tables[0]):,} imputed ({percent(len(tables[0]) / table.n_rows)})"
        # The value of rows that a question does not apply to would swamp the rest.
        if field.spec.only_if is not None:
            otherwise = scales.plotted(field, np.array([field.otherwise]))
            applying = [values[values != otherwise] for values in (seen, *tables)]
            if any(map(len, applying[1:])):
                (seen, *tables), detail = applying, f"values other than {field.spec.otherwise}"
        if field.levelled:
            _draw_levels(ax, field, seen, tables, across, open_levels(j) if open_levels else None)
        else:
            seen = _without_extremes(seen) if open_levels else seen
            _draw_numbers(ax, field, seen, tables, across, extremes=not open_levels)
        canvas.name_panel(ax, field.name, detail, across)
    return figure


def _without_extremes(seen: np.ndarray) -> np.ndarray:
    """The observed values with the outermost few moved in to the next."""
    if len(seen) < 2 * scales.FEWEST_SHARING:
        return seen[:0]
    return np.clip(seen, *np.sort(seen)[[scales.FEWEST_SHARING - 1, -scales.FEWEST_SHARING]])


def _draw_numbers(
    ax: Axes, field: Field, seen: np.ndarray, tables: list[np.ndarray], across: int, extremes: bool
) -> None:
    filled = np.concatenate(tables)
    low, high = scales.extent([seen, filled])
    count = int(np.clip(2.5 * min(len(seen) or np.inf, len(filled)) ** (1 / 3), 8, 40))
    edges = scales.bin_edges(field, seen, low, high, count)
    before, after = scales.bin_shares(seen, edges), scales.bin_shares(filled, edges)
    ax.stairs(before, edges, fill=True, color=canvas.OBSERVED_FILL, linewidth=0)
    top = max(before.max(), after.max())
    if len(tables) > 1 and len(filled) >= _FEWEST_FOR_BAND * len(tables):
        lower, upper = np.quantile([scales.bin_shares(values, edges) for values in tables], _BAND, axis=0)
        ax.stairs(upper, edges, baseline=lower, fill=True, color=canvas.IMPUTED, alpha=0.18, linewidth=0)
        top = max(top, upper.max())
    ax.stairs(after, edges, color=canvas.IMPUTED, linewidth=1.5)
    margin = 0.02 * (edges[-1] - edges[0])
    ax.set(xlim=(edges[0] - margin, edges[-1] + margin), ylim=(0, 1.06 * top), yticks=[])
    scales.number_axis(ax.xaxis, field, 8 - across)
    every, ends = np.concatenate([seen, filled]), []
    if (least := every.min()) < edges[0]:
        ends.append(f"down to {scales.written(field, least, (edges[0] - least) / 10)}")
    if (most := every.max()) > edges[-1]:
        ends.append(f"up to {scales.written(field, most, (most - edges[-1]) / 10)}")
    if ends and extremes:
        ax.set_xlabel(f"end bin: {ends[0]}" if len(ends) == 1 else f"end bins: {ends[0]},\n{ends[1]}", size=7)


def _draw_levels(
    ax: Axes, field: Field, seen: np.ndarray, tables: list[np.ndarray], across: int, named: np.ndarray | None
) -> None:
    filled = np.concatenate(tables)
    before, after = (np.bincount(x, minlength=field.n_levels) / max(len(x), 1) for x in (seen, filled))
    bars = scales.level_bars(field, before + after, named)
    places = np.arange(len(bars.names))
    ax.barh(places, bars.shares(seen), 0.74, color=canvas.OBSERVED_FILL, linewidth=0)
    lower, upper = np.quantile([bars.shares(codes) for codes in tables], _BAND, axis=0)
    ax.barh(places, upper - lower, 0.34, lower, color=canvas.IMPUTED, alpha=0.3, linewidth=0)
    ax.vlines(bars.shares(filled), places - 0.37, places + 0.37, color=canvas.IMPUTED, lw=1.8, clip_on=False)
    longest = max(upper.max(), bars.shares(seen).max(), bars.shares(filled).max())
    canvas.share_rows(ax, bars.names, min(1.1 * longest, 1), across)


def plot_scatter(table: Table, posterior: Posterior, x: int, y: int, k: int) -> Chart:
    """Field y against field x in table k, with the rows where either was imputed marked."""
    rng = np.random.default_rng(0)
    gaps = np.isnan(table.values[[x, y]]).any(axis=0)
    groups = [np.flatnonzero(~gaps), np.flatnonzero(gaps)]
    caption = f"Table {k}: {counted(len(groups[1]), 'row')} of {table.n_rows:,} had a gap in either column."
    if max(map(len, groups)) > _MOST_POINTS:
        groups = [rng.permutation(rows)[:_MOST_POINTS] for rows in groups]
        caption += f" At most {_MOST_POINTS:,} rows of each kind are drawn, chosen at random."
    fields = table.fields[x], table.fields[y]
    caption += " Levels are jittered." * any(field.levelled for field in fields)
    dot: dict[str, Any] = {"marker": "o", "linewidth": 0, "markeredgewidth": 0}
    styles = [("observed", canvas.OBSERVED, 0.4), ("imputed", canvas.IMPUTED, 0.8)]
    key = [canvas.stroke(label, colour, alpha=alpha, **dot) for label, colour, alpha in styles]
    title = f"{canvas.clipped(fields[1].name, 34)} against {canvas.clipped(fields[0].name, 34)}"
    figure = canvas.chart(4, title, caption, key)
    ax = canvas.styled(figure.add_subplot(), "left")
    axes: tuple[Axis, Axis] = (ax.xaxis, ax.yaxis)
    places = []
    for j, axis in zip((x, y), axes, strict=True):
        coded = table.values[j].copy()
        coded[table.gap_rows[j]] = posterior.table_cells(k)[table.span(j)]
        places.append(_places(axis, table.fields[j], scales.plotted(table.fields[j], coded), rng))
    size = 4.5 if sum(map(len, groups)) < 1000 else 3.2
    for rows, (_, colour, alpha) in zip(groups, styles, strict=True):
        ax.plot(places[0][rows], places[1][rows], color=colour, alpha=alpha, markersize=size, **dot)
    ax.autoscale_view()
    for field, axis in zip(fields, axes, strict=True):
        axis.set_label_text(canvas.clipped(field.name, 50), color=canvas.INK, size=canvas.NORMAL)
        if not field.levelled:
            scales.number_axis(axis, field, 8)
    return figure


def _places(axis: Axis, field: Field, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not field.levelled:
        return values
    bars = scales.level_bars(field, np.bincount(values, minlength=field.n_levels))
    names = [canvas.clipped(name, 100 // max(len(bars.names), 4)) for name in bars.names]
    axis.set_ticks(np.arange(len(names)), names, **canvas.VERBATIM)
    return bars.of_level[values] + rng.uniform(-0.28, 0.28, len(values))
