"""Opening a store, reading it at a commit, and committing to it."""

import json
import os
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import pyarrow as pa

from regrasp._version import __version__
from regrasp.files.links import forget_store, is_noted, linked_by, note_linked, usual_store
from regrasp.files.reviews import forget_review, note_reviews, reviews_in
from regrasp.files.scratch import is_scratch
from regrasp.model.errors import RegraspError
from regrasp.store import MARKER as MARKER
from regrasp.store import log, tables
from regrasp.store.backends.base import Backend
from regrasp.store.backends.opening import open_backend
from regrasp.store.catalog import COMMITS_PER_CHECKPOINT, Catalog, copy_key
from regrasp.store.errors import DamagedStoreError, OvertakenError, StoreError
from regrasp.store.linking import folders_of_links
from regrasp.store.log import LogEntry, Segment
from regrasp.store.objects import TABLES, generation_of, object_key, sha256_of
from regrasp.store.rows import DocumentVersion
from regrasp.store.state import State
from regrasp.store.tables import Row

_PATIENCE_S = 600
_DECIDING = ("label", "split", "license", "purge")
_DECISIONS = ("annotations/review", "annotations/labels", "split/")
_Result = TypeVar("_Result")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


@dataclass(frozen=True)
class Snapshot:
    """The store as it was after one commit. Purged episodes are absent from every snapshot."""

    backend: Backend
    catalog: Catalog
    state: State
    commit: int

    @property
    def location(self) -> str:
        return self.backend.location

    @property
    def head(self) -> "Snapshot":
        return self.at(self.state.commit)

    def at(self, commit: int) -> "Snapshot":
        if not 0 <= commit <= self.state.commit:
            raise StoreError(
                f"{self.location}: has no commit {commit}; the newest is {self.state.commit}. See `regrasp log`."
            )
        return Snapshot(self.backend, self.catalog, self.state, commit)

    def refuse_if_purged_since(self, earlier: "Snapshot") -> None:
        if self.state.last_purge > earlier.commit:
            raise OvertakenError(f"{self.location}: a purge ran meanwhile. Nothing more was committed; run it again.")

    def table(
        self, table: str, columns: Sequence[str] | None = None, since: int = 1, **match: Collection[Any]
    ) -> pa.Table:
        """Rows in the order in which they were added; `column=values` keeps those with one of the values."""
        return self.unordered(table, columns, since, **match).sort_by([(name, "ascending") for name in tables.ORDER])

    def unordered(
        self, table: str, columns: Sequence[str] | None = None, since: int = 1, **match: Collection[Any]
    ) -> pa.Table:
        return self.catalog.read(self.state, table, columns, next(iter(match.items()), None), since, self.commit)

    def in_parts(self, table: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """For a table that may not fit in memory: its rows a file at a time, in no set order."""
        return self.catalog.read_parts(self.state, table, [*columns, *tables.ORDER], None, 1, self.commit)

    def rows(
        self, table: str, columns: Sequence[str] | None = None, since: int = 1, **match: Collection[Any]
    ) -> list[Row]:
        return list(self.table(table, columns, since, **match).to_pylist())

    def versions(self, kind: str, name: str) -> list[DocumentVersion]:
        """Every version of a document, oldest first, with `document` parsed."""
        if f"{kind}/{name}" not in self.state.versions:
            return []
        return _parsed(self.table("documents", key=[f"{kind}/{name}"]))

    def document(self, kind: str, name: str, version: int | None = None) -> DocumentVersion | None:
        """One version of a document, by default the newest."""
        if f"{kind}/{name}" not in self.state.versions:
            return None
        rows = self.table("documents", key=[f"{kind}/{name}"])
        if version is not None:
            rows = rows.filter(tables.among(rows["version"], [version])) if abs(version) < 2**63 else rows[:0]
        return next(iter(_parsed(rows[-1:])), None)

    def names(self, kind: str) -> list[str]:
        return sorted(set(self.table("documents", ["name"], kind=[kind])["name"].to_pylist()))

    def entries(self, first: int = 1) -> Iterator[LogEntry]:
        return (log.read_entry(self.backend, number)[0] for number in range(first, self.commit + 1))


def _parsed(documents: pa.Table) -> list[DocumentVersion]:
    rows: list[DocumentVersion] = documents.drop_columns("document").to_pylist()
    for row, text in zip(rows, documents["document"].to_pylist(), strict=True):
        row["document"] = json.loads(text)
    return rows


@dataclass
class Change:
    """One commit in the making, on top of `base`. A change to which nothing was added commits nothing.

    Attributes:
        cites: Objects that were written for it and that its rows point to.
    """

    base: Snapshot
    rows: dict[str, list[Mapping[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    counts: dict[str, int] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    replaces: dict[str, str] = field(default_factory=dict)
    cites: set[str] = field(default_factory=set)

    def next_version(self, kind: str, name: str) -> int:
        key = f"{kind}/{name}"
        return self.versions.get(key, self.base.state.versions.get(key, 0)) + 1

    def add_document(self, kind: str, name: str, document: Mapping[str, Any]) -> int:
        """Add the next version of a named document, and return its number."""
        refuse_bad_name(name)
        key, version = f"{kind}/{name}", self.next_version(kind, name)
        self.versions[key] = version
        row = {"key": key, "kind": kind, "name": name, "version": version, "document": to_json(document)}
        self.rows["documents"].append(row)
        return version


class Store:
    """Any number of processes may read and write one store at once. One `Store` serves one thread."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._catalog = Catalog(backend)
        self._state = self._catalog.load_checkpoint()
        self._checkpointed = self._state.commit

    @classmethod
    def open(cls, location: str | os.PathLike[str] | Backend | None = None, *, create: bool = False) -> "Store":
        """Open `location`, else `REGRASP_STORE`, else `./regrasp-store`."""
        backend = backend_at(location)
        marker = backend.get(MARKER)
        if marker is None and create:
            marker = _create(backend)
        if marker is None:
            raise StoreError(
                f"{backend.location}: no store is here. Start one with `regrasp ingest SOURCE`, or name another "
                "with --store or REGRASP_STORE."
            )
        try:
            document = json.loads(marker)
            log.refuse_if_newer(backend.location, document["min_reader"], document["written_by"])
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedStoreError(
                f"{backend.location}/{MARKER}: is not readable. Copy that file from any other store."
            ) from error
        if not is_noted(backend.location):  # It may have been moved here, or made by someone else.
            cls(backend).note_links()
        return cls(backend)

    @property
    def location(self) -> str:
        return self.backend.location

    def snapshot(self, commit: int | None = None) -> Snapshot:
        """The present state, or that after `commit`."""
        last = log.last_number(self.backend, self._state.commit)
        if last - self._checkpointed >= COMMITS_PER_CHECKPOINT:  # Another process has probably saved a newer one.
            saved = self._catalog.load_checkpoint()
            if saved.commit > self._checkpointed:
                self._state, self._checkpointed = saved, saved.commit
        entries, digest = [], self._state.digest
        for number in range(self._state.commit + 1, last + 1):
            entry, digest = log.read_child(self.backend, number, digest)
            entries.append((entry, digest))
        self._advance(entries)
        present = Snapshot(self.backend, self._catalog, self._state, self._state.commit)
        return present if commit is None else present.at(commit)

    def commit(self, action: str, prepare: Callable[[Change], object]) -> LogEntry | None:
        """Commit what `prepare` adds to a change, or return `None` if it adds nothing.

        After losing a race, `prepare` runs again on the newer state, so whatever it assumed is checked again.
        """
        deadline, written = time.monotonic() + _PATIENCE_S, set[str]()
        attempt = 0
        while time.monotonic() < deadline:
            change = Change(self.snapshot())
            prepare(change)
            if not (any(change.rows.values()) or change.replaces):
                return None
            _refuse_if_condemned(change)
            with explained(self.location):
                segments = {
                    table: Segment(object=self.put_table(tables.encode_rows(table, rows), written), rows=len(rows))
                    for table, rows in change.rows.items()
                    if rows
                }
                entry = LogEntry(
                    number=change.base.commit + 1,
                    parent=change.base.state.digest,
                    action=action,
                    counts={name: count for name, count in change.counts.items() if count},
                    tables=segments,
                    versions=change.versions,
                    replaces=change.replaces,
                )
                digest = log.append(self.backend, entry)
            if digest is not None:
                self._advance([(entry, digest)])
                if action in _DECIDING:
                    self._note_decisions()
                return entry
            attempt += 1
            time.sleep(random.uniform(0, min(0.005 * 2 ** min(attempt, 8), 1.0)))
        raise StoreError(f"{self.location}: other commands kept writing to it for {_PATIENCE_S} s. Run it again.")

    def apply(self, action: str, prepare: Callable[[Change], _Result], *, since: Snapshot | None = None) -> _Result:
        """Commit, and return what `prepare` last did. It stops if a purge has run `since` its input was read."""
        results = []

        def attempt(change: Change) -> None:
            if since is not None:
                change.base.refuse_if_purged_since(since)
            results.append(prepare(change))

        self.commit(action, attempt)
        return results[-1]

    def note_links(self) -> None:
        """Bring the user's record of linked folders up to date, so that no command replaces one."""
        with suppress(RegraspError, OSError):  # The command itself reports a store that cannot be read.
            snapshot, folders = self.snapshot(), set[str]()
            if (links := snapshot.unordered("blobs", ["link"])["link"]).null_count < len(links):
                folders = folders_of_links(
                    snapshot.table("blobs", ["sha256", "link"]), snapshot.table("datasets", ["source", "name"])
                )
            note_linked(self.location, folders)
            if self._state.last_purge or any(key.startswith(_DECISIONS) for key in self._state.versions):
                self._note_decisions()

    def _note_decisions(self) -> None:
        """Record that its folders must not be copied without it, as it is now or later."""
        if is_scratch(self.location, "store"):
            return
        with suppress(RegraspError):  # The commit stands all the same.
            holds = cache(lambda commit, digest: not commit or log.holds(self.backend, commit, digest))
            folders = [review.folder for review in reviews_in(self.location) if holds(review.commit, review.digest)]
            folders += linked_by(self.location)
            note_reviews(self.location, folders, self._state.commit, self._state.digest or "")

    def put_table(self, content: bytes, written: set[str]) -> str:
        """Store a table's rows and their spare copy for a commit to cite, unless their key is already `written`."""
        key = object_key(TABLES, sha256_of(content), self._state.generation, ".parquet")
        if key not in written:
            self.backend.put(key, content)
            self.backend.put(copy_key(key), content)
            written.add(key)
        return key

    def checkpoint(self) -> None:
        self._state = self._catalog.checkpoint(self._state)
        self._checkpointed = self._state.commit

    def _advance(self, entries: list[tuple[LogEntry, str]]) -> None:
        if not entries:
            return
        self._state = self._state.after(entries)
        if self._state.commit - self._checkpointed >= COMMITS_PER_CHECKPOINT:
            with suppress(OSError, RegraspError):  # It only saves time; what needs a damaged table will say so.
                self.checkpoint()


def backend_at(location: str | os.PathLike[str] | Backend | None) -> Backend:
    location = usual_store() if location is None else location
    return open_backend(os.fspath(location)) if isinstance(location, str | os.PathLike) else location


def refuse_bad_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise StoreError(f"{name!r} cannot be a name. Use up to 100 letters, digits, dots, dashes and underscores.")


def to_json(document: object) -> str:
    return json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)


@contextmanager
def explained(location: str) -> Iterator[None]:
    """Turn a failed write into an error that says that the store is unharmed."""
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"{location}: cannot be written: {error.strerror or error}. What was committed before is intact. "
            "Check the free space and your permissions, and run the command again."
        ) from error


def _create(backend: Backend) -> bytes | None:
    stranger = next((item.key for item in backend.list("") if not item.key.startswith(("tmp/", "."))), None)
    if stranger is not None:
        if marker := backend.get(MARKER):  # Another writer was quicker.
            return marker
        raise StoreError(
            f"{backend.location}: is not a store and is not empty (it holds {stranger}). "
            "Name a new or empty place with --store."
        )
    forget_store(backend.location)  # An earlier store of this name. Only its decisions are still missed.
    for review in (review for review in reviews_in(backend.location) if not review.commit):
        forget_review(review)
    document = {"format": "regrasp-store", "min_reader": log.FORMAT, "written_by": __version__}
    with explained(backend.location):
        backend.create(MARKER, json.dumps(document, indent=1).encode() + b"\n")
        if backend.create(MARKER, json.dumps(document, indent=1).encode() + b"\n"):
            backend.delete(MARKER)
            raise StoreError(
                f"{backend.location}: this server ignores conditional puts (If-None-Match), so two writers would "
                "overwrite each other. Upgrade it, or keep the store elsewhere."
            )
    return backend.get(MARKER)


def _refuse_if_condemned(change: Change) -> None:
    old = [key for key in change.cites if generation_of(key) < change.base.state.generation]
    if old and change.base.table("condemned", ["object"], object=old):
        raise OvertakenError(
            f"{change.base.location}: a gc or purge removed objects that this command had just written. "
            "Nothing was committed; run it again."
        )
