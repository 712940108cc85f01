"""An example as it might have gone, so that a few plain ones teach retries, slips and early ends too."""

from dataclasses import dataclass, fields, replace

import numpy as np

from regrasp.proposals.features import FEWEST_ROWS, EpisodeFeatures, between
from regrasp.recovery.grasps import swings
from regrasp.recovery.motion import Array

_RETRY_SHARE, _SLIP_SHARE = 0.25, 0.3
_GRIPPER_S, _RUN_UP_S = 0.4, 1.0


@dataclass(frozen=True, eq=False)
class _Rows:
    """The columns of `EpisodeFeatures`, and for each row the original row whose phase it has."""

    pose: Array
    drive: Array
    grips: Array
    widths: Array
    looks: Array
    like: Array

    def __len__(self) -> int:
        return len(self.like)

    def __getitem__(self, rows: slice | Array) -> "_Rows":
        return _Rows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: "_Rows") -> "_Rows":
        return _Rows(*(np.concatenate([getattr(x, field.name) for x in (self, other)]) for field in fields(self)))


def varied(own: EpisodeFeatures, spread: Array, rng: np.random.Generator) -> tuple[EpisodeFeatures, Array]:
    """A variation, and for each of its rows the original row whose phase it has.

    It goes at other speeds and a little elsewhere, by `spread`. It may pause, retry, slip, start late or end early.
    """
    made, luck = _elsewhere(_retimed(own, rng), spread, rng), rng.random()
    if len(made) >= FEWEST_ROWS and luck < _RETRY_SHARE + _SLIP_SHARE:
        made = _retried(made, own.rate_hz, rng) if luck < _RETRY_SHARE else _slipped(made, rng)
    if len(made := _cut_short(made, own.rate_hz, rng)) < FEWEST_ROWS:
        return own, np.arange(len(own))
    columns = made.pose, made.drive, made.grips, made.widths, made.looks
    return EpisodeFeatures(own.rate_hz, len(made) / own.rate_hz, *columns), np.rint(made.like).astype(int)


def _retimed(own: EpisodeFeatures, rng: np.random.Generator) -> _Rows:
    knots, steps = np.linspace(0, len(own) - 1, 6), np.arange(len(own))
    dwell = np.exp(rng.normal(0, 0.2) + np.interp(steps, knots, rng.normal(0, 0.2, len(knots))))
    dwell[rng.integers(len(own))] += rng.uniform(0.5, 3) * own.rate_hz * (rng.random() < 0.5)
    clock = np.cumsum(dwell)
    rows = np.interp(np.arange(clock[0], clock[-1] + 1), clock, steps)
    pose, drive, grips, widths, looks = (
        between(x, rows) for x in (own.pose, own.drive, own.grips, own.widths, own.looks)
    )
    return _Rows(pose, drive * np.gradient(rows).clip(max=1.5)[:, None], grips, widths, looks, rows)


def _elsewhere(made: _Rows, spread: Array, rng: np.random.Generator) -> _Rows:
    pose = made.pose + between(rng.normal(size=(3, len(spread))) * spread, 2 * made.like / made.like[-1])
    widths = made.widths + rng.normal(0, 0.4) * (made.widths - made.widths[0])  # A hand may close on nothing.
    return replace(made, pose=pose, widths=widths)


def _retried(made: _Rows, rate_hz: float, rng: np.random.Generator) -> _Rows:
    """It goes back, the way that it came or by another. That counts as the run-up to what it tries again."""
    turn = int(rng.uniform(0.2, 0.8) * len(made))
    back = int(rng.uniform(0, 0.8) * turn)
    if rng.random() < 0.3:
        way = made[turn : back : -int(rng.integers(1, 4))]
        way = replace(way, drive=-way.drive)
    else:
        count = max(int(rng.uniform(0.4, 1.2) * rate_hz), 2)
        share, change = np.linspace(0, 1, count)[:, None], made.pose[back] - made.pose[turn]
        detour = rng.normal(0, 0.3, len(change)) * np.linalg.norm(change)
        pose = made.pose[turn] + share * change + np.sin(np.pi * share) * detour
        hand = made[np.full(count, rng.choice([back, -1]))]  # As it was there, or as it is after letting go.
        opened = (share * count / (_GRIPPER_S * rate_hz)).clip(max=1)
        widths = made.widths[turn] + opened * (hand.widths - made.widths[turn])
        looks = made.looks[turn] + share * (made.looks[back] - made.looks[turn])
        way = replace(hand, pose=pose, drive=np.gradient(pose, axis=0) * rate_hz, widths=widths, looks=looks)
    like = made.like[max(back - int(_RUN_UP_S * rate_hz), 0)]
    return made[:turn] + replace(way, like=np.full(len(way), like)) + made[back:]


def _slipped(made: _Rows, rng: np.random.Generator) -> _Rows:
    """The hands let go too soon, and the arms go on as they would have."""
    if not (moves := [own for level in made.grips.T if (own := [first for _, first, _ in swings(level)])]):
        return made
    *_, held, released = 0, *moves[rng.integers(len(moves))]
    early, rows = int(held + rng.uniform(0.3, 1) * (released - held)), np.arange(len(made))
    rows[early:] = (rows[early:] + released - early).clip(max=len(made) - 1)
    return replace(made, grips=made.grips[rows], widths=made.widths[rows])


def _cut_short(made: _Rows, rate_hz: float, rng: np.random.Generator) -> _Rows:
    """It may start late. It may end early, at once or after standing still."""
    first, stop = int(len(made) * max(rng.uniform(-1, 0.25), 0)), int(len(made) * rng.uniform(0.4, 2.5))
    if stop >= len(made) or rng.random() < 0.5:
        return made[first:stop]
    still = made[np.full(int(rng.uniform(0.5, 3) * rate_hz), stop)]
    return made[first:stop] + replace(still, drive=0 * still.drive)
