"""Files and folders on this machine."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from regrasp.model.errors import SourceError
from regrasp.model.files import File, Folder, is_hidden
from regrasp.model.pickling import QuicklyPickled

MAX_FILES = 2_000_000


@dataclass(frozen=True, slots=True)
class LocalFile(QuicklyPickled):
    location: str
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: str | Path) -> "LocalFile":
        status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
        return cls(str(path), status.st_size, status.st_mtime_ns)

    def open(self) -> BinaryIO:
        return open(self.location, "rb")  # noqa: PTH123


@dataclass(frozen=True)
class LocalFolder:
    """Links are followed, because the Hub's cache and git-annex consist of them.

    Attributes:
        origin: The URL that this folder is a copy of, if it is one.
    """

    path: Path
    origin: str | None = None
    revision: str | None = None

    @property
    def location(self) -> str:
        return self.origin or str(self.path)

    def has(self, path: str) -> bool:
        return os.path.lexists(self.path / path)

    def children(self) -> Mapping[str, Folder]:
        names = []
        with _reading(), suppress(FileNotFoundError, NotADirectoryError):
            names = [entry.name for entry in _visible(self.path) if entry.is_dir()]
        return {
            name: LocalFolder(self.path / name, self.origin and f"{self.origin}/{name}", self.revision)
            for name in names
        }

    def loose_files(self) -> Mapping[str, File]:
        found: dict[str, File] = {}
        with _reading(), suppress(FileNotFoundError, NotADirectoryError):
            for entry in _visible(self.path):
                with suppress(FileNotFoundError):  # A recorder has renamed it meanwhile.
                    found |= {entry.name: LocalFile.at(entry.path)} if entry.is_file() else {}
        return found

    def files(self) -> Mapping[str, File]:
        found: dict[str, File] = {}
        with _reading():
            for name, file in _walk(self.path, "", frozenset(self.path.resolve().parents)):
                found[name] = file
                if len(found) > MAX_FILES:
                    raise SourceError(f"{self.location}: holds more than {MAX_FILES:,} files. Name one part of it.")
        return found


@contextmanager
def _reading() -> Iterator[None]:
    """A folder that cannot be listed may hold episodes, so it is never passed over."""
    try:
        yield
    except OSError as error:
        raise SourceError(f"{error.filename}: {error.strerror}. Check that you may read it.") from error


def _visible(path: Path) -> list[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        return sorted((entry for entry in entries if not is_hidden(entry.name)), key=lambda entry: entry.name)


def _walk(path: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, LocalFile]]:
    real = path.resolve()
    if real in above:  # A link back up the tree.
        return
    for entry in _visible(path):
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        elif entry.is_file():
            yield prefix + entry.name, LocalFile.at(entry.path)
