"""A disk that fills up at a chosen byte."""

from contextlib import contextmanager

import pytest


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes. Unlike permissions, this holds for root too."""
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
