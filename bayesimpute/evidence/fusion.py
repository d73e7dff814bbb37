"""Fuse the analyses of imputed tables into one belief per row."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesimpute.evidence import nested
from bayesimpute.evidence.answers import stack_answers
from bayesimpute.evidence.draws import Draws
from bayesimpute.evidence.grouped import Grouped, GroupedMasses
from bayesimpute.evidence.mass import Focal, Mass, format_set, members
from bayesimpute.numerics.masks import distinct_patterns
from bayesimpute.table.frames import is_frame

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rule = Callable[[Draws], nested.NestedMasses | GroupedMasses]
_RULES: dict[str, Rule] = {
    "consensus": nested.consensus,
    "grouped": Grouped(),
    "average": nested.average,
    "cautious": nested.cautious,
    "discounted": nested.discounted,
}
_SHOWN_ROWS = 10


def fuse(
    tables: Sequence[pd.DataFrame] | Sequence[Sequence[pd.DataFrame]],
    function: Callable[[pd.DataFrame], Any],
    rule: str | Grouped = "consensus",
    reliability: Any = None,
    *,
    classes: Iterable[Hashable] | None = None,
    map: Callable[..., Iterable[Any]] = map,
) -> "Fusion":
    """Run an analysis on each completed table, and fuse its answers.

    Parameters
    ----------
    tables : Imputations, sequence of DataFrames, or a list of these
        A list holds the results of different imputation models. Each counts equally, whatever its m.
    function : callable
        Takes one table. For a class per row, it returns a DataFrame (or 2-D array) with a column of
        probabilities per class, or a Series of classes. For one conclusion about the whole table, it returns
        a dict (or Series of floats) from conclusion to probability, or just the conclusion.
    rule : {"consensus", "grouped", "average", "cautious", "discounted"} or Grouped
        ``"consensus"`` keeps the mean probability and turns disagreement into mass on sets. ``"average"``
        is the mean alone. Only these two give calibrated probabilities. ``"grouped"`` is described under
        `Grouped`. ``"cautious"`` is Denoeux's rule, and ``"discounted"`` Dempster's after discounting by 1/m.
    reliability : float or array-like, optional
        From 0 to 1: one number, one per model, one per table, or an array of tables x rows. The consensus
        and the average use it as a relative weight; the other rules discount by it. The default is 1, and
        0.9 for the cautious rule, which is undefined at 1.
    classes : iterable, optional
        Every class, in order. It names an array's columns, and adds conclusions that no table reached.
    map : callable
        Called as ``map(function, tables)``, and must keep their order. An executor's works in parallel.

    Returns
    -------
    Fusion
    """
    find_rule(rule)
    models = _by_model(tables)
    answers = [answer for model in models for answer in map(function, model)]
    values, rows, labels = stack_answers(answers, classes)
    if isinstance(answers[0], np.ndarray) and len(index := getattr(models[0][0], "index", rows)) == len(rows):
        rows = index
    counts = np.array([len(model) for model in models])
    share = np.repeat(1 / (counts * len(counts)), counts)
    reliability = full_reliability(rule) if reliability is None else reliability
    weights = _read_reliability(reliability, counts, len(rows))
    return Fusion(Draws(values, weights, share), rule, rows, labels)


def find_rule(rule: str | Grouped) -> Rule:
    """The function that a rule's name stands for."""
    if isinstance(rule, Grouped):
        return rule
    if rule == "dempster":
        raise ValueError(
            "Dempster's rule treats imputations as independent witnesses, so its certainty grows with m "
            "alone. Use rule='consensus', or rule='discounted' for Dempster's rule after discounting by 1/m."
        )
    if rule not in _RULES:
        raise ValueError(f"rule must be one of {list(_RULES)} or a Grouped, not {rule!r}.")
    return _RULES[rule]


def full_reliability(rule: str | Grouped) -> float:
    """The reliability of an imputation that there is no reason to doubt."""
    return 0.9 if rule == "cautious" else 1.0


def _by_model(tables: Any) -> list[Sequence[pd.DataFrame]]:
    if is_frame(tables):
        raise TypeError("Give the completed tables, such as the result of bi.impute, not one DataFrame.")
    # A table has a shape and a model's result has none. Only a plain list is opened: others build on demand.
    several = isinstance(tables, list | tuple) and not all(hasattr(item, "shape") for item in tables)
    models = [[item] if hasattr(item, "shape") else item for item in tables] if several else [tables]
    if not all(len(model) for model in models):
        raise ValueError("There are no tables to fuse.")
    return models


def _read_reliability(reliability: Any, counts: np.ndarray, rows: int) -> np.ndarray:
    values, m = np.array(reliability, dtype=float), int(counts.sum())
    if len(counts) > 1 and values.shape == counts.shape:
        values = np.repeat(values, counts)
    if values.shape not in ((), (m,), (m, rows)):
        per_model = f"one per model ({len(counts)}), " if len(counts) > 1 else ""
        raise ValueError(
            f"reliability has shape {values.shape}. Give one number, {per_model}one per table ({m}), or "
            f"an array of tables x rows ({m}, {rows})."
        )
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError("Every reliability must be between 0 and 1.")
    return np.broadcast_to(values.T, (rows, m))


