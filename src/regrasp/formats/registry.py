"""Finding the datasets in a folder, and the reader for each."""

from collections import deque
from dataclasses import replace
from typing import Protocol

from regrasp.formats.lerobot.reader import LeRobotReader
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError, SourceError
from regrasp.model.files import Folder
from regrasp.model.finding import Finding, Severity

MAX_DEPTH = 4
MAX_FOLDERS = 20_000


class Reader(Protocol):
    def recognises(self, folder: Folder) -> bool:
        """Say cheaply whether `folder` looks like one dataset of this format, whole or not."""

    def open(self, folder: Folder) -> Dataset:
        """List the episodes in a repeatable order, changing nothing. Raises `RegraspError` if none can be read."""


READERS: tuple[Reader, ...] = (LeRobotReader(),)


def open_datasets(folder: Folder) -> list[Dataset]:
    """Open `folder`, or each dataset inside it. One that cannot be opened has no episodes, and says why."""
    found = _find(folder)
    if not found:
        raise SourceError(
            f"{folder.location}: no dataset is here or up to {MAX_DEPTH} folders below. "
            "Give the folder that holds meta/info.json and data/."
        )
    datasets = []
    for name, place, reader in found:
        try:
            datasets.append(replace(reader.open(place), name=name))
        except (SourceError, DamagedFileError) as error:
            finding = Finding("unreadable_dataset", Severity.ERROR, str(error))
            datasets.append(Dataset(place.location, "unknown", 0.0, {}, (), name=name, findings=(finding,)))
    if not any(dataset.episodes for dataset in datasets):
        others = f" The other {len(datasets) - 1} cannot be read either." if len(datasets) > 1 else ""
        raise SourceError(datasets[0].findings[0].message + others)
    return datasets


def _find(top: Folder) -> list[tuple[str, Folder, Reader]]:
    found: list[tuple[str, Folder, Reader]] = []
    waiting: deque[tuple[tuple[str, ...], Folder]] = deque([((), top)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            return sorted(found, key=lambda entry: entry[0])
        path, folder = waiting.popleft()
        reader = next((reader for reader in READERS if reader.recognises(folder)), None)
        if reader is not None:
            found.append(("/".join(path), folder, reader))
        elif len(path) < MAX_DEPTH:
            waiting.extend(((*path, name), child) for name, child in folder.children().items())
    raise SourceError(f"{top.location}: has more than {MAX_FOLDERS:,} folders to search. Name a dataset's own folder.")
