"""Where the peers show no norm, the gate names no cause."""

import math

import numpy as np
import pytest
from support import checks, flagged, only

from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, cameras=()) for seed in range(8)]


def having(result, check):
    return [episode.source_index for episode in result.episodes if check in checks(episode)]


def with_velocity_actions(recording):
    commands = recording.signals[ACTION].copy()
    commands[:, :4] = np.diff(commands[:, :4], axis=0, append=commands[-1:, :4]) * recording.rate_hz
    return faults.with_signal(recording, ACTION, commands)


def test_no_camera_is_called_moved_where_no_view_is_the_rule(gate):
    shifts = [(0, 0), (0, 0), (0.08, 0), (0.08, 0), (0, 0.15)]

    result = gate([faults.move_camera(record(n, seconds=3), FRONT, *shift) for n, shift in enumerate(shifts)])

    assert only(result, "varied_views").evidence["views"] == 3
    assert having(result, "camera_moved") == []


def test_a_joint_that_few_episodes_use_has_no_usual_unit_to_differ_from(gate, blind):
    def parked(recording):
        state, commands = recording.signals[STATE].copy(), recording.signals[ACTION].copy()
        commands[:, 3] = 1e-3 * np.resize(np.repeat([0, 1, 2, 1, 0, -1, -2, -1], 8), len(state))
        state[:, 3] = 1e-4 * commands[:, 3].cumsum()
        return faults.with_signal(faults.with_signal(recording, STATE, state), ACTION, commands)

    recordings = map(with_velocity_actions, blind[:5])

    assert having(gate([r if n % 2 else parked(r) for n, r in enumerate(recordings)]), "units_changed") == []


def test_values_that_shrank_with_their_unit_are_not_taken_for_a_robot_at_rest(gate, blind):
    recordings = [with_velocity_actions(r) for r in blind]
    recordings[5] = faults.recalibrate(recordings[5], slice(None), gain=math.pi / 180, streams=(STATE, ACTION))

    assert flagged(gate(recordings)) == {5: ("review", ["units_changed"])}


def test_a_parked_joints_twitch_is_no_spike_and_a_coarse_encoders_leap_is(gate, blind):
    def counted(recording, twitch, leap):
        state = recording.signals[STATE].copy()
        state[:, 0] = np.round(20 * (state[:, 0] - state[:, 0].min()) / np.ptp(state[:, 0]))
        state[:, 3] = np.resize(np.repeat([0, 1, 9, 8, 0, 7], 20), len(state))
        state[45, [0, 3]] += leap, twitch
        return faults.with_signal(recording, STATE, state)

    result = gate([counted(r, 19 * (n == 2), 40 * (n == 5)) for n, r in enumerate(blind)])

    assert having(result, "spike") == [5]
