import shlex
from dataclasses import replace

import pytest
from support import edit_info, read_json

import regrasp
from regrasp.sim.arm_dataset import record, write_dataset


@pytest.fixture
def two_robots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rate_hz, seeds in (("arm", 20, range(6)), ("fast one", 30, range(6, 9))):
        own = [replace(record(n, rate_hz=rate_hz, cameras=()), attributes={"session": f"s{n // 3}"}) for n in seeds]
        edit_info(write_dataset(tmp_path / "in" / name, own), robot_type=name)
    regrasp.ingest(tmp_path / "in", workers=1)


def printed_commands(outcome):
    return [shlex.split(line)[1:] for line in outcome.out.splitlines() if line.startswith("  regrasp ")]


def test_what_a_release_of_two_robots_prints_leads_to_a_dataset_of_each(two_robots, tmp_path, run):
    made = run("release", "create", "v1", "--where", "source_index > 0", "--waive-review", "a test", "--workers", 1)

    for command in printed_commands(made):
        [export] = printed_commands(run(*command))
        assert run(*export, "--workers", 1).status == 0

    infos = [read_json(tmp_path / name / "meta/info.json") for name in ("v1-arm", "v1-fast-one")]
    assert [(info["robot_type"], info["total_episodes"]) for info in infos] == [("arm", 5), ("fast one", 2)]
    assert "options to `regrasp release create`" in run("export", "v1", "both", "--to", "lerobot-v3").err


def test_a_split_and_its_release_say_which_robot_the_test_lacks(two_robots):
    split = regrasp.create_split("main", by="session", test=0.33)
    release = regrasp.create_release("v1", waive_review="a test", workers=1)

    [tested] = {row["embodiment"] for row in regrasp.list_episodes() if row["id"] in split.parts["test"]}
    [absent] = {"arm", "fast one"} - {tested}
    for said in (split.warnings, release.details["notes"]):
        assert any(f"The test part has no episode of the robot {absent}," in line for line in said)
