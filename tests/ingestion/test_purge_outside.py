"""What a purge does about the data that Regrasp itself has left outside the store."""

import shutil

import numpy as np
import pytest
from support import snapshot

import regrasp
from regrasp.files.scratch import ScratchFolder
from regrasp.ingestion.purge_outside import keep_recordings_for
from regrasp.workflows.purge import purge_episodes


def convert_until(stage, source, destination, then=None, **options):
    def progress(name, done, _):
        if (name, done) == (stage, 3):
            if then:
                then()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        regrasp.convert(source, destination, to="lerobot-v3", workers=1, progress=progress, **options)


def record(folder, count):
    """One file for each attempt, as the LeRobot plug-in writes them."""
    for seed in range(count):
        with regrasp.Recorder(folder, task="Wave", sim_fps=10) as recorder:
            recorder.start()
            for state in np.random.default_rng(seed).normal(size=(20, 2)):
                recorder.step(state, {"state": state})
            recorder.end("success")
        yield recorder.files[0]


@pytest.mark.parametrize("is_from_store", [True, False])
def test_an_interrupted_copy_goes_if_it_has_the_episode(apart, shared, store, tmp_path, run, is_from_store):
    if is_from_store:
        regrasp.ingest(apart)
    convert_until("Writing", store if is_from_store else apart, tmp_path / "out/with")
    convert_until("Writing", shared, tmp_path / "out/without")
    regrasp.ingest(apart)
    [work], [other] = tmp_path.glob("out/.with.*"), tmp_path.glob("out/.without.*")

    assert run("purge", "-e", 1, "--reason", "test", "--dry-run", "--json").json["leftovers"] == [str(work)]
    assert work.exists()
    done = run("purge", "-e", 1, "--reason", "test", "--yes")

    assert done.status == 0 and work.name in "".join(done.out.split())
    assert list((tmp_path / "out").iterdir()) == [other]


def test_the_staged_folder_of_a_killed_copy_goes(ids, store, tmp_path, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        convert_until("Verifying", store, tmp_path / "out/copy")
    assert list(tmp_path.glob("out/.copy.partial-*/new/videos/**/*.mp4"))

    purge_episodes("test", episodes=[1])

    assert not snapshot(tmp_path / "out")


def test_a_copy_that_is_being_written_is_named_and_left(ids, store, tmp_path, run):
    purges = []

    def purge():
        purges.append(run("purge", "-e", 1, "--reason", "test", "--yes", "--json"))

    convert_until("Writing", store, tmp_path / "copy", purge)

    [work] = tmp_path.glob(".copy.packed-*")
    assert purges[0].status == 1 and str(work) in purges[0].json["not_removed"]


def test_the_scratch_of_a_killed_job_goes_and_that_of_a_running_one_stays(ids, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    running = ScratchFolder("loader")
    killed = shutil.copytree(running.path, tmp_path / "regrasp-spool-killed")

    purge_episodes("test", episodes=[1])

    assert running.path.exists() and not killed.exists()


def test_a_recording_goes_from_the_folder_that_is_kept_for_the_store(store, tmp_path):
    keep_recordings_for(str(store), tmp_path / "recordings")
    first, second = record(tmp_path / "recordings", 2)
    ids = regrasp.ingest(tmp_path / "recordings").added

    result = purge_episodes("test", episodes=[ids[0]])

    assert (result.leftovers, result.originals) == ([str(first)], [])
    assert not first.exists() and regrasp.ingest(second).known == [ids[1]]


@pytest.mark.parametrize("why", ["the user's folder", "another store's", "linked elsewhere", "replaced"])
def test_any_other_recording_is_a_source_and_is_only_named(store, tmp_path, run, why):
    folder = tmp_path / "recordings"
    if why != "the user's folder":
        keep_recordings_for(str(tmp_path / "other" if why == "another store's" else store), folder)
    first, _ = record(folder, 2)
    keep_recordings_for(str(store), folder)
    regrasp.ingest(folder)
    if why == "linked elsewhere":
        regrasp.ingest(folder, store=tmp_path / "other", link=True)
    if why == "replaced":
        first.write_bytes(b"something else")

    result = run("purge", "-e", 0, "--reason", "test", "--yes", "--json").json

    assert (result["leftovers"], result["originals"]) == ([], [str(first)]) and first.exists()
