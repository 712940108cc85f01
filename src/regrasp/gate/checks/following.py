"""Joints against their commands: lag, frozen or another episode's actions, a changed calibration, no response.

With under 3 episodes it gives only the lag. It needs a joint that follows a command, for long enough to track.
"""

from collections.abc import Iterator

import numpy as np

from regrasp.align.series import runs
from regrasp.gate import constants as const
from regrasp.gate.checks.calibration import JointChange, change_findings
from regrasp.gate.checks.camera_lag import against_usual, lag_limit_ms
from regrasp.gate.limits import Limits
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.tracking import Following, Tracking, disagreement, fit_line, following_of
from regrasp.gate.profile.channels import channels_of, figure_of
from regrasp.gate.profile.hints import Kind
from regrasp.gate.reference import Peers, Reference
from regrasp.gate.result import Figure, NotChecked
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import plain_number

CABLE = "A policy would learn from a joint that does not answer. Check that motor's power, cable and encoder."


def check_following(
    measured: Measurement, reference: Reference, limits: Limits
) -> Iterator[Finding | NotChecked | Figure]:
    channels, following = channels_of(reference.robot), following_of(measured, reference.robot)
    if (echo := following_of(measured, reference.robot, is_echo=True)) and reference.robot.is_enough:
        yield from _unresponsive(measured, echo, reference.robot)
        yield from _changed(_explain(echo, measured, limits), echo, measured, reference.nearest)
    if following is None or following.usual is None:
        has_both = channels.is_state.any() and not channels.is_state.all()
        reason = "cannot tell: no joint follows a command" if has_both else "it has no states and actions to compare"
        yield NotChecked("action_lag", reason)
        return
    tracking, usual = following.track(measured), following.usual
    yield from _unresponsive(measured, following, reference.robot)
    if len(following.lags_ms.values) < const.FEWEST_IN_A_GROUP:
        yield Figure("action_lag", tracking.lag.to_json())
        return
    lag, changes = tracking.lag, _explain(following, measured, limits)
    # A policy may press against the table for much of an attempt, and its commands then move nothing.
    may_be_blocked = not measured.is_demonstration and lag.agreement > const.SURE_SHARE * usual.agreement
    if not may_be_blocked and _is_foreign(following, tracking, changes, limits):
        yield Finding(
            "foreign_actions",
            Severity.ERROR if lag.agreement < const.PAIRED_CORRELATION * usual.agreement else Severity.WARNING,
            f"the joints do not follow the actions: they match by {max(lag.agreement, 0):.0%}, "
            f"and by {usual.agreement:.0%} in {reference.others}",
            channels.keys[following.pairs.command[0]][0],
            evidence={"agreement": lag.agreement, "usual": usual.agreement, **_plotted(following, tracking)},
            remedy="The actions probably belong to another episode, or are over a second out of step. Leave it out.",
        )
        return
    yield from _changed(changes, following, measured, reference.nearest)
    if lag.agreement > const.MOST_SHARE * usual.agreement:
        yield Figure("action_lag", lag.to_json())
        limit_ms = following.lags_ms.limit(lag_limit_ms(limits.action_lag_ms, measured.trace_hz), limits)
        if abs(lag.ms - usual.ms) > max(limit_ms, lag.error_ms):
            evidence = {**lag.with_curve(), "usual_ms": usual.ms, "limit_ms": limit_ms}
            yield Finding(
                "action_lag",
                Severity.WARNING,
                f"the state {against_usual(lag, usual, reference.others, 'the actions')}",
                channels.keys[following.pairs.command[0]][0],
                evidence={**evidence, **_plotted(following, tracking)},
                remedy="A policy would learn to act early or late. Check that the recorder writes both in one step.",
            )


