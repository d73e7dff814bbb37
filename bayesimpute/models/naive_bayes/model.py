"""Naive Bayes as a joint model: columns are independent given a class, observed or latent."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.model import ClassModel
from bayesimpute.models.latent_class.parameters import ClassPriors
from bayesimpute.models.naive_bayes import parameters
from bayesimpute.models.naive_bayes.rows import log_likelihood, update_rows
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table


class NaiveBayesChain(ClassChain):
    def neutral_state(self) -> parameters.Parameters:
        shared = self.shared_state()
        return parameters.Parameters(**shared, precision=np.ones_like(shared["mean"]))

    def update_parameters(self) -> None:
        parameters.update(self.rng, self.state, self.rows, self.priors)

    def update_rows(self, seeds: np.ndarray, stage: int) -> None:
        update_rows(self.rows, self.state, seeds, self.moments)

    def log_likelihood(self) -> np.ndarray:
        return log_likelihood(self.rows, self.state)


@dataclass
class NaiveBayes(ClassModel):
    """Each row has a class, and given the class its columns are independent.

    Numbers are normal and other columns have level probabilities. Each class's parameters shrink towards
    those of the others, by an amount that is learnt. Priors are on the scale of standardised columns.

    Parameters
    ----------
    target : column name, optional
        The column whose levels are the classes; it may have gaps. Without it the classes are latent.
    classes : int, optional
        The most latent classes; the prior empties those that are not needed. By default 40, or fewer in
        a small table. Not for use with `target`.
    concentration : float
        The total of the Dirichlet prior on latent classes' weights: higher keeps more of them. The
        classes of a `target` each have this weight.
    level_weight : float
        The prior mean of each level's Dirichlet weight, in rows.
    mean_scale : float
        The prior scale of the differences between the classes' means.
    pooling : float
        How many rows' worth of pull draws each class's variances towards the shared ones.
    point_masses : bool
        Model a value that many rows share, and numeric columns with at most four values, as point masses.
    warmup, sweeps : int
        The sweeps that each chain discards, and the least number kept over all chains.

    Notes
    -----
    With a `target`, the imputations carry no association between columns beyond what the class explains,
    so regressions on the completed tables are biased towards zero.
    """

    name = "naive_bayes"
    chain = NaiveBayesChain
    count_setting = "classes"
    dims = ClassModel.dims | {"precision": ("component", "number")}

    target: Hashable | None = None
    classes: int | None = None
    concentration: float = 1.0
    level_weight: float = 2.0
    mean_scale: float = 0.3
    pooling: float = 6.0
    point_masses: bool = True
    warmup: int = 200
    sweeps: int = 600

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target is not None and self.classes is not None:
            raise ValueError("The levels of target are the classes. Give target or classes, not both.")

    def describe(self, table: Table, posterior: Posterior, run: Run) -> list[str]:
        classes = f"the class given by {self.target}"
        if self.target is None:
            count = self.count_classes(table, posterior)
            classes = f"a latent class (at most {count}, with a Dirichlet prior on their weights)"
        return [
            f"We used a Bayesian joint model in which the variables were independent given {classes}, with "
            "normal distributions for numeric variables, categorical distributions for the others, and "
            "hierarchical priors that shrank the classes towards one another.",
            *self.describe_masses(table, posterior),
        ]

    def coding(self, table: Table, masses: dict[int, np.ndarray] | None = None) -> RowCoding:
        return replace(super().coding(table, masses), target=self.target_field(table))

    def priors(self, coding: RowCoding) -> ClassPriors:
        if coding.target is None:
            count = self.classes or min(40, max(2, coding.table.n_rows // 4))
            weight = self.concentration / count
        else:
            count, weight = coding.table.fields[coding.target].n_levels, self.concentration
        weight, level, mean, pooling = map(float, (weight, self.level_weight, self.mean_scale, self.pooling))
        return ClassPriors(int(count), weight, level, mean, pooling, coding.floors)

    def coords(self, coding: RowCoding) -> dict[str, Any]:
        levels = None if coding.target is None else coding.table.fields[coding.target].levels
        return super().coords(coding) | ({} if levels is None else {"component": list(map(str, levels))})

    def graph(self, coding: RowCoding) -> Any:
        from bayesimpute.models.naive_bayes.graph import naive_bayes_graph

        return naive_bayes_graph(coding, self.priors(coding), self.coords(coding))

    def working_bytes(self, table: Table, run: Run) -> float:
        count = self.priors(self.coding(table, {})).components
        return 8.0 * run.chains * (table.values.size + 0.5 * table.n_rows * count) * 8
