"""The entry points: `impute` and `load`."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

from bayesimpute.imputations import Imputations
from bayesimpute.models.base import Model, named_model
from bayesimpute.sampling.run import Run, recorded_seed
from bayesimpute.table import Column, Table


def impute(
    data: Any,
    model: str | Model = "auto",
    *,
    m: int = 20,
    seed: Any = None,
    columns: Mapping[Any, Column] | None = None,
    analysis: str | None = None,
    family: str | None = None,
    sampler: str = "auto",
    chains: int = 2,
    max_sweeps: int | None = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool = True,
) -> Imputations:
    """Draw m completed tables from the posterior of the missing cells.

    Parameters
    ----------
    data : DataFrame
        A pandas or polars table of numbers, categories, text labels and dates. It is not changed.
    model : str or model object
        "auto" (chained equations with trees), "linear", "mixture", "naive_bayes", "sequential", "biig",
        "wbiig", or an object such as ``bi.ChainedEquations(trees=200)``.
    m : int
        The number of completed tables, at most 1,000.
    seed : int or NumPy generator, optional
        Fixes the result, for any `n_jobs`. Without it a fresh one is drawn and kept in ``result.seed``.
    columns : dict, optional
        A `Column` for each column whose treatment you want to decide.
    analysis : str, optional
        The formula that you will fit, so that the tables are drawn compatible with it.
    family : str, optional
        The family of `analysis`, where its outcome does not decide it ("poisson", say).
    sampler : {"auto", "compiled", "pymc"}
        "pymc" samples the model's PyMC graph itself: the same posterior, far more slowly.
    chains : int
        The number of Markov chains, which is also the most cores that a run can use.
    max_sweeps : int, optional
        The cap on each chain's retained sweeps. Chains stop sooner once they have converged.
    n_jobs : int, optional
        The most threads to use. By default, one for each chain, unless the table is too small to gain.
    executor : optional
        Run the chains on this instead: a Dask `Client`, or anything else with `submit`.
    progress : bool
        Show a progress bar if the run takes more than a second.

    Returns
    -------
    Imputations
        A sequence of m tables, with `pool`, `point`, `cells` and the rest.
    """
    run = Run(
        m,
        recorded_seed(seed),
        sampler=sampler,
        analysis=analysis,
        family=family,
        chains=chains,
        max_sweeps=max_sweeps,
        n_jobs=n_jobs,
        progress=progress,
        executor=executor,
    )
    settings = named_model(model)
    table = Table.from_frame(data, columns)
    if analysis is not None:
        from bayesimpute.redrawing import compatible_setting

        table, _ = compatible_setting(analysis, family, table, run)
    result = Imputations.draw(table, settings, run)
    unasked = [name for name in table.carried if table.spec_of(name).role is None]
    if left := [f"{name!r} ({table.carried[name]})" for name in unasked if table.gaps_of(name).any()]:
        warnings.warn(
            f"Gaps are left in columns that cannot be modelled: {', '.join(left)}. Use "
            "bi.Column(role='carry') to accept this, or bi.Column(kind='nominal') for text that is labels.",
            stacklevel=2,
        )
    return result


def load(path: str | os.PathLike[str]) -> Imputations:
    """Open a result that `Imputations.save` wrote. Loading never runs code from the file."""
    from bayesimpute import storage

    return Imputations(*storage.load(path))
