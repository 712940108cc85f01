"""The columns and per-episode fields of each trainer, for the frames that are written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.align.series import runs
from regrasp.catalog.recorded import during
from regrasp.formats import control
from regrasp.recovery.rewards import FrameRewards, Story

PRESETS = ("dagger", "hil-serl", "evo-rl", "rw-rl", "openpi")
WEIGHT, INDICATOR = "frame_weight", "complementary_info.acp_indicator"
CONTROL_COLUMNS = (
    *(control.INTERVENTION, control.CONTROL_SOURCE, control.SEGMENT, "is_intervention", control.REASON),
    *(control.IS_INTERVENTION, control.CONTROL_STATE, control.COLLECTOR),
)
RANGE_FIELDS = (control.RANGES, "has_intervention", "intervention_segments", "intervention_frames")
_HAND_BACK = 2

Array = NDArray[Any]


@dataclass
class Columns:
    frames: dict[str, Array] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)


def control_columns(
    preset: str | None, story: Story, times_s: Array, policy: str | None, outcome: str | None
) -> Columns:
    """`policy` is `None` in teleoperation. With no preset, the columns are LeRobot's DAgger's."""
    is_human, reasons = during(times_s, story.takeovers), np.full(len(times_s), "", object)
    for span in story.takeovers:
        reasons[during(times_s, [span])] = span.name or ""
    found = Columns({control.REASON: reasons} if any(reasons) else {})
    if preset in ("hil-serl", "evo-rl"):
        found.frames[control.IS_INTERVENTION] = is_human.astype(np.float32)
    else:
        found.frames[control.INTERVENTION] = is_human
    if preset == "evo-rl":
        is_handed_back = ~is_human & np.append(False, is_human[:-1])
        found.frames[control.CONTROL_STATE] = (is_human + _HAND_BACK * is_handed_back).astype(np.float32)
        found.frames[control.COLLECTOR] = np.where(is_human, control.HUMAN, policy or control.HUMAN).astype(object)
        if outcome:
            found.fields[control.EPISODE_SUCCESS] = "success" if outcome == "success" else "failure"
    if preset == "rw-rl":
        spans = [(int(first), int(stop)) for first, stop in runs(is_human)]
        segments = np.full(len(times_s), -1)
        for number, (first, stop) in enumerate(spans):
            segments[first:stop] = number
        found.frames[control.CONTROL_SOURCE] = np.where(is_human, control.INTERVENTION, "policy").astype(object)
        found.frames[control.SEGMENT] = segments
        ranges = [
            {"segment_index": n, "start_frame": first, "end_frame": stop - 1} for n, (first, stop) in enumerate(spans)
        ]
        found.fields |= dict(zip(RANGE_FIELDS, (ranges, bool(spans), len(spans), int(is_human.sum())), strict=True))
    return found


def reward_columns(rewards: FrameRewards) -> dict[str, Array]:
    """LeRobot's `next.done` is set at a time-out too."""
    return {control.REWARD: rewards.reward, control.DONE: rewards.done, control.TRUNCATED: rewards.truncated}


def tagged(tasks: list[str], is_positive: Array) -> Array:
    """Evo-RL's prompt, which unmodified LeRobot and openpi take as just another task."""
    words = np.where(is_positive, "positive", "negative")
    return np.array([f"{task}\nAdvantage: {word}" for task, word in zip(tasks, words, strict=True)], object)
