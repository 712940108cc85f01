"""Every way out has the same guards: `convert` of a folder or a store, `export`, and `load_dataset`."""

import shlex
import warnings
from dataclasses import replace

import numpy as np
import pytest
from support import all_rows, column, edit_info, episode_rows, read_json

import regrasp
from regrasp import RegraspError
from regrasp.sim.arm_dataset import FRONT, STATE, record, write_dataset
from regrasp.workflows.purge import purge_episodes

V3 = {"to": "lerobot-v3", "workers": 1}
REJECTED, TRIMMED, FAILED, PLAY, HELD_OUT = 1, 2, 3, 4, (6, 7)
TO_IMITATE = (0, TRIMMED, 5, 8, 9)


@pytest.fixture(scope="module")
def recordings():
    return [record(seed, cameras=()) for seed in range(10)]


@pytest.fixture
def folder(recordings, tmp_path):
    return write_dataset(tmp_path / "recordings", recordings)


@pytest.fixture
def reviewed(folder, run, tmp_path):
    """The folder, linked into the usual store, with one of each thing that people say of episodes."""
    regrasp.ingest(folder, link=True, workers=1)
    regrasp.check(workers=1)
    for arguments in (
        ("verdict=pass", "--where", "true"),
        ("verdict=reject", "-e", REJECTED),
        ("trim=true", "--span", "1:2", "-e", TRIMMED),
        ("outcome=failure", "-e", FAILED),
        ("regime=play", "-e", PLAY),
    ):
        assert run("label", "add", *arguments).status == 0
    rows = "".join(f"{n},{'test' if n in HELD_OUT else 'train'}\n" for n in range(10))
    (tmp_path / "parts.csv").write_text("episode,part\n" + rows)
    assert run("split", "import", "main", tmp_path / "parts.csv").status == 0
    return folder


def states_to_imitate(recordings):
    return np.concatenate(
        [recordings[n].signals[STATE][20:40] if n == TRIMMED else recordings[n].signals[STATE] for n in TO_IMITATE]
    )


def written_states(folder):
    return column(all_rows(folder), STATE).astype(np.float32)


def loaded_states(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        frames = regrasp.load_dataset(*arguments, **options, workers=1)
    return np.stack([frames[row][STATE].numpy() for row in range(len(frames))])


def trained_on(command):
    """The episodes of the copy that a printed command names, or `None` for all."""
    listed = [word for word in shlex.split(command) if word.startswith("--dataset.episodes=")]
    return [int(number) for number in listed[0].partition("=")[2].strip("[]").split(",")] if listed else None


def test_every_way_out_gives_the_rows_that_the_review_left(reviewed, recordings, store, tmp_path):
    regrasp.check(workers=1)
    regrasp.create_release("v1", workers=1)
    regrasp.convert(reviewed, tmp_path / "of_folder", keep="pass", **V3)
    regrasp.convert(store, tmp_path / "of_store", keep="pass", **V3)
    regrasp.export("v1", tmp_path / "export", **V3)
    for to in ("lerobot-v2.1", "mcap"):
        regrasp.export("v1", tmp_path / to, to=to, part="train", workers=1)
    regrasp.convert(tmp_path / "mcap", tmp_path / "of_mcap", **V3)
    copies = ("of_folder", "of_store", "export/train", "lerobot-v2.1", "of_mcap")

    found = {
        **{name: written_states(tmp_path / name) for name in copies},
        "loaded folder": loaded_states(reviewed),
        "loaded store": loaded_states(store),
        "loaded release": loaded_states(release="v1"),
    }

    for name, states in found.items():
        np.testing.assert_array_equal(states, states_to_imitate(recordings), err_msg=name)


def test_a_copy_to_imitate_says_what_it_left_out(reviewed, tmp_path):
    copy = regrasp.convert(reviewed, tmp_path / "copy", keep="pass", **V3)

    causes = {left.source_index: left.cause for left in copy.left_out}
    assert causes == {REJECTED: "reject", FAILED: "failure", PLAY: "play", 6: "held_out", 7: "held_out"}
    assert trained_on(copy.train_command) is None


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"purpose": "rl"}, [0, 2, 3, 5, 8, 9]),
        ({"part": "test"}, [6, 7]),
        ({"split": "none"}, [0, 2, 5, 6, 7, 8, 9]),
        ({"include": REJECTED}, [0, 1, 2, 5, 8, 9]),
    ],
)
def test_the_user_can_say_otherwise(reviewed, tmp_path, options, expected):
    copy = regrasp.convert(reviewed, tmp_path / "copy", keep="pass", **options, **V3)

    assert [written.source_index for written in copy.written] == expected


