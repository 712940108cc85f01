"""Robots and rigs unlike the simulated arm's: two arms, coarse encoders, long episodes, streams at their own rates."""

from dataclasses import replace

import numpy as np
import pytest
import recorders
from support import all_rows, column, flagged

import regrasp
from regrasp.gate.repair_plans import useful_repairs
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset

BOTH = (STATE, ACTION)
DEPTH = "observation.images.front_depth"


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=8, cameras=()) for seed in range(16)]


def causes(result):
    return {number: found for number, (_, found) in flagged(result).items()}


def two_armed(recording, uses_left, rest_scale, seed):
    signals = {}
    for name, values in recording.signals.items():
        resting = values[:1] * rest_scale + np.random.default_rng(seed).normal(0, 5e-4 * (name == STATE), values.shape)
        signals[name] = np.hstack([values, resting] if uses_left else [resting, values]).astype(np.float32)
    return replace(recording, signals=signals)


@pytest.mark.parametrize("every", [3, 8])
@pytest.mark.parametrize("rest_scale", [0, 1])
def test_a_task_may_be_done_with_either_arm(every, rest_scale, gate, blind):
    recordings = [two_armed(r, n % every == 1, rest_scale, n) for n, r in enumerate(blind)]
    recordings[1] = faults.freeze_signal(recordings[1], 4.4, 1)

    assert causes(gate(recordings)) == {1: ["frozen_state"]}


def test_a_joint_that_the_operator_leaves_alone_is_not_dead_though_its_encoder_is_silent(gate, blind):
    def unused(recording):
        return faults.freeze_signal(faults.freeze_signal(recording, 0, 99, channel=3), 0, 99, channel=3, stream=ACTION)

    result = gate([unused(r) if n % 5 == 2 else r for n, r in enumerate(blind)])

    assert not any("dead_joint" in found for found in causes(result).values())


def test_saturation_is_found_without_actions(gate, blind):
    recordings = [replace(r, signals={STATE: r.signals[STATE]}) for r in blind]
    recordings[3] = faults.saturate(recordings[3], 0, 0.5)

    assert causes(gate(recordings)) == {3: ["saturation"]}


def test_a_sensor_that_fails_late_in_a_long_episode_is_found(gate):
    recordings = [record(seed, seconds=8, rate_hz=50, cameras=()) for seed in range(4)]
    recordings = [r.take(np.tile(np.arange(len(r.times_s)), 10)) for r in recordings]
    recordings = [replace(r, times_s=(np.arange(len(r.times_s)) / 50).astype(np.float32)) for r in recordings]
    recordings[2] = faults.freeze_signal(recordings[2], 66, 99)

    assert causes(gate(recordings)) == {2: ["frozen_state"]}


SHARED = {
    "black first frame": ("black_video", lambda r: faults.black_out_camera(r, FRONT, 0, 0.05)),
    "one frame short": ("video_length", lambda r: faults.with_camera(r, FRONT, r.cameras[FRONT][:-1])),
    "dim": ("exposure", lambda r: faults.expose(r, FRONT, 0.2)),
}


@pytest.mark.parametrize("trait", SHARED)
def test_a_fault_that_all_episodes_share_hides_no_other(trait, gate, healthy):
    recordings = [replace(r, cameras={FRONT: r.cameras[FRONT]}) for r in healthy]
    recordings[3] = faults.delay_camera(recordings[3], FRONT, 0.15)
    recordings[6] = faults.move_camera(recordings[6], FRONT, 0.1, 0)

    check, plant = SHARED[trait]

    found = [{finding.check for finding in episode.findings} for episode in gate(map(plant, recordings)).episodes]

    assert found == [{check, {3: "camera_lag", 6: "camera_moved"}.get(number, check)} for number in range(8)]


def test_a_camera_that_is_both_flipped_and_late_is_mended_of_both_with_its_depth(healthy, tmp_path):
    def with_depth(recording, is_bad):
        pictures = faults.delayed(recording.cameras[FRONT], 3)[:, ::-1].copy() if is_bad else recording.cameras[FRONT]
        return replace(recording, cameras={FRONT: pictures, DEPTH: pictures[..., :1].astype(np.uint16) * 8})

    source = write_dataset(tmp_path / "set", [with_depth(r, n == 3) for n, r in enumerate(healthy[:6])])

    result = regrasp.convert(
        source, tmp_path / "copy", to="lerobot-v3", keep="pass", repair="orientation=3,lag=3", workers=1
    )

    repairs = result.written[3].repairs
    assert repairs["edits"] == {FRONT: ["flip_vertical"], DEPTH: ["flip_vertical"]}
    assert repairs["lag_ms"][DEPTH] == repairs["lag_ms"][FRONT] == pytest.approx(150, abs=20)
    assert flagged(regrasp.check(tmp_path / "copy", workers=1)) == {}


