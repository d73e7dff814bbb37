"""The NB-EM paper's protocol: four complete UCI tables, 15, 30 and 50% MCAR, 20 masks.

    python benchmarks/nb_em_protocol.py [--data FOLDER] [--masks N]

Seeds comes from the data folder. NB-EM never sees a row's own label: naive Bayes predicts it by five-fold
cross-fitting.
"""

import argparse
import itertools

import catalogue
import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict

import bayesimpute as bi
from bayesimpute.classic import EMImputer, NaiveBayesEMImputer
from bayesimpute.comparison import mad, rmsd


def imputers(classes, seed):
    return {
        "EM hard": EMImputer(classes, fill="hard", random_state=seed),
        "NB-EM hard": NaiveBayesEMImputer(2, fill="hard", random_state=seed),
        "NB-EM soft": NaiveBayesEMImputer(2, random_state=seed),
        "EM 2x soft": EMImputer(2 * classes, random_state=seed),
    }


def run(folder, masks):
    found = {}
    for name in catalogue.available(["iris", "wine", "seeds", "glass"], folder):
        table = catalogue.load(name, folder)
        x, y = table.iloc[:, :-1].to_numpy(float), pd.factorize(table.iloc[:, -1])[0]
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        for rate, seed in itertools.product([0.15, 0.3, 0.5], range(masks)):
            masked = bi.ampute(x, rate, seed=seed)
            hidden, folds = np.isnan(masked), KFold(5, shuffle=True, random_state=seed)
            labels = cross_val_predict(NaiveBayesEMImputer(1), masked, y, cv=folds)
            for method, imputer in imputers(y.max() + 1, seed).items():
                filled = imputer.fit_transform(masked, labels)[hidden]
                found[name, rate, seed, method] = (
                    rmsd(x[hidden], filled),
                    mad(x[hidden], filled),
                    imputer.n_iter_,
                )
    index = pd.MultiIndex.from_tuples(found, names=["table", "rate", "seed", "method"])
    return pd.DataFrame(list(found.values()), index, ["RMSD", "MAD", "steps"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    catalogue.add_data_option(parser)
    parser.add_argument("--masks", type=int, default=20)
    args = parser.parse_args()
    for metric, values in run(args.data, args.masks).items():
        wide = values.unstack("method", sort=False)
        wide["NB-EM hard - EM hard"] = wide["NB-EM hard"] - wide["EM hard"]
        groups = wide.groupby(["table", "rate"], sort=False)
        print(f"\n{metric}: mean and standard error")
        print(pd.concat([groups.mean(), groups.sem()], axis=1).round(3).to_string())
