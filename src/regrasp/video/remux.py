"""Cutting and joining video by copying packets."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.video.stream import VideoStream

from regrasp.files.damage import damaged
from regrasp.files.local import LocalFile
from regrasp.model.encoding import AS_RECORDED, Encoding
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.container import open_video, read_header, read_index, read_packets
from regrasp.video.decode import video_pictures
from regrasp.video.encode import encode_video, exact_rate

_TICKS_PER_SECOND_AT_LEAST = 10_000


@dataclass(frozen=True)
class Cut:
    """Frames that can be copied into a new file as they are."""

    clip: VideoClip
    reencoded: bool


def cut_frames(
    clip: VideoClip,
    frames: Sequence[int],
    rate_hz: float,
    scratch: Path,
    *,
    keep_turn: bool = False,
    encoding: Encoding = AS_RECORDED,
) -> Cut:
    """Select `frames`: by reference where the cut allows, else encoded anew into the file `scratch`.

    A copy keeps the tag that turns its frames, which some decoders honour and others ignore, so it needs `keep_turn`.
    """
    header = read_header(clip.file)
    run = VideoClip(clip.file, clip.start + frames[0], len(frames))
    is_whole_run = not clip.edits and (keep_turn or not header.turn) and bool(np.all(np.diff(frames) == 1))
    codec = encoding.codec_for(header.codec)
    if codec == header.codec and encoding.crf is None and is_whole_run and stands_alone(run):
        return Cut(run, reencoded=False)
    encode_video(
        scratch,
        (picture.frame for picture in video_pictures(clip, frames)),
        rate_hz,
        codec=codec,
        options=encoding.options,
        pixel_format=header.pixel_format,
    )
    return Cut(VideoClip(LocalFile.at(scratch), 0, len(frames)), reencoded=True)


def codec_of(camera: Camera | None) -> str | None:
    """`None` unless it is video."""
    return read_header(camera.frames.file).codec if camera and isinstance(camera.frames, VideoClip) else None


def packet_bytes(clip: VideoClip) -> int:
    index = read_index(clip.file)
    return int(index.sizes[index.packets_of(clip)].sum())


def stands_alone(clip: VideoClip) -> bool:
    """Whether the clip starts on a key frame and no other frame's packet lies among its own."""
    index = read_index(clip.file)
    packets = index.packets_of(clip)
    return bool(index.is_key[packets[0]] and packets.min() == packets[0] and np.ptp(packets) == clip.count - 1)


class VideoJoiner:
    """Appends clips to one MP4. Frame `n` is shown at exactly `n / rate`, so nothing drifts."""

    def __init__(self, path: Path, rate_hz: float) -> None:
        rate = exact_rate(rate_hz)
        self.frames = 0
        self.size = 0
        self._ticks = rate.denominator * -(-_TICKS_PER_SECOND_AT_LEAST // rate.numerator)
        self._time_base = Fraction(1, int(rate * self._ticks))
        timescale = str(self._time_base.denominator)
        options = {"movflags": "faststart", "video_track_timescale": timescale, "movie_timescale": timescale}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(str(path), "w", format="mp4", container_options=options)
        self._stream: VideoStream | None = None
        self._settings: object = None
        self._delay = 0

    def append(self, clip: VideoClip) -> bool:
        """Copy the clip of a `Cut`; or return `False`, having written nothing, if it needs another decoder set-up."""
        index = read_index(clip.file)
        packets = index.packets_of(clip)
        first = int(packets[0])
        shown_at = np.argsort(packets)
        delay = int((np.arange(clip.count) - shown_at).max())  # How far decoding must run ahead of showing.
        with open_video(clip.file) as (container, source):
            context = source.codec_context
            settings = context.name, context.width, context.height, context.pix_fmt, context.extradata
            if self._stream is None:
                self._stream = self._container.add_stream_from_template(source, opaque=True)
                self._stream.time_base = self._time_base
                self._settings, self._delay = settings, delay
            elif settings != self._settings or delay > self._delay:
                return False
            copied = 0
            for _, packet in read_packets(container, source, index, first, first + clip.count - 1):
                packet.stream, packet.time_base, packet.duration = self._stream, self._time_base, self._ticks
                packet.pts = (self.frames + int(shown_at[copied])) * self._ticks
                packet.dts = (self.frames + copied - self._delay) * self._ticks
                self.size += packet.size
                self._container.mux(packet)
                copied += 1
        if copied != clip.count:
            raise damaged(clip.file, "it changed while it was being copied", "Run the command again.")
        self.frames += copied
        return True

    def close(self) -> None:
        self._container.close()
