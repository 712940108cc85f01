"""A fact that is measured in one episode keeps its verdict, however many episodes share it."""

from dataclasses import replace

import numpy as np
import pytest
from support import checks, flagged, only

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, record, write_dataset

EPISODES = 10
IN_SIGNALS = {
    "spike": lambda r: faults.spike(r, 2, 3),
    "jump": lambda r: faults.jump(r, 2, 3),
    "stale_first_frame": lambda r: faults.spike(r, 0, 0.6),
    "frozen_state": lambda r: faults.freeze_signal(r, 1, 1.5),
    "dead_joint": lambda r: faults.freeze_signal(r, 0, 99, channel=1),
    "gripper_unresponsive": lambda r: faults.freeze_signal(r, 0, 99, channel=4),
    "gripper_chatter": lambda r: faults.chatter(r, 4, 1, 1.5, 0.1),
    "time_gap": lambda r: faults.drop_frames(r, 2, 0.3),
}
IN_PICTURES = {
    "black": ("black_video", lambda r: faults.black_out_camera(r, FRONT, 0, 99)),
    "stalled": ("frozen_video", lambda r: faults.freeze_camera(r, FRONT, 0.5, 1.5)),
    "dead": ("frozen_video", lambda r: faults.freeze_camera(r, FRONT, 1, 99)),
    "dark": ("exposure", lambda r: faults.expose(r, FRONT, 0.1)),
}
UNLESS_ALL_HAVE_IT = {
    "blank_task": lambda r: replace(r, task=""),
    "long_pause": lambda r: faults.pause(r, 2, 6),
    "idle_start": lambda r: faults.pause(r, 0, 6),
}


@pytest.fixture(scope="module")
def blind():
    return [record(seed, seconds=6, cameras=()) for seed in range(EPISODES)]


@pytest.fixture(scope="module")
def filmed():
    return [record(seed, seconds=3, cameras=["front"]) for seed in range(5)]


def gate(folder, recordings, plant, count):
    planted = [plant(recording) if n < count else recording for n, recording in enumerate(recordings)]
    return regrasp.check(write_dataset(folder / str(count), planted, version="v2.1"), workers=1)


def assert_verdicts_hold(folder, recordings, check, plant, counts):
    alone = gate(folder, recordings, plant, 1).episodes[0]
    assert check in checks(alone)
    for count in counts:
        episodes = gate(folder, recordings, plant, count).episodes
        assert episodes[0].verdict == alone.verdict != "pass"
        assert [check in checks(e) and e.verdict != "pass" for e in episodes[:count]] == [True] * count


@pytest.mark.parametrize("check", IN_SIGNALS)
def test_a_fault_in_the_signals_keeps_its_verdict(check, blind, tmp_path):
    assert_verdicts_hold(tmp_path, blind, check, IN_SIGNALS[check], [8, EPISODES])


@pytest.mark.parametrize("fault", IN_PICTURES)
def test_a_fault_in_the_pictures_keeps_its_verdict(fault, filmed, tmp_path):
    assert_verdicts_hold(tmp_path, filmed, *IN_PICTURES[fault], [4, 5])


@pytest.mark.parametrize("check", UNLESS_ALL_HAVE_IT)
def test_a_way_of_recording_is_a_finding_about_the_dataset_only_if_every_episode_has_it(check, blind, tmp_path):
    assert_verdicts_hold(tmp_path, blind, check, UNLESS_ALL_HAVE_IT[check], [8])

    result = gate(tmp_path, blind, UNLESS_ALL_HAVE_IT[check], EPISODES)

    assert flagged(result) == {}
    assert only(result, check)


def test_the_sound_few_among_many_black_episodes_pass(filmed, tmp_path):
    result = gate(tmp_path, filmed, IN_PICTURES["black"][1], 4)

    assert flagged(result) == {number: ("reject", ["black_video"]) for number in range(4)}


def test_each_of_many_copies_names_its_original(blind, tmp_path):
    copies = [blind[0].take(np.arange(len(blind[0].times_s) - 2 * n)) for n in range(6)]

    result = regrasp.check(write_dataset(tmp_path, copies), workers=1)

    assert flagged(result) == {number: ("review", ["near_duplicate"]) for number in range(1, 6)}
    assert all(int(only(e, "near_duplicate").evidence["original"]) < e.source_index for e in result.episodes[1:])
