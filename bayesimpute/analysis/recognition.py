"""Finding, from its values, the expression of a table's columns that a function computed."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from bayesimpute.formula.design import floats_of, levels_of
from bayesimpute.formula.expressions import quoted

_ROWS = 2000  # enough to tell an exact relation from a close one
_MOST_STEPS = 20
_MOST_PAIRED = 60
_EXACT = 1e-6  # of a standard deviation; single precision passes
_CURVES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "{}": np.asarray,
    "log({})": np.log,
    "log1p({})": np.log1p,
    "sqrt({})": np.sqrt,
    "I({} ** 2)": np.square,
    "exp({})": np.exp,
    "abs({})": np.abs,
}


class Recogniser:
    """Expresses values, one for each row of `table`, in its columns; None if it cannot.

    An answer may differ from the values by a shift, a scale or a relabelling, which change no model's fit.
    Where the form is not plain, it is a spline of the column that they follow.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    def expression(self, values: pd.Series) -> str | None:
        """For a predictor or an outcome."""
        if levels_of(values) is not None or values.nunique() <= 2:
            if (name := self.same_groups(values)) is not None:
                plain = levels_of(self.table[name]) is not None or values.nunique() <= 2
                return quoted(name) if plain else f"C({quoted(name)})"
            if (steps := self.steps(values)) or levels_of(values) is not None:
                return steps
        numbers = floats_of(values)
        with np.errstate(all="ignore"):
            searches = (self._curve, self._sum, self._product, self._powers)
            found = next(filter(None, (search(numbers) for search in searches)), None)
        if not found and (name := self.same_groups(values)) is not None and levels_of(self.table[name]):
            return quoted(name)
        return found or self.steps(values) or self._monotone(numbers) or self._by_cluster(numbers)

    def same_groups(self, values: pd.Series) -> Hashable | None:
        """The column that parts the rows as `values` do; the one of the same name, if several do."""
        known = values.notna().to_numpy()
        codes = pd.factorize(values[known])[0]
        for name in sorted(self._labels, key=lambda name: name != values.name):
            if np.array_equal(codes, pd.factorize(self._labels[name][known])[0]):
                return name
        return None

    def steps(self, values: pd.Series) -> str | None:
        """A grouping of one column's levels, or of its numbers by thresholds."""
        if not 1 < values.nunique() <= _MOST_STEPS:
            return None
        codes = pd.factorize(values, sort=True)[0]
        found = (_grouping(name, self.table[name], own, codes) for name, own in self._labels.items())
        return min(filter(None, found), key=len, default=None)

    def with_moments(self, mean: float, sd: float) -> str | None:
        """For a fit that keeps no more of a column than its mean and standard deviation."""
        with np.errstate(all="ignore"):
            for text, x in self._simple_terms():
                if abs(x.mean() - mean) < _EXACT * sd and abs(x.std(ddof=1) - sd) < _EXACT * sd:
                    return text
        return None

    @cached_property
    def _labels(self) -> dict[Hashable, np.ndarray]:
        codes = {}
        for name, column in self.table.items():
            if pd.api.types.infer_dtype(column) != "mixed":
                codes[name] = pd.factorize(column)[0]
        return codes

    @cached_property
    def _numbers(self) -> dict[str, np.ndarray]:
        """The numeric columns, and an indicator for each column of two levels."""
        found = {}
        for name, codes in self._labels.items():
            column = self.table[name]
            if codes.max() < 1:
                continue
            if (levels := levels_of(column)) is None:
                found[quoted(name)] = floats_of(column)
            elif len(levels) == 2 and _literal(levels):
                second = column == levels[1]
                found[f"({quoted(name)} == {levels[1]!r})"] = second.to_numpy(float, na_value=0)
        return found

    def _curves(self) -> Iterator[tuple[str, np.ndarray]]:
        for shape, curve in _CURVES.items():
            for name, x in self._numbers.items():
                yield _factor(shape.format(name)), curve(x)

    def _simple_terms(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from self._curves()
        for column, codes in self._labels.items():
            for code in range(codes.max() + 1 if codes.max() < _MOST_STEPS else 0):
                level = self.table[column].iloc[[np.argmax(codes == code)]].tolist()
                yield f"I({quoted(column)} in {level!r})", (codes == code).astype(float)
        for (a, x), (b, z) in combinations(list(self._numbers.items())[:_MOST_PAIRED], 2):
            yield from [(f"I({a} * {b})", x * z), (f"I({a} / {b})", x / z), (f"I({b} / {a})", z / x)]

    def _curve(self, y: np.ndarray) -> str | None:
        return next((text for text, x in self._curves() if _weights(y, [x]) is not None), None)

    def _sum(self, y: np.ndarray) -> str | None:
        usable = {name: x for name, x in self._numbers.items() if np.isfinite(x[np.isfinite(y)]).all()}
        if (weights := _weights(y, list(usable.values()))) is None:
            return None
        weights = weights * np.sign(weights[weights != 0][0])
        parts = (
            f"{'+-'[bool(w < 0)]} {abs(w):.6g} * {name}" for name, w in zip(usable, weights, strict=True) if w
        )
        return f"I({' '.join(parts).removeprefix('+ ')})"

    def _powers(self, y: np.ndarray) -> str | None:
        """A product of powers, such as a body mass index, or the logarithm of one."""
        logs = {name: np.log(np.abs(x)) for name, x in self._numbers.items()}
        for shape, target in (("I({})", np.log(np.abs(y))), ("log({})", y)):
            usable = {name: x for name, x in logs.items() if np.isfinite(x[np.isfinite(target)]).all()}
            if (powers := _weights(target, list(usable.values()))) is None:
                continue
            used = {name: power for name, power in zip(usable, powers, strict=True) if power}
            zeros = ~np.isfinite(target) & ~np.isnan(y)
            if not np.isfinite(sum(logs[name][zeros] for name in used)).any():
                return shape.format(" * ".join(f"{name} ** {power:.4g}" for name, power in used.items()))
        return None

    def _monotone(self, y: np.ndarray) -> str | None:
        """Ranks, a clipped column, a Box-Cox transformation."""
        known = np.isfinite(y)
        for name, x in self._numbers.items():
            order = np.argsort(x[known])
            rises, tied = np.diff(y[known][order]), np.diff(x[known][order]) == 0
            if rises.any() and not rises[tied].any() and (rises.min() >= 0 or rises.max() <= 0):
                return f"cr({name}, df=6)"
        return None

    def _by_cluster(self, y: np.ndarray) -> str | None:
        """A cluster's mean of a column, or the departures from it, for which the column stands."""
        clusters = [codes for codes in self._labels.values() if codes.min() == 0 < codes.max() < len(y) / 2]
        for codes in clusters[:_MOST_PAIRED]:
            for name, x in list(self._numbers.items())[:_MOST_PAIRED]:
                if _weights(y, [x, (np.bincount(codes, x) / np.bincount(codes))[codes]]) is not None:
                    return _factor(name)
        return None

    def _product(self, y: np.ndarray) -> str | None:
        """A product of two columns, or a square, each about any centre."""
        columns = [(name, x, np.nanmean(x)) for name, x in list(self._numbers.items())[:_MOST_PAIRED]]
        for name, x, centre in columns:
            if (w := _weights(y, [x - centre, (x - centre) ** 2])) is not None and w[1]:
                return f"I(({name} - {centre - w[0] / w[1] / 2:.6g}) ** 2)"
        for (a, x, i), (b, z, j) in combinations(columns, 2):
            if (w := _weights(y, [x - i, z - j, (x - i) * (z - j)])) is not None and w[2]:
                return f"I({_about(a, i - w[1] / w[2], x)} * {_about(b, j - w[0] / w[2], z)})"
        return None


def _literal(levels: Iterable[object]) -> bool:
    """Whether a formula can spell these levels."""
    return all(isinstance(level, str | int | float) for level in levels)


def _factor(text: str) -> str:
    return f"I{text}" if text.startswith("(") else text


def _about(name: str, centre: float, x: np.ndarray) -> str:
    return name if abs(centre) < _EXACT * np.nanstd(x) else f"({name} - {centre:.6g})"


def _weights(y: np.ndarray, columns: list[np.ndarray]) -> np.ndarray | None:
    """The weights by which the columns and a constant give `y` exactly, wherever it is known."""
    rows = np.flatnonzero(np.isfinite(y))
    rows = rows[:: 1 + len(rows) // _ROWS]
    if not columns or len(rows) < len(columns) + 4:
        return None
    both = np.array([y[rows], *(column[rows] for column in columns)])
    spread = both.std(axis=1)
    if not np.isfinite(spread).all() or not spread[0]:
        return None
    spread[spread == 0] = np.inf
    target, *scaled = (both - both.mean(axis=1, keepdims=True)) / spread[:, None]
    weights = np.linalg.lstsq(np.transpose(scaled), target)[0]
    if np.std(target - weights @ scaled) > _EXACT:
        return None
    return np.where(np.abs(weights) > 100 * _EXACT, weights, 0) * spread[0] / spread[1:]


def _grouping(name: Hashable, column: pd.Series, own: np.ndarray, codes: np.ndarray) -> str | None:
    """`codes` as a function of one column, whose own codes are `own`."""
    known = codes >= 0
    column, own, codes = column[known], own[known], codes[known]
    first = np.unique(own, return_index=True)[1]
    if own.min() < 0 or len(np.unique(own * _MOST_STEPS + codes)) > len(first):
        return None
    text, groups = quoted(name), codes.max() + 1
    if levels_of(column) is not None:
        if len(first) > len(codes) / 3:  # an identifier determines anything
            return None
        chosen = column.iloc[first[codes[first] == 1]].tolist()
        return f"I({text} in {chosen!r})" if groups == 2 and _literal(chosen) else text
    x = floats_of(column)[first]
    order = np.argsort(x)
    x, codes = x[order], codes[first][order]
    changes = np.flatnonzero(np.diff(codes))
    breaks = [_between(x[k], x[k + 1]) for k in changes]
    if len(changes) == 1:
        return f"I({text} {'>' if codes[-1] else '<'} {breaks[0]})"
    if len(changes) == groups == 2:
        inside = f"{breaks[0]} < {text} < {breaks[1]}"
        return f"I(not {inside})" if codes[0] else f"I({inside})"
    if len(changes) == groups - 1:
        return f"cut({text}, [-1e300, {', '.join(breaks)}, 1e300])"
    return f"C({text})" if len(first) <= min(_MOST_STEPS, len(own) / 3) else None


def _between(low: float, high: float) -> str:
    """The shortest number strictly between two others."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    return repr(next((number for number in [0.0, *rounded] if low < number < high), float(low)))
