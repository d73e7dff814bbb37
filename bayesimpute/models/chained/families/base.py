"""What every family offers: a column's distribution given a design, with its sampler and its graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Labels, Priors, Spec
from bayesimpute.table import Field

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope

Arrays = tuple[np.ndarray, ...]
Named = Iterator[tuple[str, list[str], np.ndarray]]  # a kind of parameter, its labels and its values
OPEN = np.array([[-np.inf], [np.inf]])  # limits are [(low, high), cell or 1]
NOISE_ROWS = 3  # what a draw consumes for each cell: a standard normal and two uniforms


class Target(NamedTuple):
    """What a family is chosen for."""

    field: Field
    spec: Spec
    priors: Priors
    asked: str | None = None  # the family of the analysis, if this is its outcome
    widths: Mapping[str, np.ndarray] = {}  # of a survival outcome's pieces of time, by the way of leaving


class Distribution(ABC):
    """A law of coded values. Each array of its `parameters` has a row for each cell."""

    @abstractmethod
    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        """Values within the limits, from `fresh_noise` alone, and their expectations as in `Table.slots`."""

    @abstractmethod
    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        """The log density, or the log probability, with which `draw` gives each value."""

    def table(self, parameters: Arrays, limits: np.ndarray) -> Arrays | None:
        """If it has only a few values: those, and their probabilities [cell, value]."""
        return None

    def smooth(self, parameters: Arrays, values: np.ndarray) -> np.ndarray:
        """Which values have a density, so that they can be moved a little."""
        return np.zeros(len(values), bool)


class Family(Distribution):
    """A distribution whose parameters follow from predictors. Its arrays are changed in place."""

    title: str  # for the notes
    parts: tuple[str, ...] = ()  # the codes of the notes on its shape, such as "transformed"
    plain = False  # whether it has `update_from_products`; see `normal_chain`
    keeps_moments = True  # whether its fit has the data's moments unaided; see `calibration`

    @classmethod
    def of(cls, target: Target) -> Self | None:
        """The family at its start, if it suits the target."""
        return None

    @abstractmethod
    def response(self, design: Design, values: np.ndarray) -> Arrays:
        """The design's coded values, in the form that `update` and the graph take."""

    @abstractmethod
    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        """One Gibbs scan. Each predictor is given a working response, as weights and a residual."""

    @abstractmethod
    def predict(self, design: Design) -> Arrays:
        """The distribution's parameters at each row."""

    @abstractmethod
    def state(self) -> dict[str, np.ndarray]:
        """Every parameter, by name. Writing into them sets it."""

    @abstractmethod
    def graph(self, scope: "Scope") -> Callable[..., Any]:
        """State the prior and bind each array. Returns ``variable(name, design, response, limits, dims)``.

        That adds the likelihood of a response or, if there is none, the coded values as latent variables.
        """

    def update_from_products(
        self, rng: Generator, products: np.ndarray, sources: np.ndarray, gaps: Design
    ) -> None:
        """What `update` does, from the features' cross products and the design of the gaps alone."""
        raise TypeError(f"A {self.title} is not plain.")

    def moved(self, parameters: Arrays, shift: np.ndarray, stretch: float) -> Arrays:
        """A number's parameters, with centres `shift` noises away, and the noise times ``exp(stretch)``."""
        return parameters

    def labelled(self, labels: Labels) -> Named:
        """The parameters that mean something to a reader."""
        return iter(())


class Predictive(NamedTuple):
    """The distribution of some cells."""

    distribution: Distribution
    parameters: Arrays
    limits: np.ndarray = OPEN

    def draw(self, noise: np.ndarray) -> Arrays:
        return self.distribution.draw(self.parameters, noise, self.limits)

    def logpdf(self, values: np.ndarray) -> np.ndarray:
        return self.distribution.logpdf(self.parameters, values, self.limits)

    def smooth(self, values: np.ndarray) -> np.ndarray:
        return self.distribution.smooth(self.parameters, values)

    def repeat(self, copies: int) -> "Predictive":
        limits = self.limits if self.limits.shape[1] == 1 else self.limits.repeat(copies, axis=1)
        return Predictive(self.distribution, tuple(p.repeat(copies, axis=0) for p in self.parameters), limits)


def fresh_noise(rng: Generator, cells: int) -> np.ndarray:
    noise = np.empty((NOISE_ROWS, cells))
    rng.random(out=noise[1:])
    rng.standard_normal(out=noise[0])
    return noise


def under(prefix: str, state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}/{name}": array for name, array in state.items()}
