"""What a stream's numbers mean."""

from typing import Any, Literal, TypedDict, cast, get_args

Space = Literal["joint", "end_effector"]
Mode = Literal["absolute", "delta", "velocity"]
RotationForm = Literal["quat_xyzw", "quat_wxyz", "euler_xyz", "rotvec", "rot6d", "matrix"]

ROTATION_CHANNELS: dict[str, tuple[str, ...]] = {
    "quat_xyzw": ("qx", "qy", "qz", "qw"),
    "quat_wxyz": ("qw", "qx", "qy", "qz"),
    "euler_xyz": ("roll", "pitch", "yaw"),
    "rotvec": ("rx", "ry", "rz"),
    "rot6d": ("r11", "r21", "r31", "r12", "r22", "r32"),
    "matrix": ("r11", "r12", "r13", "r21", "r22", "r23", "r31", "r32", "r33"),
}


class Gripper(TypedDict):
    """The values at which one channel is closed and open."""

    channel: int
    closed: float
    open: float


class Convention(TypedDict, total=False):
    """Plain JSON. A key that is absent is not known.

    Attributes:
        mode: A delta is the step from the measured state to the target, along the axes of the stream's frame.
        position_at, rotation_at: The first channel of each position and of each rotation.
        to_shared: The pose of the stream's frame in the shared one: x, y, z in metres, then qx, qy, qz, qw.
    """

    space: Space
    mode: Mode
    rotation: RotationForm
    position_at: list[int]
    rotation_at: list[int]
    grippers: list[Gripper]
    to_shared: list[float]


def valid_convention(declared: Any, width: int) -> Convention | None:
    """`None` unless `declared` is a convention that fits a stream of this width."""

    def fits(starts: Any, size: int) -> bool:
        return all(type(start) is int and 0 <= start <= width - size for start in starts)

    try:
        choices = {"space": Space, "mode": Mode, "rotation": RotationForm}
        turns, grippers = declared.get("rotation_at", []), declared.get("grippers", [])
        shared = declared.get("to_shared", [0, 0, 0, 0, 0, 0, 1])
        is_valid = (
            declared.keys() <= Convention.__annotations__.keys()
            and all(declared[key] in get_args(kind) for key, kind in choices.items() if key in declared)
            and fits(declared.get("position_at", []), 3)
            and (not turns or fits(turns, len(ROTATION_CHANNELS[declared["rotation"]])))
            and fits([gripper["channel"] for gripper in grippers], 1)
            and all(0 < abs(gripper["open"] - gripper["closed"]) < 1e30 for gripper in grippers)
            and len(shared) == 7
            and all(abs(number) < 1e30 for number in shared)
            and any(shared[3:])
        )
    except (AttributeError, KeyError, TypeError):
        return None
    return cast(Convention, declared) if is_valid else None
