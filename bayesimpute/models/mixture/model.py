"""A mixture of full-covariance normals for mixed columns."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.model import ClassModel
from bayesimpute.models.latent_class.parameters import Priors
from bayesimpute.models.mixture.chain import MixtureChain
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table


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
        Model piles at one value, and numeric columns with at most four values, as point masses.
    warmup, sweeps : int
        The sweeps that each chain discards, and the least number kept over all chains.

    Notes
    -----
    The sparse prior on the weights follows Rousseau and Mengersen (2011), and the shared level effects
    Murray and Reiter (2016).
    """

    name = "mixture"
    chain = MixtureChain
    dims = {
        "weight": ("component",),
        "level_weight": ("level",),
        "level_probability": ("component", "level"),
        "mean_variance": ("number",),
        "mean": ("component", "number"),
        "effect_variance": ("factor", "number"),
        "effect": ("level", "number"),
        "shared_variance": ("number",),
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
        positive = ("concentration", "level_weight", "mean_scale", "pooling")
        self._check_settings(("components", "warmup", "sweeps"), positive)
        if not isinstance(self.effect_scale, Real) or not 0 <= self.effect_scale < np.inf:
            raise ValueError(f"effect_scale must be 0 or a positive number, not {self.effect_scale!r}.")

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

    def priors(self, coding: RowCoding) -> Priors:
        count = self.components or min(32, max(2, coding.table.n_rows // max(4, len(coding.numbers))))
        weight, level, mean, pooling = map(
            float, (self.concentration / count, self.level_weight, self.mean_scale, self.pooling)
        )
        return Priors(int(count), weight, level, mean, pooling, coding.floors, float(self.effect_scale))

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
