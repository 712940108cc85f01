"""Destinations that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from regrasp.model.errors import DestinationError

# A copy or an export in MCAP or Rerun lacks the first.
DATASET_MARKERS = ("meta/info.json", "meta/provenance.json", "meta/release.json")


class Destination(Protocol):
    @property
    def location(self) -> str: ...

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        """Raise `DestinationError`, having written nothing, if it is taken or touches one of `sources`."""

    def staged(self, version_tag: str) -> AbstractContextManager[Path]:
        """Give an empty local folder, published on a clean exit and discarded on any other."""


@dataclass(frozen=True)
class LocalDestination:
    path: Path
    overwrite: bool = False

    @property
    def location(self) -> str:
        return str(self.path)

    def refuse_if_unsafe(self, sources: Sequence[str]) -> None:
        for source in sources:
            if "://" not in source and (_is_within(self.path, Path(source)) or _is_within(Path(source), self.path)):
                raise DestinationError(
                    f"{self.path}: is the source, lies inside it or contains it, and sources are never changed. "
                    "Choose another destination."
                )
        if _is_within(Path.cwd(), self.path):
            raise DestinationError(f"{self.path}: is or contains the working folder. Name a new folder.")
        if not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir())):
            return
        if not any((self.path / marker).is_file() for marker in DATASET_MARKERS):
            raise DestinationError(
                f"{self.path}: already exists and is not a dataset, so even --overwrite leaves it alone. "
                "Choose another destination."
            )
        if not self.overwrite:
            raise DestinationError(f"{self.path}: already exists. Choose another destination, or pass --overwrite.")

    @contextmanager
    def staged(self, version_tag: str) -> Iterator[Path]:
        target = self.path.resolve()
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            # Beside the target, so that publishing is a rename.
            with tempfile.TemporaryDirectory(
                prefix=f".{target.name}.partial-", dir=target.parent, ignore_cleanup_errors=True
            ) as work:
                staging = Path(work, "new")
                staging.mkdir()
                yield staging
                _flush(staging)
                self.refuse_if_unsafe(())  # It may have been taken meanwhile.
                _swap(staging, target, Path(f"{work}-replaced"))
        except OSError as error:
            raise DestinationError(
                f"{self.path}: cannot be written: {error.strerror or error}. Nothing was published. "
                "Check the free space and your permissions there."
            ) from error


def _is_within(inner: Path, outer: Path) -> bool:
    """By identity and not by name, for links and for drives that ignore letter case."""
    real = inner.resolve()
    return outer.exists() and any(place.exists() and place.samefile(outer) for place in (real, *real.parents))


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
