"""Moving raw files to a cold location, each read back before the store's own is deleted, and bringing them back."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path, PurePosixPath

from regrasp.catalog.lookup import EpisodeName, select
from regrasp.files.originals import refuse_if_original
from regrasp.model.progress import Progress
from regrasp.store.annotations import default_author
from regrasp.store.archives import announce, open_archive
from regrasp.store.arrivals import source_paths
from regrasp.store.backends.base import Backend
from regrasp.store.backends.opening import open_backend
from regrasp.store.blobs import Blob, find_blobs, holders_of, transfer
from regrasp.store.errors import OvertakenError, StoreError
from regrasp.store.health import is_intact
from regrasp.store.lineage import Lineage
from regrasp.store.objects import RAW, object_key
from regrasp.store.retention import ArchiveResult, blobs_of, files_to_archive, ingested_before, result_of
from regrasp.store.store import Change, Snapshot, Store, explained

_KIND, _NAME = "retention", "archive"


@dataclass(frozen=True)
class RetentionRule:
    """The conditions that an episode must all meet. `older_than` counts from its ingest."""

    older_than: timedelta | None
    where: str | None
    episodes: Sequence[EpisodeName]
    include_released: bool

    def __post_init__(self) -> None:
        if self.older_than is None and self.where is None and not self.episodes:
            raise StoreError("archiving needs a retention rule. Give --older-than, --where or -e.")

    def files(self, snapshot: Snapshot) -> tuple[list[Blob], ArchiveResult]:
        ids = ingested_before(snapshot, select(snapshot, self.episodes, self.where), self.older_than)
        return files_to_archive(snapshot, ids, self.include_released)


def archive(store: Store, to: str, rule: RetentionRule, dry_run: bool, progress: Progress) -> ArchiveResult:
    snapshot, location = store.snapshot(), open_backend(to, "ARCHIVE").location
    if Path(location).is_relative_to(store.location):
        raise StoreError(f"{location}: lies inside the store, so nothing would be freed. Name a place outside it.")
    moving, result = rule.files(snapshot)
    if dry_run or not moving:
        return result
    cold = open_archive(store.backend, location)
    refuse_if_original(cold.location, source_paths(snapshot), replaces=False)
    moved = [replace(blob, object=_key_of(blob, 0), archive=cold.location) for blob in moving]
    with explained(f"{location} or {store.location}"):
        note = announce(store.backend, cold, [str(blob.object) for blob in moved])
    for done, blob in enumerate(moving, 1):
        _copy_checked(blob, store.backend, cold)
        progress("Archiving", done, len(moving))

    def prepare(change: Change) -> None:
        if change.base.commit > snapshot.commit and not set(moving) <= set(rule.files(change.base)[0]):
            for blob in moved if change.base.state.last_purge > snapshot.commit else ():
                if not find_blobs(change.base, [blob.sha256]):
                    cold.delete(str(blob.object))
            raise OvertakenError(f"{store.location}: changed meanwhile, and the rule now selects less. Run it again.")
        change.rows["blobs"] = [asdict(blob) for blob in moved]
        change.rows["condemned"] = [{"object": blob.object} for blob in moving]
        change.counts |= {"archived": len(result.episodes), "files": len(moved)}
        stated = {
            "older_than_days": None if rule.older_than is None else rule.older_than / timedelta(days=1),
            "where": rule.where,
            "named": len(rule.episodes),
            "include_released": rule.include_released,
        }
        change.add_document(_KIND, _NAME, {"author": default_author(), "to": location, "rule": stated})

    store.commit("archive", prepare)
    with explained(store.location):
        for key in (*(str(blob.object) for blob in moving), note):
            store.backend.delete(key)
    return result


def restore(store: Store, snapshot: Snapshot, ids: Sequence[str], dry_run: bool, progress: Progress) -> ArchiveResult:
    archived = [blob for blob in blobs_of(snapshot, Lineage(snapshot).family(ids)) if blob.archive]
    result = result_of(archived, holders_of(snapshot, [blob.sha256 for blob in archived]))
    if dry_run:
        return result
    restored = []
    for done, blob in enumerate(archived, 1):
        key = _key_of(blob, snapshot.state.generation)
        with explained(store.location):
            transfer(blob.holder(store.backend).file(str(blob.object), blob.size), blob.sha256, store.backend, key)
        restored.append(replace(blob, object=key, archive=None))
        progress("Restoring", done, len(archived))

    def prepare(change: Change) -> None:
        change.rows["blobs"] = [asdict(blob) for blob in restored]
        change.cites |= {str(blob.object) for blob in restored}
        change.counts |= {"restored": len(result.episodes), "files": len(restored)}

    store.apply("restore", prepare, since=snapshot)
    return result


def _key_of(blob: Blob, generation: int) -> str:
    return object_key(RAW, blob.sha256, generation, PurePosixPath(str(blob.object)).suffix)


def _copy_checked(blob: Blob, hot: Backend, cold: Backend) -> None:
    with explained(cold.location):
        if not is_intact(cold, key := _key_of(blob, 0)):
            transfer(blob.file(hot), blob.sha256, cold, key)
            if not is_intact(cold, key):
                raise StoreError(f"{cold.location}/{key}: differs from what was written. Nothing was moved.")
