"""Decoding a camera's frames, whether they are video or image files."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.engine.attempts import threads_to_spare
from regrasp.files.damage import damaged
from regrasp.model.errors import DamagedFileError
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.colour import Scalers
from regrasp.video.container import MAX_PIXELS, open_video, read_header, read_index, read_packets
from regrasp.video.edits import edit_frame

THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT = 64, 48
PREVIEW_WIDTH, PREVIEW_HEIGHT = 320, 240
_WORTH_SEEKING_FRAMES = 30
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
    _scalers: Scalers

    def rgb(self) -> NDArray[np.uint8]:
        return np.asarray(self._scalers.convert(self.frame, "rgb24").to_ndarray(), np.uint8)

    def write_planes(self, out: NDArray[np.uint8]) -> None:
        """`rgb`, with the channels first."""
        if self.frame.format.name != "yuv420p" or self.frame.height % 2 or self.frame.width % 16:
            out[:] = self.rgb().transpose(2, 0, 1)
            return
        # The same values, five times sooner than interleaving them and taking them apart again.
        planar = self._scalers.convert(self.frame, "gbrp")
        for channel, plane in zip((1, 2, 0), planar.planes, strict=True):
            out[channel] = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]

    def pixels(self) -> NDArray[Any]:
        if not self.frame.format.name.startswith(("gray10", "gray12", "gray16")):
            return self.rgb()
        return self._first_plane(self.frame, np.uint16)[:, :, None]

    def thumbnail(self) -> NDArray[np.uint8]:
        return self._first_plane(self._scaled(THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT, "gray"), np.uint8)

    def colour_thumbnail(self) -> NDArray[np.uint8]:
        return np.array(self._scaled(THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT, "rgb24").to_ndarray(), np.uint8)

    def preview(self) -> NDArray[np.uint8]:
        size = min(self.frame.width, PREVIEW_WIDTH), min(self.frame.height, PREVIEW_HEIGHT)
        return self._first_plane(self._scaled(*size, "gray"), np.uint8)

    def _scaled(self, width: int, height: int, layout: str) -> av.VideoFrame:
        return self._scalers.convert(self.frame, layout, (width, height))

    @staticmethod
    def _first_plane(frame: av.VideoFrame, dtype: type[np.generic]) -> NDArray[Any]:
        plane = frame.planes[0]
        return np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1)[:, : plane.width].copy()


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
        return image.height, image.width, 1 if image.mode.startswith(("I", "F", "L")) else 3
    return None


def video_pictures(clip: VideoClip, wanted: Sequence[int]) -> Iterator[VideoPicture]:
    index = read_index(clip.file)
    scalers = Scalers()
    for stretch in stretches(wanted):
        packets = index.packets_of(clip)[stretch]
        done = 0
        # Threads report damage a few frames early, so one thread goes on from there and finds the exact frame.
        for threads in sorted({threads_to_spare(), 1}, reverse=True):
            if not len(rest := packets[done:]):
                break
            with suppress(av.FFmpegError):
                decoded = _decode(clip, index.key_before(int(rest[0])), int(rest.max()), threads)
                for frame in matching(decoded, index.pts[rest].tolist()):
                    yield VideoPicture(edit_frame(frame, clip.edits), scalers)
                    done += 1
        if done < len(stretch):
            error = damaged(clip.file, f"frame {stretch[done]} of this episode cannot be decoded")
            raise UndecodableFrameError(str(error), int(stretch[done]))


def stretches(wanted: Sequence[int]) -> list[NDArray[np.intp]]:
    """Runs of frames that are quicker to decode through than to seek between."""
    frames = np.asarray(wanted, np.intp)
    return np.split(frames, np.flatnonzero(np.diff(frames) > _WORTH_SEEKING_FRAMES) + 1) if len(frames) else []


def matching(frames: Iterator[av.VideoFrame], wanted_pts: list[int]) -> Iterator[av.VideoFrame]:
    """The frame for each time, ending early at one that is missing or damaged."""
    done = 0
    for frame in frames:
        if frame.pts is not None and frame.pts < wanted_pts[done]:
            continue
        if frame.is_corrupt or frame.pts not in (None, wanted_pts[done]):
            return
        pts = wanted_pts[done]
        while wanted_pts[done] == pts:
            yield frame
            done += 1
            if done == len(wanted_pts):
                return


def _decode(clip: VideoClip, first: int, last: int, threads: int) -> Iterator[av.VideoFrame]:
    with open_video(clip.file) as (container, stream):
        decoder = stream.codec_context
        # Only AV1 is slow enough to gain from threads, and H.264's can miss damage.
        decoder.thread_count = threads if decoder.name == "libdav1d" else 1
        decoder.options = {"err_detect": "explode"}  # Or H.264 paints over damage and says nothing.
        for _, packet in read_packets(container, stream, read_index(clip.file), first, last):
            yield from decoder.decode(packet)
        yield from decoder.decode(None)


def open_image(encoded: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(encoded), formats=_IMAGE_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError("too many pixels")
    return image
