"""Choose, once and from a rough fill, what goes into one column's equation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesimpute.models.chained import screening
from bayesimpute.models.chained.features import COLUMN, CURVATURE, FACTOR, NEIGHBOUR
from bayesimpute.models.chained.kernels.design import BORROWED, PRODUCT
from bayesimpute.models.chained.kernels.surface import THIN, UNSHRUNK
from bayesimpute.models.chained.neighbours import NO_SEARCH, POOL, Places, Search, borrow
from bayesimpute.models.chained.warps import IDENTITY, apply_warp, learn_warp, point_masses
from bayesimpute.table import Field
from bayesimpute.table.inference import usual_range

MOST_TERMS = 100
ROWS_A_TERM = 5  # with this many observed rows for each main effect, none is shrunk
_TWIN_ODDS = 8  # how much commoner a twin's very value must be than the values beside it
_MOST_OF_MANY = 40
_MOST_VALUES = 10  # a number with no more than these is an ordinal on them
_MOST_COMPARED = 12
_KNOTS = np.linspace(0.01, 0.99, 33)


class Recipe(NamedTuple):
    """An equation's fixed parts.

    Its design has a constant, features, products, borrowed predictors, and last the factors' codes.
    """

    sources: np.ndarray  # [design row]: a row of the feature matrix, PRODUCT or BORROWED
    pairs: np.ndarray  # [product, 2]: design rows
    families: np.ndarray  # [term]
    level_starts: np.ndarray  # [factor + 1]
    split_weights: np.ndarray  # [term]
    knots: np.ndarray  # [term, quantile]
    support: np.ndarray  # the values of a number modelled as an ordinal, else empty
    masses: np.ndarray  # a number's point masses
    warp: np.ndarray  # [(value, warped value), knot]
    counts: np.ndarray  # rows by level, by value of `support`, or as (the rest, each mass, a twin's value)
    rich_noise: np.ndarray  # 0-d: whether a number has variance trees and a wide component
    search: Search


class Sketch(NamedTuple):
    """A roughly filled sample of the rows where the column is observed."""

    features: np.ndarray  # [feature, row]
    values: np.ndarray  # [row]
    places: Places
    families: np.ndarray  # [feature]
    levels: np.ndarray  # [feature]: a factor's number of levels
    splittable: np.ndarray  # [feature]
    owners: np.ndarray  # [feature]: its field


def write_recipe(
    field: Field,
    observed: np.ndarray,
    sketch: Sketch,
    allowed: np.ndarray,
    flexible: bool,
    thin: Sequence[int] = (),
) -> Recipe:
    """The recipe for a field, from the `allowed` features. Unless `flexible`, a plain regression's.

    `thin` features mark the levels at which it is seldom observed. There, screening or a horseshoe would take
    the lack of evidence for a lack of difference.
    """
    shaped = flexible or bool(np.isfinite(field.bounds).any())  # a plain normal, truncated, would be biased
    support, masses, counts = _outcomes(field, observed, shaped)
    factors = allowed[sketch.families[allowed] == FACTOR]
    terms = allowed[sketch.families[allowed] != FACTOR]
    target = _target(field, sketch.values)
    most = int(np.clip(MOST_TERMS * np.sqrt(12 / max(field.n_levels, 1)), 20, MOST_TERMS))
    if len(terms) > most:
        # Picking the best of many flatters them, the more so the fewer the rows.
        most = int(
            np.clip(len(target) // 10, 10, most if len(terms) <= 2 * MOST_TERMS else min(most, _MOST_OF_MANY))
        )
        terms = np.union1d(
            terms[screening.best_features(sketch.features[terms], target, most)], terms[np.isin(terms, thin)]
        )
    sources = np.concatenate([[0], terms])
    plain = Recipe(
        sources=sources,
        pairs=np.empty((0, 2), int),
        families=sketch.families[sources],
        level_starts=np.cumsum([0, *sketch.levels[factors]]),
        split_weights=np.zeros(len(sources)),
        knots=np.zeros((len(sources), 2)),
        support=support,
        masses=masses,
        warp=IDENTITY,
        counts=counts,
        rich_noise=np.array(False),
        search=NO_SEARCH,
    )
    design = sketch.features[sources].T.astype(float)
    recipe, twin = plain, np.empty(0)
    if flexible:
        recipe, design, twin = _made_flexible(plain, field, sketch, design, target)
    if shaped and not field.levelled and not len(support):
        recipe = _shaped(recipe, sketch.values, design, twin, flexible)
    # Even a horseshoe pulls a clear effect towards zero, and an analysis of that effect would inherit it.
    clear = screening.clear_terms(design, target) & (recipe.families != NEIGHBOUR)
    main = recipe.families == COLUMN
    if recipe.counts.sum() >= ROWS_A_TERM * main.sum():
        clear |= main & ~np.isin(recipe.sources, thin)
    families = np.select([clear, np.isin(recipe.sources, thin)], [UNSHRUNK, THIN], recipe.families)
    return recipe._replace(sources=np.concatenate([recipe.sources, factors]), families=families)


def _made_flexible(
    plain: Recipe, field: Field, sketch: Sketch, design: np.ndarray, target: np.ndarray
) -> tuple[Recipe, np.ndarray, np.ndarray]:
    """Add what the trees need, and the products and neighbours that the sketch supports.

    Returns the recipe, its design on the sketch, and the values of any twins.
    """
    coefficients = screening.hat(design) @ target
    importance = design.std(axis=0) * np.linalg.norm(coefficients, axis=1)
    weights = _split_weights(design, importance, sketch.splittable[plain.sources])
    pairs = plain.pairs
    if target.shape[1] == 1:
        pairs = screening.best_products(design, (target - design @ coefficients)[:, 0], weights)
        design = screening.with_products(design, pairs)
    errors = target - design @ (screening.hat(design) @ target)
    numeric = not field.levelled and not len(plain.support)
    relevance = np.bincount(sketch.owners[plain.sources[1:]], weights[1:], len(sketch.places.values))
    search, lent, twin = _useful_search(sketch, relevance, errors, plain.masses, numeric)
    design = np.column_stack([design, lent.T])
    knots = np.sort(design.T, axis=1)[:, (_KNOTS * len(design)).astype(int)]
    knots[((design == 0) | (design == 1)).all(axis=0)] = 0.5
    added = [len(pairs), len(lent)]
    recipe = plain._replace(
        sources=np.append(plain.sources, np.repeat([PRODUCT, BORROWED], added)),
        pairs=pairs,
        families=np.append(plain.families, np.repeat([CURVATURE, NEIGHBOUR], added)),
        split_weights=np.append(weights, np.repeat([0, 0.5 / max(len(lent), 1)], added)),
        knots=np.ascontiguousarray(knots),
        search=search,
    )
    return recipe, design, twin


def _shaped(
    recipe: Recipe, values: np.ndarray, design: np.ndarray, twin: np.ndarray, flexible: bool
) -> Recipe:
    """Add a number's warp and, where its errors are plainly not even or not normal, richer noise."""
    rest = ~np.isin(values, recipe.masses)
    if len(twin):
        copied = rest & (values == twin)
        rest, counts = rest & ~copied, recipe.counts
        copies = int(copied.mean() * counts.sum())
        recipe = recipe._replace(counts=np.array([max(counts[0] - copies, 1), *counts[1:], copies]))
    if not rest.any():
        return recipe
    values, design = values[rest], design[rest]
    usual = np.clip(values, *usual_range(values)) if flexible else values
    strays, values = (usual != values).any(), usual
    hat = screening.hat(design)
    warp = learn_warp(values, design, hat)
    if not flexible or len(values) < 50:
        return recipe._replace(warp=warp)
    fitted = design @ (hat @ (warped := apply_warp(warp, values)))
    # One sign of irregularity is enough: the richer noise also carries the doubt about the warp and products.
    curved = strays or warp.shape[1] > 2 or len(recipe.pairs) or recipe.search.width
    rich = (
        curved or screening.uneven(design, fitted, warped - fitted) or screening.not_normal(warped - fitted)
    )
    return recipe._replace(warp=warp, rich_noise=np.array(bool(rich)))


