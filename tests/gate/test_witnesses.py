"""A second channel or figure tells a fault from the innocent story that looks like it."""

from dataclasses import replace

import numpy as np
import pytest
from support import checks, flagged

from regrasp.gate.measure.excursions import unwrapped
from regrasp.gate.symptoms import without_symptoms
from regrasp.model.finding import Finding, Severity
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record

BAD = 3


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=8, cameras=()) for seed in range(10)]


def causes(result):
    return {number: found for number, (_, found) in flagged(result).items()}


def with_signals(recording, state, action=None):
    signals = {name: own.astype(np.float32) for name, own in ((STATE, state), (ACTION, action)) if own is not None}
    return replace(recording, signals=signals, channels=dict.fromkeys(signals))


def with_velocities(recording, knock=0):
    """It has no commands. A knock sets a joint moving at once, shortly before the end."""
    joints = recording.signals[STATE][:, :4].astype(np.float64)
    joints[-4:, 1] += knock * np.arange(1, 5)
    named = [f"j{n}{kind}" for kind in ("", "_vel") for n in range(4)]
    state = np.hstack([joints, np.diff(joints, axis=0, append=2 * joints[-1:] - joints[-2:-1]) * recording.rate_hz])
    return replace(with_signals(recording, state), channels={STATE: tuple(named)})


@pytest.mark.parametrize("is_true", [True, False])
def test_a_velocity_may_jump_if_its_joint_moves_as_it_says(is_true, gate, blind):
    recordings = [with_velocities(r, knock=0.4 * (n == BAD and is_true)) for n, r in enumerate(blind)]
    recordings[BAD] = faults.jump(recordings[BAD], 4, 0 if is_true else 20, channel=5)

    assert ("jump" in checks(gate(recordings).episodes[BAD])) is not is_true


def test_joints_that_stop_for_good_while_they_have_a_velocity_are_frozen(gate, blind):
    recordings = [with_velocities(r) for r in blind]
    for channel in range(4):
        recordings[BAD] = faults.freeze_signal(recordings[BAD], 3, 99, channel=channel)

    assert causes(gate(recordings)) == {BAD: ["frozen_state"]}


def test_the_tremor_of_a_resting_arm_and_its_command_is_no_fault(gate, blind):
    def beside_a_resting_arm(recording, seed):
        random, rows = np.random.default_rng(seed), len(recording.times_s)
        counts = np.repeat(random.choice([-1, 0, 1], (rows // 5 + 1, 3), p=[0.1, 0.8, 0.1]), 5, axis=0)[:rows]
        told = np.repeat(random.choice([0, 0.002], (rows // 20 + 1, 3), p=[0.7, 0.3]), 20, axis=0)[:rows]
        if seed == BAD:
            counts[:, 0], told[40:60, 1] = 0, np.arange(20) // 2 % 2 * 0.002
        state, action = (recording.signals[name] for name in (STATE, ACTION))
        return with_signals(recording, np.hstack([state, 0.5 + counts * 4e-4]), np.hstack([action, 0.5 + told]))

    assert causes(gate([beside_a_resting_arm(r, n) for n, r in enumerate(blind)])) == {}


def test_an_arm_that_shakes_is_not_called_a_gripper(gate, blind):
    action = blind[BAD].signals[ACTION].copy()
    row = int(np.abs(action[20:-40, 0] - (action[:, 0].min() + action[:, 0].max()) / 2).argmin()) + 20
    action[row - 6 : row + 6, 0] += 0.2 * np.ptp(action[:, 0]) * (-1) ** np.arange(12)

    found = causes(gate([faults.with_signal(r, ACTION, action) if n == BAD else r for n, r in enumerate(blind)]))

    assert "unusual_noise" in found[BAD]
    assert "gripper_chatter" not in found[BAD]


@pytest.mark.parametrize(("turn", "lowest"), [(4096, 0), (200, -100), (1, 0)])
def test_an_angle_may_wrap_in_any_unit(turn, lowest, gate, blind):
    def wrapped(recording, crosses):
        state = recording.signals[STATE].astype(np.float64)
        share = (state[:, 0] - state[:, 0].min()) / np.ptp(state[:, 0])
        state[:, 0] = (0.3 * share + (0.85 if crosses else 0.65)) % 1 * turn + lowest
        return with_signals(recording, state)

    assert causes(gate([wrapped(r, n == BAD) for n, r in enumerate(blind)])) == {}


def test_a_gripper_that_snaps_shut_or_a_reset_is_no_wrap():
    gripper = np.concatenate([np.linspace(0, 1, 30), np.ones(5), np.zeros(5)] * 2)[:, None]
    attempts = np.tile(np.linspace(0, [1, 2], 30), (3, 1))

    for values in (gripper, attempts):
        assert np.array_equal(unwrapped(values.copy()), values)


def test_a_short_reach_that_others_make_too_is_not_cut_off(gate, blind):
    def reach(distance, rows, aside):
        """All set off the same way, and then bend towards their own goals."""
        along = np.linspace(0, distance, rows)[:, None]
        path = np.hstack([along, np.maximum(along - 0.6, 0) * aside])
        return replace(with_signals(blind[0], path), times_s=np.arange(rows, dtype=np.float32) / 20)

    random = np.random.default_rng(0)
    far = [reach(random.uniform(1, 1.2), 76 + n, random.uniform(-3, 3, 2)) for n in range(16)]
    near = [reach(*own, np.zeros(2)) for own in ((0.4, 30), (0.55, 70), (0.56, 71), (0.57, 72), (0.58, 73))]

    assert "cut_off" not in checks(gate([*near, *far]).episodes[0])


def test_a_stall_does_not_hide_that_the_camera_is_late():
    found = [Finding(check, Severity.WARNING, "", FRONT) for check in ("frozen_video", "camera_lag")]

    assert without_symptoms(found) == found


def test_the_first_new_picture_of_a_slow_camera_is_no_cut(gate, healthy):
    def slow(recording):
        pictures = (part := faults.excerpt(recording, 0.15, 1)).cameras[FRONT]
        return replace(part, cameras={FRONT: pictures[np.arange(len(pictures)) // 5 * 5]})

    assert not any("stale_pictures" in checks(episode) for episode in gate(map(slow, healthy)).episodes)
