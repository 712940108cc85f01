"""Video files and nothing else: demonstrations by a person, which have no states or actions.

An episode is a file, or the views of one number: `3/front.mp4` and `3/wrist.mp4`, or `episode_3_wrist.mp4`.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regrasp.formats.arrays import build_episode, unread_fields
from regrasp.formats.collecting import build_dataset
from regrasp.formats.roles import natural_key, numbers_for
from regrasp.model.channels import vocabulary, words
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.files import File, Folder
from regrasp.model.finding import Finding

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi")
_OF_AN_EPISODE = re.compile(r"((?:.*(?<![a-z])(?:episode|ep|demo|traj)[_-]?)?[0-9]{1,7})[_./-]([^/]+)\.\w+", re.I)
_VIEW = vocabulary(
    "cam camera view rgb color colour depth wrist hand head ego front back side top left right high low overhead "
    "exterior external ext third person image video"
)


@dataclass(frozen=True, slots=True)
class VideoEpisode:
    source_index: int
    name: str
    cameras: Mapping[str, File]

    def files(self) -> Sequence[File]:
        return list(self.cameras.values())

    def load(self) -> Episode:
        return build_episode({}, videos=self.cameras, attributes={"recording": self.name})


@dataclass(frozen=True)
class VideoReader:
    def recognises(self, folder: Folder) -> bool:
        return bool(videos_in(folder) or _in_episode_folders(folder))

    def open(self, folder: Folder) -> Dataset:
        files = videos_in(folder) or _in_episode_folders(folder)
        takes = _by_episode(files) or {name: {"camera": file} for name, file in files.items()}
        names = sorted(takes, key=natural_key)
        numbered = zip(numbers_for(names), names, strict=True)
        return build_dataset(folder, "video", [VideoEpisode(number, name, takes[name]) for number, name in numbered])


def videos_in(folder: Folder) -> dict[str, File]:
    return {name: file for name, file in folder.loose_files().items() if name.lower().endswith(VIDEO_SUFFIXES)}


def stray_videos(paths: Sequence[str]) -> list[Finding]:
    return unread_fields(paths, "these videos are not known to be of any episode")


def _in_episode_folders(folder: Folder) -> dict[str, File]:
    """As in `episode_3/wrist.mp4`, if all the folders in it are such."""
    if not all(_OF_AN_EPISODE.fullmatch(f"{name}/camera.mp4") for name in folder.children()):
        return {}
    files = {f"{name}/{own}": f for name, child in folder.children().items() for own, f in videos_in(child).items()}
    return files if _by_episode(files) else {}


def _by_episode(files: Mapping[str, File]) -> dict[str, dict[str, File]]:
    """Each episode's cameras, if every file is named after an episode and a view."""
    takes: dict[str, dict[str, File]] = defaultdict(dict)
    for name, file in files.items():
        if not (match := _OF_AN_EPISODE.fullmatch(name)) or not {*words(match[2])} <= _VIEW or not words(match[2]):
            return {}
        takes[match[1]][match[2]] = file
    is_plain = len(takes) == len(files) and not any("/" in name for name in files)
    return {} if is_plain or sum(map(len, takes.values())) < len(files) else takes
