"""A loader's temporary folder, which a later loader removes if its owner was killed."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from regrasp.files.locks import hold, is_held
from regrasp.video.stills import LazyFrames

_PREFIX, _LOCK = "regrasp-loader-", "owned"


def scratch_for(owner: object) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    descriptor = os.open(folder / "unlocked", os.O_CREAT | os.O_WRONLY)
    hold(descriptor)
    weakref.finalize(owner, _remove, folder, descriptor, os.getpid())
    if os.name != "nt" and is_held(str(folder / "unlocked")):  # Without locks, the living would pass for dead.
        (folder / "unlocked").rename(folder / _LOCK)
        for lock in folder.parent.glob(f"{_PREFIX}*/{_LOCK}"):
            if os.access(lock, os.R_OK) and not is_held(str(lock)):
                shutil.rmtree(lock.parent, ignore_errors=True)
    return folder


def spilled(pictures: Sequence[bytes], path: Path) -> LazyFrames:
    """Appended to that file, so that they take no memory and are not copied to workers."""
    with path.open("ab") as stream:
        edges = np.cumsum([stream.tell(), *map(stream.write, pictures)])
    return LazyFrames(partial(_read, path, edges), range(len(pictures)))


def _read(path: Path, edges: NDArray[np.int64], number: int) -> bytes:
    with path.open("rb") as stream:
        stream.seek(edges[number])
        return stream.read(edges[number + 1] - edges[number])


def _remove(folder: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits this duty, and must not do it.
        os.close(descriptor)
        shutil.rmtree(folder, ignore_errors=True)
