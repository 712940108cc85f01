"""A LeRobot dataset's names and side files, as its trainer reads them."""

import io
import json

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from support import all_rows, checks, column, data_files, edit_json, edit_table, only, open_one, read_json, with_column

import regrasp
from regrasp.sim.arm_dataset import ArmRecording, write_dataset


def copy_of(folder, names, **options):
    signals = {name: np.arange(8, dtype=np.float32).reshape(4, 2) + n for n, name in enumerate(names)}
    source = write_dataset(folder / "source", [ArmRecording(10, np.arange(4) / 10, signals, {})])
    return regrasp.convert(source, folder / "copy", to="lerobot-v3", workers=1, **options), signals


def test_a_lone_state_and_action_get_the_names_that_lerobot_trains_on(tmp_path):
    result, signals = copy_of(tmp_path, ["observations.state.qpos", "action.qpos"])

    assert result.train_command and "action" in read_json(tmp_path / "copy/meta/stats.json")
    for name, values in zip(("observation.state", "action"), signals.values(), strict=True):
        np.testing.assert_array_equal(column(all_rows(tmp_path / "copy"), name), values)


def test_no_command_is_printed_while_it_is_open_which_column_is_the_action(tmp_path):
    names = ["observation.state", "action.left", "action.right"]

    result, _ = copy_of(tmp_path / "a", names)

    assert result.train_command is None and "--rename action.left=action" in result.notes[-1]
    assert copy_of(tmp_path / "b", names, rename="action.left=action")[0].train_command


def test_a_name_that_the_user_chose_stays(tmp_path):
    copy_of(tmp_path, ["observation.state", "action.qpos"], rename="action.qpos=action.qpos")

    assert "action.qpos" in all_rows(tmp_path / "copy").schema.names


def test_the_statistics_of_each_episode_count_in_v21_though_stats_json_is_right(v21):
    path = v21 / "meta/episodes_stats.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    lines[0]["stats"]["action"]["mean"][0] += 1000
    path.write_text("\n".join(map(json.dumps, lines)))
    assert only(open_one(v21), "stats_disagree").evidence["columns"] == ["action"]

    path.unlink()
    assert checks(open_one(v21)) == ["missing_metadata"]


def test_parts_in_modality_json_that_the_data_lacks_are_named(v21):
    parts = {"arm": {"start": 0, "end": 2}, "hand": {"start": 2, "end": 99}}
    (v21 / "meta/modality.json").write_text(json.dumps({"state": parts, "video": {"front": {}, "top": {}}}))

    assert only(open_one(v21), "wrong_modality").evidence["parts"] == ["state.hand", "video.top"]


@pytest.mark.parametrize("source", ["apart", "shared"])
def test_timestamps_that_start_a_frame_late_are_named_and_a_copy_starts_at_zero(source, request, tmp_path):
    folder = request.getfixturevalue(source)
    period_s = 1 / read_json(folder / "meta/info.json")["fps"]
    for path in data_files(folder):
        edit_table(path, lambda rows: with_column(rows, "timestamp", column(rows, "timestamp") + period_s))

    regrasp.convert(folder, tmp_path / "copy", to="lerobot-v2.1", workers=1)

    assert only(open_one(folder), "video_offsets").evidence["first_s"] == pytest.approx(period_s)
    assert column(all_rows(tmp_path / "copy"), "timestamp")[0] == 0 and not checks(open_one(tmp_path / "copy"))


def test_images_that_v21_holds_as_bare_bytes_are_named_and_a_copy_types_them(apart, tmp_path):
    name, png = "observation.images.top", io.BytesIO()
    Image.new("RGB", (8, 8)).save(png, "PNG")
    for path in data_files(apart):
        edit_table(path, lambda rows: with_column(rows, name, pa.array([png.getvalue()] * len(rows))))
    declared = {name: {"dtype": "image", "shape": [8, 8, 3], "names": ["height", "width", "channels"]}}
    edit_json(apart / "meta/info.json", lambda info: info["features"].update(declared))

    regrasp.convert(apart, tmp_path / "copy", to="lerobot-v2.1", workers=1)

    assert f"{name} holds bare bytes" in only(open_one(apart), "wrong_features").message
    assert not checks(open_one(tmp_path / "copy"))
