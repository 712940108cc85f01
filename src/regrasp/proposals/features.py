"""What an episode looks like at each step, in terms that do not depend on its speed or on where the objects lay."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.ndimage import gaussian_filter1d

from regrasp.recovery.grasps import swings
from regrasp.recovery.motion import Array, EpisodeMotion, RobotBody

_USUAL_STEPS, _MOST_STEPS, _LONGEST_STEP_S = 120, 2000, 0.12
_STILL_PACE = 0.03
_SMOOTH_S = 0.06
_REACHES, _LAGS_S = (2, 6, 16, 40), (0.25, 0.6)
_FAR_STEPS, _FAR_S = 40, 3
_PARKED = 0.25  # The variance within an episode, over that between them.
_TREMOR = 0.05  # Of a brisk step.
FEWEST_ROWS, _PICTURES_HZ = 5, 10
_STEERING_S, _TARGET_FIT, _LEAST_STEERING_FIT = 0.5, 0.8, 0.5


@dataclass(frozen=True, eq=False)
class Steering:
    """Commands that say how to move, and the velocity of the body that each asks for.

    They change at once where the body lags, and go on while it pushes against something.
    """

    keys: Sequence[str]
    gains: Array

    @classmethod
    def fit(cls, body: RobotBody, motions: Sequence[EpisodeMotion]) -> "Steering | None":
        """`None` if the commands are only places to go to, which the body itself shows."""
        taken = {*body.keys, *(key for one in body.grippers for key in one.keys)}
        free = [{c.key for c in one.channels if c.is_command and c.hand is None} - taken for one in motions]
        if not body.keys or not free or not (keys := sorted(set.intersection(*free))):
            return None

        def pooled(parts: Iterable[Array]) -> Array:
            pairs = zip(motions, parts, strict=True)
            return np.concatenate([gaussian_filter1d(x, _STEERING_S * one.rate_hz, axis=0) for one, x in pairs])

        commands, pose = pooled(one.columns(keys) for one in motions), pooled(map(body.pose, motions))
        velocity = pooled(np.gradient(body.pose(one), axis=0) * one.rate_hz for one in motions)
        place = np.column_stack([pose, np.ones(len(pose))])
        unexplained = (commands - place @ np.linalg.lstsq(place, commands)[0]).var(axis=0)
        is_rate = (unexplained > (1 - _TARGET_FIT) * commands.var(axis=0)) & (np.ptp(commands, axis=0) > 1e-9)
        gains = np.linalg.lstsq(commands[:, is_rate], velocity, rcond=1e-3)[0]
        if np.mean((velocity - commands[:, is_rate] @ gains) ** 2) > (1 - _LEAST_STEERING_FIT) * np.mean(velocity**2):
            return None
        return cls(list(compress(keys, is_rate)), gains)


@dataclass(frozen=True, eq=False)
class EpisodeFeatures:
    """An episode on a steady clock, with a row for each sample.

    Attributes:
        pose: The body, with each channel in units of its range.
        drive: The velocity that the body is told to have, or else the one that it has.
        grips: Each gripper's level from 0 to 1.
        widths: The same as measured, for those whose level is a command. A held object shows here.
        looks: The pictures' main components, if phases are found from them.
        ends: The embeddings of the first and the last frame, `(2, patches, width)`, if pictures are used.
    """

    rate_hz: float
    duration_s: float
    pose: Array
    drive: Array
    grips: Array
    widths: Array
    looks: Array
    ends: Array | None = None

    @classmethod
    def of(cls, body: RobotBody, motion: EpisodeMotion, steering: Steering | None) -> "EpisodeFeatures":
        none = np.zeros((len(motion.values), 0))
        grips = np.column_stack([none, *(gripper.level(motion) for gripper in body.grippers)])
        widths = np.column_stack(
            [none, *(motion.columns(one.measured).mean(axis=1) for one in body.grippers if one.measured)]
        )
        pose = body.pose(motion)
        if steering and {*steering.keys} <= {channel.key for channel in motion.channels}:
            drive = motion.columns(steering.keys) @ steering.gains
        else:
            drive = np.gradient(motion.smoothed(pose), axis=0) * motion.rate_hz
        pose, drive = pose.astype(np.float32), drive.astype(np.float32)
        return cls(motion.rate_hz, motion.duration_s, pose, drive, grips, widths, none)

    @classmethod
    def blank(cls, duration_s: float) -> "EpisodeFeatures":
        """For an episode that has only pictures."""
        none = np.zeros((max(round(duration_s * _PICTURES_HZ), FEWEST_ROWS), 0), np.float32)
        return cls(len(none) / duration_s, duration_s, none, none, none, none, none)

    def __len__(self) -> int:
        return len(self.pose)

    @property
    def times_s(self) -> Array:
        return np.arange(len(self)) / self.rate_hz

    def without_looks(self) -> "EpisodeFeatures":
        return replace(self, looks=self.looks[:, :0])

    def smoothed(self, values: Array) -> Array:
        return np.asarray(gaussian_filter1d(values, max(_SMOOTH_S * self.rate_hz, 0.5), axis=0, mode="nearest"))

    def speed(self, values: Array) -> Array:
        return np.asarray(np.linalg.norm(np.gradient(self.smoothed(values), axis=0), axis=1) * self.rate_hz)


@dataclass(frozen=True, eq=False)
class Parked:
    """The channels that rest in every episode, but at other places, as an unused hand's do. They tell only the day."""

    columns: Mapping[str, Array]

    @classmethod
    def among(cls, episodes: Sequence[EpisodeFeatures]) -> "Parked":
        def parked(parts: Sequence[Array]) -> Array:
            within = np.mean([own.var(axis=0) for own in parts], axis=0)
            return np.asarray(within < _PARKED * np.var([own.mean(axis=0) for own in parts], axis=0))

        return cls({name: parked([getattr(one, name) for one in episodes]) for name in ("pose", "grips", "widths")})

    def without(self, own: EpisodeFeatures) -> EpisodeFeatures:
        """They start from zero, so a move of theirs still shows."""
        moved = {
            name: getattr(own, name) - getattr(own, name)[0] * is_parked for name, is_parked in self.columns.items()
        }
        return replace(own, **moved)


