"""What a purge must know about cold locations: what may lie there, and whether they can be reached."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress

from regrasp.model.errors import RegraspError
from regrasp.store import log
from regrasp.store.backends.base import Backend
from regrasp.store.backends.opening import open_backend
from regrasp.store.objects import hash_in, sha256_of
from regrasp.store.store import Snapshot

_MARKER = "regrasp-archive.json"
_NOTES = "archiving"


def open_archive(store: Backend, location: str) -> Backend:
    """Each store has a folder of its own there, so that one's purge cannot remove another's files."""
    return open_backend(f"{location}/{log.read_entry(store, 1)[1][:16]}", "ARCHIVE")


def announce(store: Backend, archive: Backend, keys: Collection[str]) -> str:
    """Note the copies about to be made, which no commit will cite if this is interrupted. Returns the note's key."""
    note = json.dumps({"archive": archive.location, "objects": sorted(keys)}).encode()
    key = f"{_NOTES}/{sha256_of(note)}.json"
    archive.put(_MARKER, b'{"format": "regrasp-archive"}\n')
    store.put(key, note)
    return key


def announced(store: Backend, hashes: Collection[str]) -> Iterator[tuple[str, str]]:
    """The key and archive of each copy of these files that an unfinished `archive` may have made."""
    for item in store.list(_NOTES):
        with suppress(ValueError):
            note = json.loads(store.get(item.key) or b"")
            yield from ((key, note["archive"]) for key in note["objects"] if hash_in(key) in hashes)


def delete_condemned(snapshot: Snapshot) -> list[str]:
    """Returns the archives where that failed. On a drive that is not mounted, deleting would seem to succeed."""
    rows, unreachable = [row for row in snapshot.rows("condemned") if row["archive"]], []
    for location in sorted({row["archive"] for row in rows}):
        try:
            archive = open_backend(location, "ARCHIVE")
            if archive.size(_MARKER) is None:
                raise FileNotFoundError(location)
            for row in (row for row in rows if row["archive"] == location):
                archive.delete(row["object"])
        except (OSError, RegraspError):
            unreachable.append(location)
    return unreachable
