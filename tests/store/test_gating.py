"""A release runs the gate only if its verdicts could have changed."""

from dataclasses import replace

import pytest

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, write_dataset


def release(name):
    stages = set()
    made = regrasp.create_release(name, workers=1, progress=lambda stage, *_: stages.add(stage))
    return made, "Checking" in stages


def test_verdicts_stand_until_something_that_they_rest_on_changes(ids, shared):
    regrasp.check(workers=1)

    assert [release(name)[1] for name in ("v1", "v2")] == [False, False]
    regrasp.ingest(shared)
    assert release("v3")[1]
    regrasp.add_labels([regrasp.Label(ids[0], {"regime": "rollout"})])
    assert release("v4")[1]
    assert regrasp.list_episodes("verdict = 'review'")[0]["id"] == ids[0]


def test_a_check_without_video_is_not_enough_where_there_are_cameras(short, tmp_path):
    regrasp.ingest(write_dataset(tmp_path / "source", [*short[:3], faults.black_out_camera(short[3], FRONT, 0, 9)]))
    assert regrasp.check(video=False, workers=1).episodes[3].verdict == "pass"

    assert release("v1")[1]
    assert regrasp.list_episodes()[3]["verdict"] == "reject"


def test_episodes_without_cameras_are_measured_once(short, tmp_path, monkeypatch):
    regrasp.ingest(write_dataset(tmp_path / "source", [replace(one, cameras={}) for one in short[:3]]))
    regrasp.check(video=False, workers=1)
    monkeypatch.setattr("regrasp.workflows.check.measure_packed", lambda *_, **__: pytest.fail("measured again"))

    assert not release("v1")[1]
    assert len(regrasp.check(workers=1).episodes) == 3
