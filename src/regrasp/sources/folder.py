"""Folders of recordings as a source. Checking one needs no entries, so their code and the store's load late."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from regrasp.engine.pool import Pool
from regrasp.files.links import lost_reviews, note_reviewed
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.model.wording import shell_command
from regrasp.sources.source import Source

if TYPE_CHECKING:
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
    """

    origins: Mapping[str, str]
    weights: Mapping[str, float]
    catalogs: "Sequence[Snapshot]"
    split: str | None
    chosen: Set[tuple[str, int]] | None = None

    def entries(self, pool: Pool, progress: Progress) -> "list[Entry]":
        from regrasp.sources.folder_entries import read_entries

        self._refuse_if_review_is_lost()
        weights = {name: self.weights.get(location, 1) for name, location in self.origins.items()}
        entries = read_entries(self.datasets, weights, self.catalogs, self.split, pool, progress)
        return [entry for entry in entries if self.chosen is None or entry.key in self.chosen]

    def originals(self) -> list[str]:
        return list(dict.fromkeys(self.origins.values()))

    def reviewed_in(self) -> "Snapshot | None":
        if not self.catalogs:
            return None
        from regrasp.sources.folder_entries import has_arrived

        return next((snapshot for snapshot in self.catalogs if has_arrived(snapshot, self.originals())), None)

    def _refuse_if_review_is_lost(self) -> None:
        """Going on would let in the episodes that a person rejected. A store that has the folder is the moved one."""
        from regrasp.sources.folder_entries import has_arrived

        for location in self.originals():
            if not (lost := lost_reviews(location)):
                continue
            moved = next((snapshot for snapshot in self.catalogs if has_arrived(snapshot, [location])), None)
            if moved is None:
                raise RegraspError(
                    f"{location}: its reviews and labels were kept in the store {lost[0]}, which is no longer there. "
                    "If it has moved, name it with --store. If you deleted it, start afresh with "
                    f"`{shell_command(['regrasp', 'review', location])}`."
                )
            note_reviewed(moved.location, location)
