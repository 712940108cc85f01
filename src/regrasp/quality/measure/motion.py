"""When the robot moves."""

from collections.abc import Sequence

import numpy as np

from regrasp.model.stream import Role
from regrasp.quality.measure.series import Array, runs
from regrasp.quality.measurement import SignalSummary, Stillness

_WINDOW_S = 0.5
_DRIVING_SHARE = 0.1


def moving_frames(
    signals: Sequence[tuple[SignalSummary, Array]], frames: int, rate_hz: float, still_share: float
) -> tuple[Array, Array]:
    """Two masks over the frames: any part moves, a gripper included; and the body moves briskly enough to be seen."""
    has_state = any(summary.role == Role.STATE and summary.is_position.any() for summary, _ in signals)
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