@dataclass(frozen=True)
class Pace:
    """A clock that runs while the robot moves or pushes and nearly stops while it rests, so a pause takes few steps.

    `brisk` and `firm` are the task's usual top speed and top drive, and `step_s` the length of a step at those.
    """

    brisk: float
    firm: float
    step_s: float

    @classmethod
    def fit(cls, trajectories: Sequence[EpisodeFeatures]) -> "Pace":
        brisk = float(np.median([np.quantile(one.speed(one.pose), 0.8) for one in trajectories])) or 1.0
        firm = float(np.median([np.quantile(_length(one.drive), 0.8) for one in trajectories])) or brisk
        active_s = np.median([cls(brisk, firm, 1).elapsed(one)[-1] for one in trajectories])
        return cls(brisk, firm, float(min(active_s / _USUAL_STEPS, _LONGEST_STEP_S)))

    def elapsed(self, own: EpisodeFeatures) -> Array:
        effort = np.maximum(own.speed(own.pose) / self.brisk, _length(own.smoothed(own.drive))[:, 0] / self.firm)
        activity = effort + own.speed(own.grips) + own.speed(own.looks) / 2
        return np.asarray(np.cumsum(_STILL_PACE + activity.clip(max=1.5)) / own.rate_hz)

    def rows(self, own: EpisodeFeatures) -> Array:
        elapsed = self.elapsed(own)
        steps = int(np.clip(elapsed[-1] / self.step_s, 4, _MOST_STEPS))
        return self._evenly(elapsed, steps)

    def features(self, own: EpisodeFeatures, rows: Array) -> Array:
        """`(steps, features)`: where it is, where it has come from, and where it is going."""
        pose, grips = between(own.smoothed(own.pose), rows), between(own.grips, rows)
        place = np.column_stack([pose, grips, between(own.widths, rows), between(own.looks, rows)])
        speeds, steps = own.speed(own.pose) / self.brisk, np.arange(len(rows))
        speed, drive = between(speeds, rows), self._heading(between(own.drive, rows))
        columns = [place, drive, speed, pose - pose[0], _length(pose - pose[0]), pose[-1] - pose]
        columns += [steps.clip(max=_FAR_STEPS), steps[::-1].clip(max=_FAR_STEPS)]
        columns.append(((rows[-1] - rows) / own.rate_hz).clip(max=_FAR_S))
        # By the real clock too, on which a short wait shows.
        doing = np.column_stack([self._heading(own.smoothed(own.drive)), speeds, own.grips])
        for lag_s in (*_LAGS_S, *(-lag_s for lag_s in _LAGS_S)):
            columns.append(between(doing, (rows + lag_s * own.rate_hz).clip(0, len(own) - 1)))
        for reach in (*_REACHES, *(-reach for reach in _REACHES)):
            other = (steps + reach).clip(0, len(rows) - 1)
            change = place[other] - place
            distance = _length(way := change[:, : pose.shape[1]])
            direction = way / (distance + _TREMOR * abs(reach) * self.brisk * self.step_s)
            columns += [change, distance, direction, speed[other], drive[other]]
        for level in grips.T:  # An object is where the gripper next moves, wherever it was put.
            moves = np.array([(0, 0), *((way, (a + b) // 2) for way, a, b in swings(level)), (0, len(rows) - 1)])
            following = np.searchsorted(moves[1:-1, 1], steps, "right") + 1
            for ways, at in (moves[following].T, moves[following - 1].T):
                apart = pose[at] - pose
                columns += [apart, _length(apart), ways * (_FAR_STEPS - np.abs(at - steps)).clip(1)]
        return np.column_stack(columns).astype(np.float32)

    def course(self, own: EpisodeFeatures, values: Array, points: int) -> Array:
        """`values` at moments that lie evenly along the episode."""
        return between(values, self._evenly(self.elapsed(own), points))

    def way(self, pose: Array, steps: int) -> Array:
        """The direction in which each step's `pose` goes on, which is shorter where it barely moves."""
        ahead = pose[(np.arange(len(pose)) + steps).clip(max=len(pose) - 1)] - pose
        return np.asarray(ahead / (_length(ahead) + self.brisk * self.step_s))

    def _heading(self, drive: Array) -> Array:
        """Its direction, which does not depend on the speed, and its strength."""
        strength = _length(drive) / self.firm
        return np.column_stack([drive / self.firm / (strength + 2 * _TREMOR), strength])

    @staticmethod
    def _evenly(elapsed: Array, count: int) -> Array:
        return np.asarray(np.interp(np.linspace(elapsed[0], elapsed[-1], count), elapsed, np.arange(len(elapsed))))


def between(values: Array, rows: Array) -> Array:
    low = np.minimum(rows.astype(int), len(values) - 2)
    share = (rows - low).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[low] * (1 - share) + values[low + 1] * share)


def _length(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors, axis=1, keepdims=True))
