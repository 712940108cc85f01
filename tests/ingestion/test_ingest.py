import json
import os
import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from store.helpers import Died, Faulty, assert_same_streams, column, digests, files_holding, files_in, source_episodes
from store.reading import store_datasets

from regrasp.engine.pool import Pool
from regrasp.ingestion import passes
from regrasp.model.errors import RegraspError
from regrasp.sim.arm_dataset import FRONT, STATE, TASK, write_dataset
from regrasp.store import keeping
from regrasp.store.annotations import Label
from regrasp.store.errors import BrokenLinkError
from regrasp.video.identity import episode_id
from regrasp.workflows.ask import list_episodes, load_episode, query, show_episode
from regrasp.workflows.ingest import ingest
from regrasp.workflows.label import add_labels
from regrasp.workflows.verify import verify_store


def test_episodes_come_back_as_they_were_read_after_the_source_is_gone(anywhere, shared, tmp_path):
    originals = source_episodes(shutil.copytree(shared, tmp_path / "copy"))
    before = digests(shared)

    added = ingest(shared).added
    assert digests(shared) == before
    shutil.rmtree(shared)

    assert added == [episode_id(episode) for episode in originals]
    [dataset] = store_datasets()
    for ref, original in zip(dataset.episodes, originals, strict=True):
        assert_same_streams(pickle.loads(pickle.dumps(ref)).load(), original)


def test_images_nan_and_matrices_survive(short, tmp_path):
    pose = np.full((len(short[0].times_s), 4, 4), np.nan, np.float64)
    signals = {**short[0].signals, "observation.pose": pose, "next.done": np.arange(len(pose)) > 5}
    source = write_dataset(tmp_path / "odd", [replace(short[0], signals=signals)], as_images=True)

    ingest(source)

    assert_same_streams(load_episode(0), source_episodes(source)[0])


def test_raw_bytes_are_copied_once_under_their_hash_and_never_hard_linked(apart, store):
    ingest(apart)

    assert {path.stem for path in files_in(store / "raw")} >= {
        digest for path, digest in digests(apart).items() if path.parts[0] in ("data", "videos", "meta")
    }
    assert len(files_in(store, "*.mp4")) == 4
    assert {path.stat().st_nlink for path in files_in(store / "raw")} == {1}
    assert len(files_in(store / "episodes")) == 1


def test_ingesting_again_writes_nothing_even_if_the_files_were_touched(apart, ids, store):
    before = digests(store)
    again = ingest(apart)
    for path in files_in(apart):
        os.utime(path, (1, 1))
    touched = ingest(apart)

    assert (again.added, again.known, touched.added, touched.known) == ([], ids, [], ids)
    assert digests(store) == before


def test_the_same_episodes_in_another_format_are_a_second_arrival_and_no_second_video(short, ids, store, tmp_path):
    result = ingest(write_dataset(tmp_path / "converted", short[:4], version="v3.0"), license="CC-BY-4.0")

    assert (result.added, result.known) == ([], ids)
    assert len(files_in(store, "*.mp4")) == 4
    assert query("SELECT license FROM arrivals WHERE episode = ? ORDER BY ingested_in", ids[:1]).to_pydict() == {
        "license": [None, "CC-BY-4.0"]
    }


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_dataset_that_has_grown_adds_only_its_new_episodes(short, tmp_path, version):
    source = tmp_path / "growing"
    first = ingest(write_dataset(source, short[:2], version=version), context={"session": "monday"})
    shutil.rmtree(source)

    second = ingest(write_dataset(source, short[:3], version=version), context={"session": "tuesday"})

    assert (second.known, len(second.added)) == (first.added, 1)
    assert column("session") == ["monday", "monday", "tuesday"]
    assert second.differs == {"session": first.added}
    assert [len(dataset.episodes) for dataset in store_datasets()] == [3]


def test_many_files_are_copied_by_workers_into_the_same_store(apart, tmp_path, monkeypatch):
    ingest(apart, store=tmp_path / "few")
    monkeypatch.setattr(keeping, "_MANY_FILES", 2)
    monkeypatch.setattr(keeping, "_SHARE_FILES", 3)

    ingest(apart, store=tmp_path / "many", workers=2)

    assert digests(tmp_path / "many/raw") == digests(tmp_path / "few/raw") != {}
    assert not verify_store(store=tmp_path / "many", full=True).damage


def test_files_that_outlast_a_workers_time_are_copied_all_the_same(apart, tmp_path, monkeypatch):
    def impatient(workers):
        pool = Pool(workers)
        pool._processes._timeout_s = 0
        return pool

    ingest(apart, store=tmp_path / "few")
    monkeypatch.setattr(keeping, "_MANY_FILES", 2)
    monkeypatch.setattr(keeping, "Pool", impatient)

    assert not ingest(apart, store=tmp_path / "many", workers=2).skipped
    assert digests(tmp_path / "many/raw") == digests(tmp_path / "few/raw") != {}


