"""From a folder to training, by running only what the last command printed."""

import math
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from recovery.scenes import record_round
from support import all_rows, column

import regrasp
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, STATE, record, write_dataset

PAUSED, ALSO_PAUSED, BROKEN, TRIMMED = 1, 4, 6, 2


@pytest.fixture(scope="module")
def recordings():
    own = [record(seed, size=(32, 32), cameras=["front"]) for seed in range(8)]
    own[PAUSED], own[ALSO_PAUSED] = (faults.pause(own[n], 2.0, 6.0) for n in (PAUSED, ALSO_PAUSED))
    own[BROKEN] = faults.spike(own[BROKEN], 1, math.nan)
    return own


@pytest.fixture
def folder(recordings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REGRASP_STORE")
    monkeypatch.setenv("COLUMNS", "80")
    return write_dataset(Path("my cups"), recordings)


def next_step(outcome):
    *_, title, command = outcome.out.splitlines()
    assert title.startswith("Next, ") and outcome.out.count("Next, ") == 1
    return shlex.split(command)


def reviewing(monkeypatch, *decisions):
    """In place of the server, a person makes these decisions in the app and presses Ctrl-C."""

    def server_for(app):
        def serve(_):
            client = TestClient(app, base_url="http://127.0.0.1:8765")
            assert all(client.post("/api/decisions", json=decision).is_success for decision in decisions)
            raise KeyboardInterrupt

        return SimpleNamespace(run=serve)

    monkeypatch.setattr("regrasp.web.server.server_for", server_for)


def test_training_reads_exactly_the_episodes_and_rows_that_the_review_left(folder, recordings, run, monkeypatch):
    reviewing(
        monkeypatch,
        {"episodes": [str(PAUSED)], "values": {"verdict": "pass"}},
        {"episodes": [str(ALSO_PAUSED), "0"], "values": {"verdict": "reject"}},
        {"episodes": [str(TRIMMED)], "spans": [{"start_s": 0.5, "end_s": 3.0, "values": {"trim": True}}]},
    )

    review = next_step(run("check", folder, "--workers", 1))
    reviewed = run(*review[1:], "--no-open", "--port", 0)
    convert = next_step(reviewed)
    assert next_step(run("check", folder, "--workers", 1))[:3] == convert[:3]
    train = next_step(run(*convert[1:], "--workers", 1))

    assert review == ["regrasp", "review", "my cups"] and "5 of 8 episodes are fit" in reviewed.out
    assert train[0] == "lerobot-train" and not any(word.startswith("--dataset.episodes") for word in train)
    [root] = [word.partition("=")[2] for word in train if word.startswith("--dataset.root=")]
    left = [recordings[n].signals[STATE][slice(10, 60) if n == TRIMMED else slice(None)] for n in (1, 2, 3, 5, 7)]
    np.testing.assert_array_equal(column(all_rows(Path(root)), STATE), np.vstack(left))


def test_review_suggests_the_repairs_that_check_does(recordings, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_dataset(Path("cups"), [faults.pause(recordings[0], 0, 6.0), *(recordings[n] for n in (2, 3, 5, 7))])
    reviewing(monkeypatch, {"episodes": ["0"], "values": {"verdict": "pass"}})

    convert = next_step(run("review", folder, "--no-open", "--port", 0, "--workers", 1))

    assert convert[-2:] == ["--repair", "trim"]
    assert convert == next_step(run("check", folder, "--workers", 1))


def test_a_review_of_recordings_with_no_rate_asks_for_it_and_counts_failures(tmp_path, monkeypatch, run, recordings):
    monkeypatch.chdir(tmp_path)
    Path("arrays").mkdir()
    for number in (0, 2, 3):
        np.savez(
            f"arrays/episode_{number}.npz",
            state=recordings[number].signals[STATE],
            action=recordings[number].signals["action"],
        )
    reviewing(monkeypatch)
    run("review", "arrays", "--no-open", "--port", 0)
    run("label", "add", "verdict=pass", "--where", "true")
    run("label", "add", "outcome=failure", "--where", "source_index = 0")

    reviewed = run("review", "arrays", "--no-open", "--port", 0)

    assert "leaves out 1 of those that pass, as known failures or play: episode 0." in " ".join(reviewed.out.split())
    converted = run(*["20" if word == "RATE" else word for word in next_step(reviewed)[1:]], "--workers", 1)
    assert "Wrote 2 episodes" in converted.out


def test_check_opens_with_what_is_fit_and_names_each_cause_before_stray_files(folder, run):
    for number in range(12):
        (folder / f"data/chunk-000/stray-{number}.parquet").touch()

    said = run("check", folder, "--no-video", "--workers", 1).out

    assert said.startswith("5 of 8 episodes are fit to train on (5 pass, 2 review, 1 reject).\n")
    assert said.index("To review, episodes 1, 4: ") < said.index("Rejected, episode 6: ")
    assert "stray" not in said.partition("Rejected")[0] and len(said.splitlines()) <= 24


def test_the_next_step_writes_neither_into_the_dataset_nor_over_anything(v30, run, monkeypatch):
    monkeypatch.chdir(v30)
    (v30.parent / "clean").mkdir()

    convert = next_step(run("check", ".", "--no-video", "--workers", 1))

    assert convert[1:4] == ["convert", ".", str(v30.parent / "clean-2")]


@pytest.mark.parametrize(("failures", "written"), [([1], 2), ([0, 1, 2], 3)])
def test_known_failures_are_not_counted_as_fit_and_the_next_step_works(failures, written, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_dataset(tmp_path / "cups", [record(seed, seconds=2, cameras=()) for seed in range(3)])
    ids = regrasp.ingest(source, store="first", workers=1).added
    regrasp.add_labels([regrasp.Label(ids[number], {"outcome": "failure"}) for number in failures], store="first")
    regrasp.convert("first", "stated", to="lerobot-v3", workers=1)

    stated = run("check", "stated", "--workers", 1)
    monkeypatch.setenv("REGRASP_STORE", "first")
    labelled = [run("check", *subject, "--workers", 1) for subject in ([source], [])]

    for said in (" ".join(one.out.split()) for one in (stated, *labelled)):
        assert said.startswith(f"{3 - len(failures)} of 3 episodes are fit to train on (3 pass,")
        assert f"Imitation leaves out {len(failures)} of those that pass" in said
    assert f"Wrote {written} episodes" in run(*next_step(stated)[1:], "--workers", 1).out
    assert ("`regrasp train-command stated`" in stated.out) == (written == 2)


def test_a_remedy_names_its_own_episode_and_works_as_printed(tmp_path, run):
    recordings = [record(seed, seconds=3, size=(48, 48), cameras=("front",)) for seed in range(8)]
    recordings[5] = faults.with_camera(recordings[5], FRONT, recordings[5].cameras[FRONT][..., ::-1])
    folder = write_dataset(tmp_path / "my cups/monday", recordings).parent

    checked = run("check", folder, "--workers", 1, "--json").json

    [remedy] = [finding["remedy"] for finding in checked["episodes"][5]["findings"]]
    assert remedy.endswith("--repair colour=monday:5.")
    repair = remedy.removesuffix(".").split()[-2:]
    copy = run("convert", folder, tmp_path / "copy", "--to", "lerobot-v3", "--keep", "pass", *repair, "--json").json
    assert len(copy["episodes"]) == 8


def test_a_reports_links_lead_to_where_its_dataset_was_last_reviewed(tmp_path, run, monkeypatch):
    record_round(tmp_path / "round", "act", [("failure", [(0.5, "off_course")]), ("failure", [])])

    def links():
        said = run("interventions", tmp_path / "round", "--report", tmp_path / "page.html", "--workers", 1).out
        page = (tmp_path / "page.html").read_text("utf-8")
        [command] = re.findall("start it with <code>(.*?)</code>", page)
        return {*re.findall('href="(http://[^/]*)/episodes/', page)}, shlex.split(command), said

    addresses, command, said = links()
    assert addresses == {"http://127.0.0.1:8765"}
    assert command[2:] == [str(tmp_path / "round"), "--port", "8765"] and "--store" not in said

    reviewing(monkeypatch)
    [(address, port)] = re.findall(r"(http://127.0.0.1:(\d+))/", run(*command[1:3], "--no-open", "--port", 0).out)
    addresses, command, _ = links()
    assert addresses == {address} and command[-2:] == ["--port", port]
