"""Loading one episode."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp.align.clocks import TICKS_PER_SECOND, Times, guess_unit, interpret_times, typical_step
from regrasp.engine.caches import job_cache
from regrasp.files.damage import FETCH_REMEDY, damaged, read_whole
from regrasp.formats.columns import plain_array, to_numbers
from regrasp.formats.control import with_regime
from regrasp.formats.documents import as_text
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.features import MAX_IMAGE_BYTES, gather, image_bytes, raw_pictures
from regrasp.formats.lerobot.tables import RowRun
from regrasp.formats.lerobot.videos import VideoPlace
from regrasp.formats.parquet import read_rows
from regrasp.formats.parquet_recovery import RecoveredFile
from regrasp.model.episode import TASK_STREAM, Episode, Manifest
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.pickling import QuicklyPickled
from regrasp.model.stream import (
    NS_PER_S,
    Camera,
    Clock,
    Records,
    Signal,
    Stream,
    StreamSpec,
    VideoClip,
    steady_times_ns,
)
from regrasp.video.container import read_header, read_index
from regrasp.video.decode import picture_shape
from regrasp.video.stills import LazyFrames

_MOST_HELD_BYTES = 32 << 20
_BLOCK_ROWS = 32
_LEFT_IN_FILE = pa.struct([("left_in_file", pa.bool_())])


@dataclass(frozen=True, eq=False)
class LeRobotSchema:
    """What the episodes of one dataset share. `columns` has the table's columns behind each stream."""

    specs: Mapping[str, StreamSpec]
    columns: Mapping[str, tuple[str, ...]]
    optional: frozenset[str]
    rate_hz: float
    time_unit: str
    embodiment: str | None


