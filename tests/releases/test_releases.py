import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from store.helpers import add_record, column, digests, doubled_state, files_holding, files_in, use_reader
from support import all_rows, episode_rows, frames_as_lerobot_finds_them, read_json
from support import column as numbers

from regrasp import Label, RegraspError, add_labels, check, create_release, export, ingest, query
from regrasp.sim.arm_dataset import ACTION, STATE, record, write_dataset


def label(episode, **values):
    add_labels([Label(str(episode), values)])


def split(ids):
    add_record("split", "main", {"train": ids[:3], "test": ids[3:]})


def with_pause(recording, at):
    frames = np.arange(len(recording.times_s))
    frames = np.insert(frames, at, np.full(80, frames[at]))
    return replace(recording.take(frames), times_s=(np.arange(len(frames)) / recording.rate_hz).astype("f4"))


@pytest.fixture
def mixed(ids, shared):
    """One failure, one of play, one rejected, one that awaits review, and four that are fit for anything."""
    ids = ids + ingest(shared).added
    for episode, values in zip(
        ids, [{"outcome": "failure"}, {"regime": "play"}, {"verdict": "reject"}, {"verdict": "review"}], strict=False
    ):
        label(episode, **values)
    return ids


@pytest.mark.parametrize(
    ("purpose", "also", "left_out"),
    [("imitation", [], {"failure": 1, "play": 1}), ("rl", [0], {"play": 1}), ("dynamics", [0, 1], {})],
)
def test_a_purpose_decides_what_is_left_out_and_the_counts_are_shown(mixed, run, purpose, also, left_out):
    made = run("release", "create", "v1", "--purpose", purpose, "--approved-by", "Kim", "--workers", 1, "--json").json

    assert made["parts"] == {"train": [mixed[n] for n in (*also, 4, 5, 6, 7)]}
    assert made["left_out"] == {"rejected": 1, "awaiting_review": 1, **left_out}
    assert (made["approved_by"], made["author"]) == ("Kim", "tester")
    assert "1  left out: awaiting review" in run("release", "show", "v1").out


def test_a_release_runs_the_missing_checks_with_the_limits_last_used(short, tmp_path):
    broken = replace(short[3], signals={**short[3].signals, STATE: short[3].signals[STATE] * np.nan})
    ids = ingest(write_dataset(tmp_path / "first", [*short[:3], broken])).added

    assert create_release("v1", workers=1).parts == {"train": ids[:3]}

    (tmp_path / "limits.toml").write_text("[completeness]\nmin_duration_s = 60")
    check(limits=tmp_path / "limits.toml", workers=1)
    with pytest.raises(RegraspError, match="no episode to train on"):
        create_release("v2", workers=1)


def test_a_waiver_keeps_what_awaits_review_and_is_logged(mixed, run):
    assert run("release", "create", "v1", "--waive-review", " ").status == 2

    release = create_release("v1", waive_review="deadline", workers=1)

    assert mixed[3] in release.parts["train"] and mixed[2] not in release.parts["train"]
    assert release.details["waivers"] == {"review": {"reason": "deadline", "episodes": 1}}
    assert "by tester (deadline)" in run("log").out


@pytest.mark.parametrize("to", ["lerobot-v3", "lerobot-v2.1"])
def test_each_part_is_a_dataset_with_the_statistics_of_the_training_part(ids, short, tmp_path, to):
    split(ids)
    create_release("v1", split="main", weights={"apart": 2}, workers=1)

    result = export("v1", tmp_path / "out", to=to, workers=1)
    export("v1", tmp_path / "alone", to=to, part="test", workers=1)

    trained = np.concatenate([one.signals[ACTION] for one in short[:3]])
    assert {part: found["episodes"] for part, found in result.parts.items()} == {"train": ids[:3], "test": ids[3:]}
    np.testing.assert_array_equal(numbers(all_rows(tmp_path / "out/test"), ACTION), short[3].signals[ACTION])
    for folder in ("out/train", "out/test", "alone"):
        stats = [read_json(tmp_path / folder / "meta/stats.json")]
        if to == "lerobot-v2.1" and folder != "out/train":
            stats.append(read_json(tmp_path / folder / "meta/episodes_stats.jsonl")["stats"])
        for found in stats:
            np.testing.assert_allclose(found[ACTION]["mean"], trained.mean(axis=0), atol=1e-6)
    assert [one["weight"] for one in read_json(tmp_path / "out/train/meta/release.json")["episodes"]] == [2, 2, 2]