@pytest.mark.parametrize("source", ["recordings", "store"])
def test_a_plain_copy_keeps_every_row_with_its_labels_and_parts(reviewed, recordings, tmp_path, monkeypatch, source):
    copy = regrasp.convert(tmp_path / source, tmp_path / "copy", **V3)

    order = [written.source_index for written in copy.written]
    assert order == [0, 1, 2, 3, 4, 5, 8, 9, 6, 7]
    assert [written.frames for written in copy.written] == [len(recordings[n].times_s) for n in order]
    assert read_json(tmp_path / "copy/meta/info.json")["splits"] == {"train": "0:8", "test": "8:10"}
    listed = episode_rows(tmp_path / "copy")
    assert (listed[FAILED]["outcome"], listed[PLAY]["regime"]) == ("failure", "play")
    assert copy.train_command is None and "trimmed" in copy.notes[-1]

    monkeypatch.setenv("REGRASP_STORE", str(tmp_path / "another"))
    np.testing.assert_array_equal(loaded_states(tmp_path / "copy"), states_to_imitate(recordings))
    regrasp.ingest(tmp_path / "copy", workers=1)
    np.testing.assert_array_equal(loaded_states(tmp_path / "another"), states_to_imitate(recordings))


def test_a_plain_copys_command_and_statistics_skip_what_must_not_be_trained_on(reviewed, recordings, tmp_path):
    copy = regrasp.convert(reviewed, tmp_path / "copy", drop=TRIMMED, **V3)

    order = [written.source_index for written in copy.written]
    assert [order[number] for number in trained_on(copy.train_command)] == [0, 5, 8, 9]
    counted = np.concatenate([recordings[n].signals[STATE] for n in (0, FAILED, PLAY, 5, 8, 9)])
    stats = read_json(tmp_path / "copy/meta/stats.json")[STATE]
    assert stats["count"] == [len(counted)]
    np.testing.assert_allclose(stats["mean"], counted.mean(axis=0), rtol=1e-4)


def test_a_sources_own_test_part_stays_held_out(folder, recordings, tmp_path):
    edit_info(folder, splits={"train": "0:8", "test": "8:10"})

    plain = regrasp.convert(folder, tmp_path / "plain", **V3)
    regrasp.convert(folder, tmp_path / "mcap", to="mcap", workers=1)

    assert trained_on(plain.train_command) == list(range(8))
    expected = np.concatenate([recording.signals[STATE] for recording in recordings[8:]])
    for source in (folder, tmp_path / "plain", tmp_path / "mcap"):
        np.testing.assert_array_equal(loaded_states(source, part="test"), expected)
        assert len(loaded_states(source)) == sum(len(recording.times_s) for recording in recordings[:8])


def test_a_review_follows_its_episodes_when_the_folder_is_moved_and_renumbered(reviewed, recordings, tmp_path):
    moved = write_dataset(
        tmp_path / "moved", [recordings[5], recordings[REJECTED], recordings[0]][::-1], version="v2.1"
    )

    copy = regrasp.convert(moved, tmp_path / "copy", keep="pass", **V3)

    assert [(left.source_index, left.cause) for left in copy.left_out] == [(1, "reject")]


def test_a_review_counts_whichever_store_it_was_made_in(folder, tmp_path, run):
    from regrasp.model.progress import no_progress
    from regrasp.review.opening import open_for_review

    elsewhere = open_for_review(str(folder), str(tmp_path / "elsewhere"), check=False, workers=1, progress=no_progress)
    run("label", "add", "verdict=reject", "-e", 0, "--store", elsewhere.location)
    run("label", "add", "task=Corrected", "verdict=pass", "-e", 1, "--store", elsewhere.location)

    copy = regrasp.convert(folder, tmp_path / "copy", keep="pass", **V3)

    assert copy.written[0].source_index == 1
    assert episode_rows(tmp_path / "copy")[0]["tasks"] == ["Corrected"]


def test_a_folder_is_gated_with_the_limits_of_its_store(folder, store, tmp_path):
    regrasp.ingest(folder, link=True, workers=1)
    regrasp.check(limits=regrasp.Limits(min_duration_s=100), workers=1)

    assert regrasp.check(folder, video=False, workers=1).limits.min_duration_s == 100
    for source in (folder, store):
        with pytest.raises(RegraspError, match="no episode is left"):
            regrasp.convert(source, tmp_path / "copy", keep="pass", **V3)


