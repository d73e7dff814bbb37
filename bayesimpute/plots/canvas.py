"""The look that the figures share. It is set on each artist, so that no global setting changes."""

from collections.abc import Sequence
from io import BytesIO
from textwrap import wrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

# Blue and vermilion stay apart for colour-blind readers, and differ in lightness for grey print.
OBSERVED, OBSERVED_FILL = "#2b6c9e", "#b4cde0"
IMPUTED, IMPUTED_FILL = "#d1541a", "#f6cdb4"
INK, MUTED, RULE, CHANCE, FAINT = "#22282e", "#5d6770", "#b9c0c7", "#dfe4e9", "#f2f4f7"
WIDTH, SMALL, NORMAL = 8.4, 8.0, 9.0
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}  # for any text that a user wrote

_MARGIN, _TITLE_HEIGHT, _LINE_HEIGHT, _KEY_HEIGHT = 0.12, 0.36, 0.165, 0.27  # inches
_CAPTION_LETTERS = 124
_LETTER = 0.066  # inches, at the small size


class Chart(Figure):
    """A matplotlib `Figure` that pyplot does not hold: a notebook shows it once, and it needs no closing.

    Attributes
    ----------
    title, caption : str
        The text at its head.
    table : DataFrame or None
        The numbers behind the figure, where the result has no other view of them.
    """

    title = caption = ""
    table: pd.DataFrame | None = None

    def show(self, warn: bool = True) -> None:
        """Display it through pyplot: in a window from a script, or in the middle of a notebook cell."""
        from matplotlib import pyplot

        pyplot.figure(FigureClass=lambda **_: self)  # type: ignore[arg-type]
        pyplot.show()

    def _repr_png_(self) -> bytes:
        # IPython knows how to draw a Figure only once pyplot has made one.
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def chart(height: float, title: str, caption: str, key: Sequence[Artist] = ()) -> Chart:
    """An empty figure with `height` inches for its panels, under a title, a caption and a key."""
    lines = wrap(caption, _CAPTION_LETTERS)
    head = _TITLE_HEIGHT + _LINE_HEIGHT * len(lines) + _KEY_HEIGHT * bool(key) + 0.05
    total = head + height
    side, room = _MARGIN / WIDTH / 2, (height - 0.04) / total
    layout = ConstrainedLayoutEngine(rect=(side, 0.04 / total, 1 - 2 * side, room), h_pad=0.06, w_pad=0.06)
    figure = Chart(figsize=(WIDTH, total), facecolor="white", layout=layout)
    figure.title, figure.caption = title, caption
    left = _MARGIN / WIDTH
    style = {"va": "top", **VERBATIM}
    figure.text(left, 1 - _MARGIN / total, title, size=11.5, weight="bold", color=INK, **style)
    text = "\n".join(lines)
    figure.text(left, 1 - _TITLE_HEIGHT / total, text, size=8.3, color=MUTED, linespacing=1.4, **style)
    if key:
        figure.legend(
            handles=list(key),
            loc="lower left",
            bbox_to_anchor=(left, height / total),
            ncols=len(key),
            frameon=False,
            fontsize=SMALL,
            labelcolor=INK,
            borderpad=0.2,
            borderaxespad=0.2,
            handlelength=1.5,
            handletextpad=0.5,
        )
    return figure


def swatch(label: str, colour: str) -> Artist:
    return Patch(label=label, facecolor=colour, linewidth=0)


def stroke(label: str, colour: str, **style: Any) -> Artist:
    return Line2D([], [], label=label, color=colour, **style)


def grid_shape(count: int) -> tuple[int, int]:
    """Rows and columns of panels, with few left empty."""
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    return -(-count // across), across


def panels(figure: Figure, count: int, shape: tuple[int, int]) -> list[Axes]:
    grid = figure.add_gridspec(*shape, wspace=0.03 * shape[1])
    return [styled(figure.add_subplot(grid[k])) for k in range(count)]


def styled(ax: Axes, *spines: str) -> Axes:
    """Quiet axes, with a bottom spine and any others that are named."""
    ax.set_facecolor("none")
    ax.grid(False)
    ax.set_axisbelow(True)
    for side, spine in ax.spines.items():
        spine.set(visible=side in ("bottom", *spines), color=RULE, linewidth=0.8)
    ax.tick_params(color=RULE, labelcolor=MUTED, labelsize=SMALL, length=3, width=0.8, pad=2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set(color=MUTED, size=SMALL, **VERBATIM)
        axis.get_offset_text().set(color=MUTED, size=SMALL)
    return ax


def name_panel(ax: Axes, name: object, detail: str, across: int, colour: str = MUTED) -> None:
    """Head one of `across` panels in a row with a name and a line of detail."""
    # A fixed y spares matplotlib a slow search for room above the axes.
    style = {"size": NORMAL, "weight": "bold", "color": INK, **VERBATIM}
    ax.set_title(clipped(name, 84 // across), loc="left", y=1, pad=16, **style)
    ax.annotate(
        clipped(detail, 124 // across),
        (0, 1),
        (0, 5),
        xycoords="axes fraction",
        textcoords="offset points",
        size=SMALL,
        color=colour,
        in_layout=False,
        **VERBATIM,
    )


def name_rows(ax: Axes, names: Sequence[object], most: int = 34) -> None:
    """Label the heights 0, 1, ... from the top down."""
    ax.set_yticks(np.arange(len(names)), [clipped(name, most) for name in names], **VERBATIM)
    ax.tick_params(axis="y", length=0, labelcolor=INK, pad=4)
    ax.set_ylim(len(names) - 0.5, -0.5)


def share_rows(ax: Axes, names: Sequence[str], reach: float, across: int) -> None:
    """Axes for a bar of a share in each row. The names stand inside, so that panels keep their width."""
    labels = [clipped(name, 60 // across) for name in names]
    gutter = min(_LETTER * (max(map(len, labels)) + 1.5) * across / (WIDTH - 0.8), 0.55)
    x, style = -0.008 * across * reach / (1 - gutter), {"size": SMALL, "color": INK, **VERBATIM}
    for y, label in enumerate(labels):
        ax.text(x, y, label, ha="right", va="center", in_layout=False, **style)
    spare = max(3 - len(labels), 0) / 2
    bins = max(round((1 - gutter) * 14 / across), 1)
    rounded = MaxNLocator(min(bins, 5), steps=[1, 2, 5, 10]).tick_values(0, reach)
    ticks = [tick for tick in rounded if tick <= reach]
    ax.set_xticks(ticks, [f"{tick:.0%}" for tick in ticks])
    ax.set(yticks=[], xlim=(-reach * gutter / (1 - gutter), 1.04 * reach))
    ax.set_ylim(len(labels) - 0.5 + spare, -0.5 - spare)
    ax.spines["bottom"].set_bounds(0, reach)


def clipped(text: object, most: int) -> str:
    """One printable line. A long one loses its middle, since related names tend to differ at their ends."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    tail = 2 * most // 5
    return line if len(line) <= most else f"{line[: most - tail - 1]}…{line[-tail:]}"


def percent(share: float) -> str:
    """A share that never rounds to none or to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
