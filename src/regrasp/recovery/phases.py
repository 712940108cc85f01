"""Phases from gripper events and motion.

A task's script is the sequence of landmarks that most of its episodes share: gripper moves, or else halts. Each
episode is aligned with the script, so a phase has one number everywhere, and a second try repeats its numbers. With
several grippers only grasps and releases are landmarks, and two that come together, or in either order, are one.

Landmarks are the even phases, and the motion around them the odd ones. They are matched by where each comes, and after
what way. Where no name or rig says which channels are grippers, the gate's profile of the robot does. Unless a rig says
which way one closes, it "seems to close" the way in which an object blocks it, or else is taken to be closed in the
middle of an episode. The script is learned from episodes that are not held out, if the task has enough. Play and lone
corrections get no phases.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from regrasp.recovery.grasps import HandMove, closes_upwards, hand_moves, swings
from regrasp.recovery.motion import Array, EpisodeMotion, RobotBody, fit_body

IDLE = 0
_HALT, _BOTH = -1, -2
_TOGETHER_S, _COMMON = 1.5, 0.2
_STILL_SHARE, _SLOW_SHARE = 0.08, 0.3
_LEAST_PHASE_S, _MOST_WAIT_S, _LEAST_IDLE_S = 0.3, 1.0, 0.5
_MOST_LANDMARKS = 60
# Against a landmark's distance from its usual pose, which counts up to 1.5.
_UNDO, _SKIP, _IGNORE, _UNFINISHED = 0.6, 0.3, 1.7, 0.2
_SHORT_PATH = 0.1
_OUTSIDE = 0.4  # People open a hand before the task, and close it after.

Token = tuple[int, int]
"""A gripper's number and its direction, or a halt. Two hands together go in direction 1 to grasp, and -1 to release."""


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

    `holds_upwards` is which way each gripper seems to close. With `of_grasps`, no other gripper move is a landmark.
    """

    body: RobotBody
    tokens: list[Token]
    poses: list[list[float]]
    paths: list[float]
    brisk: float
    agreement: float
    holds_upwards: Sequence[bool] = ()
    of_grasps: bool = False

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
        if which == _BOTH:
            return f"both grippers {'grasp' if direction > 0 else 'release'}"
        gripper = self.body.grippers[which]
        if self.of_grasps:
            return f"{gripper.name} {'grasps' if (direction > 0) == self.holds_upwards[which] else 'releases'}"
        if gripper.closes_upwards is None and which < len(self.holds_upwards):
            return f"{gripper.name} seems to {'close' if (direction > 0) == self.holds_upwards[which] else 'open'}"
        if gripper.closes_upwards is None:
            return f"{gripper.name} opens or closes (reading {'up' if direction > 0 else 'down'})"
        return f"{gripper.name} {'closes' if (direction > 0) == gripper.closes_upwards else 'opens'}"

    def uses(self, gripper: int) -> bool:
        return any(which in (gripper, _BOTH) for which, _ in self.tokens)

    def hand_moves(self, motion: EpisodeMotion) -> Iterator[tuple[int, HandMove]]:
        """Each grasp and release, with its gripper's number, whether or not the script has it."""
        for which, (gripper, upwards) in enumerate(zip(self.body.grippers, self.holds_upwards, strict=False)):
            yield from ((which, move) for move in hand_moves(gripper, upwards, motion))


def fit_script(motions: Sequence[EpisodeMotion]) -> Script:
    """From episodes of one task that went well, as far as is known."""
    usual = Counter(tuple(motion.channels) for motion in motions).most_common(1)[0][0]
    motions = [motion for motion in motions if tuple(motion.channels) == usual]
    body = fit_body(motions)
    brisk = float(np.median([np.quantile(body.speed(motion), 0.9) for motion in motions])) or 1.0
    holds = [closes_upwards(gripper, motions, is_alone=len(body.grippers) == 1) for gripper in body.grippers]
    blank = Script(body, [], [], [], brisk, 0.0, holds, len(body.grippers) > 1)
    ways = ((), (1,), (-1,), (1, -1)) if len(body.grippers) == 2 else ((),)
    fits = (_fitted(blank, [_landmarks(blank, motion, own) for motion in motions], motions[0].rate_hz) for own in ways)
    return max(fits, key=lambda fit: fit[0])[1]


