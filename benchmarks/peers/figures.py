"""The figures of docs/performance.md, drawn from the stored results."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator, PercentFormatter, StrMethodFormatter

from bayesimpute.plots import canvas
from bayesimpute.plots.canvas import Chart
from benchmarks.peers import accuracy, cells, coverage, speed
from benchmarks.peers.methods import COPIES, OURS, SINGLE_FILL
from benchmarks.peers.results import Results

COLOURS = {"default": canvas.IMPUTED, "linear": canvas.OBSERVED}
REACH = 0.22  # how far from the ideal the axes of bias and coverage go; what lies beyond is written out
LABELS = {"default": "bayesimpute", "linear": 'bayesimpute, "linear"'}


def draw(results: Path, folder: Path) -> None:
    charts = {
        "accuracy": _accuracy,
        "cells": _cells,
        "coverage": _coverage,
        "speed": _speed,
        "growth": _growth,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for part, chart in charts.items():
        frame = Results(results, part).frame
        if frame.empty:
            print(f"No results of {part} in {results}, so no figure of it.")
        else:
            chart(frame).savefig(path := folder / f"performance-{part}.png", dpi=110)
            print(f"Wrote {path}")


def _dot(method: str) -> dict[str, object]:
    colour = COLOURS.get(method, canvas.MUTED)
    shape = {"default": "o", "linear": "D"}.get(method, "s")
    size, layer = (5.5, 4) if method == "default" else (4, 3)
    return {"color": colour, "marker": shape, "markersize": size, "linestyle": "none", "zorder": layer}


def _key(methods: list[str]) -> list[Artist]:
    styles = {method: _dot(method) for method in methods}
    return [
        canvas.stroke(LABELS.get(name, name), style.pop("color"), **style) for name, style in styles.items()
    ]


def _rows(ax: Axes, names: list[str], labelled: bool) -> None:
    canvas.name_rows(ax, names if labelled else [""] * len(names))
    ax.grid(axis="y", color=canvas.FAINT, linewidth=0.8)


def _accuracy(frame: pd.DataFrame) -> Chart:
    found = accuracy.ratios(frame)
    settings = [setting for setting in accuracy.SETTINGS if setting in set(found["setting"])]
    caption = "Each score over the best peer's on the same table and mask. Left of the line is a win."
    figure = canvas.chart(5.0, "Accuracy against the best peer", caption, _key(list(OURS)))
    axes = np.reshape(canvas.panels(figure, 2 * len(settings), (2, len(settings))), (2, -1))
    for row, measure in zip(axes, ("point", "spread"), strict=True):
        for ax, setting in zip(row, settings, strict=True):
            part = found[(found["setting"] == setting) & (found["measure"] == measure)]
            table = part.pivot(index="table", columns="method", values="ratio").filter(list(OURS))
            table = table.sort_values(table.columns[0])
            for method, values in table.items():
                ax.plot(values, np.arange(len(table)), **_dot(method))
            _rows(ax, [name.replace("_", " ") for name in table.index], True)
            ax.axvline(1, color=canvas.MUTED, linewidth=0.8)
            ax.set_xlim(min(0.78, table.min(axis=None) - 0.03), max(1.22, table.max(axis=None) + 0.03))
            means = np.exp(np.log(table).mean())
            detail = ", ".join(f"{method} {mean:.2f}" for method, mean in means.items())
            canvas.name_panel(ax, f"{measure.capitalize()}: {setting}", detail, len(settings))
    return figure


def _cells(frame: pd.DataFrame) -> Chart:
    caption = (
        "Where each hidden value ranks among its cell's copies, with ties broken at random. Flat is right; "
        "a U means too much confidence, and a hump too little."
    )
    key = [canvas.stroke(LABELS[method], COLOURS[method]) for method in OURS]
    figure = canvas.chart(2.1, "Calibration of cells", caption, key)
    kinds = {"continuous": "Continuous", "tied": "Tied and discrete numbers", "levels": "Categories"}
    for ax, (kind, name) in zip(canvas.panels(figure, 3, (1, 3)), kinds.items(), strict=True):
        counts = frame[frame["kind"] == kind].groupby("method")[cells.BINS].sum()
        for method, row in counts.iterrows():
            edges = np.linspace(0, 1, len(row) + 1)
            ax.stairs(row / row.mean(), edges, baseline=None, color=COLOURS[method], linewidth=1.4)
        ax.axhline(1, color=canvas.RULE, linewidth=0.8, zorder=0)
        ax.set(ylim=(0, 1.5), yticks=[0, 0.5, 1, 1.5], xlabel="rank of the hidden value")
        canvas.name_panel(ax, name, f"{counts.sum(axis=1).max():,} cells", 3)
    return figure


def _coverage(frame: pd.DataFrame) -> Chart:
    table = coverage.summary(frame)
    whole = table.xs(coverage.NO_GAPS, level="method")
    methods = [method for method in table.index.unique("method") if method != coverage.NO_GAPS]
    methods.sort(key=lambda method: method not in OURS)
    caption = "One coefficient in each simulated study. Bars reach two Monte Carlo standard errors each way."
    figure = canvas.chart(3.4, "Pooled estimates and their intervals", caption, _key(methods))
    bias, covered, width = canvas.panels(figure, 3, (1, 3))
    for k, method in enumerate(methods):
        part = table.xs(method, level="method").reindex(whole.index)
        heights = np.arange(len(whole)) + 0.22 * (k - (len(methods) - 1) / 2)
        style = _dot(method) | {"elinewidth": 1}
        bias.errorbar(part["shift %"] / 100, heights, xerr=part["shift se"] / 50, **style)
        covered.errorbar(part["coverage"], heights, xerr=2 * part["coverage se"], **style)
        width.errorbar(part["width"] / whole["width"], heights, **style)
        for ax, values, edge in (
            (bias, part["shift %"] / 100, -REACH),
            (covered, part["coverage"], 1 - REACH),
        ):
            for value, height in zip(values[values < edge], heights[values < edge], strict=True):
                label = f"← {value:.0%}".replace("-", "−")
                ax.text(edge, height, label, va="center", size=canvas.SMALL, color=style["color"])
    heads = [
        (bias, 0, "Bias", "against the estimate before deletion"),
        (covered, 0.95, "Coverage", "of the 95% interval"),
        (width, 1, "Width", "over the width before deletion"),
    ]
    for ax, ideal, name, detail in heads:
        _rows(ax, list(whole.index), ax is bias)
        ax.axvline(ideal, color=canvas.MUTED, linewidth=0.8)
        canvas.name_panel(ax, name, detail, 3)
    bias.set_xlim(-REACH, REACH / 2)
    covered.set_xlim(1 - REACH, 1.005)
    covered.set_xticks([0.8, 0.85, 0.9, 0.95, 1])
    for ax in (bias, covered):
        ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def _speed(frame: pd.DataFrame) -> Chart:
    table = speed.summary(frame)["seconds"].unstack("table")[frame["table"].unique()]
    table = table.sort_values(table.columns[0])
    caption = f"CPU seconds for {COPIES} imputations, on a log scale. Pale bars are for a single fill."
    figure = canvas.chart(0.8 + 0.21 * len(table), "Speed", caption)
    colours = [
        COLOURS.get(name, canvas.CHANCE if name in SINGLE_FILL else canvas.MUTED) for name in table.index
    ]
    axes = canvas.panels(figure, table.shape[1], (1, table.shape[1]))
    for ax, (name, seconds) in zip(axes, table.items(), strict=True):
        ax.barh(np.arange(len(table)), seconds, 0.66, color=colours)
        for height, value in enumerate(seconds):
            if np.isfinite(value):
                label, offset = f"{value:.0f}" if value >= 10 else f"{value:.2g}", "offset points"
                ax.annotate(label, (value, height), (3, 0), textcoords=offset, va="center", size=canvas.SMALL)
        ax.set(xscale="log", xlim=(table.min(axis=None) / 2, table.max(axis=None) * 6))
        ax.xaxis.set_major_locator(LogLocator(100))
        _plain_numbers(ax)
        canvas.name_rows(ax, [LABELS.get(method, method) if ax is axes[0] else "" for method in table.index])
        rows, columns = frame.loc[frame["table"] == name, ["rows", "columns"]].iloc[0]
        canvas.name_panel(ax, name.replace("_", " "), f"{rows:,} × {columns}", len(axes))
    return figure


def _growth(frame: pd.DataFrame) -> Chart:
    frame = frame[frame["case"] == "rows"].sort_values("rows")
    caption = f"{COPIES} imputations on two cores, each run in a fresh process. Both scales are logarithmic."
    figure = canvas.chart(2.6, "Growth with the number of rows", caption, _key(list(OURS)))
    heads = {
        "seconds": ("Time", "seconds by the clock"),
        "peak MB": ("Peak memory", "MB, the table included"),
    }
    for ax, (measure, head) in zip(canvas.panels(figure, 2, (1, 2)), heads.items(), strict=True):
        for (method, _), part in frame.groupby(["method", "columns"]):
            ax.loglog(part["rows"], part[measure], **_dot(method) | {"linestyle": "-", "linewidth": 1.2})
        canvas.styled(ax, "left").set_xlabel("rows")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if measure == "peak MB" else (1,)))
        _plain_numbers(ax)
        canvas.name_panel(ax, *head, 2)
    return figure


def _plain_numbers(ax: Axes) -> None:
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        axis.set_minor_locator(NullLocator())
