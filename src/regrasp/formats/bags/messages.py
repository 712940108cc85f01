"""The standard ROS 2 message that fits a signal, since a player skips a type that it does not know."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.align.naming import is_whole
from regrasp.model.channels import is_force, is_rotation, words
from regrasp.model.stream import NS_PER_S, Role, StreamSpec

CDR = b"\0\1\0\0"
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
        wire, double = wire_type(spec), np.dtype("<f8")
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


@cache
def definition_of(kind: str) -> str:
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS2_HUMBLE).generate_msgdef(kind, ros_version=2)[0]


def wire_type(spec: StreamSpec) -> np.dtype[Any]:
    if not spec.is_numeric:
        raise ValueError(spec.dtype)
    return np.dtype("float32" if spec.dtype == "float16" else spec.dtype).newbyteorder("<")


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
