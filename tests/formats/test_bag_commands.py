"""Bags: every command reaches the action, and each arm keeps its own values."""

import json

import numpy as np
import pytest
from bag_support import TIMES, load, of
from mcap.writer import Writer
from recorders import JOINTS, ROS2, START_NS, STEPS, header, joint_state, ros, state
from rosbags.typesys import get_types_from_msg
from support import checks

from regrasp.align.choosing import main_streams
from regrasp.model.stream import Role

MEASURED = [("/js", t, joint_state(t, values)) for t, values in zip(TIMES, state(0), strict=True)]


def main(episode, role):
    specs = {name: stream.spec for name, stream in episode.streams.items()}
    return np.hstack([episode.streams[name].values for name in main_streams(specs, role)])


def recorded(tmp_path, messages):
    return of(tmp_path, sorted(messages, key=lambda message: message[1]))


def test_a_joint_that_a_command_leaves_out_keeps_its_last_or_stays_where_it_is(tmp_path):
    widths = [3 if row % 4 == 2 else 2 for row in range(STEPS)]
    sent = [("/command", t, joint_state(t, v[:n], JOINTS[:n])) for t, v, n in zip(TIMES, state(1), widths, strict=True)]

    episode = recorded(tmp_path, MEASURED + sent)

    expected = state(1)
    expected[:, 2] = [*state(0)[[0, 0], 2], *state(1)[2::4, 2].repeat(4)][:STEPS]
    np.testing.assert_array_equal(main(episode, Role.ACTION), expected)
    assert len(episode.signals(Role.ACTION)) == 1


def test_a_joint_that_is_not_jogged_stands_still(tmp_path):
    kind = "control_msgs/msg/JointJog"
    ROS2.register(get_types_from_msg("std_msgs/Header header\nstring[] joint_names\nfloat64[] velocities", kind))
    jogs = ([JOINTS[2]], [JOINTS[0]], [])
    sent = [
        ("/servo", t, ROS2.types[kind](header(t), names, np.full(len(names), 0.3)))
        for t, names in zip(TIMES, jogs, strict=False)
    ]

    action = main(recorded(tmp_path, MEASURED + sent), Role.ACTION)

    assert action.tolist() == [[0, 0, 0.3], [0.3, 0, 0], [0, 0, 0]]


def framed(topic, frame, values, rows=slice(None)):
    messages = [(topic, t, joint_state(t, own)) for t, own in zip(TIMES, values, strict=True)][rows]
    for *_, message in messages:
        message.header.frame_id = frame
    return messages


def test_arms_that_only_their_frame_tells_apart_are_not_blended(tmp_path):
    arms = framed("/js", "ur", state(5)) + framed("/js", "franka", state(1))
    sent = framed("/command", "ur", state(6), slice(2)) + framed("/command", "franka", state(2), slice(2, 4))

    episode = recorded(tmp_path, arms + sent)

    np.testing.assert_array_equal(main(episode, Role.STATE), np.hstack([state(1), state(5)]))
    np.testing.assert_array_equal(main(episode, Role.ACTION), np.hstack([state(2)[2:4], state(6)[:2]]))


@pytest.mark.parametrize("rows", [(slice(9), slice(9, None)), (slice(0, None, 2), slice(1, None, 2))])
def test_one_arm_stays_one_though_its_frame_changes(rows, tmp_path):
    episode = recorded(tmp_path, framed("/js", "", state(1), rows[0]) + framed("/js", "base", state(1), rows[1]))

    np.testing.assert_array_equal(main(episode, Role.STATE), state(1))


def plan(row, *points, velocities=()):
    """Each point is the seconds from the start, and the position of the shoulder."""
    made = [
        ros(
            "trajectory_msgs/JointTrajectoryPoint",
            positions=np.array([position], float),
            velocities=np.array(velocities, float),
            time_from_start=ros("builtin_interfaces/Duration", sec=int(s), nanosec=round(s % 1 * 1e9)),
        )
        for s, position in points
    ]
    message = ros("trajectory_msgs/JointTrajectory", header=header(TIMES[row]), joint_names=JOINTS[:1], points=made)
    return "/plan", TIMES[row], message


SHARE = np.arange(21) / 20


@pytest.mark.parametrize(
    ("plans", "expected"),
    [
        ([plan(0, (0, 1), (1, 3))], 1 + 2 * SHARE),
        ([plan(0, (0, 0), (1, 1), velocities=[0])], 3 * SHARE**2 - 2 * SHARE**3),
        ([plan(0, (0.5, 1), (1, 2))], 2 * SHARE),
        ([plan(0, (0, 0), (1, 1)), plan(4, (0, 7))], [0, 0.05, 0.1, 0.15, 7]),
        ([plan(0, (0, 0), (0.2, 4)), plan(7, (0, 7))], [0, 1, 2, 3, 4, 4, 4, 7]),
        ([plan(0, (0, 0), (0.1, 1), (0.2, 2))], [0, 1, 2]),
    ],
    ids=["line", "cubic", "from where it is", "replaced", "held until the next", "dense"],
)
def test_a_sparse_trajectory_is_followed_between_its_points(plans, expected, tmp_path):
    episode = recorded(tmp_path, MEASURED + plans)

    np.testing.assert_allclose(main(episode, Role.ACTION)[:, 0], expected, atol=1e-9)
    assert not checks(episode)


def test_an_arms_trajectory_goes_on_when_another_arm_on_its_topic_gets_one(tmp_path):
    arms = framed("/js", "left", state(5)) + framed("/js", "right", state(1))
    plans = {"left": plan(3, (0, 1), (0.5, 2)), "right": plan(5, (0, 5), (0.2, 3), (0.4, 1))}
    for frame, (*_, message) in plans.items():
        message.header.frame_id = frame

    episode = recorded(tmp_path, arms + list(plans.values()))

    sent = {signal.spec.channels[0]: signal.values[:, 0] for signal in episode.signals(Role.ACTION)}
    np.testing.assert_allclose(sent[f"left/{JOINTS[0]}"], np.linspace(1, 2, 11))
    np.testing.assert_allclose(sent[f"right/{JOINTS[0]}"], np.linspace(5, 1, 9))


def from_json(tmp_path, topics):
    with (tmp_path / "run.mcap").open("wb") as sink:
        writer = Writer(sink)
        writer.start()
        for topic, message in topics.items():
            channel = writer.register_channel(topic, "json", 0)
            writer.add_message(channel, START_NS, json.dumps(message).encode(), START_NS)
        writer.finish()
    return load(tmp_path)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"timestamp": 1.7e9, "shoulder.pos": 0.5, "gripper.pos": 1}, [0.5, 1]),
        (
            {"position": dict.fromkeys("xyz", 0.5), "orientation": {"x": 0, "y": 0, "z": 0, "w": 1}, "gripper": 1},
            [0.5, 0.5, 0.5, 0, 0, 0, 1, 1],
        ),
    ],
)
def test_a_json_object_is_the_state_or_action_that_its_topic_names(message, expected, tmp_path):
    status = {"battery": 0.9, "uptime": 3.5}

    episode = from_json(tmp_path, {"/action": message, "/observation/state": message, "/robot/state": status})

    assert main(episode, Role.ACTION).tolist() == main(episode, Role.STATE).tolist() == [expected]
    assert episode.streams["/robot/state"].spec.role is Role.OTHER
