"""A dataset's data and video files. The driver deals the episodes out to them, and a worker writes each."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from regrasp.engine.spool import Spooled, append_to
from regrasp.formats.columns import to_numbers
from regrasp.formats.lerobot.packing import PackedEpisode
from regrasp.formats.lerobot.target import Target
from regrasp.formats.statistics import PixelCounts, describe
from regrasp.model.episode import TASK_STREAM
from regrasp.model.moments import Stats
from regrasp.video.remux import Cut, join_cuts

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
Numbers = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, slots=True)
class NumberedEpisode:
    """`first_row` is its first `index`, and `task_numbers` are those of its table's `tasks`."""

    packed: Spooled[PackedEpisode]
    number: int
    first_row: int
    task_numbers: Sequence[int]
    in_statistics: bool


@dataclass
class FileFigures:
    """Each episode's own statistics; and the numbers and pixels of those from which the dataset's are pooled."""

    stats: list[Spooled[Mapping[str, Stats]]] = field(default_factory=list)
    numbers: list[Spooled[Numbers]] = field(default_factory=list)
    pixels: dict[str, PixelCounts] = field(default_factory=dict)


@dataclass(frozen=True)
class DataFile:
    """`spool` is a scratch file of its own, for the figures."""

    path: Path
    spool: Path
    target: Target
    episodes: list[NumberedEpisode] = field(default_factory=list)

    def write(self) -> FileFigures:
        """Each episode is a row group, or several if it has many images."""
        figures = FileFigures()
        with (
            pq.ParquetWriter(self.path, self._schema(), compression="snappy", data_page_version="1.0") as writer,
            self.spool.open("ab") as spool,
        ):
            for episode in self.episodes:
                packed, parts = episode.packed.load(), []
                for batch in _with_counters(episode, packed):
                    writer.write_table(batch, row_group_size=len(batch))
                    parts.append(numbers_in(batch))
                numbers, pixels = joined(parts), pixels_of(packed, self.target)
                stats = describe(numbers) | {name: counts.describe() for name, counts in pixels.items()}
                figures.stats.append(append_to(spool, stats))
                if episode.in_statistics:
                    figures.numbers.append(append_to(spool, numbers))
                    figures.pixels = with_pixels(figures.pixels, pixels)
        return figures

    def _schema(self) -> pa.Schema:
        """v2.1's loader decodes only columns marked as images; marks on other columns differ between releases."""
        own = [column for column in self.episodes[0].packed.load().table.schema if column.name != TASK_STREAM]
        schema = pa.schema([*own, *((name, pa.int64()) for name in COUNTERS)])
        images = {spec.name: {"_type": "Image"} for spec in self.target.specs.values() if spec.dtype == "image"}
        return schema.with_metadata({"huggingface": json.dumps({"info": {"features": images}})}) if images else schema


@dataclass(frozen=True)
class VideoFile:
    path: Path
    rate_hz: float
    cuts: list[Spooled[Cut]] = field(default_factory=list)

    def write(self) -> FileFigures:
        join_cuts(self.path, self.rate_hz, map(Spooled.load, self.cuts))
        return FileFigures()


def numbers_in(batch: pa.Table) -> Numbers:
    """LeRobot takes any name with "image" in it for a camera, and refuses statistics of another shape."""
    found = {name: to_numbers(batch[name]) for name in batch.schema.names if "image" not in name}
    return {name: np.array(values) for name, values in found.items() if values is not None}  # A view holds the images.


def joined(parts: Iterable[Numbers]) -> Numbers:
    first, *rest = parts
    return (
        {name: np.concatenate([own, *(part[name] for part in rest)]) for name, own in first.items()} if rest else first
    )


def pixels_of(packed: PackedEpisode, target: Target) -> dict[str, PixelCounts]:
    """v2.1 knows only three channels."""
    return {
        name: own if target.is_v3 or len(own.counts) > 1 else PixelCounts(own.counts.repeat(3, axis=0), own.frames)
        for name, own in packed.pixels.items()
    }


def with_pixels(pooled: Mapping[str, PixelCounts], more: Mapping[str, PixelCounts]) -> dict[str, PixelCounts]:
    return {**pooled, **{camera: counts.merged(pooled.get(camera)) for camera, counts in more.items()}}


def _with_counters(episode: NumberedEpisode, packed: PackedEpisode) -> Iterator[pa.Table]:
    task_numbers, before = dict(zip(packed.table.tasks, episode.task_numbers, strict=True)), 0
    for batch in packed.table.batches():
        texts, frames = batch[TASK_STREAM].combine_chunks().dictionary_encode(), np.arange(len(batch)) + before
        tasks = np.array([task_numbers[task] for task in texts.dictionary.to_pylist()])[texts.indices.to_numpy()]
        counters = frames, np.full(len(batch), episode.number), frames + episode.first_row, tasks
        batch, before = batch.drop_columns(TASK_STREAM), before + len(batch)
        for name, values in zip(COUNTERS, counters, strict=True):
            batch = batch.append_column(name, pa.array(values, pa.int64()))
        yield batch
