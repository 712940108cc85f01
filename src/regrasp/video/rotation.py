"""How a video says that its frames are to be turned."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, cast

import av
from av.container import InputContainer

from regrasp.model.stream import PictureEdit

_MOST_BOXES = 64
_TRACK_END = struct.Struct(">2i4x2i16x2I")  # Of `tkhd`: the matrix's turning part, then the width and height.


def decoded_turn(container: InputContainer) -> frozenset[PictureEdit]:
    """The edits that show the first video track the right way up. PyAV tells only with a decoded frame."""
    with suppress(av.FFmpegError, StopIteration):
        if matrix := next(container.decode(video=0)).side_data.get("DISPLAYMATRIX"):
            return _turn(*struct.unpack_from("=2i4x2i", bytes(cast(bytes, matrix))))
    return frozenset()


def mp4_turn(source: BinaryIO, size: int) -> frozenset[PictureEdit]:
    """The same from an MP4's own boxes, which costs far less."""
    tracks = (track for movie in _boxes(source, b"moov", 0, size) for track in _boxes(source, b"trak", *movie))
    for start, end in (header for track in tracks for header in _boxes(source, b"tkhd", *track)):
        source.seek(max(end - _TRACK_END.size, start))
        if len(content := source.read(_TRACK_END.size)) < _TRACK_END.size:
            break
        a, b, c, d, width, _ = _TRACK_END.unpack(content)
        if width:
            return _turn(a, b, c, d)
    return frozenset()


def _turn(a: int, b: int, c: int, d: int) -> frozenset[PictureEdit]:
    """A point (x, y) is shown at (ax + cy, bx + dy)."""
    is_transposed = abs(b) > abs(a)
    edits = {
        PictureEdit.TRANSPOSE: is_transposed,
        PictureEdit.FLIP_HORIZONTAL: (c if is_transposed else a) < 0,
        PictureEdit.FLIP_VERTICAL: (b if is_transposed else d) < 0,
    }
    return frozenset(edit for edit, is_made in edits.items() if is_made)


def _boxes(source: BinaryIO, kind: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Where the content of each box of that kind starts and ends."""
    for _ in range(_MOST_BOXES):
        source.seek(start)
        head = source.read(16)
        is_large = int.from_bytes(head[:4]) == 1
        length = int.from_bytes(head[8:] if is_large else head[:4]) or end - start
        if length < 8 or start + length > end:
            return
        if head[4:8] == kind:
            yield start + (16 if is_large else 8), start + length
        start += length
