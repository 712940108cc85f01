"""Episodes: streams plus a manifest."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from regrasp.model.finding import Finding
from regrasp.model.resampling import Resampling
from regrasp.model.stream import Camera, Records, Role, Signal, Stream, StreamSpec
from regrasp.model.validation import from_known_keys

TASK_STREAM = "task"
TASK_SPEC = StreamSpec(TASK_STREAM, Role.LABEL, "string", (1,))


class Regime(StrEnum):
    TELEOP = "teleop"
    INTERVENTION = "intervention"
    ROLLOUT = "rollout"
    PLAY = "play"
    UNKNOWN = "unknown"


class CutOrigin(TypedDict):
    """The number of a long recording, a span in it, and what a sheet of times said of that span."""

    episode: int
    start_ns: int
    end_ns: int
    facts: dict[str, Any] | None


@dataclass(frozen=True)
class Manifest:
    """What the source says about an episode. `None` means that it does not say.

    Attributes:
        task: The first instruction. The stream named `TASK_STREAM` has each sample's.
        rate_hz: The nominal rate; the streams have the real times.
        start_ns: The source's own time at which the episode's clock reads zero.
        context: Rig, operator, session and the like, where the format defines them.
        attributes: The source's other per-episode fields, as JSON.
        lead: The stream that sets the pace, where streams have rates of their own.
        time_base: The clock that all times are on: `header` or `log` in a bag, else a column's name.
        clock_fits: For each device clock that was moved onto it, the offset and drift.
        rate_is_assumed: The source has neither times nor a rate, so seconds mean nothing.
        cut: For a part of a long recording: where in that it lies.
    """

    task: str
    rate_hz: float
    embodiment: str | None = None
    regime: Regime = Regime.UNKNOWN
    simulated: bool | None = None
    start_ns: int = 0
    context: Mapping[str, Any] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    lead: str | None = None
    time_base: str | None = None
    clock_fits: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    rate_is_assumed: bool = False
    cut: CutOrigin | None = None

    @classmethod
    def from_json(cls, document: object) -> "Manifest":
        manifest = from_known_keys(cls, document)
        return replace(manifest, regime=Regime(manifest.regime))


@dataclass(frozen=True, eq=False)
class Episode:
    """One recording.

    Attributes:
        findings: What reading it showed, such as a missing video.
        stamps: For streams with a choice of clocks, the absolute times by each: `header` and `log`.
        as_recorded: The episode before a rig mapped it. Its ID is that one's.
        as_read: On the way out, the episode before any step. Labels are timed on its clock.
        resampling: Once it has a steady rate, the sample and the source's time of each frame.
    """

    manifest: Manifest
    streams: Mapping[str, Stream]
    findings: tuple[Finding, ...] = ()
    stamps: Mapping[str, Mapping[str, NDArray[np.int64]]] = field(default_factory=dict)
    as_recorded: "Episode | None" = None
    as_read: "Episode | None" = None
    resampling: Resampling | None = None

    @property
    def grid(self) -> Resampling:
        """`resampling`, of an episode that has been resampled."""
        assert self.resampling is not None
        return self.resampling

    @property
    def cameras(self) -> list[Camera]:
        return [stream for stream in self.streams.values() if isinstance(stream, Camera)]

    def signals(self, *roles: Role) -> list[Signal]:
        """The numeric streams with one of `roles`, or all of them."""
        numeric = (stream for stream in self.streams.values() if isinstance(stream, Signal))
        return [signal for signal in numeric if not roles or signal.spec.role in roles]

    @property
    def lead(self) -> Stream:
        """The stream whose samples count as the episode's frames."""
        if self.manifest.lead and self.manifest.lead in self.streams:
            return self.streams[self.manifest.lead]
        return next(iter(self.signals(Role.ACTION) or self.signals(Role.STATE) or self.streams.values()))

    @property
    def duration_s(self) -> float:
        times_s = self.lead.times_s
        return float(times_s.max() - times_s.min()) + 1 / self.manifest.rate_hz if len(times_s) else 0.0

    @property
    def tasks(self) -> list[str]:
        """The distinct instructions, in order of first use."""
        stream = self.streams.get(TASK_STREAM)
        return stream.values.unique().to_pylist() if isinstance(stream, Records) else [self.manifest.task]


Step = Callable[[Episode], Episode]
"""One thing that is done to an episode on its way out. It keeps each row's time in the source."""
