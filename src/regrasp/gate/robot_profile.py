"""A robot's profile as plain records, for reports and for whatever else must know what its channels are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regrasp.gate import constants as const
from regrasp.gate.norms.appearance import Appearance
from regrasp.gate.profile.channels import channels_of
from regrasp.gate.profile.hints import Kind, is_declared_fixed
from regrasp.gate.reference import Peers


@dataclass(frozen=True)
class ChannelProfile:
    """One channel of a state or an action, in the recording's own unit. `None` means that the episodes do not show it.

    Attributes:
        is_hinted: A rig or the channel's name gave its `kind`. Otherwise its values did.
        low, high: Its declared limits, else what the episodes cover.
        scale: The unit in which the checks measure it: about its usual travel in an episode.
        resolution: One count.
        update_hz: The rate of new readings, where that is under the rate of the rows.
        wraps: It is an angle or a rotation that leaps without moving.
        is_used: Many episodes move it by more than a tremor.
        command: The stream and the channel that drive it.
    """

    stream: str
    channel: int
    name: str
    is_state: bool
    kind: Kind
    is_hinted: bool
    low: float
    high: float
    scale: float
    noise: float
    resolution: float | None
    update_hz: float | None
    wraps: bool
    is_used: bool
    command: tuple[str, int] | None


@dataclass(frozen=True)
class CameraProfile:
    """A camera that is not fixed rides on the robot. `is_declared` says that a rig gave its mount."""

    stream: str
    is_fixed: bool
    is_declared: bool


@dataclass(frozen=True)
class RobotProfile:
    """`episodes` is how many it was learned from."""

    channels: Sequence[ChannelProfile]
    cameras: Sequence[CameraProfile]
    episodes: int

    @property
    def grippers(self) -> list[ChannelProfile]:
        return [channel for channel in self.channels if channel.kind is Kind.GRIPPER]


def describe_robot(peers: Peers) -> RobotProfile:
    own, cameras = channels_of(peers), []
    commands = {state: own.keys[command] for state, command in zip(own.pairs.state, own.pairs.command, strict=True)}
    ranges = {(spec.name, number): limits for spec in own.specs for number, limits in spec.ranges.items()}
    lows, highs = np.sort(own.of_peers("low"), axis=0), np.sort(own.of_peers("high"), axis=0)
    strays = int((1 - const.WHOLE_SHARE) * len(lows))
    rates_hz = own.usual("update_hz")
    channels = [
        ChannelProfile(
            *key,
            own.names[n],
            bool(own.is_state[n]),
            Kind(own.kinds[n]),
            bool(own.hints[n] == own.kinds[n]),
            *ranges.get(key, (float(lows[strays, n]), float(highs[-1 - strays, n]))),
            scale=float(own.scale[n]),
            noise=float(own.noise[n]),
            resolution=float(own.resolution[n]) or None,
            update_hz=float(rates_hz[n]) or None,
            wraps=bool(own.is_rotation[n]),
            is_used=bool(own.is_working[n]),
            command=commands.get(n),
        )
        for n, key in enumerate(own.keys)
    ]
    for name, spec in peers.specs.items():
        is_declared = is_declared_fixed(spec) is not None
        if spec.is_camera and (is_declared or peers.norm(Appearance, name).looks):
            cameras.append(CameraProfile(name, peers.norm(Appearance, name).is_fixed, is_declared))
    return RobotProfile(channels, cameras, len(peers.measurements))
