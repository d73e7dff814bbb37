"""Prior draws of a chained graph."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from awkward import TABLES
from chains import assemble
from graph_checks import uncompiled  # noqa: F401
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.chained.spec import MAIN, UNSHRUNK
from bayesimpute.models.chained.terms.horseshoe import Horseshoe


def stated_density(scales, widths, group_of, slab):
    """Half-Cauchys, times the integral over each coefficient of its two normal densities."""
    products = scales[..., group_of] * scales[..., len(widths) :]
    cauchy = stats.halfcauchy.logpdf(scales, scale=[*widths, *np.ones(len(group_of))])
    return cauchy.sum(axis=-1) + stats.norm.logpdf(0, scale=np.hypot(products, slab)).sum(axis=-1)


def variable(horseshoe, copies):
    count = len(horseshoe.widths) + len(horseshoe.group_of)
    with pm.Model(coords={"copy": range(copies), "scale": range(count)}):
        return horseshoe.variable("scales", ("copy", "scale"))


@pytest.mark.parametrize("slab", [0.5, 2.0])
def test_the_horseshoes_draws_follow_its_density(slab):
    """The reference is independent half-Cauchys, thinned by the ratio of the variable's density to theirs."""
    horseshoe, rng = Horseshoe(np.array([0.3, 1.5]), np.array([0, 1, 0, 0]), slab), np.random.default_rng(0)
    widths = [*horseshoe.widths, 1, 1, 1, 1]
    plain = stats.halfcauchy.rvs(scale=widths, size=(40_000, 6), random_state=rng)
    density = pm.logp(variable(horseshoe, len(plain)), plain).eval().sum(axis=1)
    assert np.ptp(density - stated_density(plain, *horseshoe)) < 1e-10
    ratio = np.exp(density - stats.halfcauchy.logpdf(plain, scale=widths).sum(axis=1))
    exact = plain[rng.random(len(plain)) < ratio]

    def worst_p(draws):
        ours, theirs = (np.hstack([x, horseshoe.products(x)]) for x in (draws, exact))
        return stats.ks_2samp(ours, theirs, method="asymp").pvalue.min()

    assert worst_p(pm.draw(variable(horseshoe, 3000), random_seed=0)) > 1e-4
    assert worst_p(plain[:3000]) < 1e-4


@pytest.mark.parametrize(("width", "slab"), [(100.0, 1e-3), (1e-4, 1e3)])
def test_many_terms_under_extreme_settings_are_drawn(width, slab):
    scales = pm.draw(variable(Horseshoe(np.array([width]), np.zeros(100, int), slab), 20), random_seed=0)
    assert (np.isfinite(scales) & (scales > 0)).all()


def test_prior_predictive_draws_give_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
        data = TABLES["plain"]()[["x"]].assign(z=pd.Categorical(np.arange(60) % 7, ordered=True))
        graph = bi.ChainedEquations(trees=2).build(data)["x"]
        drawn = pm.sample_prior_predictive(5, graph, random_seed=0)
        for name in ("number_scales", "number_trees"):
            pm.draw(graph[name], mode="NUMBA")
    assert not graph.potentials
    assert np.isfinite(drawn["prior"]["gaps_0"]).all()


def test_with_few_rows_only_clear_effects_escape_the_horseshoe():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 21))).add_prefix("v")
    data["v0"] = (data.v0 + 2 * data.v1).mask(data.index < 10)
    groups = assemble(data).setup.spec(0).groups
    assert groups[1] == UNSHRUNK and np.median(groups[2:]) == MAIN
