"""Importing large libraries quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Modules are never garbage. Not searching them, now or at exit, saves a quarter of a process's start and end."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
