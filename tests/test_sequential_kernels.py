"""The compiled sampler of SequentialRegression against its graph.

A: the two give the same log-density. B: sweeps leave the graph's prior where it is.
"""

from functools import cache

import numpy as np
import pymc as pm
import pytest
from graph_checks import mean_and_error, uncompiled, worst_z  # noqa: F401
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from sequential_tables import BOUNDS, mixed

import bayesimpute as bi
from bayesimpute.models.latent_class.rows import FRESH
from bayesimpute.models.sequential.chain import SequentialChain
from bayesimpute.models.sequential.new_rows import network
from bayesimpute.models.sequential.parameters import log_posterior
from bayesimpute.models.sequential.regressions import INTERCEPT, NOISE, SLOPE, Regressions
from bayesimpute.models.sequential.rows import Work, fill_row, load, score, update_rows
from bayesimpute.table import Table

MODEL = bi.SequentialRegression(slope_scale=0.5, intercept_scale=0.5, noise_floor=0.3)
TABLE = Table.from_frame(mixed(), BOUNDS)
ORDERS = [(2, 0, 4, 1, 3, 5), (4, 0, 5, 3, 2, 1)]


def new_chain(order, seed):
    chain = SequentialChain(Regressions(TABLE, list(order)), MODEL.priors, 0, np.random.default_rng(seed))
    for _ in range(3):
        chain.sweep()
    return chain


@cache
def graph_of(order):
    return remove_value_transforms(MODEL._graph(Regressions(TABLE, list(order))))


def graph_point(chain):
    graph = graph_of(tuple(chain.regressions.order))
    return {name: values.astype(graph[name].dtype) for name, values in chain.graph_point().items()}


def log_density(net, row, work):
    load(net, row, work.current)
    return (
        score(net, work.current, 0, work.shares) - np.log(net.noise[net.noise > 0] * np.sqrt(2 * np.pi)).sum()
    )


def rows_density(chain, net):
    return sum(log_density(net, row, chain.work) for row in chain.rows)


def plant_bug(chain):
    """Forget that a bounded number is truncated."""
    step = chain.steps[chain.places[4]]
    step.regression = step.regression._replace(limits=step.regression.limits * [np.inf, np.inf, 1])


@pytest.mark.parametrize("order", ORDERS)
def test_a_the_rows_have_the_density_of_the_graph(order):
    chain, graph = new_chain(order, 0), graph_of(order)
    cells = [rv for rv in graph.basic_RVs if rv.name.startswith(("gaps", "observed"))]
    expected, net = (
        graph.compile_logp(cells)(graph_point(chain)),
        network(chain.regressions, chain.parameters()),
    )
    assert rows_density(chain, net) == pytest.approx(expected, abs=1e-6)
    assert rows_density(chain, net._replace(limits=net.limits * np.inf)) != pytest.approx(expected, abs=1)


def equation_density(chain, place, theta=None):
    step, gradient = chain.steps[place], np.empty(chain.steps[place].theta.shape)
    theta = step.theta if theta is None else theta
    return log_posterior(
        step.regression, theta, chain.design, chain.rows[:, place].copy(), gradient
    ), gradient


def discrepancies(chain):
    """Between the changes in the kernel's density and the graph's, as each equation's parameters move."""
    logp, found = graph_of(tuple(chain.regressions.order)).compile_logp(), []
    for place, step in enumerate(chain.steps):
        for sign in (-1, 1):
            step.theta = step.theta + 0.2 * chain.rng.normal(size=step.theta.shape)
            jacobian = step.theta[0, -1] if len(step.regression.limits) else 0
            found.append(sign * (equation_density(chain, place)[0] - jacobian - logp(graph_point(chain))))
    return np.abs(np.reshape(found, (-1, 2)).sum(axis=1))


@pytest.mark.parametrize("order", ORDERS)
def test_a_each_equation_has_the_density_of_the_graph(order):
    chain = new_chain(order, 1)
    assert discrepancies(chain).max() < 1e-6  # PyMC 5 holds some constants in single precision
    plant_bug(chain)
    assert discrepancies(chain).max() > 0.01


@pytest.mark.parametrize("place", range(6))
def test_the_gradient_is_that_of_the_density(place):
    chain = new_chain(ORDERS[0], 2)
    theta = chain.steps[place].theta
    step = 1e-6 * chain.rng.normal(size=theta.shape)
    ahead, behind = (equation_density(chain, place, theta + sign * step)[0] for sign in (1, -1))
    assert (ahead - behind) / 2 == pytest.approx((equation_density(chain, place)[1] * step).sum(), rel=1e-5)


