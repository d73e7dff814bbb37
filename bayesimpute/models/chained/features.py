"""How each field appears as a predictor of the others: its rows of the feature matrix [feature, row]."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesimpute.models.chained.clusters import Means
from bayesimpute.models.chained.design import FORMULA, write_levels, write_numbers
from bayesimpute.models.chained.spec import CURVATURE, FACTOR, MAIN, Labels, Spec
from bayesimpute.models.chained.structure import Structure
from bayesimpute.numerics.draws import normal_quantile
from bayesimpute.table import Field

MOST_DUMMIES = 20
MOST_CODES = 200
MARGIN = 0.25  # of its observed range: how far beyond it an imputed number is fed back
LAST_SCORE = 3.09
_FEW_LEVELS = 6
_SCORE_PLACES = np.array([0, 0.01, 0.04, 0.12, 0.27, 0.5, 0.73, 0.88, 0.96, 0.99, 1])
_UNBOUNDED = np.array([-1e15, 1e15])


class Coding(NamedTuple):
    """One field's rows of the feature matrix."""

    first: np.ndarray  # 0-d: the first of its rows
    groups: np.ndarray  # [feature]: its shrinkage group
    levels: np.ndarray = np.empty((0, 0))  # [level, feature]; empty for a number
    reach: np.ndarray = np.zeros(2)  # imputed numbers are fed back within it, so that chains cannot run away
    scores: np.ndarray = np.empty((2, 0))  # [(value, normal score), knot], if the number is far from normal
    codes: np.ndarray = np.empty(0)  # the values of a number that may be codes; its last feature says which

    @property
    def n_codes(self) -> int:
        return len(self.levels) or len(self.codes)

    @property
    def rows(self) -> range:
        return range(int(self.first), int(self.first) + len(self.groups))

    @property
    def indicators(self) -> bool:
        """Whether it has a feature for each level."""
        return len(self.levels) == len(self.groups) and self.groups[-1] == MAIN

    @property
    def main_effects(self) -> range:
        """The features that an analysis which adjusts for this field would have, unless they are many."""
        return self.rows[: len(self.levels) * (len(self.levels) <= _FEW_LEVELS) if self.indicators else 1]

    def place(self, coded: np.ndarray) -> np.ndarray:
        """Where values lie for a search of similar rows. Different unordered levels are far apart."""
        if not len(self.levels):
            return np.interp(coded, *self.scores) if self.scores.size else coded
        return self.levels[coded.astype(int), 0] if self.levels.min() < 0 else 2 * coded

    def marks(self, level: int) -> list[int]:
        """The features that set this level apart from the others: none for a FACTOR."""
        if self.groups[0] == FACTOR:
            return []
        if self.indicators or len(self.groups) == 1:
            return [self.rows[level * self.indicators]]
        return list(self.rows[max(level, 1) : level + 2])

    def write(
        self, features: np.ndarray, rows: np.ndarray, coded: np.ndarray, observed: bool = False
    ) -> None:
        if len(self.levels):
            write_levels(features, int(self.first), rows, coded, self.levels)
        else:
            reach = _UNBOUNDED if observed else self.reach
            write_numbers(features, int(self.first), rows, coded, reach, self.scores)
            if len(self.codes):
                features[self.rows[-1], rows] = np.searchsorted((self.codes[1:] + self.codes[:-1]) / 2, coded)


class Places(NamedTuple):
    """Rows as the searches for similar rows see them: [field, row]. A typical difference is 1."""

    values: np.ndarray
    seen: np.ndarray
    rows: np.ndarray  # where each is in the fitted table; -1 for a new row


