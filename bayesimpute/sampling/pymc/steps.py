"""A graph whose data change between steps: compiled once, and stepped in turn by any number of chains."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep

from bayesimpute.sampling.pymc.route import quietly, step_compilation


@dataclass
class Walker:
    """One chain's place in a graph, and the state of its step methods."""

    stepper: "Stepper"
    point: dict[str, np.ndarray]
    state: Any
    tuned: bool = False
    divergences: int = 0


class Stepper:
    """PyMC's own choice of step methods for a graph. Only one thread may use it at a time."""

    def __init__(self, graph: pm.Model, tune: int, steps: int) -> None:
        """`steps` is about how many will be taken in all."""
        self.tune = tune
        options = {"compile_kwargs": step_compilation(graph, steps)}
        with quietly():
            self.start = graph.initial_point(0)
            given, chosen = assign_step_methods(graph)
            methods = instantiate_steppers(graph, given, chosen, initial_point=self.start, **options)
        self._step = CompoundStep(methods if isinstance(methods, list) else [methods])
        self._untuned = self._step.sampling_state

    def walker(self, rng: np.random.Generator) -> Walker:
        self._step.sampling_state = self._untuned
        if hasattr(self._step, "setup_chain"):  # PyMC 6
            self._step.setup_chain(rng.spawn(1)[0], self.tune, 0)
        else:
            self._step.set_rng(rng.spawn(1)[0])
        return Walker(self, dict(self.start), self._step.sampling_state)

    def advance(self, walker: Walker, data: list[tuple[Any, np.ndarray]]) -> None:
        """Take a step with the shared variables set to these values. A walker's first includes its tuning."""
        for variable, value in data:
            variable.set_value(value)
        self._step.sampling_state = walker.state
        with np.errstate(all="ignore"):
            if not walker.tuned:
                for _ in range(self.tune):
                    walker.point, _ = self._step.step(walker.point)
                self._step.stop_tuning()
            walker.point, statistics = self._step.step(walker.point)
        walker.state, walker.tuned = self._step.sampling_state, True
        walker.divergences += any(part.get("diverging", False) for part in statistics)
