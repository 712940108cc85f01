"""A recording's arrays, pictures and side files as episodes."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from regrasp.files.damage import damaged
from regrasp.formats.arrays import MAX_ATTRIBUTE_VALUES, build_episode, stated_rate, unread_fields
from regrasp.formats.boundaries import divide
from regrasp.formats.documents import as_text
from regrasp.formats.loose.fields import NUMBERED, episode_key, is_document, read_side_file
from regrasp.formats.loose.grouping import MEDIA_WORDS, is_frame
from regrasp.formats.loose.npy import NpyArray, read_npy, read_npz
from regrasp.formats.loose.stills import as_frames, listed_stills, numbered_stills
from regrasp.formats.loose.tables import TABLE_FORMATS, TableArray, read_table, suffix_of
from regrasp.formats.recordings import Contents, Recording
from regrasp.formats.roles import is_signal
from regrasp.formats.selections import EpisodeArrays, StoredArray
from regrasp.formats.videos import VIDEO_SUFFIXES
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.wording import some_of

_PICKLED = "holds Python objects, which are never unpickled"
_MOST_TEXT = 4096
_MOST_SAMPLED = 5


@dataclass(frozen=True, eq=False, slots=True)
class LooseEpisode:
    """`pickled` are the arrays that are never read. `own` are the side files that are about this episode alone, and
    `general` those about no one episode, by their paths inside the recording."""

    recording: Recording
    arrays: EpisodeArrays
    pickled: Sequence[str]
    own: Mapping[str, File]
    general: Mapping[str, File]
    is_whole: bool

    @property
    def source_index(self) -> int:
        return self.arrays.number

    def files(self) -> Sequence[File]:
        return list(self.recording.files.values())

    def load(self) -> Episode:
        arrays: dict[str, Any] = self.arrays.read()
        left_out = {**self.arrays.left_out, **dict.fromkeys(self.pickled, _PICKLED)}
        attributes, unread = self._take_fields(arrays, left_out)
        for name, selection in self.arrays.selections.items():
            if isinstance(selection.array, TableArray) and len(selection.array.headings) > 1:
                attributes[f"{name}/names"] = list(selection.array.headings)
        pictures, videos = {path: file for path, file in self.own.items() if is_frame(path)}, dict[str, File]()
        unlisted = dict(pictures)
        for name, column in list(arrays.items()):
            if paths := listed_stills(column, pictures):
                del arrays[name]
                name = self._camera_name(re.sub("[_/.]?(path|file|filename)s?$", "", name), arrays)
                arrays[name] = as_frames({row: pictures[path] for row, path in paths.items()}, len(column))
                unlisted = {path: unlisted[path] for path in unlisted.keys() - paths.values()}
        for path, frames, times in numbered_stills(dict(sorted(unlisted.items()))):
            arrays[name := self._camera_name(path, arrays)] = frames
            arrays |= {} if times is None else {f"{name}/timestamp": times}
        for path, file in self.own.items():
            if suffix_of(path) in VIDEO_SUFFIXES:
                videos[self._camera_name(path.rpartition(".")[0], {*arrays, *videos})] = file
            elif not (is_document(path) or is_frame(path)):
                left_out[path] = "is of a kind that is not read"
        episode = build_episode(
            arrays,
            rate_hz=stated_rate(arrays, attributes),
            videos=videos,
            embodiment=as_text(attributes.get("robot") or attributes.get("robot_type")) or None,
            attributes=attributes,
            left_out=left_out,
        )
        unread += [path for path in self.general if not is_document(path)]
        findings = unread_fields(unread, "too long, or not known to be of this episode")
        return replace(episode, findings=(*episode.findings, *findings))

    def _take_fields(self, arrays: dict[str, Any], left_out: dict[str, str]) -> tuple[dict[str, object], list[str]]:
        """The side files' fields, and those that are not taken. A list with an entry for each step joins `arrays`."""
        steps = max((len(a) for a in arrays.values() if getattr(a, "ndim", True) and hasattr(a, "__len__")), default=0)
        key = episode_key(self.recording.name if self.is_whole else self.source_index)
        attributes, unread = dict[str, object](), []
        for path, file in {**self.recording.shared, **self.general, **self.own}.items():
            if not is_document(path):
                continue
            side, is_own = read_side_file(file, name := PurePosixPath(path).name), path in self.own
            left_out |= {name: side.unread} if side.unread else {}
            for field, value in side.fields.items():
                if is_own and isinstance(value, list) and len(value) == steps > 1:
                    arrays.setdefault(field, value)
                elif (is_own or _is_general(field, value)) and len(str(value)) <= _MOST_TEXT:
                    attributes[field] = value
                else:
                    unread.append(f"{field} in {name}")
            attributes |= side.entries.get(key, {})
        return attributes, unread

    def _camera_name(self, path: str, taken: Collection[str]) -> str:
        """A path without what only says that it is a camera's, or whose."""
        main = next((table for table, name in self.recording.tables.items() if not name), "")
        own = [*main.rpartition(".")[0].split("/"), *([] if (name := self.recording.name).isdecimal() else [name])]
        for word in filter(None, own):
            path = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "", path, count=1)
        parts = [part.strip("_-.") for part in path.split("/")]
        if not self.is_whole and (at := next((n for n, p in enumerate(parts) if NUMBERED.match(p)), None)) is not None:
            parts[at] = NUMBERED.sub("", parts[at]).strip("_-.")
        name = "/".join(part for part in parts if part and part.lower() not in MEDIA_WORDS) or "camera"
        name = f"camera_{name}" if name.isdecimal() else name
        while name in taken:
            name += "_camera"
        return name