class Fusion:
    """What the imputations together say of each row. Made by `fuse` and by ``CredalClassifier.fuse``.

    Attributes
    ----------
    probability : DataFrame
        The pignistic probability of each class (columns) in each row.
    belief, plausibility : DataFrame
        The ends of each class's belief interval. Under the consensus rule, its width is the doubt due to
        the missing values alone; discounting widens it further.
    decision : Series of frozenset
        One class, or the several among which the evidence cannot choose. The grouped rule takes the focal
        set of largest mass, and the others the set of highest expected u65.
    lower, upper : DataFrame
        The 2.5% and 97.5% quantiles of each class's probability across the imputations.
    conflict : Series
        From 0, where the imputations agree, towards 1. It is the mean of Dempster's conflict between two
        imputations, less that of an imputation with itself, and is the same under every rule.
    rule : str or Grouped
    """

    def __init__(self, draws: Draws, rule: str | Grouped, rows: pd.Index, classes: pd.Index) -> None:
        self.rule = rule
        self._draws, self._rows, self._classes = draws, rows, classes
        parts = [find_rule(rule)(block) for block in draws.blocks()]
        self._masses = type(parts[0])(*(np.concatenate(field) for field in zip(*parts, strict=True)))
        probability = np.clip(self._masses.probability(), 0, 1)
        belief, plausibility = self._masses.interval()
        self.probability = self._frame(probability)
        # Rounding must not put the probability outside its interval.
        self.belief = self._frame(np.clip(belief, 0, probability))
        self.plausibility = self._frame(np.clip(plausibility, probability, 1))

    @cached_property
    def decision(self) -> pd.Series:
        distinct, kind, _ = distinct_patterns(self._masses.decision())
        sets = np.array([frozenset(self._classes[chosen]) for chosen in distinct], dtype=object)
        return pd.Series(sets[kind], index=self._rows, name="decision")

    @cached_property
    def conflict(self) -> pd.Series:
        variance = np.concatenate([block.variance() for block in self._draws.blocks()])
        return pd.Series(variance.round(15), index=self._rows, name="conflict")

    @cached_property
    def lower(self) -> pd.DataFrame:
        return self.quantile(0.025)

    @cached_property
    def upper(self) -> pd.DataFrame:
        return self.quantile(0.975)

    def quantile(self, level: float) -> pd.DataFrame:
        """A quantile of each class's probability across the imputations, weighted by their reliability."""
        if not 0 <= level <= 1:
            raise ValueError(f"level must be between 0 and 1, not {level}.")
        return self._frame(np.concatenate([block.quantile(level) for block in self._draws.blocks()]))

    def mass(self, row: Hashable = None, *, position: int | None = None) -> Mass:
        """One row's mass function, by index label or by position. A single row needs neither."""
        if position is None:
            found = [0] if row is None and len(self) == 1 else self._positions([row])
            if len(found) > 1:
                raise ValueError(f"{len(found)} rows are labelled {row!r}. Choose one with position=.")
            position = found[0]
        focal: Focal = defaultdict(float)
        for labels, value in self._masses.focal_sets(position):
            focal[frozenset(self._classes[labels])] += value
        return Mass(focal, self._classes)

    def summary(self) -> pd.DataFrame:
        """A line per row: its decision, its likeliest class with that class's figures, and its conflict."""
        best = self.probability.to_numpy().argmax(axis=1)
        columns = {"decision": self.decision.to_numpy(), "likeliest": self._classes[best]}
        for name in ("probability", "belief", "plausibility", "lower", "upper"):
            columns[name] = getattr(self, name).to_numpy()[np.arange(len(self)), best]
        return pd.DataFrame(columns | {"conflict": self.conflict.to_numpy()}, index=self._rows)

    def plot(self, rows: Any = None, classes: Any = None, ax: "Axes | None" = None) -> "Axes":
        """Draw belief intervals as bars, probabilities as dots, and `lower` to `upper` as thin lines.

        Parameters
        ----------
        rows : list of index labels, optional
            By default the 12 rows with the widest intervals.
        classes : list, optional
            By default the six likeliest in those rows, or the second class where there are two.
        ax : matplotlib Axes, optional
        """
        from bayesimpute.evidence.intervals import plot_intervals

        positions = None if rows is None else self._positions(members(rows))
        return plot_intervals(self, positions, None if classes is None else members(classes), ax)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self._preview().to_string(max_rows=_SHOWN_ROWS)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._headline()}</p>{self._preview().to_html(max_rows=_SHOWN_ROWS)}"

    def _headline(self) -> str:
        rule = self.rule if isinstance(self.rule, str) else "grouped"
        undecided = int((self.decision.map(len) > 1).sum())
        return (
            f"Fusion of {len(self._draws.share)} imputations by the {rule} rule: "
            f"{undecided:,} of {len(self):,} {'row' if len(self) == 1 else 'rows'} undecided"
        )

    def _preview(self) -> pd.DataFrame:
        summary = self.summary().round(3)
        names = {decision: format_set(decision) for decision in set(self.decision)}
        return summary.assign(decision=[names[decision] for decision in self.decision])

    def _positions(self, rows: Iterable[Hashable]) -> list[int]:
        everyone = np.arange(len(self))
        found: list[int] = []
        for row in rows:
            if row not in self._rows:
                raise KeyError(f"No row is labelled {row!r}. Give a label from the index of the table.")
            found.extend(np.atleast_1d(everyone[self._rows.get_loc(row)]))
        return found

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, index=self._rows, columns=self._classes)
