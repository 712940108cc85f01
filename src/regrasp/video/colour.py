"""From a frame's samples to RGB, by the matrix and the range that it declares."""

import threading
from functools import partial

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from regrasp.engine.caches import job_cache

_AS_BT601 = (0, 2, 5, 6)  # FFmpeg's numbers for RGB, unspecified, and the two names of BT.601.
# From PyAV 17 a scaler keeps a thread for each core. A forked loader has none of them, and would wait for ever.
_ONE_THREAD: dict[str, int] = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}


def convert(frame: av.VideoFrame, layout: str, size: tuple[int, int] | None = None) -> av.VideoFrame:
    """`layout` is `gray`, which is the brightness as stored, or a form of RGB. `size` is width, then height."""
    width, height = size or (frame.width, frame.height)
    source = frame.format.name
    use = size, layout, frame.width, frame.height, source, frame.colorspace, frame.color_range
    scale = partial(_scaler(threading.get_ident(), *use).reformat, frame, width, height, layout, **_ONE_THREAD)
    method = "AREA" if size else None
    is_full = frame.color_range == ColorRange.JPEG or source.startswith("yuvj")
    if layout == "gray" or "yuv" not in source or (frame.colorspace in _AS_BT601 and not is_full):
        return scale(interpolation=method)
    # PyAV 15 passes on the source's matrix and range only if the destination's differ from them.
    matrix = Colorspace.ITU601 if frame.colorspace in _AS_BT601 else frame.colorspace
    other = Colorspace.ITU709 if matrix == Colorspace.ITU601 else Colorspace.ITU601
    own_range = ColorRange.JPEG if is_full else ColorRange.MPEG
    return scale(
        src_colorspace=matrix,
        dst_colorspace=other,
        interpolation=method,
        src_color_range=own_range,
        dst_color_range=ColorRange.JPEG,
    )


@job_cache(64)
def _scaler(*_use: object) -> VideoReformatter:
    """One for each thread and use: setting it up costs more than using it, and it remembers the last matrix."""
    return VideoReformatter()
