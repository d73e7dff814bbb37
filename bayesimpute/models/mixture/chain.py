"""The Gibbs chain of the mixture."""

import numpy as np

from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.latent_class.rows import FITTING, row_seeds
from bayesimpute.models.mixture import covariances, parameters
from bayesimpute.models.mixture.levels import update_levels
from bayesimpute.models.mixture.rows import log_likelihood, update_rows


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
        residuals = update_rows(rows, self.visits, state, seeds, self.moments.numbers, stage)
        update_levels(
            self.rng, rows, self.coding.places, state, residuals, seeds, self.moments, stage == FITTING
        )

    def log_likelihood(self) -> np.ndarray:
        seeds = row_seeds(self.rng, len(self.rows.labels))
        return log_likelihood(self.rows, self.visits, self.state, seeds)
