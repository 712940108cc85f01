"""Telling a file that is being recorded from one whose recorder died. The lock ends with its process."""

import os
import sys
from contextlib import suppress

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int, *, is_probe: bool) -> None:
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, 1 << 46, os.SEEK_SET)  # Far past the end, where it hinders no reader.
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            if is_probe:
                msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)

else:
    import fcntl

    def _lock(descriptor: int, *, is_probe: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB if is_probe else fcntl.LOCK_EX)


def hold(descriptor: int) -> None:
    """Until the file is closed. Some network drives have no locks."""
    with suppress(OSError):
        _lock(descriptor, is_probe=False)


def is_held(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (OSError, ValueError):
        return False
    try:
        _lock(descriptor, is_probe=True)
    except OSError as error:
        return isinstance(error, BlockingIOError | PermissionError)
    finally:
        os.close(descriptor)
    return False