def test_failures_that_a_folder_states_are_not_imitated_but_reach_rl(recordings, tmp_path):
    def attempt(recording, succeeds):
        last = np.arange(len(recording.times_s)) == len(recording.times_s) - 1
        return replace(
            recording,
            signals={**recording.signals, "next.reward": (last * succeeds).astype(np.float32), "next.done": last},
        )

    folder = write_dataset(tmp_path / "attempts", [attempt(recordings[n], n != 1) for n in range(3)])

    plain = regrasp.convert(folder, tmp_path / "plain", **V3)
    kept = regrasp.convert(folder, tmp_path / "kept", keep="pass,review", **V3)
    with pytest.warns(UserWarning, match="known failure"):
        frames = regrasp.load_dataset(folder, workers=1)

    assert trained_on(plain.train_command) == [written.source_index for written in kept.written] == [0, 2]
    assert frames.num_episodes == 2
    assert len(frames.transitions()) == sum(len(recording.times_s) for recording in recordings[:3])


def test_an_expired_licence_stops_every_way_out(folder, store, tmp_path, run):
    regrasp.ingest(folder, link=True, license="LicenseRef-x", workers=1)
    run("label", "add", "verdict=pass", "--where", "true")
    regrasp.create_release("v1", workers=1)
    run("license", "define", "LicenseRef-x", "--expires", "2020-01-01")

    for way in (
        lambda: regrasp.convert(store, tmp_path / "out", **V3),
        lambda: regrasp.convert(folder, tmp_path / "out", **V3),
        lambda: regrasp.export("v1", tmp_path / "out", **V3),
        lambda: loaded_states(store),
        lambda: loaded_states(release="v1"),
    ):
        with pytest.raises(RegraspError, match="expired on 2020-01-01"):
            way()
    assert not (tmp_path / "out").exists()


def test_a_release_stops_at_a_later_rejection_unless_it_is_reproduced_on_purpose(reviewed, tmp_path, run):
    regrasp.create_release("v1", workers=1)
    regrasp.export("v1", tmp_path / "before", **V3)
    run("label", "add", "verdict=reject", "-e", 0)

    for way in (lambda: regrasp.export("v1", tmp_path / "after", **V3), lambda: loaded_states(release="v1")):
        with pytest.raises(RegraspError, match=r"release create.*--waive-review REASON"):
            way()
    again = run("export", "v1", tmp_path / "after", "--to", "lerobot-v3", "--waive-review", "an audit", "--json").json

    for name in ("train/meta/stats.json", "train/data/chunk-000/file-000.parquet"):
        assert (tmp_path / "after" / name).read_bytes() == (tmp_path / "before" / name).read_bytes()
    assert trained_on(again["train_command"]) == [1, 2, 3, 4]
    assert "an audit" in run("log").out


def test_a_release_stops_at_a_licence_that_was_corrected_since(folder, tmp_path, run):
    regrasp.ingest(folder, license="MIT", workers=1)
    regrasp.create_release("v1", use="commercial", waive_review="a test", workers=1)
    run("label", "add", "license=CC-BY-NC-4.0", "-e", 3)

    with pytest.raises(RegraspError, match=r"non-commercial \(1 episode"):
        regrasp.export("v1", tmp_path / "out", **V3)


def test_a_later_verdict_of_the_gate_is_only_reported(folder, tmp_path):
    regrasp.ingest(folder, workers=1)
    release = regrasp.create_release("v1", waive_review="a test", workers=1)
    regrasp.check(limits=regrasp.Limits(min_duration_s=100), workers=1)

    done = regrasp.export("v1", tmp_path / "out", **V3)

    assert done.parts["train"]["episodes"] == release.parts["train"]
    assert any("a later verdict has flagged" in note for note in done.notes)


def test_an_export_for_rl_keeps_failures_but_prints_no_command_that_imitates_them(reviewed, tmp_path):
    regrasp.create_release("v1", purpose="rl", workers=1)

    done = regrasp.export("v1", tmp_path / "out", part="train", **V3)

    outcomes = [row.get("outcome") for row in episode_rows(tmp_path / "out")]
    assert outcomes.count("failure") == 1
    assert trained_on(done.train_command) == [n for n, outcome in enumerate(outcomes) if outcome != "failure"]


def test_no_command_imitates_frames_of_weight_zero(reviewed, tmp_path, run):
    assert run("label", "add", "takeover_reason=stalled", "--span", "2:3", "-e", 0).status == 0
    regrasp.create_release("v1", frame_weights="default", workers=1)

    as_column = regrasp.export("v1", tmp_path / "column", **V3)
    as_cuts = regrasp.export("v1", tmp_path / "cuts", weights_as="cuts", **V3)

    assert as_column.train_command is None and "--weights-as cuts" in as_column.notes[-1]
    assert as_cuts.train_command


