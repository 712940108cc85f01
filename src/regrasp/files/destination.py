"""Destinations that appear whole or not at all."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from regrasp.files.local import LocalFile
from regrasp.files.originals import refuse_if_original
from regrasp.files.ownership import HeldFile, refuse_to_replace, write_inventory
from regrasp.files.places import with_parents
from regrasp.files.scratch import ScratchFolder
from regrasp.model.errors import DestinationError


class Destination(Protocol):
    @property
    def location(self) -> str: ...

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        """Raise `DestinationError`, having written nothing, unless a copy here would lose and alter nothing.

        It may touch none of `sources`, no store, and nothing that a store links to. What is there already must be a
        copy that Regrasp wrote and nobody has changed.
        """

    def staged(self, version_tag: str) -> AbstractContextManager[Path]:
        """Give an empty local folder, published on a clean exit and discarded on any other."""


@dataclass(frozen=True)
class LocalDestination:
    path: Path
    overwrite: bool = False
    _known: dict[LocalFile, HeldFile] = field(default_factory=dict, compare=False)  # So that each is hashed once.

    @property
    def location(self) -> str:
        return str(self.path)

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        is_taken = os.path.lexists(self.path)
        refuse_if_original(self.location, sources, replaces=is_taken)
        if not is_taken:
            return
        with explained(self.path):
            if self.path.exists() and any(map(self.path.samefile, with_parents("."))):
                raise DestinationError(f"{self.path}: is or contains the working folder. Name a new folder.")
            if self.path.exists() and not self.path.is_dir():
                raise DestinationError(f"{self.path}: is a file, so even --overwrite leaves it alone. Name a folder.")
            refuse_to_replace(self.location, dict(self._held(self.path, "")), self.overwrite)

    @contextmanager
    def staged(self, version_tag: str) -> Iterator[Path]:
        with staged_folder(self.path, lambda: self.refuse_if_unsafe(())) as staging:
            yield staging
            write_inventory(staging)

    def _held(self, folder: Path, prefix: str) -> Iterator[tuple[str, HeldFile]]:
        """Hidden files too. Regrasp writes no links, so one is somebody else's."""
        for path in folder.iterdir() if folder.exists() else ():
            if path.is_symlink() or not (path.is_dir() or path.is_file()):
                yield prefix + path.name, HeldFile(math.inf, str, bytes)
            elif path.is_dir():
                yield from self._held(path, f"{prefix}{path.name}/")
            else:
                file = LocalFile.at(path)
                yield prefix + path.name, self._known.setdefault(file, HeldFile.of(file, file.modified_ns / 1e9))


@contextmanager
def staged_upload(destination: Destination, upload: Callable[[Path], None]) -> Iterator[Path]:
    """Give an empty temporary folder, and `upload` it on a clean exit if `destination` is then still safe."""
    with tempfile.TemporaryDirectory(prefix="regrasp-upload-", ignore_cleanup_errors=True) as work:
        staging = Path(work, "new")
        staging.mkdir()
        yield staging
        write_inventory(staging)
        destination.refuse_if_unsafe(())
        upload(staging)


@contextmanager
def staged_folder(path: Path, refuse_if_taken: Callable[[], None]) -> Iterator[Path]:
    """Give an empty folder, which takes the place of `path` on a clean exit unless `refuse_if_taken` then raises."""
    target = Path(os.path.realpath(path))
    with explained(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with closing(ScratchFolder("partial", beside=target)) as work:  # So that publishing is a rename.
            staging = work.path / "new"
            staging.mkdir()
            yield staging
            _flush(staging)
            refuse_if_taken()
            _swap(staging, target, Path(f"{work.path}-replaced"))


@contextmanager
def explained(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DestinationError(
            f"{path}: cannot be written: {error.strerror or error}. Nothing was published. "
            "Check the free space and your permissions there."
        ) from error


def _flush(folder: Path) -> None:
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("r+b") as stream:
                os.fsync(stream.fileno())


def _swap(new: Path, target: Path, aside: Path) -> None:
    if target.exists():
        target.rename(aside)
    try:
        new.rename(target)
    except BaseException:
        if aside.exists():
            aside.rename(target)
        raise
    shutil.rmtree(aside, ignore_errors=True)
