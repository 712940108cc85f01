"""The MCAP files that Regrasp writes, one episode in each: ROS 2 messages, and a record that says what they were."""

import base64
import heapq
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from regrasp._version import __version__
from regrasp.files.damage import damaged
from regrasp.formats.bags.containers import Scan
from regrasp.formats.bags.decoding import UndecodableError, decoder_for
from regrasp.formats.bags.messages import (
    COMPRESSED_IMAGE,
    RAW_IMAGE,
    TEXT,
    VIDEO,
    SignalMessage,
    add_channel,
    cdr,
    compressed_image,
    signal_values,
    text_of,
    topic_name,
)
from regrasp.formats.bags.streams import streams_of
from regrasp.formats.bags.topics import TopicCollector
from regrasp.formats.documents import parse_json
from regrasp.formats.recordings import cut_off
from regrasp.model.episode import Episode, Manifest
from regrasp.model.files import File
from regrasp.model.finding import plain_json
from regrasp.model.stream import NS_PER_S, Clock, Records, Signal, Stream, StreamSpec, VideoClip
from regrasp.model.validation import from_known_keys
from regrasp.video.container import read_header
from regrasp.video.decode import pictures
from regrasp.video.elementary import bare_packets
from regrasp.video.stills import image_format

METADATA = "regrasp"
VERSION = 2
_RAW_ENCODINGS = {("u", 1, 3): "rgb8", ("u", 1, 1): "mono8", ("u", 2, 1): "16UC1", ("f", 4, 1): "32FC1"}


def write_mcap(episode: Episode, path: Path) -> None:
    """Its video must be streamable. Every stream keeps its own times."""
    from mcap.writer import Writer

    earliest_ns = min(int(stream.times_ns.min(initial=0)) for stream in episode.streams.values())
    origin_ns = max(episode.manifest.start_ns, -earliest_ns)  # MCAP has no times before zero.
    topics: dict[str, str] = {}
    for name in episode.streams:
        topics[name] = topic_name(name, topics.values())
    with path.open("wb") as sink:
        writer = Writer(sink)
        writer.start(profile="ros2", library=f"regrasp {__version__}")
        writer.add_metadata(METADATA, {"episode": json.dumps(_describe(episode, topics, origin_ns))})
        series = []
        for name, stream in episode.streams.items():
            times_ns = (stream.times_ns + origin_ns).tolist()
            kind, messages = _messages(stream, times_ns)
            series.append(zip(times_ns, [add_channel(writer, topics[name], kind)] * len(stream), messages, strict=True))
        for time_ns, channel, content in heapq.merge(*series, key=lambda message: message[0]):
            writer.add_message(channel, log_time=time_ns, publish_time=time_ns, data=content)
        writer.finish()  # type: ignore[no-untyped-call]


@dataclass(frozen=True)
class _WrittenStream:
    """`wire` and `offset` find a signal's values; in version 1 they are all of a message. `arrow` has any records."""

    topic: str
    clock: str
    wire: str | None = None
    offset: int = 0
    arrow: str | None = None


@dataclass(frozen=True, slots=True)
class NativeEpisode:
    file: File
    source_index: int = 0

    def files(self) -> Sequence[File]:
        return [self.file]

    def load(self) -> Episode:
        scan = Scan(self.file)
        times, contents = defaultdict(list), defaultdict(list)
        cameras: dict[str, TopicCollector] = {}
        try:
            for topic, log_ns, _, content, place in scan.messages():
                times[topic.name].append(log_ns)
                if topic.type in (VIDEO, COMPRESSED_IMAGE, RAW_IMAGE):
                    cameras.setdefault(topic.name, TopicCollector(topic)).add(
                        decoder_for(topic)(content), log_ns, 0, place
                    )
                else:
                    contents[topic.name].append(bytes(content))
            document, streams = parse_json(scan.metadata[METADATA]["episode"].encode()), {}
            refuse_newer(self.file, document["version"], VERSION)
            for entry in document["streams"]:
                written = from_known_keys(_WrittenStream, entry)
                if times[written.topic]:
                    times_ns = np.array(times[written.topic], np.int64) - document["origin_ns"]
                    held = cameras.get(written.topic) or contents[written.topic]
                    streams[entry["name"]] = self._stream(StreamSpec.from_json(entry), written, times_ns, held)
            manifest = replace(Manifest.from_json(document["manifest"]), cut=None)
            if not streams or not manifest.rate_hz > 0:
                raise ValueError("no messages")
        except (KeyError, TypeError, ValueError, OverflowError, UndecodableError, pa.ArrowException) as error:
            raise damaged(self.file, f"its messages do not match the record that describes them ({error})") from error
        return Episode(manifest, sharing_times(streams), tuple(cut_off(self.file, cause) for cause in scan.damage[:1]))

    def _stream(
        self, spec: StreamSpec, written: _WrittenStream, times_ns: Any, held: list[bytes] | TopicCollector
    ) -> Stream:
        clock = Clock(written.clock)
        if isinstance(held, TopicCollector):
            [(found, _)] = streams_of(spec.name, held.tracks[""], [(self.file, None)])
            if len(found) != len(times_ns):
                raise ValueError("frames are missing")
            return replace(found, spec=spec, times_ns=times_ns, clock=clock)
        if not written.arrow and spec.is_numeric:
            values = signal_values(bytearray().join(held), len(held), spec, written.wire, written.offset)
            return Signal(spec, times_ns, clock, values)
        if not written.arrow:
            return Records(spec, times_ns, clock, pa.array([text_of(text).decode() for text in held], pa.string()))
        table = pa.ipc.open_stream(base64.b64decode(written.arrow)).read_all()
        table.validate(full=True)
        return Records(spec, times_ns, clock, table.column(0).combine_chunks()[: len(times_ns)])


