"""Stream specs, from the columns as they are and the features as declared."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp.files.damage import read_whole
from regrasp.formats.columns import is_text, plain_array, to_numbers
from regrasp.formats.lerobot import layout
from regrasp.formats.lerobot.documents import as_float, as_int, as_object, as_text
from regrasp.formats.lerobot.metadata import Metadata
from regrasp.formats.lerobot.videos import VideoPlace
from regrasp.model.channels import role_of, words
from regrasp.model.convention import valid_convention
from regrasp.model.episode import TASK_STREAM
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.stream import Role, StreamSpec
from regrasp.video.container import read_header
from regrasp.video.decode import picture_shape

_MEANING = ("units", "frame", "convention")
SAMPLED_EPISODES = 9
MAX_IMAGE_BYTES = 256 << 20
MODALITY_STREAMS = {"state": "observation.state", "action": "action"}
_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"RIFF")


def spread(items: Sequence[int]) -> list[int]:
    """A few items from all over."""
    return list(items[:: -(-len(items) // SAMPLED_EPISODES)]) if items else []


def channel_names(feature: Mapping[str, Any]) -> tuple[str, ...]:
    """Flatten the forms that `names` takes: a list, a list in a list, groups, or a map to positions."""
    names = feature.get("names")
    if isinstance(names, dict) and all(isinstance(position, int) for position in names.values()):
        names = sorted(names, key=names.__getitem__)
    return tuple(_leaves(names))


def _leaves(value: object) -> Iterable[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield as_text(value)


def stream_columns(meta: Metadata, columns: Iterable[str], cameras: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The columns behind each stream: usually its own, sometimes one for each channel."""
    present = dict.fromkeys(name for name in columns if name not in layout.BOOKKEEPING)
    streams: dict[str, tuple[str, ...]] = {}
    for name, feature in meta.features.items():
        split = tuple(f"{name}.{channel}" for channel in channel_names(feature))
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


def describe_column(name: str, samples: list[pa.ChunkedArray | pa.Array], meta: Metadata) -> StreamSpec:
    feature = meta.features.get(name, {})
    kinds = Counter(_kind(sample, feature) for sample in samples)
    dtype, shape = kinds.most_common(1)[0][0]
    if dtype == "image":
        return _camera_spec(name, dtype, shape, feature)
    spec = StreamSpec(name, Role.LABEL, dtype, shape, extra=_undescribed(feature))
    if not spec.is_numeric:
        return spec
    is_ragged = len({shape for _, shape in kinds}) > 1 or ("other", (1,)) in kinds
    if is_ragged and role_of(name) not in (Role.STATE, Role.ACTION):  # Detections, say; no fault there.
        return replace(spec, dtype="other", shape=(1,))
    names = channel_names(feature)
    parts = _declared_parts(name, spec.width, meta)
    return replace(
        spec,
        role=role_of(name),
        channels=names if len(names) == spec.width else None,
        unit=feature["unit"] if isinstance(feature.get("unit"), str) else None,
        **declared_meaning(feature, spec.width),
        parts={part: (entry["start"], entry["end"]) for part, entry in parts.items()},
        ranges=_declared_ranges(feature, parts, spec.width),
        extra={**spec.extra, **({"names": feature["names"]} if names and len(names) != spec.width else {})},
    )


def declared_meaning(feature: Mapping[str, Any], width: int) -> dict[str, Any]:
    """Units, frame and convention, as Regrasp's own copies state them."""
    units, frame = feature.get("units"), feature.get("frame")
    units = [units] * width if isinstance(units, str) else units
    is_valid = isinstance(units, list) and len(units) == width and all(isinstance(unit, str | None) for unit in units)
    return {
        "units": tuple(units) if isinstance(units, list) and is_valid else None,
        "frame": frame if isinstance(frame, str) else None,
        "convention": valid_convention(feature.get("convention"), width) or {},
    }


def describe_video(name: str, places: Mapping[int, VideoPlace], meta: Metadata) -> StreamSpec:
    feature = meta.features.get(name, {})
    shapes: Counter[tuple[int, ...]] = Counter()
    for number in spread(list(places)):
        with suppress(DamagedFileError):
            shapes[read_header(places[number].file).shape] += 1
    return _camera_spec(name, "video", shapes.most_common(1)[0][0] if shapes else declared_shape(feature), feature)


def describe_images(name: str, sample: File, meta: Metadata) -> StreamSpec:
    feature = meta.features[name]
    shape = picture_shape([read_whole(sample, MAX_IMAGE_BYTES)])
    return _camera_spec(name, "image", shape or declared_shape(feature), feature)


def declared_shape(feature: Mapping[str, Any]) -> tuple[int, ...]:
    """With a picture's channels last, as specs have them."""
    sizes = feature.get("shape")
    shape = tuple(as_int(size) or 0 for size in sizes) if isinstance(sizes, list) and sizes else (1,)
    is_picture = feature.get("dtype") in ("video", "image") and len(shape) == 3
    return (*shape[1:], shape[0]) if is_picture and shape[0] in (1, 3) and shape[2] > 4 else shape


def camera_info(feature: Mapping[str, Any]) -> dict[str, Any]:
    return {**as_object(feature.get("video_info")), **as_object(feature.get("info"))}


def _kind(column: pa.ChunkedArray | pa.Array, feature: Mapping[str, Any]) -> tuple[str, tuple[int, ...]]:
    if feature.get("dtype") == "language":
        return "language", (1,)
    images = image_bytes(column)
    if images and (feature.get("dtype") == "image" or images[0].startswith(_IMAGE_SIGNATURES)):
        return "image", picture_shape(images) or declared_shape(feature)
    if (numbers := to_numbers(column)) is not None:
        return numbers.dtype.name, numbers.shape[1:]
    return "string" if is_text(plain_array(column).type) else "other", (1,)


def _camera_spec(name: str, dtype: str, shape: tuple[int, ...], feature: Mapping[str, Any]) -> StreamSpec:
    info = camera_info(feature)
    is_depth = info.get("is_depth_map") or info.get("video.is_depth_map") or "depth" in words(name)
    extra = {key: value for key, value in _undescribed(feature).items() if key != "video_info"}
    return StreamSpec(name, Role.DEPTH if is_depth else Role.CAMERA, dtype, shape, extra={**extra, "info": info})


def _undescribed(feature: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in feature.items() if key not in ("dtype", "shape", "names", "fps", *_MEANING)}


def _declared_parts(name: str, width: int, meta: Metadata) -> dict[str, dict[str, Any]]:
    parts = {}
    for section, default in MODALITY_STREAMS.items():
        for part, entry in as_object(meta.modality.get(section)).items():
            start, end = (as_int(as_object(entry).get(key)) for key in ("start", "end"))
            is_ours = (as_object(entry).get("original_key") or default) == name
            if is_ours and start is not None and end is not None and 0 <= start < end <= width:
                parts[part] = {**entry, "start": start, "end": end}
    return parts


def _declared_ranges(
    feature: Mapping[str, Any], parts: Mapping[str, Mapping[str, Any]], width: int
) -> dict[int, tuple[float, float]]:
    ranges = _ranges(0, width, feature.get("limits") or feature.get("range") or feature)
    for entry in parts.values():
        ranges |= _ranges(entry["start"], entry["end"], entry.get("range"))
    return ranges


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
