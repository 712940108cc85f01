import shutil
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from store.helpers import add_record, column, digests, doubled_state, files_in, flip_a_byte, use_reader
from store.reading import release_datasets, store_datasets

from regrasp.gate.saved import check_store
from regrasp.model.errors import RegraspError
from regrasp.sim.arm_dataset import STATE, write_dataset
from regrasp.store.annotations import Label, read_set
from regrasp.store.errors import ArchivedError
from regrasp.store.records import read_record
from regrasp.store.store import Store
from regrasp.video.identity import episode_id
from regrasp.workflows.archive import archive_episodes, restore_episodes
from regrasp.workflows.ask import load_episode, show_episode
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.history import diff_commits
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels
from regrasp.workflows.rebuild import rebuild_episodes
from regrasp.workflows.verify import verify_store


@pytest.fixture
def cold(tmp_path):
    return tmp_path / "cold"


def test_archived_episodes_are_named_as_such_accepted_by_verify_and_brought_back(ids, apart, store, cold, run):
    assert run("archive", "--to", cold, "--where", "source_index < 3", "--json").json["episodes"] == sorted(ids[:3])

    assert (len(files_in(store, "*.mp4")), len(files_in(cold, "*.mp4"))) == (1, 3)
    assert column("storage") == ["archived"] * 3 + ["stored"]
    assert "6 of them archived" in run("verify", "--full").out and not verify_store(full=True, archive=True).damage
    with pytest.raises(ArchivedError, match=f"episode {ids[0]} is archived at .*archive --restore"):
        store_datasets()[0].episodes[0].load()
    assert ingest(apart).commits == [] and len(files_in(store, "*.mp4")) == 1
    assert "archived" in rebuild_episodes().skipped[0].reason

    run("archive", "--restore", "-e", "0,1")
    collect_garbage(grace=timedelta(0))

    assert column("storage") == ["stored", "stored", "archived", "stored"]
    assert episode_id(load_episode(1)) == ids[1] and not verify_store(full=True, archive=True).damage


def test_archiving_takes_an_explicit_rule_and_has_a_dry_run(ids, store, cold, run):
    before = digests(store)

    assert "needs a retention rule" in run("archive", "--to", cold).err
    assert "inside the store" in run("archive", "--to", store / "cold", "-e", "0").err
    assert run("archive", "--to", cold, "--older-than", "30d", "--json").json["files"] == 0
    assert run("archive", "--to", cold, "--older-than", "0", "--dry-run", "--json").json["files"] == 8
    assert digests(store) == before and not cold.exists()


def test_episodes_of_a_release_are_archived_only_on_request(ids, cold):
    add_record("release", "v1", {"train": ids[:2]})

    first = archive_episodes(str(cold), where="true")
    second = archive_episodes(str(cold), where="true", include_released=True)

    assert (first.episodes, first.released, second.episodes) == (sorted(ids[2:]), sorted(ids[:2]), sorted(ids[:2]))
    with pytest.raises(ArchivedError):
        release_datasets("v1")["train"][0].episodes[0].load()


def test_a_file_stays_while_any_episode_in_it_does(shared, cold):
    ids = ingest(shared).added

    result = archive_episodes(str(cold), episodes=[0, 1])

    assert (result.files, result.shared) == (0, sorted(ids[:2]))


def test_corrupt_bytes_are_neither_archived_nor_restored(ids, apart, store, cold):
    archive_episodes(str(cold), episodes=[0])
    flip_a_byte(files_in(cold, "*.mp4")[0])
    flip_a_byte(files_in(store, "*.mp4")[0])

    for move in (restore_episodes, lambda: archive_episodes(str(cold), where="true")):
        with pytest.raises(RegraspError, match="not what was stored"):
            move()
    assert len(verify_store(full=True, archive=True).affected) == 2
    ingest(apart)
    assert not verify_store(full=True, archive=True).damage


def test_check_gives_archived_episodes_no_verdict(ids, cold):
    archive_episodes(str(cold), episodes=[0])

    result = check_store(workers=1)

    assert "episode 0: archived" in next(f.message for f in result.findings if f.check == "archived")
    assert [verdict is None for verdict in column("verdict")] == [True, False, False, False]