class Features:
    """A constant, each field's coding and, if there are clusters, the cluster means of the main effects."""

    def __init__(self, structure: Structure, codings: list[Coding]) -> None:
        self.structure, self.codings = structure, codings
        owners = np.repeat(np.arange(-1, len(codings)), [1, *(len(coding.groups) for coding in codings)])
        groups = np.concatenate([[MAIN], *(coding.groups for coding in codings)])
        # A number with a normal score is averaged as itself, and split by its score.
        scored = np.array([coding.rows[0] for coding in codings if coding.scores.size], int)
        averaged = (groups == MAIN) & ~np.isin(owners, [-1, *structure.cluster_level])
        averaged[scored + 1] = False
        sources = np.flatnonzero(averaged & (structure.group is not None))
        self.means = Means(len(owners), sources, owners[sources])
        self.owners = np.append(owners, self.means.fields)  # each feature's field; -1 for the constant
        self.groups = np.append(groups, np.full(len(sources), MAIN))
        self.codes = np.array([coding.rows[-1] for coding in codings if len(coding.codes)], int)
        self.splittable = self.groups == MAIN
        self.splittable[[0, *scored]] = False

    @classmethod
    def of(cls, structure: Structure, known: np.ndarray, flexible: bool) -> Self:
        codings, first = [], 1
        for field, values in zip(structure.table.fields, known, strict=True):
            codings.append(_code(field, values[~np.isnan(values)], np.array(first), flexible))
            first += len(codings[-1].groups)
        return cls(structure, codings)

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """The features of coded `values` [field, row], with zeros at the gaps and for the cluster means."""
        features = np.zeros((len(self.owners), values.shape[1]), np.float32)
        features[0] = 1
        for coding, coded in zip(self.codings, values, strict=True):
            rows = np.flatnonzero(~np.isnan(coded))
            coding.write(features, rows, coded[rows], observed=True)
        return features

    def places(self, values: np.ndarray, rows: np.ndarray | None = None) -> Places:
        """Coded `values` as the searches see them. They are these `rows` of the fitted table, or else new."""
        places = [coding.place(np.nan_to_num(v)) for coding, v in zip(self.codings, values, strict=True)]
        rows = np.full(values.shape[1], -1) if rows is None else rows
        return Places(np.array(places, np.float32), (~np.isnan(values)).astype(np.float32, "C"), rows)

    def labels(self, j: int, spec: Spec) -> Labels:
        """Names for an equation of field j."""
        fields, count = self.structure.table.fields, len(spec.groups)
        terms = [self._names[source] for source in spec.sources[:count] if source >= 0]
        for a, b in spec.pairs:
            terms.append(f"{terms[a]}*{terms[b]}")
        formula = np.count_nonzero(spec.sources == FORMULA)
        terms += [f"similar rows {k + 1}" for k in range(count - formula - len(terms))]
        terms += [f"analysis term {k + 1}" for k in range(formula)]
        levels = fields[j].decode(spec.support if len(spec.support) else spec.masses)
        if not len(spec.support):
            levels = (
                fields[j].levels
                if fields[j].levelled
                else ["other", *levels, "duplicate"][: len(spec.counts)]
            )
        factors = [fields[k] for k in self.owners[spec.sources[count:]]]
        effects = [
            f"{field.name}={level}"
            for field, k in zip(factors, self.owners[spec.sources[count:]], strict=True)
            for level in (field.levels if field.levelled else field.decode(self.codings[k].codes))
        ]
        return Labels(
            str(fields[j].name), [*map(str, levels)], terms[1:], [str(f.name) for f in factors], effects
        )

    @cached_property
    def _names(self) -> list[str]:
        names = ["intercept"]
        for field, coding in zip(self.structure.table.fields, self.codings, strict=True):
            name, levels = str(field.name), [] if field.levels is None else list(field.levels)
            if field.kind == "ordinal":
                own = [name, *(f"{name}>{level}" for level in levels)]
            elif coding.indicators:
                own = [f"{name}={level}" for level in levels]
            else:
                own = [f"{name}={levels[1]}" if len(levels) == 2 else name, f"score({name})", name]
            names += own[: len(coding.groups)]
        return names + [f"cluster mean({names[source]})" for source in self.means.sources]


def _code(field: Field, observed: np.ndarray, first: np.ndarray, flexible: bool) -> Coding:
    count = field.n_levels
    codes = np.arange(float(count))[:, None]
    if field.spec.role == "group" or (field.kind == "nominal" and count > MOST_DUMMIES):
        return Coding(first, np.array([FACTOR]), codes)
    if field.levelled and (count <= 2 or field.kind == "nominal"):
        levels = codes if count <= 2 else np.eye(count)
        return Coding(first, np.full(levels.shape[1], MAIN), levels)
    if field.levelled:
        steps = codes > np.arange(count - 1 if count <= MOST_DUMMIES else 0)
        levels = np.column_stack([(codes - observed.mean()) / observed.std(), steps])
        return Coding(first, np.array([MAIN] + [CURVATURE] * steps.shape[1]), levels)
    ordered = np.sort(observed) if len(observed) else np.array([-4.0, 4.0])
    coding = Coding(
        first, np.array([MAIN]), reach=ordered[[0, -1]] + MARGIN * np.ptp(ordered) * np.array([-1, 1])
    )
    # The linear model transforms bounded columns too, and two of them would run away on raw values alone.
    scores = normal_scores(ordered) if flexible or field.near_bound else None
    if scores is not None:
        coding = coding._replace(groups=np.array([MAIN, MAIN]), scores=scores)
    if flexible and field.whole and 2 < len(codes := np.unique(ordered)) <= min(MOST_CODES, len(ordered) / 4):
        coding = coding._replace(groups=np.append(coding.groups, FACTOR), codes=codes)
    return coding


def normal_scores(ordered: np.ndarray) -> np.ndarray | None:
    """[(value, normal score), knot], unless they lie nearly on a line."""
    n = len(ordered)
    knots = np.unique(ordered[np.rint(_SCORE_PLACES * (n - 1)).astype(int)])
    if n < 30 or len(knots) < 4:
        return None
    ranks = (np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")) / (2 * n)
    scores = np.clip([normal_quantile(rank) for rank in ranks], -LAST_SCORE, LAST_SCORE)
    sample = ordered[:: max(1, n // 2000)]
    return (
        None
        if np.corrcoef(sample, np.interp(sample, knots, scores))[0, 1] > 0.98
        else np.array([knots, scores])
    )
