"""Negative binomial counts, which are Poisson unless the data are more spread.

``1 / sqrt(size)``, the extra coefficient of variation, is exponential with mean 1.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator
from scipy.special import betainc, gammaln

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families.base import OPEN, Arrays, Family, Target
from bayesimpute.models.chained.families.log_rate import LogRate
from bayesimpute.numerics.compiler import kernel

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope


class NegativeBinomial(Family):
    """Its one parameter is the log of the mean."""

    title = "negative binomial regression"

    def __init__(self, target: Target) -> None:
        self.field, mean = target.field, max(target.field.center, 0.5)
        self.rate = LogRate(target.spec, target.priors, np.log(mean))
        self.size = np.array([mean**2 / max(self.field.scale**2 - mean, mean / 4)])

    @classmethod
    def of(cls, target: Target) -> Self | None:
        return cls(target) if target.asked == "poisson" else None

    def response(self, design: Design, values: np.ndarray) -> Arrays:
        return (counts := self.field.numbers(values)), *np.unique(counts, return_counts=True)

    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        (counts, distinct, repeats), now = response, self.rate.at(design)
        # One Metropolis step, whose length varies since the posterior's width is not known.
        logs = np.log(self.size) + [0, rng.standard_normal() * 2 * 0.02 ** rng.random()]
        sizes = np.exp(logs)[:, None]
        heights = _ways(distinct, sizes) @ repeats + _odds(counts, now, sizes).sum(axis=1)
        heights -= np.exp(-logs / 2) + logs / 2
        if heights[1] - heights[0] > -rng.standard_exponential() and -5 < logs[1] < 14:
            self.size[:] = sizes[1]
        self.rate.update(rng, design, now, counts, np.ones(1), self.size[0])

    def predict(self, design: Design) -> Arrays:
        return (self.rate.at(design),)

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        out, (lows, highs) = np.empty((2, noise.shape[1])), self._ends(limits) + 0 * noise[1]
        _draw_counts(np.exp(parameters[0]), self.size[0], lows, highs, noise[1], out)
        return tuple((out - self.field.center) / self.field.scale)

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        counts, (logs,) = self.field.numbers(values), parameters
        found = _ways(counts, self.size) + _odds(counts, logs, self.size)
        if limits is OPEN:
            return found
        low, high = self._ends(limits)
        below = betainc(
            self.size, [low + 1e-300, np.minimum(high, 1e15) + 1], 1 / (1 + np.exp(logs) / self.size)
        )
        return np.where((low <= counts) & (counts <= high), found - np.log(below[1] - below[0]), -np.inf)

    def state(self) -> dict[str, np.ndarray]:
        return self.rate.predictor.state() | {"size": self.size}

    def graph(self, scope: "Scope") -> Callable[..., Any]:
        import pymc as pm

        predictor = self.rate.predictor.graph(scope := scope.within("count"))
        scope.bind(self.size, size := scope.add(pm.Exponential, "spread", 1.0) ** -2)

        def variable(name: str, design: Design, response: Any, limits: np.ndarray, dims: Any) -> Any:
            given = {"mu": pm.math.exp(predictor(design.matrix)), "alpha": size}
            (low, high) = self._ends(limits)
            if response:
                return pm.NegativeBinomial(f"{name}_count", observed=response[0].astype("int64"), **given)
            ends = low if low.any() else None, high if np.isfinite(high).all() else None
            if ends[0] is None and ends[1] is None:
                counts = pm.NegativeBinomial(f"{name}_count", dims=dims, **given)
            else:
                counts = pm.Truncated(f"{name}_count", pm.NegativeBinomial.dist(**given), *ends, dims=dims)
            return pm.Deterministic(name, (counts - self.field.center) / self.field.scale, dims=dims)

        return variable

    def _ends(self, limits: np.ndarray) -> np.ndarray:
        """The least and the greatest count within coded limits."""
        low, high = limits * self.field.scale + self.field.center
        return np.array([np.ceil(np.maximum(low, 0)), np.floor(high)])


def _ways(counts: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The part of the log probability that does not depend on the mean."""
    return gammaln(counts + size) - gammaln(size) - gammaln(counts + 1) - counts * np.log(size)


def _odds(counts: np.ndarray, logs: np.ndarray, size: np.ndarray) -> np.ndarray:
    return counts * logs - (counts + size) * np.log1p(np.exp(logs) / size)


@kernel
def _draw_counts(
    means: np.ndarray, size: float, lows: np.ndarray, highs: np.ndarray, uniform: np.ndarray, out: np.ndarray
) -> None:
    """Negative binomial draws within the limits, by inversion; `out` gets them and their expectations."""
    for i in range(len(means)):
        mean = means[i]
        ratio, sd = mean / (mean + size), math.sqrt(mean + mean * mean / size)
        low = math.ceil(min(max(lows[i], mean - 7.0 * sd, 0.0), highs[i]))
        high = math.floor(min(highs[i], max(mean, low) + 8.0 * sd + 15.0 * (1.0 + mean / size)))
        # A wide distribution is summed in runs of counts, and is taken as flat within a run.
        run = 1 + (high - low) // 2000
        values, shares = np.empty((high - low) // run + 1), np.empty((high - low) // run + 1)
        top = -np.inf
        for k in range(len(values)):
            values[k] = y = low + k * run + (min(run, high - low - k * run + 1) - 1) / 2.0
            if k and run == 1:
                shares[k] = shares[k - 1] + math.log(ratio * (y + size - 1.0) / y)
            else:
                shares[k] = math.lgamma(y + size) - math.lgamma(y + 1.0) + y * math.log(ratio)
            top = max(top, shares[k])
        total = first = 0.0
        for k in range(len(values)):
            shares[k] = math.exp(shares[k] - top)
            total, first = total + shares[k], first + shares[k] * values[k]
        left, k = uniform[i] * total, 0
        while k < len(values) - 1 and left >= shares[k]:
            left, k = left - shares[k], k + 1
        out[0, i], out[1, i] = min(low + k * run + int(run * left / shares[k]), high), first / total
