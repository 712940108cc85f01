"""Writing packed episodes, one at a time, as LeRobot v3.0 or v2.1."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from regrasp.formats.columns import to_numbers
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.packing import PackedEpisode
from regrasp.formats.lerobot.target import Target
from regrasp.formats.lerobot.write_metadata import ListedRow, WrittenDataset, write_metadata
from regrasp.formats.statistics import PixelCounts, Stats, ValuePool, describe
from regrasp.model.episode import TASK_STREAM
from regrasp.model.parts import TRAIN
from regrasp.model.stream import VideoClip
from regrasp.video.container import VideoHeader, read_header
from regrasp.video.remux import VideoJoiner, packet_bytes

_MB = 1 << 20
_MOST_ROW_GROUPS = 2000  # Each episode is one, and every reader holds the whole list of them in memory.


class DatasetWriter:
    """Writes into `folder`, which is a dataset only after `finish`. `tasks` fixes the first task numbers."""

    def __init__(self, folder: Path, target: Target, scratch: Path, tasks: Sequence[str] = ()) -> None:
        self._folder, self._target, self._scratch = folder, target, scratch
        self.tasks = list(tasks)
        self._task_numbers = {task: number for number, task in reversed(list(enumerate(tasks)))}
        self._listed: list[ListedRow] = []
        self._frames = 0
        self._parts: dict[str, range] = {}
        self._data = _DataFiles(folder, target)
        self._videos: dict[str, _VideoFiles] = {}
        self._values: dict[str, ValuePool] = {}
        self._pixels: dict[str, PixelCounts] = {}
        scratch.mkdir(parents=True, exist_ok=True)
        self._episode_stats = (scratch / "episode_stats.jsonl").open("w+", encoding="utf-8")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._episode_stats.close()
        self._close_files()

    def add(self, episode: PackedEpisode, part: str = TRAIN, *, in_statistics: bool = True) -> None:
        """The episodes of one part must follow one another."""
        number, images = len(self._listed), [spec.name for spec in self._target.specs.values() if spec.dtype == "image"]
        tasks: dict[str, None] = {}
        places: dict[str, float] = {}
        parts: list[pa.Table] = []
        for batch in episode.batches():
            texts = batch[TASK_STREAM].combine_chunks().dictionary_encode()
            own, frames = texts.dictionary.to_pylist(), np.arange(len(batch)) + sum(map(len, parts))
            counters = {
                "frame_index": frames,
                "episode_index": np.full(len(batch), number),
                "index": frames + self._frames,
                "task_index": np.array([self._number_of(task) for task in own])[texts.indices.to_numpy()],
            }
            batch = batch.drop_columns(TASK_STREAM)
            for name, values in counters.items():
                batch = batch.append_column(name, pa.array(values, pa.int64()))
            if parts:
                self._data.continue_episode(batch)
            else:
                places |= self._data.add(batch)
            tasks |= dict.fromkeys(own)
            rest = batch.drop_columns([name for name in images if name in batch.schema.names])
            parts.append(rest.take(np.arange(len(rest))) if images else rest)  # A view would keep the images alive.
        table = pa.concat_tables(parts)
        places |= {"dataset_from_index": self._frames, "dataset_to_index": self._frames + len(table)}
        for camera, cut in episode.videos.items():
            places |= self._videos.setdefault(camera, _VideoFiles(self._folder, self._target, camera)).add(cut.clip)
        self._listed.append(
            ListedRow(list(tasks), len(table), places if self._target.is_v3 else {}, episode.attributes)
        )
        self._frames += len(table)
        self._parts[part] = range(self._parts[part].start if part in self._parts else number, number + 1)
        self._episode_stats.write(json.dumps(self._collect_stats(table, episode, in_statistics)) + "\n")

    def finish(self, source_extra: Mapping[str, Any] | None = None) -> None:
        """Write `meta/`. `source_extra` is `Dataset.extra` of a LeRobot source whose declarations carry over."""
        self._close_files()
        headers = {camera: files.header for camera, files in self._videos.items() if files.header}
        stats = {name: pool.describe() for name, pool in (self._values | self._pixels).items()}
        contents = WrittenDataset(self._target, self._listed, self._parts, self.tasks, stats, headers)
        source = source_extra or {}
        write_metadata(self._folder, contents, self._read_episode_stats(), source.get("info"), source.get("modality"))

    def _number_of(self, task: str) -> int:
        if task not in self._task_numbers:
            self._task_numbers[task] = len(self.tasks)
            self.tasks.append(task)
        return self._task_numbers[task]

    def _collect_stats(self, table: pa.Table, episode: PackedEpisode, is_pooled: bool) -> dict[str, Stats]:
        numbers = {}
        for name in table.schema.names:
            # LeRobot takes any name with "image" in it for a camera, and refuses statistics of another shape.
            if "image" not in name and (values := to_numbers(table[name])) is not None:
                numbers[name] = values
        for name, values in numbers.items() if is_pooled else ():
            if name not in self._values:
                self._values[name] = ValuePool(self._scratch / f"values-{len(self._values)}", values.shape[1:])
            self._values[name].add(values)
        stats = describe(numbers)
        for camera, counts in episode.pixels.items():
            if not self._target.is_v3 and len(counts.counts) == 1:  # v2.1 knows only three channels.
                counts = PixelCounts(counts.counts.repeat(3, axis=0), counts.frames)
            if is_pooled:
                self._pixels[camera] = counts.merged(self._pixels.get(camera))
            stats[camera] = counts.describe()
        return stats

    def _read_episode_stats(self) -> Iterator[dict[str, Stats]]:
        self._episode_stats.seek(0)
        return map(json.loads, self._episode_stats)

    def _close_files(self) -> None:
        self._data.close()
        for files in self._videos.values():
            files.close()


class _NumberedFiles:
    """A series of files that episodes fill in order."""

    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._target = folder, target
        self._number = -1
        self._episodes = 0
        self._most_episodes = target.limits.episodes if target.is_v3 else 1

    def _next_path(self, template: str, camera: str = "") -> Path:
        self._number += 1
        self._episodes = 0
        chunk, file = divmod(self._number, self._target.limits.chunk_size)
        names = {"chunk_index": chunk, "file_index": file, "episode_chunk": chunk, "episode_index": self._number}
        path = self._folder / template.format(video_key=camera, **names)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _place(self, prefix: str) -> dict[str, float]:
        self._episodes += 1
        chunk, file = divmod(self._number, self._target.limits.chunk_size)
        return {f"{prefix}/chunk_index": chunk, f"{prefix}/file_index": file}


class _DataFiles(_NumberedFiles):
    _writer: pq.ParquetWriter | None = None
    _bytes = 0

    def add(self, table: pa.Table) -> dict[str, float]:
        if (
            self._writer is None
            or self._episodes in (self._most_episodes, _MOST_ROW_GROUPS)
            or self._bytes + table.nbytes > self._target.limits.data_mb * _MB
            or not table.schema.equals(self._writer.schema)
        ):
            self.close()
            path = self._next_path(layout.DATA_V3 if self._target.is_v3 else layout.DATA_V2)
            self._writer, self._bytes = (
                pq.ParquetWriter(path, self._described(table.schema), compression="snappy", data_page_version="1.0"),
                0,
            )
        self.continue_episode(table)
        return self._place("data")

    def continue_episode(self, table: pa.Table) -> None:
        assert self._writer is not None
        self._writer.write_table(table, row_group_size=len(table))
        self._bytes += table.nbytes

    def _described(self, schema: pa.Schema) -> pa.Schema:
        """v2.1's loader decodes only columns marked as images; marks on other columns differ between releases."""
        images = {spec.name: {"_type": "Image"} for spec in self._target.specs.values() if spec.dtype == "image"}
        return schema.with_metadata({"huggingface": json.dumps({"info": {"features": images}})}) if images else schema

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()


