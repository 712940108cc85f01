"""A copy has the source's credit and scores, and names whatever else it lacks."""

import json
import shlex
from dataclasses import replace

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mcap.writer import Writer
from recorders import aloha, robomimic, robot_messages, write_mcap
from support import all_rows, column, episode_rows, read_json, run_cli, snapshot, video_files

import regrasp
from regrasp.sim.arm_dataset import FRONT, record, write_dataset

FORMATS = ["lerobot-v3", "lerobot-v2.1", "mcap", "rrd"]
INFO = b'{"model":"robometer"}'


def dataset(folder, seeds=range(3), credit="Example Lab"):
    """The column `mark` tells each frame from all others, and every score is made from it."""
    recordings = [record(seed, seconds=2, size=(32, 32), cameras=["front"]) for seed in seeds]
    marks = [np.arange(len(one.times_s)) + 1000 * seed for one, seed in zip(recordings, seeds, strict=True)]
    marked = [replace(one, signals={**one.signals, "mark": own}) for one, own in zip(recordings, marks, strict=True)]
    write_dataset(folder, marked, version="v2.1")
    (folder / "README.md").write_text(f"---\nlicense: cc-by-4.0\n---\nCredit: {credit}\n```\n<script>\n")
    (folder / "LICENSE").write_bytes(b"Attribution 4.0\r\n\xa9 and/or\r\n")
    (folder / "CITATION.cff").write_text(f"authors:\n  - name: {credit}\n")
    return folder


