"""The format is a promise. `fixtures/format-1` was written by the first release, and is never written again."""

import hashlib
import json
import re
import shutil
from dataclasses import fields
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from store.helpers import column, digests, files_in

from regrasp.store import log, manifests, tables
from regrasp.store.annotations import Label
from regrasp.store.errors import NewerStoreError
from regrasp.store.records import read_record
from regrasp.store.store import MARKER, Store
from regrasp.video.identity import episode_id
from regrasp.workflows.ask import list_episodes, load_episode
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, read_labels
from regrasp.workflows.verify import verify_store


@pytest.fixture
def first_format(store):
    """Three episodes in one video, ingested; labelled twice; split and released; episode 1 purged; then
    given terms and a plan, released again with a waiver, and trained on."""
    return shutil.copytree(Path(__file__).parent / "fixtures" / "format-1", store)


def test_a_store_of_the_first_format_opens_with_its_history(first_format):
    first, last = list_episodes()

    assert first.items() >= {"source": "sample", "source_index": 0, "site": "lab", "license": "MIT"}.items()
    assert (first["outcome"], first["lighting"], last["verdict"]) == ("failure", "low", "reject")
    assert column("outcome", at=2) == ["success", None]
    assert read_labels("labels", 1)[1] == Label(first["id"], {"phase": "grasp"}, 0.1, 0.3)
    assert [episode_id(load_episode(number)) for number in (0, 2)] == [first["id"], last["id"]]
    release = read_record(Store.open().snapshot(), "release", "v1")
    assert (release.parts, len(release.purged)) == ({"train": [first["id"]], "test": [last["id"]]}, 1)
    assert not verify_store(full=True).damage


def test_a_release_and_a_run_of_the_first_format_can_be_exported_and_traced(first_format, tmp_path, run):
    first, _ = column("id")

    assert run("export", "v2", tmp_path / "out", "--to", "lerobot-v3", "--workers", 1).status == 0

    [episode] = json.loads((tmp_path / "out/meta/release.json").read_bytes())["episodes"]
    assert episode.items() >= {"id": first, "frames": 5, "weight": 2, "license": "MIT"}.items()
    [release] = run("trace", "ab" * 32, "--json").json["releases"]
    assert (release["left_out"], release["waivers"]["review"]["reason"]) == ({"rejected": 1}, "an example")
    assert run("run", "show", "first", "--json").json["places"]["hardware"]["unseen"]["trials"] == 1
    assert run("plan", "--json").json["embodiment"] == 23
    assert run("license", "list", "--json").json[0]["expires"] == "2099-01-01"


def test_a_store_of_the_first_format_takes_new_commits_and_keeps_its_old_files(first_format, apart):
    before = digests(first_format)

    ingest(apart)
    add_labels([Label("sample:2", {"outcome": "partial"})])

    assert len(column("id")) == 6 and not verify_store(full=True).damage
    assert digests(first_format).items() >= before.items()


def test_old_manifests_are_migrated_on_reading_and_not_rewritten(first_format, monkeypatch):
    before, newest = digests(first_format / "episodes"), manifests.SCHEMA_VERSION
    monkeypatch.setattr(manifests, "SCHEMA_VERSION", newest + 2)
    for version, mark in ((newest, "a"), (newest + 1, "b")):
        monkeypatch.setitem(manifests.MIGRATIONS, version, lambda old, mark=mark: {**old, "task": old["task"] + mark})

    assert load_episode(0).manifest.task.endswith("plateab")
    assert digests(first_format / "episodes") == before


def test_a_newer_manifest_is_refused_by_name(apart, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifests, "SCHEMA_VERSION", 99)
        patch.setattr(manifests, "__version__", "9.1.0")
        ingest(apart)

    with pytest.raises(NewerStoreError, match=r"Regrasp 9\.1\.0 with manifest schema 99"):
        load_episode(0)


@pytest.mark.parametrize("key", [MARKER, log.entry_key(2)])
def test_a_store_from_a_newer_release_is_refused_by_name_and_left_alone(ids, apart, store, run, key):
    (store / key).write_text(json.dumps({"min_reader": 99, "written_by": "9.1.0", "unheard_of": []}), "utf-8")
    before = digests(store)

    for command in (["ls"], ["ingest", apart], ["gc", "--grace", "0"], ["verify"]):
        outcome = run(*command)
        assert outcome.status == 2 and "written by Regrasp 9.1.0 in format 99" in outcome.err
    assert digests(store) == before


def test_the_specification_is_enough_to_read_a_store_without_regrasp(first_format):
    entries, replaced, parent = [], {}, None
    for path in files_in(first_format / "log"):
        entries.append(json.loads(path.read_bytes()))
        assert entries[-1]["parent"] == parent
        parent, replaced = hashlib.sha256(path.read_bytes()).hexdigest(), replaced | entries[-1]["replaces"]

    def rows(key):
        return pq.read_table(first_format / replaced.get(key, key)).to_pylist()

    def table(name):
        return [row for entry in entries if name in entry["tables"] for row in rows(entry["tables"][name]["object"])]

    episode = table("episodes")[-1]
    [packed] = [row for row in rows(episode["pack"]) if row["id"] == episode["id"]]
    [video] = [stream["video"] for stream in json.loads(packed["manifest"])["streams"] if stream["kind"] == "video"]
    place = {row["sha256"]: row["object"] for row in table("blobs")}[video["sha256"]]

    assert packed["values/action"] == load_episode(episode["id"]).streams["action"].values.ravel().tolist()
    assert hashlib.sha256((first_format / place).read_bytes()).hexdigest() == video["sha256"]


def test_the_specification_names_every_column_and_field():
    for table, schema in tables.SCHEMAS.items():
        [line, *_] = re.findall(rf"^    {table}: .*(?:\n        .*)*", tables.__doc__, re.MULTILINE)
        assert [name for name in schema.names if f"`{name}`" not in line] == [], table
    assert [field.name for field in fields(log.LogEntry) if f"`{field.name}`" not in log.__doc__] == []
