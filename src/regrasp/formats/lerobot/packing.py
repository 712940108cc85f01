"""Getting one episode ready to be written. This is the costly part, and runs in workers."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.formats import language
from regrasp.formats.columns import from_numbers, is_text
from regrasp.formats.documents import as_float
from regrasp.formats.lerobot.target import SOURCE_TIME, Target
from regrasp.formats.statistics import PixelCounts
from regrasp.model.episode import TASK_STREAM, Episode
from regrasp.model.stream import Camera, Clock, Records, Role, Signal, Stream, StreamSpec, VideoClip, steady_times_ns
from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video
from regrasp.video.remux import Cut, codec_of, cut_frames
from regrasp.video.stills import LazyFrames, compact_image, fitted, plain_image

IMAGE_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_PIXEL_SAMPLES_PER_S = 4
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class SavedTable:
    """An episode's table, with the streams' columns, `timestamp` and the text of the task.

    Attributes:
        content: In Arrow's file format. Tables of images are too large to wait in memory.
        tasks: The distinct ones, in order of first use.
        batch_sizes: The rows of each batch, and its bytes without the task.
    """

    content: bytes | Path
    schema: pa.Schema
    tasks: Sequence[str]
    batch_sizes: Sequence[tuple[int, int]]

    def __len__(self) -> int:
        return sum(rows for rows, _ in self.batch_sizes)

    def batches(self) -> Iterator[pa.Table]:
        """Several only if it has many images."""
        content = self.content
        with pa.OSFile(str(content)) if isinstance(content, Path) else pa.BufferReader(content) as source:
            reader = pa.ipc.open_file(source)
            for number in range(reader.num_record_batches):
                yield pa.Table.from_batches([reader.get_batch(number)])


@dataclass(frozen=True)
class PackedEpisode:
    table: SavedTable
    videos: Mapping[str, Cut]
    pixels: Mapping[str, PixelCounts]
    attributes: Mapping[str, Any] = field(default_factory=dict)


def pack_episode(episode: Episode, target: Target, scratch: Path) -> PackedEpisode:
    """`scratch` is made if a file needs it."""
    plan = episode.grid
    videos: dict[str, Cut] = {}
    images: dict[str, Sequence[bytes]] = {}
    columns, pixels = {}, {}
    for name, spec in target.specs.items():
        stream, samples = episode.streams.get(name), plan.samples_of(name)
        if not spec.is_camera:
            columns[spec.name] = written_column(stream, samples, spec)
            continue
        camera = stream if isinstance(stream, Camera) else None
        frames: VideoClip | Sequence[bytes]
        if spec.dtype == "video":
            videos[spec.name] = _video(camera, samples, spec, target, scratch / f"{len(videos)}.mp4")
            frames = videos[spec.name].clip
        else:
            frames = written_images(camera, samples, spec)
            images[spec.name] = LazyFrames(partial(_compact, frames), range(len(frames)))
            columns[spec.name] = pa.nulls(len(samples), IMAGE_TYPE)
        pixels[spec.name] = _count_pixels(spec, frames, target.rate_hz)
    if target.adds_source_time:
        columns[SOURCE_TIME.name] = pa.array(plan.source_times_s)
    columns["timestamp"] = pa.array((np.arange(len(plan)) / target.rate_hz).astype(np.float32))
    columns[TASK_STREAM] = written_tasks(episode)
    fields = {**episode.manifest.context, **episode.manifest.attributes}
    return PackedEpisode(save_table(pa.table(columns), scratch, images), videos, pixels, fields)


def save_table(table: pa.Table, scratch: Path, images: Mapping[str, Sequence[bytes]] | None = None) -> SavedTable:
    """`images` fill their columns piece by piece."""
    path, images, sizes = scratch / "table.arrow", images or {}, []
    row_bytes = sum(len(frames[len(frames) // 2]) for frames in images.values())
    step = max(_BATCH_BYTES // row_bytes, 1) if row_bytes else len(table)
    if is_large := bool(images) or table.nbytes > _BATCH_BYTES:
        scratch.mkdir(parents=True, exist_ok=True)
    sink = pa.OSFile(str(path), "wb") if is_large else pa.BufferOutputStream()
    with sink, pa.ipc.new_file(sink, table.schema) as writer:
        for start in range(0, len(table), step or 1):
            part = table.slice(start, step)
            for name, frames in images.items():
                cells = [{"bytes": image, "path": None} for image in frames[start : start + step]]
                part = part.set_column(part.schema.get_field_index(name), name, pa.array(cells, IMAGE_TYPE))
            writer.write_table(part.combine_chunks())
            sizes.append((len(part), part.drop_columns(TASK_STREAM).nbytes))
    content = path if is_large else sink.getvalue().to_pybytes()
    return SavedTable(content, table.schema, table[TASK_STREAM].unique().to_pylist(), sizes)


def written_pictures(camera: Camera | None, samples: NDArray[np.intp], spec: StreamSpec) -> Iterator[NDArray[Any]]:
    """In the copy's size, and black for a camera that the episode lacks."""
    if camera is None:
        return iter(
            [np.zeros(spec.shape, np.uint16 if spec.role is Role.DEPTH and spec.shape[2] == 1 else np.uint8)]
            * len(samples)
        )
    decoded = (
        picture.rgb() if spec.shape[2] == 3 else picture.pixels() for picture in pictures(camera, samples.tolist())
    )
    return (fitted(pixels, spec.shape[0], spec.shape[1]) for pixels in decoded)


