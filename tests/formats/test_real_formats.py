"""Every real sample has the episodes and values that its format's library reads. Absent ones are skipped."""

import base64
import csv
import io
import json
from collections import defaultdict
from dataclasses import asdict
from itertools import islice

import av
import h5py
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml
import zarr
from mcap.reader import make_reader
from PIL import Image
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from support import checks, only, open_one, read_json, real_sample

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
    "custom/droid_json": ([11], 3),
    "folders/openarm": ([2], 4),
    "folders/ur3e_csv": ([5], 0),
    "github/7DOF_Robotic_Manipulation_IL/data": ([10, 5, 10], 0),
    "github/hybrid-rl/data/raw/mj_pick_place_phase_boost": ([85], 1),
}
LEROBOT = {
    "lerobot/g1_bottle_v21": 9,
    "lerobot/g1_bottle_v30": 45,
    "lerobot/cr5_banana_v21": 81,
    "lerobot-odd/agibot_no_video": 25,
    "lerobot-odd/droid_one_episode": 1,
    "lerobot-odd/gr00t_v20": 5,
    "lerobot-odd/reachy2_wrong_totals": 3,
    "lerobot-odd/cr5_handmade_v3": 1,
    "lerobot-odd/images_in_parquet": 2,
    "lerobot-odd/so101_bimanual_no_video": 50,
    "github/r1-project/output copy": 91,
    "github/Robothon_Final/data/pick_place": 20,
    "github/ycn_hilserl_sim/ycn_records_gamepad": 30,
    "github/lerobot_data_convert_test_isaacsim/lerobot_hf_rm75_demo_v2": 1,
}


def sampled(every):
    """The interop run compares all of what the usual run samples."""
    return pytest.mark.parametrize("every", [every, pytest.param(1, marks=pytest.mark.interop)])


def datasets_in(folder):
    return open_datasets(open_folder(str(folder)))


def assert_has(episode, arrays):
    assert arrays
    for name, expected in arrays.items():
        if (stream := episode.streams[name]).spec.is_camera:
            last = next(pictures(stream, [len(expected) - 1])).pixels()
            np.testing.assert_equal((len(stream), last), (len(expected), expected[-1]), name)
        else:
            np.testing.assert_array_equal(stream.values, np.reshape(expected, stream.values.shape), name)


def assert_has_columns(streams, columns):
    """Each column is some channel of these streams, whatever it is called there."""
    held = {channel.tobytes() for stream in streams if stream.spec.is_numeric for channel in stream.matrix.T + 0.0}
    assert [name for name, values in columns.items() if (np.array(values, float) + 0.0).tobytes() not in held] == []


@pytest.mark.parametrize("name", EPISODES_AND_CAMERAS)
def test_every_episode_is_found_whole(name, real_data):
    datasets = datasets_in(real_sample(real_data, name))

    episodes = [ref.load() for dataset in datasets for ref in dataset.episodes]
    assert ([len(dataset.episodes) for dataset in datasets], len(episodes[0].cameras)) == EPISODES_AND_CAMERAS[name]
    assert all(finding.severity == "info" for episode in episodes for finding in episode.findings)
    assert all(next(pictures(camera)).pixels().shape == camera.spec.shape for camera in episodes[0].cameras)


@pytest.mark.parametrize("name", LEROBOT)
def test_lerobot_states_and_actions_are_the_rows_that_pyarrow_reads(name, real_data):
    folder = real_sample(real_data, name)
    episodes = {ref.source_index: ref for ref in open_one(folder).episodes}

    assert len(episodes) == LEROBOT[name]
    for table in map(pq.read_table, folder.glob("data/**/*.parquet")):
        names = [n for n in table.column_names if n.startswith(("action", "observation")) and "image" not in n]
        for number in table["episode_index"].unique().to_pylist():
            rows = table.filter(pc.field("episode_index") == number)
            matrices = {n: np.reshape(rows[n].to_pylist(), (len(rows), -1)) for n in names}
            columns = {(n, at): column for n, matrix in matrices.items() for at, column in enumerate(matrix.T)}
            assert columns
            assert_has_columns(episodes.pop(number).load().signals(), columns)
    assert not episodes