@dataclass(frozen=True, eq=False, slots=True)
class LeRobotEpisode(QuicklyPickled):
    """`tasks` maps its task numbers to text; `images` has the picture files of cameras whose rows hold only paths."""

    source_index: int
    schema: LeRobotSchema
    rows: Sequence[RowRun]
    videos: Mapping[str, VideoPlace]
    images: Mapping[str, Sequence[File]]
    tasks: Mapping[int, str]
    listed_task: str
    attributes: Mapping[str, Any]

    def files(self) -> Sequence[File]:
        tables = [rows.file.damaged if isinstance(rows.file, RecoveredFile) else rows.file for rows in self.rows]
        pictures = [file for files in self.images.values() for file in files]
        return list(dict.fromkeys([*tables, *(place.file for place in self.videos.values()), *pictures]))

    def load(self) -> Episode:
        table = self._table()
        times = self._times(table)
        streams: dict[str, Stream] = {}
        findings = []
        if times.problem:
            message = f"{times.problem}; frames were taken to be evenly spaced"
            remedy = "Record seconds from the episode's start."
            findings.append(Finding("unusable_timestamps", Severity.WARNING, message, "timestamp", remedy=remedy))
        for name, spec in self.schema.specs.items():
            try:
                stream = self._stream(spec, table, times)
            except DamagedFileError as error:
                findings.append(Finding("undecodable_video", Severity.ERROR, str(error), name))
                continue
            if stream is not None:
                streams[name] = stream
                findings.extend(_check_shape(stream, spec))
            elif name not in self.schema.optional:
                message = f"{name} is missing, though other episodes have it"
                findings.append(Finding("missing_stream", Severity.ERROR, message, name, remedy=FETCH_REMEDY))
        manifest = Manifest(
            task=streams[TASK_STREAM].values[0].as_py(),  # type: ignore[union-attr]
            rate_hz=self.schema.rate_hz,
            embodiment=self.schema.embodiment,
            start_ns=times.start_ns,
            attributes=self.attributes,
        )
        return with_regime(Episode(manifest, streams, tuple(findings)))

    def _table(self) -> pa.Table:
        """If its images are too many to hold, without their columns; `_frames` then reads them block by block."""
        columns = self.schema.columns
        images = [columns[name][0] for name, spec in self.schema.specs.items() if spec.is_camera and name in columns]
        parts, size = [], 0
        for block in self._blocks() if images else [(rows.file, rows.start, rows.stop) for rows in self.rows]:
            parts.append(read_rows(*block))
            if images and (size := size + parts[-1].nbytes) > _MOST_HELD_BYTES:
                parts = [_as_left_in_file(part, images) for part in parts]
        try:
            return pa.concat_tables(parts, promote_options="permissive")
        except pa.ArrowException as error:
            raise damaged(self.rows[-1].file, "it continues an episode with columns of other types") from error

    def _blocks(self) -> list[tuple[File, int, int]]:
        starts = ((rows, start) for rows in self.rows for start in range(rows.start, rows.stop, _BLOCK_ROWS))
        return [(rows.file, start, min(start + _BLOCK_ROWS, rows.stop)) for rows, start in starts]

    def _times(self, table: pa.Table) -> Times:
        recorded = _scalars(table, "timestamp")
        if recorded is None:
            return Times(0, steady_times_ns(len(table), self.schema.rate_hz), Clock.SYNTHETIC)
        return interpret_times(recorded, self.schema.rate_hz, self.schema.time_unit)

    def _stream(self, spec: StreamSpec, table: pa.Table, times: Times) -> Stream | None:
        if spec.name == TASK_STREAM:
            return Records(spec, times.times_ns, times.clock, self._instructions(table))
        column = gather(table, self.schema.columns[spec.name]) if spec.name in self.schema.columns else None
        if spec.is_camera:
            frames = self._frames(spec.name, column)
            return None if frames is None else self._camera(spec, frames, table, times)
        if column is None:
            return None
        values = to_numbers(column) if spec.is_numeric else None
        if values is None:
            spec = replace(spec, dtype="other") if spec.is_numeric else spec
            return Records(spec, times.times_ns, times.clock, plain_array(column))
        if values.shape[1:] != spec.shape:
            spec = StreamSpec(spec.name, spec.role, spec.dtype, values.shape[1:])
        return Signal(replace(spec, dtype=values.dtype.name), times.times_ns, times.clock, values)

    def _instructions(self, table: pa.Table) -> pa.Array:
        numbers = _scalars(table, "task_index")
        if numbers is None and TASK_STREAM in table.schema.names:
            return pa.array([as_text(text) for text in table[TASK_STREAM].to_pylist()], pa.string())
        distinct, positions = np.unique(np.full(len(table), -1) if numbers is None else numbers, return_inverse=True)
        return pa.array([self.tasks.get(number, self.listed_task) for number in distinct.tolist()]).take(positions)

    def _frames(self, camera: str, column: Any) -> VideoClip | Sequence[bytes] | None:
        if place := self.videos.get(camera):
            available = max(read_index(place.file).frames - place.start, 0)
            if not available:
                raise damaged(place.file, "the file ends before this episode's first frame")
            count = available if place.most is None else min(available, place.most)
            return VideoClip(place.file, place.start, count, read_header(place.file).turn)
        if camera in self.images:
            return [read_whole(file, MAX_IMAGE_BYTES) for file in self.images[camera]]
        if column is not None and column.type == _LEFT_IN_FILE:
            places = [(block, row) for block in self._blocks() for row in range(block[2] - block[1])]
            return LazyFrames(partial(_image_at, places, self.schema.columns[camera][0]), range(len(places)))
        return None if column is None else image_bytes(column) or raw_pictures(camera, to_numbers(column))

    def _camera(self, spec: StreamSpec, frames: VideoClip | Sequence[bytes], table: pa.Table, times: Times) -> Camera:
        spec = replace(spec, shape=picture_shape(frames) or spec.shape)
        count = frames.count if isinstance(frames, VideoClip) else len(frames)
        if count == len(table):
            own = _capture_times(spec.name, table, self.schema.rate_hz, self.schema.specs)
            return Camera(
                spec, times.times_ns if own is None else own, times.clock if own is None else Clock.HOST, frames
            )
        rate_hz = self.schema.rate_hz
        video_hz = (read_header(frames.file).rate_hz if isinstance(frames, VideoClip) else 0) or rate_hz
        return Camera(spec, _unpaired_times(count, video_hz, rate_hz, times), Clock.SYNTHETIC, frames)


