"""Equations whose parameters PyMC draws, one step a sweep: any of ours, and a user's own."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pymc as pm
from numpy.random import Generator

from bayesimpute.models.chained.equation import Equation
from bayesimpute.models.chained.families.base import OPEN, Arrays, Distribution, Named, Predictive
from bayesimpute.models.chained.families.levels import Levels
from bayesimpute.models.chained.graph import EquationGraph
from bayesimpute.models.chained.own_regression import OwnRegression, predictors_of
from bayesimpute.models.chained.setup import Setup
from bayesimpute.models.chained.state import State
from bayesimpute.sampling.pymc.route import tuning_steps
from bayesimpute.sampling.pymc.steps import Stepper, Walker
from bayesimpute.sampling.run import Run
from bayesimpute.table.notes import Note

_TUNING_STEPS = 300
_COMPILING = threading.RLock()  # PyTensor's settings and caches are global


class Samplers:
    """Each graph is compiled once, for all chains and sweeps."""

    def __init__(self, run: Run) -> None:
        if run.executor is not None:
            raise ValueError(
                "Equations that PyMC samples cannot be sent to an `executor`. Use n_jobs instead."
            )
        self.tune = tuning_steps(_TUNING_STEPS, run.max_sweeps or _TUNING_STEPS)
        self.steps = run.chains * (self.tune + (run.max_sweeps or _TUNING_STEPS))
        self._made: dict[Hashable, Any] = {}
        self._walkers: list[tuple[Hashable, Walker]] = []

    def sampler(self, key: tuple[Any, ...]) -> Callable[[Generator, State, Equation], None]:
        """For one chain's copy of the equation that `key` names."""
        walker = None

        def build(state: State, equation: Equation) -> EquationGraph:
            with pm.Model():
                return EquationGraph(state, equation, changing=True)

        def update(rng: Generator, state: State, equation: Equation) -> None:
            nonlocal walker
            graph = self.once(key, lambda: build(state, equation))
            read = self.once((key, "reader"), graph.reader)
            with graph.lock:
                walker = walker or self.start(graph.model, state.table.names[key[0]], rng)
                walker.stepper.advance(walker, graph.data(state, equation))
                graph.write(read(walker.point), equation)

        return update

    def own_equation(self, setup: Setup, j: int) -> "OwnEquation":
        if j in setup.structure.cluster_level:
            raise ValueError(
                f"{setup.table.names[j]!r} has one value a cluster, but its method= models rows. Remove it."
            )
        return OwnEquation(
            j, self.once(j, lambda: OwnRegression(State.of(setup, np.random.default_rng(0)), j)), self
        )

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            with _COMPILING:
                if key not in self._made:
                    self._made[key] = make()
        return self._made[key]

    def start(self, graph: pm.Model, name: Hashable, rng: Generator) -> Walker:
        walker = self.once(graph, lambda: Stepper(graph, self.tune, self.steps)).walker(rng)
        self._walkers.append((name, walker))
        return walker

    def notes(self) -> list[Note]:
        """Which columns' regressions gave NUTS trouble."""
        divergent: Counter[Hashable] = Counter()
        for name, walker in self._walkers:
            divergent[name] += walker.divergences
        return sorted(
            Note(name, "diverged", f"{count} steps of NUTS diverged") for name, count in (+divergent).items()
        )


class OwnEquation(Distribution):
    """``bi.Column(method=function)``. A number's parameters are its predictors, and whether they are new."""

    def __init__(self, j: int, own: OwnRegression, samplers: Samplers) -> None:
        self.j, self.own, self.samplers = j, own, samplers
        self.walker: Walker | None = None
        self.point = {name: value.copy() for name, value in own.start.items()}

    def update(self, rng: Generator, state: State) -> None:
        coded = predictors_of(state, self.j)[:, self.own.seen]
        with self.own.lock:
            self.walker = self.walker or self.samplers.start(self.own.graph, self.own.field.name, rng)
            self.walker.stepper.advance(self.walker, [(self.own.coded, coded)])
        for name, value in self.walker.point.items():
            self.point[name][...] = value

    def predict(self, state: State, rows: np.ndarray) -> Predictive:
        coded, levels = predictors_of(state, self.j)[:, rows].T, self.own.field.n_levels
        if not levels:
            return Predictive(self, (coded, np.full(len(rows), not state.fitted)))
        logs = np.column_stack([self.logpdf((coded,), np.full(len(rows), code)) for code in range(levels)])
        shares = np.exp(logs - logs.max(axis=1, keepdims=True))
        return Predictive(Levels(levels), (shares / shares.sum(axis=1, keepdims=True),))

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        coded, alone = parameters[0].T, bool(parameters[1].any())
        with self.own.lock:
            values, mirrored = (
                self.own.draw(self.point, coded, u, alone) for u in (noise[1:3], 1 - noise[1:3])
            )
        return values, (values + mirrored) / 2

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        with self.own.lock:
            return self.own.logpdf(self.point, parameters[0].T, values)

    def state(self) -> dict[str, np.ndarray]:
        return self.point

    def labelled(self, setup: Setup) -> Named:
        return iter(())
