"""The videos, pictures, times and documents beside a recording, and what they add to its episodes.

A file such as `wrist_timestamps.csv` times that camera. Otherwise pictures go with the rows if a column lists their
paths, or by their numbers, which may be Unix time. A recording's own JSON gives fields, and streams where a list has an
entry for each step. Any other document gives its single values to every episode, and its entries to those it lists.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from regrasp.formats.arrays import MAX_ATTRIBUTE_VALUES, unread_fields
from regrasp.formats.loose.csv_columns import read_times
from regrasp.formats.loose.fields import NUMBERED, episode_key, is_document, read_side_file
from regrasp.formats.loose.grouping import MEDIA_WORDS, is_frame, is_times_file
from regrasp.formats.loose.stills import as_frames, is_npy, listed_stills, npy_frames, numbered_stills
from regrasp.formats.loose.tables import suffix_of, without_suffix
from regrasp.formats.recordings import Recording
from regrasp.formats.timeline import TIME_WORDS, ArrayOrFrames
from regrasp.formats.videos import VIDEO_SUFFIXES
from regrasp.model.files import File
from regrasp.model.finding import Finding

_MOST_TEXT = 4096
_MOST_CAMERAS = 32
_TIME_WORD = re.compile(rf"(?<![a-z])({'|'.join(TIME_WORDS)})(?![a-z])", re.I)


@dataclass
class EpisodeDraft:
    """What a reader has gathered of an episode so far, as `build_episode` takes it, and its findings."""

    arrays: dict[str, ArrayOrFrames]
    left_out: dict[str, str]
    attributes: dict[str, object] = field(default_factory=dict)
    videos: dict[str, File] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True, eq=False, slots=True)
class EpisodeSides:
    """An episode's side files, by their paths inside the recording.

    Attributes:
        own, general: Those that are about this episode alone, and those about no one episode.
        key: What a list of episodes calls it.
        titles: The recording's names, which are no part of a camera's.
        is_whole: It is its recording's only episode.
    """

    own: Mapping[str, File]
    general: Mapping[str, File]
    key: str
    titles: Sequence[str]
    is_whole: bool

    def add_to(self, draft: EpisodeDraft) -> None:
        """Pictures, times, and lists with an entry for each step join its arrays."""
        arrays, videos = draft.arrays, draft.videos
        steps = max((len(a) for a in arrays.values() if getattr(a, "ndim", True) and hasattr(a, "__len__")), default=0)
        unread = self._take_fields(draft, steps)
        pictures = {path: file for path, file in self.own.items() if is_frame(path)} | npy_frames(self.own)
        unlisted = dict(pictures)
        for name, column in list(arrays.items()):
            if paths := listed_stills(column, pictures):
                del arrays[name]
                name = self._camera_name(re.sub("[_/.]?(path|file|filename)s?$", "", name), arrays)
                files = {row: pictures[path] for row, path in paths.items()}
                arrays[name] = as_frames(name, files, len(column), are_arrays=all(map(is_npy, paths.values())))
                unlisted = {path: unlisted[path] for path in unlisted.keys() - paths.values()}
        for path, frames, times in numbered_stills(dict(sorted(unlisted.items())), steps):
            arrays[name := self._camera_name(path, arrays)] = frames
            arrays |= {} if times is None else {f"{name}/timestamp": times}
        for path, file in self.own.items():
            if suffix_of(path) in VIDEO_SUFFIXES:
                videos[self._camera_name(path.rpartition(".")[0], {*arrays, *videos})] = file
            elif is_times_file(path) and (clock := read_times(file)):
                owner = self._camera_name(_TIME_WORD.sub("", path.rpartition(".")[0]), ())
                arrays.setdefault(clock[0] if owner == "camera" else f"{owner}/{clock[0]}", clock[1])
            elif not (is_document(path) or path in pictures):
                draft.left_out[path] = "is of a kind that is not read"
        unread += [path for path in self.general if not is_document(path)]
        draft.findings += unread_fields(unread, "too long, or not known to be of this episode")

    def _take_fields(self, draft: EpisodeDraft, steps: int) -> list[str]:
        """Add the documents' fields, and return those that are not taken."""
        arrays, attributes, unread = draft.arrays, draft.attributes, []
        for path, file in {**self.general, **self.own}.items():
            if not is_document(path):
                continue
            side, is_own = read_side_file(file, name := PurePosixPath(path).name), path in self.own
            draft.left_out |= {name: side.unread} if side.unread else {}
            for key, value in side.fields.items():
                if is_own and isinstance(value, list) and len(value) == steps > 1:
                    arrays.setdefault(key, value)
                elif (is_own or _is_general(key, value)) and len(str(value)) <= _MOST_TEXT:
                    attributes[key] = value
                else:
                    unread.append(f"{key} in {name}")
            attributes |= side.entries.get(self.key, {})
        return unread

    def _camera_name(self, path: str, taken: Collection[str]) -> str:
        """A path without what only says that it is a camera's, or whose."""
        for word in self.titles:
            path = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "", path, count=1)
        parts = [part.strip("_-.") for part in path.split("/")]
        if not self.is_whole and (at := next((n for n, p in enumerate(parts) if NUMBERED.match(p)), None)) is not None:
            parts[at] = NUMBERED.sub("", parts[at]).strip("_-.")
        name = "/".join(part for part in parts if part and part.lower() not in MEDIA_WORDS) or "camera"
        name = f"camera_{name}" if name.isdecimal() else name
        while name in taken:
            name += "_camera"
        return name


def share_sides(recording: Recording, numbers: Sequence[int]) -> list[EpisodeSides]:
    """For each of the recording's episodes, given their numbers."""
    main = next((without_suffix(table) for table, name in recording.tables.items() if not name), "")
    titles = tuple(filter(None, [*main.split("/"), *([] if recording.name.isdecimal() else [recording.name])]))
    sides, is_whole = defaultdict[int | None, dict[str, File]](dict, {None: dict(recording.shared)}), len(numbers) == 1
    for path, file in recording.files.items():
        if (path := path.removeprefix(recording.root)) not in recording.tables:
            sides[numbers[0] if is_whole else _number_in(path, main.rpartition("/")[2])][path] = file
    videos = [path for path in sides[numbers[0]] if suffix_of(path) in VIDEO_SUFFIXES]
    if len(videos) > _MOST_CAMERAS:  # They are those of many episodes.
        sides[None] |= {path: sides[numbers[0]].pop(path) for path in videos}
    keys = [episode_key(recording.name if is_whole else number) for number in numbers]
    return [EpisodeSides(sides[n], sides[None], key, titles, is_whole) for n, key in zip(numbers, keys, strict=True)]


def _number_in(path: str, stem: str) -> int | None:
    """The episode that a side file names, as `meta_3.json` and `images/episode_3/0001.jpg` do."""
    *folders, name = path.split("/")
    name = name.removeprefix(stem)
    is_counted = (is_frame(path) or is_npy(path)) and name[0].isdigit()
    found = filter(None, map(NUMBERED.match, folders if is_counted else [*folders, name]))
    return next((int(match["number"]) for match in found), None)


def _is_general(key: str, value: object) -> bool:
    """Whether a field that several episodes share is about all of them, and no list with an entry for each."""
    is_names = isinstance(value, list) and key.endswith("names") and len(value) <= MAX_ATTRIBUTE_VALUES
    return is_names or not isinstance(value, list | dict)
