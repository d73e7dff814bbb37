"""Effective draws a second, for the benchmarks against PyMC.

`cell` is the median over the missing cells. Most of a cell's variance is fresh noise, so that measure hardly
notices parameters that are stuck. `column mean`, the median over columns for the mean of their cells, does.
"""

import time

import numpy as np
import pandas as pd

from bayesimpute.sampling.convergence import r_hat_and_ess


def rates(draws, seconds, edges=(0, None)):
    """For ``draws[draw, cell]``, whose columns start at the `edges`."""
    draws = np.asarray(draws)
    means = np.column_stack(
        [draws[:, first:last].mean(axis=1) for first, last in zip(edges, edges[1:], strict=False)]
    )
    sizes = (np.nanmedian(r_hat_and_ess(values[None])[1]) for values in (draws, means))
    return {name: size / seconds for name, size in zip(("cell", "column mean"), sizes, strict=True)}


def stretches(sweep, warmup, sweeps, edges=(0, None), count=3):
    """The rates of successive stretches of a chain whose `sweep` returns its cells."""
    for _ in range(warmup):
        sweep()
    found = []
    for _ in range(count):
        start = time.process_time()
        draws = [sweep().copy() for _ in range(sweeps)]
        found.append(rates(draws, time.process_time() - start, edges))
    return found


def report(title, samplers):
    """Each sampler's mean rates over its stretches, their standard errors, and the first one's lead."""
    groups = pd.concat({name: pd.DataFrame(found) for name, found in samplers.items()}).groupby(
        level=0, sort=False
    )
    parts = {"rate": groups.mean(), "error": groups.sem(), "lead": groups.mean().iloc[0] / groups.mean()}
    print(f"\n{title}\n{pd.concat(parts, axis=1).round(1).to_string()}", flush=True)
