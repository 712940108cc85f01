"""Rare forms that a format's own library reads."""

import json

import h5py
import numpy as np
import pytest
import zarr
from array_support import ACTIONS, STATES, assert_holds, loaded, save
from recorders import ROS1, robot_messages, state, write_bag, write_mcap
from support import only, open_one

import regrasp
from regrasp.formats.rlds.features import Feature, restore
from regrasp.workflows.rebuild import rebuild_episodes


def test_encoded_tensors_whose_size_varies_are_not_dealt_out_evenly():
    steps, feature = [np.arange(size, dtype="f4").tobytes() for size in (1, 3)], Feature("float32", (-1,), "bytes")

    assert restore(steps, feature, 2) is None
    assert restore(steps[1:] * 2, feature, 2).tolist() == [[0, 1, 2]] * 2


def test_zarr_v3_with_its_separator_outside_the_configuration(tmp_path):
    keys = {"name": "default", "separator": "."}
    zarr.open_group(tmp_path, mode="w").create_array("action", data=ACTIONS[0], chunk_key_encoding=keys)
    path = tmp_path / "action/zarr.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chunk_key_encoding": keys}))

    np.testing.assert_array_equal(loaded(tmp_path)[0].streams["action"].values, ACTIONS[0])


def ros1_parts(folder, names, episode=0):
    messages = list(robot_messages(episode, ROS1, None))
    for n, name in enumerate(names):
        write_bag(folder / name, messages[16 * n : 16 * n + 16], is_ros1=True)


@pytest.mark.parametrize(
    "pattern", ["run_{n}.bag", "run_2026-01-05-10-00-0{n}_{n}.bag", "2026-01-05-10-0{n}-00_{n}.bag"]
)
def test_the_parts_of_a_split_ros1_bag_are_one_episode(pattern, tmp_path):
    ros1_parts(tmp_path, [pattern.format(n=n) for n in range(3)])

    assert_holds(loaded(tmp_path), [state(0)], [state(0) + 0.5])


def test_ros1_bags_that_are_numbered_but_do_not_continue_one_another_stay_apart(tmp_path):
    for n in range(3):
        write_bag(tmp_path / f"2026-01-05-10-0{n}-00_{n}.bag", robot_messages(n, ROS1, None), is_ros1=True)
    ros1_parts(tmp_path / ".cut", [f"episode_{n}.bag" for n in range(3)])

    assert len(loaded(tmp_path)) == len(loaded(tmp_path / ".cut")) == 3


def test_a_rebuild_never_gives_a_stored_part_to_another_recording(tmp_path, monkeypatch):
    for hour in (0, 1):
        names = [f"run_2026-01-05-1{hour}-00-0{n}_{n}.bag" for n in range(3)]
        ros1_parts(tmp_path / "source", names, episode=hour)
    with monkeypatch.context() as earlier_reader:
        earlier_reader.setattr("regrasp.formats.bag_files._runs", lambda *_: [])
        regrasp.ingest(tmp_path / "source", store=tmp_path / "store", workers=1)

    result = rebuild_episodes(store=tmp_path / "store", workers=1)

    assert (len(result.superseded), len(result.skipped)) == (1, 5)


def test_a_ros1_bag_may_describe_its_topics_in_its_index_alone(tmp_path):
    content = write_bag(tmp_path / "made/a.bag", robot_messages(0, ROS1, None), is_ros1=True).read_bytes()
    (tmp_path / "a.bag").write_bytes(content.replace(b"\4\0\0\0op=\7", b"\4\0\0\0op=\4", 2))

    [episode] = loaded(tmp_path / "a.bag")

    assert_holds([episode], [state(0)], [state(0) + 0.5])
    assert not episode.findings


@pytest.mark.parametrize("has_metadata", [True, False])
def test_rosbag2_parts_that_start_with_their_number_are_one_episode(has_metadata, tmp_path):
    for episode in (0, 1):
        messages, folder = list(robot_messages(episode, camera=None)), tmp_path / (f"run_{episode}" * has_metadata)
        for n in range(3):
            write_mcap(folder / f"{n}_run_2026_01_05-1{episode}_00_0{n}.mcap", messages[16 * n : 16 * n + 16])
        if has_metadata:
            (folder / "metadata.yaml").write_text("rosbag2_bagfile_information:\n  version: 9\n")

    assert_holds(loaded(tmp_path), [state(0), state(1)], [state(0) + 0.5, state(1) + 0.5])


