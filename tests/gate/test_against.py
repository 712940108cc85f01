"""`check ROLLOUTS --against TRAINING` names what differs between the two."""

import json
from dataclasses import replace

import pytest
from support import checks, only, run_cli

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, WRIST, record, write_dataset


@pytest.fixture(scope="module")
def training(healthy, tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("training"), healthy)


@pytest.fixture(scope="module")
def rollouts():
    return [record(seed) for seed in range(40, 43)]


def starting_elsewhere(recording):
    return faults.excerpt(recording, 0.6, 1)


DIFFERENCES = {
    "no_difference": lambda r: r,
    "camera_moved": lambda r: faults.move_camera(r, FRONT, 0.06, 0),
    "cameras_swapped": lambda r: faults.swap_cameras(r, FRONT, WRIST),
    "lighting": lambda r: faults.expose(r, FRONT, 0.72),
    "joint_offset": lambda r: faults.recalibrate(r, 1, offset=0.5, streams=(STATE, ACTION)),
    "units_changed": lambda r: faults.recalibrate(r, slice(4), gain=57.3, streams=(STATE, ACTION)),
    "camera_lag": lambda r: faults.delay_camera(r, FRONT, 0.15),
    "unseen_start": starting_elsewhere,
    "unseen_task": lambda r: replace(r, task="Stack the cups"),
    "different_streams": lambda r: replace(r, cameras={FRONT: r.cameras[FRONT]}),
}


@pytest.mark.parametrize("check", DIFFERENCES)
def test_what_differs_is_named_though_every_rollout_passes(check, training, rollouts, tmp_path):
    source = write_dataset(tmp_path, map(DIFFERENCES[check], rollouts))

    result = regrasp.check(source, against=training, workers=1)

    assert {finding.check for finding in result.findings if "against" in finding.evidence} == {check}
    assert all(episode.verdict == "pass" for episode in result.episodes)


def test_either_side_may_be_a_store(training, rollouts, tmp_path):
    regrasp.ingest(training, store=tmp_path / "old", workers=1)
    regrasp.ingest(
        write_dataset(tmp_path / "set", map(DIFFERENCES["camera_moved"], rollouts)), store=tmp_path / "new", workers=1
    )

    result = regrasp.check(tmp_path / "new", against=tmp_path / "old", workers=1)

    assert only(result, "camera_moved").evidence["right"] == pytest.approx(0.06, abs=0.01)
    assert "camera_moved" not in checks(regrasp.check(tmp_path / "new", workers=1))


def test_a_clean_report_points_to_it_and_its_own_shows_both_views(training, rollouts, tmp_path):
    source = write_dataset(tmp_path / "set", map(DIFFERENCES["camera_moved"], rollouts))

    clean = run_cli("check", source, "--workers", "1", "--report", tmp_path / "clean.html")
    done = run_cli(
        "check", source, "--against", training, "--workers", "1", "--json", "--report", tmp_path / "both.html"
    )

    assert "--against" in clean.stdout and "--against" in (tmp_path / "clean.html").read_text()
    assert json.loads(done.stdout)["against"] == str(training)
    assert "of the training set" in (tmp_path / "both.html").read_text()


def test_a_training_set_that_is_no_dataset_is_refused_before_any_work(training, tmp_path):
    with pytest.raises(regrasp.RegraspError, match="no dataset"):
        regrasp.check(training, against=tmp_path, progress=lambda *_: pytest.fail("work began"))