def test_trimming_keeps_what_marks_the_first_and_last_row(blind, tmp_path):
    idle = faults.pause(faults.pause(blind[0], 99, 2), 0, 2)
    rows = np.arange(len(idle.times_s))
    marks = {"next.done": rows == rows[-1], "next.reward": (rows == rows[-1]) * np.float32(5), "is_first": rows == 0}
    source = write_dataset(tmp_path / "set", [replace(idle, signals={**idle.signals, **marks})])

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", trim=True, workers=1)

    copy = all_rows(tmp_path / "copy")
    assert len(copy) < len(rows) - 60
    assert [np.flatnonzero(column(copy, name)).tolist() for name in marks] == [[len(copy) - 1], [len(copy) - 1], [0]]
    assert column(copy, "next.reward").sum() == 5


def test_an_arm_on_a_topic_with_another_rate_counts_as_motion(tmp_path):
    messages = []
    for topic, rate_hz, start_s in (("/left/joint_states", 50, 0), ("/right/joint_states", 49, 6)):
        for time_s in np.arange(12 * rate_hz) / rate_hz:
            pose = np.sin(np.pi * np.clip((time_s - start_s) / 6, 0, 1)) ** 2 * np.array([1, -0.7, 0.4])
            stamp = recorders.START_NS + int(time_s * 1e9)
            messages.append((topic, stamp, recorders.joint_state(stamp, pose)))
    recorders.write_mcap(tmp_path / "both.mcap", sorted(messages, key=lambda message: message[1]))

    [episode] = regrasp.check(tmp_path, workers=1).episodes

    assert episode.figures["idle_start_s"] + episode.figures["idle_end_s"] < 1


def test_rollouts_are_compared_with_the_training_episodes_of_their_own_task(blind, tmp_path):
    def other_task(recording):
        return replace(faults.recalibrate(recording, 0, offset=1.0, streams=BOTH), task="Use the far bin")

    training = write_dataset(tmp_path / "training", [*blind[:8], *map(other_task, blind[8:13])])

    result = regrasp.check(
        write_dataset(tmp_path / "rollouts", map(other_task, blind[13:])), against=training, workers=1
    )

    assert [finding.check for finding in result.findings] == ["no_difference"]


def read_late(recording, late_s):
    return faults.with_signal(
        recording, STATE, faults.delayed(recording.signals[STATE], round(late_s * recording.rate_hz))
    )


def test_readings_that_come_late_are_paired_and_no_camera_is_shifted_to_match_them(gate, healthy):
    result = gate([read_late(recording, 0.8) for recording in healthy])

    [found] = [finding for finding in result.findings if finding.check.endswith("_lag")]
    assert found.check == "action_lag" and "though the pictures do not" in found.message
    assert 800 <= found.evidence["lag_ms"] <= 950
    assert "lag" not in useful_repairs(result)


def with_hand(recording, seed):
    """Five fingers with no sensors: three snap shut, and two glide but for one leap. The state is the last command."""
    random, rows = np.random.default_rng(seed), np.arange(len(recording.times_s))[:, None]
    shut = (rows > random.integers(30, 50, 3)) & (rows < random.integers(90, 120, 3))
    gliding = np.sin(rows / random.uniform(12, 20, 2) + random.uniform(0, 6, 2)) + (rows > random.integers(20, 130, 2))
    fingers = np.hstack([shut, gliding]).astype(np.float32)
    added = {ACTION: fingers, STATE: np.vstack([random.uniform(-1, 1, (1, 5)).astype(np.float32), fingers[:-1]])}
    return replace(recording, signals={name: np.hstack([recording.signals[name], added[name]]) for name in BOTH})


def test_fingers_that_only_echo_their_commands_may_leap_but_the_arm_may_not(gate, blind):
    recordings = [with_hand(recording, n) for n, recording in enumerate(blind)]
    recordings[5] = faults.jump(recordings[5], 3, 1.0, channel=1)

    assert causes(gate(recordings)) == {5: ["jump"]}


def test_a_joint_that_catches_up_with_its_command_in_one_row_has_not_jumped(gate, blind):
    recordings, state = [*blind], blind[2].signals[STATE].copy()
    start = int(np.abs(state[6:, 0] - state[:-6, 0]).argmax())
    state[start : start + 6, 0] = state[start, 0]
    recordings[2] = faults.with_signal(blind[2], STATE, state)

    assert "jump" not in causes(gate(recordings)).get(2, ())


def test_an_encoder_that_slips_back_to_its_command_has_jumped(gate, blind):
    recordings = [*blind]
    recordings[2] = faults.jump(faults.recalibrate(blind[2], 1, offset=1.0, streams=[STATE]), 2, -1.0, channel=1)

    assert "jump" in causes(gate(recordings))[2]
