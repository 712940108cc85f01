import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from regrasp.cli.app import app
from regrasp.cli.startup import trimmed
from regrasp.cli.terminal import print_json


class EveryName:
    def __contains__(self, name):
        return True


def test_leaving_out_the_other_commands_options_changes_no_help():
    untrimmed = trimmed(app, EveryName())
    commands = get_command(untrimmed).commands
    asked = [[], ["check"], ["label"], ["label", "import"], ["vocab", "schema"]]

    for words in asked:
        whole, slim = (CliRunner().invoke(one, [*words, "--help"]).output for one in (untrimmed, trimmed(app, words)))
        assert slim == whole and "Usage" in whole

    slim = get_command(trimmed(app, ["ls"])).commands
    assert slim.keys() == commands.keys() and [name for name in slim if slim[name].params] == ["ls"]


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")
def test_a_job_that_is_told_to_stop_leaves_only_what_it_resumes_from(v21, tmp_path):
    script = (
        "import os, signal; from regrasp.cli.app import main\n"
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGTERM)\n"
        "main()"
    )
    arguments = ["convert", v21, tmp_path / "copy", "--to", "lerobot-v3", "--workers", "1"]

    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)

    assert done.returncode == 143
    assert sorted(path.name.partition("-")[0] for path in tmp_path.iterdir()) == [".copy.packed", "v21"]


def test_a_plain_copy_imports_neither_the_checks_nor_what_only_a_store_needs(apart, tmp_path):
    script = (
        "import sys, regrasp; regrasp.convert(*sys.argv[1:], to='lerobot-v3', workers=1)\n"
        "print(sorted(sys.modules.keys() & {'scipy', 'pydantic', 'duckdb', 'regrasp.gate.judge'}))"
    )

    assert subprocess.check_output([sys.executable, "-c", script, apart, tmp_path / "copy"], text=True).strip() == "[]"


def test_the_whole_api_imports_without_pytorch_and_use_names_the_extra():
    script = """
import sys
import scipy.stats  # It takes a torch of None for a module.
sys.modules["torch"] = None
from regrasp import *
for use in (lambda: train_reward("model"), lambda: LearnedReward(None), lambda: load_dataset("source")):
    try:
        use()
    except RegraspError as error:
        print(error)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert (said.stdout.count("regrasp[learn]"), said.stdout.count("regrasp[loader]")) == (2, 1), said.stderr


def test_a_long_json_document_is_printed_whole_in_few_writes(monkeypatch):
    document, writes = [{"id": number, "task": "é", "objects": []} for number in range(5000)], []
    monkeypatch.setattr(sys, "stdout", SimpleNamespace(write=writes.append))

    print_json(document)

    assert "".join(writes) == json.dumps(document, indent=2) + "\n" and len(writes) < 20


def test_asking_a_store_does_not_load_the_video_library():
    script = "import sys, regrasp.workflows.ask; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()

    assert "regrasp.workflows.ask" in loaded and "av" not in loaded
