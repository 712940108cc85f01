"""Guessing what a stream is from its name, in formats that have no standard names.

States and actions are hashed into IDs, so a change here makes `regrasp rebuild` supersede episodes.
"""

import re

from regrasp.model.channels import is_force, is_gripper, is_velocity, vocabulary, words
from regrasp.model.stream import Role

_COMMAND = vocabulary(
    "action actions command commands cmd ctrl target targets goal reference references setpoint desired leader "
    "master teleop"
)
_LABEL = vocabulary(
    "reward rewards done dones success terminal terminals terminate terminated truncated timeouts discount is has "
    "intervention interventions subtask task language label instruction stage annotation"
)
_COUNTER = vocabulary("time times timestamp timestamps stamp index idx id seq counter frame step len")
_SCENE = vocabulary("object objects cube cubes env keypoint keypoints embedding camera cam initial datagen")
_ROBOT = vocabulary(
    "observation observations obs state states qpos qvel proprio joint joints arm gripper imu eef ee tcp pose "
    "effort wrench force torque torques robot agent cartesian"
)
_JOINTS = frozenset({"qpos", "joint", "joints", "q"})
_PLAIN = frozenset({"observation", "observations", "obs", "data", "steps", "robot"})


def guess_role(name: str) -> Role:
    parts = words(name)
    named = set(parts)
    if not parts or parts[-1] in _COUNTER or (named & _LABEL and not is_gripper(named)):
        return Role.LABEL
    if named & _SCENE:
        return Role.OTHER
    if named & _COMMAND:  # Among observations, an action is the one before.
        return Role.OTHER if parts[0] in ("obs", "observation", "observations") else Role.ACTION
    return Role.STATE if named & _ROBOT else Role.OTHER


def is_command(name: str) -> bool:
    return not _COMMAND.isdisjoint(words(name)) or "/in/" in name


def is_depth(name: str) -> bool:
    return "depth" in words(name)


def precedence(name: str) -> int:
    """Lowest for the stream that a policy is likeliest to mean by "the state" or "the action"."""
    named = set(words(name))
    if is_velocity(named - {"delta"}) or is_force(named):
        return 5
    if named - _PLAIN in ({"action"}, {"actions"}, {"state"}, {"proprio"}, {"qpos"}):
        return 0
    if is_gripper(named):
        return 4
    return 1 if named & _JOINTS else 3 if named == {"states"} else 2


def natural_key(name: str) -> list[int | str]:
    """Sorts `demo_2` before `demo_10`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def numbers_for(names: list[str]) -> list[int]:
    """The number at the end of each name if all have their own, as `episode_12.hdf5` does; else positions."""
    found = [re.fullmatch(r"([^0-9.]*)([0-9]{1,7})(\.[A-Za-z][\w.]*)?", name) for name in names]
    numbers = [int(match[2]) for match in found if match]
    is_numbered = len(set(numbers)) == len(names) and len({match[1] for match in found if match}) == 1
    return numbers if is_numbered else list(range(len(names)))