def refuse_newer(file: File, version: int, supported: int) -> None:
    if version > supported:
        raise damaged(file, "a newer Regrasp wrote it", "Run: pip install --upgrade regrasp")


def sharing_times(streams: dict[str, Stream]) -> dict[str, Stream]:
    """The gate tells a camera that only borrows the rows' times by their being the same array."""
    known: dict[bytes, Any] = {}
    return {
        name: replace(s, times_ns=known.setdefault(s.times_ns.tobytes(), s.times_ns)) for name, s in streams.items()
    }


def _describe(episode: Episode, topics: Mapping[str, str], origin_ns: int) -> Any:
    streams = []
    for name, stream in episode.streams.items():
        entry = {**vars(stream.spec), "topic": topics[name], "clock": stream.clock}
        if isinstance(stream, Records):  # The messages have their text; anything richer keeps its types here.
            entry["arrow"] = None if _is_plain_text(stream) else _as_arrow(stream.values)
        elif isinstance(stream, Signal):
            message = SignalMessage.of(stream.spec)
            entry |= {"wire": message.dtype.name, "offset": len(message.before)}
        streams.append(entry)
    return plain_json(
        {"version": VERSION, "origin_ns": origin_ns, "manifest": vars(episode.manifest), "streams": streams}
    )


def _is_plain_text(stream: Records) -> bool:
    return bool(pa.types.is_string(stream.values.type) and not stream.values.null_count)


def _as_arrow(values: pa.Array) -> str:
    sink, table = pa.BufferOutputStream(), pa.table({"values": values})
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return base64.b64encode(sink.getvalue().to_pybytes()).decode()


def _messages(stream: Stream, times_ns: list[int]) -> tuple[str, Iterator[bytes]]:
    spec = stream.spec
    if isinstance(stream, Signal):
        message = SignalMessage.of(spec)
        return message.type, map(message.encode, times_ns, stream.values)
    if isinstance(stream, Records):
        texts = (v if isinstance(v, str) else json.dumps(plain_json(v)) for v in stream.values.to_pylist())
        return TEXT, (cdr(text) for text in texts)
    stamps, frame = (divmod(time_ns, NS_PER_S) for time_ns in times_ns), spec.frame or spec.name
    if isinstance(stream.frames, VideoClip):
        codec = read_header(stream.frames.file).codec.replace("hevc", "h265")
        return VIDEO, (
            cdr(*at, frame, packet, codec) for at, packet in zip(stamps, bare_packets(stream.frames), strict=True)
        )
    if image_format(stream.frames[0]) == "tiff":
        return RAW_IMAGE, (
            _raw(at, frame, picture.pixels()) for at, picture in zip(stamps, pictures(stream), strict=True)
        )
    return COMPRESSED_IMAGE, map(compressed_image, times_ns, repeat(frame), stream.frames)


def _raw(stamp: tuple[int, int], frame: str, pixels: Any) -> bytes:
    if (pixels.dtype.kind, pixels.itemsize, pixels.shape[2]) not in _RAW_ENCODINGS:
        pixels = pixels.astype(np.float32)
    encoding = _RAW_ENCODINGS[pixels.dtype.kind, pixels.itemsize, pixels.shape[2]]
    return cdr(*stamp, frame, *pixels.shape[:2], encoding, None, pixels[0].nbytes, pixels.tobytes())
