"""Video files and nothing else: demonstrations by a person, which have no states or actions."""

from collections.abc import Sequence
from dataclasses import dataclass

from regrasp.formats.arrays import build_episode
from regrasp.formats.collecting import build_dataset
from regrasp.formats.roles import natural_key, numbers_for
from regrasp.model.dataset import Dataset
from regrasp.model.episode import Episode
from regrasp.model.files import File, Folder

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi")


@dataclass(frozen=True, slots=True)
class VideoEpisode:
    source_index: int
    name: str
    file: File

    def files(self) -> Sequence[File]:
        return [self.file]

    def load(self) -> Episode:
        return build_episode({}, videos={"camera": self.file}, attributes={"recording": self.name})


@dataclass(frozen=True)
class VideoReader:
    def recognises(self, folder: Folder) -> bool:
        return any(name.lower().endswith(VIDEO_SUFFIXES) for name in folder.loose_files())

    def open(self, folder: Folder) -> Dataset:
        files = folder.loose_files()
        names = sorted((name for name in files if name.lower().endswith(VIDEO_SUFFIXES)), key=natural_key)
        episodes = [
            VideoEpisode(number, name, files[name]) for name, number in zip(names, numbers_for(names), strict=True)
        ]
        return build_dataset(folder, "video", episodes)
