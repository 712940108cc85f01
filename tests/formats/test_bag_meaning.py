"""Bags: values mean what ROS and protobuf say that they mean."""

import numpy as np
import pytest
from bag_support import TIMES, load, of
from mcap.writer import Writer
from recorders import JOINTS, START_NS, STEPS, encoded, header, joint_state, raw_image, ros, state, write_mcap
from support import all_rows, checks, column, open_one, read_json

import regrasp
from regrasp.video.decode import pictures
from regrasp.video.identity import episode_id

SECOND = 10**9


def test_two_arms_on_one_topic_are_one_state_whichever_sent_more(tmp_path):
    for number in range(2):
        arms = {"left": state(number), "right": -state(number)}
        messages = [
            ("/js", t, joint_state(t, values[row], [f"{side}_{joint}" for joint in JOINTS]))
            for row, t in enumerate(TIMES)
            for extra, (side, values) in enumerate(arms.items())
            if row < STEPS - 1 or extra == number
        ]
        write_mcap(tmp_path / f"a/run_{1 - number}.mcap", messages)

    copy = regrasp.convert(tmp_path / "a", tmp_path / "copy", to="lerobot-v3", workers=1)

    names = read_json(tmp_path / "copy/meta/info.json")["features"]["observation.state"]["names"]
    assert len(copy.written) == 2 and names == [f"{side}_{joint}" for side in arms for joint in JOINTS]
    first = column(all_rows(tmp_path / "copy"), "observation.state")[: STEPS - 1]
    np.testing.assert_array_equal(first, np.hstack([state(1), -state(1)])[:-1])


def trajectory(stamp_ns, *points):
    kind, lasting = "trajectory_msgs/JointTrajectory", "builtin_interfaces/Duration"
    made = [ros(f"{kind}Point", positions=np.array([v], float), time_from_start=ros(lasting, sec=s)) for s, v in points]
    return ros(kind, header=header(stamp_ns), joint_names=["a"], points=made)


@pytest.mark.parametrize("robot_ns", [START_NS, 500 * SECOND])
@pytest.mark.parametrize(
    ("plans", "expected"),
    [
        ([(0, 3, [(0, 1), (1, 2)])], {3: 1, 4: 2}),
        ([(0, 3, [(0, 1)])], {3: 1}),
        ([(0, 0, [(0, 1), (2, 2), (4, 3)]), (1, 3, [(0, 7), (2, 8)])], {0: 1, 1: 1.5, 2: 2, 3: 7, 4: 7.5, 5: 8}),
        ([(0, 3, [(0, 1), (1, 2)]), (1, 1, [(0, 7), (1, 8)])], {1: 7, 2: 8}),
        ([(3, 1, [(0, 1), (3, 2), (4, 3)])], {3: 1 + 2 / 3, 4: 2, 5: 3}),
    ],
    ids=["ahead", "lone point", "the old one runs on", "replaced before it starts", "late"],
)
def test_a_trajectory_starts_when_its_header_says(plans, expected, robot_ns, tmp_path):
    joints = [("/js", START_NS + n * SECOND, joint_state(robot_ns + n * SECOND, [n], ["a"])) for n in range(7)]
    sent = [("/plan", START_NS + at * SECOND, trajectory(robot_ns + start * SECOND, *own)) for at, start, own in plans]

    action = of(tmp_path, sorted(joints + sent, key=lambda message: message[1])).streams["/plan.position"]

    assert dict(zip(action.times_s.tolist(), action.values[:, 0].tolist(), strict=True)) == expected


def commanded(folder, order):
    positions = np.sin(np.arange(STEPS + 1)[:, None] / 9 + [0, 2, 4])
    messages = [("/js", t, joint_state(t, v)) for t, v in zip(TIMES, positions[:-1], strict=True)]
    commands = (ros("std_msgs/Float64MultiArray", data=v[order]) for v in positions[1:])
    write_mcap(folder / "run.mcap", messages + [("/commands", t, c) for t, c in zip(TIMES, commands, strict=True)])
    return open_one(folder), positions[1:, order]


def test_commands_without_names_are_named_after_the_joints_that_follow_them(tmp_path):
    dataset, sent = commanded(tmp_path, [2, 0, 1])

    episode = dataset.episodes[0].load()

    assert checks(dataset) == ["command_order"]
    assert episode.streams["/commands"].spec.channels == (JOINTS[2], JOINTS[0], JOINTS[1])
    np.testing.assert_array_equal(episode.streams["/commands"].values, sent)
    assert episode_id(episode) == episode_id(dataset.episodes[0].ref.load())


