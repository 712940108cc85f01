"""Finding the datasets in a folder, and the reader for each."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from regrasp.formats.credit import credit_in, nearest_first, with_credit
from regrasp.formats.documents import as_text, read_object
from regrasp.formats.extras import import_format
from regrasp.formats.lerobot.reader import LeRobotReader
from regrasp.formats.loose import reader as loose
from regrasp.formats.recordings import Contents, Recording, find_recordings, open_recordings
from regrasp.formats.roles import natural_key
from regrasp.formats.videos import VideoReader
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError, MissingExtraError, RegraspError, SourceError, UnclearLayoutError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity
from regrasp.model.parts import RELEASE_FILE, TRAIN, part_name, parts_of_folders
from regrasp.model.plugins import load_plugins
from regrasp.model.wording import some_of

MAX_DEPTH = 4
MAX_FOLDERS = 20_000
_MOST_EXPLAINED = 10
ENTRY_POINT = "regrasp.readers"

Found = tuple[str, Folder, Callable[[], Dataset]]
Layouts = Callable[[str], str | None]
"""For the location of a file, the `layout` of its rig."""
Credits = dict[tuple[str, ...], dict[str, File]]
"""The licence files and cards that apply in each folder, by its path."""


class Reader(Protocol):
    def recognises(self, folder: Folder, /) -> bool:
        """Say cheaply whether `folder` looks like one dataset of this format, whole or not."""

    def open(self, folder: Folder) -> Dataset:
        """List the episodes in a repeatable order, changing nothing. Raises `RegraspError` if none can be read."""


@dataclass(frozen=True)
class _LateReader:
    """A reader whose libraries are an extra, so that `module` is imported only once a folder is recognised."""

    module: str
    recognises: Callable[[Folder], bool]

    def open(self, folder: Folder, *options: object) -> Dataset:
        dataset: Dataset = import_format(self.module).open_dataset(folder, *options)
        return dataset


def _is_zarr(folder: Folder) -> bool:
    has_videos = folder.has("replay_buffer.zarr") and folder.has("videos")
    return has_videos or any(folder.has(mark) for mark in (".zgroup", "zarr.json", "meta/episode_ends"))


def _is_rlds(folder: Folder) -> bool:
    has_shards = any(".tfrecord" in name for name in folder.loose_files())
    return has_shards or (folder.has("dataset_info.json") and folder.has("features.json"))


_ZARR = _LateReader("zarr.reader", _is_zarr)
READERS: tuple[Reader, ...] = (
    LeRobotReader(),
    _ZARR,
    _LateReader("rlds.reader", _is_rlds),
)
"""Formats in which a dataset is a folder. A new one is a `Reader` and a line here, or an entry point."""

_RECORDING_READERS = {"hdf5": "hdf5.reader", "bag": "bags.reader", "zarr": "zarr.reader", loose.KIND: "loose.reader"}
"""Formats in which a recording is a file: for each `Recording.kind`, the module with its `read_contents`."""


def plugged_in_readers() -> tuple[Reader, ...]:
    """They come before the built-in readers, so that a team can read its own flavour of a format."""
    readers = []
    for name, reader in load_plugins(ENTRY_POINT).items():
        try:
            readers.append(reader())
        except Exception as error:
            raise RegraspError(
                f"The plug-in {name} of {ENTRY_POINT} cannot be started: {error!r}. Mend or uninstall it."
            ) from error
    return tuple(readers)


def open_datasets(folder: Folder, layouts: Layouts = lambda location: None) -> list[Dataset]:
    """Open `folder`, or each dataset inside it. One that cannot be opened has no episodes, and says why."""
    return [dataset for dataset, _ in open_with_folders(folder, layouts)]


def open_with_folders(folder: Folder, layouts: Layouts = lambda location: None) -> list[tuple[Dataset, Folder]]:
    """Each dataset with the folder of its files, from which alone it can be opened again."""
    credits: Credits = {}
    found = _find(folder, credits, layouts)
    # These come last, because other formats keep such files beside their own.
    if not found and (not VideoReader().recognises(folder) or loose.has_signals(folder)):
        found = _find(folder, credits, layouts, is_loose=True)
    if not found and VideoReader().recognises(folder):
        found = [("", folder, partial(VideoReader().open, folder))]
    if not found and [*folder.loose_files()] == [re.split(r"[/\\]", folder.location)[-1]]:
        raise SourceError(
            f"{folder.location}: is a file, but no HDF5, MCAP, ROS bag, zipped Zarr or NumPy file, "
            "and no CSV with numbers under a heading such as action or joint_1. "
            "For any other format, give the dataset's folder."
        )
    if not found:
        raise SourceError(
            f"{folder.location}: no dataset is here or up to {MAX_DEPTH} folders below. Give a LeRobot folder "
            "(with meta/info.json), HDF5, MCAP, a ROS bag, RLDS, Zarr, NumPy files, "
            "or CSV with headings such as action or joint_1; any other format needs a reader plug-in."
        )
    opened, by_folder = [], parts_of_folders(name for name, _, _ in found)
    problems: list[tuple[str, RegraspError]] = []
    for name, place, open_one in found:
        path = tuple(name.split("/"))
        credit = next(credits[path[:depth]] for depth in range(len(path), -1, -1) if path[:depth] in credits)
        try:
            opened.append((_in_part(with_credit(replace(open_one(), name=name), credit), by_folder.get(name)), place))
        except (SourceError, DamagedFileError, MissingExtraError) as error:
            problems.append((name, error))
            finding = Finding("unreadable_dataset", Severity.ERROR, str(error))
            opened.append((Dataset(place.location, "unknown", 0.0, {}, (), name=name, findings=(finding,)), place))
    if not any(dataset.episodes for dataset, _ in opened):
        empty = [(d.name, SourceError(d.findings[0].message)) for d, _ in opened if d.format != "unknown"]
        raise SourceError(*_explained([*problems, *empty]))
    return opened


def _explained(problems: Sequence[tuple[str, RegraspError]]) -> Iterator[str]:
    """The lines of the first few errors. A question about a layout is asked once for all the files that raise it."""
    kinds: dict[object, tuple[RegraspError, list[str]]] = {}
    for name, error in problems:
        kind = error.question if isinstance(error, UnclearLayoutError) else error
        kinds.setdefault(kind, (error, []))[1].append(name)
    listed = list(kinds.values())
    for error, names in listed[:_MOST_EXPLAINED]:
        yield from error.lines
        if names[1:]:
            yield f"The same goes for {some_of(names[1:])}."
    if others := [name for _, names in listed[_MOST_EXPLAINED:] for name in names]:
        yield f"Nor can {some_of(others, 100)} be read."


def _in_part(dataset: Dataset, part: str | None) -> Dataset:
    if part in (None, TRAIN):
        return dataset
    return replace(dataset, parts={**{ref.source_index: part for ref in dataset.episodes}, **dataset.parts})


def _open_export(open_one: Callable[[], Dataset], folder: Folder) -> Dataset:
    """An exported part of a release says which it is, wherever it has been moved."""
    dataset = open_one()
    if not folder.has(RELEASE_FILE):
        return dataset
    document = read_object(dataset.metadata_files.get(RELEASE_FILE) or folder.files()[RELEASE_FILE])
    return _in_part(dataset, part_name(as_text(document.get("part")) or TRAIN))


def _find(top: Folder, credits: Credits, layouts: Layouts, *, is_loose: bool = False) -> list[Found]:
    found: list[Found] = []
    readers = () if is_loose else (*plugged_in_readers(), *READERS)
    homes: dict[tuple[str, ...], tuple[Folder, list[Recording]]] = {}
    waiting: deque[tuple[tuple[str, ...], Folder]] = deque([((), top)])
    for _ in range(MAX_FOLDERS):
        if not waiting:
            for path, (folder, recordings) in homes.items():
                recordings.sort(key=lambda recording: natural_key(recording.name))
                described = loose.with_shared_files(folder, recordings) if is_loose else recordings
                for name, place, open_one in open_recordings(folder, described, partial(_read_contents, layouts)):
                    title = "/".join(filter(None, (*path, name)))
                    found.append((title, place, partial(_open_export, open_one, folder)))
            return sorted(found, key=lambda entry: entry[0])
        path, folder = waiting.popleft()
        listed = folder.loose_files()
        credits[path] = nearest_first(credit_in(folder, listed), credits.get(path[:-1], {}))
        reader = next((reader for reader in readers if reader.recognises(folder)), None)
        if reader is not None and folder.has("frames.lance"):
            found.append(_in_lance("/".join(path), folder, reader))
            continue
        if reader is not None:
            open_one = (
                partial(_ZARR.open, folder, layouts(folder.location))
                if reader is _ZARR
                else partial(reader.open, folder)
            )
            found.append(("/".join(path), folder, partial(_open_export, open_one, folder)))
            continue
        recordings = loose.find_recordings(folder, listed) if is_loose else find_recordings(listed)
        taken = {name.partition("/")[0] for recording in recordings for name in recording.files}
        if (
            path
            and len(recordings) == 1
            and (recordings[0].kind in ("bag", loose.KIND) or _is_trajectory(recordings[0]))
        ):
            # rosbag2 and DROID give each recording a folder, so its peers are in the folders beside it.
            lone = recordings.pop()
            files = {f"{path[-1]}/{name}": file for name, file in lone.files.items()}
            homes[path[:-1]][1].append(Recording(path[-1], lone.kind, files))
        homes[path] = folder, recordings
        if len(path) < MAX_DEPTH:
            waiting.extend(((*path, name), child) for name, child in folder.children().items() if name not in taken)
    raise SourceError(f"{top.location}: has more than {MAX_FOLDERS:,} folders to search. Name a dataset's own folder.")


def _in_lance(name: str, folder: Folder, reader: Reader) -> Found:
    """Its folder is the plain files that its tables hold."""

    def refuse(error: RegraspError) -> Dataset:
        raise error

    try:
        plain = import_format("lerobot.lance").as_plain_files(folder)
    except RegraspError as error:
        return name, folder, partial(refuse, error)
    return name, plain, partial(_open_export, partial(reader.open, plain), plain)


def _is_trajectory(recording: Recording) -> bool:
    """Simulators name their HDF5 files of many episodes `demo` or `dataset`."""
    return recording.kind == "hdf5" and not re.search("demo|dataset", recording.name, re.I)


def _read_contents(layouts: Layouts, recording: Recording) -> Contents:
    read: Callable[..., Contents] = import_format(_RECORDING_READERS[recording.kind]).read_contents
    if recording.kind == "bag":
        return read(recording.files)
    return read(recording, layouts(next(iter(recording.files.values())).location))
