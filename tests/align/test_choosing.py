"""The state and the action are all of the robot, and hold nothing else."""

import re

import numpy as np
import pytest
from array_support import save
from recorders import state
from support import all_rows, checks, column, only, open_one

import regrasp
from regrasp.align.choosing import main_streams
from regrasp.align.naming import unclear_choices
from regrasp.model.stream import Role, StreamSpec
from regrasp.video.identity import episode_id


def specs_of(text, role=Role.ACTION):
    """`name=3` has that width, and any other 6."""
    entries = (entry.partition("=") for entry in text.split())
    return {name: StreamSpec(name, role, "float32", (int(width or 6),)) for name, _, width in entries}


def copied(tmp_path, arrays, **options):
    source = save(tmp_path / "source", {**arrays, "fps": 20})
    result = regrasp.convert(source, tmp_path / "copy", to="lerobot-v3", workers=1, **options)
    return all_rows(tmp_path / "copy"), result


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ("executed_action human_action policy_action", "executed_action"),
        ("last_action processed_action raw_action", "processed_action"),
        ("policy_joint_cmd applied_ee_cmd", "applied_ee_cmd"),
        ("ee_cmd=3 target_pos=3 gripper_cmd=1", "ee_cmd gripper_cmd"),
        ("policy_arm sent_arm policy_gripper=1 sent_gripper=1", "sent_arm sent_gripper"),
        ("cmd_pos=3 cmd_quat=4 base_cmd=2 gripper_cmd=1", "cmd_pos cmd_quat base_cmd gripper_cmd"),
        ("action/world_vector=3 action/rotation_delta=3", "action/world_vector action/rotation_delta"),
        ("steering_cmd=1 throttle_cmd=1", "steering_cmd throttle_cmd"),
        ("cmd_pitch=1 cmd_x=1 cmd_yaw=1 cmd_z=1", "cmd_x cmd_z cmd_pitch cmd_yaw"),
        ("gripper_cmd=1 ee_velocity_cmd", "ee_velocity_cmd gripper_cmd"),
        ("/policy/joint_command /joint_command", "/joint_command"),
    ],
)
def test_parts_of_a_command_are_joined_and_alternatives_are_not(recorded, expected):
    specs = specs_of(recorded)

    assert main_streams(specs, Role.ACTION) == tuple(expected.split())
    assert not list(unclear_choices(specs))


@pytest.mark.parametrize("role", [Role.STATE, Role.ACTION])
@pytest.mark.parametrize(
    "arms",
    [
        "/arm1/joints /arm2/joints",
        "/panda_2/joints /panda_10/joints",
        "/left/joints /right/joints",
        "/robot_a/joints /robot_b/joints",
        "arm1_qpos arm2_qpos",
        "l_joint_pos r_joint_pos",
        "/arm1/twist /arm2/twist",
    ],
)
def test_both_arms_are_taken_in_one_order_whichever_is_listed_first(arms, role):
    specs = specs_of(arms, role)

    assert main_streams(specs, role) == main_streams(dict(reversed(specs.items())), role) == tuple(specs)


@pytest.mark.parametrize(
    ("recorded", "named"),
    [
        ("human_action policy_action", '["policy_action"]'),
        ("/human/command /policy/command", '["/policy/command"]'),
        ("abs_action rel_action gripper_action=1", '["rel_action", "gripper_action"]'),
        ("pi0_action spacemouse_action", '["spacemouse_action"]'),
        ("prev_action", '["prev_action"]'),
        ("/franka/command /kinova/command", '["/franka/command", "/kinova/command"]'),
    ],
)
def test_what_names_leave_open_is_shown_with_its_rig_line(recorded, named):
    [finding] = unclear_choices(specs_of(recorded))

    assert f"from = {named}" in finding.remedy


@pytest.mark.parametrize(
    ("arrays", "entry", "expected"),
    [
        ({"qpos": state(0), "human_action": state(1), "policy_action": state(2)}, "action", state(2)),
        (
            {"gripper": state(0)[:, :1], "mocap": state(1), "action": state(2)},
            "observation.state",
            np.hstack([state(1), state(0)[:, :1]]),
        ),
    ],
)
def test_the_printed_rig_line_chooses_and_ends_the_doubt(arrays, entry, expected, tmp_path):
    remedy = only(open_one(save(tmp_path / "first", arrays)), "unclear_streams").remedy
    lines = [re.findall(pattern, remedy)[-1] for pattern in (r'name = "\w+"', r"\[streams\S+", r"from = \[.*?\]")]
    (tmp_path / "rig.toml").write_text("\n".join(lines))

    rows, result = copied(tmp_path, arrays, rig=tmp_path / "rig.toml")

    np.testing.assert_array_equal(column(rows, entry), expected)
    assert "is taken to be" not in str(result.notes)
    assert remedy in " ".join(copied(tmp_path / "plain", arrays)[1].notes)


def test_a_tasks_goals_are_neither_the_action_nor_the_state_and_still_count_in_the_id(tmp_path):
    arrays = {"obs": state(0), "achieved_goal": state(1), "desired_goal": state(2), "acts": state(3)}

    rows, _ = copied(tmp_path, arrays)

    names = ("observation.state", "observation.achieved_goal", "observation.desired_goal", "action")
    np.testing.assert_array_equal([column(rows, name) for name in names], list(arrays.values()))
    as_commands = regrasp.build_episode(arrays, roles={"achieved_goal": "action", "desired_goal": "action"})
    assert episode_id(regrasp.build_episode(arrays)) == episode_id(as_commands)


POSE = np.hstack([state(1), state(2)])
MATRICES = np.tile(np.eye(4, dtype=np.float32), (len(POSE), 1, 1))
MATRICES[:, :3, 3] = state(1)


@pytest.mark.parametrize(
    ("pose", "expected"),
    [
        (dict(zip(["x", "y", "z", "roll", "pitch", "yaw"], POSE.T, strict=True)), POSE),
        ({"position": POSE[:, :3], "euler": POSE[:, 3:]}, POSE),
        ({"ee_pose": MATRICES}, MATRICES.reshape(-1, 16)),
    ],
)
def test_a_pose_beside_a_gripper_is_part_of_the_state(pose, expected, tmp_path):
    rows, _ = copied(tmp_path, {**pose, "gripper": state(0)[:, 0], "action": state(3)})

    np.testing.assert_array_equal(column(rows, "observation.state"), np.hstack([expected, state(0)[:, :1]]))
    assert not checks(open_one(tmp_path / "source"))


def test_a_position_beside_joints_is_not_taken_for_the_arms():
    episode = regrasp.build_episode({"qpos": state(0), "position": state(1), "action": state(2)})

    assert episode.streams["position"].spec.role is Role.OTHER
