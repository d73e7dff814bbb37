"""Which gaps of each row are drawn, and which follow from them by a relation."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bayesimpute.relations.forms import Relation
from bayesimpute.relations.quantities import coded, quantities
from bayesimpute.table import Table


class Move(NamedTuple):
    """Field j is computed by a relation in the rows that `at` marks."""

    j: int
    relation: Relation
    at: np.ndarray


def plan(relations: Sequence[Relation], gaps: dict[int, np.ndarray], drawn: Iterable[int] = ()) -> list[Move]:
    """The moves for these masks of gaps, each after those that it reads.

    A gap follows as soon as it is the last of some relation. The fields of `drawn` are taken in turn, and
    each one's gaps that have not followed by then count as drawn.
    """
    left = {j: mask.copy() for j, mask in gaps.items()}
    depths = {j: np.zeros(len(mask), np.int16) for j, mask in gaps.items()}
    having = {j: [one for one in relations if j in one.fields and one.solvable] for j in gaps}
    moves: dict[tuple[int, int, Relation], np.ndarray] = {}

    def follow(waiting: list[Relation]) -> None:
        while waiting:
            relation = waiting.pop(0)
            last = sum(left[k].astype(np.int16) for k in relation.fields) == 1
            for j in relation.solvable if np.any(last) else ():
                if (at := last & left[j]).any():
                    left[j][at] = False
                    depths[j][at] = 1 + np.max([depths[k][at] for k in relation.fields], axis=0)
                    for depth in np.unique(depths[j][at]).tolist():
                        key = depth, j, relation
                        moves[key] = (at & (depths[j] == depth)) | moves.get(key, False)
                    waiting += [other for other in having[j] if other not in waiting]

    follow([relation for relation in relations if relation.solvable])
    for j in drawn:
        if left[j].any():
            left[j][:] = False
            follow(list(having[j]))
    return [Move(j, relation, at) for (_, j, relation), at in sorted(moves.items(), key=lambda m: m[0][:2])]


def downstream(moves: Sequence[Move], j: int, rows: np.ndarray) -> list[Move]:
    """The moves that give field j in these rows, or read what it leads to. They mark places in `rows`."""
    reached, found = {j: np.ones(len(rows), bool)}, []
    for k, relation, at in moves:
        inputs = [reached[m] for m in relation.fields if m in reached and (m != k or k == j)]
        if inputs and (own := at[rows] & np.any(inputs, axis=0)).any():
            reached[k] = own | reached.get(k, False)
            found.append(Move(k, relation, own))
    return found


def deduced(relations: Sequence[Relation], table: Table, fields: Iterable[int]) -> dict[int, np.ndarray]:
    """The coded values of these fields, with each gap filled that follows from observed cells alone."""
    known = {j: table.values[j].copy() for j in fields}
    waiting = [relation for relation in relations if relation.solvable]
    while waiting:
        relation = waiting.pop(0)
        last = np.isnan([known[k] for k in relation.fields]).sum(axis=0) == 1
        for j in relation.solvable if last.any() else ():
            rows = np.flatnonzero(last & np.isnan(known[j]))
            with np.errstate(all="ignore"):
                found = relation.solve(
                    j, {k: quantities(table.fields[k], known[k][rows]) for k in relation.fields}
                )
            if (finite := np.isfinite(found)).any():
                known[j][rows[finite]] = coded(table.fields[j], found[finite])
                waiting += [
                    one for one in relations if one.solvable and j in one.fields and one not in waiting
                ]
    return known


def determined(relations: Sequence[Relation], given: Iterable[int]) -> set[int]:
    """These fields, and all that follow from them."""
    known, size = set(given), -1
    while len(known) > size:
        size = len(known)
        for relation in relations:
            if len(unknown := set(relation.fields) - known) == 1:
                known |= unknown.intersection(relation.solvable)
    return known
