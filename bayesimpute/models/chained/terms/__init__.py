"""The additive predictor behind every equation, and the terms that it may have."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator
from scipy.linalg import solve_triangular

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.terms.base import NO_CORRECTION, Term
from bayesimpute.models.chained.terms.linear import Linear
from bayesimpute.models.chained.terms.random_effects import RandomEffects
from bayesimpute.models.chained.terms.trees import Trees

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope

TERMS: list[type[Term]] = [RandomEffects, Trees]
_MOST_ROWS_TOGETHER = 50_000  # beyond which that takes too much memory


class Predictor:
    """The linear term, which holds the intercept, plus each of `TERMS` that the equation has."""

    def __init__(self, spec: Spec, priors: Priors, intercepts: Any = 0.0, shares: Any = (1.0,)) -> None:
        shares = np.array(shares)
        self.linear = Linear.of(spec, priors, shares)
        self.linear.coefficients[:, 0] = intercepts
        others = filter(None, (kind.of(spec, priors, shares) for kind in TERMS))
        self.terms = [self.linear, *sorted(others, key=lambda term: not term.collapses)]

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
        if design.thorough and design.size <= _MOST_ROWS_TOGETHER:
            self._draw_together(rng, design, k)

    def _draw_together(self, rng: Generator, design: Design, k: int) -> None:
        """Terms that can stand in for each other trade places slowly, which shows where they extrapolate."""
        bases = list(filter(None, (term.basis(rng, design, k) for term in self.terms)))
        if len(bases) < 2:
            return
        matrix, now, precisions = (np.concatenate(part, dtype=float) for part in zip(*bases, strict=True))
        roots, residual = np.sqrt(design.weights[: design.size]), design.residual[: design.size]
        gram = (weighted := matrix * roots) @ weighted.T
        gram[np.diag_indices_from(gram)] += 1e-12 * gram.diagonal() + precisions
        lower = np.linalg.cholesky(gram)
        half = solve_triangular(lower, weighted @ (roots * residual) - precisions * now, lower=True)
        step = solve_triangular(lower.T, half + rng.standard_normal(len(now)))
        residual -= step @ matrix
        for basis in bases:
            basis.coefficients[:] += step[: len(basis.matrix)]
            step = step[len(basis.matrix) :]

    def intercept(self, k: int) -> tuple[np.ndarray, float]:
        """A view of output k's intercept, which any term may move along with it, and its prior precision."""
        return self.linear.coefficients[k, :1], self.linear.prior.slabs[0] ** -2

    def correction(self, design: Design, k: int) -> np.ndarray:
        """What the next term adds to the linear term's normal equations; see `Term.integrate_out`."""
        return self.terms[1].integrate_out(design, k) if len(self.terms) > 1 else NO_CORRECTION

    def state(self) -> dict[str, np.ndarray]:
        return {f"{term.name}/{name}": array for term in self.terms for name, array in term.state().items()}

    def graph(self, scope: "Scope") -> Callable[[Any], Any]:
        first, *rest = (term.graph(scope) for term in self.terms)
        return lambda matrix: sum((value(matrix) for value in rest), first(matrix))
