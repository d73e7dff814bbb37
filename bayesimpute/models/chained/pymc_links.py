"""Chained equations in PyMC: each equation's graph, and links whose parameters PyMC samples."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.random import Generator

from bayesimpute.models.chained.chain import Link, RegressionLink, State
from bayesimpute.models.chained.equations import Equation, Levels
from bayesimpute.models.chained.graphs.likelihoods import Choice, Number, unwarp
from bayesimpute.models.chained.graphs.own_regression import OwnRegression
from bayesimpute.models.chained.graphs.surfaces import Labels, Surfaces, Values
from bayesimpute.models.chained.labels import term_labels
from bayesimpute.models.chained.plan import Plan
from bayesimpute.models.chained.regressions import Multinomial
from bayesimpute.sampling.pymc import gaps
from bayesimpute.sampling.pymc.column_step import by_column
from bayesimpute.sampling.pymc.route import quietly, tuning_steps
from bayesimpute.sampling.pymc.steps import Stepper, Walker
from bayesimpute.sampling.run import Run
from bayesimpute.table import Table
from bayesimpute.table.notes import Note

_TUNING_STEPS = 300
_COMPILING = threading.RLock()  # PyTensor's settings and caches are global


def build(plan: Plan) -> dict[Hashable, pm.Model]:
    """A graph for each incomplete column. The other columns' gaps hold the chains' rough first fill."""
    for field in plan.table.fields:
        if field.spec.delta is not None or field.spec.method == "pmm":
            raise ValueError(
                f"delta and pmm act on the draws of {field.name!r}, so no graph holds them. Remove them."
            )
    table, state, graphs = plan.table, rough_state(plan), {}
    for j in (int(j) for j in plan.order if j in table.incomplete and j not in plan.structure.derived):
        if callable(table.fields[j].spec.method):
            own = _own_regression(state, j)
            own.add_gaps(table, j, _predictors(state, j)[:, table.gap_rows[j]])
            graphs[table.names[j]] = own.graph
        else:
            equation = EquationGraph(state, plan.equation(j))
            equation.add_gaps(state)
            graphs[table.names[j]] = equation.graph
    return graphs


class PyMCLinks:
    """Makes the links that PyMC samples. Each field's graph is compiled once, for all chains and sweeps."""

    def __init__(self, run: Run) -> None:
        if run.executor is not None:
            raise ValueError("Links that PyMC samples cannot be sent to an `executor`. Use n_jobs instead.")
        self.tune = tuning_steps(_TUNING_STEPS, run.max_sweeps or _TUNING_STEPS)
        self.steps = run.chains * (self.tune + (run.max_sweeps or _TUNING_STEPS))
        self._made: dict[tuple[str, int], Any] = {}
        self._walkers: list[tuple[Hashable, Walker]] = []

    def __call__(self, plan: Plan, j: int) -> Link:
        """The user's own regression if field j has one, else its usual equation."""
        if callable(plan.table.fields[j].spec.method):
            return OwnLink(j, self.once("own", j, lambda: _own_regression(rough_state(plan), j)), self)
        return GraphLink(plan, j, self)

    def once(self, what: str, j: int, make: Callable[[], Any]) -> Any:
        if (what, j) not in self._made:
            with _COMPILING:
                if (what, j) not in self._made:
                    self._made[what, j] = make()
        return self._made[what, j]

    def start(self, graph: pm.Model, table: Table, j: int, rng: Generator) -> Walker:
        walker = self.once("stepper", j, lambda: Stepper(graph, self.tune, self.steps)).walker(rng)
        self._walkers.append((table.names[j], walker))
        return walker

    def notes(self) -> list[Note]:
        """Which columns' regressions gave NUTS trouble."""
        divergent: Counter[Hashable] = Counter()
        for name, walker in self._walkers:
            divergent[name] += walker.divergences
        return sorted(
            Note(name, "diverged", f"{count} steps of NUTS diverged")
            for name, count in divergent.items()
            if count
        )


