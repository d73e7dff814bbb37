"""Choose, once and from a pilot sample, what goes into one column's equation."""

from collections.abc import Sequence

import numpy as np

from bayesimpute.models.chained.design import BORROWED, PRODUCT
from bayesimpute.models.chained.features import Places
from bayesimpute.models.chained.pilot import screening, shapes
from bayesimpute.models.chained.pilot.neighbours import POOL, borrow
from bayesimpute.models.chained.pilot.sample import PilotSample
from bayesimpute.models.chained.spec import (
    CURVATURE,
    FACTOR,
    MAIN,
    NEIGHBOUR,
    SPARSE,
    UNSHRUNK,
    Spec,
    transform,
)
from bayesimpute.table import Field
from bayesimpute.table.bounds import SCALE_POINTS
from bayesimpute.table.inference import usual_range

MOST_TERMS = 100
MOST_VALUES = 10  # a number with no more than these is an ordinal on them, as is a scale that reaches its top
ROWS_A_TERM = 5  # with this many observed rows for each main effect, none is shrunk
_MOST_OF_MANY = 40
_MOST_COMPARED = 12
_KNOTS = np.linspace(0.01, 0.99, 33)


def choose_spec(
    sample: PilotSample, flexible: bool, sparse: Sequence[int] = (), unshrunk: Sequence[int] = ()
) -> Spec:
    """Unless `flexible`, that of a plain regression.

    `sparse` features mark the levels at which the column is seldom observed. There, screening or a horseshoe
    would take the lack of evidence for a lack of difference.
    """
    field, features, allowed = sample.field, sample.features, sample.allowed
    shaped = flexible or field.near_bound  # a plain normal, truncated, would be biased
    factors, terms = (allowed[(features.groups[allowed] == FACTOR) == wanted] for wanted in (True, False))
    target = _target(field, sample.values)
    most = int(np.clip(MOST_TERMS * np.sqrt(12 / max(field.n_levels, 1)), 20, MOST_TERMS))
    if len(terms) > most:  # picking the best of many flatters them, the more so the fewer the rows
        most = int(
            np.clip(len(target) // 10, 10, most if len(terms) <= 2 * MOST_TERMS else min(most, _MOST_OF_MANY))
        )
        best = screening.best_features(sample.matrix[terms], target, most)
        terms = np.union1d(terms[best], terms[np.isin(terms, sparse)])
    sources = np.concatenate([[0], terms])
    design, duplicates = sample.matrix[sources].T.astype(float), np.empty(0)
    if (optional := np.isin(factors, features.codes)).any():
        errors = target - design @ (screening.hat(design) @ target)
        optional[optional] = [
            not screening.levels_differ(sample.matrix[f], errors) for f in factors[optional]
        ]
        factors = factors[~optional]
    owners = features.owners[factors]
    spec = Spec(
        sources,
        features.groups[sources],
        np.array([features.codings[k].n_codes for k in owners], int),
        np.array(features.structure.group in owners[:1].tolist()),
        np.zeros(len(sources)),
        np.zeros((len(sources), 2)),
        *_outcomes(field, sample.observed, shaped),
    )
    if flexible:
        spec, design, duplicates = _made_flexible(spec, sample, design, target)
    if shaped and not field.levelled and not len(spec.support):
        spec = _shaped(spec, sample.values, design, duplicates, flexible)
    # A horseshoe pulls modest effects towards zero, and an analysis of them would inherit that.
    main = spec.groups == MAIN
    spared = (main & (len(sample.observed) >= ROWS_A_TERM * main.sum())) | np.isin(spec.sources, unshrunk)
    spared |= screening.clear_terms(design, target) & (spec.groups != NEIGHBOUR)
    groups = np.select([np.isin(spec.sources, sparse), spared], [SPARSE, UNSHRUNK], spec.groups)
    return spec._replace(sources=np.concatenate([spec.sources, factors]), groups=groups)


def _made_flexible(
    plain: Spec, sample: PilotSample, design: np.ndarray, target: np.ndarray
) -> tuple[Spec, np.ndarray, np.ndarray]:
    """Add what the trees need, and the products and similar rows that the sample supports.

    Returns the spec, its design on the sample, and the values of any duplicate records.
    """
    coefficients, splittable = screening.hat(design) @ target, sample.features.splittable[plain.sources]
    even = splittable * np.minimum(design.std(axis=0), 0.5)
    importance = design.std(axis=0) * np.linalg.norm(coefficients, axis=1)
    hidden = np.flatnonzero(~splittable[1:-1]) + 1  # a number's raw feature comes just before its score
    importance[hidden + 1] += importance[hidden]
    even, importance = (share / (share.sum() or 1) for share in (even, importance * splittable))
    pairs = plain.pairs
    if target.shape[1] == 1:
        pairs = screening.best_products(design, (target - design @ coefficients)[:, 0], even + importance)
        design = screening.with_products(design, pairs)
    relevance = np.bincount(sample.features.owners[plain.sources[1:]], (even + importance)[1:])
    spec, lent, duplicates = _with_searches(
        plain, sample, relevance, target - design @ (screening.hat(design) @ target)
    )
    design, added = np.column_stack([design, lent.T]), [len(pairs), len(lent)]
    knots = np.sort(design.T, axis=1)[:, (_KNOTS * len(design)).astype(int)]
    knots[((design == 0) | (design == 1)).all(axis=0)] = 0.5
    spec = spec._replace(
        sources=np.append(plain.sources, np.repeat([PRODUCT, BORROWED], added)),
        pairs=pairs,
        groups=np.append(plain.groups, np.repeat([CURVATURE, NEIGHBOUR], added)),
        split_weights=np.append(even, np.repeat([0, 0.25 / max(len(lent), 1)], added)),
        knots=np.ascontiguousarray(knots),
    )
    return spec, design, duplicates


def _shaped(
    spec: Spec, values: np.ndarray, design: np.ndarray, duplicates: np.ndarray, flexible: bool
) -> Spec:
    """Add a number's transformation and, unless its errors look even and normal, flexible noise."""
    rest = ~np.isin(values, spec.masses)
    if len(duplicates):
        copied = rest & (values == duplicates)
        rest, copies = rest & ~copied, int(copied.mean() * spec.counts.sum())
        spec = spec._replace(counts=np.array([max(spec.counts[0] - copies, 1), *spec.counts[1:], copies]))
    if not rest.any():
        return spec
    values, design = values[rest], design[rest]
    usual = np.clip(values, *usual_range(values)) if flexible else values
    strays, values, hat = (usual != values).any(), usual, screening.hat(design)
    spec = spec._replace(transformation=shapes.learn_transformation(values, design, hat))
    if not flexible or len(values) < 50:
        return spec
    fitted = design @ (hat @ (transformed := transform(spec.transformation, values)))
    # One sign of irregularity is enough: such noise also carries the doubt about the other choices.
    curved = strays or spec.transformation.shape[1] > 2 or (spec.sources < 0).any()
    return spec._replace(
        flexible_noise=np.array(curved or screening.irregular(design, fitted, transformed - fitted))
    )


def _with_searches(
    spec: Spec, sample: PilotSample, relevance: np.ndarray, errors: np.ndarray
) -> tuple[Spec, np.ndarray, np.ndarray]:
    """Add the searches that predict what the regression misses; return what they lend too."""
    values, n = sample.values, len(sample.values)
    lent, duplicates = np.empty((0, n)), np.empty(0)
    compared = np.argsort(-relevance, kind="stable")[: min(_MOST_COMPARED, np.count_nonzero(relevance))]
    if n < 50 or len(compared) < 2 or errors.shape[1] > 8:
        return spec, lent, duplicates
    donors = np.linspace(0, n - 1, min(n, POOL)).astype(int)
    pool = Places(*(np.ascontiguousarray(part[..., donors]) for part in sample.places))
    weights = relevance[compared] ** 1.5
    near = spec._replace(
        donors=pool.rows,
        near_fields=compared,
        near_weights=weights / weights.sum(),
        donor_errors=errors[donors] / (errors.std() or 1),
    )
    alike = spec._replace(donors=pool.rows, duplicate_fields=compared)
    averages = borrow(near, pool, values[donors], sample.places).predictors
    if screening.explains(averages[:-1].T, errors):
        spec, lent = near, averages
    if not (sample.field.levelled or len(spec.support)) and len(np.unique(values)) < 0.95 * n:
        found = borrow(alike, pool, values[donors], sample.places)
        if screening.duplicates_recur(values, found.duplicates, spec.masses):
            spec = spec._replace(donors=pool.rows, duplicate_fields=compared)
            lent, duplicates = np.vstack([lent, found.predictors]), found.duplicates
    return spec, lent, duplicates


def _outcomes(field: Field, observed: np.ndarray, shaped: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A spec's counts, support and masses."""
    nothing = np.empty(0)
    if field.levelled:
        return np.bincount(observed.astype(int), minlength=field.n_levels), nothing, nothing
    if not (shaped or field.whole):
        return np.array([len(observed)]), nothing, nothing
    distinct, counts = np.unique(observed, return_counts=True)
    topped = field.numbers(distinct[-1:]) >= field.bounds[1] - 1e-9 * field.scale
    most = min(SCALE_POINTS if topped.any() else MOST_VALUES, len(observed) / 5)
    if (field.whole or field.spec.kind != "continuous") and 1 < len(distinct) <= most:
        return counts, distinct, nothing
    masses = shapes.point_masses(distinct, counts) if shaped else nothing
    at_masses = counts[np.isin(distinct, masses)]
    return np.array([len(observed) - at_masses.sum(), *at_masses]), nothing, masses


def _target(field: Field, values: np.ndarray) -> np.ndarray:
    """[row, 1], or indicators of a nominal field's commonest levels; centred."""
    if field.kind != "nominal" or field.n_levels == 2:
        return (values[:, None] - values.mean()) / (values.std() or 1)
    counts = np.bincount(values.astype(int))
    most = np.clip(np.count_nonzero(counts > 0.02 * len(values)), 2, 30)
    indicators = values[:, None] == np.argsort(-counts, kind="stable")[:most]
    return 2 * (indicators - indicators.mean(axis=0))