def test_an_interrupted_ingest_resumes_after_its_last_commit(apart, store, monkeypatch):
    monkeypatch.setattr(passes, "BATCH_EPISODES", 2)
    backend = Faulty(store)

    def die_in_second_batch(action, key):
        if key.startswith("episodes/") and any(done.startswith("log/") for done in backend.writes):
            raise Died

    backend.before = die_in_second_batch
    with pytest.raises(Died):
        ingest(apart, store=backend)
    done = column("id")
    resumed = ingest(apart)

    assert len(done) == 2
    assert (resumed.known, column("id")) == (done, done + resumed.added)
    assert column("source_index") == [0, 1, 2, 3]
    assert not verify_store(full=True).damage


def test_one_bad_episode_is_skipped_and_named(apart, run):
    next(apart.rglob("episode_000002.parquet")).write_bytes(b"not parquet")

    outcome = run("ingest", apart)

    assert outcome.status == 1
    assert "Skipped apart:2" in outcome.out and "episode_000002.parquet" in outcome.out
    assert column("source_index") == [0, 1, 3]


def test_an_exact_duplicate_is_stored_once_and_named(short, tmp_path):
    result = ingest(write_dataset(tmp_path / "twice", [short[0], short[1], short[0]], version="v2.1"))

    assert result.duplicates == {"twice:2": result.added[0]}
    assert len(list_episodes()) == 2


def test_workers_give_the_same_store(apart, tmp_path):
    assert ingest(apart, workers=2).added == ingest(apart, store=tmp_path / "other", workers=1).added


def test_a_video_that_arrives_late_supersedes_the_episode_and_its_labels_follow(apart, tmp_path):
    video = next(apart.rglob("episode_000001.mp4"))
    video.rename(tmp_path / "late.mp4")
    first = ingest(apart, context={"site": "lab"}, license="MIT")
    add_labels([Label("1", {"outcome": "success"})])
    (tmp_path / "late.mp4").rename(video)

    second = ingest(apart)

    assert list(first.incomplete) == ["apart:1"]
    assert second.superseded == {second.added[0]: first.added[1]}
    [row] = list_episodes("source_index = 1")
    assert (row["id"], row["outcome"], row["site"], row["license"]) == (second.added[0], "success", "lab", "MIT")
    assert FRONT in load_episode(1).streams and FRONT not in load_episode(1, at=1).streams


def test_a_video_that_the_source_has_lost_does_not_replace_the_whole_episode(apart, ids):
    next(apart.rglob("episode_000001.mp4")).unlink()

    assert ingest(apart).commits == []
    assert column("id") == ids


def test_linking_leaves_the_files_in_place_and_notices_when_they_change_or_vanish(apart, store):
    ids = ingest(apart, link=True).added
    assert files_in(store, "*.mp4") == [] and column("storage") == ["linked"] * 4
    videos = files_in(apart, "*.mp4")
    os.utime(videos[0], (1, 1))
    videos[1].write_bytes(videos[1].read_bytes()[::-1])
    videos[2].unlink()

    assert episode_id(load_episode(0)) == ids[0]
    with pytest.raises(BrokenLinkError, match=r"episode_000001.mp4: this linked file has changed"):
        load_episode(1)
    with pytest.raises(BrokenLinkError, match="has vanished"):
        load_episode(2)
    assert verify_store().affected == sorted(ids[1:3])


def test_links_follow_a_source_that_moved_and_become_copies_without_the_option(apart, store, tmp_path):
    ids = ingest(apart, link=True).added
    moved = apart.rename(tmp_path / "moved")

    assert ingest(moved, link=True).healed_files == 8
    assert not verify_store(full=True).damage and files_in(store, "*.mp4") == []
    ingest(moved)
    shutil.rmtree(moved)
    assert episode_id(load_episode(ids[3])) == ids[3] and column("storage") == ["stored"] * 4


def test_context_comes_from_the_source_then_set_then_the_sheet(short, tmp_path, run):
    recordings = [replace(one, attributes={"site": "depot", "rig": "r1", "scene": "desk"}) for one in short[:2]]
    source = write_dataset(tmp_path / "described", recordings)
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("episode,scene,objects,outcome,height_m\n1,sink,mug_014; plate_002,Failure,0.75\n", "utf-8")
    given = ["rig=r2", "scene=shelf", "firmware=1.10", "regime=teleop", "simulated=yes"]

    outcome = run("ingest", source, "--sheet", sheet, "--license", "mit", *(f"--set={pair}" for pair in given))

    first, second = run("ls", "--json").json
    assert outcome.status == 0
    assert first.items() >= {"site": "depot", "rig": "r2", "scene": "shelf", "firmware": "1.10"}.items()
    assert first.items() >= {"regime": "teleop", "simulated": True, "license": "MIT", "task": TASK}.items()
    assert second.items() >= {"scene": "sink", "objects": ["mug_014", "plate_002"], "height_m": 0.75}.items()
    assert (first["outcome"], second["outcome"]) == (None, "failure")
    manifest = show_episode(1)["manifest"]
    assert (manifest["schema_version"], manifest["context"]["scene"], manifest["regime"]) == (1, "sink", "teleop")
    assert manifest["streams"][0]["name"] == STATE


