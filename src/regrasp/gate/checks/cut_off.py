"""Recordings that stop before the task's usual end.

Such an episode is short, and its path fits the beginning of its peers' better than the whole. A cut in the last third
cannot be told from a quick attempt.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import at_places
from regrasp.gate import constants as const
from regrasp.gate.checks.outliers import log_duration
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.reference import Peers, Reference, thinned, too_few_peers
from regrasp.gate.result import NotChecked
from regrasp.gate.score import IN_GROUPS, Spread
from regrasp.model.finding import Finding, Severity


@dataclass(frozen=True)
class _Fit:
    """`part` is the beginning of the task that fits best, and `misfit` how that compares with fitting all of it.

    `distance` is from the nearest whole attempts.
    """

    part: float
    misfit: float
    wholeness: float
    distance: float
    nearest_id: str


class _Beginnings:
    """The first parts of the peers' paths. Each is mostly centred, so that where the objects stood matters less."""

    def __init__(self, peers: Peers) -> None:
        self._peers, self._channels = peers, channels_of(peers)
        self._examples = thinned(peers.measurements, const.FITTED_EPISODES)
        self._ids = np.array([measured.id for measured in self._examples])
        courses = np.hstack([self._channels.course(measured) for measured in self._examples])
        parts = np.array([at_places(courses, np.arange(len(courses)) * part) for part in const.TASK_PARTS])
        self._shapes = self._shape(parts.reshape(*parts.shape[:2], len(self._ids), -1).swapaxes(1, 2))
        fits = [self.fit(measured) for measured in self._examples]
        self.wholeness, self.distance = Spread.of(f.wholeness for f in fits), np.median([f.distance for f in fits])

    def _shape(self, courses: Array) -> Array:
        centred = courses - const.MOST_SHARE * courses.mean(axis=-2, keepdims=True)
        return np.asarray(centred.reshape(*courses.shape[:-2], -1))

    def fit(self, measured: Measurement) -> _Fit:
        others, peers = self._ids != measured.id, self._peers
        others |= not others.any()
        distances = np.linalg.norm(self._shapes[:, others] - self._shape(self._channels.course(measured)), axis=2)
        skipped = int(const.NOTABLE_SHARE * others.sum())  # Some peers may be cut off too.
        nearest = np.sort(distances, axis=1)[:, skipped : skipped + const.FEWEST_IN_A_GROUP].mean(axis=1) + 1e-9
        share = log_duration(measured, peers.robot) - peers.spread(log_duration).median
        # Any path fits some beginning by chance, so only those count that take about as long.
        is_as_long = np.abs(np.array(const.TASK_PARTS[:-1]) - np.exp(share)) <= const.USED_SHARE
        misfits = np.where(is_as_long, nearest[:-1] / nearest[-1], 1)
        # How short it is, and how much better it fits a beginning than a whole, count together.
        wholeness, part = min(share, 0) + min(np.log(misfits.min()), 0), const.TASK_PARTS[misfits.argmin()]
        return _Fit(part, misfits.min(), wholeness, nearest[-1], self._ids[others][distances[-1].argmin()])


def check_cut_off(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    peers, channels = reference.task, channels_of(reference.robot)
    if not measured.is_demonstration:
        yield NotChecked("cut_off", "play, rollouts and failures may end anywhere")
    elif not peers.is_enough or not len(channels.body):
        yield NotChecked("cut_off", too_few_peers(limits) if len(channels.body) else "it has no joint that moves")
    elif log_duration(measured, peers.robot) < peers.spread(log_duration).median + np.log(const.CUT_OFF_SHARE):
        fit, usual = peers.norm(_Beginnings).fit(measured), peers.norm(_Beginnings).wholeness
        excess, is_grouped = usual.excess(min(fit.wholeness, usual.median), -np.log(const.LEAST_WHOLENESS), limits)
        yield from [NotChecked("cut_off", IN_GROUPS)] * int(is_grouped)
        # One that is nearer to whole attempts than most are has only reached for something close by.
        is_whole = fit.misfit > const.CUT_OFF_SHARE or fit.distance < peers.norm(_Beginnings).distance
        if not excess or is_whole or not channels.is_familiar(measured):
            return
        yield Finding(
            "cut_off",
            Severity.WARNING,
            f"it stops about {fit.part:.0%} of the way through the task, after {measured.duration_s:.1f} s",
            start_s=max(measured.duration_s - 1, 0),
            end_s=measured.duration_s,
            evidence={"part": fit.part, "compare_id": str(fit.nearest_id)},
            remedy="A policy would learn to stop half way. Raise the recorder's time limit, or label it a failure.",
        )
