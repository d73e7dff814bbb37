"""Which columns are missing together."""

from collections.abc import Hashable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from bayesimpute.numerics.masks import distinct_patterns
from bayesimpute.plots import canvas
from bayesimpute.plots.canvas import Chart, counted, percent
from bayesimpute.table import Table
from bayesimpute.table.rules import Reader, Rules

MOST_COLUMNS, MOST_PATTERNS = 60, 20


def missing_cells(table: Table) -> np.ndarray:
    """[row, column]: the gaps, but for questions that are known not to apply to their row."""
    missing = np.column_stack([table.gaps_of(name) for name in table.frame.columns])
    rules = Rules(table)
    reader = Reader(table, rules)
    for j, rule in rules.only_if.items():
        rows = np.flatnonzero(reader.known(rule))
        missing[rows, table.fields[j].position] &= reader.holds(rule, rows, np.zeros(table.n_cells))
    return missing


def plot_patterns(table: Table, names: Sequence[Hashable] | None) -> Chart:
    """A grid of columns by patterns, with the rows of each pattern above and each column's gaps beside."""
    wanted = list(table.frame.columns if names is None else names)
    missing = missing_cells(table)[:, [table.frame.columns.get_loc(name) for name in wanted]]
    patterns, which, counts = distinct_patterns(missing)
    gaps = missing.sum(axis=0)
    incomplete = np.count_nonzero(gaps)
    shown = np.arange(len(wanted))
    if names is None:
        shown = np.argsort(-gaps, kind="stable")[: min(incomplete or len(wanted), MOST_COLUMNS)]
    # Among equally common patterns, taking those with fewest gaps would flatter a wide table.
    common = np.lexsort([np.unique(which, return_index=True)[1], -counts])[:MOST_PATTERNS]
    common = common[np.lexsort([patterns[common].sum(axis=1), -counts[common]])]

    complete = counts[~patterns.any(axis=1)].sum()
    caption = f"{complete:,} of {counted(table.n_rows, 'row')} are complete. Each vertical strip is a pattern"
    if len(common) < len(counts):
        share = percent(counts[common].sum() / table.n_rows)
        caption += f": the {len(common)} commonest of {len(counts):,}, which hold {share} of the rows"
    caption += "."
    if len(shown) < incomplete:
        caption += f" Of {incomplete:,} incomplete columns, the {len(shown)} with most gaps are shown."
    elif incomplete and len(shown) < len(wanted):
        caption += f" Not shown: {counted(len(wanted) - len(shown), 'column')} with no gaps."
    if any(spec.only_if for name, spec in table.columns.items() if name in wanted):
        caption += " A question that does not apply to a row is not counted as missing."
    counting = f"{gaps.sum():,} of {missing.size:,} cells are missing ({percent(missing.mean())})"
    title = counting if incomplete else "No cell is missing"
    height = len(shown) * float(np.clip(7 / len(shown), 0.16, 0.27))
    key = [canvas.swatch("observed", canvas.OBSERVED_FILL), canvas.swatch("missing", canvas.IMPUTED)]
    figure = canvas.chart(height + 1.15, title, caption, key)
    layout = figure.add_gridspec(2, 2, height_ratios=[0.95, height], width_ratios=[len(common) + 10, 7])
    above, grid, beside = (canvas.styled(figure.add_subplot(layout[at])) for at in [(0, 0), (1, 0), (1, 1)])
    _draw_grid(grid, patterns[common][:, shown].T, [wanted[j] for j in shown])
    _draw_counts(above, counts[common])
    _draw_shares(beside, gaps[shown], table.n_rows)
    return figure


def _draw_grid(ax: Axes, cells: np.ndarray, names: list[Hashable]) -> None:
    edges = (np.arange(size + 1) - 0.5 for size in cells.shape[::-1])
    colours = ListedColormap([canvas.OBSERVED_FILL, canvas.IMPUTED])
    ax.pcolormesh(*edges, cells.astype(int), cmap=colours, vmin=0, vmax=1, edgecolors="white", linewidth=1.2)
    canvas.name_rows(ax, names)
    ax.set_xticks([])
    ax.spines["bottom"].set_visible(False)


def _draw_counts(ax: Axes, counts: np.ndarray) -> None:
    bars = ax.bar(np.arange(len(counts)), counts, 0.84, color=canvas.MUTED, linewidth=0)
    upright = len(counts) * len(f"{counts.max():,}") > 70
    labels = [f"{count:,}" for count in counts]
    ax.bar_label(bars, labels, padding=2, size=7.5, color=canvas.INK, rotation=90 * upright, in_layout=False)
    ax.set(xlim=(-0.5, len(counts) - 0.5), ylim=(0, counts.max() * (1.9 if upright else 1.25)))
    ax.set(xticks=[], yticks=[])
    ax.set_ylabel("rows", rotation=0, ha="right", va="bottom", y=0)


def _draw_shares(ax: Axes, gaps: np.ndarray, rows: int) -> None:
    bars = ax.barh(np.arange(len(gaps)), gaps, 0.62, color=canvas.IMPUTED, linewidth=0)
    labels = [f"{percent(count / rows)}  ({count:,})" for count in gaps]
    ax.bar_label(bars, labels, padding=3, size=7.5, color=canvas.INK, in_layout=False)
    reach = 3.4 if gaps.max() >= 1000 else 2.4
    ax.set(xlim=(0, reach * max(gaps.max(), 1)), ylim=(len(gaps) - 0.5, -0.5))
    ax.set_axis_off()
