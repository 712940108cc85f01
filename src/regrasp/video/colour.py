"""From a frame's samples to RGB, by the matrix and the range that it declares."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from numpy.typing import NDArray

from regrasp.engine.caches import job_cache

_AS_BT601 = (0, 2, 5, 6)  # FFmpeg's numbers for RGB, unspecified, and the two names of BT.601.
# From PyAV 17 a scaler keeps a thread for each core. A forked loader has none of them, and would wait for ever.
_ONE_THREAD: dict[str, int] = {"threads": 1} if int(av.__version__.partition(".")[0]) >= 17 else {}


def convert(frame: av.VideoFrame, layout: str, size: tuple[int, int] | None = None) -> av.VideoFrame:
    """`layout` is `gray`, which is the stored brightness from 0 to 255, or a form of RGB. `size` is width, height."""
    source = frame.format.name, frame.width, frame.height, frame.colorspace, frame.color_range
    return _converter(threading.get_ident(), layout, size, *source)(frame)


@job_cache(64)
def _converter(
    _thread: int,
    layout: str,
    size: tuple[int, int] | None,
    source: str,
    width: int,
    height: int,
    colorspace: int,
    color_range: int,
) -> Callable[[av.VideoFrame], av.VideoFrame]:
    """One for each thread and use: setting a scaler up costs more than using it, and it remembers the last matrix."""
    is_full, bits = _is_full(source, color_range), _bits(source)
    if layout == "gray" and is_full and _is_planar_yuv(source):
        # PyAV 15 and 16 would stretch it, as they go by the format's name alone. Grey has the full range.
        grey = "gray" if bits == 8 else f"gray{bits}le"
        return lambda frame: convert(av.VideoFrame.from_ndarray(samples(frame).copy(), format=grey), layout, size)
    width, height = size or (width, height)
    settings: dict[str, Any] = {"width": width, "height": height, "format": av.VideoFormat(layout), **_ONE_THREAD}
    scale = partial(VideoReformatter().reformat, interpolation=Interpolation.AREA if size else None, **settings)
    if "yuv" not in source or (colorspace in _AS_BT601 and not is_full):
        return scale
    if layout == "gray":  # From PyAV 17, the brightness would otherwise be worked out anew by BT.601.
        return partial(scale, src_colorspace=Colorspace.ITU601, dst_colorspace=Colorspace.ITU601)
    # PyAV 15 passes on the source's matrix and range only if the destination's differ from them.
    matrix = Colorspace.ITU601 if colorspace in _AS_BT601 else colorspace
    return partial(
        scale,
        src_colorspace=matrix,
        dst_colorspace=Colorspace.ITU709 if matrix == Colorspace.ITU601 else Colorspace.ITU601,
        src_color_range=ColorRange.JPEG if is_full else ColorRange.MPEG,
        dst_color_range=ColorRange.JPEG,
    )


def for_reformatting(frame: av.VideoFrame) -> av.VideoFrame:
    """The same picture, in a form that any PyAV turns into YUV whose samples and tags agree.

    Given the full range, some versions narrow the samples and keep the tag, and others do the opposite.
    """
    if not _is_full(frame.format.name, frame.color_range):
        return frame
    if not _is_planar_yuv(frame.format.name):
        return av.VideoFrame.from_ndarray(convert(frame, "rgb24").to_ndarray(), format="rgb24")
    narrow = av.VideoFrame(frame.width, frame.height, frame.format.name.replace("yuvj", "yuv"))
    narrow.colorspace, narrow.color_range = frame.colorspace, ColorRange.MPEG
    levels = np.arange(1 << _bits(frame.format.name))
    step, top = len(levels) >> 8, levels[-1]
    luma, chroma = step * (16 + 219 * levels / top), step * (128 + 224 * (levels - 128 * step) / top)
    for plane, table in enumerate((luma, chroma, chroma)):
        samples(narrow, plane)[:] = np.rint(table).astype(np.uint16).take(samples(frame, plane), mode="clip")
    return narrow


def samples(frame: av.VideoFrame, plane: int = 0) -> NDArray[Any]:
    """A view of a plane that holds one component."""
    own: Any = VideoPlane(frame, plane)
    dtype, step = (np.uint16, 2) if _bits(frame.format.name) > 8 else (np.uint8, 1)
    return np.ndarray((own.height, own.width), dtype, own, strides=(own.line_size, step))


def rgb_of(frame: av.VideoFrame) -> NDArray[np.uint8]:
    """A view of an `rgb24` frame, in a tenth of the time of `to_ndarray`."""
    own: Any = VideoPlane(frame, 0)
    return np.ndarray((own.height, own.width, 3), np.uint8, own, strides=(own.line_size, 3, 1))


@cache
def _bits(layout: str) -> int:
    return av.VideoFormat(layout).components[0].bits


def _is_planar_yuv(layout: str) -> bool:
    return layout.startswith(("yuv4", "yuvj"))


def _is_full(layout: str, color_range: int) -> bool:
    return color_range == ColorRange.JPEG or layout.startswith("yuvj")
