"""Every real LeRobot folder gives a right result or a clear refusal."""

import numpy as np
import pytest
from support import all_rows, checks, column, flagged, only, read_json

import regrasp

# Episodes, frames, and the findings about the dataset that its README gives cause for.
ODD = {
    "agibot_no_video": (25, 9469, {"missing_camera", "constant_channel"}),
    "droid_one_episode": (1, 722, {"missing_camera", "path_template", "missing_metadata"}),
    "gr00t_v20": (5, 2096, {"missing_camera", "path_template", "video_offsets"}),
    "reachy2_wrong_totals": (3, 899, {"missing_camera", "wrong_totals"}),
    "cr5_handmade_v3": (1, 224, {"missing_camera", "split_columns", "wrong_rate"}),
    "images_in_parquet": (2, 6, {"degenerate_stats", "wrong_features"}),
}


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("to", ["lerobot-v3", "lerobot-v2.1"])
def test_odd_datasets_are_read_and_their_copies_have_true_metadata(name, to, real_data, tmp_path):
    episodes, frames, expected = ODD[name]

    converted = regrasp.convert(
        real_data / "lerobot-odd" / name, tmp_path / "copy", to=to, keep="pass,review,reject", workers=1
    )

    assert (len(converted.check.episodes), sum(e.frames for e in converted.check.episodes)) == (episodes, frames)
    assert expected <= set(checks(converted.check))
    assert len(converted.written) == episodes
    left = set(checks(regrasp.check(tmp_path / "copy", video=False, workers=1)))
    assert not left & (expected | {"wrong_stats", "wrong_quantiles", "uneven_clock"}) - {"constant_channel"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("so101_lfs_pointers", "57 data files are Git LFS pointers"), ("so101_meta_only", "no Parquet files")],
)
def test_datasets_without_data_are_refused(name, cause, real_data):
    with pytest.raises(regrasp.RegraspError, match=cause):
        regrasp.check(real_data / "lerobot-odd" / name, workers=1)


def test_droids_blank_task_and_agibots_constant_channels_are_named(real_data):
    droid = regrasp.check(real_data / "lerobot-odd/droid_one_episode", workers=1)
    agibot = regrasp.check(real_data / "lerobot-odd/agibot_no_video", workers=1)

    # Its joint column holds the first frame's seven joints, and then one value to the end.
    assert flagged(droid) == {0: ("reject", ["frozen_state", "blank_task"])}
    assert any(f.message.startswith("111 of 163 channels never change") for f in agibot.findings)
    assert "video" in agibot.episodes[0].not_checked


def test_groots_annotations_still_point_at_their_texts(real_data, tmp_path):
    source = real_data / "lerobot-odd/gr00t_v20"

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v2.1", drop="0-2", workers=1)

    tasks = (tmp_path / "copy/meta/tasks.jsonl").read_text().splitlines()
    row = all_rows(tmp_path / "copy").slice(0, 1).to_pylist()[0]
    assert "salt" in tasks[row["annotation.human.action.task_description"]] == tasks[row["task_index"]]
    assert '"valid"' in tasks[row["annotation.human.validity"]]
    assert read_json(tmp_path / "copy/meta/modality.json") == read_json(source / "meta/modality.json")


@pytest.mark.parametrize(("name", "episodes"), [("g1_bottle_v21", 9), ("g1_bottle_v30", 45)])
def test_the_g1_recordings_raise_no_false_alarm(name, episodes, real_data):
    result = regrasp.check(real_data / "lerobot" / name)

    # Episode 25 ends with the bottle still in the hand, where the others put it down and let go.
    assert flagged(result) == ({25: ("review", ["cut_off"])} if episodes > 25 else {})
    assert len(result.episodes) == episodes and result.is_clean
    assert only(result, "camera_lag").evidence["lag_ms"] == pytest.approx(100, abs=15)
    assert list(result.datasets[0].figures["mounts"].values()) == ["fixed"]


def test_the_cr5s_traits_are_reported_once_and_only_long_waits_and_stale_frames_are_flagged(real_data):
    result = regrasp.check(real_data / "lerobot/cr5_banana_v21")

    assert only(result, "uneven_clock").evidence["longest_step_s"] == pytest.approx(0.352, abs=0.001)
    found = flagged(result)
    assert {number for number, (_, own) in found.items() if own != ["stale_first_frame"]} == {7, 32, 76}
    assert all("idle_start" in found[number][1] for number in (7, 32, 76))
    assert found[24] == ("review", ["stale_first_frame"]) and result.counts["pass"] >= 60
    assert result.datasets[0].figures["mounts"] == {"observation.images.top": "riding"}


def test_the_cr5_is_resampled_by_whole_rows(real_data, tmp_path):
    source = real_data / "lerobot/cr5_banana_v21"

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", drop="1-80", workers=1)

    before, after = all_rows(source).slice(0, 197), all_rows(tmp_path / "copy")
    rows = np.abs(column(after, "source_timestamp")[:, None] - column(before, "timestamp")).argmin(axis=1)
    assert set(rows) == set(range(197)) and len(rows) > 197
    for name in ("observation.state", "action"):
        np.testing.assert_array_equal(column(after, name), column(before, name)[rows])