def score(folder, path="scores/progress.parquet", every=1, info=INFO):
    rows = all_rows(folder)
    rows = rows.filter(column(rows, "frame_index") % every == every // 2)
    stages = pa.array([f"stage {mark}" for mark in column(rows, "mark")]).dictionary_encode()
    table = rows.select(["index", "episode_index", "frame_index"]).append_column(
        "progress", rows["mark"].cast("float32")
    )
    identity = {"lerobot_version": "0.7.1", "repo_id": "ann/cups", "total_episodes": 3, "total_frames": 10**6}
    footer = {"format": "lerobot.scores", "schema_version": "1", "dataset": json.dumps(identity), "info": info}
    (folder / path).parent.mkdir(exist_ok=True)
    table = table.append_column("stage", stages).replace_schema_metadata(
        {f"lerobot.scores.{k}": v for k, v in footer.items()}
    )
    pq.write_table(table, folder / path)
    return folder


def assert_scores_follow_rows(copy, command, path="scores/progress.parquet"):
    rows, scores, info = all_rows(copy), pq.read_table(copy / path), read_json(copy / "meta/info.json")
    for key in ("index", "episode_index", "frame_index"):
        assert scores[key].to_pylist() == rows[key].to_pylist()
    assert scores["progress"].to_pylist() == rows["mark"].to_pylist()
    assert scores["stage"].to_pylist() == [f"stage {mark}" for mark in rows["mark"].to_pylist()]
    footer = scores.schema.metadata
    identity = json.loads(footer[b"lerobot.scores.dataset"])
    assert (footer[b"lerobot.scores.format"], footer[b"lerobot.scores.info"]) == (b"lerobot.scores", INFO)
    assert (identity["total_episodes"], identity["total_frames"]) == (info["total_episodes"], info["total_frames"])
    assert f"--dataset.repo_id={identity['repo_id']}" in shlex.split(command)


def assert_credit(copy, source):
    card = (copy / "README.md").read_text()
    assert "cc-by-4.0" in card.split("---")[1]
    assert card.count("Credit: Example Lab") == 1
    assert "<script>\n````\n" in card
    for name in ("LICENSE", "CITATION.cff"):
        assert (copy / name).read_bytes() == (source / name).read_bytes()


@pytest.mark.parametrize("to", FORMATS[:3])
def test_the_credit_survives_a_copy_a_store_and_an_export(to, tmp_path):
    source, at = dataset(tmp_path / "cups"), {"store": tmp_path / "store", "workers": 1}

    regrasp.convert(source, tmp_path / "copy", to=to, workers=1)
    regrasp.ingest(tmp_path / "copy", **at)
    regrasp.convert(tmp_path / "store", tmp_path / "again", to="rrd", workers=1)
    regrasp.create_release("v1", waive_review="a test", **at)
    regrasp.export("v1", tmp_path / "export", to=to, **at)

    for name in ("copy", "again", "export"):
        assert_credit(tmp_path / name, source)


def test_pooled_sources_keep_their_own_credit_and_share_what_is_the_same(tmp_path):
    sources = dataset(tmp_path / "cups", [0]), dataset(tmp_path / "mugs", [1], "Other Lab")

    regrasp.convert(sources, tmp_path / "copy", to="lerobot-v3", workers=1)
    regrasp.convert(tmp_path / "copy", tmp_path / "again", to="lerobot-v3", workers=1)

    for copy in (tmp_path / "copy", tmp_path / "again"):
        assert all(f"Credit: {name} Lab" in (copy / "README.md").read_text() for name in ("Example", "Other"))
        assert (copy / "LICENSE").exists() and not (copy / "CITATION.cff").exists()
        assert "Other Lab" in (copy / "licenses/mugs/CITATION.cff").read_text()


def test_any_format_has_its_credit_carried_and_its_other_files_named(tmp_path):
    (tmp_path / "all").mkdir()
    source = aloha(tmp_path / "all/aloha")
    (source / "NOTICE.txt").write_text("Made by Example Lab")
    (source.parent / "README.md").write_text("---\nlicense: mit\n---\n")
    (source / "license_plates.csv").write_text("not a licence")

    result = regrasp.convert(source.parent, tmp_path / "copy", to="mcap", source_fps=30, workers=1)

    assert (tmp_path / "copy/NOTICE.txt").read_text() == "Made by Example Lab"
    assert (tmp_path / "copy/README.md").read_text().startswith('---\nlicense: "mit"\n---\n')
    assert "Files that are not in the copy: aloha/license_plates.csv." in result.notes


@pytest.mark.parametrize("options", [{"drop": "1"}, {"fps": 10}, {"fps": 5, "to": "lerobot-v2.1"}])
def test_scores_are_renumbered_and_resampled_with_the_rows(options, tmp_path):
    source = score(score(dataset(tmp_path / "cups")), "sarm_progress.parquet")

    result = regrasp.convert(source, tmp_path / "copy", **{"to": "lerobot-v3", **options}, workers=1)

    for path in ("scores/progress.parquet", "sarm_progress.parquet"):
        assert_scores_follow_rows(tmp_path / "copy", result.train_command, path)


def test_scores_follow_a_trim_through_a_store_into_an_export_that_is_reproducible(tmp_path):
    at = {"store": tmp_path / "store"}
    ids = regrasp.ingest(score(dataset(tmp_path / "cups")), workers=1, **at).added
    regrasp.add_labels(
        [regrasp.Label(ids[0], {"verdict": "reject"}), regrasp.Label(ids[1], {"trim": True}, 0.5, 1.5)], **at
    )
    regrasp.create_release("v1", waive_review="a test", workers=1, **at)

    result, _ = (regrasp.export("v1", tmp_path / name, to="lerobot-v3", workers=1, **at) for name in ("one", "two"))

    assert all_rows(tmp_path / "one")["mark"][0].as_py() == 1010
    assert_scores_follow_rows(tmp_path / "one", result.train_command)
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "two")


def test_scores_that_a_source_gains_after_it_was_ingested_are_carried(tmp_path):
    source, at = dataset(tmp_path / "cups"), {"store": tmp_path / "store", "workers": 1}
    regrasp.ingest(source, **at)

    regrasp.ingest(score(source), **at)
    before = snapshot(tmp_path / "store/log")
    regrasp.ingest(source, **at)

    assert snapshot(tmp_path / "store/log") == before
    result = regrasp.convert(tmp_path / "store", tmp_path / "copy", to="lerobot-v3", workers=1)
    assert_scores_follow_rows(tmp_path / "copy", result.train_command)


