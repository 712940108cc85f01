"""Cameras whose frames are separate pictures, read from the source one at a time."""

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.model.finding import Finding
from regrasp.video.levels import ColourLevels

_SIGNATURES = {b"\xff\xd8\xff": "jpeg", b"\x89PNG": "png", b"II*\0": "tiff", b"MM\0*": "tiff", b"RIFF": "webp"}
_TIFF_TAGS = 10
_AS_THEY_ARE = ColourLevels()


@dataclass(frozen=True, eq=False)
class LazyFrames(Sequence[bytes]):
    """`read` is picklable, and gives the image file with one of `numbers`. `findings` are of how it does so."""

    read: Callable[[int], bytes]
    numbers: Sequence[int]
    findings: Sequence[Finding] = ()

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.read, self.numbers)

    @overload
    def __getitem__(self, index: int) -> bytes: ...

    @overload
    def __getitem__(self, index: slice) -> "LazyFrames": ...

    def __getitem__(self, index: int | slice) -> "bytes | LazyFrames":
        if isinstance(index, slice):
            return LazyFrames(self.read, self.numbers[index], self.findings)
        return self.read(self.numbers[index])


def image_format(content: bytes) -> str | None:
    return next((name for signature, name in _SIGNATURES.items() if content.startswith(signature)), None)


def plain_image(pixels: NDArray[Any], levels: ColourLevels = _AS_THEY_ARE) -> bytes:
    """Raw pixels as an uncompressed TIFF. IDs hash these bytes, so no library's version may change them."""
    pixels = _as_stored(np.atleast_3d(pixels), levels)
    height, width, channels = pixels.shape
    tags = {
        256: width,
        257: height,
        258: 8 * pixels.itemsize,
        259: 1,
        262: 2 if channels == 3 else 1,
        273: 14 + 12 * _TIFF_TAGS,
        277: channels,
        278: height,
        279: pixels.nbytes,
        339: 3 if pixels.dtype.kind == "f" else 1,
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"".join((struct.pack("<2sHIH", b"II", 42, 8, _TIFF_TAGS), entries, bytes(4), pixels.tobytes()))


def compact_image(content: bytes, *, keeps_webp: bool = True) -> bytes:
    """A TIFF or BMP as a PNG, which every viewer and loader reads. Depth in floats has no PNG form."""
    kind = "bmp" if content.startswith(b"BM") else image_format(content)
    if kind is None or kind in ("jpeg", "png") or (kind == "webp" and keeps_webp):
        return content
    image, encoded = Image.open(io.BytesIO(content), formats=[kind.upper()]), io.BytesIO()
    if image.mode == "F":
        return content
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def without_tags(content: bytes) -> bytes:
    """A JPEG or PNG less its EXIF, XMP and comments, which can name people and places. No pixel changes."""
    kind = image_format(content)
    start = {"jpeg": 2, "png": 8}.get(kind or "", len(content))
    kept = [content[:start]]
    while start + 8 <= len(content):
        if kind == "png":
            stop = start + 12 + int.from_bytes(content[start : start + 4])
            is_tag = content[start + 4 : start + 8] in (b"tEXt", b"zTXt", b"iTXt", b"eXIf")
        elif content[start] == 0xFF and content[start + 1] not in (0xDA, 0xFF):  # The picture itself starts at 0xDA.
            stop = start + 2 + int.from_bytes(content[start + 2 : start + 4])
            is_tag = content[start + 1] in (0xE1, 0xED, 0xFE) and not content.startswith(b"Lavc", start + 4)
        else:
            break
        kept += [] if is_tag else [content[start:stop]]
        start = stop
    return b"".join([*kept, content[start:]])


def fitted(pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Scaled to fit with its proportions kept, and centred on black. Depths are picked, never blended."""
    if pixels.shape[:2] == (height, width):
        return pixels
    scale = min(height / pixels.shape[0], width / pixels.shape[1])
    rows, columns = (max(round(side * scale), 1) for side in pixels.shape[:2])
    if pixels.shape[2] == 3:
        scaled = np.asarray(Image.fromarray(pixels).resize((columns, rows), Image.Resampling.BILINEAR))
    else:
        picks = [
            ((np.arange(n) + 0.5) * old / n).astype(int)
            for n, old in zip((rows, columns), pixels.shape[:2], strict=True)
        ]
        scaled = pixels[np.ix_(*picks)]
    whole = np.zeros((height, width, pixels.shape[2]), pixels.dtype)
    top, left = (height - rows) // 2, (width - columns) // 2
    whole[top : top + rows, left : left + columns] = scaled
    return whole


def _as_stored(pixels: NDArray[Any], levels: ColourLevels) -> NDArray[Any]:
    if pixels.shape[2] > 1:
        return levels.rgb(pixels)
    if pixels.dtype.itemsize == 1:
        return pixels.astype(np.uint8, copy=False)
    return pixels.astype("<u2" if (pixels.dtype.kind, pixels.itemsize) == ("u", 2) else "<f4", copy=False)
