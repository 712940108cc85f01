"""Where else an episode lies. A purge removes what Regrasp itself has left there, and names the sources."""

import os
import shutil
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regrasp.files.cache import keep
from regrasp.files.local import LocalFile
from regrasp.files.locks import is_held
from regrasp.files.originals import refuse_if_original
from regrasp.files.scratch import remove_abandoned
from regrasp.files.unfinished import unfinished_with
from regrasp.model.errors import RegraspError
from regrasp.store.objects import hash_file
from regrasp.store.purging import PurgeReach

_KEPT_FOR = ".regrasp-kept-for"


@dataclass(frozen=True)
class OutsideCopies:
    """Paths that hold some episodes.

    Attributes:
        leftovers: Unfinished copies, and recordings that are kept for the store.
        in_use: The folders of copies that are being written now.
        originals: The other files that they were ingested from, but those that the store links to.
    """

    leftovers: list[str]
    in_use: list[str]
    originals: list[str]


def keep_recordings_for(store: str, folder: Path) -> None:
    """Make a new folder the store's own, so that a purge reaches it. One that has files stays a source."""
    if not any(folder.glob("*")):
        keep(folder / _KEPT_FOR, os.fsencode(store))


def find_outside(store: str, ids: Set[str], reach: PurgeReach) -> OutsideCopies:
    found = OutsideCopies([], [], [])
    for folders in unfinished_with(ids):
        is_running = any(is_held(str(folder / "lock")) for folder in folders)
        (found.in_use if is_running else found.leftovers).extend(map(str, folders))
    for location, sha256 in sorted(set(_source_files(reach))):
        is_own = sha256 not in reach.shared and _is_kept_for(store, Path(location), sha256)
        (found.leftovers if is_own else found.originals).append(location)
    return found


def remove_leftovers(locations: Iterable[str]) -> list[str]:
    """Returns those that could not be removed."""
    for path in (paths := [*map(Path, locations)]):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    remove_abandoned(path.parent for path in paths if path.parent.match(".*.partial-*"))
    return [str(path) for path in paths if os.path.lexists(path)]


def _source_files(reach: PurgeReach) -> Iterator[tuple[str, str]]:
    """Each one's location and hash. A source that is a single file is also its own dataset."""
    for arrival in reach.arrivals:
        dataset = f"{arrival.source}/{arrival.name}".rstrip("/")
        for file in arrival.files:
            if (path := file.path) and not (file.sha256 in reach.blobs and reach.blobs[file.sha256].link):
                yield dataset if dataset.endswith(f"/{path}") else f"{dataset}/{path}", file.sha256


def _is_kept_for(store: str, file: Path, sha256: str) -> bool:
    with suppress(OSError, RegraspError):
        if file.with_name(_KEPT_FOR).read_bytes() == os.fsencode(store):
            refuse_if_original(str(file), (), replaces=True)  # Another store may link to it.
            return hash_file(LocalFile.at(file)) == sha256
    return False
