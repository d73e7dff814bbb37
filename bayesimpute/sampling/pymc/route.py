"""Sample a graph with PyMC itself, and hand back what the compiled samplers do."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from bayesimpute.sampling.chains import UNSETTLED, worker_count
from bayesimpute.sampling.convergence import unsettled
from bayesimpute.sampling.posterior import Posterior
from bayesimpute.sampling.progress import progress_bar, say_once
from bayesimpute.sampling.pymc import gaps
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

_STATISTICS = ("lp", "diverging", "energy", "step_size", "tree_depth", "n_steps", "acceptance_rate")
_FEWEST_TUNING_STEPS = 20
_SHORT_RUN = 100  # steps over all chains
_MOST_OPERANDS = 30  # of a sum that PyTensor has not compiled


def sample_graph(graph: pm.Model, table: Table, run: Run, draws: int, **options: Any) -> Posterior:
    """Sample a graph that states its columns through `gaps`. `options` go to `pm.sample`."""
    if not graph.free_RVs:
        return Posterior.from_draws(table, np.empty((run.chains, -(-run.m // run.chains), 0)), run.m)
    return to_posterior(sample_trace(graph, run, draws, tune=draws, **options), table, run.m)


def sample_trace(graph: pm.Model, run: Run, draws: int, tune: int, stream: int = 0, **options: Any) -> Any:
    """`pm.sample`, quiet and seeded. ``run.max_sweeps`` replaces `draws`; each `stream` has its own noise."""
    if run.executor is not None:
        raise ValueError("PyMC runs its own chains, so it cannot use `executor`. Use n_jobs instead.")
    each = -(-run.m // run.chains)
    draws = max(run.max_sweeps, each) if run.max_sweeps else max(draws, 10 * each)
    tune = tuning_steps(tune, draws) if run.max_sweeps else tune
    steps = run.chains * (tune + draws)
    options["compile_kwargs"] = step_compilation(graph, steps)
    if steps <= _SHORT_RUN and graph.continuous_value_vars:
        # NUTS cannot be tuned in so short a run, and would spend it on a few endless trajectories.
        options.setdefault("nuts", {"max_treedepth": 4, "early_max_treedepth": 4})
    if run.progress and steps > _SHORT_RUN:
        say_once("PyMC compiles each model before it samples, which can take a minute.")
    with progress_bar(steps, run.progress, "draw") as bar, quietly():

        def advance(**_: Any) -> None:
            if not bar.n:
                bar.unpause()  # or the time left would be judged from the time spent compiling
            bar.update()

        return pm.sample(
            draws,
            tune=tune,
            chains=run.chains,
            # PyMC's workers are processes, which a script without a main guard cannot start: only on request.
            cores=worker_count(run.n_jobs or 1),
            random_seed=run.generator(2, stream),
            model=graph,
            quiet=True,
            nuts_sampler="pymc",
            compute_convergence_checks=False,
            callback=advance,
            **options,
        )


def tuning_steps(usual: int, max_sweeps: int) -> int:
    """A run that is capped below the usual warm-up gets a warm-up to match."""
    return min(usual, max(max_sweeps, _FEWEST_TUNING_STEPS))


def step_compilation(graph: pm.Model, steps: int) -> dict[str, Any]:
    """`compile_kwargs` for step methods: a very short run ends sooner if nothing is compiled."""
    interpreted = steps <= _SHORT_RUN and len(graph.basic_RVs + graph.potentials) <= _MOST_OPERANDS
    return {"mode": "FAST_COMPILE" if interpreted else pytensor.config.mode}


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the overflows of early leapfrog steps, and compile only what is given a mode of its own."""
    with (
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
        pytensor.config.change_flags(mode="FAST_COMPILE"),
    ):
        warnings.filterwarnings("ignore", module=r"(pymc|pytensor|numba)\b")
        yield


def to_posterior(trace: Any, table: Table, m: int) -> Posterior:
    """A trace's cells, parameters and statistics, with a note for whatever went wrong in sampling."""
    draws = trace["posterior"]
    posterior = Posterior.from_draws(table, gaps.read_cells(table, draws), m)
    cells = set(map(gaps.gap_name, table.incomplete))
    parameters = {
        str(name): values.transpose("chain", "draw", ...).to_numpy()
        for name, values in draws.data_vars.items()
        if name not in cells
    }
    stats = trace["sample_stats"] if "sample_stats" in trace else {}  # noqa: SIM401 (ArviZ 0 has no get)
    statistics = {name: stats[name].to_numpy() for name in _STATISTICS if name in stats}
    statistics = {name: values for name, values in statistics.items() if values.ndim == 2}
    advice = f"{UNSETTLED} in {draws.sizes['draw']} draws a chain; see diagnostics(), and draw more"
    lagging = zip(table.incomplete, unsettled(posterior.trace, m), strict=True) if table.n_cells else ()
    notes = [Note(table.names[j], "unsettled", advice) for j, lags in lagging if lags]
    if divergent := int(np.sum(statistics.get("diverging", 0))):
        text = f"{divergent} of {statistics['diverging'].size} draws of NUTS diverged"
        notes.append(Note(None, "diverged", text))
    return replace(posterior, parameters=parameters, statistics=statistics, notes=tuple(notes))
