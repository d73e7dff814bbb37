"""Sums, products, powers and logarithms that hold in every complete row, up to rounding."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesimpute.relations.forms import Product, Relation, Sum
from bayesimpute.relations.observed import EVIDENCE, Observed, information
from bayesimpute.relations.screening import SPARE_ROWS, Suspect, on_scale, suspects

_EXACT = 1e-5  # of the subject's spread: single precision
_UNSEEN_ROUNDING = 2e-3  # of the subject's spread: to significant digits, which leave no grid
_COARSE = 50  # a whole number below this is changed too much by rounding to be computed from fractions
_FEWEST_ROUNDED = 25  # distinct rows, for a relation that is not exact
_FEWEST_UNUSUAL = 3  # rows in which a field is away from its commonest value


def identities(observed: Observed) -> list[Relation]:
    """The exact ones first, then the shortest. Some may follow from others."""
    found: list[tuple[bool, int, float, bool, Relation]] = []
    for suspect in dict.fromkeys(tuple(sorted(terms)) for terms in suspects(observed)):
        for relation in _readings(observed, suspect):
            if (error := _error(observed, relation)) is not None:
                found.append(
                    (error > _EXACT, len(relation.fields), max(error, _EXACT), relation.curved, relation)
                )
                break
    return [entry[-1] for entry in sorted(found, key=lambda entry: entry[:-1])]


def _readings(observed: Observed, suspect: Suspect) -> Iterator[Relation]:
    """Ways to write a suspect as a relation, the likeliest first."""
    fields, scales = zip(*suspect, strict=True)
    values = observed.complete(fields)
    scaled = np.array([on_scale(scale, x) for scale, x in zip(scales, values, strict=True)])
    usable = ~np.isnan(scaled).any(axis=0)
    values, scaled = values[:, usable], scaled[:, usable]
    if not np.ptp(scaled, axis=1).all():
        return
    blurs = [
        np.abs(on_scale(scale, x + np.copysign(observed.step(j), x)) - on_scale(scale, x))
        for j, scale, x in zip(fields, scales, values, strict=True)
    ]
    weights, centre = _plane(scaled, np.nan_to_num(blurs))
    for first in _subjects(observed, suspect, values, np.abs(weights) * scaled.std(axis=1)):
        order = [first, *(at for at in range(len(fields)) if at != first)]
        own, members = weights[order] / -weights[first], tuple(fields[at] for at in order)
        if scales[0] == "size":
            yield from _products(observed, members, own, values[order], centre[order])
            continue
        constant = float(-own @ centre[order])
        relation = Sum(members, tuple(own.tolist()), constant, tuple(scales[at] for at in order))
        typical = (
            np.abs(own @ scaled[order] + constant).mean() * 3 / np.sqrt(scaled.shape[1])
            + _EXACT * scaled[first].std()
        )
        if abs(constant) < typical:
            yield replace(relation, constant=0.0)
        yield relation
        return


def _plane(scaled: np.ndarray, blurs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The normal of the plane nearest to the rows, and a point on it. Rows that rounding blurs count less."""
    spread, trust = scaled.std(axis=1), np.ones(scaled.shape[1])
    for _ in range(2):
        centre = scaled @ trust / trust.sum()
        standard = (scaled - centre[:, None]) / spread[:, None]
        normal = np.linalg.eigh((standard * trust) @ standard.T)[1][:, 0] / spread
        blur = normal**2 @ blurs**2
        trust = 1 / (blur + np.median(blur) + 1e-12)
    return normal, centre


