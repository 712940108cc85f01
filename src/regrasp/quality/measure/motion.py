"""When the robot moves."""

from collections.abc import Mapping, Sequence

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.model.channels import channel_words
from regrasp.model.episode import Episode
from regrasp.model.stream import Role, StreamSpec
from regrasp.quality.measure.series import Array, runs
from regrasp.quality.measurement import SignalSummary, Stillness

_WINDOW_S = 0.5
_DRIVING_SHARE = 0.1
_TWO_ARMS, _ONE_SIDED = 10, 5


def moving_rows(
    episode: Episode, signals: Mapping[str, tuple[SignalSummary, Array]], still_share: float
) -> tuple[Array, Array]:
    """Two masks over the lead's samples: any part moves; and the body moves briskly enough to be seen."""
    lead, rate_hz = episode.lead, episode.manifest.rate_hz
    has_state = any(summary.role == Role.STATE and summary.is_position.any() for summary, _ in signals.values())
    is_paired = {name: len(episode.streams[name]) == len(lead) for name in signals}
    paired = [entry for name, entry in signals.items() if is_paired[name]]
    masks = _moving_frames(paired, len(lead), rate_hz, still_share, has_state)
    for name in (name for name in signals if not is_paired[name]):
        times_s = np.maximum.accumulate(episode.streams[name].times_s)
        own = _moving_frames(
            [signals[name]], len(times_s), 1 / (typical_step(times_s) or 1 / rate_hz), still_share, has_state
        )
        for mask, own_mask in zip(masks, own, strict=True):
            mask |= np.interp(lead.times_s, times_s, own_mask, left=0, right=0) > 0.5
    return masks


def is_left_handed(signals: Sequence[tuple[StreamSpec, SignalSummary]]) -> bool:
    """The arms are told apart by name, else as the halves of a state that is wide enough for two."""
    travel = {"left": 0.0, "right": 0.0}
    for spec, summary in signals:
        if summary.role != Role.STATE:
            continue
        for channel in np.flatnonzero(summary.is_position & ~summary.is_gripper).tolist():
            by_place = (
                {"left" if 2 * channel < spec.width else "right"}
                if spec.width >= _TWO_ARMS and not spec.channels
                else set()
            )
            for side in (channel_words(spec, channel) & travel.keys()) or by_place:
                travel[side] += float(summary.travel[channel]) + 1e-30
    return travel["left"] > _ONE_SIDED * travel["right"] > 0


def _moving_frames(
    signals: Sequence[tuple[SignalSummary, Array]], frames: int, rate_hz: float, still_share: float, has_state: bool
) -> tuple[Array, Array]:
    half = min(max(round(_WINDOW_S * rate_hz / 2), 1), (frames - 1) // 2)
    is_busy, is_brisk = np.zeros(frames - 2 * half, bool), np.zeros(frames, bool)
    for summary, clean in signals:
        is_pose = summary.is_position & ((summary.role == Role.STATE) | (not has_state))
        counts = summary.moves & (is_pose | summary.is_gripper) & summary.is_position
        before, middle, after = (clean[i : frames - 2 * half + i, counts] for i in (0, half, 2 * half))
        change = (np.abs(after - middle) + np.abs(middle - before)) / summary.scale[counts]
        floor = (
            2 * np.median(np.abs(np.diff(clean[:, counts], 2, axis=0)), axis=0) / summary.scale[counts]
            if frames > 2
            else 0
        )
        is_busy |= (change > still_share + floor).any(axis=1)
        is_body = (is_pose & ~summary.is_gripper)[counts]
        is_brisk[half : frames - half] |= (change > 4 * still_share + floor)[:, is_body].any(axis=1)
        # A base that drives at a steady speed changes no position that was recorded.
        driving = np.abs(clean[half : frames - half, summary.is_velocity & summary.moves])
        is_busy |= (
            driving
            > (_DRIVING_SHARE if has_state else still_share) * summary.scale[summary.is_velocity & summary.moves]
        ).any(axis=1)
    in_still_window = np.convolve(~is_busy, np.ones(2 * half + 1)) > 0
    return ~in_still_window, is_brisk


def measure_stillness(is_moving: Array, times_s: Array, rate_hz: float) -> Stillness:
    lead_s = tail_s = 0.0
    pauses = [(0.0, 0.0)]
    for start, stop in runs(~is_moving):
        span = float(times_s[start]), float(times_s[stop - 1] + 1 / rate_hz)
        if start == 0:
            lead_s = span[1] - span[0]
        elif stop == len(is_moving):
            tail_s = span[1] - span[0]
        else:
            pauses.append(span)
    return Stillness(lead_s, tail_s, max(pauses, key=lambda span: span[1] - span[0]))
