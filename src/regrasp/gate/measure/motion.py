"""When the robot moves: quickly, or slowly and steadily. It waits only where it does neither."""

from collections.abc import Mapping, Sequence

import numpy as np

from regrasp.align.clocks import typical_step
from regrasp.align.series import Array, median, runs
from regrasp.gate.measure.updates import smallest_step
from regrasp.gate.measurement import SignalSummary, Stillness
from regrasp.model.channels import channel_words
from regrasp.model.episode import Episode
from regrasp.model.stream import Role, StreamSpec

_WINDOW_S = 0.5
_DRIVING_SHARE = 0.1
_LEAST_SHARE = 0.001  # Of a channel's travel: the noise that is assumed of a sensor that shows none.
_RESTING_SHARE = 0.2
_SWITCHING_SHARE = 0.03
_WOBBLE_PER_SIGMA = 5.64  # The median size of the fourth difference of white noise.
_PARTS, _UNEVENNESS = 4, 8
TWO_ARMS, _ONE_SIDED = 10, 5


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
                if spec.width >= TWO_ARMS and not spec.channels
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
    is_step = np.zeros(frames - 1, bool)
    poses: list[Array] = [np.empty((frames, 0))]
    tolerances: list[Array] = [np.empty(0)]
    for summary, clean in signals:
        noise, resolution = _noise(clean)
        is_pose = summary.is_position & ((summary.role == Role.STATE) | (not has_state))
        moves = summary.moves | (summary.travel > np.maximum(12 * noise, 4 * resolution))
        counts = moves & (is_pose | summary.is_gripper) & summary.is_position
        before, middle, after = (clean[i : frames - 2 * half + i, counts] for i in (0, half, 2 * half))
        change, scale = np.abs(after - middle) + np.abs(middle - before), summary.scale[counts]
        bends = np.abs(np.diff(clean[:, counts], 2, axis=0))
        floor = np.minimum(2 * median(bends), 8 * noise[counts]) if frames > 2 else 0
        # A reading that flickers by one count has not moved, unless that count is a gripper's whole stroke.
        flicker = np.where(summary.is_gripper | (noise > 0), 0, 2.01 * resolution)[counts]
        is_busy |= (change > np.maximum(still_share * scale + floor, flicker)).any(axis=1)
        is_body = (is_pose & ~summary.is_gripper & summary.moves)[counts]
        is_brisk[half : frames - half] |= (change > 4 * still_share * scale + floor)[:, is_body].any(axis=1)
        # A step from one rest to another lies in no window that is still, and yet both its rows do.
        limit = np.where(_is_two_way(summary, clean), 0, np.inf)
        limit[counts] = np.maximum(still_share * scale + 8 * noise[counts], flicker)
        is_step |= (np.abs(np.diff(clean, axis=0)) > limit).any(axis=1)
        # A base that drives at a steady speed changes no position that was recorded.
        least, most = (still_share, _DRIVING_SHARE) if has_state else (_LEAST_SHARE, still_share)
        speed_limit = np.clip(6 * noise, least * summary.scale, max(least, most) * summary.scale)
        drives = summary.is_velocity & summary.moves
        is_busy |= (np.abs(clean[half : frames - half, drives]) > speed_limit[drives]).any(axis=1)
        poses.append(clean[:, counts])
        least_step = _LEAST_SHARE * np.maximum(summary.travel, _RESTING_SHARE * summary.scale)
        tolerances.append(np.max([2 * noise, 0.99 * resolution, least_step], axis=0)[counts])
    is_moving = np.convolve(~is_busy, np.ones(2 * half + 1)) == 0
    is_moving[1:] |= is_step
    path = np.hstack(poses) / np.concatenate(tolerances)
    for start, stop in runs(~is_moving):
        rows = slice(max(start - _PARTS, 0), stop + _PARTS)
        is_moving[rows] |= _creeps(path[rows])
    return is_moving, is_brisk


def _noise(values: Array) -> tuple[Array, Array]:
    """Each channel's standard deviation at rest, and its smallest step. Fourth differences hold little motion."""
    resolution = smallest_step(np.abs(np.diff(values, axis=0)))
    wobble = np.abs(np.diff(values, 4, axis=0))
    noise = median(wobble) / _WOBBLE_PER_SIGMA if len(wobble) else np.zeros(values.shape[1])
    return noise, np.where(np.isfinite(resolution), resolution, 0)


def _is_two_way(summary: SignalSummary, values: Array) -> Array:
    """A gripper that is only ever open or shut, and is not named as one."""
    is_wide = summary.travel >= 0.5 * np.maximum(np.abs(summary.low), np.abs(summary.high))
    is_seldom = np.count_nonzero(np.diff(values, axis=0), axis=0) <= max(2, _SWITCHING_SHARE * len(values))
    is_large = summary.travel >= np.minimum(1, _DRIVING_SHARE * summary.scale)
    return np.asarray(summary.is_switch & ~summary.moves & ~summary.is_force & is_wide & is_seldom & is_large)


def _creeps(path: Array) -> Array:
    """The rows in which a channel keeps going one way, however slowly. `path` is in units of each channel's noise.

    Its means over successive blocks must each differ by more than the noise, and about evenly. Blocks double in
    length until they show a motion, and longer ones do not count, since they would reach into the rest beside it.
    """
    path = path[:, np.ptp(path, axis=0) >= _PARTS]
    sums = np.cumsum(np.vstack([path[:1], path]) - path[0], axis=0)
    is_creeping, block = np.zeros(len(path), bool), 1
    while path.size and (windows := len(path) - (_PARTS + 1) * block + 1) > 0:
        means = (sums[block:] - sums[:-block]) / block
        steps = means[block:] - means[:-block]
        parts = np.array([steps[i * block : i * block + windows] for i in range(_PARTS)])
        parts *= np.sign(parts[0])
        least, most, inner = parts.min(axis=0), parts.max(axis=0), parts[1:-1].min(axis=0)
        is_steady = (least >= 1) & (most <= _UNEVENNESS * least) & ((inner <= 3) | (block == 1))
        for first, stop in runs(is_steady.any(axis=1)):
            # From the middle of the first block to that of the last, or to an end that is too near to tell apart.
            start = 0 if first <= block else first + block // 2
            is_creeping[start : None if windows - stop <= block else stop + _PARTS * block + block // 2] = True
        block *= 2
    return is_creeping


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
