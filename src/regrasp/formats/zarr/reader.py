"""A replay buffer: arrays under `data/`, cut into episodes by `meta/episode_ends`.

On a real robot, Diffusion Policy keeps `videos/EPISODE/CAMERA.mp4` beside it. Each video starts with its episode's
first row and has a rate of its own, and the camera's name in training is `camera_CAMERA`.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from regrasp.files.local import LocalFolder
from regrasp.formats.array_file import MAX_EPISODES, is_chosen
from regrasp.formats.arrays import build_episode, unread_fields
from regrasp.formats.boundaries import divide, refuse_steps
from regrasp.formats.documents import as_object
from regrasp.formats.recordings import Contents, Recording
from regrasp.formats.roles import episode_groups, guess_role, numbers_for
from regrasp.formats.selections import ArraySlice, EpisodeArrays
from regrasp.formats.stated import StatedFields
from regrasp.formats.videos import VIDEO_SUFFIXES, stray_videos
from regrasp.formats.zarr.arrays import ZarrArray, ZipMember, describe_array, open_archive, read_document
from regrasp.model.convention import Convention
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.errors import SourceError
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding, Severity, plain_json
from regrasp.model.stream import Role
from regrasp.model.wording import count_of

_ENDS = "meta/episode_ends"
_DOCUMENT = re.compile(r"(?:(?P<path>.*)/)?(?P<name>\.zarray|\.zgroup|\.zattrs|zarr\.json)")
_VIDEO = re.compile(r"videos/(?P<episode>[0-9]{1,7})/(?P<camera>[^/]+)\.(mp4|mkv|avi)")
_ROTATION_VECTOR: Convention = {"rotation": "rotvec", "rotation_at": [0]}


@dataclass(frozen=True, eq=False, slots=True)
class ZarrEpisode:
    part: EpisodeArrays
    videos: Mapping[str, File]
    attributes: Mapping[str, Any]

    @property
    def source_index(self) -> int:
        return self.part.number

    @property
    def arrays(self) -> dict[str, ZarrArray]:
        return {name: cast(ZarrArray, selection.array) for name, selection in self.part.selections.items()}

    def files(self) -> Sequence[File]:
        chunks = (chunk for array in self.arrays.values() for chunk in array.chunks.values())
        own = (chunk.archive if isinstance(chunk, ZipMember) else chunk for chunk in chunks)
        return list(dict.fromkeys([*own, *self.videos.values()]))

    def load(self) -> Episode:
        columns, attributes = self.part.read(), dict(self.attributes)
        attributes |= {f"{name}/{key}": v for name, array in self.arrays.items() for key, v in array.attributes.items()}
        episode = build_episode(
            columns,
            left_out=self.part.left_out,
            rate_hz=StatedFields(attributes).rate_hz(columns),
            videos=self.videos,
            attributes=attributes,
            conventions={name: _ROTATION_VECTOR for name in columns if name.endswith("rot_axis_angle")},
        )
        findings = list(episode.findings)
        for name, array in self.arrays.items():
            absent, stream = len(array.keys_of(*array.rows)) - len(array.chunks), episode.streams.get(name)
            if absent and stream is not None:
                severity = Severity.INFO if stream.spec.role in (Role.LABEL, Role.OTHER) else Severity.WARNING
                message = f"{name} lacks {count_of(absent, 'chunk')}, which read as its fill value"
                remedy = "Zarr leaves out chunks that hold only that value; otherwise, copy the buffer again."
                findings.append(Finding("missing_chunks", severity, message, name, remedy=remedy))
        return replace(episode, findings=tuple(findings))


def open_dataset(folder: Folder, layout: str | None) -> Dataset:
    contents = read_folder(folder, layout)
    # Nothing outside the folder that was named is read.
    if isinstance(folder, LocalFolder) and folder.path.suffix == ".zarr" and (folder.path / "../videos/0").is_dir():
        beside = unread_fields(["../videos"], "to read these cameras, name the folder that holds both")
        contents = replace(contents, findings=[*contents.findings, *beside])
    return contents.as_dataset(folder)


def read_folder(folder: Folder, layout: str | None) -> Contents:
    return _contents(folder.location, folder.files(), layout)


def read_contents(recording: Recording, layout: str | None) -> Contents:
    """Of a zipped buffer."""
    [file] = recording.files.values()
    return replace(_contents(file.location, members_of(file), layout), metadata_files={})


def members_of(archive: File) -> dict[str, File]:
    entries = (entry for entry in open_archive(archive).infolist() if not entry.is_dir())
    return {entry.filename: ZipMember(archive, entry.filename, entry.file_size) for entry in entries}


def rows_of(files: Mapping[str, File], numbers: Set[int]) -> list[tuple[ZarrArray, list[range]]]:
    """The arrays whose rows are known to go by episode, each with the rows of these episodes."""
    tree = _ZarrTree.read("", files)
    if _ENDS not in (arrays := tree.arrays):
        parts = (part for one in tree.grouped() if one.source_index in numbers for part in one.arrays.values())
        return [(part, [range(*part.rows)]) for part in parts]
    ends = [0, *_episode_ends("", arrays[_ENDS], 0)]
    own = [number for number in numbers if number < len(ends) - 1]
    steps, listed = [range(ends[n], ends[n + 1]) for n in own], [range(n, n + 1) for n in own]
    return [(arrays[_ENDS], [])] + [
        (array, listed if array.shape[0] == len(ends) - 1 != ends[-1] else steps)
        for name, array in arrays.items()
        if name != _ENDS and array.shape and (array.shape[0] == len(ends) - 1 or 2 * array.shape[0] >= ends[-1])
    ]


@dataclass(frozen=True)
class _ZarrTree:
    """A Zarr's arrays and its groups' attributes, by their paths, and the files that describe it as a whole."""

    arrays: Mapping[str, ZarrArray]
    groups: Mapping[str, Mapping[str, Any]]
    metadata_files: Mapping[str, File]

    @classmethod
    def read(cls, location: str, files: Mapping[str, File]) -> "_ZarrTree":
        documents = {path: match for path in files if (match := _DOCUMENT.fullmatch(path))}
        if not documents:
            raise SourceError(f"{location}: has no .zarray or zarr.json. Copy it again, with its hidden files.")
        places = {path: f"{match['path']}/" if match["path"] else "" for path, match in documents.items()}
        root, found, attributes = min(places.values(), key=len), {}, {}
        for path, match in documents.items():
            document = read_document(files[path])
            if match["name"] == ".zarray" or document.get("node_type") == "array":
                found[places[path]] = files[path]
            if own := document if match["name"] == ".zattrs" else as_object(document.get("attributes")):
                attributes[places[path].removeprefix(root).rstrip("/")] = plain_json(own)
        chunks: dict[str, dict[str, File]] = {place: {} for place in found}
        for path, file in files.items():
            folders = (path[: slash.end()] for slash in re.finditer("/", path))
            if path not in documents and (home := next((place for place in folders if place in found), None)):
                chunks[home][path[len(home) :]] = file
        arrays = (describe_array(at.removeprefix(root).rstrip("/"), file, chunks[at]) for at, file in found.items())
        described = {path: file for path, file in files.items() if path in documents or path.startswith(f"{root}meta/")}
        return cls({a.name: replace(a, attributes=attributes.pop(a.name, {})) for a in arrays}, attributes, described)

    @property
    def data(self) -> dict[str, ZarrArray]:
        return {n.removeprefix("data/"): a for n, a in self.arrays.items() if not n.startswith("meta/") and a.shape}

    def grouped(self) -> list[ZarrEpisode]:
        """Its episodes, if it has a group for each, as in HDF5."""
        groups: dict[str, dict[str, ArraySlice]] = defaultdict(dict)
        for path, array in (data := self.data).items():
            group, _, name = path.removeprefix("episodes/").partition("/")
            if name and array.shape[0]:
                groups[group][name] = ArraySlice(replace(array, name=name), (slice(0, array.shape[0]),))
        names = [] if "action" in data else episode_groups(groups, groups.__getitem__)
        own = {path.rpartition("/")[2]: fields for path, fields in self.groups.items()}
        return [
            ZarrEpisode(_with_own_chunks(EpisodeArrays(number, groups[name])), {}, own.get(name, {}))
            for name, number in zip(names, numbers_for(names), strict=True)
        ]


def _contents(location: str, files: Mapping[str, File], layout: str | None) -> Contents:
    contents = _with_videos(_divided(location, files, layout), files)
    if len(contents.episodes) != 1:
        return contents
    return replace(contents, outline=frozenset(cast(ZarrEpisode, contents.episodes[0]).arrays), is_one_recording=True)


def _with_videos(contents: Contents, files: Mapping[str, File]) -> Contents:
    videos: dict[int, dict[str, File]] = {episode.source_index: {} for episode in contents.episodes}
    strays = []
    for path, file in files.items():
        if (match := _VIDEO.fullmatch(path)) and int(match["episode"]) in videos and not isinstance(file, ZipMember):
            videos[int(match["episode"])][f"camera_{match['camera']}"] = file
        elif path.lower().endswith(VIDEO_SUFFIXES):
            strays.append(file.location)
    episodes = [replace(cast(ZarrEpisode, one), videos=videos[one.source_index]) for one in contents.episodes]
    return replace(contents, episodes=episodes, findings=[*contents.findings, *stray_videos(strays)])


def _divided(location: str, files: Mapping[str, File], layout: str | None) -> Contents:
    tree = _ZarrTree.read(location, files)
    arrays, data, described = tree.arrays, tree.data, dict(tree.metadata_files)
    attributes = {key: value for name in ("", "data", "meta") for key, value in tree.groups.get(name, {}).items()}
    if not data:
        raise SourceError(f"{location}: holds no arrays under data/. Check that it is a replay buffer.")
    kind = f"Zarr v{3 if any(array.is_v3 for array in data.values()) else 2}"
    if _ENDS not in arrays and (grouped := tree.grouped()):
        if not is_chosen(layout):
            refuse_steps(location, next(path for path in data if "/" in path), grouped[0].arrays, len(grouped))
        grouped = [replace(episode, attributes={**attributes, **episode.attributes}) for episode in grouped]
        return Contents(kind, grouped, metadata_files=described)
    listed = {name: array for name, array in arrays.items() if name.startswith("meta/") and array.shape} | data
    if _ENDS not in arrays and (divided := divide(location, listed, layout, attributes=attributes)):
        episodes = [ZarrEpisode(_with_own_chunks(one), {}, attributes) for one in divided]
        episodes.sort(key=lambda episode: episode.source_index)
        marks = {chunk for array in listed.values() if np.prod(array.shape[1:]) == 1 for chunk in array.chunks.values()}
        described |= {path: file for path, file in files.items() if file in marks}  # They tell where episodes lie.
        return Contents(kind, episodes, metadata_files=described)
    rows = max(array.shape[0] for array in data.values())
    ends = _episode_ends(location, arrays.get(_ENDS), rows)
    whole = {name: replace(array, name=name) for name, array in data.items()}
    lengths = sorted(array.shape[0] for array in data.values())
    long_enough = min(ends[-1], lengths[len(lengths) // 2])
    short = [name for name, array in data.items() if 2 * array.shape[0] < long_enough]
    per_episode = {
        name.removeprefix("meta/"): array.read(0, len(ends))
        for name, array in arrays.items()
        if name != _ENDS
        and name.startswith("meta/")
        and array.shape[:1] == (len(ends),)
        and np.prod(array.shape[1:]) < 257
    }
    episodes, findings = [], unread_fields(short, "they have no row for each step")
    left_out = {
        n: f"has {count_of(data[n].shape[0], 'row')} for {ends[-1]:,} steps"
        for n in short
        if guess_role(n) is Role.STATE
    }
    for number, (start, stop) in enumerate(zip([0, *ends], ends, strict=False)):
        parts = {
            n: _rows(a, start, min(stop, a.shape[0])) for n, a in whole.items() if n not in short and a.shape[0] > start
        }
        own = {**attributes, **{name: plain_json(values[number]) for name, values in per_episode.items()}}
        episodes.append(ZarrEpisode(EpisodeArrays(number, parts, left_out), {}, own))
    if ends[-1] != rows:
        message = f"episode_ends stops at row {ends[-1]:,}, and the arrays have {rows:,} rows"
        lost = {"loss": f"the last {count_of(rows - ends[-1], 'row')}, since {message}"} if rows > ends[-1] else {}
        remedy = "The recorder probably died."
        findings.append(Finding("wrong_totals", Severity.WARNING, message, evidence=lost, remedy=remedy))
    return Contents(kind, episodes, findings=findings, metadata_files=described)


def _rows(array: ZarrArray, start: int, stop: int) -> ArraySlice:
    return ArraySlice(array.part(start, stop), (slice(start, stop),))


def _with_own_chunks(episode: EpisodeArrays) -> EpisodeArrays:
    selections = {}
    for name, selection in episode.selections.items():
        array, first = cast(ZarrArray, selection.array), selection.index[0] if selection.index else slice(None)
        start, stop = first.indices(array.shape[0])[:2] if isinstance(first, slice) else (first, first + 1)
        selections[name] = replace(selection, array=array.part(start, stop))
    return replace(episode, selections=selections)


def _episode_ends(location: str, array: ZarrArray | None, rows: int) -> list[int]:
    if array is None:
        return [rows]
    if len(array.shape) != 1 or not 0 < array.shape[0] <= MAX_EPISODES:
        raise SourceError(
            f"{location}: {_ENDS} has shape {list(array.shape)}; it must list 1 to {MAX_EPISODES:,} rows."
        )
    ends = array.read(0, array.shape[0])
    if ends.dtype.kind not in "iu" or np.any(np.diff(ends.astype(np.int64), prepend=0) < 0) or not ends[-1]:
        raise SourceError(f"{location}: {_ENDS} is not a rising list of row numbers. Copy the buffer again.")
    return [int(end) for end in ends]
