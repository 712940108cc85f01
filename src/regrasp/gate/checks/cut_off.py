"""Recordings that stop before the task's usual end."""

from collections.abc import Iterator

import numpy as np

from regrasp.align.series import at_places
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import PROFILE_POINTS, Array, Measurement
from regrasp.gate.norms.joints import Joints, poses
from regrasp.gate.reference import Peers, Reference, Spread, thinned, too_few_peers
from regrasp.gate.result import NotChecked
from regrasp.model.finding import Finding, Severity

_PARTS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)
_MOST_EPISODES = 48
_NEAREST = 3
_SHORTER_SHARE = 0.9
_BETTER_FIT, _MOVING_FACTOR = 0.9, 0.65
_NOTED_WHOLENESS, _LEAST_WHOLENESS = 0.6, 0.45


class _Beginnings:
    """The first parts of the peers' paths. Each is centred, so that where the objects stood matters less."""

    def __init__(self, peers: Peers) -> None:
        self.joints: Joints = peers.norm(poses)
        examples = [m for m in self.joints.examples if m.is_demonstration]
        examples = thinned(examples, _MOST_EPISODES)
        self.ids = np.array([measured.id for measured in examples])
        self.durations = Spread.of([np.log(_working_s(measured)) for measured in examples] or [0])
        self.end_speeds = Spread.of([self.end_speed(measured) for measured in examples] or [0])
        places = np.arange(PROFILE_POINTS)
        profiles = [self.joints.profile(measured) for measured in examples]
        self.shapes = np.array([[self.shape(at_places(own, places * part)) for own in profiles] for part in _PARTS])

    def shape(self, profile: Array) -> Array:
        scaled = (profile / self.joints.scale)[:, self.joints.is_working]
        return np.asarray((scaled - 0.7 * scaled.mean(axis=0)).ravel())

    def end_speed(self, measured: Measurement) -> float:
        """In the last moments, as a share of the episode's usual speed."""
        is_arm = self.joints.is_working & ~self.joints.is_gripper
        samples = (self.joints.samples(measured) / self.joints.scale)[:, is_arm]
        step = min(max(round(0.3 * measured.trace_hz), 1), len(samples) - 1)
        speeds = np.linalg.norm(samples[step:] - samples[:-step], axis=1)
        return float(speeds[-1] / max(speeds.mean(), 1e-9))


def _working_s(measured: Measurement) -> float:
    still = measured.stillness
    return max(measured.duration_s - (still.lead_s + still.tail_s if still else 0), 0.1)


def check_cut_off(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not measured.is_demonstration:
        yield NotChecked("cut_off", "play, rollouts and failures may end anywhere")
        return
    if not reference.task.is_enough or not reference.task.norm(poses).fits(measured):
        yield NotChecked("cut_off", too_few_peers(limits) if measured.traces else "it has no state or action")
        return
    usual = reference.task.norm(_Beginnings)
    others = usual.ids != measured.id
    share = float(_working_s(measured) / np.exp(usual.durations.median))
    if share > _SHORTER_SHARE or others.sum() <= _NEAREST or not usual.joints.is_working.any():
        return
    distances = np.linalg.norm(usual.shapes[:, others] - usual.shape(usual.joints.profile(measured)), axis=2)
    # Past the very nearest, since some peers may be cut off too.
    skipped = int(0.1 * others.sum())
    nearest = np.sort(distances, axis=1)[:, skipped : skipped + _NEAREST].mean(axis=1)
    part, ratio = _PARTS[int(nearest[:-1].argmin())], float(nearest[:-1].min() / max(nearest[-1], 1e-9))
    speed = usual.end_speed(measured)
    is_moving = speed > max(0.5, usual.end_speeds.median + 4 * usual.end_speeds.sigma)
    # How short it is, and how much better it fits a beginning than a whole, count together.
    wholeness = share * ratio * (_MOVING_FACTOR if is_moving else 1)
    if ratio < _BETTER_FIT and wholeness < _NOTED_WHOLENESS:
        yield Finding(
            "cut_off",
            Severity.WARNING if wholeness < _LEAST_WHOLENESS else Severity.INFO,
            f"it stops{' in mid-motion' if is_moving else ''} about {part:.0%} of the way through the task, "
            f"after {measured.duration_s:.1f} s",
            start_s=max(measured.duration_s - 1, 0),
            end_s=measured.duration_s,
            evidence={
                "part": part,
                "duration_share": share,
                "misfit_ratio": ratio,
                "end_speed": speed,
                "wholeness": wholeness,
                "limit": _LEAST_WHOLENESS,
                "compare_id": str(usual.ids[others][distances[-1].argmin()]),
            },
            remedy="Raise the recorder's time limit. If the attempt was given up, label it a failure.",
        )
