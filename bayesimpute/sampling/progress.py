"""One progress bar, for terminals and notebooks alike."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from numba.core import event
from tqdm import tqdm


@cache
def say_once(text: str) -> None:
    """Explain a wait, the first time that it happens."""
    tqdm.write(text, sys.stderr)


class _CompileNotice(event.Listener):
    """Speaks when Numba finds nothing in its cache."""

    def on_start(self, _: Any) -> None:
        say_once("Compiling the samplers that this table needs. Each is compiled once.")

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def progress_bar(total: int, shown: bool, unit: str = "sweep") -> Iterator[tqdm]:
    """A bar that appears only if the work takes a while, and clears itself."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    pace = {"delay": 1, "mininterval": 0.2} if watched else {"delay": 10, "mininterval": 10}  # spare the logs
    bar = tqdm(total=total, desc="Imputing", unit=unit, leave=False, disable=not shown, **pace)
    with bar, event.install_listener("numba:compile", _CompileNotice()) if shown else nullcontext():
        yield bar
