"""Decoding a camera's frames, whether they are video or image files."""

import io
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, BinaryIO, Protocol, cast

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray
from PIL import Image

from regrasp.engine.attempts import threads_to_spare
from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.colour import convert, rgb_of, samples
from regrasp.video.container import (
    MAX_PIXELS,
    DecoderSettings,
    VideoIndex,
    as_packet,
    open_video,
    payloads_in,
    read_header,
    read_index,
    read_packets,
)
from regrasp.video.edits import edit_frame

THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT = 64, 48
PREVIEW_WIDTH, PREVIEW_HEIGHT = 320, 240
_WORTH_SEEKING_PACKETS = 30
_STRICT = {"err_detect": "explode"}  # Or H.264 paints over damage and says nothing.
_IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP")
IMAGE_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class UndecodableFrameError(DamagedFileError):
    def __init__(self, message: str, frame: int = 0) -> None:
        super().__init__(message)
        self.frame = frame


class Picture(Protocol):
    def rgb(self) -> NDArray[np.uint8]:
        """`(height, width, 3)`, for people to look at."""

    def pixels(self) -> NDArray[Any]:
        """`(height, width, channels)` as recorded: 8-bit colour, or one channel of depth."""

    def thumbnail(self) -> NDArray[np.uint8]:
        """Brightness, averaged over a fixed grid of cells, so that sensor noise mostly cancels."""

    def colour_thumbnail(self) -> NDArray[np.uint8]:
        """The same cells in RGB."""

    def preview(self) -> NDArray[np.uint8]:
        """Brightness, at no more than `PREVIEW_WIDTH` by `PREVIEW_HEIGHT`."""


@dataclass(frozen=True)
class VideoPicture:
    frame: av.VideoFrame

    def rgb(self) -> NDArray[np.uint8]:
        return np.ascontiguousarray(rgb_of(convert(self.frame, "rgb24")))

    def write_planes(self, out: NDArray[np.uint8]) -> None:
        """`rgb`, with the channels first."""
        if self.frame.format.name != "yuv420p" or self.frame.height % 2 or self.frame.width % 16:
            out[:] = self.rgb().transpose(2, 0, 1)
            return
        # The same values, five times sooner than interleaving them and taking them apart again.
        planar = convert(self.frame, "gbrp")
        for plane, channel in enumerate((1, 2, 0)):
            out[channel] = samples(planar, plane)

    def pixels(self) -> NDArray[Any]:
        if not self.frame.format.name.startswith(("gray10", "gray12", "gray16")):
            return self.rgb()
        return samples(self.frame)[:, :, None].copy()

    def thumbnail(self) -> NDArray[np.uint8]:
        return samples(convert(self.frame, "gray", (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT))).copy()

    def colour_thumbnail(self) -> NDArray[np.uint8]:
        return rgb_of(convert(self.frame, "rgb24", (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT))).copy()

    def preview(self) -> NDArray[np.uint8]:
        size = min(self.frame.width, PREVIEW_WIDTH), min(self.frame.height, PREVIEW_HEIGHT)
        return samples(convert(self.frame, "gray", size)).copy()


@dataclass(frozen=True)
class _ImagePicture:
    image: Image.Image

    @property
    def _is_deep(self) -> bool:
        return self.image.mode.startswith(("I", "F"))

    def rgb(self) -> NDArray[np.uint8]:
        return np.asarray(self._eight_bit().convert("RGB"))

    def pixels(self) -> NDArray[Any]:
        return np.atleast_3d(np.asarray(self.image)) if self._is_deep or self.image.mode == "L" else self.rgb()

    def thumbnail(self) -> NDArray[np.uint8]:
        grey = self._eight_bit().convert("L")
        return np.asarray(grey.resize((THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), Image.Resampling.BOX))

    def colour_thumbnail(self) -> NDArray[np.uint8]:
        colour = self._eight_bit().convert("RGB")
        return np.asarray(colour.resize((THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), Image.Resampling.BOX))

    def preview(self) -> NDArray[np.uint8]:
        size = min(self.image.width, PREVIEW_WIDTH), min(self.image.height, PREVIEW_HEIGHT)
        return np.asarray(self._eight_bit().convert("L").resize(size, Image.Resampling.BOX))

    def _eight_bit(self) -> Image.Image:
        if not self._is_deep:
            return self.image
        depth = np.nan_to_num(np.asarray(self.image, dtype=np.float64), posinf=0, neginf=0).clip(0)
        return Image.fromarray((depth * 255 / (depth.max() or 1)).astype(np.uint8))


def pictures(camera: Camera, frames: Sequence[int] | None = None) -> Iterator[Picture]:
    """Decode `frames`, or all. They may repeat but not go back. Raises `UndecodableFrameError`."""
    wanted = range(len(camera)) if frames is None else frames
    if isinstance(camera.frames, VideoClip):
        yield from video_pictures(camera.frames, wanted)
        return
    for number in wanted:
        try:
            image = open_image(camera.frames[number])
            image.load()
        except IMAGE_ERRORS as error:
            message = f"{camera.spec.name}: frame {number} is empty, cut off or no image. Leave this episode out."
            raise UndecodableFrameError(message, number) from error
        yield _ImagePicture(image)


