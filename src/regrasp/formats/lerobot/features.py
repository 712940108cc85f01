"""Stream specs, from the columns as they are and the features as declared.

Channel names may be a list, a nested list, groups (`{"motors": [...]}`) or a map to positions. A declared vector that
is stored as a column for each channel (`action.J1`, `action.J2`) is gathered. A column such as `timestamp.wrist` or
`observation.images.wrist.timestamp` gives that camera its own capture times. Joint limits are read from a feature's
`min` and `max` or `limits`, and from `range` in `modality.json`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.files.damage import read_whole
from regrasp.formats.arrays import is_pictures, picture_file
from regrasp.formats.columns import is_text, plain_array, to_numbers
from regrasp.formats.documents import as_float
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.declarations import DeclaredFeature
from regrasp.formats.lerobot.metadata import Metadata
from regrasp.formats.lerobot.videos import VideoPlace
from regrasp.formats.roles import is_camera_name
from regrasp.model.channels import role_of, words
from regrasp.model.convention import valid_convention
from regrasp.model.episode import TASK_STREAM
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.stream import Role, StreamSpec
from regrasp.video.container import read_header
from regrasp.video.decode import picture_shape
from regrasp.video.levels import ColourLevels
from regrasp.video.stills import LazyFrames, compact_image, image_format

SAMPLED_EPISODES = 9
MAX_IMAGE_BYTES = 256 << 20


def spread(items: Sequence[int]) -> list[int]:
    """A few items from all over."""
    return list(items[:: -(-len(items) // SAMPLED_EPISODES)]) if items else []


def stream_columns(meta: Metadata, columns: Iterable[str], cameras: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The columns behind each stream: usually its own, sometimes one for each channel."""
    present = dict.fromkeys(name for name in columns if name not in layout.BOOKKEEPING)
    streams: dict[str, tuple[str, ...]] = {}
    for name, feature in meta.features.items():
        split = tuple(f"{name}.{channel}" for channel in feature.channels)
        if name not in present and split and all(part in present and part not in meta.features for part in split):
            streams[name] = split
        elif name in present:
            streams[name] = (name,)
    used = {column for parts in streams.values() for column in parts}
    streams |= {name: (name,) for name in present if name not in used}
    # These names belong to other streams: a video's pointer column, and a copy of the instruction.
    for camera in cameras:
        if camera in streams:
            streams[f"video_reference.{layout.short_name(camera)}"] = streams.pop(camera)
    if TASK_STREAM in streams:
        streams["source_task"] = streams.pop(TASK_STREAM)
    return streams


def gather(table: pa.Table, columns: tuple[str, ...]) -> pa.ChunkedArray | pa.Array | None:
    if any(table.schema.get_field_index(column) < 0 for column in columns):
        return None
    if len(columns) == 1:
        return table[columns[0]]
    parts = [to_numbers(table[column]) for column in columns]
    if any(part is None or part.shape[1:] != (1,) for part in parts):
        return None
    return pa.FixedSizeListArray.from_arrays(np.hstack(parts).reshape(-1), len(parts))  # type: ignore[arg-type]


def image_bytes(column: pa.ChunkedArray | pa.Array) -> list[bytes] | None:
    """Each row's encoded image, empty where it has none; `None` for a column that holds no bytes."""
    encoded: list[bytes] = []
    for chunk in getattr(column, "chunks", [column]):
        chunk = plain_array(chunk)
        if pa.types.is_struct(chunk.type) and chunk.type.get_field_index("bytes") >= 0:
            chunk = chunk.flatten()[chunk.type.get_field_index("bytes")]
        if not (pa.types.is_binary(chunk.type) or pa.types.is_large_binary(chunk.type)):
            return None
        encoded.extend(item or b"" for item in chunk.to_pylist())
    return encoded


def raw_pictures(name: str, numbers: NDArray[Any] | None) -> Sequence[bytes] | None:
    """A camera's column that holds its pixels as numbers, as image files."""
    if numbers is None or not is_camera_name(name) or not is_pictures(name, numbers.shape, numbers.dtype):
        return None
    return LazyFrames(partial(_picture_at, numbers, ColourLevels.of(name, numbers)), range(len(numbers)))


def _picture_at(numbers: NDArray[Any], levels: ColourLevels, row: int) -> bytes:
    return compact_image(picture_file(numbers[row], levels))


