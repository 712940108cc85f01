"""Opening what the user named: datasets, folders of datasets, or a store."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from regrasp.files.links import usual_store
from regrasp.files.locations import open_folder
from regrasp.files.places import has_file
from regrasp.files.reviews import reviews_of
from regrasp.formats.lerobot.layout import LANCE_FILE
from regrasp.formats.registry import open_datasets
from regrasp.model.dataset import Dataset
from regrasp.model.errors import RegraspError, SourceError
from regrasp.model.files import STORE_MARKER, Folder
from regrasp.sources.folder import FolderSource
from regrasp.sources.reading import Reading
from regrasp.sources.source import Source

if TYPE_CHECKING:
    from regrasp.catalog.lookup import StorePath
    from regrasp.store.store import Snapshot


def open_source(
    locations: Sequence[str] | None,
    reading: Reading,
    *,
    where: str | None = None,
    find_in_folders: Callable[[str], Set[tuple[str, str, int]]] | None = None,
    split: str | None = None,
    store: "StorePath" = None,
    weights: Mapping[str, float] | None = None,
    recordings_only: bool = False,
) -> Source:
    """Open folders, or one store. With `None` for `locations`, it is the usual store.

    Args:
        find_in_folders: Gives the location, dataset and number of each episode that meets `where`. A folder needs it.
        store: Where a folder's episodes were reviewed, if that is not the usual store.
        weights: By location, how often to sample it.
        recordings_only: Do not list a folder's other files.
    """
    if locations is None:
        return _open_store(None, reading, where, split, store)
    if not locations:
        raise RegraspError("no source was given. Name a dataset's folder.")
    folders = [open_folder(location) for location in locations]
    if stores := [location for location, folder in zip(locations, folders, strict=True) if folder.has(STORE_MARKER)]:
        if len(locations) > 1:
            raise RegraspError(f"{stores[0]}: is a store, which is converted by itself. Ingest the others into it.")
        return _open_store(stores[0], reading, where, split, store)
    datasets: dict[str, Dataset] = {}
    origins, names = {}, {}
    for location, folder in zip(locations, folders, strict=True):
        found = open_datasets(folder, reading.layout_at)
        for dataset in found if recordings_only else _with_other_files(folder, found):
            name = dataset.name
            if len(locations) > 1:
                name = f"{Path(location).resolve().name}/{name}".strip("/")
            name = next(new for new in chain([name], (f"{name}-{n}" for n in count(2))) if new not in datasets)
            datasets[name], origins[name] = replace(dataset, name=name), location
            names[location, dataset.name] = name
    catalogs = _catalogs(locations, store, split)
    prepared = reading.apply(list(datasets.values()))
    chosen = None
    if where is not None:
        assert find_in_folders is not None
        chosen = {(names[location, name], number) for location, name, number in find_in_folders(where)}
        wanted = {name for name, _ in chosen}
        prepared = [dataset for dataset in prepared if dataset.name in wanted]
    return FolderSource(", ".join(locations), prepared, origins, weights or {}, catalogs, split, chosen, store)


def _open_store(
    location: str | None, reading: Reading, where: str | None, split: str | None, other: "StorePath"
) -> Source:
    from regrasp.sources.store import StoreSource
    from regrasp.store.store import backend_at

    if location is not None and other is not None and backend_at(other).location != backend_at(location).location:
        raise RegraspError(f"{location}: is a store already. Give either it or --store.")
    return StoreSource.open(location or other, reading, where, split)


def _catalogs(locations: Sequence[str], store: "StorePath", split: str | None) -> "list[Snapshot]":
    """The store that every other command would use, and any in which `regrasp review` opened these folders."""
    usual = [store or usual_store()] if store is not None or has_file(usual_store(), STORE_MARKER) else []
    if not (usual or any(map(reviews_of, locations))) and split is None:
        return []  # Checking a folder then does not load the store.
    from regrasp.catalog.parts import NO_SPLIT
    from regrasp.catalog.reviewing_stores import reviewing_stores
    from regrasp.store.store import Store

    places = [*usual, *(place for location in locations for place in reviewing_stores(location, store))]
    if split not in (None, NO_SPLIT) and not places:
        raise RegraspError(f"--split {split}: splits are kept in a store, and none is here. Name it with --store.")
    return [opened.snapshot() for opened in {opened.location: opened for opened in map(Store.open, places)}.values()]


def _with_other_files(folder: Folder, datasets: Sequence[Dataset]) -> list[Dataset]:
    """The first of the folder's datasets gets the paths that none of them reads."""
    used = {file.location for d in datasets for file in d.metadata_files.values()}
    used |= {file.location for d in datasets for ref in d.episodes for file in ref.files()}
    try:
        others = [path for path, file in folder.files().items() if file.location not in used]
        others = [path for path in others if not LANCE_FILE.match(path)]
    except SourceError as error:  # Such as a drive's lost+found, which is no reason to refuse the copy.
        others = [f"any that could not be listed ({error})"]
    first = next((dataset for dataset in datasets if dataset.episodes), None)
    return [replace(dataset, other_files=others) if dataset is first else dataset for dataset in datasets]
