"""Everything about a table's chained equations that is fixed before sampling, and shared by the chains."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesimpute.models.base import StaleState
from bayesimpute.models.chained.clusters import Clusters
from bayesimpute.models.chained.features import Coding, Features, Places
from bayesimpute.models.chained.pilot.choices import choose_spec
from bayesimpute.models.chained.pilot.neighbours import Borrowed, borrow
from bayesimpute.models.chained.pilot.rough_fill import RoughFill
from bayesimpute.models.chained.pilot.sample import Pilot, spread_rows
from bayesimpute.models.chained.pilot.screening import sparse_levels
from bayesimpute.models.chained.roles import Roles, arrange
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.structure import Structure
from bayesimpute.ordering import visit_order
from bayesimpute.table import Table

LANDMARKS = 17


@dataclass(eq=False)
class Setup:
    """It depends on the table and the analysis alone, not on the seed. `specs` fill in on first use."""

    structure: Structure
    priors: Priors
    roles: Roles
    order: np.ndarray  # every field, in the order of a sweep
    features: Features
    rough_fill: RoughFill
    specs: dict[str, Spec] = field(default_factory=dict)  # "j", "j given k" or "j without k and l"
    _borrowed: dict[int, Borrowed] = field(default_factory=dict)
    _pools: dict[int, Places] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, priors: Priors, analysis: str | None = None) -> Self:
        structure, roles = arrange(table, analysis)
        known = structure.known
        order = roles.ordered(structure, structure.ordered(list(visit_order(table))))
        while True:
            features = Features.of(structure, known, priors.trees > 0)
            rough_fill = RoughFill.fit(features, known[:, spread_rows(np.arange(table.n_rows))])
            if known is not structure.known or not len(doubted := _doubted(features, rough_fill)):
                return cls(structure, priors, roles, order, features, rough_fill)
            known = known.copy()
            known[*doubted.T] = np.nan

    def __post_init__(self) -> None:
        self.structure.set_aside(_doubted(self.features, self.rough_fill))

    def state(self) -> dict[str, np.ndarray]:
        """What was estimated or chosen, so that new rows meet the very equations that were fitted."""
        records: dict[str, Any] = {f"coding/{j}": coding for j, coding in enumerate(self.features.codings)}
        records |= {"rough fill": self.rough_fill} | {f"spec/{key}": spec for key, spec in self.specs.items()}
        named = {
            f"{key}/{name}": a for key, record in records.items() for name, a in record._asdict().items()
        }
        return {"order": self.order} | named

    @classmethod
    def restore(
        cls, table: Table, priors: Priors, analysis: str | None, state: dict[str, np.ndarray]
    ) -> Self:
        def record(kind: Any, key: str) -> Any:
            return kind(*(state[f"{key}/{name}"] for name in kind._fields))

        structure, roles = arrange(table, analysis)
        keys = {name.split("/")[1] for name in state if name.startswith("spec/")}
        try:
            features = Features(structure, [record(Coding, f"coding/{j}") for j in range(len(table.fields))])
            parts = state["order"], features, record(RoughFill, "rough fill")
            specs = {key: record(Spec, f"spec/{key}") for key in keys}
        except KeyError as error:
            raise StaleState(f"The stored equations lack {error}.") from None
        return cls(structure, priors, roles, *parts, specs)

    @property
    def table(self) -> Table:
        return self.structure.table

    def clusters(self) -> Clusters | None:
        """The fitted table's clusters."""
        group = self.structure.group
        return None if group is None else Clusters(self.features.means, self.table.values[group])

    def predictors(self, j: int) -> list[int]:
        """The fields that field j may be predicted from."""
        named, barred = self.table.fields[j].spec.predictors, {j} | self.structure.barred(j)
        return [
            k
            for k, name in enumerate(self.table.names)
            if k not in barred and (named is None or name in named)
        ]

    def offered(self, j: int) -> list[int]:
        """Those of its main equation, which for a covariate of the analysis leaves out the outcome."""
        hidden = self.roles.hidden if j in self.roles.covariates else ()
        return [k for k in self.predictors(j) if k not in hidden]

    def later_sources(self, j: int, k: int) -> list[int]:
        """The fields that derived field k reads, and that are drawn after field j."""
        rules, after = self.structure.rules, self.order[self.order.tolist().index(j) + 1 :]
        return [s for s in rules.sources(rules.derive[k]) if s not in rules.derive and s in after]

    def landmarks(self, j: int, every: bool = False) -> np.ndarray:
        """Observed values across field j's range: every distinct one, if asked or if they are levels."""
        values = self.structure.responses(j)
        distinct = np.unique(values[~np.isnan(values)])
        if every or self.table.fields[j].levelled:
            return distinct
        return distinct[np.unique(np.linspace(0, len(distinct) - 1, LANDMARKS).round().astype(int))]

    def spec(self, j: int) -> Spec:
        """That of field j's main equation. A covariate's does not shrink what the analysis adjusts for."""
        if str(j) not in self.specs:
            covariate, codings = j in self.roles.covariates, self.features.codings
            spec = choose_spec(
                self.pilot.sample(j, self.structure.responses(j), self.offered(j)),
                flexible=self.priors.trees > 0,
                sparse=[mark for k, level in self.sparse_levels(j) for mark in codings[k].marks(level)],
                unshrunk=[row for k in self.roles.adjusted if covariate for row in codings[k].main_effects],
            )
            if j in self.structure.cluster_level:  # what it borrowed would differ between a cluster's rows
                spec = spec.without(np.zeros(len(self.features.owners), bool))
            self.specs[str(j)] = spec
        return self.specs[str(j)]

    def side_spec(
        self, j: int, name: str, predictors: list[int], responses: np.ndarray, flexible: bool = False
    ) -> Spec:
        """That of a further equation for field j, which reads a column that depends on it."""
        if (key := f"{j} {name}") not in self.specs:
            self.specs[key] = choose_spec(self.pilot.sample(j, responses, predictors), flexible=flexible)
        return self.specs[key]

    def sparse_levels(self, j: int) -> list[tuple[int, int]]:
        """The (predictor, level) pairs at which field j is seldom observed."""
        known, codings = self.structure.known, self.features.codings
        absent, observed = np.isnan(known[j]), ~np.isnan(self.structure.responses(j))
        levelled = [k for k in self.predictors(j) if self.table.fields[k].levelled and codings[k].marks(0)]
        return [(k, int(level)) for k in levelled for level in sparse_levels(known[k], absent, observed)]

    def borrowed(
        self, fields: Iterable[int] | None = None, new: np.ndarray | None = None
    ) -> dict[int, Borrowed]:
        """What is borrowed from similar rows: in the fitted table, or by some fields in `new` values."""
        specs = {j: self.specs.get(str(j)) for j in (range(len(self.order)) if fields is None else fields)}
        found, values, rows = self._borrowed if new is None else {}, self.table.values, None
        for j, spec in specs.items():
            if spec and j not in found and (len(spec.near_fields) or len(spec.duplicate_fields)):
                rows = rows or self.features.places(
                    *((values, np.arange(values.shape[1])) if new is None else (new,))
                )
                if j not in self._pools:
                    self._pools[j] = self.features.places(values[:, spec.donors], spec.donors)
                found[j] = borrow(spec, self._pools[j], self.structure.known[j, spec.donors], rows)
        return found

    @cached_property
    def pilot(self) -> Pilot:
        return Pilot(self.features, self.rough_fill, self.clusters())


def _doubted(features: Features, rough_fill: RoughFill) -> np.ndarray:
    """[cell, (field, row)]: the observed values that contradict their rows."""
    values = features.structure.table.values
    found = rough_fill.contradictions(features, features.matrix(values), np.isnan(values))
    return np.array([(j, row) for j, row, _ in found], int).reshape(-1, 2)