def _as_left_in_file(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    for position, name in enumerate(table.schema.names):
        if name in columns and table[name].type != _LEFT_IN_FILE and image_bytes(table[name][:1]) is not None:
            table = table.set_column(position, name, pa.nulls(len(table), _LEFT_IN_FILE))
    return table


_read_block = job_cache(2)(read_rows)


def _image_at(places: Sequence[tuple[tuple[File, int, int], int]], column: str, number: int) -> bytes:
    block, row = places[number]
    return (image_bytes(_read_block(*block)[column].slice(row, 1)) or [b""])[0]


def _scalars(table: pa.Table, column: str) -> Any:
    values = to_numbers(table[column]) if column in table.schema.names else None
    return None if values is None else values.reshape(len(table), -1)[:, 0]


def _unpaired_times(count: int, video_hz: float, rate_hz: float, times: Times) -> Any:
    """When frames and rows differ in number: by time where rows name frames exactly, else by position."""
    wanted = (times.start_ns + times.times_ns) / NS_PER_S * video_hz
    names_frames = np.abs(wanted - np.rint(wanted)).max() < 0.01 and 0 <= wanted.min() <= wanted.max() < count
    if names_frames:
        return steady_times_ns(count, video_hz) - times.start_ns
    if abs(count / video_hz * rate_hz - len(wanted)) < abs(count - len(wanted)) - 1:
        return steady_times_ns(count, video_hz)
    beyond = times.times_ns[-1] + steady_times_ns(max(count - len(wanted), 0) + 1, rate_hz)[1:]
    return np.concatenate([times.times_ns, beyond])[:count]


def _capture_times(camera: str, table: pa.Table, rate_hz: float, specs: Mapping[str, StreamSpec]) -> Any:
    """A camera's own times, from a column such as `timestamp.wrist`; zero is the earliest camera's first frame."""
    found = {name: _capture_column(name, table, rate_hz) for name, spec in specs.items() if spec.is_camera}
    if found[camera] is None:
        return None
    origin_s = min(seconds[0] for seconds in found.values() if seconds is not None)
    return np.rint((found[camera] - origin_s) * NS_PER_S).astype(np.int64)


def _capture_column(camera: str, table: pa.Table, rate_hz: float) -> Any:
    own, stamp = re.escape(layout.short_name(camera)), r"(capture_)?time(stamps?)?(_[mun]?s)?"
    pattern = re.compile(rf"(.*[./])?({own}[._/]{stamp}|{stamp}[._/](.*\.)?{own})")
    for column in filter(pattern.fullmatch, table.schema.names):
        recorded = _scalars(table, column)
        step = None if recorded is None else typical_step(recorded)
        if step is not None:
            unit = guess_unit(step, rate_hz)
            if interpret_times(recorded, rate_hz, unit).problem is None:
                return recorded.astype(np.float64) / TICKS_PER_SECOND[unit]
    return None


def _check_shape(stream: Stream, expected: StreamSpec) -> list[Finding]:
    if expected.is_numeric and not isinstance(stream, Signal):
        message = (
            f"{expected.name} is ragged, empty or not numbers here; other episodes have shape {list(expected.shape)}"
        )
    elif stream.spec.shape != expected.shape:
        message = f"{expected.name} has shape {list(stream.spec.shape)}; other episodes have {list(expected.shape)}"
    else:
        return []
    remedy = "Leave it out, or keep it in a dataset of its own."
    return [Finding("wrong_shape", Severity.ERROR, message, expected.name, remedy=remedy)]
