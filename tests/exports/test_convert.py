"""What convert writes, inspected without Regrasp's reader."""

import json
import math
import shutil
from dataclasses import replace

import av
import numpy as np
import pyarrow as pa
import pytest
from support import (
    all_rows,
    checks,
    column,
    data_files,
    edit_info,
    edit_json,
    edit_table,
    episode_rows,
    frames_as_lerobot_finds_them,
    number_shown,
    numbered,
    only,
    open_one,
    packets,
    read_json,
    video_files,
    with_column,
)

import regrasp
from regrasp.formats.lerobot.target import FileLimits
from regrasp.sim import faults
from regrasp.sim.arm import CHANNELS
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, record, write_dataset
from regrasp.video.decode import pictures

TARGETS = {
    "v3": {"to": "lerobot-v3"},
    "v3, a file for each": {"to": "lerobot-v3", "file_per_episode": True},
    "v2.1": {"to": "lerobot-v2.1"},
}


@pytest.fixture
def convert(tmp_path):
    def run(source, to="lerobot-v3", **options):
        return regrasp.convert(source, tmp_path / "copy", to=to, workers=1, **options), tmp_path / "copy"

    return run


def assert_paired(folder):
    shown = [number_shown(picture) for picture in frames_as_lerobot_finds_them(folder)]
    assert shown == all_rows(folder)["shown"].to_pylist()
    return shown


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("encoder", [{}, {"encoder_options": {"g": "25", "bf": "3"}}, {"codec": "av1"}], ids=str)
def test_selecting_from_a_shared_30_fps_file_takes_each_episodes_own_packets(target, encoder, convert, tmp_path):
    recordings = [numbered(record(n, seconds=1.3, rate_hz=30, cameras=()), 100 * n) for n in range(4)]
    source = write_dataset(tmp_path / "source", recordings, **encoder)

    result, copy = convert(source, drop=[0, 2], **TARGETS[target])

    assert assert_paired(copy) == [*recordings[1].signals["shown"], *recordings[3].signals["shown"]]
    np.testing.assert_array_equal(
        column(all_rows(copy), ACTION), np.vstack([recordings[n].signals[ACTION] for n in (1, 3)])
    )
    assert {p for path in video_files(copy) for p in packets(path)} <= set(packets(video_files(source)[0]))
    assert len(data_files(copy)) == len(video_files(copy)) == (1 if target == "v3" else 2)
    assert all(written.copied == (FRONT,) for written in result.written)
    assert "source_timestamp" not in all_rows(copy).schema.names


def test_a_cut_between_key_frames_is_encoded_again_and_stays_paired(convert, healthy, tmp_path):
    first, second = numbered(healthy[0], 0), numbered(healthy[1], len(healthy[0].times_s))
    source = write_dataset(tmp_path / "source", [first, second])
    both = replace(first, cameras={FRONT: np.concatenate([first.cameras[FRONT], second.cameras[FRONT]])})
    joined = write_dataset(tmp_path / "joined", [both], encoder_options={"g": "250", "bf": "3", "sc_threshold": "0"})
    shutil.copy(video_files(joined)[0], video_files(source)[0])

    result, copy = convert(source, drop=0)

    assert result.written[0].reencoded == (FRONT,)
    assert assert_paired(copy) == second.signals["shown"].tolist()


def test_pooled_datasets_whose_files_roll_over_show_the_right_frames(convert, healthy, tmp_path):
    for n, options in enumerate([{"version": "v2.1"}, {"limits": FileLimits(episodes=2)}, {"codec": "hevc"}]):
        recordings = [replace(numbered(r, 3000 * n + 500 * m), task=f"Task {n}") for m, r in enumerate(healthy[:3])]
        write_dataset(tmp_path / "tasks" / f"task{n}", recordings, **options)

    result, copy = convert(tmp_path / "tasks", max_file_mb=0.025, drop="task1:1")

    assert_paired(copy)
    assert 1 < len(data_files(copy)) < 8 and 1 < len(video_files(copy)) < 8
    assert [row["tasks"] for row in episode_rows(copy)] == [["Task 0"]] * 3 + [["Task 1"]] * 2 + [["Task 2"]] * 3
    assert all_rows(copy)["index"].to_pylist() == list(range(sum(written.frames for written in result.written)))


