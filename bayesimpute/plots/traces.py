"""The chains' paths: the mean and spread of each column's fills, sweep by sweep."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesimpute.plots import canvas, scales
from bayesimpute.plots.canvas import Chart, counted
from bayesimpute.sampling.convergence import column_diagnostics, unsettled
from bayesimpute.sampling.posterior import Posterior, column_summaries
from bayesimpute.table import Field, Table

MOST_COLUMNS = 12
_MOST_POINTS = 400
_CHAINS = (canvas.OBSERVED, canvas.IMPUTED, "#2a9473", "#9a5ba6", "#c79a12", "#5d6770")


def independent_passes(posterior: Posterior) -> bool:
    """Whether each table was drawn on its own, as BIIG's are, and not along a chain."""
    return posterior.trace.shape[1] == posterior.cells.shape[0] == 1


def plot_traces(table: Table, posterior: Posterior, fields: Sequence[int] | None, passes: bool) -> Chart:
    """Two panels a column. With `passes`, the tables are independent draws, and there are no chains."""
    trace = column_summaries(table, posterior.chosen_cells())[None] if passes else posterior.trace
    r_hat, ess = column_diagnostics(trace)
    lagging = unsettled(trace, len(posterior.chosen)) & (not passes)
    if fields is None:
        worst = np.lexsort([-np.diff(table.starts)[table.incomplete], -r_hat * (not passes), ~lagging])
        shown = np.sort(worst[:MOST_COLUMNS]).tolist()
    else:
        shown = [table.incomplete.index(j) for j in fields]
    chains, sweeps = trace.shape[:2]
    stride = -(-sweeps // _MOST_POINTS)

    caption = "The mean and standard deviation (SD) of each column's imputed cells, "
    caption += "table by table." if passes else "after warm-up. Settled chains overlap, with no trend."
    caption += f" One sweep in {stride} is drawn." * (stride > 1)
    if fields is None and len(shown) < len(lagging):
        which = "with most gaps" if passes else "least settled"
        caption += f" Of {len(lagging):,} columns, the {len(shown)} {which} are shown."
    if any(table.fields[table.incomplete[k]].levelled for k in shown):
        caption += " Levels count as 0, 1, 2 and so on."
    key = [canvas.stroke(f"chain {c + 1}", _CHAINS[c]) for c in range(chains)] if 1 < chains <= 6 else []
    pairs = 1 if len(shown) <= 4 else 2
    down = -(-len(shown) // pairs)
    figure = canvas.chart(1.32 * down + 0.2, _title(lagging, passes, sweeps), caption, key)
    axes = canvas.panels(figure, 2 * len(shown), (down, 2 * pairs))
    for place, k in enumerate(shown):
        field = table.fields[table.incomplete[k]]
        for spread, ax in enumerate(axes[2 * place : 2 * place + 2]):
            _draw(ax, field, trace[:, :, k, spread], stride, bool(spread), passes)
            if place // pairs == down - 1:
                ax.set_xlabel("table" if passes else "sweep")
            else:
                ax.set_xticks([])
        detail = counted(len(table.gap_rows[table.incomplete[k]]), "gap")
        if not passes and sweeps >= 4:
            detail = f"R-hat {r_hat[k]:.2f}, ESS {int(ess[k]):,}{': not settled' * int(lagging[k])}"
        colour = canvas.IMPUTED if lagging[k] else canvas.MUTED
        canvas.name_panel(axes[2 * place], field.name, detail, pairs, colour)
    return figure


def _title(lagging: np.ndarray, passes: bool, sweeps: int) -> str:
    if passes:
        return "Each table is drawn on its own, so there are no chains to converge"
    if sweeps < 4:
        return "The chains are too short to judge"
    if lagging.any():
        return f"The chains have not settled in {lagging.sum():,} of {counted(len(lagging), 'column')}"
    return "The chains have settled in every column"


def _draw(ax: Axes, field: Field, coded: np.ndarray, stride: int, spread: bool, passes: bool) -> None:
    values = coded * field.scale + (0 if spread else field.center)
    steps = np.arange(1, values.shape[1] + 1)
    dotted = passes or len(steps) < 2
    style = {"marker": "o", "markersize": 3, "linewidth": 0} if dotted else {"linewidth": 0.8}
    for c, path in enumerate(values):
        ax.plot(steps[::stride], path[::stride], color=_CHAINS[c % len(_CHAINS)], alpha=0.85, **style)
    ax.set_xlim(0, len(steps) + 1)
    ax.set_ymargin(0.1)
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color=canvas.FAINT, linewidth=0.8)
    ax.tick_params(axis="y", length=0)
    ax.set_ylabel("SD" if spread else "mean")
    scales.number_axis(ax.yaxis, field, spread=spread)
