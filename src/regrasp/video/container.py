"""Opening video files, and finding their frames by number."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from numpy.typing import NDArray

from regrasp.engine.caches import on_job_end
from regrasp.files.damage import FETCH_REMEDY, damaged
from regrasp.model.files import File
from regrasp.model.stream import PictureEdit, VideoClip
from regrasp.video.rotation import decoded_turn, mp4_turn

MAX_PIXELS = 8192 * 8192
_STORED_AS_DECODED = ("h264", "hevc", "av1")
# A playlist named .mp4 would otherwise make FFmpeg open the files and URLs that it lists.
_PLAIN_CONTAINERS = {"format_whitelist": "mov,mp4,matroska,webm,avi"}
# Once glibc has freed a large block, it keeps that much in hand. Otherwise it gives FFmpeg's buffers back to the system
# after each file, and fetching them again makes opening the next four times slower.
bytes(8 << 20)


@dataclass(frozen=True)
class DecoderSettings:
    """All that a decoder needs besides the packets."""

    name: str
    extradata: bytes
    colorspace: int
    color_range: int


@dataclass(frozen=True)
class VideoHeader:
    """`frames` is as declared, and 0 where the container does not say.

    `width` and `height` are as stored. `turn` makes the frames as they are to be shown, which is `shape`.
    `reorders` says that frames may be stored in another order than they are shown in.
    """

    codec: str
    width: int
    height: int
    pixel_format: str
    rate_hz: float
    frames: int
    has_audio: bool
    turn: frozenset[PictureEdit]
    reorders: bool
    decoder: DecoderSettings

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width = (self.width, self.height) if PictureEdit.TRANSPOSE in self.turn else (self.height, self.width)
        return height, width, 1 if self.pixel_format.startswith("gray1") else 3


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """Every packet of a file, in stored order; `packet_of_frame` maps shown order to it.

    `positions` is empty unless the packets' bytes can be read without the container.
    """

    header: VideoHeader
    time_base: Fraction
    pts: NDArray[np.int64]
    is_key: NDArray[np.bool_]
    sizes: NDArray[np.int64]
    packet_of_frame: NDArray[np.intp]
    positions: NDArray[np.int64]

    @property
    def frames(self) -> int:
        return len(self.packet_of_frame)

    @property
    def frame_times_s(self) -> NDArray[np.float64]:
        return np.asarray(self.pts[self.packet_of_frame] * float(self.time_base), np.float64)

    def packets_of(self, clip: VideoClip) -> NDArray[np.intp]:
        packets = self.packet_of_frame[clip.start : clip.start + clip.count]
        if len(packets) < clip.count:
            raise damaged(clip.file, f"the file ends after {self.frames} frames, before this episode does")
        return packets

    def keys_before(self, packets: NDArray[np.intp]) -> NDArray[np.intp]:
        """The key frames from which `packets` can be decoded."""
        places = self._keys.searchsorted(packets, "right") - 1
        while (is_late := (places > 0) & (self.pts[self._keys[places]] > self.pts[packets])).any():
            places -= is_late
        return self._keys[places]

    @cached_property
    def _keys(self) -> NDArray[np.intp]:
        return np.append(0, np.flatnonzero(self.is_key))


@dataclass
class _Known:
    header: VideoHeader | None = None
    index: VideoIndex | None = None


@lru_cache(maxsize=32)
def _known(file: File) -> _Known:
    """What has been read of a file so far."""
    return _Known()


@contextmanager
def open_video(file: File) -> Iterator[tuple[InputContainer, VideoStream]]:
    with _open(file) as (_, container, stream):
        yield container, stream


@contextmanager
def _open(file: File) -> Iterator[tuple[BinaryIO, InputContainer, VideoStream]]:
    try:
        source = file.open()
    except OSError as error:
        raise damaged(file, error.strerror or str(error)) from error
    with source:
        try:
            container = av.open(source, "r", container_options=_PLAIN_CONTAINERS, metadata_errors="ignore")
        except (av.FFmpegError, OSError) as error:
            cause = "not a video, or cut off before its index was written, as when a recording dies"
            raise damaged(file, cause, f"{FETCH_REMEDY[:-1]}, if a whole copy exists.") from error
        with container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise damaged(file, "holds no video that can be decoded")
            stream = container.streams.video[0]
            if stream.width * stream.height > MAX_PIXELS:
                raise damaged(file, "its frames exceed the limit of 8192 x 8192 pixels", "Scale it down.")
            yield source, container, stream


def read_header(file: File) -> VideoHeader:
    if (known := _known(file)).header is None:
        with _open(file) as opened:
            known.header = _header(file, *opened)
    return known.header


def read_index(file: File) -> VideoIndex:
    """Read through the file once, decoding nothing. A file that is cut off gives the frames before the cut."""
    if index := _known(file).index:
        return index
    with _open(file) as (source, container, stream):
        rows = [(_pts(p), p.is_keyframe, p.is_discard, p.size, p.pos or 0) for p in _demux(container, stream)]
        time_base, is_mp4 = stream.time_base or Fraction(1), "mp4" in container.format.name
        header = _header(file, source, container, stream) if is_mp4 else read_header(file)
    pts, is_key, is_hidden, sizes, positions = np.array(rows, dtype=np.int64).reshape(-1, 5).T
    shown = np.flatnonzero(is_hidden == 0)  # An edit list hides the run-up to a cut between key frames.
    order, is_plain = shown[np.argsort(pts[shown], kind="stable")], is_mp4 and header.codec in _STORED_AS_DECODED
    index = VideoIndex(header, time_base, pts, is_key != 0, sizes, order, positions if is_plain else positions[:0])
    remember_index(file, index)
    return index


def portable_index(clip: VideoClip) -> VideoIndex | None:
    """Its file's index, if that has been read and is mostly the clip's own. `remember_index` takes it elsewhere."""
    index = _known(clip.file).index
    return index if index and index.frames <= 2 * clip.count else None


def remember_index(file: File, index: VideoIndex) -> None:
    known = _known(file)
    known.header, known.index = index.header, index


def _header(file: File, source: BinaryIO, container: InputContainer, stream: VideoStream) -> VideoHeader:
    context = stream.codec_context
    return VideoHeader(
        codec=context.codec.canonical_name,
        width=stream.width,
        height=stream.height,
        pixel_format=context.pix_fmt or "yuv420p",
        rate_hz=float(stream.average_rate or stream.guessed_rate or 0),
        frames=stream.frames,
        has_audio=bool(container.streams.audio),
        reorders=bool(context.has_b_frames),
        decoder=DecoderSettings(context.name, context.extradata or b"", context.colorspace, context.color_range),
        turn=mp4_turn(source, file.size) if "mp4" in container.format.name else decoded_turn(container),
    )


def read_payloads(file: File, numbers: NDArray[np.intp]) -> Iterator[bytes]:
    """The bytes of packets, whose `numbers` rise."""
    if not len(numbers):
        return
    if not len((index := read_index(file)).positions):
        wanted, first = set(numbers.tolist()), int(index.keys_before(numbers).min())
        with open_video(file) as (container, stream):
            found = read_packets(container, stream, index, first, int(numbers[-1]))
            yield from (bytes(packet) for number, packet in found if number in wanted)
        return
    try:
        with file.open() as source:
            yield from payloads_in(source, index, numbers)
    except OSError as error:
        raise damaged(file, error.strerror or str(error)) from error


def payloads_in(source: BinaryIO, index: VideoIndex, numbers: NDArray[np.intp] | slice) -> Iterator[bytes]:
    """The same, straight from an open file whose index has their positions."""
    for position, size in zip(index.positions[numbers].tolist(), index.sizes[numbers].tolist(), strict=True):
        source.seek(position)
        yield source.read(size)


def as_packet(payload: bytes) -> av.Packet:
    packet = av.Packet(len(payload))  # This has the padding that decoders read into.
    packet.update(payload)
    return packet


def read_packets(
    container: InputContainer, stream: VideoStream, index: VideoIndex, first: int, last: int
) -> Iterator[tuple[int, av.Packet]]:
    """Yield packets `first` to `last` with their numbers. `first` is a key frame."""
    wanted = int(index.pts[first])
    for target in (wanted, int(index.pts.min())):  # A seek can overshoot in odd files; then start at the top.
        if first or target != wanted:
            container.seek(target, stream=stream)
        number = -1
        for packet in _demux(container, stream):
            if number < 0 and _pts(packet) != wanted:
                continue
            number = first if number < 0 else number + 1
            yield number, packet
            if number == last:
                break
        if number >= 0:
            return


def _demux(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    try:
        yield from (packet for packet in container.demux(stream) if packet.size)
    except av.FFmpegError:
        return


def _pts(packet: av.Packet) -> int:
    return (packet.dts or 0) if packet.pts is None else packet.pts


on_job_end(_known.cache_clear)
