"""The names of the columns and labels that say who was in control, and what each frame earned and weighs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.catalog.recorded import TAKEOVER
from regrasp.formats import control
from regrasp.recovery.rewards import FrameRewards

WEIGHT, INDICATOR = "frame_weight", "complementary_info.acp_indicator"
CONTROL_COLUMNS = (
    *(control.INTERVENTION, control.CONTROL_SOURCE, control.SEGMENT, "is_intervention", control.REASON),
    *(control.IS_INTERVENTION, control.CONTROL_STATE, control.COLLECTOR),
)
RANGE_FIELDS = (control.RANGES, "has_intervention", "intervention_segments", "intervention_frames")
IDLE_PHASE, RECORDED_PHASE = "idle", "recorded_phase"
GRASP, RELEASE = "grasp", "release"
STRUCTURE_KEYS = (
    *("phase_number", "retry", TAKEOVER, "takeover_phase", "handed_back", "recovery_held", "lead_up", "hand_back"),
    *(GRASP, RELEASE),
)
"""These labels number and tie together the spans that `annotate` writes, and say nothing in words."""

Array = NDArray[Any]
_TAG = "\nAdvantage: "


def reward_columns(rewards: FrameRewards) -> dict[str, Array]:
    """LeRobot's `next.done` is set at a time-out too."""
    return {control.REWARD: rewards.reward, control.DONE: rewards.done, control.TRUNCATED: rewards.truncated}


def tagged(tasks: list[str], is_positive: Array) -> Array:
    """Evo-RL's prompt, which unmodified LeRobot and openpi take as just another task."""
    words = np.where(is_positive, "positive", "negative")
    return np.array([f"{task}{_TAG}{word}" for task, word in zip(tasks, words, strict=True)], object)


def has_tags(tasks: Iterable[str | None]) -> bool:
    return any(task and task.endswith((f"{_TAG}positive", f"{_TAG}negative")) for task in tasks)
