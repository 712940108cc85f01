"""A plain dataset as a store, for the verbs that need one."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from regrasp.catalog.lookup import FilePath, is_store, select, snapshot_of, standing_in
from regrasp.catalog.reviewing_stores import refuse_if_review_is_lost, reviewing_stores, store_to_write
from regrasp.engine.caches import clear_caches
from regrasp.files.links import usual_store
from regrasp.files.locations import open_folder
from regrasp.files.reviews import note_reviews
from regrasp.files.scratch import ScratchFolder
from regrasp.formats.registry import open_datasets
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import count_of
from regrasp.store.annotations import REVIEW, Provenance, read_set, write_version
from regrasp.store.arrivals import read_tombstones
from regrasp.store.lineage import Lineage
from regrasp.store.narrowing import arrivals_from, condition_for, numbers_from
from regrasp.store.store import Snapshot, Store, backend_at
from regrasp.workflows.ingest import IngestResult, ingest


@dataclass(frozen=True)
class LinkedDataset:
    """A store that answers for a dataset.

    Attributes:
        where: Picks out the dataset's episodes, if the store holds others too.
        remark: What the user might not expect.
        unreadable: How many of its episodes are left out, because they cannot be read.
    """

    store: str
    where: str | None = None
    remark: str = ""
    unreadable: int = 0
    is_temporary: bool = False

    @property
    def note(self) -> str:
        unread = f"Left out {count_of(self.unreadable, 'episode')} that cannot be read; `regrasp check` says why."
        return f"{self.remark} {unread if self.unreadable else ''}".strip()


def link_dataset(source: str, store: str | None, workers: int | None, progress: Progress, **more: Any) -> IngestResult:
    """Its files stay where they are. What is then said of its episodes counts whenever the folder is converted."""
    ingested = _link([source], store_to_write(source, store), workers, progress, **more)
    note_reviews(ingested.store, [source])
    Store.open(ingested.store).note_links()
    return ingested


def linked_to_write(source: str, store: str | None, workers: int | None, progress: Progress) -> LinkedDataset:
    refuse_if_review_is_lost(source, store)
    ingested = link_dataset(source, store, workers, progress)
    where = condition_for(snapshot_of(ingested.store), source, {*ingested.added, *ingested.known})
    remark = f"The results are kept in the store {ingested.store}, which now links to {source}."
    is_news = ingested.added or ingested.store != backend_at(store).location
    return LinkedDataset(ingested.store, where, remark if is_news else "", len(ingested.skipped))


@contextmanager
def linked_to_read(
    source: str,
    store: str | None,
    workers: int | None,
    progress: Progress,
    *,
    can_narrow: bool = True,
    sheet: FilePath | None = None,
) -> Iterator[LinkedDataset]:
    """No store changes. One that has all of the dataset answers, so that labels count, and else a temporary one.

    Only a temporary one can take the context in `sheet`. People's verdicts and purges hold there too.
    """
    remark, partial = "", []
    for linked, is_whole in stores_with(source, store):
        if sheet is None and (can_narrow or linked.where is None):
            if is_whole:
                yield linked
                return
            partial.append(linked)
        remark = f"This is {source} with its reviews, but without the labels that the store {linked.store} has for it."
    with _temporary([source], workers, progress, store, sheet=sheet) as ingested, standing_in(ingested.store, source):
        # A store that lacks only what is purged or unreadable has all of the dataset after all.
        whole = (x for x in partial if {*arrivals_from(snapshot_of(x.store), source).values()} >= {*ingested.added})
        found = next(whole, LinkedDataset(ingested.store, remark=remark, is_temporary=True))
        for location in reversed([*_stores_for(source, store)]) if found.is_temporary else ():
            _copy_reviews(snapshot_of(location), Store.open(ingested.store), ingested.added)
        purged = f"Left out {count_of(len(ingested.blocked), 'purged episode')}." if ingested.blocked else ""
        yield replace(found, remark=f"{purged} {found.remark}".strip(), unreadable=len(ingested.skipped))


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
def _temporary(
    sources: Sequence[str], workers: int | None, progress: Progress, store: str | None, **more: Any
) -> Iterator[IngestResult]:
    """Linked into a temporary store, which blocks the episodes that the sources' own stores have purged."""
    stores = dict.fromkeys(location for source in sources for location in _stores_for(source, store))
    purged = [row for location in stores for row in read_tombstones(snapshot_of(location))]
    with closing(ScratchFolder("store")) as scratch:
        folder = str(scratch.path / "store")
        try:
            if purged:
                temporary = Store.open(folder, create=True)
                temporary.commit("block", lambda change: change.rows.update(tombstones=[*map(asdict, purged)]))
            yield _link(sources, folder, workers, progress, **more)
        finally:
            clear_caches()


def _copy_reviews(snapshot: Snapshot, temporary: Store, ids: Sequence[str]) -> None:
    reviews, current = read_set(snapshot, REVIEW, episodes=ids), Lineage(snapshot).current
    own = {episode: reviews[current(episode)] for episode in ids if current(episode) in reviews}
    temporary.commit("label", lambda change: write_version(change, REVIEW, own, Provenance(snapshot.location)))


def _stores_for(source: str, store: str | None) -> Iterator[str]:
    first = store_to_write(source, store) or usual_store()
    return filter(is_store, dict.fromkeys([first, *reviewing_stores(source, store)]))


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
