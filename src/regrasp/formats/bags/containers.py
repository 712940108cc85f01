"""Messages out of MCAP, ROS 1 and sqlite files, in stored order and one block in memory at a time.

No index is needed, because a recording that dies has none.
"""

import bz2
import io
import shutil
import sqlite3
import struct
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, NamedTuple

import lz4.frame
import zstandard

from regrasp.engine.caches import job_cache
from regrasp.files.damage import damaged, read_head
from regrasp.files.derived import DerivedFile
from regrasp.files.local import LocalFile
from regrasp.formats.bag_files import BAG_MAGIC, MAX_INDEX_BYTES, MCAP_MAGIC, SQLITE_MAGIC, ZSTD_MAGIC
from regrasp.model.files import File

MAX_BLOCK_BYTES = 512 << 20
MAX_TOPICS = 5000
_MOST_EXPANSION = 1000
_MCAP_RECORD, _MCAP_MESSAGE, _MCAP_CHUNK = struct.Struct("<BQ"), struct.Struct("<HIQQ"), struct.Struct("<QQQI")
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _ATTACHMENT, _METADATA, _DATA_END = 2, 3, 4, 5, 6, 9, 12, 15
_BAG_MESSAGE, _BAG_CHUNK, _BAG_CHUNK_INFO, _BAG_CONNECTION = b"\2", b"\5", b"\6", b"\7"
_PARSE_ERRORS = (struct.error, ValueError, KeyError, IndexError, OverflowError)


class Topic(NamedTuple):
    """`encoding` is that of the messages, and `language` that of `definition`."""

    name: str
    type: str
    encoding: str
    language: str
    definition: bytes


class MessagePlace(NamedTuple):
    """Where a message is: inside the packed block at byte `block`, or at byte `start` of the file, or in a row."""

    block: int
    start: int
    length: int


Message = tuple[Topic, int, int, memoryview, MessagePlace]
"""A topic, the times of logging and of publishing in nanoseconds, the content and its place."""

_IN_FILE, _IN_ROW = -1, -2


