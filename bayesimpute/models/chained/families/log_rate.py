"""A predictor of the logarithm of a mean, for counts and hazards."""

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.spec import Priors, Spec
from bayesimpute.models.chained.terms import Predictor

_LOG_LIMIT = 30.0
_FOLLOW = 0.4  # the share of each draw that enters the point about which the likelihood is expanded


class LogRate:
    """Drawn from the normal approximation of its conditional, which rules out trees.

    The likelihood is expanded about a running average of the draws, which stays beside the mode.
    """

    def __init__(self, spec: Spec, priors: Priors, intercept: float) -> None:
        priors = priors._replace(trees=0, slab=priors.on_logs().slab)
        self.predictor, self.anchor = (Predictor(spec, priors, intercept) for _ in range(2))

    def at(self, design: Design, predictor: Predictor | None = None) -> np.ndarray:
        logs = (predictor or self.predictor).evaluate(design.spare, design)[: design.size]
        return np.minimum(np.maximum(logs, -_LOG_LIMIT), _LOG_LIMIT, dtype=float)

    def update(
        self,
        rng: Generator,
        design: Design,
        now: np.ndarray,
        y: np.ndarray,
        exposure: np.ndarray,
        size: float,
    ) -> None:
        """For counts `y` of variance mean + mean^2 / size, where `now` is the present log rate."""
        anchor, rows = self.at(design, self.anchor), design.size
        mean = np.maximum(exposure * np.exp(anchor), 1e-12)
        weights = mean / (1 + mean / size)
        design.weights[:rows], design.weights[rows:] = weights, 0
        design.residual[:rows], design.residual[rows:] = anchor + y / mean - 1 - now, 0
        self.predictor.update(rng, design)
        # Far from the mode, or with no event in a level, the exponential outruns its expansion: step less.
        moved, step = self.at(design) - anchor, 1.0
        while step > 1e-3 and not weights @ (np.expm1(moved) - moved - 0.75 * moved * moved) < 2:
            moved, step = moved / 2, step / 2
        for drawn, centre in zip(self.predictor.terms, self.anchor.terms, strict=True):
            drawn.coefficients += (step - 1) * (drawn.coefficients - centre.coefficients)
            centre.coefficients += _FOLLOW * (drawn.coefficients - centre.coefficients)
