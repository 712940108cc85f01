"""From a frame's samples to RGB, by the matrix and the range that it declares."""

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

_AS_BT601 = (0, 2, 5, 6)  # FFmpeg's numbers for RGB, unspecified, and the two names of BT.601.


class Scalers:
    """Reformatters by use, since setting one up costs more than using it."""

    def __init__(self) -> None:
        self._held: dict[tuple[int, str, int, int], VideoReformatter] = {}

    def convert(self, frame: av.VideoFrame, layout: str, size: tuple[int, int] | None = None) -> av.VideoFrame:
        """`layout` is `gray`, which is the brightness as stored, or a form of RGB. `size` is width, then height."""
        width, height = size or (frame.width, frame.height)
        key = width, layout, frame.colorspace, frame.color_range  # A reformatter remembers the last matrix.
        scaler = self._held.get(key) or self._held.setdefault(key, VideoReformatter())
        method = "AREA" if size else None
        is_full = frame.color_range == ColorRange.JPEG or frame.format.name.startswith("yuvj")
        if layout == "gray" or "yuv" not in frame.format.name or (frame.colorspace in _AS_BT601 and not is_full):
            return scaler.reformat(frame, width, height, layout, interpolation=method)
        # PyAV 15 passes on the source's matrix and range only if the destination's differ from them.
        matrix = Colorspace.ITU601 if frame.colorspace in _AS_BT601 else frame.colorspace
        other = Colorspace.ITU709 if matrix == Colorspace.ITU601 else Colorspace.ITU601
        own_range = ColorRange.JPEG if is_full else ColorRange.MPEG
        return scaler.reformat(frame, width, height, layout, matrix, other, method, own_range, ColorRange.JPEG)
