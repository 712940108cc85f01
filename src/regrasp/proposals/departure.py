"""When a failure leaves the course of the successes.

Its body's path is matched with each success's, at any pace, which says what the hands should be doing at each step. It
fails where a hand or the body is most unlike them for longest, or else where it stands still for good.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

from regrasp.proposals.features import EpisodeFeatures, Pace, between
from regrasp.recovery.motion import Array

_MOST_GUIDES, _AHEAD_STEPS = 5, 3
_LATE_START, _WARPS = 0.1, np.array([0.1, 0, 0.1])  # What it costs to go on by two of a guide's steps, one or none.
_HAND_SLACK, _BODY_SLACK = 0.03, 0.2  # Added to the successes' spread, which a few understate.
_ODD, _MOST_EVIDENCE = 4, 2  # In such spreads, for one step.
_ASTRAY, _FAR_ASTRAY = 12, 36  # The evidence of a run of steps.
_OTHER_GRIP, _ODD_GRIP_STEPS = 0.5, 10
_STILL, _STALL_S, _UNFINISHED, _FINISHED = 0.3, 1.0, 0.8, 0.9


@dataclass(frozen=True, eq=False)
class _Course:
    """For each step of the task's pace: its row, where the body is, where it heads, and the hands."""

    rows: Array
    place: Array
    way: Array
    hands: Array

    @property
    def path(self) -> Array:
        return np.hstack([self.place, self.way]) if self.place.size else self.hands


class Courses:
    """Of at least one success."""

    def __init__(self, successes: Sequence[EpisodeFeatures], pace: Pace) -> None:
        self._pace, guides = pace, successes[:_MOST_GUIDES]
        self._widths = np.ptp(np.concatenate([one.widths for one in guides]), axis=0) + 1e-9
        self._guides = [self._course(one) for one in guides]

    def failure_s(self, own: EpisodeFeatures) -> float | None:
        course = self._course(own)
        if not course.path.size:
            return None
        matches = [(guide, _matched(cdist(course.path, guide.path))) for guide in self._guides]
        hands, spread = _departures(course.hands, [guide.hands[steps] for guide, steps in matches])
        body = np.linalg.norm(_departures(course.place, [guide.place[steps] for guide, steps in matches]), axis=2)
        oddness = np.column_stack([hands / (spread + _HAND_SLACK), body[0] / (body[1] + _BODY_SLACK)])
        evidence, step = max(map(_strongest_run, (oddness - _ODD).clip(-_MOST_EVIDENCE, _MOST_EVIDENCE).T))
        still = int(np.flatnonzero(np.diff(self._pace.elapsed(own), prepend=-1) * own.rate_hz > _STILL)[-1])
        done = np.median([steps[-1] / len(guide.rows) for guide, steps in matches])
        has_stalled = done < _UNFINISHED and len(own) - still > _STALL_S * own.rate_hz
        is_astray = evidence > (_FAR_ASTRAY if has_stalled else 0 if done > _FINISHED else _ASTRAY)
        return float(min(course.rows[step], still) if is_astray else still) / own.rate_hz

    def has_odd_hands(self, own: EpisodeFeatures) -> bool:
        """Whether, for a while, a hand is open where each success's was closed, or the other way round."""
        course = self._course(own)
        if not (course.place.size and course.hands.size):
            return False
        apart = (np.abs(course.hands - one.hands[_matched(cdist(course.path, one.path))]) for one in self._guides)
        signs = (np.where(own.max(axis=1) > _OTHER_GRIP, 1, -1) for own in apart)
        return all(_strongest_run(own)[0] >= _ODD_GRIP_STEPS for own in signs)

    def _course(self, own: EpisodeFeatures) -> _Course:
        rows = self._pace.rows(own)
        pose, hands = between(own.smoothed(own.pose), rows), np.hstack([own.grips, own.widths / self._widths])
        place = np.hstack([pose, between(own.looks, rows)])
        return _Course(rows, place, self._pace.way(pose, _AHEAD_STEPS) / 2, between(hands, rows))


def _departures(values: Array, expected: Sequence[Array]) -> Array:
    """How far `values` are from the middle of those `expected`, and how far those are spread about it."""
    middle = np.median(expected, axis=0)
    return np.array([np.abs(values - middle), 1.5 * np.median(np.abs(expected - middle), axis=0)])


def _strongest_run(evidence: Array) -> tuple[float, int]:
    """The greatest sum of neighbouring steps, and the first of them."""
    totals = np.r_[0, evidence.cumsum()]
    rises = totals - np.minimum.accumulate(totals)
    return float(rises.max()), int(totals[: rises.argmax() + 1].argmin())


def _matched(distances: Array) -> list[int]:
    """For each step, that of the guide, by dynamic time warping. The attempt may end anywhere along the guide."""
    costs = np.pad(distances, ((0, 0), (2, 0)), constant_values=np.inf)
    costs[0, 3 + int(_LATE_START * distances.shape[1]) :] = np.inf
    for before, own in pairwise(costs):
        own[2:] += np.minimum(np.minimum(before[:-2] + _WARPS[0], before[2:] + _WARPS[2]), before[1:-1])
    steps = [int(costs[-1].argmin())]
    for before in costs[-2::-1]:
        steps.append(steps[-1] - 2 + int((before[steps[-1] - 2 : steps[-1] + 1] + _WARPS).argmin()))
    return [step - 2 for step in reversed(steps)]