def check_frozen_actions(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    """Every joint's target holds while a joint moves away from it. Towards it, the target would be a waypoint."""
    if measured.zero_fills or (following := following_of(measured, reference.robot)) is None:
        return
    channels, pairs, times_s = following.channels, following.pairs, measured.times_s
    is_target = pairs.is_tight & ~pairs.is_rate & channels.is_position[pairs.state]
    counts = is_target & channels.is_fine[pairs.state] & ~channels.is_rotation[pairs.state]
    if not counts.any():
        return
    steps = np.diff(channels.samples(measured)[:, pairs.command[is_target]], axis=0)
    holds = runs(np.count_nonzero(steps, axis=1) == 0)
    for start, stop in sorted(holds, key=lambda hold: hold[0] - hold[1])[: const.MOST_SPANS]:
        if (length_s := float(times_s[stop] - times_s[start])) <= limits.frozen_s:
            return
        excess = following.departure(measured, start, stop) * counts / following.least_asked(measured)
        if excess.max() <= 1 or not following.is_obeyed(measured, slice(start, stop)):
            continue
        # A joint that turns the other way leaves every waypoint, and not only this one.
        excess *= following.misfits_beside(measured, slice(start, stop)) < const.FOREIGN_ERRORS
        if excess.max() > 1:
            state, command = pairs.state[excess.argmax()], pairs.command[excess.argmax()]
            distance = np.ptp(channels.samples(measured)[start : stop + 1, state]) * channels.scale[state]
            evidence = {"length_s": length_s, "limit_s": limits.frozen_s}
            yield Finding(
                "frozen_actions",
                Severity.ERROR if length_s >= limits.picture_reject_s else Severity.WARNING,
                f"no joint's command changes for {length_s:.1f} s, "
                f"while {channels.names[state]} moves by {plain_number(distance)} and leaves it behind",
                channels.keys[command][0],
                float(times_s[start]),
                float(times_s[stop]),
                {**evidence, "state": channels.keys[state], "command": channels.keys[command]},
                "A policy would learn to stop there. Check that the recorder reads a new command for every row, "
                "and that nobody moved the robot by hand.",
            )
            return


def _plotted(following: Following, tracking: Tracking) -> dict[str, object]:
    pair, keys = int((tracking.counts * (1 + following.pairs.is_tight)).argmax()), following.channels.keys
    return {"state": keys[following.pairs.state[pair]], "command": keys[following.pairs.command[pair]]}


def _is_foreign(following: Following, tracking: Tracking, changes: dict[int, JointChange], limits: Limits) -> bool:
    """Most joints are off, with no change to explain it: far off for most of the time, or unusually out of step."""
    assert following.usual is not None
    travel = np.ptp(tracking.actual, axis=0)
    errors = tracking.errors * (travel >= const.TREMOR_SHARE) / np.maximum(travel, 1)  # They grow with the motion.
    errors[[*changes, *(int(c.amount) for c in changes.values() if c.check == "joints_swapped")]] = 0
    excess, least = disagreement(tracking.lag) - following.disagreement.median, np.log(const.FOREIGN_DISAGREEMENT)
    is_far = tracking.misfit > following.misfits.median + following.misfits.limit(np.log(const.FOREIGN_ERRORS), limits)
    is_off = (errors > const.FOREIGN_ERRORS * following.tolerance)[tracking.counts]
    is_unlike = excess > (least if is_far else following.disagreement.limit(least, limits))
    return bool(is_unlike and is_off.sum() >= max(len(is_off) / 2, min(len(is_off), 2)))


def _explain(following: Following, measured: Measurement, limits: Limits) -> dict[int, JointChange]:
    """By pair, the change whose undoing makes the joint follow again. Its `channel` numbers the pair too."""
    tracking = following.track(measured)
    actual, expected, channels, pairs = tracking.actual, tracking.expected, following.channels, following.pairs
    (slope, correlation), usual = fit_line(actual, expected), following.errors
    is_asked, changes = np.ptp(expected, axis=0) > const.USED_SHARE, dict[int, JointChange]()
    is_fine = channels.is_fine[pairs.state]
    is_known = np.isfinite(usual.median) & is_fine & channels.is_routine[pairs.state]
    if len(usual.values) < const.SETUP_EPISODES:  # In a few short episodes, a step may match a joint by chance.
        is_known &= (following.correlation > const.WHOLE_SHARE) & (~pairs.is_rate | following.is_echo)
    is_known &= following.correlation > const.PAIRED_CORRELATION
    is_astray = np.log(tracking.errors + 1e-30) > usual.median + usual.limit(np.log(const.STANDS_OUT), limits)
    is_astray &= pairs.is_tight | is_known
    # Where a joint follows loosely its errors say little, but the sense in which it follows still does.
    is_astray |= is_known & is_asked & (2 * correlation < following.correlation)
    close = np.clip(const.TIGHT_CORRELATION * following.correlation, const.PAIRED_CORRELATION, const.TIGHT_CORRELATION)
    is_arm = ~channels.is_gripper[pairs.state]  # One that holds something stays short of its command.
    shift, left = (actual - expected).mean(axis=0), (actual - expected).std(axis=0)
    # A gain that was fitted loosely, or to a resting joint's sway, says little about a pose far from the usual one.
    away = np.abs([actual.mean(axis=0), expected.mean(axis=0)]).min(axis=0)
    doubt = away * np.sqrt((1 - following.correlation**2).clip(0))
    # A jump stretches a joint's travel as a new unit would.
    has_jumped = (channels.figure(measured, "jump") > const.USED_SHARE * channels.yardstick(measured))[pairs.state]
    astray = np.flatnonzero(is_astray & ~channels.is_rotation[pairs.state]).tolist()
    for pair in astray:
        # How well this joint follows each other command, and each other joint this one.
        there, back = fit_line(actual[:, [pair]], expected), fit_line(actual, expected[:, [pair]])
        # In one reach any two joints match, but only a swap shrinks the one by as much as it stretches the other.
        crossed = np.abs([there[1], back[1]]).min(axis=0) * (np.abs(there[0] * back[0] - 1) < const.SETTLED_SHARE)
        crossed *= is_astray & (1 - crossed < (1 - np.minimum(np.abs(correlation), abs(correlation[pair]))) / 2)
        is_close = abs(correlation[pair]) > close[pair] and channels.is_working[pairs.state[pair]]
        factor = 0 if is_arm[pair] and has_jumped[pair] else np.log(abs(slope[pair]) + 1e-30)
        if crossed.max() > close[pair]:
            if (other := int(crossed.argmax())) not in {*changes, *(change.amount for change in changes.values())}:
                changes[pair] = JointChange("joints_swapped", pair, other)
        elif is_close and abs(factor) > np.log(const.UNIT_FACTOR if is_arm[pair] else const.UNIT_FACTOR**2):
            changes[pair] = JointChange("units_changed", pair, slope[pair])
        elif is_close and is_asked[pair] and slope[pair] < 0:
            changes[pair] = JointChange("joint_reversed", pair)
        elif is_close and is_asked[pair] and is_arm[pair] and is_fine[pair] and abs(factor) > np.log(2):
            changes[pair] = JointChange("units_changed", pair, slope[pair])
        elif is_arm[pair] and not pairs.is_rate[pair] and abs(shift[pair]) > const.STANDS_OUT * left[pair]:
            least = const.NOTABLE_SHARE if is_fine[pair] else 1  # A held arm sags.
            least = max(least, doubt[pair])
            changes |= {pair: JointChange("joint_offset", pair, shift[pair])} if abs(shift[pair]) > least else {}
    return changes


def _changed(
    changes: dict[int, JointChange], following: Following, measured: Measurement, peers: Peers
) -> Iterator[Finding]:
    channels, blamed = following.channels, [_blamed(change, following, measured, peers) for change in changes.values()]
    driver = "its measured velocity" if following.is_echo else "its commands"
    for is_joint, witness in ((True, driver), (False, "the joint's state")):
        own = [change for change in blamed if (change.channel in following.pairs.state) == is_joint]
        yield from change_findings(own, channels, witness)


def _blamed(change: JointChange, following: Following, measured: Measurement, peers: Peers) -> JointChange:
    """As a change of the side that is further from its usual values."""
    channels, pairs = following.channels, following.pairs
    ends = ("low", "high", "first", "last")
    figures = [channels.figure(measured, end) - peers.spread(figure_of, end).median for end in ends]
    strays = np.abs(figures).sum(axis=0) / channels.scale
    is_command = strays[pairs.command[change.channel]] > strays[pairs.state[change.channel]] + const.NOTABLE_SHARE
    side, amount = pairs.command if is_command else pairs.state, change.amount
    if change.check == "joints_swapped":
        amount = side[int(amount)]
    elif is_command:
        amount = 1 / amount if change.check == "units_changed" else -amount / following.gain[change.channel]
    return JointChange(change.check, side[change.channel], amount)


def _unpaired(robot: Peers) -> list[tuple[int, int]]:
    """A joint that never responds has no pair, but its stream and the commands may match place for place."""
    channels = channels_of(robot)
    is_spare = channels.is_gripper & (channels.used_share > const.MOST_SHARE)
    is_spare[[*channels.pairs.state, *channels.pairs.command]] = False
    grippers = [np.flatnonzero(is_spare & side) for side in (channels.is_state, ~channels.is_state)]
    if len(grippers[0]) == len(grippers[1]) == 1:  # Its command may be a pulse, which no state resembles.
        return [(grippers[0][0], grippers[1][0])]
    is_asking = channels.is_routine & ~channels.is_rate & (channels.is_gripper | ~channels.is_parked)
    return [twins for twins in channels.twins if is_asking[twins[1]]]


def _unresponsive(measured: Measurement, following: Following, robot: Peers) -> Iterator[Finding]:
    channels, pairs = following.channels, following.pairs
    ordered = np.sort(following.commanded(measured, -np.inf, np.inf), axis=0)
    brief = int(min(const.STUCK_S * measured.trace_hz, const.NOTABLE_SHARE * len(ordered)))  # No joint answers a blip.
    asked = ordered[-1 - brief] - ordered[brief]
    travel, is_used = channels.figure(measured, "travel") / channels.scale, channels.uses(measured)
    is_asked = is_used[pairs.command] & (asked > 2 * const.USED_SHARE)
    # One that does not even show noise needs less asking.
    is_silent = (channels.is_fine & channels.is_routine & (travel == 0))[pairs.state] & robot.is_enough
    is_asked |= is_silent & channels.moves(measured)[pairs.command] & (asked > following.least_asked(measured))
    is_dead = is_asked & (travel[pairs.state] < const.TREMOR_SHARE * asked)
    # Friction holds a resting arm, and a gripper may show a speed while it presses.
    is_dead &= (np.where(channels.is_gripper, not following.is_echo, channels.is_fine) | (travel == 0))[pairs.state]
    is_gripper = channels.is_gripper | (channels.hints == Kind.GRIPPER)
    dead = list(zip(pairs.state[is_dead], pairs.command[is_dead], strict=True))
    unpaired = () if following.is_echo else robot.norm(_unpaired)
    dead += [(state, command) for state, command in unpaired if is_used[command] and not travel[state]]
    for state, command in dead:
        distance = travel[state] * channels.scale[state]
        how = f"moves by only {plain_number(distance)}" if distance else "does not move at all"
        yield Finding(
            "gripper_unresponsive" if is_gripper[[state, command]].any() else "dead_joint",
            Severity.ERROR,
            f"{channels.names[state]} {how}, though {'it has a velocity' if following.is_echo else 'it is told to'}",
            **channels.about(state, travel=distance, state=channels.keys[state], command=channels.keys[command]),
            remedy=CABLE,
        )
