"""The commands as users run them: in a process of their own, with spawned workers."""

import json
import math
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from support import edit_json, run_cli, snapshot

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, STATE, record, write_dataset
from regrasp.workflows.demo import EPISODES, PLANTED

HOSTILE = '<script>alert(1)</script>"><img src=x onerror=y> [bold red]x[/] \x1b[2J {{7*7}} 把积木'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile(healthy, tmp_path):
    recordings = [replace(recording, task=HOSTILE) for recording in healthy[:4]]
    recordings[1] = faults.black_out_camera(recordings[1], FRONT, 1, 0.3)
    recordings[2] = faults.spike(recordings[2], 1, math.nan)
    folder = write_dataset(tmp_path / "données [red]", recordings)
    edit_json(folder / "meta/info.json", lambda info: info["features"][STATE].update(names=[HOSTILE] * 5))
    return folder


def test_the_demo_finds_exactly_what_it_planted_and_can_run_again(v30, tmp_path):
    for part in ("recordings", "clean"):
        regrasp.convert(v30, tmp_path / "regrasp-demo" / part, to="lerobot-v3", workers=1)
    (tmp_path / "regrasp-demo/.regrasp-demo").touch()
    (notes := tmp_path / "regrasp-demo/clean/notes.txt").touch()
    assert "notes.txt" in run_cli("demo", cwd=tmp_path).stderr
    notes.unlink()

    done = run_cli("demo", cwd=tmp_path, encoding="ascii")

    assert done.returncode == 0
    result = regrasp.check(tmp_path / "regrasp-demo/recordings", workers=1)
    assert {e.source_index: e.findings[0].check for e in result.flagged()} == {f.episode: f.check for f in PLANTED}
    clean = regrasp.check(tmp_path / "regrasp-demo/clean", workers=1)
    assert [episode.verdict for episode in clean.episodes] == ["pass"] * (EPISODES - len(PLANTED))
    assert (tmp_path / "regrasp-demo/report.html").exists()


def test_the_demo_leaves_a_folder_of_other_things_alone(v30):
    before = snapshot(v30)

    assert run_cli("demo", v30).returncode == 2
    assert snapshot(v30) == before


def test_json_has_the_fixed_keys_and_the_status_says_something_was_rejected(hostile):
    done = run_cli("check", hostile, "--json", "--workers", 2, encoding="cp1252")

    document = json.loads(done.stdout)
    assert done.returncode == 1
    assert "Checking: 4/4" in done.stderr
    assert document["findings"] == []
    assert [episode["verdict"] for episode in document["episodes"]] == ["pass", "review", "reject", "pass"]
    episode = document["episodes"][2]
    assert episode.keys() >= {"id", "source_index", "verdict", "findings", "not_checked"}
    assert episode["findings"][0].keys() >= {"check", "severity", "message", "stream", "start_s", "end_s", "evidence"}
    assert episode["task"] == HOSTILE
    assert "timing" in episode["not_checked"]
    assert document == regrasp.check(hostile, workers=1).to_json()


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp437"])
def test_text_from_a_dataset_stays_text_in_any_terminal(encoding, hostile):
    done = run_cli("check", hostile, "--workers", 1, encoding=encoding, env={"COLUMNS": "300"})

    assert "\x1b" not in done.stdout
    assert r"[bold red]x[/] \x1b[2J" in done.stdout
    assert done.stdout.splitlines()[-1].startswith("  regrasp review ")


def test_the_summary_fits_one_screen_however_much_is_wrong(tmp_path):
    recordings = [faults.spike(record(seed, cameras=()), 1, math.nan if seed % 2 else 0) for seed in range(60)]
    write_dataset(tmp_path / "many", recordings)

    done = run_cli("check", "many", "--workers", 1, cwd=tmp_path)

    assert "30 reject" in done.stdout and "episodes 1, 3, 5" in done.stdout
    assert sum(max(math.ceil(len(line) / 80), 1) for line in done.stdout.splitlines()) <= 24


def test_the_report_is_self_contained_worst_first_and_keeps_text_as_text(hostile, tmp_path):
    run_cli("check", hostile, "--report", tmp_path / "out/report.html", "--workers", 1)

    page = Page(tmp_path / "out/report.html")
    names = [tag for tag, _ in page.tags]
    assert "script" not in names and "link" not in names
    assert "<script>alert(1)</script>" in page.text and "{{7*7}}" in page.text
    assert all(attrs["src"].startswith("data:image/jpeg") for tag, attrs in page.tags if tag == "img")
    assert all(attrs["href"].startswith("#") for tag, attrs in page.tags if tag == "a")
    assert [attrs["id"] for tag, attrs in page.tags if tag == "article"] == ["episode-2", "episode-1"]
    assert names.count("svg") >= 1 and names.count("img") >= 5


def test_convert_lists_what_it_left_out_and_ends_with_the_training_command(hostile, tmp_path):
    done = run_cli(
        "convert",
        hostile,
        "my copy",
        "--to",
        "lerobot-v2.1",
        "--keep",
        "pass",
        "--workers",
        2,
        cwd=tmp_path,
        encoding="ascii",
    )

    assert done.returncode == 1
    assert "episode 2  reject" in done.stdout and "episode 1  review" in done.stdout
    assert done.stdout.splitlines()[-1].strip().startswith("lerobot-train")
    assert regrasp.check(tmp_path / "my copy", workers=1).episodes[0].task == HOSTILE
    assert "<script>" not in "".join((tmp_path / "my copy/README.md").read_text(encoding="utf-8").split("`")[::2])


def test_a_clean_run_exits_with_0(v30, tmp_path):
    done = run_cli("convert", v30, tmp_path / "copy", "--to", "lerobot-v3", "--drop", "1", "--json", "--workers", 1)

    assert done.returncode == run_cli("check", v30, "--workers", 1).returncode == 0
    assert [episode["source_index"] for episode in json.loads(done.stdout)["episodes"]] == [0, 2, 3]


@pytest.mark.parametrize(
    "arguments", [["nowhere"], ["v30", "--limits", "none.toml"], ["v30", "--report", "v30/meta/info.json"], ["ftp://x"]]
)
def test_what_cannot_run_exits_with_2_and_one_line(arguments, v30, tmp_path):
    done = run_cli("check", *arguments, "--json", cwd=tmp_path)

    assert done.returncode == 2
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1
    assert json.loads(done.stdout).keys() == {"error"}


def test_help_imports_nothing_heavy():
    probe = (
        "import sys, regrasp.cli.app as a\ntry: sys.argv[1:] = ['--help']; a.main()\nfinally: print('|', *sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout
    text, modules = output.rsplit("|", 1)

    assert "convert" in text
    assert not {"numpy", "pyarrow", "av", "duckdb", "pydantic", "jinja2", "huggingface_hub", "rich"} & set(
        modules.split()
    )


def test_every_public_name_can_be_imported():
    assert all(getattr(regrasp, name) is not None for name in regrasp.__all__)