def describe_column(name: str, samples: list[pa.ChunkedArray | pa.Array], meta: Metadata) -> StreamSpec:
    feature = meta.feature(name)
    kinds = Counter(_kind(name, sample, feature) for sample in samples)
    dtype, shape = kinds.most_common(1)[0][0]
    if dtype == "image":
        return _camera_spec(name, dtype, shape, feature)
    spec = StreamSpec(name, Role.LABEL, dtype, shape, extra=feature.extra)
    if not spec.is_numeric:
        return spec
    is_ragged = len({shape for _, shape in kinds}) > 1 or ("other", (1,)) in kinds
    if is_ragged and role_of(name) not in (Role.STATE, Role.ACTION):  # Detections, say; no fault there.
        return replace(spec, dtype="other", shape=(1,))
    declared, names, width = feature.document, feature.channels, spec.width
    parts, ranges = {}, _ranges(0, width, declared.get("limits") or declared.get("range") or declared)
    for part in (part for part in meta.parts if part.stream == name and part.section != "video"):
        if part.start is not None and part.end is not None and 0 <= part.start < part.end <= width:
            parts[part.name] = part.start, part.end
            ranges |= _ranges(part.start, part.end, part.limits)
    return replace(
        spec,
        role=role_of(name),
        channels=names if len(names) == width else None,
        unit=declared["unit"] if isinstance(declared.get("unit"), str) else None,
        units=_units(declared.get("units"), width),
        frame=declared["frame"] if isinstance(declared.get("frame"), str) else None,
        convention=valid_convention(declared.get("convention"), width) or {},
        parts=parts,
        ranges=ranges,
        extra={**spec.extra, **({"names": declared["names"]} if names and len(names) != width else {})},
    )


def _units(declared: object, width: int) -> tuple[str | None, ...] | None:
    """Regrasp's own copies state one for each channel, or one for all."""
    units = [declared] * width if isinstance(declared, str) else declared
    if isinstance(units, list) and len(units) == width and all(isinstance(unit, str | None) for unit in units):
        return tuple(units)
    return None


def describe_video(name: str, places: Mapping[int, VideoPlace], meta: Metadata) -> StreamSpec:
    feature = meta.feature(name)
    shapes: Counter[tuple[int, ...]] = Counter()
    for number in spread(list(places)):
        with suppress(DamagedFileError):
            shapes[read_header(places[number].file).shape] += 1
    return _camera_spec(name, "video", shapes.most_common(1)[0][0] if shapes else feature.shape, feature)


def describe_images(name: str, sample: File, meta: Metadata) -> StreamSpec:
    feature = meta.features[name]
    shape = picture_shape([read_whole(sample, MAX_IMAGE_BYTES)])
    return _camera_spec(name, "image", shape or feature.shape, feature)


def _kind(name: str, column: pa.ChunkedArray | pa.Array, feature: DeclaredFeature) -> tuple[str, tuple[int, ...]]:
    if feature.dtype == "language":
        return "language", (1,)
    images = image_bytes(column)
    if images and (feature.dtype == "image" or image_format(images[0])):
        return "image", picture_shape(images) or feature.shape
    if (numbers := to_numbers(column)) is not None:
        if (frames := raw_pictures(name, numbers[:1])) is not None:
            return "image", picture_shape(frames) or feature.shape
        return numbers.dtype.name, numbers.shape[1:]
    return "string" if is_text(plain_array(column).type) else "other", (1,)


def _camera_spec(name: str, dtype: str, shape: tuple[int, ...], feature: DeclaredFeature) -> StreamSpec:
    info = feature.camera_info
    is_depth = info.get("is_depth_map") or info.get("video.is_depth_map") or "depth" in words(name)
    extra = {key: value for key, value in feature.extra.items() if key != "video_info"}
    return StreamSpec(name, Role.DEPTH if is_depth else Role.CAMERA, dtype, shape, extra={**extra, "info": info})


def _ranges(start: int, end: int, declared: object) -> dict[int, tuple[float, float]]:
    """From `[low, high]`, a pair for each channel, or `min` and `max` as numbers or lists."""
    count = end - start
    if isinstance(declared, dict):
        ends = (declared.get("min"), declared.get("max"))
        declared = list(map(list, zip(*(e if isinstance(e, list) else [e] * count for e in ends), strict=False)))
    if not isinstance(declared, list):
        return {}
    pairs = declared if all(isinstance(pair, list) for pair in declared) else [declared] * count
    bounds = [[as_float(bound) for bound in pair] for pair in pairs] if len(pairs) == count else []
    return {
        start + i: (pair[0], pair[1])
        for i, pair in enumerate(bounds)
        if len(pair) == 2 and pair[0] is not None and pair[1] is not None and pair[0] < pair[1]
    }
