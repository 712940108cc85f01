"""The user's record of which stores link to which folders."""

import shutil

import pytest

import regrasp
from regrasp.files.links import linked_folders, stores_that_reviewed
from regrasp.model.progress import no_progress
from regrasp.review.opening import open_for_review
from regrasp.workflows.ask import list_episodes
from regrasp.workflows.ingest import ingest


def test_a_review_is_remembered_for_as_long_as_its_store_exists(apart, shared, store, tmp_path):
    (tmp_path / "alias").symlink_to(apart)
    ingest(shared, link=True)
    open_for_review(str(apart), None, check=False, workers=1, progress=no_progress)

    assert stores_that_reviewed(str(apart)) == stores_that_reviewed(str(tmp_path / "alias")) == [str(store)]
    assert stores_that_reviewed(str(shared)) == []
    shutil.rmtree(store)
    assert stores_that_reviewed(str(apart)) == []
    ingest(shared)
    assert stores_that_reviewed(str(apart)) == []


@pytest.mark.parametrize("fate", ["moved", "deleted"])
def test_a_copy_is_refused_once_the_store_with_its_review_is_gone(fate, apart, store, tmp_path):
    def written(name, **options):
        result = regrasp.convert(apart, tmp_path / name, to="lerobot-v3", keep="pass", workers=1, **options)
        return [episode.source_index for episode in result.written], result.notes

    opened = open_for_review(str(apart), None, check=False, workers=1, progress=no_progress)
    regrasp.add_labels([regrasp.Label(opened.ingested.added[0], {"verdict": "reject"})])
    reviewed, notes = written("before")
    assert 0 not in reviewed and str(store) in notes[0]
    moved = shutil.move(store, tmp_path / "elsewhere")

    with pytest.raises(regrasp.RegraspError, match="If it has moved, name it with --store"):
        written("lost")
    if fate == "moved":
        assert written("named", store=moved)[0] == written("remembered")[0] == reviewed
    else:
        open_for_review(str(apart), str(tmp_path / "new"), check=False, workers=1, progress=no_progress)
        assert written("afresh")[0] == [0, *reviewed]


def test_the_usual_store_protects_its_links_before_it_is_in_the_record(apart, shared, run, tmp_path, monkeypatch):
    run("convert", apart, tmp_path / "copy", "--to", "lerobot-v3", "--workers", 1)
    ingest(tmp_path / "copy", link=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))

    assert "links to the files" in run("convert", shared, tmp_path / "copy", "--to", "mcap", "--overwrite").err


def test_so_does_another_store_beside_the_destination(apart, shared, run, tmp_path, monkeypatch):
    run("convert", apart, copy := tmp_path / "team/copy", "--to", "lerobot-v3", "--workers", 1)
    ingest(copy, link=True, store=tmp_path / "team/other")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))

    assert "links to the files" in run("convert", shared, copy, "--to", "mcap", "--overwrite").err


def test_the_record_follows_the_links_and_a_store_that_has_moved(apart, shared, store, tmp_path):
    (many := tmp_path / "many").mkdir()
    apart, shared = apart.rename(many / "apart"), shared.rename(many / "shared")

    ingest(many, link=True)
    assert dict(linked_folders())[str(store)] == [str(apart), str(shared)]
    ingest(apart)
    assert dict(linked_folders())[str(store)] == [str(shared)]
    list_episodes(store=store.rename(tmp_path / "moved"))
    assert dict(linked_folders())[str(tmp_path / "moved")] == [str(shared)]
