"""Bags: each kind of message."""

import base64
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bag_support import TIMES, load, of
from mcap.writer import Writer
from recorders import (
    JOINTS,
    PERIOD_NS,
    START_NS,
    STEPS,
    VIDEO,
    encoded,
    frames,
    h264_packets,
    header,
    joint_state,
    picture,
    raw_image,
    robot_messages,
    ros,
    state,
    write_mcap,
)
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from support import all_rows, checks, column, number_shown, open_one

import regrasp
from regrasp.model.stream import Role
from regrasp.video.decode import pictures


def vector(x, y, z, kind="Vector3"):
    return ros(f"geometry_msgs/{kind}", x=x, y=y, z=z)


def test_poses_wrenches_imu_tf_and_camera_info_become_streams(tmp_path):
    turn, at = ros("geometry_msgs/Quaternion", z=0.6, w=0.8), header(START_NS, frame="base")
    moved = ros("geometry_msgs/Transform", translation=vector(7, 8, 9), rotation=turn)
    messages = {
        "/tcp": ros(
            "geometry_msgs/PoseStamped",
            header=at,
            pose=ros("geometry_msgs/Pose", position=vector(1, 2, 3, "Point"), orientation=turn),
        ),
        "/ft": ros(
            "geometry_msgs/WrenchStamped",
            header=at,
            wrench=ros("geometry_msgs/Wrench", force=vector(1, 2, 3), torque=vector(4, 5, 6)),
        ),
        "/imu": ros("sensor_msgs/Imu", header=at, orientation=turn, linear_acceleration=vector(0, 0, 9.8)),
        "/tf": ros(
            "tf2_msgs/TFMessage",
            transforms=[ros("geometry_msgs/TransformStamped", header=at, child_frame_id="tool", transform=moved)],
        ),
        "/info": ros("sensor_msgs/CameraInfo", header=at, width=64, k=np.arange(9.0)),
        "/grip/commands": ros("std_msgs/Float64MultiArray", data=np.array([0.25, 0.5])),
        "/arm/joint_trajectory/goal": ros(
            "trajectory_msgs/JointTrajectory",
            joint_names=["a", "b"],
            points=[ros("trajectory_msgs/JointTrajectoryPoint", positions=np.array([1.0, 2.0]))],
        ),
        "/task": ros("std_msgs/String", data="fold the towel"),
    }

    episode = of(tmp_path, [(topic, START_NS, message) for topic, message in messages.items()])

    values = {signal.spec.name: signal.values[0].tolist() for signal in episode.signals()}
    assert values["/tcp.pose"] == [1, 2, 3, 0, 0, 0.6, 0.8] and values["/tf/tool"] == [7, 8, 9, 0, 0, 0.6, 0.8]
    assert values["/ft.wrench"] == [1, 2, 3, 4, 5, 6] and values["/imu.linear_acceleration"] == [0, 0, 9.8]
    assert dict(zip(episode.streams["/info"].spec.channels, values["/info"], strict=True))["k[4]"] == 4
    assert {s.spec.name: s.values[0].tolist() for s in episode.signals(Role.ACTION)} == {
        "/arm/joint_trajectory/goal.position": [1, 2],
        "/grip/commands": [0.25, 0.5],
    }
    assert (episode.streams["/tf/tool"].spec.frame, episode.manifest.task) == ("base", "fold the towel")


def test_custom_messages_give_their_numbers_exactly(tmp_path):
    types = get_typestore(Stores.ROS2_HUMBLE)
    types.register(get_types_from_msg("uint64 ticks\nfloat32[2] pads\nbool touching\nstring mode", "lab/msg/Skin"))
    message = types.types["lab/msg/Skin"](2**60 + 1, np.array([1.5, 2.5], np.float32), True, "probe")

    streams = of(tmp_path, [("/skin", START_NS, message)], types=types).streams

    assert (streams["/skin"].spec.channels, streams["/skin"].values.tolist()) == (
        ("pads[0]", "pads[1]", "touching"),
        [[1.5, 2.5, 1]],
    )
    assert (streams["/skin.ticks"].values.item(), streams["/skin.mode"].values.to_pylist()) == (2**60 + 1, ["probe"])


