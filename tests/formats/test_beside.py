"""Files that lie beside one another and make up episodes together."""

import re

import h5py
import numpy as np
import pytest
from array_support import ACTIONS, FLAT, LENGTHS, STATES, assert_holds, loaded, named, save
from loose_support import columns, grow, shown, steps, video, write
from recorders import START_NS, aloha, frames
from support import only, open_one

import regrasp
from regrasp.workflows.rebuild import rebuild_episodes


def test_one_hdf5_file_shares_out_its_videos_and_its_list_of_episodes(tmp_path):
    source = grow(tmp_path / "source", lambda n: video(f"videos/traj_{n}_wrist.mp4", n))
    save(source, named("traj_{n}/{name}"), name="run")
    write(source / "run.json", {"episodes": [{"episode_id": n, "success": n == 1} for n in range(3)]})

    episodes = loaded(source)
    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert [shown(episode.streams["wrist"])[0] for episode in episodes] == [0, 100, 200]
    assert [episode.manifest.attributes["success"] for episode in episodes] == [False, True, False]
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_a_video_beside_a_file_with_pictures_of_its_own_is_named_and_not_read(tmp_path):
    cameras = len(loaded(source := aloha(tmp_path / "source"))[0].cameras)
    write(source / "episode_0_video.mp4", frames(0))
    write(source / "episode_0_qpos.png", frames(0)[0])

    first, _ = loaded(source)

    assert len(first.cameras) == cameras
    assert only(first, "unread_fields").evidence["fields"] == ["episode_0_video.mp4"]


@pytest.mark.parametrize("container", ["h5", "zarr", "npz"])
def test_videos_that_belong_to_no_episode_are_named(container, tmp_path):
    for n in range(2):
        save(tmp_path, columns(n), container, f"episode_{n}")
    write(tmp_path / "overhead.mp4", frames(0))

    result = regrasp.check(tmp_path, workers=1)

    assert only(result, "unread_fields").evidence["fields"] == ["overhead.mp4"]


def test_a_dataset_in_a_folder_named_like_pictures_is_not_taken_for_the_side_files_of_another(tmp_path):
    save(tmp_path, named("demo_{n}/{name}"), name="demo")
    write(save(tmp_path / "image_runs", named("demo_{n}/{name}"), name="demo").with_name("demo_0.mp4"), frames(0))

    assert len(regrasp.check(tmp_path, video=False, workers=1).episodes) == 6


@pytest.mark.parametrize("count", [12, 20])
@pytest.mark.parametrize("header", ["", "frame,timestamp\n"])
def test_a_file_of_timestamps_times_its_video(header, count, tmp_path):
    times_s = 0.25 + np.arange(count) / 16
    write(tmp_path / "episode_0.parquet", {**columns(0), "timestamp": 17e8 + np.arange(20) / 10})
    write(tmp_path / "episode_0_wrist.mp4", frames(0, count))
    lines = (f"{n},{17e8 + time_s}\n" for n, time_s in enumerate(times_s))
    (tmp_path / "episode_0_wrist_timestamps.csv").write_text(header + "".join(lines))

    np.testing.assert_allclose(loaded(tmp_path)[0].streams["wrist"].times_s, times_s, atol=1e-6)


@pytest.mark.parametrize("pattern", ["episode_{n}/{view}.mp4", "{n}/{view}.mp4", "episode_{n}_{view}.mp4"])
def test_videos_named_after_an_episode_and_a_view_are_its_cameras(pattern, tmp_path):
    def tree(n):
        return video(pattern.format(n=n, view="front"), n) | video(pattern.format(n=n, view="wrist"), n)

    episodes = loaded(grow(tmp_path, tree))

    assert [{c.spec.name: len(c) for c in e.cameras} for e in episodes] == [{"front": n, "wrist": n} for n in LENGTHS]


def test_a_success_and_a_failure_of_one_number_are_two_episodes(tmp_path):
    assert (
        len(loaded(grow(tmp_path, lambda n: video(f"demo_{n}_success.mp4", n) | video(f"demo_{n}_fail.mp4", n)))) == 6
    )


def test_an_episode_that_runs_over_two_shards_is_whole(tmp_path):
    table = FLAT | {"episode_index": np.repeat(range(3), LENGTHS)}
    for n, rows in enumerate([slice(0, 25), slice(25, 30), slice(30, 60)]):
        write(tmp_path / f"source/data/train-0000{n}-of-00003.parquet", {k: v[rows] for k, v in table.items()})

    regrasp.ingest(tmp_path / "source", store=tmp_path / "store", workers=1)

    assert_holds(loaded(tmp_path / "source"), STATES, ACTIONS)
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("all.json", {"states": STATES, "actions": ACTIONS}),
        ("all.json", [steps(n) for n in range(3)]),
        ("all.jsonl", [columns(n) for n in range(3)]),
    ],
)
def test_a_list_with_an_entry_for_each_episode_is_divided(name, content, tmp_path):
    write(tmp_path / name, content)

    assert_holds(loaded(tmp_path), STATES, ACTIONS)


def test_a_logs_first_and_last_lines_are_no_steps_and_its_last_step_may_have_no_action(tmp_path):
    *earlier, last = steps(0)
    write(tmp_path / "log.jsonl", [{"task": "pick"}, *earlier, {**last, "action": None}, {"success": True}])

    [episode] = loaded(tmp_path)

    assert_holds([episode], STATES[:1], [ACTIONS[0][:-1]])
    assert (episode.manifest.task, episode.manifest.attributes["success"]) == ("pick", True)


