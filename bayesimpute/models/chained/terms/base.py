"""What every term of an additive predictor offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Priors, Spec

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope
    from bayesimpute.models.chained.terms import Predictor

NO_CORRECTION = np.empty((0, 0))


class Basis(NamedTuple):
    matrix: np.ndarray  # [coefficient, row]
    coefficients: np.ndarray  # a view
    precisions: np.ndarray  # of their prior, given a draw of any latent scales


class Term(ABC):
    """One summand of a predictor that has one output, or one for each level of a nominal column.

    A term knows no family: given `design.weights` and `design.residual`, every likelihood is the same
    weighted normal one. Its arrays are changed in place, and none is a view of another.
    """

    name: ClassVar[str]
    coefficients: np.ndarray  # what its value is linear in
    collapses = False  # whether it has `integrate_out`

    @classmethod
    @abstractmethod
    def of(cls, spec: Spec, priors: Priors, shares: np.ndarray) -> Self | None:
        """The term at its start, if the equation has it. `shares` weigh the outputs, and count them."""

    @abstractmethod
    def add_to(self, out: np.ndarray, design: Design, k: int) -> None:
        """Add output k's value at each row to `out`."""

    @abstractmethod
    def update(self, rng: Generator, design: Design, k: int, predictor: "Predictor") -> None:
        """Draw output k's parameters, and keep `design.residual` current."""

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """Every parameter, by name. Writing into them sets it."""

    @abstractmethod
    def graph(self, scope: "Scope") -> Callable[[Any], Any]:
        """State the prior and bind each array. Returns a design matrix's value, [row] or [row, output]."""

    def integrate_out(self, design: Design, k: int) -> np.ndarray:
        """Take itself out of the linear term's normal equations. It is then drawn right after that.

        Returns what to add to X'WX, with what to add to X'Wr as a last column.
        """
        return NO_CORRECTION

    def basis(self, rng: Generator, design: Design, k: int) -> Basis | None:
        """Output k as a normal linear regression, so that it can be drawn together with other terms."""
        return None

    def start(self, variance: float) -> None:
        """Adapt the starting values to the variance that the linear term leaves."""
        return
