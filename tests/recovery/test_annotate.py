from dataclasses import replace

import numpy as np
import pytest
from recovery.scenes import dagger, write

import regrasp
from regrasp import Label, RegraspError
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset

GRASP, RELEASE = 0.36, 0.80  # As shares of a simulated episode.


def plain(seed, seconds=8):
    return record(seed, seconds=seconds, cameras=())


def with_gripper(recording, change, streams=(STATE, ACTION)):
    for name in streams:
        values = recording.signals[name].copy()
        change(values[:, -1], np.linspace(0, 1, len(values)))
        recording = faults.with_signal(recording, name, values)
    return recording


def annotated(folder, recordings, **options):
    regrasp.ingest(write_dataset(folder, recordings))
    result = regrasp.annotate(**options)
    return result, regrasp.list_episodes()


def phases(episode):
    labels = regrasp.read_labels("events", episodes=[episode])
    return [label for label in labels if label.values.get("phase_number")]


def numbers(episode):
    return [label.values["phase_number"] for label in phases(episode)]


def test_phases_have_one_numbering_through_second_tries_and_early_ends(tmp_path):
    def misses_once(gripper, progress):
        gripper[(progress > 0.26) & (progress < 0.31)] = 0

    stops = plain(7).take(np.arange(90))
    result, rows = annotated(tmp_path / "set", [*map(plain, range(5)), with_gripper(plain(6), misses_once), stops])
    for row in rows[:5]:
        assert numbers(row["id"]) == [1, 2, 3, 4, 5]
        for label, moment in zip(phases(row["id"])[1::2], (GRASP, RELEASE), strict=True):
            assert label.start_s < moment * row["duration_s"] < label.end_s < label.start_s + 1.5
    assert (numbers(5), numbers(6)) == ([1, 2, 3, 1, 2, 3, 4, 5], [1, 2, 3])
    assert [(row["retries"], row["completion"]) for row in rows[4:]] == [(0, 1), (1, 1), (0, 0.5)]
    assert rows[6]["speed_percentile"] is None
    assert result.versions == {"signals": 1, "events": 1} and not regrasp.annotate().versions
    regrasp.add_labels([Label("0", {"outcome": "failure"})])
    regrasp.annotate()
    assert regrasp.list_episodes()[0]["completion"] == pytest.approx(2 / 3, abs=1e-4)


def test_signals_single_out_what_was_planted(tmp_path):
    shaky = plain(6).signals[STATE] + np.random.default_rng(0).normal(0, 0.02, plain(6).signals[STATE].shape)
    planted = [
        plain(5, seconds=5),
        faults.with_signal(plain(6), STATE, shaky.astype(np.float32)),
        faults.pause(plain(7), 4.5, 3),
        with_gripper(plain(8), lambda gripper, _: gripper.fill(1)),
        with_gripper(plain(9), lambda gripper, _: gripper.fill(1), [STATE]),
        with_gripper(plain(10), lambda gripper, _: np.put(gripper, range(20, 40, 2), 0), [ACTION]),
    ]
    _, rows = annotated(tmp_path / "set", [*map(plain, range(5)), *planted])

    def highest(key, sign=1):
        return max((row for row in rows if row[key] is not None), key=lambda row: sign * row[key])["source_index"]

    assert (highest("speed_percentile"), highest("jitter"), highest("speed_percentile", -1)) == (5, 6, 7)
    assert rows[7]["smoothness"] < min(row["smoothness"] for row in rows[:5])
    assert [row["pauses"] for row in rows] == [0] * 7 + [1] + [0] * 3
    assert rows[7]["pause_s"] == pytest.approx(3, abs=0.5)
    assert [row["gripper_problem"] for row in rows] == [None] * 8 + ["never_moves", "ignores_commands", "chatters"]


def test_phases_are_named_once_and_later_episodes_get_the_names(tmp_path, run):
    annotated(tmp_path / "set", map(plain, range(3)))
    assert "has 5 phases" in run("annotate", "--name", "6=grasp").err
    assert "not in the vocabulary" in run("annotate", "--name", "2=grap").err
    assert run("annotate", "--name", "1=approach,2=grasp", "--report", tmp_path / "page.html").status == 0
    assert "grasp" in (tmp_path / "page.html").read_text()
    write(tmp_path / "later", dagger, [([(80, 100)], None)], seed=9, seconds=8)
    [episode] = regrasp.ingest(tmp_path / "later").added
    regrasp.add_labels([Label(episode, {"outcome": "success"})])
    regrasp.annotate(lead_up_s=1, hold_s=2)
    assert [label.values.get("phase") for label in phases(episode)] == ["approach", "grasp", None, None, None]
    events = regrasp.query(
        "SELECT key, start_s, end_s, value FROM annotations WHERE set_name = 'events' "
        "AND key IN ('lead_up', 'takeover_phase', 'recovery_held', 'hand_back') ORDER BY start_s, key"
    )
    assert [tuple(row.values()) for row in events.to_pylist()] == [
        ("lead_up", 3, 4, "1"),
        ("recovery_held", 4, 5, "true"),
        ("takeover_phase", 4, 5, "3"),
        ("hand_back", 5, 7, "1"),
    ]
    assert run("verify").status == 0
    assert {phase["name"] for phase in regrasp.annotate(refit=True).tasks[0]["phases"]} == {None}


def test_an_unnamed_gripper_is_inferred_and_with_none_halts_divide_the_task(tmp_path):
    unnamed = [replace(plain(seed), channels={STATE: None, ACTION: None}) for seed in range(3)]
    armless = [
        replace(r, task="Wave", signals={n: v[:, :3] for n, v in r.signals.items()}) for r in map(plain, (4, 5, 6))
    ]
    regrasp.ingest(write_dataset(tmp_path / "armless", armless))
    result, _ = annotated(tmp_path / "unnamed", unnamed)
    waving, placing = result.tasks
    assert placing["grippers"] == [{"name": "channel 4", "channels": ["action:4"], "inferred": True}]
    assert [phase["what"] for phase in placing["phases"][1::2]] == [
        "channel 4 seems to close",
        "channel 4 seems to open",
    ]
    assert not waving["grippers"] and waving["phases"][1]["what"] == "halt"
    with pytest.raises(RegraspError, match="one task"):
        regrasp.annotate(phase_names={1: "approach"})


def test_a_gripper_that_no_name_gives_away_is_called_after_its_arm(tmp_path):
    def both(seed):
        signals = {name: np.hstack([one, one[::-1]]) for name, one in plain(seed).signals.items()}
        names = tuple(f"arm{arm}_j{joint}" for arm in (1, 2) for joint in range(1, 6))
        return replace(plain(seed), signals=signals, channels=dict.fromkeys(signals, names))

    [task] = annotated(tmp_path / "set", map(both, range(3)))[0].tasks
    found = {one["name"]: one["channels"] for one in task["grippers"]}
    assert found == {"arm1 gripper": ["action:4"], "arm2 gripper": ["action:9"]}


@pytest.mark.parametrize(
    ("name", "grasp", "least"),
    [
        ("cr5_banana_v21", "gripper seems to close", 81),
        ("g1_bottle_v21", "right gripper seems to close", 9),
    ],
)
def test_real_episodes_all_reach_their_tasks_grasp(name, grasp, least, real_data):
    regrasp.ingest(real_data / "lerobot" / name, link=True, workers=1)
    [task] = regrasp.annotate(workers=1).tasks
    assert next(phase for phase in task["phases"] if phase["what"] == grasp)["episodes"] == least
