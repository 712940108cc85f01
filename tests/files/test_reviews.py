"""What people decided about a folder holds wherever it is copied from, and whatever has happened to it since."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import regrasp
from regrasp.catalog.reviewing_stores import reviewing_stores
from regrasp.model.progress import no_progress
from regrasp.review.opening import open_for_review
from regrasp.sim import faults
from regrasp.sim.arm_dataset import FRONT, write_dataset
from regrasp.workflows.ask import list_episodes
from regrasp.workflows.ingest import ingest


def copied(tmp_path, *folders, **options):
    options = {"to": "lerobot-v3", "keep": "pass", "overwrite": True, "workers": 1} | options
    source = list(folders) if len(folders) > 1 else folders[0]
    return [episode.source_index for episode in regrasp.convert(source, tmp_path / "copy", **options).written]


@pytest.fixture
def elsewhere(monkeypatch, tmp_path):
    """Go to another working folder, with no usual store."""

    def go():
        monkeypatch.delenv("REGRASP_STORE")
        (tmp_path / "elsewhere").mkdir()
        monkeypatch.chdir(tmp_path / "elsewhere")

    return go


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

    return lambda **options: copied(tmp_path, apart, **options)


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


def test_a_store_that_was_named_and_lacks_the_review_is_not_asked_for_again(
    written, apart, shared, store, run, tmp_path
):
    shutil.rmtree(store)
    ingest(shared, store=(other := tmp_path / "other"))

    with pytest.raises(regrasp.RegraspError, match="other does not hold them either") as refusal:
        written(store=other)
    labelling = run("label", "add", apart, "-e", 1, "outcome=success", "--store", other)

    assert labelling.status == 2 and "--store" not in f"{refusal.value} {labelling.err}"


def test_a_new_review_takes_the_place_of_a_deleted_one_and_says_so(written, apart, store):
    reviewed = written()
    shutil.rmtree(store)

    assert open_for_review(str(apart), None, check=False, workers=1, progress=no_progress).lost == [str(store)]
    assert written() == [0, *reviewed]


def test_check_says_when_its_verdicts_lack_the_reviews_of_a_lost_store(written, apart, store, run):
    assert "no longer there" not in " ".join(run("check", apart).out.split())
    shutil.rmtree(store)

    assert "these verdicts are the gate's alone" in " ".join(run("check", apart).out.split())


def test_a_review_that_fails_to_start_forgets_nothing(written, apart, store):
    shutil.rmtree(store)
    with pytest.raises(regrasp.RegraspError, match="typo"):
        open_for_review(str(apart), None, check=False, workers=1, progress=no_progress, rig="typo")

    with pytest.raises(regrasp.RegraspError, match="no longer there"):
        written()


def test_a_deleted_store_in_which_nobody_decided_anything_is_not_missed(apart, store, tmp_path):
    open_for_review(str(apart), None, check=False, workers=1, progress=no_progress)
    shutil.rmtree(store)

    assert copied(tmp_path, apart) == [0, 1, 2, 3]


def test_an_older_backup_stands_in_neither_beside_the_store_nor_in_its_place(written, store, run, tmp_path, elsewhere):
    backup = shutil.copytree(store, tmp_path / "backup")
    shutil.copytree(store, tmp_path / "untouched")
    run("label", "add", "verdict=reject", "-e", 1)
    run("label", "add", "verdict=pass", "-e", 1, "--store", backup)
    elsewhere()
    assert written() == [2, 3]

    shutil.rmtree(store)
    (tmp_path / "untouched").rename(store)
    with pytest.raises(regrasp.RegraspError, match="replaced by another"):
        written()


def test_a_decision_after_linking_holds_from_another_working_folder(apart, store, run, tmp_path, elsewhere):
    ingest(apart, link=True)
    run("label", "add", "verdict=reject", "-e", 1)
    elsewhere()

    assert copied(tmp_path, apart) == [0, 2, 3]
    assert str(store) in run("label", "add", apart, "verdict=reject", "-e", 2).err
    assert [row["verdict"] for row in run("ls", apart, "--json").json][1:3] == ["reject"] * 2
    assert not (tmp_path / "elsewhere/regrasp-store").exists()
    assert str(store) in ingest(apart).hints[0]


def test_a_renamed_folder_keeps_its_review(written, apart, tmp_path, elsewhere):
    elsewhere()

    assert copied(tmp_path, apart.rename(tmp_path / "monday")) == [1, 2, 3]


def test_a_renamed_folder_misses_its_store_too(written, apart, store, tmp_path):
    shutil.rmtree(store)

    with pytest.raises(regrasp.RegraspError, match="no longer there"):
        copied(tmp_path, monday := apart.rename(tmp_path / "monday"))
    open_for_review(str(monday), None, check=False, workers=1, progress=no_progress)
    assert copied(tmp_path, monday) == [0, 1, 2, 3]


def test_an_episode_that_was_edited_in_place_keeps_its_verdict(written, apart):
    for path in apart.glob("data/*/*.parquet"):
        table = pq.read_table(path)
        actions = np.array(table["action"].to_pylist(), np.float32)
        actions[:, -1] /= 100
        column = pa.array(actions.tolist(), table["action"].type)
        pq.write_table(table.set_column(table.column_names.index("action"), "action", column), path)
    assert written(keep="pass,review") == [1, 2, 3]

    assert len(ingest(apart, link=True).superseded) == 4
    assert [row["source_index"] for row in list_episodes(where="verdict = 'reject'")] == [0]
    assert written(keep="pass,review") == [1, 2, 3]


def test_a_persons_pass_does_not_cover_video_that_was_spoilt_since(apart, short, run, tmp_path):
    run("label", "add", apart, "verdict=pass", "-e", 1)
    spoilt = write_dataset(tmp_path / "spoilt", [faults.black_out_camera(short[1], FRONT, 0, 99)], version="v2.1")
    shutil.copyfile(next(spoilt.rglob("*.mp4")), next(apart.rglob("episode_000001.mp4")))
    assert copied(tmp_path, apart) == [0, 2, 3]

    assert len(ingest(apart, link=True).superseded) == 1
    assert copied(tmp_path, apart) == [0, 2, 3]


def test_another_recording_under_the_same_number_starts_with_no_verdict(written, apart, shared, tmp_path):
    shutil.rmtree(apart)
    shutil.copytree(shared, apart)

    assert written() == [0, 1, 2, 3]


def test_a_later_copy_does_not_pass_in_place_of_a_rejected_original(apart, run, tmp_path):
    regrasp.convert(apart, tmp_path / "a_copy", to="lerobot-v3", fps=15, workers=1)
    originals, copies = ingest(apart).added, ingest(tmp_path / "a_copy").added
    run("check", "--workers", 1)

    verdicts = {row["id"]: row["verdict"] for row in list_episodes()}
    assert (verdicts[originals[0]], verdicts[copies[0]]) == ("pass", "review")


def test_a_pooled_copy_of_what_a_split_holds_out_is_not_trained_on(apart, run, tmp_path):
    regrasp.convert(apart, slow := tmp_path / "slow", to="lerobot-v3", fps=15, workers=1)
    (split := tmp_path / "split.json").write_text(json.dumps({"train": [0, 1, 2], "test": [3]}))
    run("split", "import", "main", split, apart)

    assert copied(tmp_path, slow, apart, fps=15, keep="pass,review") == [0, 1, 2] * 2


def test_a_new_episode_of_a_held_out_session_is_held_out(apart, run, tmp_path):
    listing = apart / "meta/episodes.jsonl"
    lines = listing.read_text().splitlines()
    lines = [json.dumps(json.loads(line) | {"session": "ab"[n % 2]}) + "\n" for n, line in enumerate(lines)]
    hidden = {path: path.read_bytes() for n in (2, 3) for path in apart.rglob(f"episode_00000{n}.*")}
    for path in hidden:
        path.unlink()
    listing.write_text("".join(lines[:2]))
    run("split", "create", "main", apart, "--by", "session", "--test", 0.5)
    [trained] = copied(tmp_path, apart)

    for path, content in hidden.items():
        path.write_bytes(content)
    listing.write_text("".join(lines))
    assert copied(tmp_path, apart) == [trained, trained + 2]


def test_a_reviewers_name_stays_out_of_a_folders_copy(apart, run, tmp_path):
    run("label", "add", apart, "verdict=pass", "-e", 1, "--author", "Rita Vance")
    run("label", "add", apart, "note=Rita Vance saw a slip", "-e", 1)
    copied(tmp_path, apart)

    [note] = filter(None, pq.read_table(tmp_path / "copy/meta/episodes")["note"].to_pylist())
    assert note.startswith("op-") and note.endswith(" saw a slip")
