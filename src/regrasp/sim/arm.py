"""A four-joint arm with a gripper that moves a block onto a plate. Metres and radians."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

CHANNELS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "gripper")
SHOULDER_HEIGHT, UPPER_ARM, FOREARM, HAND = 0.10, 0.20, 0.18, 0.08
BLOCK_SIZE = 0.04
_SERVO_LAG_S = 0.06
_SENSOR_NOISE = 0.0005
_GRASP, _RELEASE = 0.36, 0.80  # As shares of the episode.


@dataclass(frozen=True, eq=False)
class ArmMotion:
    """One attempt, a row for each frame: joints as commanded, as they were and as measured, and the scene."""

    commands: Array
    joints: Array
    measured: Array
    block: Array
    plate: Array


def link_points(joints: Array) -> Array:
    """The shoulder, elbow, wrist and fingertip of one pose, as `(4, 3)`."""
    pitch = np.cumsum(joints[1:4])
    lengths = np.array([UPPER_ARM, FOREARM, HAND])
    reach = np.concatenate([[0], np.cumsum(lengths * np.cos(pitch))])
    height = SHOULDER_HEIGHT + np.concatenate([[0], np.cumsum(lengths * np.sin(pitch))])
    return np.stack([reach * np.cos(joints[0]), reach * np.sin(joints[0]), height], axis=1)


def pick_and_place(frames: int, rate_hz: float, random: np.random.Generator) -> ArmMotion:
    block = np.array([random.uniform(0.20, 0.26), random.uniform(-0.17, -0.09), BLOCK_SIZE / 2])
    plate = np.array([random.uniform(0.20, 0.25), random.uniform(0.11, 0.17), BLOCK_SIZE / 2])
    home = np.array([0.17, 0.0, 0.16]) + random.normal(0, 0.008, 3)
    above = np.array([0, 0, random.uniform(0.09, 0.12)])
    waypoints = np.array([home, block + above, block, block, block + above, plate + above, plate, plate, home])
    moments = np.array([0, 0.18, 0.32, 0.38, 0.48, 0.66, 0.77, 0.83, 1])
    progress = np.linspace(0, 1, frames)
    leg = np.interp(progress, moments, np.arange(len(moments)))
    eased = np.floor(leg) + (1 - np.cos(np.pi * (leg % 1))) / 2
    tips = np.stack([np.interp(eased, np.arange(len(moments)), axis) for axis in waypoints.T], axis=1)
    is_holding = (progress >= _GRASP) & (progress < _RELEASE)
    commands = np.column_stack([_joints_for(tips), np.where(is_holding, 0.0, 1.0)])
    joints = commands.copy()
    follow = 1 - np.exp(-1 / (rate_hz * _SERVO_LAG_S))
    for frame in range(1, frames):
        joints[frame] = joints[frame - 1] + follow * (commands[frame - 1] - joints[frame - 1])
    carried = np.array([link_points(pose)[-1] for pose in joints])
    blocks = np.where(is_holding[:, None], carried, np.where((progress < _GRASP)[:, None], block, plate))
    return ArmMotion(commands, joints, joints + random.normal(0, _SENSOR_NOISE, joints.shape), blocks, plate)


def _joints_for(tips: Array) -> Array:
    """Elbow up, with the hand pointing down."""
    reach, height = np.hypot(tips[:, 0], tips[:, 1]), tips[:, 2] + HAND - SHOULDER_HEIGHT
    elbow = -np.arccos((reach**2 + height**2 - UPPER_ARM**2 - FOREARM**2) / (2 * UPPER_ARM * FOREARM))
    lift = np.arctan2(height, reach) - np.arctan2(FOREARM * np.sin(elbow), UPPER_ARM + FOREARM * np.cos(elbow))
    return np.column_stack([np.arctan2(tips[:, 1], tips[:, 0]), lift, elbow, -np.pi / 2 - lift - elbow])
