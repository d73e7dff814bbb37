"""Labels for the draws of chained equations, which format 1 kept as one vector with no names.

Each incomplete column has a stretch of it, in the order of a sweep: its equation, then whatever its settings
added. The file does not give the size of every addition, so the equations after one are found by their
marks. An equation is labelled only if it has one possible place, and the whole vector is accounted for.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from bayesimpute.sampling.posterior import Posterior
from bayesimpute.table import Field, Table
from bayesimpute.table.rules import Rules

_TREE = 16  # numbers: three features, three splits of four, and a leaf


@dataclass
class _Stretch:
    """One equation and what follows it, up to the next."""

    j: int = -1
    terms: int = 0
    surfaces: list[int] = field(default_factory=list)  # where each set of coefficients starts
    marks: list[tuple[str, int]] = field(default_factory=list)
    cuts: slice | None = None
    noise: int | None = None
    size: int = 0  # as far as it is known
    open: bool = False  # more may follow
    sides: float = 0  # the most linear surfaces, of its column's kind, in what follows


def labelled_draws(table: Table, posterior: Posterior, settings: dict[str, Any]) -> dict[str, Any]:
    """What ``to_arviz()`` showed. It had no labels for a user's regression, or for those of an analysis."""
    draws, arrays = posterior.parameters["links"], _split(posterior.fixed)
    parts = {name.removeprefix("recipe_"): own for name, own in arrays.items() if name.startswith("recipe_")}
    fitted = posterior.fixed["recipe_fields"].tolist()
    recipes = {j: {name: own[k] for name, own in parts.items()} for k, j in enumerate(fitted)}
    stretches = _stretches(table, posterior, recipes, settings["trees"])
    features, found = _features(table, posterior, arrays), defaultdict(list)
    for one, starts in zip(stretches, _starts(table, stretches, draws, settings["tree_scale"]), strict=True):
        if one.j < 0 or len(starts) != 1:
            continue
        terms = [features[source] for source in recipes[one.j]["sources"][: one.terms] if source >= 0]
        for a, b in recipes[one.j]["pairs"]:
            terms.append(f"{terms[a]}*{terms[b]}")
        terms += [f"similar rows {k + 1}" for k in range(one.terms - len(terms))]
        for kind, labels, values in _named(table.fields[one.j], one, terms, draws[..., min(starts) :]):
            if labels:
                found[kind].append((labels, values))
    variables, labelled = {}, {"chain": np.arange(len(draws)), "draw": np.arange(draws.shape[1])}
    for kind, pairs in found.items():
        labelled[f"{kind}_of"] = np.concatenate([labels for labels, _ in pairs])
        variables[kind] = ("chain", "draw", f"{kind}_of"), np.concatenate([own for _, own in pairs], axis=-1)
    return {"posterior": (variables, {k: ((k,), own) for k, own in labelled.items()})} if found else {}


def _split(fixed: dict[str, np.ndarray]) -> dict[str, list[np.ndarray]]:
    arrays = {}
    for name in fixed:
        if (shapes := fixed.get(f"{name}_shapes")) is not None:
            parts = np.split(fixed[name], np.cumsum(shapes.prod(axis=1))[:-1])
            arrays[name] = [part.reshape(shape[1:]) for part, shape in zip(parts, shapes, strict=True)]
    return arrays


def _features(table: Table, posterior: Posterior, arrays: dict[str, list[np.ndarray]]) -> list[str]:
    features, means = ["intercept"], []
    shared = {note.column for note in posterior.notes if note.code in ("cluster_level", "clusters")}
    for one, families in zip(table.fields, arrays.get("coding_families", []), strict=True):
        name, levels = str(one.name), [] if one.levels is None else list(one.levels)
        if one.kind == "ordinal":
            own = [name, *(f"{name}>{level}" for level in levels)]
        elif len(families) == len(levels):
            own = [f"{name}={level}" for level in levels]
        else:
            own = [f"{name}={levels[1]}" if len(levels) == 2 else name, f"score({name})"]
        features += own[: len(families)]
        averaged = np.flatnonzero(families == 0)[: None if levels else 1]
        means += [f"cluster mean({own[k]})" for k in averaged if one.name not in shared]
    return features + means


def _stretches(table: Table, posterior: Posterior, recipes: dict[int, Any], trees: int) -> list[_Stretch]:
    rules, order, stretches = Rules(table), posterior.fixed["order"].tolist(), [_Stretch()]
    analysed = {note.column for note in posterior.notes if note.code == "compatible"}
    gates = [rules.sources(rule) for rule in rules.only_if.values()]
    sums = [[k for k in rules.sources(rule) if k not in rules.derive] for rule in rules.derive.values()]
    for j in (j for j in order if len(table.gap_rows[j]) and j not in rules.derive):
        column, gating = table.fields[j], sum(j in sources for sources in gates)
        if callable(column.spec.method) or column.name in analysed:
            stretches[-1].open, stretches[-1].sides = True, np.inf
            continue
        stretches.append(one := _equation(j, column, recipes[j], trees))
        one.size += 2 * gating
        sides = gating * (column.n_levels != 2) + sum(j in s and j != max(s, key=order.index) for s in sums)
        one.open, one.sides = sides > 0, sides * (len(one.surfaces) if column.levelled else 1)
        if column.spec.method == "pmm" and not column.levelled:
            one.open |= j in rules.only_if or table.grouped  # then only some rows are donors
            one.size += 0 if one.open else 3 * min(table.n_rows - len(table.gap_rows[j]), 20_000) + 1
    return stretches