def test_an_export_is_the_same_after_ingests_labels_a_rebuild_and_gc(ids, shared, tmp_path, run, monkeypatch):
    split(ids)
    label(ids[0], task="Stack it")
    create_release("v1", split="main", fps=10, workers=1)
    export("v1", tmp_path / "first", to="lerobot-v3", workers=1)

    ingest(shared)
    label(ids[0], task="Something else", license="MIT", outcome="failure")
    label(ids[1], verdict="reject")
    with monkeypatch.context() as patch:
        use_reader(patch, doubled_state)
        assert run("rebuild").status == 0
    assert run("gc", "--grace", "0").status == 0
    export("v1", tmp_path / "second", to="lerobot-v3", waive_review="to reproduce it", workers=1)

    assert not set(ids) & set(column("id"))
    assert digests(tmp_path / "first") == digests(tmp_path / "second")
    assert read_json(tmp_path / "second/train/meta/info.json")["fps"] == 10
    assert episode_rows(tmp_path / "second/train")[0]["tasks"] == ["Stack it"]


def test_features_and_conventions_are_part_of_the_recipe(ids, short, tmp_path, run):
    assert run("release", "create", "v1", "--features", "acton", "--workers", 1).status == 2
    recipe = "--features", "action,joints", "--rename", f"{STATE}=joints"
    assert run("release", "create", "v1", *recipe, "--workers", 1).status == 0

    export("v1", tmp_path / "out", to="lerobot-v3", workers=1)

    assert not list((tmp_path / "out").rglob("*.mp4"))
    np.testing.assert_array_equal(numbers(all_rows(tmp_path / "out"), "joints")[0], short[0].signals[STATE][0])


def test_an_export_as_mcap_keeps_the_licence_and_can_be_replaced(ids, tmp_path):
    label(ids[0], license="MIT")
    create_release("v1", workers=1)

    for _ in range(2):
        export("v1", tmp_path / "out", to="mcap", overwrite=True, workers=1)

    assert ingest(tmp_path / "out", store=tmp_path / "second").added == ids
    assert column("license", store=tmp_path / "second") == ["MIT", None, None, None]


def test_trims_are_frozen_in_the_release_and_cut_all_streams_on_export(short, tmp_path):
    ids = ingest(write_dataset(tmp_path / "idle", [with_pause(short[0], 0), *short[1:7]])).added

    assert ids[0] not in create_release("plain", workers=1).parts["train"]
    assert ids[0] in create_release("trimmed", trim=True, workers=1).parts["train"]
    export("trimmed", tmp_path / "out", to="lerobot-v3", workers=1)

    [first, *_] = read_json(tmp_path / "out/meta/release.json")["episodes"]
    assert first["repairs"]["start_s"] == pytest.approx(3.75, abs=0.25)
    assert 0 <= first["frames"] - len(short[0].times_s) <= 10
    assert len(frames_as_lerobot_finds_them(tmp_path / "out")) == len(all_rows(tmp_path / "out"))


def test_a_trim_cuts_the_same_frames_whatever_rate_is_given_to_a_source_without_one(short, tmp_path):
    states = np.pad(short[0].signals[STATE], [(80, 80), (0, 0)], "edge")
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        file["data/demo_0/actions"] = file["data/demo_0/obs/joint_pos"] = states
    ingest(tmp_path / "demos.hdf5")

    create_release("v1", trim=True, fps=5, waive_review="only one", workers=1)
    export("v1", tmp_path / "out", to="lerobot-v3", workers=1)

    actions = numbers(all_rows(tmp_path / "out"), ACTION)
    assert len(actions) <= len(short[0].times_s) + 10
    np.testing.assert_array_equal(actions[[0, -1]], states[[0, -1]])
    assert read_json(tmp_path / "out/meta/release.json")["hours"] * 3600 == pytest.approx(len(states) / 5)