def arrays_in(group):
    found = {}
    group.visititems(lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None)
    return found


@pytest.mark.parametrize("name", ["aloha-curi1", "isaaclab-franka", "robosuite-panda"])
def test_hdf5_arrays_are_those_that_h5py_reads(name, real_data):
    for path in real_sample(real_data, f"hdf5/{name}").rglob("*.hdf5"):
        with h5py.File(path) as file:
            groups = {int(key.partition("_")[2]): group for key, group in file.get("data", {}).items()} or {0: file}
            episodes = {ref.source_index: ref.load() for ref in open_one(path).episodes}
            assert episodes.keys() == groups.keys()
            for number, group in groups.items():
                assert_has(episodes[number], {key: a for key, a in arrays_in(group).items() if len(a) > 1})


def test_isaac_labs_wrong_total_is_named(real_data):
    assert "3,901" in only(open_one(real_data / "hdf5/isaaclab-franka/dataset.hdf5"), "wrong_totals").message


def test_numbered_arrays_are_the_episodes_that_h5py_reads(real_data):
    for path in real_sample(real_data, "github/7DOF_Robotic_Manipulation_IL/data").glob("*.hdf5"):
        with h5py.File(path) as file:
            for ref in open_one(path).episodes:
                assert_has(ref.load(), {name: file[f"{name}_{ref.source_index}"] for name in ("states", "actions")})


def test_pusht_is_what_zarr_reads(real_data):
    buffer = zarr.open(real_data / "zarr/pusht.zarr", mode="r")
    ends = buffer["meta/episode_ends"][:].tolist()

    for ref, start, stop in zip(open_one(real_data / "zarr/pusht.zarr").episodes, [0, *ends[:-1]], ends, strict=True):
        assert_has(ref.load(), {name: array[start:stop] for name, array in buffer["data"].arrays()})


@sampled(6)
def test_npz_files_are_what_numpy_reads(every, real_data):
    folder = real_sample(real_data, "github/hybrid-rl/data/raw/mj_pick_place_phase_boost")

    for ref, home in list(zip(open_one(folder).episodes, sorted(folder.iterdir()), strict=True))[::every]:
        with np.load(home / "trajectory.npz") as arrays:
            assert_has(episode := ref.load(), {name: a for name, a in arrays.items() if a.size > 1})
        assert episode.manifest.attributes.items() >= read_json(home / "meta.json").items()


def test_the_ur3es_logs_are_what_the_csv_module_reads(real_data):
    folder = real_data / "folders/ur3e_csv"

    for ref, path in zip(open_one(folder).episodes, sorted(folder.iterdir()), strict=True):
        rows, episode = list(csv.DictReader(path.read_text().splitlines())), ref.load()
        columns = {key: [float(row[key]) for row in rows] for key in rows[0] if key.startswith(("actual_", "target_"))}
        assert_has_columns(episode.signals(), columns)
        assert episode.lead.times_s[-1] == pytest.approx(float(rows[-1]["timestamp"]) - float(rows[0]["timestamp"]))


def test_droids_json_gives_its_signals_with_a_frame_for_every_third_step(real_data):
    folder = real_data / "custom/droid_json"
    dataset = open_one(folder)

    assert (dataset.rate_hz, dataset.parts) == (15, dict.fromkeys((199, 899, 1799, 18599), "val"))
    for ref in dataset.episodes:
        episode, fields = ref.load(), read_json(next(folder.glob(f"annotation/*/{ref.source_index}.json")))
        assert_has(episode, {key: v for key, v in fields.items() if key.startswith(("observation.", "action."))})
        assert [episode.manifest.task, episode.manifest.attributes["success"]] == [*fields["texts"], fields["success"]]
        for camera, video in zip(episode.cameras, fields["videos"], strict=True):
            assert camera.frames.file.location == str(folder / video["video_path"])
            np.testing.assert_allclose(camera.times_s, episode.lead.times_s[::3])