COLOUR = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
DEPTH = np.arange(256, dtype=np.uint16).reshape(16, 16, 1) * 200
IMAGES = {
    "bgr8": (raw_image(0, COLOUR[:, :, ::-1], "bgr8"), COLOUR),
    "bgra8": (raw_image(0, COLOUR[:, :, [2, 1, 0, 0]], "bgra8"), COLOUR),
    "padded rows": (raw_image(0, np.pad(COLOUR, ((0, 0), (0, 2), (0, 0))), width=16), COLOUR),
    "big-endian depth": (raw_image(0, DEPTH.astype(">u2"), "16UC1", is_bigendian=1), DEPTH),
    "float depth": (raw_image(0, DEPTH.astype("<f4") / 8, "32FC1"), DEPTH / 8),
    "grey yuv": (raw_image(0, np.full((16, 16, 2), (128, 255), np.uint8), "yuv422"), np.full((16, 16, 3), 255)),
    "red bayer": (
        raw_image(0, np.tile(np.array([[200, 0], [0, 0]], np.uint8), (8, 8)), "bayer_rggb8"),
        np.full((16, 16, 3), (200, 0, 0)),
    ),
    "compressedDepth": (
        ros(
            "sensor_msgs/CompressedImage",
            format="16UC1; compressedDepth png",
            data=np.frombuffer(bytes(12) + encoded(DEPTH[:, :, 0], "PNG"), np.uint8),
        ),
        DEPTH,
    ),
}


@pytest.mark.parametrize("case", IMAGES)
def test_every_image_encoding_gives_the_pixels(case, tmp_path):
    message, expected = IMAGES[case]

    [camera] = of(tmp_path, [("/camera", START_NS, message)]).cameras

    np.testing.assert_array_equal(next(pictures(camera)).pixels(), expected)


@pytest.mark.parametrize(("encoder", "name"), [("libx264", "h264"), ("libx265", "h265"), ("libvpx-vp9", "vp9")])
def test_video_that_starts_between_key_frames_begins_at_the_next(encoder, name, tmp_path):
    packets = h264_packets(frames(0), encoder)
    messages = [
        ("/video", t, ros(VIDEO, format=name, data=np.frombuffer(p, np.uint8)))
        for t, p in zip(TIMES, packets, strict=True)
    ]

    episode = of(tmp_path, messages[2:])

    shown = [number_shown(p.rgb()) for p in pictures(episode.cameras[0])]
    assert 2 < shown[0] <= 6 and shown == list(range(shown[0], STEPS))
    assert episode.manifest.start_ns == TIMES[shown[0]]


def test_json_and_protobuf_are_read_and_a_topic_that_cannot_be_is_named(tmp_path):
    from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
    from mcap_protobuf.schema import register_schema

    with (tmp_path / "mixed.mcap").open("wb") as sink:
        writer = Writer(sink)
        writer.start()
        pose = PoseInFrame(frame_id="base", pose={"position": {"y": 2}, "orientation": {"w": 1}})
        image = {"format": "png", "data": base64.b64encode(encoded(picture(77), "PNG")).decode()}
        broken = writer.register_schema("lab/msg/Odd", "ros2msg", b"not ~ a definition")
        contents = {
            ("/ee", "protobuf", register_schema(writer, PoseInFrame)): [pose.SerializeToString()],
            ("/joints", "json", 0): [json.dumps({"name": ["a", "b"], "position": [1, 2.5]}).encode(), b"{oops"],
            ("/image", "json", 0): [json.dumps(image).encode()],
            ("/odd", "cdr", broken): [bytes(8)],
            ("/flat", "flatbuffer", 0): [bytes(8)],
        }
        for channel, messages in contents.items():
            number = writer.register_channel(*channel)
            for content in messages:
                writer.add_message(number, START_NS, content, START_NS)
        writer.finish()

    episode = load(tmp_path)

    assert episode.streams["/ee.pose"].values.tolist() == [[0, 2, 0, 0, 0, 0, 1]]
    assert episode.streams["/joints.position"].values.tolist() == [[1, 2.5]]
    assert number_shown(next(pictures(episode.cameras[0])).rgb()) == 77
    severities = {finding.evidence["topic"]: finding.severity for finding in episode.findings}
    assert severities == {"/joints": "warning", "/odd": "info", "/flat": "info"}