def test_a_part_is_written_the_same_alone_as_with_the_others(ids, tmp_path):
    other = write_dataset(tmp_path / "another", [record(1, seconds=1.5, size=(48, 48), cameras=["front"])])
    add_record("release", "v1", {"train": ids[:1], "test": ingest(other).added})

    export("v1", tmp_path / "all", to="lerobot-v3", workers=1)
    export("v1", tmp_path / "alone", to="lerobot-v3", part="train", workers=1)

    assert digests(tmp_path / "alone") == digests(tmp_path / "all/train")


def test_an_episode_archived_unread_gets_into_no_release_with_repairs_and_stops_no_other_part(ids, tmp_path, run):
    label(ids[0], verdict="pass")
    run("archive", "--to", tmp_path / "cold", "-e", ids[0])
    add_record("release", "v1", {"train": ids[1:2], "test": ids[:1]})

    assert create_release("trimmed", trim=True, workers=1).details["left_out"] == {"not_checked": 1}
    assert export("v1", tmp_path / "out", to="lerobot-v3", part="train", workers=1).missing == {}


def test_a_release_keeps_its_splits_groups_apart_after_a_correction_and_warns_of_an_imported_leak(ids):
    parts = {"train": ids[:3], "test": ids[3:]}
    add_record("split", "own", parts, details={"method": "groups", "by": ["session"]})
    add_record("split", "theirs", parts, details={"method": "imported", "by": []})
    add_labels([Label(episode, {"session": name}) for episode, name in zip(ids, "abca", strict=True)])

    own, theirs = (create_release(name, split=name, workers=1) for name in ("own", "theirs"))

    assert (own.parts["train"], own.details["left_out"]) == (parts["train"][1:], {"now_leaking": 1})
    assert theirs.parts == parts and "1 of 1 test episodes share their session" in theirs.details["notes"][0]


def test_export_names_archived_episodes_and_writes_nothing_unless_told_to_go_on(ids, tmp_path, run):
    create_release("v1", workers=1)
    run("archive", "--to", tmp_path / "cold", "-e", ids[1])
    assert column("id", "storage = 'archived'") == []
    run("archive", "--to", tmp_path / "cold", "-e", ids[1], "--include-released")
    command = "export", "v1", tmp_path / "out", "--to", "lerobot-v3", "--workers", 1

    refused = run(*command)
    assert refused.status == 2 and ": 1. Bring them back" in refused.err and not (tmp_path / "out").exists()

    partial = run(*command, "--partial", "--json")
    assert partial.status == 1 and list(partial.json["missing"]) == [ids[1]]
    assert "incomplete" in (tmp_path / "out/README.md").read_text("utf-8")


def test_a_damaged_part_publishes_no_part(ids, store, tmp_path):
    split(ids)
    create_release("v1", split="main", workers=1)
    last = (tmp_path / "apart/videos/chunk-000/observation.images.front/episode_000003.mp4").read_bytes()
    next(path for path in files_in(store / "raw", "*.mp4") if path.read_bytes() == last).unlink()

    with pytest.raises(RegraspError, match=ids[3]):
        export("v1", tmp_path / "out", to="lerobot-v3", workers=1)
    assert not (tmp_path / "out").exists()


def test_a_release_in_s3_is_exported_to_s3(moto, prefix, apart, monkeypatch):
    monkeypatch.setenv("REGRASP_STORE", f"{prefix}/store")
    ids = ingest(apart).added
    split(ids)
    create_release("v1", split="main", workers=1)

    export("v1", f"{prefix}/out", to="lerobot-v3", workers=1)

    assert [episode.id for episode in check(f"{prefix}/out/test", workers=1).episodes] == ids[3:]
    with pytest.raises(RegraspError, match="already exists"):
        export("v1", f"{prefix}/out", to="lerobot-v3", workers=1)