class _VideoFiles(_NumberedFiles):
    def __init__(self, folder: Path, target: Target, camera: str) -> None:
        super().__init__(folder, target)
        self._camera = camera
        self._joiner: VideoJoiner | None = None
        self.header: VideoHeader | None = None

    def add(self, clip: VideoClip) -> dict[str, float]:
        self.header = self.header or read_header(clip.file)
        rate_hz = self._target.rate_hz
        if (
            self._joiner is None
            or self._episodes == self._most_episodes
            or (self._joiner.frames + clip.count) / rate_hz >= layout.MAX_VIDEO_S
            or self._joiner.size + packet_bytes(clip) > self._target.limits.video_mb * _MB
            or not self._joiner.append(clip)
        ):
            self.close()
            path = self._next_path(layout.VIDEO_V3 if self._target.is_v3 else layout.VIDEO_V2, self._camera)
            self._joiner = VideoJoiner(path, rate_hz)
            self._joiner.append(clip)
        prefix, end = f"videos/{self._camera}", self._joiner.frames
        span = {f"{prefix}/from_timestamp": (end - clip.count) / rate_hz, f"{prefix}/to_timestamp": end / rate_hz}
        return self._place(prefix) | span

    def close(self) -> None:
        joiner, self._joiner = self._joiner, None
        if joiner is not None:
            joiner.close()
