"""Giving a record's flat lists their types and shapes back, by `features.json` where there is one."""

import io
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.formats.arrays import MAX_ARRAY_BYTES
from regrasp.formats.documents import as_int, as_object, as_text
from regrasp.model.channels import vocabulary
from regrasp.video.stills import image_format, plain_image

_NUMBER_TYPES = vocabulary("bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64")


@dataclass(frozen=True, slots=True)
class Feature:
    dtype: str = ""
    shape: tuple[int, ...] = ()
    encoding: str = "none"


def declared_features(node: object, path: str = "") -> Iterator[tuple[str, Feature]]:
    """Both forms of the file: today's, and the older one with `type` and `content`."""
    node = as_object(node)
    if "content" in node:
        content = as_object(node["content"])
        if "FeaturesDict" in as_text(node.get("type")):
            node = {"featuresDict": content if "features" in content else {"features": content}}
        else:
            node = {"sequence" if "feature" in content else "tensor": content}
    for name, inner in as_object(as_object(node.get("featuresDict")).get("features")).items():
        yield from declared_features(inner, f"{path}{name}/")
    if "sequence" in node:
        yield from declared_features(as_object(node["sequence"]).get("feature"), path)
    if leaf := as_object(node.get("tensor") or node.get("image")):
        sizes = leaf["shape"] if isinstance(leaf.get("shape"), list) else as_object(leaf.get("shape")).get("dimensions")
        shape = tuple(as_int(size) or -1 for size in sizes) if isinstance(sizes, list) else ()
        yield path.rstrip("/"), Feature(as_text(leaf.get("dtype")), shape, as_text(leaf.get("encoding")) or "none")


def restore(values: NDArray[Any] | list[bytes], feature: Feature, rows: int) -> Any:
    """A row for each step, or `None` if the values do not divide into the steps."""
    if isinstance(values, list) and feature.encoding in ("bytes", "zlib") and feature.dtype in _NUMBER_TYPES:
        try:
            unpacked = [_inflate(item, len(values)) if feature.encoding == "zlib" else item for item in values]
            if len(set(map(len, unpacked))) > 1:  # A size that is declared unknown may vary from step to step.
                return None
            values = np.frombuffer(b"".join(unpacked), feature.dtype).copy()
        except (zlib.error, ValueError):
            return None
    if not len(values) or len(values) % rows:
        return None
    if isinstance(values, list):
        if feature.dtype == "float32" and len(values) == rows and image_format(values[0]) == "png":
            return [_float_picture(item) for item in values]
        width = len(values) // rows
        return values if width == 1 else [values[row * width : (row + 1) * width] for row in range(rows)]
    if feature.dtype in _NUMBER_TYPES and (values.dtype.kind == "f") == feature.dtype.startswith("float"):
        values = values.astype(feature.dtype, copy=False)
    with suppress(ValueError):  # One of the declared sizes may be unknown, as -1.
        return values.reshape(rows, *(feature.shape or (-1,)))
    return values.reshape(rows, -1)


def with_sizes(feature: Feature, sizes: object) -> Feature | None:
    """A tensor with several unknown sizes has each step's beside it. `None` unless those are all the same."""
    if not isinstance(sizes, np.ndarray) or not feature.shape or not sizes.size or sizes.size % len(feature.shape):
        return None
    distinct = np.unique(sizes.reshape(-1, len(feature.shape)), axis=0)
    return replace(feature, shape=tuple(map(int, distinct[0]))) if len(distinct) == 1 else None


def restore_ragged(values: NDArray[Any] | list[bytes], lengths: Any, rows: int) -> list[Any] | None:
    """A list for each step, from all their items and how many each step has."""
    if not isinstance(lengths, np.ndarray) or lengths.dtype.kind != "i" or len(lengths) != rows or lengths.min() < 0:
        return None
    width, spare = divmod(len(values), max(int(lengths.sum()), 1))
    if spare or int(lengths.max()) * width > len(values) or (lengths.any() and not width):
        return None
    if isinstance(values, list):
        if any(map(image_format, values)) or width > 1:
            return None
        items = [item.decode(errors="replace") for item in values]
        if np.all(lengths == 1):
            return items
    else:
        items = (values.reshape(-1, width) if width > 1 else values).tolist()
    ends = np.cumsum(lengths).tolist()
    return [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def as_instructions(values: Any) -> Any:
    """Language Table keeps each instruction as its bytes, in integers, padded with zeros."""
    is_text = (
        isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.ndim == 2 and values.shape[1] >= 64
    )
    if not is_text or values.min() < 0 or values.max() > 255 or np.any((values > 0) & (values < 9)):
        return values
    return [row.tobytes().rstrip(b"\0").decode(errors="replace") for row in values.astype(np.uint8)]


def _inflate(content: bytes, among: int) -> bytes:
    inflater = zlib.decompressobj()
    whole = inflater.decompress(content, MAX_ARRAY_BYTES // among)
    if not inflater.eof:
        raise ValueError("too large")
    return whole


def _float_picture(png: bytes) -> bytes:
    """TensorFlow Datasets keeps each float's four bytes as the four channels of a PNG."""
    with suppress(OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        image = Image.open(io.BytesIO(png), formats=["PNG"])
        if image.mode == "RGBA":
            return plain_image(np.asarray(image).view("<f4"))
    return png
