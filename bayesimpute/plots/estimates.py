"""Pooled estimates beside those of the complete cases."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bayesimpute.plots import canvas, scales
from bayesimpute.plots.canvas import Chart, percent
from bayesimpute.pooling import Pooled
from bayesimpute.pooling.model import TITLES
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.table import Table
from bayesimpute.table.rules import Reader, Rules

MOST_TERMS = 40
_LIMITS = ["estimate", "lower", "upper"]
_RATIOS = {family: ratio.capitalize() for family, (_, ratio) in TITLES.items() if ratio}
_STYLES = {"imputed": (canvas.IMPUTED, "o"), "complete cases": (canvas.OBSERVED, "s")}
_WIDEST_RATIO = np.log(200)


class _Series(NamedTuple):
    label: str
    colour: str
    marker: str
    limits: np.ndarray  # [term, (estimate, lower, upper)]


def unimputed(table: Table, posterior: Posterior) -> pd.DataFrame:
    """The table with its gaps, but for those that `derive` or `only_if` settle from observed cells alone."""
    rules, frame, cells = Rules(table), table.with_gaps(), posterior.table_cells(0)
    if not rules.order:
        return frame
    reader, completed = Reader(table, rules), table.complete(cells)
    for j in rules.order:
        settled = reader.known(rules.derive[j]) if j in rules.derive else np.zeros(table.n_rows, bool)
        if j in rules.only_if:
            decided = reader.known(rules.only_if[j])
            settled &= decided
            settled[decided] |= ~reader.holds(rules.only_if[j], np.flatnonzero(decided), cells)
        position = table.fields[j].position
        frame.isetitem(position, completed.iloc[:, position].where(settled | ~np.isnan(table.values[j])))
    return frame


def complete_cases(data: pd.DataFrame, pooled: Pooled, notes: bool) -> tuple[pd.DataFrame | None, str]:
    """The analysis of the rows that need no imputing, if it can be had, and a sentence on it."""
    if pooled.formula is None:
        return None, "Complete cases are fitted only for a formula."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # they come back as notes
            fit = pooled.complete_cases(data)
    except ValueError:
        return None, "The complete cases are too few to fit this model."
    rows = int(fit["rows"].iloc[0])
    remark = f"Complete cases keep {rows:,} of {len(data):,} rows ({percent(rows / len(data))})."
    if notes and fit.attrs.get("notes"):
        remark += f" Of their fit: {fit.attrs['notes'][0]}"
    return fit, remark


def plot_estimates(
    data: pd.DataFrame, pooled: Pooled, terms: list[object] | None, ratios: bool | None, notes: bool = True
) -> Chart:
    """A forest plot, with each interval also written out. Its caption can repeat the fit's `notes`."""
    ratio = _RATIOS.get(pooled.family or "")
    if ratios and ratio is None:
        pooled.ratios()  # refuses a model that has none
    ratio = None if ratios is False else ratio or ("Ratio" if ratios else None)
    shown, caption = _terms(pooled, terms)
    fits = {"imputed": pd.DataFrame(pooled.summary())}
    complete, remark = complete_cases(data, pooled, notes)
    if complete is not None:
        fits["complete cases"] = pd.DataFrame(complete)
    series = [_Series(k, *_STYLES[k], fit[_LIMITS].to_numpy(float)[shown]) for k, fit in fits.items()]
    caption = f"95% intervals, pooled over {pooled.m} tables. {remark}{caption}"
    caption += " FMI is the fraction of the information that is missing."
    caption = " ".join([caption, *(pooled.notes if notes else ())])
    if pooled.formula:
        caption = f"{canvas.clipped(pooled.formula, 150)}. {caption}"
    key = [canvas.stroke(one.label, one.colour, marker=one.marker, markersize=4.5) for one in series]
    title = f"{ratio or 'Estimate'}s after imputation{' and from complete cases' * (complete is not None)}"
    figure = canvas.chart(0.72 + len(shown) * (0.38 if len(shown) <= 15 else 0.29), title, caption, key)
    figure.table = pd.concat(fits, axis=1)

    layout = figure.add_gridspec(1, 2, width_ratios=[2.3, 0.35 + 1.3 * len(series)], wspace=0)
    forest, numbers = (canvas.styled(figure.add_subplot(part)) for part in (layout[0], layout[1]))
    canvas.name_rows(forest, [pooled.terms[k] for k in shown], 30)
    stripes = np.arange(0, len(shown), 2)
    for ax in (forest, numbers):
        ax.barh(stripes, 1, 1, color=canvas.FAINT, lw=0, transform=ax.get_yaxis_transform())
        ax.set_ylim(len(shown) - 0.5, -0.5)
    _draw_intervals(forest, series, ratio)
    _write_intervals(numbers, series, fits["imputed"]["fmi"].to_numpy()[shown], ratio is not None)
    return figure


