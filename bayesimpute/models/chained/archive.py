"""A plan as a few named arrays, and back, so that new rows meet the very equations that were fitted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesimpute.models.chained.equations import Priors
from bayesimpute.models.chained.features import Coding
from bayesimpute.models.chained.joint import Joint
from bayesimpute.models.chained.neighbours import Search
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.recipes import Recipe
from bayesimpute.table import Table

_RECIPE_ARRAYS = Recipe._fields[:-1]


def archive(plan: Plan) -> dict[str, np.ndarray]:
    recipes = list(plan.recipes.values())
    return {
        "order": plan.order,
        "recipe_fields": np.array(list(plan.recipes), int),
        **_joined("coding", Coding._fields, plan.codings),
        **_joined("joint", Joint._fields, [plan.joint]),
        **_joined("recipe", _RECIPE_ARRAYS, recipes),
        **_joined("search", Search._fields, [recipe.search for recipe in recipes]),
    }


def restore(table: Table, priors: Priors, arrays: dict[str, np.ndarray]) -> Plan:
    codings = [Coding(*parts) for parts in _split("coding", Coding._fields, arrays)]
    (joint,) = (Joint(*parts) for parts in _split("joint", Joint._fields, arrays))
    searches = (Search(*parts) for parts in _split("search", Search._fields, arrays))
    recipes = (Recipe._make([*parts, next(searches)]) for parts in _split("recipe", _RECIPE_ARRAYS, arrays))
    by_field = dict(zip(arrays["recipe_fields"].tolist(), recipes, strict=True))
    return Plan(table, priors, arrays["order"], codings, joint, by_field)


def _joined(kind: str, names: Sequence[str], records: Sequence[Any]) -> dict[str, np.ndarray]:
    arrays = {}
    for name in names if records else ():
        parts = [getattr(record, name) for record in records]
        arrays[f"{kind}_{name}"] = np.concatenate([part.ravel() for part in parts])
        arrays[f"{kind}_{name}_shapes"] = np.array([(1, *part.shape) for part in parts])
    return arrays


def _split(kind: str, names: Sequence[str], arrays: dict[str, np.ndarray]) -> list[tuple[np.ndarray, ...]]:
    columns = []
    for name in names:
        if (shapes := arrays.get(f"{kind}_{name}_shapes")) is None:
            return []
        parts = np.split(arrays[f"{kind}_{name}"], np.cumsum(shapes.prod(axis=1))[:-1])
        columns.append([part.reshape(shape[1:]).copy() for part, shape in zip(parts, shapes, strict=True)])
    return list(zip(*columns, strict=True))
