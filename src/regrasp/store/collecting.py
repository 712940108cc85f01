"""Garbage collection: say in the log what will go, and only then delete it."""

import time
from dataclasses import dataclass, field, replace

from regrasp.store import log
from regrasp.store.archives import delete_condemned
from regrasp.store.backends.base import Listed
from regrasp.store.backends.local import SCRATCH
from regrasp.store.blobs import find_blobs
from regrasp.store.catalog import CATALOG, CHECKPOINT, copy_key, merged_keys
from regrasp.store.landmarks import landmarks_key
from regrasp.store.objects import PACKS, RAW, TABLES, is_object_key
from regrasp.store.store import Change, Snapshot, Store, explained

SCRATCH_GRACE_S = 600


@dataclass(frozen=True)
class Garbage:
    """What a collection deletes, and what it leaves.

    Attributes:
        objects: Those that no commit cites.
        leftovers: Scratch files, and catalog files that nothing uses.
        too_young: Objects that no commit cites yet, spared by the grace period.
        unreachable: Archives in which purged files could not be deleted.
    """

    objects: list[Listed] = field(default_factory=list)
    leftovers: list[Listed] = field(default_factory=list)
    too_young: int = 0
    unreachable: list[str] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(item.size for item in (*self.objects, *self.leftovers))


class _CitedObjects:
    """What the log cites. Reading it again after a lost race reads only the new entries."""

    def __init__(self) -> None:
        self._tables: set[str] = set()
        self._digest: str | None = None
        self._commit = 0

    def cited(self, snapshot: Snapshot) -> set[str]:
        for number in range(self._commit + 1, snapshot.commit + 1):
            entry, self._digest = log.read_child(snapshot.backend, number, self._digest)
            self._tables |= {segment.object for segment in entry.tables.values()}
            self._commit = number
        packs = snapshot.table("episodes", ["pack"])["pack"].unique().to_pylist()
        raw = {blob.object for blob in find_blobs(snapshot).values() if blob.object and not blob.archive}
        return raw | {snapshot.state.resolve(key) for key in (*self._tables, *packs)}


def collect(
    store: Store, grace_s: float, *, dry_run: bool = False, scratch_grace_s: float = SCRATCH_GRACE_S
) -> Garbage:
    """Nothing records whose a scratch file is, so those have a grace period of their own."""
    backend, citations = store.backend, _CitedObjects()
    cutoff_s = time.time() - grace_s if grace_s else float("inf")  # With no grace, the server's clock plays no part.
    # Listed before the log is read: whatever is committed meanwhile is then seen to be cited.
    objects = [item for area in (RAW, PACKS, TABLES) for item in backend.list(area) if is_object_key(item.key)]
    scratch = [item for item in backend.list(SCRATCH) if time.time() - item.modified_s >= scratch_grace_s]
    others = [*backend.list(CATALOG), *scratch]
    found = Garbage()

    def condemn(change: Change) -> None:
        nonlocal found
        base = change.base
        cited = citations.cited(base)
        uncited = [item for item in objects if item.key not in cited]
        condemned = base.rows("condemned", object=[item.key for item in uncited])
        already = {row["object"] for row in condemned if not row["archive"]}
        going = [item for item in uncited if item.key in already or item.modified_s <= cutoff_s]
        in_use = {CHECKPOINT, landmarks_key(base.state), *map(copy_key, cited), *merged_keys(base.state)}
        leftovers = [item for item in others if item.key not in in_use and item.modified_s <= cutoff_s]
        found = Garbage(going, leftovers, len(uncited) - len(going))
        if not dry_run:
            change.rows["condemned"] = [{"object": item.key} for item in going if item.key not in already]
            change.counts["condemned"] = len(change.rows["condemned"])

    store.commit("gc", condemn)
    if not dry_run:
        with explained(store.location):
            for item in (*found.objects, *found.leftovers):
                backend.delete(item.key)
                if item.key.startswith(f"{TABLES}/"):
                    backend.delete(copy_key(item.key))
        return replace(found, unreachable=delete_condemned(store.snapshot()))
    return found
