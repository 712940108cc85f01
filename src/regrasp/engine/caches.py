"""Per-process caches that hold files open, and so must end with the job."""

import atexit
import os
from collections.abc import Callable

_clearers: list[Callable[[], None]] = []


def on_job_end(clear: Callable[[], None]) -> None:
    _clearers.append(clear)


@atexit.register
def clear_caches() -> None:
    """Windows cannot rename or delete a folder while a file in it is open."""
    for clear in _clearers:
        clear()


if hasattr(os, "register_at_fork"):  # A forked loader would share each open file's position with its parent.
    os.register_at_fork(after_in_child=clear_caches)
