"""Refuse work that would not fit in memory, before starting it."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> float:
    """What this process may still allocate: free memory, within any container or ulimit cap."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS"):
        for limit, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(limit)[0]) != psutil.RLIM_INFINITY:
                room.append(cap - taken)
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(text) - used.rss)
    return min(room)


def require_memory(needed: float, remedy: str) -> None:
    if needed > 50e6 and needed > (room := available_bytes()):
        sizes = f"about {needed / 1e9:.1f} GB of memory, and {max(room, 0) / 1e9:.1f} GB is free"
        raise ValueError(f"This needs {sizes}. {remedy}")