def test_rebuilding_with_the_same_reader_changes_nothing(ids, shared, short, store, tmp_path):
    ingest(shared, context={"task": "Given at ingest", "site": "lab"})
    for count in (1, 3):
        shutil.rmtree(tmp_path / "growing", ignore_errors=True)
        ingest(write_dataset(tmp_path / "growing", short[8 : 8 + count], version="v2.1"))
    before = digests(store)

    assert rebuild_episodes(workers=2).unchanged == 11
    assert digests(store) == before


def test_after_a_rebuild_labels_and_splits_follow_and_old_releases_do_not_change(shared, monkeypatch):
    old = ingest(shared, context={"site": "lab"}, license="MIT").added
    shutil.rmtree(shared)
    add_labels([Label("1", {"outcome": "success", "verdict": "reject"}), Label("1", {"phase": "lift"}, 0.5, 1.0)])
    check_store(workers=1)
    add_record("split", "main", {"train": old[:3], "test": old[3:]})
    add_record("release", "v1", {"train": old[:3]}, cites={"split/main": 1})
    before = load_episode(1).streams[STATE].values
    use_reader(monkeypatch, doubled_state)
    assert len(rebuild_episodes(dry_run=True).superseded) == 4 and column("id") == old

    result = rebuild_episodes()
    add_labels([Label(old[1], {"outcome": "failure"})])
    collect_garbage(grace=timedelta(0))

    new, snapshot = column("id"), Store.open().snapshot()
    assert result.superseded == dict(zip(old, new, strict=True)) == diff_commits(1).superseded
    np.testing.assert_array_equal(load_episode(1).streams[STATE].values, before * 2)
    assert column("id", "outcome = 'failure' AND verdict = 'reject' AND site = 'lab' AND license = 'MIT'") == new[1:2]
    assert [label.values for label in read_set(snapshot, "labels")[new[1]]][1] == {"phase": "lift"}
    assert column("gate_verdict") == [None] * 4
    assert read_record(snapshot, "split", "main").parts == {"train": new[:3], "test": new[3:]}
    release = read_record(snapshot, "release", "v1")
    assert (release.parts, release.annotations["labels"]) == ({"train": old[:3]}, 1)
    np.testing.assert_array_equal(release_datasets("v1")["train"][0].episodes[1].load().streams[STATE].values, before)
    assert show_episode(old[1])["superseded_by"] == new[1] and not verify_store(full=True).damage


def test_a_correction_that_keeps_the_id_still_leaves_old_releases_alone(ids, monkeypatch):
    add_record("release", "v1", {"train": ids})
    use_reader(monkeypatch, lambda e: replace(e, manifest=replace(e.manifest, embodiment="named_right")))

    assert rebuild_episodes(episodes=[0]).updated == ids[:1]

    assert column("embodiment")[:2] == ["named_right", "demo_arm"]
    assert release_datasets("v1")["train"][0].episodes[0].load().manifest.embodiment == "demo_arm"


def test_undoing_a_wrong_fix_brings_the_first_id_back_with_the_newest_labels(ids, apart, monkeypatch):
    with monkeypatch.context() as patch:
        use_reader(patch, doubled_state)
        rebuild_episodes()
        add_labels([Label("0", {"outcome": "partial"})])
    assert ingest(apart, rescan=True).added == []

    rebuild_episodes()

    assert (column("id"), column("outcome")[0]) == (ids, "partial")


def test_records_refuse_what_the_store_does_not_hold_and_releases_never_change(ids):
    add_record("release", "v1", {"train": ids})

    with pytest.raises(RegraspError, match="releases never change"):
        add_record("release", "v1", {"train": ids[:1]})
    with pytest.raises(RegraspError, match="cites e1-0"):
        add_record("split", "main", {"train": ["e1-0"]})
    with pytest.raises(RegraspError, match="cites release/v2"):
        add_record("run", "act", cites={"release/v2": 1})


def test_corrected_metadata_reaches_the_episodes_through_a_rescan_and_a_rebuild(ids, apart):
    tasks = apart / "meta" / "tasks.jsonl"
    tasks.write_text(tasks.read_text("utf-8").replace("red", "blue"), "utf-8")

    assert ingest(apart, rescan=True).added == []
    assert rebuild_episodes().updated == ids
    assert column("id", "task LIKE '%blue%'") == ids


def test_ingesting_the_same_files_with_a_fixed_reader_supersedes_and_does_not_duplicate(ids, apart, monkeypatch):
    use_reader(monkeypatch, doubled_state)

    result = ingest(apart, rescan=True)

    assert (list(result.superseded.values()), column("id")) == (ids, result.added)
