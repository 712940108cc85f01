"""Cutting and joining video by copying packets."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Self

import av
import numpy as np
from numpy.typing import NDArray

from regrasp.files.damage import damaged
from regrasp.files.local import LocalFile
from regrasp.model.encoding import AS_RECORDED, Encoding
from regrasp.model.files import File
from regrasp.model.stream import Camera, VideoClip
from regrasp.video.container import (
    VideoHeader,
    VideoIndex,
    as_packet,
    open_video,
    portable_index,
    read_header,
    read_index,
    read_payloads,
    remember_index,
)
from regrasp.video.decode import video_pictures
from regrasp.video.encode import encode_video, exact_rate
from regrasp.video.splicing import splice

_TICKS_PER_SECOND_AT_LEAST = 10_000


@dataclass(frozen=True, eq=False)
class Cut:
    """Frames that can be copied into a new file as they are.

    Attributes:
        size: Of its packets, in bytes.
        delay: By how many frames decoding must run ahead of showing.
        index: Its file's, if that is small enough to take along to another process.
    """

    clip: VideoClip
    reencoded: bool
    header: VideoHeader
    size: int
    delay: int
    index: VideoIndex | None

    @classmethod
    def of(cls, clip: VideoClip, *, reencoded: bool) -> Self:
        index = read_index(clip.file)
        packets = index.packets_of(clip)
        size, delay = int(index.sizes[packets].sum()), int((np.arange(clip.count) - np.argsort(packets)).max())
        return cls(clip, reencoded, index.header, size, delay, portable_index(clip))

    @classmethod
    def of_encoded(cls, path: Path, count: int, *, is_sound: bool = True) -> Self:
        return cls.of(VideoClip(LocalFile.at(path), 0, count, is_sound=is_sound), reencoded=True)


def cut_frames(
    clip: VideoClip,
    frames: Sequence[int],
    rate_hz: float,
    scratch: Path,
    *,
    keep_turn: bool = False,
    encoding: Encoding = AS_RECORDED,
) -> Cut:
    """Select `frames`: by reference where the cut allows, else written to the file `scratch`.

    A copy keeps the tag that turns its frames, which some decoders honour and others ignore, so it needs `keep_turn`.
    """
    header = read_index(clip.file).header
    run, codec = replace(clip, start=clip.start + frames[0], count=len(frames)), encoding.codec_for(header.codec)
    may_copy = not clip.edits and (keep_turn or not header.turn) and codec == header.codec and encoding.crf is None
    if may_copy and np.all(np.diff(frames) == 1) and stands_alone(run):
        return Cut.of(run, reencoded=False)
    scratch.parent.mkdir(parents=True, exist_ok=True)
    if may_copy and (spliced := splice(clip, frames, rate_hz)):
        _mux(scratch, rate_hz, clip.file, 0, ((*packet, number) for number, packet in enumerate(spliced)))
        return Cut.of_encoded(scratch, len(frames), is_sound=clip.is_sound)
    encode_video(
        scratch,
        (picture.frame for picture in video_pictures(clip, frames)),
        rate_hz,
        codec=codec,
        options=encoding.options,
        pixel_format=header.pixel_format,
    )
    return Cut.of_encoded(scratch, len(frames))


def codec_of(camera: Camera | None) -> str | None:
    """`None` unless it is video."""
    return read_header(camera.frames.file).codec if camera and isinstance(camera.frames, VideoClip) else None


def stands_alone(clip: VideoClip) -> bool:
    """Whether the clip starts on a key frame and no other frame's packet lies among its own."""
    index = read_index(clip.file)
    packets = index.packets_of(clip)
    return bool(index.is_key[packets[0]] and packets.min() == packets[0] and np.ptp(packets) == clip.count - 1)


def join_cuts(path: Path, rate_hz: float, cuts: Iterable[Cut]) -> None:
    """Write one MP4 of cuts that the decoder of the first can decode, with no longer a delay."""
    rest = iter(cuts)
    first = next(rest)
    _mux(path, rate_hz, first.clip.file, first.delay, _packets_of(chain([first], rest)))


def copied_frames(clip: VideoClip, frames: NDArray[np.intp], copy: VideoClip) -> NDArray[np.bool_]:
    """For each frame of `copy`, whether it has the very packets of that one of `frames`, from a key frame on."""
    is_copied = np.zeros(copy.count, bool)
    old, new = read_index(clip.file), read_index(copy.file)
    sources, packets = old.packets_of(clip)[frames], new.packets_of(copy)
    is_alike = old.sizes[sources] == new.sizes[packets]
    if clip.edits or not is_alike.any():
        return is_copied
    theirs, ours = _digests(clip.file, sources[is_alike]), _digests(copy.file, packets[is_alike])
    following = None
    for frame in np.argsort(packets).tolist():
        source, packet = int(sources[frame]), int(packets[frame])
        is_decodable = source == following or (old.is_key[source] and new.is_key[packet])
        is_copied[frame] = is_decodable and is_alike[frame] and theirs[source] == ours[packet]
        following = source + 1 if is_copied[frame] else None
    return is_copied


def _digests(file: File, packets: NDArray[np.intp]) -> dict[int, bytes]:
    numbers = np.unique(packets)
    payloads = zip(numbers.tolist(), read_payloads(file, numbers), strict=False)
    return {number: hashlib.sha256(payload).digest() for number, payload in payloads}


def _packets_of(cuts: Iterable[Cut]) -> Iterator[tuple[bytes, bool, int]]:
    before = 0
    for cut in cuts:
        if cut.index:
            remember_index(cut.clip.file, cut.index)
        index = read_index(cut.clip.file)
        shown_at = np.argsort(packets := index.packets_of(cut.clip))
        numbers, size = packets[shown_at], 0
        described = zip(index.is_key[numbers].tolist(), (shown_at + before).tolist(), strict=True)
        for payload, (is_key, frame) in zip(read_payloads(cut.clip.file, numbers), described, strict=False):
            size += len(payload)
            yield payload, is_key, frame
        if size != cut.size:
            raise damaged(cut.clip.file, "it changed while it was being copied", "Run the command again.")
        before += cut.clip.count


def _mux(path: Path, rate_hz: float, like: File, delay: int, packets: Iterable[tuple[bytes, bool, int]]) -> None:
    """Each packet comes with whether it is a key frame, and its frame's number `n`, which is shown at `n / rate`."""
    rate = exact_rate(rate_hz)
    ticks = rate.denominator * -(-_TICKS_PER_SECOND_AT_LEAST // rate.numerator)
    time_base = Fraction(1, timescale := int(rate * ticks))
    options = {"movflags": "faststart", "video_track_timescale": str(timescale), "movie_timescale": str(timescale)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format="mp4", container_options=options) as container:
        with open_video(like) as (_, template):
            stream = container.add_stream_from_template(template, opaque=True)
        stream.time_base = time_base
        for number, (payload, is_key, frame) in enumerate(packets):
            packet = as_packet(payload)
            packet.stream, packet.time_base, packet.duration, packet.is_keyframe = stream, time_base, ticks, is_key
            packet.pts, packet.dts = frame * ticks, (number - delay) * ticks
            container.mux_one(packet)
