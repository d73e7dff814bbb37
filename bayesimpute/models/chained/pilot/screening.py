"""Quick least-squares checks of which terms are worth a place in an equation."""

import numpy as np
from scipy.special import chdtrc

from bayesimpute.models.chained.design import PRODUCT_LIMIT

MOST_PRODUCTS, MOST_BENT = 8, 2
_PRODUCT_SCORE = 2.5
_NEIGHBOUR_SCORE = 3.0
_CLEAR_SCORE = 3.0
_DUPLICATE_ODDS = 8
_CODE_CHANCE = 0.05
_SHAPE_SCORE = 2.5
_SPARSE_GAPS, _SPARSE_ODDS = 10, 2.0


def hat(design: np.ndarray) -> np.ndarray:
    """The map from a response to its ridge coefficients on ``design[row, term]``."""
    n, terms = design.shape
    ridge = np.full(terms, 1e-6 * n + terms * min((terms / n) ** 2, 1) * 4)
    ridge[0] = 1e-9
    return np.linalg.inv(design.T @ design + np.diag(ridge)) @ design.T


def best_features(features: np.ndarray, target: np.ndarray, most: int) -> np.ndarray:
    """Keep `most` features, in five rounds, each taking the best predictors of what is still unexplained."""
    centred = features - features.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12
    kept, errors = np.zeros(len(features), bool), target
    for count in np.diff(np.rint(most * np.array([0, 0.05, 0.15, 0.4, 0.7, 1]))).astype(int):
        if not count:
            continue
        strength = np.where(kept, -1.0, ((centred @ errors.astype(np.float32)) ** 2).sum(axis=1))
        kept[np.argsort(-strength, kind="stable")[:count]] = True
        basis = centred[kept]
        gram = (basis @ basis.T).astype(float) + 0.01 * np.eye(len(basis))
        errors = target - basis.T @ np.linalg.solve(gram, basis @ target)
    return np.flatnonzero(kept)


