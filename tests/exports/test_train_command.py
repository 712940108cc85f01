"""The training command that a copy prints."""

import json
import shlex
from pathlib import Path

import regrasp
from regrasp.formats.lerobot.card import train_command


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
