"""Between video files and the bare packets that messages carry, one frame in each."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any, cast

import av
import numpy as np
from av.bitstream import BitStreamFilterContext
from av.video.codeccontext import VideoCodecContext
from numpy.typing import NDArray

from regrasp.model.stream import VideoClip
from regrasp.video.container import open_video, read_header, read_index, read_packets
from regrasp.video.encode import exact_rate

_START_CODE = re.compile(b"\0\0\1")
_AV1_DELIMITER = b"\x12\0"
_AV1_SEQUENCE_HEADER = 1
_DEMUXERS = {"h264": "h264", "hevc": "hevc", "av1": "ivf", "vp9": "ivf"}


def is_key_packet(packet: bytes, codec: str) -> bool:
    """Whether decoding can start here."""
    if codec == "vp9":
        return bool(packet) and not packet[0] & 0x0C
    if codec == "av1":
        body = packet.removeprefix(_AV1_DELIMITER)
        return bool(body) and body[0] >> 3 & 0xF == _AV1_SEQUENCE_HEADER
    units = _unit_types(packet, codec)
    return 5 in units or (7 in units and 1 in units) if codec == "h264" else any(16 <= unit <= 21 for unit in units)


def has_picture(packet: bytes, codec: str) -> bool:
    """Some encoders send their parameter sets as a message of their own."""
    if codec not in ("h264", "hevc"):
        return bool(packet)
    return any(1 <= unit <= 5 if codec == "h264" else unit < 32 for unit in _unit_types(packet, codec))


def mux_packets(packets: Iterable[bytes], codec: str, rate_hz: float, sink: IO[bytes]) -> None:
    """Write an MP4 with a frame for each packet that has a picture. Raises `ValueError`."""
    frames, period = _frames(packets, codec), 1 / exact_rate(rate_hz)
    if (first := next(frames, None)) is None:
        raise ValueError("no frames")
    try:
        with (
            av.open(io.BytesIO(_alone(first, codec)), "r", format=_DEMUXERS[codec]) as source,
            av.open(sink, "w", format="mp4") as container,
        ):
            template = source.streams.video[0]
            if not template.width or (codec in ("h264", "hevc") and template.codec_context.has_b_frames):
                raise ValueError("no parameter sets, or frames out of order")
            stream = container.add_stream_from_template(template, opaque=True)
            stream.time_base = period
            for number, content in enumerate(chain([first], frames)):
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.duration = stream, period, 1
                packet.pts = packet.dts = number
                packet.is_keyframe = is_key_packet(content, codec)
                container.mux(packet)
    except (av.FFmpegError, IndexError) as error:
        raise ValueError(str(error)) from error


def is_streamable(clip: VideoClip) -> bool:
    """Whether its packets can be sent one by one as they are: from a key frame, and in the order shown."""
    index = read_index(clip.file)
    packets = index.packets_of(clip)
    if clip.edits or index.header.codec not in ("h264", "hevc", "av1") or not index.is_key[packets[0]]:
        return False
    return not index.header.reorders and bool(np.all(np.diff(packets) == 1))


def bare_packets(clip: VideoClip) -> Iterator[bytes]:
    """The packets of a streamable clip, with the parameter sets on each key frame."""
    index, codec = read_index(clip.file), read_header(clip.file).codec
    first = int(index.packets_of(clip)[0])
    with open_video(clip.file) as (container, stream):
        annex_b = None if codec == "av1" else BitStreamFilterContext(f"{codec}_mp4toannexb", stream)
        sequence_header = (stream.codec_context.extradata or b"")[4:]
        for _, packet in read_packets(container, stream, index, first, first + clip.count - 1):
            if annex_b is not None:
                if packet.is_keyframe:  # Or the filter leaves them off a key frame that follows another.
                    annex_b.flush()
                yield b"".join(map(bytes, annex_b.filter(packet)))
            else:
                lacks_header = packet.is_keyframe and not is_key_packet(bytes(packet), codec)
                yield _AV1_DELIMITER + sequence_header * lacks_header + bytes(packet).removeprefix(_AV1_DELIMITER)


def to_rgb(pixels: NDArray[Any], pixel_format: str, height: int) -> NDArray[np.uint8]:
    """From YUV or a Bayer mosaic."""
    decoder = cast(VideoCodecContext, av.CodecContext.create("rawvideo", "r"))
    decoder.height, decoder.width, decoder.pix_fmt = height, pixels.shape[1], pixel_format
    try:
        return np.asarray(decoder.decode(av.Packet(pixels.tobytes()))[0].to_ndarray(format="rgb24"), np.uint8)
    except av.FFmpegError as error:
        raise ValueError(str(error)) from error


def _unit_types(packet: bytes, codec: str) -> list[int]:
    heads = (packet[match.end()] for match in _START_CODE.finditer(packet) if match.end() < len(packet))
    return [head & 0x1F if codec == "h264" else head >> 1 & 0x3F for head in heads]


def _frames(packets: Iterable[bytes], codec: str) -> Iterator[bytes]:
    waiting = b""
    for packet in packets:
        if has_picture(packet, codec):
            yield waiting + packet
            waiting = b""
        else:
            waiting += packet


def _alone(packet: bytes, codec: str) -> bytes:
    """One packet as a file, from which FFmpeg can work out the stream's settings."""
    if _DEMUXERS[codec] != "ivf":
        return packet
    numbers = b"".join(value.to_bytes(4, "little") for value in (0, 30, 1, 1, 0, len(packet), 0, 0))
    return b"DKIF\0\0\x20\0" + (b"AV01" if codec == "av1" else b"VP90") + numbers + packet
