"""An episode's times and signals, at a size that a page can draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.model.channels import words
from regrasp.model.finding import plain_json
from regrasp.model.stream import Camera, Role, Signal, Stream
from regrasp.review.media import clip_rate, shown_cameras
from regrasp.review.session import ReviewSession

MOST_POINTS, MOST_CHANNELS, MOST_SIGNALS = 2000, 64, 40
_STEADY_S = 4e-7  # A span that is made from these times must still fall on its frames.
_DIGITS = 5
_KINDS = ("state", "action", "reward", "other")
_GAP_STEPS, _MOST_GAPS = 5, 200


@dataclass(frozen=True, kw_only=True)
class SampleTimes:
    """Steady ones are given by `start_s` and `step_s`. Others are listed, and never go back."""

    count: int
    start_s: float = 0
    step_s: float = 0
    times_s: list[float] | None = None


@dataclass(frozen=True)
class ShownCamera(SampleTimes):
    """Frame `n` of its video is shown from `n / video_hz`."""

    name: str
    width: int
    height: int
    video_hz: int


@dataclass(frozen=True)
class ShownChannel:
    number: int
    name: str
    unit: str | None
    values: list[float | None]


@dataclass(frozen=True)
class ShownSignal:
    """`gaps_after` has the samples that a silence follows."""

    name: str
    kind: str
    times_s: list[float]
    gaps_after: list[int]
    channels: list[ShownChannel]
    more_channels: int


@dataclass(frozen=True)
class EpisodeStreams:
    """`frames` has the times of the lead stream."""

    duration_s: float
    rate_is_assumed: bool
    frames: SampleTimes
    cameras: list[ShownCamera]
    signals: list[ShownSignal]
    more_signals: int


def describe_streams(session: ReviewSession, name: str) -> EpisodeStreams:
    episode = session.ref(name).load()
    signals = _in_order([signal for signal in episode.signals() if len(signal) and signal.spec.width])
    return EpisodeStreams(
        duration_s=episode.duration_s,
        rate_is_assumed=episode.manifest.rate_is_assumed,
        frames=_times(episode.lead),
        cameras=[_camera(camera) for camera in shown_cameras(episode)],
        signals=[_signal(signal) for signal in signals[:MOST_SIGNALS]],
        more_signals=len(signals[MOST_SIGNALS:]),
    )


def _in_order(signals: list[Signal]) -> list[Signal]:
    """A state, an action and a reward come first, so that a rig's many other states do not push them out of sight."""
    signals = sorted(signals, key=lambda one: (_KINDS.index(_kind(one)), not (one.values != one.values[0]).any()))
    firsts = {_kind(one): one.spec.name for one in reversed(signals) if _kind(one) != "other"}.values()
    return sorted(signals, key=lambda one: one.spec.name not in firsts)


def _kind(signal: Signal) -> str:
    if signal.spec.role in (Role.STATE, Role.ACTION):
        return signal.spec.role.value
    return "reward" if {"reward", "rewards"}.intersection(words(signal.spec.name)) else "other"


def _times(stream: Stream) -> SampleTimes:
    times_s, count = np.maximum.accumulate(stream.times_s), len(stream)
    start_s, step_s = (float(times_s[0]), float(np.ptp(times_s)) / max(count - 1, 1)) if count else (0.0, 0.0)
    if count and np.abs(times_s - start_s - step_s * np.arange(count)).max() > _STEADY_S:
        return SampleTimes(count=count, times_s=times_s.round(6).tolist())
    return SampleTimes(count=count, start_s=start_s, step_s=step_s)


def _camera(camera: Camera) -> ShownCamera:
    height, width = (*camera.spec.shape, 0, 0)[:2]
    return ShownCamera(camera.spec.name, width, height, clip_rate(camera), **vars(_times(camera)))


def _signal(signal: Signal) -> ShownSignal:
    """Channels that change come first where there are too many to show."""
    values = signal.values.reshape(len(signal), -1)
    moves = (values != values[0]).any(axis=0)
    kept = np.sort(np.argsort(~moves, kind="stable")[:MOST_CHANNELS])
    recorded_s = np.maximum.accumulate(signal.times_s)
    times_s, matrix = _thinned(recorded_s, values[:, kept].astype(np.float64))
    spec, units = signal.spec, signal.spec.channel_units
    channels = [
        ShownChannel(n, spec.channels[n] if spec.channels else f"[{n}]", units[n], _rounded(column))
        for n, column in zip(kept.tolist(), matrix.T, strict=True)
    ]
    gaps = (np.searchsorted(times_s, _gap_starts_s(recorded_s), "right") - 1).tolist()
    return ShownSignal(spec.name, _kind(signal), times_s.round(6).tolist(), gaps, channels, spec.width - len(kept))


def _gap_starts_s(times_s: NDArray[Any]) -> NDArray[Any]:
    """The silences that are long enough to see. A line across one would show motion that was never recorded."""
    if not len(steps_s := np.diff(times_s)):
        return times_s[:0]
    return np.compress(steps_s > max(_GAP_STEPS * np.median(steps_s), np.ptp(times_s) / _MOST_GAPS), times_s[:-1])


def _thinned(times_s: NDArray[Any], matrix: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The lowest and highest of each stretch, so that a spike or a NaN of one sample still shows."""
    if len(times_s) <= MOST_POINTS:
        return times_s, matrix
    firsts = np.linspace(0, len(times_s), MOST_POINTS // 2, endpoint=False).astype(int)
    lasts = np.append(firsts[1:], len(times_s)) - 1
    low, high, rises = (
        np.minimum.reduceat(matrix, firsts),
        np.maximum.reduceat(matrix, firsts),
        matrix[lasts] >= matrix[firsts],
    )
    pairs = np.stack([np.where(rises, low, high), np.where(rises, high, low)], axis=1)
    return np.stack([times_s[firsts], times_s[lasts]], axis=1).ravel(), pairs.reshape(-1, matrix.shape[1])


def _rounded(column: NDArray[Any]) -> list[float | None]:
    finite = column[np.isfinite(column)]
    spread = (float(np.ptp(finite)) or float(np.abs(finite).max())) if len(finite) else 0
    digits = int(np.clip(_DIGITS - np.ceil(np.log10(spread)), 0, 30)) if 0 < spread < np.inf else 0
    rounded: list[float | None] = column.round(digits).tolist()
    return rounded if len(finite) == len(column) else plain_json(rounded)
