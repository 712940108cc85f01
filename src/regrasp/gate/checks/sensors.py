"""State that freezes, joints that die or saturate, and grippers that chatter.

None of these shows while the robot rests or a joint is not asked to move. A stop that the other episodes do not pass
either is normal. Streams of objects or goals count as frozen only if they then leap.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array, runs
from regrasp.gate import constants as const
from regrasp.gate.checks.following import CABLE
from regrasp.gate.limits import Limits
from regrasp.gate.measure.flow import picture_change
from regrasp.gate.measurement import Measurement
from regrasp.gate.norms.tracking import following_of
from regrasp.gate.profile.channels import channels_of, figure_of
from regrasp.gate.profile.hints import Kind
from regrasp.gate.reference import Peers, Reference
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import plain_number


def check_frozen_state(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    channels, times_s = channels_of(reference.robot), measured.times_s
    is_pose = channels.is_state & channels.is_position
    is_pose = is_pose if is_pose.any() else channels.is_state & channels.is_rate
    steps = _steps(measured, reference.robot)
    for spec in channels.specs:
        own = is_pose & (channels.streams == spec.name)
        speed = steps[:, own].max(axis=1, initial=0) if own.any() else np.ones(0)
        holds = sorted(runs(speed == 0), key=lambda hold: hold[0] - hold[1])[: const.MOST_SPANS]
        lengths_s = [float(times_s[stop] - times_s[start]) for start, stop in holds]
        # A state that is read less often than rows are written holds again and again; a stalled one does not.
        leaping_s = [times_s[b] - times_s[a] for a, b in holds if speed[b : b + 1].sum() > const.TREMOR_SHARE]
        habit_s = np.median(leaping_s) if len(leaping_s) >= const.HABITUAL_HOLDS else 0
        limit_s = max(limits.frozen_s, min(2 * habit_s, limits.picture_reject_s))
        for (start, stop), length_s in zip(holds, lengths_s, strict=True):
            if length_s > limit_s and (witness := _witness(measured, reference.robot, own, speed, start, stop)):
                yield Finding(
                    "frozen_state",
                    Severity.ERROR if length_s >= limits.picture_reject_s else Severity.WARNING,
                    f"no joint's value changes for {length_s:.1f} s, {witness}",
                    spec.name,
                    float(times_s[start]),
                    float(times_s[stop]),
                    {"length_s": length_s, "limit_s": limit_s},
                    "A policy would learn to act on an old reading. Check the motor bus and its time-outs.",
                )
                break


def _steps(measured: Measurement, robot: Peers) -> Array:
    channels = channels_of(robot)
    steps = np.abs(np.diff(channels.samples(measured), axis=0))
    return np.asarray(steps * channels.scale / channels.yardstick(measured))


def _witness(measured: Measurement, robot: Peers, own: Array, speed: Array, start: int, stop: int) -> str | None:
    """What shows that the robot moved while the channels in `own` held. `speed` is their largest step in each row."""
    channels = channels_of(robot)
    # A sensor that is slower than the rows always leaps, by as many rows' motion as it held for.
    update_hz = channels.figure(measured, "update_hz")[own]
    period = max(measured.trace_hz / update_hz[update_hz > 0].min(initial=np.inf), 1)
    near = max(round(const.SERVO_LAGS_S[1] * measured.trace_hz), round(2 * period))
    before, after = (part.mean() if len(part) else 0 for part in (speed[:start][-near:], speed[stop + 1 :][:near]))
    leap = speed[stop] / period if stop < len(speed) else 0
    is_leap = leap > max(const.TREMOR_SHARE, const.JUMP_OVER_NEXT * after) and channels.is_position[own].any()
    if not (is_leap or channels.is_robot[own].any()):
        return None
    all_hold = not _steps(measured, robot)[start:stop, channels.is_state & channels.is_position].any()
    if all_hold and not robot.is_enough and stop - start > const.USED_SHARE * len(speed):
        # Too little may be left to show which command drives which joint, but most of them cannot all drive none.
        commands = ~channels.is_state & ~channels.is_gripper & channels.moves(measured)
        given = channels.samples(measured)[:, commands]
        during = given[start : max(stop - round(const.LAG_REACH_S * measured.trace_hz), start + 1)]
        is_moved = np.ptp(during, axis=0) > const.USED_SHARE * np.ptp(given, axis=0)
        if is_moved.sum() > max(len(is_moved) / 2, 1):
            return "while the commands move"
    start_s, end_s = measured.times_s[[start, stop]]
    for is_echo in () if measured.zero_fills else (False, True):
        following = following_of(measured, robot, is_echo)
        if not following or not len(asked := following.commanded(measured, start_s, end_s)):
            continue
        pairs, is_alive = following.pairs, _steps(measured, robot)[stop:].any(axis=0) | (stop == len(speed))
        counts = (own & channels.is_working & is_alive)[pairs.state] & channels.uses(measured)[pairs.command]
        counts &= channels.is_routine[pairs.state] | ~pairs.is_rate
        is_asked = (np.ptp(asked, axis=0) > following.least_asked(measured, const.OFFSET_SHARE))[counts].any()
        if is_asked and following.is_obeyed(measured, slice(start, stop)):
            return "while the joints have a velocity" if is_echo else "while the commands move"
    # The picture may show another stream's joints moving, such as the other arm's.
    is_abrupt = not leap and before * measured.trace_hz > const.USED_SHARE
    is_long = stop - start > const.WHOLE_SHARE * len(speed)
    is_odd = is_leap or (is_abrupt and is_long) or ((is_abrupt or is_long) and all_hold)
    if is_odd and _video_moves(measured, slice(start, stop)):
        return "while the picture moves"
    is_caught_up = is_leap and before > 0 and leap > const.STANDS_OUT * before
    return "and then they leap to catch up" if is_caught_up else None


def _video_moves(measured: Measurement, rows: slice) -> bool:
    """As much as it does elsewhere in the episode, or plainly if there is no elsewhere."""
    for camera in measured.cameras.values():
        if camera.pictures is not None and camera.pictures.flow is not None:
            change = picture_change(camera.pictures.flow)
            inside, outside = change[rows], np.delete(change, rows)
            is_apart = len(outside) > const.NOTABLE_SHARE * len(change)
            usual = np.median(outside) if is_apart else const.STANDS_OUT * np.quantile(change, const.NOTABLE_SHARE)
            if len(inside) and np.median(inside) > max(const.MOST_SHARE * usual, const.FAINT_CHANGE_LEVELS):
                return True
    return False


def check_joints(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    yield from _silent(measured, reference.task)
    stops = reference.robot.view(_stops, measured)
    yield from next(([found] for stop in stops if (found := _stuck(stop, measured, reference.nearest))), [])
    yield from _chatter(measured, reference.robot, limits.chatter_reversals)


def _chatter(measured: Measurement, robot: Peers, limit: float) -> Iterator[Finding]:
    channels = channels_of(robot)
    reversals, start_s, end_s = channels.figure(measured, "chatter").reshape(-1, 3).T
    if not (reversals > limit).any():
        return
    travel, glitch, step = (channels.figure(measured, figure) for figure in ("travel", "glitch", "step"))
    swing, tremor = np.maximum(travel, glitch), channels.usual("roughness") * ~channels.is_switch
    is_wide = swing > const.USED_SHARE * np.maximum(channels.stroke, channels.scale)
    is_wide &= swing > const.MOVING_SIGMAS * np.maximum(channels.noise, tremor)
    # An unnamed channel that often does so may be no gripper.
    habit = (channels.of_peers("chatter").reshape(-1, len(channels), 3)[..., 0] > limit).mean(axis=0)
    is_wide &= (channels.hints == Kind.GRIPPER) | (habit <= const.USED_SHARE) | (not robot.is_enough)
    glides = ~channels.is_state & channels.is_smooth & ~channels.is_parked & channels.is_routine & robot.is_enough
    glides &= np.abs(swing / channels.scale - 1) < const.USED_SHARE
    if (counts := reversals * ((channels.is_gripper | glides) & is_wide)).max() > limit:
        channel = int(counts.argmax())
        # A finger that the profile took for a joint flutters from end to end, as no arm can.
        is_gripper = (channels.is_gripper | (np.maximum(step, glitch) > const.SETTLED_SHARE * swing))[channel]
        yield Finding(
            "gripper_chatter" if is_gripper else "unusual_noise",
            Severity.WARNING,
            f"{channels.names[channel]} {'opens and closes' if is_gripper else 'shakes to and fro'} "
            f"{counts[channel]:.0f} times in a second",
            start_s=start_s[channel],
            end_s=end_s[channel] + 1 / measured.rate_hz,
            **channels.about(channel, reversals=counts[channel], limit=limit),
            remedy="A policy would copy the flutter. Check the cable, and a gripper's hysteresis or an arm's gains.",
        )


def _silent(measured: Measurement, peers: Peers) -> Iterator[Finding]:
    """A joint that shows nothing, not even noise, throughout a task that moves it."""
    channels = channels_of(peers)
    is_joint = channels.is_state & ~channels.is_gripper & ~channels.is_switch & channels.is_robot & channels.is_working
    is_dead = is_joint & (channels.figure(measured, "travel") == 0)
    if not (peers.is_enough and measured.is_demonstration and 0 < 2 * is_dead.sum() < is_joint.sum()):
        return
    level, starts = channels.figure(measured, "low"), peers.spread(figure_of, "first")
    silent = (peers.spread(figure_of, "travel").values < const.NOTABLE_SHARE * channels.scale).sum(axis=0)
    # One that the operator left alone rests where it usually starts, and so does its command.
    is_parked = np.abs(level - starts.median) <= starts.limit(const.NOTABLE_SHARE * channels.scale, peers.limits)
    is_dead &= ~is_parked | ((silent <= 1) & ~np.isin(np.arange(len(channels)), channels.pairs.state))
    for channel in np.flatnonzero(is_dead & (silent <= max(1, const.GROUP_SHARE * len(starts.values))))[:1]:
        yield Finding(
            "dead_joint",
            Severity.WARNING,
            f"{channels.names[channel]} stays at exactly {plain_number(level[channel])}; "
            f"in other episodes it moves by {plain_number(channels.scale[channel])}",
            **channels.about(channel, travel=0, usual=channels.scale[channel]),
            remedy=CABLE,
        )


@dataclass(frozen=True)
class _Stop:
    """A joint that does not change at all while others do. It `is_cut` if it stops and starts at speed."""

    channel: int
    start: int
    stop: int
    side: int  # 1 at its highest, -1 at its lowest, else 0.
    is_final: bool
    is_cut: bool


def _stops(measured: Measurement, robot: Peers) -> list[_Stop]:
    channels, steps, rate_hz = channels_of(robot), _steps(measured, robot), measured.trace_hz
    is_joint = channels.is_state & channels.is_position & channels.is_robot & ~channels.is_rotation
    joints = np.flatnonzero(is_joint & ~channels.is_switch & channels.figure(measured, "moves") & channels.is_working)
    # A rest of the whole robot excuses only the time that it lasts, so that a longer stop is never the milder.
    busy = np.append(0, steps[:, channels.is_state].any(axis=1).cumsum())
    is_same, path, found = np.zeros((len(joints), len(steps) + 1), bool), channels.samples(measured)[:, joints], []
    is_same[:, :-1], low, high = steps[:, joints].T == 0, path.min(axis=0), path.max(axis=0)
    for first, last in (run for run in runs(is_same.ravel()) if run[1] - run[0] >= const.STUCK_S * rate_hz):
        joint, start = divmod(first, len(steps) + 1)
        stop, channel = start + last - first, int(joints[joint])
        level, is_final = path[start, joint], stop == len(steps)
        side = int(level >= high[joint]) - int(level <= low[joint])
        if start and (side or is_final) and busy[stop] - busy[start] >= const.STUCK_S * rate_hz:
            speeds = (own[:, channel].max(initial=0) * rate_hz for own in (steps[:start][-2:], steps[stop:][:2]))
            enters, leaves = (speed > const.CUT_SPEED for speed in speeds)
            is_dead = is_final and stop - start > const.DEAD_S * rate_hz
            is_cut = enters and channels.is_fine[channel] and (leaves or is_dead)
            found.append(_Stop(channel, start, stop, side, is_final, is_cut))
    return sorted(found, key=lambda own: own.start - own.stop)[: const.MOST_SPANS]


def _is_cut(measured: Measurement, robot: Peers, channel: int) -> bool:
    return any(stop.is_cut and stop.channel == channel for stop in robot.view(_stops, measured))


def _stuck(stop: _Stop, measured: Measurement, peers: Peers) -> Finding | None:
    """Its command shows that it should have moved. Without one, it stops at speed as no joint of the peers does."""
    channels, channel = channels_of(peers), stop.channel
    following = following_of(measured, peers, is_echo=channel in channels.echoes.state)
    (start_s, end_s), place = measured.times_s[[stop.start, stop.stop]].tolist(), channels.samples(measured)[stop.start]
    level, is_further = place[channel] * channels.scale[channel] + channels.rest[channel], not stop.is_final
    if following and (pairs := np.flatnonzero((following.pairs.state == channel) & following.pairs.is_tight)).size:
        asked = following.commanded(measured, start_s, end_s)[:, pairs[0]]
        least = following.least_asked(measured)[pairs[0]]
        if not len(asked) or np.ptp(asked) <= least or not following.is_obeyed(measured, slice(0)):
            return None
        # A command that is already past the stop may come back some way, and still ask for more.
        beyond = (asked - (asked[0] if following.pairs.is_rate[pairs[0]] else place[channel])) * stop.side
        is_further = bool(stop.side) and beyond.min() > -least
        why = f"while its {'velocity' if following.is_echo else 'command'} {'goes further' if is_further else 'moves'}"
    elif stop.is_cut and peers.is_enough and measured.is_demonstration:
        if peers.spread(_is_cut, channel).values.sum() > 1:
            return None
        why = "having stopped at speed"
    else:
        return None
    ends = np.array([peers.spread(figure_of, end).values[:, channel] for end in ("low", "high")])
    reached = np.sum(np.abs(ends - level).min(axis=0) < const.TREMOR_SHARE / 2 * channels.scale[channel])
    passed = np.sum(((ends - level) * stop.side).max(axis=0) > const.TREMOR_SHARE * channels.scale[channel])
    is_usual = reached > max(1, const.USED_SHARE * ends.shape[1]) or (is_further and reached > passed)
    if stop.side and peers.is_enough and is_usual:
        return None  # A mechanical stop, or a limit of the controller, which the other episodes do not pass either.
    return Finding(
        "saturation" if is_further else "dead_joint",
        Severity.WARNING,
        f"{channels.names[channel]} stays at exactly {plain_number(level)} for {end_s - start_s:.1f} s, {why}",
        start_s=start_s,
        end_s=end_s,
        **channels.about(channel, value=level, length_s=end_s - start_s, limit_s=const.STUCK_S),
        remedy="A policy would learn to push against a stop. Check that joint's limits." if is_further else CABLE,
    )
