"""The training command that a copy prints."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import regrasp
from regrasp.formats.lerobot.card import train_command
from regrasp.formats.lerobot.releases import release_for, release_title
from regrasp.formats.lerobot.sarm import weighting_options
from regrasp.loop.ledger import command_for
from regrasp.sim.arm_dataset import record, write_dataset


def options(command):
    return dict(word.removeprefix("--").split("=", 1) for word in shlex.split(command)[1:])


def test_the_printed_command_uploads_neither_the_policy_nor_the_run(v30, tmp_path):
    copy = tmp_path / "my copy"
    printed = regrasp.convert(v30, copy, to="lerobot-v3", workers=1).train_command

    for command in (printed, train_command("hf://datasets/lab/cups"), train_command(str(v30))):
        given = options(command)
        assert given["policy.push_to_hub"] == "false"
        assert json.loads(Path(given["config_path"]).read_bytes()) == {"wandb": {"enable": False}}
        assert not any(name.startswith(("trackio", "wandb")) for name in given)  # Each is refused by some release.
    assert Path(options(printed)["config_path"]).is_relative_to(copy)


def test_it_can_be_held_to_some_episodes():
    assert json.loads(options(train_command("copy", episodes=[0, 2, 5]))["dataset.episodes"]) == [0, 2, 5]
    assert "dataset.episodes" not in options(train_command("copy"))


def test_smolvla_starts_from_pretrained_weights():
    assert options(train_command("copy", "smolvla"))["policy.pretrained_path"] == "lerobot/smolvla_base"
    old = options(train_command("copy", "smolvla", is_v3=False))  # lerobot 0.3.3 refuses a pretrained_path.
    assert (old["policy.load_vlm_weights"], "policy.pretrained_path" in old) == ("true", False)


def test_a_copy_on_s3_is_trained_on_from_a_download():
    given = options(train_command("s3://lab/cups/"))

    assert given["dataset.root"] == "s3-mirror/lab/cups"
    assert Path(given["config_path"]) == Path("s3-mirror/lab/cups/meta/trackio_off.json")


def test_the_policy_is_one_that_can_train_on_the_columns(tmp_path):
    source = write_dataset(tmp_path / "source", [record(0, seconds=1, cameras=())])

    def convert(to="lerobot-v3", **more):
        return regrasp.convert(source, tmp_path / "copy", to=to, overwrite=True, workers=1, **more)

    assert options(convert().train_command)["policy.type"] == "multi_task_dit"
    for result, why in (
        (convert("lerobot-v2.1"), "without a camera"),
        (convert(features="action"), "observation.state"),
    ):
        assert result.train_command is None and why in result.notes[-1]


def test_a_policy_is_not_given_depth_for_colour(tmp_path):
    one = record(0, seconds=0.5, size=(48, 32), cameras=["front"])
    one = replace(one, cameras={**one.cameras, "observation.depth": np.ones((len(one.times_s), 32, 48, 1), np.uint16)})
    source = write_dataset(tmp_path / "source", [one], as_images=True)

    printed = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1).train_command

    for command in (printed, command_for(tmp_path / "copy", printed)):
        assert json.loads(options(command)["policy.input_features"]) == {
            "observation.state": {"type": "STATE", "shape": [5]},
            "observation.images.front": {"type": "VISUAL", "shape": [3, 32, 48]},
        }
    assert regrasp.convert(source, tmp_path / "old", to="lerobot-v2.1", workers=1).train_command is None


@pytest.mark.parametrize(
    ("installed", "title", "flags"),
    [
        ("0.7.1", "lerobot 0.7.1, which is installed", 3),
        ("0.6.1", "lerobot 0.6.1, which is installed", 1),
        ("0.4.4", "lerobot 0.4.4, which is installed", 0),
        ("0.3.3", "lerobot 0.7 (the installed 0.3.3 cannot read this format)", 3),
        (None, "lerobot 0.7 (none is installed beside Regrasp)", 3),
    ],
)
def test_the_command_is_for_the_installed_lerobot(installed, title, flags, monkeypatch):
    monkeypatch.setattr("regrasp.formats.lerobot.releases.installed_version", lambda: installed)

    assert release_title(is_v3=True) == title
    assert len(weighting_options(release_for(is_v3=True))) == flags