def test_a_purged_episode_is_named_and_missing_from_later_exports(ids, tmp_path, run):
    create_release("v1", workers=1)

    assert run("purge", "-e", ids[0], "--reason", "consent", "--yes", "--json").json["releases"] == ["v1"]
    result = export("v1", tmp_path / "out", to="lerobot-v3", workers=1)

    assert (result.missing, result.parts["train"]["episodes"]) == ({ids[0]: "purged"}, ids[1:])


def test_diff_says_why_each_episode_came_or_went(ids, shared, run):
    label(ids[1], verdict="review")
    create_release("v1", workers=1)
    later = ingest(shared).added
    label(ids[0], outcome="failure")
    label(ids[1], verdict="pass")
    label(ids[2], lighting="low")
    create_release("v2", where="source_index <> 3", fps=10, workers=1)

    found = run("diff", "v1", "v2", "--json").json

    assert found["added"] == {"awaiting_review": [ids[1]], "not_ingested": later[:3]}
    assert found["removed"] == {"failure": [ids[0]], "not_selected": [ids[3]]}
    assert found["settings"] == {"where": [None, "source_index <> 3"], "fps": [None, 10]}
    assert [(c["episode"], c["after"]) for c in found["annotations"]["corrections"]["changes"]] == [(ids[2], "low")]
    assert "v2 lacks them: failures" in run("diff", "v1", "v2").out
    assert query("SELECT part FROM citations WHERE kind = 'release_left_out' AND name = 'v2'").to_pylist() == [
        {"part": "failure"}
    ]


def test_the_card_answers_a_buyer_of_play_and_names_no_person_or_path(ids, tmp_path):
    lengths = column("duration_s")
    for episode, start in zip(ids, ("10:00:00", "10:00:01"), strict=False):
        label(episode, regime="play", explorer="script | <b>", operator="Ada", started_at=f"2026-03-01T{start}")
    split(ids)
    create_release("v1", split="main", purpose="dynamics", workers=1)

    export("v1", tmp_path / "out", to="lerobot-v3", workers=1)

    play = read_json(tmp_path / "out/train/meta/release.json")["play"]
    card = (tmp_path / "out/train/README.md").read_text("utf-8")
    assert play["overlapping_hours"] * 3600 == pytest.approx(lengths[0] - 1, abs=1e-3)
    assert play["continuous_hours"] * 3600 == pytest.approx(1 + lengths[1], abs=1e-3)
    assert (play["operators"], sum(play["task_episodes_held_out"].values())) == (1, 1)
    assert "`script / <b>` (2)" in card and "must not be imitated" in card and "not legal advice" in card
    assert files_holding(tmp_path / "out", b"Ada") == files_holding(tmp_path / "out", bytes(tmp_path)) == []


BAD_REQUESTS = [
    (["release", "create", "v1"], "releases never change"),
    (["release", "create", "a/b"], "cannot be a name"),
    (["release", "create", "v2", "--purpose", "imitaton"], "Did you mean imitation?"),
    (["release", "create", "v2", "--where", "false"], "no episode matches"),
    (["release", "create", "v2", "--split", "main@2"], "no split is named"),
    (["release", "create", "v2", "--weight", "elsewhere=2"], "no selected episode is from that source"),
    (["release", "create", "v2", "--weight", "apart=nan"], "Give more than 0"),
    (["export", "v3", "out", "--to", "lerobot-v3"], "no release is named"),
    (["export", "v1", "out", "--to", "lerobot-v3", "--part", "val"], "has no part"),
    (["export", "v1", "store/out", "--to", "lerobot-v3"], "lies inside it"),
    (["export", "v1", "apart", "--to", "lerobot-v3", "--overwrite"], "leaves it alone"),
]


def test_bad_requests_are_refused_with_their_cause(ids, run, tmp_path, monkeypatch):
    split(ids)
    add_record("release", "v1", {"train": ids[:3], "test": ids[3:]})
    monkeypatch.chdir(tmp_path)
    before = digests(tmp_path)

    for arguments, cause in BAD_REQUESTS:
        outcome = run(*arguments, "--json")
        assert outcome.status == 2 and cause in json.loads(outcome.out)["error"], arguments
    assert digests(tmp_path) == before
