"""Per-process caches that hold files open, and so must end with the job."""

import atexit
import os
from collections.abc import Callable
from functools import lru_cache
from typing import ParamSpec, TypeVar, cast

_P = ParamSpec("_P")
_T = TypeVar("_T")

_clearers: list[Callable[[], None]] = []


def on_job_end(clear: Callable[[], None]) -> None:
    _clearers.append(clear)


def job_cache(size: int) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """`lru_cache`, emptied when the job ends."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        cached = lru_cache(size)(function)
        on_job_end(cached.cache_clear)
        return cast(Callable[_P, _T], cached)

    return decorate


@atexit.register
def clear_caches() -> None:
    """Windows cannot rename or delete a folder while a file in it is open."""
    for clear in _clearers:
        clear()


if hasattr(os, "register_at_fork"):  # A forked loader would share each open file's position with its parent.
    os.register_at_fork(after_in_child=clear_caches)