def rough_state(plan: Plan) -> State:
    table = plan.table
    features, draws = plan.rough_fill(table.values, plan.normals(np.random.default_rng(0), table.n_rows))
    for j in (j for j in table.incomplete if j not in plan.structure.derived):
        plan.recipe(j)
    if (clusters := plan.clusters()) is not None:
        clusters.average(features)
    return State(
        plan, table, features, plan.borrowed(table.incomplete), np.concatenate([np.empty(0), *draws])
    )


class EquationGraph:
    """The graph of an `Equation` and its observed rows."""

    def __init__(self, state: State, equation: Equation) -> None:
        plan, j = state.plan, equation.j
        self.equation, self.lock = equation, threading.Lock()
        self.designs: list[tuple[Any, np.ndarray]] = []  # each shared design, and its rows
        field, recipe, labels = plan.table.fields[j], equation.recipe, Labels(*term_labels(plan, equation))
        seen = np.flatnonzero(~np.isnan(plan.responses(j)))
        sample = equation.sample(state, seen, plan.responses(j)[seen])
        with pm.Model() as self.graph:
            if choice := equation.choice:
                levels = _outcomes(plan.table, j, equation)
                several = isinstance(choice, Multinomial)
                sizes = [len(surface.forest.leaves) for surface in surfaces_of(choice)]
                surfaces = Surfaces("choice", choice.prior, sizes, labels, levels if several else ())
                self.choice = Choice(surfaces, levels)
                name = gaps.observed_name(j) if field.levelled else "observed_choice"
                self.choice.variable(name, self._design(state, sample.rows), observed=sample.codes)
            if number := equation.number:
                surfaces = Surfaces("number", number.prior, [len(number.surface.forest.leaves)], labels)
                self.number = Number(surfaces, number.noise, equation.limits)
                self.plain = not equation.choice and np.array_equal(*recipe.warp)
                name = gaps.observed_name(j) if self.plain else "observed_warped"
                self.number.variable(
                    name, self._design(state, sample.numeric_rows), observed=sample.warped.astype(float)
                )

    def add_gaps(self, state: State) -> None:
        """Add the column's gaps as latent variables."""
        table, j, equation, recipe = state.table, self.equation.j, self.equation, self.equation.recipe
        rows, name, dims = table.gap_rows[j], gaps.gap_name(j), f"gap_{j}"
        design = self._design(state, rows)
        with self.graph:
            self.graph.add_coord(dims, gaps.labels(table, j, rows))
            if equation.choice:
                codes = self.choice.variable(
                    name if table.fields[j].levelled else "gaps_choice", design, dims=dims
                )
                by_column(codes, len(recipe.counts))
            if equation.number and self.plain:
                self.number.variable(name, design, dims=dims)
            elif equation.number:
                values = unwarp(recipe.warp, self.number.variable("gaps_warped", design, dims=dims))
                for k, mass in enumerate(equation.masses(state, rows).T if equation.choice else (), 1):
                    values = pt.switch(pt.eq(codes, k), mass, values)
                pm.Deterministic(name, values, dims=dims)
            elif len(recipe.support):
                pm.Deterministic(name, pt.as_tensor(recipe.support)[codes], dims=dims)

    def reader(self) -> Callable[[Values], Values]:
        """A function from a point of PyMC's samplers to the values that `write` takes."""
        graph = self.graph
        variables = [variable for variable in graph.unobserved_RVs if not variable.name.startswith("gaps")]
        outputs = graph.replace_rvs_by_values(variables)
        read = graph.compile_fn(
            outputs, inputs=graph.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
        )
        return lambda point: {v.name: value for v, value in zip(variables, read(point), strict=True)}

    def write(self, values: Values, equation: Equation) -> None:
        """Set an equation's parameters to a draw of the graph's."""
        if choice := equation.choice:
            self.choice.surfaces.write(values, surfaces_of(choice))
            if not isinstance(choice, Multinomial):
                self.choice.write_cuts(values, choice.cuts)
        if equation.number:
            self.number.surfaces.write(values, [equation.number.surface])
            self.number.write_noise(values, equation.number.noise)

    def data(self, state: State) -> list[tuple[Any, np.ndarray]]:
        """Each shared design, with its value under a chain's present fill."""
        return [(shared, self._design_at(state, rows)) for shared, rows in self.designs]

    def _design_at(self, state: State, rows: np.ndarray) -> np.ndarray:
        block = state.block(self.equation.j, self.equation.recipe, rows.astype(np.int32))
        return block.design[:, : block.size].astype(float)

    def _design(self, state: State, rows: np.ndarray) -> Any:
        design = self._design_at(state, rows)
        self.designs.append((pytensor.shared(design, shape=design.shape), rows))
        return self.designs[-1][0]


