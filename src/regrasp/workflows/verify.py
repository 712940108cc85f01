"""`regrasp verify`: find damage, and name the episodes that it affects."""

from dataclasses import asdict, dataclass, field
from typing import Any

from regrasp.catalog.lookup import StorePath
from regrasp.engine.caches import clear_caches
from regrasp.ingestion.rebuilding import lacking_chunks
from regrasp.model.progress import Progress, no_progress
from regrasp.store import log, verifying
from regrasp.store.blobs import find_blobs
from regrasp.store.errors import DamagedStoreError
from regrasp.store.health import is_intact, mend_tables, read_suspects, write_suspects
from regrasp.store.objects import is_object_key
from regrasp.store.store import Store, explained
from regrasp.store.verifying import Damage


@dataclass
class VerifyResult:
    store: str
    full: bool
    commits: int = 0
    episodes: int = 0
    raw_files: int = 0
    linked_files: int = 0
    archived_files: int = 0
    without_raw: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)

    @property
    def affected(self) -> list[str]:
        return sorted({episode for damage in self.damage for episode in damage.episodes})

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "ok": not self.damage, "affected": self.affected}


def verify_store(
    store: StorePath = None,
    *,
    full: bool = False,
    archive: bool = False,
    repair: bool = False,
    progress: Progress = no_progress,
) -> VerifyResult:
    """Check the log, the tables, and that every object is there. Damage is a result, not an error.

    Args:
        full: Also hash every pack, raw file and linked file.
        archive: Also check the files that are archived.
        repair: Mend tables from their spare copies.
    """
    opened = Store.open(store)
    backend, result = opened.backend, VerifyResult(opened.location, full)
    try:
        snapshot = opened.snapshot()
    except DamagedStoreError as error:
        result.commits = log.last_number(backend, 0)
        result.damage = verifying.read_history(backend, result.commits)[1] or [Damage("log", str(error), "")]
        return result
    result.commits = snapshot.commit
    entries, result.damage = verifying.read_history(backend, snapshot.commit)
    tables = list(verifying.check_tables(snapshot, entries))
    if repair:
        with explained(opened.location):
            result.repaired = mend_tables(snapshot, [damage.place for damage in tables])
    result.damage += [damage for damage in tables if damage.place not in result.repaired]
    try:
        blobs = find_blobs(snapshot).values()
        result.episodes = len(snapshot.table("episodes", ["id"])["id"].unique())
        result.raw_files = len(blobs)
        result.linked_files, result.archived_files = (
            sum(bool(b.link) for b in blobs),
            sum(bool(b.archive) for b in blobs),
        )
        result.damage += verifying.check_references(snapshot)
        result.damage += verifying.check_packs(snapshot, full, progress)
        result.damage += verifying.check_raw(snapshot, full, archive, progress)
        if full:
            lost, result.without_raw = verifying.check_sources(snapshot, lacking_chunks(opened, snapshot, progress))
            result.damage += lost
        result.damage += verifying.check_purges(snapshot, entries)
    except DamagedStoreError as error:
        result.damage.append(Damage("tables", "the episodes could not be checked", str(error)))
    finally:
        clear_caches()
    # A quick check cannot see what a full one saw, so it forgets only what has been healed since.
    unhealed = {key for key in read_suspects(backend) if not full and backend.size(key) and not is_intact(backend, key)}
    write_suspects(backend, unhealed | {damage.place for damage in result.damage if is_object_key(damage.place)})
    return result
