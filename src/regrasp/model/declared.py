"""What a rig declares of each channel for the gate, in place of what that would learn."""

from typing import TypedDict

from regrasp.model.stream import StreamSpec

DECLARED = "rig_profile"
"""The key in a stream's `extra`. Its entries go by the channel's name, so they survive reordering."""


class Declared(TypedDict, total=False):
    resolution: float
    update_hz: float
    command: str


def declared_channels(spec: StreamSpec) -> list[Declared]:
    entries = spec.extra.get(DECLARED)
    return [entries.get(spec.channel_name(channel), {}) for channel in range(spec.width)] if entries else []
