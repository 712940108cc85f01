"""What is copied: a dataset, a folder of datasets, or a store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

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


@dataclass(frozen=True, eq=False)
class Source:
    location: str
    datasets: Sequence[Dataset]
    is_store: bool = False

    def check(self, limits: Limits, pool: Pool, progress: Progress) -> CheckResult:
        """A store saves the verdicts, measures only what is new, and lets a person's verdict outrank the gate's."""
        if not self.is_store:
            return check_datasets(self.location, self.datasets, limits, pool, progress=progress)
        from regrasp.workflows.store.check import check_store

        whole = check_store(self.location, limits=limits, workers=pool.size, progress=progress)
        by_id = {episode.id: episode for episode in whole.episodes}
        parts = []
        for dataset in self.datasets:
            found = [(ref, by_id.get(cast(Any, ref).id)) for ref in dataset.episodes]
            own = [replace(e, dataset=dataset.name, source_index=ref.source_index) for ref, e in found if e]
            parts.append(DatasetResult(dataset, dataset.findings, own))
        return replace(whole, datasets=parts)


def open_source(location: str, where: str | None = None) -> Source:
    folder = open_folder(location)
    if folder.has(MARKER):
        from regrasp.workflows.store.ask import store_datasets

        return Source(location, store_datasets(location, where=where), is_store=True)
    if where is not None:
        raise RegraspError(f"{location}: --where needs a store. Run `regrasp ingest` first, or use --drop.")
    return Source(location, open_datasets(folder))
