"""The rows from which an equation's spec is chosen."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained.clusters import Clusters
from bayesimpute.models.chained.features import Features, Places
from bayesimpute.models.chained.pilot.rough_fill import RoughFill
from bayesimpute.table import Field

PILOT_ROWS = 4000


class PilotSample(NamedTuple):
    """A roughly filled sample of the rows where a field is observed."""

    field: Field
    observed: np.ndarray  # all its observed values, not only the sample's
    values: np.ndarray  # [row]
    matrix: np.ndarray  # [feature, row]
    places: Places
    features: Features
    allowed: np.ndarray  # the features that it may be predicted from, the cluster label first


class Pilot:
    def __init__(self, features: Features, rough_fill: RoughFill, clusters: Clusters | None) -> None:
        self.features, self.rough_fill, self.clusters = features, rough_fill, clusters
        self.structure, self.table = features.structure, features.structure.table

    def sample(self, j: int, responses: np.ndarray, predictors: list[int]) -> PilotSample:
        """From the rows whose `responses` are not NaN. A cluster-level field sees only its own level."""
        (matrix, places), observed = self.common, ~np.isnan(responses)
        if (seen := observed[places.rows]).mean() > 0.25 or len(seen) == len(observed):
            matrix, places = matrix[:, seen], Places(*(part.compress(seen, -1) for part in places))
        else:
            matrix, places = self._filled(spread_rows(np.flatnonzero(observed)))
        owners, own = self.features.owners, slice(self.features.means.first)
        allowed = np.isin(owners, predictors)
        if j in self.structure.cluster_level:
            allowed[own] &= np.isin(owners[own], self.structure.cluster_level)
        rows = np.flatnonzero(allowed)
        rows = rows[np.argsort(owners[rows] != self.structure.group, kind="stable")]
        values = responses[observed], responses[places.rows]
        return PilotSample(self.table.fields[j], *values, matrix, places, self.features, rows)

    @cached_property
    def common(self) -> tuple[np.ndarray, Places]:
        return self._filled(spread_rows(np.arange(self.table.n_rows)))

    def _filled(self, rows: np.ndarray) -> tuple[np.ndarray, Places]:
        matrix, _ = self.rough_fill.draw(
            self.features, self.structure.known[:, rows], np.random.default_rng(0)
        )
        if self.clusters:
            matrix[self.features.means.first :] = self._means[:, rows]
        return matrix, self.features.places(self.table.values[:, rows], rows)

    @cached_property
    def _means(self) -> np.ndarray:
        assert self.clusters
        matrix, _ = self.rough_fill.draw(self.features, self.structure.known, np.random.default_rng(0))
        self.clusters.average(matrix)
        return matrix[self.features.means.first :].copy()


def spread_rows(rows: np.ndarray, most: int = PILOT_ROWS) -> np.ndarray:
    """At most `most` of the rows: a fixed sample that no ordering of the table can line up with."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
