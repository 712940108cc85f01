"""What names say about streams and channels. Only ever a hint: many datasets have no names."""

import re
from functools import lru_cache
from itertools import groupby

from regrasp.model.stream import Role, StreamSpec


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_LABEL = vocabulary(
    "next annotation complementary reward done success terminal terminated truncated discount "
    "intervention subtask task language label instruction is"
)
_BOOKKEEPING = vocabulary("time times timestamp timestamps stamp index idx id seq counter")
_ACTION = vocabulary("action actions command commands cmd ctrl")
_STATE = vocabulary(
    "observation observations obs state states qpos qvel proprio joint joints arm gripper torso chassis "
    "imu eef ee tcp pose effort wrench"
)
_FINGER = vocabulary("finger fingers thumb pinky")
_GRIPPER = _FINGER | vocabulary("gripper grippers grip claw jaw suction vacuum effector hand")
_POSE = vocabulary("pose end eef ee tcp quat orientation rotation translation xyz x y z")
_ROTATION = vocabulary("quat quaternion orientation rot rotation rotvec euler rpy rx ry rz qx qy qz qw")
_VELOCITY = vocabulary("vel velocity velocities qvel dq qd speed twist delta vx vy vz vyaw")
_PLACE = vocabulary("pos position pose")
_FORCE = vocabulary(
    "effort efforts torque torques tau force wrench current load acc accel acceleration gyro imu tactile "
    "pressure voltage temperature temperatures moment qdd"
)
_SCENE = vocabulary("environment object objects goal")
_BODY_PARTS = ("head", "neck", "waist", "torso", "base", "chassis", "leg")
_ARM = vocabulary("arm joint shoulder elbow forearm wrist j")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """`kLeftHandPinky` and `left_hand.pinky` both give left, hand, pinky."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def role_of(column: str) -> Role:
    """The role of a column of numbers."""
    parts = words(column)
    if not parts or (parts[-1] in _BOOKKEEPING and _GRIPPER.isdisjoint(parts)):
        return Role.LABEL
    if parts[0] in ("observation", "observations", "obs"):
        return Role.STATE
    if parts[0] not in _ACTION and not _LABEL.isdisjoint(parts):
        return Role.LABEL
    if not _ACTION.isdisjoint(parts):
        return Role.ACTION
    return Role.OTHER if _STATE.isdisjoint(parts) else Role.STATE


def channel_words(spec: StreamSpec, channel: int) -> set[str]:
    """The words of a channel's own name, its part's and its stream's."""
    parts = [name for name, (start, end) in spec.parts.items() if start <= channel < end]
    return set(words(" ".join([spec.name, spec.channel_name(channel), *parts])))


def is_goal(stream: str) -> bool:
    """As in `observation.goal` and Gymnasium's `desired_goal`, but not its `achieved_goal`."""
    return "goal" in words(stream) and "achieved" not in words(stream)


def is_of_the_scene(stream: str) -> bool:
    """It tells where things or goals are, which need not move when the robot does."""
    return not _SCENE.isdisjoint(words(stream))


def is_gripper(name_words: set[str]) -> bool:
    """A hand's or an effector's pose is where the gripper is, not how far it is open."""
    return not _FINGER.isdisjoint(name_words) or (not _GRIPPER.isdisjoint(name_words) and _POSE.isdisjoint(name_words))


def is_velocity(name_words: set[str]) -> bool:
    """A twist's channels are called `linear_x` and `angular_z`."""
    is_twist = {"linear", "angular"} & name_words and {"x", "y", "z"} & name_words and _PLACE.isdisjoint(name_words)
    return bool(is_twist) or not _VELOCITY.isdisjoint(name_words)


def is_rotation(name_words: set[str]) -> bool:
    """Orientations in space, which have several spellings for one pose."""
    return not _ROTATION.isdisjoint(name_words) and _FINGER.isdisjoint(name_words)


def is_force(name_words: set[str]) -> bool:
    """Forces, currents and accelerations, which leap at every contact and are noisy at rest."""
    return not _FORCE.isdisjoint(name_words)


def parts_from_names(channels: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    """Slices such as `left_arm` and `gripper`; none unless every channel has a part and each part is one run."""
    parts: dict[str, tuple[int, int]] = {}
    position = 0
    for part, run in groupby(channels, _part_of):
        if part is None or part in parts:
            return {}
        parts[part] = position, position + len(list(run))
        position = parts[part][1]
    return parts


def _part_of(channel: str) -> str | None:
    name = set(words(channel))
    side = next((f"{side}_" for side in ("left", "right") if side in name), "")
    if is_gripper(name):
        return side + ("hand" if "hand" in name else "gripper")
    if not _ARM.isdisjoint(name):
        return f"{side}arm" if side else "single_arm"
    return next((side + part for part in _BODY_PARTS if part in name), None)
