"""The standard ROS 2 message that fits a signal, since a player skips a type that it does not know."""

import re
import struct
from collections.abc import Container
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.align.choosing import is_whole
from regrasp.formats.bags.decoding import standard_types
from regrasp.model.channels import is_force, is_rotation, words
from regrasp.model.stream import NS_PER_S, Role, StreamSpec
from regrasp.video.stills import image_format

CDR = b"\0\1\0\0"
TEXT, VIDEO = "std_msgs/msg/String", "foxglove_msgs/msg/CompressedVideo"
COMPRESSED_IMAGE, RAW_IMAGE = "sensor_msgs/msg/CompressedImage", "sensor_msgs/msg/Image"
_STAMP = struct.Struct("<II")
_JOINT_FIELDS = ("position", "velocity", "effort")
_VECTORS: dict[tuple[str, ...], str] = {
    ("fx", "fy", "fz", "tx", "ty", "tz"): "geometry_msgs/msg/WrenchStamped",
    ("vx", "vy", "vz", "wx", "wy", "wz"): "geometry_msgs/msg/TwistStamped",
}


@dataclass(frozen=True)
class SignalMessage:
    """A message in which only the stamp and one run of values change. `before` has room for the stamp, if any."""

    type: str
    dtype: np.dtype[Any]
    before: bytes = b""
    after: bytes = b""
    is_stamped: bool = False

    @classmethod
    def of(cls, spec: StreamSpec) -> "SignalMessage":
        wire, double = np.dtype("float32" if spec.dtype == "float16" else spec.dtype).newbyteorder("<"), np.dtype("<f8")
        if wire.kind == "f" and len(spec.shape) == 1:
            frame = spec.frame or ""
            if kind := _geometry(spec):
                return cls(kind, double, _up_to_values(double, 0, 0, frame), is_stamped=True)
            if (field := _joint_field(spec)) and spec.channels:
                empty = _JOINT_FIELDS.index(field)
                before = _up_to_values(double, 0, 0, frame, spec.width, *spec.channels, *[0] * empty, spec.width)
                return cls("sensor_msgs/msg/JointState", double, before, bytes(4 * (2 - empty)), is_stamped=True)
        if spec.shape == (1,):
            return cls(f"std_msgs/msg/{_ros_name(wire)}", wire)
        wire = np.dtype("u1") if wire.kind == "b" else wire
        label = ",".join(spec.channels or ()) if len(spec.shape) == 1 else ""
        axes = [part for n, size in enumerate(spec.shape) for part in (label, size, int(np.prod(spec.shape[n:])))]
        before = _up_to_values(wire, len(spec.shape), *axes, 0, spec.width)
        return cls(f"std_msgs/msg/{_ros_name(wire)}MultiArray", wire, before)

    def encode(self, time_ns: int, values: NDArray[Any]) -> bytes:
        seconds, nanoseconds = divmod(time_ns, NS_PER_S)
        stamp = _STAMP.pack(seconds & 0xFFFFFFFF, nanoseconds) if self.is_stamped else b""
        return b"".join((CDR, stamp, self.before[len(stamp) :], values.astype(self.dtype).tobytes(), self.after))


def signal_values(messages: bytearray, count: int, spec: StreamSpec, wire: str | None, offset: int) -> NDArray[Any]:
    """From `count` messages end to end, whose values have the type `wire` and lie `offset` bytes into their CDR."""
    if not spec.is_numeric:
        raise ValueError(spec.dtype)
    dtype, start = np.dtype(wire or spec.dtype.replace("float16", "float32")).newbyteorder("<"), len(CDR) + offset
    content = np.frombuffer(messages, np.uint8).reshape(count, -1)[:, start : start + dtype.itemsize * spec.width]
    return content.copy().view(dtype).astype(spec.dtype).reshape(count, *spec.shape)


def topic_name(stream: str, taken: Container[str]) -> str:
    """ROS 2 allows only letters, digits and underscores, and no digit at the start of a part."""
    parts = [re.sub(r"\W|^(?=\d)", "_", part, flags=re.ASCII) for part in re.split(r"[./]", stream) if part]
    topic = "/" + ("/".join(parts) or "_")
    while topic in taken:
        topic += "_"
    return topic


def add_channel(writer: Any, topic: str, kind: str) -> int:
    """To an MCAP writer. The ROS 2 profile requires the key for QoS, and players take a blank one for the default."""
    schema = writer.register_schema(kind, "ros2msg", definition_of(kind).encode())
    return int(writer.register_channel(topic, "cdr", schema, {"offered_qos_profiles": ""}))


@cache
def definition_of(kind: str) -> str:
    return standard_types(False).generate_msgdef(kind, ros_version=2)[0]


def compressed_image(time_ns: int, frame: str, image: bytes) -> bytes:
    """ROS takes a grey PNG for 8 bits unless its format says otherwise."""
    kind = "16UC1; png compressed" if image[12:16] + image[24:26] == b"IHDR\x10\0" else image_format(image) or "bmp"
    return cdr(*divmod(time_ns, NS_PER_S), frame, kind, image)


def _ros_name(dtype: np.dtype[Any]) -> str:
    return dtype.name.capitalize().replace("Uint", "UInt")


def _up_to_values(dtype: np.dtype[Any], *fields: int | str) -> bytes:
    content = cdr(*fields)[len(CDR) :]
    return content + bytes(-len(content) % dtype.itemsize)


def _geometry(spec: StreamSpec) -> str | None:
    form = [spec.convention.get(key) for key in ("mode", "rotation", "position_at", "rotation_at")]
    if spec.width == 7 and form == ["absolute", "quat_xyzw", [0], [3]]:
        return "geometry_msgs/msg/PoseStamped"
    return _VECTORS.get(spec.channels or ())


def _joint_field(spec: StreamSpec) -> str | None:
    if spec.role not in (Role.STATE, Role.ACTION):
        return None
    if spec.convention.get("space") == "joint":
        return {"absolute": "position", "velocity": "velocity"}.get(spec.convention.get("mode", "absolute"))
    named = set(words(" ".join(spec.channels or ())))
    if spec.convention or is_rotation(named) or is_force(named) or not named.isdisjoint("xyz"):
        return None
    return "effort" if spec.name.endswith(".effort") else "position" if is_whole(spec.name) else None


def cdr(*values: int | str | bytes | None) -> bytes:
    """32-bit integers, strings and byte sequences; `None` is one zero byte."""
    content = bytearray(CDR)
    for value in values:
        if value is None:
            content.append(0)
            continue
        content += bytes(-len(content) % 4)
        body = value.encode(errors="replace") + b"\0" if isinstance(value, str) else value
        content += (
            struct.pack("<I", body & 0xFFFFFFFF) if isinstance(body, int) else struct.pack("<I", len(body)) + body
        )
    return bytes(content)


def text_of(message: bytes | memoryview) -> bytes:
    """Of a `String` that `cdr` made."""
    return bytes(message[len(CDR) + 4 : -1])
