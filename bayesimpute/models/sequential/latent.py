"""Gaps as latent variables of a user's own PyMC model."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import extract_obs_data
from pytensor.graph.basic import Variable

from bayesimpute.models.sequential.graph import add_regressions
from bayesimpute.models.sequential.regressions import PriorScales, Regressions
from bayesimpute.ordering import visit_order
from bayesimpute.sampling.pymc.own_units import in_own_units, level_numbers, observed_in_own_units
from bayesimpute.table import Column, Table

_GUARD = "_bayesimpute_latent"


def latent(data: Any, columns: Mapping[Any, Column] | None = None) -> dict[Hashable, Any]:
    """Make a table's gaps latent variables of the model in context, and return its completed columns.

    Imputation and analysis are then one posterior. Each incomplete column is regressed on the complete
    columns and on the incomplete ones before it, as in `SequentialRegression`.

    Parameters
    ----------
    data : DataFrame
        The predictors of your analysis. Leave the outcome out: your likelihood is its model.
    columns : dict, optional
        A `Column` for each column whose kind, missing codes or bounds you want to declare.

    Returns
    -------
    dict
        A tensor with a value per row for each column that can be modelled. Numbers are in the data's
        units (gaps in counts are not rounded), and dates in days, or the finest unit in use, since the
        earliest. A categorical column gives its ``cat.codes``; text and booleans give each label's
        position in sorted order.

    Examples
    --------
    >>> with pm.Model():
    ...     x = bi.latent(table[["age", "bmi"]])
    ...     b = pm.Normal("b", 0, 10, shape=3)
    ...     pm.Normal("y", b[0] + b[1] * x["age"] + b[2] * x["bmi"], 1, observed=table.y)
    ...     trace = pm.sample()
    """
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ValueError("bi.latent adds variables to a model. Call it inside `with pm.Model():`.")
    if hasattr(model, _GUARD):
        raise ValueError("This model already has a latent table. Pass all the columns in one call.")
    table = Table.from_frame(data, columns)
    for name, spec in table.columns.items():
        if extra := spec.given().keys() - {"kind", "missing", "bounds", "role"}:
            raise ValueError(f"bi.latent does not support {min(extra)} (column {name!r}). State it in PyMC.")
    order = sorted(visit_order(table), key=lambda j: j in table.incomplete)
    regressions = Regressions(table, order, given=len(order) - len(table.incomplete))
    active = pytensor.shared(np.ones(len(regressions.edges)), shape=(len(regressions.edges),))
    completed = add_regressions(regressions, PriorScales(), active)
    setattr(model, _GUARD, True)
    model.register_rv = _guarded(model.register_rv, regressions, active)
    complete = order[: regressions.given]
    tensors = {table.names[j]: pt.as_tensor(observed_in_own_units(table, j)) for j in complete}
    tensors |= {table.names[j]: in_own_units(table, j, completed[j]) for j in table.incomplete}
    for position, value in table.constants.items():
        name = table.frame.columns[position]
        tensors[name] = pt.as_tensor(level_numbers(value, table.frame[name].dtype).repeat(table.n_rows))
    return _Columns({name: tensors[name] for name in table.frame.columns if name in tensors}, table.carried)


class _Columns(dict[Hashable, Any]):
    """A dict that can say why a column is not in it."""

    def __init__(self, tensors: dict[Hashable, Any], carried: dict[Hashable, str]) -> None:
        super().__init__(tensors)
        self.carried = carried

    def __missing__(self, name: Hashable) -> Any:
        if name in self.carried:
            raise KeyError(f"{name!r} is not modelled ({self.carried[name]}). Declare its kind in `columns`.")
        raise KeyError(name)


def _guarded(register: Callable[..., Any], regressions: Regressions, active: Any) -> Callable[..., Any]:
    """Cut a column out of the gaps' model once the user's model observes it too.

    An outcome that is in both would count twice, and bias the analysis with no sign of trouble.
    """

    def register_rv(rv_var: Any, name: str, **options: Any) -> Any:
        variable = register(rv_var, name, **options)
        if options.get("observed") is not None:
            for j in _copies(regressions.table, options["observed"]):
                cut = (regressions.edges == j).any(axis=1)
                if active.get_value()[cut].any():
                    active.set_value(np.where(cut, 0.0, active.get_value()))
                    warnings.warn(
                        f"{name!r} observes column {regressions.table.names[j]!r}, which bi.latent was given "
                        "too. So that it does not count twice, it is now cut out of the model of the gaps. "
                        "Give bi.latent the predictors only.",
                        stacklevel=3,
                    )
        return variable

    return register_rv


def _copies(table: Table, observed: Any) -> list[int]:
    """The fields of which `observed` is a copy or a one-to-one recoding, with or without the gaps."""
    if isinstance(observed, Variable):
        observed = extract_obs_data(observed)
    values = pd.Series(np.ma.filled(np.ma.asarray(observed).astype(float), np.nan).ravel()).dropna()
    found = []
    for j, coded in enumerate(table.values):
        known = pd.Series(coded).dropna()
        if len(known) != len(values):
            continue
        if table.fields[j].levelled:
            same = np.array_equal(known.factorize()[0], values.factorize()[0])
        else:
            same = any(np.array_equal(known.rank(), (sign * values).rank()) for sign in (1, -1))
        if same:
            found.append(j)
    return found
