"""Coverage and accuracy of BIIG and WBIIG, by the validity and masking yardsticks.

python -m benchmarks.biig_validity [--reps N] [--data FOLDER]
"""

import argparse

import pandas as pd

import bayesimpute as bi
from benchmarks import catalogue
from benchmarks.yardsticks import masking, validity

IMPROVED = {"smoothing": "adaptive", "dependence": "tree", "fill": "mean"}
MODELS = {
    "biig": "biig",
    "wbiig": "wbiig",
    "target": bi.WBIIG("y"),
    "improved": bi.WBIIG(**IMPROVED),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    catalogue.add_data_option(parser)
    parser.add_argument("--reps", type=int, default=100)
    args = parser.parse_args()
    for name in ("biig", "wbiig", "improved"):
        scores = masking.run(args.data, masking.complete_tables(args.data), MODELS[name])
        print(name, scores.iloc[-1].round(3).to_dict(), "worst", scores.max().round(2).to_dict(), flush=True)
    found = {
        name: validity.run(validity.SCENARIOS, range(args.reps), model) for name, model in MODELS.items()
    }
    print(pd.concat(found, axis=1).round(2).to_string())
