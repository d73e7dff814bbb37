"""Everything about a table's chained equations that is fixed before sampling, and shared by the chains."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesimpute.models.chained.clusters import Clusters, Means
from bayesimpute.models.chained.equations import Equation, Priors, Sample
from bayesimpute.models.chained.features import COLUMN, Coding, code_field, observed_features
from bayesimpute.models.chained.joint import Joint, fit_joint
from bayesimpute.models.chained.neighbours import Borrowed, Places, borrow
from bayesimpute.models.chained.recipes import Recipe, Sketch, without, write_recipe
from bayesimpute.models.chained.screening import thin_levels
from bayesimpute.models.chained.structure import Structure
from bayesimpute.ordering import visit_order
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

SKETCH_ROWS = 4000
_CHUNK = 50_000


@dataclass(eq=False)
class Plan:
    table: Table
    priors: Priors
    order: np.ndarray  # every field, in the order of a sweep
    codings: list[Coding]
    joint: Joint
    recipes: dict[int, Recipe] = field(default_factory=dict)
    remarks: list[Callable[[], list[Note]]] = field(default_factory=list)  # asked for notes after sampling
    samples: dict[int, Sample] = field(default_factory=dict)  # one copy for all the chains
    _borrowed: dict[int, Borrowed] = field(default_factory=dict)
    _sides: dict[tuple[int, int], Recipe] = field(default_factory=dict)
    _pools: dict[int, Places] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.priors = self.priors._replace(grouped=self.table.grouped)

    @classmethod
    def of(cls, table: Table, priors: Priors) -> "Plan":
        """Code the predictors and fit the rough fill. It depends on the table alone, not on the seed."""
        codings, first, structure = [], 1, Structure(table)
        for one, values in zip(table.fields, structure.known, strict=True):
            codings.append(code_field(one, values[~np.isnan(values)], first, priors.trees > 0))
            first += len(codings[-1].families)
        sample = structure.known[:, spread_rows(np.arange(table.n_rows))]
        joint = fit_joint(
            codings, observed_features(codings, sample), np.isnan(sample), np.random.default_rng(0)
        )
        plan = cls(table, priors, np.array(structure.ordered(list(visit_order(table))), int), codings, joint)
        plan.structure = structure
        return plan

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.table)

    @cached_property
    def means(self) -> Means:
        """The cluster means among the features: none without a group."""
        group, fixed = self.structure.group, self.structure.cluster_level
        varying = [j for j in range(len(self.codings)) if group not in (None, j) and j not in fixed]
        return Means.of(self.codings, varying)

    def clusters(self) -> Clusters | None:
        """The fitted table's clusters."""
        group = self.structure.group
        return None if group is None else Clusters(self.means, self.table.values[group])

    def responses(self, j: int) -> np.ndarray:
        """Field j's coded values in the rows that its equation is fitted to, and NaN elsewhere."""
        return self.structure.responses(j)

    def rough_fill(
        self, values: np.ndarray, noise: Iterable[np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The features of coded `values` with the gaps drawn from the joint normal, and each field's draws.

        `noise` gives standard normals [row, variable] for one run of rows after another.
        """
        features, gaps = observed_features(self.codings, values, len(self.means.fields)), np.isnan(values)
        parts: list[list[np.ndarray]] = [[np.empty(0)] for _ in values]
        start = 0
        for normals in noise:
            chunk = slice(start, start := start + len(normals))
            filled = self.joint.fill(features[:, chunk], gaps[:, chunk], normals)
            for j in np.flatnonzero(gaps[:, chunk].any(axis=1)):
                parts[j].append(self.joint.coded(self.codings[j], int(j), filled[gaps[j, chunk]]))
        draws = [np.concatenate(part) for part in parts]
        for coding, absent, drawn in zip(self.codings, gaps, draws, strict=True):
            if len(drawn):
                coding.write(features, np.flatnonzero(absent), drawn)
        return features, draws

    def normals(self, rng: np.random.Generator, rows: int) -> Iterable[np.ndarray]:
        """Noise for `rough_fill`, in runs that keep memory small."""
        for start in range(0, rows, _CHUNK):
            yield rng.standard_normal((min(_CHUNK, rows - start), len(self.joint.fields)))

    def predictors(self, j: int) -> list[int]:
        """The fields that field j is predicted from."""
        named = self.table.fields[j].spec.predictors
        barred = {j} | self.structure.barred(j)
        return [
            k
            for k, name in enumerate(self.table.names)
            if k not in barred and (named is None or name in named)
        ]

    def allowed(self, j: int, predictors: list[int] | None = None) -> np.ndarray:
        """The features that field j may be predicted from. A cluster-level field sees only its own level."""
        allowed = np.isin(self.owners, self.predictors(j) if predictors is None else predictors)
        if j in (fixed := self.structure.cluster_level):
            allowed[: self.means.first] &= np.isin(self.owners[: self.means.first], fixed)
        rows = np.flatnonzero(allowed)
        # The first factor's intercepts are drawn along with the coefficients, which the group needs most.
        return rows[np.argsort(self.owners[rows] != self.structure.group, kind="stable")]

    def recipe(self, j: int, predictors: list[int] | None = None) -> Recipe:
        """Field j's recipe, worked out on first use."""
        if j not in self.recipes:
            allowed, values = self.allowed(j, predictors), self.responses(j)
            observed, flexible = values[~np.isnan(values)], self.priors.trees > 0
            thin = [mark for k, level in self.thin(j) for mark in self.codings[k].marks(level)]
            self.recipes[j] = write_recipe(
                self.table.fields[j], observed, self._sketch(j), allowed, flexible, thin
            )
            if j in self.structure.cluster_level:  # what it borrowed would differ between a cluster's rows
                self.recipes[j] = without(self.recipes[j], np.zeros(len(self.owners), bool))
        return self.recipes[j]

    def thin(self, j: int) -> list[tuple[int, int]]:
        """The (predictor, level) pairs at which field j is seldom observed."""
        known = self.structure.known
        absent, observed = np.isnan(known[j]), ~np.isnan(self.responses(j))
        levelled = [
            k for k in self.predictors(j) if self.table.fields[k].levelled and self.codings[k].marks(0)
        ]
        return [(k, int(level)) for k in levelled for level in thin_levels(known[k], absent, observed)]

    def equation(self, j: int) -> Equation:
        """Field j's equation, at its starting values."""
        return Equation(j, self.table.fields[j], self.recipe(j), self.priors)

    def side_equation(self, j: int, k: int, predictors: list[int], responses: np.ndarray) -> Equation:
        """A linear equation for field j given its dependent k, to be fitted to `responses`."""
        one, rows = self.table.fields[j], np.flatnonzero(~np.isnan(responses))
        if (j, k) not in self._sides:
            features, places = self._sketch_at(spread_rows(rows))
            sketch = Sketch(features, responses[places.rows], places, *self._feature_traits, self.owners)
            self._sides[j, k] = write_recipe(one, responses[rows], sketch, self.allowed(j, predictors), False)
        return Equation(j, one, self._sides[j, k], self.priors._replace(trees=0))

    def borrowed(self, fields: Iterable[int], new: np.ndarray | None = None) -> dict[int, Borrowed]:
        """What these fields' equations borrow from similar rows: in the fitted table, or in `new` values."""
        searching = [j for j in fields if j in self.recipes and self.recipes[j].search.width]
        found = self._borrowed if new is None else {}
        if wanted := [j for j in searching if j not in found]:
            rows = self._places(np.arange(self.table.n_rows)) if new is None else self._places(None, new)
            for j in wanted:
                search = self.recipes[j].search
                if j not in self._pools:
                    self._pools[j] = self._places(search.rows)
                found[j] = borrow(search, self._pools[j], self.table.values[j, search.rows], rows)
        return {j: found[j] for j in searching}

    @cached_property
    def drawn_joint(self) -> Joint:
        """The joint normal of the fields that are drawn: given a derived one, its sources would be stuck."""
        kept = ~np.isin(self.joint.fields, self.structure.derived)
        if kept.all():
            return self.joint
        features, fields, mean, precision = self.joint[:4]
        marginal = np.linalg.inv(np.linalg.inv(precision)[np.ix_(kept, kept)])
        return Joint(features[kept], fields[kept], mean[kept], marginal)

    @cached_property
    def owners(self) -> np.ndarray:
        """The field of each feature; -1 for the constant."""
        own = np.repeat(np.arange(-1, len(self.codings)), [1, *(len(c.families) for c in self.codings)])
        return np.concatenate([own, self.means.fields])

    def _places(self, rows: np.ndarray | None, values: np.ndarray | None = None) -> Places:
        values = self.table.values[:, rows] if values is None else values
        seen = ~np.isnan(values)
        places = np.array(
            [c.place(np.nan_to_num(v)) for c, v in zip(self.codings, values, strict=True)], np.float32
        )
        return Places(
            places, seen.astype(np.float32, "C"), np.full(values.shape[1], -1) if rows is None else rows
        )

    def _sketch(self, j: int) -> Sketch:
        (features, places), values = self._common_sketch, self.responses(j)
        seen = ~np.isnan(values[places.rows])
        if len(seen) == self.table.n_rows or seen.mean() > 0.25:
            features, places = features[:, seen], Places(*(part.compress(seen, -1) for part in places))
        else:
            features, places = self._sketch_at(spread_rows(np.flatnonzero(~np.isnan(values))))
        return Sketch(features, values[places.rows], places, *self._feature_traits, self.owners)

    @cached_property
    def _common_sketch(self) -> tuple[np.ndarray, Places]:
        return self._sketch_at(spread_rows(np.arange(self.table.n_rows)))

    def _sketch_at(self, rows: np.ndarray) -> tuple[np.ndarray, Places]:
        features, _ = self.rough_fill(
            self.structure.known[:, rows], self.normals(np.random.default_rng(0), len(rows))
        )
        if len(self.means.fields):
            features[self.means.first :] = self._rough_means[:, rows]
        return features, self._places(rows)

    @cached_property
    def _rough_means(self) -> np.ndarray:
        noise, clusters = self.normals(np.random.default_rng(0), self.table.n_rows), self.clusters()
        features, _ = self.rough_fill(self.structure.known, noise)
        assert clusters is not None
        clusters.average(features)
        return features[self.means.first :].copy()

    @cached_property
    def _feature_traits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        means = [COLUMN] * len(self.means.fields)
        families = np.concatenate([[COLUMN], *(coding.families for coding in self.codings), means]).astype(
            int
        )
        levels = np.array([0, *(one.n_levels for one in self.table.fields)])[self.owners + 1]
        splittable = families == COLUMN  # and of a number with a normal score, only the score
        splittable[[0, *(coding.rows[0] for coding in self.codings if coding.scores.size)]] = False
        return families, levels, splittable


def spread_rows(rows: np.ndarray, most: int = SKETCH_ROWS) -> np.ndarray:
    """At most `most` of the rows: a fixed sample that no ordering of the table can line up with."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
