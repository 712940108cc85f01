"""What the recorder and the reader of its files agree on. This needs none of the ROS libraries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

HEADER, STREAMS, EVENTS = "regrasp.recording", "regrasp.streams", "/regrasp/events"
VERSION = 2


@dataclass(frozen=True)
class RecordingHeader:
    """What is known of an episode when it begins. With `sim_fps`, the devices' times are the simulator's."""

    task: str
    regime: str | None
    embodiment: str | None
    simulated: bool | None
    sim_fps: float | None
    context: Mapping[str, Any]
