"""The result of `compare`: scores by repeat, their ranking and its plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOWER, _HIGHER = "lower is better", "higher is better"
_TITLES = {
    "nrmse": ("NRMSE", _LOWER),
    "mad": ("MAD", _LOWER),
    "rmsd": ("RMSD", _LOWER),
    "wrong_labels": ("Wrong labels", _LOWER),
    "crps": ("CRPS", _LOWER),
    "coverage": ("Coverage", "should be 0.95"),
    "seconds": ("Seconds", "to fit and fill"),
    "poa_c45": ("C4.5 accuracy", _HIGHER),
    "poa_forest": ("Forest accuracy", _HIGHER),
    "poa_naive_bayes": ("Naive Bayes accuracy", _HIGHER),
    "poa_knn": ("KNN accuracy", _HIGHER),
    "poa_xgboost": ("xgboost accuracy", _HIGHER),
}


def _loss(scores: pd.Series) -> pd.Series:
    """A metric turned so that lower is better."""
    if scores.name == "coverage":
        return (scores - 0.95).abs()
    return -scores if str(scores.name).startswith("poa_") else scores


@dataclass(frozen=True, repr=False)
class Comparison:
    """How each imputer did on the same hidden cells.

    Attributes
    ----------
    scores : DataFrame
        A row per model and repeat, and a column per metric. NaN where a metric does not apply.
    design : str
        What was hidden, and how often.
    """

    scores: pd.DataFrame
    design: str

    def summary(self, by: str | None = None) -> pd.DataFrame:
        """A row per model, best first: each metric's mean and its standard error (``NAME_se``).

        ``behind`` is the distance to the best model on the metric `by` (by default the first), and
        ``behind_se`` its standard error from repeats paired by mask. Standard errors describe the choice of
        hidden cells in this table, not the sampling of its rows.
        """
        by = self._checked([by or self.scores.columns[0]])[0]
        groups = self.scores.groupby(level="model", sort=False)
        means, errors = groups.mean(), groups.sem()
        order = _loss(means[by]).sort_values(kind="stable").index
        paired = self.scores[by].unstack("model")
        differences = paired.sub(paired[order[0]], axis=0)
        columns = {}
        for metric in means:
            columns[metric], columns[f"{metric}_se"] = means[metric], errors[metric]
        columns["behind"], columns["behind_se"] = differences.mean().abs(), differences.sem()
        return pd.DataFrame(columns).loc[order].rename_axis("model")

    def plot(self, metrics: Sequence[str] | None = None) -> "Figure":
        """A panel per metric, with each model's mean and two standard errors. The best is filled in."""
        from bayesimpute.plots import canvas

        metrics = self._checked(metrics or [name for name in self.scores if name not in ("mad", "rmsd")])
        summary, (down, across) = self.summary(metrics[0]), canvas.grid_shape(len(metrics))
        caption = f"{self.design}. Bars: two standard errors. Filled: the best."
        figure = canvas.chart(down * (0.75 + 0.22 * len(summary)), "How the imputers compare", caption)
        places = np.arange(len(summary))
        style: dict[str, Any] = {"color": canvas.OBSERVED, "ms": 5}
        axes = canvas.panels(figure, len(metrics), (down, across))
        for k, (metric, ax) in enumerate(zip(metrics, axes, strict=True)):
            means, loss = summary[metric], _loss(summary[metric])
            ax.errorbar(means, places, xerr=2 * summary[f"{metric}_se"], fmt="o", mfc="white", **style)
            ax.plot(means.where(loss == loss.min()), places, "o", zorder=3, **style)
            canvas.name_panel(ax, *_TITLES[metric], across)
            canvas.name_rows(ax, list(summary.index))
            ax.tick_params(axis="y", labelleft=k % across == 0)
            ax.grid(axis="y", color=canvas.CHANCE)
            ax.locator_params(axis="x", nbins=4)
            if metric == "coverage":
                ax.axvline(0.95, color=canvas.MUTED, linestyle=":")
        return figure

    def _checked(self, metrics: Sequence[str]) -> list[str]:
        for metric in metrics:
            if metric not in self.scores:
                raise ValueError(f"There is no metric {metric!r}. Choose from {', '.join(self.scores)}.")
        return list(metrics)

    def _shown(self) -> pd.DataFrame:
        summary = self.summary()

        def written(column: str, form: str) -> pd.Series:
            return summary[column].map(lambda x: "" if np.isnan(x) else form.format(x))

        return pd.DataFrame({k: written(k, "{:.3f}") + written(f"{k}_se", " ({:.3f})") for k in self.scores})

    def __repr__(self) -> str:
        return f"{self.design}. Mean (standard error), best first.\n{self._shown().to_string()}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.design)}. Mean (standard error), best first.</p>{self._shown().to_html()}"