def test_a_short_video_is_guarded_in_a_release_too(short, tmp_path, run):
    cut = replace(short[0], cameras={FRONT: short[0].cameras[FRONT][:10]})
    regrasp.ingest(write_dataset(tmp_path / "cut", [cut, short[1]], version="v2.1"), workers=1)
    run("label", "add", "verdict=pass", "--where", "true")
    regrasp.create_release("v1", workers=1)

    for way in (lambda: regrasp.export("v1", tmp_path / "out", **V3), lambda: loaded_states(release="v1")):
        with pytest.raises(RegraspError, match="video covers only 10 of its 32 rows"):
            way()


def test_by_default_the_lead_up_to_a_takeover_is_cut_out(reviewed, recordings, tmp_path, run):
    assert run("label", "add", "takeover_reason=stalled", "--span", "3:3.5", "-e", 0).status == 0
    regrasp.create_release("v1", where="source_index = 0", split="none", workers=1)

    done = regrasp.export("v1", tmp_path / "out", **V3)

    expected = np.delete(recordings[0].signals[STATE], slice(20, 60), axis=0)
    np.testing.assert_array_equal(written_states(tmp_path / "out"), expected)
    np.testing.assert_array_equal(loaded_states(release="v1"), expected)
    assert done.train_command


def test_a_copys_labels_count_beside_a_store_that_has_its_episodes_without_them(
    reviewed, recordings, tmp_path, monkeypatch
):
    regrasp.convert(reviewed, tmp_path / "copy", **V3)
    monkeypatch.setenv("REGRASP_STORE", str(other := tmp_path / "other"))
    regrasp.ingest(reviewed, workers=1)

    np.testing.assert_array_equal(loaded_states(tmp_path / "copy"), states_to_imitate(recordings))
    regrasp.ingest(tmp_path / "copy", workers=1)
    np.testing.assert_array_equal(loaded_states(other), states_to_imitate(recordings))


def test_a_folders_copy_of_a_test_episode_is_not_trained_on(recordings, tmp_path):
    clip = replace(
        recordings[3],
        times_s=recordings[3].times_s[:60],
        signals={name: values[10:70] for name, values in recordings[3].signals.items()},
    )
    folder = write_dataset(tmp_path / "leaky", [recordings[0], clip, recordings[2], recordings[3]])
    edit_info(folder, splits={"train": "0:3", "test": "3:4"})

    copy = regrasp.convert(folder, tmp_path / "copy", **V3)

    assert [copy.written[number].source_index for number in trained_on(copy.train_command)] == [0, 2]


def test_a_folders_copy_has_its_stores_licence_and_credit_and_lacks_what_was_purged(folder, tmp_path):
    regrasp.ingest(folder, link=True, license="CC-BY-NC-4.0", context={"attribution": "Acme Lab"}, workers=1)
    purge_episodes("consent", episodes=[3])

    copy = regrasp.convert(folder, tmp_path / "copy", include="0-3", **V3)

    card = (tmp_path / "copy/README.md").read_text("utf-8")
    assert 'license: "cc-by-nc-4.0"' in card and "Acme Lab" in card
    assert [(left.source_index, left.cause) for left in copy.left_out] == [(3, "purged")]


def test_a_card_names_no_host_that_an_episode_in_a_store_names(recordings, store, tmp_path):
    folder = write_dataset(tmp_path / "named", recordings[:2], version="v2.1")
    listing = folder / "meta/episodes.jsonl"
    listing.write_text(listing.read_text().replace('"length"', '"hostname": "labbox7", "length"'))
    (folder / "README.md").write_text("Run on labbox7.")
    regrasp.ingest(folder, workers=1)

    regrasp.convert(store, tmp_path / "copy", **V3)

    card = (tmp_path / "copy/README.md").read_text("utf-8")
    assert "Run on" in card and "labbox7" not in card


def test_a_release_from_before_a_split_says_so_and_its_command_skips_the_test_part(folder, tmp_path, run):
    regrasp.ingest(folder, workers=1)
    regrasp.create_release("v1", where="source_index < 3", waive_review="a test", workers=1)
    (tmp_path / "parts.csv").write_text("episode,part\n0,train\n1,test\n2,train\n")
    run("split", "import", "main", tmp_path / "parts.csv")
    run("label", "add", "trim=true", "--span", "1:2", "-e", 0)

    done = regrasp.export("v1", tmp_path / "out", **V3)

    assert trained_on(done.train_command) == [0, 2]
    assert sum("keeps for testing" in note or "lacks the trim" in note for note in done.notes) == 2
