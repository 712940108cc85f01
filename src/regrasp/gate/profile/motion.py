"""When the robot moves: quickly, or slowly and steadily. It waits only where it does neither."""

from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array, runs, smooth
from regrasp.gate import constants as const
from regrasp.gate.measurement import Measurement
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.reference import Peers


@dataclass(frozen=True, eq=False)
class Motion:
    """The waits at either end, and the longest pause between them.

    `is_brisk` says for each row of the grid whether the body moves enough for a camera to see it.
    """

    lead_s: float
    tail_s: float
    pause_s: float
    pause_at_s: float
    is_brisk: Array


def motion_of(measured: Measurement, peers: Peers) -> Motion:
    return peers.robot.view(_motion, measured)


def working_s(measured: Measurement, peers: Peers) -> float:
    """Without the waits at its ends, so that trimming them makes no episode unusual."""
    motion, period_s = motion_of(measured, peers), 1 / measured.timing.rate_hz
    return max(measured.frames * period_s - motion.lead_s - motion.tail_s, period_s)


def _motion(measured: Measurement, robot: Peers) -> Motion:
    is_moving, is_brisk = _moving_rows(measured, robot)
    times_s, lead_s, tail_s, pause = measured.times_s, 0.0, 0.0, (0.0, 0.0)
    for start, stop in runs(~is_moving) if measured.signals else ():
        length_s = float(times_s[stop - 1] - times_s[start]) + 1 / measured.trace_hz
        if start == 0:
            lead_s = length_s
        elif stop == len(is_moving):
            tail_s = length_s
        else:
            pause = max(pause, (length_s, float(times_s[start])))
    return Motion(lead_s, tail_s, *pause, is_brisk)


def _moving_rows(measured: Measurement, robot: Peers) -> tuple[Array, Array]:
    channels, share = channels_of(robot), robot.limits.still_share
    travel, noise, least = (channels.figure(measured, f) / channels.scale for f in ("travel", "noise", "least_step"))
    size, is_gripper = np.maximum(travel, 1), channels.is_gripper | channels.is_two_way
    # A shaking that a joint shares with its command is motion, however much it looks like noise.
    is_far = travel > const.USED_SHARE
    moves = channels.moves(measured) | (is_far & (channels.is_followed | (channels.is_working & channels.is_position)))
    is_known = channels.is_routine | (is_far & channels.is_followed)
    noise = np.where(is_known, np.minimum(noise, const.AUDIBLE_SHARE * size), noise)  # More is motion.
    has_state = (channels.is_state & channels.is_position).any()
    poses = moves & (is_gripper | (channels.is_position & (channels.is_state | ~has_state)))
    samples = channels.samples(measured)
    rows = len(samples)
    half = min(max(round(const.STILL_WINDOW_S * measured.trace_hz / 2), 1), (rows - 1) // 2)
    path, is_brisk = samples[:, poses], np.zeros(rows, bool)
    before, middle, after = (path[start : rows - 2 * half + start] for start in (0, half, 2 * half))
    change, floor = np.abs(after - middle) + np.abs(middle - before), (const.WOBBLE_SIGMAS * noise)[poses]
    # A reading that flickers by one count has not moved, unless that count is a gripper's whole stroke.
    flicker = np.where((is_gripper & (travel > const.USED_SHARE)) | (noise > 0), 0, const.FLICKER_COUNTS * least)[poses]
    limit = np.maximum(share * size[poses] + floor, flicker)
    # A zigzag may be in the same place at all three rows, so the mean step between them counts too.
    covered = np.abs(np.diff(path, axis=0, prepend=path[:1])).cumsum(axis=0, dtype=np.float64)
    mean_step = (covered[2 * half :] - covered[: rows - 2 * half]) / max(2 * half, 1)
    is_busy = (np.maximum(change, mean_step) > limit).any(axis=1)
    is_brisk[half : rows - half] = (change > const.BRISK * share * size[poses] + floor)[:, ~is_gripper[poses]].any(1)
    # A base that drives at a steady speed changes no position that was recorded.
    rates = moves & channels.is_rate & ~(has_state & channels.is_state & (channels.hints == ""))
    slowest, highest = (share, const.NOTABLE_SHARE) if has_state else (const.LEAST_NOISE_SHARE, share)
    lowest = np.where(channels.rest == 0, slowest, share)  # A level of rest that was learned is less sure.
    speed_limit = np.clip(const.WOBBLE_SIGMAS * noise, lowest * size, np.maximum(lowest, highest) * size)[rates]
    is_busy |= (np.abs(samples[half : rows - half, rates]) > speed_limit).any(axis=1)
    if not has_state:
        # Jitter to and fro adds up to nothing that a camera sees.
        speeds = smooth(samples[:, rates & channels.is_state], const.PAIRING_SMOOTH_S * measured.trace_hz)
        is_brisk |= (np.abs(speeds) > const.BRISK * share).any(axis=1)
    is_moving = np.convolve(~is_busy, np.ones(2 * half + 1)) == 0
    # A step from one rest to another lies in no window that is still, and yet both its rows do.
    is_moving[1:] |= (np.abs(np.diff(path, axis=0)) > limit + floor).any(axis=1)
    least_move = const.LEAST_NOISE_SHARE * np.maximum(travel, const.USED_SHARE)
    path = path / np.max([2 * noise, 0.99 * least, least_move], axis=0)[poses]
    for start, stop in runs(~is_moving):
        near = slice(max(start - const.CREEP_STEPS, 0), stop + const.CREEP_STEPS)
        is_moving[near] |= _creeps(path[near])
    return is_moving, is_brisk


def _creeps(path: Array) -> Array:
    """The rows in which a channel keeps going one way, however slowly. `path` is in units of each channel's noise.

    Its means over successive blocks must each differ by more than the noise, and about evenly. Blocks double in
    length until they show a motion, and longer ones do not count, since they would reach into the rest beside it.
    """
    count = const.CREEP_STEPS
    path = path[:, np.ptp(path, axis=0) >= count]
    sums = np.cumsum(np.vstack([path[:1], path]) - path[0], axis=0)
    is_creeping, block = np.zeros(len(path), bool), 1
    while path.size and (windows := len(path) - (count + 1) * block + 1) > 0:
        means = (sums[block:] - sums[:-block]) / block
        steps = means[block:] - means[:-block]
        parts = np.array([steps[i * block : i * block + windows] for i in range(count)])
        parts *= np.sign(parts[0])
        least, most, inner = parts.min(axis=0), parts.max(axis=0), parts[1:-1].min(axis=0)
        is_steady = (least >= 1) & (most <= const.CREEP_UNEVENNESS * least) & ((inner <= 3) | (block == 1))
        for first, stop in runs(is_steady.any(axis=1)):
            # From the middle of the first block to that of the last, or to an end that is too near to tell apart.
            start = 0 if first <= block else first + block // 2
            is_creeping[start : None if windows - stop <= block else stop + count * block + block // 2] = True
        block *= 2
    return is_creeping
