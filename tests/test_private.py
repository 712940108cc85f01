"""Nothing private leaves: a marker is planted in each private place, and every byte of every output is searched."""

import base64
import json
import re
import shutil
import socket
from dataclasses import replace

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader
from recorders import aloha
from support import all_rows, data_files, edit_json, edit_table, episode_rows, snapshot, video_files, with_column

import regrasp
from regrasp.sim.arm_dataset import FRONT, TASK, record, write_dataset

FORMATS = ["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"]
LEAK = re.compile(rb"(?i)zq(operator|boss|reviewer|annotator|author|approver|login|host|home|disk|video|image|sheet)")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("USER", "LOGNAME"):
        monkeypatch.setenv(name, "zqlogin")
    monkeypatch.delenv("REGRASP_AUTHOR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "zqhome"))
    monkeypatch.setattr(socket, "gethostname", lambda: "zqhost")
    (tmp_path / "zqhome").mkdir()
    return tmp_path / "zqhome"


def planted(home, as_images=False):
    recordings = [
        replace(
            record(seed, seconds=1.5, size=(32, 32), cameras=["front"]),
            attributes={
                "operator": f"Zqoperator {'AB'[seed % 2]}",
                "Supervisor": "Zqboss",
                "review": {"reviewed_by": "Zqreviewer", "grade": "good grasp"},
                "raw_path": "/zqdisk/day 1/raw",
                "note": f"zqlogin redid it on zqhost, as Zqboss asked; see {home}/notes.txt",
            },
        )
        for seed in range(4)
    ]
    folder = write_dataset(home / "cups", recordings, version="v2.1", as_images=as_images)

    def with_people(table):
        table = with_column(table, "annotator", ["Zqannotator"] * len(table))
        if not as_images:
            return table
        return with_column(table, FRONT, [{**cell, "path": "/home/zqimage/0.png"} for cell in table[FRONT].to_pylist()])

    def with_author(info):
        info |= {"author": "Zqauthor", "recorded_on": {"hostname": "zqhost2"}, "tools": [{"owner": "Zqauthor"}]}
        info["features"]["action"]["calibration_file"] = "/home/zqlogin2/arm.json"

    for path in data_files(folder):
        edit_table(path, with_people)
    for path in video_files(folder):
        tag_video(path)
    edit_json(folder / "meta/info.json", with_author)
    (folder / "meta/shifts.jsonl").write_text('{"episode_index": 0, "operator": "Zqoperator A"}\n')
    (folder / "README.md").write_text(
        f"---\nlicense: mit\n---\nCredit: Example Lab\n\nOperator: Zqoperator A\n{home}\n"
    )
    return folder


def tag_video(path):
    untagged = path.rename(path.with_suffix(".old"))
    with av.open(str(untagged)) as source, av.open(str(path), "w") as tagged:
        stream = tagged.add_stream_from_template(source.streams.video[0])
        tagged.metadata["artist"] = stream.metadata["handler_name"] = "Zqvideo"
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            packet.stream = stream
            tagged.mux(packet)
    untagged.unlink()
    assert b"Zqvideo" in path.read_bytes()


def contents(path):
    """A file's bytes, and what they hold once they are decompressed."""
    yield path.read_bytes()
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        yield repr((table.to_pydict(), table.schema.metadata)).encode()
    elif path.suffix == ".mcap":
        with path.open("rb") as stream:
            reader = make_reader(stream)
            yield from (message.data for *_, message in reader.iter_messages())
            for metadata in reader.iter_metadata():
                streams = json.loads(metadata.metadata["episode"])["streams"]
                yield from (base64.b64decode(entry.get("arrow") or "") for entry in streams)
    elif path.suffix == ".rrd":
        import rerun

        yield from (
            repr(chunk.to_record_batch().to_pydict()).encode() for chunk in rerun.chunk.RrdReader(path).stream()
        )


def assert_private(folder, *public):
    found = {str(p.relative_to(folder)): b"\n".join(contents(p)) for p in folder.rglob("*") if p.is_file()}
    assert {name: leak[0] for name, content in found.items() if (leak := LEAK.search(name.encode() + content))} == {}
    assert not [name for name, content in found.items() if str(folder.parent).encode() in content]
    for text in public:
        assert any(text.encode() in content for content in found.values()), text


@pytest.mark.parametrize(("to", "as_images"), [*((to, False) for to in FORMATS), ("lerobot-v3", True)])
def test_a_copy_holds_no_name_host_or_path(to, as_images, home, tmp_path):
    source = planted(home, as_images)
    data_files(source)[3].write_bytes(b"lost")  # The reason for leaving it out has its path.

    result = regrasp.convert(source, tmp_path / "copy", to=to, workers=1)

    assert_private(tmp_path / "copy", TASK, "good grasp", "Credit: Example Lab", "op-")
    assert [left.source_index for left in result.left_out] == [3]
    [note] = [note for note in result.notes if "were hidden" in note]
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
    ids = regrasp.ingest(planted(home), sheet=home / "shift.csv", store=store, workers=1).added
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
