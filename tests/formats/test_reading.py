"""LeRobot as people really have it: layouts, columns and names."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from support import (
    all_rows,
    checks,
    data_files,
    edit_info,
    edit_json,
    edit_table,
    number_shown,
    numbered,
    only,
    open_one,
    with_column,
)

import regrasp
from regrasp.files.locations import open_folder
from regrasp.formats.lerobot.target import FileLimits
from regrasp.formats.registry import open_datasets
from regrasp.model.stream import Clock, Role
from regrasp.sim.arm import CHANNELS
from regrasp.sim.arm_dataset import ACTION, FRONT, STATE, TASK, record, write_dataset
from regrasp.video.decode import pictures
from regrasp.video.identity import episode_id

LAYOUTS = {
    "v2.1": {"version": "v2.1"},
    "shared files": {},
    "rolled-over files": {"limits": FileLimits(data_mb=0.012, video_mb=0.01)},
    "a file for each episode, in several chunks": {"limits": FileLimits(episodes=1, chunk_size=2)},
    "b-frames": {"encoder_options": {"g": "25", "bf": "3"}},
    "av1": {"codec": "av1"},
    "images": {"as_images": True},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_recorded_values_and_frames(layout, healthy, tmp_path):
    recordings = [numbered(recording, 1000 * n) for n, recording in enumerate(healthy[:3])]
    dataset = open_one(write_dataset(tmp_path, recordings, **LAYOUTS[layout]))

    assert checks(dataset) == []
    for ref, recording in zip(reversed(dataset.episodes), reversed(recordings), strict=True):
        episode = ref.load()
        assert episode.manifest.task == TASK
        assert episode.streams[ACTION].spec.channels == CHANNELS
        assert episode.streams[ACTION].clock is Clock.SYNTHETIC
        np.testing.assert_array_equal(episode.streams[ACTION].values, recording.signals[ACTION])
        shown = [number_shown(picture.rgb()) for picture in pictures(episode.streams[FRONT])]
        assert shown == recording.signals["shown"].tolist()


def test_the_id_ignores_layout_numbering_task_and_labels_but_not_the_recording(healthy, v21, v30, tmp_path):
    relabelled = replace(healthy[2], task="Another", signals={**healthy[2].signals, "next.reward": healthy[2].times_s})
    nudged = replace(healthy[2], signals={**healthy[2].signals, STATE: healthy[2].signals[STATE] + 1e-3})
    ids = [episode_id(open_one(folder).episodes[2].load()) for folder in (v21, v30)]
    alone = [
        episode_id(open_one(write_dataset(tmp_path / str(n), [r])).episodes[0].load())
        for n, r in enumerate((relabelled, nudged))
    ]

    assert ids[0].startswith("e1-")
    assert ids[0] == ids[1] == alone[0] != alone[1]


def test_state_and_action_are_found_in_many_columns_under_unusual_names(healthy, tmp_path):
    frames = len(healthy[0].times_s)
    roles = {
        "observations.state.qpos": Role.STATE,
        "observation.state.left_arm.velocities": Role.STATE,
        "chassis.imu": Role.STATE,
        "right_ee_pose": Role.STATE,
        "actions": Role.ACTION,
        "action.torso": Role.ACTION,
        "complementary_info.policy_action": Role.LABEL,
        "next.reward": Role.LABEL,
        "capture_time": Role.LABEL,
        "mystery": Role.OTHER,
    }
    signals = {name: np.full((frames, 2), n, np.float32) for n, name in enumerate(roles)}
    episode = open_one(write_dataset(tmp_path, [replace(healthy[0], signals=signals, cameras={})])).episodes[0].load()

    assert {signal.spec.name: signal.spec.role for signal in episode.signals()} == roles
    assert [signal.values[0, 0] for signal in episode.signals()] == list(range(len(roles)))


@pytest.mark.parametrize(
    "names",
    [
        [list("abcde")],
        {"motors": list("abcde")},
        {"arm": list("abcd"), "hand": ["e"]},
        dict(zip("edcba", range(4, -1, -1), strict=True)),
    ],
)
def test_channel_names_are_read_in_every_form(names, v21):
    edit_json(v21 / "meta/info.json", lambda info: info["features"][STATE].update(names=names))

    assert open_one(v21).streams[STATE].channels == tuple("abcde")


def test_a_column_for_each_channel_is_gathered_into_its_declared_vector(healthy, v30):
    def split(table):
        values = np.array(table[STATE].to_pylist(), np.float32)
        for channel, name in enumerate(CHANNELS):
            table = with_column(table, f"{STATE}.{name}", values[:, channel])
        return table.drop_columns(STATE)

    edit_table(data_files(v30)[0], split)
    dataset = open_one(v30)

    assert checks(dataset) == ["split_columns"]
    np.testing.assert_array_equal(dataset.episodes[1].load().streams[STATE].values, healthy[1].signals[STATE])


def test_images_left_as_loose_files_are_found(healthy, tmp_path):
    recording = numbered(healthy[0], 0).take(np.arange(12))
    folder = write_dataset(tmp_path, [recording], version="v2.1", as_images=True)
    edit_table(data_files(folder)[0], lambda table: table.drop_columns(FRONT))
    (loose := folder / "images" / FRONT / "episode_000000").mkdir(parents=True)
    for number, picture in enumerate(recording.cameras[FRONT]):
        Image.fromarray(picture).save(loose / f"frame_{number}.png")

    camera = open_one(folder).episodes[0].load().streams[FRONT]

    assert [number_shown(picture.rgb()) for picture in pictures(camera)] == list(range(12))


def test_the_task_may_change_within_an_episode(v21):
    (v21 / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "Reach"}\n{"task_index": 1, "task": "Lift"}\n')
    edit_table(data_files(v21)[0], lambda t: with_column(t, "task_index", (np.arange(len(t)) >= 10).astype(np.int64)))

    episode = open_one(v21).episodes[0].load()

    assert episode.tasks == ["Reach", "Lift"]
    assert episode.streams["task"].values.to_pylist()[9:11] == ["Reach", "Lift"]


def test_a_folder_of_datasets_gives_each_and_names_the_one_that_cannot_be_read(v21, v30, tmp_path):
    shutil.move(v21, tmp_path / "tasks/fold")
    shutil.move(v30, tmp_path / "tasks/deep/wipe")
    (tmp_path / "tasks/empty/meta").mkdir(parents=True)
    (tmp_path / "tasks/empty/meta/info.json").touch()

    result = regrasp.check(tmp_path / "tasks", workers=1)

    assert [e.label for e in result.episodes] == [f"{name}:{n}" for name in ("deep/wipe", "fold") for n in range(4)]
    assert "the file is empty" in only(result, "unreadable_dataset").message
    assert only(result.episodes[4], "duplicate").evidence["original"] == "deep/wipe:0"


def test_metadata_saved_by_a_windows_editor_reads_the_same(v21):
    for path in (v21 / "meta").glob("*.json*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    for path in data_files(v21):
        path.with_name(f"._{path.name}").write_bytes(b"resource fork")

    dataset = open_one(v21)

    assert checks(dataset) == []
    assert dataset.episodes[0].load().manifest.task == TASK


def test_the_licence_and_other_episode_fields_are_kept(healthy, tmp_path):
    folder = write_dataset(tmp_path, [replace(healthy[0], attributes={"episode_success": "failure"})])
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\nText")

    dataset = open_one(folder)

    assert dataset.license == "cc-by-4.0"
    assert dataset.episodes[0].load().manifest.attributes == {"episode_success": "failure"}


@pytest.mark.parametrize(("scale", "unit"), [(1e3, "milliseconds"), (1e9, "nanoseconds")])
def test_timestamps_in_other_units_are_recognised(scale, unit, healthy, tmp_path):
    recording = replace(healthy[0], cameras={}, times_s=np.arange(len(healthy[0].times_s)) * scale / 20)
    dataset = open_one(write_dataset(tmp_path, [recording]))

    assert unit in only(dataset, "time_unit").message
    assert dataset.episodes[0].load().duration_s == pytest.approx(len(recording.times_s) / 20)


def test_the_timestamps_overrule_a_wrong_rate(v30):
    edit_info(v30, fps=30)
    dataset = open_one(v30)

    assert dataset.rate_hz == 20
    assert checks(dataset) == ["wrong_rate"]


def test_episodes_of_one_huge_row_group_are_read_in_any_order(tmp_path):
    recordings = [record(seed, seconds=100, cameras=()) for seed in range(4)]
    folder = write_dataset(tmp_path, recordings)
    edit_table(data_files(folder)[0], pa.Table.combine_chunks)
    dataset = open_one(folder)

    assert len(all_rows(folder)) > 4096
    for number in (2, 3, 0, 3, 1):
        np.testing.assert_array_equal(
            dataset.episodes[number].load().streams[STATE].values, recordings[number].signals[STATE]
        )


def test_groot_parts_and_ranges_come_from_modality_json(v21):
    modality = {"state": {"arm": {"start": 0, "end": 4}, "hand": {"start": 4, "end": 5, "range": [0, 1]}}}
    (v21 / "meta/modality.json").write_text(json.dumps(modality))

    spec = open_one(v21).streams[STATE]

    assert spec.parts == {"arm": (0, 4), "hand": (4, 5)}
    assert spec.ranges == {4: (0, 1)}


def test_what_an_archiver_leaves_beside_a_dataset_is_no_dataset(v21):
    (v21.parent / "__MACOSX/v21/data/chunk-000").mkdir(parents=True)
    (v21.parent / "__MACOSX/v21/data/chunk-000/._episode_000000.parquet").write_bytes(b"resource fork")

    assert [dataset.name for dataset in open_datasets(open_folder(str(v21.parent)))] == ["v21"]