def test_times_in_two_columns_or_in_a_record_are_read(tmp_path):
    seconds, rest = np.divmod(START_NS + np.arange(20) * 125_000_000, 10**9)
    write(tmp_path / "ros.parquet", {**columns(0), "stamp.sec": seconds, "stamp.nanosec": rest})
    log = np.array([*zip(np.arange(20) / 8, STATES[0], strict=True)], [("t", "f8"), ("qpos", "f4", 3)])

    for source in (tmp_path / "ros.parquet", save(tmp_path, {"log": log})):
        np.testing.assert_allclose(loaded(source)[0].lead.times_s, np.arange(20) / 8)


@pytest.mark.parametrize("container", ["h5", "zarr", "npz"])
def test_an_axis_of_views_gives_cameras_and_a_batch_of_one_is_dropped(container, tmp_path):
    views = np.stack([frames(0, 20), frames(1, 20)], axis=1)
    arrays = {"obs": STATES[0][:, None], "acs": ACTIONS[0][:, None], "images": views}

    [episode] = [ref.load() for ref in open_one(save(tmp_path, arrays, container)).episodes]

    assert_holds([episode], STATES[:1], ACTIONS[:1])
    assert [shown(camera) for camera in episode.cameras] == [[*range(20)], [*range(100, 120)]]


def test_droids_clocks_and_its_copy_of_the_state_are_neither_states_nor_actions(tmp_path):
    arrays = {
        "observation/robot_state/joint_positions": STATES[0],
        "observation/timestamp/control/step_start": START_NS // 10**6 + 67 * np.arange(20),
        "action/joint_position": ACTIONS[0],
        "action/robot_state/joint_positions": STATES[0],
    }

    assert_holds(loaded(save(tmp_path, arrays)), STATES[:1], ACTIONS[:1])


def test_a_tree_for_each_signal_shares_out_its_videos(tmp_path):
    for n in range(3):
        for name, values in columns(n).items():
            (tmp_path / name).mkdir(exist_ok=True)
            np.save(tmp_path / name / f"{n}.npy", values)

    episodes = loaded(grow(tmp_path, lambda n: video(f"videos/{n}.mp4", n)))

    assert [shown(episode.cameras[0])[0] for episode in episodes] == [0, 100, 200]


def test_a_soft_link_to_a_group_is_followed_and_an_empty_attribute_is_no_text(tmp_path):
    path = save(tmp_path, named("demo_{n}/{name}") | {f"raw/{n}/pose": STATES[n] for n in range(3)})
    with h5py.File(path, "a") as file:
        file.attrs["task"] = h5py.Empty("S1")
        for n in range(3):
            file[f"demo_{n}/obs"], file[f"demo_{n}/top"] = h5py.SoftLink(f"/raw/{n}"), h5py.SoftLink("/")

    for n, episode in enumerate(loaded(path)):
        assert set(episode.streams) == {"states", "actions", "obs/pose"} and not episode.manifest.task
        np.testing.assert_array_equal(episode.streams["obs/pose"].values, STATES[n])


@pytest.mark.parametrize("container", ["h5", "npz"])
def test_a_whole_collection_of_videos_is_not_taken_for_one_episodes_cameras(container, tmp_path):
    save(tmp_path, columns(0), container)
    for n in range(40):
        (tmp_path / f"clip_{n}.mp4").touch()

    dataset = open_one(tmp_path)
    episode = dataset.episodes[0].load()

    [finding] = [f for f in (*dataset.findings, *episode.findings) if f.check != "assumed_rate"]
    assert len(finding.evidence["fields"]) == 40 and not episode.cameras


@pytest.mark.parametrize("group", ["", "data/demo_1/"])
@pytest.mark.parametrize("path", ["{n}/demo", "3f{n}a-{n}c/demo", "{n}/data/demo", "run_{n}"])
def test_files_that_hold_one_demonstration_each_are_one_dataset(path, group, tmp_path):
    source = grow(
        tmp_path / "source", lambda n: {f"{path.format(n=n)}.h5": {group + k: v for k, v in columns(n).items()}}
    )

    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert_holds(loaded(source), STATES, ACTIONS)
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_a_file_of_one_demonstration_stays_held_out_among_its_peers(tmp_path):
    for n, part in enumerate(["test", "train"]):
        save(tmp_path / "by_folder" / part, columns(n), name="demo")
        arrays = {f"data/demo_0/{name}": values for name, values in columns(n).items()}
        save(tmp_path / f"by_mask/{n}", arrays | {f"mask/{part}": [b"demo_0"]}, name="demo")

    assert open_one(tmp_path / "by_folder").parts == open_one(tmp_path / "by_mask").parts == {0: "test"}


def test_the_remedy_for_cameras_with_a_few_pictures_works_as_printed(real_data, tmp_path):
    source = real_data / "folders/openarm"
    with pytest.raises(regrasp.RegraspError, match="has 3 pictures") as refusal:
        regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)
    cameras = re.search(r"--drop-features (\S+)", str(refusal.value))[1]

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", drop_features=cameras, workers=1)

    copied_s, recorded_s = ([episode.duration_s for episode in loaded(one)] for one in (tmp_path / "copy", source))
    assert copied_s == pytest.approx(recorded_s, abs=0.1)
