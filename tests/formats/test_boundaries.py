"""Files in no standard layout: where their episodes lie, in each container."""

import json
import subprocess
import sys
import tomllib

import h5py
import numpy as np
import pytest
import zarr
from recorders import STEPS, frames, robomimic, state
from support import checks, number_shown, only, open_one

import regrasp
from regrasp.align.naming import for_training
from regrasp.catalog.recorded import settled_outcomes
from regrasp.files.locations import open_folder
from regrasp.formats.control import read_control
from regrasp.formats.registry import open_datasets
from regrasp.model.stream import Role
from regrasp.sources.opening import open_source
from regrasp.sources.reading import Reading
from regrasp.video.decode import pictures
from regrasp.video.encode import encode_video
from regrasp.workflows.purge import purge_episodes
from regrasp.workflows.rebuild import rebuild_episodes

LENGTHS = [20, 16, 24]
STATES = [state(10 * episode + 1, steps) for episode, steps in enumerate(LENGTHS)]
ACTIONS = [values + 0.5 for values in STATES]
FLAT = {"observations": np.concatenate(STATES), "actions": np.concatenate(ACTIONS)}
ENDS, ROWS = np.cumsum(LENGTHS), np.arange(sum(LENGTHS))


def named(pattern, keys=range(3)):
    arrays = {"states": STATES, "actions": ACTIONS}
    return {pattern.format(name=name, n=key): own[n] for name, own in arrays.items() for n, key in enumerate(keys)}


def padded(episodes, fill=0):
    return np.stack([np.pad(one, ((0, 24 - len(one)), (0, 0)), constant_values=fill) for one in episodes])


LAYOUTS = {
    "numbered": named("{name}_{n}"),
    "numbered in groups": named("{name}/{n}"),
    "prefixed": named("ep{n}_{name}"),
    "nested": named("data/pick/demo_{n}/{name}"),
    "groups with no numbers": named("{n}/{name}", ["lift", "pick", "place"]),
    "ends": FLAT | {"episode_ends": ENDS},
    "last rows": FLAT | {"episode_ends": ENDS - 1},
    "starts": FLAT | {"episode_starts": ENDS - LENGTHS},
    "lengths": FLAT | {"traj_lengths": np.array(LENGTHS)},
    "index": FLAT | {"episode_index": np.repeat(range(3), LENGTHS)},
    "first flags": FLAT | {"episode_starts": np.isin(ROWS, ENDS - LENGTHS)},
    "step counter": FLAT | {"step": np.concatenate([np.arange(steps) for steps in LENGTHS])},
    "d4rl": FLAT | {"terminals": ENDS[0] - 1 == ROWS, "timeouts": ENDS[1] - 1 == ROWS},
    "padded": {"states": padded(STATES), "actions": padded(ACTIONS)},
    "padded with lengths": {"states": padded(STATES, 9), "actions": padded(ACTIONS, 9), "lengths": np.array(LENGTHS)},
}


def save(folder, arrays, container="h5", name="data"):
    folder.mkdir(exist_ok=True, parents=True)
    path = folder / f"{name}.{container}"
    if container == "h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif container == "npz":
        np.savez_compressed(path, **arrays)
    else:
        root = zarr.open_group(path, mode="w")
        for key, values in arrays.items():
            root.create_array(key, data=values, chunks=(7, *values.shape[1:]))
    return path


def loaded(source):
    return [ref.load() for ref in open_one(source).episodes]


def assert_holds(episodes, states, actions):
    for role, expected in ((Role.STATE, states), (Role.ACTION, actions)):
        np.testing.assert_equal([[s.values for s in e.signals(role)] for e in episodes], [[one] for one in expected])


def rig(folder, layout):
    (folder / "rig.toml").write_text(f'name = "my_robot"\nrate_hz = 20\nlayout = "{layout}"')
    return folder / "rig.toml"


@pytest.mark.parametrize(
    ("layout", "container"),
    [(layout, container) for layout in LAYOUTS for container in ("h5", "npz")]
    + [(layout, "zarr") for layout in ("numbered", "d4rl", "padded")],
)
def test_episodes_are_where_the_file_says(layout, container, tmp_path):
    episodes = loaded(save(tmp_path, LAYOUTS[layout], container))

    assert_holds(episodes, STATES, ACTIONS)
    assert all(finding.severity == "info" for episode in episodes for finding in episode.findings)


