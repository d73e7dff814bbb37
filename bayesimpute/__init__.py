"""Bayesian multiple imputation for DataFrames. Start with `impute`."""

from importlib import import_module
from typing import Any

from bayesimpute.version import __version__ as __version__

# Each name is imported on first use: PyMC, scikit-learn and matplotlib take seconds to load.
_HOMES = {
    "impute": "api",
    "load": "api",
    "Imputations": "imputations",
    "Column": "table.column",
    "read": "files",
    "ChainedEquations": "models.chained",
    "NaiveBayes": "models.naive_bayes",
    "Mixture": "models.mixture",
    "SequentialRegression": "models.sequential",
    "BIIG": "models.biig",
    "WBIIG": "models.biig",
    "latent": "models.sequential.latent",
    "from_trace": "traces",
    "pool": "pooling",
    "rank_columns": "ordering",
    "missingness": "patterns",
    "little_test": "patterns",
    "tipping_point": "sensitivity",
    "ampute": "amputation",
    "compare": "comparison",
    "BayesImputer": "estimators",
    "CredalClassifier": "credal",
}
_SUBPACKAGES = ("classic", "comparison", "datasets", "evidence", "pooling", "scale", "specs")
__all__ = [*_HOMES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
