"""Temporary folders, which a later job removes if their owner was killed."""

import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

from regrasp.files.locks import hold, is_held

_LOCK = "owned"


class ScratchFolder:
    """It lasts until it is closed or this object is gone. `kind` is part of its name.

    It is in the system's temporary folder, or else hidden `beside` a path, and named after that.
    """

    def __init__(self, kind: str, beside: Path | None = None) -> None:
        parent, prefix = (beside.parent, f".{beside.name}.{kind}-") if beside else (None, f"regrasp-{kind}-")
        self.path = folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        descriptor = os.open(folder / "unlocked", os.O_CREAT | os.O_WRONLY)
        hold(descriptor)
        self.close = weakref.finalize(self, _remove, folder, descriptor, os.getpid())
        if os.name != "nt" and is_held(str(folder / "unlocked")):  # Without locks, the living would pass for dead.
            (folder / "unlocked").rename(folder / _LOCK)
            if parent:
                remove_abandoned(parent.glob(glob.escape(prefix) + "?" * (len(folder.name) - len(prefix))))
            else:
                remove_abandoned_scratch()


def is_scratch(location: str, kind: str) -> bool:
    """Whether it is the file or folder called `kind` in a `ScratchFolder` of that kind."""
    return Path(location).parent.name.startswith(f"regrasp-{kind}-") and Path(location).name == kind


def remove_abandoned_scratch() -> None:
    remove_abandoned(Path(tempfile.gettempdir()).glob("regrasp-*"))


def remove_abandoned(folders: Iterable[Path]) -> None:
    """Only a folder that has the lock's file is a `ScratchFolder`, whatever its name."""
    for lock in (folder / _LOCK for folder in folders):
        if os.access(lock, os.R_OK) and not is_held(str(lock)):
            shutil.rmtree(lock.parent, ignore_errors=True)


def _remove(folder: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits this duty, and must not do it.
        os.close(descriptor)
        shutil.rmtree(folder, ignore_errors=True)
