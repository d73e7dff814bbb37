"""The joint models: effective draws a second against PyMC, and times on two sizes of table.

python benchmarks/joint_models.py {ess,times} [--data FOLDER] [--only MODEL ...]

ess: one chain of each sampler on heart_disease.csv, from the same start. PyMC runs NUTS with the column-wise
Gibbs step, as nutpie and the JAX samplers refuse discrete latents. It is run at each of several limits on
NUTS's tree depth, and the best counts. Times are CPU seconds of the retained draws, so compiling and warm-up
are left out of both. See effective.py for the two measures.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from effective import rates, report, stretches

import bayesimpute as bi
from bayesimpute.models.sequential.chain import SequentialChain
from bayesimpute.models.sequential.regressions import Regressions
from bayesimpute.sampling.posterior import column_edges
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table

TUNE, DRAWS, DEPTHS = 300, 300, (3, 4, 5, 6)
MODELS = {
    "target": bi.NaiveBayes("heart_disease"),
    "naive_bayes": bi.NaiveBayes(),
    "three": bi.Mixture(3),
    "mixture": bi.Mixture(),
    "sequential": bi.SequentialRegression(),
}


def started(model, table):
    """A compiled chain after its warm-up, its graph, and its state as values of the graph's variables."""
    rng, graph = Run(1, 1).generator(), model.build(table.frame)
    if model.name == "sequential":
        chain = SequentialChain(Regressions(table, model._order(table)), model.priors, model.warmup, rng)
    else:
        coding = model.coding(table)
        chain = model.chain.started(coding, model.priors(coding), coding.known, rng)
    for _ in range(model.warmup):
        chain.sweep()
    point = chain.graph_point() if model.name == "sequential" else model.graph_point(chain)
    return chain, graph, {rv.name: np.array(point[rv.name], rv.dtype) for rv in graph.free_RVs}


def pymc_rates(table, graph, point):
    import pymc as pm

    from bayesimpute.sampling.pymc.column_step import ColumnGibbs
    from bayesimpute.sampling.pymc.gaps import gap_name, read_cells

    with graph:
        nuts, discrete = pm.NUTS(graph.continuous_value_vars), ColumnGibbs(graph.discrete_value_vars)
    found = {}
    for depth in DEPTHS:
        nuts.max_treedepth = nuts.early_max_treedepth = depth
        clock = []
        trace = pm.sample(
            DRAWS,
            tune=TUNE,
            chains=1,
            model=graph,
            step=[nuts, discrete],
            initvals=point,
            var_names=list(map(gap_name, table.incomplete)),
            random_seed=1,
            quiet=True,
            compute_convergence_checks=False,
            callback=lambda clock=clock, **_: clock.append(time.process_time()),
        )
        cells = read_cells(table, trace["posterior"])[0]
        found[f"PyMC, depth {depth}"] = [rates(cells, clock[-1] - clock[TUNE - 1], column_edges(table))]
    return found


def effective_draws(folder, names):
    table = Table.from_frame(pd.read_csv(folder / "heart_disease.csv"))
    for name in names:
        chain, graph, point = started(MODELS[name], table)
        ours = stretches(lambda chain=chain: chain.sweep() or chain.cells, 0, DRAWS, column_edges(table), 5)
        report(name, {"compiled": ours} | pymc_rates(table, graph, point))


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def times():
    penguins = bi.datasets.load("penguins")
    trial = bi.datasets.simulate_trial(5_000, 20, 1).data
    print("| model, table | fit | one new row | all rows as new | to_arviz |\n|---|---|---|---|---|")
    for name in ("naive_bayes", "mixture", "sequential"):
        warm = bi.impute(penguins, name, max_sweeps=10, progress=False)
        warm.impute_new(penguins[:5])
        warm.to_arviz()
        for data in (penguins, trial):
            result, fit = timed(bi.impute, data, name, seed=1, max_sweeps=300, progress=False)
            row = data.iloc[[data.isna().sum(axis=1).argmax()]]
            one = np.median([timed(result.impute_new, row)[1] for _ in range(9)])
            batch, arviz = timed(result.impute_new, data)[1], timed(result.to_arviz)[1]
            size = f"{len(data):,} x {data.shape[1]}"
            print(f"| {name}, {size} | {fit:.2f} | {one:.3f} | {batch:.2f} | {arviz:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["ess", "times"])
    parser.add_argument("--data", type=Path, default=os.environ.get("BAYESIMPUTE_DATA", "."))
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.what == "ess":
        effective_draws(arguments.data, arguments.only)
    else:
        times()
