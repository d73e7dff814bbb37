"""Two-level data: the cluster label, columns with one value a cluster, and cluster means as predictors.

Under a joint model with random intercepts, a column's conditional depends on the other columns' cluster
means as well as on their own values (Resche-Rigon and White, 2018). Without the means, chained equations
would blur the effects within and between clusters.
"""

from typing import NamedTuple

import numpy as np

from bayesimpute.table import Table

_CHANCE = 0.01  # a column is cluster-level if it is less likely than this to look so by chance


def group_field(table: Table) -> int | None:
    """The field of the cluster label, checked. A label with one value makes no clusters."""
    names = [name for name, spec in table.columns.items() if spec.role == "group"]
    if len(names) > 1:
        raise ValueError(
            f"Only one column can have role='group', not {names}. Keep it for the smallest clusters; "
            "declare the others with kind='nominal'."
        )
    if not names:
        return None
    if count := np.count_nonzero(table.gaps_of(names[0])):
        raise ValueError(
            f"The cluster label {names[0]!r} is missing in {count} rows, and cannot be imputed. Drop those "
            "rows, or give each a label of its own."
        )
    return table.names.index(names[0]) if names[0] in table.names else None


def cluster_values(codes: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """One of each cluster's values; NaN where it has none."""
    found, seen = np.full(count, np.nan), ~np.isnan(values)
    found[codes[seen]] = values[seen]
    return found


def is_cluster_level(codes: np.ndarray, values: np.ndarray) -> bool:
    """Whether a column is constant within every cluster, in too many rows for that to be chance."""
    seen = ~np.isnan(values)
    codes, values = codes[seen], values[seen]
    shared = cluster_values(codes, values, codes.max(initial=0) + 1)
    if not len(values) or (shared[codes] != values).any():
        return False
    shares = np.unique(values, return_counts=True)[1] / len(values)
    sizes, clusters = np.unique(np.bincount(codes)[~np.isnan(shared)], return_counts=True)
    chances = np.array([(shares**size).sum() for size in sizes])
    return bool(clusters @ np.log(np.maximum(chances, 1e-300)) < np.log(_CHANCE))


def first_rows_only(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The values, with NaN in all but the first observed row of each cluster."""
    rows = np.flatnonzero(~np.isnan(values))
    first, kept = rows[np.unique(codes[rows], return_index=True)[1]], np.full(len(values), np.nan)
    kept[first] = values[first]
    return kept


class Means(NamedTuple):
    """The cluster means in the feature matrix, where they follow the codings' rows."""

    first: int
    sources: np.ndarray  # [mean]: the feature that it averages
    fields: np.ndarray  # [mean]


class Profile(NamedTuple):
    """What a completed table says of each of its clusters."""

    means: np.ndarray  # [mean, cluster]
    values: dict[int, np.ndarray]  # for each cluster-level field, [cluster]
    shifted: dict[int, np.ndarray]  # the same after any `delta`


class Clusters:
    """The clusters of some rows. New rows of a fitted cluster take its `profile`, not each other's means."""

    def __init__(self, means: Means, codes: np.ndarray, fitted: int = 0) -> None:
        self.means, self.codes, self.fitted = means, codes.astype(np.intp), fitted
        self.sizes = np.maximum(np.bincount(self.codes, minlength=fitted), 1)
        self.profile: Profile | None = None

    def average(self, features: np.ndarray, j: int | None = None) -> None:
        """Bring field j's cluster means up to date, or all of them."""
        first, sources, fields = self.means
        for k in range(len(fields)) if j is None else np.flatnonzero(fields == j):
            means = np.bincount(self.codes, features[sources[k]], len(self.sizes)) / self.sizes
            if self.profile is not None:
                means[: self.fitted] = self.profile.means[k]
            features[first + k] = means[self.codes]

    def given(self, j: int, values: np.ndarray, rows: np.ndarray, shifted: bool = False) -> np.ndarray:
        """A cluster-level field's value at `rows`, where `values` or the profile settle it; else NaN."""
        found = cluster_values(self.codes, values, len(self.sizes))
        if self.profile is not None:
            own = found[: self.fitted]
            own[:] = np.where(
                np.isnan(own), (self.profile.shifted if shifted else self.profile.values)[j], own
            )
        return found[self.codes[rows]]