def test_unlike_datasets_are_not_pooled(convert, healthy, tmp_path):
    write_dataset(tmp_path / "tasks/a", healthy[:1])
    write_dataset(tmp_path / "tasks/b", [replace(healthy[1], cameras={})])

    with pytest.raises(regrasp.RegraspError, match=f"differ in {FRONT}.*--pad"):
        convert(tmp_path / "tasks")


def test_a_thousand_files_fill_a_chunk(convert, tmp_path):
    one = record(0, cameras=()).take(np.arange(2))
    _, copy = convert(write_dataset(tmp_path / "source", [one] * 1002), file_per_episode=True)

    names = [path.relative_to(copy).as_posix() for path in data_files(copy)]
    assert names[999:] == [f"data/chunk-00{c}/file-{f:03d}.parquet" for c, f in ((0, 999), (1, 0), (1, 1))]


def test_each_video_stays_under_1024_seconds(convert, tmp_path):
    one = record(0, seconds=200, rate_hz=0.25, cameras=())
    _, copy = convert(write_dataset(tmp_path / "source", [numbered(one, 100 * n) for n in range(7)], version="v2.1"))

    durations = []
    for path in video_files(copy):
        with av.open(str(path)) as container:
            durations.append(container.duration / av.time_base)
    assert len(durations) == 2 and max(durations) < 1024 < sum(durations)
    assert_paired(copy)


@pytest.mark.parametrize("target", ["v3", "v2.1"])
def test_an_uneven_clock_is_made_steady_with_everything_still_paired(target, convert, healthy, tmp_path):
    recording = numbered(healthy[0], 0)
    count = len(recording.times_s)
    times_s = 17.3 + np.cumsum(np.random.default_rng(0).choice([0.03, 0.05, 0.05, 0.05, 0.12], count))
    recording = replace(
        recording, times_s=times_s, signals={**recording.signals, "next.done": np.arange(count) == count - 1}
    )

    result, copy = convert(write_dataset(tmp_path / "source", [recording]), **TARGETS[target])

    rows, shown = all_rows(copy), assert_paired(copy)
    steady_s = np.arange(len(rows)) / 20
    np.testing.assert_array_equal(column(rows, "timestamp"), steady_s.astype(np.float32))
    np.testing.assert_array_equal(column(rows, STATE), recording.signals[STATE][shown])
    np.testing.assert_allclose(column(rows, "source_timestamp"), times_s[shown], atol=1e-8)
    assert np.abs(times_s[shown] - times_s[0] - steady_s).max() < 0.12
    assert rows["next.done"].to_pylist() == [False] * (len(rows) - 1) + [True]
    assert result.written[0].repeated_rows > 0
    assert any("Resampled 1 episode" in note for note in result.notes)


def test_a_lower_rate_takes_every_nth_row(convert, healthy, tmp_path):
    _, copy = convert(write_dataset(tmp_path / "source", [numbered(healthy[0], 0).take(np.arange(41))]), fps=5)

    assert assert_paired(copy) == list(range(0, 41, 4))
    assert read_json(copy / "meta/info.json")["fps"] == 5


def test_a_video_one_frame_short_costs_one_row_and_a_much_shorter_one_is_left_out(convert, healthy, tmp_path):
    recordings = [numbered(recording, 100 * n).take(np.arange(40)) for n, recording in enumerate(healthy[:3])]
    recordings = [
        faults.with_camera(r, FRONT, r.cameras[FRONT][:n]) for r, n in zip(recordings, (39, 5, 5), strict=True)
    ]

    result, copy = convert(write_dataset(tmp_path / "source", recordings, version="v2.1"), include=2)

    assert assert_paired(copy) == [*range(39), *range(200, 205)]
    assert "covers only 5 of its 40 rows" in result.left_out[0].reason


