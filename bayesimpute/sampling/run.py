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
        require_whole("m", self.m, 1, MAX_TABLES)
        require_whole("chains", self.chains)
        if self.max_sweeps is not None:
            require_whole("max_sweeps", self.max_sweeps)
        if self.n_jobs not in (None, -1):
            require("n_jobs", self.n_jobs, is_whole(self.n_jobs, 1), "a positive whole number, -1 or None")
        require_choice("sampler", self.sampler, "auto", "compiled", "pymc")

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
    require("seed", seed, is_whole(seed, 0), "a non-negative whole number, a NumPy generator or None")
    return int(seed)


def is_whole(value: Any, least: int, most: float = np.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def is_positive(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < np.inf


def require(name: str, value: Any, valid: bool, wanted: str) -> None:
    """Refuse a setting that is not `valid`, and say what is `wanted`."""
    if not valid:
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def require_whole(name: str, value: Any, least: int = 1, most: float = np.inf) -> None:
    wanted = "a positive whole number" if most == np.inf else f"a whole number from {least} to {most:,}"
    require(name, value, is_whole(value, least, most), wanted)


def require_choice(name: str, value: Any, *choices: Any) -> None:
    require(name, value, value in choices, f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}")


def require_positive(settings: Any, *names: str) -> None:
    for name in names:
        require(name, getattr(settings, name), is_positive(getattr(settings, name)), "a positive number")
