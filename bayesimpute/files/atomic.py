"""Replace a file in one step, so that no reader ever meets half of it."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_REMEDIES = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.EFBIG: "Raise the limit on a file's size, or write to another disk.",
    errno.EACCES: "Close any program that has it open, or write to another folder.",
    errno.EROFS: "Write to another folder.",
}


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Return the real location of `path`, or raise if no file can be put there."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path whose file takes the place of `path` if the block ends without an error."""
    target = check_destination(path)
    with _explained(path), tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        draft = Path(folder, Path(path).name)
        try:
            yield draft
        except Exception:
            _check_room(draft)
            raise
        with draft.open("rb+") as file:
            _check_room(draft)
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def _check_room(draft: Path) -> None:
    """Raise if the file cannot grow. ReadStat misses a short last write, and gives no cause for others."""
    with draft.open("ab", buffering=0) as file:
        size = file.tell()
        file.write(b"\0")
        file.truncate(size)


@contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the user's file and a remedy in a fault of the disk, even one that a library has wrapped."""
    try:
        yield
    except Exception as error:
        for cause in (error, *error.args):
            if isinstance(cause, OSError) and cause.errno in _REMEDIES:
                text = f"Cannot write {path}: {os.strerror(cause.errno)}. Any earlier file is unchanged."
                raise OSError(cause.errno, f"{text} {_REMEDIES[cause.errno]}") from error
        raise
