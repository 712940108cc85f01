"""Opening what the user named: datasets, folders of datasets, or a store."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import cast

from regrasp.catalog.lookup import StorePath
from regrasp.catalog.parts import NO_SPLIT
from regrasp.files.links import stores_that_reviewed
from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError
from regrasp.sources.entry import Source
from regrasp.sources.folder import FolderSource
from regrasp.sources.leftovers import with_other_files
from regrasp.sources.reading import Reading
from regrasp.sources.store import StoreSource
from regrasp.store import MARKER
from regrasp.store.episodes import StoredEpisode
from regrasp.store.store import Snapshot, Store, backend_at
from regrasp.workflows.ask import store_datasets


def open_source(
    locations: Sequence[str],
    reading: Reading,
    *,
    where: str | None = None,
    split: str | None = None,
    store: StorePath = None,
    weights: Mapping[str, float] | None = None,
) -> Source:
    """`store` is where a folder's episodes were reviewed, if that is not the usual one."""
    if not locations:
        raise RegraspError("no source was given. Name a dataset's folder.")
    folders = [open_folder(location) for location in locations]
    if stores := [location for location, folder in zip(locations, folders, strict=True) if folder.has(MARKER)]:
        if len(locations) > 1:
            raise RegraspError(f"{stores[0]}: is a store, which is converted by itself. Ingest the others into it.")
        return _open_store(stores[0], reading, where, split, store)
    if where is not None:
        raise RegraspError(f"{locations[0]}: --where needs a store. Run `regrasp ingest` first, or use --drop.")
    datasets: dict[str, Dataset] = {}
    origins = {}
    for location, folder in zip(locations, folders, strict=True):
        for dataset in with_other_files(folder, open_datasets(folder)):
            name = dataset.name
            if len(locations) > 1:
                name = f"{Path(location).resolve().name}/{name}".strip("/")
            name = next(new for new in chain([name], (f"{name}-{n}" for n in count(2))) if new not in datasets)
            datasets[name], origins[name] = replace(dataset, name=name), location
    catalogs = _catalogs(locations, store)
    if split not in (None, NO_SPLIT) and not catalogs:
        raise RegraspError(f"--split {split}: splits are kept in a store, and none is here. Name it with --store.")
    prepared = reading.apply(list(datasets.values()))
    return FolderSource(", ".join(locations), prepared, origins, weights or {}, catalogs, split)


def _open_store(location: str, reading: Reading, where: str | None, split: str | None, other: StorePath) -> Source:
    opened = Store.open(location)
    if other is not None and backend_at(other).location != opened.location:
        raise RegraspError(f"{location}: is a store already. Give either it or --store.")
    reading.refuse_for_store(location, allows_rate=True)
    datasets = store_datasets(location, where=where)
    stored = {(d.name, ref.source_index): cast(StoredEpisode, ref) for d in datasets for ref in d.episodes}
    return StoreSource(location, reading.apply(datasets), opened, stored, split)


def _catalogs(locations: Sequence[str], store: StorePath) -> list[Snapshot]:
    """The store that every other command would use, and any in which `regrasp review` opened these folders."""
    usual = [Store.open(store)] if store is not None or backend_at(None).size(MARKER) is not None else []
    reviewed = [Store.open(other) for location in locations for other in stores_that_reviewed(location)]
    return [opened.snapshot() for opened in {opened.location: opened for opened in (*usual, *reviewed)}.values()]