@pytest.mark.parametrize("container", ["h5", "npz"])
def test_each_episode_gets_its_own_pictures_fields_and_final_observation(container, tmp_path):
    shown = np.stack([frames(episode, 13) for episode in range(2)])
    stacked = {"actions": np.stack([state(1, 12), state(2, 12)]), "rgb": shown, "success": np.array([True, False])}
    flat = stacked | {"actions": np.concatenate(stacked["actions"]), "rgb": np.concatenate(shown)}

    for name, arrays in (("stacked", stacked), ("flat", flat | {"episode_ends": np.array([12, 24])})):
        last = loaded(save(tmp_path, arrays, container, name))[1]

        assert [number_shown(picture.rgb()) for picture in pictures(last.cameras[0])] == [*range(100, 113)]
        assert last.manifest.attributes["success"] is False


def test_a_final_picture_does_not_keep_the_assumed_rate(tmp_path):
    source = save(tmp_path / "a", {"actions": state(1), "rgb": frames(0, STEPS + 1)}, "npz")

    assert regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", source_fps=20, workers=1).rate_hz == 20


def test_environments_side_by_side_are_cut_at_their_own_done_flags(tmp_path):
    actions, dones = np.stack([state(1), state(2)], axis=1), np.zeros((STEPS, 2), bool)
    dones[9, 0] = True

    episodes = loaded(save(tmp_path, {"actions": actions, "dones": dones}))

    np.testing.assert_equal([e.lead.values for e in episodes], [state(1)[:10], state(1)[10:], state(2)])


def test_a_column_for_each_step_is_told_by_the_times(tmp_path):
    arrays = {"qpos": state(0).T, "action": state(1).T, "time": np.arange(STEPS) / 20}

    assert_holds(loaded(save(tmp_path, arrays)), [state(0)], [state(1)])


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("data", {"actions": state(0), "dones": np.arange(STEPS) > 20}),
        ("episode_3", {"actions": state(0), "dones": np.isin(range(STEPS), [5, 6, 12])}),
        ("data", {f"action_{n}": state(0)[:, n] for n in range(3)}),
        ("data", {"policy/action": state(0), "human/action": state(1), "qpos": state(2)}),
        ("data", {"actions": np.ones((STEPS, 16, 3)), "qpos": state(2)}),
    ],
)
def test_one_episode_is_not_cut_up(name, arrays, tmp_path):
    [episode] = loaded(save(tmp_path, arrays, name=name))

    assert (set(episode.streams), len(episode.lead)) == (set(arrays), STEPS)


@pytest.mark.parametrize(
    ("arrays", "readings"),
    [
        ({"actions_0": state(0), "actions_1": state(1)}, {"named": [STEPS] * 2, "whole": [STEPS]}),
        ({"actions": state(0, 80).T}, {"channels_first": [80], "whole": [3]}),
        ({"actions": np.ones((14, 2, 3))}, {"episodes_first": [2] * 14, "steps_first": [14] * 2, "whole": [14]}),
        ({"actions": state(0), "dones": np.isin(range(STEPS), [8, 9])}, {"dones": [10, 14], "whole": [STEPS]}),
    ],
)
def test_an_ambiguous_file_is_refused_with_rig_lines_that_work(arrays, readings, tmp_path):
    source = save(tmp_path, arrays)

    with pytest.raises(regrasp.RegraspError, match="does not say") as caught:
        open_one(source)

    assert all(f"{name} {list(array.shape)}" in str(caught.value) for name, array in arrays.items())
    for layout, lengths in readings.items():
        [dataset] = open_source([str(source)], Reading.parse(rig(tmp_path, layout), None, None)).datasets
        assert f'layout = "{layout}"' in str(caught.value)
        assert [len(ref.load().lead) for ref in dataset.episodes] == lengths


@pytest.mark.parametrize("marks", [{"episode_ends": ENDS - 5}, {"episode_id": ROWS % 3}])
def test_marks_that_do_not_fit_are_refused(marks, tmp_path):
    with pytest.raises(regrasp.RegraspError, match=f"where its episodes end.*{next(iter(marks))}"):
        open_one(save(tmp_path, FLAT | marks))