def _equation(j: int, column: Field, recipe: dict[str, np.ndarray], trees: int) -> _Stretch:
    one, counts, starts = _Stretch(j, len(recipe["families"])), recipe["counts"], recipe["level_starts"]
    trees *= bool(recipe["split_weights"].any())
    discrete, rich = column.levelled or len(recipe["support"]) > 0, bool(recipe["rich_noise"])

    def surface(trees: int, logit: bool = True) -> None:
        # Coefficients and their scales; four variances and one for each factor; the factors' effects; trees.
        one.surfaces.append(one.size)
        forest = one.size + 2 * one.terms + 3 + len(starts) + int(starts[-1])
        one.marks += [("first whole", one.size + one.terms)]  # the intercept's scale is 1
        one.marks += [("whole", forest + k) if k else ("first whole", forest) for k in range(3 * trees)]
        one.marks += [("fraction", forest + _TREE * trees - 1 - k) for k in range(trees)]
        one.marks += [("logit", one.size + 2 * one.terms + 3)] if logit and not trees else []
        one.size = forest + _TREE * trees

    if len(counts) == 2 or (len(counts) > 2 and discrete and column.kind != "nominal"):
        surface(trees)
        one.cuts = slice(one.size + 1, one.size + len(counts) - 1)
        one.size = one.cuts.stop
    elif len(counts) > 2:
        for size in np.minimum(1.5 * trees * ((counts + 0.5) / (counts + 0.5).sum()), trees / 2).astype(int):
            surface(size if size > 1 else 0)
    if not discrete:
        surface(trees, logit=False)
        one.noise = one.size
        one.marks += [] if rich else [("normal", one.noise)]
        one.size += 4 + _TREE * rich * min(trees // 5, counts[0] // 30)
    return one


def _starts(table: Table, stretches: list[_Stretch], draws: np.ndarray, scale: float) -> list[set[int]]:
    """Where each stretch can start. Trees begin with whole numbers, and unused parameters never move."""
    steady = np.where(np.ptp(draws, axis=(0, 1)) == 0, draws[0, 0], np.nan)
    whole = np.all([(chain == np.rint(chain)).all(axis=0) for chain in draws], axis=0)
    marks = {
        "whole": whole,
        "fraction": ~whole,
        "first whole": whole & ~np.roll(whole, 1),
        "logit": np.isclose(steady, (2.5 * scale) ** 2 / 10, rtol=1e-12, atol=0),
        "normal": ~whole & np.all([np.roll(steady, -k) == v for k, v in enumerate((0, 0, 4), 1)], axis=0),
    }
    counted, places = [np.append(0, marks[kind].cumsum()) for kind in ("normal", "logit")], [{0}]

    def leads(one: _Stretch, at: int, to: int) -> bool:
        count, end = counted[one.j >= 0 and table.fields[one.j].levelled], at + one.size
        return to == end or (one.open and to > end and count[to] - count[end] <= one.sides)

    for last, one in pairwise(stretches):
        tried = np.arange(len(whole)) if last.open else np.array([*places[-1]], int) + last.size
        tried = tried[tried + one.size <= len(whole)]
        for kind, offset in one.marks:
            tried = tried[marks[kind][tried + offset]]
        places.append({to for to in tried if any(leads(last, at, to) for at in places[-1])})
    places.append({len(whole)})
    for k in reversed(range(len(stretches))):
        places[k] = {at for at in places[k] if any(leads(stretches[k], at, to) for to in places[k + 1])}
    return places[:-1]


def _named(column: Field, one: _Stretch, terms: list[str], draws: np.ndarray) -> Iterator[Any]:
    name, slopes = column.name, [draws[..., start : start + one.terms] for start in one.surfaces]
    if one.noise is not None:
        yield "coefficient", [f"{name} ~ {term}" for term in terms], slopes.pop()
        yield "sigma", [str(name)], np.sqrt(draws[..., [one.noise]])
    if one.cuts is not None:
        outcome, cuts = name if one.noise is None else f"{name} (point mass)", draws[..., one.cuts]
        yield "coefficient", [f"{outcome} ~ {term}" for term in terms], slopes.pop()
        yield "cut", [f"{outcome} {k + 2}" for k in range(cuts.shape[-1])], cuts
    for k in range(1, len(slopes)):  # only differences between levels are identified
        level = f"(point mass {k})" if column.levels is None else list(column.levels)[k]
        yield "coefficient", [f"{name}={level} ~ {term}" for term in terms], slopes[k] - slopes[0]
