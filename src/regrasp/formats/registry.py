"""Finding the datasets in a folder, and the reader for each."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from regrasp.formats.bag_files import BAG_SIGNATURE
from regrasp.formats.credit import credit_in, nearest_first, with_credit
from regrasp.formats.documents import as_text, read_object
from regrasp.formats.extras import import_format
from regrasp.formats.lerobot.reader import LeRobotReader
from regrasp.formats.loose import grouping as loose
from regrasp.formats.loose.causes import causes_in
from regrasp.formats.loose.reader import have_signals
from regrasp.formats.loose.tables import suffix_of
from regrasp.formats.recordings import (
    Contents,
    FileFormat,
    Recording,
    find_recordings,
    open_recordings,
)
from regrasp.formats.roles import natural_key
from regrasp.formats.videos import VIDEO_SUFFIXES, VideoReader, stray_videos, videos_in
from regrasp.model.dataset import Dataset
from regrasp.model.errors import DamagedFileError, MissingExtraError, RegraspError, SourceError, UnclearLayoutError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity
from regrasp.model.parts import PART_FILE, RELEASE_FILE, TRAIN, part_name, parts_of_folders
from regrasp.model.plugins import load_plugins
from regrasp.model.wording import count_of, some_of

MAX_DEPTH = 4
MAX_FOLDERS = 20_000
_MOST_EXPLAINED = 10
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_HOMES = ("data", "demos", "episodes", "rollouts", "trajectories")
_UNREADABLE = (SourceError, DamagedFileError, MissingExtraError)
ENTRY_POINT = "regrasp.readers"

Found = tuple[str, Folder, Callable[[], Dataset]]
Homes = dict[tuple[str, ...], tuple[Folder, list[Recording]]]
"""Each folder with the recordings that it lists, by its path, outermost first."""
Layouts = Callable[[str], str | None]
"""For the location of a file, the `layout` of its rig."""
Finder = Callable[[Folder, Mapping[str, File]], list[Recording]]
"""The recordings of a folder, given the files directly in it."""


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
    marks = ".zgroup", "zarr.json", "meta/episode_ends"
    return _is_zarr_beside_videos(folder) or any(folder.has(mark) for mark in marks)


def _is_zarr_beside_videos(folder: Folder) -> bool:
    """Diffusion Policy's layout. A store of another name must be the only recording that the videos could be of."""
    if folder.has("replay_buffer.zarr"):
        return folder.has("videos")
    others = [name for name in folder.children() if name != "videos"] if folder.has("videos/0") else []
    return len(others) == 1 and others[0].endswith(".zarr") and not find_recordings(folder.loose_files(), FILE_FORMATS)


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