def test_a_store_rebuilds_with_the_rigs_layout_and_a_purge_does_not_pass_over_shared_arrays(tmp_path):
    source, store = save(tmp_path / "a", {"actions_0": state(1), "actions_1": state(2)}), tmp_path / "store"

    added = regrasp.ingest(source, store=store, rig=rig(tmp_path, "named"), workers=1).added

    assert len(added) == rebuild_episodes(store=store, workers=1).unchanged == 2
    with pytest.raises(regrasp.RegraspError, match="--drop-shared"):
        purge_episodes("asked", store=store, episodes=added[:1])


def test_arrays_with_unknown_names_are_listed_with_the_rig_line_that_names_them(tmp_path):
    source = save(tmp_path / "a", {"x": state(0), "u": state(1)}, "npz")
    (tmp_path / "rig.toml").write_text('name = "a"\n[streams.action]\nfrom = "u"')

    remedy = only(regrasp.check(source, workers=1), "no_actions").remedy

    assert all(text in remedy for text in ("[streams.action]", "u [3]", "x [3]"))
    assert "no_actions" not in checks(regrasp.check(source, rig=tmp_path / "rig.toml", workers=1))


def test_an_episode_whose_observations_are_left_out_does_not_pass(tmp_path):
    lengths = {"far": (200, 250), "small": (20, 50), "near": (200, 210), "final": (200, 201)}
    arrays = {name: {"actions": state(0, a), "states": state(0, s)} for name, (a, s) in lengths.items()}

    far, small, near, final = (loaded(save(tmp_path, own, name=name))[0] for name, own in arrays.items())

    assert "50 more than the 200 steps" in only(far, "unread_stream").message
    assert only(far, "unread_stream").severity == only(small, "unread_stream").severity == "error"
    assert (checks(near), checks(final)) == (["unequal_lengths"], [])


@pytest.mark.parametrize("is_one_whole", [True, False])
def test_every_damaged_file_is_named(is_one_whole, tmp_path):
    content = (robomimic(tmp_path) / "demos.hdf5").read_bytes()
    for name in "bcd":
        (tmp_path / f"{name}.hdf5").write_bytes(content[:5000])

    if is_one_whole:
        said = " ".join(f.message for dataset in open_datasets(open_folder(str(tmp_path))) for f in dataset.findings)
    else:
        (tmp_path / "demos.hdf5").unlink()
        with pytest.raises(regrasp.RegraspError) as caught:
            open_one(tmp_path)
        said = str(caught.value)

    assert all(f"{name}.hdf5: it is cut off" in said for name in "bcd")


@pytest.mark.parametrize("form", ["npz", "npz in folders", "npy in folders"])
def test_numpy_files_are_read_with_the_json_beside_them(form, tmp_path):
    source = tmp_path / "a"
    for n in range(3):
        folder, stem = (source, f"episode_{n}") if form == "npz" else (source / f"episode_{n}", "meta")
        (folder / "obs").mkdir(parents=True, exist_ok=True)
        (folder / f"{stem}.json").write_text(json.dumps({"success": n == 1, "task": f"task {n}"}))
        if "npz" in form:
            np.savez(folder / f"{stem}.npz", qpos=STATES[n], action=ACTIONS[n])
        else:
            np.save(folder / "action.npy", np.asfortranarray(ACTIONS[n]))
            np.save(folder / "obs/qpos.npy", STATES[n])
    (source / "info.json").write_text('{"fps": 25, "notes": ["of 0", "of 1", "of 2"]}')

    episodes = loaded(source)
    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert_holds(episodes, STATES, ACTIONS)
    described = [(e.manifest.task, e.manifest.attributes["success"], e.manifest.rate_hz) for e in episodes]
    assert described == [(f"task {n}", n == 1, 25) for n in range(3)]
    assert "notes in info.json" in only(episodes[0], "unread_fields").message
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 3


def test_numbered_npy_files_each_get_their_own_json(tmp_path):
    for name, values in named("{name}_{n}").items():
        np.save(tmp_path / name, values)
        (tmp_path / f"meta_{name[-1]}.json").write_text(json.dumps({"success": name[-1] == "1"}))

    assert_holds(loaded(tmp_path), STATES, ACTIONS)
    assert [episode.manifest.attributes["success"] for episode in loaded(tmp_path)] == [False, True, False]


