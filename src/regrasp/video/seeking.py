"""Decoding single frames from anywhere in many videos, with no container to open or seek in."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from regrasp.files.cache import keep
from regrasp.model.files import File
from regrasp.model.stream import VideoClip
from regrasp.video.colour import Scalers
from regrasp.video.container import VideoIndex, open_video, read_index, read_payloads
from regrasp.video.decode import VideoPicture, matching, stretches, video_pictures
from regrasp.video.edits import edit_frame

_INDICES_IN_MEMORY, _DECODERS = 4096, 16
_ARRAYS = ("pts", "is_key", "sizes", "packet_of_frame", "positions")


@dataclass(frozen=True)
class _Settings:
    decoder: str
    extradata: bytes
    colorspace: int
    color_range: int


class FrameFinder:
    """For one thread. A file is indexed on first use, and the index is left in `scratch` for the others."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._index = lru_cache(_INDICES_IN_MEMORY)(self._load_index)
        self._decoder = lru_cache(_DECODERS)(_new_decoder)
        self._scalers = Scalers()

    def pictures(self, clip: VideoClip, frames: Sequence[int]) -> list[VideoPicture]:
        """`frames` may repeat but not go back. Raises `UndecodableFrameError`."""
        index, settings = self._index(clip.file)
        found: list[VideoPicture] = []
        with suppress(av.FFmpegError, OSError):
            for stretch in stretches(frames) if len(index.positions) else ():
                packets = index.packets_of(clip)[stretch]
                first, last = index.key_before(int(packets[0])), int(packets.max())
                decoded = _decode(self._decoder(settings), _packets(clip.file, index, first, last))
                for frame in matching(decoded, index.pts[packets].tolist()):
                    found.append(VideoPicture(edit_frame(frame, clip.edits), self._scalers))
        # The ordinary way reads every format, and names any damage.
        return found if len(found) == len(frames) else list(video_pictures(clip, frames))

    def _load_index(self, file: File) -> tuple[VideoIndex, _Settings]:
        path = self._scratch / hashlib.sha256(f"{file.location}\0{file.size}".encode(errors="replace")).hexdigest()
        with suppress(OSError), np.load(path) as saved:
            settings = _Settings(str(saved["decoder"]), saved["extradata"].tobytes(), *saved["colour"].tolist())
            return VideoIndex(Fraction(str(saved["time_base"])), *(saved[name] for name in _ARRAYS)), settings
        index, settings, content = read_index(file), _read_settings(file), io.BytesIO()
        entries: dict[str, Any] = {
            "decoder": settings.decoder,
            "extradata": np.frombuffer(settings.extradata, np.uint8),
            "colour": [settings.colorspace, settings.color_range],
            "time_base": str(index.time_base),
        }
        np.savez(content, **entries, **{name: getattr(index, name) for name in _ARRAYS})
        keep(path, content.getvalue())
        return index, settings


def _read_settings(file: File) -> _Settings:
    with open_video(file) as (_, stream):
        context = stream.codec_context
        return _Settings(context.name, context.extradata or b"", context.colorspace, context.color_range)


def _new_decoder(settings: _Settings) -> VideoCodecContext:
    decoder = cast(VideoCodecContext, av.CodecContext.create(settings.decoder, "r"))
    decoder.extradata, decoder.thread_count = settings.extradata or None, 1
    decoder.colorspace, decoder.color_range = settings.colorspace, settings.color_range
    decoder.options = {"err_detect": "explode"}
    decoder.open()
    return decoder


def _packets(file: File, index: VideoIndex, first: int, last: int) -> Iterator[av.Packet]:
    for number, content in enumerate(read_payloads(file, index, range(first, last + 1)), first):
        packet = av.Packet(len(content))  # This has the padding that decoders read into.
        packet.update(content)
        packet.pts = int(index.pts[number])
        yield packet


def _decode(decoder: VideoCodecContext, packets: Iterator[av.Packet]) -> Iterator[av.VideoFrame]:
    decoder.flush_buffers()
    for packet in packets:
        yield from decoder.decode(packet)
    yield from decoder.decode(None)
