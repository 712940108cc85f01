"""How the recorder works: commands that copy or mismatch the state, and streams that are slower than their rows.

These afflict every episode alike, so peers cannot show them, and they change no verdict. Copies of the next row's state
can be learned from, and get only a note; so does a camera that alone is slow.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.checks.calibration import name_units
from regrasp.gate.measurement import Array, Measurement
from regrasp.gate.norms.tracking import Following
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.reference import Peers, thinned
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role
from regrasp.model.wording import some_of

_NO_COMMANDS = (
    "A policy would learn to stay where it is. Record what is sent to the robot, such as the leader arm's position, "
    "or use the next row's state as the action."
)
_COPIES = {
    0: (Severity.WARNING, "the same row", _NO_COMMANDS),
    -1: (Severity.WARNING, "the row before", _NO_COMMANDS),
    1: (
        Severity.INFO,
        "the next row",
        "A policy can learn from these, but a real arm trails them and presses on nothing. "
        "If the task needs force, record what is sent to the robot.",
    ),
}


def find_recorder_traits(peers: Peers) -> Iterator[Finding]:
    yield from _copied_actions(peers)
    yield from _slow_updates(peers)
    yield from _mismatched_commands(peers)
    yield from _unheeded_commands(peers)


def _mismatched_commands(peers: Peers) -> Iterator[Finding]:
    """A command that has a joint's name should drive that joint, the same way round and in the same unit."""
    following, channels, problems = peers.norm(Following), channels_of(peers), []
    pairs, joints = channels.pairs, {channels.names[n] for n in np.flatnonzero(channels.is_state)}
    for pair in np.flatnonzero(pairs.is_tight & ~pairs.is_rate & ~channels.is_gripper[pairs.state]):
        state, command = pairs.state[pair], pairs.command[pair]
        name, factor = channels.names[command], following.gain[pair] * channels.scale[state] / channels.scale[command]
        if name == channels.names[state] and (factor < 0 or name_units(factor)):
            problems.append(f"{name} {'turns the other way' if factor < 0 else 'is scaled' + name_units(factor)}")
        elif name != channels.names[state] and name in joints and pairs.is_distinct[pair]:
            problems.append(f"the command {name} drives {channels.names[state]}")
    if problems:
        yield Finding(
            "mismatched_commands",
            Severity.WARNING,
            f"from the actions to the state, in every episode, {some_of(problems, 3)}",
            evidence={"problems": problems},
            remedy="A policy can learn this, but actions that are taken relative to the state, or sent by name, "
            "will be wrong. Record both with one order, sign and unit.",
        )


def _unheeded_commands(peers: Peers) -> Iterator[Finding]:
    """Of the working joints that have a command of their own name, hardly any follows one."""
    channels = channels_of(peers)
    is_arm = channels.is_state & channels.is_position & channels.is_smooth & channels.is_routine & channels.is_fine
    commands = {channels.names[n]: n for n in np.flatnonzero(~channels.is_state)}
    joints = [n for n in np.flatnonzero(is_arm) if channels.names[n] in commands]
    named, starts = [commands[channels.names[n]] for n in joints], channels.of_peers("first")
    # One target may stand for a whole reach, but not if it is where the joint starts.
    stays = (
        np.median(np.abs(starts[:, named] - starts[:, joints]), axis=0) < const.NOTABLE_SHARE * channels.scale[joints]
    )
    is_told = channels.is_routine[named] | (stays & (channels.stroke[named] == 0))
    is_unheeded = is_told & ~np.isin(joints, channels.pairs.state)
    if (
        channels.examples
        and peers.is_enough
        and is_unheeded.sum() >= max(const.SETTLED_SHARE * len(joints), const.FEWEST_IN_A_GROUP)
    ):
        names = some_of((channels.names[n] for n in np.array(joints)[is_unheeded]), 3)
        yield Finding(
            "mismatched_commands",
            Severity.WARNING,
            f"{names} do not follow the commands of those names, at any delay up to a second",
            evidence={"problems": [f"{names} follow no command"]},
            remedy="A policy would learn actions that do not belong to what it sees. Check that the recorder writes "
            "each row's own state and command.",
        )