def test_a_file_for_each_step_is_not_taken_for_an_episode(tmp_path):
    with pytest.raises(regrasp.RegraspError, match="single step"):
        open_one(save(tmp_path, {"actions": np.ones(7), "robot_obs": np.ones(15)}, "npz", "episode_0000001"))


def test_nothing_is_unpickled_and_a_cut_npz_is_one_lost_episode(tmp_path):
    for n in range(3):
        np.savez(tmp_path / f"{n}.npz", actions=state(n), obs=np.array([{"qpos": 1}] * STEPS))
    (tmp_path / "1.npz").write_bytes((tmp_path / "1.npz").read_bytes()[:300])
    (tmp_path / "only").mkdir()

    first, cut, _ = open_one(tmp_path).episodes

    assert "never unpickled, so no observation" in only(first.load(), "unread_stream").message
    with pytest.raises(regrasp.RegraspError, match=r"1\.npz: it is cut off"):
        cut.load()
    np.save(tmp_path / "only/episode.npy", {"actions": state(0)})
    with pytest.raises(regrasp.RegraspError, match="could run code"):
        open_one(tmp_path / "only")


def test_videos_go_with_their_arrays_but_not_with_a_calibration_or_a_sheet(tmp_path):
    np.savez(tmp_path / "calibration.npz", matrix=np.eye(3))
    (tmp_path / "labels.csv").write_text("episode,robot,success\n0,so101,1\n")
    for n in (0, 1):
        encode_video(tmp_path / f"take_{n}_wrist.mp4", frames(n), 20)
    assert open_one(tmp_path).format == "video"

    (tmp_path / "calibration.npz").unlink()
    for n in (0, 1):
        np.savez(tmp_path / f"take_{n}.npz", action=state(n), fps=20)

    assert [number_shown(next(pictures(e.streams["wrist"])).rgb()) for e in loaded(tmp_path)] == [0, 100]


@pytest.mark.parametrize(("delimiter", "point", "encoding"), [(",", ".", "utf-8-sig"), (";", ",", "utf-16")])
def test_a_csv_file_gives_its_numbered_columns_as_arrays(delimiter, point, encoding, tmp_path):
    header = "episode time joint1_pos joint2_pos joint3_pos action.x action.y action.gripper"
    table = np.column_stack([np.repeat([4, 7, 9], LENGTHS), ROWS / 20, *FLAT.values()]).tolist()
    lines = [header, *(" ".join(map(repr, row)).replace(".", point) for row in table)]
    (tmp_path / "log.csv").write_text("\n".join(lines).replace(" ", delimiter), encoding)

    dataset = open_one(tmp_path)

    assert_holds(loaded(tmp_path), STATES, ACTIONS)
    assert ([ref.source_index for ref in dataset.episodes], dataset.rate_hz) == ([4, 7, 9], 20)
    assert dataset.streams["action"].channels == ("action.x", "action.y", "action.gripper")


def test_a_robots_log_is_timed_by_its_usable_clock_and_trains_on_its_joints(tmp_path):
    header = "time,timestamp,target_q_0,target_q_1,target_qd_0,target_qd_1,actual_q_0,actual_q_1,robot_mode"
    rows = [f"{n if n < 4 else ''},{5 + n / 25},1,2,3,4,5,6,7" for n in range(6)]
    (tmp_path / "log.csv").write_text("\r".join([header, *rows]))

    dataset = open_one(tmp_path)

    names = for_training(dataset.streams)
    assert (dataset.rate_hz, names["observation.state"], names["action"]) == (25, ("actual_q",), ("target_q",))


@pytest.mark.parametrize("pattern", ["action_{}", "robot{}/action"])
def test_an_action_in_numbered_parts_is_trained_on_whole(pattern, tmp_path):
    arrays = {pattern.format(n): state(0)[:, n] for n in range(3)}

    assert for_training(open_one(save(tmp_path, arrays)).streams)["action"] == tuple(arrays)