@pytest.mark.parametrize(("order", "found"), [([0, 1, 2], []), ([2, 2, 0], ["warning"])])
def test_commands_that_are_in_order_or_cannot_be_matched_get_no_names(order, found, tmp_path):
    dataset, _ = commanded(tmp_path, order)

    assert [finding.severity for finding in dataset.findings] == found
    assert dataset.episodes[0].load().streams["/commands"].spec.channels is None


def test_an_unset_protobuf_field_is_not_zero(tmp_path):
    from foxglove_schemas_protobuf.PoseInFrame_pb2 import PoseInFrame
    from mcap_protobuf.schema import register_schema

    with (tmp_path / "run.mcap").open("wb") as sink:
        writer = Writer(sink)
        writer.start()
        channel = writer.register_channel("/ee", "protobuf", register_schema(writer, PoseInFrame))
        for time_ns, pose in zip(TIMES.tolist(), [{"position": {"y": 2}, "orientation": {"w": 1}}, None], strict=False):
            writer.add_message(channel, time_ns, PoseInFrame(pose=pose).SerializeToString(), time_ns)
        writer.finish()

    assert load(tmp_path).streams["/ee.pose"].values.tolist() == [[0, 2, 0, 0, 0, 0, 1]]


def test_an_imu_that_says_it_has_no_orientation_gives_none(tmp_path):
    imu = ros("sensor_msgs/Imu", orientation_covariance=np.array([-1.0, *[0] * 8]))

    streams = of(tmp_path, [("/imu", START_NS, imu)]).streams

    assert "/imu.angular_velocity" in streams and "/imu.orientation" not in streams


RED = np.full((16, 16, 3), (255, 0, 0), np.uint8)


def compressed(pixels, declared):
    return ros("sensor_msgs/CompressedImage", format=declared, data=np.frombuffer(encoded(pixels, "PNG"), np.uint8))


def planes(chroma, padding=0):
    rows = np.vstack([np.full((16, 16), 81), np.tile(chroma, (8, 8))]).astype(np.uint8)
    return np.pad(rows, ((0, 0), (0, padding)))


REDS = {
    "compressed from rgb": compressed(RED[:, :, ::-1], "rgb8; png compressed rgb8"),
    "compressed from bgr": compressed(RED, "rgb8; png compressed bgr8"),
    "nv12": raw_image(0, planes([90, 240], 16), "nv12", height=16, width=16),
    "nv21": raw_image(0, planes([240, 90]), "nv21", height=16),
    "nv24": raw_image(0, np.uint8([[81] * 16] * 16 + [[90, 240] * 8] * 32), "nv24", height=16),
    "bgr16": raw_image(0, RED[:, :, ::-1] * np.uint16(256) + 200, "bgr16"),
    "bayer16": raw_image(0, np.tile(np.uint16([[65535, 200], [200, 200]]), (8, 8)), "bayer_rggb16"),
    "compressed bayer": ros(
        "sensor_msgs/CompressedImage",
        format="bayer_rggb8; png compressed ",
        data=np.frombuffer(encoded(np.tile(np.uint8([[255, 0], [0, 0]]), (8, 8)), "PNG"), np.uint8),
    ),
}


@pytest.mark.parametrize("case", REDS)
def test_red_is_red(case, tmp_path):
    [camera] = of(tmp_path, [("/camera", START_NS, REDS[case])]).cameras

    np.testing.assert_allclose(next(pictures(camera)).pixels(), RED, atol=3)


def test_float_depth_is_in_metres_with_the_statistics_of_its_finite_pixels(tmp_path):
    depth = np.tile(np.array([0.5, 1.0, np.inf, np.nan], np.float32), (16, 4))
    frames = [("/depth", t, raw_image(t, depth, "32FC1")) for t in TIMES]
    frames += [("/depth_blind", t, raw_image(t, depth * np.nan, "32FC1")) for t in TIMES]

    regrasp.convert(write_mcap(tmp_path / "a/run.mcap", frames), tmp_path / "copy", to="lerobot-v3", workers=1)

    name = "observation.images.depth"
    stats = read_json(tmp_path / "copy/meta/stats.json")[name]
    assert [np.ravel(stats[key]).item() for key in ("min", "mean", "max", "std")] == [0.5, 0.75, 1, 0.25]
    assert read_json(tmp_path / "copy/meta/info.json")["features"][name]["info"]["depth_unit"] == "m"
