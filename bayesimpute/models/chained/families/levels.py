"""A distribution over levels, or over the few values of a number, and what its two logits share."""

from typing import Any

import numpy as np

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families.base import OPEN, Arrays, Distribution, Family
from bayesimpute.models.chained.spec import Spec
from bayesimpute.numerics.compiler import inner_kernel
from bayesimpute.numerics.draws import categorical


class Levels(Distribution):
    """Its one parameter is the probabilities [cell, level]. A number has its values as `support`."""

    def __init__(self, count: int, support: Any = ()) -> None:
        self.numeric = len(support) > 0
        self.values = support if self.numeric else np.arange(float(count))

    def table(self, parameters: Arrays, limits: np.ndarray) -> Arrays:
        shares = parameters[0]
        if self.numeric and not (inside := within(self.values, limits)).all():
            shares = np.maximum(shares, 1e-300) * inside
            shares /= shares.sum(axis=1, keepdims=True)
        return self.values, shares

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        shares, codes = self.table(parameters, limits)[1], np.empty(noise.shape[1])
        draw_levels(shares, noise[1], codes)
        if self.numeric:
            return self.values[codes.astype(np.intp)], shares @ self.values
        return codes, shares.ravel()

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        shares = self.table(parameters, limits)[1]
        return np.log(np.maximum(shares[np.arange(len(values)), self.codes(values)], 1e-300))

    def codes(self, values: np.ndarray) -> np.ndarray:
        return (nearest(self.values, values) if self.numeric else values).astype(np.int32)


class Logit(Levels, Family):
    def __init__(self, spec: Spec) -> None:
        super().__init__(len(spec.counts), spec.support)
        self.parts = ("few_values",) * self.numeric
        self.keeps_moments = not self.numeric

    def response(self, design: Design, values: np.ndarray) -> Arrays:
        return (self.codes(values),)

    def moved(self, parameters: Arrays, shift: np.ndarray, stretch: float) -> Arrays:
        """The exponential tilt that would do so to a normal."""
        apart = self.values - (parameters[0] @ self.values)[:, None]
        tilted = parameters[0] * np.exp(np.clip(apart * (shift[:, None] + stretch * apart), -20, 20))
        return (tilted / tilted.sum(axis=1, keepdims=True),)

    def variable(self, name: str, response: Any, dims: Any, **chances: Any) -> Any:
        """The graph's categorical variable, given its `p` or `logit_p`."""
        import pymc as pm

        from bayesimpute.sampling.pymc.column_step import by_column

        own = f"{name}_choice" if self.numeric else name
        if response:
            return pm.Categorical(own, observed=response[0], **chances)
        codes = by_column(pm.Categorical(own, dims=dims, **chances), len(self.values))
        return (
            pm.Deterministic(name, pm.math.constant(self.values)[codes], dims=dims) if self.numeric else codes
        )


def within(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Which of some `values`, [value] or [cell, value], lie within each cell's limits."""
    return (values >= limits[0, :, None]) & (values <= limits[1, :, None])


def nearest(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The place in `ordered` of the entry nearest to each value."""
    return np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)


@inner_kernel
def draw_levels(shares: np.ndarray, uniform: np.ndarray, codes: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = categorical(uniform[i], shares[i])
