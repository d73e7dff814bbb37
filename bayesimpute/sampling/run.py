"""The settings of one call: how many tables, from which seed, on what."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesimpute.numerics.compiler import Stream

MAX_TABLES = 1000


@dataclass(frozen=True)
class Run:
    """What `impute` was asked for, apart from the table and the model. `seed` is always recorded."""

    m: int
    seed: int
    sampler: str = "auto"
    analysis: str | None = None
    family: str | None = None
    chains: int = 2
    max_sweeps: int | None = None
    common_noise: bool = False  # new rows only: every row gets the same random numbers
    n_jobs: int | None = None
    progress: bool = False
    executor: Any = None

    def __post_init__(self) -> None:
        if not is_whole(self.m, 1, MAX_TABLES):
            raise ValueError(f"m must be a whole number from 1 to {MAX_TABLES:,}, not {self.m!r}.")
        for name in ("chains",) if self.max_sweeps is None else ("chains", "max_sweeps"):
            if not is_whole(getattr(self, name), 1):
                raise ValueError(f"{name} must be a positive whole number, not {getattr(self, name)!r}.")
        if self.n_jobs not in (None, -1) and not is_whole(self.n_jobs, 1):
            raise ValueError(f"n_jobs must be a positive whole number, -1 or None, not {self.n_jobs!r}.")
        if self.sampler not in ("auto", "compiled", "pymc"):
            raise ValueError(f"sampler must be 'auto', 'compiled' or 'pymc', not {self.sampler!r}.")

    def generator(self, *purpose: int) -> np.random.Generator:
        """A random stream of its own for each purpose. Chain c uses ``generator(0, c)``."""
        return Stream(np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=purpose)))


def recorded_seed(seed: Any) -> int:
    """The seed as an integer that reproduces the run: fresh entropy if there is none."""
    if seed is None:
        seed = np.random.SeedSequence()
    if isinstance(seed, np.random.RandomState):
        return int(seed.randint(2**53, dtype=np.int64))
    if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.SeedSequence):
        return int(np.random.default_rng(seed).integers(2**53))
    if not is_whole(seed, 0):
        raise ValueError(
            f"seed must be a non-negative whole number, a NumPy generator or None, not {seed!r}."
        )
    return int(seed)


def is_whole(value: Any, least: int, most: float = np.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < np.inf