FILE_FORMATS: tuple[FileFormat, ...] = (
    FileFormat("hdf5", "hdf5.reader", r"\.(hdf5|h5)", rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n\x1a\n"),
    FileFormat("bag", "bags.reader", r"\.(mcap|db3|bag)(\.zstd?|\.active)?", BAG_SIGNATURE),
    FileFormat("zarr", "zarr.reader", r"\.zarr\.zip", rb"PK\x03\x04.*(\.zgroup|\.zarray|zarr\.json|\.zarr/)"),
    FileFormat(loose.KIND, "loose.reader"),
)
"""Formats in which a recording is a file. A new one is a module and a line here."""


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
    search, has_videos = _Search(folder, layouts), bool(videos_in(folder))
    found = search.find((*plugged_in_readers(), *READERS), _of_file_formats)
    # These come last, because other formats keep such files beside their own.
    found = found or search.find((), _with_signals if has_videos else loose.find_recordings)
    if not found and (has_videos or search.suffixes.keys().isdisjoint(_PICKLES)):
        found = search.find((VideoReader(),), lambda *_: [])
    if not found:
        raise _nothing_in(folder, search.suffixes, search.passed_over)
    credits = search.credits
    opened = []
    problems: list[tuple[str, RegraspError]] = []
    for name, place, open_one in found:
        path = tuple(name.split("/"))
        credit = next(credits[path[:depth]] for depth in range(len(path), -1, -1) if path[:depth] in credits)
        try:
            opened.append((with_credit(replace(open_one(), name=name), credit), place))
        except _UNREADABLE as error:
            problems.append((name, error))
            finding = Finding("unreadable_dataset", Severity.ERROR, str(error))
            opened.append((Dataset(place.location, "unknown", 0.0, {}, (), name=name, findings=(finding,)), place))
    if not any(dataset.episodes for dataset, _ in opened):
        empty = [(d.name, SourceError(d.findings[0].message)) for d, _ in opened if d.format != "unknown"]
        raise SourceError(*_explained([*problems, *empty]))
    return _with_unread([*_with_parts_by_name(opened, search.recordings, search.parts)], search.videos)


def _of_file_formats(folder: Folder, files: Mapping[str, File]) -> list[Recording]:
    return loose.with_sides(folder, files, find_recordings(files, FILE_FORMATS))


def _with_unread(opened: list[tuple[Dataset, Folder]], videos: Sequence[str]) -> list[tuple[Dataset, Folder]]:
    """The first dataset names the `videos` that belong to no episode, since they may be its cameras."""
    findings = stray_videos(videos)
    first = next(dataset for dataset, _ in opened if dataset.episodes)
    return [(replace(d, findings=(*d.findings, *findings)) if d is first and videos else d, at) for d, at in opened]


def _with_signals(folder: Folder, files: Mapping[str, File]) -> list[Recording]:
    return found if have_signals(found := loose.find_recordings(folder, files)) else []


def _nothing_in(folder: Folder, suffixes: Counter[str], passed_over: Sequence[Mapping[str, File]]) -> SourceError:
    if [*folder.loose_files()] == [re.split(r"[/\\]", folder.location)[-1]]:
        lines = [f"{folder.location}: is a file, but no recording."]
    else:
        held = some_of((count_of(count, f"{suffix} file") for suffix, count in suffixes.most_common()), 6) or "no files"
        lines = [f"{folder.location}: no dataset is here or up to {MAX_DEPTH} folders below. It holds {held}."]
    if not suffixes.keys().isdisjoint(_PICKLES):
        lines.append("Pickles are never opened, since that could run code. Save their arrays with np.savez.")
    lines += dict(cause for files in reversed(passed_over) for cause in causes_in(files)).values()
    return SourceError(
        *lines,
        "Give a LeRobot folder (with meta/info.json), HDF5, MCAP, a ROS bag, RLDS, Zarr, NumPy files, videos, or CSV, "
        "Parquet or JSON with each step's numbers under a name such as action or joint_1.",
        "Any other format needs a reader plug-in.",
    )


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


def _with_parts_by_name(
    opened: Sequence[tuple[Dataset, Folder]], recordings: Mapping[str, str], stated: Mapping[str, str]
) -> Iterator[tuple[Dataset, Folder]]:
    """By whole paths too, since a folder's only recording is an episode of the dataset above it."""
    parts = parts_of_folders([*(dataset.name for dataset, _ in opened), *recordings.values()])
    by_file = {location: parts[path] for location, path in recordings.items() if path in parts} | dict(stated)
    for dataset, place in opened:
        files = ((ref.source_index, file.location) for ref in dataset.episodes if by_file for file in ref.files())
        if held := {number: by_file[location] for number, location in files if location in by_file}:
            dataset = replace(dataset, parts={**held, **dataset.parts})
        yield _in_part(dataset, parts.get(dataset.name)), place


def _in_part(dataset: Dataset, part: str | None) -> Dataset:
    if part in (None, TRAIN):
        return dataset
    return replace(dataset, parts={**{ref.source_index: part for ref in dataset.episodes}, **dataset.parts})


def _open_export(open_one: Callable[[], Dataset], folder: Folder) -> Dataset:
    return _in_part(open_one(), _stated_part(folder))


def _stated_part(folder: Folder) -> str:
    """An exported part says which it is, wherever it has been moved."""
    name = next(filter(folder.has, (RELEASE_FILE, PART_FILE)), None)
    return part_name(as_text(read_object(folder.files()[name]).get("part")) or TRAIN) if name else TRAIN


@dataclass
class _Search:
    """A search of a folder and of those in it.

    Attributes:
        credits: The licence files and cards that apply in each folder.
        suffixes: Counts the files that it met.
        videos: The paths of those that it met and that are in no recording.
        passed_over: The files of the first few folders that have any.
        recordings: The path of each recording, by the locations of its files.
        parts: Likewise, the part that a folder states for its only recording.
    """

    top: Folder
    layouts: Layouts
    credits: dict[tuple[str, ...], dict[str, File]] = field(default_factory=dict)
    suffixes: Counter[str] = field(default_factory=Counter)
    videos: list[str] = field(default_factory=list)
    recordings: dict[str, str] = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)
    passed_over: list[Mapping[str, File]] = field(default_factory=list)

    def find(self, readers: Sequence[Reader], find_in: Finder) -> list[Found]:
        found: list[Found] = []
        homes: Homes = {}
        waiting: deque[tuple[tuple[str, ...], Folder]] = deque([((), self.top)])
        searched, self.suffixes, self.videos, self.passed_over = 0, Counter(), [], []
        while waiting:
            path, folder = waiting.popleft()
            if (searched := searched + (not any(map(loose.is_episode_folder, path)))) > MAX_FOLDERS:
                raise SourceError(
                    f"{self.top.location}: has more than {MAX_FOLDERS:,} folders to search. Name a part of it."
                )
            listed = folder.loose_files()
            self.suffixes.update(suffix_of(name) for name in listed if "." in name)
            self.credits[path] = nearest_first(credit_in(folder, listed), self.credits.get(path[:-1], {}))
            if reader := next((reader for reader in readers if reader.recognises(folder)), None):
                if reader is _ZARR and path and folder.files():
                    found += self._find_in_zarr(path, folder, homes[path[:-1]][1])
                    continue
                options = [self.layouts(folder.location)] if reader is _ZARR else []
                found.append(_found("/".join(path), folder, reader, options))
                continue
            recordings = find_in(folder, listed)
            self._note_videos(path, folder, listed, recordings)
            self.passed_over += [listed] if listed and len(self.passed_over) < _MOST_EXPLAINED else []
            taken = {name.partition("/")[0] for recording in recordings for name in recording.files}
            if path and len(recordings) == 1:
                if (part := _stated_part(folder)) != TRAIN:
                    self.parts |= {file.location: part for file in recordings[0].files.values()}
                recordings = self._unless_episode(path, recordings[0], homes[path[:-1]][1])
            homes[path] = folder, recordings
            if len(path) < MAX_DEPTH:
                waiting.extend(((*path, name), child) for name, child in folder.children().items() if name not in taken)
        _gather_nested(homes)
        for path, (folder, recordings) in reversed(homes.items()):
            if recordings and recordings[0].kind == loose.KIND:
                # What describes the episodes in `episodes` may lie beside that folder.
                if path and path[-1] in _HOMES and not loose.shared_files(folder, recordings):
                    outer, others = homes[path[:-1]]
                    if not others and loose.shared_files(outer, ()):
                        others += (recording.inside(path[-1]) for recording in recordings)
                        continue
                shared = loose.shared_files(folder, recordings)
                recordings = [replace(recording, shared=shared) for recording in recordings]
            recordings.sort(key=lambda recording: natural_key(recording.name))
            for recording in recordings:
                own = "/".join((*path, recording.name))
                self.recordings |= {file.location: own for file in recording.files.values()}
            for name, place, open_one in open_recordings(folder, list(map(self._read, recordings))):
                found.append(("/".join(filter(None, (*path, name))), place, partial(_open_export, open_one, folder)))
        return sorted(found, key=lambda entry: entry[0])

    def _read(self, recording: Recording) -> Recording:
        """With its `contents`."""
        if recording.contents is not None:
            return recording
        module = next(one.module for one in FILE_FORMATS if one.kind == recording.kind)
        layout = self.layouts(next(iter(recording.files.values())).location)
        try:
            return replace(recording, contents=import_format(module).read_contents(recording, layout))
        except _UNREADABLE as error:
            return replace(recording, contents=error.with_traceback(None))

    def _unless_episode(self, path: tuple[str, ...], recording: Recording, peers: list[Recording]) -> list[Recording]:
        """A folder's only recording joins its `peers` in the folder above, as those of rosbag2 and DROID must.

        Simulators name a file of many episodes `demo` or `dataset`, so that one joins only if it holds a single one.
        """
        if recording.kind in ("hdf5", "zarr") and re.search("demo|dataset|buffer", recording.name, re.I):
            read, has_id = (
                self._read(recording),
                re.search("[0-9]", path[-1]) or any(map(loose.is_episode_folder, path)),
            )
            if isinstance(contents := read.contents, Contents):
                is_episode = contents.is_one_recording or (has_id and len(contents.episodes) == 1)
            else:
                is_episode = has_id and isinstance(contents, DamagedFileError)
            if not is_episode:
                return [read]
        peers.append(replace(recording.inside(path[-1]), name=path[-1]))
        return []

    def _find_in_zarr(self, path: tuple[str, ...], folder: Folder, peers: list[Recording]) -> list[Found]:
        """One that holds many episodes is a dataset. Any other joins its `peers`."""
        contents: Contents | RegraspError
        try:
            contents = import_format(_ZARR.module).read_folder(folder, self.layouts(folder.location))
        except _UNREADABLE as error:
            contents = error
        if isinstance(contents, Contents):
            if not contents.is_one_recording:
                return [("/".join(path), folder, partial(contents.as_dataset, folder))]
            contents = replace(contents, metadata_files={})  # They are among its episode's own files.
        peers.append(Recording(path[-1], "zarr", folder.files(), contents=contents).inside(path[-1]))
        return []

    def _note_videos(
        self, path: tuple[str, ...], folder: Folder, listed: Mapping[str, File], recordings: Sequence[Recording]
    ) -> None:
        """A folder that recordings take files from is not searched, so its videos are noted here."""
        owned = {name for recording in recordings for name in recording.files}
        taken = sorted({name.partition("/")[0] for name in owned if "/" in name})
        children = folder.children() if taken else {}
        shared = (name for name in taken if loose.is_media(name) or name == "recordings")
        near = [*listed, *(f"{name}/{below}" for name in shared for below in children[name].files())]
        self.videos += ("/".join((*path, n)) for n in near if suffix_of(n) in VIDEO_SUFFIXES and n not in owned)


