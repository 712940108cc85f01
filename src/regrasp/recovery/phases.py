"""Phases from gripper events and motion.

A task's script is the sequence of landmarks that most of its episodes share: gripper moves, or else halts. Each
episode is aligned with the script, so a phase has one number everywhere, and a second try repeats its numbers.

Landmarks are the even phases, and the motion around them the odd ones. They are matched by where each comes, and after
what way. Where no name or rig says which channels are grippers, the gate's profile of the robot does. Unless a rig says
which way one closes, it is taken to be closed in the middle of an episode, and "seems to close". The script is learned
from episodes that are not held out, if the task has enough. Play and lone corrections get no phases.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from regrasp.recovery.motion import Array, EpisodeMotion, GripperChannels, RobotBody, fit_body

IDLE = 0
_HALT = -1
_SWING = 0.3
_STILL_SHARE, _SLOW_SHARE = 0.08, 0.3
_LEAST_PHASE_S, _MOST_WAIT_S, _LEAST_IDLE_S = 0.3, 1.0, 0.5
_MOST_LANDMARKS = 60
# Against a landmark's distance from its usual pose, which counts up to 1.5.
_UNDO, _SKIP, _IGNORE, _UNFINISHED = 0.6, 0.3, 1.7, 0.2
_SHORT_PATH, _HOLDING = 0.1, 0.55
_OUTSIDE = 0.4  # People open a hand before the task, and close it after.

Token = tuple[int, int]
"""A gripper's number and its direction, or a halt."""


@dataclass(frozen=True, eq=False)
class Landmark:
    """`path` is how far the body has moved since the landmark before."""

    token: Token
    first: int
    stop: int
    pose: Array
    path: float


@dataclass(frozen=True)
class Phase:
    """Odd numbers lie between the script's landmarks, and even ones at them; 0 is idle time at either end."""

    number: int
    start_s: float
    end_s: float
    is_retry: bool = False


