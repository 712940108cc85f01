"""The user's record of which stores link to which folders."""

from regrasp.files.links import linked_folders
from regrasp.workflows.ask import list_episodes
from regrasp.workflows.ingest import ingest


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
