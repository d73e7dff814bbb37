"""Effective draws of the missing cells per CPU second, with compiling and warm-up left out.

    python benchmarks/pymc_routes.py step
    python benchmarks/pymc_routes.py agreement
    python benchmarks/pymc_routes.py chained [DATA_FOLDER]
    python benchmarks/pymc_routes.py times

`step` sets the column-wise step against PyMC's default on 300 discrete gaps. `chained` sets the compiled
chained models against PyMC on heart_disease.csv: the whole chain, with several limits on NUTS's tree depth,
then one linear equation alone, which nutpie can sample too if it is installed. `agreement` compares the two
samplers' cells, with trees. `times` gives the CPU seconds of the ways in and out of PyMC.
"""

import argparse
import json
import os
import time
from functools import partialmethod
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pymc as pm
from effective import rates, report, stretches

import bayesimpute as bi
from bayesimpute.models.chained.assembly import Assembly
from bayesimpute.models.chained.chain import Chain
from bayesimpute.models.chained.families.base import fresh_noise
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.state import State
from bayesimpute.sampling.posterior import column_edges
from bayesimpute.sampling.pymc.steps import Stepper
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

REPEATS, DEPTHS = 3, (3, 4, 6, 10)


def sampled(graph, name, draws, **options):
    """The rates of successive stretches of `pm.sample`."""
    clock = []
    trace = pm.sample(
        REPEATS * draws,
        tune=300,
        chains=1,
        model=graph,
        random_seed=0,
        quiet=True,
        nuts_sampler="pymc",
        compute_convergence_checks=False,
        callback=lambda **_: clock.append(time.process_time()),
        **options,
    )
    parts = trace.posterior[name].to_numpy().reshape(REPEATS, draws, -1)
    return list(map(rates, parts, np.diff(clock[299::draws])))


def column_step():
    rng = np.random.default_rng(0)
    z = rng.normal(size=1000)
    level = (np.outer(z, [0, 0.7, -0.7]) + rng.gumbel(size=(1000, 3))).argmax(axis=1)
    y = np.array([0, 1, -0.5])[level] + 0.5 * z + rng.normal(size=1000)
    codes = np.where(np.arange(1000) < 300, -1, level)
    with pm.Model() as graph:
        x = bi.latent(pd.DataFrame({"x": pd.Categorical.from_codes(codes, list("abc")), "z": z}))
        mean = pm.Normal("effect", shape=3)[x["x"]] + pm.Normal("slope") * x["z"]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)
        default = pm.CategoricalGibbsMetropolis([graph["gaps_0"]])
    found = {"column-wise": sampled(graph, "gaps_0", 300)}
    found["PyMC's default"] = sampled(graph, "gaps_0", 300, step=default)
    report("300 gaps with 3 levels in 1,000 rows; NUTS for the rest", found)


def whole_chain(table, trees, draws, depths=DEPTHS):
    setup = Setup.of(table, bi.ChainedEquations(trees=trees).priors)
    compiled, by_pymc = (Assembly(setup, Run(1, 0, sampler=sampler)) for sampler in ("auto", "pymc"))

    def rates_of(assembly, warmup):
        chain = Chain(assembly, Run(1, 0).generator())
        return stretches(lambda: chain.sweep() or chain.cells, warmup, draws, column_edges(table))

    found = {"compiled": rates_of(compiled, 50)}
    for depth in depths:
        with patch.object(Stepper, "walker", partialmethod(limited, Stepper.walker, depth)):
            found[f"PyMC, depth {depth}"] = rates_of(by_pymc, 5)
    report(
        f"The whole chain with {trees} trees: {table.n_cells} gaps in {len(table.incomplete)} columns", found
    )


def limited(stepper, walker, depth, rng):
    """`Stepper.walker`, with a limit on the depth of NUTS's trees."""
    for method in stepper._step.methods:
        if isinstance(method, pm.NUTS):
            method.max_treedepth = method.early_max_treedepth = depth
    return walker(stepper, rng)


