"""Another package adds a learner: the one in the manual."""

import re
import sys
from pathlib import Path

import pytest
from learn.docking import Docking, Pilot

import regrasp
from regrasp.model.plugins import load_plugins


@pytest.fixture
def entry_points(tmp_path, monkeypatch):
    """Laid out as pip would install it."""
    manual = (Path(__file__).parents[2] / "docs" / "policies.md").read_text("utf-8")
    (info := tmp_path / "site/my_lab-1.0.dist-info").mkdir(parents=True)
    (info.parent / "my_linear.py").write_text(re.search(r"Adding a learner.*?```python\n(.*?)```", manual, re.S)[1])
    (info / "METADATA").write_text("Name: my_lab\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[regrasp.learners]\nlinear = my_linear:Linear\nodd = my_linear:torch\n")
    monkeypatch.syspath_prepend(info.parent)
    load_plugins.cache_clear()
    yield info / "entry_points.txt"
    load_plugins.cache_clear()
    sys.modules.pop("my_linear", None)


def test_a_plug_in_learner_is_trained_saved_and_run(entry_points, tmp_path, run):
    robot = regrasp.Robot(Docking())
    regrasp.record_attempts(tmp_path / "demos", robot, supervisor=Pilot(robot.env), episodes=12)
    regrasp.ingest(tmp_path / "demos", workers=1)
    regrasp.create_release("demos", waive_review="test", workers=1)
    train = "policy", "train", tmp_path / "p", "--release", "demos", "--workers", 1

    assert "Did you mean linear?" in run(*train, "--method", "linaer").err
    assert "no subclass of Learner" in run(*train, "--method", "odd").err
    assert run(*train, "--method", "linear", "--set", "steps=200", "--set", "rate=0.1", "--set", "chunk=1").status == 0
    assert regrasp.evaluate_policy(tmp_path / "p", robot, episodes=10)["success"]["rate"] >= 0.8

    entry_points.unlink()
    load_plugins.cache_clear()
    with pytest.raises(regrasp.RegraspError, match="needs the package that adds the method linear"):
        regrasp.Policy(tmp_path / "p")
