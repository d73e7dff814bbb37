"""Find the relations of a table."""

import numpy as np

from bayesimpute.relations.dummies import dummy_sets
from bayesimpute.relations.forms import Order, Relation
from bayesimpute.relations.identities import identities
from bayesimpute.relations.lookups import lookups
from bayesimpute.relations.observed import Observed
from bayesimpute.relations.orders import orders
from bayesimpute.relations.plan import determined
from bayesimpute.relations.screening import SPARE_ROWS
from bayesimpute.table import Table


def find_relations(table: Table, fields: list[int]) -> tuple[Relation, ...]:
    """Those among the given fields, less any that follow from the others."""
    if len(fields) < 2 or table.n_rows <= SPARE_ROWS:
        return ()
    observed, kept = Observed(table, fields), list[Relation]()
    with np.errstate(all="ignore"):
        exact = identities(observed)
        # A dummy is a band of its product with a number, but it is the product that says so.
        own = [one for one in lookups(observed) if not any({*one.fields} < {*e.fields} for e in exact)]
        for relation in (*own, *dummy_sets(observed), *exact, *orders(observed)):
            if not _follows(relation, kept):
                kept.append(relation)
    return tuple(kept)


def _follows(relation: Relation, kept: list[Relation]) -> bool:
    fields = set(relation.fields)
    if not isinstance(relation, Order):
        return any(j in determined(kept, fields - {j}) for j in relation.solvable)
    near = [other for other in kept if other.solvable and fields & set(other.fields)]
    if any(other.exact and not other.curved and fields <= set(other.fields) for other in near):
        return True  # a part is within a sum of parts
    if any(fields <= determined(kept, [k]) for other in near for k in other.fields):
        return True  # functions of one column keep their order by themselves
    copies = [determined(near, [j]) for j in relation.fields]
    twins = (one for one in kept if isinstance(one, Order) and one.weights == relation.weights)
    return any(all(map(set.__contains__, copies, one.fields)) for one in twins)
