import os
import time
from datetime import timedelta

import pytest
from store.helpers import (
    contents,
    digests,
    doubled_state,
    files_in,
    flip_a_byte,
    litter,
    use_reader,
)

from regrasp.store import log
from regrasp.store.annotations import Label
from regrasp.store.catalog import copy_key
from regrasp.store.store import Store
from regrasp.workflows.ask import load_episode, show_episode
from regrasp.workflows.gc import collect_garbage
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels, read_labels
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes
from regrasp.workflows.verify import verify_store

HARMS = {"deleted": os.unlink, "cut": lambda path: os.truncate(path, 10), "flipped": flip_a_byte}


def video_of(episode):
    return next(file["location"] for file in show_episode(episode)["files"] if file["location"].endswith(".mp4"))


@pytest.mark.parametrize("harm", HARMS)
def test_verify_names_the_episode_of_a_damaged_video_and_ingest_heals_it(ids, apart, store, run, harm):
    assert run("verify", "--full").status == 0
    HARMS[harm](store / video_of(2))

    assert run("verify").status == (0 if harm == "flipped" else 1)
    outcome = run("verify", "--full")
    assert outcome.status == 1 and "It affects episode 2.\n" in outcome.out
    run("verify")

    assert "Restored 1 damaged file" in run("ingest", apart).out
    assert run("verify", "--full").status == 0


@pytest.mark.parametrize("after_gc", [False, True])
def test_every_object_is_watched_by_verify_and_healed_by_its_source(shared, apart, store, after_gc):
    ids = ingest(shared, context={"site": "lab", "outcome": "success"}).added
    if after_gc:  # Healed objects then get new names.
        litter(apart, store)
        collect_garbage(grace=timedelta(0))
    before, objects = contents(), [path for area in ("raw", "episodes", "tables") for path in files_in(store / area)]

    for path in objects:
        flip_a_byte(path)
        [damage] = verify_store(full=True).damage
        assert store / damage.place == path
        assert damage.episodes == sorted(ids) or damage.place.startswith("tables/")
        ingest(shared)
        assert not verify_store(full=True).damage

    assert len(objects) > 10 and contents() == before
    assert load_episode(0).manifest.context == load_episode(0, at=1).manifest.context == {"site": "lab"}


def test_rescan_heals_corruption_that_verify_has_not_seen(ids, apart, store):
    flip_a_byte(store / video_of(0))

    assert ingest(apart, rescan=True).healed_files == 1
    assert not verify_store(full=True).damage


def test_the_files_that_a_purge_made_are_healed_too(shared, store):
    ingest(shared)
    purge_episodes("test", episodes=[0])
    (store / video_of(2)).unlink()
    assert verify_store().damage

    ingest(shared)

    assert not verify_store(full=True).damage and len(files_in(store, "*.mp4")) == 3


def test_damaged_labels_are_served_and_repaired_from_their_spare_copy(ids, store, run):
    add_labels([Label("1", {"outcome": "success"})])
    key = next(Store.open().snapshot().entries(2)).tables["annotations"].object
    flip_a_byte(store / key)

    assert read_labels() == [Label(ids[1], {"outcome": "success"})]
    assert verify_store().affected == [ids[1]]
    assert run("verify", "--repair").status == 0 and not verify_store().damage

    for path in (key, copy_key(key)):
        flip_a_byte(store / path)
    assert "so is its spare copy" in run("verify").out and "missing or corrupt" in run("ls").err


@pytest.mark.parametrize("harm", HARMS)
def test_a_broken_log_is_reported_and_never_written_over(ids, store, run, harm):
    for score in range(2):
        add_labels([Label("0", {"score": score})])
    HARMS[harm](store / log.entry_key(2))
    before = digests(store)

    assert [damage["place"] for damage in run("verify", "--json").json["damage"]] == [log.entry_key(2)]
    assert run("label", "add", "score=5", "-e", "0").status == run("gc", "--grace", "0").status == 2
    assert digests(store) == before


def test_gc_has_a_dry_run_and_a_grace_period(ids, shared, store, run):
    left = litter(shared, store)
    before = digests(store)

    assert run("gc", "--json").json["objects"] == []
    assert run("gc", "--grace", "0", "--dry-run", "--json").json["bytes"] == sum(p.stat().st_size for p in left)
    assert digests(store) == before

    for path in files_in(store):
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    run("gc")

    assert {store / path for path in before} - set(files_in(store)) == left
    assert not verify_store(full=True).damage


def test_gc_keeps_what_only_past_commits_cite(ids, store, monkeypatch):
    for outcome in ("success", "failure"):
        add_labels([Label("0", {"outcome": outcome})])
    use_reader(monkeypatch, doubled_state)
    rebuild_episodes()
    before = digests(store)

    assert collect_garbage(grace=timedelta(0)).objects == []
    assert digests(store) == before


def test_gc_leaves_files_that_are_not_its_own(ids, store):
    (store / "raw" / "notes.txt").write_text("mine", "utf-8")

    collect_garbage(grace=timedelta(0))

    assert (store / "raw" / "notes.txt").exists()
