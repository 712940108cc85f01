"""From a topic's columns to streams: joints, poses, wrenches and IMUs by their shape, and all the rest.

Joints give `TOPIC.position`, `.velocity` and `.effort`, and a second set of them `TOPIC/JOINT.position`. A controller's
state gives `TOPIC/reference.position` and `TOPIC/feedback.position`, and tf `TOPIC/CHILD_FRAME`. Others give
`TOPIC.pose`, `.twist`, `.wrench`, `.orientation`, `.angular_velocity` and `.linear_acceleration`. The rest is `TOPIC`,
with a channel for each number, and `TOPIC.FIELD` for text and for lists named like a state or an action.
The numbers of a JSON object on a topic such as `/action` are that action.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.choosing import AXES, POSITION
from regrasp.align.clocks import nominal_rate, typical_step
from regrasp.files.derived import DerivedFile
from regrasp.formats.bags.decoding import UndecodableError
from regrasp.formats.bags.pictures import CameraMessages, Source
from regrasp.formats.bags.topics import TopicTrack, is_sent
from regrasp.formats.roles import camera_role, guess_role, is_command
from regrasp.model.channels import is_gripper, vocabulary, words
from regrasp.model.convention import ROTATION_CHANNELS, Convention
from regrasp.model.errors import DamagedFileError
from regrasp.model.stream import NS_PER_S, Camera, Clock, Records, Role, Signal, Stream, StreamSpec, VideoClip
from regrasp.video.decode import picture_shape
from regrasp.video.depth import with_unit
from regrasp.video.stills import LazyFrames

_XYZ, _XYZW = tuple("xyz"), tuple("xyzw")
_QUATERNION = ROTATION_CHANNELS["quat_xyzw"]
_POSE: Convention = {"mode": "absolute", "rotation": "quat_xyzw", "position_at": [0], "rotation_at": [3]}
_POSE_UNITS = ("m", "m", "m", None, None, None, None)
# A name, the vectors that make it up, its channels, their units and its convention.
_SHAPES: tuple[tuple[str, tuple[str, ...], tuple[str, ...], tuple[str | None, ...], Convention], ...] = (
    ("pose", ("position", "orientation"), (*_XYZ, *_QUATERNION), _POSE_UNITS, _POSE),
    ("pose", ("translation", "rotation"), (*_XYZ, *_QUATERNION), _POSE_UNITS, _POSE),
    ("wrench", ("force", "torque"), ("fx", "fy", "fz", "tx", "ty", "tz"), ("N",) * 3 + ("N m",) * 3, {}),
    (
        "twist",
        ("linear", "angular"),
        ("vx", "vy", "vz", "wx", "wy", "wz"),
        ("m/s",) * 3 + ("rad/s",) * 3,
        {"mode": "velocity", "rotation": "rotvec", "position_at": [0], "rotation_at": [3]},
    ),
    ("orientation", ("orientation",), _QUATERNION, (None,) * 4, {"rotation": "quat_xyzw", "rotation_at": [0]}),
    ("angular_velocity", ("angular_velocity",), _XYZ, ("rad/s",) * 3, {}),
    ("linear_acceleration", ("linear_acceleration",), _XYZ, ("m/s^2",) * 3, {}),
)
_JOINT_MODES: dict[str, Convention] = {
    "position": {"space": "joint", "mode": "absolute"},
    "velocity": {"space": "joint", "mode": "velocity"},
    "acceleration": {},
    "effort": {},
}
_BODY = vocabulary("qpos qvel joint joints action actions state")
_BODY_TOPIC = _BODY | vocabulary("states command commands cmd observation obs")
_OF_A_BODY = POSITION | {*AXES} | vocabulary("joint j q motor angle gripper finger shoulder elbow wrist waist forearm")

Columns = dict[str, tuple[NDArray[np.float64], bool]]
Part = tuple[Stream, NDArray[np.intp]]
"""A stream that has no times yet, and the samples of its track that it holds."""


def streams_of(name: str, track: TopicTrack, sources: Sequence[Source]) -> Iterator[Part]:
    """Raises `UndecodableError`."""
    rows = np.arange(len(track.log_ns))
    if track.picture:
        yield _camera(name, track, sources), rows
        return
    columns = track.columns()
    role = track.role or (Role.ACTION if is_sent(track.topic) else Role.OTHER if _is_tf(track) else Role.STATE)
    if track.joints is not None:
        yield from _joints(name, track, columns, role)
    yield from _shapes(name, track, columns, role)
    if track.joints is None:
        yield from _named_lists(name, track, columns, role)
        yield from _named_numbers(name, track, columns)
    if columns:
        yield _rest(name, track, columns)
    for path, (held, values) in track.others.items():
        own = name if path == "data" and not track.layouts and len(track.others) == 1 else f"{name}.{path}"
        if all(isinstance(value, int) and -(2**63) <= value < 2**63 for value in values):
            yield _signal(StreamSpec(own, Role.LABEL, "int64", (1,)), np.array(values)[:, None], np.array(held))
        else:
            texts = pa.array(list(map(str, values)), pa.string())
            yield (
                Records(StreamSpec(own, Role.LABEL, "string", (1,)), np.array(held), Clock.HOST, texts),
                np.array(held),
            )
    if not track.layouts and not track.others:  # An empty message is an event.
        yield _signal(StreamSpec(name, Role.LABEL, "bool", (1,)), np.ones((len(rows), 1), bool), rows)


def _signal(spec: StreamSpec, values: NDArray[Any], rows: NDArray[np.intp]) -> Part:
    return Signal(spec, rows, Clock.HOST, values), rows


def _held(values: NDArray[np.float64], track: TopicTrack, path: str) -> NDArray[np.intp]:
    """The samples whose message had the field, as opposed to a NaN in it."""
    own = [np.frombuffer(rows, np.int64) for layout, (rows, _) in track.layouts.items() if path in dict(layout)]
    return np.sort(np.concatenate(own)) if own else np.arange(len(values))


def _is_tf(track: TopicTrack) -> bool:
    return bool(re.search(r"(^|/)tf(_static)?(/|$)", track.topic.name)) or "FrameTransform" in track.topic.type


def _joints(name: str, track: TopicTrack, columns: Columns, role: Role) -> Iterator[Part]:
    for field, convention in _JOINT_MODES.items():
        if field in columns and not np.isnan(values := columns.pop(field)[0]).all():
            rows = _held(values, track, field)
            channels = track.joints if track.joints and len(track.joints) == values.shape[1] else None
            spec = StreamSpec(f"{name}.{field}", role, "float64", values.shape[1:], channels, convention=convention)
            yield _signal(spec, values[rows], rows)


def _shapes(name: str, track: TopicTrack, columns: Columns, role: Role) -> Iterator[Part]:
    found = []
    for title, vectors, channels, units, convention in _SHAPES:
        for prefix in [path.removesuffix(f"{vectors[0]}.x") for path in columns if path.endswith(f"{vectors[0]}.x")]:
            axes = [_XYZW if vector in ("orientation", "rotation") else _XYZ for vector in vectors]
            paths = [f"{prefix}{vector}.{axis}" for vector, own in zip(vectors, axes, strict=True) for axis in own]
            if all(path in columns and not columns[path][1] for path in paths) and prefix[-1:] in ("", "."):
                values = np.hstack([columns.pop(path)[0] for path in paths])
                label = ".".join(dict.fromkeys([*filter(None, prefix.split(".")), title]))
                is_hand = role is Role.ACTION or re.search(
                    r"(?<![a-z])(ee|eef|tcp|tool|effector)(?![a-z])", name.lower()
                )
                space: Convention = (
                    {"space": "end_effector"} if is_hand and "mode" in convention and "cmd_vel" not in name else {}
                )
                spec = StreamSpec(label, role, "float64", (len(paths),), channels, frame=track.frame, units=units)
                rows = _held(values, track, paths[0])
                found.append((replace(spec, convention=convention | space), values[rows], rows))
    for spec, values, rows in found:
        yield _signal(replace(spec, name=name if _is_tf(track) else f"{name}.{spec.name}"), values, rows)


def _named_lists(name: str, track: TopicTrack, columns: Columns, role: Role) -> Iterator[Part]:
    """Fields of a custom message that are named as a state or an action, and a gripper beside them."""

    def is_body(path: str) -> bool:
        named = set(words(path))
        is_positions = named <= {"position", "positions"} and not {"joint", "joints"}.isdisjoint(words(name))
        return float in track.kinds[path] and columns[path][1] and bool(named & _BODY or (named and is_positions))

    if not any(map(is_body, columns)):
        return
    for path in [p for p in columns if is_body(p) or (is_gripper(set(words(p))) and float in track.kinds[p])]:
        values = columns.pop(path)[0]
        rows, own = _held(values, track, path), Role.ACTION if is_command(path) else role
        yield _signal(StreamSpec(f"{name}.{path}", own, "float64", values.shape[1:]), values[rows], rows)


def _named_numbers(name: str, track: TopicTrack, columns: Columns) -> Iterator[Part]:
    """A JSON object on a topic that is named as a state or an action, less its times and flags.

    A status may be called a state too, so most of a state's keys must be named as joints or as a pose's.
    """
    role, paths = guess_role(track.topic.name), [path for path in columns if guess_role(path) is not Role.LABEL]
    is_object = track.topic.encoding == "json" and len(track.kinds) > 1 and "data" not in columns
    if not is_object or role not in (Role.STATE, Role.ACTION) or _BODY_TOPIC.isdisjoint(words(track.topic.name)):
        return
    if len(columns) < len(track.kinds):  # A pose or a list has been taken, so only a gripper still belongs to it.
        for path in [path for path in paths if is_gripper(set(words(path)))]:
            values = columns.pop(path)[0]
            rows = _held(values, track, path)
            yield _signal(StreamSpec(f"{name}.{path}", role, "float64", values.shape[1:]), values[rows], rows)
    elif 2 * sum(role is Role.ACTION or not _OF_A_BODY.isdisjoint(words(path)) for path in paths) > len(paths):
        values, channels = _side_by_side({path: columns.pop(path) for path in paths})
        rows = np.unique(np.concatenate([_held(values, track, path) for path in paths]))
        yield _signal(StreamSpec(name, role, "float64", values.shape[1:], channels), values[rows], rows)


def _side_by_side(columns: Columns) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    channels = tuple(
        f"{path}[{n}]" if is_list else path
        for path, (numbers, is_list) in columns.items()
        for n in range(numbers.shape[1])
    )
    return np.hstack([numbers for numbers, _ in columns.values()]), channels


def _rest(name: str, track: TopicTrack, columns: Columns) -> Part:
    if "data" in columns:  # A MultiArray's layout says nothing that its length does not.
        columns = {path: column for path, column in columns.items() if not path.startswith("layout.")}
    values, channels = _side_by_side(columns)
    kinds = set().union(*(track.kinds[path] for path in columns))
    if float not in kinds and np.all(np.abs(values) <= 2**53) and np.all(values == np.rint(values)):
        values = values.astype(bool if kinds == {bool} else np.int64)
    role, topic = Role.OTHER, track.topic
    if topic.type.endswith("GripperCommand"):
        role = Role.ACTION
    elif len(columns) == 1 and track.joints is None and not any(path.endswith("covariance") for path in columns):
        is_switch = is_command(topic.name) and is_gripper(
            set(words(topic.name))
        )  # Open or close, as a bool or a count.
        is_alone = len(track.kinds) == 1 or "data" in columns
        role = guess_role(topic.name) if is_alone and (values.dtype.kind == "f" or is_switch) else Role.OTHER
    is_whole = (
        sum(len(layout) for layout in track.layouts) and track.joints is None and len(columns) == len(track.kinds)
    )
    own = name if is_whole or "data" in columns else f"{name}.fields"
    spec = StreamSpec(own, role, values.dtype.name, values.shape[1:], None if list(columns) == ["data"] else channels)
    return _signal(replace(spec, frame=track.frame), values, np.arange(len(values)))


def _camera(name: str, track: TopicTrack, sources: Sequence[Source]) -> Camera:
    places = np.frombuffer(track.places, np.int64).reshape(-1, 4)
    messages, times_ns = CameraMessages(track.topic, sources, places), np.frombuffer(track.log_ns, np.int64)
    frames: VideoClip | LazyFrames = LazyFrames(messages.image, range(len(places)))
    if track.picture and track.picture != "image":
        step_ns = typical_step(times_ns)
        rate_hz = min(max(nominal_rate(NS_PER_S / step_ns), 1), 1000) if step_ns else 30
        tag = hashlib.sha256(repr(sources).encode(errors="replace")).hexdigest()
        make = partial(messages.write_video, track.picture, rate_hz)
        frames = VideoClip(DerivedFile(f"{sources[0][0].location}#{name}", tag, make), 0, len(times_ns))
    try:
        shape = picture_shape(frames)
    except DamagedFileError as error:
        raise UndecodableError("its video has no parameter sets, has B-frames or is damaged") from error
    if shape is None:
        raise UndecodableError("none of its pictures can be decoded")
    spec = StreamSpec(name, camera_role(name, shape), "image", shape, frame=track.frame)
    if spec.role is Role.DEPTH and track.depth_unit:
        spec = with_unit(spec, track.depth_unit)
    return Camera(replace(spec, dtype="video") if isinstance(frames, VideoClip) else spec, times_ns, Clock.HOST, frames)
