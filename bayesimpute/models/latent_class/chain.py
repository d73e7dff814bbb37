"""A Gibbs chain over latent classes. It alternates between parameters and rows."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.latent_class.cells import read_cells
from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.parameters import ClassPriors
from bayesimpute.models.latent_class.rows import AGAIN, FITTING, FRESH, SEEN, row_seeds
from bayesimpute.numerics import em

_EM_STEPS = 15


class ClassChain(ABC):
    """Rows that each belong to a class, and the classes' parameters in `state`."""

    settling = 0  # the further passes that a new row needs; none if its first draw is exact

    def __init__(self, coding: RowCoding, priors: ClassPriors, rng: Generator) -> None:
        self.coding, self.priors, self.rng = coding, priors, rng
        self.rows = coding.rows()
        self.moments = coding.expected(self.rows)
        self.state = self.neutral_state()
        self.statistics: dict[str, float] = {}
        self.cells, self.expected = np.zeros(coding.table.n_cells), np.zeros(coding.table.slots[-1])

    @classmethod
    def started(
        cls, coding: RowCoding, priors: ClassPriors, known: np.ndarray, rng: Generator
    ) -> "ClassChain":
        """A chain whose rows start from EM: within each class, if `known` gives some rows one."""
        chain = cls(coding, priors, rng)
        rows, classes = chain.rows, known.max() + 1
        x = np.where(rows.status == SEEN, rows.numbers, np.nan)
        if not x.size:
            rows.labels[:] = rng.integers(priors.components, size=len(x))
            rows.labels[known >= 0] = known[known >= 0] % priors.components
        else:
            if 0 < classes <= priors.components:
                fit: Any = em.naive_bayes_em(x, known, priors.components // classes, rng, _EM_STEPS)
            else:
                fit = em.em(x, priors.components, rng, _EM_STEPS)
            shares = fit.responsibilities
            rows.labels[:] = shares.argmax(axis=1)
            rows.numbers[:] = np.clip(em.fill(x, shares, fit.clusters.means), rows.low, rows.high)
        for levels, unknown in zip(rows.levels.T, rows.unknown.T, strict=True):
            levels[unknown] = rng.choice(levels[~unknown], unknown.sum())
        return chain

    def shared_state(self) -> dict[str, np.ndarray]:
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
        self.fill(row_seeds(self.rng, len(self.rows.labels)), FITTING)

    def fill(self, seeds: np.ndarray, stage: int) -> None:
        """`update_rows`, and carry the result to `cells` and `expected`."""
        self.update_rows(seeds, stage)
        read_cells(self.coding.places, self.rows, self.moments, self.cells, self.expected)

    def fill_afresh(self, rng: Generator, common: bool) -> None:
        """Draw the gaps of new rows, with no regard to their current values. See `row_seeds` for `common`."""
        for stage in (FRESH, *[AGAIN] * self.settling):
            self.fill(row_seeds(rng, len(self.rows.labels), common=common), stage)

    def set_state(self, values: dict[str, np.ndarray]) -> None:
        for name, value in values.items():
            getattr(self.state, name)[...] = value

    def snapshot(self) -> tuple[dict[str, np.ndarray], dict[str, float]]:
        drawn = {name: value.copy() for name, value in self.state._asdict().items() if value.size}
        return drawn, {"occupied": float(np.count_nonzero(np.bincount(self.rows.labels)))} | self.statistics

    @abstractmethod
    def neutral_state(self) -> Any:
        """The kernels' named tuple of parameters."""

    @abstractmethod
    def update_parameters(self) -> None:
        """Draw `state` given the rows."""

    @abstractmethod
    def update_rows(self, seeds: np.ndarray, stage: int) -> None:
        """Draw the classes and gaps given `state`, which only the stage `FITTING` may change."""

    @abstractmethod
    def log_likelihood(self) -> np.ndarray:
        """Each row's log density of its observed cells, coded. It may overwrite the gaps."""