def best_products(design: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The products that go most clearly with the linear fit's errors, as pairs of design columns.

    They are squares, products of two, and a term times another's square: a slope that rises and falls
    again, which is how an interaction looks from the side of one of its factors.
    """
    leading = np.argsort(-weights, kind="stable")[: min(30, np.count_nonzero(weights))]
    x = _factors(design[:, leading])
    indicator = ((x == 0) | (x == 1)).all(axis=0)
    simple = np.triu(product_scores(x, x, errors)) * ~np.diag(indicator)
    bent = product_scores(x, _factors(x * x), errors) * ~indicator * ~np.eye(len(leading), dtype=bool)
    # The more candidates, the higher the best score that chance alone gives.
    least = _PRODUCT_SCORE + 0.4 * np.log(max(len(leading), 3) / 3)
    pairs = [(leading[a], leading[b]) for a, b in _best(simple, least, MOST_PRODUCTS)]
    for a, b in _best(bent, least, MOST_BENT):
        for needed in [(leading[b], leading[b]), (leading[min(a, b)], leading[max(a, b)])]:
            pairs += [] if needed in pairs else [needed]
        pairs.append((leading[a], design.shape[1] + pairs.index((leading[b], leading[b]))))
    return np.array(pairs, int).reshape(-1, 2)


def _factors(terms: np.ndarray) -> np.ndarray:
    return np.clip(terms, -PRODUCT_LIMIT, PRODUCT_LIMIT)


def product_scores(left: np.ndarray, right: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """[left, right]: a score test of each centred product, whose variance allows for uneven noise."""
    left, right, squares = left - left.mean(axis=0), right - right.mean(axis=0), errors[:, None] ** 2
    mean = left.T @ right / len(errors)
    variance = (
        (left**2 * squares).T @ right**2 - 2 * mean * ((left * squares).T @ right) + mean**2 * squares.sum()
    )
    return np.abs((left * errors[:, None]).T @ right) / np.sqrt(np.maximum(variance, 0) + 1e-12)


def _best(scores: np.ndarray, least: float, most: int) -> list[tuple[int, int]]:
    order = np.argsort(-scores, axis=None, kind="stable")[: min(most, np.count_nonzero(scores > least))]
    return [divmod(int(at), len(scores)) for at in order]


def with_products(design: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The design with a column for each pair; a pair may name an earlier product."""
    for pair in pairs:
        design = np.column_stack([design, _factors(design[:, pair]).prod(axis=1)])
    return design


def explains(candidates: np.ndarray, errors: np.ndarray) -> bool:
    """Whether any candidate [row, candidate] rises clearly, and usefully, with any column of errors."""
    correlation = _correlations(candidates, errors).max()
    return bool(correlation > max(_NEIGHBOUR_SCORE / np.sqrt(len(errors)), 0.08))


def levels_differ(codes: np.ndarray, errors: np.ndarray) -> bool:
    """Whether any column of errors differs by level more than chance would often have it."""
    levels = codes.astype(np.intp)
    sizes = np.bincount(levels)
    free = np.count_nonzero(sizes) - 2  # the errors already have no slope on the codes
    between = max(
        (np.bincount(levels, e) ** 2 / np.maximum(sizes, 1)).sum() / (e.var() or 1) for e in errors.T
    )
    return bool(free > 0 and chdtrc(free, between) < _CODE_CHANCE / errors.shape[1])


def duplicates_recur(values: np.ndarray, duplicates: np.ndarray, masses: np.ndarray) -> bool:
    """Whether rows share their best match's very value far more often than the values just beside it."""
    rest, distinct = ~np.isin(values, masses), np.unique(values)
    steps = np.abs(np.searchsorted(distinct, values[rest]) - np.searchsorted(distinct, duplicates[rest]))
    same, beside = np.count_nonzero(steps == 0), np.count_nonzero(steps == 1) / 2
    clear = same - beside > max(0.03 * len(values), 4 * np.sqrt(1.5 * beside + 4))
    return bool(clear and same > _DUPLICATE_ODDS * beside and rest.sum() - same >= 10)


def clear_terms(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The terms whose coefficient on a single target is beyond doubt."""
    n, terms = design.shape
    if target.shape[1] > 1 or n < terms + 10:
        return np.zeros(terms, bool)
    mapping = hat(design)
    coefficients = mapping @ target[:, 0]
    variance = np.sum((target[:, 0] - design @ coefficients) ** 2) / (n - terms)
    return coefficients**2 > _CLEAR_SCORE**2 * variance * (mapping**2).sum(axis=1)


def sparse_levels(codes: np.ndarray, absent: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The levels, of a predictor with NaN for gaps, where a column is mostly absent, unlike elsewhere."""
    known = ~np.isnan(codes)
    levels = codes[known].astype(np.intp)
    gaps, seen = (np.bincount(levels, rows[known]) for rows in (absent, observed))
    unlike = gaps * (seen.sum() - seen) > _SPARSE_ODDS * seen * (gaps.sum() - gaps)
    return np.flatnonzero(unlike & (gaps >= np.maximum(_SPARSE_GAPS, _SPARSE_ODDS * seen)))


def irregular(
    design: np.ndarray, fitted: np.ndarray, errors: np.ndarray, score: float = _SHAPE_SCORE
) -> bool:
    """Whether the errors are skewed or heavy-tailed, or their size goes with a term or with the fit."""
    centred, n, z = fitted - fitted.mean(), len(errors), (errors - errors.mean()) / (errors.std() or 1)
    sizes = np.abs(errors)[:, None] - np.abs(errors).mean()
    uneven = np.abs(_correlations(np.column_stack([design[:, 1:], centred, centred**2]), sizes)).max()
    skew, kurtosis = np.mean(z * z * z), np.mean((z * z) ** 2) - 3
    return bool(np.sqrt(n) * max(uneven, abs(skew) / np.sqrt(6), kurtosis / np.sqrt(24)) > score)


def _correlations(candidates: np.ndarray, errors: np.ndarray) -> np.ndarray:
    centred = candidates - candidates.mean(axis=0)
    lengths = np.outer(np.linalg.norm(centred, axis=0), np.linalg.norm(errors, axis=0))
    return centred.T @ errors / (lengths + 1e-12)
