"""Faults that could pass or be taken for others, and sound episodes that could be blamed beside them."""

from dataclasses import replace

import numpy as np
import pytest
from support import checks, flagged, only

from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record

RADIANS = np.float32(np.pi / 180)
COUNT = 2 * np.pi / 4096


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=8, cameras=()) for seed in range(12)]


@pytest.fixture(scope="module")
def filmed():
    return [record(seed, seconds=11, size=(64, 48), cameras=["front"]) for seed in range(10)]


def causes(result):
    return {number: found for number, (_, found) in flagged(result).items()}


def held(recording, rows):
    values = recording.signals[ACTION].copy()
    values[rows] = values[rows][0]
    return faults.with_signal(recording, ACTION, values)


def scaled(recording, factor):
    return replace(recording, signals={name: values * factor for name, values in recording.signals.items()})


def with_joint(recording, state, command):
    added = {STATE: state, ACTION: command}
    signals = {name: np.column_stack([recording.signals[name], own]).astype(np.float32) for name, own in added.items()}
    return replace(recording, signals=signals, channels={})


@pytest.mark.parametrize("rows", [np.s_[20:35], np.s_[20:80], np.s_[-35:], np.s_[20:], np.s_[:]], ids=str)
def test_commands_that_freeze_are_named_however_long_it_lasts(rows, gate, blind):
    assert causes(gate([held(blind[0], rows), *blind[1:8]])) == {0: ["frozen_actions"]}


def test_a_waypoint_that_the_joints_go_to_is_no_freeze(gate, blind):
    def by_waypoints(recording):
        targets = recording.signals[ACTION][np.arange(len(recording.times_s)) // 15 * 15]
        joints = targets.copy()
        for row in range(1, len(joints)):
            joints[row] = (joints[row - 1] + targets[row - 1]) / 2
        return replace(recording, signals={STATE: joints, ACTION: targets})

    assert all("frozen_actions" not in checks(episode) for episode in gate(map(by_waypoints, blind[:8])).episodes)


def test_video_that_fits_in_no_episode_is_a_finding_about_the_dataset(gate, filmed):
    random = np.random.default_rng(0)
    shifted = (np.roll(r.cameras[FRONT], random.integers(40, 180), axis=0) for r in filmed)
    result = gate([faults.with_camera(r, FRONT, pictures) for r, pictures in zip(filmed, shifted, strict=True)])

    assert only(result, "unrelated_video").stream == FRONT
    assert "the pictures move" in result.episodes[0].not_checked["camera_lag"]


def test_sound_video_is_not_called_unrelated(gate, filmed):
    assert "unrelated_video" not in checks(gate(filmed))


def test_a_servo_that_rests_at_zero_neither_chatters_nor_leaps(gate, blind):
    random, rows = np.random.default_rng(0), len(blind[0].times_s)
    flicker = np.repeat(random.random(rows) < 0.2, 3)[:rows] * COUNT
    flicker[60:80] = np.arange(20) % 2 * COUNT
    joints = np.column_stack([blind[0].signals[STATE][:, :3] + 1, flicker, random.normal(0, COUNT / 2, rows)])
    names = {STATE: [f"q{number}.position" for number in range(5)]}

    result = gate([replace(blind[0], signals={STATE: joints.astype(np.float32)}, channels=names)])

    assert "gripper_chatter" not in checks(result.episodes[0])
    assert "erratic_channel" not in checks(result)


def test_a_resting_joint_in_another_pose_is_not_offset(gate, blind):
    def swaying(recording, seed):
        random, times_s = np.random.default_rng(seed), recording.times_s
        sway = np.sin(times_s * random.uniform(2, 3) + random.uniform(0, 6))
        pose = 1 + (0.4 if seed == 0 else random.normal(0, 0.002))
        return with_joint(recording, pose + 0.008 * sway + 0.003 * np.sin(times_s * 5 + seed), pose + 0.01 * sway)

    result = gate([swaying(recording, seed) for seed, recording in enumerate(blind)])

    assert "joint_offset" not in checks(result.episodes[0])


def test_a_new_unit_is_not_blamed_on_the_episode_before_it(gate, blind):
    def posed(recording, pose):
        joint = np.float32([0, pose, 0, 0, 0])
        return replace(recording, signals={name: values + joint for name, values in recording.signals.items()})

    recordings = [posed(recording, 1.2 if number == 7 else 4) for number, recording in enumerate(blind)]

    result = gate([*recordings[:8], *(scaled(recording, RADIANS) for recording in recordings[8:])])

    assert only(result, "units_changed").evidence["differing"] == [8, 9, 10, 11]


def test_half_of_the_episodes_in_another_unit_are_not_motionless(gate, blind):
    result = gate([*blind[:6], *(scaled(recording, RADIANS) for recording in blind[6:])])

    assert causes(result) == {number: ["units_changed"] for number in range(6, 12)}
    assert len(only(result, "units_changed").evidence["channels"]) > 1


@pytest.mark.parametrize("size", [1, 2, 8])
def test_a_large_jump_is_no_new_unit(size, gate, blind):
    joint = blind[0].signals[STATE][:, 0]
    row = int(np.abs(np.diff(joint)).argmax())
    step = size * np.ptp(joint) * np.sign(joint[row + 1] - joint[row])

    episode = gate([faults.jump(blind[0], blind[0].times_s[row], step, channel=0), *blind[1:8]]).episodes[0]

    assert "jump" in checks(episode)
    assert "units_changed" not in checks(episode)


def test_a_scrap_that_is_smoother_in_a_few_joints_is_no_new_unit(gate, blind):
    def moved(recording, seed):
        """The scrap covers a tenth of the travel, and three of its eight joints shake less for it."""
        random, share = np.random.default_rng(seed), 1 if seed else 0.1
        path = np.sin(np.linspace(0, 3, len(recording.times_s))[:, None] * np.linspace(1, 2, 8))
        noise = random.normal(0, 0.002, path.shape) * np.where(np.arange(8) < 3, share, 1)
        joints = share * path + noise + 0.5 * (not seed)
        return replace(recording, signals={STATE: joints.astype(np.float32)}, channels={})

    assert "units_changed" not in checks(gate(map(moved, blind, range(8))).episodes[0])
