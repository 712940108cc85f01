"""Encoding frames as an MP4 at a constant rate."""

import os
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType
from av.video.stream import VideoStream
from numpy.typing import NDArray

from regrasp.video.colour import for_reformatting

# On processors with AVX-512, x264 otherwise gives other bytes for the same pictures about once in fifty times.
X264_REPEATABLE = "cpu-independent=1"
# A key frame every second frame, as LeRobot writes: training reads frames at random.
_ENCODERS: dict[str, tuple[str, dict[str, str]]] = {
    "h264": ("libx264", {"g": "2", "bf": "0", "crf": "20", "preset": "veryfast", "x264-params": X264_REPEATABLE}),
    "av1": ("libsvtav1", {"g": "2", "crf": "26", "preset": "12", "svtav1-params": "lp=1"}),
    "hevc": ("libx265", {"g": "2", "crf": "20", "preset": "veryfast"}),
}
_X265 = "log-level=none:bframes=0:open-gop=0:pools=none:frame-threads=1"


def exact_rate(rate_hz: float) -> Fraction:
    return Fraction(rate_hz).limit_denominator(1001)


def encode_video(
    path: Path,
    frames: Iterable[av.VideoFrame | NDArray[Any]],
    rate_hz: float,
    *,
    codec: str = "h264",
    pixel_format: str = "yuv420p",
    options: dict[str, str] | None = None,
) -> None:
    """Write RGB arrays, 16-bit depth arrays or decoded frames. Depth is written without loss."""
    os.environ.setdefault("SVT_LOG", "1")  # SVT-AV1 otherwise prints a banner for each file.
    is_depth = pixel_format.startswith("gray1")
    encoder, settings = _ENCODERS["hevc" if is_depth else codec]
    if encoder == "libx265":
        settings = {**settings, "x265-params": _X265 + (":lossless=1" if is_depth else "")}
    rate = exact_rate(rate_hz)
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream(encoder, rate=rate, options={**settings, **(options or {})})
        assert isinstance(stream, VideoStream)
        stream.codec_context.time_base = 1 / rate
        for frame in _numbered(frames, stream.codec_context, pixel_format):
            container.mux(stream.encode(frame))


def encode_h264(
    frames: Iterable[av.VideoFrame], rate_hz: float, pixel_format: str, options: dict[str, str]
) -> Iterator[av.Packet]:
    """A packet for each frame, for a file that is written elsewhere. Key frames have the parameter sets."""
    encoder, settings = _ENCODERS["h264"]
    context, rate = cast(VideoCodecContext, av.CodecContext.create(encoder, "w")), exact_rate(rate_hz)
    context.framerate, context.time_base, context.options = rate, 1 / rate, {**settings, **options}
    for frame in _numbered(frames, context, pixel_format):
        yield from context.encode(frame)


def _numbered(
    frames: Iterable[av.VideoFrame | NDArray[Any]], context: VideoCodecContext, pixel_format: str
) -> Iterator[av.VideoFrame | None]:
    """What to give the encoder, which is set up for the first frame. The last is `None`, which drains it."""
    for number, picture in enumerate(frames):
        frame = picture if isinstance(picture, av.VideoFrame) else _as_frame(picture, pixel_format)
        if number == 0:
            _configure(context, frame, pixel_format)
        if frame.format.name != context.pix_fmt:
            frame = for_reformatting(frame)
        if number == 0 and frame.format.name != "rgb24":  # Without its tags, the samples would show other colours.
            context.colorspace, context.color_range = frame.colorspace, frame.color_range
        frame.pts, frame.time_base = number, context.time_base
        frame.pict_type = PictureType.NONE  # Or the source's frame types would bind the encoder.
        yield frame
    yield None


def _configure(context: VideoCodecContext, frame: av.VideoFrame, pixel_format: str) -> None:
    if pixel_format not in {supported.name for supported in context.codec.video_formats or ()}:
        pixel_format = "yuv420p"
    if (frame.width % 2 or frame.height % 2) and pixel_format.endswith("420p") and context.name != "libsvtav1":
        pixel_format = "yuv444p"
    context.width, context.height, context.pix_fmt = frame.width, frame.height, pixel_format
    context.thread_count = 1


def _as_frame(pixels: NDArray[Any], pixel_format: str) -> av.VideoFrame:
    if not pixel_format.startswith("gray1"):
        return av.VideoFrame.from_ndarray(pixels, format="rgb24")
    return av.VideoFrame.from_ndarray(pixels.reshape(pixels.shape[:2]), format=pixel_format)
