"""What is kept of an episode once it has been measured. Times are in seconds from its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from regrasp.model.finding import Finding
from regrasp.model.moments import Moments

Array = NDArray[Any]
Span = Sequence[float]


@dataclass(frozen=True, eq=False)
class SignalSummary:
    """A state or action stream. Each array but `glitches` has an entry for each channel.

    Attributes:
        is_rotation: Whether it wrapped or flipped, or is named as something that may.
        low, high, centre, first, last: Of the signal with its angles unwrapped and its spikes removed.
        scale: Its travel, raised for channels that barely move to a part of their neighbours'.
        moves: Whether that travel stands out from its noise.
        is_switch: Whether it sits at two or three levels, as many grippers do.
        roughness: Nearly the largest change of slope, leaving out a few extremes.
        noise: The root mean square of the change of slope.
        stale: How far the first sample lies off the path, as when it is left over from the episode before.
        glitch: The furthest that one or two samples leave the path and return.
        glitches: A row for each of the largest such samples: its number, its channel, and how far it is off.
        jump: The largest single step that stands out from those before and after it.
        step: The largest step of any kind.
        away_share: The share of the samples that differ from the median.
    """

    role: str
    is_gripper: Array
    is_velocity: Array
    is_force: Array
    is_rotation: Array
    low: Array
    high: Array
    centre: Array
    first: Array
    last: Array
    scale: Array
    moves: Array
    is_switch: Array
    roughness: Array
    noise: Array
    stale: Array
    glitch: Array
    glitch_at_s: Array
    glitches: Array
    jump: Array
    jump_at_s: Array
    step: Array
    step_at_s: Array
    lowest_at_s: Array
    highest_at_s: Array
    away_share: Array

    @property
    def travel(self) -> Array:
        return self.high - self.low

    @property
    def is_position(self) -> Array:
        return ~(self.is_velocity | self.is_force)


@dataclass(frozen=True, eq=False)
class Invalid:
    """Where a stream holds NaN or infinity. `samples` lists them, with their channels, if all are isolated."""

    frames: int
    channels: Sequence[int]
    span: Span
    samples: Sequence[Sequence[int]]


@dataclass(frozen=True, eq=False)
class Stillness:
    """The waits at either end, and the longest pause between them."""

    lead_s: float
    tail_s: float
    pause: Span

    @property
    def pause_s(self) -> float:
        return self.pause[1] - self.pause[0]


@dataclass(frozen=True, eq=False)
class Timing:
    """`camera_skew` has the two cameras whose own capture times differ most, by how much, and when."""

    is_recorded: bool
    rate_hz: float
    jitter_s: float
    longest_step: Span
    backward_step: Span | None
    repeated_times: int
    camera_skew: tuple[str, str, float, float] | None


@dataclass(frozen=True, eq=False)
class Pictures:
    """What decoding showed. Each frozen span comes with the seconds for which the robot moved in it."""

    black: Sequence[Span]
    blank: Sequence[Span]
    frozen: Sequence[Span]
    is_still: bool


@dataclass(frozen=True, eq=False)
class CameraSummary:
    """`pictures` is `None` where nothing was decoded; `damage` says where and why decoding failed."""

    frames: int
    expected_frames: int
    digest: str
    pictures: Pictures | None
    damage: tuple[float, str] | None

    @property
    def is_lifeless(self) -> bool:
        return self.pictures is not None and bool(self.pictures.black or self.pictures.blank or self.pictures.is_still)


@dataclass(frozen=True, eq=False)
class Measurement:
    """One episode, measured alone.

    Attributes:
        findings: What reading it showed.
        moments: Of every numeric stream, as recorded.
        ranks: For each declared quantile, how many values lie clearly below it and how many clearly above.
    """

    id: str
    signal_digest: str
    task: str
    embodiment: str | None
    frames: int
    duration_s: float
    rate_hz: float
    findings: Sequence[Finding]
    signals: Mapping[str, SignalSummary]
    invalid: Mapping[str, Invalid]
    moments: Mapping[str, Moments]
    ranks: Mapping[str, Mapping[str, Array]]
    stillness: Stillness | None
    timing: Timing
    cameras: Mapping[str, CameraSummary]
