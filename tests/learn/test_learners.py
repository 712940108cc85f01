"""Another package adds a learner: the one in the manual."""

import re
from pathlib import Path

import pytest
from learn.docking import Docking, Pilot

import regrasp


@pytest.fixture
def uninstall(install_package):
    manual = (Path(__file__).parents[2] / "docs" / "policies.md").read_text("utf-8")
    code = re.search(r"Adding a learner.*?```python\n(.*?)```", manual, re.S)[1]
    return install_package("my_linear", code, "[regrasp.learners]\nlinear = my_linear:Linear\nodd = my_linear:torch\n")


def test_a_plug_in_learner_is_trained_saved_and_run(uninstall, tmp_path, run):
    robot = regrasp.Robot(Docking())
    regrasp.record_attempts(tmp_path / "demos", robot, supervisor=Pilot(robot.env), episodes=12)
    regrasp.ingest(tmp_path / "demos", workers=1)
    regrasp.create_release("demos", waive_review="test", workers=1)
    train = "policy", "train", tmp_path / "p", "--release", "demos", "--workers", 1

    assert "Did you mean linear?" in run(*train, "--method", "linaer").err
    assert "no subclass of Learner" in run(*train, "--method", "odd").err
    assert run(*train, "--method", "linear", "--set", "steps=200", "--set", "rate=0.1", "--set", "chunk=1").status == 0
    assert regrasp.evaluate_policy(tmp_path / "p", robot, episodes=10)["success"]["rate"] >= 0.8

    uninstall()
    with pytest.raises(regrasp.RegraspError, match="needs the package that adds the method linear"):
        regrasp.Policy(tmp_path / "p")
