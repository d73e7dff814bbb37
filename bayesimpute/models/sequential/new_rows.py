"""New rows under the stored parameters of a sequence of regressions."""

import numpy as np

from bayesimpute.models.sequential.regressions import INTERCEPT, NOISE, SLOPE, Regressions
from bayesimpute.models.sequential.rows import Network, Work, fill_row
from bayesimpute.sampling.posterior import Posterior, summarise
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

_WARMUP = 20
_SUMMARY_DRAWS, _SUMMARY_SWEEPS = 20, 20


def network(regressions: Regressions, parameters: dict[str, np.ndarray]) -> Network:
    """The graph's variables as an effect for every level. Leading axes, of draws, are kept."""
    layout, draws = regressions.layout, parameters[INTERCEPT].shape[:-1]
    slopes = np.zeros((*draws, layout.terms.shape[1], layout.responses.shape[1]))
    slopes[..., layout.slopes[0], layout.slopes[1]] = parameters.get(SLOPE, 0)
    noise = np.zeros((*draws, len(layout.numeric)))
    noise[..., layout.numeric] = parameters.get(NOISE, 0)
    effects = layout.terms @ slopes @ layout.responses.T
    intercepts = parameters[INTERCEPT] @ layout.intercepts.T
    return Network(layout.starts, layout.limits, effects, intercepts, noise)


def sample_rows(regressions: Regressions, posterior: Posterior, rows: Table, run: Run) -> Posterior:
    """Table k from parameter draw k. The summaries come from a stream that is the same for every row."""
    if not rows.n_cells:
        return Posterior.from_draws(rows, np.empty((1, len(posterior.chosen), 0)), len(posterior.chosen))
    spread = posterior.spread(_SUMMARY_DRAWS)
    for_tables, for_summary = (
        network(regressions, {name: values[*chosen.T] for name, values in posterior.parameters.items()})
        for chosen in (posterior.chosen, spread)
    )
    given = np.ascontiguousarray(rows.values[regressions.order].T)
    numbering = np.full(rows.values.shape, -1)
    numbering[np.isnan(rows.values)] = np.arange(rows.n_cells)
    numbering = numbering[regressions.order].T
    tables = np.empty((len(posterior.chosen), 1, len(rows.fields)))
    sweeps = np.empty((len(spread), _SUMMARY_SWEEPS, len(rows.fields)))
    cells = np.empty((len(tables), rows.n_cells))
    samples = np.empty((len(spread) * _SUMMARY_SWEEPS, rows.n_cells), np.float32)
    rng, work = run.generator(3), Work.of(regressions.layout.starts)
    for row in np.flatnonzero((numbering >= 0).any(axis=1)):
        fill_row(run.generator(3) if run.common_noise else rng, for_tables, given[row], _WARMUP, work, tables)
        fill_row(np.random.default_rng(0), for_summary, given[row], _WARMUP, work, sweeps)
        missing = numbering[row] >= 0
        cells[:, numbering[row, missing]] = tables[:, 0, missing]
        samples[:, numbering[row, missing]] = sweeps.reshape(len(samples), -1)[:, missing]
    return Posterior.from_draws(rows, cells[None], len(cells), summarise(rows, list(samples)))
