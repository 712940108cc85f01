"""What is kept of an episode once it has been measured. Times are in seconds from its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from regrasp.model.finding import Finding
from regrasp.model.moments import Moments

Array = NDArray[Any]
Span = Sequence[float]

PROFILE_POINTS = 21
TRACE_LEVELS = 65535


@dataclass(frozen=True, eq=False)
class SignalSummary:
    """A state or action stream. Each array but `glitches` and `resets_s` has an entry for each channel.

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
        update_hz: The rate of new readings if rows repeat them, else 0. Roughness, glitches and jumps go by readings.
        resolution: One count, where the values show that they come in counts; else 0.
        resets_s: The times at which several channels leap back to where the episode began.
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
    update_hz: Array
    resolution: Array
    resets_s: Array

    @property
    def travel(self) -> Array:
        return self.high - self.low

    @property
    def is_position(self) -> Array:
        return ~(self.is_velocity | self.is_force)


@dataclass(frozen=True, eq=False)
class Trace:
    """The channels that change, from 0 at each one's `low` to `TRACE_LEVELS` at its `high`.

    `samples` lie on the episode's grid, and may stop before its end. `profile` lies evenly along its whole path.
    """

    channels: Array
    samples: Array
    profile: Array


@dataclass(frozen=True, eq=False)
class Holds:
    """Spans, each followed by more figures. Leaps are shares of a channel's scale, and speeds shares per second.

    Attributes:
        whole: No joint changes at all. Then the leap that ends it, and the speeds before and after.
        single: One joint stays at its extreme, or stays to the end. Then it, its value, and the same two speeds.
        chatter: The second in which a gripper reverses most. Then its channel, how often, and its swing.
    """

    whole: Sequence[Span]
    single: Sequence[Span]
    chatter: Sequence[Span]


@dataclass(frozen=True, eq=False)
class Invalid:
    """Where a stream holds NaN or infinity. `samples` lists them, with their channels, if all are isolated."""

    frames: int
    channels: Sequence[int]
    span: Span
    samples: Sequence[Sequence[int]]


@dataclass(frozen=True, eq=False)
class ZeroFill:
    """Commands that are exactly 0 while their joints are elsewhere. The rest is about the first of `channels`."""

    channels: Sequence[int]
    span: Span
    joint: tuple[str, int]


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
class Looks:
    """How a camera's pictures look. The first six arrays have an entry for each sampled frame.

    Attributes:
        highlight: The level that the brightest hundredth of the picture exceeds.
        clipped: The share of colour values at the top of their range.
        contrast, sharpness: The strength of coarse detail; and of fine detail, as a share of that.
        background, opening: Thumbnails: the median in colour, and the first in grey.
        settled: Where in the background most frames agree.
        life: For each cell, the contrast that it reaches in a quarter of the frames.
        hues: How much there is of each hue.
        steadiness: The share of the picture that stays put: high for a fixed camera, low for one that rides.
        drift: How far the view moved right and down from the first third to the last, and how well it then matched.
    """

    at_s: Array
    brightness: Array
    highlight: Array
    clipped: Array
    contrast: Array
    sharpness: Array
    background: Array
    opening: Array
    settled: Array
    life: Array
    hues: Array
    steadiness: float
    drift: Sequence[float]


@dataclass(frozen=True, eq=False)
class Pictures:
    """What decoding showed.

    Attributes:
        frozen, stalls: Spans of one picture, each with the seconds for which the robot moved in it. A stall ends
            in a leap.
        flow: Motion in a grid of cells, for each step of the episode's grid.
        quarters: The brightness of each quarter of the picture, on that grid.
        update_hz: The rate of new pictures if frames repeat them, else 0.
        stale: How many pictures come before a cut at the very start, when it is, and its size in grey levels.
    """

    black: Sequence[Span]
    blank: Sequence[Span]
    frozen: Sequence[Span]
    stalls: Sequence[Span]
    is_still: bool
    looks: Looks | None = None
    flow: Array | None = None
    quarters: Array | None = None
    update_hz: float = 0.0
    stale: tuple[int, float, float] | None = None


@dataclass(frozen=True, eq=False)
class CameraSummary:
    """`pictures` is `None` where nothing was decoded; `damage` says where and why decoding failed."""

    frames: int
    expected_frames: int
    digest: str
    pictures: Pictures | None
    damage: tuple[float, str] | None

    @property
    def looks(self) -> Looks | None:
        return self.pictures.looks if self.pictures else None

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
        has_task_field: Whether its format has a place for an instruction.
        is_demonstration: False for play, rollouts and failures, which need not look like the task done well.
        is_terminated: Its source says that the task itself ended.
        is_left_handed: It has two arms, and all but ignores the second.
        trace_hz: The rate of the grid on which traces and flow lie.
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
    has_task_field: bool
    is_rate_assumed: bool
    is_demonstration: bool
    is_simulated: bool
    is_terminated: bool
    is_left_handed: bool
    trace_hz: float
    traces: Mapping[str, Trace]
    holds: Mapping[str, Holds]
    zero_fills: Mapping[str, ZeroFill]

    def rows_between(self, start_s: float, end_s: float) -> slice:
        """Of the grid on which traces and flow lie."""
        per_s = self.trace_hz / self.timing.rate_hz * self.frames / self.duration_s  # Gaps in the clock hold no rows.
        return slice(max(round(start_s * per_s), 0), max(round(end_s * per_s), 0))

    def pictures(self, camera: str) -> Pictures | None:
        return self.cameras[camera].pictures if camera in self.cameras else None

    def looks(self, camera: str) -> Looks | None:
        return self.cameras[camera].looks if camera in self.cameras else None
