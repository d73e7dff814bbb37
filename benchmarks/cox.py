"""Cox regression with missing covariates: a simulation, and the Mayo Clinic PBC trial beside mice.

    python benchmarks/cox.py [validity] [pbc] [--reps N] [--rscript PATH]

The simulation runs a plain `impute` and then `pool`, which redraws the tables that `analysis=` gives.
`pbc` needs R with mice and survival for the comparison.
"""

import argparse
import io
import subprocess
import time
import warnings

import catalogue
import numpy as np
import pandas as pd
from analysis import Scenario, covariates, validity

import bayesimpute as bi

RIGHT = "age + sex + log(bili) + albumin + chol + copper + protime"
FORMULA = f"Surv(time, status == 'dead') ~ {RIGHT}"
# White and Royston's (2009) advice: predict from the event and the cumulative hazard, not from the time.
MICE = f"""suppressMessages({{library(mice); library(survival)}})
d <- read.csv(file("stdin"), stringsAsFactors = TRUE, na.strings = "")
d$dead <- as.integer(d$status == "dead"); d$status <- NULL; d$hazard <- nelsonaalen(d, time, dead)
used <- make.predictorMatrix(d); used[, "time"] <- 0
took <- system.time(s <- summary(pool(with(mice(d, 20, predictorMatrix = used, seed = 1, printFlag = FALSE),
  coxph(Surv(time, dead) ~ {RIGHT})))))
write.csv(data.frame(estimate = s$estimate, se = s$std.error, seconds = sum(took[1:2])), row.names = FALSE)"""


def follow_up(d, log_hazard, rng, censoring=0.0):
    """Weibull times, of which about two fifths are censored."""
    event = (rng.exponential(size=len(d)) * np.exp(-log_hazard)) ** (1 / 1.5)
    end = np.minimum(2 * rng.exponential(size=len(d)) * np.exp(-censoring), 2)
    return d.assign(time=np.minimum(event, end), event=(event < end).astype(int))


def plain(rng):
    d = covariates(rng).assign(b=lambda d: rng.random(500) < 0.4 + 0.2 * (d.z > 0))
    return follow_up(d, d.x + 0.5 * d.z + 0.7 * d.b, rng)


def product(rng):
    d = covariates(rng)
    return follow_up(d, 0.7 * d.x + 0.5 * d.z + 0.7 * d.x * d.z, rng)


def dropout(rng):
    """Censoring depends on the incomplete covariate."""
    d = covariates(rng)
    return follow_up(d, d.x + 0.5 * d.z, rng, 0.7 * d.x)


SCENARIOS = {
    "cox": Scenario(plain, {"x": "time", "b": "event"}, "Surv(time, event) ~ x + z + b", "x", 1.0),
    "product": Scenario(product, {"x": "event"}, "Surv(time, event) ~ x * z", "x:z", 0.7),
    "dropout": Scenario(dropout, {"x": "time"}, "Surv(time, event) ~ x + z", "x", 1.0),
}


def pbc(rscript):
    data = catalogue.load("pbc")
    bi.impute(data, seed=0, max_sweeps=10, progress=False).pool(FORMULA)
    start = time.process_time()
    pooled = bi.impute(data, seed=1, progress=False).pool(FORMULA)
    print(f"impute, then pool with its redraw: {time.process_time() - start:.1f} s", *pooled.notes, sep="\n")
    found = {"bayesimpute": pooled.summary(), "complete cases": pooled.complete_cases(data)}
    if rscript:
        run = subprocess.run(
            [rscript, "-e", MICE], input=data.to_csv(index=False), capture_output=True, text=True, check=True
        )
        found["mice"] = pd.read_csv(io.StringIO(run.stdout)).set_axis(pooled.terms)
        print(f"mice: {found['mice'].seconds.iloc[0]:.1f} s")
    table = pd.concat({name: summary[["estimate", "se"]] for name, summary in found.items()}, axis=1)
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["validity", "pbc"])
    parser.add_argument("--reps", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--rscript")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "The chains did not settle")
    if "validity" in args.parts:
        validity({name: SCENARIOS[name] for name in args.only}, args.reps, args.first_seed)
    if "pbc" in args.parts:
        pbc(args.rscript)
