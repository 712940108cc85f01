"""Getting one episode ready to be written. This is the costly part, and runs in workers."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.resample import Resampling
from regrasp.formats.columns import from_numbers, is_text
from regrasp.formats.lerobot.documents import as_float
from regrasp.formats.lerobot.target import SOURCE_TIME, Target
from regrasp.formats.statistics import PixelCounts
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.stream import Camera, Clock, Records, Signal, Stream, StreamSpec, VideoClip, steady_times_ns
from regrasp.video.decode import pictures
from regrasp.video.remux import Cut, cut_frames

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_PIXEL_SAMPLES_PER_S = 4


@dataclass(frozen=True)
class PackedEpisode:
    """`table_path` is an Arrow file with the streams' columns, `timestamp` and the text of the task."""

    table_path: Path
    videos: Mapping[str, Cut]
    pixels: Mapping[str, PixelCounts]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def table(self) -> pa.Table:
        with pa.OSFile(str(self.table_path)) as source:
            return pa.ipc.open_file(source).read_all()


def pack_episode(episode: Episode, plan: Resampling, target: Target, scratch: Path) -> PackedEpisode:
    """Every frame is decoded here, so that an episode whose video is damaged is left out and not copied."""
    scratch.mkdir(parents=True, exist_ok=True)
    videos: dict[str, Cut] = {}
    columns, pixels = {}, {}
    for name, spec in target.specs.items():
        stream, samples = episode.streams.get(name), plan.samples.get(name, plan.rows)
        if not isinstance(stream, Camera):
            columns[spec.name] = written_column(stream, samples, spec)
            continue
        frames: VideoClip | Sequence[bytes]
        if isinstance(stream.frames, VideoClip):
            cut = cut_frames(stream.frames, samples.tolist(), target.rate_hz, scratch / f"{len(videos)}.mp4")
            videos[spec.name], frames = cut, cut.clip
        else:
            frames = [stream.frames[sample] for sample in samples]
            columns[spec.name] = pa.chunked_array(
                [pa.array([{"bytes": image, "path": None}], IMAGE_TYPE) for image in frames]
            )
        pixels[spec.name] = _count_pixels(spec, frames, target.rate_hz)
    if target.adds_source_time:
        columns[SOURCE_TIME.name] = pa.array(plan.source_times_s)
    columns["timestamp"] = pa.array((np.arange(len(plan)) / target.rate_hz).astype(np.float32))
    columns[TASK_STREAM] = written_tasks(episode, plan)
    return PackedEpisode(save_table(pa.table(columns), scratch), videos, pixels, episode.manifest.attributes)


def save_table(table: pa.Table, scratch: Path) -> Path:
    """Tables of images are too large to wait in memory for their turn."""
    path = scratch / "table.arrow"
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return path


def written_tasks(episode: Episode, plan: Resampling) -> pa.Array:
    stream = episode.streams.get(TASK_STREAM)
    if isinstance(stream, Records):
        return stream.values.take(plan.samples[TASK_STREAM])
    return pa.array([episode.manifest.task] * len(plan))


def written_column(stream: Stream | None, samples: NDArray[np.intp], spec: StreamSpec) -> pa.Array:
    if isinstance(stream, Signal) and spec.is_numeric:
        return from_numbers(stream.values[samples].astype(spec.dtype))
    if stream is None or isinstance(stream, Camera):
        if spec.is_numeric:
            return from_numbers(np.full((len(samples), *spec.shape), np.nan, spec.dtype))
        return pa.array([""] * len(samples))
    values = (from_numbers(stream.values) if isinstance(stream, Signal) else stream.values).take(samples)
    if spec.dtype == "language":
        return values
    if is_text(values.type):
        return values.cast(pa.string()).fill_null("")
    return pa.array([json.dumps(value, default=_as_json) for value in values.to_pylist()])


def _as_json(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _count_pixels(spec: StreamSpec, frames: VideoClip | Sequence[bytes], rate_hz: float) -> PixelCounts:
    count = frames.count if isinstance(frames, VideoClip) else len(frames)
    camera = Camera(spec, steady_times_ns(count, rate_hz), Clock.SYNTHETIC, frames)
    step = max(round(rate_hz / _PIXEL_SAMPLES_PER_S), 1)
    sampled = (picture.pixels() for number, picture in enumerate(pictures(camera)) if number % step == 0)
    if spec.dtype == "video" and spec.shape[-1] == 1:
        sampled = (_depth_of(codes, spec.extra.get("info", {})) for codes in sampled)
    return PixelCounts.of(sampled)


def _depth_of(codes: NDArray[Any], info: Mapping[str, Any]) -> NDArray[Any]:
    """LeRobot's 12-bit codes as depths in the declared unit."""
    near, far, shift = (as_float(info.get(f"video.{key}")) for key in ("depth_min", "depth_max", "shift"))
    if near is None or far is None:
        return codes
    share, shift = codes / 4095, 3.5 if shift is None else shift
    if info.get("video.use_log", True) and near + shift > 0:
        metres = (near + shift) * ((far + shift) / (near + shift)) ** share - shift
    else:
        metres = near + share * (far - near)
    return np.asarray(metres * (1 if info.get("depth_unit") == "m" else 1000))
