"""A posterior as ArviZ groups."""

from typing import Any

import numpy as np
import xarray as xr

from bayesimpute.sampling.posterior import Labelled, Posterior
from bayesimpute.table import Table


def as_arrays(group: xr.Dataset | None) -> Labelled:
    """A group's variables and coordinates."""
    parts: Any = ({}, {}) if group is None else (group.data_vars, group.coords)
    return tuple({str(name): (one.dims, one.to_numpy()) for name, one in part.items()} for part in parts)


def to_arviz(table: Table, posterior: Posterior, labelled: dict[str, Labelled]) -> Any:
    """A model's own groups, with the cells (numbers in the data's units, levels as codes) and statistics."""
    import arviz as az

    groups = {name: xr.Dataset(*parts) for name, parts in labelled.items() if parts[0]}
    chains, draws, _ = posterior.cells.shape
    sample = {"chain": np.arange(chains), "draw": np.arange(draws)}
    values, labels = np.array(posterior.cells, dtype=float), []
    for j in table.incomplete:
        field, span = table.fields[j], table.span(j)
        if not field.levelled:
            values[..., span] = field.numbers(values[..., span])
        labels += [f"{field.name}[{row}]" for row in table.gap_rows[j]]

    def add(name: str, variables: dict[str, Any], **coords: Any) -> None:
        added = xr.Dataset(variables, sample | coords)
        groups[name] = groups[name].merge(added) if name in groups else added

    if labels:
        add("posterior", {"cells": (("chain", "draw", "cell"), values)}, cell=labels)
    if posterior.statistics:
        add("sample_stats", {name: (("chain", "draw"), own) for name, own in posterior.statistics.items()})
    tree = xr.DataTree.from_dict(groups)
    return az.InferenceData.from_datatree(tree) if az.__version__.startswith("0.") else tree
