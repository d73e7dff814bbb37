"""Numba's cache on disk, made optional: whatever is wrong with it costs a compilation and nothing else."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, NullCache


class _ForgivingCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            self._forget()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except Exception:
            # Numba writes the index first, so it may now name a file of older code that was not replaced.
            self._forget()

    def _forget(self) -> None:
        """Remove the function's index, which works on a full disk, as writing an empty one would not."""
        with suppress(OSError):
            os.remove(self._cache_file._index_path)


def cache_for(function: Callable[..., Any]) -> Any:
    """The cache for a function's compiled code. It keeps nothing if no folder can be written."""
    try:
        return _ForgivingCache(function)
    except (RuntimeError, OSError):
        return NullCache()
