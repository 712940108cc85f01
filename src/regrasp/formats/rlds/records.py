"""TFRecord files, and the `tf.train.Example` in each record."""

import struct
from collections.abc import Iterator
from functools import cache
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from regrasp.files.damage import damaged, reading
from regrasp.model.files import File

MAX_RECORD_BYTES = 2 << 30
_HEADER = struct.Struct("<QI")
_Field = descriptor_pb2.FieldDescriptorProto


def masked_crc(content: bytes) -> int:
    crc: int = google_crc32c.value(content)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def list_records(file: File) -> Iterator[tuple[int, int] | None]:
    """Each record's offset and length. The last is `None` if the file is cut off or damaged from there on."""
    with reading(file) as stream:
        position = 0
        while position < file.size:
            stream.seek(position)
            header = stream.read(_HEADER.size)
            length, crc = _HEADER.unpack(header) if len(header) == _HEADER.size else (0, None)
            position += _HEADER.size + length + 4
            if crc != masked_crc(header[:8]) or position > file.size:
                yield None
                return
            yield position - length - 4, length


def read_example(file: File, offset: int, length: int) -> dict[str, NDArray[Any] | list[bytes]]:
    if length > MAX_RECORD_BYTES:
        raise damaged(file, "one episode is past the limit of 2 GB", "Record shorter episodes.")
    with file.open() as stream:
        stream.seek(offset)
        content, crc = stream.read(length), stream.read(4)
    if int.from_bytes(crc, "little") != masked_crc(content):
        raise damaged(file, f"the record at byte {offset:,} fails its checksum")
    try:
        example = example_class().FromString(content)
    except DecodeError as error:
        raise damaged(file, f"the record at byte {offset:,} is no tf.train.Example") from error
    found: dict[str, NDArray[Any] | list[bytes]] = {}
    for entry in example.features.feature:
        name, lists = entry.key.decode(errors="replace"), entry.value
        if lists.HasField("floats"):
            found[name] = np.fromiter(lists.floats.value, np.float32)
        elif lists.HasField("integers"):
            found[name] = np.fromiter(lists.integers.value, np.int64)
        else:
            found[name] = list(lists.texts.value)
    return dict(sorted(found.items()))


@cache
def example_class() -> Any:
    layout: dict[str, list[tuple[str, Any, bool]]] = {
        "Texts": [("value", _Field.TYPE_BYTES, True)],
        "Floats": [("value", _Field.TYPE_FLOAT, True)],
        "Integers": [("value", _Field.TYPE_INT64, True)],
        "Feature": [("texts", "Texts", False), ("floats", "Floats", False), ("integers", "Integers", False)],
        "Entry": [("key", _Field.TYPE_BYTES, False), ("value", "Feature", False)],
        "Features": [("feature", "Entry", True)],
        "Example": [("features", "Features", False)],
    }
    proto = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in layout.items():
        message = proto.message_type.add(name=name)
        for number, (field, kind, is_repeated) in enumerate(fields, 1):
            typed = {"type": _Field.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            label = _Field.LABEL_REPEATED if is_repeated else _Field.LABEL_OPTIONAL
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(proto)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