def test_openarms_tables_and_pictures_keep_their_values_and_times(real_data):
    folder = real_data / "folders/openarm"
    listed = yaml.safe_load((folder / "metadata.yaml").read_text())["episodes"]

    for ref, entry in zip(open_one(folder).episodes, listed, strict=True):
        episode, home = ref.load(), folder / "episodes" / entry["id"]
        assert (ref.source_index, episode.manifest.attributes["success"]) == (int(entry["id"]), entry["success"])
        arrays, times = {}, {}
        for path in home.rglob("*.parquet"):
            table, stem = pq.read_table(path), path.relative_to(home).with_suffix("").as_posix()
            for key in table.column_names[1:]:
                name = f"{stem}/{key}".removesuffix("/value")
                arrays[name], times[name] = table[key].to_pylist(), table["timestamp"].cast("int64").to_numpy()
        for camera in (home / "cameras").iterdir():
            arrays[camera.name] = [np.asarray(Image.open(path)) for path in sorted(camera.iterdir())]
            times[camera.name] = np.array([int(path.stem) for path in sorted(camera.iterdir())])
        assert_has(episode, arrays)
        for name, times_ns in times.items():  # Times that are steady to half a millisecond are made exactly so.
            assert np.abs(episode.streams[name].times_ns + episode.manifest.start_ns - times_ns).max() < 510_000


VIDEOS = [
    "openvla-oft.github.io/static/videos",
    "generative-value-learning.github.io/static/videos/converted",
    "cupid-curation.github.io/static/videos",
]


@pytest.mark.parametrize("name", VIDEOS)
def test_each_video_is_an_episode_with_the_frames_that_ffmpeg_finds(name, real_data):
    folder = real_sample(real_data, f"github/{name}")
    cameras = [ref.load().cameras[0] for dataset in datasets_in(folder) for ref in dataset.episodes]

    assert {c.frames.file.location for c in cameras} == {str(path) for path in folder.rglob("*.m[po][4v]")}
    for camera in cameras:
        with av.open(camera.frames.file.location) as container:
            assert len(camera) == sum(p.size > 0 and not p.is_discard for p in container.demux(video=0))


@pytest.mark.interop
@pytest.mark.parametrize("name", ["custom/droid_json", *(f"github/{name}" for name in VIDEOS)])
def test_an_early_picture_of_each_video_is_the_one_that_ffmpeg_decodes(name, real_data):
    datasets = datasets_in(real_sample(real_data, name))

    for camera in (camera for dataset in datasets for ref in dataset.episodes for camera in ref.load().cameras):
        with av.open(camera.frames.file.location) as container:
            frame = next(islice(container.decode(video=0), 10, None))
        [picture] = pictures(camera, [10])
        assert not frame.rotation and picture.frame.pts == frame.pts
        assert (picture.frame.colorspace, picture.frame.color_range) == (frame.colorspace, frame.color_range)
        np.testing.assert_array_equal(picture.frame.to_ndarray(), frame.to_ndarray())


def numbers_in(value, path=""):
    """Each number of a message, other than its header's and its pixels."""
    if isinstance(value, dict):
        for key in value.keys() - {"header", "stamp", "timestamp", "layout", "structure_needs_at_least_one_member"}:
            yield from numbers_in(value[key], f"{path}.{key}") if key.islower() else ()
    elif isinstance(value, list | np.ndarray) and len(value) <= 256:
        for number, item in enumerate(value):
            yield from numbers_in(item, f"{path}[{number}]")
    elif isinstance(value, int | float | np.number | np.bool_) and np.isfinite(value):
        yield path, float(value)