def _useful_search(
    sketch: Sketch,
    relevance: np.ndarray,
    errors: np.ndarray,
    masses: np.ndarray,
    numeric: bool,
) -> tuple[Search, np.ndarray, np.ndarray]:
    """The searches that predict what the regression misses, with their predictors and twins' values."""
    n, places = len(sketch.values), sketch.places
    compared = np.argsort(-relevance, kind="stable")[: min(_MOST_COMPARED, np.count_nonzero(relevance))]
    if n < 50 or len(compared) < 2 or errors.shape[1] > 8:
        return NO_SEARCH, np.empty((0, n)), np.empty(0)
    donors = np.linspace(0, n - 1, min(n, POOL)).astype(int)
    pool = Places(*(np.ascontiguousarray(part[..., donors]) for part in places))
    carried = errors / (errors.std() or 1)
    weights = relevance[compared] ** 1.5
    near = NO_SEARCH._replace(
        rows=pool.rows, near_fields=compared, near_weights=weights / weights.sum(), carried=carried[donors]
    )
    search, lent, twin = NO_SEARCH._replace(rows=pool.rows), np.empty((0, n)), np.empty(0)
    averages = borrow(near, pool, sketch.values[donors], places).predictors
    if screening.explains(averages[:-1].T, errors):
        search, lent = near, averages
    if numeric and len(np.unique(sketch.values)) < 0.95 * n:
        alike = NO_SEARCH._replace(rows=pool.rows, twin_fields=compared)
        found = borrow(alike, pool, sketch.values[donors], places)
        if _twins_recur(sketch.values, found.twin, masses):
            search, lent, twin = (
                search._replace(twin_fields=compared),
                np.vstack([lent, found.predictors]),
                found.twin,
            )
    return (search if len(lent) else NO_SEARCH), lent, twin


