"""`check` and `convert` with a store as their source."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
from store.helpers import column, digests, source_episodes

from regrasp.sim import faults
from regrasp.sim.arm_dataset import record, write_dataset
from regrasp.video.identity import episode_id
from regrasp.workflows.archive import archive_episodes
from regrasp.workflows.ask import load_episode
from regrasp.workflows.convert import convert
from regrasp.workflows.ingest import ingest

TO = ("--to", "lerobot-v3", "--workers", "1")


def test_check_with_no_source_gates_the_store(ids, run):
    report = run("check", "--json", "--workers", "1").json

    assert [(episode["id"], episode["verdict"]) for episode in report["episodes"]] == list(
        zip(ids, column("verdict"), strict=True)
    )


def test_convert_follows_the_selection_peoples_verdicts_and_corrections(anywhere, apart, tmp_path, run):
    ids = run("ingest", apart, "--json").json["added"]
    run("label", "add", "verdict=pass", "task=Corrected", "--where", "true")
    run("label", "add", "verdict=reject", "-e", "1")

    outcome = run("convert", anywhere, tmp_path / "out", *TO, "--keep", "pass", "--where", "source_index < 3")

    written = source_episodes(tmp_path / "out")
    assert outcome.status != 2, outcome.err
    assert [(episode_id(one), one.manifest.task) for one in written] == [(ids[0], "Corrected"), (ids[2], "Corrected")]


def test_convert_names_an_archived_episode(ids, store, tmp_path, run):
    archive_episodes(str(tmp_path / "cold"), episodes=[1])

    for name, options in (("all", ()), ("kept", ("--keep", "pass,review,reject"))):
        outcome = run("convert", store, tmp_path / name, *TO, *options)
        assert outcome.status != 0 and "is archived" in " ".join((outcome.out + outcome.err).split()), name


def test_convert_never_writes_into_the_store(ids, store, run):
    before = digests(store)

    assert run("convert", store, store / "out", *TO).status == 2
    assert digests(store) == before


def test_a_copy_from_the_store_has_the_sources_lookups_and_parts(shared, store, tmp_path):
    pq.write_table(pa.table({"subtask": ["Reach"], "subtask_index": [0]}), shared / "meta/subtasks.parquet")
    parts = {"single_arm": {"start": 0, "end": 2}, "gripper": {"start": 2, "end": 3}}
    (shared / "meta/modality.json").write_text(json.dumps({"state": parts, "action": parts}))
    ingest(shared)

    convert(store, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert (tmp_path / "copy/meta/subtasks.parquet").read_bytes() == (shared / "meta/subtasks.parquet").read_bytes()
    assert list(load_episode(0).streams["action"].spec.parts) == list(parts)


def test_a_repair_does_not_lift_a_persons_verdict_that_agrees_with_the_gate(store, tmp_path, run):
    recordings = [record(seed, cameras=()) for seed in range(7)]
    ingest(write_dataset(tmp_path / "idle", [*(faults.pause(idle, 0, 4) for idle in recordings[:2]), *recordings[2:]]))
    run("label", "add", "verdict=review", "-e", "1")

    result = convert(store, tmp_path / "copy", to="lerobot-v3", keep="pass", trim=True, workers=1)

    assert column("gate_verdict") == ["review"] * 2 + ["pass"] * 5
    assert [written.source_index for written in result.written] == [0, 2, 3, 4, 5, 6]
