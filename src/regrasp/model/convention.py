"""What a stream's numbers mean."""

from typing import Literal, TypedDict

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
