"""What each heuristic, clip and block update of the default model is worth: it is switched off singly.

    python -m benchmarks.ablation [--data FOLDER] [--jobs N] [SWITCH ...]

Each line scores short runs of five yardsticks, on the same seeds. The lines "nothing" and "nothing, other
seeds" show the noise. A switch that guards against something rare is also scored on its case in `stress.py`.
It takes about two CPU minutes a line.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import bayesimpute as bi
from bayesimpute.models.chained.pilot import choices
from benchmarks import catalogue, stress
from benchmarks.yardsticks import designs, masking, real_tables, studies, validity

PLAIN_DESIGNS = ["trial", "confounded", "weak", "items", "ceiling", "site_codes"]


class Switch(NamedTuple):
    patches: dict[str, Any]  # by their paths under bayesimpute.models.chained
    cases: tuple[Callable[[], float], ...] = ()
    seeds: int = 0  # added to every seed


def always(value: Any) -> Callable[..., Any]:
    return lambda *_: value


def straight(values: np.ndarray, *_: Any) -> np.ndarray:
    ends = np.array([values.min(), values.min() + (np.ptp(values) or 1)])
    return np.array([ends, (ends - values.mean()) / (values.std() or 1)])


def with_normal_noise(*arguments: Any, shaped: Callable[..., Any] = choices._shaped) -> Any:
    return shaped(*arguments)._replace(flexible_noise=np.array(False))


SWITCHES = {
    "nothing": Switch({}, stress.CASES),
    "nothing, other seeds": Switch({}, stress.CASES, seeds=1000),
    "unshrunk main effects": Switch({"pilot.choices.ROWS_A_TERM": np.inf}),
    "unshrunk clear terms": Switch(
        {"pilot.screening.clear_terms": always(False)}, (stress.interaction_bias,)
    ),
    "calibration": Switch({"calibration.CalibratedEquation._refine": always(None)}),
    "allowance for drawn coefficients": Switch({"calibration.MOST_ALLOWED": 0.0}),
    "found interactions": Switch({"interactions.SCORE": np.inf}, (stress.interaction_bias,)),
    "effects of codes": Switch({"features.MOST_CODES": 0}),
    "scales as ordinal": Switch({"pilot.choices.SCALE_POINTS": 0}),
    "contradicting values": Switch({"pilot.rough_fill.CONTRADICTION": (np.inf, 0)}, (stress.near_identity,)),
    "restart of tied gaps": Switch({"steps.ties.Ties.cover": always(None)}, (stress.near_identity,)),
    "joint draws of terms": Switch({"chain.THOROUGH_EVERY": 1}),
    "block updates": Switch({"steps.blocks.Blocks.search": always(None)}),
    "few values as ordinal": Switch({"pilot.choices.MOST_VALUES": 0}),
    "point masses": Switch({"pilot.shapes.point_masses": always(np.empty(0))}),
    "transformation": Switch({"pilot.shapes.learn_transformation": straight}),
    "normal scores": Switch({"features.normal_scores": always(None)}),
    "random intercepts": Switch({"features.MOST_DUMMIES": 1000}, (stress.many_levels_error,)),
    "screening": Switch({"pilot.choices.MOST_TERMS": 2000}, (stress.wide_seconds,)),
    "products": Switch({"pilot.screening.best_products": always(np.empty((0, 2), int))}),
    "products with a square": Switch({"pilot.screening.MOST_BENT": 0}, (stress.interaction_bias,)),
    "similar rows": Switch({"pilot.screening.explains": always(False)}),
    "duplicate records": Switch({"pilot.screening.duplicates_recur": always(False)}),
    "flexible noise": Switch({"pilot.choices._shaped": with_normal_noise}),
    "the test for flexible noise": Switch(
        {"pilot.screening.irregular": always(True)}, (stress.plain_seconds,)
    ),
    "variance trees": Switch({"families.normal.VARIANCE_TREES": (0, 1)}),
    "sparse levels": Switch({"setup.sparse_levels": always([])}, (stress.silent_site,)),
    "cluster-level columns": Switch({"clusters.is_cluster_level": always(False)}, (stress.split_clusters,)),
    "clip of stray values": Switch(
        {"families.normal.STRAY": np.inf, "pilot.choices.usual_range": always((-np.inf, np.inf))},
        (stress.typing_error,),
    ),
    "clip of products": Switch(
        dict.fromkeys(["design.PRODUCT_LIMIT", "pilot.screening.PRODUCT_LIMIT"], np.float32(np.inf)),
        (stress.interaction_bias,),
    ),
    "clip of draws": Switch({"families.normal.REACH": 1e6}),
    "clip of fed-back values": Switch({"features.MARGIN": 1e6}, (stress.near_identity,)),
    "resting of settled columns": Switch({"chain.Chain.rest": lambda c, *_: c.blocks.search(c.rng, c.state)}),
}


def measure(name: str, folder: Path | None) -> dict[str, Any]:
    switch, impute = SWITCHES[name], bi.impute

    def reseeded(*arguments: Any, seed: int, **options: Any) -> bi.Imputations | None:
        if options["m"] == 2:  # a yardstick's run that only compiles
            return None
        return impute(*arguments, seed=seed + switch.seeds, n_jobs=1, **options)

    with ExitStack() as patched, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        patched.enter_context(mock.patch.object(bi, "impute", reseeded))
        for path, value in switch.patches.items():
            patched.enter_context(mock.patch(f"bayesimpute.models.chained.{path}", value))
        start = time.process_time()
        accuracy = masking.run(folder, masking.complete_tables(folder)).loc["geometric mean"]
        scenarios = validity.run(validity.SCENARIOS, range(30))
        random = studies.summarise(studies.run(range(80))).loc["all"]
        shifts = designs.run(designs.chosen(PLAIN_DESIGNS), range(20))["shift"]
        tables = real_tables.summarise(real_tables.run(real_tables.TABLES[::2]))
        seconds = time.process_time() - start
        cases = {case.__name__: round(case(), 2) for case in switch.cases}
    found = {
        "point": accuracy["point"],
        "spread": accuracy["spread"],
        "bias %": scenarios["bias %"].abs().mean(),
        "coverage": scenarios["coverage"].mean(),
        "kept %": random["kept %"],
        "shift": shifts.abs().mean(),
        "impossible": tables["with impossible fills"],
        "unsettled": tables["unsettled"],
        "CPU s": seconds,
    }
    print(name, {key: round(float(value), 3) for key, value in found.items()}, cases, flush=True)
    return found | {"stress": cases or ""}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("switches", nargs="*", metavar="SWITCH")
    parser.add_argument("--jobs", type=int, default=1)
    catalogue.add_data_option(parser)
    args = parser.parse_args()
    names = args.switches or list(SWITCHES)
    masking.peer_scores(args.data, masking.complete_tables(args.data))  # once, not in each process
    with ProcessPoolExecutor(args.jobs) as pool:
        rows = pool.map(partial(measure, folder=args.data), names)
        print(pd.DataFrame(rows, index=names).round(3).to_string())