def have_signals(recordings: Sequence[Recording]) -> bool:
    """Whether they are recordings indeed, and no calibration beside videos."""
    for recording in recordings[:_MOST_SAMPLED]:
        with suppress(DamagedFileError):
            if any(map(is_signal, _arrays(recording))):
                return True
    return False


def read_contents(recording: Recording, layout: str | None) -> Contents:
    first, listed = next(iter(recording.files.values())), _arrays(recording)
    pickled = [name for name, array in listed.items() if array.dtype.hasobject and isinstance(array, NpyArray)]
    arrays = {name: array for name, array in listed.items() if name not in pickled}
    if pickled and not any(np.prod(array.shape) > 1 for array in arrays.values()):
        cause = f"{some_of(pickled)} holds Python objects, and unpickling them could run code"
        raise damaged(first, cause, "Save each array by itself, as in np.savez(path, actions=actions, states=states).")
    divided = divide(first.location, arrays, layout, name=recording.name) or [EpisodeArrays.whole(arrays)]
    sides, is_whole = defaultdict[int | None, dict[str, File]](dict), len(divided) == 1
    for path, file in recording.files.items():
        if (path := path.removeprefix(recording.root)) not in recording.tables:
            sides[divided[0].number if is_whole else _number_in(path, recording)][path] = file
    episodes = [LooseEpisode(recording, one, pickled, sides[one.number], sides[None], is_whole) for one in divided]
    return Contents(
        TABLE_FORMATS.get(suffix_of(next(iter(recording.tables))), "NumPy"),
        sorted(episodes, key=lambda episode: episode.source_index),
        frozenset(listed),
        is_one_recording=is_whole,
        metadata_files=recording.shared,
    )


def _number_in(path: str, recording: Recording) -> int | None:
    """The episode that a side file names, as `meta_3.json` and `images/episode_3/0001.jpg` do."""
    *folders, name = path.split("/")
    name = name.removeprefix(PurePosixPath(next(iter(recording.tables))).stem)
    found = filter(None, map(NUMBERED.match, folders if is_frame(path) and name[0].isdigit() else [*folders, name]))
    return next((int(match["number"]) for match in found), None)


def _arrays(recording: Recording) -> dict[str, StoredArray]:
    arrays, problems = dict[str, StoredArray](), []
    for path, name in recording.tables.items():
        file, suffix = recording.files[recording.root + path], suffix_of(path)
        try:
            own = (
                {"": read_npy(file)}
                if suffix == ".npy"
                else read_npz(file)
                if suffix == ".npz"
                else read_table(file, suffix)
            )
        except DamagedFileError as error:
            problems += error.lines
            continue
        for key, array in own.items():  # The file's name says all that a column called `value` is.
            is_bare = not key or (name and key in ("value", "values", "data", "arr_0", name.rpartition("/")[2]))
            arrays.setdefault(name if is_bare else f"{name}/{key}" if name else key, array)
    if problems:
        raise DamagedFileError(*problems)
    return arrays


def _is_general(key: str, value: object) -> bool:
    """Whether a field that several episodes share is about all of them, and no list with an entry for each."""
    is_names = isinstance(value, list) and key.endswith("names") and len(value) <= MAX_ATTRIBUTE_VALUES
    return is_names or not isinstance(value, list | dict)
