"""This user's record of the folders that unfinished copies use, and of the episodes in them, which a purge reads."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path

from regrasp.files.cache import state_folder


def note_unfinished(destination: str, *, folder: Path | None = None, episodes: Iterable[str] = ()) -> None:
    """Add to what is known of the copy for `destination`. A record that cannot be written stops no copy."""
    line = json.dumps([folder and str(folder.absolute()), list(episodes)])
    with suppress(OSError):
        (path := _record_of(destination)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as stream:
            stream.write(f"\n{line}")  # A kill may have cut the line before.


def forget_if_finished(destination: str) -> None:
    with suppress(OSError):
        if not _read(path := _record_of(destination))[0]:
            path.unlink()


def unfinished_with(episodes: Set[str]) -> Iterator[list[Path]]:
    """The folders of each copy that has any of these episodes."""
    for folders, held in map(_read, sorted((state_folder() / "unfinished").glob("*.jsonl"))):
        if not held.isdisjoint(episodes):
            yield folders


def _record_of(destination: str) -> Path:
    place = destination if "://" in destination else os.path.realpath(destination)
    return state_folder() / "unfinished" / f"{hashlib.sha256(os.fsencode(place)).hexdigest()[:32]}.jsonl"


def _read(record: Path) -> tuple[list[Path], set[str]]:
    """The folders that still exist, and the episodes."""
    folders, episodes = set[str](), set[str]()
    with suppress(OSError):
        for line in record.read_bytes().splitlines():
            with suppress(ValueError):
                folder, ids = json.loads(line)
                folders.add(folder or "")
                episodes.update(ids)
    return [Path(folder) for folder in sorted(folders) if os.path.lexists(folder)], episodes