def test_keep_selects_by_verdict_and_numbers_overrule_it(convert, healthy, tmp_path):
    recordings = list(healthy[:6])
    recordings[1], recordings[4] = faults.spike(healthy[1], 1, math.nan), faults.spike(healthy[4], 1, math.nan)
    recordings[2] = faults.pause(healthy[2], 2, 3)
    source = write_dataset(tmp_path / "source", recordings)

    result, copy = convert(source, keep="pass", drop="0", include="4")

    assert [(left.source_index, left.cause) for left in result.left_out] == [
        (0, "dropped"),
        (1, "reject"),
        (2, "review"),
    ]
    assert "NaN" in result.left_out[1].reason
    provenance = read_json(copy / "meta/provenance.json")
    assert provenance["sources"][0]["location"] == source.name
    assert [(e["episode_index"], e["source_index"], e["verdict"], e["id"]) for e in provenance["episodes"]] == [
        (new, old, verdict, result.check.episodes[old].id)
        for new, (old, verdict) in enumerate([(3, "pass"), (4, "reject"), (5, "pass")])
    ]
    assert np.isfinite(read_json(copy / "meta/stats.json")[STATE]["mean"]).all()
    assert result.train_command.startswith("lerobot-train") and str(copy) in result.train_command


@pytest.mark.parametrize("target", ["v3", "v2.1"])
def test_every_column_survives_known_or_not(target, convert, v21):
    def add(table, is_first):
        rows = range(len(table))
        table = with_column(table, "note", [f"<row {n}>" for n in rows])
        table = with_column(table, "pose/matrix", [[[n, 0.5], [1.5, 2]] for n in rows])
        table = with_column(table, "boxes", [[{"label": "cup", "x": 1}] * (n % 3) for n in rows])
        table = with_column(table, "count", pa.array(rows, pa.uint8()))
        return with_column(table, "intervention", [True] * len(table)) if is_first else table

    for n, path in enumerate(data_files(v21)):
        edit_table(path, lambda table, n=n: add(table, n == 0))

    _, copy = convert(v21, **TARGETS[target])

    rows, features = all_rows(copy), read_json(copy / "meta/info.json")["features"]
    row = rows.slice(2, 1).to_pylist()[0]
    assert (row["note"], row["pose.matrix"], row["count"], row["intervention"]) == (
        "<row 2>",
        [[2, 0.5], [1.5, 2]],
        2,
        1,
    )
    assert json.loads(row["boxes"]) == [{"label": "cup", "x": 1}] * 2
    assert math.isnan(rows["intervention"][-1].as_py())
    assert {name for name, feature in features.items() if feature["dtype"] != "video"} == set(rows.schema.names)
    assert features[STATE]["names"] == list(CHANNELS)


@pytest.mark.parametrize("target", ["v3", "v2.1"])
def test_fields_of_an_episode_survive(target, convert, healthy, tmp_path):
    fields = [{"episode_success": "success", "ranges": [{"start": 1}]}, {"episode_success": "failure", "ranges": []}]
    recordings = [replace(r, cameras={}, attributes=a) for r, a in zip(healthy, fields, strict=False)]

    _, copy = convert(write_dataset(tmp_path / "source", recordings, version="v2.1"), **TARGETS[target])

    assert [ref.load().manifest.attributes for ref in open_one(copy).episodes] == fields


def test_images_are_copied_byte_for_byte(convert, healthy, tmp_path):
    source = write_dataset(tmp_path / "source", healthy[:2], version="v2.1", as_images=True)

    _, copy = convert(source)

    assert all_rows(copy)[FRONT].to_pylist() == all_rows(source)[FRONT].to_pylist()
    assert read_json(copy / "meta/info.json")["video_path"] is None


