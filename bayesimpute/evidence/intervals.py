"""The plot of belief intervals."""

from collections.abc import Hashable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from bayesimpute.evidence.mass import format_set

_ROWS = 12
_CLASSES = 6


def plot_intervals(
    fusion: Any, positions: list[int] | None, classes: list[Hashable] | None, ax: Axes | None
) -> Axes:
    """Draw the rows of a `Fusion` at these positions, with a bar for each class."""
    if positions is None:
        width = (fusion.plausibility - fusion.belief).to_numpy().max(axis=1)
        positions = list(np.argsort(-width, kind="stable")[:_ROWS])
    probability = fusion.probability.iloc[positions]
    if classes is None:
        likeliest = np.sort(np.argsort(-probability.to_numpy().max(axis=0))[:_CLASSES])
        # Of two classes, each interval mirrors the other.
        classes = list(probability.columns[[1] if len(likeliest) == 2 else likeliest])
    if ax is None:
        height = 1.4 + len(positions) * (0.16 + 0.12 * len(classes))
        _, ax = plt.subplots(figsize=(7.5, height), layout="constrained")

    step = 0.8 / len(classes)
    bars = []
    for number, label in enumerate(classes):
        y = np.arange(len(positions)) + (number - (len(classes) - 1) / 2) * step
        belief, plausibility, lower, upper = (
            frame[label].to_numpy()[positions]
            for frame in (fusion.belief, fusion.plausibility, fusion.lower, fusion.upper)
        )
        colour = f"C{number}"
        bars.append(ax.barh(y, plausibility - belief, 0.8 * step, belief, color=colour, alpha=0.4))
        ax.hlines(y, lower, upper, color=colour, linewidth=0.8)
        ax.plot(probability[label].to_numpy(), y, "o", color=colour, markersize=4.5)

    decisions, alone = fusion.decision.iloc[positions], len(fusion) == 1
    names = [format_set(one) if alone else f"{row}: {format_set(one)}" for row, one in decisions.items()]
    ax.set_yticks(range(len(positions)), names, parse_math=False)
    ax.set_yticks(np.arange(len(positions) - 1) + 0.5, minor=True)
    ax.tick_params(axis="y", which="both", length=0)
    ax.grid(axis="y", which="minor", color="0.9")
    ax.set(xlim=(-0.02, 1.02), ylim=(len(positions) - 0.5, -0.5))
    ax.set_ylabel("decision" if alone else "row and decision")
    ax.set_xlabel("probability (dot), belief to plausibility (bar), 95% of imputations (line)")
    ax.spines[["top", "right"]].set_visible(False)
    legend = ax.legend(
        bars, list(map(str, classes)), loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax
