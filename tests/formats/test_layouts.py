"""Arrays as other projects' recorders lay them out."""

import json

import av
import h5py
import numpy as np
import pytest
import zarr
from recorders import STEPS, aloha, encoded, frames, rlds, robomimic, state
from support import all_rows, checks, column, number_shown, only, open_one

import regrasp
from regrasp.align.naming import for_training
from regrasp.formats.arrays import build_episode
from regrasp.video.decode import pictures
from regrasp.workflows.rebuild import rebuild_episodes


def write(path, arrays, **attributes):
    path.parent.mkdir(exist_ok=True, parents=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file[name] = values
    return path


def actions_of(source):
    return [ref.load().lead.values[0, 0] for ref in open_one(source).episodes]


def training_names(*names):
    episode = build_episode({name: state(0) for name in names})
    return for_training({name: stream.spec for name, stream in episode.streams.items()})


@pytest.mark.parametrize("groups", [("2025-01-05_10-00", "2025-01-05_10-02"), ("data/demo_0", "data/demo_1_retry")])
def test_groups_with_any_numbered_name_are_episodes(groups, tmp_path):
    arrays = {f"{group}/action": state(number) for number, group in enumerate(groups)}
    root = zarr.open_group(tmp_path / "z", mode="w")
    for name, values in arrays.items():
        root.create_array(name, data=values)

    assert actions_of(write(tmp_path / "a.h5", arrays)) == actions_of(tmp_path / "z") == [0, 1]


@pytest.mark.parametrize("names", [("robot0/action", "robot1/action"), ("action", "0/rgb", "1/rgb")])
def test_numbered_arms_and_cameras_are_parts_of_one_episode(names, tmp_path):
    [ref] = open_one(write(tmp_path / "a.h5", dict.fromkeys(names, state(0)))).episodes

    assert set(ref.load().streams) == set(names)


def test_a_folder_for_each_trajectory_is_one_dataset(tmp_path):
    for number in (0, 1, 2):
        write(tmp_path / f"day/take_{number}/trajectory.h5", {"action": state(number)})

    regrasp.ingest(tmp_path / "day", store=tmp_path / "store", workers=1)

    assert actions_of(tmp_path / "day") == [0, 1, 2]
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_names_rates_and_links_are_found_wherever_the_file_keeps_them(tmp_path):
    for number, order in enumerate(([0, 1, 2], [2, 0, 1])):
        arrays = {"qpos": state(0)[:, order], "raw/sent": state(1), "action": h5py.SoftLink("/raw/sent")}
        with h5py.File(write(tmp_path / f"run_{number}.h5", arrays), "a") as file:
            file["qpos"].attrs["names"] = np.array([b"a", b"b", b"c"])[order]
            file.create_group("metadata").attrs.update(fps=25, task_id="7", instruction="pour")

    episode = open_one(tmp_path).episodes[1].load()

    np.testing.assert_array_equal(episode.streams["qpos"].values, state(0))
    np.testing.assert_array_equal(episode.streams["action"].values, state(1))
    assert (episode.streams["qpos"].spec.channels, episode.manifest.task) == (("a", "b", "c"), "pour")
    assert (episode.manifest.rate_hz, episode.manifest.rate_is_assumed) == (25, False)


def test_robocasa_gives_its_instruction_and_its_composite_controller(tmp_path):
    arm = {"body_parts": {"right": {"type": "OSC_POSE", "input_type": "absolute"}}}
    attributes = {
        "env_args": json.dumps({"env_name": "PnP", "env_kwargs": {"controller_configs": arm}}),
        "ep_meta": json.dumps({"fixtures": "x" * 9000, "lang": "open the fridge"}),
    }

    [ref] = open_one(write(tmp_path / "a.h5", {"data/demo_0/actions": np.ones((STEPS, 7))}, **attributes)).episodes

    assert (ref.load().manifest.task, ref.load().lead.spec.convention["mode"]) == ("open the fridge", "absolute")


@pytest.mark.parametrize(("version", "form"), [({}, "quat_wxyz"), ({"format_version": 1}, "quat_xyzw")])
def test_isaac_labs_quaternions_go_by_its_version(version, form, tmp_path):
    arrays, settings = {"data/demo_0/obs/eef_quat": np.ones((STEPS, 4))}, json.dumps({"env_name": "Isaac-Lift-v0"})

    dataset = open_one(write(tmp_path / "a.h5", arrays, env_args=settings, **version))

    assert dataset.streams["obs/eef_quat"].convention["rotation"] == form


def test_what_a_layout_does_to_all_its_pictures_is_said_until_a_rig_fixes_it(tmp_path):
    source, rig = robomimic(tmp_path / "libero", [0], macros_image_convention="opengl"), tmp_path / "rig.toml"
    rig.write_text('name = "a"\n[cameras.agentview_image]\nfix = ["flip_vertical"]')

    copies = [regrasp.convert(source, tmp_path / str(bool(r)), to="lerobot-v3", rig=r, workers=1) for r in (None, rig)]

    assert [any("upside down" in note for note in copy.notes) for copy in copies] == [True, False]
    assert "swap_red_blue" in only(open_one(aloha(tmp_path / "act", jpeg=True)), "picture_convention").remedy
    assert "picture_convention" not in checks(open_one(aloha(tmp_path / "raw")))


def test_the_state_holds_nothing_of_the_future_and_a_position_comes_before_its_rotation():
    umi = ("robot0_eef_pos", "robot0_eef_rot_axis_angle", "robot0_gripper_width")
    rt1 = ("action/world_vector", "action/rotation_delta", "action/gripper_closedness_action")

    assert training_names(*umi, "robot0_demo_end_pose", "robot0_demo_start_pose")["observation.state"] == umi
    assert training_names(*sorted(rt1))["action"] == rt1
    assert training_names("action/actions", "action/rel_actions_world")["action"] == ("action/actions",)


def test_pictures_are_told_from_grids_of_numbers():
    cloud = np.random.default_rng(0).normal(size=(STEPS, 8, 8, 3))
    files = np.array([encoded(pixels) for pixels in frames(0)], object)

    episode = build_episode({"point_map": cloud, "stacked": frames(0)[:, None], "packed": files})

    np.testing.assert_array_equal(episode.streams["point_map"].values, cloud)
    assert [[number_shown(p.rgb()) for p in pictures(camera)] for camera in episode.cameras] == [[*range(STEPS)]] * 2


def test_a_video_alone_keeps_the_times_of_its_frames_when_some_were_dropped(tmp_path):
    shown = [*range(10), *range(14, STEPS)]
    with av.open(tmp_path / "take.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=20, width=64, height=32, options={"bf": "0"})
        for number in shown:
            frame = av.VideoFrame.from_ndarray(frames(0)[number], format="rgb24")
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))

    result = regrasp.convert(tmp_path / "take.mp4", tmp_path / "copy", to="lerobot-v3", workers=1)

    np.testing.assert_allclose(open_one(tmp_path / "take.mp4").episodes[0].load().lead.times_s, np.divide(shown, 20))
    [camera] = open_one(tmp_path / "copy").episodes[0].load().cameras
    assert (result.rate_hz, len(camera), number_shown(next(pictures(camera, [20])).rgb())) == (20, STEPS, 20)