@dataclass(frozen=True)
class Script:
    """`brisk` is the task's usual top speed, and `agreement` the share of episodes with exactly these landmarks.

    `holds_upwards` is which way each gripper seems to close.
    """

    body: RobotBody
    tokens: list[Token]
    poses: list[list[float]]
    paths: list[float]
    brisk: float
    agreement: float
    holds_upwards: Sequence[bool] = ()

    @property
    def count(self) -> int:
        return 2 * len(self.tokens) + 1

    def describe(self, number: int) -> str:
        if number == IDLE:
            return "idle"
        if number % 2:
            return "move" if number == 1 else f"move after {self.describe(number - 1)}"
        which, direction = self.tokens[number // 2 - 1]
        if which == _HALT:
            return "halt"
        gripper = self.body.grippers[which]
        if gripper.closes_upwards is None and which < len(self.holds_upwards):
            return f"{gripper.name} seems to {'close' if (direction > 0) == self.holds_upwards[which] else 'open'}"
        if gripper.closes_upwards is None:
            return f"{gripper.name} opens or closes (reading {'up' if direction > 0 else 'down'})"
        return f"{gripper.name} {'closes' if (direction > 0) == gripper.closes_upwards else 'opens'}"


def fit_script(motions: Sequence[EpisodeMotion]) -> Script:
    """From episodes of one task that went well, as far as is known."""
    usual = Counter(tuple(motion.channels) for motion in motions).most_common(1)[0][0]
    motions = [motion for motion in motions if tuple(motion.channels) == usual]
    body = fit_body(motions)
    brisk = float(np.median([np.quantile(body.speed(motion), 0.9) for motion in motions])) or 1.0
    found = [landmarks(body, motion, brisk) for motion in motions]
    sequences = [tuple(one.token for one in own) for own in found]
    counts = Counter(sequence for sequence in sequences if len(sequence) <= _MOST_LANDMARKS)
    if not counts:
        return Script(body, [], [], [], brisk, 0.0)
    # The commonest; of equally common ones, the nearest to the usual length, and then the shorter.
    middle = np.median([len(sequence) for sequence in sequences])
    tokens = min(
        counts, key=lambda s: (not s and counts[s] < 0.8 * len(found), -counts[s], abs(len(s) - middle), len(s), s)
    )
    alike = [own for own, sequence in zip(found, sequences, strict=True) if sequence == tokens]
    poses = np.median([[one.pose for one in own] for own in alike], axis=0).tolist()
    paths = np.median([[one.path for one in own] for own in alike], axis=0).tolist()
    holds = [closes_upwards(gripper, motions) for gripper in body.grippers]
    return Script(body, list(tokens), poses, paths, brisk, counts[tokens] / len(found), holds)


def closes_upwards(gripper: GripperChannels, motions: Iterable[EpisodeMotion]) -> bool:
    """Few robots say which way that is, but most are holding something in the middle of an episode."""
    if gripper.closes_upwards is not None:
        return gripper.closes_upwards
    ways = (
        next((way for way, first, _ in reversed(moves) if first < _HOLDING * len(motion.values)), moves[0][0])
        for motion in motions
        if (moves := [*swings(motion.smoothed(gripper.level(motion)))])
    )
    return sum(ways) > 0


def landmarks(body: RobotBody, motion: EpisodeMotion, brisk: float) -> list[Landmark]:
    pose, speed = body.pose(motion), body.speed(motion) / brisk
    spans = [
        ((which, direction), first, stop)
        for which, gripper in enumerate(body.grippers)
        for direction, first, stop in swings(motion.smoothed(gripper.level(motion)))
    ]
    if not body.grippers:
        from scipy.signal import find_peaks  # Importing it takes longer than an audit of a small store.

        halts = find_peaks(-speed, height=-_SLOW_SHARE, prominence=0.4, distance=max(motion.rate_hz, 1))[0]
        spans = [((_HALT, 0), int(row), int(row) + 1) for row in halts]
    spans.sort(key=lambda span: span[1] + span[2])
    middles = [(first + stop) // 2 for _, first, stop in spans]
    paths = np.diff(np.cumsum(speed * brisk / motion.rate_hz)[middles], prepend=0).tolist()
    return [Landmark(*span, pose[middle], path) for span, middle, path in zip(spans, middles, paths, strict=True)]


def swings(level: Array) -> Iterator[tuple[int, int, int]]:
    """Each large move of a gripper: its direction, and the rows in which most of it happens."""
    turns, direction, lowest, highest = list[int](), 0, 0, 0
    values = level.tolist()
    for row, value in enumerate(values):
        lowest, highest = row if value <= values[lowest] else lowest, row if value >= values[highest] else highest
        if direction <= 0 and value - values[lowest] > _SWING:
            turns, direction, highest = [*turns, lowest], 1, row
        elif direction >= 0 and values[highest] - value > _SWING:
            turns, direction, lowest = [*turns, highest], -1, row
    for start, end in pairwise([*turns, highest if direction > 0 else lowest] if turns else []):
        share = (level[start : end + 1] - level[start]) / (level[end] - level[start])
        stop = int(np.argmax(share >= 0.8))
        first = int(np.flatnonzero(share[: stop + 1] <= 0.2)[-1])
        yield 1 if level[end] > level[start] else -1, start + first, start + stop + 1


def find_phases(script: Script, motion: EpisodeMotion) -> list[Phase]:
    """They cover the episode without gaps."""
    speed, rate_hz = script.body.speed(motion) / script.brisk, motion.rate_hz
    found = landmarks(script.body, motion, script.brisk)
    steps = [(one, *step) for one, step in zip(found, _align(script, found), strict=True) if step]
    marks, done = [(0, 1)], 0  # From which row on each phase holds.
    for position, (landmark, number, after) in enumerate(steps):
        middle = (landmark.first + landmark.stop) // 2
        following = steps[position + 1][0] if position + 1 < len(steps) else None
        first, stop = _with_wait(landmark, speed, rate_hz)
        first = max(first, min(done, middle))
        done = min(stop, max((landmark.stop + following.first) // 2, middle + 1)) if following else stop
        marks += [(first, 2 * number), (done, 2 * after + 1)]
    is_busy = speed > _STILL_SHARE
    for landmark in found:
        is_busy[landmark.first : landmark.stop] = True
    numbers = np.zeros(len(speed), int)
    for row, number in marks:
        numbers[row:] = number
    busy = np.flatnonzero(is_busy)
    if not len(busy) and script.body.keys:
        numbers[:] = IDLE
    for ends in (numbers[: busy[0]], numbers[busy[-1] + 1 :]) if len(busy) and script.body.keys else ():
        if len(ends) >= _LEAST_IDLE_S * rate_hz:
            ends[ends % 2 == 1] = IDLE
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
    phases, is_reached = [], {IDLE: False}
    for first, stop in pairwise(edges):
        number, end_s = int(numbers[first]), motion.duration_s if stop == len(numbers) else stop / rate_hz
        phases.append(Phase(number, first / rate_hz, end_s, is_reached.get(number, False)))
        is_reached[number] = number != IDLE
    return phases


def phase_before(phases: Sequence[Phase], time_s: float) -> int | None:
    """A policy that has stalled is idle, but it stalled in some phase."""
    working = [phase.number for phase in phases if phase.start_s < time_s and phase.number != IDLE]
    return working[-1] if working else 1 if phases else None


def _with_wait(landmark: Landmark, speed: Array, rate_hz: float) -> tuple[int, int]:
    """The time for which the arm waits for its gripper belongs to the gripper's phase."""
    short = max(round(_LEAST_PHASE_S * rate_hz) - (landmark.stop - landmark.first), 0)
    first, stop = max(landmark.first - short // 2, 0), min(landmark.stop + short - short // 2, len(speed))
    while first > max(landmark.first - _MOST_WAIT_S * rate_hz, 0) and speed[first - 1] < _SLOW_SHARE / 2:
        first -= 1
    while stop < min(landmark.stop + _MOST_WAIT_S * rate_hz, len(speed)) and speed[stop] < _SLOW_SHARE / 2:
        stop += 1
    return first, stop


def _align(script: Script, found: Sequence[Landmark]) -> list[tuple[int, int] | None]:
    """For each landmark, its number in the script and how many of those are done after it; `None` if it has none.

    The cheapest path, where a landmark may be the next one, a later one, the undoing of the last one, or noise.
    """
    count, poses = len(script.tokens), np.array(script.poses)
    costs: list[float] = [0.0, *[np.inf] * count]
    trail: list[list[tuple[int, tuple[int, int] | None]]] = []
    for landmark in found:
        # Only what one pose is further than the nearest counts, because a whole session can lie to one side.
        distances = np.linalg.norm(poses - landmark.pose, axis=1) if count else np.zeros(1)
        apart = np.minimum(distances**2 - distances.min() ** 2, 1.5).tolist()
        is_outside = {0: landmark.token not in script.tokens[:1], count: True}
        following = [cost + (_OUTSIDE if is_outside.get(done) else _IGNORE) for done, cost in enumerate(costs)]
        choices: list[tuple[int, tuple[int, int] | None]] = [(done, None) for done in range(count + 1)]
        for index, token in enumerate(script.tokens):
            if token == landmark.token:
                before = min(range(index + 1), key=lambda done: costs[done] + _SKIP * (index - done))
                cost, after = costs[before] + _SKIP * (index - before) + apart[index], index + 1
                # After the usual way, it is the next landmark wherever the object was put.
                way = np.log((landmark.path + _SHORT_PATH) / (script.paths[index] + _SHORT_PATH)) ** 2
                before, cost = (index, costs[index] + way) if costs[index] + way < cost else (before, cost)
            elif token == (landmark.token[0], -landmark.token[1]):
                before, cost, after = index + 1, costs[index + 1] + _UNDO + apart[index], index
            else:
                continue
            if cost < following[after]:
                following[after], choices[after] = cost, (before, (index + 1, after))
        costs = following
        trail.append(choices)
    state = min(range(count + 1), key=lambda done: costs[done] + _UNFINISHED * (count - done))
    steps = []
    for choices in reversed(trail):
        state, step = choices[state]
        steps.append(step)
    return steps[::-1]
