"""Joints whose zero point, sign or unit has changed, or that have changed places.

Another pose also moves a joint's values, so a cause needs more: that the joint no longer matches its command or the
pictures, that its noise was scaled with it, or that it has exactly another joint's values or the negative of its own.

It cannot tell the offset of a gripper or a rotation. Without a camera that sees the robot, it cannot tell an offset
that the commands share, nor a reversal of both that starts near zero. Nor can it tell a swap of alike joints.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.norms.appearance import look_alike
from regrasp.gate.norms.sync import sync_of
from regrasp.gate.norms.tracking import fit_line
from regrasp.gate.profile.channels import Channels, channels_of, figure_of
from regrasp.gate.reference import Peers, Reference, thinned, too_few_peers
from regrasp.gate.result import Guess, NotChecked
from regrasp.gate.score import Spread, score_limit
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import plain_number, some_of

JOINT_CHECKS = ("units_changed", "joints_swapped", "joint_reversed", "joint_offset")
UNITS = {
    "radians became degrees": 180 / np.pi,
    "degrees became radians": np.pi / 180,
    "metres became millimetres": 1000.0,
    "millimetres became metres": 0.001,
}
_REMEDY = "One policy cannot fit both conventions. Bring these episodes to the others' calibration, or leave them out."
_IF_NOT_MOVED = "The robot or its work may have been moved. If not, its calibration changed, and must be brought back."


@dataclass(frozen=True)
class JointChange:
    """`amount` is the offset in the channel's `scale`, the factor, or the other channel."""

    check: str
    channel: int
    amount: float = 0.0


def check_calibration(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding | NotChecked]:
    if not reference.task.is_enough or not measured.signals:
        yield NotChecked("calibration", too_few_peers(limits) if measured.signals else "it has no state or action")
    elif measured.frames < const.FEWEST_ROWS:
        yield NotChecked("calibration", "it is too short")
    else:
        channels = channels_of(reference.robot)
        yield from change_findings(rescaled(measured, reference.task), channels, "other episodes")
        if measured.is_demonstration and channels.is_familiar(measured):
            yield from change_findings(_transposed(measured, reference.task), channels, "other episodes")
            yield from change_findings(_against_pictures(measured, reference), channels, "the pictures")


def _sizes(measured: Measurement, robot: Peers) -> Array:
    """The logarithms of each channel's travel and of its finest detail, which a new unit scales alike."""
    travel, least, noise = (channels_of(robot).figure(measured, f) for f in ("travel", "least_step", "noise"))
    return np.asarray(np.log(np.array([travel, np.maximum(least, noise)]) + 1e-300))


def rescaled(measured: Measurement, peers: Peers) -> list[JointChange]:
    """Most joints of a stream at once. A larger or smaller motion would have left their noise as it was."""
    channels, usual = channels_of(peers), peers.spread(_sizes)
    travel, detail = _sizes(measured, peers.robot) - usual.median
    is_joint = channels.is_routine & ~channels.is_gripper & ~channels.is_switch
    is_scaled = is_joint & (channels.figure(measured, "travel") > 0) & (np.abs(travel) > np.log(const.UNIT_FACTOR))
    is_resized = is_scaled.copy()
    is_scaled &= np.abs(detail - travel) < np.abs(travel) / 2
    if (is_scaled & (travel < 0)).any():  # A simulator has no noise, but its robot starts as usual if it moves less.
        starts = peers.spread(figure_of, "first")
        is_moved = np.abs(channels.figure(measured, "first") - starts.median) > const.USED_SHARE * channels.scale
        is_scaled &= (travel > 0) | (2 * np.sum(is_moved & is_scaled) >= np.sum(is_scaled & channels.is_position))
    changes = []
    for own in (channels.streams == spec.name for spec in channels.specs) if is_scaled.any() else ():
        for side in (own & (travel > 0), own & (travel < 0)):
            found = np.flatnonzero(is_scaled & side)
            # A scrap of an episode travels less in every joint, and is smoother in a few.
            is_many = len(found) >= max(const.UNIT_SHARE * np.sum(is_joint & own), np.sum(is_resized & side) / 2, 2)
            # Their median strays less than any one of them does.
            spread = is_many and Spread.of(np.median(usual.values[:, 0, found] - usual.median[0, found], axis=1))
            if spread and abs(np.median(travel[found])) > spread.limit(0, peers.limits):
                changes += [JointChange("units_changed", n, np.exp(np.median(travel[found]))) for n in found]
    return [change for change in changes if channels.is_state[change.channel]] or changes


def course_of(measured: Measurement, robot: Peers) -> Array:
    return channels_of(robot).course(measured)


def _landmarks(measured: Measurement, robot: Peers) -> Array:
    channels = channels_of(robot)
    return np.array([channels.figure(measured, end)[channels.body] for end in ("first", "last", "low", "high")])


