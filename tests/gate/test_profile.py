"""The robot is learned from its episodes, a rig overrides that, and no verdict depends on units or order."""

from dataclasses import replace

import numpy as np
import pytest
from support import checks, flagged, only

import regrasp
from regrasp.gate.learning import learn_profile
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, WRIST, ArmRecording, record, write_dataset

BOTH = (STATE, ACTION)
UNNAMED = {STATE: None, ACTION: None}


@pytest.fixture(scope="module")
def blind():
    return [replace(record(seed, seconds=6, rate_hz=30, cameras=()), channels=UNNAMED) for seed in range(12)]


@pytest.fixture
def gate(tmp_path_factory):
    return lambda recordings, **options: regrasp.check(
        write_dataset(tmp_path_factory.mktemp("profile") / "set", recordings), workers=1, **options
    )


def mapped(recording, stream, change):
    return faults.with_signal(recording, stream, change(recording.signals[stream].astype(np.float64)))


def as_steps(values):
    return np.diff(values, axis=0, append=values[-1:])


def test_kinds_counts_rates_and_commands_are_learned_without_names(gate, blind):
    def sensed(state):
        state[:, 1] = np.rint(state[:, 1] / 0.002) * 0.002
        state[:, 2] = state[np.arange(len(state)) // 3 * 3, 2]
        return state

    def shuffled_steps(action):
        return np.column_stack([action[:, 4], as_steps(action[:, 3::-1])])

    result = gate([mapped(mapped(r, STATE, sensed), ACTION, shuffled_steps) for r in blind[:6]])

    profile = result.datasets[0].profile
    states, actions = ([c for c in profile.channels if c.stream == name] for name in BOTH)
    assert [c.kind for c in states] == ["position"] * 4 + ["gripper"]
    assert [c.kind for c in actions] == ["gripper"] + ["step"] * 4
    assert [c.command for c in states] == [(ACTION, number) for number in (4, 3, 2, 1, 0)]
    assert (states[1].resolution, states[2].update_hz) == (pytest.approx(0.002), pytest.approx(10))
    assert learn_profile(episode.ref.load() for episode in result.episodes) == profile
    assert flagged(result) == {}


def test_a_rig_overrides_what_was_learned_and_the_report_shows_it(gate, healthy, tmp_path):
    joints = '["a", "b", "c", {name = "d", closed = 0, open = 1}, {name = "e", min = -1, max = 2}]'
    rig = f'name = "cell"\ncontroller = "joint_position"\njoints = {joints}\n[cameras."{WRIST}"]\nmount = "fixed"\n'
    (tmp_path / "rig.toml").write_text(rig)
    recordings = [replace(recording, channels=UNNAMED) for recording in healthy[:3]]

    learned, result = gate(recordings).datasets[0].profile, gate(recordings, rig=tmp_path / "rig.toml")

    declared = result.datasets[0].profile
    assert [{c.channel for c in own.grippers} for own in (learned, declared)] == [{4}, {3}]
    assert [{c.stream for c in own.cameras if c.is_fixed} for own in (learned, declared)] == [{FRONT}, {FRONT, WRIST}]
    assert (declared.channels[-1].low, declared.channels[-1].high) == (-1, 2)
    regrasp.write_report(result, tmp_path / "report.html")
    assert "<bdi>d</bdi></td><td>gripper" in (tmp_path / "report.html").read_text()


FAULTS = {
    2: (lambda r: faults.spike(r, 2, 0.6), "spike"),
    3: (lambda r: faults.pause(r, 2.5, 4), "long_pause"),
    5: (lambda r: faults.recalibrate(r, 1, offset=0.3), "joint_offset"),
    6: (lambda r: faults.freeze_signal(r, 3.2, 0.6), "frozen_state"),
    8: (lambda r: faults.recalibrate(r, 0, gain=-1), "joint_reversed"),
    9: (lambda r: faults.freeze_signal(r, 0, 99, channel=4), "gripper_unresponsive"),
}


@pytest.mark.parametrize("seed", range(6))
def test_scaling_shifting_and_reordering_channels_changes_no_verdict(seed, gate, blind):
    random = np.random.default_rng(seed)
    planted = {int(number): FAULTS[number] for number in random.choice(list(FAULTS), 3, replace=False)}
    recordings = [planted[n][0](r) if n in planted else r for n, r in enumerate(blind)]
    for stream in BOTH:
        gains = random.choice([-1, 1], 5) * 10 ** random.uniform(-3, 3, 5)
        shifts, order = random.normal(0, 10, 5), random.permutation(5)
        recordings = [
            faults.with_signal(r, stream, ((r.signals[stream] + shifts) * gains)[:, order]) for r in recordings
        ]

    assert flagged(gate(recordings)) == {number: ("review", [check]) for number, (_, check) in planted.items()}


@pytest.mark.parametrize("seed", range(6))
def test_small_steps_beside_a_gripper_at_one_are_no_quaternion_in_any_order_or_unit(seed, gate, blind):
    random = np.random.default_rng(seed)
    order, gains = random.permutation(5), 10 ** random.uniform(-2, 2, 5) if seed % 2 else 1

    def stepped(commands):
        steps = np.diff(commands[:, :4], axis=0, append=commands[-1:, :4]) / 2
        return (np.column_stack([steps, commands[:, 4] * 2 - 1]) * gains)[:, order]

    recordings = [replace(mapped(r, ACTION, stepped), channels=UNNAMED) for r in blind]
    recordings[3] = faults.recalibrate(recordings[3], 0, gain=-1)
    result = gate(recordings)

    assert flagged(result) == {3: ("review", ["joint_reversed"])}
    kinds = [channel.kind for channel in result.datasets[0].profile.channels if not channel.is_state]
    assert kinds == ["gripper" if channel == 4 else "step" for channel in order]


def test_a_state_that_holds_steps_has_no_spikes_and_rests_at_its_own_zero(gate, blind):
    recordings = [faults.pause(r, 0, 4) if n == 3 else r for n, r in enumerate(blind[:8])]
    noise = np.random.default_rng(0).uniform(0.5, 1.5, (400, 5))
    steps = [mapped(mapped(r, STATE, lambda v: as_steps(v) * noise[: len(v)]), ACTION, as_steps) for r in recordings]

    result = gate(steps)

    assert flagged(result) == {3: ("review", ["idle_start"])}
    assert [c.kind for c in result.datasets[0].profile.channels if c.is_state][:4] == ["step"] * 4


def test_a_command_in_another_unit_than_its_joint_is_a_finding_about_the_dataset(gate, blind):
    named = [faults.recalibrate(replace(r, channels={}), 1, gain=57.3, streams=[ACTION]) for r in blind[:4]]

    result = gate(named)

    assert "shoulder_lift is scaled, as if degrees became radians" in only(result, "mismatched_commands").message
    assert (flagged(result), checks(gate([replace(r, channels={}) for r in blind[:4]]))) == ({}, [])


def with_joints(gate, recordings, tmp_path, *joints):
    rig = f'name = "cell"\ncontroller = "joint_position"\njoints = [{", ".join(joints)}]\n'
    (tmp_path / "rig.toml").write_text(rig)
    return gate(recordings, rig=tmp_path / "rig.toml")


def test_a_rig_overrides_the_resolution_the_rate_and_the_command(gate, blind, tmp_path):
    dead = [faults.freeze_signal(r, 0, 99, channel=2) for r in blind[:5]]
    joints = '{name = "a", resolution = 0.5}', '{name = "b", update_hz = 10}', '{name = "c", command = "c"}'

    result = with_joints(gate, dead, tmp_path, *joints, '{name = "d", command = "e"}', '"e"')

    a, b, c, d, _ = (channel for channel in result.datasets[0].profile.channels if channel.is_state)
    assert (a.resolution, b.update_hz, c.command, d.command) == (0.5, pytest.approx(10), (ACTION, 2), (ACTION, 4))
    assert all("dead_joint" in checks(episode) for episode in result.episodes)


@pytest.mark.parametrize(("command", "message"), [("x", "no channel of an action"), ("b", "to two joints")])
def test_a_command_that_cannot_take_effect_is_refused(command, message, gate, blind, tmp_path):
    joints = f'{{name = "a", command = "{command}"}}', '{name = "b", command = "b"}', '"c"', '"d"', '"e"'

    with pytest.raises(regrasp.RegraspError, match=message):
        with_joints(gate, blind[:2], tmp_path, *joints)


def test_the_gradual_grippers_of_two_arms_that_move_joint_by_joint_are_found(gate):
    def two_arms(seed):
        random, rows = np.random.default_rng(seed), np.arange(300)
        joints = [
            np.interp(rows, [start, start + 40, start + 150, start + 190], [0, 1, 1, 0]) * random.uniform(1, 2)
            + random.uniform(-1, 1)
            for start in (10, 30, 50, 80, 20, 40, 60, 90)
        ]
        opens = np.interp(rows, [10, 25, 50, 65, 200, 215, 230, 245], [0, 1, 1, 0, 0, 1, 1, 0])
        state = np.column_stack([*joints[:4], opens * random.uniform(1, 2), *joints[4:], np.roll(opens, 9)])
        signals = dict.fromkeys(BOTH, state.astype(np.float32))
        return ArmRecording(20, (rows / 20).astype(np.float32), signals, {}, channels=UNNAMED)

    assert {c.channel for c in gate(map(two_arms, range(6))).datasets[0].profile.grippers} == {4, 9}


def soft_servo(seed):
    targets = np.random.default_rng(seed).uniform(-1, 1, (4, 5)).repeat(40, axis=0)
    state = np.zeros_like(targets)
    for row in range(1, len(state)):
        state[row] = state[row - 1] + (targets[row - 1] - state[row - 1]) / 20
    signals = {STATE: state.astype(np.float32), ACTION: targets.astype(np.float32)}
    return ArmRecording(10, (np.arange(160) / 10).astype(np.float32), signals, {}, channels=UNNAMED)


def test_a_soft_servo_is_paired_with_its_waypoints(gate):
    result = gate([faults.recalibrate(soft_servo(n), 1, gain=-1 if n == 3 else 1) for n in range(10)])

    profile = result.datasets[0].profile
    assert [c.command for c in profile.channels if c.is_state] == [(ACTION, number) for number in range(5)]
    assert (profile.grippers, flagged(result)) == ([], {3: ("review", ["joint_reversed"])})


def test_a_joint_without_a_command_is_checked_against_its_own_velocity(gate, blind):
    def with_velocities(recording):
        joints = recording.signals[STATE][:, :4]
        return replace(recording, signals={STATE: joints, "observation.velocity": np.gradient(joints, axis=0) * 30})

    recordings = [replace(with_velocities(r), channels={STATE: None}) for r in blind]
    recordings[3] = faults.recalibrate(recordings[3], 0, gain=-1)

    result = gate(recordings)

    assert flagged(result) == {3: ("review", ["joint_reversed"])}
    assert "its measured velocity" in only(result.episodes[3], "joint_reversed").message
