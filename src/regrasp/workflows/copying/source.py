"""What is copied: a dataset, a folder of datasets, or a store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

from regrasp.align.recipe import Recipe
from regrasp.engine.pool import Pool
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.model.progress import Progress
from regrasp.quality.limits import Limits
from regrasp.quality.result import CheckResult, DatasetResult
from regrasp.store import MARKER
from regrasp.workflows.check import check_datasets
from regrasp.workflows.reading import Reading, with_rate


@dataclass(frozen=True, eq=False)
class Source:
    location: str
    datasets: Sequence[Dataset]
    is_store: bool = False
    origins: Mapping[str, str] = field(default_factory=dict)

    def origin_of(self, dataset: str) -> str:
        """Which of the locations holds it."""
        return self.origins.get(dataset, self.location)

    def check(self, limits: Limits, pool: Pool, progress: Progress) -> CheckResult:
        """A store saves the verdicts, measures only what is new, and lets a person's verdict outrank the gate's."""
        if not self.is_store:
            return check_datasets(self.location, self.datasets, limits, pool, progress=progress)
        from regrasp.workflows.store.check import check_store

        whole = check_store(self.location, limits=limits, workers=pool.workers, progress=progress)
        by_id = {episode.id: episode for episode in whole.episodes}
        parts = []
        for dataset in self.datasets:
            found = [(ref, by_id.get(getattr(ref, "id", None))) for ref in dataset.episodes]
            own = [replace(e, dataset=dataset.name, source_index=ref.source_index) for ref, e in found if e]
            parts.append(DatasetResult(dataset, dataset.findings, own))
        return replace(whole, datasets=parts)

    def with_rate_of(self, recipe: Recipe) -> tuple["Source", Recipe]:
        """With no rate to convert from, the one that is asked for is the recordings' own."""
        if recipe.fps and all(dataset.rate_is_assumed for dataset in self.datasets if dataset.episodes):
            return self.with_rate(recipe.fps), replace(recipe, fps=None)
        return self, recipe

    def with_rate(self, rate_hz: float) -> "Source":
        return replace(self, datasets=[with_rate(dataset, rate_hz) for dataset in self.datasets])


def open_sources(locations: Sequence[str], where: str | None, reading: Reading) -> Source:
    if not locations:
        raise RegraspError("no source was given. Name a dataset's folder.")
    folders = [open_folder(location) for location in locations]
    if stores := [location for location, folder in zip(locations, folders, strict=True) if folder.has(MARKER)]:
        from regrasp.workflows.store.ask import store_datasets

        if len(locations) > 1:
            raise RegraspError(f"{stores[0]}: is a store, which is converted by itself. Ingest the others into it.")
        reading.refuse_for_store(stores[0], allows_rate=True)
        return Source(stores[0], reading.apply(store_datasets(stores[0], where=where)), is_store=True)
    if where is not None:
        raise RegraspError(f"{locations[0]}: --where needs a store. Run `regrasp ingest` first, or use --drop.")
    datasets: dict[str, Dataset] = {}
    origins = {}
    for location, folder in zip(locations, folders, strict=True):
        for dataset in open_datasets(folder):
            name = dataset.name
            if len(locations) > 1:
                name = f"{Path(location).resolve().name}/{name}".strip("/")
            name = next(new for new in chain([name], (f"{name}-{n}" for n in count(2))) if new not in datasets)
            datasets[name], origins[name] = replace(dataset, name=name), location
    return Source(", ".join(locations), reading.apply(list(datasets.values())), origins=origins)