@dataclass
class Scan:
    """`damage`, `metadata` and `attachments` fill up as `messages` runs. `log` is sqlite's write-ahead log."""

    file: File
    log: File | None = None
    damage: list[str] = field(default_factory=list)
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    attachments: list[str] = field(default_factory=list)
    topics: dict[int, Topic] = field(default_factory=dict)
    _schemas: dict[int, tuple[str, str, bytes]] = field(default_factory=dict)

    @property
    def format(self) -> str:
        head = read_head(unpacked(self.file))
        for magic, name in ((MCAP_MAGIC, "MCAP"), (BAG_MAGIC, "ROS 1 bag"), (SQLITE_MAGIC, "rosbag2 sqlite")):
            if head.startswith(magic):
                return name
        raise damaged(self.file, "it is no MCAP, ROS 1 bag (version 2.0) or sqlite file")

    def messages(self) -> Iterator[Message]:
        if (kind := self.format) == "rosbag2 sqlite":
            yield from self._rows()
            return
        with unpacked(self.file).open() as stream:
            try:
                yield from self._mcap(stream) if kind == "MCAP" else self._bag(stream)
            except _PARSE_ERRORS:
                self.damage.append(f"it is cut off or damaged near byte {stream.tell():,}")

    def _add(self, number: int, topic: Topic) -> None:
        self.topics[number] = topic
        if len(self.topics) > MAX_TOPICS:
            raise damaged(self.file, f"it has more than {MAX_TOPICS:,} topics", "Filter it first.")

    def _mcap(self, stream: BinaryIO) -> Iterator[Message]:
        position, size = len(MCAP_MAGIC), unpacked(self.file).size
        while True:
            stream.seek(min(position, size))
            code, length = _MCAP_RECORD.unpack(stream.read(_MCAP_RECORD.size))
            start = position + _MCAP_RECORD.size
            if code in (_FOOTER, _DATA_END):
                return
            if code == 0 or (code != _CHUNK and start + length > size):  # Zeros are space that was never written.
                raise ValueError
            if code == _CHUNK:
                content, offset, is_whole = _mcap_chunk(self.file, stream, length)
                try:
                    yield from self._mcap_records(content, (position, 0) if offset is None else (_IN_FILE, offset))
                except _PARSE_ERRORS:
                    is_whole = False
                if not is_whole:
                    self.damage.append(f"the chunk at byte {position:,} is cut off or damaged")
            elif code == _ATTACHMENT:
                body = io.BytesIO(stream.read(min(length, 4096))[16:])  # Its name follows two times.
                self.attachments.append(_text(body))
            elif code in (_SCHEMA, _CHANNEL, _MESSAGE, _METADATA):
                stream.seek(position)
                record = _read(self.file, stream, _MCAP_RECORD.size + length)
                yield from self._mcap_records(memoryview(record), (_IN_FILE, position))
            position = start + length

    def _mcap_records(self, content: memoryview, origin: tuple[int, int]) -> Iterator[Message]:
        position, size, (block, offset) = 0, len(content), origin
        while position < size:
            code, length = _MCAP_RECORD.unpack_from(content, position)
            start = position + _MCAP_RECORD.size
            if (position := start + length) > size:
                raise ValueError
            if code == _MESSAGE and length >= _MCAP_MESSAGE.size:
                channel, _, log_ns, publish_ns = _MCAP_MESSAGE.unpack_from(content, start)
                start += _MCAP_MESSAGE.size
                if channel in self.topics:
                    place = MessagePlace(block, offset + start, position - start)
                    yield self.topics[channel], log_ns, publish_ns, content[start:position], place
                elif not self.damage:
                    self.damage.append(f"it has messages on channel {channel}, which it has not described")
                continue
            body = io.BytesIO(content[start:position])
            if code == _SCHEMA:
                number = _integer(body, 2)
                self._schemas[number] = _text(body), _text(body), _sized(body)
            elif code == _CHANNEL:
                number, (kind, language, definition) = (
                    _integer(body, 2),
                    self._schemas.get(_integer(body, 2), ("", "", b"")),
                )
                self._add(number, Topic(_text(body), kind, _text(body), language, definition))
            elif code == _METADATA:
                entries, pairs = self.metadata.setdefault(_text(body), {}), io.BytesIO(_sized(body))
                while pairs.tell() < len(pairs.getbuffer()):
                    key = _text(pairs)
                    entries[key] = _text(pairs)

    def _bag(self, stream: BinaryIO) -> Iterator[Message]:
        position, size = len(BAG_MAGIC), unpacked(self.file).size
        has_index = False
        while position < size:
            stream.seek(position)
            header = _bag_fields(_read(self.file, stream, _integer(stream, 4)))
            length, start = _integer(stream, 4), stream.tell()
            if not header and has_index and not stream.read(min(size - start, 1 << 20)).strip(b"\0"):
                return  # Padding before the index.
            if "encryptor" in header:
                raise damaged(self.file, "it is encrypted", "Run `rosbag decrypt` on a copy of it.")
            if position < (index := int.from_bytes(header.get("index_pos", b""), "little")) <= size:
                has_index, size = True, index
                stream.seek(index)
                with suppress(*_PARSE_ERRORS):  # ROS takes the topics from the index, so the chunks need not have them.
                    list(self._bag_records(memoryview(stream.read(MAX_INDEX_BYTES)), (_IN_FILE, index)))
            if header["op"] == _BAG_CHUNK:
                # The chunk that was open when the recorder died still has a length of zero.
                is_open = not length and start < size and not header.get("size", b"").strip(b"\0")
                length = size - start if is_open else length
                content, is_whole = _bag_chunk(self.file, stream, header, length)
                try:
                    yield from self._bag_records(
                        content, (_IN_FILE, start) if header["compression"] == b"none" else (position, 0)
                    )
                except _PARSE_ERRORS:
                    is_whole = False
                if is_open or not is_whole:
                    self.damage.append(f"the chunk at byte {position:,} is cut off or damaged")
            position = start + length
        if position > size or not has_index:
            raise ValueError

    def _bag_records(self, content: memoryview, origin: tuple[int, int]) -> Iterator[Message]:
        position, size, (block, offset) = 0, len(content), origin
        while position < size:
            middle = position + 4 + struct.unpack_from("<I", content, position)[0]
            header, start = _bag_fields(bytes(content[position + 4 : middle])), middle + 4
            if (position := start + struct.unpack_from("<I", content, middle)[0]) > size:
                raise ValueError
            if header["op"] == _BAG_CHUNK_INFO:  # In the index, these come after the last connection.
                return
            number = int.from_bytes(header["conn"], "little")
            if header["op"] == _BAG_MESSAGE and number in self.topics:
                seconds, nanoseconds = struct.unpack("<II", header["time"])
                log_ns, place = seconds * 10**9 + nanoseconds, MessagePlace(block, offset + start, position - start)
                yield self.topics[number], log_ns, log_ns, content[start:position], place
            elif header["op"] == _BAG_CONNECTION:
                fields = _bag_fields(bytes(content[start:position]))
                name, kind = (text.decode(errors="replace") for text in (header["topic"], fields["type"]))
                self._add(number, Topic(name, kind, "ros1", "ros1msg", fields["message_definition"]))
            elif header["op"] == _BAG_MESSAGE and not self.damage:
                self.damage.append(f"it has messages on connection {number}, which it has not described")

    def _rows(self) -> Iterator[Message]:
        database = _database(self.file, self.log).connection
        definitions: dict[str, tuple[str, bytes]] = {}
        with suppress(sqlite3.Error):  # Only bags from Iron on have them.
            rows = database.execute("SELECT topic_type, encoding, encoded_message_definition FROM message_definitions")
            definitions = {kind: (language, str(text).encode()) for kind, language, text in rows}
        try:
            for number, name, kind, encoding in database.execute(
                "SELECT id, name, type, serialization_format FROM topics"
            ):
                self._add(number, Topic(str(name), str(kind), str(encoding), *definitions.get(kind, ("ros2msg", b""))))
            for row, number, log_ns, data in database.execute("SELECT id, topic_id, timestamp, data FROM messages"):
                if number in self.topics and isinstance(data, bytes) and isinstance(log_ns, int):
                    yield self.topics[number], log_ns, log_ns, memoryview(data), MessagePlace(_IN_ROW, row, len(data))
        except (sqlite3.Error, UnicodeError) as error:
            self.damage.append(f"it is cut off or damaged ({error})")


