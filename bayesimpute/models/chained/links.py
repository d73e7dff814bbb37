"""What found relations mean for the equations: which fields are drawn, and what follows from each."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesimpute.formula.parsing import Formula
from bayesimpute.relations.forms import Lookup, Relation
from bayesimpute.relations.plan import Move, deduced, determined, downstream, plan
from bayesimpute.relations.quantities import extent, quantities
from bayesimpute.table import Table

LeftOut = frozenset[int]  # the fields that an equation does not read
_MOST_SIDES = 5  # further equations for one field
_REACH = 2  # times its observed range: how far beyond it a draw may take a computed number


class Links:
    """The relations that are kept, and the order in which their fields are taken.

    Attributes
    ----------
    derived : dict
        The fields that are never drawn, each with the relation that gives it if nothing is observed.
    leading : list
        The bands and recodings that are an analysis's outcome. Each is drawn first, and confines its source.
    """

    def __init__(self, table: Table, formula: Formula | None = None) -> None:
        self.table, self.relations = table, list(table.relations or ())
        outcome, named = _named(table, formula)
        while True:
            self.fields = _draw_order(table, self.relations, outcome, named)
            moves = plan(self.relations, {j: np.ones(1, bool) for j in self.fields}, self.fields)
            self.derived, self._all_missing = {move.j: move.relation for move in moves}, moves
            if not (clashes := self._clashes(outcome, named)):
                break
            self.relations.remove(clashes[0])
        self.leading = self._leading(outcome)
        self.parents = {one.fields[1]: [one.fields[0]] for one in self.leading}
        self.parents |= {j: [k for k in one.fields if k != j] for j, one in self.derived.items()}

    def _clashes(self, outcome: list[int], named: list[int]) -> list[Relation]:
        """An analysis needs an outcome that is drawn, and predictors that do not follow from it."""
        moves = [move for j in outcome for move in downstream(self._all_missing, j, np.zeros(1, int))]
        found = [move.relation for move in moves if move.j in (*outcome, *named)]
        for lookup in self._leading(outcome):
            source = lookup.fields[1]
            if source in self.derived or determined(self.relations, [source]).intersection(named):
                found.append(lookup)
        return found

    def _leading(self, outcome: list[int]) -> list[Relation]:
        lookups = (one for one in self.relations if isinstance(one, Lookup) and one.fields[0] in outcome)
        return [one for one in lookups if one.fields[1] not in determined(self.relations, one.fields[:1])]

    @cached_property
    def fitted(self) -> "Layout":
        return Layout(self, self.table)

    @cached_property
    def seen(self) -> dict[int, tuple[float, float]]:
        """Each field's observed range. Its nearer end stands in for an infinite solution, such as log(0)."""
        values = {j: quantities(self.table.fields[j], self.table.values[j]) for j in self.fields}
        return {j: (float(np.nanmin(x)), float(np.nanmax(x))) for j, x in values.items()}

    def room(self, j: int, computed: bool) -> tuple[float, float]:
        """The quantities that field j may take. A power or an exponential must not run away."""
        field = self.table.fields[j]
        low, high = extent(field)
        low = max([low, *(one.floor(j) for one in self.relations if j in one.fields)])
        if not computed or field.levelled:
            return low, high
        least, most = self.seen[j]
        return max(low, least - _REACH * (most - least)), min(high, most + _REACH * (most - least))

    def left_out(self, j: int) -> LeftOut:
        """What field j's main equation does not read."""
        return self.led(j).union(move.j for move in downstream(self._all_missing, j, np.zeros(1, int)))

    def led(self, j: int) -> LeftOut:
        """The sources that field j confines as a `leading` outcome, and what follows from those."""
        sources = [one.fields[1] for one in self.leading if one.fields[0] == j]
        return frozenset(sources).union(*map(self.left_out, sources))

    def sides(self, j: int) -> list[LeftOut]:
        """What each of field j's further equations leaves out, for the gaps that the main one does not suit.

        Where a total is observed, it tells of a missing part, and it is another part that follows.
        """
        counts = Counter(self.fitted.needs(j))
        sets = [own for own, _ in counts.most_common() if own not in (None, self.left_out(j))]
        found = [own for own in sets if own is not None]
        return found[: _MOST_SIDES - 1] + [frozenset().union(*found[_MOST_SIDES - 1 :])] * (
            len(found) >= _MOST_SIDES
        )

    def spare_sides(self, j: int) -> list[LeftOut]:
        """More of them, for new rows: one for each derived number that may be observed alone."""
        found, later = [], set(self.fields[self.fields.index(j) + 1 :])
        for k, relation in self.derived.items():
            if relation.exact and j in relation.fields and (others := later.intersection(self.parents[k])):
                following = set().union(*map(self.left_out, [j, *others]))
                found.append(frozenset((others | following) - determined(self.relations, [k])))
        return [own for own in dict.fromkeys(found) if own not in self.sides(j)]


