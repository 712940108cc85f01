"""The MCAP that Regrasp writes is standard ROS 2, and reads back as it was."""

import json
from operator import attrgetter

import numpy as np
import pytest
from bag_support import load
from mcap.reader import make_reader
from mcap.writer import Writer
from mcap_ros2.decoder import DecoderFactory

from regrasp import Recorder
from regrasp.formats.bags.native import write_mcap
from regrasp.model.episode import Episode, Manifest
from regrasp.model.stream import Clock, Role, Signal, StreamSpec

JOINTS = {"channels": ("a", "elbow"), "convention": {"space": "joint", "mode": "absolute"}}
SPEEDS = {"channels": ("a", "elbow"), "convention": {"space": "joint", "mode": "velocity"}}
POSE = {
    "frame": "base",
    "convention": {"mode": "absolute", "rotation": "quat_xyzw", "position_at": [0], "rotation_at": [3]},
}
WRENCH = {"channels": ("fx", "fy", "fz", "tx", "ty", "tz")}


@pytest.mark.parametrize(
    ("dtype", "shape", "declared", "kind", "field", "expected"),
    [
        ("float32", (2,), JOINTS, "sensor_msgs/msg/JointState", "position", [2, 3]),
        ("float64", (2,), SPEEDS, "sensor_msgs/msg/JointState", "velocity", [2, 3]),
        ("float32", (7,), POSE, "geometry_msgs/msg/PoseStamped", "pose.orientation.w", 13),
        ("float64", (6,), WRENCH, "geometry_msgs/msg/WrenchStamped", "wrench.torque.x", 9),
        ("float64", (2,), {"channels": ("x", "y")}, "std_msgs/msg/Float64MultiArray", "data", [2, 3]),
        ("float16", (2, 2), {}, "std_msgs/msg/Float32MultiArray", "data", [4, 5, 6, 7]),
        ("uint64", (2,), {}, "std_msgs/msg/UInt64MultiArray", "data", [2, 3]),
        ("bool", (2,), {}, "std_msgs/msg/UInt8MultiArray", "data", [1, 1]),
        ("bool", (1,), {}, "std_msgs/msg/Bool", "data", True),
        ("int64", (1,), {}, "std_msgs/msg/Int64", "data", 1),
    ],
)
def test_a_signal_is_the_standard_message_that_fits(dtype, shape, declared, kind, field, expected, tmp_path):
    spec = StreamSpec("action", Role.ACTION, dtype, shape, **declared)
    values = np.arange(2 * spec.width).reshape(2, *shape).astype(dtype)
    signal = Signal(spec, np.array([0, 1_500_000_000]), Clock.HOST, values)

    write_mcap(Episode(Manifest("", 1), {"action": signal}), tmp_path / "a.mcap")

    with (tmp_path / "a.mcap").open("rb") as file:
        _, (schema, _, _, message) = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
    found = attrgetter(field)(message)
    assert (schema.name, list(found) if isinstance(expected, list) else found) == (kind, expected)
    if not kind.startswith("std_msgs"):
        assert (message.header.stamp.sec, message.header.stamp.nanosec) == (1, 500_000_000)
    copy = load(tmp_path).streams["action"]
    assert copy.spec == spec
    np.testing.assert_array_equal(copy.values, values, strict=True)


def test_a_file_of_version_1_with_its_own_types_still_opens(tmp_path):
    stream = {"name": "action", "role": "action", "dtype": "float32", "shape": [2], "topic": "/action", "clock": "host"}
    manifest = {"task": "", "rate_hz": 1, "regime": "unknown"}
    with (tmp_path / "a.mcap").open("wb") as sink:
        writer = Writer(sink)
        writer.start("ros2")
        record = {"version": 1, "origin_ns": 0, "manifest": manifest, "streams": [stream]}
        writer.add_metadata("regrasp", {"episode": json.dumps(record)})
        schema = writer.register_schema("regrasp_msgs/msg/Stream0", "ros2msg", b"float32[2] values")
        content = b"\0\1\0\0" + np.array([1.5, 2], "<f4").tobytes()
        writer.add_message(writer.register_channel("/action", "cdr", schema), 0, content, 0)
        writer.finish()

    assert load(tmp_path).streams["action"].values.tolist() == [[1.5, 2]]


def test_the_recorder_writes_standard_messages_on_topics_that_ros_allows(tmp_path):
    with Recorder(tmp_path, sim_fps=10) as recorder:
        recorder.start()
        for step in range(3):
            recorder.log("2nd.load", np.float32([step, 1]))
            recorder.step({"pan": step, "lift": 0.5}, {"depth": np.full((8, 8), 700, np.uint16)})

    with recorder.files[0].open("rb") as file:
        decoded = list(make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages())
    last = {channel.topic: (schema.name, message) for schema, channel, _, message in decoded}
    assert {topic: kind for topic, (kind, _) in last.items()} == {
        "/_2nd/load": "std_msgs/msg/Float32MultiArray",
        "/action": "sensor_msgs/msg/JointState",
        "/observation/images/depth": "sensor_msgs/msg/CompressedImage",
        "/regrasp/events": "std_msgs/msg/String",
    }
    assert all("offered_qos_profiles" in channel.metadata for _, channel, _, _ in decoded)
    assert (last["/action"][1].name, list(last["/action"][1].position)) == (["pan", "lift"], [2, 0.5])
    assert last["/observation/images/depth"][1].format.startswith("16UC1;")
    streams = load(tmp_path).streams
    assert streams["2nd.load"].times_s.tolist() == streams["action"].times_s.tolist() == [0, 0.1, 0.2]
    np.testing.assert_array_equal(streams["2nd.load"].values, np.float32([[0, 1], [1, 1], [2, 1]]), strict=True)