def _gather_nested(homes: Homes) -> None:
    """Recordings that are each alone at one path below sibling folders, as `ID/data/trajectory.hdf5` is, are peers."""
    counts, alike = Counter[tuple[str, ...]](), defaultdict(list)
    for path, (_, recordings) in homes.items():
        counts.update({path[:depth]: len(recordings) for depth in range(1, len(path) + 1)} if recordings else {})
    for path, (_, recordings) in homes.items():
        if counts[path] == 1 and recordings and recordings[0].root:
            depth = next(depth for depth in range(len(path)) if counts[path[: depth + 1]] == 1)
            inner = re.sub("[0-9]+", "0", "/".join((*path[depth + 1 :], recordings[0].root)))
            alike[path[:depth], inner].append(path)
    for (home, _), paths in alike.items():
        if len(paths) < 2 or parts_of_folders(path[len(home)] for path in paths):
            continue
        for path in paths:
            own = homes[path][1].pop()
            for depth in range(len(path), len(home), -1):
                sides = loose.shared_files(homes[path[:depth]][0], [own]) if own.kind == loose.KIND else {}
                own = replace(own, name=path[depth - 1], files={**own.files, **sides}).inside(path[depth - 1])
            homes[home][1].append(own)


def _found(name: str, folder: Folder, reader: Reader, options: Sequence[object]) -> Found:
    """The folder of a dataset in Lance is the plain files that its tables hold."""

    def refuse(error: RegraspError) -> Dataset:
        raise error

    if isinstance(reader, LeRobotReader) and folder.has("frames.lance"):
        try:
            folder = import_format("lerobot.lance").as_plain_files(folder)
        except RegraspError as error:
            return name, folder, partial(refuse, error)
    return name, folder, partial(_open_export, partial(reader.open, folder, *options), folder)