class Layout:
    """The relations in the rows of one table, fitted or new.

    Attributes
    ----------
    known : dict
        Each linked field's coded values, with the gaps that follow from observed cells alone.
    moves : list
        How the other gaps follow from draws.
    """

    def __init__(self, links: Links, table: Table) -> None:
        self.links, self.table = links, table
        self.known = deduced(links.relations, table, links.fields)
        self.moves = plan(links.relations, {j: np.isnan(x) for j, x in self.known.items()}, links.fields)
        self._downstream: dict[int, list[Move]] = {}
        self._needs: dict[int, list[LeftOut | None]] = {}

    def after(self, j: int) -> list[Move]:
        """The moves that give field j's gaps or follow from them, as places among those gaps."""
        if j not in self._downstream:
            self._downstream[j] = downstream(self.moves, j, self.table.gap_rows[j])
        return self._downstream[j]

    def needs(self, j: int) -> list[LeftOut | None]:
        """For each of field j's gaps, what would only echo its last draw; None if the gap is certain.

        A band is never read. Where it is observed it confines the draw, which says just as much.
        """
        if j not in self._needs:
            main, moves, rows = self.links.left_out(j), self.after(j), self.table.gap_rows[j]
            bands = main.intersection(r.fields[0] for r in self.links.relations if isinstance(r, Lookup))
            bands |= self.links.led(j)
            marks = np.array([np.isnan(self.known[j][rows]), *(move.at for move in moves)])
            patterns, which = np.unique(marks, axis=1, return_inverse=True)
            sets: list[LeftOut | None] = []
            for uncertain, *made in patterns.T.tolist():
                own = bands.union(move.j for move, marked in zip(moves, made, strict=True) if marked)
                sets.append(None if not uncertain else main if j in own else own)
            self._needs[j] = [sets[at] for at in which.ravel().tolist()]
        return self._needs[j]

    def owners(self, j: int, equations: Sequence[LeftOut]) -> np.ndarray:
        """For each gap, the equation that reads the most but no echo, or else the first; -1 if certain."""

        def best(need: LeftOut | None) -> int:
            if need is None:
                return -1
            fit = (k for k, own in enumerate(equations) if need <= own)
            return min(fit, key=lambda k: len(equations[k]), default=0)

        chosen = {need: best(need) for need in set(self.needs(j))}
        return np.array([chosen[need] for need in self.needs(j)], int)


def _named(table: Table, formula: Formula | None) -> tuple[list[int], list[int]]:
    """The fields of an analysis's outcome, and the others that it reads."""
    if formula is None:
        return [], []
    left = {name for part in formula.outcome[-2:] for name in part.columns} - set(formula.predictor_columns)
    read = [j for j, name in enumerate(table.names) if name in formula.columns]
    return [j for j in read if table.names[j] in left], [j for j in read if table.names[j] not in left]


def _draw_order(table: Table, relations: list[Relation], outcome: list[int], named: list[int]) -> list[int]:
    """An outcome first, after the predictors that it is linked to; then each relation's sources before it.

    Levels and whole numbers come early, as a solution would seldom be one.
    """
    beside = {j for one in relations if one.exact and set(outcome) & set(one.fields) for j in one.fields}
    giving = {one.fields[0]: one for one in reversed(relations) if one.solvable}
    found, entered = dict[int, None](), set[int]()

    def visit(j: int) -> None:
        if j not in entered:
            entered.add(j)
            sources = giving[j].fields[1:] if j in giving else ()
            for k in sorted(sources, key=lambda k: (not table.fields[k].levelled, not table.fields[k].whole)):
                visit(k)
            found[j] = None

    for relation in relations:
        for j in relation.fields:
            visit(j)
    first = [*(j for j in found if j in named and j in beside), *(j for j in found if j in outcome)]
    return list(dict.fromkeys([*first, *found]))