def picture_shape(frames: VideoClip | Sequence[bytes]) -> tuple[int, int, int] | None:
    """Height, width and channels, from a header alone; `None` if no image has one."""
    if isinstance(frames, VideoClip):
        return read_header(frames.file).shape
    for encoded in frames:
        try:
            image = open_image(encoded)
        except IMAGE_ERRORS:
            continue
        return image.height, image.width, 1 if image.mode.startswith(("I", "F")) or image.mode == "L" else 3
    return None


def video_pictures(clip: VideoClip, wanted: Sequence[int]) -> Iterator[VideoPicture]:
    if not len(wanted):
        return
    index, done = read_index(clip.file), 0
    packets = index.packets_of(clip)[np.asarray(wanted)]
    # The quick way may use threads, which report damage a few frames early. The container's finds the exact frame.
    for decode in (_decode_quickly, _decode_in_container)[not len(index.positions) :]:
        with suppress(av.FFmpegError):
            for frame in decode(clip.file, index, packets[done:]):
                yield VideoPicture(edit_frame(frame, clip.edits))
                done += 1
        if done == len(packets):
            return
    error = damaged(clip.file, f"frame {wanted[done]} of this episode cannot be decoded")
    raise UndecodableFrameError(str(error), int(wanted[done]))


def new_decoder(settings: DecoderSettings, threads: int = 1) -> VideoCodecContext:
    decoder = cast(VideoCodecContext, av.CodecContext.create(settings.name, "r"))
    decoder.extradata, decoder.options = settings.extradata or None, dict(_STRICT)
    decoder.colorspace, decoder.color_range = settings.colorspace, settings.color_range
    # Only AV1 is slow enough to gain from threads, and H.264's can miss damage.
    decoder.thread_count = threads if settings.name == "libdav1d" else 1
    decoder.open()
    return decoder


def decode_directly(
    decoder: VideoCodecContext, source: BinaryIO, index: VideoIndex, packets: NDArray[np.intp]
) -> Iterator[av.VideoFrame]:
    """The frame of each packet, with no container to open or seek in. It ends early at damage."""

    def decode(numbers: range) -> Iterator[av.VideoFrame]:
        decoder.flush_buffers()
        run = slice(numbers.start, numbers.stop)
        for pts, content in zip(index.pts[run].tolist(), payloads_in(source, index, run), strict=True):
            packet = as_packet(content)
            packet.pts = pts
            yield from decoder.decode(packet)
        yield from decoder.decode(None)

    return _frames_of(packets, index, decode, 0)


def _decode_quickly(file: File, index: VideoIndex, packets: NDArray[np.intp]) -> Iterator[av.VideoFrame]:
    idle = _idle_decoders(threading.get_ident(), *(use := (index.header.decoder, threads_to_spare())))
    decoder = idle.pop() if idle else new_decoder(*use)
    with suppress(OSError), file.open() as source:
        yield from decode_directly(decoder, source, index, packets)
    idle.append(decoder)


@job_cache(4)
def _idle_decoders(_thread: int, _settings: DecoderSettings, _threads: int) -> list[VideoCodecContext]:
    """Setting one up takes as long as decoding a dozen small frames."""
    return []


def _decode_in_container(file: File, index: VideoIndex, packets: NDArray[np.intp]) -> Iterator[av.VideoFrame]:
    def decode(numbers: range) -> Iterator[av.VideoFrame]:
        with open_video(file) as (container, stream):
            decoder = stream.codec_context
            decoder.thread_count, decoder.options = 1, dict(_STRICT)
            for _, packet in read_packets(container, stream, index, numbers[0], numbers[-1]):
                yield from decoder.decode(packet)
            yield from decoder.decode(None)

    return _frames_of(packets, index, decode, _WORTH_SEEKING_PACKETS)


def _frames_of(
    packets: NDArray[np.intp], index: VideoIndex, decode: Callable[[range], Iterator[av.VideoFrame]], most_idle: int
) -> Iterator[av.VideoFrame]:
    """Decode from key frames, and skip ahead where more than `most_idle` packets are not needed."""
    keys, reached = index.keys_before(packets), np.maximum.accumulate(packets)
    starts = (np.flatnonzero(keys[1:] - reached[:-1] > most_idle + 1) + 1).tolist()
    for start, stop in pairwise([0, *starts, len(packets)]):
        wanted_pts = deque(index.pts[packets[start:stop]].tolist())
        for frame in decode(range(keys[start], reached[stop - 1] + 1)):
            pts = wanted_pts[0]
            if frame.pts is not None and frame.pts < pts:
                continue
            if frame.is_corrupt or frame.pts not in (None, pts):
                return
            while wanted_pts and wanted_pts[0] == pts:
                wanted_pts.popleft()
                yield frame
            if not wanted_pts:
                break
        else:
            return


def open_image(encoded: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(encoded), formats=_IMAGE_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError("too many pixels")
    return image