def read_message(file: File, log: File | None, place: MessagePlace) -> memoryview:
    if place.block == _IN_ROW:
        query = "SELECT data FROM messages WHERE id = ?"
        try:
            return memoryview(_database(file, log).connection.execute(query, [place.start]).fetchone()[0])
        except (sqlite3.Error, TypeError) as error:
            raise damaged(file, f"message {place.start} cannot be read") from error
    if place.block != _IN_FILE:
        return _block(file, place.block)[place.start : place.start + place.length]
    stream = _stream(file)
    stream.seek(place.start)
    return memoryview(stream.read(place.length))


def unpacked(file: File) -> File:
    """rosbag2 can compress each file as a whole."""
    if not _is_packed(file):
        return file
    return DerivedFile(file.location, repr(file), partial(_unpack, file))


def expand(content: bytes | memoryview, compression: str, most: int = MAX_BLOCK_BYTES) -> bytes:
    """As much as can be had: a block that is cut off gives its start."""
    parts = []
    with suppress(zstandard.ZstdError, RuntimeError, OSError, EOFError):
        if compression == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True)
            while most > 0 and (part := reader.read(min(most, 1 << 17))):
                parts.append(part)
                most -= len(part)
        elif compression in ("lz4", "bz2"):
            decoder: Any = lz4.frame.LZ4FrameDecompressor() if compression == "lz4" else bz2.BZ2Decompressor()
            parts.append(decoder.decompress(bytes(content), max_length=most))
    return b"".join(parts)


@job_cache(64)
def _is_packed(file: File) -> bool:
    return read_head(file).startswith(ZSTD_MAGIC)


def _unpack(file: File, sink: IO[bytes]) -> None:
    with file.open() as stream, suppress(zstandard.ZstdError):
        reader = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
        while part := reader.read(1 << 17):
            sink.write(part)
            if sink.tell() > _MOST_EXPANSION * file.size + MAX_BLOCK_BYTES:
                raise damaged(file, f"it expands more than {_MOST_EXPANSION:,} times", "Unpack it with zstd first.")


@job_cache(8)
def _stream(file: File) -> BinaryIO:
    return unpacked(file).open()


@job_cache(2)
def _block(file: File, position: int) -> memoryview:
    stream = _stream(file)
    stream.seek(0)
    is_mcap = stream.read(len(MCAP_MAGIC)) == MCAP_MAGIC
    stream.seek(position)
    if is_mcap:
        return _mcap_chunk(file, stream, _MCAP_RECORD.unpack(stream.read(_MCAP_RECORD.size))[1])[0]
    header = _bag_fields(_read(file, stream, _integer(stream, 4)))
    return _bag_chunk(file, stream, header, _integer(stream, 4) or MAX_BLOCK_BYTES)[0]


