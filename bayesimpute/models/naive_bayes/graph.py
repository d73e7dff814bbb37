"""Naive Bayes as a PyMC model."""

from typing import Any

import pymc as pm

from bayesimpute.models.latent_class import graph as classes
from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.parameters import ClassPriors


def naive_bayes_graph(coding: RowCoding, priors: ClassPriors, coords: dict[str, Any]) -> pm.Model:
    with pm.Model(coords=coords) as graph:
        label = classes.labels(coding, priors)
        codes = classes.factors(coding, priors, label)
        if coding.numbers:
            mean, half = classes.means(priors), priors.pooling / 2
            rate = half * classes.shared_variances(priors)
            sigma = pm.Gamma("precision", half, rate, dims=("component", "number")) ** -0.5
            for a, j in enumerate(coding.numbers):
                classes.number(coding, j, codes, mean[label, a], sigma[label, a])
    return graph
