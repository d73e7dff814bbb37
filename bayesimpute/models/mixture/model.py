"""A mixture of full-covariance normals for mixed columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.model import ClassModel
from bayesimpute.models.latent_class.parameters import ClassPriors
from bayesimpute.models.latent_class.rows import FITTING, row_seeds
from bayesimpute.models.mixture import covariances, parameters
from bayesimpute.models.mixture.levels import update_levels
from bayesimpute.models.mixture.rows import log_likelihood, update_rows
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import (
    Run,
    is_positive,
    require,
)
from bayesimpute.table import Table


class MixtureChain(ClassChain):
    settling = 10

    def neutral_state(self) -> covariances.Parameters:
        k, d, edges = self.priors.components, len(self.coding.numbers), self.coding.edges
        return covariances.Parameters(
            **self.shared_state(),
            precision=np.tile(np.eye(d), (k, 1, 1)),
            loading=np.zeros(d * (d - 1) // 2),
            loading_variance=np.array(covariances.LOADING_SCALE),
            pooling=np.array(self.priors.pooling),
            effect=np.zeros((edges[-1], d)),
            effect_variance=np.ones((len(edges) - 1, d)),
        )

    def update_parameters(self) -> None:
        self.statistics["pooling_accepted"] = parameters.update(self.rng, self.state, self.rows, self.priors)

    def update_rows(self, seeds: np.ndarray, stage: int) -> None:
        rows, state = self.rows, self.state
        residuals = update_rows(rows, state, seeds, self.moments.numbers, stage)
        places, fitting = self.coding.places, stage == FITTING
        update_levels(self.rng, rows, places, state, residuals, seeds, self.moments, fitting)

    def log_likelihood(self) -> np.ndarray:
        return log_likelihood(self.rows, self.state, row_seeds(self.rng, len(self.rows.labels)))


@dataclass
class Mixture(ClassModel):
    """Each row belongs to a latent component with its own means, covariances and level probabilities.

    Each level also shifts the numbers' means, alike in every component. Components shrink towards one
    another by amounts that are learnt. Priors are on the scale of standardised columns.

    Parameters
    ----------
    components : int, optional
        The most components; the prior empties those that are not needed. By default 32, or fewer in a
        small or wide table. With 1, numbers are jointly normal.
    target : column name, optional
        Start the chains from naive Bayes on this column and EM within its classes, in place of plain
        EM. The model is the same.
    concentration : float
        The total of the Dirichlet prior on the weights: higher keeps more components.
    level_weight : float
        The prior mean of each level's Dirichlet weight, in rows.
    mean_scale : float
        The prior scale of the differences between the components' means.
    effect_scale : float
        The prior scale of the levels' effects on the numbers; 0 leaves them out.
    pooling : float
        The prior median of how many rows' worth of pull draws each covariance towards the shared one.
    point_masses : bool
        Model a value that many rows share, and numeric columns with at most four values, as point masses.
    warmup, sweeps : int
        The sweeps that each chain discards, and the least number kept over all chains.

    Notes
    -----
    The sparse prior on the weights follows Rousseau and Mengersen (2011), and the shared level effects
    Murray and Reiter (2016).
    """

    name = "mixture"
    chain = MixtureChain
    count_setting = "components"
    dims = ClassModel.dims | {
        "effect_variance": ("factor", "number"),
        "effect": ("level", "number"),
        "loading_variance": (),
        "loading": ("pair",),
        "pooling": (),
        "precision": ("component", "number", "other_number"),
    }

    components: int | None = None
    target: Hashable | None = None
    concentration: float = 1.0
    level_weight: float = 2.0
    mean_scale: float = 0.3
    effect_scale: float = 0.1
    pooling: float = 10.0
    point_masses: bool = True
    warmup: int = 200
    sweeps: int = 600

    def __post_init__(self) -> None:
        super().__post_init__()
        scale = self.effect_scale
        require("effect_scale", scale, is_positive(scale) or scale == 0, "0 or a positive number")

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        count = self.count_classes(table, posterior)
        joint = "numeric variables were multivariate normal and categorical ones independent of one another"
        if count > 1:
            joint = (
                f"each record belonged to one of at most {count} latent components (with a Dirichlet prior "
                f"on their weights; Rousseau and Mengersen, 2011), within which {joint}"
            )
        sentences = [f"We used a Bayesian joint model in which {joint}."]
        if self.effect_scale and {field.levelled for field in table.fields} == {True, False}:
            sentences.append(
                "Each category also shifted the means of the numeric variables (Murray and Reiter, 2016)."
            )
        return [*sentences, *self.describe_masses(table, posterior)]

    def priors(self, coding: RowCoding) -> ClassPriors:
        count = self.components or min(32, max(2, coding.table.n_rows // max(4, len(coding.numbers))))
        scales = map(float, (self.concentration / count, self.level_weight, self.mean_scale, self.pooling))
        weight, level, mean, pooling = scales
        return ClassPriors(int(count), weight, level, mean, pooling, coding.floors, float(self.effect_scale))

    def coords(self, coding: RowCoding) -> dict[str, Any]:
        coords = super().coords(coding)
        names = coords["number"]
        pairs = [f"{later}, {earlier}" for a, later in enumerate(names) for earlier in names[:a]]
        return coords | {"other_number": names, "pair": pairs}

    def graph_point(self, chain: ClassChain) -> dict[str, np.ndarray]:
        from bayesimpute.models.mixture.graph import bartlett_point

        return super().graph_point(chain) | bartlett_point(chain.state, chain.priors)

    def graph(self, coding: RowCoding) -> Any:
        from bayesimpute.models.mixture.graph import mixture_graph

        return mixture_graph(coding, self.priors(coding), self.coords(coding))

    def working_bytes(self, table: Table, run: Run) -> float:
        coding = self.coding(table, {})
        count, d = self.priors(coding).components, len(coding.numbers)
        covariances = (8 * run.chains + 2 * run.m) * count * d * d
        return 8.0 * (covariances + 8 * run.chains * (table.values.size + 0.5 * table.n_rows * count))
