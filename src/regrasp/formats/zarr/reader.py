"""A replay buffer: arrays under `data/`, cut into episodes by `meta/episode_ends`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from regrasp.formats.array_file import MAX_EPISODES
from regrasp.formats.arrays import build_episode, stated_rate, unread_fields
from regrasp.formats.boundaries import divide, refuse_steps
from regrasp.formats.documents import as_object
from regrasp.formats.recordings import Contents, Recording
from regrasp.formats.roles import episode_groups, guess_role, numbers_for
from regrasp.formats.selections import ArraySlice, EpisodeArrays
from regrasp.formats.zarr.arrays import Array, ZipMember, describe_array, open_archive, read_document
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
    def arrays(self) -> dict[str, Array]:
        return {name: cast(Array, selection.array) for name, selection in self.part.selections.items()}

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
            rate_hz=stated_rate(columns, attributes),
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
    return read_folder(folder, layout).as_dataset(folder)


def read_folder(folder: Folder, layout: str | None) -> Contents:
    return _contents(folder.location, folder.files(), layout)


def read_contents(recording: Recording, layout: str | None) -> Contents:
    """Of a zipped buffer."""
    [file] = recording.files.values()
    return replace(_contents(file.location, members_of(file), layout), metadata_files={})


def members_of(archive: File) -> dict[str, File]:
    entries = (entry for entry in open_archive(archive).infolist() if not entry.is_dir())
    return {entry.filename: ZipMember(archive, entry.filename, entry.file_size) for entry in entries}


def rows_of(files: Mapping[str, File], numbers: Set[int]) -> list[tuple[Array, list[range]]]:
    """The arrays whose rows are known to go by episode, each with the rows of these episodes."""
    documents, root = _documents("", files)
    arrays, _ = _arrays(files, documents, root)
    data = _data(arrays)
    if _ENDS not in arrays:
        parts = (part for one in _grouped(data, {}) if one.source_index in numbers for part in one.arrays.values())
        return [(part, [range(*part.rows)]) for part in parts]
    ends = [0, *_episode_ends("", arrays[_ENDS], 0)]
    own = [number for number in numbers if number < len(ends) - 1]
    steps, listed = [range(ends[n], ends[n + 1]) for n in own], [range(n, n + 1) for n in own]
    return [(arrays[_ENDS], [])] + [
        (array, listed if array.shape[0] == len(ends) - 1 != ends[-1] else steps)
        for name, array in arrays.items()
        if name != _ENDS and array.shape and (array.shape[0] == len(ends) - 1 or 2 * array.shape[0] >= ends[-1])
    ]


def _data(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix("data/"): a for name, a in arrays.items() if not name.startswith("meta/") and a.shape}


def _documents(location: str, files: Mapping[str, File]) -> tuple[dict[str, re.Match[str]], str]:
    """The files that describe groups and arrays, and the folder of the outermost."""
    documents = {path: match for path in files if (match := _DOCUMENT.fullmatch(path))}
    if not documents:
        raise SourceError(f"{location}: has no .zarray or zarr.json. Copy it again, with its hidden files.")
    root = min((match["path"] or "" for match in documents.values()), key=len)
    return documents, f"{root}/" if root else ""


def _contents(location: str, files: Mapping[str, File], layout: str | None) -> Contents:
    contents = _divided(location, files, layout)
    if len(contents.episodes) != 1:
        return contents
    return replace(contents, outline=frozenset(cast(ZarrEpisode, contents.episodes[0]).arrays), is_one_recording=True)


def _divided(location: str, files: Mapping[str, File], layout: str | None) -> Contents:
    documents, root = _documents(location, files)
    arrays, groups = _arrays(files, documents, root)
    data, attributes = _data(arrays), {k: v for name in ("", "data", "meta") for k, v in groups.get(name, {}).items()}
    if not data:
        raise SourceError(f"{location}: holds no arrays under data/. Check that it is a replay buffer.")
    described = {path: file for path, file in files.items() if path in documents or path.startswith(f"{root}meta/")}
    kind = f"Zarr v{3 if any(array.is_v3 for array in data.values()) else 2}"
    if _ENDS not in arrays and (grouped := _grouped(data, groups)):
        if not layout:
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
    videos: dict[int, dict[str, File]] = defaultdict(dict)
    for path, file in files.items():
        if (match := _VIDEO.fullmatch(path)) and not isinstance(file, ZipMember):
            videos[int(match["episode"])][f"camera_{match['camera']}"] = file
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
        episodes.append(ZarrEpisode(EpisodeArrays(number, parts, left_out), videos.get(number, {}), own))
    strays = [file.location for number, own in videos.items() if number >= len(ends) for file in own.values()]
    findings += unread_fields(strays, "these videos are not known to be of any episode")
    if ends[-1] != rows:
        message = f"episode_ends stops at row {ends[-1]:,}, and the arrays have {rows:,} rows"
        lost = {"loss": f"the last {count_of(rows - ends[-1], 'row')}, since {message}"} if rows > ends[-1] else {}
        remedy = "The recorder probably died."
        findings.append(Finding("wrong_totals", Severity.WARNING, message, evidence=lost, remedy=remedy))
    return Contents(kind, episodes, findings=findings, metadata_files=described)


def _rows(array: Array, start: int, stop: int) -> ArraySlice:
    return ArraySlice(array.part(start, stop), (slice(start, stop),))


def _with_own_chunks(episode: EpisodeArrays) -> EpisodeArrays:
    selections = {}
    for name, selection in episode.selections.items():
        array, first = cast(Array, selection.array), selection.index[0] if selection.index else slice(None)
        start, stop = first.indices(array.shape[0])[:2] if isinstance(first, slice) else (first, first + 1)
        selections[name] = replace(selection, array=array.part(start, stop))
    return replace(episode, selections=selections)


def _grouped(data: Mapping[str, Array], attributes: Mapping[str, Any]) -> list[ZarrEpisode]:
    """A group for each episode, as in HDF5."""
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for path, array in data.items():
        group, _, name = path.removeprefix("episodes/").partition("/")
        if name and array.shape[0]:
            groups[group][name] = replace(array, name=name)
    names = [] if "action" in data else episode_groups(groups, groups.__getitem__)
    own = {path.rpartition("/")[2]: fields for path, fields in attributes.items()}
    return [
        ZarrEpisode(
            EpisodeArrays(number, {n: _rows(a, 0, a.shape[0]) for n, a in groups[name].items()}), {}, own.get(name, {})
        )
        for name, number in zip(names, numbers_for(names), strict=True)
    ]


def _arrays(
    files: Mapping[str, File], documents: Mapping[str, re.Match[str]], root: str
) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays, and the attributes of each group, by their paths."""
    found, attributes = {}, {}
    for path, match in documents.items():
        document, place = read_document(files[path]), f"{match['path']}/" if match["path"] else ""
        if match["name"] == ".zarray" or document.get("node_type") == "array":
            found[place] = files[path]
        if own := document if match["name"] == ".zattrs" else as_object(document.get("attributes")):
            attributes[place.removeprefix(root).rstrip("/")] = plain_json(own)
    chunks: dict[str, dict[str, File]] = {place: {} for place in found}
    for path, file in files.items():
        places = (path[: slash.end()] for slash in re.finditer("/", path))
        if path not in documents and (home := next((place for place in places if place in found), None)):
            chunks[home][path[len(home) :]] = file
    names = {place: place.removeprefix(root).rstrip("/") for place in found}
    arrays = (describe_array(names[place], file, chunks[place]) for place, file in found.items())
    return {a.name: replace(a, attributes=attributes.pop(a.name, {})) for a in arrays}, attributes


def _episode_ends(location: str, array: Array | None, rows: int) -> list[int]:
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
