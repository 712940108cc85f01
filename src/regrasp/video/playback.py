"""One camera of one episode as an MP4 that a browser can play: copied where possible, else converted."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from regrasp.model.errors import DamagedFileError
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.colour import for_reformatting
from regrasp.video.container import read_header
from regrasp.video.decode import UndecodableFrameError, VideoPicture, pictures
from regrasp.video.encode import encode_video
from regrasp.video.remux import Cut, join_cuts, stands_alone

MOST_SIDE = 1280
_QUICK = {"h264": {"g": "8", "crf": "22", "preset": "ultrafast"}, "av1": {"g": "8", "crf": "32"}}
_MOST_TRIES = 20


def write_playable(path: Path, camera: Camera, rate_hz: float, codecs: Collection[str], *, convert: bool) -> None:
    """Frame `n` is shown from `n / rate_hz`. A frame that cannot be decoded becomes grey stripes."""
    if not convert and isinstance(clip := camera.frames, VideoClip) and _can_be_copied(clip, codecs):
        with suppress(av.FFmpegError):
            join_cuts(path, rate_hz, [Cut.of(clip, reencoded=False)])
            return
    codec = "av1" if "av1" in codecs and "h264" not in codecs else "h264"
    encode_video(path, _frames(camera), rate_hz, codec=codec, options=_QUICK[codec])


def _can_be_copied(clip: VideoClip, codecs: Collection[str]) -> bool:
    header = read_header(clip.file)
    is_plain = header.pixel_format in ("yuv420p", "yuvj420p") and not (clip.edits or header.turn)
    return header.codec in codecs and is_plain and stands_alone(clip)


def _frames(camera: Camera) -> Iterator[av.VideoFrame]:
    scaler, size, done = VideoReformatter(), None, 0
    for number, frame in _decodable(camera):
        size = size or _even_size(frame.width, frame.height)
        yield from (_stripes(*size) for _ in range(done, number))
        yield scaler.reformat(for_reformatting(frame), *size, "yuv420p")
        done = number + 1
    if size is None:
        raise DamagedFileError(f"{camera.spec.name}: none of its frames can be decoded. Leave this episode out.")
    yield from (_stripes(*size) for _ in range(done, len(camera)))


def _decodable(camera: Camera) -> Iterator[tuple[int, av.VideoFrame]]:
    """After damage it tries again, further on each time that it gets nowhere."""
    first, leap = 0, 1
    for _ in range(_MOST_TRIES):
        try:
            for number, picture in enumerate(pictures(camera, range(first, len(camera))), first):
                leap = 1
                if isinstance(picture, VideoPicture):
                    yield number, picture.frame
                else:
                    yield number, av.VideoFrame.from_ndarray(picture.rgb(), format="rgb24")
            return
        except UndecodableFrameError as error:
            first, leap = error.frame + leap, leap * 2


def _even_size(width: int, height: int) -> tuple[int, int]:
    scale = min(MOST_SIDE / max(width, height), 1)
    return max(round(width * scale / 2) * 2, 16), max(round(height * scale / 2) * 2, 16)


def _stripes(width: int, height: int) -> av.VideoFrame:
    grey = (np.add.outer(np.arange(height), np.arange(width)) // 16 % 2 * 24 + 96).astype(np.uint8)
    return av.VideoFrame.from_ndarray(np.dstack([grey] * 3), format="rgb24").reformat(format="yuv420p")