def _transposed(measured: Measurement, peers: Peers) -> list[JointChange]:
    """Joints that are far from their usual values, and fit them once they change sign or places, as no pose would."""
    channels, own, usual = channels_of(peers), _landmarks(measured, peers.robot), peers.spread(_landmarks)
    body, scale = channels.body, channels.scale[channels.body]
    is_joint = channels.is_position & channels.is_fine & channels.is_routine & channels.is_robot
    is_joint = (is_joint & ~channels.is_rotation)[body]
    sigma = np.maximum(usual.sigma, const.TREMOR_SHARE * scale)
    is_far = np.abs(own - usual.median) > usual.limit(const.USED_SHARE * scale, peers.limits)

    def misfit(values: Array, joint: Array | int | slice = slice(None)) -> Array:
        return np.asarray(np.mean(np.abs(values - usual.median[:, joint]) / sigma[:, joint], axis=0))

    changes, errors = list[JointChange](), misfit(own)
    for joint in np.flatnonzero(is_joint & (is_far.sum(axis=0) >= 2) & channels.uses(measured)[body]).tolist():
        # As this joint, the values of each other one; and as each other one, the values of this.
        swapped = misfit(own, np.array([joint])), misfit(own[:, [joint]])
        is_partner = is_joint & (channels.streams[body] == channels.streams[body[joint]]) & (swapped[0] < errors)
        is_partner &= (np.max(swapped, axis=0) < const.FITTING_SIGMAS) & (errors > const.FITTING_SIGMAS)
        left = np.where(is_partner, np.sum(swapped, axis=0) / (errors + errors[joint]), np.inf)
        negated = misfit(-own[[0, 1, 3, 2], joint], joint)
        if const.STANDS_OUT * left.min() < 1:
            first, second = sorted((body[joint], body[left.argmin()]))
            changes.append(JointChange("joints_swapped", first, second))
        elif is_far[0, joint] and negated < min(const.FITTING_SIGMAS, errors[joint] / const.STANDS_OUT):
            changes.append(JointChange("joint_reversed", body[joint]))
    # Many at once are another way of doing the task, such as with the other arm.
    return [*dict.fromkeys(changes)] if len(set(changes)) <= 2 else []


def _against_pictures(measured: Measurement, reference: Reference) -> list[JointChange]:
    """A task may be done in mirror image, or at a turned station, but the camera then sees that too."""
    channels, peers, usual = channels_of(reference.robot), reference.task, reference.task.spread(course_of)
    own, body, changes = channels.course(measured), channels.body, []
    apart, is_joint = own - usual.median, (channels.is_patterned & channels.is_joint)[body]
    is_astray = np.sqrt(np.mean(apart**2, axis=0)) > const.USED_SHARE
    is_astray &= fit_line(own, usual.median)[1] < -const.PAIRED_CORRELATION
    for joint in np.flatnonzero(is_astray & is_joint).tolist():
        if (gains := _gains_if_reversed(measured, joint, reference)) and np.mean(gains) > const.REVERSAL_GAIN:
            changes.append(JointChange("joint_reversed", body[joint]))
    shift = np.median(apart, axis=0)
    is_shifted = (np.abs(apart[0]) > usual.limit(const.OFFSET_SHARE, peers.limits)[0]) & _is_even(apart, shift)
    for joint in np.flatnonzero(is_shifted & is_joint & channels.is_state[body]).tolist():
        is_usual = np.abs(usual.values[:, 0, joint] - usual.median[0, joint]) < abs(apart[0, joint]) / 2
        if _is_in_place(joint, [measured], [*compress(peers.measurements, is_usual)], reference):
            changes.append(JointChange("joint_offset", body[joint], shift[joint]))
    return changes if len(changes) <= 2 else []


def _gains_if_reversed(measured: Measurement, joint: int, reference: Reference) -> list[float]:
    syncs = [sync_of(reference, camera) for camera in measured.cameras if measured.looks(camera)]
    return [gain for sync in syncs if (gain := sync.gain_if_reversed(measured, joint)) is not None]


def _is_in_place(joint: int, own: Sequence[Measurement], others: Sequence[Measurement], reference: Reference) -> bool:
    """Whether a camera sees this joint of the `body` move, and the robot is where it is in the others."""
    if not look_alike(own, thinned(others, const.FITTED_EPISODES)):
        return False
    gains = [min(_gains_if_reversed(measured, joint, reference), default=0) for measured in own]
    return bool(np.median(gains) < -const.REVERSAL_GAIN)


def _is_even(apart: Array, shift: Array) -> Array:
    """For each joint, whether its course is about `shift` from another at both ends and most of the way."""
    is_near = np.abs(apart - shift) < const.SETTLED_SHARE * np.abs(shift)
    return np.asarray(is_near[[0, -1]].all(axis=0) & (is_near.mean(axis=0) > const.MOST_SHARE))


