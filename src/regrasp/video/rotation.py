"""How an MP4 says that its frames are to be turned. PyAV tells only with a decoded frame, which costs far more."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from regrasp.model.stream import PictureEdit

_MOST_BOXES = 64
_TRACK_END = struct.Struct(">2i4x2i16x2I")  # Of `tkhd`: the matrix's turning part, then the width and height.


def read_turn(source: BinaryIO, size: int) -> frozenset[PictureEdit]:
    """The edits that show the first video track the right way up."""
    tracks = (track for movie in _boxes(source, b"moov", 0, size) for track in _boxes(source, b"trak", *movie))
    for start, end in (header for track in tracks for header in _boxes(source, b"tkhd", *track)):
        source.seek(max(end - _TRACK_END.size, start))
        if len(content := source.read(_TRACK_END.size)) < _TRACK_END.size:
            break
        a, b, c, d, width, _ = _TRACK_END.unpack(content)
        if width:  # A point (x, y) is shown at (ax + cy, bx + dy).
            is_transposed = abs(b) > abs(a)
            edits = {
                PictureEdit.TRANSPOSE: is_transposed,
                PictureEdit.FLIP_HORIZONTAL: (c if is_transposed else a) < 0,
                PictureEdit.FLIP_VERTICAL: (b if is_transposed else d) < 0,
            }
            return frozenset(edit for edit, is_made in edits.items() if is_made)
    return frozenset()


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