def _subjects(observed: Observed, suspect: Suspect, values: np.ndarray, parts: np.ndarray) -> list[int]:
    """The places of the fields, by how well each lends itself to being computed.

    Rounding must not spoil it. Of two, the more skewed is the harder to model. Of more, it is the one with
    the largest part, as a total is, unless a product is missing just where one of its factors is.
    """
    fields, scales = zip(*suspect, strict=True)
    gaps = np.isnan([observed.sample[j] for j in fields])

    def merit(at: int) -> tuple[float, ...]:
        field, x = observed.table.fields[fields[at]], values[at]
        coarse = field.whole and np.abs(x[x != 0]).min() < _COARSE and field.kind != "date"
        fineness = -2 if field.levelled else -int(coarse)
        standard = (x - x.mean()) / x.std()
        if len(fields) == 2:
            size = x.std() if coarse else abs(np.mean(standard**3))
            return fineness, round(size, 3), fields[at]
        covers = bool(
            any(scales) and gaps[at].any() and (gaps[at] == np.delete(gaps, at, axis=0).any(axis=0)).all()
        )
        return fineness, covers, round(parts[at] / parts.max(), 4), fields[at]

    return sorted(range(len(fields)), key=merit, reverse=True)


def _products(
    observed: Observed, fields: tuple[int, ...], powers: np.ndarray, values: np.ndarray, centre: np.ndarray
) -> Iterator[Product]:
    """With round powers, or else the fitted ones. A dummy may be a further factor: it sets the zeros."""
    signed = tuple(bool(np.nanmin(observed.values[j]) < 0) for j in fields)
    zeros = observed.sample[fields[0]] == 0
    switches = [
        k
        for k in (observed.binary if zeros.any() else ())
        if observed.distinct[k].tolist() == [0, 1]
        and not (observed.sample[k][np.abs(observed.sample[fields[0]]) > 0] == 0).any()
    ]
    for own in (np.rint(powers * 6) / 6, powers):
        if not own.all() or (own[list(signed)] % 1).any():
            continue
        sign = np.prod(np.sign(values[:, 0]) ** own)
        product = Product(fields, tuple(own.tolist()), float(sign * np.exp(-own @ centre)), signed)
        yield product
        for k in switches:
            yield Product((*fields, k), (*product.powers, 1.0), product.factor, (*signed, False))


def _error(observed: Observed, relation: Relation) -> float | None:
    """The subject's typical error against its spread; None unless rounding explains all, and chance none."""
    fields, subject = relation.fields, relation.fields[0]
    rows = observed.complete(fields)
    values, spread = dict(zip(fields, rows, strict=True)), observed.spread(subject)
    computed = relation.solve(subject, values)
    errors, allowed = computed - rows[0], observed.step(subject) / 2 + 1e-6 * np.abs(rows[0])
    for j in fields[1:]:
        moved = relation.solve(subject, values | {j: values[j] * (1 + 2e-7) + observed.step(j) / 2})
        allowed = allowed + np.abs(moved - computed)
    if (
        not len(errors)
        or not (np.abs(errors) <= 1.25 * allowed + _UNSEEN_ROUNDING * spread).all()
        or np.isinf(errors).any()
    ):
        return None
    error = float(np.mean(np.abs(errors) / (spread + np.abs(rows[0] - np.median(rows[0])))))
    distinct = np.unique(rows[:, :: 1 + len(errors) // 2000], axis=1, return_index=True)[1] * (
        1 + len(errors) // 2000
    )
    if error > _EXACT and (
        len(distinct) < _FEWEST_ROUNDED + len(fields) or _trends(rows[:, distinct], errors[distinct])
    ):
        return None
    unusual = min(len(x) - np.unique(x, return_counts=True)[1].max() for x in rows)
    # A few distinct rows, however often they recur, lie on some plane. Only a plain sum needs no more.
    plain = isinstance(relation, Sum) and len(fields) > 2 and np.ptp(np.abs(relation.weights)) < _EXACT
    enough = len(distinct) >= len(fields) + (1 if plain else SPARE_ROWS // 2)
    return (
        error if enough and unusual >= _FEWEST_UNUSUAL and max(map(information, rows)) >= EVIDENCE else None
    )


def _trends(rows: np.ndarray, errors: np.ndarray) -> bool:
    """Whether like values have like errors. Those of rounding do not; those of a near miss do."""
    errors = errors - errors.mean()
    ordered = errors[np.argsort(rows, axis=1, kind="stable")]
    return bool(((ordered[:, 1:] * ordered[:, :-1]).sum(axis=1) > 0.6 * (errors @ errors)).any())
