"""Waiting is the absence of motion beyond the sensor's noise, at any rate, speed and unit."""

from dataclasses import replace

import numpy as np
import pytest
from support import flagged

import regrasp
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset
from regrasp.sim.faults import with_signal

HOME = np.array([0.3, -0.5, 0.8, 0.2, 0.5])
GRIPPER = 4


def ramp(share):
    return share.clip(0, 1)


def on(channel, values):
    return values[:, None] * np.eye(len(HOME))[channel]


MOTIONS = {
    "steady": lambda s: s[:, None] * [1, -0.5, 0.3, 0.7, 0],
    "eased": lambda s: on(0, 10 * s**3 - 15 * s**4 + 6 * s**5),
    "to and fro": lambda s: on(1, np.sin(5 * s)),
    "gripper only": lambda s: on(GRIPPER, s),
    "quick, then creeping": lambda s: on(0, ramp(10 * s) + 0.05 * s),
    "small beside large": lambda s: on(0, 100 * ramp(10 * s)) + on(2, 0.1 * s),
}
SENSORS = {
    "exact": lambda values, random: values,
    "noisy": lambda values, random: values + random.normal(0, 3e-4, values.shape),
    "counts": lambda values, random: np.round(values * 650),
    "flickering counts": lambda values, random: np.round(values * 650 + random.normal(0, 0.25, values.shape)),
    "tiny unit": lambda values, random: 1e-4 * (values + random.normal(0, 3e-4, values.shape)),
}


@pytest.fixture(scope="module")
def template():
    return record(0, seconds=2, cameras=())


def recorded(template, values, rate_hz):
    values = values.astype(np.float32)
    times_s = (np.arange(len(values)) / rate_hz).astype(np.float32)
    return replace(template, rate_hz=rate_hz, times_s=times_s, signals={STATE: values, ACTION: values})


def waits(result):
    return [(episode.figures["idle_start_s"], episode.figures["idle_end_s"]) for episode in result.episodes]


@pytest.mark.parametrize("rate_hz", [3, 30])
@pytest.mark.parametrize("sensor", SENSORS)
def test_slow_motion_is_no_wait_and_the_rest_around_it_is(sensor, rate_hz, template, tmp_path):
    def episodes(rest_s):
        share = ramp((np.arange((100 + 2 * rest_s) * rate_hz) / rate_hz - rest_s) / 100)
        readings = (SENSORS[sensor](HOME + motion(share), np.random.default_rng(0)) for motion in MOTIONS.values())
        return [recorded(template, values, rate_hz) for values in readings]

    busy = regrasp.check(write_dataset(tmp_path / "busy", episodes(0)), workers=1)
    resting = regrasp.check(write_dataset(tmp_path / "resting", episodes(20)), workers=1)

    for motion, episode, without, within in zip(MOTIONS, busy.episodes, waits(busy), waits(resting), strict=True):
        slack_s = 7 if motion == "eased" else 0  # For so long, it stays within two counts of where it began.
        assert max(without) <= slack_s, motion
        assert "long_pause" not in [finding.check for finding in episode.findings], motion
        assert min(within) >= 10 and max(within) <= 20.5 + slack_s, motion


def test_trimming_keeps_all_of_a_slow_sweep(template, tmp_path):
    sweep = recorded(template, HOME + MOTIONS["steady"](np.linspace(0, 1, 600)), 3)

    result = regrasp.convert(
        write_dataset(tmp_path / "set", [sweep]), tmp_path / "copy", to="lerobot-v3", trim=True, workers=1
    )

    assert result.written[0].frames == 600
    assert flagged(result.check) == {}


def test_a_swing_that_is_quick_for_the_rate_is_not_taken_for_noise(template, tmp_path):
    times_s = np.arange(90) / 3
    values = HOME + on(0, ramp((times_s - 12) / 5)) + on(1, 0.5 * np.sin(2.9 * times_s))

    assert waits(regrasp.check(write_dataset(tmp_path, [recorded(template, values, 3)]), workers=1)) == [(0, 0)]


def test_an_unnamed_gripper_that_only_opens_ends_the_wait(template, tmp_path):
    times_s = np.arange(300) / 20
    values = HOME * [1, 1, 1, 0, 1] + on(0, 500 * ramp(times_s / 5)) + on(3, times_s > 10)

    [(_, tail_s)] = waits(regrasp.check(write_dataset(tmp_path, [recorded(template, values, 20)]), workers=1))

    assert tail_s == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("sway", [np.arange(60) % 2, np.random.default_rng(0).random(60)], ids=["zigzag", "shaking"])
def test_a_trim_keeps_the_swaying_that_a_joint_is_told_to_do(sway, template, tmp_path):
    def driven(reach):
        values = (
            HOME + on(0, reach * ramp((np.arange(60) - 30) / 29)) + on(1, 0.1 * sway + 0.003 * np.cos(np.arange(60)))
        )
        steps = np.diff(values, axis=0, append=values[-1:]).astype(np.float32)
        return with_signal(recorded(template, values, 10), ACTION, steps)

    source = write_dataset(tmp_path / "set", map(driven, range(1, 6)))
    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", trim=True, workers=1)

    assert [written.frames for written in result.written] == [60] * 5
