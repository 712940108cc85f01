"""What a controller commands between the points of a sparse trajectory.

Where points are over 0.1 s apart, there is a command for each measurement of the joints between them: on a line, or on
a cubic if both points have velocities, as ros2_control has it. The first is approached from the measured position.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from regrasp.model.stream import NS_PER_S

_SPARSE_NS = 101_000_000


class JointSample(NamedTuple):
    """`values` has `position`, `velocity` and the like, each with a number for each name."""

    names: list[str]
    values: Mapping[str, Any]
    log_ns: int
    header_ns: int
    frame: str = ""

    def vector(self, field: str) -> NDArray[np.float64] | None:
        """`None` unless the field has a finite number for each joint."""
        own = self.values.get(field)
        if not isinstance(own, list | np.ndarray) or len(own) != len(self.names):
            return None
        is_numbers = all(isinstance(value, float | int | np.number) and -1e30 < value < 1e30 for value in own)
        return np.array(own, float) if is_numbers else None


class MeasuredJoints(NamedTuple):
    joints: tuple[str, ...]
    log_ns: NDArray[np.int64]
    positions: NDArray[np.float64]

    def of_arm(self, frame: str | None) -> "MeasuredJoints":
        """With that arm's joints named as its commands name them."""
        prefix = f"{frame or ''}/".lstrip("/")
        return self._replace(joints=tuple(joint.removeprefix(prefix) for joint in self.joints))

    @staticmethod
    def at(measured: Sequence["MeasuredJoints"], joints: Sequence[str], log_ns: int) -> NDArray[np.float64]:
        """Where those joints were last seen; NaN for one that is not measured."""
        found: dict[str, float] = {}
        for own in measured:
            row = max(int(np.searchsorted(own.log_ns, log_ns, "right")) - 1, 0)
            found |= zip(own.joints, own.positions[row].tolist(), strict=True)
        return np.array([found.get(joint, np.nan) for joint in joints])


@dataclass
class _Leg:
    """The way to `target`, from `start_ns` until just before `stop_ns`. With no `origin`, from where the arm is."""

    origin: JointSample | None
    target: JointSample
    start_ns: int
    stop_ns: int


@dataclass
class SparseLegs:
    """Those of one arm, in order, and none during another."""

    _legs: list[_Leg] = field(default_factory=list)
    _last: JointSample | None = None

    def add(self, points: Sequence[JointSample], start_ns: int, sent_ns: int) -> None:
        """A trajectory that takes over at `start_ns`, or when it is sent if that is later."""
        now_ns, legs = max(start_ns, sent_ns), self._legs
        while legs and (legs[-1].start_ns >= now_ns or (legs[-1].origin is None and legs[-1].stop_ns > now_ns)):
            legs.pop()
        if legs:
            legs[-1].stop_ns = min(legs[-1].stop_ns, now_ns)
        if self._last and self._last.log_ns < now_ns:  # It holds the last point, so the wait is no gap in the commands.
            legs.append(_Leg(self._last, self._last, self._last.log_ns + 1, now_ns))
        count = len(legs)
        for origin, target in zip([None, *points], points, strict=False):
            if target.log_ns > now_ns and target.log_ns - (origin.log_ns if origin else now_ns) > _SPARSE_NS:
                legs.append(_Leg(origin, target, max(now_ns, origin.log_ns + 1) if origin else now_ns, target.log_ns))
            now_ns = max(now_ns, target.log_ns)
        self._last = points[-1] if len(legs) > count and legs[-1].origin else None
        if not self._last:  # A plan that is dense but for its start is one of a stream of chunks.
            del legs[count:]

    def commands(self, measured: Sequence[MeasuredJoints]) -> Iterator[JointSample]:
        for leg in self._legs:
            target, names = leg.target, leg.target.names
            arm = next((own for own in measured if not set(names).isdisjoint(own.joints)), None)
            start = {"position": MeasuredJoints.at(measured, names, leg.start_ns), "velocity": np.zeros(len(names))}
            origin = leg.origin or JointSample(names, start, leg.start_ns, 0)
            first, last = origin.vector("position"), target.vector("position")
            if arm is None or first is None or last is None:
                continue
            times_ns = arm.log_ns[slice(*np.searchsorted(arm.log_ns, [leg.start_ns, leg.stop_ns]))]
            span_ns = target.log_ns - origin.log_ns
            share = (times_ns - origin.log_ns)[:, None] / max(span_ns, 1)
            positions = first + share * (last - first)
            leaving, arriving = origin.vector("velocity"), target.vector("velocity")
            if span_ns and leaving is not None and arriving is not None:
                early, late = (speed * (span_ns / NS_PER_S) - (last - first) for speed in (leaving, arriving))
                positions += share * (1 - share) * ((1 - share) * early - share * late)
            for log_ns, position in zip(times_ns.tolist(), positions, strict=True):
                header_ns = target.header_ns and max(target.header_ns + log_ns - target.log_ns, 0)
                yield JointSample(names, {"position": position}, log_ns, header_ns, target.frame)


@dataclass
class Plan:
    """The points that one arm has been sent and has yet to reach."""

    waiting: deque[JointSample] = field(default_factory=deque)
    legs: SparseLegs = field(default_factory=SparseLegs)
    _has_begun: bool = False

    def due(self, until_ns: int) -> Iterator[JointSample]:
        while self.waiting and (self.waiting[0].log_ns < until_ns or self._has_begun):
            self._has_begun = False  # The arm has made for a first point, even if the next message came before it.
            yield self.waiting.popleft()

    def replace(self, points: Sequence[JointSample], start_ns: int, sent_ns: int) -> None:
        """From `start_ns` on."""
        while self.waiting and self.waiting[-1].log_ns >= start_ns:
            self.waiting.pop()
        self._has_begun = bool(points) and start_ns <= sent_ns
        self.waiting += (point for point in points if point.log_ns >= sent_ns)
        self.legs.add(points, start_ns, sent_ns)
