"""State that freezes, joints that die or saturate, and grippers that chatter."""

from collections.abc import Iterator

import numpy as np

from regrasp.gate.limits import Limits
from regrasp.gate.measure.flow import picture_change
from regrasp.gate.measurement import Measurement, SignalSummary, Span
from regrasp.gate.norms.following import Following
from regrasp.gate.norms.joints import poses
from regrasp.gate.reference import Reference, SignalPeers, Spread
from regrasp.model.channels import is_of_the_scene
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role

_MOVED_SHARE = 0.05
_LEAP_SHARE = 0.03
_BRISK_SHARE_PER_S, _CUT_SHARE_PER_S = 0.3, 0.6
_SATURATED_S, _DEAD_S = 0.4, 2.0
_HABITUAL_HOLDS = 6
_CABLE = "Check that motor's power, cable and encoder."


def check_frozen_state(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    for name, summary in measured.signals.items():
        if summary.role == Role.STATE and name in measured.holds and (found := _frozen(measured, name, reference)):
            (start_s, end_s, *_), witness = found
            # A state that is read less often than rows are written holds again and again; a stalled one does not.
            limit_s = max(limits.frozen_s, min(2 * _refresh_s(measured, name), limits.picture_reject_s))
            if end_s - start_s > limit_s:
                yield Finding(
                    "frozen_state",
                    Severity.ERROR if end_s - start_s >= limits.picture_reject_s else Severity.WARNING,
                    f"no joint's value changes for {end_s - start_s:.2g} s, {witness}",
                    name,
                    start_s,
                    end_s,
                    {"length_s": end_s - start_s, "limit_s": limit_s},
                    "The recorder repeated an old reading. Check the motor bus and its time-outs.",
                )


def _refresh_s(measured: Measurement, stream: str) -> float:
    holds = measured.holds[stream].whole
    return float(np.median([hold[1] - hold[0] for hold in holds])) if len(holds) >= _HABITUAL_HOLDS else 0.0


def _ends_in_a_leap(hold: Span, rate_hz: float) -> bool:
    *_, leap, _, speed_after = hold
    return leap > max(_LEAP_SHARE, 2.5 * speed_after / rate_hz)


def _frozen(measured: Measurement, stream: str, reference: Reference) -> tuple[Span, str] | None:
    for hold in sorted(measured.holds[stream].whole, key=lambda hold: hold[0] - hold[1]):
        start_s, end_s, leap, speed_before, _ = hold
        is_leap = _ends_in_a_leap(hold, measured.rate_hz)
        is_abrupt = speed_before > _BRISK_SHARE_PER_S and not leap
        if is_of_the_scene(stream) and not is_leap:
            continue
        if _commands_move(measured, stream, reference, start_s, end_s):
            return hold, "while the commands move"
        # The picture may show another stream's joints moving, such as the other arm's.
        is_long = end_s - start_s > 0.9 * measured.duration_s
        is_odd = is_leap or (is_abrupt and is_long) or ((is_abrupt or is_long) and _all_hold(measured, hold))
        if is_odd and _video_moves(measured, start_s, end_s):
            return hold, "while the picture moves"
        if is_leap and start_s > 0 and speed_before > 0:
            return hold, "and then they leap to catch up"
    return None


def _all_hold(measured: Measurement, hold: Span) -> bool:
    middle_s = (hold[0] + hold[1]) / 2
    return all(
        any(other[0] <= middle_s <= other[1] for other in holds.whole)
        for name, holds in measured.holds.items()
        if (own := measured.signals[name]).role == Role.STATE and (own.moves & own.is_position & ~own.is_gripper).any()
    )


def _commands_move(measured: Measurement, stream: str, reference: Reference, start_s: float, end_s: float) -> bool:
    following = reference.robot.norm(Following)
    if following.usual is None or not following.fits(measured):
        return False
    states = following.states
    counts = np.array([states.channels[joint][0] == stream for joint in following.state])
    counts &= ~states.is_gripper[following.state] & states.is_used[following.state]
    # Commands run ahead, so the end of a true rest already holds the next motion's.
    ahead_s = max(following.usual.ms / 1000, 0) + 0.1
    rows = measured.rows_between(start_s, end_s - ahead_s)
    asked = following.commanded_travel(measured, rows)
    limit = np.maximum(_MOVED_SHARE * 3 * following.scale, 5 * following.tolerance * ~following.is_rate)
    return bool((asked > limit)[counts].any())


def _video_moves(measured: Measurement, start_s: float, end_s: float) -> bool:
    """As much as it does elsewhere in the episode, or plainly if there is no elsewhere."""
    rows = measured.rows_between(start_s, end_s)
    for camera in measured.cameras.values():
        if camera.pictures is not None and camera.pictures.flow is not None:
            change = picture_change(camera.pictures.flow)
            inside, outside = change[rows], np.delete(change, rows)
            usual = np.median(outside) if len(outside) > 0.1 * len(change) else 4 * np.quantile(change, 0.1)
            if len(inside) and np.quantile(inside, 0.6) > max(0.7 * usual, 0.5):
                return True
    return False


def check_joints(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    yield from _dead_among_peers(measured, reference)
    for name, holds in measured.holds.items():
        summary = measured.signals[name]
        peers = reference.nearest.signal(name, len(summary.low)) if reference.nearest.is_enough else None
        stuck = (_stuck(hold, name, summary, peers, measured, reference) for hold in holds.single)
        yield from [finding for finding in stuck if finding][:1]
        for start_s, end_s, channel, count, swing in sorted(holds.chatter, key=lambda entry: -entry[3]):
            if not (summary.is_gripper[int(channel)] or (peers and peers.is_switch[int(channel)])):
                continue
            stroke = peers.widest[int(channel)] if peers else _stroke_alone(summary, int(channel))
            limit = limits.chatter_reversals
            if count > limit and swing > 0.3 * stroke:
                yield Finding(
                    "gripper_chatter",
                    Severity.WARNING,
                    f"{reference.channel(name, int(channel))} reverses {count:.0f} times in a second; "
                    f"the limit is {limit:g}",
                    name,
                    start_s,
                    end_s + 1 / measured.rate_hz,
                    {"channel": int(channel), "reversals": count, "limit": limit},
                    "Add hysteresis to the gripper's trigger, and check its cable.",
                )
                break


def _stroke_alone(summary: SignalSummary, channel: int) -> float:
    """A gripper that is never used only trembles, by little beside its own value and its fellows' travel."""
    return float(max(summary.travel[summary.is_gripper].max(), abs(summary.centre[channel])))


def _dead_among_peers(measured: Measurement, reference: Reference) -> Iterator[Finding]:
    """A joint that is silent throughout a task that moves it. Where its command shows more, that decides."""
    joints = reference.task.norm(poses)
    if not reference.task.is_enough or not joints.fits(measured) or not measured.is_demonstration:
        return
    travel = joints.figure(measured, "travel")
    is_dead = (travel == 0) & joints.is_working & ~joints.is_gripper & (joints.used_share >= 0.75)
    if is_dead.any():  # One that the operator left alone rests where it usually starts.
        level, starts = joints.figure(measured, "low"), joints.of_peers("first")
        is_parked = (level != 0) & (
            np.abs(level - np.median(starts, axis=0)) <= 4 * Spread.of(starts).sigma + 0.1 * joints.scale
        )
        following = reference.robot.norm(Following)
        is_dead &= ~(
            is_parked & ([following.is_followed(*channel) for channel in joints.channels] | (joints.used_share < 0.9))
        )
    if is_dead.any() and 2 * is_dead.sum() < np.count_nonzero(joints.is_working & ~joints.is_gripper):
        joint = int(is_dead.argmax())
        stream, channel = joints.channels[joint]
        value = joints.figure(measured, "low")[joint]
        yield Finding(
            "dead_joint",
            Severity.WARNING,
            f"{joints.names[joint]} stays at exactly {value:.4g}; "
            f"in other episodes it moves by {joints.scale[joint]:.3g}",
            stream,
            evidence={"channel": channel, "travel": 0, "usual": joints.scale[joint]},
            remedy=_CABLE,
        )


def _stuck(
    hold: Span,
    name: str,
    summary: SignalSummary,
    peers: SignalPeers | None,
    measured: Measurement,
    reference: Reference,
) -> Finding | None:
    """One channel that stops dead at speed, while the rest go on."""
    start_s, end_s, number, level, _, leaving = hold
    channel, length_s = int(number), end_s - start_s
    is_switch = peers.is_switch[channel] if peers else summary.is_switch[channel]
    if length_s < _SATURATED_S or is_switch or summary.is_rotation[channel]:
        return None
    # A rest of the whole robot excuses only the time that it lasts, so that a longer stop is never the milder.
    if (
        length_s - sum(max(min(b, end_s) - max(a, start_s), 0) for a, b, *_ in measured.holds[name].whole)
        < _SATURATED_S
    ):
        return None
    is_extreme = not summary.low[channel] < level < summary.high[channel]
    following = reference.robot.norm(Following)
    # A state that no command explains may be an object's, which stops when it is let go.
    may_be_joint = summary.role == Role.STATE and not following.accounts_for_all_commands
    if not (may_be_joint or following.is_followed(name, channel)):
        return None
    beyond = _asked_beyond(measured, name, channel, hold, reference)
    if (
        beyond != "elsewhere"
        and reference.nearest.is_enough
        and _is_usual_stop(name, channel, level, summary, reference)
    ):
        return None
    is_cut = peers is not None and _is_cut(hold) and (is_extreme or not leaving)
    if not (beyond or (is_cut and reference.nearest.usual(_cut_s, name, quantile=0.7) < _SATURATED_S / 2)):
        return None
    is_saturated = is_extreme and (leaving > 0 or beyond == "further")
    why = {"further": "while its command goes further", "elsewhere": "while its command moves"}.get(
        beyond or "", "having stopped at speed"
    )
    return Finding(
        "saturation" if is_saturated else "dead_joint",
        Severity.WARNING,
        f"{reference.channel(name, channel)} stays at exactly {level:.4g} for {length_s:.1f} s, {why}",
        name,
        start_s,
        end_s,
        {"channel": channel, "value": level, "length_s": length_s, "limit_s": _SATURATED_S},
        "Check that joint's limits and calibration." if is_saturated else _CABLE,
    )


def _cut_s(measured: Measurement, stream: str) -> float | None:
    if stream not in measured.holds:
        return None
    return max((hold[1] - hold[0] for hold in measured.holds[stream].single if _is_cut(hold)), default=0.0)


def _is_cut(hold: Span) -> bool:
    """It stops at speed, and starts again at speed or never. Commands often rest at 0 or 1."""
    start_s, end_s, _, level, entry, leaving = hold
    is_final = not leaving and end_s - start_s > _DEAD_S
    return abs(level) not in (0, 1) and entry > _CUT_SHARE_PER_S and (leaving > _CUT_SHARE_PER_S or is_final)


def _is_usual_stop(stream: str, channel: int, level: float, summary: SignalSummary, reference: Reference) -> bool:
    """A mechanical stop, or a limit of the controller, that many episodes reach and none passes."""
    peers = reference.nearest.signal(stream, len(summary.low))
    if peers is None:
        return False
    ends = np.array([(own.low[channel], own.high[channel]) for own in peers.summaries])
    return bool(np.mean(np.abs(ends - level).min(axis=1) < 0.01 * peers.scale[channel]) > 0.3)


def _asked_beyond(measured: Measurement, stream: str, channel: int, hold: Span, reference: Reference) -> str | None:
    start_s, end_s, _, level, *_ = hold
    following = reference.robot.norm(Following)
    if following.usual is None or not following.fits(measured) or (stream, channel) not in following.states.channels:
        return None
    pairs = np.flatnonzero(following.state == following.states.channels.index((stream, channel)))
    if not len(pairs) or not following.is_tight[pairs[0]]:
        return None
    pair, rows = pairs[0], measured.rows_between(start_s, end_s - max(following.usual.ms / 1000, 0) - 0.05)
    limit = max(_MOVED_SHARE * 2 * following.scale[pair], 4 * following.tolerance[pair] * (not following.is_rate[pair]))
    course = following.commanded_course(measured, rows)[:, pair]
    if not len(course) or np.ptp(course) <= limit:
        return None
    is_high = level >= measured.signals[stream].high[channel]
    # A command that is already past the stop may come back some way, and still ask for more than the joint can give.
    start = course[0] if following.is_rate[pair] else level
    return "further" if ((course - start) * (1 if is_high else -1)).min() > -limit else "elsewhere"
