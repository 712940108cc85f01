"""Nothing private leaves: a marker is planted in each private place, and every byte of every output is searched."""

import json
import re
import shutil
import socket

import h5py
import numpy as np
import pytest
from markers import assert_private, planted
from recorders import aloha
from support import all_rows, data_files, episode_rows, snapshot

import regrasp
from regrasp.sim.arm_dataset import TASK

FORMATS = ["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"]
NOTE = "zqlogin redid it on zqhost, as Zqboss asked"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("USER", "LOGNAME"):
        monkeypatch.setenv(name, "zqlogin")
    monkeypatch.delenv("REGRASP_AUTHOR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "zqhome"))
    monkeypatch.setattr(socket, "gethostname", lambda: "zqhost")
    (tmp_path / "zqhome").mkdir()
    return tmp_path / "zqhome"


@pytest.mark.parametrize(("to", "as_images"), [*((to, False) for to in FORMATS), ("lerobot-v3", True)])
def test_a_copy_holds_no_name_host_or_path(to, as_images, home, tmp_path):
    source = planted(home, as_images, NOTE)
    data_files(source)[3].write_bytes(b"lost")  # The reason for leaving it out has its path.

    result = regrasp.convert(source, tmp_path / "copy", to=to, workers=1)

    assert_private(tmp_path / "copy", TASK, "good grasp", "Credit: Example Lab", "op-")
    assert [left.source_index for left in result.left_out] == [3]
    [note] = [note for note in result.notes if "were replaced in these fields" in note]
    assert all(field in note for field in ("operator", "Supervisor", "review", "raw_path", "note", "annotator"))


def test_a_person_has_one_pseudonym_in_every_copy_until_the_key_changes(home, tmp_path, monkeypatch):
    source = planted(home)

    def operators(name):
        regrasp.convert(source, tmp_path / name, to="lerobot-v3", workers=1)
        return [row["operator"] for row in episode_rows(tmp_path / name)]

    first = operators("first")
    assert first[0] == first[2] != first[1] == first[3]
    assert len(set(all_rows(tmp_path / "first")["annotator"].to_pylist())) == 1
    assert operators("second") == first
    monkeypatch.setenv("REGRASP_PSEUDONYM_KEY", "another team's key")
    assert set(operators("third")).isdisjoint(first)


def released(home, store):
    (home / "shift.csv").write_text(
        "episode,reviewer,session\n" + "".join(f"{n},Zqsheet,Zqsheet-{n}\n" for n in range(4))
    )
    ids = regrasp.ingest(planted(home, note=NOTE), sheet=home / "shift.csv", store=store, workers=1).added
    regrasp.add_labels([regrasp.Label(one, {"outcome": "success"}) for one in ids], author="Zqreviewer2", store=store)
    regrasp.create_release(
        "v1",
        approved_by="Zqapprover",
        message=f"Zqapprover and Zqreviewer2 chose these from {home}/cups",
        waive_review="zqlogin looked at them",
        store=store,
        workers=1,
    )


@pytest.mark.parametrize("to", FORMATS)
def test_nothing_private_leaves_a_store_that_holds_it_in_the_clear(to, home, tmp_path):
    released(home, home / "store")

    regrasp.export("v1", tmp_path / "export", to=to, store=home / "store", workers=1)
    regrasp.convert(home / "store", tmp_path / "copy", to=to, workers=1)

    for name in ("export", "copy"):
        assert_private(tmp_path / name, TASK, "success", "Credit: Example Lab")


def test_an_export_is_the_same_from_a_copy_of_the_store_on_another_machine(home, tmp_path, monkeypatch):
    released(home, home / "store")
    regrasp.export("v1", tmp_path / "here", to="lerobot-v3", store=home / "store", workers=1)
    moved = shutil.copytree(home / "store", tmp_path / "moved")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("LOGNAME", "somebody")

    regrasp.ingest(home / "cups", pseudonymise=True, store=moved, workers=1)
    regrasp.export("v1", tmp_path / "there", to="lerobot-v3", store=moved, workers=1)

    assert snapshot(tmp_path / "here") == snapshot(tmp_path / "there")


@pytest.mark.parametrize("to", ["lerobot-v3", "mcap"])
def test_other_formats_and_the_recorders_files_give_no_name_away(to, home, tmp_path):
    for path in aloha(home / "aloha").iterdir():
        with h5py.File(path, "a") as file:
            file.attrs.update(fps=30, operator_name="Zqoperator", config=json.dumps({"out": "/home/zqhome/x"}))
    with regrasp.Recorder(home / "recorded", task=TASK, context={"supervisor": "Zqboss"}, sim_fps=20) as recorder:
        recorder.start(operator="Zqoperator", scene="bench")
        for step in range(10):
            recorder.step(np.full(2, step), {"state": np.full(2, step)})
        recorder.end("success")

    for name, public in (("aloha", "op-"), ("recorded", "bench")):
        regrasp.convert(home / name, tmp_path / name, to=to, workers=1)
        assert_private(tmp_path / name, "op-", public)


def test_a_store_with_pseudonyms_gives_one_to_every_person(home):
    store = home / "store"
    [first, *_] = regrasp.ingest(
        planted(home), context={"supervisor": "Zqboss"}, pseudonymise=True, store=store, workers=1
    ).added
    regrasp.add_labels([regrasp.Label(first, {"approved_by": "Zqboss"})], store=store)

    manifest = regrasp.load_episode(first, store=store).manifest

    assert re.fullmatch("op-[0-9a-f]{12}", manifest.context["supervisor"])
    assert manifest.attributes["Supervisor"] == manifest.context["supervisor"]
    assert "Zqboss" not in repr(regrasp.list_episodes(store=store))
    assert regrasp.list_episodes(f"id = '{first}'", store=store)[0]["approved_by"] == manifest.context["supervisor"]