def test_a_csv_file_may_hold_lists_and_dates_but_no_text_among_its_numbers(tmp_path):
    text = 'time,action\n2025-01-01T00:00:00.0,"[1, 2]"\n2025-01-01T00:00:00.1,[3. 4.]\n'
    (tmp_path / "good.csv").write_text(text)
    (tmp_path / "bad.csv").write_text(text + "2025-01-01T00:00:00.2,ERR\n")

    [episode] = loaded(tmp_path / "good.csv")

    assert (episode.lead.values.tolist(), episode.manifest.rate_hz) == ([[1, 2], [3, 4]], 10)
    with pytest.raises(regrasp.RegraspError, match="action holds 'ERR' in row 3"):
        open_one(tmp_path / "bad.csv")


@pytest.mark.parametrize(
    ("pattern", "container", "joints"),
    [
        ("step_{n}/{name}", "h5", 6),
        ("{n}/{name}", "h5", 14),
        ("demo_0/frame_{n}/{name}", "h5", 6),
        ("step_{n}/{name}", "zarr", 2),
        ("{name}_{n}", "npz", 6),
    ],
)
def test_a_group_for_each_step_is_refused_with_no_reading(pattern, container, joints, tmp_path):
    arrays = {pattern.format(n=n, name=name): np.ones(joints) for n in range(joints + 2) for name in ("qpos", "action")}

    with pytest.raises(regrasp.RegraspError, match=r"single step.*Stack") as caught:
        open_one(save(tmp_path, arrays, container))

    assert "layout =" not in str(caught.value)


TIMES = np.concatenate([np.arange(steps) / 20 for steps in LENGTHS])
TASKS = np.repeat(["pick", "place", "place"], LENGTHS)


@pytest.mark.parametrize(
    "marks",
    [
        {"timestamp": TIMES},
        {"time_ms": (1000 * TIMES).astype(np.uint32), "terminals": ENDS[0] - 1 == ROWS},
        {"time": TIMES, "task": TASKS, "episode": np.repeat([0, 0, 1], LENGTHS)},
        {"task": np.repeat(["pick", "pick", "place"], LENGTHS), "episode": np.repeat([0, 1, 0], LENGTHS)},
        {"time": TIMES, "episode": np.repeat([0, 1, 0], LENGTHS)},
        {"task": np.where(TIMES < 0.5, "reach", "lift"), "episode": np.repeat([0, 1, 2], LENGTHS)},
    ],
)
def test_times_and_numbers_that_start_again_divide_episodes(marks, tmp_path):
    assert_holds(loaded(save(tmp_path, FLAT | marks, "npz")), STATES, ACTIONS)


@pytest.mark.parametrize("lost", [ROWS == 30, ROWS > 50])
def test_times_that_were_not_recorded_divide_nothing(lost, tmp_path):
    assert len(loaded(save(tmp_path, FLAT | {"time": np.where(lost, 0, ROWS / 20)}))) == 1


