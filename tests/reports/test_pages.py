import html
import re
import shlex
from pathlib import Path

import pytest

from regrasp.sim.arm_dataset import record, write_dataset


@pytest.mark.parametrize("working", ["zelda", "zelda/work", "elsewhere"])
def test_a_report_names_no_home_folder_and_its_command_still_finds_the_dataset(working, tmp_path, run, monkeypatch):
    source = write_dataset(tmp_path / "zelda/data/my cups", [record(seed, seconds=2, cameras=()) for seed in range(2)])
    (tmp_path / working).mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / working)
    monkeypatch.setenv("HOME", str(tmp_path / "zelda"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "zelda"))

    run("check", source, "--workers", 1, "--report", "page.html")

    page = Path("page.html").read_text("utf-8")
    command = shlex.split(html.unescape(re.findall("<pre>(regrasp .*?)</pre>", page)[0]))
    assert "zelda" not in page and Path(command[2]).expanduser().resolve() == source.resolve()