def _terms(pooled: Pooled, wanted: list[object] | None) -> tuple[list[int], str]:
    if wanted is not None:
        if unknown := [term for term in wanted if term not in pooled.terms]:
            raise ValueError(f"The analysis has no term {unknown[0]!r}. Choose from {pooled.terms}.")
        return [pooled.terms.index(term) for term in wanted], ""
    shown = [pooled.terms.index(term) for term in pooled._named(None) or pooled.terms]
    remark = f" The first {MOST_TERMS} of {len(shown)} terms are shown." * (len(shown) > MOST_TERMS)
    return shown[:MOST_TERMS], remark


def _draw_intervals(ax: Axes, series: list[_Series], ratio: str | None) -> None:
    limits = np.array([one.limits for one in series])
    sizes = np.abs(np.where(np.isfinite(limits), limits, 0))
    if ratio is None:
        # Coefficients have units of their own, so a common axis would flatten all but the largest.
        reach = np.minimum(sizes.max(axis=(0, 2)), 4 * sizes[0].max(axis=1))
        limits = limits / np.where(reach > 0, reach, 1)[:, None]
    widest = 1 if ratio is None else _WIDEST_RATIO
    inside = np.append(np.clip(limits[~np.isnan(limits)], -widest, widest), 0)
    margin = 0.06 * (np.ptp(inside) or 1)
    ends = np.array([inside.min() - margin, inside.max() + margin])
    place = (lambda x: x) if ratio is None else np.exp
    if ratio is None:
        ax.set(xticks=[0], xlabel="Each term on a scale of its own")
    else:
        ax.set(xscale="log", xlabel=f"{ratio} (log scale)")
        span = np.ptp(ends)
        decades = LogLocator(subs=(1, 2, 5) if span < 5 else (1,))
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]) if span < 1.8 else decades)
        ax.xaxis.set_minor_locator(NullLocator())
        ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    ax.set_xlim(*place(ends))
    ax.axvline(float(place(0)), color=canvas.RULE, linewidth=1, zorder=1.5)
    offsets = (-0.17, 0.17) if len(series) == 2 else (0,)
    for one, values, offset in zip(series, limits, offsets, strict=True):
        y = np.arange(len(values)) + offset
        estimate, lower, upper = place(np.clip(values, ends[0] - 1, ends[1] + 1)).T
        ax.hlines(y, lower, upper, color=one.colour, linewidth=1.5)
        ax.plot(estimate, y, one.marker, color=one.colour, markersize=4.5)


def _write_intervals(ax: Axes, series: list[_Series], fmi: np.ndarray, ratios: bool) -> None:
    ax.set_axis_off()
    ax.set_xlim(0, 1)
    style = {"size": 7.5, "va": "center", "ha": "center", "in_layout": False, **canvas.VERBATIM}
    head: dict[str, Any] = {"size": canvas.SMALL, "weight": "bold", "va": "bottom", "ha": "center"}
    with np.errstate(over="ignore", invalid="ignore"):
        values = [np.exp(one.limits) if ratios else one.limits for one in series]
        precisions = (values[0][:, 2] - values[0][:, 1]) / 10
    precisions = np.minimum(precisions, np.minimum(values[0][:, 0], 0.1) / 10) if ratios else precisions
    for k, one in enumerate(series):
        x = 0.88 * (k + 0.5) / len(series)
        ax.text(x, -0.55, one.label, color=one.colour, **head)
        for y, limits in enumerate(values[k]):
            ax.text(x, y, _interval(limits, precisions[y], ratios), color=canvas.INK, **style)
    ax.text(0.94, -0.55, "FMI", color=canvas.MUTED, **head)
    for y, share in enumerate(fmi):
        ax.text(0.94, y, f"{share:.2f}", color=canvas.MUTED, **style)


def _interval(limits: np.ndarray, precision: float, ratios: bool) -> str:
    if np.isnan(limits).any():
        return "not estimable"
    estimate, lower, upper = (
        scales.figures(x, max(precision, x / 1000) if ratios and x > 100 else precision) for x in limits
    )
    gap = "\n" if len(estimate + lower + upper) > 18 else " "
    return f"{estimate}{gap}({lower} to {upper})"
