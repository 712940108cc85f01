"""What is kept of an episode once it has been measured. Times are in seconds from its start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from regrasp.formats.control import Control
from regrasp.model.finding import Finding
from regrasp.model.moments import Moments

Array = NDArray[Any]
Span = Sequence[float]

TRACE_LEVELS = 65535


@dataclass(frozen=True, eq=False)
class SignalSummary:
    """A state or action stream. Each array but `glitches` and `resets_s` has an entry for each channel.

    Attributes:
        low, high, centre, first, last: Of the signal with its angles unwrapped and its spikes removed.
        moves: Whether its travel stands out from its noise.
        is_switch: Whether it sits at two or three levels, as many grippers do.
        noise: The standard deviation of what is no motion.
        resolution: One count, where the values show that they come in counts; else 0.
        update_hz: The rate of new readings if rows repeat them, else 0. Roughness, glitches and jumps go by readings.
        pace: The usual step from one reading to the next, as a share of the standard deviation.
        away_share, change_share: The share of the samples that differ from the median, and from the one before.
        roughness: Nearly the largest change of slope, leaving out a few extremes.
        stale: How far the first sample lies off the path, as when it is left over from the episode before.
        glitch: The furthest that samples leave the path and return.
        glitches: A row for each of the largest brief ones: its number, its channel, and how far it is off.
        jump: The largest single step that stands out from those before and after it.
        step, least_step: The largest step of any kind, and the smallest.
        chatter: How often it leaps to and fro in its busiest second, and when that begins and ends.
        resets_s: The times at which several channels leap back to where the episode began.
    """

    role: str
    low: Array
    high: Array
    centre: Array
    first: Array
    last: Array
    lowest_at_s: Array
    highest_at_s: Array
    moves: Array
    is_switch: Array
    has_wrapped: Array
    noise: Array
    resolution: Array
    least_step: Array
    update_hz: Array
    pace: Array
    away_share: Array
    change_share: Array
    roughness: Array
    stale: Array
    glitch: Array
    glitch_at_s: Array
    glitches: Array
    jump: Array
    jump_at_s: Array
    step: Array
    step_at_s: Array
    chatter: Array
    resets_s: Array

    @property
    def travel(self) -> Array:
        return self.high - self.low


@dataclass(frozen=True, eq=False)
class Trace:
    """The channels that change, on the episode's grid, from 0 at each one's `low` to `TRACE_LEVELS` at its `high`."""

    channels: Array
    samples: Array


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
        drift_s: When the view was last seen in its earlier place.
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
    drift_s: float = 0.0


@dataclass(frozen=True, eq=False)
class Pictures:
    """What decoding showed.

    Attributes:
        frozen, stalls: The longest spans of one picture. A stall ends in a leap.
        flow: Motion in a grid of cells, for each step of the episode's grid.
        quarters: The brightness of each quarter of the picture, on that grid.
        update_hz: The rate of new pictures if frames repeat them, else 0.
        stale: How many pictures come before a cut near the start, when it is, its size in grey levels, and whether
            it is plain: at the very start, and far beyond any change near it.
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
    stale: tuple[int, float, float, bool] | None = None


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
        control: Its regime and outcome, without the spans.
        is_terminated: Its source says that the task itself ended.
        trace_hz, times_s: The rate and the times of the grid on which traces and flow lie.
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
    timing: Timing
    cameras: Mapping[str, CameraSummary]
    has_task_field: bool
    is_rate_assumed: bool
    is_demonstration: bool
    control: Control
    is_simulated: bool
    is_terminated: bool
    trace_hz: float
    times_s: Array
    traces: Mapping[str, Trace]
    zero_fills: Mapping[str, ZeroFill]

    @property
    def layout(self) -> tuple[tuple[str, int], ...]:
        """Each signal's name and width."""
        return tuple(sorted((name, len(summary.low)) for name, summary in self.signals.items()))

    @cached_property
    def views(self) -> dict[object, Any]:
        """What `Peers.view` has worked out from it. This is never stored."""
        return {}

    def rows_between(self, start_s: float, end_s: float) -> slice:
        """Of the grid on which traces and flow lie."""
        return slice(*self.times_s.searchsorted([start_s - 1e-6, end_s - 1e-6]))

    def pictures(self, camera: str) -> Pictures | None:
        return self.cameras[camera].pictures if camera in self.cameras else None

    def looks(self, camera: str) -> Looks | None:
        return self.cameras[camera].looks if camera in self.cameras else None
