"""Compare bayesimpute with the peers that are installed, and draw the figures of docs/performance.md."""

import argparse
import os
import warnings
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import catalogue
from benchmarks.peers import accuracy, growth
from benchmarks.peers.methods import METHODS, Imputers
from benchmarks.peers.results import Results

PARTS = ("accuracy", "cells", "coverage", "speed", "growth", "figures")
ROOT = Path(__file__).resolve().parents[2]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all if none is named")
    catalogue.add_data_option(parser)
    add("--rscript", nargs="+", default=["Rscript"], help="each R peer runs in the first that has it")
    add("--methods", nargs="+", choices=METHODS, metavar="NAME", help=f"any of {', '.join(METHODS)}")
    add("--only", nargs="+", metavar="NAME", help=f"tables, scenarios or cases ({', '.join(growth.CASES)})")
    add("--results", type=Path, default=ROOT / "build" / "peers", help="the folder for the CSV files")
    add("--figures", type=Path, default=ROOT / "docs" / "figures", help="the folder for the PNG files")
    add("--resume", action="store_true", help="measure only what the results do not have yet")
    add("--report", action="store_true", help="print the stored results and measure nothing")
    add("--aim", type=float, default=2.0, help="CPU seconds in which a peer draws what copies it can")
    add = parser.add_argument_group("accuracy").add_argument
    add("--settings", nargs="+", choices=accuracy.SETTINGS, default=list(accuracy.SETTINGS), help="masks")
    add("--limit", type=float, default=25.0, help="CPU seconds on a table at which an R peer is left out")
    add = parser.add_argument_group("coverage").add_argument
    add("--reps", type=int, default=200, help="repetitions")
    add("--peer-reps", type=int, default=100, help="how many of them a peer runs")
    add = parser.add_argument_group("growth").add_argument
    add("--rows", nargs="+", type=int, default=[10_000, 100_000, 1_000_000], help="of the growing table")
    add("--columns", type=int, default=30, help="of the growing table")
    add("--wide", nargs=2, type=int, default=[2000, 500], metavar=("ROWS", "COLUMNS"), help="the wide table")
    add("--factor", nargs=2, type=int, default=[5000, 200], metavar=("ROWS", "LEVELS"), help="in 10 columns")
    add("--core-rows", type=int, default=20_000, help="rows for one core against two")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {', '.join(sorted(unknown))}: choose from {', '.join(PARTS)}")
    options.choice = (options.data, options.only)
    return options


def main() -> None:
    options = arguments()
    # Idle threads of a numerical library would count as CPU time. This reaches R and later imports too.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    threadpool_limits(1)
    warnings.filterwarnings("ignore", module="sklearn|statsmodels|miceforest|pymc")
    imputers = Imputers(options.rscript, options.methods)
    for part in options.parts or PARTS:
        module = import_module(f"benchmarks.peers.{part}")
        if part == "figures":
            module.draw(options.results, options.figures)
            continue
        results = Results(options.results, part, options.resume)
        if not options.report:
            module.run(options, imputers, results)
        shown = results.frame
        if options.only:
            shown = shown[shown.filter(["table", "scenario", "case"]).isin(options.only).any(axis=1)]
        if len(shown):
            module.report(shown)


if __name__ == "__main__":
    main()