def test_a_lower_rate_loses_no_score_where_few_frames_have_one(tmp_path):
    source = score(dataset(tmp_path / "cups"), every=10)

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", fps=5, workers=1)

    before, after = (pq.read_table(folder / "scores/progress.parquet") for folder in (source, tmp_path / "copy"))
    assert after["progress"].to_pylist() == before["progress"].to_pylist()
    assert (
        np.abs(column(all_rows(tmp_path / "copy"), "mark")[column(after, "index")] - column(after, "progress")).max()
        <= 2
    )


def test_pooled_scores_share_a_file_only_if_they_mean_the_same(tmp_path):
    sources = [score(dataset(tmp_path / f"set{n}", [n]), info=info) for n, info in enumerate((INFO, b"{}", INFO))]

    regrasp.convert(sources, tmp_path / "copy", to="lerobot-v3", workers=1)

    tables = {path.stem: pq.read_table(path) for path in (tmp_path / "copy/scores").iterdir()}
    assert {name: set(column(t, "episode_index")) for name, t in tables.items()} == {
        "progress": {0, 2},
        "progress-2": {1},
    }


def test_scores_that_cannot_be_carried_are_named(tmp_path):
    source = dataset(tmp_path / "cups")
    (source / "scores").mkdir()
    (source / "scores/cut.parquet").write_bytes(b"PAR1")
    pq.write_table(pa.table({"episode_index": [0], "frame_index": [999], "x": [1]}), source / "scores/stale.parquet")

    notes = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1).notes

    assert all(any(f"Not in the copy: scores/{name}.parquet" in note for note in notes) for name in ("cut", "stale"))
    assert not (tmp_path / "copy/scores").exists()


def test_what_a_reader_passes_over_inside_a_file_is_named(tmp_path, monkeypatch):
    def finish_with_attachment(writer, finish=Writer.finish):
        writer.add_attachment(0, 0, "calibration.yaml", "text/yaml", b"fx: 1")
        finish(writer)

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "finish", finish_with_attachment)
        write_mcap(tmp_path / "bags/episode_0.mcap", robot_messages(0))
    robomimic(tmp_path / "demos", model_file="<mujoco/>" * 1000)

    for source, left in (("bags", "calibration.yaml"), ("demos", "model_file")):
        notes = regrasp.convert(tmp_path / source, tmp_path / f"{source}-copy", to="lerobot-v3", workers=1).notes
        assert any(note.startswith("Not in the copy") and left in note for note in notes)
    assert json.loads(episode_rows(tmp_path / "demos-copy")[0]["env_args"])["env_name"] == "Lift"


def add_sound(path):
    silent = path.rename(path.with_suffix(".old"))
    with av.open(str(silent)) as source, av.open(str(path), "w") as target:
        video, sound = target.add_stream_from_template(source.streams.video[0]), target.add_stream("aac", 8000)
        for packet in (packet for packet in source.demux(video=0) if packet.size):
            packet.stream = video
            target.mux(packet)
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 1024), np.float32), "fltp", "mono")
        samples.sample_rate = 8000
        target.mux([*sound.encode(samples), *sound.encode()])
    silent.unlink()


@pytest.mark.parametrize("to", ["lerobot-v3", "mcap"])
def test_every_file_column_and_sound_that_is_left_is_named(to, tmp_path):
    source = score(dataset(tmp_path / "cups"))
    (source / "calibration").mkdir()
    for name in ("notes.txt", "meta/episodes_notes.jsonl", *(f"calibration/{n}.json" for n in range(9))):
        (source / name).write_text("{}")
    add_sound(video_files(source)[1])

    done = run_cli(
        "convert", source, tmp_path / "copy", "--to", to, "--features", "observation.*,action", "--workers", 1
    )

    said = " ".join(done.stdout.split())
    for left in ("notes.txt", "meta/episodes_notes.jsonl", "calibration/ (9 files", "out: mark.", f"sound of {FRONT}"):
        assert left in said
    assert ("Carried scores/progress.parquet" in said) == (to != "mcap") and "scores/progress.parquet" in said
    assert "matches the source" not in said and "LICENSE" not in said
