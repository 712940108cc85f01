"""A store's episodes, as they were at one commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.catalog.lookup import select
from regrasp.model.dataset import Dataset
from regrasp.store.episodes import StoredEpisode, current_ids, stored_datasets
from regrasp.store.errors import StoreError
from regrasp.store.store import Snapshot, Store


@dataclass(frozen=True, eq=False)
class StoredEpisodes:
    """`refs` has the episodes of `datasets` by dataset name and number. `where` is the condition that they meet."""

    store: Store
    snapshot: Snapshot
    datasets: Sequence[Dataset]
    refs: Mapping[tuple[str, int], StoredEpisode]
    where: str | None

    @classmethod
    def read(cls, store: Store, where: str | None = None) -> "StoredEpisodes":
        snapshot = store.snapshot()
        if not (ids := current_ids(snapshot) if where is None else select(snapshot, where=where)):
            if where:
                raise StoreError(f"{store.location}: no episode matches {where!r}. See `regrasp ls`.")
            raise StoreError(f"{store.location}: holds no episodes. Add some with `regrasp ingest SOURCE`.")
        datasets = stored_datasets(snapshot, ids)
        refs = {(d.name, ref.source_index): ref for d in datasets for ref in d.episodes}
        return cls(store, snapshot, datasets, refs, where)

    def whole(self) -> "StoredEpisodes":
        """All the store's episodes, whatever `where` says."""
        return self if self.where is None else self.read(self.store)
