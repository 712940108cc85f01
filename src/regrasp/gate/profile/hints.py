"""What a rig declares of a stream's channels, or failing that, what their names suggest."""

from enum import StrEnum

import numpy as np

from regrasp.align.series import Array
from regrasp.model.channels import channel_words, is_force, is_gripper, is_velocity, vocabulary, words
from regrasp.model.stream import StreamSpec

_FIXED = vocabulary("fixed static world")
_RIDING = vocabulary("wrist hand gripper tool arm ee eef tcp flange head")


class Kind(StrEnum):
    """A step is a change of position in one row. A force is any load, current, voltage or temperature."""

    POSITION = "position"
    VELOCITY = "velocity"
    STEP = "step"
    GRIPPER = "gripper"
    FORCE = "force"
    CONSTANT = "constant"


def hinted_kinds(spec: StreamSpec) -> Array:
    """For each channel a `Kind`, or an empty text if only its values can tell."""
    declared = {gripper["channel"] for gripper in spec.convention.get("grippers", ())}
    modes = {"absolute": Kind.POSITION, "velocity": Kind.VELOCITY, "delta": Kind.STEP}
    mode = modes.get(spec.convention.get("mode", ""), "")

    def kind(channel: int) -> str:
        named = channel_words(spec, channel)
        if channel in declared:
            return Kind.GRIPPER
        if is_force(named):
            return Kind.FORCE
        if is_velocity(named) and mode in ("", Kind.POSITION):
            return Kind.STEP if "delta" in named else Kind.VELOCITY
        return Kind.GRIPPER if is_gripper(named) else mode

    return np.array([kind(channel) for channel in range(spec.width)], "U8")


def is_declared_fixed(camera: StreamSpec | None) -> bool | None:
    """By the frame on which it is mounted; `None` if that does not say."""
    named = set(words(camera.frame or "")) if camera else set()
    return False if named & _RIDING else True if named & _FIXED else None
