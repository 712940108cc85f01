"""The numbered log. Creating its next entry is the one step that changes a store.

An entry has its `number`, `time`, `action` and `counts`, its `parent`'s SHA-256, and a random `stamp`. `tables` gives
the `object` and `rows` that each table gained, and `versions` each document's new version. Read an object that is in
`replaces` as its replacement, at every commit. `checksum` is the SHA-256 of the other fields as JSON, with sorted keys
and no spaces. `min_reader` is the oldest format that understands the entry, and `written_by` the version of Regrasp
that wrote it. The log holds no personal data.

A writer makes its objects durable, and then creates the next entry only if it is absent. If that seems to fail, it
reads the entry back to learn who won. The loser checks its assumptions again, and retries. Nothing is deleted until a
commit lists it in `condemned`.
"""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from regrasp._version import __version__
from regrasp.model.errors import RegraspError
from regrasp.model.validation import adapter
from regrasp.store.backends.base import Backend
from regrasp.store.errors import DamagedStoreError, NewerStoreError, OutcomeUnknownError, StoreError
from regrasp.store.objects import sha256_of

FORMAT = 1
LOG = "log"
_RESTORE = "Restore that file from a backup; until then the store refuses to go on, so that nothing more is lost."


@dataclass(frozen=True, kw_only=True)
class Segment:
    """The rows that one commit added to one table."""

    object: str
    rows: int


@dataclass(frozen=True, kw_only=True)
class LogEntry:
    """One commit. Names of people, paths and free text belong in tables, which a purge can rewrite.

    Attributes:
        parent: The hash of the previous entry's bytes.
        min_reader: The oldest format version that understands this entry.
        stamp: Unique to one attempt, so that a writer can recognise its own entry.
        versions: The new version of each document, by `kind/name`.
        replaces: Objects that stand in for earlier ones from now on, at every commit.
    """

    number: int
    parent: str | None
    min_reader: int = FORMAT
    written_by: str = __version__
    stamp: str = field(default_factory=lambda: uuid.uuid4().hex)
    time: datetime = field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    action: str
    counts: dict[str, int] = field(default_factory=dict)
    tables: dict[str, Segment] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    replaces: dict[str, str] = field(default_factory=dict)


def entry_key(number: int) -> str:
    return f"{LOG}/{number:012d}.json"


def last_number(backend: Backend, after: int) -> int:
    names = (item.key.removeprefix(f"{LOG}/").removesuffix(".json") for item in backend.list(LOG, entry_key(after)))
    return max((int(name) for name in names if len(name) == 12 and name.isdecimal()), default=after)


def read_entry(backend: Backend, number: int) -> tuple[LogEntry, str]:
    """The entry, and the hash by which its child names it."""
    place = f"{backend.location}/{entry_key(number)}"
    content = backend.get(entry_key(number))
    if content is None:
        raise DamagedStoreError(f"{place}: commit {number} is missing from the log. {_RESTORE}")
    try:
        document = json.loads(content)
        refuse_if_newer(backend.location, document["min_reader"], document["written_by"])
        checksum = document.pop("checksum")
        entry = adapter(LogEntry).validate_python(document)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedStoreError(f"{place}: commit {number} is not readable. {_RESTORE}") from error
    if checksum != _checksum(document) or entry.number != number:
        raise DamagedStoreError(f"{place}: commit {number} was altered. {_RESTORE}")
    return entry, sha256_of(content)


def holds(backend: Backend, number: int, digest: str) -> bool:
    """Whether the log has that very commit, which only this store and its later copies do."""
    with suppress(OSError):  # Such as a file in its place.
        return sha256_of(backend.get(entry_key(number)) or b"") == digest
    return False


def read_child(backend: Backend, number: int, parent: str | None) -> tuple[LogEntry, str]:
    entry, digest = read_entry(backend, number)
    if entry.parent != parent:
        raise DamagedStoreError(
            f"{backend.location}/{entry_key(number - 1)}: is not the commit that commit {number} followed. {_RESTORE}"
        )
    return entry, digest


def append(backend: Backend, entry: LogEntry) -> str | None:
    """Return the entry's hash, or `None` if another writer took its number."""
    document = adapter(LogEntry).dump_python(entry, mode="json")
    content = json.dumps({**document, "checksum": _checksum(document)}, indent=1).encode() + b"\n"
    failure: Exception | None = None
    try:
        if backend.create(entry_key(entry.number), content):
            return sha256_of(content)
    except (OSError, RegraspError) as error:
        failure = error
    # A lost reply, or a retried request that collided with its own success: only reading back tells.
    try:
        found = backend.get(entry_key(entry.number))
    except (OSError, RegraspError) as error:
        raise OutcomeUnknownError(
            f"{backend.location}: commit {entry.number} could not be confirmed ({error}). The store is whole either "
            "way: see `regrasp log`, or run the command again."
        ) from error
    if found is None and failure is not None:
        if isinstance(failure, OSError):
            raise failure
        raise OutcomeUnknownError(  # A request that timed out can still arrive.
            f"{failure} Commit {entry.number} has not appeared. The store is whole either way."
        ) from failure
    return sha256_of(content) if found == content else None


def refuse_if_newer(location: str, min_reader: int, written_by: str) -> None:
    if not isinstance(min_reader, int):
        raise StoreError(f"{location}: its format version is not a number. Check that this is a Regrasp store.")
    if min_reader > FORMAT:
        raise NewerStoreError(
            f"{location}: was written by Regrasp {written_by} in format {min_reader}, and Regrasp {__version__} "
            f"reads formats up to {FORMAT}. Upgrade with `pip install --upgrade regrasp`."
        )


def _checksum(document: object) -> str:
    return sha256_of(json.dumps(document, sort_keys=True, separators=(",", ":")).encode())