def chained(folder):
    schema = json.loads((folder / "schema.json").read_text())["heart_disease.csv"]
    data = pd.read_csv(folder / "heart_disease.csv").astype(dict.fromkeys(schema["categorical"], "category"))
    for name, levels in schema["ordinal"].items():
        data[name] = pd.Categorical(data[name], levels, ordered=True)
    model, table = bi.ChainedEquations(trees=0), Table.from_frame(data)
    whole_chain(table, 0, 200)
    assembly = Assembly(Setup.of(table, model.priors), Run(1, 0))
    j, rng = table.index_of("max_heart_rate"), Run(1, 0).generator()
    state, step, graph = State.of(assembly.setup, rng), assembly.step(j), model.build(data)["max_heart_rate"]

    def one_equation():
        step.update(rng, state)
        step.fill(state, fresh_noise(rng, len(table.gap_rows[j])))
        return state.cells[table.span(j)]

    found = {"compiled": stretches(one_equation, 20, 1000), "NUTS": sampled(graph, f"gaps_{j}", 200)}
    if find_spec("nutpie"):
        found["nutpie"] = with_nutpie(graph, f"gaps_{j}")
    report("The equation of max_heart_rate alone", found)
    whole_chain(table, bi.ChainedEquations().trees, 60, DEPTHS[:1])  # each depth takes many minutes


def agreement():
    """The default model's graph under a plain `pm.sample`, against its kernel."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 2)), columns=["a", "b"])
    y = np.sin(2 * data.a) + 0.5 * data.b + 0.4 * rng.normal(size=120)
    data["y"] = y.mask(data.index < 20)
    model = bi.ChainedEquations(trees=10)
    graph, options = model.build(data)["y"], {"quiet": True, "compute_convergence_checks": False}
    trace = pm.sample(300, tune=300, chains=8, cores=1, model=graph, random_seed=0, **options)
    theirs = bi.from_trace({"y": trace}, data).posterior.cells
    ours = bi.impute(data, model, m=1000, chains=8, seed=0, progress=False).posterior.cells
    centre, sd = ours.mean(axis=(0, 1)), ours.std(axis=(0, 1))
    for name, statistic in [("means", lambda x: x), ("spreads", lambda x: np.abs(x - centre))]:
        # Errors come from the chains' own means: an ESS misses the trees' slow drift under the cells' noise.
        means = [statistic(cells).mean(axis=1) for cells in (ours, theirs)]
        difference = means[0].mean(axis=0) - means[1].mean(axis=0)
        t = difference / np.sqrt(sum(x.var(axis=0, ddof=1) / len(x) for x in means))
        print(f"{name} of 20 cells: t has root mean square {np.sqrt(np.mean(t**2)):.2f}", end=", ")
        print(f"and the largest difference is {abs(difference / sd).max():.2f} posterior SD")
    print(f"divergent draws: {int(trace.sample_stats['diverging'].sum())}")


def robust(x):
    mean = pm.Normal("intercept") + x.matrix @ pm.Normal("slopes", shape=len(x.terms))
    return pm.StudentT.dist(nu=4, mu=mean, sigma=pm.HalfNormal("sigma"))


def times(rows):
    """Of a table of four numbers, one with gaps. PyMC's own cache of compiled code counts as it stands."""
    rng, found = np.random.default_rng(0), {}
    data = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcy"))
    data["y"] = (data.y + data.a).mask(rng.random(rows) < 0.2)

    def clocked(name, function, *arguments, **options):
        start, result = time.process_time(), function(*arguments, **options)
        found[name] = round(time.process_time() - start, 2)
        return result

    graph = clocked("build", bi.SequentialRegression().build, data)
    trace = pm.sample(300, tune=300, chains=2, cores=1, model=graph, quiet=True, random_seed=0)
    result = clocked("from_trace", bi.from_trace, trace, data)
    clocked("pooling 20 traces", result.pool, lambda _: trace)
    clocked("method=function", bi.impute, data, columns={"y": bi.Column(method=robust)}, progress=False)
    for name in ("linear", "sequential", "mixture"):
        clocked(f"{name} by PyMC", bi.impute, data, name, sampler="pymc", progress=False)
    print(rows, "rows:", found, flush=True)


def with_nutpie(graph, name):
    """Its warm-up is charged by its share of the gradient evaluations, and left out."""
    import nutpie

    compiled, found = nutpie.compile_pymc_model(graph), []
    for seed in range(REPEATS):
        start = time.process_time()
        trace = nutpie.sample(compiled, draws=1000, tune=300, chains=1, seed=seed, progress_bar=False)
        kept, spent = (
            float(trace[group]["n_steps"].sum()) for group in ("sample_stats", "warmup_sample_stats")
        )
        found.append(rates(trace.posterior[name][0], (time.process_time() - start) * kept / (kept + spent)))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topic", choices=["step", "agreement", "chained", "times"])
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("BAYESIMPUTE_DATA"))
    arguments = parser.parse_args()
    if arguments.topic == "step":
        column_step()
    elif arguments.topic == "agreement":
        agreement()
    elif arguments.topic == "times":
        times(200)
        times(5000)
    else:
        chained(arguments.data)