def test_unix_time_settles_the_unit_of_a_slow_clock():
    assert build_episode({"action": state(0), "time": 1.7e9 + 2.0 * np.arange(STEPS)}).manifest.rate_hz == 0.5


def test_rlds_gives_ragged_lists_and_instructions_that_are_kept_as_integers(tmp_path):
    more = {
        "steps/boxes/ragged_flat_values": np.arange(6, dtype=np.float32),
        "steps/boxes/ragged_row_lengths_0": np.array([2, 0, 1] + [0] * (STEPS - 3)),
        "steps/language_instruction": [b""] * STEPS,
        "steps/observation/instruction": np.tile(np.frombuffer("poussé".encode().ljust(512, b"\0"), np.uint8), STEPS),
    }

    episode = open_one(rlds(tmp_path, more)).episodes[0].load()

    assert episode.streams["boxes"].values.to_pylist()[:3] == [[[0, 1], [2, 3]], [], [[4, 5]]]
    assert (episode.manifest.task, episode.findings) == ("poussé", ())


def test_sources_of_one_robot_take_one_order_whichever_source_comes_first(tmp_path):
    sources = [write(tmp_path / "unnamed/a.h5", {"qpos": state(0)}, fps=20)]
    for name, order in (("b", [0, 1, 2]), ("c", [2, 0, 1]), ("d", [3, 1, 2])):
        names = [f"joint{n}" for n in order]
        sources.append(
            write(tmp_path / f"{name}/a.h5", {"qpos": state(0)[:, np.mod(order, 3)]}, fps=20, joint_names=names)
        )

    regrasp.convert(sources[:3], tmp_path / "copy", to="lerobot-v3", workers=1)

    np.testing.assert_array_equal(column(all_rows(tmp_path / "copy"), "observation.state"), np.tile(state(0), (3, 1)))
    with pytest.raises(regrasp.RegraspError, match="joint3"):
        regrasp.convert(sources, tmp_path / "other", to="lerobot-v3", workers=1)


