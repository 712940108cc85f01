"""Finding damage, and the episodes that it affects."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from regrasp.model.errors import DamagedFileError
from regrasp.model.progress import Progress
from regrasp.store import log, tables
from regrasp.store.backends.base import Backend
from regrasp.store.blobs import Blob, find_blobs, follow_link, holders_of
from regrasp.store.catalog import copy_key
from regrasp.store.errors import DamagedStoreError
from regrasp.store.health import is_intact, listed_sizes, sizes_of
from regrasp.store.lineage import Lineage
from regrasp.store.log import LogEntry
from regrasp.store.packs import ids_in
from regrasp.store.store import Snapshot

_INGEST_AGAIN = "Ingest the source again."
_FROM_BACKUP = "Restore it from a backup."


@dataclass(frozen=True)
class Damage:
    """`place` is a key in the store, or a file elsewhere."""

    place: str
    problem: str
    remedy: str
    episodes: list[str] = field(default_factory=list)


def read_history(backend: Backend, last: int) -> tuple[list[LogEntry], list[Damage]]:
    """Every entry that can be read, and every break in their chain."""
    entries, damage = [], []
    parent: str | None = None
    for number in range(1, last + 1):
        try:
            entry, digest = log.read_entry(backend, number)
        except DamagedStoreError:
            damage.append(Damage(log.entry_key(number), "this commit is missing or was altered", _FROM_BACKUP))
            parent = ""
            continue
        if parent != "" and entry.parent != parent:
            damage.append(Damage(log.entry_key(number - 1), f"commit {number} followed another one", _FROM_BACKUP))
        entries.append(entry)
        parent = digest
    return entries, damage


def check_tables(snapshot: Snapshot, entries: list[LogEntry]) -> Iterator[Damage]:
    """Tables are small and hold the labels, so they are always hashed."""
    for entry in entries:
        for table, segment in entry.tables.items():
            key = snapshot.state.resolve(segment.object)
            if snapshot.catalog.intact(key, key) is not None:
                continue
            problem = f"the {table} table of commit {entry.number} is missing or corrupt"
            if (spare := snapshot.catalog.intact(key, copy_key(key))) is None:
                yield Damage(key, f"{problem}, and so is its spare copy", _FROM_BACKUP)
                continue
            rows = tables.decode(table, spare)
            column = "id" if table == "episodes" else "episode"
            episodes = sorted(set(rows[column].to_pylist())) if column in rows.schema.names else []
            yield Damage(key, problem, "Run `regrasp verify --repair`, or any ingest.", episodes)


def check_references(snapshot: Snapshot) -> Iterator[Damage]:
    def values(table: str, column: str) -> set[str]:
        return set(snapshot.table(table, [column])[column].to_pylist())

    held, purged = values("episodes", "id"), values("tombstones", "episode")
    stored = values("blobs", "sha256")
    videos = snapshot.rows("episodes", ["id", "videos"])
    breaks = {
        "episodes have no record of where they came from": held - values("arrivals", "episode"),
        "episodes point to video that is not recorded": {row["id"] for row in videos if set(row["videos"]) - stored},
        "labels refer to episodes that are not recorded": values("annotations", "episode") - held,
        "splits, releases or runs list episodes that are not recorded": values("citations", "episode") - held - purged,
        "purged episodes are still recorded": held & purged,
    }
    return (Damage("tables", problem, _FROM_BACKUP, sorted(ids)) for problem, ids in breaks.items() if ids)


def check_packs(snapshot: Snapshot, full: bool, progress: Progress) -> Iterator[Damage]:
    members, newest, superseded = defaultdict(set), {}, Lineage(snapshot).superseded
    for row in snapshot.rows("episodes", ["id", "pack"]):
        newest[row["id"]] = snapshot.state.resolve(row["pack"])
        members[newest[row["id"]]].add(row["id"])
    for done, (key, ids) in enumerate(members.items(), 1):
        is_sound = False
        with suppress(DamagedFileError):
            is_sound = ids <= ids_in(snapshot.backend, key) and (not full or is_intact(snapshot.backend, key))
        if not is_sound:
            is_in_use = any(newest[episode] == key and episode not in superseded for episode in ids)
            remedy = _INGEST_AGAIN if is_in_use else f"Only past commits and releases use it. {_FROM_BACKUP}"
            yield Damage(key, "this file of episodes' signals is missing or corrupt", remedy, sorted(ids))
        progress("Verifying episodes", done, len(members))


def check_raw(snapshot: Snapshot, full: bool, archive: bool, progress: Progress) -> Iterator[Damage]:
    """An archive may be slow or offline, so it is read only on request."""
    blobs = [blob for blob in find_blobs(snapshot).values() if archive or not blob.archive]
    sizes = listed_sizes(snapshot.backend, [blob.object for blob in blobs if blob.object and not blob.archive])
    problems = {}
    for done, blob in enumerate(blobs, 1):
        if problem := _raw_problem(snapshot.backend, blob, sizes, full):
            problems[blob] = problem
        progress("Verifying raw files", done, len(blobs))
    holders = holders_of(snapshot, [blob.sha256 for blob in problems])
    for dataset in snapshot.rows("datasets", ["id", "files"]) if problems else ():
        for sha256 in holders.keys() & {file["sha256"] for file in dataset["files"]}:
            holders[sha256] |= {
                row["episode"] for row in snapshot.rows("arrivals", ["episode"], dataset=[dataset["id"]])
            }
    for blob, problem in problems.items():
        remedy = "Put it back, or ingest the source again from where it now is." if blob.link else _INGEST_AGAIN
        yield Damage(str(blob.link or blob.object), problem, remedy, sorted(holders[blob.sha256]))


def check_sources(snapshot: Snapshot, incomplete: Collection[str]) -> tuple[list[Damage], list[str]]:
    """Episodes whose raw data is gone or `incomplete`; and, apart, those that a purge was told to leave so."""
    rows, known = snapshot.rows("arrivals", ["episode", "files"]), find_blobs(snapshot)
    listed = (row for row in rows if any(file["path"] for file in row["files"]))
    held = {row["episode"] for row in listed if all(file["sha256"] in known for file in row["files"])}
    lost = {row["episode"] for row in rows} - held - Lineage(snapshot).superseded.keys() | set(incomplete)
    purges = snapshot.versions("purge", "purges")
    dropped = lost & {episode for row in purges for episode in row["document"].get("without_raw", ())}
    problem, remedy = "the raw data of some episodes is gone", "Ingest their source again with --rescan."
    return [Damage("raw", problem, remedy, sorted(lost - dropped))] if lost - dropped else [], sorted(dropped)


def check_purges(snapshot: Snapshot, entries: list[LogEntry]) -> Iterator[Damage]:
    commits = [entry.number for entry in entries if entry.action == "purge"]
    keys = [row["object"] for row in snapshot.rows("condemned") if row["commit"] in commits and not row["archive"]]
    for key, size in sizes_of(snapshot.backend, keys).items():
        if size is not None:
            yield Damage(key, "a purge was interrupted before it deleted this", "Run `regrasp gc --grace 0`.")


def _raw_problem(backend: Backend, blob: Blob, sizes: dict[str, int | None], full: bool) -> str | None:
    if blob.object is None:
        try:
            follow_link(blob, rehash=full)
        except DamagedFileError as error:
            return str(error).removeprefix(f"{blob.link}: ").partition(". ")[0]
        return None
    holder = blob.holder(backend)
    size = holder.size(blob.object) if blob.archive else sizes[blob.object]
    what = f"this raw file, archived at {blob.archive}," if blob.archive else "this raw file"
    if size != blob.size:
        return f"{what} is missing" if size is None else f"{what} has {size:,} bytes and should have {blob.size:,}"
    return f"{what} is corrupt" if full and not is_intact(holder, blob.object) else None
