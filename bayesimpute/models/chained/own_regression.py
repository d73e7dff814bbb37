"""A user's own PyMC regression for one column: ``bi.Column(method=function)``."""

import threading
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pymc.pytensorf import collect_default_updates
from pymc.pytensorf import compile as compile_graph
from pytensor.graph.replace import graph_replace
from pytensor.tensor.random.op import RandomVariable

from bayesimpute.models.chained.state import State
from bayesimpute.models.sequential.regressions import Regressions
from bayesimpute.sampling.pymc import gaps
from bayesimpute.sampling.pymc.column_step import by_column
from bayesimpute.sampling.pymc.own_units import in_own_units, level_numbers, observed_in_own_units
from bayesimpute.sampling.pymc.route import quietly
from bayesimpute.table import Table

Values = dict[str, np.ndarray]  # a point of PyMC's samplers
_REDRAWS = 1000


class Predictors(dict[Hashable, Any]):
    """What the function is given: a tensor for each other column, in the units that `bi.latent` gives.

    Attributes
    ----------
    matrix : tensor
        [row, term]: every predictor, with numbers standardised and levels as centred indicators.
    terms : list of str
        The names of the matrix's columns.
    """

    def __init__(self, table: Table, fields: list[int], coded: Any) -> None:
        super().__init__({table.names[k]: in_own_units(table, k, coded[i]) for i, k in enumerate(fields)})
        codings = Regressions(table, fields).terms
        blocks = [
            pt.as_tensor(codings[k].matrix)[coded[i].astype("int64")]
            if table.fields[k].levelled
            else coded[i][:, None]
            for i, k in enumerate(fields)
        ]
        self.terms = [label for k in fields for label in codings[k].labels]
        matrix = pt.concatenate(blocks, axis=1) if blocks else coded.T
        self.matrix = pt.specify_shape(matrix, (None, len(self.terms)))


