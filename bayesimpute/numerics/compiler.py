"""The decorators that compile every kernel, with a disk cache that cannot go stale."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from bayesimpute.numerics import disk_cache

# Numba compiles a copy of a kernel for each literal that it is passed, so kernels pass NumPy scalars.
Index = int | np.intp
Flag = bool | np.bool_
# An index that needs no check for wrapping round, which would keep a loop from vectorising.
unsigned = cast(Callable[[Any], int], np.uintp)
Function = TypeVar("Function", bound=Callable[..., Any])
_IMPORT = re.compile(r"^from bayesimpute\.([\w.]+) import", re.MULTILINE)
_PACKAGE = Path(__file__).parents[1]


class Stream(np.random.Generator):
    """A generator that states its Numba type. Working that out is a third of the cost of a short call."""

    _numba_type_ = numba.typeof(np.random.default_rng(0))


@cache
def _digest(path: Path) -> str:
    """A hash of a kernel file and of the kernel files that it imports."""
    source = path.read_text(encoding="utf-8")
    files = (_PACKAGE / f"{name.replace('.', '/')}.py" for name in _IMPORT.findall(source))
    imported = (_digest(file) for file in files if _has_kernels(file))
    return hashlib.sha256((source + "".join(imported)).encode()).hexdigest()[:10]


@cache
def _has_kernels(path: Path) -> bool:
    return path.is_file() and bool(re.search(r"^(@\w*|def )kernel\b", path.read_text("utf-8"), re.MULTILINE))


def _compile(function: Function, *, fastmath: bool = False, inner: bool = False) -> Function:
    # Numba watches only the file that defines a function, not those of the helpers compiled into it.
    # It names cache files after the qualified name, so the hash goes there.
    function.__qualname__ += "_" + _digest(Path(function.__code__.co_filename))
    # An option that is left unsaid would be inherited from the first caller.
    options: dict[str, Any] = {"fastmath": fastmath, "forceinline": inner, "_nrt": not inner}
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    compiled._cache = disk_cache.cache_for(function)  # what cache=True does, with a cache that may fail
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL."""
    return _compile(function)


def inner_kernel(function: Function) -> Function:
    """A `kernel` for the inside of a loop over rows. It can neither make arrays nor return them.

    It is inlined, and counts no references to its arrays, which can cost several times a row's arithmetic.
    Called from Python, it would never let go of a `Generator`.
    """
    return _compile(function, inner=True)


def vector_kernel(function: Function) -> Function:
    """A `kernel` whose sums may be reordered so that its loops vectorise. Inputs must be finite.

    Use it only for sums over rows. A loop that also stores gets a scalar twin for arrays that lie close
    together, and the two may round differently, which would make a result depend on memory addresses.
    """
    return _compile(function, fastmath=True)
