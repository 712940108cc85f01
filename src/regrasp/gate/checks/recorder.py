"""A recorder's bugs. Each shows in the episode itself, since all of its peers may have it too.

Zeros cannot be told in velocities and grippers, without a state, or for a joint that is at 0 or moves towards it.
Resets cannot be told if the robot drives back or starts somewhere new each time, nor old pictures if they look like the
new ones or the cut falls in quick motion.
"""

from collections.abc import Iterator

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.limits import Limits
from regrasp.gate.measure.flow import picture_change
from regrasp.gate.measurement import TRACE_LEVELS, Measurement, Pictures
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.profile.channels import Channels, channels_of
from regrasp.gate.reference import Reference
from regrasp.model.finding import Finding, Severity
from regrasp.model.wording import count_of, some_of

_NO_COMMAND = (
    "A policy would learn to command 0. The recorder probably writes zeros where it has no command: make it repeat "
    "the last one, and leave this episode out."
)


def check_recorder(measured: Measurement, reference: Reference, limits: Limits) -> Iterator[Finding]:
    yield from _zero_filled(measured, reference)
    yield from _never_commanded(measured, channels_of(reference.robot))
    yield from _several_attempts(measured, channels_of(reference.robot))
    yield from _stale_pictures(measured, reference)


def _zero_filled(measured: Measurement, reference: Reference) -> Iterator[Finding]:
    for name, fill in measured.zero_fills.items():
        channels, first = channels_of(reference.robot), fill.channels[0]
        command, pairs = channels.keys.index((name, first)), channels.pairs
        joint = channels.keys.index((fill.joint[0], fill.joint[1]))
        # A velocity rests at 0. A position looks like one if its zeros come every few rows.
        is_brief = (fill.span[1] - fill.span[0]) * measured.rate_hz < const.LONGEST_MENDED
        if not (channels.is_position[command] or (is_brief and channels.is_position[joint] and not len(pairs))):
            continue
        if joint in pairs.state and command not in pairs.command:
            continue  # That joint moved with it by chance.
        names, (start_s, end_s) = some_of((reference.channel(name, c) for c in fill.channels), 3), fill.span
        length = f"{end_s - start_s:.1f} s" if end_s - start_s > 0.1 else "a moment"
        yield Finding(
            "zero_filled",
            Severity.ERROR,
            f"the commands for {names} are exactly 0 for {length}, and the robot does not go there",
            name,
            start_s,
            end_s,
            {"channel": first, "channels": fill.channels, "state": fill.joint, "command": (name, first)},
            _NO_COMMAND,
        )


def _never_commanded(measured: Measurement, channels: Channels) -> Iterator[Finding]:
    commands = np.flatnonzero(~channels.is_state)
    is_blank = len(commands) and not any(channels.figure(measured, end)[commands].any() for end in ("low", "high"))
    if is_blank and (channels.uses(measured) & channels.is_state & channels.is_smooth & channels.is_robot).sum() > 1:
        message = "every command is exactly 0 from start to end, though the robot moves"
        yield Finding("zero_filled", Severity.ERROR, message, **channels.about(commands[0]), remedy=_NO_COMMAND)


def _several_attempts(measured: Measurement, channels: Channels) -> Iterator[Finding]:
    posed = channels.streams[
        channels.is_state & channels.is_position & channels.is_robot & ~channels.is_rotation
    ].tolist()
    resets = {name: measured.signals[name].resets_s for name in dict.fromkeys(posed)}
    name = max(resets, key=lambda name: len(resets[name]), default=None)
    if name is not None and len(times_s := resets[name]):
        rows = np.diff(times_s, prepend=0) * measured.timing.rate_hz
        when = f", every {rows.mean():.0f} rows" if len(rows) > 1 and np.ptp(rows) < 1 else ""
        when = when or f", at {some_of((f'{at_s:.2f}' for at_s in times_s), const.MOST_SPANS)} s"
        yield Finding(
            "several_attempts",
            Severity.WARNING,
            f"it holds {len(times_s) + 1:,} attempts: the robot leaps back to its start in "
            f"{count_of(len(times_s), 'reset')}{when}",
            name,
            float(times_s[0]),
            float(times_s[0]) + 1 / measured.rate_hz,
            {"resets": len(times_s), "resets_s": times_s},
            "Action chunks and returns would run across the resets, and one outcome stands for all the attempts. "
            "Cut it at those times with --cut and a sheet of each attempt's start and end.",
        )


def _stale_pictures(measured: Measurement, reference: Reference) -> Iterator[Finding]:
    for camera in measured.cameras:
        if (pictures := measured.pictures(camera)) is None or pictures.stale is None or pictures.flow is None:
            continue
        frames, end_s, size, is_plain = pictures.stale
        # A twitch at rest stands out too, but changes less than the usual motion. Quiet cells show only part of a cut.
        changes = picture_change(pictures.flow) * max(len(measured.times_s) / measured.cameras[camera].frames, 1)
        usual = np.median(np.append(changes[changes > const.LEAP_LEVELS], const.LEAP_LEVELS))
        is_slow = 0 < pictures.update_hz * const.PASSING_ROWS < frames / end_s  # Each new picture then stands out.
        if size <= usual * (const.STANDS_OUT if is_slow else 1 if is_plain else 0.5):
            continue
        # Fingers may snap shut in front of a riding camera, and the first rows cannot show which cells were quiet.
        is_clear = frames > const.PASSING_ROWS and reference.robot.norm(Appearance, camera).is_fixed
        if not is_plain and (not is_clear or _has_leapt(measured, pictures, end_s)):
            continue
        yield Finding(
            "stale_pictures",
            Severity.WARNING,
            f"it starts with {count_of(frames, 'picture')} of another moment, probably of another episode",
            camera,
            0.0,
            end_s,
            {"frames": frames, "change_levels": size, "may_be_real": not is_plain},
            "A policy would learn its first actions from the wrong scene. Empty the camera's buffer after a reset, "
            f"and {'convert with --trim to cut those rows off' if is_plain else 'leave this episode out'}.",
        )


def _has_leapt(measured: Measurement, pictures: Pictures, at_s: float) -> bool:
    """Whether a stalled camera catches up at that time, or rows were lost, which makes the joints leap too."""
    rows, near = measured.rows_between(0, at_s).stop, const.PASSING_ROWS
    for trace in measured.traces.values() if near < rows < len(measured.times_s) else ():
        steps = np.abs(np.diff(trace.samples[rows - 1 - near : rows + near + 1] / TRACE_LEVELS, axis=0))
        if np.sum(steps[near] - const.STANDS_OUT * np.median(steps, axis=0) > const.TREMOR_SHARE) > 1:
            return True
    return any(start_s <= at_s <= stop_s + 1 / measured.trace_hz for start_s, stop_s in pictures.stalls)
