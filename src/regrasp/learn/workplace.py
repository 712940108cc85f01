"""A folder in which long work is done, by one process at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from regrasp.catalog.lookup import FilePath
from regrasp.files.destination import staged_folder
from regrasp.files.locks import hold, is_held
from regrasp.model.errors import DestinationError

_LOCK = ".lock"


def local_folder(location: FilePath) -> Path:
    if "://" in str(location) or not str(location):
        raise DestinationError(f"{location!r}: is no folder on this machine. Name one.")
    return Path(location).expanduser().resolve()


def new_folder(destination: FilePath) -> Path:
    refuse_unless_new(destination)
    path = Path(destination).expanduser()
    with staged_folder(path, lambda: refuse_unless_new(path)):  # So an unwritable place is known before the work.
        pass
    path.resolve().rmdir()
    return path


def refuse_unless_new(destination: FilePath) -> None:
    path = Path(destination).expanduser()
    if "://" in str(destination) or (path.exists() and (path.is_file() or any(path.iterdir()) or path.samefile("."))):
        raise DestinationError(f"{destination}: is taken, or is not on this machine. Name a new folder.")


@contextmanager
def occupied(folder: Path, *markers: str) -> Iterator[None]:
    """The folder must be new or have one of `markers`. If nothing comes of the work, a new one is removed."""
    is_new = not folder.exists()
    if (
        not is_new
        and not any((folder / one).exists() for one in markers)
        and not (folder.is_dir() and _is_bare(folder))
    ):
        raise DestinationError(f"{folder}: is taken by something else. Name a new folder.")
    if is_held(str(folder / _LOCK)):
        raise DestinationError(f"{folder}: another process is at work there. Wait for it, or stop it.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / _LOCK).open("w")
    except OSError as error:
        raise DestinationError(f"{folder}: cannot be written: {error.strerror}. Choose another folder.") from error
    try:
        with lock:
            hold(lock.fileno())
            yield
    finally:
        with suppress(OSError):
            (folder / _LOCK).unlink()
            if is_new:
                folder.rmdir()


def _is_bare(folder: Path) -> bool:
    return all(path.name == _LOCK or path.name.endswith(".partial") for path in folder.iterdir())
