"""The user's record of which stores link to which folders."""

import shutil

import pytest

import regrasp
from regrasp.catalog.reviewing_stores import reviewing_stores
from regrasp.files.links import linked_folders
from regrasp.model.progress import no_progress
from regrasp.review.opening import open_for_review
from regrasp.workflows.ask import list_episodes
from regrasp.workflows.ingest import ingest


def test_a_review_is_remembered_for_as_long_as_its_store_exists(apart, shared, store, tmp_path):
    (tmp_path / "alias").symlink_to(apart)
    ingest(shared, link=True)
    open_for_review(str(apart), None, check=False, workers=1, progress=no_progress)

    assert reviewing_stores(str(apart)) == reviewing_stores(str(tmp_path / "alias")) == [str(store)]
    assert reviewing_stores(str(shared)) == []
    shutil.rmtree(store)
    assert reviewing_stores(str(apart)) == []
    ingest(shared)
    assert reviewing_stores(str(apart)) == []


@pytest.fixture
def written(apart, store, tmp_path):
    """Converts `apart`, whose episode 0 a person has rejected, and gives the numbers of the episodes in the copy."""
    opened = open_for_review(str(apart), None, check=False, workers=1, progress=no_progress)
    regrasp.add_labels([regrasp.Label(opened.ingested.added[0], {"verdict": "reject"})])

    def convert(**options):
        options |= {"to": "lerobot-v3", "keep": "pass", "overwrite": True, "workers": 1}
        return [episode.source_index for episode in regrasp.convert(apart, tmp_path / "copy", **options).written]

    return convert


@pytest.mark.parametrize("since", ["nothing", "ingested again", "another store there", "labelled"])
def test_a_copy_is_refused_until_the_store_with_its_review_is_named(
    since, written, apart, shared, store, run, tmp_path
):
    reviewed = written()
    (far := tmp_path / "far/away").mkdir(parents=True)
    moved = shutil.move(store, far)
    if since == "labelled":
        assert "name it with --store" in run("label", "add", apart, "-e", 1, "outcome=success").err
    elif since != "nothing":
        ingest(apart if since == "ingested again" else shared, link=True)

    with pytest.raises(regrasp.RegraspError, match="If it has moved, name it with --store"):
        written()
    assert written(store=moved) == written() == reviewed
    assert 0 not in reviewed


def test_a_new_review_takes_the_place_of_a_deleted_one_and_says_so(written, apart, store):
    reviewed = written()
    shutil.rmtree(store)

    assert open_for_review(str(apart), None, check=False, workers=1, progress=no_progress).lost == [str(store)]
    assert written() == [0, *reviewed]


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
