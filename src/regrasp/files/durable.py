"""Making what was written outlast a loss of power."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path


def sync_file(path: Path) -> None:
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())
        if sys.platform == "darwin":  # There fsync leaves the data in the drive's own cache.
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(stream.fileno(), fcntl.F_FULLFSYNC)


def sync_folder(folder: Path) -> None:
    if sys.platform == "win32":  # A folder cannot be opened there; NTFS journals its entries.
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network drives cannot.
            raise
    finally:
        os.close(handle)
