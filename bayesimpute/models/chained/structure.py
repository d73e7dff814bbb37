"""What rules, found relations and `role="group"` mean for a table's equations, worked out before sampling."""

from collections.abc import Iterable

import numpy as np

from bayesimpute.formula.parsing import Formula
from bayesimpute.models.chained import clusters
from bayesimpute.models.chained.links import Links
from bayesimpute.relations.quantities import quantities
from bayesimpute.table import Table
from bayesimpute.table.notes import Note
from bayesimpute.table.rules import Bound, Reader, Rules

_DISAGREEMENT = 0.1  # standard deviations between an observed value and its `derive`; more than rounding


class Structure:
    """Which fields depend on which, the rows that each equation is fitted to, and the gaps that are certain.

    Attributes
    ----------
    known : array [field, row]
        The coded values, and the fills that follow from observed cells alone.
    parents : dict
        For each computed or gated field, those that it reads. Each comes after its own parents.
    descendants : dict
        For each field, those computed from it or gated by it, at any remove.
    ambiguous : set
        Gated fields that also take their `otherwise` value in rows where they apply.
    """

    def __init__(self, table: Table, formula: Formula | None = None) -> None:
        _refuse_idle_settings(table)
        self.table, self.rules = table, Rules(table)
        self.reader = Reader(table, self.rules)
        self.links = Links(table, formula)
        self.derived, self.gated = [*self.rules.derive, *self.links.derived], list(self.rules.only_if)
        self.parents = {j: self.rules.parents[j] for j in self.rules.order} | self.links.parents
        self.shifted = [j for j, field in enumerate(table.fields) if field.spec.delta is not None]
        self.group = clusters.group_field(table)
        self.linked = [j for j in self.links.fields if j in table.incomplete]
        self.active = bool(self.rules.order or self.rules.bounds) or self.group is not None
        self.known = table.values.copy() if self.active or self.linked else table.values
        self.notes: list[Note] = []
        self.ambiguous: set[int] = set()
        self.cluster_level: list[int] = []
        self.doubted: dict[int, np.ndarray] = {}  # by field, the rows of values that are set aside
        self._responses: dict[int, np.ndarray] = {}
        self.descendants: dict[int, set[int]] = {j: set() for j in range(len(table.fields))}
        for k in reversed(self.parents):
            for j in self.parents[k]:
                self.descendants[j] |= {k} | self.descendants[k]
        for j in self.rules.order:
            applies = self._gate(j) if j in self.gated else np.ones(table.n_rows, bool)
            if j in self.derived:
                self._derive(j, applies)
        if self.group is not None:
            self._find_cluster_level(self.group)
        for j in self.linked:
            self.known[j] = self._responses[j] = self.links.fitted.known[j]
        for bound in self.rules.bounds:
            self._check_bound(bound)

    def undeclared(self) -> list[int]:
        """The fields whose fills the user has said nothing of, so that a found relation may govern them."""
        settings, rules = {"derive", "only_if", "method", "predictors", "delta", "role"}, self.rules
        taken = {*self.cluster_level, *(j for read in rules.parents.values() for j in read)}
        taken |= {j for bound in rules.bounds for j in (bound.j, *bound.rule.fields)}
        return [
            j
            for j, f in enumerate(self.table.fields)
            if j not in taken and settings.isdisjoint(f.spec.given())
        ]

    def sources(self, j: int) -> list[int]:
        """The drawn fields behind field j: itself, or those that it is computed from."""
        if j not in self.derived:
            return [j]
        read = self.rules.derive[j].fields if j in self.rules.derive else self.parents[j]
        return list(dict.fromkeys(source for k in read for source in self.sources(k)))

    def responses(self, j: int) -> np.ndarray:
        """Field j's coded values in the rows that its equation is fitted to, and NaN elsewhere."""
        return self._responses.get(j, self.table.values[j])

    def set_aside(self, cells: np.ndarray) -> None:
        """Learn nothing from these observed values, given as [cell, (field, row)]."""
        for j in np.unique(cells[:, 0]).tolist():
            self.doubted[j] = rows = cells[cells[:, 0] == j, 1]
            self._responses[j] = self.responses(j).copy()
            self._responses[j][rows] = np.nan
            labels = self.table.frame.index[rows[:5]].tolist()
            text = f"contradicts other columns in {len(rows)} of its rows; kept there, but not learnt from"
            self.notes.append(Note(self.table.names[j], "contradicts", f"{text}. Check rows {labels}", text))

    def applicable(self, j: int, values: np.ndarray) -> np.ndarray:
        """Field j's values, with NaN for an `otherwise` that only says that the field does not apply."""
        return values if j in self.ambiguous else np.where(self.answered(j, values), values, np.nan)

    def answered(self, j: int, values: np.ndarray) -> np.ndarray:
        """Which of field j's values are neither gaps nor its `otherwise`."""
        seen = ~np.isnan(values)
        return seen & (values != self.table.fields[j].otherwise) if j in self.gated else seen

    def following(self, fields: Iterable[int]) -> set[int]:
        return set().union(*(self.descendants[j] for j in fields))

    def barred(self, j: int) -> set[int]:
        """The fields that must not predict field j, as they would only echo its last draw."""
        named = self.table.fields[j].spec.predictors
        if named is None:
            return self.descendants[j]
        if echoes := [k for k in self.descendants[j] if k in self.derived and self.table.names[k] in named]:
            raise ValueError(
                f"{self.table.names[echoes[0]]!r} is derived from {self.table.names[j]!r}, so it cannot be "
                "among its predictors. Remove it."
            )
        return set()

    def ordered(self, order: list[int]) -> list[int]:
        """A sweep's order, with each ruled field moved to follow straight on the fields that it reads."""
        involved = {j for k, parents in self.parents.items() for j in (k, *parents)}
        found = dict.fromkeys(j for j in order if j not in involved)

        def visit(j: int) -> None:
            if j not in found:
                for parent in sorted(self.parents.get(j, ()), key=order.index):
                    visit(parent)
                found[j] = None

        for j in self.parents:
            visit(j)
        return list(found)

    def _gate(self, j: int) -> np.ndarray:
        """Settle an `only_if`, and return the rows where it is known to hold."""
        table, reader, rule = self.table, self.reader, self.rules.only_if[j]
        field, values, sure = table.fields[j], table.values[j], reader.known(rule)
        applies = sure.copy()
        applies[sure] = reader.holds(rule, np.flatnonzero(sure), np.zeros(table.n_cells))
        blank, other = np.isnan(values), values == field.otherwise
        self.known[j, blank & sure & ~applies] = field.otherwise
        if (other & applies).any():
            self.ambiguous.add(j)
        self._responses[j] = np.where(applies | (~sure & ~other), values, np.nan)
        if j not in self.derived and np.isnan(self._responses[j]).all():
            raise ValueError(
                f"{rule.where} holds in no row where the column is observed. Check the condition."
            )
        text = (
            f"{np.count_nonzero(blank & sure & ~applies)} gaps do not apply and get {field.spec.otherwise!r}"
        )
        if count := (blank & ~sure).sum():
            text += f"; for {count} more, that depends on imputed values"
        self.notes.append(Note(field.name, "not_applicable", text))
        if count := np.count_nonzero(sure & ~applies & ~blank & ~other):
            text = f"{count} observed values lie in rows where only_if is false"
            self.notes.append(Note(field.name, "against_rule", f"{text}; they are kept, but not learnt from"))
        return applies

    def _derive(self, j: int, applies: np.ndarray) -> None:
        table, reader, rule = self.table, self.reader, self.rules.derive[j]
        field, values, sure = table.fields[j], table.values[j], reader.known(rule)
        rows = np.flatnonzero(sure & applies)
        computed, blank = reader.derived(j, rows, np.zeros(table.n_cells)), np.isnan(values[rows])
        self.known[j, rows[blank]] = computed[blank]
        apart = ~(np.abs(computed - values[rows]) <= _DISAGREEMENT)[~blank]
        if apart.sum() > 0.5 * len(apart):
            raise ValueError(
                f"{rule.where} disagrees with {apart.sum()} of {len(apart)} observed values, such as in row "
                f"{reader.label(rows[~blank][apart][0])!r}. Correct the expression, or blank the column to "
                "have all of it computed."
            )
        self.notes.append(
            Note(field.name, "derived", f"computed as {field.spec.derive}", "computed by its rule")
        )
        if apart.any():
            text = f"{apart.sum()} observed values disagree with derive, and are kept"
            self.notes.append(Note(field.name, "against_rule", text))
        if count := np.count_nonzero(~sure & applies & ~np.isnan(values)):
            text = f"observed in {count} rows where a column that it reads is missing"
            self.notes.append(
                Note(field.name, "solved", f"{text}; those fills are made to agree with it where they can")
            )

    def _check_bound(self, bound: Bound) -> None:
        table, (j, side, rule) = self.table, bound
        if j in self.rules.sources(rule):
            raise ValueError(f"{rule.where} reads the column itself. Write it in terms of other columns.")
        rows = np.flatnonzero(self.reader.known(rule) & self.answered(j, table.values[j]))
        held = quantities(table.fields[j], table.values[j, rows])
        outside = side * (held - self.reader.end(bound, rows, np.zeros(table.n_cells))) > 1e-11 * np.abs(held)
        if outside.any():
            raise ValueError(
                f"{rule.where} is broken by {outside.sum()} observed values, such as in row "
                f"{self.reader.label(rows[outside][0])!r}. Correct or blank them, or widen the bounds."
            )

    def _find_cluster_level(self, group: int) -> None:
        table = self.table
        codes, count = table.values[group].astype(np.intp), table.fields[group].n_levels
        name = table.names[group]
        self.notes.append(
            Note(
                name, "clusters", f"{count} clusters, with random intercepts and cluster means as predictors"
            )
        )
        for j, field in enumerate(table.fields):
            if j == group or not clusters.is_cluster_level(codes, values := self.responses(j)):
                continue
            self.cluster_level.append(j)
            self.notes.append(
                Note(
                    field.name, "cluster_level", f"constant within each {name}, so it has one value a cluster"
                )
            )
            if j not in self.derived:
                shared = clusters.cluster_values(codes, values, count)[codes]
                self.known[j] = np.where(np.isnan(self.known[j]), shared, self.known[j])
                self._responses[j] = clusters.first_rows_only(codes, values)


def _refuse_idle_settings(table: Table) -> None:
    modelled = set(table.names)
    for name, spec in table.columns.items():
        asked = [s for s in ("derive", "only_if", "delta", "method", "predictors") if s in spec.given()]
        if name in table.carried and (asked or spec.role == "group"):
            raise ValueError(
                f"Column {name!r} is not modelled ({table.carried[name]}), so "
                f"{asked[0] if asked else 'role'} cannot apply. Declare its kind, or remove the setting."
            )
        if name not in modelled and spec.delta is not None:
            raise ValueError(
                f"Column {name!r} is constant, so delta has no distribution to shift. Remove it."
            )
        for other in spec.predictors or ():
            if other in table.carried:
                table.index_of(other, f"predictors= of column {name!r}")