def _fitted(blank: Script, found: Sequence[Sequence[Landmark]], rate_hz: float) -> tuple[tuple[float, ...], Script]:
    """The commonest sequence, or where none is common the one that the episodes share most of; and its merit."""
    sequences = [tuple(one.token for one in own) for own in found]
    counts = Counter(sequence for sequence in sequences if len(sequence) <= _MOST_LANDMARKS)
    if not counts:
        return (), blank
    middle = float(np.median([len(sequence) for sequence in sequences]))

    def merit(tokens: tuple[Token, ...]) -> tuple[float, ...]:
        share, is_fit = counts[tokens] / len(found), bool(tokens) or counts[tokens] >= 0.8 * len(found)
        if share >= _COMMON:
            return is_fit, share, -abs(len(tokens) - middle), -len(tokens)
        # A landmark counts for the script if two episodes in three have it, and else against it.
        shared = sum(_shared(tokens, own) * count for own, count in counts.items()) / len(found)
        return is_fit, 0, 3 * shared - 2 * _shared(tokens, tokens), -len(tokens)

    tokens = max(sorted(counts), key=merit)
    alike = [own for own, sequence in zip(found, sequences, strict=True) if sequence == tokens]
    poses = np.median([[one.pose for one in own] for own in alike], axis=0).tolist()
    paths = np.median([[one.path for one in own] for own in alike], axis=0).tolist()
    agreement = counts[tokens] / len(found)
    # Where the order of two hands is no less regular apart, as in a handover, they are one only if they are quick.
    lengths = [one.stop - one.first for own in alike for one in own if one.token[0] == _BOTH]
    is_brief = not lengths or np.median(lengths) < _TOGETHER_S * rate_hz
    score = merit(tokens)
    score = (*score[:2], bool(is_brief), *score[2:]) if score[1] else score
    return score, replace(blank, tokens=list(tokens), poses=poses, paths=paths, agreement=agreement)


def _shared(one: Sequence[Token], other: Sequence[Token]) -> int:
    """The length of their longest common subsequence, in which a move of both hands counts twice."""
    lengths = [0] * (len(other) + 1)
    for token in one:
        weight = 2 if token[0] == _BOTH else 1
        matched = (before + weight * (token == own) for before, own in zip(lengths, other, strict=False))
        lengths = [0, *accumulate(map(max, lengths[1:], matched), max)]
    return lengths[-1]


def _landmarks(script: Script, motion: EpisodeMotion, together: Sequence[int]) -> list[Landmark]:
    """`together` has the directions in which two hands that move one after the other make one landmark."""
    body, brisk = script.body, script.brisk
    pose, speed = body.pose(motion), body.speed(motion) / brisk
    if script.of_grasps:
        spans = _grasp_spans(script, motion, together)
    else:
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


def _grasp_spans(script: Script, motion: EpisodeMotion, together: Sequence[int]) -> list[tuple[Token, int, int]]:
    moves, spans = sorted(script.hand_moves(motion), key=lambda pair: pair[1].first), list[tuple[Token, int, int]]()
    while moves:
        which, move = moves.pop(0)
        way, other = 1 if move.is_grasp else -1, moves[0][1] if moves and moves[0][0] != which else None
        if way in together and other and other.is_grasp == move.is_grasp:
            spans.append(((_BOTH, way), move.first, max(move.stop, moves.pop(0)[1].stop)))
        else:
            spans.append(((which, way if script.holds_upwards[which] else -way), move.first, move.stop))
    return spans


def find_phases(script: Script, motion: EpisodeMotion) -> list[Phase]:
    """They cover the episode without gaps."""
    speed, rate_hz = script.body.speed(motion) / script.brisk, motion.rate_hz
    found = _landmarks(script, motion, [way for which, way in script.tokens if which == _BOTH])
    steps = [(one, *step) for one, step in zip(found, _align(script, found), strict=True) if step]
    marks, done = [(0, 1)], 0  # From which row on each phase holds.
    for position, (landmark, number, after) in enumerate(steps):
        middle = (landmark.first + landmark.stop) // 2
        following = steps[position + 1][0] if position + 1 < len(steps) else None
        first, stop = _with_wait(landmark, speed, rate_hz)
        first = max(first, min(done, middle))
        done = min(stop, max((landmark.stop + following.first) // 2, middle + 1)) if following else stop
        # Letting go for a second try belongs to the way back, and is not the grasp that it undoes.
        marks += [(first, 2 * number), (done, 2 * after + 1)] if after == number else [(first, 2 * after + 1)]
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


def _is_like(script: Script, found: Token, token: Token) -> bool:
    """One hand's move stands for that of both, if the other's came too late or did not show."""
    if token[0] == _BOTH and found[0] != _BOTH:
        return token[1] == (found[1] if script.holds_upwards[found[0]] else -found[1])
    return found == token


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
        is_outside = {} if script.of_grasps else {0: landmark.token not in script.tokens[:1], count: True}
        following = [cost + (_OUTSIDE if is_outside.get(done) else _IGNORE) for done, cost in enumerate(costs)]
        choices: list[tuple[int, tuple[int, int] | None]] = [(done, None) for done in range(count + 1)]
        for index, token in enumerate(script.tokens):
            if _is_like(script, landmark.token, token):
                before = min(range(index + 1), key=lambda done: costs[done] + _SKIP * (index - done))
                cost, after = costs[before] + _SKIP * (index - before) + apart[index], index + 1
                # After the usual way, it is the next landmark wherever the object was put.
                way = np.log((landmark.path + _SHORT_PATH) / (script.paths[index] + _SHORT_PATH)) ** 2
                before, cost = (index, costs[index] + way) if costs[index] + way < cost else (before, cost)
            elif _is_like(script, (landmark.token[0], -landmark.token[1]), token):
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
