"""A source: a folder, a Hub dataset, a store or a release, once it is open."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from regrasp.align.recipe import Recipe
from regrasp.engine.pool import Pool
from regrasp.model.dataset import Dataset
from regrasp.model.progress import Progress
from regrasp.sources.reading import with_rate

if TYPE_CHECKING:  # Checking a folder does not load the store.
    from regrasp.sources.entry import Entry
    from regrasp.sources.stored import StoredEpisodes
    from regrasp.store.store import Snapshot, Store

_FEW_EPISODES, _FEW_BYTES = 100, 16 << 20


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """Episodes and their schema. Opening a source reads no episode.

    Attributes:
        store: The store that holds its episodes, also for a release. A folder has none.
        release: The name of a frozen selection, which leaves whole or not at all.
    """

    location: str
    datasets: Sequence[Dataset]
    store: "Store | None" = field(default=None, kw_only=True)
    release: str | None = field(default=None, kw_only=True)

    @abstractmethod
    def entries(self, pool: Pool, progress: Progress) -> "list[Entry]":
        """Its episodes with all that is known of them, in the order of `datasets`."""

    @abstractmethod
    def originals(self) -> list[str]:
        """The places that its bytes are read from, which no destination may touch."""

    @property
    def is_small(self) -> bool:
        """Whether it is a few episodes without pictures, which are read sooner than a second worker starts."""
        refs = [ref for dataset in self.datasets for ref in dataset.episodes]
        if len(refs) > _FEW_EPISODES or any(spec.is_camera for own in self.datasets for spec in own.streams.values()):
            return False
        return sum(file.size for file in {file for ref in refs for file in ref.files()}) < _FEW_BYTES

    def stores(self) -> "list[Snapshot]":
        """Those whose labels may leave with its episodes."""
        return [self.store.snapshot()] if self.store else []

    def reviewed_in(self) -> "Snapshot | None":
        """A store into which its recordings have been ingested, if it does not read them from there."""
        return None

    def stored(self) -> "StoredEpisodes | None":
        """Its episodes as a store holds them now. A folder has none, and neither has a frozen release."""
        return None


def with_rate_of(datasets: Sequence[Dataset], recipe: Recipe) -> tuple[Sequence[Dataset], Recipe]:
    """With no rate to convert from, the one that is asked for is the recordings' own."""
    if recipe.fps and all(dataset.rate_is_assumed for dataset in datasets if dataset.episodes):
        return [with_rate(dataset, recipe.fps) for dataset in datasets], replace(recipe, fps=None)
    return datasets, recipe
