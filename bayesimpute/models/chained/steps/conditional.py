"""The one way in which a column's gaps are drawn: from its own density, times any factors.

With no factor, a gap is a draw from its equation. Otherwise candidates are drawn, and one is chosen by the
factors' weights. The present value is among them, which makes the step exact for any number of candidates.
A few levels are all tried. Where the factors say so much that the present value mostly wins, further rounds
draw candidates ever closer to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.equation import Limits, Regression, confined
from bayesimpute.models.chained.families.base import NOISE_ROWS, Arrays, Predictive, fresh_noise, under
from bayesimpute.models.chained.families.levels import nearest, within
from bayesimpute.models.chained.state import EVERY_GAP, State
from bayesimpute.models.chained.steps.candidates import resample, spread_noise, turn_away

CANDIDATES = 6  # the present value among them
_MOST_ENUMERATED = 24  # levels
_RESTART_ROUNDS = 4
_BATCH = 4000  # gaps
_TUNED_UNTIL = 20  # updates
_STICKY = 0.5  # the mean chance of keeping the present value, above which a finer round is added
_FINER, _MOST_ROUNDS = 0.25, 8
LAST_RESORT = -1000.0  # the log weight of a value that is taken only if no other will do

# Gives some of a field's gaps the values that they must have, by `State.settle`, knowing those that they had.
Settler = Callable[[State, np.ndarray], None]


class Factor(ABC):
    """Something other than its own equation that tells of a field's gaps."""

    @abstractmethod
    def log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """[row, candidate], up to a constant for each row; -inf for a value that is ruled out."""

    def update(self, rng: Generator, state: State) -> None:
        """Draw its parameters, if it has any."""
        return

    def state(self) -> dict[str, np.ndarray]:
        return {}


