"""When each gripper grasps and releases, and which way it closes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.ndimage import minimum_filter1d

from regrasp.recovery.motion import Array, EpisodeMotion, GripperChannels

_SWING, _SMALL_SWING = 0.3, 0.15  # A hand opens only a little to let go.
_MIDDLE = 0.55
_LEAST_HOLD_S, _BLOCKED_S = 0.3, 0.5
_SLACK, _BLOCKED_RATIO = 0.05, 2.5  # The first is a share of the gripper's travel.


@dataclass(frozen=True)
class HandMove:
    """A grasp or a release, in rows from `first` up to `stop`."""

    is_grasp: bool
    first: int
    stop: int


def swings(level: Array, least: float = _SWING) -> Iterator[tuple[int, int, int]]:
    """Each large move of a gripper: its direction, and the rows in which most of it happens."""
    turns, direction, lowest, highest = list[int](), 0, 0, 0
    values = level.tolist()
    for row, value in enumerate(values):
        lowest, highest = row if value <= values[lowest] else lowest, row if value >= values[highest] else highest
        if direction <= 0 and value - values[lowest] > least:
            turns, direction, highest = [*turns, lowest], 1, row
        elif direction >= 0 and values[highest] - value > least:
            turns, direction, lowest = [*turns, highest], -1, row
    for start, end in pairwise([*turns, highest if direction > 0 else lowest] if turns else []):
        share = (level[start : end + 1] - level[start]) / (level[end] - level[start])
        stop = int(np.argmax(share >= 0.8))
        first = int(np.flatnonzero(share[: stop + 1] <= 0.2)[-1])
        yield 1 if level[end] > level[start] else -1, start + first, start + stop + 1


def closes_upwards(gripper: GripperChannels, motions: Collection[EpisodeMotion], *, is_alone: bool) -> bool:
    """Few robots say which way that is. An object keeps the fingers short of their command, and only as they close.

    Where that does not show, most grippers are holding something in the middle of an episode.
    """
    if gripper.closes_upwards is not None:
        return gripper.closes_upwards
    if gripper.measured and motions:
        downwards, upwards = np.median([[_blocked(gripper, x, way).max() for way in (-1, 1)] for x in motions], axis=0)
        less, more = sorted((downwards, upwards))
        # Fingers that never meet their command are read in other units.
        if -_SLACK / 5 < less < _SLACK < more and more > _BLOCKED_RATIO * less:
            return bool(upwards > downwards)
    ways = 0
    for motion in motions:
        if moves := [*swings(motion.smoothed(gripper.level(motion)))]:
            before = [way for way, first, _ in moves if first < _MIDDLE * len(motion.values)]
            is_off_duty = not is_alone and len(before) in (0, len(moves))  # Two arms may take turns.
            ways += moves[(len(moves) - 1) // 2][0] if is_off_duty else before[-1] if before else moves[0][0]
    return ways > 0


def hand_moves(gripper: GripperChannels, upwards: bool, motion: EpisodeMotion) -> list[HandMove]:
    """Opening to make ready is no release, and closing the hand after its work is no grasp unless it is full."""
    moves, found = [*swings(motion.smoothed(gripper.level(motion)), _SMALL_SWING)], list[HandMove]()
    for (way, first, stop), opening in zip(moves, [*moves[1:], None], strict=False):
        if (way > 0) != upwards:
            continue
        if opening is None and (not found or _is_full(gripper, motion, way, stop)):
            found.append(HandMove(True, first, stop))
        elif opening and opening[1] - first >= _LEAST_HOLD_S * motion.rate_hz:
            found += [HandMove(True, first, stop), HandMove(False, *opening[1:])]
    return found


def _blocked(gripper: GripperChannels, motion: EpisodeMotion, way: int) -> Array:
    """For each row, how far the fingers stay short of a command that goes `way`."""
    measured = (motion.columns(gripper.measured).mean(axis=1) - gripper.low) / (gripper.high - gripper.low)
    return np.asarray(minimum_filter1d(way * (gripper.level(motion) - measured), int(_BLOCKED_S * motion.rate_hz) + 1))


def _is_full(gripper: GripperChannels, motion: EpisodeMotion, way: int, row: int) -> bool:
    """Whether the fingers stay blocked from `row` to the end, though they meet their command at other times."""
    if not gripper.measured or len(motion.values) - row < 2 * _BLOCKED_S * motion.rate_hz:
        return False
    blocked = _blocked(gripper, motion, way)
    return bool(np.median(blocked[row:]) > 2 * _SLACK > 2 * np.quantile(np.abs(blocked), 0.2))