def written_images(camera: Camera | None, samples: NDArray[np.intp], spec: StreamSpec) -> Sequence[bytes]:
    def image(sample: int) -> bytes:
        if camera is not None and not isinstance(camera.frames, VideoClip) and camera.spec.shape == spec.shape:
            return camera.frames[sample]
        return plain_image(next(written_pictures(camera, np.array([sample]), spec)))

    return LazyFrames(image, samples.tolist())


def _compact(frames: Sequence[bytes], number: int) -> bytes:
    return compact_image(frames[number])


def _video(camera: Camera | None, samples: NDArray[np.intp], spec: StreamSpec, target: Target, path: Path) -> Cut:
    encoding = target.encoding_of(spec)
    if camera is not None and isinstance(camera.frames, VideoClip) and camera.spec.shape == spec.shape:
        return cut_frames(camera.frames, samples.tolist(), target.rate_hz, path, encoding=encoding)
    codec = encoding.codec_for(codec_of(camera))
    path.parent.mkdir(parents=True, exist_ok=True)
    encode_video(path, written_pictures(camera, samples, spec), target.rate_hz, codec=codec, options=encoding.options)
    return Cut.of_encoded(path, len(samples))


def written_tasks(episode: Episode) -> pa.Array:
    stream = episode.streams.get(TASK_STREAM)
    if isinstance(stream, Records):
        return stream.values.take(episode.grid.samples[TASK_STREAM])
    return pa.array([episode.manifest.task] * len(episode.grid))


def written_column(stream: Stream | None, samples: NDArray[np.intp], spec: StreamSpec) -> pa.Array:
    if isinstance(stream, Signal) and spec.is_numeric:
        return from_numbers(stream.values[samples].astype(spec.dtype))
    if stream is None or isinstance(stream, Camera):
        if spec.is_numeric:
            return from_numbers(np.full((len(samples), *spec.shape), np.nan, spec.dtype))
        if spec.dtype == "language":
            return pa.array([[]] * len(samples), language.TYPES[spec.name])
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
    """Every frame that is not known to be sound is decoded, so that a damaged episode is left out and not copied."""
    count = frames.count if isinstance(frames, VideoClip) else len(frames)
    camera = Camera(spec, steady_times_ns(count, rate_hz), Clock.SYNTHETIC, frames)
    step = max(round(rate_hz / _PIXEL_SAMPLES_PER_S), 1)
    is_sound = isinstance(frames, VideoClip) and frames.is_sound
    decoded = pictures(camera, range(0, count, step)) if is_sound else islice(pictures(camera), 0, None, step)
    sampled = (picture.pixels() for picture in decoded)
    if spec.dtype == "video" and spec.shape[-1] == 1:
        sampled = (depth_of(codes, spec.extra.get("info", {})) for codes in sampled)
    return PixelCounts.of(sampled)


def depth_of(codes: NDArray[Any], info: Mapping[str, Any]) -> NDArray[Any]:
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