def test_joints_are_matched_by_name_within_and_between_recordings(tmp_path):
    random = np.random.default_rng(0)
    for episode in range(3):
        orders = [np.roll([0, 1, 2], episode), *(random.permutation(3) for _ in range(STEPS - 1))]
        arm = [
            ("/js", t, joint_state(t, v[o], np.array(JOINTS)[o].tolist()))
            for t, v, o in zip(TIMES, state(0), orders, strict=True)
        ]
        write_mcap(
            tmp_path / f"run_{episode}.mcap", [*arm, *(("/js", t, joint_state(t, [9], ["wheel"])) for t in TIMES)]
        )

    for episode in (ref.load() for ref in open_one(tmp_path).episodes):
        assert episode.lead.spec.channels == tuple(JOINTS)
        np.testing.assert_array_equal(episode.lead.values, state(0))
        assert episode.streams["/js/wheel.position"].values.tolist() == [[9]] * STEPS


def test_joints_without_names_go_by_position_with_a_finding(tmp_path):
    episode = of(tmp_path, [("/js", t, joint_state(t, v, [])) for t, v in zip(TIMES, state(0), strict=True)])

    np.testing.assert_array_equal(episode.lead.values, state(0))
    assert checks(episode) == ["unnamed_joints"]


def test_depth_stays_exact_when_it_is_written_and_read_back_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("regrasp.formats.lerobot.packing._BATCH_BYTES", 2000)
    monkeypatch.setattr("regrasp.formats.lerobot.episode._MOST_HELD_BYTES", 2000)
    times, depths = START_NS + np.arange(70) * PERIOD_NS, [DEPTH + np.uint16(n) for n in range(70)]
    source = write_mcap(
        tmp_path / "a/run.mcap", [("/depth", t, raw_image(t, d, "16UC1")) for t, d in zip(times, depths, strict=True)]
    )

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    [camera] = load(tmp_path / "copy").cameras
    assert not isinstance(camera.frames, list) and column(all_rows(tmp_path / "copy"), "frame_index").tolist() == list(
        range(70)
    )
    np.testing.assert_array_equal([p.pixels() for p in pictures(camera)], depths)


def test_the_writer_does_not_hold_an_episodes_images(tmp_path, monkeypatch):
    monkeypatch.setattr("regrasp.formats.lerobot.packing._BATCH_BYTES", 100_000)
    noise = np.random.default_rng(0).integers(0, 2**16, (100, 100, 100, 1), dtype=np.uint16)
    times = START_NS + np.arange(len(noise)) * PERIOD_NS
    source = write_mcap(
        tmp_path / "a/run.mcap", [("/depth", t, raw_image(t, d, "16UC1")) for t, d in zip(times, noise, strict=True)]
    )
    held, add = [], pq.ParquetWriter.write_table
    monkeypatch.setattr(
        pq.ParquetWriter, "write_table", lambda *a, **k: (held.append(pa.total_allocated_bytes()), add(*a, **k))
    )

    regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1)

    assert len(held) > 15 and max(held) - held[1] < noise.nbytes / 4


def point(positions, after_s=0.0):
    delay = ros("builtin_interfaces/Duration", sec=int(after_s), nanosec=round(after_s % 1 * 1e9))
    return ros("trajectory_msgs/JointTrajectoryPoint", positions=np.array(positions, float), time_from_start=delay)


def joints():
    return [("/teleop/follower/joint_states", t, joint_state(t, v)) for t, v in zip(TIMES, state(0), strict=True)]


def test_a_trajectory_is_the_action_point_by_point_until_the_next_replaces_it(tmp_path):
    plans = {0: [point([n] * 3, n / 4) for n in range(4)], 12: [point([7] * 3, 0.1)], 16: [], 20: [point([8] * 3)]}
    topic, kind = "/arm_controller/joint_trajectory", "trajectory_msgs/JointTrajectory"
    sent = [(topic, TIMES[n], ros(kind, joint_names=JOINTS, points=points)) for n, points in plans.items()]
    write_mcap(tmp_path / "a/run.mcap", [*joints(), *sent, ("/a/goal", TIMES[9], ros("std_msgs/Float64", data=1.0))])

    regrasp.convert(tmp_path / "a", tmp_path / "copy", to="lerobot-v3", workers=1)

    rows = all_rows(tmp_path / "copy")
    assert column(rows, "action")[:, 0].tolist() == pytest.approx([n / 5 for n in range(12)] + [7] * 8 + [8] * 4)
    np.testing.assert_array_equal(column(rows, "observation.state"), state(0))


