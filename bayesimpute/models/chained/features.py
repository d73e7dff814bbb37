"""How each field appears as a predictor of the others."""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained.kernels.design import write_levels, write_numbers
from bayesimpute.numerics.draws import normal_quantile
from bayesimpute.table import Field

COLUMN, CURVATURE, NEIGHBOUR, FACTOR = range(4)  # a feature's family; a FACTOR row holds level codes
MOST_DUMMIES = 20
_SCORE_PLACES = np.array([0, 0.01, 0.04, 0.12, 0.27, 0.5, 0.73, 0.88, 0.96, 0.99, 1])
_UNBOUNDED = np.array([-1e15, 1e15])


class Coding(NamedTuple):
    """One field's rows of the feature matrix."""

    first: np.ndarray  # 0-d: the first of its rows
    families: np.ndarray  # [feature]
    levels: np.ndarray  # [level, feature]; empty for a number
    reach: np.ndarray  # imputed numbers are fed back within this range, so that chains cannot run away
    scores: np.ndarray  # [(value, normal score), knot]; empty unless the number is far from normal

    @property
    def rows(self) -> range:
        return range(int(self.first), int(self.first) + len(self.families))

    def place(self, coded: np.ndarray) -> np.ndarray:
        """Where values lie for a search of similar rows. Different unordered levels are far apart."""
        if not len(self.levels):
            return np.interp(coded, *self.scores) if self.scores.size else coded
        ordered = self.families[-1] == CURVATURE or (len(self.families) == 1 and self.levels.min() < 0)
        return self.levels[coded.astype(int), 0] if ordered else 2 * coded

    def marks(self, level: int) -> list[int]:
        """The features that set this level apart from the others: none for a FACTOR."""
        if self.families[0] == FACTOR:
            return []
        if len(self.families) == 1:
            return [self.rows[0]]
        if self.families[-1] == COLUMN:
            return [self.rows[level]]
        return list(self.rows[max(level, 1) : level + 2])

    def write(
        self, features: np.ndarray, rows: np.ndarray, coded: np.ndarray, observed: bool = False
    ) -> None:
        if len(self.levels):
            write_levels(features, int(self.first), rows, coded, self.levels)
        else:
            write_numbers(
                features, int(self.first), rows, coded, _UNBOUNDED if observed else self.reach, self.scores
            )


def code_field(field: Field, observed: np.ndarray, first: int, flexible: bool) -> Coding:
    """The coding of a field, from its observed values."""
    nothing = np.empty((2, 0))
    if field.levelled:
        levels, families = _level_coding(field, observed)
        return Coding(
            np.array(first), np.array(families), np.ascontiguousarray(levels, float), np.zeros(2), nothing
        )
    ordered = np.sort(observed) if len(observed) else np.array([-4.0, 4.0])
    margin = 0.25 * (ordered[-1] - ordered[0])
    # The linear model warps bounded columns too, and two of them would run away on raw values alone.
    scores = _normal_scores(ordered) if flexible or np.isfinite(field.bounds).any() else nothing
    families = [COLUMN, COLUMN] if scores.size else [COLUMN]
    reach = np.array([ordered[0] - margin, ordered[-1] + margin])
    return Coding(np.array(first), np.array(families), np.empty((0, 0)), reach, scores)


def _level_coding(field: Field, observed: np.ndarray) -> tuple[np.ndarray, list[int]]:
    count = field.n_levels
    codes = np.arange(count)[:, None]
    if field.spec.role == "group" or (field.kind == "nominal" and count > MOST_DUMMIES):
        return codes, [FACTOR]
    if count <= 2:
        return codes, [COLUMN]
    if field.kind == "nominal":
        return np.eye(count), [COLUMN] * count
    trend = (codes - observed.mean()) / observed.std()
    steps = codes > np.arange(count - 1 if count <= MOST_DUMMIES else 0)
    return np.column_stack([trend, steps]), [COLUMN] + [CURVATURE] * steps.shape[1]


def _normal_scores(ordered: np.ndarray) -> np.ndarray:
    n = len(ordered)
    knots = np.unique(ordered[np.rint(_SCORE_PLACES * (n - 1)).astype(int)])
    if n < 30 or len(knots) < 4:
        return np.empty((2, 0))
    ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / (2 * n)
    scores = np.array([normal_quantile(rank) for rank in np.clip(ranks, 0.001, 0.999)])
    sample = ordered[:: max(1, n // 2000)]
    straight = np.corrcoef(sample, np.interp(sample, knots, scores))[0, 1] > 0.98
    return np.empty((2, 0)) if straight else np.array([knots, scores])


def observed_features(codings: list[Coding], values: np.ndarray, means: int = 0) -> np.ndarray:
    """The feature matrix [feature, row]: a constant, the codings with zeros at the gaps, room for `means`."""
    height = 1 + sum(len(coding.families) for coding in codings) + means
    features = np.zeros((height, values.shape[1]), np.float32)
    features[0] = 1
    for coding, coded in zip(codings, values, strict=True):
        rows = np.flatnonzero(~np.isnan(coded))
        coding.write(features, rows, coded[rows], observed=True)
    return features
