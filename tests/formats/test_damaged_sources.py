"""Metadata that lies, files that are broken, and paths that are no dataset."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    LFS_POINTER,
    checks,
    cut_footer,
    data_files,
    edit_info,
    edit_json,
    edit_table,
    flagged,
    number_shown,
    numbered,
    only,
    open_one,
    snapshot,
    video_files,
    with_column,
)

import regrasp
from regrasp.formats.lerobot.target import FileLimits
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, TASK, WRIST, record, write_dataset
from regrasp.video.decode import pictures

EPISODES = "meta/episodes/chunk-000/file-000.parquet"
FROM, TO = (f"videos/{FRONT}/{end}_timestamp" for end in ("from", "to"))


def check(folder):
    return regrasp.check(folder, workers=1)


def assert_frames_match_rows(dataset):
    for ref in dataset.episodes:
        episode = ref.load()
        shown = [number_shown(picture.rgb()) for picture in pictures(episode.streams[FRONT])]
        assert shown == episode.streams["shown"].values[:, 0].tolist()


@pytest.fixture
def counting(healthy, tmp_path):
    return write_dataset(tmp_path / "counting", [numbered(r, 1000 * n) for n, r in enumerate(healthy[:4])])


def changed(name, row, by):
    return lambda table: with_column(table, name, table[name].to_numpy() + by * (np.arange(len(table)) == row))


def test_one_wrong_length_is_one_finding_that_names_it(healthy, counting):
    edit_table(counting / EPISODES, changed("length", 1, 7))
    dataset, rows = open_one(counting), len(healthy[1].times_s)

    assert checks(dataset) == ["episode_length"]
    assert f"episode 1 has length {rows + 7} but {rows} rows" in dataset.findings[0].message
    assert_frames_match_rows(dataset)


def test_an_offset_that_is_off_by_whole_frames_is_reported_and_not_followed(counting):
    edit_table(counting / EPISODES, changed(FROM, 2, 3 / 20))
    dataset = open_one(counting)

    assert only(dataset, "video_offsets").evidence["episodes"] == [2]
    assert_frames_match_rows(dataset)


def test_offsets_that_drift_late_in_a_long_video_are_tolerated_and_not_exported(tmp_path):
    one = record(0, seconds=9.6, rate_hz=5, cameras=())
    folder = write_dataset(tmp_path / "long", (numbered(one, 100 * n) for n in range(50)))
    for name in (FROM, TO):
        edit_table(
            folder / EPISODES, lambda table, name=name: with_column(table, name, table[name].to_numpy() * 1.0005)
        )

    assert checks(open_one(folder)) == ["video_offsets"]
    assert_frames_match_rows(open_one(folder))
    regrasp.convert(folder, tmp_path / "copy", to="lerobot-v3", workers=1)
    starts = pq.read_table(tmp_path / "copy" / EPISODES)[FROM].to_pylist()
    assert starts == [n * len(one.times_s) / 5 for n in range(50)]
    assert starts[-1] > 450


def test_a_short_video_inside_a_shared_file_blames_only_its_own_episode(healthy, tmp_path):
    recordings = [numbered(recording, 1000 * n) for n, recording in enumerate(healthy[:3])]
    recordings[1] = replace(recordings[1], cameras={FRONT: recordings[1].cameras[FRONT][:-10]})
    folder = write_dataset(tmp_path, recordings)

    assert flagged(check(folder)) == {1: ("reject", ["video_length"])}
    assert_frames_match_rows(replace(open_one(folder), episodes=open_one(folder).episodes[2:]))


LIES = {
    "total_frames too low": (lambda f: edit_info(f, total_frames=5), "wrong_totals"),
    "total_episodes too high": (lambda f: edit_info(f, total_episodes=9), "wrong_totals"),
    "data_path": (lambda f: edit_info(f, data_path="data/{episode_index}.parquet"), "path_template"),
    "no data_path": (lambda f: edit_info(f, data_path=None), "path_template"),
    "camera shape": (
        lambda f: edit_json(f / "meta/info.json", lambda i: i["features"][FRONT].update(shape=[9, 9, 3])),
        "wrong_features",
    ),
    "undeclared column": (
        lambda f: edit_json(f / "meta/info.json", lambda i: i["features"].pop("shown")),
        "undeclared_streams",
    ),
    "undeclared camera": (
        lambda f: edit_json(f / "meta/info.json", lambda i: i["features"].pop(FRONT)),
        "undeclared_streams",
    ),
    "absent column": (
        lambda f: edit_json(f / "meta/info.json", lambda i: i["features"].update(effort={"dtype": "float32"})),
        "missing_column",
    ),
    "rows out of order": (lambda f: edit_table(f / EPISODES, lambda t: t.take([1, 0, 2, 3])), "episode_numbering"),
    "row ranges": (lambda f: edit_table(f / EPISODES, changed("dataset_from_index", 2, 5)), "row_numbering"),
    "tasks without pandas": (
        lambda f: edit_table(f / "meta/tasks.parquet", lambda t: t.replace_schema_metadata()),
        "task_table",
    ),
    "no tasks": (lambda f: (f / "meta/tasks.parquet").unlink(), "missing_metadata"),
    "empty stats": (lambda f: (f / "meta/stats.json").write_text(""), "damaged_metadata"),
    "future version": (lambda f: edit_info(f, codebase_version="v3.1"), "unknown_version"),
}


@pytest.mark.parametrize("lie", LIES)
def test_each_disagreement_is_reported_once_and_the_data_is_trusted(lie, counting):
    damage, expected = LIES[lie]
    damage(counting)
    dataset = open_one(counting)

    assert checks(dataset) == [expected]
    assert [ref.load().manifest.task for ref in dataset.episodes] == [TASK] * 4
    assert_frames_match_rows(dataset)


def test_without_the_list_of_episodes_frames_are_inferred_and_marked_so(healthy, tmp_path):
    recordings = [numbered(recording, 1000 * n) for n, recording in enumerate(healthy[:5])]
    folder = write_dataset(tmp_path, recordings, limits=FileLimits(episodes=2))
    shutil.rmtree(folder / "meta/episodes")
    dataset = open_one(folder)

    assert checks(dataset) == ["missing_metadata", "inferred_offsets"]
    assert len(dataset.episodes) == 5
    assert_frames_match_rows(dataset)


def test_undeclared_files_of_another_schema_are_one_finding_and_no_episodes(v21):
    for number in (7, 8):
        pq.write_table(
            pa.table({"episode_index": [number] * 5, "x": [1.0] * 5}),
            v21 / f"data/chunk-000/episode_00000{number}.parquet",
        )
    dataset = open_one(v21)

    assert checks(dataset) == ["stray_files"]
    assert len(dataset.findings[0].evidence["files"]) == 2
    assert len(dataset.episodes) == 4


def test_a_backup_copy_of_a_file_is_not_a_second_episode(healthy, v21):
    shutil.copy(data_files(v21)[1], v21 / "data/chunk-000/episode_000001 copy.parquet")
    dataset = open_one(v21)

    assert checks(dataset) == ["stray_files"]
    assert len(dataset.episodes[1].load().lead) == len(healthy[1].times_s)


def test_an_episode_that_the_list_lacks_is_read(v21):
    lines = (v21 / "meta/episodes.jsonl").read_text().splitlines()
    (v21 / "meta/episodes.jsonl").write_text("\n".join(lines[:3]))
    result = check(v21)

    assert checks(result) == ["unlisted_episodes"]
    assert [episode.verdict for episode in result.episodes] == ["pass"] * 4


def garble(path):
    content = bytearray(path.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 2000] = np.random.default_rng(0).bytes(2000)
    path.write_bytes(content)


def widen(table):
    return with_column(table, STATE, [[0.0] * 6] * len(table))


def make_ragged(table):
    return with_column(table, ACTION, [[0.0] * (5 - n % 2) for n in range(len(table))])


BREAKAGES = {
    "data deleted": (lambda f: data_files(f)[1].unlink(), "unreadable", "no data file holds it"),
    "data empty": (lambda f: data_files(f)[1].write_bytes(b""), "unreadable", "the file is empty"),
    "data is text": (
        lambda f: data_files(f)[1].write_text("<html>404</html>"),
        "unreadable",
        "not readable as Parquet",
    ),
    "data is a pointer": (lambda f: data_files(f)[1].write_text(LFS_POINTER), "unreadable", "git lfs pull"),
    "data has no rows": (lambda f: edit_table(data_files(f)[1], lambda t: t[:0]), "unreadable", "no rows"),
    "data cut off": (
        lambda f: (p := data_files(f)[1]).write_bytes(p.read_bytes()[:900]),
        "unreadable",
        "footer is missing",
    ),
    "column missing": (
        lambda f: edit_table(data_files(f)[1], lambda t: t.drop_columns(ACTION)),
        "missing_stream",
        ACTION,
    ),
    "column wider": (lambda f: edit_table(data_files(f)[1], widen), "wrong_shape", "shape [6]"),
    "column ragged": (lambda f: edit_table(data_files(f)[1], make_ragged), "wrong_shape", "ragged"),
    "video deleted": (lambda f: video_files(f)[1].unlink(), "missing_stream", FRONT),
    "video is a pointer": (lambda f: video_files(f)[1].write_text(LFS_POINTER), "undecodable_video", "git lfs pull"),
    "video has no index": (
        lambda f: video_files(f)[1].write_bytes(b"\0\0\0\x08free" * 9),
        "undecodable_video",
        "cut off",
    ),
    "video garbled": (lambda f: garble(video_files(f)[1]), "undecodable_video", "cannot be decoded"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_one_broken_episode_is_named_and_never_stops_the_rest(breakage, v21, tmp_path):
    damage, expected, cause = BREAKAGES[breakage]
    damage(v21)

    result = check(v21)
    converted = regrasp.convert(v21, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert [episode.verdict for episode in result.episodes] == ["pass", "reject", "pass", "pass"]
    assert cause in only(result.episodes[1], expected).message
    assert [written.source_index for written in converted.written] == [0, 2, 3]
    assert [(left.source_index, left.cause) for left in converted.left_out] == [(1, "unwritable")]
    assert not converted.is_clean


@pytest.mark.parametrize("episodes_per_file", [2, None])
def test_a_recording_that_died_before_its_footers_gives_every_complete_episode(episodes_per_file, healthy, tmp_path):
    recordings = [numbered(recording, 1000 * n) for n, recording in enumerate(healthy[:4])]
    folder = write_dataset(tmp_path / "died", recordings, limits=FileLimits(episodes=episodes_per_file))
    last = data_files(folder)[-1]
    cut_footer(last)
    last.write_bytes(last.read_bytes()[:-700])
    cut_footer(folder / EPISODES)
    before = snapshot(folder)

    result = check(folder)
    dataset = open_one(folder)

    assert "finalize()" in only(result, "missing_footer").message
    assert flagged(result) == {3: ("reject", ["unreadable"])}
    for ref, recording in zip(dataset.episodes[:3], recordings, strict=False):
        np.testing.assert_array_equal(ref.load().streams[STATE].values, recording.signals[STATE])
    assert_frames_match_rows(replace(dataset, episodes=dataset.episodes[:3]))
    assert len(regrasp.convert(folder, tmp_path / "rescued", to="lerobot-v3", workers=1).written) == 3
    assert snapshot(folder) == before


def test_recovery_never_gives_wrong_values_wherever_the_file_was_cut(tmp_path):
    recordings = [record(seed, cameras=()) for seed in range(3)]
    recordings = [replace(r, signals={**r.signals, "next.done": r.times_s == r.times_s[-1]}) for r in recordings]
    folder = write_dataset(tmp_path, recordings)
    [path] = data_files(folder)
    cut_footer(path)
    content = path.read_bytes()

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(st.integers(len(content) // 2, len(content)))
    def cut_at(length):
        path.write_bytes(content[:length])
        whole = [ref for ref in open_one(folder).episodes if ref.files()]
        assert len(whole) >= (3 if length == len(content) else 1)
        for ref in whole:
            for name, values in recordings[ref.source_index].signals.items():
                np.testing.assert_array_equal(ref.load().streams[name].values.ravel(), values.ravel())

    cut_at()


def all_pointers(folder):
    for path in data_files(folder):
        path.write_text(LFS_POINTER)


REFUSALS = {
    "lfs pointers": (all_pointers, "Git LFS pointers.*git lfs pull"),
    "only metadata": (lambda f: shutil.rmtree(f / "data"), "no Parquet files.*whole dataset"),
    "no info": (lambda f: (f / "meta/info.json").unlink(), "info.json is missing.*Restore"),
    "empty info": (lambda f: (f / "meta/info.json").write_text(""), "info.json: the file is empty"),
    "half an info": (lambda f: (f / "meta/info.json").write_text('{"fps": 3'), "not valid JSON.*line 1"),
    "info is a list": (lambda f: (f / "meta/info.json").write_text("[]"), "no JSON object"),
    "version 1": (lambda f: edit_info(f, codebase_version="v1.6"), "v1.6. Convert it"),
    "no dataset": (lambda f: (shutil.rmtree(f), f.mkdir()), "no dataset is here"),
    "no folder": (shutil.rmtree, "no such folder"),
    "a file": (lambda f: (shutil.rmtree(f), f.touch()), "is a file"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_cannot_be_read_is_refused_with_its_cause_and_a_remedy(case, v21):
    damage, message = REFUSALS[case]
    damage(v21)

    with pytest.raises(regrasp.RegraspError, match=message) as refusal:
        check(v21)
    assert str(v21) in str(refusal.value)


@pytest.mark.parametrize("prefix", ["../outside", "{outside}"])
def test_a_path_template_cannot_lead_outside_the_dataset(prefix, v21, tmp_path):
    shutil.move(v21 / "videos", tmp_path / "outside")
    template = prefix.replace("{outside}", (tmp_path / "outside").as_posix())
    edit_info(v21, video_path=template + "/chunk-000/{video_key}/episode_{episode_index:06d}.mp4")
    dataset = open_one(v21)

    assert "leads outside" in only(dataset, "path_template").message
    assert only(dataset, "missing_camera").evidence["cameras"] == [FRONT, WRIST]
    assert dataset.episodes[0].load().cameras == []


@pytest.mark.parametrize("template", ["{episode_index.__class__}", "{episode_index:0999999999d}", "{", 7])
def test_a_template_is_never_evaluated(template, v21):
    edit_info(v21, data_path=template)

    assert checks(open_one(v21)) == ["path_template"]


def test_a_playlist_named_mp4_is_not_followed(v21):
    video_files(v21)[1].write_text("ffconcat version 1.0\nfile episode_000000.mp4\n")

    assert flagged(check(v21)) == {1: ("reject", ["undecodable_video"])}


def test_any_value_anywhere_in_the_metadata_gives_a_result_or_a_clear_error(tmp_path):
    folder = write_dataset(tmp_path / "source", [record(seed, seconds=1.5, size=(32, 32)) for seed in range(2)])
    path = folder / "meta/info.json"
    original = path.read_text()
    places = [(key,) for key in json.loads(original)]
    places += [
        ("features", name, key) for name in (STATE, FRONT) for key in ("dtype", "shape", "names", "info", "limits")
    ]
    places += [("features", STATE), ("features", FRONT)]
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
    values = st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["min", "max", "video.fps", "x"]), inner)
        ),
        max_leaves=6,
    )

    @settings(max_examples=40, deadline=None, derandomize=True, database=None)
    @given(st.sampled_from(places), values)
    def with_value(place, value):
        holder = info = json.loads(original)
        for key in place[:-1]:
            holder = holder[key]
        holder[place[-1]] = value
        path.write_text(json.dumps(info))
        try:
            result = regrasp.convert(
                folder, tmp_path / "copy", to="lerobot-v3", keep="pass,review,reject", overwrite=True, workers=1
            )
        except regrasp.RegraspError as error:
            assert str(folder) in str(error)
        else:
            assert len(result.written) == 2
            json.dumps(result.check.to_json(), allow_nan=False)

    with_value()