def _twins_recur(values: np.ndarray, twin: np.ndarray, masses: np.ndarray) -> bool:
    """Whether rows share their twin's very value far more often than the values just beside it."""
    rest = ~np.isin(values, masses)
    distinct = np.unique(values)
    steps = np.abs(np.searchsorted(distinct, values[rest]) - np.searchsorted(distinct, twin[rest]))
    same, beside = np.count_nonzero(steps == 0), np.count_nonzero(steps == 1) / 2
    return bool(
        same - beside > max(0.03 * len(values), 4 * np.sqrt(1.5 * beside + 4))
        and same > _TWIN_ODDS * beside
        and rest.sum() - same >= 10
    )


def _outcomes(field: Field, observed: np.ndarray, shaped: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    nothing = np.empty(0)
    if field.levelled:
        return nothing, nothing, np.bincount(observed.astype(int), minlength=field.n_levels)
    if not (shaped or field.whole):
        return nothing, nothing, np.array([len(observed)])
    distinct, counts = np.unique(observed, return_counts=True)
    if (field.whole or field.spec.kind != "continuous") and 1 < len(distinct) <= min(
        _MOST_VALUES, len(observed) / 5
    ):
        return distinct, nothing, counts
    masses = point_masses(distinct, counts) if shaped else nothing
    piles = counts[np.isin(distinct, masses)]
    return nothing, masses, np.array([len(observed) - piles.sum(), *piles])


def _target(field: Field, values: np.ndarray) -> np.ndarray:
    """[row, 1], or indicators of a nominal field's commonest levels; centred."""
    if field.kind != "nominal" or field.n_levels == 2:
        return (values[:, None] - values.mean()) / (values.std() or 1)
    counts = np.bincount(values.astype(int))
    commonest = np.argsort(-counts, kind="stable")[
        : np.clip(np.count_nonzero(counts > 0.02 * len(values)), 2, 30)
    ]
    indicators = values[:, None] == commonest
    return 2 * (indicators - indicators.mean(axis=0))


def _split_weights(design: np.ndarray, importance: np.ndarray, splittable: np.ndarray) -> np.ndarray:
    """Half of the prior weight is spread evenly, and half by linear importance."""
    even = splittable * np.minimum(design.std(axis=0), 0.5)
    importance = importance.copy()
    hidden = np.flatnonzero(~splittable[1:-1]) + 1  # a number's raw feature comes just before its score
    importance[hidden + 1] += importance[hidden]
    importance *= splittable
    return even / (even.sum() or 1) + importance / (importance.sum() or 1)


def without(recipe: Recipe, dropped: np.ndarray) -> Recipe:
    """The recipe less the features marked `dropped`, their products, and all that it borrows."""
    sources, terms = recipe.sources, len(recipe.families)
    keep = (sources >= 0) & ~dropped[np.maximum(sources, 0)]
    for row, pair in zip(np.flatnonzero(sources == PRODUCT), recipe.pairs, strict=True):
        keep[row] = keep[pair].all()
    counts = recipe.counts[:-1] if len(recipe.search.twin_fields) else recipe.counts
    return recipe._replace(
        sources=sources[keep],
        pairs=(np.cumsum(keep) - 1)[recipe.pairs[keep[sources == PRODUCT]]],
        families=recipe.families[keep[:terms]],
        level_starts=np.cumsum([0, *np.diff(recipe.level_starts)[keep[terms:]]]),
        split_weights=recipe.split_weights[keep[:terms]],
        knots=recipe.knots[keep[:terms]],
        counts=counts,
        search=NO_SEARCH,
    )
