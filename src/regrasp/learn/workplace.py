"""A folder in which long work is done: by one process at a time, and resumed only by the same request."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from regrasp.catalog.lookup import FilePath
from regrasp.exports.privacy import Redactor
from regrasp.files.destination import staged_folder
from regrasp.files.locks import hold, is_held
from regrasp.files.single import write_file
from regrasp.model.errors import DestinationError, RegraspError
from regrasp.model.finding import plain_json
from regrasp.model.wording import some_of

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


def refuse_if_other(path: Path, request: Mapping[str, Any], redactor: Redactor | None = None) -> None:
    """`path` has the request that began the work, if any did. `redactor` is the one that `request` has been through."""
    if path.exists():
        begun = read_document(path)
        refuse_differences(path.parent, redactor.document(begun) if redactor else begun, request)


def refuse_differences(folder: Path, begun: Mapping[str, Any], request: Mapping[str, Any]) -> None:
    was, now = _flat(plain_json(begun)), _flat(plain_json(request))
    if others := [f"{key} was {was.get(key)!r}" for key in {**was, **now} if was.get(key) != now.get(key)]:
        raise DestinationError(
            f"{folder}: was begun with other settings ({some_of(others)}). Give those to go on, or name a new one."
        )


class Journal:
    """Entries that are kept as they come, in JSON Lines after the request. With no file they are only counted."""

    def __init__(self, location: FilePath | None, request: Mapping[str, Any]) -> None:
        self._path, self._request = None if location is None else local_folder(location), plain_json(request)
        self.entries: list[dict[str, Any]] = []
        if self._path and self._path.exists():
            whole = (content := self._path.read_bytes()).rpartition(b"\n")[0]  # A kill may have cut the last line.
            try:
                begun, *self.entries = (dict(json.loads(line)) for line in whole.splitlines())
                refuse_differences(self._path, begun["request"], request)
            except (ValueError, TypeError, KeyError) as error:
                raise DestinationError(f"{self._path}: is no journal of Regrasp's. Name a new file.") from error
            if len(content) > len(whole) + 1:
                write_file(self._path, whole + b"\n", overwrite=True)

    def add(self, entry: dict[str, Any]) -> None:
        self.entries.append(entry)
        if self._path:
            if not self._path.exists():
                write_file(self._path, json.dumps({"request": self._request}).encode() + b"\n")
            with self._path.open("ab") as stream:
                stream.write(json.dumps(entry).encode() + b"\n")


def read_document(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RegraspError(f"{path}: is damaged ({error}). Restore it, or name a new folder.") from error


def write_document(path: Path, document: Mapping[str, Any]) -> None:
    write_file(path, (json.dumps(plain_json(document), indent=1) + "\n").encode(), overwrite=True)


def _is_bare(folder: Path) -> bool:
    return all(path.name == _LOCK or path.name.endswith(".partial") for path in folder.iterdir())


def _flat(document: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in document.items():
        inner = _flat(value) if isinstance(value, Mapping) else None
        found |= {key: value} if inner is None else {f"{key}.{name}": own for name, own in inner.items()}
    return found
