"""Collecting a topic's messages as columns, in little memory."""

import itertools
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.bags.containers import MessagePlace, Topic
from regrasp.formats.bags.decoding import UndecodableError, fields_of
from regrasp.formats.bags.pictures import PictureMessage
from regrasp.formats.bags.trajectories import JointSample, MeasuredJoints, Plan
from regrasp.formats.roles import is_command
from regrasp.model.stream import NS_PER_S, Role
from regrasp.video.elementary import has_picture, is_key_packet

MAX_CHANNELS = 4096
_POINT_FIELDS = {"positions": "position", "velocities": "velocity", "accelerations": "acceleration", "effort": "effort"}
_JOINT_FIELDS = {
    **{f"{prefix}{old}": new for prefix in ("", "joint_") for old, new in _POINT_FIELDS.items()},
    "efforts": "effort",
    "joint_efforts": "effort",
}
# The parts of a ros2_control controller's state, under their new and their old names.
_CONTROLLER_PARTS = {
    **dict.fromkeys(("reference", "desired"), Role.ACTION),
    **dict.fromkeys(("feedback", "actual"), Role.STATE),
    **dict.fromkeys(("error", "output"), Role.OTHER),
}
_MOST_LAYOUTS = 512
_MOST_PARTS = 512
_MOST_BYTES = 256  # Longer lists of bytes are blobs, not numbers.
_MOST_ITEMS = 128
_MOST_TEXT = 10_000
_EXACT = 2**53
_LATEST_NS = 2**62
# How far from its sending a trajectory's header may lie: between these it means "now", and past this, another clock.
_NOW_NS, _FURTHEST_START_NS = (-500_000_000, 5_000_000), 60 * NS_PER_S
_IMU_ESTIMATES = ("orientation", "angular_velocity", "linear_acceleration")
_NOT_DATA = frozenset({"__msgtype__", "structure_needs_at_least_one_member"})
_STAMP_KEYS = (("sec", "nanosec"), ("sec", "nsec"), ("secs", "nsecs"), ("seconds", "nanos"))

Layout = tuple[tuple[str, int], ...]
"""Each field's path and how many numbers it has; -1 for a scalar."""


@dataclass
class RobotClock:
    """`offset_ns` takes a header to the log's time, going by the latest measured joints.

    `arms` are the frames under which one topic has measured the same joints in turns.
    """

    offset_ns: int = 0
    arms: set[str] = field(default_factory=set)

    def start_delay_ns(self, header_ns: int, log_ns: int) -> int:
        """How long after it was logged a trajectory starts. Its header is on the robot's clock or the recorder's."""
        delay_ns = min(header_ns - log_ns, header_ns + self.offset_ns - log_ns, key=abs)
        is_now = not header_ns or _NOW_NS[0] <= delay_ns <= _NOW_NS[1] or abs(delay_ns) > _FURTHEST_START_NS
        return 0 if is_now else delay_ns


@dataclass
class TopicTrack:
    """Samples that belong together: a topic's, or those of one frame in tf or of one set of joints.

    `role` is set where the message says it, whatever the topic is called. `frames` has each joint sample's.
    """

    topic: Topic
    frame: str | None = None
    joints: tuple[str, ...] | None = None
    picture: str | None = None
    depth_unit: str | None = None
    role: Role | None = None
    is_set_of_joints: bool = False
    log_ns: "array[int]" = field(default_factory=lambda: array("q"))
    header_ns: "array[int]" = field(default_factory=lambda: array("q"))
    layouts: dict[Layout, tuple["array[int]", "array[float]"]] = field(default_factory=dict)
    kinds: dict[str, set[type]] = field(default_factory=dict)
    others: dict[str, tuple[list[int], list[Any]]] = field(default_factory=dict)
    places: "array[int]" = field(default_factory=lambda: array("q"))
    shown: list[int] = field(default_factory=list)
    frames: list[str] = field(default_factory=list)

    def stamp(self, log_ns: int, header_ns: int) -> int:
        self.log_ns.append(min(max(log_ns, 0), _LATEST_NS))
        self.header_ns.append(header_ns)
        return len(self.log_ns) - 1

    def columns(self) -> dict[str, tuple[NDArray[np.float64], bool]]:
        """Each numeric field as `(samples, width)`, NaN where a message lacks it, and whether it is a list."""
        widths: dict[str, int] = {}
        for path, count in (entry for layout in self.layouts for entry in layout):
            widths[path] = max(widths.get(path, -1), count)
        if sum(map(abs, widths.values())) > 4 * MAX_CHANNELS:
            raise UndecodableError("its messages have too many different fields")
        found = {path: np.full((len(self.log_ns), abs(width)), np.nan) for path, width in widths.items()}
        for layout, (rows, numbers) in self.layouts.items():
            table, start = np.frombuffer(numbers, np.float64).reshape(len(rows), -1), 0
            for path, count in layout:
                found[path][np.frombuffer(rows, np.int64), : abs(count)] = table[:, start : start + abs(count)]
                start += abs(count)
        return {path: (values, widths[path] >= 0) for path, values in found.items()}

    def joint_samples(self) -> list[JointSample]:
        """Those of a set of joints, as they were added."""
        values: list[dict[str, Any]] = [{} for _ in self.log_ns]
        for layout, (rows, numbers) in self.layouts.items():
            for row, own in zip(rows, np.array(numbers).reshape(len(rows), -1), strict=True):
                start = 0
                for path, count in layout:
                    values[row][path] = own[start : start + count] if count >= 0 else own[start].item()
                    start += abs(count)
        for path, (held, others) in self.others.items():
            for row, value in zip(held, others, strict=True):
                values[row][path] = value
        samples = zip(values, self.log_ns, self.header_ns, self.frames, strict=True)
        return [JointSample(list(self.joints or ()), *sample) for sample in samples]


