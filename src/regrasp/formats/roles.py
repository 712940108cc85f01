"""Guessing what a stream is from its name, in formats that have no standard names.

States and actions are hashed into IDs, so a change here makes `regrasp rebuild` supersede episodes.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from regrasp.align.choosing import AXES, POSITION, is_whole
from regrasp.model.channels import is_force, is_gripper, is_rotation, is_velocity, vocabulary, words
from regrasp.model.stream import Role

TASK_WORDS = vocabulary("instruction task prompt language")
_COMMAND = vocabulary(
    "action actions command commands commanded cmd cmds ctrl target targets goal reference references setpoint "
    "setpoints desired equilibrium leader master teleop gello"
)
_MEASURED = vocabulary("follower puppet measured actual feedback")
_LABEL = vocabulary(
    "reward rewards done dones success terminal terminals terminate terminated truncated timeouts discount is has "
    "intervention interventions subtask task language label instruction stage annotation"
)
_COUNTER = vocabulary("time times timestamp timestamps stamp index idx id seq counter frame step len")
_SCENE = vocabulary("object objects cube cubes env keypoint keypoints embedding camera cam initial datagen demo")
_ROBOT = vocabulary(
    "observation observations obs state states qpos qvel proprio joint joints arm gripper imu eef ee tcp pose "
    "effort wrench force torque torques robot agent cartesian q dq endpose"
)
_JOINTS = frozenset({"qpos", "joint", "joints", "q"})
_TASK_GOALS = (("goal",), ("desired", "goal"), ("achieved", "goal"), ("infos", "goal"))
_OF_A_POSE = POSITION | {*AXES, "m", "mm", "rad", "deg"}
_EPISODE = re.compile(r"((demo|demonstration|episode|ep|traj|trajectory|rollout|trial|run)[_-]?)?[0-9]{1,7}", re.I)
_DEVICE = vocabulary("robot arm agent hand gripper joint cam camera sensor leader follower left right")


def guess_role(name: str) -> Role:
    parts = words(name)
    named = set(parts)
    if not parts or parts[-1] in _COUNTER or (named & _LABEL and not is_gripper(named)):
        return Role.LABEL
    if named & {"timestamp", "timestamps"} or parts[-1] in ("rew", "rews"):
        return Role.LABEL
    if len(parts) == 1 and parts[0] in ("ac", "acs", "act", "acts"):  # As a suffix, `act` is short for "actual".
        return Role.ACTION
    if named & _SCENE or parts[:3] == ("action", "robot", "state"):  # DROID notes the state beside each action.
        return Role.OTHER
    if _is_commanded(parts):  # Among observations, an action is the one before.
        if parts[0] in ("obs", "observation", "observations"):
            return Role.OTHER
        return Role.STATE if _is_task_goal(name) else Role.ACTION
    return Role.STATE if named & _ROBOT else Role.OTHER


def _is_task_goal(name: str) -> bool:
    """As in goal-conditioned learning, where it is observed. A topic's goal, or a servo's `goal_position`, is sent."""
    return words(name)[-2:] in _TASK_GOALS and not name.startswith("/")


def bare_pose(names: Collection[str]) -> list[str]:
    """Arrays such as `x`, `yaw` or `position`, which do not say whose they are. With no other arm, they are its."""

    def is_pose(name: str) -> bool:
        return bool(words(name)) and all(word in _OF_A_POSE or is_rotation({word}) for word in words(name))

    found = [name for name in names if is_pose(name) and guess_role(name) is Role.OTHER]
    has_arm = bool(found) and any(guess_role(name) is Role.STATE and precedence(name) < 4 for name in names)
    return found if found and not has_arm and any(map(is_signal, names)) else []


def is_signal(name: str) -> bool:
    return guess_role(name) in (Role.STATE, Role.ACTION)


def is_command(name: str) -> bool:
    return _is_commanded(words(name)) or "/in/" in name


def _is_commanded(parts: Sequence[str]) -> bool:
    """The later word wins: `teleop/follower/joints` is measured, and `follower/command` is not."""
    return next((word in _COMMAND for word in reversed(parts) if word in _COMMAND or word in _MEASURED), False)


def is_depth(name: str) -> bool:
    return "depth" in words(name)


def camera_role(name: str, shape: Sequence[int]) -> Role:
    """A depth camera also has a colour stream."""
    is_colour = shape[-1] == 3 and not {"rgb", "color", "colour"}.isdisjoint(words(name))
    return Role.DEPTH if is_depth(name) and not is_colour else Role.CAMERA


def precedence(name: str) -> int:
    """Lowest for the stream that a policy is likeliest to mean by "the state" or "the action"."""
    named = set(words(name))
    if is_velocity(named - {"delta"}) or is_force(named) or _is_task_goal(name):
        return 5
    if is_whole(name):
        return 0
    if is_gripper(named):
        return 4
    return 1 if named & _JOINTS else 3 if named == {"states"} else 2


def natural_key(name: str) -> list[int | str]:
    """Sorts `demo_2` before `demo_10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def names_a_device(name: str) -> bool:
    return not _DEVICE.isdisjoint(words(name)[:1])


def episode_groups(groups: Iterable[str], arrays_in: Callable[[str], Iterable[str]]) -> list[str]:
    """Of sibling groups of arrays, those that are episodes and not parts of one, in order."""

    def is_episode(name: str) -> bool:
        if not re.search("[0-9]", name) or names_a_device(name):
            return False
        return any(map(is_signal, arrays_in(name)))

    found = [name for name in groups if _EPISODE.fullmatch(name) or is_episode(name)]
    return sorted(found, key=natural_key) if len(found) > 1 or any(map(_EPISODE.fullmatch, found)) else []


def numbers_for(names: list[str]) -> list[int]:
    """The number at the end of each name if all have their own, as `episode_12.hdf5` does; else positions."""
    found = [re.fullmatch(r"([^0-9.]*)([0-9]{1,7})(\.[A-Za-z][\w.]*)?", name) for name in names]
    numbers = [int(match[2]) for match in found if match]
    is_numbered = len(set(numbers)) == len(names) and len({match[1] for match in found if match}) == 1
    return numbers if is_numbered else list(range(len(names)))


def is_camera_name(name: str) -> bool:
    return not {"image", "images", "img", "rgb", "depth"}.isdisjoint(words(name))
