"""The additive predictor behind every equation, and the terms that it may have."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.terms.base import Term
from bayesimpute.models.chained.terms.linear import Linear
from bayesimpute.models.chained.terms.random_effects import RandomEffects
from bayesimpute.models.chained.terms.trees import Trees

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope

TERMS: list[type[Term]] = [RandomEffects, Trees]  # drawn in this order, after the linear term


class Predictor:
    """The linear term, which holds the intercept, plus each of `TERMS` that the equation has."""

    def __init__(self, spec: Spec, priors: Priors, intercepts: Any = 0.0, shares: Any = (1.0,)) -> None:
        shares = np.array(shares)
        self.linear = Linear.of(spec, priors, shares)
        self.linear.coefficients[:, 0] = intercepts
        self.terms = [self.linear, *filter(None, (kind.of(spec, priors, shares) for kind in TERMS))]

    def evaluate(self, out: np.ndarray, design: Design, k: int = 0) -> np.ndarray:
        """Write output k at each row, padding included, to `out`."""
        out.fill(0)
        for term in self.terms:
            term.add_to(out, design, k)
        return out

    def update(self, rng: Generator, design: Design, k: int = 0) -> None:
        """One Gibbs scan of output k, given the design's weights and residual."""
        for term in self.terms:
            term.update(rng, design, k, self)

    def state(self) -> dict[str, np.ndarray]:
        return {f"{term.name}/{name}": array for term in self.terms for name, array in term.state().items()}

    def graph(self, scope: "Scope") -> Callable[[Any], Any]:
        first, *rest = (term.graph(scope) for term in self.terms)
        return lambda matrix: sum((value(matrix) for value in rest), first(matrix))
