"""The robot is learned from its episodes, a rig overrides that, and no verdict depends on units or order."""

from dataclasses import replace

import numpy as np
import pytest
from support import checks, flagged, only

import regrasp
from regrasp.gate.learning import learn_profile
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, WRIST, record, write_dataset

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
