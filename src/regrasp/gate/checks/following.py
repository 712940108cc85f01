"""Joints against their commands: lag, another episode's actions, a changed calibration, no response."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regrasp.gate.checks.calibration import change_findings
from regrasp.gate.checks.camera_lag import describe, lag_limit_ms
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.norms.course import usual_course
from regrasp.gate.norms.following import Following, Tracking
from regrasp.gate.norms.recalibration import JointChange, Standard, explain
from regrasp.gate.reference import Reference
from regrasp.gate.result import Figure, NotChecked
from regrasp.model.finding import Finding, Severity

_STANDARD = Standard(wrong=4.0, right=3.0, gain=3.0, least_factor=1.8)
_FLOOR_SHARE = 0.02
_LEAST_OFFSET_SHARE = 0.15
_SPREADS = 6
_FEWEST_EPISODES = 3
_ASKED_SHARE, _ANSWERED_SHARE = 0.4, 0.04


def check_following(
    measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding | NotChecked | Figure]:
    following = reference.robot.norm(Following)
    if following.usual is None or not following.fits(measured):
        has_both = len(following.states) and len(following.commands)
        reason = "cannot tell: no joint follows a command" if has_both else "it has no states and actions to compare"
        yield NotChecked("action_lag", reason)
        return
    tracking = following.track(measured)
    dead = list(_unresponsive(measured, following, tracking))
    yield from dead
    if len(following.states.examples) < _FEWEST_EPISODES:
        yield Figure("action_lag", tracking.lag.to_json())
        return
    tolerance = np.maximum(following.tolerance, _FLOOR_SHARE * following.scale)
    changes = _changes(following, tracking, tolerance)
    if not dead and (foreign := _foreign(following, tracking, tolerance, changes)):
        yield foreign
        return
    for role in ("state", "command"):
        joints, numbers = getattr(following, f"{role}s"), getattr(following, role)
        blamed = [_for_side(c, numbers, role) for c in changes if _blame(c, following, measured, reference) == role]
        yield from change_findings(blamed, joints, "its commands" if role == "state" else "the joint's state")
    lag, usual = tracking.lag, following.usual
    if lag.agreement > 0.75 * usual.agreement:
        yield Figure("action_lag", lag.to_json())
        limit_ms = max(lag_limit_ms(limits.action_lag_ms, measured.trace_hz), _SPREADS * following.spread_ms)
        if abs(lag.ms - usual.ms) > max(limit_ms, lag.error_ms):
            yield Finding(
                "action_lag",
                Severity.WARNING,
                f"the state {describe(lag, 'the actions')}; in {reference.others}, by {usual.ms:.0f} ms",
                following.commands.channels[following.command[0]][0],
                evidence={**lag.with_curve(), "usual_ms": usual.ms, "limit_ms": limit_ms, **_plotted(following)},
                remedy="A policy would learn to act early or late. Check that the recorder writes both in one step.",
            )


def _plotted(following: Following, pair: int | None = None) -> dict[str, object]:
    if pair is None:
        is_arm = following.states.is_working & ~following.states.is_gripper
        pair = int((is_arm[following.state] & following.is_tight).argmax())
    state, command = (
        following.states.channels[following.state[pair]],
        following.commands.channels[following.command[pair]],
    )
    return {"state": state, "command": command}


def _changes(following: Following, tracking: Tracking, tolerance: Array) -> list[JointChange]:
    pairs = np.flatnonzero(following.is_tight | following.is_assumed)
    actual, expected = tracking.actual[:, pairs], tracking.expected[:, pairs]
    if not len(pairs):
        return []
    kept = []
    for found in explain(actual, expected, tolerance[pairs], _STANDARD, ~following.is_rate[pairs]):
        change = replace(found, joint=int(pairs[found.joint]))
        if change.check == "joints_swapped":
            kept.append(replace(change, amount=float(pairs[int(found.amount)])))
        elif _is_telling(change, following, tracking):
            kept.append(change)
    return kept


def _is_telling(change: JointChange, following: Following, tracking: Tracking) -> bool:
    states, pair = following.states, change.joint
    joint = following.state[pair]
    if states.is_rotation[joint] or following.is_assumed[pair]:
        return False
    is_used = np.ptp(tracking.expected[:, pair]) > 0.3 * following.scale[pair]
    if states.is_gripper[joint]:  # One that holds something stays short of its command, which is no offset or unit.
        is_rescaled = change.check == "units_changed" and not 0.05 < change.amount < 20
        return bool(is_used and (is_rescaled or change.check == "joint_reversed"))
    if change.check == "joint_offset":  # A joint that is held up sags, and sags more under a load.
        return bool(
            abs(change.amount)
            > _LEAST_OFFSET_SHARE * max(states.scale[joint], states.arm_scale) * (1 if states.is_working[joint] else 2)
        )
    return bool(is_used)


def _blame(change: JointChange, following: Following, measured: Measurement, reference: Reference) -> str:
    """The side that is further from its usual values."""
    if reference.nearest.norm(usual_course) is None:
        return "state"
    strays = {}
    for role in ("state", "command"):
        joints, joint = getattr(following, f"{role}s"), getattr(following, role)[change.joint]
        usual = np.median(joints.profiles[:, :, joint], axis=0)
        own = joints.profile(measured)[:, joint]
        strays[role] = (
            np.abs(own - usual).mean() / joints.scale[joint] + abs(np.log(np.ptp(own) / joints.scale[joint] + 1e-3)) / 4
        )
    return "command" if strays["command"] > 1.1 * strays["state"] else "state"


def _for_side(change: JointChange, numbers: Array, role: str) -> JointChange:
    """For the joints of one side, and from that side."""
    amount = change.amount
    if change.check == "joints_swapped":
        amount = float(numbers[int(amount)])
    elif role == "command":
        amount = {"joint_offset": -amount, "units_changed": 1 / (amount or 1)}.get(change.check, amount)
    return JointChange(change.check, int(numbers[change.joint]), amount, change.before, change.after)


def _foreign(following: Following, tracking: Tracking, tolerance: Array, changes: list[JointChange]) -> Finding | None:
    usual, counts = following.agreement, following.counted(np.ptp(tracking.actual, axis=0))
    # A stall holds one moment's error for as long as it lasts, and says nothing more about the commands.
    is_new = np.append(True, np.diff(np.hstack([tracking.actual, tracking.expected]), axis=0).any(axis=1))
    errors = np.sqrt(np.mean((tracking.actual - tracking.expected)[is_new] ** 2, axis=0))
    errors[[change.joint for change in changes] + [int(c.amount) for c in changes if c.check == "joints_swapped"]] = 0
    is_astray = (errors > 2.5 * tolerance)[counts]
    limit = usual.median - max(4 * usual.sigma, 2 * (1 - usual.median), 0.03)
    if 2 * is_astray.sum() < len(is_astray) or tracking.lag.agreement >= limit:
        return None
    return Finding(
        "foreign_actions",
        Severity.ERROR if tracking.lag.agreement < 0.6 * usual.median else Severity.WARNING,
        f"the joints do not follow the actions: they agree by {tracking.lag.agreement:.2f}, "
        f"and by {usual.median:.2f} in other episodes",
        following.commands.channels[following.command[0]][0],
        evidence={"agreement": tracking.lag.agreement, "usual": usual.median, "limit": limit, **_plotted(following)},
        remedy="The actions probably belong to another episode, or are over a second out of step.",
    )


def _unresponsive(measured: Measurement, following: Following, tracking: Tracking) -> Iterator[Finding]:
    states = following.states
    asked = np.ptp(tracking.expected, axis=0)
    asked = np.where(following.is_rate, np.ptp(tracking.expected.cumsum(axis=0), axis=0) / measured.trace_hz, asked)
    travel = states.figure(measured, "travel")[following.state]
    is_asked = (asked > _ASKED_SHARE * following.scale) & following.commands.figure(measured, "moves")[
        following.command
    ]
    # Where no episode shows the pair, only a command that is used in earnest counts.
    is_asked &= ~following.is_assumed | following.commands.is_working[following.command]
    for pair in np.flatnonzero(is_asked & (travel < _ANSWERED_SHARE * asked)).tolist():
        joint = following.state[pair]
        is_gripper = states.is_gripper[joint] or following.commands.is_gripper[following.command[pair]]
        stream, channel = states.channels[joint]
        yield Finding(
            "gripper_unresponsive" if is_gripper else "dead_joint",
            Severity.ERROR,
            f"{states.names[joint]} moves by {travel[pair]:.3g} while its commands call for {asked[pair]:.3g}",
            stream,
            evidence={"channel": channel, "travel": travel[pair], "asked": asked[pair], **_plotted(following, pair)},
            remedy="Check that motor's power, cable and encoder.",
        )
