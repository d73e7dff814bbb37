"""What the tests of the chained core share."""

import numpy as np
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.chain import Chain
from bayesimpute.models.chained.families.base import fresh_noise
from bayesimpute.models.chained.setup import Setup
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

LEVEL = 1e-4  # of each test of fit


def assemble(data, columns=None, trees=0, analysis=None, family=None):
    setup = Setup.of(Table.from_frame(data, columns), bi.ChainedEquations(trees=trees).priors, analysis)
    return Assembly(setup, Run(2, 0, analysis=analysis, family=family))


def warm_chain(data, columns=None, **options):
    chain = Chain(assemble(data, columns, **options), np.random.default_rng(0))
    for _ in range(20):
        chain.sweep()
    return chain


def fills(chain, step, count, seed=1):
    """[draw, gap], with the parameters held."""
    rng, drawn = np.random.default_rng(seed), []
    for _ in range(count):
        step.fill(chain.state, fresh_noise(rng, len(chain.state.gaps[step.j])))
        drawn.append(chain.state.fills(step.j)[0].copy())
    return np.array(drawn)


def uniformity(places):
    return stats.kstest(np.ravel(places), "uniform").pvalue