class TopicCollector:
    """Turns one topic's messages into tracks. `skipped` names the fields that are too large to be signals."""

    def __init__(self, topic: Topic, clock: RobotClock | None = None) -> None:
        self.topic = topic
        self.tracks: dict[str, TopicTrack] = {}
        self.skipped: set[str] = set()
        self.is_unnamed = False
        self.size = 0
        self._joint_sets: dict[frozenset[str], str] = {}
        self._clock, self._is_measured = clock or RobotClock(), not is_command(topic.name)
        self._plans: defaultdict[str | None, Plan] = defaultdict(Plan)

    @property
    def is_sent(self) -> bool:
        """Whether its joints are commands."""
        is_planned = any(plan.waiting for plan in self._plans.values())
        return is_planned or any(t.is_set_of_joints and t.role for t in self.tracks.values()) or is_sent(self.topic)

    def add(self, message: Any, log_ns: int, source: int, place: MessagePlace) -> int:
        """Returns how many numbers it had to keep."""
        before = self.size
        fields = fields_of(message)
        if fields is None:
            fields = {"data": message}
        header_ns, frame = _header(fields)
        if picture := PictureMessage.parse(fields):
            self._add_picture(picture, log_ns, header_ns, frame, (source, *place))
        elif isinstance(transforms := fields.get("transforms"), list) and "joint_names" not in fields:
            for transform in filter(None, map(fields_of, transforms)):
                self._add_transform(transform, log_ns)
        elif "child_frame_id" in fields and "parent_frame_id" in fields:
            self._add_transform(fields, log_ns)
        elif isinstance(names := fields.get("joint_names"), list) and (
            parts := [p for p in _CONTROLLER_PARTS if _has_values(fields.get(p))]
        ):
            for part in parts:
                track = self._track(part, None)
                track.joints, track.role = tuple(map(str, names)), _CONTROLLER_PARTS[part]
                self._add_fields(track, _point_values(fields[part]), log_ns, header_ns)
        elif isinstance(names, list) and _is_trajectory(points := fields.get("points")):
            self._add_trajectory(list(map(str, names)), points, log_ns, header_ns, frame or "")
        elif sample := _joint_sample(fields, log_ns, header_ns):
            frames = self.add_joints(sample._replace(frame=frame or "")).frames[-3:]
            if self._is_measured and len(set(frames)) > 1 and frames[-1] != frames[-2] != frames[0]:
                self._clock.arms.update(frames)
            if header_ns and self._is_measured:
                self._clock.offset_ns = log_ns - header_ns
        else:
            self._add_fields(
                self._track("", frame), fields | dict.fromkeys(_unknown_estimates(fields)), log_ns, header_ns
            )
        return self.size - before + 2

    def finish(self, measured: Sequence[MeasuredJoints]) -> None:
        """Follow the trajectories to their end. Call it after the last message."""
        for arm, plan in self._plans.items():
            self._add_commands(plan.due(_LATEST_NS))
            self._add_commands(plan.legs.commands([own.of_arm(arm) for own in measured]))

    def _add_commands(self, samples: Iterable[JointSample]) -> None:
        for sample in samples:
            self.add_joints(sample).role = Role.ACTION

    def _add_trajectory(self, names: list[str], points: list[object], log_ns: int, header_ns: int, frame: str) -> None:
        """A lone point is a command from the start. Several each become one at their time, until the next starts."""
        plan = self._plans[frame if frame in self._clock.arms else None]
        self._add_commands(plan.due(log_ns))
        delays_ns = [_nanoseconds((fields_of(p) or {}).get("time_from_start")) * (len(points) > 1) for p in points]
        start_ns = log_ns + self._clock.start_delay_ns(header_ns, log_ns)
        if start_ns + max(delays_ns, default=0) < log_ns:  # Over before it was sent, so the header is only stale.
            start_ns = log_ns
        samples = []
        for delay_ns, point in zip(delays_ns, points, strict=True):
            due_ns = min(header_ns + delay_ns, _LATEST_NS) if header_ns else 0
            samples.append(
                JointSample(names, _point_values(point), min(start_ns + delay_ns, _LATEST_NS), due_ns, frame)
            )
        plan.replace(samples, start_ns, log_ns)

    def _track(self, part: str, frame: str | None) -> TopicTrack:
        if part not in self.tracks:
            if len(self.tracks) >= _MOST_PARTS:
                raise UndecodableError(f"it has more than {_MOST_PARTS} frames or sets of joints")
            self.tracks[part] = TopicTrack(self.topic, frame)
        return self.tracks[part]

    def _add_picture(
        self, picture: PictureMessage, log_ns: int, header_ns: int, frame: str | None, place: tuple[int, ...]
    ) -> None:
        track, kind = self._track("", frame), picture.kind
        if kind == "image" and not track.places:
            picture.image()  # So that an encoding that is not supported is named once.
            track.depth_unit = picture.depth_unit
        if kind != "image":
            packet = picture.payload()
            is_shown = has_picture(packet, kind)
            if is_shown and not track.shown and not is_key_packet(packet, kind):
                return  # The recording began between key frames.
            if not is_shown:
                track.places.extend(place)
                return
        track.picture = kind
        track.shown.append(len(track.places) // len(place))
        track.places.extend(place)
        track.stamp(log_ns, header_ns)

    def _add_transform(self, fields: Mapping[str, Any], log_ns: int) -> None:
        header_ns, parent = _header(fields)
        track = self._track(str(fields.get("child_frame_id", "")).strip("/"), fields.get("parent_frame_id") or parent)
        inner = fields_of(fields.get("transform")) or fields
        self._add_fields(track, {key: inner.get(key) for key in ("translation", "rotation")}, log_ns, header_ns)

    def add_joints(self, sample: JointSample) -> TopicTrack:
        """Several nodes may share a topic, each with joints of its own, and in any order."""
        names, values, log_ns, header_ns, frame = sample
        if len(set(names)) < len(names) or not all(names) or not names:
            names, self.is_unnamed = [], True
        if (key := frozenset(names)) not in self._joint_sets:
            taken = self._joint_sets.values()
            parts = itertools.chain([min(key, default="unnamed")], map(str, itertools.count(len(taken))))
            self._joint_sets[key] = next(part for part in parts if part not in taken)
        track = self._track(self._joint_sets[key], None)
        if track.joints is None:
            track.joints, track.is_set_of_joints = tuple(names), True
        if tuple(names) != track.joints:
            order = [names.index(name) for name in track.joints]
            values = {
                field: np.asarray(numbers)[order]
                if isinstance(numbers, list | np.ndarray) and len(numbers) == len(order)
                else numbers
                for field, numbers in values.items()
            }
        self._add_fields(track, values, log_ns, header_ns)
        track.frames.append(sys.intern(frame))
        return track

    def take_joints(self, part: str) -> list[JointSample]:
        """Remove a set of joints, so that its samples can be added under other names."""
        self._joint_sets = {key: own for key, own in self._joint_sets.items() if own != part}
        return self.tracks.pop(part).joint_samples()

    def _add_fields(self, track: TopicTrack, fields: Mapping[str, Any], log_ns: int, header_ns: int) -> None:
        layout: list[tuple[str, int]] = []
        numbers: list[float] = []
        kinds, others = [], []
        try:
            leaves = list(self._leaves(fields, ""))
        except RecursionError as error:
            raise UndecodableError("a message is nested too deeply") from error
        for path, value in leaves:
            if isinstance(value, np.ndarray):
                layout.append((path, len(value)))
                numbers += value.tolist()
                kinds.append({"b": bool, "f": float}.get(value.dtype.kind, int))
            elif isinstance(value, float) or (isinstance(value, int) and abs(value) <= _EXACT):
                layout.append((path, -1))
                numbers.append(value)
                kinds.append(type(value))
            else:
                others.append((path, value))
        key = tuple(layout)
        if len(numbers) > MAX_CHANNELS or (key not in track.layouts and len(track.layouts) >= _MOST_LAYOUTS):
            raise UndecodableError(f"its messages have over {MAX_CHANNELS:,} numbers, or too many shapes")
        row = track.stamp(log_ns, header_ns)
        self.size += len(numbers) + len(others)
        if key and key not in track.layouts:
            track.layouts[key] = array("q"), array("d")
            for (path, _), kind in zip(layout, kinds, strict=True):
                track.kinds.setdefault(path, set()).add(kind)
        if key:
            track.layouts[key][0].append(row)
            track.layouts[key][1].extend(numbers)
        for path, value in others:
            if path in track.others or len(track.others) < _MOST_PARTS:
                rows, values = track.others.setdefault(path, ([], []))
                rows.append(row)
                values.append(values[-1] if values and values[-1] == value else value)

    def _leaves(self, fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in fields.items():
            if name in _NOT_DATA or value is None or (not prefix and _is_header(name, value)):
                continue
            path = prefix + name
            if isinstance(value, float | int):
                yield path, value
            elif (inner := fields_of(value)) is not None:
                yield from self._leaves(inner, f"{path}.")
            elif len(value) > (_MOST_TEXT if isinstance(value, str) else MAX_CHANNELS) or isinstance(value, bytes):
                self.skipped.add(path)
            elif isinstance(value, str):
                yield path, value.encode(errors="replace").decode()
            elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                if value.dtype.itemsize == 1 and len(value) > _MOST_BYTES:
                    self.skipped.add(path)
                elif len(value):
                    yield path, value
            elif len(value) and all(
                item is None or (isinstance(item, float | int) and abs(item) < 1e308) for item in value
            ):
                yield path, np.array(value, np.float64)
            elif len(value) > _MOST_ITEMS:
                self.skipped.add(path)
            else:
                yield from self._leaves({f"[{n}]": item for n, item in enumerate(value)}, path)


def is_sent(topic: Topic) -> bool:
    return is_command(topic.name) or topic.type.endswith(("Command", "JointJog"))


def _unknown_estimates(fields: Mapping[str, Any]) -> list[str]:
    """An IMU says that it has no such estimate with a covariance that starts with -1."""
    covariances = ((name, fields.get(f"{name}_covariance")) for name in _IMU_ESTIMATES)
    return [name for name, own in covariances if isinstance(own, list | np.ndarray) and len(own) and own[0] == -1]


def _is_header(name: str, value: Any) -> bool:
    is_stamp = name in ("timestamp", "stamp") and fields_of(value) is not None
    return is_stamp or name == "frame_id" or (name == "header" and "stamp" in (fields_of(value) or ()))


def _header(fields: Mapping[str, Any]) -> tuple[int, str | None]:
    """The time of capture, or 0, and the coordinate frame."""
    header = fields_of(fields.get("header")) or fields
    stamp, frame = fields_of(header.get("stamp")) or header.get("timestamp"), header.get("frame_id")
    return _nanoseconds(stamp), frame if isinstance(frame, str) and frame else None


def _nanoseconds(stamp: object) -> int:
    """A time or a duration in any of its spellings, or 0."""
    time = fields_of(stamp) or {}
    for whole, part in _STAMP_KEYS:
        if isinstance(time.get(whole), int) and isinstance(time.get(part), int):
            time_ns: int = time[whole] * 10**9 + time[part]
            return time_ns if 0 <= time_ns < _LATEST_NS else 0
    return 0


def _is_trajectory(points: object) -> TypeGuard[list[object]]:
    """One with no points stops the arm."""
    return isinstance(points, list) and all("positions" in (fields_of(point) or ()) for point in points)


def _point_values(point: object) -> dict[str, Any]:
    fields = fields_of(point) or {}
    return {new: fields.get(old) for old, new in _POINT_FIELDS.items()}


def _has_values(point: object) -> bool:
    return any(isinstance(values, list | np.ndarray) and len(values) for values in _point_values(point).values())


def _joint_sample(fields: Mapping[str, Any], log_ns: int, header_ns: int) -> JointSample | None:
    """`None` unless the message is a joint state."""
    names = next((fields[key] for key in ("name", "joint_names", "names") if isinstance(fields.get(key), list)), None)
    if names is None and isinstance(joints := fields.get("joints"), list):  # Foxglove lists a message for each joint.
        each = [fields_of(joint) or {} for joint in joints]
        if each and all("name" in joint and "position" in joint for joint in each):
            values = {key: [joint.get(key) for joint in each] for key in ("position", "velocity", "effort")}
            return JointSample([str(joint["name"]) for joint in each], values, log_ns, header_ns)
    if names is None:
        return None
    renamed = {old: new for old, new in _JOINT_FIELDS.items() if old in fields and new not in fields}
    values = {renamed.get(key, key): v for key, v in fields.items() if v is not names}
    if not any(isinstance(values.get(key), list | np.ndarray) for key in ("position", "velocity")):
        return None
    return JointSample(list(map(str, names)), values, log_ns, header_ns)
