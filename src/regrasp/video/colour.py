"""From a frame's samples to RGB, by the matrix and the range that it declares."""

import threading
from functools import partial
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from regrasp.engine.caches import job_cache

_AS_BT601 = (0, 2, 5, 6)  # FFmpeg's numbers for RGB, unspecified, and the two names of BT.601.
# From PyAV 17 a scaler keeps a thread for each core. A forked loader has none of them, and would wait for ever.
_ONE_THREAD: dict[str, int] = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}


def convert(frame: av.VideoFrame, layout: str, size: tuple[int, int] | None = None) -> av.VideoFrame:
    """`layout` is `gray`, which is the stored brightness from 0 to 255, or a form of RGB. `size` is width, height."""
    is_full, bits = _is_full(frame), frame.format.components[0].bits
    if layout == "gray" and is_full and _is_planar_yuv(frame):
        # PyAV 15 and 16 would stretch it, as they go by the format's name alone. Grey has the full range.
        frame = av.VideoFrame.from_ndarray(samples(frame).copy(), format="gray" if bits == 8 else f"gray{bits}le")
    width, height = size or (frame.width, frame.height)
    source = frame.format.name
    use = size, layout, frame.width, frame.height, source, frame.colorspace, frame.color_range
    scale = partial(_scaler(threading.get_ident(), *use).reformat, frame, width, height, layout, **_ONE_THREAD)
    method = "AREA" if size else None
    if "yuv" not in source or (frame.colorspace in _AS_BT601 and not is_full):
        return scale(interpolation=method)
    if layout == "gray":  # From PyAV 17, the brightness would otherwise be worked out anew by BT.601.
        return scale(interpolation=method, src_colorspace=Colorspace.ITU601, dst_colorspace=Colorspace.ITU601)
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


def for_reformatting(frame: av.VideoFrame) -> av.VideoFrame:
    """The same picture, in a form that any PyAV turns into YUV whose samples and tags agree.

    Given the full range, some versions narrow the samples and keep the tag, and others do the opposite.
    """
    if not _is_full(frame):
        return frame
    if not _is_planar_yuv(frame):
        return av.VideoFrame.from_ndarray(convert(frame, "rgb24").to_ndarray(), format="rgb24")
    narrow = av.VideoFrame(frame.width, frame.height, frame.format.name.replace("yuvj", "yuv"))
    narrow.colorspace, narrow.color_range = frame.colorspace, ColorRange.MPEG
    levels = np.arange(1 << frame.format.components[0].bits)
    step, top = len(levels) >> 8, levels[-1]
    luma, chroma = step * (16 + 219 * levels / top), step * (128 + 224 * (levels - 128 * step) / top)
    for plane, table in enumerate((luma, chroma, chroma)):
        samples(narrow, plane)[:] = np.rint(table).astype(np.uint16).take(samples(frame, plane), mode="clip")
    return narrow


def samples(frame: av.VideoFrame, plane: int = 0) -> NDArray[Any]:
    """A view of a plane that holds one component."""
    own, dtype = frame.planes[plane], np.uint16 if frame.format.components[0].bits > 8 else np.uint8
    return np.frombuffer(memoryview(own), dtype).reshape(own.height, -1)[:, : own.width]


def _is_planar_yuv(frame: av.VideoFrame) -> bool:
    return frame.format.name.startswith(("yuv4", "yuvj"))


def _is_full(frame: av.VideoFrame) -> bool:
    return frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")


@job_cache(64)
def _scaler(*_use: object) -> VideoReformatter:
    """One for each thread and use: setting it up costs more than using it, and it remembers the last matrix."""
    return VideoReformatter()
