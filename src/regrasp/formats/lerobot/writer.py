"""Writing packed episodes as LeRobot v3.0 or v2.1."""

from collections.abc import Iterable, Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

import pyarrow as pa

from regrasp.engine.pool import Failure, Pool
from regrasp.engine.spool import Spooled
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.data_files import (
    COUNTERS,
    DataFile,
    NumberedEpisode,
    Numbers,
    VideoFile,
    joined,
    numbers_in,
    pixels_of,
    with_pixels,
)
from regrasp.formats.lerobot.packing import PackedEpisode
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.waiting import WaitingCut, WaitingEpisode
from regrasp.formats.lerobot.write_metadata import ListedRow, WrittenDataset, write_metadata, write_stats
from regrasp.formats.statistics import PixelCounts, ValuePool
from regrasp.model.errors import DamagedFileError
from regrasp.model.moments import Stats
from regrasp.model.parts import TRAIN
from regrasp.model.progress import Progress, no_progress
from regrasp.video.container import VideoHeader

_MB = 1 << 20
_MOST_ROW_GROUPS = 2000  # Each episode is one, and every reader holds the whole list of them in memory.


class DatasetWriter:
    """`add` settles where each episode goes, and `finish` writes the dataset. `tasks` fixes the first task numbers."""

    def __init__(self, folder: Path, target: Target, scratch: Path, tasks: Sequence[str] = ()) -> None:
        self._folder, self._target = folder, target
        self.tasks = list(tasks)
        self._task_numbers = {task: number for number, task in reversed(list(enumerate(tasks)))}
        self._listed: list[ListedRow] = []
        self._frames = 0
        self._parts: dict[str, range] = {}
        self._data = _DataFiles(folder, target, scratch)
        self._videos: dict[str, _VideoFiles] = {}
        self._pooled = _PooledStats(scratch)

    def add(self, episode: WaitingEpisode, part: str = TRAIN, *, in_statistics: bool = True) -> None:
        """The episodes of one part must follow one another."""
        number, rows = len(self._listed), sum(rows for rows, _ in episode.batch_sizes)
        task_numbers = [self._number_of(task) for task in episode.tasks]
        packed: Spooled[PackedEpisode] = Spooled(episode.path, episode.offset)  # The rest would fill memory.
        numbered = NumberedEpisode(packed, number, self._frames, task_numbers, in_statistics)
        places = self._data.add(numbered, episode)
        places |= {"dataset_from_index": self._frames, "dataset_to_index": self._frames + rows}
        for camera, cut in episode.videos.items():
            if camera not in self._videos:
                self._videos[camera] = _VideoFiles(self._folder, self._target, camera, cut)
            places |= self._videos[camera].add(cut)
        self._listed.append(
            ListedRow(list(episode.tasks), rows, places if self._target.is_v3 else {}, episode.attributes)
        )
        self._frames += rows
        self._parts[part] = range(self._parts[part].start if part in self._parts else number, number + 1)

    def finish(self, source_extra: Mapping[str, Any] | None, pool: Pool, progress: Progress = no_progress) -> None:
        """`source_extra` is `Dataset.extra` of a LeRobot source whose declarations carry over."""
        files = [*self._data.files, *(file for own in self._videos.values() for file in own.files)]
        stats: list[Spooled[Mapping[str, Stats]]] = []
        for done, figures in enumerate(pool.map(methodcaller("write"), files), 1):
            if isinstance(figures, Failure):
                raise DamagedFileError(figures.message)
            stats += figures.stats
            for numbers in figures.numbers:
                self._pooled.add_numbers(numbers.load())
            self._pooled.add_pixels(figures.pixels)
            progress("Joining", done, len(files))
        headers = {camera: own.header for camera, own in self._videos.items()}
        contents = WrittenDataset(self._target, self._listed, self._parts, self.tasks, self._pooled.describe(), headers)
        source = source_extra or {}
        write_metadata(self._folder, contents, stats, source.get("info"), source.get("modality"), pool)

    def _number_of(self, task: str) -> int:
        if task not in self._task_numbers:
            self._task_numbers[task] = len(self.tasks)
            self.tasks.append(task)
        return self._task_numbers[task]


