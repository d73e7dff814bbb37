"""The Gibbs chains of naive Bayes and the mixture. Each alternates between parameters and rows."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy.random import Generator

from bayesimpute.graphs.row_coding import RowCoding
from bayesimpute.kernels import em, mixture_rows, naive_bayes_rows
from bayesimpute.kernels.class_parameters import Priors, State, update_naive_bayes
from bayesimpute.kernels.mixture_density import Components, Work
from bayesimpute.kernels.mixture_parameters import LOADING_SCALE, update_mixture
from bayesimpute.kernels.row_state import SEEN, row_seeds

_EM_STEPS = 15


class ClassChain(ABC):
    """Rows that each belong to a class, and the classes' parameters in `state`."""

    def __init__(self, coding: RowCoding, priors: Priors, rng: Generator) -> None:
        self.coding, self.priors, self.rng = coding, priors, rng
        self.rows = coding.rows()
        self.moments = coding.expected(self.rows)
        self.state = self.neutral_state()
        self.classes: np.ndarray | None = None
        self.statistics: dict[str, float] = {}
        self.cells, self.expected = np.zeros(coding.table.n_cells), np.zeros(coding.table.slots[-1])

    @classmethod
    def started(cls, coding: RowCoding, priors: Priors, known: np.ndarray, rng: Generator) -> "ClassChain":
        """A chain whose rows start from EM: within each class, if `known` gives some rows one."""
        chain = cls(coding, priors, rng)
        rows, classes = chain.rows, known.max() + 1
        x = np.where(rows.status == SEEN, rows.numbers, np.nan)
        guided = 0 < classes <= priors.components
        if not x.size:
            rows.labels[:] = rng.integers(priors.components, size=len(x))
            rows.labels[known >= 0] = known[known >= 0] % priors.components
        else:
            each = priors.components // max(classes, 1)
            fit = (
                em.naive_bayes_em(x, known, each, rng, _EM_STEPS)
                if guided
                else em.em(x, priors.components, rng, _EM_STEPS)
            )
            rows.labels[:] = fit.responsibilities.argmax(axis=1)
            rows.numbers[:] = np.clip(
                em.fill(x, fit.responsibilities, fit.clusters.means), rows.low, rows.high
            )
        for levels, unknown in zip(rows.levels.T, rows.unknown.T, strict=True):
            levels[unknown] = rng.choice(levels[~unknown], unknown.sum())
        return chain

    def neutral_state(self) -> State:
        k, d, edges = self.priors.components, len(self.coding.numbers), self.coding.edges
        return {
            "weight": np.full(k, 1 / k),
            "level_weight": np.full(edges[-1], self.priors.level_weight),
            "level_probability": np.tile(1 / np.diff(edges).repeat(np.diff(edges)), (k, 1)),
            "mean_variance": np.ones(d),
            "mean": np.zeros((k, d)),
            "shared_variance": np.ones(d),
        }

    def sweep(self) -> None:
        self.update_parameters()
        self.update_rows(row_seeds(self.rng, len(self.rows.labels)))
        self.cells, self.expected = self.read()

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        return self.coding.read(self.rows, self.moments, self.classes)

    def snapshot(self) -> tuple[State, dict[str, float]]:
        occupied = {"occupied": float(np.count_nonzero(np.bincount(self.rows.labels)))}
        return {
            name: value.copy() for name, value in self.state.items() if value.size
        }, occupied | self.statistics

    @abstractmethod
    def update_parameters(self) -> None:
        """Draw `state` given the rows."""

    @abstractmethod
    def update_rows(self, seeds: np.ndarray, *, fresh: bool = False) -> None:
        """Draw the classes and gaps given `state`; if `fresh`, with no regard to their current values."""

    @abstractmethod
    def log_likelihood(self) -> np.ndarray:
        """Each row's log density of its observed cells, coded. It may overwrite the gaps."""


class NaiveBayesChain(ClassChain):
    def neutral_state(self) -> State:
        state = super().neutral_state()
        return state | {"precision": np.ones_like(state["mean"])}

    def update_parameters(self) -> None:
        update_naive_bayes(self.rng, self.state, self.rows, self.priors)

    def update_rows(self, seeds: np.ndarray, *, fresh: bool = False) -> None:
        classes = naive_bayes_rows.Classes.of(self.state, self.rows)
        self.classes, _ = naive_bayes_rows.class_probabilities(self.rows, classes, self.coding.known, True)
        naive_bayes_rows.draw_rows(self.rows, classes, self.classes, seeds, self.moments)

    def log_likelihood(self) -> np.ndarray:
        classes = naive_bayes_rows.Classes.of(self.state, self.rows)
        return naive_bayes_rows.class_probabilities(self.rows, classes, self.coding.known, False)[1]


class MixtureChain(ClassChain):
    @cached_property
    def visits(self) -> np.ndarray:
        """The rows, with those that have the same gaps side by side."""
        return np.lexsort([self.rows.labels * 0, *self.rows.unknown.T, *(self.rows.status != SEEN).T])

    def neutral_state(self) -> State:
        k, d, edges = self.priors.components, len(self.coding.numbers), self.coding.edges
        return super().neutral_state() | {
            "precision": np.tile(np.eye(d), (k, 1, 1)),
            "loading": np.zeros(d * (d - 1) // 2),
            "loading_variance": np.array(LOADING_SCALE),
            "pooling": np.array(float(self.priors.pooling)),
            "effect": np.zeros((edges[-1], d)),
            "effect_variance": np.ones((len(edges) - 1, d)),
        }

    def update_parameters(self) -> None:
        self.statistics["pooling_accepted"] = update_mixture(self.rng, self.state, self.rows, self.priors)

    def update_rows(self, seeds: np.ndarray, *, fresh: bool = False) -> None:
        components = Components.of(self.state, self.coding.edges)
        tries = 40 if fresh else 1
        mixture_rows.update_rows(
            self.rows, self.visits, components, Work.of(components), seeds, self.moments, tries, fresh
        )

    def log_likelihood(self) -> np.ndarray:
        components = Components.of(self.state, self.coding.edges)
        seeds = row_seeds(self.rng, len(self.rows.labels))
        return mixture_rows.log_likelihood(self.rows, self.visits, components, Work.of(components), seeds)
