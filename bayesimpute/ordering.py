"""The order in which columns are filled: by information gain (BIIG), or gain times entropy weight (WBIIG)."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesimpute.numerics.binning import SAMPLE, Bins, evenly_spaced, level_bins, numeric_bins
from bayesimpute.numerics.information import divergence, shared_bits
from bayesimpute.table import Column, Table
from bayesimpute.table.frames import require_columns

BINS, ALPHA = 5, 0.05
_MOST_CLASSES = 20  # a target of whole numbers with no more values than this is a class label
_MOST_LEVELS = 16  # with no target, rarer levels are pooled: they would only measure noise
_MOST_REFERENCES, _BLOCK, _FEWEST_ROWS, _WORK = 500, 128, 2_000, 1e10


class Ranking(NamedTuple):
    """By field. The target has no gain and no weight."""

    gain: np.ndarray
    weight: np.ndarray
    target: int | None

    def order(self, weighted: bool) -> list[int]:
        """Fields by falling score, the target last. Ties go to the first, whatever the rounding."""
        score = self.gain * self.weight if weighted else self.gain
        score = np.round(score / max(score.max(initial=0.0), 1e-9), 6)
        if self.target is not None:
            score[self.target] = -1.0
        return np.argsort(-score, kind="stable").tolist()


def target_field(table: Table, target: Hashable | None) -> int | None:
    return None if target is None else table.index_of(target, "target=")


def field_bins(table: Table, target: int | None, most: int = BINS, alpha: float = ALPHA) -> list[Bins]:
    """Each field's bins: its levels, ChiMerge intervals against the target, or else quantile intervals."""

    def bins_of(j: int, most: int, labels: np.ndarray | None) -> Bins:
        levels = table.fields[j].n_levels
        return level_bins(levels) if levels else numeric_bins(table.values[j], most, labels, alpha)

    if target is None:
        return [bins_of(j, most, None) for j in range(len(table.fields))]
    classes = bins_of(target, _MOST_CLASSES + 1, None)
    if classes.size > _MOST_CLASSES or not table.fields[target].whole:
        classes = bins_of(target, most, None)
    labels = classes.code(table.values[target])
    return [classes if j == target else bins_of(j, most, labels) for j in range(len(table.fields))]


def rank(
    table: Table, bins: Sequence[Bins], target: int | None, directions: Mapping[Any, str] | None = None
) -> Ranking:
    """Gains and entropy weights, from evenly spaced rows of a large table."""
    negative = _negative_columns(table, directions)
    if not bins:
        return Ranking(np.zeros(0), np.zeros(0), None)
    sizes = np.array([b.size for b in bins])
    affordable = _WORK / np.minimum(sizes, _MOST_LEVELS).sum() ** 2 if target is None else SAMPLE
    values = table.values[:, evenly_spaced(table.n_rows, int(np.clip(affordable, _FEWEST_ROWS, SAMPLE)))]
    codes = np.array([b.code(x) for b, x in zip(bins, values, strict=True)])
    gain = _gain_about_others(codes, sizes) if target is None else _gain_about(target, codes, sizes)
    spread = np.array(
        [divergence(x[~np.isnan(x)], name in negative) for name, x in zip(table.names, values, strict=True)]
    )
    ranked = np.arange(len(bins)) != target
    spread = spread * ranked if (spread * ranked).any() else ranked.astype(float)
    return Ranking(gain * ranked, spread / (spread.sum() or 1.0), target)


def visit_order(table: Table, target: Hashable | None = None, weighted: bool = True) -> list[int]:
    """All field indices in WBIIG order or, if not `weighted`, in BIIG order. The target comes last."""
    label = target_field(table, target)
    return rank(table, field_bins(table, label), label).order(weighted)


def rank_columns(
    data: Any,
    target: Hashable | None = None,
    *,
    directions: Mapping[Any, str] | None = None,
    columns: Mapping[Any, Column] | None = None,
) -> pd.DataFrame:
    """Rank the columns of a table as WBIIG visits them.

    Parameters
    ----------
    data : DataFrame
        It may have gaps. Past 20,000 rows (fewer in a wide table) evenly spaced rows are used.
    target : column name, optional
        The class label. Numeric columns are then cut into at most five intervals by ChiMerge. With no
        target they are cut at quantiles, and a column's gain is its summed gain about the other columns.
    directions : dict, optional
        ``{column: "negative"}`` measures a column down from its maximum, not up from its minimum.
    columns : dict, optional
        A `Column` for each column whose kind or missing codes you want to declare.

    Returns
    -------
    DataFrame
        Indexed by column, best first, without the target and columns that cannot be modelled. ``gain`` is
        the information gain in bits, scaled by the observed share. ``weight`` is the entropy weight, which
        rewards skew, not relevance, and depends on the direction and on the order of a category's levels.
        ``score`` is their product. Sorting by ``gain`` gives BIIG's order.
    """
    table = Table.from_frame(data, columns)
    label = target_field(table, target)
    ranking = rank(table, field_bins(table, label), label, directions)
    order = [j for j in ranking.order(weighted=True) if j != label]
    names = table.frame.columns[[*(table.fields[j].position for j in order), *table.constants]]
    gain, weight = (np.r_[x[order], np.zeros(len(table.constants))] for x in (ranking.gain, ranking.weight))
    if len(weight) and not order:
        weight += 1 / len(weight)
    return pd.DataFrame({"gain": gain, "weight": weight, "score": gain * weight}, index=names)


def _negative_columns(table: Table, directions: Mapping[Any, str] | None) -> set[Hashable]:
    directions = directions or {}
    require_columns(directions, table.frame.columns, "directions=")
    for name, direction in directions.items():
        if direction not in ("positive", "negative"):
            raise ValueError(
                f"The direction of {name!r} must be 'positive' or 'negative', not {direction!r}."
            )
    return {name for name, direction in directions.items() if direction == "negative"}


def _gain_about(target: int, codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    bits = [shared_bits(codes, sizes, slice(j, j + 1), np.array([target]))[0, 0] for j in range(len(codes))]
    return np.array(bits) / max(np.count_nonzero(codes[target] >= 0), 1)


def _gain_about_others(codes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    for j in np.flatnonzero(sizes > _MOST_LEVELS):
        counts = np.bincount(codes[j] + 1, minlength=sizes[j] + 1)[1:]
        place = np.argsort(np.argsort(-counts, kind="stable"))
        codes[j] = np.r_[np.minimum(place, _MOST_LEVELS - 1), -1][codes[j]]
    sizes, others = np.minimum(sizes, _MOST_LEVELS), evenly_spaced(len(codes), _MOST_REFERENCES)
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(codes), _BLOCK))
    bits = np.vstack([shared_bits(codes, sizes, block, others) for block in blocks])
    bits[others, np.arange(len(others))] = 0.0
    return bits.sum(axis=1) / codes.shape[1]