@dataclass
class Conditional:
    """The distribution of some or all of field j's gaps."""

    j: int
    equation: Regression
    factors: Sequence[Factor] = ()
    grid: np.ndarray | None = None  # the only values that they may take
    placeholder: float | None = None  # a present value that is no draw, such as `otherwise`
    where: Callable[[State], np.ndarray] | None = None  # marks its gaps
    limits: Limits | None = None  # for each of the field's gaps
    rounds: np.ndarray = field(default_factory=lambda: np.full(1, 2.0))  # the mean number of finer ones
    updates: int = 0

    def draw(self, state: State, rows: np.ndarray, present: np.ndarray, noise: np.ndarray) -> Arrays:
        """New values for some gaps, and their expectations."""
        own = self.equation.predict(state, rows)
        if self.limits is None:
            return self._draw(state, rows, own, present, noise)
        limits = self.limits(state)[:, np.searchsorted(state.gaps[self.j], rows)]
        # A family may have no value there, as when it draws only a few.
        return tuple(
            np.clip(x, *limits) for x in self._draw(state, rows, confined(own, limits), present, noise)
        )

    def _draw(
        self, state: State, rows: np.ndarray, own: Predictive, present: np.ndarray, noise: np.ndarray
    ) -> Arrays:
        if not self.factors:
            values, expected = own.draw(noise)
            return self.on_grid(values), expected
        fresh, places = _noise(noise[2], 0), np.arange(len(rows))
        candidates, shares, whole = _afar(own, present, fresh)
        if self.placeholder is not None and not whole:
            # Such gaps have no present value. They start from their equation, and take rounds to forget that.
            candidates[:, 0] = np.where(present == self.placeholder, own.draw(noise)[0], present)
            shares[present == self.placeholder, 0] = 0
            for stream in range(1, 1 + _RESTART_ROUNDS):
                chosen, _ = self._choose(state, rows, candidates, shares, fresh, turn=False)
                fresh = _noise(noise[2], _MOST_ROUNDS + stream)
                candidates, shares, _ = _afar(own, candidates[places, np.maximum(chosen, 0)], fresh)
        chosen, sticky = self._choose(state, rows, candidates, shares, fresh, turn=not whole)
        if (lost := chosen < 0).any():
            candidates[lost, 0] = self._rescue(state, rows, own.draw(noise)[0])[lost]
            shares[lost, 0], chosen[lost] = 1, 0
        values, tuning, rounds = candidates[places, chosen], 0 < self.updates < _TUNED_UNTIL, 0
        most = _MOST_ROUNDS if tuning else round(self.rounds[0])
        while rounds < most and (sticky or not tuning) and own.smooth(values).any():
            rounds += 1
            near, logs = _near(own, values, fresh := _noise(noise[2], rounds), _FINER**rounds)
            chosen, sticky = self._choose(state, rows, near, logs, fresh, turn=True)
            values = near[places, np.maximum(chosen, 0)]
        self.rounds += tuning * (rounds - self.rounds) / 4
        if not (levels := state.table.fields[self.j].n_levels):
            return values, np.einsum("ik,ik->i", candidates, shares)
        slots = candidates.astype(np.intp) + levels * places[:, None]
        return values, np.bincount(slots.ravel(), shares.ravel(), levels * len(rows))

    def _choose(
        self,
        state: State,
        rows: np.ndarray,
        candidates: np.ndarray,
        logs: np.ndarray,
        noise: np.ndarray,
        turn: bool,
    ) -> tuple[np.ndarray, bool]:
        """Which candidate each row takes, or -1, and whether the present value mostly wins.

        The candidates are moved onto the grid, and their `logs` become their chances.
        """
        candidates[:] = self.on_grid(candidates)
        logs += (weights := self._log_weights(state, rows, candidates))
        # The present value needs no noise, so its share of that makes the choice.
        chosen, uniform = np.empty(len(rows), np.intp), noise[2, :, 0].copy()
        resample(logs, uniform, chosen)
        if turn:
            turn_away(candidates, logs, uniform, chosen)
        told = (weights != weights[:, :1]).any(axis=1)
        return chosen, bool(logs[told, 0].sum() > _STICKY * told.sum())

    def _log_weights(self, state: State, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        weights = np.zeros(candidates.shape)
        for factor in self.factors:
            weights += factor.log_weights(state, rows, candidates)
        if (leaders := state.leaders(self.j)) is None:
            return weights
        return np.column_stack([np.bincount(leaders, column)[leaders] for column in weights.T])

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        return values if self.grid is None else self.grid[nearest(self.grid, values)]

    def _rescue(self, state: State, rows: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Where every candidate is ruled out: the nearest landmark that is not, or else a plain draw."""
        landmarks = state.setup.landmarks(self.j)
        allowed = self._log_weights(state, rows, np.tile(landmarks, (len(rows), 1))) > -np.inf
        best = np.where(allowed, np.abs(landmarks - drawn[:, None]), np.inf).argmin(axis=1)
        return np.where(allowed.any(axis=1), landmarks[best], self.on_grid(drawn))


@dataclass
class Step:
    """How field j's gaps are filled. A later conditional takes over the gaps that it marks."""

    j: int
    conditionals: Sequence[Conditional]  # none for a derived field
    settlers: Sequence[Settler] = ()
    constraints: Sequence[Factor] = ()  # all that a value must satisfy, whether by factors or by limits
    likelihood: Sequence[Factor] = ()
    blockable: bool = False  # whether a block update may propose its gaps

    @property
    def equation(self) -> Regression:
        return self.conditionals[0].equation

    def update(self, rng: Generator, state: State) -> None:
        """Draw the parameters, given the fitted table's present fill."""
        for conditional in self.conditionals:
            conditional.equation.update(rng, state)
            conditional.updates += 1
        for factor in (*self.constraints, *self.likelihood):
            factor.update(rng, state)

    def fill(self, state: State, noise: np.ndarray) -> None:
        """Redraw the gaps, of the fitted table or of new rows, from `fresh_noise` alone."""
        j, (values, expected), leaders = self.j, state.fills(self.j), state.leaders(self.j)
        before = values.copy()
        if leaders is not None:
            noise, values[:] = noise[:, leaders], values[leaders]
        for k, at in state.remember(("batches", j), lambda: self._batches(state)):
            own = np.ascontiguousarray(noise[:, at])
            values[at], means = self.conditionals[k].draw(state, state.gaps[j][at], values[at], own)
            expected[at] = means.reshape(-1, expected.shape[1])
        if leaders is not None:
            values[:], expected[:] = values[leaders], expected[leaders]
        for settle in self.settlers:
            settle(state, before)
        state.put(j, values)

    def usual_rows(self, state: State) -> np.ndarray:
        """The rows whose gaps are left to the main equation."""
        where = self.conditionals[0].where
        return state.gaps[self.j][where(state) if where else EVERY_GAP]

    def propose(self, rng: Generator, state: State, equation: Regression, at: Any) -> None:
        """Draw some gaps from an equation alone, with no regard to the factors."""
        (values, expected), rows = state.fills(self.j), state.gaps[self.j][at]
        before = values.copy() if self.settlers else values
        drawn, means = equation.predict(state, rows).draw(fresh_noise(rng, len(rows)))
        values[at], expected[at] = self.conditionals[0].on_grid(drawn), means.reshape(len(rows), -1)
        for settle in self.settlers:
            settle(state, before)
        state.put(self.j, values[changed := EVERY_GAP if self.settlers else at], changed)

    def state(self) -> dict[str, np.ndarray]:
        """Every parameter, by name. Writing into them sets it."""
        state: dict[str, np.ndarray] = {}
        for k, part in enumerate(self.conditionals):
            state |= under(
                f"equation {k}", part.equation.state() | ({"rounds": part.rounds} if part.factors else {})
            )
        for factor in (*self.constraints, *self.likelihood):
            state |= factor.state()
        return under(f"column {self.j}", state)

    def _batches(self, state: State) -> list[tuple[int, Any]]:
        """Which conditional draws which gaps. Candidates take memory, but a cluster must not be split."""
        count = len(state.gaps[self.j])
        small = count <= _BATCH or not self.likelihood or state.leaders(self.j) is not None
        if small and not any(part.where for part in self.conditionals):
            return [(0, EVERY_GAP)] * len(self.conditionals)
        owners = np.full(count, -1)
        for k, part in enumerate(self.conditionals):
            owners[part.where(state) if part.where else EVERY_GAP] = k
        owned = [np.flatnonzero(owners == k) for k in range(len(self.conditionals))]
        return [(k, at[i : i + _BATCH]) for k, at in enumerate(owned) for i in range(0, len(at), _BATCH)]


def _afar(own: Predictive, present: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Candidates from the cell's own density, their log weights, and whether they are all its values."""
    few = own.distribution.table(own.parameters, own.limits)
    if few and len(few[0]) <= _MOST_ENUMERATED:
        return np.tile(few[0], (len(present), 1)), np.log(np.maximum(few[1], 1e-300)), True
    candidates = own.repeat(CANDIDATES).draw(noise.reshape(NOISE_ROWS, -1))[0].reshape(-1, CANDIDATES)
    candidates[:, 0], logs = present, np.zeros(candidates.shape)
    logs[~within(present[:, None], own.limits + [[-1e-9], [1e-9]])[:, 0], 0] = -np.inf
    return candidates, logs, False


def _near(own: Predictive, present: np.ndarray, noise: np.ndarray, size: float) -> Arrays:
    """Candidates about a blurred look at the present value, any of which could have given that look.

    The blur is `size` times the spread of the cell's own density, which gives their log weights.
    """
    ends = np.tile([[1.0, -1.0], [1.0, 1.0], [0.0, 0.0]], len(present))  # noise for a typical high and low
    spread = size / 2 * np.diff(own.repeat(2).draw(ends)[0].reshape(-1, 2))
    candidates = present[:, None] + spread * (noise[0, :, :1] + noise[0])
    candidates[:, 0] = present
    logs = own.repeat(CANDIDATES).logpdf(candidates.ravel()).reshape(candidates.shape)
    logs[~own.smooth(present), 1:] = -np.inf
    return candidates, logs


def _noise(keys: np.ndarray, stream: int) -> np.ndarray:
    """For each cell's candidates, from its own key, so that a new row's draw ignores the other rows."""
    noise = np.empty((NOISE_ROWS, len(keys), CANDIDATES))
    spread_noise(keys, stream, noise)
    return noise
