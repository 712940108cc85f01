"""One episode's file. Whatever has been synced can be read, whether or not the file is ever finished.

It is ROS 2 MCAP. The metadata `regrasp.recording` has the task and the context, and `regrasp.streams` describes each
topic before its first message. Signals are the standard messages that fit, cameras are `sensor_msgs/CompressedImage`,
and `/regrasp/events` is JSON text. The log time is that of the call, and the publish time the device's, if it gave one.
"""

import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from mcap.writer import CompressionType, Writer
from PIL import Image

from regrasp._version import __version__
from regrasp.capture.samples import Event, Sample
from regrasp.files.durable import sync_folder
from regrasp.files.locks import hold
from regrasp.formats.bags.header import EVENTS, HEADER, STREAMS, VERSION, RecordingHeader
from regrasp.formats.bags.messages import (
    COMPRESSED_IMAGE,
    TEXT,
    SignalMessage,
    add_channel,
    cdr,
    compressed_image,
    definition_of,
    topic_name,
)
from regrasp.model.stream import StreamSpec

_NAME = re.compile(r"episode_([0-9]+)\.mcap")

definition_of(TEXT)  # Loads ROS's types before the control loop runs, which it would hold up.


class EpisodeFile:
    def __init__(self, folder: Path, header: RecordingHeader, jpeg_quality: int, after: Path | None = None) -> None:
        """`after` is this recorder's last file, which spares listing a large folder for each episode."""
        self.path, self._sink = _create(folder, after)
        hold(self._sink.fileno())
        self._quality, self._channels, self._topics = jpeg_quality, dict[str, int](), {EVENTS}
        self._messages: dict[str, SignalMessage] = {}
        # Pillow lets other threads run while it encodes only if it writes to a real file.
        self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._writer: Any = Writer(self._sink, compression=CompressionType.NONE)  # Pictures are most of it.
        self._writer.start(profile="ros2", library=f"regrasp {__version__}")
        self._writer.add_metadata(HEADER, {"episode": json.dumps({"version": VERSION, **vars(header)})})
        self._events = add_channel(self._writer, EVENTS, TEXT)
        self.sync()
        with suppress(OSError):
            sync_folder(folder)

    def add_sample(self, sample: Sample, log_ns: int, device_ns: int) -> None:
        channel = self._channels.get(sample.name) or self._declare(sample)
        if sample.is_picture:
            image = sample.content if sample.dtype == "encoded" else self._encode(sample)
            content = compressed_image(device_ns, "", image)
        else:
            content = self._messages[sample.name].encode(
                device_ns or log_ns, np.frombuffer(sample.content, sample.dtype)
            )
        self._writer.add_message(channel, log_ns, content, device_ns or log_ns)

    def add_event(self, event: Event, log_ns: int) -> None:
        self._writer.add_message(self._events, log_ns, cdr(json.dumps({"event": event.kind, **event.details})), log_ns)

    def sync(self) -> None:
        self._writer.flush()
        os.fsync(self._sink.fileno())

    def finish(self) -> None:
        self._writer.finish()
        self._sink.flush()
        os.fsync(self._sink.fileno())
        self.abandon()

    def abandon(self) -> None:
        self._scratch.close()
        with suppress(OSError):
            self._sink.close()

    def _declare(self, sample: Sample) -> int:
        self._topics.add(topic := topic_name(sample.name, self._topics))
        entry, kind = {key: value for key, value in sample._asdict().items() if key != "content"}, COMPRESSED_IMAGE
        if not sample.is_picture:
            message = SignalMessage.of(
                StreamSpec(sample.name, sample.role, sample.dtype, sample.shape, sample.channels)
            )
            self._messages[sample.name], kind = message, message.type
            entry |= {"wire": message.dtype.name, "offset": len(message.before)}
        self._writer.add_metadata(STREAMS, {topic: json.dumps(entry)})
        self._channels[sample.name] = add_channel(self._writer, topic, kind)
        return self._channels[sample.name]

    def _encode(self, sample: Sample) -> bytes:
        image = Image.fromarray(np.frombuffer(sample.content, sample.dtype).reshape(sample.shape))
        self._scratch.seek(0)
        if sample.dtype == "uint16":
            image.save(self._scratch, "PNG", compress_level=1)
        else:
            image.save(self._scratch, "JPEG", quality=self._quality)
        size = self._scratch.tell()
        self._scratch.seek(0)
        return self._scratch.read(size)


def _create(folder: Path, after: Path | None) -> tuple[Path, IO[bytes]]:
    """Several recorders may share a folder, and none overwrites a file."""
    known = [after] if after else folder.iterdir()
    number = max((int(match[1]) for path in known if (match := _NAME.fullmatch(path.name))), default=-1)
    while True:
        number += 1
        with suppress(FileExistsError):
            path = folder / f"episode_{number:06d}.mcap"
            return path, path.open("xb")
