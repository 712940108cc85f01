"""From a frame's samples to RGB, by the matrix and the range that it declares."""

import threading

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from regrasp.engine.caches import job_cache

_AS_BT601 = (0, 2, 5, 6)  # FFmpeg's numbers for RGB, unspecified, and the two names of BT.601.


def convert(frame: av.VideoFrame, layout: str, size: tuple[int, int] | None = None) -> av.VideoFrame:
    """`layout` is `gray`, which is the brightness as stored, or a form of RGB. `size` is width, then height."""
    width, height = size or (frame.width, frame.height)
    source = frame.format.name
    scaler = _scaler(threading.get_ident(), width, layout, frame.width, source, frame.colorspace, frame.color_range)
    method = "AREA" if size else None
    is_full = frame.color_range == ColorRange.JPEG or source.startswith("yuvj")
    if layout == "gray" or "yuv" not in source or (frame.colorspace in _AS_BT601 and not is_full):
        return scaler.reformat(frame, width, height, layout, interpolation=method)
    # PyAV 15 passes on the source's matrix and range only if the destination's differ from them.
    matrix = Colorspace.ITU601 if frame.colorspace in _AS_BT601 else frame.colorspace
    other = Colorspace.ITU709 if matrix == Colorspace.ITU601 else Colorspace.ITU601
    own_range = ColorRange.JPEG if is_full else ColorRange.MPEG
    return scaler.reformat(frame, width, height, layout, matrix, other, method, own_range, ColorRange.JPEG)


@job_cache(64)
def _scaler(*_use: object) -> VideoReformatter:
    """One for each thread and use: setting it up costs more than using it, and it remembers the last matrix."""
    return VideoReformatter()
