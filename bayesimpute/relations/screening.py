"""Small sets of columns in which one is all but a linear function of the rest, on some scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesimpute.relations.observed import Observed

Suspect = tuple[tuple[int, str], ...]  # fields, each with its scale; "size" is the log of the absolute value
SPARE_ROWS = 10  # beyond one for each field
_ROWS = 250
_MOST_TERMS = 24
_STRAY_ZEROS = 0.03
_CLOSE = 0.01  # the share of the variance that may be left
_EXACT = 1e-11
_MATTERS = 16  # how many times over leaving a term out must raise what is left


class _Pool(NamedTuple):
    """Standardised columns on one scale, [row, column], with zeros where they are not `seen`."""

    scale: str
    fields: list[int]
    values: np.ndarray
    seen: np.ndarray


def on_scale(scale: str, values: np.ndarray) -> np.ndarray:
    """NaN where it is not defined."""
    if scale == "":
        return values
    inner = np.abs(values) if scale == "size" else values + (scale == "log1p")
    return np.log(np.where(inner > 0, inner, np.nan))


def suspects(observed: Observed) -> Iterator[Suspect]:
    """Each column is regressed on the others, a term at a time, on the rows that are complete so far."""
    table, distinct = observed.table, observed.distinct
    sized = [j for j in observed.measured if len(distinct[j]) > 2 and table.fields[j].kind != "date"]
    plain, sizes = _pool(observed, "", observed.measured), _pool(observed, "size", sized)
    logs = _pool(observed, "log", [j for j in sized if _positive(observed.sample[j])])
    shifted = _pool(observed, "log1p", [j for j in sized if distinct[j][0] >= 0])
    searches = [(plain, plain, _MOST_TERMS), (sizes, sizes, 5), (plain, logs, 3), (plain, shifted, 1)]
    for targets, pool, most in searches:
        for t, j in enumerate(targets.fields if pool.fields else ()):
            if pool is not targets and len(distinct[j]) <= 2:
                continue
            barred = np.equal(pool.fields, j)
            # A column with a twin may still be part of something more.
            while terms := _explain(targets.values[:, t], targets.seen[:, t], pool, barred, most):
                yield ((j, targets.scale), *((pool.fields[k], pool.scale) for k in sorted(terms)))
                if len(terms) > 1 or barred.sum() > 2:
                    break
                barred[terms] = True


def _positive(values: np.ndarray) -> bool:
    """A stray zero leaves a gap in a column's logarithm. Many would make that a different quantity."""
    return bool(np.count_nonzero(values <= 0) <= _STRAY_ZEROS * np.count_nonzero(values > 0))


def _pool(observed: Observed, scale: str, fields: list[int]) -> _Pool:
    columns = {j: on_scale(scale, observed.sample[j]) for j in fields}
    fields = [j for j, x in columns.items() if np.fmax.reduce(x) > np.fmin.reduce(x)]
    if not fields:
        return _Pool(scale, [], np.empty(0), np.empty(0))
    values = np.column_stack([columns[j] for j in fields])
    values -= np.nanmean(values, axis=0)
    values /= np.nanmax(np.abs(values), axis=0)  # first, so that no square overflows
    return _Pool(scale, fields, np.nan_to_num(values / np.nanstd(values, axis=0)), ~np.isnan(values))


def _explain(target: np.ndarray, seen: np.ndarray, pool: _Pool, barred: np.ndarray, most: int) -> list[int]:
    """The columns of the pool that leave next to nothing of the target, if a greedy search finds any."""
    terms, best, usable = list[int](), list[int](), np.flatnonzero(seen)
    hurdle = 2 * np.log(len(barred)) + 3
    while len(rows := usable[:_ROWS]) > SPARE_ROWS + len(terms):
        values, y = pool.values[rows], target[rows] - target[rows].mean()
        design = np.column_stack([np.ones(len(rows)), values[:, terms]])
        basis = np.linalg.qr(design)[0]
        residual = y - basis @ (basis.T @ y)
        total, left = y @ y, residual @ residual
        if total < _EXACT:
            break
        if left < _CLOSE * total:
            best = _pruned(design, y, terms)
        if left < _EXACT * total or len(terms) == most:
            break
        mask = pool.seen[rows].astype(float)
        counts = np.maximum(mask.sum(axis=0), 1)
        fresh = (values - basis @ (basis.T @ values * (len(rows) / counts))) * mask
        sizes = np.einsum("ij,ij->j", fresh, fresh)
        shares = (residual @ fresh) ** 2 / (sizes * (residual**2 @ mask) + 1e-300)
        scores = (counts - len(terms) - 1) * -np.log(np.maximum(1 - shares, _EXACT))
        scores[barred | (counts <= SPARE_ROWS + len(terms) + 1) | (sizes < _EXACT * counts)] = 0
        scores[terms] = 0
        # The first term is taken on trust: a difference of two close columns resembles neither.
        if scores.max() <= hurdle * bool(terms):
            break
        terms.append(int(np.where(shares > 1 - _EXACT, scores * 1e3, scores).argmax()))
        usable = usable[pool.seen[usable, terms[-1]]]
    return best


def _pruned(design: np.ndarray, y: np.ndarray, terms: list[int]) -> list[int]:
    """Without the terms that were picked on the way, and that the later ones make needless."""
    terms, design = list(terms), design[:, 1:] - design[:, 1:].mean(axis=0)
    while terms:
        inverse = np.linalg.inv(design.T @ design + 1e-12 * len(y) * np.eye(len(terms)))
        weights = inverse @ (design.T @ y)
        left, losses = np.sum((y - design @ weights) ** 2), weights**2 / np.diag(inverse)
        if losses.min() > _MATTERS * max(left, _EXACT * (y @ y)):
            return terms if left < _CLOSE * (y @ y) else []
        design = np.delete(design, losses.argmin(), axis=1)
        del terms[losses.argmin()]
    return terms