def test_rosbag2_custom_data_stays_text(tmp_path):
    custom = {"operator": "007", "firmware": "1.10", "date": "2026-01-05"}
    write_mcap(tmp_path / "run_0.mcap", robot_messages(0, camera=None))
    lines = "".join(f"    {key}: {value}\n" for key, value in custom.items())
    (tmp_path / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  custom_data:\n{lines}")

    assert custom.items() <= loaded(tmp_path)[0].manifest.attributes.items()


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_npy_version_3_names_its_fields_in_utf8(tmp_path):
    log = np.zeros(20, [("action", "f4", 3), ("力", "f4")])
    log["action"] = ACTIONS[0]

    [episode] = loaded(save(tmp_path, {"log": log}, "npz"))

    assert set(episode.streams) == {"log/action", "log/力"}
    np.testing.assert_array_equal(episode.streams["log/action"].values, ACTIONS[0])


def test_an_unknown_npy_version_is_refused(tmp_path):
    np.save(path := tmp_path / "action.npy", ACTIONS[0])
    path.write_bytes(path.read_bytes().replace(b"NUMPY\1", b"NUMPY\4", 1))

    with pytest.raises(regrasp.RegraspError, match=r"format version, 4\.0"):
        loaded(tmp_path)


@pytest.mark.parametrize("container", ["h5", "npz"])
def test_nested_records_and_long_doubles_are_signals_that_a_store_keeps(container, tmp_path):
    log = np.zeros(20, [("robot", [("qpos", ">f4", 3)])])
    log["robot"]["qpos"] = STATES[0]
    source = save(tmp_path / "source", {"log": log, "action": ACTIONS[0].astype(np.longdouble)}, container)

    regrasp.ingest(source, store=tmp_path / "store", workers=1)

    assert_holds(loaded(source), STATES[:1], ACTIONS[:1])
    assert rebuild_episodes(store=tmp_path / "store", workers=1).unchanged == 1


def test_hdf5_array_types_are_axes(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        for name, own in (("states", STATES), ("actions", ACTIONS)):
            file.create_dataset(name, (3,), ("f4", (16, 3)))[...] = np.stack([values[:16] for values in own])

    assert_holds(loaded(tmp_path), [s[:16] for s in STATES], [a[:16] for a in ACTIONS])


def test_hdf5_attributes_as_c_programs_write_them(tmp_path):
    with h5py.File(path := save(tmp_path, {"action": ACTIONS[0]}), "a") as file:
        file.attrs["fps"] = [25.0]
        file.attrs.create("task", b"caf\xe9", dtype=h5py.string_dtype("ascii"))

    manifest = loaded(path)[0].manifest

    assert (manifest.rate_hz, manifest.rate_is_assumed, manifest.task) == (25, False, "caf?")


def test_a_chain_of_soft_links_is_followed_unless_it_leaves_the_file(tmp_path):
    with h5py.File(path := save(tmp_path, {"demo_0/actions": ACTIONS[0], "raw/v2": STATES[0]}), "a") as file:
        file["raw/latest"], file["raw/other"] = h5py.SoftLink("v2"), h5py.ExternalLink("other.h5", "/")
        file["demo_0/qpos"], file["demo_0/loop"] = h5py.SoftLink("/raw/latest"), h5py.SoftLink("loop")
        file["demo_0/force"] = h5py.SoftLink("/raw/other/force")

    [episode] = loaded(path)

    assert_holds([episode], STATES[:1], ACTIONS[:1])
    assert only(episode, "external_link").message.startswith("force:")


def test_an_episode_that_is_only_a_soft_link_is_named(tmp_path):
    with h5py.File(path := save(tmp_path, {"data/demo_0/actions": ACTIONS[0], "raw/actions": ACTIONS[1]}), "a") as file:
        file["data/demo_1"] = h5py.SoftLink("/raw")

    assert only(open_one(path), "unread_fields").evidence["fields"] == ["demo_1"]