@pytest.mark.parametrize("as_images", [False, True])
def test_depth_survives_resampling_without_loss(as_images, convert, healthy, tmp_path):
    depth = np.random.default_rng(0).integers(0, 4096, (9, 64, 64, 1), dtype=np.uint16)
    recording = replace(healthy[0].take(np.arange(9)), cameras={"observation.depth": depth})

    _, copy = convert(write_dataset(tmp_path / "source", [recording], as_images=as_images), fps=10)

    [camera] = open_one(copy).episodes[0].load().cameras
    np.testing.assert_array_equal([picture.pixels() for picture in pictures(camera)], depth[::2])
    assert read_json(copy / "meta/info.json")["features"]["observation.depth"]["info"]["is_depth_map"] is True
    assert np.ravel(read_json(copy / "meta/stats.json")["observation.depth"]["mean"]) == pytest.approx([2048], rel=0.02)


def test_v21_has_what_groot_reads(convert, v30):
    _, copy = convert(v30, to="lerobot-v2.1")

    modality = read_json(copy / "meta/modality.json")
    assert (
        modality["state"]
        == modality["action"]
        == {"single_arm": {"start": 0, "end": 4}, "gripper": {"start": 4, "end": 5}}
    )
    assert modality["video"]["front"] == {"original_key": FRONT}
    assert modality["annotation"]["human.task_description"] == {"original_key": "task_index"}
    assert {len(figure) for figure in read_json(copy / "meta/stats.json")[STATE].values()} == {5}
    edit_json(v30 / "meta/info.json", lambda info: info["features"][STATE].update(names=None))
    _, unnamed = convert(v30, to="lerobot-v2.1", overwrite=True)
    assert read_json(unnamed / "meta/modality.json")["state"] == {"state": {"start": 0, "end": 5}}


def test_averaged_quantiles_are_a_finding_and_the_copy_has_the_pooled_ones(convert, tmp_path):
    base = record(0, cameras=())
    ramp = np.linspace(0, 1, len(base.times_s), dtype=np.float32)[:, None]
    source = write_dataset(tmp_path / "source", [replace(base, signals={ACTION: ramp + offset}) for offset in (0, 100)])
    edit_json(source / "meta/stats.json", lambda stats: stats[ACTION].update(q01=[50.01], q99=[50.99]))

    _, copy = convert(source)

    said = only(regrasp.check(source, workers=1), "wrong_quantiles").message
    assert said.endswith(": 1% of the values of action should lie below 50, but 50% do")
    stats, pooled = read_json(copy / "meta/stats.json")[ACTION], np.concatenate([ramp, ramp + 100]).astype(np.float64)
    for key, share in (("q01", 0.01), ("q10", 0.1), ("q50", 0.5), ("q90", 0.9), ("q99", 0.99)):
        assert stats[key] == pytest.approx([np.quantile(pooled, share)], rel=1e-12)
    assert "wrong_quantiles" not in checks(regrasp.check(copy, workers=1))


def test_uniform_noise_images_have_a_deviation_of_029(convert, healthy, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (10, 320, 320, 3), dtype=np.uint8)
    recording = replace(healthy[0].take(np.arange(10)), cameras={FRONT: noise})

    _, copy = convert(write_dataset(tmp_path / "source", [recording], as_images=True))

    stats = read_json(copy / "meta/stats.json")[FRONT]
    np.testing.assert_allclose(stats["std"], np.full((3, 1, 1), 0.29), atol=0.005)
    np.testing.assert_allclose(stats["q10"], np.full((3, 1, 1), 0.1), atol=0.01)


def test_a_camera_without_names_or_statistics_gets_both(convert, v21):
    edit_json(v21 / "meta/info.json", lambda info: info["features"][FRONT].update(names=None, shape=[3, 64, 96]))
    (v21 / "meta/episodes_stats.jsonl").unlink()
    edit_json(v21 / "meta/stats.json", lambda stats: stats.pop(FRONT))
    edit_info(v21, total_frames=1)

    _, copy = convert(v21)

    feature = read_json(copy / "meta/info.json")["features"][FRONT]
    assert (feature["names"], feature["shape"]) == (["height", "width", "channels"], [64, 96, 3])
    true_mean = np.mean(frames_as_lerobot_finds_them(copy), axis=(0, 1, 2)) / 255
    np.testing.assert_allclose(np.ravel(read_json(copy / "meta/stats.json")[FRONT]["mean"]), true_mean, atol=0.01)
    assert regrasp.check(copy, workers=1).findings == []
