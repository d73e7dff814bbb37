"""Kaplan-Meier curves and the log-rank test over completed tables."""

import ast
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.formula.demands import Request
from bayesimpute.formula.design import Design
from bayesimpute.formula.expressions import quoted, unmask
from bayesimpute.formula.parsing import Formula
from bayesimpute.pooling import rules, sources
from bayesimpute.pooling.display import notes_html, notes_text, warn
from bayesimpute.pooling.gaps import Gaps, differing_rows, left_out, require_completed
from bayesimpute.pooling.model import Map, model_arrays

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_GROUPS = 50


class _Sample(NamedTuple):
    """One group of one table. Each array is sorted."""

    exits: np.ndarray
    entries: np.ndarray
    events: np.ndarray

    def at_risk(self, times: np.ndarray) -> np.ndarray:
        late = len(self.entries) - np.searchsorted(self.entries, times)
        return (len(self.exits) - np.searchsorted(self.exits, times) - late).astype(float)

    def curve(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The product-limit estimate and Greenwood's variance at these times."""
        moments, deaths = np.unique(self.events, return_counts=True)
        risk, passed = self.at_risk(moments), np.searchsorted(moments, times, side="right")
        survival = np.cumprod([1, *(1 - deaths / risk)])[passed]
        return survival, survival**2 * np.cumsum([0, *(deaths / risk / np.maximum(risk - deaths, 1))])[passed]


def _split(design: Design, table: pd.DataFrame) -> tuple[dict[Any, _Sample], int, Gaps]:
    """A table's groups, the number of rows lost to gaps, and those gaps."""
    _, response, gaps = model_arrays(design, table)
    cells = design.clusters(design.complete_rows(design.encode(table))[0])
    if len(cells.levels) > _MOST_GROUPS:
        raise ValueError(f"That makes {len(cells.levels)} curves. Group a number with cut(x, [breaks]).")
    assert response.time is not None
    samples = {}
    for i, cell in enumerate(cells.levels):
        rows = cells.codes == i
        exits, entries = response.time[rows], [] if response.entry is None else response.entry[rows]
        samples[cell] = _Sample(np.sort(exits), np.sort(entries), np.sort(exits[response.y[rows] == 1]))
    return samples, len(table) - len(response.y), gaps


def _log_rank(samples: Iterable[_Sample]) -> float:
    groups = list(samples)
    times, deaths = np.unique(np.concatenate([group.events for group in groups]), return_counts=True)
    risks = np.array([group.at_risk(times) for group in groups])
    total = risks.sum(axis=0)
    shares, spread = risks / total, deaths * (total - deaths) / np.maximum(total - 1, 1)
    excess = np.array([len(group.events) for group in groups]) - shares @ deaths
    covariance = np.diag(shares @ spread) - (shares * spread) @ shares.T
    return excess[1:] @ np.linalg.pinv(covariance[1:, 1:]) @ excess[1:]


class SurvivalCurves:
    """Pooled Kaplan-Meier curves, made by `kaplan_meier`.

    Attributes
    ----------
    log_rank : JointTest or None
        The test that the groups share one curve, pooled by D2. None for one group.
    notes : tuple of str
    """

    def __init__(self, groups: dict[str, list[_Sample]], level: float, notes: Iterable[str]) -> None:
        self._groups, self._level, self.notes = groups, level, tuple(notes)
        self.log_rank = None
        if len(groups) > 1:
            statistics = [_log_rank(table) for table in zip(*groups.values(), strict=True)]
            self.log_rank = rules.d2(np.maximum(statistics, 0), len(groups) - 1)

    def _curve(self, group: str, times: "ArrayLike | None") -> pd.DataFrame:
        samples = self._groups[group]
        end = max(sample.exits[-1] for sample in samples)
        if times is None:
            start = min(0, *(sample.exits[0] for sample in samples))
            times = np.unique(np.concatenate([[start, end], *(sample.events for sample in samples)]))
        times = np.atleast_1d(np.asarray(times, float))
        curves, variances = np.array([sample.curve(times) for sample in samples]).swapaxes(0, 1)
        pooled = rules.combine(curves, variances, np.inf)
        survival = pooled.estimate.clip(0, 1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            stretch = np.exp((pooled.limits(self._level)[1] - survival) / (-survival * np.log(survival)))
        stretch = np.where(pooled.se > 0, stretch, 1)
        columns = {"survival": survival, "se": pooled.se, "lower": survival**stretch}
        frame = pd.DataFrame(columns | {"upper": survival ** (1 / stretch), "fmi": pooled.fmi}, times)
        frame.loc[survival == 0, ["se", "lower", "upper"]] = np.nan
        frame.loc[(times > end) & (survival > 0)] = np.nan
        frame["at_risk"] = np.mean([sample.at_risk(times) for sample in samples], axis=0)
        return frame.rename_axis("time")

    def summary(self, times: "ArrayLike | None" = None) -> pd.DataFrame:
        """By group and time: `survival`, `se`, `lower`, `upper`, `fmi` and the mean number `at_risk`.

        By default at every step of each curve. Past a group's last follow-up the curve is NaN.
        """
        return pd.concat({group: self._curve(group, times) for group in self._groups}, names=["group"])

    def medians(self) -> pd.DataFrame:
        """By group: the mean number of `rows` and `events`, and the `median` time with its limits.

        Each is the first time at which the curve, or an edge of its band, is one half or less; NaN if never.
        """
        rows = {}
        for group, samples in self._groups.items():
            curve = self._curve(group, None)
            sizes = np.mean([(len(sample.exits), len(sample.events)) for sample in samples], axis=0)
            below = curve[["survival", "lower", "upper"]] <= 0.5 + 1e-12
            rows[group] = [*sizes, *(curve.index[below[edge]].min() for edge in below)]
        columns = ["rows", "events", "median", "lower", "upper"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("group")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each curve with its confidence band."""
        import matplotlib.pyplot as plt

        ax = ax or plt.subplots(layout="constrained")[1]
        lines = []
        for group in self._groups:
            curve = self._curve(group, None)
            lines += ax.step(curve.index, curve["survival"], where="post")
            band = (curve.index, curve["lower"], curve["upper"])
            ax.fill_between(*band, step="post", alpha=0.2, color=lines[-1].get_color(), linewidth=0)
        ax.set(xlabel="Time", ylabel="Survival", ylim=(0, 1.02))
        if len(lines) > 1:
            for text in ax.legend(lines, list(self._groups), frameon=False).get_texts():
                text.set_parse_math(False)
        return ax

    def _footer(self) -> str:
        return f"Log-rank, pooled by {self.log_rank!r}" if self.log_rank else ""

    def __repr__(self) -> str:
        table = self.medians().to_string(float_format="{:.5g}".format)
        return f"Pooled Kaplan-Meier curves\n{table}\n{self._footer()}".rstrip() + notes_text(self.notes)

    def _repr_html_(self) -> str:
        table = self.medians().to_html(float_format="{:.5g}".format, border=0)
        ending = f"<p>{escape(self._footer())}</p>{notes_html(self.notes)}"
        return f"<div><p><strong>Pooled Kaplan-Meier curves</strong></p>{table}{ending}</div>"


def kaplan_meier(
    tables: Iterable[pd.DataFrame], formula: str, *, level: float = 0.95, redraw: bool = True, map: Map = map
) -> SurvivalCurves:
    """Pool Kaplan-Meier curves, for groups that may themselves be imputed.

    Survival and Greenwood's variance are pooled by Rubin's rules at each time, and the interval is
    formed on the log(-log) scale. With no gaps this is the ordinary curve and band.

    Parameters
    ----------
    tables : sequence of DataFrame, or one DataFrame that stacks them
    formula : str
        `"Surv(time, event) ~ 1"` for one curve, `"Surv(time, event) ~ stage + sex"` for one per
        combination. `Surv(entry, time, event)` allows late entry.
    level : float
    redraw, map
        As in `pool_tables`.

    Returns
    -------
    SurvivalCurves
    """
    rules.upper_tail(level)
    source = sources.as_sequence(tables)
    tables, first = sources.as_frames(source, formula)
    parsed = Formula.parse(formula, first.columns)
    if not parsed.survival or parsed.strata or parsed.offsets:
        raise ValueError("Write the formula as 'Surv(time, event) ~ group', or '~ 1' for one curve.")
    factors = tuple(dict.fromkeys(factor for term in parsed.terms for factor in term.factors))
    design = Design(replace(parsed, terms=(), strata=factors), first)
    notes = sources.cautions(source)
    if factors and hasattr(source, "suited_to"):
        _split(design, first)  # too many groups are refused before any is drawn for
        # Strata give each group a curve of its own shape. A model with cautions has disowned its intervals.
        names = [quoted(name) for name in first.columns]
        strata = ", ".join(unmask(ast.unparse(factor.node), names) for factor in factors)
        request = Request(f"{formula.partition('~')[0]}~ strata({strata})")
        suited = source.suited_to(request, redraw and not notes)
        notes += suited.notes
        if suited.redrawn:
            tables = sources.as_frames(suited.redrawn)[0]
    splits, dropped, gaps = zip(*map(partial(_split, design), tables), strict=True)
    require_completed(gaps)

    def label(cell: tuple[Any, ...]) -> str:
        return ", ".join(f"{f.label} = {value}" for f, value in zip(factors, cell, strict=True)) or "all"

    if rare := {cell for split in splits for cell in split if not all(cell in other for other in splits)}:
        raise ValueError(f"Only some tables have rows with {min(label(c) for c in rare)}. Merge rare groups.")
    lost = left_out(dropped, len(first), gaps)
    warn(lost)
    groups = {label(cell): [split[cell] for split in splits] for cell in splits[0]}
    sizes = differing_rows(sum(len(sample.exits) for sample in split.values()) for split in splits)
    return SurvivalCurves(groups, level, notes + design.notes + lost + sizes)
