"""Per-process caches that hold files open, and so must end with the job."""

import atexit
from collections.abc import Callable

_clearers: list[Callable[[], None]] = []


def on_job_end(clear: Callable[[], None]) -> None:
    _clearers.append(clear)


@atexit.register
def clear_caches() -> None:
    """Windows cannot rename or delete a folder while a file in it is open."""
    for clear in _clearers:
        clear()
