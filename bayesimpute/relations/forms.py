"""The kinds of relation. Each is a record of plain values, so that a result can be saved with it.

They compute on `quantities`, given by field. NaN stands for a value that is not known, or not determined.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayesimpute.relations.quantities import Interval
from bayesimpute.wording import joined

Values = Mapping[int, np.ndarray]
SCALES: dict[str, tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]] = {
    "": (np.positive, np.positive),
    "log": (np.log, np.exp),
    "log1p": (np.log1p, np.expm1),
}
ROUND_OFF = 1e-11  # of the terms of a comparison


@dataclass(frozen=True)
class Relation(ABC):
    """Something that holds among some fields. The first is its subject, which is computed by preference."""

    fields: tuple[int, ...]
    exact: ClassVar[bool] = True  # whether any one of its fields follows from the rest

    @property
    def solvable(self) -> tuple[int, ...]:
        """The fields that it can compute."""
        return self.fields

    @property
    def curved(self) -> bool:
        """Whether a term that is linear in one of its fields bends another."""
        return True

    @property
    def convex(self) -> bool:
        """Whether the values that it leaves a field always make one interval."""
        return True

    def floor(self, j: int) -> float:
        """The least value of field j for which it is defined."""
        return -np.inf

    def solve(self, j: int, values: Values) -> np.ndarray:
        """Field j given the others. Of two solutions, the one on the side of its present value."""
        raise TypeError(f"{type(self).__name__} computes nothing.")

    def direction(self, j: int, k: int) -> int:
        """1 if field j's solution always rises with field k, -1 if it falls, and 0 if that varies."""
        return 0

    def interval(self, j: int, values: Values) -> Interval | None:
        """Where the others confine field j to, if they do not fix it."""
        return None

    def broken(self, values: Values) -> np.ndarray:
        """Which rows defy a relation that is not `exact`."""
        raise TypeError(f"{type(self).__name__} is kept by solving it.")

    @abstractmethod
    def kind(self, names: Sequence[str]) -> str:
        """What it says, in words that hold no number."""

    def statement(self, names: Sequence[str]) -> str:
        """What it says, in full."""
        return self.kind(names)

    def _others(self, names: Sequence[str]) -> str:
        return joined([names[k] for k in self.fields[1:]])


@dataclass(frozen=True)
class Sum(Relation):
    """``constant + sum(weight * scale(field)) = 0``, where the subject's weight is -1."""

    weights: tuple[float, ...]
    constant: float
    scales: tuple[str, ...]

    @property
    def curved(self) -> bool:
        return any(self.scales)

    def floor(self, j: int) -> float:
        return float(SCALES[self.scales[self.fields.index(j)]][1](-np.inf))

    def solve(self, j: int, values: Values) -> np.ndarray:
        total, at = np.array(self.constant), self.fields.index(j)
        for k, weight, scale in zip(self.fields, self.weights, self.scales, strict=True):
            if k != j:
                total = total + weight * (SCALES[scale][0](values[k]) if scale else values[k])
        return SCALES[self.scales[at]][1](total / -self.weights[at])

    def direction(self, j: int, k: int) -> int:
        return -1 if self.weights[self.fields.index(j)] * self.weights[self.fields.index(k)] > 0 else 1

    def kind(self, names: Sequence[str]) -> str:
        how = "an exponential" if self.scales[0] else "a logarithmic" if self.curved else "a linear"
        return f"{names[self.fields[0]]} is {how} function of {self._others(names)}"

    def statement(self, names: Sequence[str]) -> str:
        left, *terms = (
            f"{s}({names[k]})" if s else names[k] for k, s in zip(self.fields, self.scales, strict=True)
        )
        parts = [f"{self.constant:.4g}"] * bool(self.constant)
        parts += [_times(weight, term) for weight, term in zip(self.weights[1:], terms, strict=True)]
        return f"{left} = {' + '.join(sorted(parts, key=lambda part: part[0] == '-')).replace('+ -', '- ')}"


