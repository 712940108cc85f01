"""A recording is an npz file, a CSV file, or the npy files of one folder, with the JSON and videos beside it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from regrasp.engine.caches import on_job_end
from regrasp.files.damage import damaged, read_whole
from regrasp.formats.arrays import MAX_ATTRIBUTE_VALUES, build_episode, stated_rate, unread_fields
from regrasp.formats.boundaries import divide, is_named_as_episode
from regrasp.formats.documents import MAX_DOCUMENT_BYTES, as_text, parse_json
from regrasp.formats.loose.csv_columns import CsvArray, is_recording, read_csv
from regrasp.formats.loose.npy import read_npy, read_npz
from regrasp.formats.recordings import Contents, Recording
from regrasp.formats.roles import guess_role, is_camera_name
from regrasp.formats.selections import EpisodeArrays, StoredArray
from regrasp.formats.videos import VIDEO_SUFFIXES
from regrasp.model.episode import Episode
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File, Folder
from regrasp.model.stream import Role
from regrasp.model.wording import some_of

KIND = "loose"
_PICKLED = "holds Python objects, which are never unpickled"
_NUMBERED = re.compile(r"^_?(episode|ep|demo|traj|trajectory|meta|metadata|info|)[_-]?(?P<number>[0-9]{1,7})", re.I)
_MOST_TEXT = 4096
_MOST_SAMPLED = 5


@dataclass(frozen=True, eq=False, slots=True)
class LooseEpisode:
    """`pickled` are the arrays that are never read, and `own` the side files that are about this episode alone."""

    recording: Recording
    arrays: EpisodeArrays
    pickled: Sequence[str]
    own: frozenset[str]

    @property
    def source_index(self) -> int:
        return self.arrays.number

    def files(self) -> Sequence[File]:
        return list(self.recording.files.values())

    def load(self) -> Episode:
        arrays: dict[str, Any] = self.arrays.read()
        steps = {len(array) for array in arrays.values() if hasattr(array, "__len__") and getattr(array, "ndim", True)}
        attributes, unread = dict[str, Any](), []
        for path, file in {**self.recording.shared, **self.recording.files}.items():
            is_own = path in self.own
            if not path.lower().endswith(".json") or (not is_own and _number_in(path, self.recording) is not None):
                continue
            for key, value in _fields(file, PurePosixPath(path).stem).items():
                if is_own and isinstance(value, list) and len(value) in steps and len(value) == max(steps) > 1:
                    arrays.setdefault(key, value)
                elif len(str(value)) <= _MOST_TEXT and (is_own or _is_general(key, value)):
                    attributes[key] = value
                else:
                    unread.append(f"{key} in {PurePosixPath(path).name}")
        for name, selection in self.arrays.selections.items():
            if isinstance(selection.array, CsvArray) and len(selection.array.headings) > 1:
                attributes[f"{name}/names"] = list(selection.array.headings)
        videos = {path: file for path, file in self.recording.files.items() if path.lower().endswith(VIDEO_SUFFIXES)}
        episode = build_episode(
            arrays,
            rate_hz=stated_rate(arrays, attributes),
            videos={self._camera_name(path): file for path, file in videos.items() if path in self.own},
            embodiment=as_text(attributes.get("robot") or attributes.get("robot_type")) or None,
            attributes=attributes,
            left_out={**self.arrays.left_out, **dict.fromkeys(self.pickled, _PICKLED)},
        )
        unread += [path for path in videos.keys() - self.own if _number_in(path, self.recording) is None]
        findings = unread_fields(unread, "they are too long, or not known to be of this episode")
        return replace(episode, findings=(*episode.findings, *findings))

    def _camera_name(self, path: str) -> str:
        stem = PurePosixPath(path).stem
        stem = stem.removeprefix(PurePosixPath(self.recording.name).stem)
        is_of_several = self.own != self.recording.files.keys()
        return (_NUMBERED.sub("", stem) if is_of_several else stem).strip("_-.") or "camera"


def find_recordings(folder: Folder, files: Mapping[str, File]) -> list[Recording]:
    """Among the `files` directly in `folder`. A side file goes with the recording whose name its own starts with."""
    single = [name for name, file in files.items() if _is_single(name, file)]
    parts = {name: file for name, file in files.items() if name.lower().endswith(".npy")}
    for name, child in folder.children().items() if not single else ():
        if _is_part(name):
            parts |= {f"{name}/{path}": file for path, file in child.files().items() if path.lower().endswith(".npy")}
    beside = {name: file for name, file in files.items() if name.lower().endswith((".json", *VIDEO_SUFFIXES))}
    if len(single) < 2:
        own = {name: files[name] for name in single} | parts
        return [Recording(next(iter(single), "arrays"), KIND, own | beside)] if own else []
    stems, sides = {name.rpartition(".")[0] for name in single}, defaultdict[str, dict[str, File]](dict)
    for name, file in (beside | parts).items():
        starts = (name[:end] for end in range(len(name) - 1, 0, -1) if name[end] in "._-")
        sides[next((start for start in starts if start in stems), "")][name] = file
    return [Recording(name, KIND, {name: files[name], **sides[name.rpartition(".")[0]]}) for name in single]


def with_shared_files(folder: Folder, recordings: Sequence[Recording]) -> list[Recording]:
    """The folder's JSON files that are no recording's own describe them all."""
    own = {path for recording in recordings for path in recording.files}
    listed = folder.loose_files() if recordings else {}
    shared = {
        name: file
        for name, file in listed.items()
        if name.lower().endswith(".json")
        and name not in own
        and not (is_named_as_episode(name) or _NUMBERED.match(name))
    }
    return [replace(recording, shared=shared) for recording in recordings]


def _is_part(name: str) -> bool:
    """Whether a folder such as `obs` holds some arrays of the recording above it."""
    return name.isalpha() and (guess_role(name) in (Role.STATE, Role.ACTION) or is_camera_name(name))


def has_signals(folder: Folder) -> bool:
    """Whether its arrays are recordings, and no calibration beside videos."""
    for recording in find_recordings(folder, folder.loose_files())[:_MOST_SAMPLED]:
        with suppress(DamagedFileError):
            if any(guess_role(name) in (Role.STATE, Role.ACTION) for name in _arrays(recording)):
                return True
    return False


def read_contents(recording: Recording, layout: str | None) -> Contents:
    first, listed = next(iter(recording.files.values())), _arrays(recording)
    pickled = [n for n, a in listed.items() if a.dtype.hasobject and not isinstance(a, CsvArray)]
    arrays = {name: array for name, array in listed.items() if name not in pickled}
    if pickled and not any(np.prod(array.shape) > 1 for array in arrays.values()):
        cause = f"{some_of(pickled)} holds Python objects, and unpickling them could run code"
        raise damaged(first, cause, "Save each array by itself, as in np.savez(path, actions=actions, states=states).")
    divided = divide(first.location, arrays, layout, name=recording.name) or [EpisodeArrays.whole(arrays)]
    sides = defaultdict(set)
    for path in recording.files:
        sides[divided[0].number if len(divided) == 1 else _number_in(path, recording)].add(path)
    episodes = [LooseEpisode(recording, one, pickled, frozenset(sides[one.number])) for one in divided]
    return Contents(
        "CSV" if any(isinstance(array, CsvArray) for array in arrays.values()) else "NumPy",
        sorted(episodes, key=lambda episode: episode.source_index),
        frozenset(listed),
        is_one_recording=len(episodes) == 1,
        metadata_files=recording.shared,
    )


def _number_in(path: str, recording: Recording) -> int | None:
    """The episode that a side file such as `meta_3.json` names."""
    stem = PurePosixPath(path).stem.removeprefix(PurePosixPath(recording.name).stem)
    return int(match["number"]) if (match := _NUMBERED.match(stem)) else None


def _is_single(name: str, file: File) -> bool:
    return name.lower().endswith(".npz") or (name.lower().endswith((".csv", ".tsv")) and is_recording(file))


def _arrays(recording: Recording) -> dict[str, StoredArray]:
    arrays: dict[str, StoredArray] = {}
    for path, file in recording.files.items():
        stem, _, suffix = path.removeprefix(f"{recording.name}/").rpartition(".")
        if suffix.lower() == "npy":
            name = stem.removeprefix(recording.name.rpartition(".")[0]).lstrip("_-.")
            arrays.setdefault(name or stem, read_npy(file))
        elif suffix.lower() in ("npz", "csv", "tsv"):
            arrays |= read_npz(file) if suffix.lower() == "npz" else read_csv(file)
    return arrays


@lru_cache(maxsize=8)
def _fields(file: File, name: str) -> dict[str, Any]:
    try:
        document = parse_json(read_whole(file, MAX_DOCUMENT_BYTES))
    except ValueError as error:
        raise damaged(file, f"not valid JSON ({error})", "Mend or remove it.") from error
    fields = document if isinstance(document, dict) else {name: document}
    return {as_text(key): as_text(value) if isinstance(value, str) else value for key, value in fields.items()}


def _is_general(key: str, value: object) -> bool:
    """Whether a field that several episodes share is about all of them, and no list with an entry for each."""
    is_names = isinstance(value, list) and key.endswith("names") and len(value) <= MAX_ATTRIBUTE_VALUES
    return is_names or not isinstance(value, list | dict)


on_job_end(_fields.cache_clear)