def _copied_actions(peers: Peers) -> Iterator[Finding]:
    episodes = thinned(peers.measurements, const.PAIRING_EPISODES)
    for action in (name for name, spec in peers.specs.items() if spec.role is Role.ACTION):
        judged = [measured for measured in episodes if _lively(measured, action).size]
        sources = Counter(source for measured in judged if (source := _source(measured, action)))
        for (state, shift), count in sources.most_common(1):
            if 2 * count > len(judged):
                severity, row, remedy = _COPIES[shift]
                message = f"these are not commands: they are copies of {state} in {row}"
                evidence = {"copy_of": state, "shift_rows": shift, "share": count / len(judged)}
                yield Finding("actions_copied", severity, message, action, evidence=evidence, remedy=remedy)


def _lively(measured: Measurement, stream: str) -> Array:
    """The traces of the channels that change speed, less their ends, which a shifted copy has to make up."""
    if stream not in measured.traces or len(measured.traces[stream].samples) < const.FEWEST_ROWS:
        return np.zeros((0, 0))
    trace, summary = measured.traces[stream], measured.signals[stream]
    is_lively = (summary.moves & ~summary.is_switch)[trace.channels]
    samples = trace.samples[2:-2][: const.FLOW_ROWS, is_lively].astype(np.float64)
    return np.asarray(samples[:, np.diff(samples, axis=0).std(axis=0) > const.UNEVEN_LEVELS])


def _source(measured: Measurement, action: str) -> tuple[str, int] | None:
    """The state and the shift in rows that give most of the action's channels, in whatever order and unit."""
    commands = _lively(measured, action)[1:-1]
    commands = commands - commands.mean(axis=0)
    for state in (name for name, summary in measured.signals.items() if summary.role == Role.STATE):
        joints = _lively(measured, state)
        for shift in _COPIES if joints.size else ():
            shifted = joints[1 + shift : len(joints) - 1 + shift]
            shifted = shifted - shifted.mean(axis=0)
            explained = ((commands.T @ shifted) ** 2 / ((shifted**2).sum(axis=0) + 1e-9)).max(axis=1)
            if np.mean((commands**2).sum(axis=0) - explained < const.COPY_LEVELS**2 * len(commands)) > 0.5:
                return state, shift
    return None


def _update_hz(measured: Measurement, robot: Peers, stream: str) -> float | None:
    """That of the pictures, or of half the joints that move. It is infinite where every row is new."""
    if pictures := measured.pictures(stream):
        return pictures.update_hz or np.inf
    summary = measured.signals.get(stream)
    if summary is None or summary.role != Role.STATE:  # A command holds until the next one.
        return None
    channels = channels_of(robot)
    is_arm = ~channels.is_gripper[channels.streams == stream]
    rates_hz = summary.update_hz[summary.moves & is_arm & (~summary.is_switch | (summary.update_hz > 0))]
    return float(np.sort(np.where(rates_hz, rates_hz, np.inf))[(len(rates_hz) - 1) // 2]) if len(rates_hz) else None


def _slow_updates(peers: Peers) -> Iterator[Finding]:
    slow, declared_hz = defaultdict(list), peers.measurements[0].rate_hz
    for name in peers.specs:
        rates_hz = np.array([own for m in peers.measurements if (own := _update_hz(m, peers, name)) is not None])
        # A quick topic may repeat itself, and still be new in every row that is exported.
        is_slow = rates_hz < (1 - peers.limits.rate_share) * declared_hz
        if 2 * is_slow.sum() > len(rates_hz):
            slow[max(round(np.median(rates_hz[is_slow])), 1)].append(name)
    for true_hz, names in slow.items():
        # Many cameras are slower than their robots, and policies cope with that.
        is_mild = all(peers.specs[name].is_camera for name in names)
        yield Finding(
            "slow_updates",
            Severity.INFO if is_mild else Severity.WARNING,
            f"the true rate of {some_of(names, 3)} is about {true_hz} Hz, not {declared_hz:g} Hz: "
            "the other rows repeat the last reading",
            names[0],
            evidence={"streams": names, "rate_hz": true_hz, "declared_hz": declared_hz},
            remedy="Policies usually cope with that. If you can, read the camera for every row."
            if is_mild
            else "A policy would see the robot stand still and then leap, and learn several actions for one "
            f"observation. Read the sensor for every row, or convert with --fps {true_hz}.",
        )
