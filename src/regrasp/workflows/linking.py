"""A plain dataset as a store, for the verbs that need one."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from regrasp.catalog.lookup import is_store, snapshot_of
from regrasp.engine.caches import clear_caches
from regrasp.files.links import note_reviewed, stores_that_reviewed, usual_store
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of
from regrasp.store.arrivals import read_tombstones
from regrasp.store.narrowing import arrivals_from, condition_for
from regrasp.store.store import Store
from regrasp.workflows.ingest import IngestResult, ingest


@dataclass(frozen=True)
class LinkedDataset:
    """`where` picks out its episodes if `store` holds others too. `note` says what the user might not expect."""

    store: str
    where: str | None = None
    note: str | None = None


def link_dataset(source: str, store: str | None, workers: int | None, progress: Progress, **more: Any) -> IngestResult:
    """Its files stay where they are. What is then said of its episodes counts whenever the folder is converted."""
    ingested = _link(source, store, workers, progress, **more)
    note_reviewed(ingested.store, source)
    return ingested


def linked_to_write(source: str, store: str | None, workers: int | None, progress: Progress) -> LinkedDataset:
    ingested = link_dataset(source, store, workers, progress)
    where = condition_for(snapshot_of(ingested.store), source, {*ingested.added, *ingested.known})
    note = f"The results are kept in the store {ingested.store}, which now links to {source}."
    return LinkedDataset(ingested.store, where, _unread(ingested) or (note if ingested.added else None))


@contextmanager
def linked_to_read(
    source: str, store: str | None, workers: int | None, progress: Progress, *, can_narrow: bool
) -> Iterator[LinkedDataset]:
    """No store changes. One that has all of the dataset answers, so that labels count, and else a temporary one."""
    note, partial = None, []
    for linked, is_whole in stores_with(source, store):
        if can_narrow or linked.where is None:
            if is_whole:
                yield linked
                return
            partial.append(linked)
        note = f"This is {source} as it was recorded, without the labels that the store {linked.store} has for it."
    with linked_for_now(source, workers, progress, store) as ingested:
        found, blocked = LinkedDataset(ingested.store, note=note), None
        if ingested.blocked:  # A store that lacks only these has all of the dataset after all.
            whole = (x for x in partial if {*arrivals_from(snapshot_of(x.store), source).values()} >= {*ingested.added})
            found, blocked = next(whole, found), f"Left out {count_of(len(ingested.blocked), 'purged episode')}."
        yield replace(found, note=" ".join(filter(None, [blocked, _unread(ingested) or found.note])) or None)


def stores_with(source: str, store: str | None) -> Iterator[tuple[LinkedDataset, bool]]:
    """Those that have episodes of the dataset, each with whether it has them all."""
    for location in _stores_for(source, store):
        if arrivals := arrivals_from(snapshot := snapshot_of(location), source):
            is_whole = len(arrivals) >= sum(len(dataset.episodes) for dataset in open_datasets(open_folder(source)))
            yield LinkedDataset(location, condition_for(snapshot, source, set(arrivals.values()))), is_whole


@contextmanager
def linked_for_now(
    source: str, workers: int | None, progress: Progress, store: str | None = None, **more: Any
) -> Iterator[IngestResult]:
    """In a temporary store, which blocks the episodes that the dataset's own stores have purged."""
    purged = [row for location in _stores_for(source, store) for row in read_tombstones(snapshot_of(location))]
    with tempfile.TemporaryDirectory(prefix="regrasp-", ignore_cleanup_errors=True) as folder:
        try:
            if purged:
                temporary = Store.open(folder, create=True)
                temporary.commit("block", lambda change: change.rows.update(tombstones=[*map(asdict, purged)]))
            yield _link(source, folder, workers, progress, **more)
        finally:
            clear_caches()


def _stores_for(source: str, store: str | None) -> Iterator[str]:
    return filter(is_store, [store or usual_store(), *stores_that_reviewed(source)])


def _link(source: str, store: str | None, workers: int | None, progress: Progress, **more: Any) -> IngestResult:
    ingested = ingest(source, store=store, link=True, workers=workers, progress=progress, **more)
    if not (ingested.added or ingested.known):
        if ingested.blocked and not ingested.skipped:
            raise RegraspError(f"{source}: all of its episodes have been purged, so they stay out.")
        cause = f": {ingested.skipped[0].reason.rstrip('.')}" if ingested.skipped else ""
        raise RegraspError(f"{source}: none of its episodes can be read{cause}. `regrasp check` says more.")
    return ingested


def _unread(ingested: IngestResult) -> str | None:
    skipped = count_of(len(ingested.skipped), "episode")
    return f"Left out {skipped} that cannot be read; `regrasp check` says why." if ingested.skipped else None
