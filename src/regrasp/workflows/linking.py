"""A plain dataset as a store, for the verbs that need one."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from regrasp.catalog.lookup import is_store, select, snapshot_of, standing_in
from regrasp.engine.caches import clear_caches
from regrasp.files.links import note_reviewed, stores_that_reviewed, usual_store
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of
from regrasp.store.arrivals import read_tombstones
from regrasp.store.lineage import Lineage
from regrasp.store.narrowing import arrivals_from, condition_for, numbers_from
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
    ingested = _link([source], store, workers, progress, **more)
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


def episodes_where(
    where: str, sources: Sequence[str], store: str | None, workers: int | None, progress: Progress, **reading: Any
) -> set[tuple[str, str, int]]:
    """The source, dataset and number of each episode that meets an SQL condition.

    A store that has any of them answers, so that its labels count, and is first linked to those that it lacks.
    """
    with _temporary(sources, workers, progress, store, **reading) as ingested:
        asked = snapshot_of(ingested.store)
        found = [(one, (source, *key)) for source in sources for one, key in numbers_from(asked, source).items()]
        for location in dict.fromkeys(own for source in sources for own in _stores_for(source, store)):
            snapshot = snapshot_of(location)
            ids, held = {*map(Lineage(snapshot).current, dict(found))}, {*select(snapshot)}
            if ids & held:
                if ids - held:
                    _link(sources, location, workers, progress, **reading)
                asked = snapshot_of(location)
                break
        matching, current = {*select(asked, where=where)}, Lineage(asked).current
    if chosen := {key for episode, key in found if current(episode) in matching}:
        return chosen
    hint = "To choose by verdict, give --keep." if "verdict" in where else f"See `regrasp ls {sources[0]}`."
    raise RegraspError(f"{', '.join(sources)}: no episode matches {where!r}. {hint}")


@contextmanager
def linked_for_now(
    source: str, workers: int | None, progress: Progress, store: str | None = None, **more: Any
) -> Iterator[IngestResult]:
    """In a temporary store, which blocks the episodes that the dataset's own stores have purged."""
    with _temporary([source], workers, progress, store, **more) as ingested, standing_in(ingested.store, source):
        yield ingested


@contextmanager
def _temporary(
    sources: Sequence[str], workers: int | None, progress: Progress, store: str | None, **more: Any
) -> Iterator[IngestResult]:
    stores = dict.fromkeys(location for source in sources for location in _stores_for(source, store))
    purged = [row for location in stores for row in read_tombstones(snapshot_of(location))]
    with tempfile.TemporaryDirectory(prefix="regrasp-", ignore_cleanup_errors=True) as folder:
        try:
            if purged:
                temporary = Store.open(folder, create=True)
                temporary.commit("block", lambda change: change.rows.update(tombstones=[*map(asdict, purged)]))
            yield _link(sources, folder, workers, progress, **more)
        finally:
            clear_caches()


def _stores_for(source: str, store: str | None) -> Iterator[str]:
    return filter(is_store, [store or usual_store(), *stores_that_reviewed(source)])


def _link(
    sources: Sequence[str], store: str | None, workers: int | None, progress: Progress, **more: Any
) -> IngestResult:
    ingested = ingest(*sources, store=store, link=True, workers=workers, progress=progress, **more)
    if not (ingested.added or ingested.known):
        source = ", ".join(sources)
        if ingested.blocked and not ingested.skipped:
            raise RegraspError(f"{source}: all of its episodes have been purged, so they stay out.")
        cause = f": {ingested.skipped[0].reason.rstrip('.')}" if ingested.skipped else ""
        raise RegraspError(f"{source}: none of its episodes can be read{cause}. `regrasp check` says more.")
    return ingested


def _unread(ingested: IngestResult) -> str | None:
    skipped = count_of(len(ingested.skipped), "episode")
    return f"Left out {skipped} that cannot be read; `regrasp check` says why." if ingested.skipped else None