@dataclass(frozen=True)
class Product(Relation):
    """``factor * product(field ** power) = 1``, where the subject's power is -1."""

    powers: tuple[float, ...]
    factor: float
    signed: tuple[bool, ...]  # which fields take negative values

    def floor(self, j: int) -> float:
        return -np.inf if self.signed[self.fields.index(j)] else 0.0

    def solve(self, j: int, values: Values) -> np.ndarray:
        at, rest = self.fields.index(j), np.array(self.factor)
        for k, power in zip(self.fields[1:], self.powers[1:], strict=True):
            if k != j:
                rest = rest * (values[k] if power == 1 else values[k] ** power)
        if at == 0:
            return rest
        raised, power = values[self.fields[0]] / rest, self.powers[at]
        if not self.signed[at]:
            return np.where(raised < 0, -np.inf, np.abs(raised) ** (1 / power))
        side = raised if power % 2 else np.where(raised == 0, 0, values[j])
        return np.where(np.isnan(side), np.nan, np.copysign(np.abs(raised) ** (1 / power), side))

    def direction(self, j: int, k: int) -> int:
        if any(self.signed):
            return 0
        return -1 if self.powers[self.fields.index(j)] * self.powers[self.fields.index(k)] > 0 else 1

    def kind(self, names: Sequence[str]) -> str:
        how = "a power" if len(self.fields) == 2 else "a ratio" if min(self.powers[1:]) < 0 else "a product"
        return f"{names[self.fields[0]]} is {how} of {self._others(names)}"

    def statement(self, names: Sequence[str]) -> str:
        above, below = list[str](), list[str]()
        for k, power in zip(self.fields[1:], self.powers[1:], strict=True):
            (above if power > 0 else below).append(names[k] + f"**{abs(power):.4g}" * (abs(power) != 1))
        top = _times(self.factor, " * ".join(above)) if above else f"{self.factor:.4g}"
        return f"{names[self.fields[0]]} = {' / '.join([top, *below])}"


@dataclass(frozen=True)
class Lookup(Relation):
    """The subject is ``outputs[i]`` wherever the second field lies between `edges` i - 1 and i."""

    edges: tuple[float, ...]
    outputs: tuple[float, ...]
    bands: tuple[tuple[float, float], ...]  # each output's stretch of a number, if it has just one
    exact: ClassVar[bool] = False

    @property
    def solvable(self) -> tuple[int, ...]:
        return self.fields[:1]

    @property
    def convex(self) -> bool:
        return bool(self.bands)

    def solve(self, j: int, values: Values) -> np.ndarray:
        source = values[self.fields[1]]
        return np.where(np.isnan(source), np.nan, np.take(self.outputs, np.searchsorted(self.edges, source)))

    def interval(self, j: int, values: Values) -> Interval | None:
        if j == self.fields[0] or not self.bands:
            return None
        matches = self._same(values[self.fields[0]][..., None], self.outputs)
        at = np.where(matches.any(axis=-1), matches.argmax(axis=-1), -1)
        low, high = np.array([*self.bands, (np.nan, np.nan)]).T
        return low[at], high[at]

    def broken(self, values: Values) -> np.ndarray:
        return ~self._same(values[self.fields[0]], self.solve(self.fields[0], values))

    def kind(self, names: Sequence[str]) -> str:
        return f"{names[self.fields[0]]} is a {'band' if self.bands else 'recoding'} of {self._others(names)}"

    def _same(self, values: np.ndarray, others: np.ndarray | tuple[float, ...]) -> np.ndarray:
        return np.abs(values - others) <= ROUND_OFF * max(map(abs, self.outputs))


@dataclass(frozen=True)
class Order(Relation):
    """``sum(weight * field) <= most``: one field below another, or at most one of some dummies set."""

    weights: tuple[float, ...]
    most: float
    exact: ClassVar[bool] = False

    @classmethod
    def between(cls, low: int, high: int) -> "Order":
        return cls((low, high), (1.0, -1.0), 0.0)

    @property
    def solvable(self) -> tuple[int, ...]:
        return ()

    @property
    def curved(self) -> bool:
        return False

    def interval(self, j: int, values: Values) -> Interval:
        weights = dict(zip(self.fields, self.weights, strict=True))
        own = weights.pop(j)
        end = np.asarray(self.most - sum(weight * values[k] for k, weight in weights.items())) / own
        return (end * np.nan, end) if own > 0 else (end, end * np.nan)

    def broken(self, values: Values) -> np.ndarray:
        terms = [weight * values[k] for k, weight in zip(self.fields, self.weights, strict=True)]
        return np.asarray(sum(terms) - self.most > ROUND_OFF * sum(map(np.abs, terms)))

    def kind(self, names: Sequence[str]) -> str:
        if self.weights == (1.0, -1.0) and not self.most:
            return f"{names[self.fields[0]]} is at most {self._others(names)}"
        return f"{joined([names[k] for k in self.fields])} exclude each other"


def _times(factor: float, term: str) -> str:
    shown = f"{factor:.4g}"
    return {"1": term, "-1": f"-{term}"}.get(shown, f"{shown} * {term}")
