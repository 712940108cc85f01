from dataclasses import replace

import numpy as np
import pytest

import regrasp
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset

NAMES = tuple(f"{arm}_{joint}" for arm in ("left", "right") for joint in ("j1", "j2", "j3", "j4", "gripper"))


def two_arms(seed, left, right, *, rests_shut=False):
    """Each arm holds an object between two moments. A hand that rests shut opens for a second on either side."""
    made = record(seed, seconds=12, cameras=())
    times_s, signals = np.linspace(0, 12, len(made.times_s)), {}
    for name in (STATE, ACTION):
        signals[name] = np.hstack([made.signals[name], made.signals[name][::-1]])
        for column, (start_s, end_s) in ((4, left), (9, right)):
            is_open = (abs(times_s - (start_s + end_s) / 2) < (end_s - start_s) / 2 + 1) | (not rests_shut)
            held = 0.3 if name == STATE and rests_shut else 0
            signals[name][:, column] = np.where((start_s <= times_s) & (times_s < end_s), held, is_open)
    return replace(made, signals=signals, channels=dict.fromkeys(signals, NAMES))


def annotated(folder, recordings):
    regrasp.ingest(write_dataset(folder, recordings))
    return [phase["what"] for phase in regrasp.annotate().tasks[0]["phases"][1::2]]


def moves(number):
    """With the middle of each, on a clock that gives the episode 12 s."""
    sql = f"""SELECT key, value, 6 * (start_s + end_s) / duration_s AS time_s FROM annotations
        JOIN episodes ON id = episode WHERE key IN ('grasp', 'release') AND source_index = {number}"""
    return sorted((round(row["time_s"]), row["key"], row["value"]) for row in regrasp.query(sql).to_pylist())


@pytest.mark.parametrize("rests_shut", [False, True])
def test_arms_that_take_turns_each_have_one_grasp_and_one_release(tmp_path, rests_shut):
    steps = annotated(tmp_path / "set", [two_arms(n, (2, 4), (8, 10), rests_shut=rests_shut) for n in range(3)])
    assert steps == [f"{arm} gripper {does}" for arm in ("left", "right") for does in ("grasps", "releases")]
    assert moves(0) == [(2, "grasp", "left"), (4, "release", "left"), (8, "grasp", "right"), (10, "release", "right")]


def test_hands_that_move_together_or_in_either_order_are_one_phase_and_two_labels(tmp_path):
    holds = [((4, 9), (4, 9)), ((4, 8), (5, 9)), ((5, 9), (3, 8)), ((4, 9), (5, 8))]
    steps = annotated(tmp_path / "set", [two_arms(n, *own) for n, own in enumerate(holds)])
    assert steps == ["both grippers grasp", "both grippers release"]
    assert moves(0) == [(4, "grasp", "left"), (4, "grasp", "right"), (9, "release", "left"), (9, "release", "right")]
    assert {(row["retries"], row["completion"]) for row in regrasp.list_episodes()} == {(0, 1)}


def test_a_handover_keeps_each_arms_own_phases(tmp_path):
    steps = annotated(tmp_path / "set", [two_arms(n, (2, 7), (5, 10)) for n in range(3)])
    assert steps == [f"{arm} gripper {does}" for does in ("grasps", "releases") for arm in ("left", "right")]


def test_two_real_arms_have_few_phases_and_close_the_way_that_objects_block(real_data):
    regrasp.ingest(real_data / "lerobot-odd" / "so101_bimanual_no_video", link=True, workers=1)
    [task] = regrasp.annotate(workers=1).tasks
    assert len(task["phases"]) <= 9 and "both grippers grasp" in [phase["what"] for phase in task["phases"]]
    commands = regrasp.load_episode(5).streams[ACTION]
    grasps = [label for label in regrasp.read_labels("events", episodes=[5]) if "grasp" in label.values]
    assert {label.values["grasp"] for label in grasps} == {"left", "right"}
    for label in grasps:  # An SO-101's reading falls as it closes.
        column = commands.matrix[:, 5 if label.values["grasp"] == "left" else 11]
        before, after = np.interp([label.start_s, label.end_s], commands.times_s, column)
        assert after < before
