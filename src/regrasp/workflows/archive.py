"""`regrasp archive`: move raw data to a cold location by a retention rule, and bring it back."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from pathlib import Path, PurePosixPath

from regrasp.catalog.lookup import EpisodeName, StorePath, select
from regrasp.files.originals import refuse_if_original
from regrasp.model.progress import Progress, no_progress
from regrasp.store.annotations import default_author
from regrasp.store.archives import announce, open_archive
from regrasp.store.arrivals import source_paths
from regrasp.store.backends.opening import open_backend
from regrasp.store.blobs import Blob, find_blobs, holders_of, transfer
from regrasp.store.errors import OvertakenError, StoreError
from regrasp.store.health import is_intact
from regrasp.store.lineage import Lineage
from regrasp.store.objects import RAW, object_key
from regrasp.store.retention import ArchiveResult, blobs_of, files_to_archive, ingested_before, result_of
from regrasp.store.store import Change, Snapshot, Store, explained

_KIND, _NAME = "retention", "archive"


def archive_episodes(
    to: str,
    *,
    store: StorePath = None,
    older_than: timedelta | None = None,
    where: str | None = None,
    episodes: Sequence[EpisodeName] = (),
    include_released: bool = False,
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ArchiveResult:
    """Move the raw files of the episodes that meet every given condition. Signals and labels stay.

    Args:
        to: A folder or an `s3://` prefix.
        older_than: How long ago an episode must have been ingested.
    """
    if older_than is None and where is None and not episodes:
        raise StoreError("archiving needs a retention rule. Give --older-than, --where or -e.")
    opened = Store.open(store)
    snapshot, cold = opened.snapshot(), open_backend(to, "ARCHIVE").location
    if Path(cold).is_relative_to(opened.location):
        raise StoreError(f"{cold}: lies inside the store, so nothing would be freed. Name a place outside it.")

    def plan(base: Snapshot) -> tuple[list[Blob], ArchiveResult]:
        return files_to_archive(
            base, ingested_before(base, select(base, episodes, where), older_than), include_released
        )

    moving, result = plan(snapshot)
    if dry_run or not moving:
        return result
    archive, moved = open_archive(opened.backend, cold), {}
    refuse_if_original(archive.location, source_paths(snapshot), replaces=False)
    keys = {blob: object_key(RAW, blob.sha256, 0, PurePosixPath(str(blob.object)).suffix) for blob in moving}
    with explained(f"{cold} or {opened.location}"):
        note = announce(opened.backend, archive, keys.values())
    for done, (blob, key) in enumerate(keys.items(), 1):
        with explained(archive.location):
            if not is_intact(archive, key):
                transfer(blob.file(opened.backend), blob.sha256, archive, key)
                if not is_intact(archive, key):
                    raise StoreError(f"{archive.location}/{key}: differs from what was written. Nothing was moved.")
        moved[blob] = replace(blob, object=key, archive=archive.location)
        progress("Archiving", done, len(moving))
    days = None if older_than is None else older_than / timedelta(days=1)
    rule = {"older_than_days": days, "where": where, "named": len(episodes), "include_released": include_released}

    def prepare(change: Change) -> None:
        if change.base.commit > snapshot.commit and not set(moving) <= set(plan(change.base)[0]):
            for blob in moved.values() if change.base.state.last_purge > snapshot.commit else ():
                if not find_blobs(change.base, [blob.sha256]):
                    archive.delete(str(blob.object))
            raise OvertakenError(f"{opened.location}: changed meanwhile, and the rule now selects less. Run it again.")
        change.rows["blobs"] = [asdict(blob) for blob in moved.values()]
        change.rows["condemned"] = [{"object": blob.object} for blob in moved]
        change.counts |= {"archived": len(result.episodes), "files": len(moved)}
        document = {"author": default_author(), "to": cold, "rule": rule}
        change.add_document(_KIND, _NAME, document)

    opened.commit("archive", prepare)
    with explained(opened.location):
        for key in (*(str(blob.object) for blob in moved), note):
            opened.backend.delete(key)
    return result


def restore_episodes(
    *,
    store: StorePath = None,
    where: str | None = None,
    episodes: Sequence[EpisodeName] = (),
    dry_run: bool = False,
    progress: Progress = no_progress,
) -> ArchiveResult:
    """Copy archived raw files back, by default all of them. The cold copies stay."""
    opened = Store.open(store)
    snapshot = opened.snapshot()
    ids = Lineage(snapshot).family(select(snapshot, episodes, where))
    archived = [blob for blob in blobs_of(snapshot, ids) if blob.archive]
    result = result_of(archived, holders_of(snapshot, [blob.sha256 for blob in archived]))
    if dry_run:
        return result
    restored = []
    for done, blob in enumerate(archived, 1):
        key = object_key(RAW, blob.sha256, snapshot.state.generation, PurePosixPath(str(blob.object)).suffix)
        with explained(opened.location):
            transfer(blob.holder(opened.backend).file(str(blob.object), blob.size), blob.sha256, opened.backend, key)
        restored.append(replace(blob, object=key, archive=None))
        progress("Restoring", done, len(archived))

    def prepare(change: Change) -> None:
        change.rows["blobs"] = [asdict(blob) for blob in restored]
        change.cites |= {str(blob.object) for blob in restored}
        change.counts |= {"restored": len(result.episodes), "files": len(restored)}

    opened.apply("restore", prepare, since=snapshot)
    return result
