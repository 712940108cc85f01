"""The path that the joints usually take through a task."""

import numpy as np

from regrasp.align.series import TURNS, Array
from regrasp.gate.norms.joints import Joints, poses
from regrasp.gate.norms.recalibration import JointChange, Standard, explain
from regrasp.gate.reference import Peers, Spread

_STANDARD = Standard(wrong=3.0, right=1.9, gain=2.2, least_factor=8)
_TYPICAL_MISFIT, _GROSS_MISFIT = 1.5, 6.0
_REPEATED_SHARE = 0.45
_OUTSIZED = 4
_MIRRORED = -0.85
_FLOOR_SHARE = 0.04
_MOST_GRIPPERS = 2  # More are fingers.
_RESTING_FLOOR_SHARE = 0.15


class Course:
    """The median profile of some episodes, and how far they stray from it at each point."""

    def __init__(self, joints: Joints, profiles: Array) -> None:
        spread = Spread.of(profiles)
        self.joints, self.median = joints, spread.median
        # Neighbouring points steady one another, and few episodes understate their spread.
        padded = np.pad(spread.sigma, ((1, 1), (0, 0)), mode="edge")
        sigma = np.maximum(spread.sigma, (padded[:-2] + padded[1:-1] + padded[2:]) / 3) * (1 + 1.5 / len(profiles))
        travel = np.median(np.ptp(profiles, axis=1), axis=0)
        self._far = np.quantile(np.ptp(profiles, axis=1), 0.7, axis=0, method="lower")
        self._is_repeated = np.ptp(self.median, axis=0) > _REPEATED_SHARE * travel
        resting = _RESTING_FLOOR_SHARE * np.median(travel[joints.is_working]) if joints.is_working.any() else 1e-9
        self.tolerance = np.maximum(sigma, np.where(joints.is_working, _FLOOR_SHARE * travel, resting)).clip(1e-9)

    def explain(self, profile: Array) -> list[JointChange]:
        if scaled := self._rescaled(profile):
            return scaled
        changes = explain(profile, self.median, self.tolerance, _STANDARD, np.ones(len(self.joints), bool))
        misfits = np.sqrt(np.mean(((profile - self.median) / self.tolerance) ** 2, axis=0))
        is_other = self.joints.is_working & ~self.joints.is_gripper
        is_other[[change.joint for change in changes]] = False
        # In an episode that goes its own way, some joint will fit a mirror image by chance.
        is_typical = not is_other.any() or np.median(misfits[is_other]) < _TYPICAL_MISFIT
        clear = (
            c
            for c in changes
            if c.before > _GROSS_MISFIT or c.check == "joints_swapped" or (is_typical and self._is_repeated[c.joint])
        )
        return [change for change in clear if self._is_telling(change, profile)]

    def may_be_mirrored_task(self, change: JointChange, profile: Array) -> bool:
        """With the objects on the other side, a healthy joint too starts as usual and then turns the other way."""
        start = abs(profile[0, change.joint] - self.median[0, change.joint])
        return change.check == "joint_reversed" and start < _STANDARD.wrong * self.tolerance[0, change.joint]

    def _rescaled(self, profile: Array) -> list[JointChange]:
        """Most joints of a stream at once, in both how far they go and how large their values are."""
        joints, changes = self.joints, []
        travel = (np.ptp(profile, axis=0) + 1e-30) / (np.ptp(self.median, axis=0) + 1e-30)
        size = (np.linalg.norm(profile, axis=0) + 1e-30) / (np.linalg.norm(self.median, axis=0) + 1e-30)
        least = _STANDARD.least_factor * np.where(joints.is_rotation, 3, 1)
        is_scaled = (np.minimum(travel, size) > least) | (np.maximum(travel, size) < 1 / least)
        is_scaled &= (np.abs(np.log(travel / size)) < np.log(4)) & (np.ptp(profile, axis=0) > 0)
        is_scaled &= (size < 1) | self._is_outsized(profile)
        own, usual = (values - values.mean(axis=0) for values in (profile, self.median))
        likeness = (own * usual).sum(axis=0) / (np.linalg.norm(own, axis=0) * np.linalg.norm(usual, axis=0) + 1e-300)
        streams = np.array([stream for stream, _ in joints.channels])
        for stream in dict.fromkeys(streams):
            counts = (streams == stream) & joints.is_working & ~joints.is_gripper
            found = np.flatnonzero(is_scaled & counts).tolist()
            # An arm that rests near zero is small too, but its tremor does not follow the task.
            if len(found) >= max(counts.sum() / 2, 2) and (size[found[0]] > 1 or np.median(likeness[found]) > 0.3):
                changes += [JointChange("units_changed", j, size[j], max(size[j], 1 / size[j]), 1.0) for j in found]
        return changes

    def _is_outsized(self, profile: Array) -> Array:
        """Paths that differ have a flat median, beside which any looks large. And a new unit moves the start too."""
        start = np.abs(self.median[0])
        starts_as_usual = (start > self._far) & (np.abs(profile[0] - self.median[0]) < start / 2)
        return np.asarray((np.ptp(profile, axis=0) > _OUTSIZED * self._far) & ~starts_as_usual)

    def _is_telling(self, change: JointChange, profile: Array) -> bool:
        """An arm that is not used may rest anywhere, a hand may be held any way, and a rotation has many spellings."""
        joints, joint = self.joints, change.joint
        if change.check == "units_changed":  # A joint that merely stays near zero looks scaled down too.
            return bool(change.amount > 20 and joints.is_working[joint] and self._is_outsized(profile)[joint])
        if change.check == "joints_swapped":
            return bool((joints.is_working & ~joints.is_gripper)[[joint, int(change.amount)]].any())
        is_a_turn = any(abs(abs(change.amount) - turn) < 0.05 * turn for turn in TURNS)
        is_used = np.ptp(profile[:, joint]) > 0.4 * np.ptp(self.median[:, joint])
        if not joints.is_working[joint] or joints.is_rotation[joint] or is_a_turn or not is_used:
            return False
        if joints.is_gripper[joint]:
            return change.check == "joint_reversed" and joints.is_gripper.sum() <= _MOST_GRIPPERS
        if change.check == "joint_reversed":  # About another point than zero, only its shape can show that.
            own, usual = (values[:, joint] - values[:, joint].mean() for values in (profile, self.median))
            return bool(not change.amount or own @ usual < _MIRRORED * np.linalg.norm(own) * np.linalg.norm(usual))
        # Both ends must have moved with the rest, or it only started or finished elsewhere.
        ends = (profile - self.median)[[0, -1], joint] / change.amount
        return bool(abs(change.amount) > 0.2 * joints.scale[joint] and (ends > 0.4).all())


def usual_course(peers: Peers) -> Course | None:
    joints = peers.norm(poses)
    return Course(joints, joints.profiles) if peers.is_enough and len(joints) and len(joints.examples) > 2 else None
