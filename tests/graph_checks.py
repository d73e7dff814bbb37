"""What the tests of PyMC graphs share."""

import numpy as np
import pytensor
import pytest

from bayesimpute.sampling.convergence import r_hat_and_ess


@pytest.fixture(autouse=True, scope="module")
def uncompiled():
    """Graphs this small are evaluated sooner than they are compiled."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        yield


def mean_and_error(draws):
    """The mean of ``draws[chain, draw, ...]`` and its Monte Carlo standard error."""
    draws = np.asarray(draws, float)
    ess = np.nan_to_num(r_hat_and_ess(draws)[1], nan=1.0)
    return draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)) / np.sqrt(ess)


def worst_z(draws, expected, expected_error=0.0):
    mean, error = mean_and_error(draws)
    return np.max(np.abs(mean - expected) / np.maximum(np.hypot(error, expected_error), 1e-12))


def assert_finite_density(graph):
    """At a point that needs no compiled starting values."""
    point = {}
    for rv in graph.free_RVs:
        value = graph.rvs_to_values[rv]
        shape = [len(graph.coords[dim]) for dim in graph.named_vars_to_dims.get(rv.name, ())]
        if value.name.endswith("simplex__"):
            shape[-1] -= 1
        point[value.name] = np.zeros(shape, value.dtype)
    terms = graph.compile_logp(sum=False)(point) if point else []
    assert all(np.isfinite(term).all() for term in terms)
