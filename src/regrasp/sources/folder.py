"""Folders of recordings as a source. Checking one needs no entries, so their code and the store's load late."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from regrasp.engine.pool import Pool
from regrasp.model.progress import Progress
from regrasp.sources.source import Source

if TYPE_CHECKING:
    from regrasp.catalog.lookup import StorePath
    from regrasp.sources.entry import Entry
    from regrasp.store.store import Snapshot


@dataclass(frozen=True, eq=False)
class FolderSource(Source):
    """One or more folders, on disk, in a bucket or on the Hub.

    Attributes:
        origins: By dataset, the location that the user gave for it.
        weights: By location, how often to sample it.
        catalogs: The stores that may know its episodes; the first that knows one decides.
        chosen: The episodes that `--where` leaves. The others are still their peers in the gate.
        named_store: The one that the user gave, if any.
    """

    origins: Mapping[str, str]
    weights: Mapping[str, float]
    catalogs: "Sequence[Snapshot]"
    split: str | None
    chosen: Set[tuple[str, int]] | None = None
    named_store: "StorePath" = None

    def entries(self, pool: Pool, progress: Progress) -> "list[Entry]":
        from regrasp.catalog.reviewing_stores import refuse_if_review_is_lost
        from regrasp.sources.folder_entries import read_entries

        for location in self.originals():
            refuse_if_review_is_lost(location, self.named_store)
        weights = {name: self.weights.get(location, 1) for name, location in self.origins.items()}
        entries = read_entries(self.datasets, self.originals(), weights, self.catalogs, self.split, pool, progress)
        return [entry for entry in entries if self.chosen is None or entry.key in self.chosen]

    def originals(self) -> list[str]:
        return list(dict.fromkeys(self.origins.values()))

    def stores(self) -> "list[Snapshot]":
        return list(self.catalogs)

    def reviewed_in(self) -> "Snapshot | None":
        if not self.catalogs:
            return None
        from regrasp.sources.folder_entries import has_arrived

        return next((snapshot for snapshot in self.catalogs if has_arrived(snapshot, self.originals())), None)