def in_doubt(
    change: JointChange, own: Sequence[Measurement], others: Sequence[Measurement], reference: Reference
) -> JointChange:
    """A station that was turned shifts a joint for a run of episodes too. Only the pictures tell it from an offset."""
    joint = int(np.searchsorted(channels_of(reference.robot).body, change.channel))
    is_sure = change.check != "joint_offset" or _is_in_place(joint, own, others, reference)
    return change if is_sure else replace(change, check="unusual_values")


def explain_run(courses: Array, usual: Array, channels: Channels, limits: Limits) -> list[JointChange]:
    """What sets a run of episodes apart from others, in every one of them and from the start pose on.

    Both arrays are `(episodes, points, body)`. Pass the changes through `in_doubt` before they are reported.
    """
    own, other = Spread.of(courses).median, Spread.of(usual).median
    sigma = Spread.of(np.concatenate([courses - own, usual - other])).sigma
    # Each episode of the run is a witness, so their median may lie nearer than one alone would have to.
    limit = score_limit(len(courses) + len(usual), own.shape[1], limits.false_alarms)
    limit /= min(len(courses), len(usual)) ** 0.5
    is_apart = np.abs(own - other) > np.maximum(limit * sigma, const.OFFSET_SHARE)
    slope, correlation = fit_line(own, other)
    shift, body, changes = (own - other).mean(axis=0), channels.body, []
    is_even = _is_even(own - other, shift)
    is_alike = channels.is_patterned[body] & (np.abs(correlation) > const.PAIRED_CORRELATION)
    # Where half of the episodes are reversed, no pattern is left over all of them.
    is_alike |= (channels.is_fine & channels.is_position)[body] & (correlation < -const.WHOLE_SHARE)
    # Nor is there one where half of them are in another unit.
    is_shrunk = np.abs(np.log(np.abs(slope) + 1e-30)) > 2 * np.log(const.UNIT_FACTOR)
    is_alike |= (channels.is_working & channels.is_position)[body] & is_shrunk & (correlation > const.WHOLE_SHARE)
    for joint in np.flatnonzero(is_alike & is_apart[0]).tolist():
        if abs(np.log(abs(slope[joint]))) > np.log(const.UNIT_FACTOR):
            is_same_shape = correlation[joint] > const.TIGHT_CORRELATION
            changes += [JointChange("units_changed", body[joint], slope[joint])] if is_same_shape else []
        elif slope[joint] < 0:
            changes.append(JointChange("joint_reversed", body[joint]))
        elif is_apart[-1, joint] and is_even[joint]:
            changes.append(JointChange("joint_offset", body[joint], shift[joint]))
    return changes


def change_findings(changes: Sequence[JointChange], channels: Channels, witness: str) -> Iterator[Finding]:
    """One finding for each kind of change and stream."""
    for check, stream in dict.fromkeys((change.check, channels.keys[change.channel][0]) for change in changes):
        own = [c for c in changes if c.check == check and channels.keys[c.channel][0] == stream]
        numbers, evidence = [change.channel for change in own], dict[str, object]()
        names, is_one = some_of((channels.names[n] for n in numbers), 3), len(own) == 1
        if check == "joints_swapped":
            numbers += [int(change.amount) for change in own]
            pairs = (f"{channels.names[c.channel]} and {channels.names[int(c.amount)]}" for c in own)
            what = f"{some_of(pairs, 2)} have changed places"
        elif check == "joint_reversed":
            what = f"{names} {'turns' if is_one else 'turn'} the other way"
        elif check == "units_changed":
            evidence["factor"] = factor = float(np.median([change.amount for change in own]))
            what = f"{names} {'is' if is_one else 'are'} {plain_number(factor)} times as large{name_units(factor)}"
        else:
            evidence["offsets"] = offsets = [c.amount * channels.scale[c.channel] for c in own]
            parts = zip(numbers, offsets, strict=True)
            verb = "is offset" if check == "joint_offset" else "is shifted from start to end"
            what = some_of((f"{channels.names[n]} {verb} by {plain_number(offset)}" for n, offset in parts), 3)
        low, high = (channels.usual(end)[numbers[0]] for end in ("low", "high"))
        about = channels.about(numbers[0], channels=[channels.keys[n][1] for n in numbers], low=low, high=high)
        about["evidence"] |= evidence
        severity, remedy = (Severity.ERROR, _REMEDY) if check in JOINT_CHECKS else (Severity.WARNING, _IF_NOT_MOVED)
        yield Guess(check, severity, f"{what}, going by {witness}", **about, remedy=remedy)


def name_units(factor: float) -> str:
    named = [name for name, known in UNITS.items() if abs(np.log(abs(factor) / known)) < const.USED_SHARE]
    return f", as if {named[0]}" if named else ""