def test_a_camera_that_few_episodes_have_is_not_lost_in_silence(tmp_path):
    arrays = {f"demo_{number}/action": state(number, 4) for number in range(6)} | {"demo_1/rgb": frames(0, 4)}

    result = regrasp.convert(write(tmp_path / "a/a.h5", arrays, fps=20), tmp_path / "copy", to="lerobot-v3", workers=1)

    assert any("few episodes" in note and "images.rgb" in note for note in result.notes)


def test_the_last_step_of_rlds_is_kept_and_not_trained_on(tmp_path):
    ending = np.arange(STEPS) == STEPS - 1
    source = rlds(tmp_path / "a", {"steps/is_last": ending, "steps/is_terminal": ending, "steps/reward": ending * 1.0})

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", source_fps=20, drop="1", workers=1)

    rows = all_rows(tmp_path / "copy")
    np.testing.assert_array_equal(column(rows, "action"), state(0)[:-1] + 0.5)
    assert column(rows, "reward").ravel().tolist() == column(rows, "is_terminal").ravel().tolist() == [*ending[1:]]
    assert len(open_one(source).episodes[0].load().lead) == STEPS


def test_rlds_tensors_with_unknown_sizes_get_their_shapes(tmp_path):
    def tensor(*sizes, encoding="none"):
        return {"tensor": {"shape": {"dimensions": list(sizes)}, "dtype": "float32", "encoding": encoding}}

    grid = np.arange(STEPS * 6, dtype=np.float32).reshape(STEPS, 2, 3)
    more = {"steps/points": grid, "episode_metadata/scan": np.zeros(300)}
    for name, sizes in (("grid", [(2, 3)] * STEPS), ("varying", [(2, 3), (3, 2)] * (STEPS // 2))):
        more |= {f"steps/{name}/value": [step.tobytes() for step in grid], f"steps/{name}/shape": np.array(sizes)}
    declared = {"points": tensor(-1, 3), **dict.fromkeys(("grid", "varying"), tensor(-1, -1, encoding="bytes"))}

    episode = open_one(rlds(tmp_path, more, declared)).episodes[0].load()

    np.testing.assert_equal([episode.streams[name].values for name in ("points", "grid")], [grid, grid])
    assert only(episode, "unread_fields").evidence["fields"] == ["varying", "episode_metadata/scan"]


def test_a_zarr_groups_attributes_are_its_episodes_and_an_arrays_name_its_channels(tmp_path):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    for number in (0, 1):
        group = root.create_group(f"episode_{number}", attributes={"task": f"task {number}", "control_freq": 25})
        group.create_array("action", data=state(number), attributes={"names": ["a", "b", "c"]})

    episode = open_one(tmp_path).episodes[1].load()

    assert (episode.manifest.task, episode.manifest.rate_hz) == ("task 1", 25)
    assert episode.lead.spec.channels == ("a", "b", "c")