def write_only_stats(folder: Path, target: Target, scratch: Path, episodes: Iterable[PackedEpisode]) -> None:
    """The statistics that a dataset of these episodes would have for its streams, and nothing else of it."""
    pooled = _PooledStats(scratch)
    for episode in episodes:
        pooled.add_numbers(joined(map(numbers_in, episode.table.batches())))
        pooled.add_pixels(pixels_of(episode, target))
    write_stats(folder, target, pooled.describe())


class _PooledStats:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._values: dict[str, ValuePool] = {}
        self._pixels: dict[str, PixelCounts] = {}

    def add_numbers(self, numbers: Numbers) -> None:
        for name, values in numbers.items():
            if name not in self._values:
                self._values[name] = ValuePool(self._scratch / f"values-{len(self._values)}", values.shape[1:])
            self._values[name].add(values)

    def add_pixels(self, pixels: Mapping[str, PixelCounts]) -> None:
        self._pixels = with_pixels(self._pixels, pixels)

    def describe(self) -> dict[str, Stats]:
        return {name: pool.describe() for name, pool in (self._values | self._pixels).items()}


class _NumberedFiles:
    """A series of files that episodes fill in order."""

    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._target = folder, target
        self._number, self._bytes = -1, 0
        self._most_episodes = target.limits.episodes if target.is_v3 else 1

    def _next_path(self, template: str, camera: str = "") -> Path:
        self._number, self._bytes = self._number + 1, 0
        chunk, file = divmod(self._number, self._target.limits.chunk_size)
        names = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": self._number}
        path = self._folder / template.format(video_key=camera, **names)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _place(self, prefix: str) -> dict[str, float]:
        chunk, file = divmod(self._number, self._target.limits.chunk_size)
        return {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}


class _DataFiles(_NumberedFiles):
    def __init__(self, folder: Path, target: Target, scratch: Path) -> None:
        super().__init__(folder, target)
        self.files: list[DataFile] = []
        self._scratch, self._schema = scratch, pa.schema([])

    def add(self, episode: NumberedEpisode, table: WaitingEpisode) -> dict[str, float]:
        sizes = [size + 8 * len(COUNTERS) * rows for rows, size in table.batch_sizes]
        if (
            not table.schema.equals(self._schema)
            or len(self.files[-1].episodes) in (self._most_episodes, _MOST_ROW_GROUPS)
            or self._bytes + sizes[0] > self._target.limits.data_mb * _MB
        ):
            path = self._next_path(layout.DATA_V3 if self._target.is_v3 else layout.DATA_V2)
            self.files.append(DataFile(path, self._scratch / f"figures-{self._number}", self._target))
            self._schema = table.schema
        self.files[-1].episodes.append(episode)
        self._bytes += sum(sizes)
        return self._place("data")


class _VideoFiles(_NumberedFiles):
    def __init__(self, folder: Path, target: Target, camera: str, first: WaitingCut) -> None:
        super().__init__(folder, target)
        self.files: list[VideoFile] = []
        self.header: VideoHeader = first.header
        self._camera, self._first, self._frames = camera, first, 0

    def add(self, cut: WaitingCut) -> dict[str, float]:
        rate_hz, prefix = self._target.rate_hz, f"videos/{self._camera}"
        if (
            not self.files
            or len(self.files[-1].cuts) == self._most_episodes
            or (self._frames + cut.frames) / rate_hz >= layout.MAX_VIDEO_S
            or self._bytes + cut.size > self._target.limits.video_mb * _MB
            or not cut.can_follow(self._first)
        ):
            path = self._next_path(layout.VIDEO_V3 if self._target.is_v3 else layout.VIDEO_V2, self._camera)
            self.files.append(VideoFile(path, rate_hz))
            self._first, self._frames = cut, 0
        self.files[-1].cuts.append(cut.cut)
        start, self._frames, self._bytes = self._frames, self._frames + cut.frames, self._bytes + cut.size
        span = {f"{prefix}/from_timestamp": start / rate_hz, f"{prefix}/to_timestamp": self._frames / rate_hz}
        return self._place(prefix) | span