def assert_has_messages(episode, messages):
    """By topic. Of a picture, the number is compared; of any other message, the numbers in it, in any order."""
    assert messages
    for topic, own in messages.items():
        streams = [
            s for name, s in episode.streams.items() if name == topic or name.startswith((f"{topic}.", f"{topic}/"))
        ]
        if topic in episode.streams and episode.streams[topic].spec.is_camera:
            assert len(episode.streams[topic]) == len(own)
            continue
        held = {value for stream in streams if stream.spec.is_numeric for value in stream.matrix.ravel().tolist()}
        assert streams, topic
        assert not {path for message in own for path, value in numbers_in(message) if value not in held}, topic
        assert len(own) in map(len, streams) or "transforms" in own[0], topic


@pytest.mark.parametrize(
    "name",
    [
        "mcap-aerial-arm",
        "db3-aerial-arm",
        "mcap-ros2-types/rosbag2_2025_09_10-13_03_56_0.mcap",
        "ros2-zstd-split/db3",
        "ros2-zstd-split/db3_zstd",
        "ros2-zstd-split/mcap_zstd",
        "bag-calib-poses/calibration_poses.bag",
        "bag-plotjuggler/fake_joint_state.bag",
        "bag-realsense/test_rs.bag",
    ],
)
@sampled(10)
def test_bags_have_the_messages_that_rosbags_reads(name, every, real_data):
    episode, messages = open_one(real_data / "ros" / name).episodes[0].load(), defaultdict(list)
    unread = " ".join(
        f"{finding.message} {finding.evidence}"
        for finding in episode.findings
        if "read" in finding.check or "undecodable" in finding.check
    )

    with AnyReader([real_data / "ros" / name], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
        for connection, _, content in bag.messages():
            if connection.topic not in unread and not connection.msgtype.endswith("Event"):
                own = messages[connection.topic]
                # rosbags refuses RealSense's images, and of a log only the text is kept.
                is_counted = len(own) % every or connection.msgtype.endswith(("/Image", "/Log"))
                own.append({} if is_counted else asdict(bag.deserialize(content, connection.msgtype)))

    assert_has_messages(episode, messages)


@pytest.mark.parametrize(
    ("name", "surplus"), [("mcap-ros2-types/rosbag2_2025_09_10-13_03_56_0.mcap", 0), ("bag-realsense/test_rs.bag", 4)]
)
def test_bags_have_the_pictures_that_rosbags_reads(name, surplus, real_data):
    """RealSense's images have some bytes more than their definition, which rosbags refuses."""
    cameras = open_one(real_data / "ros" / name).episodes[0].load().cameras

    with AnyReader([real_data / "ros" / name], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag:
        assert {camera.spec.name for camera in cameras} == {c.topic for c in bag.connections if "Image" in c.msgtype}
        for camera in cameras:
            messages = bag.messages([own for own in bag.connections if own.topic == camera.spec.name])
            for picture, (own, _, content) in zip(pictures(camera), messages, strict=True):
                image = bag.deserialize(content[: len(content) - surplus], own.msgtype)
                if hasattr(image, "format"):
                    expected = np.asarray(Image.open(io.BytesIO(image.data)))
                else:
                    pixels = image.data.view("<u2" if "16" in image.encoding else "u1")
                    expected = pixels.reshape(image.height, image.width, -1)[
                        ..., :: -1 if "bgr" in image.encoding else 1
                    ]
                np.testing.assert_array_equal(picture.pixels(), expected, camera.spec.name)


def test_json_messages_are_those_that_mcap_reads(real_data):
    path, messages = real_data / "ros/mcap-camera/custom-camera-model.mcap", defaultdict(list)

    with path.open("rb") as stream:
        for _, channel, message in make_reader(stream).iter_messages():
            messages[channel.topic].append(json.loads(message.data))

    assert_has_messages(episode := open_one(path).episodes[0].load(), messages)
    [camera] = episode.cameras
    assert list(camera.frames) == [base64.b64decode(message["data"]) for message in messages[camera.spec.name]]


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
