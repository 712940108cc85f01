"""From a message's bytes to plain dictionaries, whatever its encoding."""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from regrasp.formats.bag_files import ZSTD_MAGIC
from regrasp.formats.bags.containers import Topic, expand

if TYPE_CHECKING:
    from rosbags.interfaces.typing import Typesdict
    from rosbags.typesys.store import Typestore

Decoder = Callable[[memoryview], Any]

_MAX_DEFINITION_BYTES = 4 << 20
# Older sqlite bags carry no definitions, and these are not among ROS's standard ones.
_COMMON = {
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
    "control_msgs/msg/GripperCommand": "float64 position\nfloat64 max_effort",
}


class UndecodableError(Exception):
    """One topic or message. It stops nothing else."""


@lru_cache(maxsize=512)
def decoder_for(topic: Topic) -> Decoder:
    """The decoder gives nested objects, to be walked with `fields_of`. Both raise `UndecodableError`."""
    if len(topic.definition) > _MAX_DEFINITION_BYTES:
        raise UndecodableError("its definition is past the limit of 4 MB")
    try:
        if topic.encoding == "json":
            return partial(_guarded, lambda content: json.loads(bytes(content)))
        if topic.encoding == "protobuf":
            return partial(_guarded, _protobuf(topic.type, topic.definition))
        if topic.encoding in ("cdr", "ros1"):
            return partial(_guarded, _ros(topic.type, topic.encoding, topic.language, topic.definition))
    except UndecodableError:
        raise
    except Exception as error:  # The parsers of definitions have no common error.
        raise UndecodableError(f"the definition of {topic.type} cannot be used: {str(error)[:120]}") from error
    raise UndecodableError(f"its encoding, {topic.encoding or 'none'}, is not supported")


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a message, or `None` for anything else."""
    if isinstance(value, dict):
        return value
    return vars(value) if hasattr(value, "__msgtype__") else None


def _guarded(decode: Decoder, content: memoryview) -> Any:
    try:
        if content[:4] == ZSTD_MAGIC:  # rosbag2 can compress each message.
            content = memoryview(expand(content, "zstd"))
        return decode(content)
    except Exception as error:
        raise UndecodableError(f"a message does not match its definition ({str(error)[:120]})") from error


@lru_cache(maxsize=2)
def standard_types(is_ros1: bool) -> "Typestore":
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, text in _COMMON.items():
        store.register(get_types_from_msg(text, name))
    return store


@lru_cache(maxsize=512)
def _ros(kind: str, encoding: str, language: str, definition: bytes) -> Decoder:
    from rosbags.typesys import get_types_from_idl, get_types_from_msg
    from rosbags.typesys.store import Typestore

    if not re.fullmatch(r"\w+(/\w+){1,2}", kind, re.ASCII):
        raise UndecodableError(f"{kind!r} is no ROS type")
    name, text = kind if kind.count("/") == 2 else kind.replace("/", "/msg/"), definition.decode(errors="replace")
    own: Typesdict = {}
    if language == "ros2idl":
        for part in re.split(r"^=+\nIDL: .*\n", text, flags=re.M):
            own |= get_types_from_idl(re.sub(r"^#include.*$", "", part, flags=re.M)) if part.strip() else {}
    elif text.strip():
        own = get_types_from_msg(text, name)
    known = {**standard_types(encoding == "ros1").fielddefs, **own}
    needed, waiting = {}, [name]
    while waiting:
        if (current := waiting.pop()) not in known:
            raise UndecodableError(f"the bag lacks the definition of {current}; record it as MCAP, which has it")
        if current not in needed:
            needed[current] = known[current]
            waiting += [inner for _, field in known[current][1] if (inner := _named_type(field))]
    store = Typestore()
    store.register(needed)
    message = store.get_msgdef(name)
    if encoding == "ros1":  # Not through the store, which refuses the spare bytes that RealSense appends.
        return lambda content: message.deserialize_ros1(content, 0, message.cls, store)[0]
    return lambda content: store.deserialize_cdr(content, name)


def _named_type(field: Any) -> str | None:
    detail = field[1]
    if isinstance(detail, str):
        return detail
    return _named_type(detail[0]) if isinstance(detail[0], tuple) else None


@lru_cache(maxsize=128)
def _protobuf(kind: str, definition: bytes) -> Decoder:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    pool, added = descriptor_pool.DescriptorPool(), set()
    files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(definition).file}

    def add(name: str) -> None:
        if name not in added:
            added.add(name)
            for needed in files[name].dependency:
                add(needed)
            pool.Add(files[name])

    for name in files:
        add(name)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName(kind))
    return lambda content: _plain(message.FromString(bytes(content)))


def _plain(message: Any) -> dict[str, Any]:
    """A field that can tell unset from zero is left out if it is unset. Any other then has its default."""
    fields = {}
    for field in message.DESCRIPTOR.fields:
        if field.has_presence and not field.has_default_value and not message.HasField(field.name):
            continue
        value, inner = getattr(message, field.name), field.message_type
        is_single = hasattr(value, "DESCRIPTOR") or isinstance(value, int | float | str | bytes)
        if inner is None:
            fields[field.name] = value if is_single else np.array(list(value)) if field.cpp_type < 9 else list(value)
        elif inner.GetOptions().map_entry:
            items = ((str(key), value[key]) for key in sorted(value))
            fields[field.name] = {k: _plain(v) if hasattr(v, "DESCRIPTOR") else v for k, v in items}
        else:
            fields[field.name] = _plain(value) if is_single else [_plain(item) for item in value]
    return fields
