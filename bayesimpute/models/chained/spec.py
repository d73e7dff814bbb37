"""What is fixed about an equation before sampling: its terms, the shape of its outcome, and its priors."""

from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained.design import FORMULA, PRODUCT

# Shrinkage groups. Each of the first three has a horseshoe of its own; a FACTOR's row holds level codes.
MAIN, CURVATURE, NEIGHBOUR, FACTOR = range(4)
UNSHRUNK, SPARSE = -1, -2  # the slab alone; half the slab, for a level where the column is seldom observed
IDENTITY = np.array([[0.0, 1.0], [0.0, 1.0]])
_NO_ROWS = np.empty(0, int)


class Priors(NamedTuple):
    """The settings of `ChainedEquations`, and the other scales of a predictor of a standardised number."""

    trees: int
    slab: float
    sparsity: float
    tree_scale: float
    intercept: float = 10.0
    effects: float = 0.5

    def on_logs(self) -> "Priors":
        """For log-odds and log rates, which vary more."""
        return Priors(self.trees, *(2.5 * scale for scale in self[1:]))


class Spec(NamedTuple):
    """The design has a constant, features, products, borrowed predictors, a formula's terms, then factors."""

    sources: np.ndarray  # [design row]: a row of the feature matrix, PRODUCT, BORROWED or FORMULA
    groups: np.ndarray  # [term]: its shrinkage group
    factor_levels: np.ndarray  # [factor]: its number of levels
    clustered: np.ndarray  # 0-d: whether the first factor is the cluster label
    split_weights: np.ndarray  # [term]: its prior chance of being split by a tree
    knots: np.ndarray  # [term, quantile]
    counts: np.ndarray  # rows by level, by value of `support`, or as (the rest, each mass, a duplicate's)
    support: np.ndarray  # the values of a number modelled as an ordinal, else empty
    masses: np.ndarray  # a number's point masses
    pairs: np.ndarray = np.empty((0, 2), int)  # [product, 2]: design rows
    transformation: np.ndarray = IDENTITY  # [(value, transformed value), knot]
    flexible_noise: np.ndarray = np.array(False)  # whether a number has variance trees and a wide component
    # The searches for similar rows; see `pilot.neighbours`. With no fields, there is none.
    donors: np.ndarray = _NO_ROWS  # sorted rows of the fitted table
    near_fields: np.ndarray = _NO_ROWS
    near_weights: np.ndarray = np.empty(0)
    donor_errors: np.ndarray = np.empty((0, 0))  # [donor, quantity], averaged over the nearest donors
    duplicate_fields: np.ndarray = _NO_ROWS

    def without(self, dropped: np.ndarray) -> "Spec":
        """Less the features marked `dropped`, their products, and all that it borrows from similar rows."""
        sources, terms = self.sources, len(self.groups)
        keep = (sources >= 0) & ~dropped[np.maximum(sources, 0)]
        for row, pair in zip(np.flatnonzero(sources == PRODUCT), self.pairs, strict=True):
            keep[row] = keep[pair].all()
        return self._replace(
            sources=sources[keep],
            pairs=(np.cumsum(keep) - 1)[self.pairs[keep[sources == PRODUCT]]],
            groups=self.groups[keep[:terms]],
            factor_levels=self.factor_levels[keep[terms:]],
            split_weights=self.split_weights[keep[:terms]],
            knots=self.knots[keep[:terms]],
            counts=self.counts[:-1] if len(self.duplicate_fields) else self.counts,
            near_fields=_NO_ROWS,
            duplicate_fields=_NO_ROWS,
        )

    def with_formula(self, count: int) -> "Spec":
        """With `count` unshrunk terms of an analysis."""
        return self._replace(
            sources=np.insert(self.sources, len(self.groups), np.full(count, FORMULA)),
            groups=np.append(self.groups, np.full(count, UNSHRUNK)),
            split_weights=np.append(self.split_weights, np.zeros(count)),
            knots=np.vstack([self.knots, np.zeros((count, self.knots.shape[1]))]),
        )


class Labels(NamedTuple):
    """Names for an equation."""

    outcome: str
    levels: list[str]  # what its logit chooses among
    terms: list[str]  # after the intercept
    factors: list[str]
    effects: list[str]  # the factors' levels

    def coefficients(self) -> list[str]:
        return [f"{self.outcome} ~ {term}" for term in ("intercept", *self.terms)]


def transform(transformation: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values under an increasing broken line, which is continued straight beyond its knots."""
    knots, line = transformation
    k = np.searchsorted(knots[1:-1], values)
    return line[k] + (values - knots[k]) * (np.diff(line) / np.diff(knots))[k]
