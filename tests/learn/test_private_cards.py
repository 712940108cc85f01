"""A trained model can be handed on without the paths of the machine that trained it."""

import shutil
from pathlib import Path

import pytest
from support import snapshot

import regrasp
from regrasp.learn.reward_model import RewardModel


def test_a_model_names_its_local_encoders_without_the_path_to_them(_trained, encoders, tmp_path, monkeypatch):
    model, home = _trained / "toy", Path(encoders["frame_encoder"]).parent

    assert not any(str(home.parent).encode() in content for content in snapshot(model).values())
    assert RewardModel.load(model).frames.pretrained.folder == Path(encoders["frame_encoder"]).resolve()

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another machine"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(regrasp.RegraspError, match="Put that folder in the working folder"):
        RewardModel.load(model)
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    assert RewardModel.load(model).frames.pretrained.folder.parent == tmp_path.resolve()