@pytest.mark.parametrize(
    ("marks", "readings"),
    [
        ({"timestamp": ROWS % 36 / 20}, {"timestamp": [36, 24], "whole": [60]}),
        ({"task": TASKS, "episode": ROWS // 36}, {"task+episode": LENGTHS, "episode": [36, 24]}),
        ({"time": TIMES, "episode": ROWS // 36}, {"episode+time": LENGTHS, "episode": [36, 24]}),
        ({"episode": np.repeat([0, 1, 0], LENGTHS)}, {"episode": LENGTHS}),
    ],
)
def test_marks_that_leave_a_doubt_are_refused_with_rig_lines_that_work(marks, readings, tmp_path):
    source = save(tmp_path, FLAT | marks, "npz")

    with pytest.raises(regrasp.RegraspError, match="does not say") as caught:
        open_one(source)

    assert "sort" not in str(caught.value)
    for layout, lengths in readings.items():
        [dataset] = open_source([str(source)], Reading.parse(rig(tmp_path, layout), None, None)).datasets
        assert f'layout = "{layout}"' in str(caught.value)
        assert [len(ref.load().lead) for ref in dataset.episodes] == lengths


def test_a_folders_refusal_is_printed_once_in_lines_that_can_be_pasted(tmp_path):
    for n in range(3):
        save(tmp_path, {"actions": state(0, 80 + n).T, "a\nb": np.ones(2)}, name=f"take{n}")

    command = [sys.executable, "-m", "regrasp", "check", str(tmp_path), "--workers", "1"]
    first, _, *choices, others = subprocess.run(
        command, capture_output=True, text=True, check=False
    ).stderr.splitlines()

    assert "a\\nb [2]" in first
    assert [tomllib.loads(line) for line in choices] == [{"layout": "channels_first"}, {"layout": "whole"}]
    assert others == "The same goes for take1.h5, take2.h5."


def joint_log(folder, joints, patterns):
    headings = [tuple(pattern.format(joint) for joint in joints) for pattern in patterns]
    rows = [["time", *headings[0], *headings[1]], *np.column_stack([ROWS / 20, *FLAT.values()]).tolist()]
    (folder / "log.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return headings


@pytest.mark.parametrize(
    ("joints", "patterns"),
    [
        (["wrist1", "elbow", "gripper"], ["{}_pos", "{}_cmd"]),
        (["joint1", "joint2", "gripper"], ["{}_pos", "{}_cmd"]),
        (["slew", "boom", "bucket"], ["{}.position", "{}.target"]),
        (["wrist_roll", "shoulder_pan", "gripper"], ["pos_{}", "cmd_{}"]),
        (["wrist_roll", "shoulder_pan", "gripper"], ["follower_{}_pos", "leader_{}_pos"]),
        (["wrist_roll", "shoulder_pan", "gripper"], ["state_{}", "action_{}"]),
    ],
)
def test_columns_named_after_joints_make_one_state_and_one_action_in_the_files_order(joints, patterns, tmp_path):
    headings = joint_log(tmp_path, joints, patterns)

    [episode] = loaded(tmp_path)

    assert_holds([episode], [FLAT["observations"]], [FLAT["actions"]])
    assert [episode.signals(role)[0].spec.channels for role in (Role.STATE, Role.ACTION)] == headings


def test_a_rig_names_a_csv_files_own_columns(tmp_path):
    joint_log(tmp_path, ["wrist", "elbow", "gripper"], ["{}_pos", "{}_cmd"])
    (tmp_path / "rig.toml").write_text('name = "a"\n[streams.action]\nfrom = ["elbow_cmd", "wrist_cmd"]')

    [dataset] = open_source([str(tmp_path / "log.csv")], Reading.parse(tmp_path / "rig.toml", None, None)).datasets

    streams = dataset.episodes[0].load().streams
    np.testing.assert_equal(streams["action"].values, FLAT["actions"][:, [1, 0]])
    assert streams["action"].spec.channels == ("elbow_cmd", "wrist_cmd")
    assert streams["joint_cmd"].spec.channels == ("gripper_cmd",)


@pytest.mark.parametrize("column", ["success", "is_success", "infos/success"])
@pytest.mark.parametrize(("marked", "outcomes"), [([0, 2], ["success", "failure", "success"]), ([], [None] * 3)])
def test_a_column_of_successes_gives_the_outcome_unless_it_is_never_true(column, marked, outcomes, tmp_path):
    dataset = open_one(save(tmp_path, FLAT | {"episode_ends": ENDS, column: np.isin(ROWS, ENDS[marked] - 1)}))

    controls = settled_outcomes({n: read_control(ref.load()) for n, ref in enumerate(dataset.episodes)}, dataset)

    assert [control.outcome for control in controls.values()] == outcomes


def test_a_copy_names_the_rows_after_a_buffers_last_episode(tmp_path):
    source = save(tmp_path, FLAT | {"meta/episode_ends": ENDS[:2]}, "zarr")

    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", source_fps=20, workers=1)

    assert any(note.startswith("Not in the copy: the last 24 rows") for note in result.notes)


@pytest.mark.parametrize(
    ("name", "container"), [("next_observations", "h5"), ("next_obs/qpos", "h5"), ("next_state", "npz")]
)
def test_the_next_observation_is_named_and_not_read(name, container, tmp_path):
    [episode] = loaded(save(tmp_path, FLAT | {name: FLAT["observations"] + 1}, container))

    assert set(episode.streams) == set(FLAT)
    assert name in only(episode, "unread_fields").message