class GraphLink(RegressionLink):
    """The usual link, but that PyMC draws its parameters from the equation's graph."""

    def __init__(self, plan: Plan, j: int, links: PyMCLinks) -> None:
        super().__init__(plan, j)
        self.links = links
        self.walker: Walker | None = None

    def update(self, rng: Generator, state: State) -> None:
        links, j = self.links, self.j
        graph = links.once("graph", j, lambda: EquationGraph(state, state.plan.equation(j)))
        reader = links.once("reader", j, graph.reader)
        with graph.lock:
            walker = self.walker = self.walker or links.start(graph.graph, state.table, j, rng)
            walker.stepper.advance(walker, graph.data(state))
            graph.write(reader(walker.point), self.equation)


class OwnLink:
    """A user's regression as a link."""

    def __init__(self, j: int, own: OwnRegression, links: PyMCLinks) -> None:
        self.j, self.own, self.links = j, own, links
        self.walker: Walker | None = None
        self.point = {name: value.astype(float) for name, value in own.start.items()}

    def update(self, rng: Generator, state: State) -> None:
        seen = ~np.isnan(state.plan.responses(self.j))
        with self.own.lock:
            walker = self.walker = self.walker or self.links.start(self.own.graph, state.table, self.j, rng)
            walker.stepper.advance(walker, [(self.own.coded, _predictors(state, self.j)[:, seen])])
        for name, value in walker.point.items():
            self.point[name][...] = value

    def fill(self, state: State, noise: np.ndarray) -> None:
        coded = _predictors(state, self.j)[:, state.table.gap_rows[self.j]]
        point = {name: value.astype(self.own.start[name].dtype) for name, value in self.point.items()}
        with self.own.lock:
            if self.own.field.levelled:
                state.put(self.j, *Levels(self.own.shares(point, coded), np.empty(0)).draw(noise))
                return
            alone = state.table is not state.plan.table  # a new row's draw must follow from its own noise
            values, mirrored = (self.own.draw(point, coded, u, alone) for u in (noise[1:3], 1 - noise[1:3]))
        state.put(self.j, values, (values + mirrored) / 2)

    def arrays(self) -> list[np.ndarray]:
        return list(self.point.values())


def _own_regression(state: State, j: int) -> OwnRegression:
    values = state.table.values.copy()
    values[j] = state.plan.responses(j)
    table, seen = replace(state.table, values=values), ~np.isnan(values[j])
    with quietly():
        return OwnRegression(table, j, state.plan.predictors(j), _predictors(state, j)[:, seen])


def _predictors(state: State, j: int) -> np.ndarray:
    """[predictor, row], coded. Imputed numbers are fed back within their reach, as for every other link."""
    fields = state.plan.predictors(j)
    coded = np.empty((len(fields), state.table.n_rows))
    for values, k in zip(coded, fields, strict=True):
        values[:], rows = state.column(k), state.table.gap_rows[k]
        if not state.table.fields[k].levelled:
            values[rows] = np.clip(values[rows], *state.plan.codings[k].reach)
    return coded


def surfaces_of(regression: Any) -> list[Any]:
    return regression.surfaces if isinstance(regression, Multinomial) else [regression.surface]


def _outcomes(table: Table, j: int, equation: Equation) -> list[str]:
    """What an equation's `choice` chooses among."""
    field, recipe = table.fields[j], equation.recipe
    if field.levels is not None:
        return [str(level) for level in field.levels]
    values = [str(value) for value in field.decode(recipe.masses if equation.number else recipe.support)]
    return ["other", *values, "twin"][: len(recipe.counts)] if equation.number else values