def _mcap_chunk(file: File, stream: BinaryIO, length: int) -> tuple[memoryview, int | None, bool]:
    """Its records, their place in the file if they are not compressed, and whether they are all there."""
    _, _, size, crc = _MCAP_CHUNK.unpack(stream.read(_MCAP_CHUNK.size))
    compression, stored, offset = _text(stream), _integer(stream, 8), stream.tell()
    content = _read(file, stream, min(stored, length))
    is_cut = len(content) < stored
    if compression:
        _refuse_large(file, size)
        content = expand(content, compression, size)
    if not is_cut and crc and zlib.crc32(content) != crc:  # Any of its messages could be the wrong one.
        return memoryview(b""), None, False
    return memoryview(content), None if compression else offset, len(content) == size


def _bag_chunk(file: File, stream: BinaryIO, header: Mapping[str, bytes], length: int) -> tuple[memoryview, bool]:
    content, size = _read(file, stream, length), int.from_bytes(header["size"], "little")
    if header["compression"] != b"none":
        _refuse_large(file, size)
        content = expand(content, header["compression"].decode(), size or MAX_BLOCK_BYTES)
    return memoryview(content), len(content) == size


def _read(file: File, stream: BinaryIO, length: int) -> bytes:
    length = max(min(length, unpacked(file).size - stream.tell()), 0)
    _refuse_large(file, length)
    return stream.read(length)


def _refuse_large(file: File, size: int) -> None:
    if size > MAX_BLOCK_BYTES:
        raise damaged(
            file, f"it has a chunk past the limit of {MAX_BLOCK_BYTES >> 20} MB", "Record with smaller chunks."
        )


def _integer(stream: BinaryIO, size: int) -> int:
    content = stream.read(size)
    if len(content) < size:
        raise ValueError
    return int.from_bytes(content, "little")


def _sized(stream: BinaryIO) -> bytes:
    length = _integer(stream, 4)
    if length > MAX_BLOCK_BYTES or len(content := stream.read(length)) < length:
        raise ValueError
    return content


def _text(stream: BinaryIO) -> str:
    return _sized(stream).decode(errors="replace")


def _bag_fields(header: bytes) -> dict[str, bytes]:
    fields, position = {}, 0
    while position < len(header):
        start = position + 4
        position = start + int.from_bytes(header[position:start], "little")
        name, separator, value = header[start:position].partition(b"=")
        if not separator:
            raise ValueError
        fields[name.decode("latin-1")] = value
    return fields


class _Database:
    """sqlite needs a path. A plain file is opened as immutable, so that nothing is written beside it."""

    def __init__(self, file: File, log: File | None) -> None:
        source = file.reach() if hasattr(file, "reach") else file
        page_bytes = max(int.from_bytes(read_head(unpacked(file), 18)[16:], "big"), 1)
        spare = unpacked(file).size % (65536 if page_bytes == 1 else page_bytes)  # sqlite would fill it up with zeros.
        if isinstance(source, LocalFile) and not _is_packed(file) and not (log and log.size) and not spare:
            address = f"{Path(source.location).absolute().as_uri()}?immutable=1"
        else:
            self._folder = tempfile.TemporaryDirectory(prefix="regrasp-", ignore_cleanup_errors=True)
            for name, part in (("bag", unpacked(file)), ("bag-wal", log)):
                if part is not None:
                    with part.open() as stream, Path(self._folder.name, name).open("wb") as copy:
                        shutil.copyfileobj(stream, copy)
                        copy.truncate(part.size - spare * (part is not log))
            address = Path(self._folder.name, "bag").as_uri()
        self.connection = sqlite3.connect(address, uri=True, check_same_thread=False)
        with suppress(sqlite3.Error):
            self.connection.execute("PRAGMA writable_schema = ON")  # Or a file that is cut off is refused whole.
            self.connection.execute("PRAGMA trusted_schema = OFF")
            if hasattr(self, "_folder"):
                self.connection.execute("PRAGMA journal_mode = OFF")  # Takes in the write-ahead log.
                self.connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
                # An open file needs no name, except on Windows; and a worker that is killed cannot clean up.
                shutil.rmtree(self._folder.name, ignore_errors=True)

    def __del__(self) -> None:
        if hasattr(self, "connection"):
            self.connection.close()


_database = job_cache(4)(_Database)
