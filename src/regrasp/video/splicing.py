"""Repeating or dropping a few frames of H.264, by encoding only those that can no longer be copied."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice

import numpy as np
from numpy.typing import NDArray

from regrasp.model.stream import VideoClip
from regrasp.video import h264
from regrasp.video.container import read_index, read_payloads
from regrasp.video.decode import video_pictures
from regrasp.video.encode import encode_h264

_MOST_ENCODED_SHARE = 1 / 3  # Each run of new frames starts an encoder of its own.


def splice(clip: VideoClip, frames: Sequence[int], rate_hz: float) -> Iterator[tuple[bytes, bool]] | None:
    """A packet for each of `frames`, and whether it is a key frame; or `None` if it is better to encode them all."""
    index = read_index(clip.file)
    header, packets = index.header, index.packets_of(clip)
    is_plain = header.codec == "h264" and header.pixel_format == "yuv420p" and len(index.positions)
    if not is_plain or header.reorders or np.any(np.diff(packets) != 1):
        return None
    if (options := h264.options_beside(header.decoder.extradata)) is None:
        return None
    is_copied = _can_be_copied(clip, wanted := packets[np.asarray(frames)])
    if 1 - is_copied.mean() > _MOST_ENCODED_SHARE:
        return None

    def spliced() -> Iterator[tuple[bytes, bool]]:
        old = zip(read_payloads(clip.file, wanted[is_copied]), index.is_key[wanted[is_copied]].tolist(), strict=False)
        decoded = (picture.frame for picture in video_pictures(clip, np.asarray(frames)[~is_copied].tolist()))
        for is_old, run in groupby(is_copied):
            if is_old:
                yield from islice(old, len(list(run)))
                continue
            for packet in encode_h264(islice(decoded, len(list(run))), rate_hz, header.pixel_format, options):
                yield h264.packet_beside(bytes(packet), header.decoder.extradata), packet.is_keyframe

    return spliced()


def _can_be_copied(clip: VideoClip, packets: NDArray[np.intp]) -> NDArray[np.bool_]:
    """From a key frame up to the first frame that is repeated or dropped."""
    keys = np.unique(packets[read_index(clip.file).is_key[packets]])
    starts = {key for key, content in zip(keys, read_payloads(clip.file, keys), strict=False) if h264.is_idr(content)}
    is_copied = np.zeros(len(packets), bool)
    for number, packet in enumerate(packets):
        last = packets[number - 1] if number and is_copied[number - 1] else None
        if packet not in starts:
            is_copied[number] = last == packet - 1
        elif packet not in packets[number + 1 : number + 2]:  # Later frames need the last of its repeats.
            # Two key frames that were no neighbours may have one number, and pass for one picture.
            is_copied[number] = last == packet - 1 or last not in starts
    return is_copied