def test_a_controllers_state_gives_the_action_with_a_gripper_that_is_a_switch(tmp_path):
    types, part = get_typestore(Stores.ROS2_HUMBLE), "trajectory_msgs/JointTrajectoryPoint"
    text = f"string[] joint_names\n{part} reference\n{part} feedback\n{part} error"
    types.register(get_types_from_msg(text, kind := "control_msgs/msg/JointTrajectoryControllerState"))
    messages = [
        ("/arm/controller_state", t, types.types[kind](["a", "b"], point(v + 1), point(v), point([1, 1])))
        for t, v in zip(TIMES, state(0)[:, :2].astype(float), strict=True)
    ]
    messages += [("/gripper/command", TIMES[n], ros("std_msgs/Bool", data=n > 0)) for n in (0, 10)]
    write_mcap(tmp_path / "a/run.mcap", messages, types=types)

    regrasp.convert(tmp_path / "a", tmp_path / "copy", to="lerobot-v3", workers=1)

    measured, action = (column(all_rows(tmp_path / "copy"), name) for name in ("observation.state", "action"))
    np.testing.assert_array_equal(measured, state(0)[:, :2])
    np.testing.assert_array_equal(action, np.column_stack([measured + 1, np.arange(STEPS) >= 10]))


def test_json_fields_that_name_the_state_and_the_action_are_those_and_metadata_gives_the_task(tmp_path):
    with (tmp_path / "run.mcap").open("wb") as sink:
        writer = Writer(sink)
        writer.start()
        writer.add_metadata("episode", {"task_id": "7", "instruction": "pour"})
        channel = writer.register_channel("/step", "json", 0)
        for time_ns, values in zip(TIMES.tolist(), state(0).tolist(), strict=True):
            message = {"joint_positions": values, "action": [1, 2.5], "volts": 12.5}
            writer.add_message(channel, time_ns, json.dumps(message).encode(), time_ns)
        writer.finish()

    episode = load(tmp_path)

    [measured], [action], [rest] = (episode.signals(role) for role in (Role.STATE, Role.ACTION, Role.OTHER))
    np.testing.assert_array_equal(measured.values, state(0))
    assert (action.values[0].tolist(), rest.spec.channels, episode.manifest.task) == ([1, 2.5], ("volts",), "pour")


def test_the_colour_stream_of_a_depth_camera_is_no_depth(tmp_path):
    images = {"/depth_cam/rgb": raw_image(0, COLOUR), "/cam/aligned_depth_to_color": raw_image(0, DEPTH, "16UC1")}

    episode = of(tmp_path, [(topic, START_NS, image) for topic, image in images.items()])

    assert [episode.streams[topic].spec.role for topic in images] == [Role.CAMERA, Role.DEPTH]


def test_an_episode_that_lacks_a_further_sensor_is_kept_unless_a_rig_needs_it(tmp_path):
    for number in range(3):
        imu = [("/imu", t, ros("sensor_msgs/Imu", header=header(t))) for t in TIMES] * (number != 1)
        write_mcap(tmp_path / f"a/run_{number}.mcap", [*robot_messages(number, camera=None, start_ns=START_NS), *imu])
    (tmp_path / "rig.toml").write_text('name = "a"\n[streams."observation.state"]\nfrom = "/imu.orientation"')

    plain = regrasp.convert(tmp_path / "a", tmp_path / "b", to="lerobot-v3", workers=1)
    rigged = regrasp.convert(tmp_path / "a", tmp_path / "c", to="lerobot-v3", rig=tmp_path / "rig.toml", workers=1)

    assert [[written.source_index for written in copy.written] for copy in (plain, rigged)] == [[0, 1, 2], [0, 2]]
    assert {finding.severity for finding in open_one(tmp_path / "a").episodes[1].load().findings} == {"warning"}
