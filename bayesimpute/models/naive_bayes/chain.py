"""The Gibbs chain of naive Bayes."""

import numpy as np

from bayesimpute.models.latent_class.chain import ClassChain
from bayesimpute.models.naive_bayes import parameters
from bayesimpute.models.naive_bayes.rows import log_likelihood, update_rows


class NaiveBayesChain(ClassChain):
    def neutral_state(self) -> parameters.Parameters:
        shared = self.shared_state()
        return parameters.Parameters(**shared, precision=np.ones_like(shared["mean"]))

    def update_parameters(self) -> None:
        parameters.update(self.rng, self.state, self.rows, self.priors)

    def update_rows(self, seeds: np.ndarray, stage: int) -> None:
        update_rows(
            self.rows,
            self.visits,
            self.coding.places.masses,
            self.state,
            self.coding.known,
            seeds,
            self.moments,
        )

    def log_likelihood(self) -> np.ndarray:
        return log_likelihood(self.rows, self.state, self.coding.known)
