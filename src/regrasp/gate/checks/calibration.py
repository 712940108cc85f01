"""Joints whose zero point, sign or unit differs from the peers', or that have changed places."""

from collections.abc import Iterator, Sequence

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measurement import PROFILE_POINTS, Array, Measurement
from regrasp.gate.norms.course import Course, usual_course
from regrasp.gate.norms.following import Following
from regrasp.gate.norms.joints import Joints
from regrasp.gate.norms.recalibration import JointChange, name_units
from regrasp.gate.norms.sync import sync_of
from regrasp.gate.reference import Reference, too_few_peers
from regrasp.gate.result import Guess, NotChecked
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import some_of

JOINT_CHECKS = ("units_changed", "joints_swapped", "joint_reversed", "joint_offset")
_REMEDY = "One policy cannot fit both conventions. Bring these episodes to the others' calibration, or leave them out."


def check_calibration(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    course = reference.task.norm(usual_course)
    if course is None or not course.joints.fits(measured):
        yield NotChecked("calibration", too_few_peers(limits) if measured.traces else "it has no state or action")
        return
    if measured.frames < PROFILE_POINTS:
        yield NotChecked("calibration", "it is too short")
        return
    profile = course.joints.profile(measured)
    changes = confirmed(course.explain(profile), course, profile, [measured], reference)
    # Play and failures go where they like, so only what no path could explain counts.
    changes = [change for change in changes if measured.is_demonstration or change.check == "units_changed"]
    yield from change_findings(changes, course.joints, "other episodes")


def confirmed(
    changes: Sequence[JointChange],
    course: Course,
    profile: Array,
    episodes: Sequence[Measurement],
    reference: Reference,
) -> list[JointChange]:
    """A lone joint that may only be doing the task in mirror image is reversed if the cameras see it so."""
    following = reference.robot.norm(Following)
    if following.accounts_for_all_commands:  # The other states are then objects, which may lie any way.
        changes = [
            c for c in changes if c.check == "units_changed" or following.is_followed(*course.joints.channels[c.joint])
        ]
    if len(changes) != 1 or not course.may_be_mirrored_task(changes[0], profile):
        return list(changes)
    gains = [
        gain
        for measured in episodes
        for camera in measured.cameras
        if (sync := sync_of(reference, camera)).joints.channels == course.joints.channels
        and (gain := sync.gain_if_reversed(measured, changes[0].joint)) is not None
    ]
    return list(changes) if gains and np.mean(gains) > 0 else []


def change_findings(changes: Sequence[JointChange], joints: Joints, against: str) -> Iterator[Finding]:
    """One finding for each kind of change and stream."""
    if 2 * sum(change.check == "units_changed" for change in changes) >= max(len(changes), 3):
        changes = [change for change in changes if change.check == "units_changed"]
    for check in JOINT_CHECKS:
        own = sorted((change for change in changes if change.check == check), key=lambda change: -change.before)
        for stream in dict.fromkeys(joints.channels[change.joint][0] for change in own):
            yield _finding([c for c in own if joints.channels[c.joint][0] == stream], joints, stream, against)


def _finding(changes: Sequence[JointChange], joints: Joints, stream: str, against: str) -> Finding:
    worst = changes[0]
    numbers = [change.joint for change in changes]
    names, is_one = some_of((joints.names[joint] for joint in numbers), 3), len(changes) == 1
    evidence: dict[str, object] = {}
    if worst.check == "joints_swapped":
        numbers += [int(change.amount) for change in changes]
        pairs = (f"{joints.names[c.joint]} and {joints.names[int(c.amount)]}" for c in changes)
        what = f"{some_of(pairs, 2)} have changed places"
    elif worst.check == "joint_reversed":
        what = f"{names} {'turns' if is_one else 'turn'} the other way"
    elif worst.check == "units_changed":
        evidence["factor"] = factor = float(np.median([change.amount for change in changes]))
        what = f"{names} {'is' if is_one else 'are'} {factor:.3g} times as large{name_units(factor)}"
    else:
        evidence["offsets"] = [change.amount for change in changes]
        what = some_of((f"{joints.names[c.joint]} is offset by {c.amount:+.3g}" for c in changes), 3)
    channels = [joints.channels[joint][1] for joint in numbers]
    usual = np.median(joints.profiles[:, :, worst.joint], axis=0)
    evidence |= {"channel": channels[0], "channels": channels, "low": usual.min(), "high": usual.max()}
    evidence |= {"misfit": worst.before, "misfit_once_undone": worst.after}
    return Guess(worst.check, Severity.ERROR, f"{what}, going by {against}", stream, evidence=evidence, remedy=_REMEDY)
