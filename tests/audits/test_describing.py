"""The audit of someone who has given no plan, and the advice that it gives with one."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm import CHANNELS
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset

GRASP_S = 2.0


def reaching(seed, place, task):
    """It goes to `place` with its first two joints, closes its gripper there, and comes back."""
    made = record(seed, seconds=5, cameras=())
    values = np.zeros_like(made.signals[STATE])
    values[:, :2] = np.interp(made.times_s, [0, 1.5, 2.5, 4], [0, 1, 1, 0])[:, None] * place
    values[:, CHANNELS.index("gripper")] = np.interp(made.times_s, [GRASP_S - 0.1, GRASP_S + 0.1], [1, 0])
    return replace(made, signals={**made.signals, STATE: values, ACTION: values}, task=task)


def collect(folder, places, task="Pick the cup", **context):
    recordings = [reaching(seed, place, task) for seed, place in enumerate(places)]
    regrasp.ingest(write_dataset(folder, recordings), context=context, workers=1)


def scattered(seed, count=40):
    return np.random.default_rng(seed).uniform(0.5, 1.0, (count, 2))


def test_a_gap_between_grasps_is_drawn_and_becomes_a_sentence(tmp_path, run):
    places = scattered(0)
    places[:, 0] = np.where(np.arange(40) % 2, places[:, 0] / 4 + 0.3, places[:, 0] / 4 + 0.8)
    collect(tmp_path / "day", places, scene="desk")

    found = run("audit", "--json", "--report", tmp_path / "a.html").json

    [workspace] = found["workspaces"]
    assert set(workspace["axes"]) == set(CHANNELS[:2]) and workspace["has_grasps"]
    grasps = {int(one["name"]): one["grasp"] for one in workspace["attempts"]}
    assert np.array([grasps[n] for n in range(40)]) == pytest.approx(places, abs=1e-3)
    assert [one["grasp_s"] for one in workspace["attempts"]] == pytest.approx([GRASP_S] * 40, abs=0.2)
    first, second = (int(one["name"]) for one in workspace["gaps"][0]["between"])
    assert (first + second) % 2 == 1
    sentence = f"Put the object between where it lies in episodes {first} and {second}."
    assert found["collect_next"]["rows"][0]["instruction"] == sentence
    page, text = html.unescape((tmp_path / "a.html").read_text("utf-8")), " ".join(run("audit").out.split())
    for shown in (page.partition("<main>")[2], text):
        assert shown.index("Diagnosis") < shown.index(sentence) < shown.index("Where the attempts start")
        assert not re.search("USD|calibration is|the plan|pilot", shown, re.IGNORECASE)
    assert not [one for one in found["diagnoses"] if one["is_problem"]]


@pytest.mark.parametrize(("spread", "is_narrow"), [(1, False), (0.02, True)])
def test_an_even_scatter_and_one_stray_grasp_leave_no_gap(tmp_path, spread, is_narrow):
    collect(tmp_path / "day", [*(0.75 + (scattered(1) - 0.75) * spread), (1.6, 1.6)])

    [workspace] = regrasp.audit()["workspaces"]

    assert (workspace["gaps"], workspace["is_narrow"]) == ([], is_narrow)


def test_episodes_that_await_review_neither_stretch_the_picture_nor_count_as_scenes(tmp_path):
    in_degrees = faults.recalibrate(record(20, size=(64, 48)), slice(4), gain=57.3, streams=(STATE, ACTION))
    covered = faults.cover_lens(record(21, size=(64, 48)), FRONT, 0.9)
    sound = [record(seed, size=(64, 48)) for seed in range(11)]

    found = regrasp.audit(write_dataset(tmp_path / "day", [*sound, in_degrees, covered]), workers=1)

    [workspace] = found["workspaces"]
    assert sorted(int(one["name"]) for one in workspace["attempts"]) == [*range(11)] and not workspace["is_narrow"]
    assert next(one["values"] for one in found["diversity"]["keys"] if one["key"] == "scene") == 1


def test_robots_that_share_no_task_are_never_pooled(tmp_path):
    collect(tmp_path / "a", scattered(2, 4), embodiment="so101", scene="desk", lighting="low")
    collect(tmp_path / "b", scattered(3, 3), "Fold the towel", embodiment="aloha", scene="bench", lighting="bright")

    found, planned = regrasp.audit(), regrasp.audit(plan="default")["collect_next"]["rows"]

    assert [(one["robot"], one["task"]) for one in found["workspaces"]] == [
        ("so101", "Pick the cup"),
        ("aloha", "Fold the towel"),
    ]
    scenes = [one["message"].partition(".")[0] for one in found["diagnoses"] if one["code"] == "few_scenes"]
    assert scenes == ["On so101, 4 episodes come from 1 scene", "On aloha, 3 episodes come from 1 scene"]
    assert found["diversity"]["cells"] == [] and not re.search("aloha|bright|towel", str(planned))


def test_advice_by_a_plan_agrees_with_its_chart(tmp_path):
    collect(tmp_path / "day", scattered(4), scene="desk")

    usual, large = (regrasp.audit(plan="default", next_episodes=count)["collect_next"] for count in (None, 500))

    assert usual["episodes"] == 60 and "volume" not in {row["axis"] for row in usual["rows"]}
    assert large["rows"][-1]["why"].endswith("You have 100%, but with none in this batch that would fall to 7%.")
