"""A PyMC step that updates a whole discrete column at once.

Given the parameters, rows are usually independent. Setting every cell of a column to level k then gives, in
one evaluation of the graph, each cell's log-weight for k. The step learns from the graph itself which terms
of the log-density belong to which cell, and holds every draw against the joint density, so it stays exact
whatever a user has added. Where rows turn out to be coupled, it visits the cells one by one.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph.traversal import ancestors

Terms = Callable[[np.ndarray], np.ndarray]  # a column's codes -> the terms of the log-density
_NO_CELL = -1
_ROUNDING = 1e-7  # in a log-density


def by_column(variable: Any, n_levels: int) -> Any:
    """Have `pm.sample` give a vector of codes 0, 1, ..., ``n_levels - 1`` to `ColumnGibbs`."""
    variable.tag.n_levels = int(n_levels)
    return variable


class GraphStep(BlockedStep):
    """A step that evaluates the graph. It starts every chain afresh, so that `cores` changes no draw."""

    _state_class = StepMethodState

    def __init__(
        self,
        vars: Any,
        *,
        model: Any = None,
        rng: Any = None,
        initial_point: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(vars, model)
        self.prepare(model, compile_kwargs)
        self.set_rng(rng)

    @abstractmethod
    def prepare(self, model: Any, options: dict[str, Any] | None) -> None:
        """Compile what the step needs of the graph."""

    def compile(self, model: Any, output: Any, options: dict[str, Any] | None) -> Any:
        """A function of the model's values, in the order of `inputs`."""
        self.inputs = [value.name for value in model.value_vars]
        settings = {"on_unused_input": "ignore", "point_fn": False} | (options or {})
        return model.compile_fn(output, inputs=model.value_vars, **settings)

    def reset(self) -> None:
        """Forget what an earlier chain left behind."""

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:  # PyMC 6
        self.set_rng(rng)

    def set_rng(self, rng: Any) -> None:  # PyMC 5
        self.rng = get_random_generator(rng, copy=False)
        self.reset()


class ColumnGibbs(GraphStep):
    """Gibbs sampling of the variables marked by `by_column`. `pm.sample` assigns it by itself.

    Its statistic ``coupled_columns`` counts the variables that it has to update cell by cell.
    """

    name = "column_gibbs"
    stats_dtypes_shapes: dict[str, Any] = {"coupled_columns": (int, [])}

    def prepare(self, model: Any, options: dict[str, Any] | None) -> None:
        self.levels = {value.name: model.values_to_rvs[value].tag.n_levels for value in self.vars}
        touched = [term for term in model.logp(sum=False) if set(self.vars) & set(ancestors([term]))]
        self.terms = self.compile(model, pt.concatenate([term.ravel() for term in touched]), options)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "n_levels") else Competence.INCOMPATIBLE

    def reset(self) -> None:
        self.columns = {name: _Column(n_levels) for name, n_levels in self.levels.items()}

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[dict[str, int]]]:
        point = dict(point)
        for name, column in self.columns.items():
            point[name] = column.update(self._terms_of(name, point), point[name], self.rng)
        return point, [{"coupled_columns": sum(column.coupled for column in self.columns.values())}]

    def _terms_of(self, name: str, point: dict[str, np.ndarray]) -> Terms:
        return lambda codes: np.array(self.terms(*(codes if n == name else point[n] for n in self.inputs)))


class _Column:
    """What is known so far of one variable: the cell that each term depends on."""

    def __init__(self, n_levels: int) -> None:
        self.n_levels = n_levels
        self.owners = np.empty(0, int)
        self.coupled = False

    def update(self, terms: Terms, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not len(self.owners):
            self._learn(terms, codes)
        if self.coupled:
            return self._cell_by_cell(terms, codes, rng)
        weights = np.array([self._by_cell(terms, np.full_like(codes, k)) for k in range(self.n_levels)])
        drawn = np.argmax(weights + rng.gumbel(size=weights.shape), axis=0).astype(codes.dtype)
        cells = np.arange(len(codes))
        # The Metropolis-Hastings log-ratio of this independence proposal: zero if it is the conditional.
        with np.errstate(invalid="ignore"):
            gain = (terms(drawn) - terms(codes)).sum()
            excess = gain - (weights[drawn, cells] - weights[codes, cells]).sum()
        if abs(excess) <= _ROUNDING + 1e-12 * abs(gain):
            return drawn
        # A dependence was hidden when the terms were assigned, by a coefficient of zero for instance.
        known = self.owners
        self._learn(terms, codes)
        self.coupled |= np.array_equal(known, self.owners)
        return drawn if -rng.exponential() < excess else codes

    def _by_cell(self, terms: Terms, codes: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.owners + 1, terms(codes), len(codes) + 1)[1:]
        return np.where(np.isnan(sums), -np.inf, sums)

    def _learn(self, terms: Terms, codes: np.ndarray) -> None:
        """Spell out each term's cell in binary: move the cells that have a bit, then those that lack it."""
        start, cells = terms(codes), np.arange(len(codes))

        def moved_by(chosen: np.ndarray) -> np.ndarray:
            tried = (np.where(chosen, k, codes).astype(codes.dtype) for k in range(self.n_levels))
            same = [np.isclose(terms(t), start, rtol=1e-13, atol=1e-11, equal_nan=True) for t in tried]
            return ~np.all(same, axis=0)

        owners, moved = np.zeros(len(start), int), np.zeros(len(start), bool)
        for bit in 1 << np.arange(len(codes).bit_length()):
            ones, zeros = moved_by(cells & bit > 0), moved_by(cells & bit == 0)
            self.coupled |= bool((ones & zeros).any())
            owners += bit * ones
            moved |= ones | zeros
        known = self.owners if len(self.owners) else np.full(len(start), _NO_CELL)
        self.coupled |= bool((moved & (known != _NO_CELL) & (known != owners)).any())
        self.coupled |= bool(owners.max() >= len(codes))
        self.owners = np.where(moved, owners, known)

    def _cell_by_cell(self, terms: Terms, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each cell chooses between its level and another, in proportion to the joint density."""
        codes, current = codes.copy(), terms(codes).sum()
        shifts = rng.integers(1, max(self.n_levels, 2), len(codes))
        for cell, (shift, noise) in enumerate(zip(shifts, rng.logistic(size=len(codes)), strict=True)):
            before = codes[cell]
            codes[cell] = (before + shift) % self.n_levels
            proposed = terms(codes).sum()
            if proposed > current + noise:
                current = proposed
            else:
                codes[cell] = before
        return codes


# Among equally competent steps PyMC takes the first. Unmarked variables are never claimed.
STEP_METHODS.insert(0, ColumnGibbs)
