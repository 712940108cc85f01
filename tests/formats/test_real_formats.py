"""Every real sample that is not LeRobot, against what other libraries read from it."""

import h5py
import numpy as np
import pytest
import zarr
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from support import checks, only, open_one

from regrasp.files.locations import open_folder
from regrasp.formats.registry import open_datasets
from regrasp.video.decode import pictures

EPISODES_AND_CAMERAS = {
    "hdf5/aloha-curi1": ([1], 3),
    "hdf5/isaaclab-franka": ([10, 16], 0),
    "hdf5/robosuite-panda": ([1] * 6, 0),
    "rlds/rlds-octo-bridge": ([50], 3),
    "zarr/pusht.zarr": ([12], 1),
    "ros/mcap-ros2-types": ([1], 2),
    "ros/mcap-camera": ([1], 1),
    "ros/ros2-zstd-split": ([1, 2], 0),
    "ros/bag-realsense": ([1], 2),
}


@pytest.mark.parametrize("name", EPISODES_AND_CAMERAS)
def test_every_episode_is_found_whole(name, real_data):
    datasets = open_datasets(open_folder(str(real_data / name)))

    episodes = [ref.load() for dataset in datasets for ref in dataset.episodes]
    assert ([len(dataset.episodes) for dataset in datasets], len(episodes[0].cameras)) == EPISODES_AND_CAMERAS[name]
    assert all(finding.severity == "info" for episode in episodes for finding in episode.findings)
    assert all(next(pictures(camera)).pixels().shape == camera.spec.shape for camera in episodes[0].cameras)


@pytest.mark.parametrize(
    ("name", "topic", "count", "found"),
    [
        ("bag-calib-poses/calibration_poses.bag", "calibration_joint_states", 61, []),
        ("bag-plotjuggler/fake_joint_state.bag", "/fake_joints_state", 2725, []),
        ("db3-aerial-arm", "/servo/out/state", 2151, ["unnamed_joints", "stream_gap"]),
    ],
)
def test_joint_states_are_those_that_rosbags_reads(name, topic, count, found, real_data):
    episode = open_one(real_data / "ros" / name).episodes[0].load()

    with AnyReader([real_data / "ros" / name], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
        wanted = [connection for connection in bag.connections if connection.topic == topic]
        messages = [bag.deserialize(content, own.msgtype) for own, _, content in bag.messages(wanted)]
    assert (len(episode.lead), checks(episode)) == (count, found)
    np.testing.assert_array_equal(episode.lead.values, [message.position for message in messages])
    stamps_ns = [message.header.stamp.sec * 10**9 + message.header.stamp.nanosec for message in messages]
    assert (episode.lead.times_ns + episode.manifest.start_ns).tolist() == stamps_ns


def test_custom_messages_are_those_that_mcap_reads(real_data):
    [path] = (real_data / "ros/mcap-aerial-arm").glob("*.mcap")
    episode = open_one(path).episodes[0].load()

    with path.open("rb") as stream:
        decoded = make_reader(stream, decoder_factories=[DecoderFactory()]).iter_decoded_messages(
            ["/fmu/out/battery_status"]
        )
        volts = [message.voltage_v for *_, message in decoded]
    battery = episode.streams["/fmu/out/battery_status"]
    assert battery.values[:, battery.spec.channels.index("voltage_v")].tolist() == volts
    assert (len(episode.lead), episode.lead.spec.channels) == (481, ("q0", "q1", "q2"))


def test_isaac_lab_and_pusht_are_what_their_libraries_read(real_data):
    path, buffer = real_data / "hdf5/isaaclab-franka/dataset.hdf5", zarr.open(real_data / "zarr/pusht.zarr", mode="r")
    dataset, last = open_one(path), open_one(real_data / "zarr/pusht.zarr").episodes[-1].load()

    with h5py.File(path) as file:
        for ref in dataset.episodes:
            np.testing.assert_array_equal(ref.load().lead.values, file[f"data/demo_{ref.source_index}/actions"])
    assert "3,901" in only(dataset, "wrong_totals").message
    np.testing.assert_array_equal(last.lead.values, buffer["data/action"][buffer["meta/episode_ends"][-2] :])
    np.testing.assert_array_equal(next(pictures(last.cameras[0], [len(last.lead) - 1])).rgb(), buffer["data/img"][-1])
