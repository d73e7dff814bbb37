"""A file whose faults HDF5 never sees. After a failed write, HDF5 cannot close a file without crashing."""

import io
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any


class Shield:
    """What h5py needs of a file. From the first fault on, it keeps what is written in memory.

    HDF5 reads back some of what it wrote, so that cannot be dropped. Call `check` between large writes.
    """

    def __init__(self, file: io.RawIOBase) -> None:
        self.fault: BaseException | None = None
        self._file, self._position, self._size = file, 0, 0
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        """Raise the fault, if there was one."""
        if self.fault is not None:
            raise self.fault

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def write(self, data: Any) -> int:
        whole = rest = memoryview(data).cast("B")
        with self.noting_fault():
            self._file.seek(self._position)
            while rest and self.fault is None:
                rest = rest[self._file.write(rest) :]
        if self.fault is not None:
            self._unwritten.append((self._position, bytes(whole)))
        self._position += len(whole)
        self._size = max(self._size, self._position)
        return len(whole)

    def read(self, size: int) -> bytes:
        start, found = self._position, bytearray(size)
        with self.noting_fault():
            self._file.seek(start)
            self._file.readinto(found)
        for at, data in self._unwritten:
            low, high = max(at, start), min(at + len(data), start + size)
            if low < high:
                found[low - start : high - start] = data[low - at : high - at]
        self._position += size
        return bytes(found)

    def truncate(self, size: int) -> None:
        self._size = size
        with self.noting_fault():
            self._file.truncate(size)

    def flush(self) -> None:
        """Nothing is buffered."""

    @contextmanager
    def noting_fault(self) -> Iterator[None]:
        """Keep what the block raises for `check`."""
        try:
            yield
        except BaseException as error:
            self.fault = self.fault or error


@contextmanager
def shielded(path: Path) -> Iterator[Shield]:
    """Make a file for HDF5 to write. A full disk or Ctrl-C is raised by `check`, or when the block ends."""
    with path.open("wb+", buffering=0) as file, ExitStack() as undo:
        shield = Shield(file)
        # A signal's handler runs on the main thread, and may raise inside any call that HDF5 makes to us.
        if threading.current_thread() is threading.main_thread():
            for number in signal.valid_signals():
                if callable(handler := signal.getsignal(number)):
                    undo.callback(signal.signal, number, handler)
                    signal.signal(number, shield.noting_fault()(handler))
        yield shield
    shield.check()