def test_an_unlogged_calibration_is_reported_and_can_be_filled_in(apart, run):
    assert "No calibration is logged for 4 episodes" in run("ingest", apart).out
    assert "No calibration" not in run("ingest", apart, "--set", "calibration=2026-01").out
    assert column("calibration") == ["2026-01"] * 4


def test_the_context_schema_has_an_owner_required_keys_allowed_values_and_versions(apart, tmp_path, run, store):
    schema = tmp_path / "context.toml"
    text = 'owner = "data team"\n[keys.lighting]\nvalues = ["low", "bright"]\n[keys.rig]\nrequired = true\n'
    schema.write_text(text, "utf-8")

    refused = run("ingest", apart, "--schema", schema, "--set", "lighting=lwo")
    assert (refused.status, store.exists()) == (2, False)
    assert "data team" in refused.err and "Did you mean low?" in refused.err
    accepted = run("ingest", apart, "--schema", schema, "--set", "lighting=LOW")
    assert "rig is required (data team owns the context schema), and missing from 4 episodes" in accepted.out
    assert column("lighting") == ["low"] * 4

    schema.write_text(run("vocab", "schema").out.replace('"bright"', '"bright", "dark"'), "utf-8")
    assert run("vocab", "schema", schema, "--json").json["version"] == 2
    assert run("vocab", "schema", "--version", 1, "--json").json["keys"]["lighting"]["values"] == ["low", "bright"]


def test_operators_get_stable_pseudonyms_and_their_names_stay_out(apart, shared, store, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("episode,operator\n0,Ada Example\n1, ada  EXAMPLE\n2,Bo Sample\n", "utf-8")
    ingest(apart, sheet=sheet, pseudonymise=True)
    ingest(shared, context={"operator": "Bo Sample"})
    add_labels([Label("apart:3", {"operator": "Ada Example"})])

    ada, _, bo, *_ = operators = column("operator")

    assert operators == [ada, ada, bo, ada, bo, bo, bo, bo] and ada != bo
    assert files_holding(store, b"Example") == files_holding(store, b"Sample") == []


def test_a_pseudonym_key_from_outside_is_not_stored_and_must_stay_the_same(apart, store, tmp_path, monkeypatch):
    monkeypatch.setenv("REGRASP_PSEUDONYM_KEY", "kept-elsewhere")
    for place in (store, tmp_path / "other"):
        ingest(apart, store=place, context={"operator": "Ada"}, pseudonymise=True)
    monkeypatch.setenv("REGRASP_PSEUDONYM_KEY", "another")

    assert column("operator") == column("operator", store=tmp_path / "other")
    assert files_holding(store, b"kept-elsewhere") == []
    with pytest.raises(RegraspError, match="another one"):
        ingest(apart)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "site"], "is not KEY=VALUE"),
        (["--set", "regime=teleoperated"], "Did you mean teleop?"),
        (["--set", "duration_s=3"], "fills in itself"),
        (["--license", "free to use"], "not an SPDX expression"),
        (["--sheet", "absent.csv"], "absent.csv: No such file"),
        (["absent-source"], "no such folder"),
    ],
)
def test_bad_options_are_explained_and_create_nothing(apart, store, run, arguments, cause):
    outcome = run("ingest", apart, *arguments, "--json")

    assert (outcome.status, store.exists()) == (2, False)
    assert cause in json.loads(outcome.out)["error"]


def test_a_store_is_never_started_inside_a_source_or_among_other_files(apart, shared):
    before = digests(apart), digests(shared)
    with pytest.raises(RegraspError, match="lies inside the dataset"):
        ingest(apart, store=apart / "store")
    with pytest.raises(RegraspError, match="is not a store and is not empty"):
        ingest(apart, store=shared)

    assert (digests(apart), digests(shared)) == before


@pytest.mark.parametrize("name", ["lerobot/g1_bottle_v30", "lerobot-odd/gr00t_v20", "lerobot-odd/images_in_parquet"])
def test_real_recordings_come_back_as_they_were_read(real_data, name):
    ingest(real_data / name, link=True)

    originals = source_episodes(real_data / name)
    for original in (originals[0], originals[-1]):
        assert_same_streams(load_episode(episode_id(original)), original)


def test_a_licence_is_kept_and_files_that_are_not_kept_are_named(apart, store, run):
    (apart / "LICENSE.txt").write_text("Terms of this very dataset")
    (apart / "audio").mkdir()
    (apart / "audio/episode_000001.wav").write_bytes(b"RIFF")

    assert "1 file (apart/audio/episode_000001.wav)" in run("ingest", apart).out
    assert [path.read_text() for path in files_in(store / "raw", "*.txt")] == ["Terms of this very dataset"]


@pytest.mark.parametrize(("lost", "said"), [("*1.mp4", "with a fault: apart:1"), ("*.mp4", "no video files exist")])
def test_a_source_that_lacks_videos_is_added_and_said_to_be_damaged(apart, run, lost, said):
    for path in files_in(apart, lost):
        path.unlink()

    first = run("ingest", apart)

    assert first.status == 1 and said in first.out and len(column("id")) == 4
    assert run("ingest", apart).status == 0