def set_parameters(chain, values):
    for step, equation in zip(chain.steps, chain.regressions.equations, strict=True):
        blocks, parts = len(step.theta), [values[INTERCEPT][equation.intercepts]]
        if len(step.regression.limits):
            parts.append([np.log(values[NOISE][equation.noise] - MODEL.noise_floor)])
        slopes = values[SLOPE][equation.slopes].reshape(-1, blocks).T
        step.theta = np.hstack([slopes, np.concatenate(parts).reshape(blocks, -1)]).copy()


def features(chain):
    """Parameters, cells, and how well the first fit the rows."""
    fit = rows_density(chain, network(chain.regressions, chain.parameters()))
    return np.concatenate([*chain.parameters().values(), chain.cells, [fit]])


def worst_drift(chain, count=400, sweeps=6):
    """The largest z-score of a change in any feature's location or spread, and its 0.1% critical value.

    The steps keep the tuning that they have, which owes nothing to the draws.
    """
    graph, names = graph_of(tuple(chain.regressions.order)), (SLOPE, INTERCEPT, NOISE)
    before, after, everything = [], [], np.ones_like(chain.missing)
    for draw in zip(*pm.draw([graph[name] for name in names], count, random_seed=0), strict=True):
        values = dict(zip(names, draw, strict=True))
        set_parameters(chain, values)
        update_rows(
            chain.rng, network(chain.regressions, values), chain.rows, everything, chain.work, 0, FRESH
        )
        chain.read(everything=True)
        before.append(features(chain))
        for _ in range(sweeps):
            chain.sweep()
        after.append(features(chain))
    ranks = stats.rankdata([*before, *after], axis=0) / (2 * count)
    scores = np.hstack([ranks, np.abs(ranks - 0.5)])
    change = scores[count:] - scores[:count]
    moved = change.any(axis=0)
    assert moved.mean() > 0.8
    change = change[:, moved]
    z = change.mean(axis=0) / stats.sem(change, axis=0)
    return np.abs(z).max(), stats.t.isf(0.0005 / len(z), count - 1)


@pytest.mark.parametrize("order", ORDERS)
def test_b_sweeps_keep_the_prior(order):
    chain = new_chain(order, 3)
    z, critical = worst_drift(chain)
    assert z < critical
    plant_bug(chain)
    z, critical = worst_drift(chain, 150)
    assert z > critical


@pytest.mark.parametrize("order", ORDERS)
def test_a_row_matches_integration_on_a_grid(order):
    regressions, rng, order = Regressions(TABLE, list(order)), np.random.default_rng(1), list(order)
    labels, work = regressions.coordinates(), Work.of(regressions.layout.starts)
    values = {name: rng.normal(size=len(labels[name])) for name in (SLOPE, INTERCEPT)}
    values[NOISE] = rng.uniform(0.5, 1.5, len(labels[NOISE]))
    edges = TABLE.fields[4].limits[0] + 0.1 * np.arange(100)
    axes = [np.arange(-10, 10, 0.4), [0.7], range(3), [1], edges + 0.05, [0]]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 6)[:, order].copy()
    net = network(regressions, values)
    weights = np.exp([log_density(net, row, work) for row in grid])
    given = np.array([np.nan, 0.7, np.nan, 1, np.nan, 0])[order]
    many = network(regressions, {name: np.tile(value, (3000, 1)) for name, value in values.items()})
    draws, gaps = np.empty((3000, 1, 6)), np.isnan(given)
    fill_row(rng, many, given, 20, work, draws)
    for power in (1, 2):
        exact = np.average(grid[:, gaps] ** power, axis=0, weights=weights)
        assert worst_z(draws[None, :, 0, gaps] ** power, exact) < 4.5


def test_pymc_gives_the_same_posterior():
    data = mixed()[["grade", "dose"]].head(20)
    found = [
        bi.impute(data, MODEL, columns=BOUNDS, seed=0, progress=False, **options).posterior
        for options in ({"sampler": "pymc", "max_sweeps": 250, "chains": 1}, {"m": 1000})
    ]
    theirs, ours = (
        np.concatenate([one.cells, *(one.parameters[k] for k in sorted(one.parameters))], -1) for one in found
    )
    centre = ours.mean(axis=(0, 1))
    assert worst_z(theirs, *mean_and_error(ours)) < 4.5
    assert worst_z(np.abs(theirs - centre), *mean_and_error(np.abs(ours - centre))) < 4.5
