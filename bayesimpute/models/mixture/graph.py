"""The mixture as a PyMC model.

A row's multivariate normal is written one number at a time, each given those before it, so that every
column has its own observed variable and its own gaps.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesimpute.models.latent_class import graph as classes
from bayesimpute.models.latent_class.coding import RowCoding
from bayesimpute.models.latent_class.parameters import ClassPriors
from bayesimpute.models.mixture import covariances
from bayesimpute.models.mixture.covariances import LOADING_SCALE, POOLING_SD, Parameters


def mixture_graph(coding: RowCoding, priors: ClassPriors, coords: dict[str, Any]) -> pm.Model:
    with pm.Model(coords=coords) as graph:
        label = classes.labels(coding, priors)
        codes = classes.factors(coding, priors, label)
        if not coding.numbers:
            return graph
        mean = classes.means(priors)[label]
        if codes and priors.effect_scale:
            variance = classes.variance("effect_variance", priors.effect_scale, ("factor", "number"))
            owners = np.arange(len(codes)).repeat(np.diff(coding.edges))
            effect = pm.Normal("effect", 0, pt.sqrt(variance)[owners], dims=("level", "number"))
            mean += sum(effect[coding.edges[f] + code] for f, code in enumerate(codes.values()))
        root = _precision_root(len(coding.numbers), priors)
        residuals: list[Any] = []
        for a, j in enumerate(coding.numbers):
            sigma, mu = 1 / root[label, a, a], mean[:, a]
            if a:
                mu -= sigma * (root[:, :a, a][label] * pt.stack(residuals, axis=1)).sum(axis=1)
            residuals.append(classes.number(coding, j, codes, mu, sigma) - mean[:, a])
    return graph


def bartlett_point(state: Parameters, priors: ClassPriors) -> dict[str, np.ndarray]:
    """The values of the graph's Bartlett variables that give a chain's precisions."""
    shared = covariances.shared_factor(state, priors)
    white = covariances.degrees(float(state.pooling), len(shared)) * shared.T @ state.precision @ shared
    upper = np.linalg.cholesky(white[:, ::-1, ::-1])[:, ::-1, ::-1]
    later, earlier = np.tril_indices(len(shared), -1)
    return {"bartlett_square": upper.diagonal(0, 1, 2) ** 2, "bartlett_normal": upper[:, earlier, later]}


def _precision_root(d: int, priors: ClassPriors) -> Any:
    """[component] upper triangles M, with M M' Wishart, by Bartlett's construction."""
    later, earlier = np.tril_indices(d, -1)
    nu = d + 1 + pm.LogNormal("pooling", np.log(priors.pooling), POOLING_SD)
    shared = pt.eye(d) * pt.sqrt(classes.shared_variances(priors))
    # Chi-squares. PyMC 5's own take the logarithm of their rate in single precision.
    half = np.float64(0.5)
    shapes = half * (nu - np.arange(d)[::-1])
    squares = pm.Gamma("bartlett_square", shapes, half, dims=("component", "number"))
    bartlett = np.eye(d) * pt.sqrt(squares)[:, None, :]
    if d > 1:
        spread = pt.sqrt(classes.variance("loading_variance", LOADING_SCALE, ()))
        shared = shared[later, earlier].set(pm.Normal("loading", 0, spread, dims="pair"))
        normals = pm.Normal("bartlett_normal", dims=("component", "pair"))
        bartlett = bartlett[:, earlier, later].set(normals)
    whitener = pt.linalg.solve_triangular(shared.T, pt.eye(d), lower=False) / pt.sqrt(nu)
    root = (whitener[None, :, :, None] * bartlett[:, None, :, :]).sum(axis=2)
    pm.Deterministic("precision", root @ root.mT, dims=("component", "number", "other_number"))
    return root
