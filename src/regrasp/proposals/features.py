"""What an episode looks like at each step, in terms that do not depend on its speed or on where the objects lay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from regrasp.recovery.motion import Array, EpisodeMotion, RobotBody
from regrasp.recovery.phases import swings

_USUAL_STEPS, _MOST_STEPS, _LONGEST_STEP_S = 120, 2000, 0.12
_STILL_PACE = 0.1
_SMOOTH_S = 0.06
_REACHES = (1, 4, 12)
_FAR_STEPS = 40
_TREMOR = 0.05  # Of a brisk step.
_RETRY_SHARE, _FEWEST_ROWS, _PICTURES_HZ = 0.4, 5, 10


@dataclass(frozen=True, eq=False)
class EpisodeFeatures:
    """An episode on a steady clock, with a row for each sample.

    Attributes:
        pose: The body, with each channel in units of its range.
        grips: Each gripper's level from 0 to 1.
        widths: The same as measured, for those whose level is a command. A held object shows here.
        looks: The pictures' main components, if phases are found from them.
        ends: The embeddings of the first and the last frame, `(2, patches, width)`, if pictures are used.
    """

    rate_hz: float
    duration_s: float
    pose: Array
    grips: Array
    widths: Array
    looks: Array
    ends: Array | None = None

    @classmethod
    def of(cls, body: RobotBody, motion: EpisodeMotion) -> "EpisodeFeatures":
        none = np.zeros((len(motion.values), 0))
        grips = np.column_stack([none, *(gripper.level(motion) for gripper in body.grippers)])
        widths = np.column_stack(
            [none, *(motion.columns(one.measured).mean(axis=1) for one in body.grippers if one.measured)]
        )
        return cls(motion.rate_hz, motion.duration_s, body.pose(motion), grips, widths, none)

    @classmethod
    def blank(cls, duration_s: float) -> "EpisodeFeatures":
        """For an episode that has only pictures."""
        none = np.zeros((max(round(duration_s * _PICTURES_HZ), _FEWEST_ROWS), 0), np.float32)
        return cls(len(none) / duration_s, duration_s, none, none, none, none)

    def __len__(self) -> int:
        return len(self.pose)

    @property
    def times_s(self) -> Array:
        return np.arange(len(self)) / self.rate_hz

    def at(self, rows: Array) -> "EpisodeFeatures":
        """Rows may lie between samples."""
        pose, grips, widths, looks = (between(part, rows) for part in (self.pose, self.grips, self.widths, self.looks))
        return EpisodeFeatures(self.rate_hz, len(rows) / self.rate_hz, pose, grips, widths, looks)

    def smoothed(self, values: Array) -> Array:
        return np.asarray(gaussian_filter1d(values, max(_SMOOTH_S * self.rate_hz, 0.5), axis=0, mode="nearest"))

    def speed(self, values: Array) -> Array:
        return np.asarray(np.linalg.norm(np.gradient(self.smoothed(values), axis=0), axis=1) * self.rate_hz)


@dataclass(frozen=True)
class Pace:
    """A clock that runs while the robot moves and nearly stops while it rests, so a pause takes few steps.

    `brisk` is the task's usual top speed, and `step_s` the length of a step at that speed.
    """

    brisk: float
    step_s: float

    @classmethod
    def fit(cls, trajectories: Sequence[EpisodeFeatures]) -> "Pace":
        brisk = float(np.median([np.quantile(one.speed(one.pose), 0.8) for one in trajectories])) or 1.0
        active_s = np.median([cls(brisk, 1).elapsed(one)[-1] for one in trajectories])
        return cls(brisk, float(min(active_s / _USUAL_STEPS, _LONGEST_STEP_S)))

    def elapsed(self, own: EpisodeFeatures) -> Array:
        activity = own.speed(own.pose) / self.brisk + own.speed(own.grips) + own.speed(own.looks) / 2
        return np.asarray(np.cumsum(_STILL_PACE + activity.clip(max=1.5)) / own.rate_hz)

    def rows(self, own: EpisodeFeatures) -> Array:
        elapsed = self.elapsed(own)
        steps = int(np.clip(elapsed[-1] / self.step_s, 4, _MOST_STEPS))
        return self._evenly(elapsed, steps)

    def features(self, own: EpisodeFeatures, rows: Array) -> Array:
        """`(steps, features)`: where it is, where it has come from, and where it is going."""
        pose, grips = between(own.smoothed(own.pose), rows), between(own.grips, rows)
        place = np.column_stack([pose, grips, between(own.widths, rows), between(own.looks, rows)])
        speed, steps = between(own.speed(own.pose) / self.brisk, rows), np.arange(len(rows))
        columns = [place, pose - pose[0], np.linalg.norm(pose - pose[0], axis=1), speed]
        for reach in (*_REACHES, *(-reach for reach in _REACHES)):
            other = (steps + reach).clip(0, len(rows) - 1)
            change = place[other] - place
            distance = np.linalg.norm(way := change[:, : pose.shape[1]], axis=1, keepdims=True)
            direction = way / (distance + _TREMOR * abs(reach) * self.brisk * self.step_s)
            columns += [change, distance, direction, speed[other]]
        for level in grips.T:  # An object is where the gripper next moves, wherever it was put.
            moves = np.array([(0, 0), *((way, (a + b) // 2) for way, a, b in swings(level)), (0, len(rows) - 1)])
            following = np.searchsorted(moves[1:-1, 1], steps, "right") + 1
            for ways, at in (moves[following].T, moves[following - 1].T):
                apart = pose[at] - pose
                columns += [apart, np.linalg.norm(apart, axis=1), ways * (_FAR_STEPS - np.abs(at - steps)).clip(1)]
        return np.column_stack(columns).astype(np.float32)

    def course(self, own: EpisodeFeatures, values: Array, points: int) -> Array:
        """`values` at moments that lie evenly along the episode."""
        return between(values, self._evenly(self.elapsed(own), points))

    @staticmethod
    def _evenly(elapsed: Array, count: int) -> Array:
        return np.asarray(np.interp(np.linspace(elapsed[0], elapsed[-1], count), elapsed, np.arange(len(elapsed))))


def varied(own: EpisodeFeatures, spread: Array, rng: np.random.Generator) -> tuple[EpisodeFeatures, Array]:
    """The episode as it might have gone, and for each of its rows the original row whose phase it has.

    It goes at other speeds and a little elsewhere, by `spread`. It may pause, go back and try again, start late or
    end early. Going back counts as the phase that is tried again.
    """
    knots = np.linspace(0, len(own) - 1, 6)
    dwell = np.exp(rng.normal(0, 0.2) + np.interp(np.arange(len(own)), knots, rng.normal(0, 0.2, len(knots))))
    dwell[rng.integers(len(own))] += rng.uniform(0.5, 3) * own.rate_hz * (rng.random() < 0.5)
    clock = np.cumsum(dwell)
    rows = like = np.interp(np.arange(clock[0], clock[-1]), clock, np.arange(len(own)))
    if rng.random() < _RETRY_SHARE:
        turn = int(rng.uniform(0.2, 0.8) * len(rows))
        back = int(rng.uniform(0, 0.7) * turn)
        undone = rows[turn : back : -int(rng.integers(1, 4))]
        like = np.concatenate([rows[:turn], np.full(len(undone), rows[back]), rows[back:]])
        rows = np.concatenate([rows[:turn], undone, rows[back:]])
    kept = slice(int(len(rows) * max(rng.uniform(-1, 0.25), 0)), int(len(rows) * min(rng.uniform(0.4, 2.5), 1)))
    if len(rows[kept]) < _FEWEST_ROWS:
        return own, np.arange(len(own))
    made, offsets = own.at(rows[kept]), rng.normal(size=(3, len(spread))) * spread
    pose = made.pose + between(offsets, rows[kept] * 2 / (len(own) - 1))
    widths = made.widths + rng.normal(0, 0.4) * (made.widths - made.widths[0])  # A hand may close on nothing.
    return replace(made, pose=pose, widths=widths), np.rint(like[kept]).astype(int)


def between(values: Array, rows: Array) -> Array:
    low = np.minimum(rows.astype(int), len(values) - 2)
    share = (rows - low).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[low] * (1 - share) + values[low + 1] * share)