class OwnRegression:
    """The graph of the observed rows. `coded` [predictor, row] is shared, so that a chain can change it."""

    def __init__(self, state: State, j: int) -> None:
        table = replace(state.table, values=state.table.values.copy())
        table.values[j], predictors = state.structure.responses(j), state.setup.predictors(j)
        self.j, self.field, self.seen = j, (field := table.fields[j]), ~np.isnan(table.values[j])
        coded = predictors_of(state, j)[:, self.seen]
        assert callable(field.spec.method)
        self.levels, self.lock = None, threading.Lock()
        if field.levels is not None:
            self.levels = level_numbers(field.levels, table.frame[field.name].dtype)
        self.coded = pytensor.shared(coded, shape=(len(predictors), None))
        self.observed = observed_in_own_units(table, j)
        with quietly(), pm.Model() as self.graph:
            distribution = field.spec.method(Predictors(table, predictors, self.coded))
            self._check_returned(distribution)
            self.distribution = change_dist_size(distribution, (self.coded.shape[1],))
            (self._given_values,) = self.graph.replace_rvs_by_values([self.distribution])
            self.start = self.graph.initial_point(0)
            value = self.distribution.type()
            self._density = self._compile([value], pm.logp(self._given_values, value))
            self._check_rows(coded)
            response = change_dist_size(distribution, (len(self.observed),))
            self.graph.register_rv(response, "response", observed=self.observed)
        self._streams = list(collect_default_updates([self._given_values]))
        self._draw = self._compile([], self._given_values)
        self._quantile, u = None, pt.vector()
        if self.levels is None:
            with suppress(NotImplementedError):
                self._quantile = self._compile([u], pm.icdf(self._given_values, u, warn_rvs=False))

    def with_gaps(self, state: State) -> pm.Model:
        """The graph, with the gaps added as latent variables."""
        table, j, coded = state.table, self.j, predictors_of(state, self.j)[:, state.gaps[self.j]]
        shared, dims = pytensor.shared(coded, shape=self.coded.type.shape), f"gap_{j}"
        latent = change_dist_size(graph_replace(self.distribution, {self.coded: shared}), (coded.shape[1],))
        censoring = None
        if isinstance(latent.owner.op, CensoredRV):  # no sampler lands on a limit: move the value behind it
            latent, *censoring = latent.owner.inputs
        elif latent.dtype.startswith("float") and self._has_point_masses():
            raise ValueError(
                f"The method of column {self.field.name!r} mixes point masses with a density, which PyMC "
                "cannot sample as a latent variable. Use it with bi.impute, which can."
            )
        elif self.levels is None and np.isfinite(self.field.bounds).any():
            with suppress(NotImplementedError):  # such draws are clipped when they are decoded
                latent = pm.Truncated.dist(
                    latent, *(b if np.isfinite(b) else None for b in self.field.bounds)
                )
        with self.graph:
            self.graph.add_coord(dims, gaps.labels(table, j, table.gap_rows[j]))
            latent = self.graph.register_rv(
                change_dist_size(latent, (coded.shape[1],)), "response_gaps", dims=(dims,)
            )
            if self.levels is not None and np.array_equal(self.levels, np.arange(len(self.levels))):
                by_column(latent, len(self.levels))
            values = pt.clip(latent, *censoring) if censoring else latent
            pm.Deterministic(gaps.gap_name(j), self._encode(values), dims=dims)
        return self.graph

    def _has_point_masses(self) -> bool:
        draws = np.concatenate([self._draw(**self.start) for _ in range(10)])
        return len(np.unique(draws)) < len(draws)

    def logpdf(self, point: Values, coded: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Of coded `values`, given the predictors `coded`."""
        own = self.field.numbers(values) if self.levels is None else self.levels[values.astype(np.intp)]
        self.coded.set_value(coded)
        return self._density(own.astype(self.distribution.dtype), **point)

    def draw(self, point: Values, coded: np.ndarray, uniforms: np.ndarray, alone: bool) -> np.ndarray:
        """A numeric column's coded draw for each row of `coded`, which follows from ``uniforms[2, row]``.

        If `alone`, it follows from the row's own two, at the cost of a call per row where the distribution
        has no quantile function.
        """
        values = np.full(coded.shape[1], np.nan)
        if self._quantile is not None:
            self.coded.set_value(coded)
            values = self._valid(self._quantile(uniforms[0], **point))
        left = np.flatnonzero(np.isnan(values))
        for rows in left[:, None] if alone or not len(left) else [left]:
            self.coded.set_value(coded[:, rows])
            values[rows] = self._draw_valid(point, len(rows), int(uniforms[1, rows[0]] * 2**53))
        return values

    def _valid(self, numbers: np.ndarray) -> np.ndarray:
        """Coded, with NaN for what the column cannot hold."""
        coded = self._encode(numbers)
        low, high = self.field.limits
        return np.where(np.isfinite(coded) & (low <= coded) & (coded <= high), coded, np.nan)

    def _draw_valid(self, point: Values, count: int, seed: int) -> np.ndarray:
        for k, stream in enumerate(self._streams):
            stream.set_value(np.random.default_rng([seed, k]), borrow=True)
        values = np.full(count, np.nan)
        for _ in range(_REDRAWS):
            values = np.where(np.isnan(values), self._valid(self._draw(**point)), values)
            if not np.isnan(values).any():
                return values
        raise ValueError(
            f"The method of column {self.field.name!r} keeps drawing values outside the column's bounds. "
            "Return a distribution that respects them, such as pm.Truncated.dist(...)."
        )

    def _encode(self, numbers: Any) -> Any:
        """Arrays or tensors alike; -1 for a number that is no level."""
        if self.levels is None:
            return (numbers - self.field.center) / self.field.scale
        matches = abs(numbers[:, None] - self.levels) < 1e-9
        return (matches * np.arange(1, len(self.levels) + 1)).sum(axis=1) - 1

    def _compile(self, inputs: list[Any], output: Any) -> Any:
        inputs = [*inputs, *self.graph.value_vars]
        return compile_graph(inputs, output, random_seed=0, mode="FAST_COMPILE", on_unused_input="ignore")

    def _check_returned(self, distribution: Any) -> None:
        operation = getattr(getattr(distribution, "owner", None), "op", None)
        unnamed = (
            isinstance(operation, RandomVariable | MeasurableOp) and distribution not in self.graph.basic_RVs
        )
        if not unnamed or distribution.ndim > 1 or not self.graph.free_RVs:
            raise ValueError(
                f"The method of column {self.field.name!r} must make its parameters and return the column's "
                "distribution unnamed, with one value per row: return pm.Normal.dist(mu, sigma), for example."
            )

        if distribution.dtype.startswith("int") and (self.observed != np.rint(self.observed)).any():
            raise ValueError(
                f"Column {self.field.name!r} has fractions, so its method needs a continuous law."
            )

    def _check_rows(self, coded: np.ndarray) -> None:
        """The function is used for other rows than it is fitted to, so a row's density must be its own."""
        rng = np.random.default_rng(0)
        point = {
            name: np.asarray(x + rng.uniform(-0.1, 0.1, x.shape)) if x.dtype.kind == "f" else x
            for name, x in self.start.items()
        }
        observed, some = self.observed.astype(self.distribution.dtype), np.arange(len(self.observed))[:0:-2]
        whole = self._density(observed, **point)
        problem = ValueError(
            f"The method of column {self.field.name!r} must describe each row by that row's predictors "
            "alone. Use fixed numbers in place of means over rows, and put per-row values in the table."
        )
        self.coded.set_value(coded[:, some])
        try:
            part = self._density(observed[some], **point)
        except (ValueError, IndexError, AssertionError) as error:
            raise problem from error
        self.coded.set_value(coded)
        if part.shape != some.shape or not np.allclose(part, whole[some], equal_nan=True):
            raise problem


def predictors_of(state: State, j: int) -> np.ndarray:
    """[predictor, row], coded. Imputed numbers are fed back within their reach, as for every equation."""
    fields = state.setup.predictors(j)
    coded = np.array([state.column(k) for k in fields]).reshape(len(fields), state.table.n_rows)
    for values, k in zip(coded, fields, strict=True):
        if not state.table.fields[k].levelled:
            values[state.gaps[k]] = np.clip(values[state.gaps[k]], *state.setup.features.codings[k].reach)
    return coded
