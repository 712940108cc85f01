"""An episode's motion on a steady clock, and which of a task's channels are its body and its grippers."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from regrasp.align.series import fill_invalid, make_continuous
from regrasp.gate.learning import learn_profile
from regrasp.gate.reference import thinned
from regrasp.model.channels import channel_words, is_force, is_gripper, is_velocity
from regrasp.model.episode import Episode, Manifest
from regrasp.model.stream import Clock, Role, Signal, StreamSpec, steady_times_ns

Array = NDArray[Any]

_MOST_HZ, _MOST_SAMPLES, _MOST_CHANNELS = 50, 200_000, 64
_PROFILED = 16
_SMOOTH_S = 0.1
_ACTIVE_SHARE = 0.3
_LEAST_SHARE = 0.1
_ARM = re.compile(r"(?<![a-z])(left|right|(arm|robot)\d)(?![a-z0-9])")


@dataclass(frozen=True)
class MotionChannel:
    """`hand` is `left`, `right` or empty for a gripper's channel, and `None` for any other.

    `arm` is what its name calls its arm, such as `left` or `arm1`, or empty.
    """

    key: str
    is_command: bool
    is_velocity: bool
    hand: str | None
    arm: str
    closes_upwards: bool | None


@dataclass(frozen=True, eq=False)
class EpisodeMotion:
    rate_hz: float
    duration_s: float
    channels: Sequence[MotionChannel]
    values: Array
    has_invalid_gripper: bool

    def columns(self, keys: Sequence[str]) -> Array:
        places = {channel.key: number for number, channel in enumerate(self.channels)}
        return self.values[:, [places[key] for key in keys]].astype(np.float64)

    def smoothed(self, values: Array) -> Array:
        return np.asarray(gaussian_filter1d(values, max(_SMOOTH_S * self.rate_hz, 0.5), axis=0, mode="nearest"))


@dataclass(frozen=True)
class GripperChannels:
    """The mean of `keys`, which is 0 at `low` and 1 at `high`. `measured` is its state, beside commands."""

    name: str
    keys: list[str]
    low: float
    high: float
    measured: list[str]
    closes_upwards: bool | None
    is_inferred: bool

    def level(self, motion: EpisodeMotion) -> Array:
        return np.asarray((motion.columns(self.keys).mean(axis=1) - self.low) / (self.high - self.low))


@dataclass(frozen=True)
class RobotBody:
    """`scales` make the channels comparable. `is_velocity` if nothing says where the robot is, only how it moves."""

    keys: list[str]
    scales: list[float]
    is_velocity: bool
    grippers: list[GripperChannels]

    def fits(self, motion: EpisodeMotion) -> bool:
        wanted = {*self.keys, *(key for one in self.grippers for key in (*one.keys, *one.measured))}
        return wanted <= {channel.key for channel in motion.channels}

    def pose(self, motion: EpisodeMotion) -> Array:
        scaled = motion.columns(self.keys) / self.scales
        return np.cumsum(scaled, axis=0) / motion.rate_hz if self.is_velocity else scaled

    def place(self, motion: EpisodeMotion) -> Array:
        """Where the body is and how far its grippers are open, for each row."""
        return np.column_stack([self.pose(motion), *(gripper.level(motion) for gripper in self.grippers)])

    def speed(self, motion: EpisodeMotion) -> Array:
        return np.asarray(
            np.linalg.norm(np.gradient(motion.smoothed(self.pose(motion)), axis=0), axis=1) * motion.rate_hz
        )


def motion_of(episode: Episode) -> EpisodeMotion | None:
    """`None` if it has no states or actions, or too few samples."""
    signals = [s for s in episode.signals(Role.STATE, Role.ACTION) if len(s) > 2 and s.spec.width <= _MOST_CHANNELS]
    duration_s = episode.duration_s
    rate_hz = min(episode.manifest.rate_hz, _MOST_HZ, _MOST_SAMPLES / max(duration_s, 1e-9))
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    channels, columns, is_invalid = [], [], False
    for signal in signals if len(times_s) > 4 else ():
        own_s, recorded = np.maximum.accumulate(signal.times_s), signal.matrix
        clean = fill_invalid(recorded).clip(-1e30, 1e30)
        continuous = make_continuous(clean)
        for number in range(signal.spec.width):
            if channel := _channel(signal, number):
                channels.append(channel)
                columns.append(np.interp(times_s, own_s, (continuous if channel.hand is None else clean)[:, number]))
                is_invalid |= channel.hand is not None and not np.isfinite(recorded[:, number]).all()
    if not channels:
        return None
    return EpisodeMotion(
        rate_hz, duration_s, channels, np.nan_to_num(np.stack(columns, axis=1)).astype(np.float32), is_invalid
    )


def fit_body(motions: Sequence[EpisodeMotion]) -> RobotBody:
    """From episodes of one task that have the same channels."""
    channels = motions[0].channels
    pooled = np.concatenate([motion.values[:: max(len(motion.values) // 500, 1)] for motion in motions])
    low, high = np.quantile(pooled, [0.01, 0.99], axis=0)
    travel = np.quantile([np.ptp(motion.values, axis=0) for motion in motions], 0.75, axis=0)
    noise = np.median([np.median(np.abs(np.diff(motion.values, 2, axis=0)), axis=0) for motion in motions], axis=0)
    moves = (travel > 10 * noise) & (travel > 0) & (high > low)
    hands = _hands(channels, motions)
    taken = {number for numbers in hands.values() for number in numbers}
    free = [n for n, c in enumerate(channels) if c.hand is None and n not in taken and moves[n]]
    ranks = {n: (channels[n].is_velocity, channels[n].is_command) for n in free}
    chosen = [n for n in free if ranks[n] == min(ranks.values())]
    # A joint that barely moves must not count as much as one that does the work.
    widest: dict[str, float] = defaultdict(float)
    for number in chosen:
        widest[_stream(channels[number])] = max(widest[_stream(channels[number])], float(high[number] - low[number]))
    scales = [max(float(high[n] - low[n]), 0.5 * widest[_stream(channels[n])]) for n in chosen]
    grippers = _grippers(channels, hands, motions, travel * moves)
    return RobotBody([channels[n].key for n in chosen], scales, any(channels[n].is_velocity for n in chosen), grippers)


def _channel(signal: Signal, number: int) -> MotionChannel | None:
    spec, named = signal.spec, channel_words(signal.spec, number)
    if is_force(named):
        return None
    declared = next((one for one in spec.convention.get("grippers", ()) if one["channel"] == number), None)
    is_hand = bool(declared) or is_gripper(named)
    if is_hand and spec.role is Role.STATE and is_velocity(named):
        return None
    return MotionChannel(
        key=f"{spec.name}:{number}",
        is_command=spec.role is Role.ACTION,
        is_velocity=is_velocity(named) or spec.convention.get("mode") in ("delta", "velocity"),
        hand=next((side for side in ("left", "right") if side in named), "") if is_hand else None,
        arm=arm[0] if (arm := _ARM.search(f"{spec.name} {spec.channel_name(number)}".lower())) else "",
        closes_upwards=declared["closed"] > declared["open"] if declared else None,
    )


def _stream(channel: MotionChannel) -> str:
    return channel.key.rpartition(":")[0]


def _hands(channels: Sequence[MotionChannel], motions: Sequence[EpisodeMotion]) -> dict[str, list[int]]:
    """By name; or, with no such names, as the gate's profile of the robot has them."""
    hands = defaultdict(list)
    for number, channel in enumerate(channels):
        if channel.hand is not None:
            hands[channel.hand or channel.arm].append(number)
    if hands:
        return hands
    streams = {name: [n for n, c in enumerate(channels) if _stream(c) == name] for name in map(_stream, channels)}
    grippers = learn_profile(_as_episode(motion, streams) for motion in thinned(motions, _PROFILED)).grippers
    joints = {one.command: (one.stream, one.channel) for one in grippers if one.command}
    for one in grippers:  # A command goes with the joint that it drives.
        stream, place = joints.get((one.stream, one.channel), (one.stream, one.channel))
        joint = channels[streams[stream][place]]
        name = joint.arm or f"channel {joint.key.rpartition(':')[2]}"
        hands[name].append(streams[one.stream][one.channel])
    return hands


def _as_episode(motion: EpisodeMotion, streams: Mapping[str, list[int]]) -> Episode:
    times_ns, signals = steady_times_ns(len(motion.values), motion.rate_hz), {}
    for name, numbers in streams.items():
        role = Role.ACTION if motion.channels[numbers[0]].is_command else Role.STATE
        spec = StreamSpec(name, role, "float32", (len(numbers),))
        signals[name] = Signal(spec, times_ns, Clock.SYNTHETIC, motion.values[:, numbers])
    return Episode(Manifest("", motion.rate_hz), signals)


def _grippers(
    channels: Sequence[MotionChannel], hands: dict[str, list[int]], motions: Sequence[EpisodeMotion], travel: Array
) -> list[GripperChannels]:
    """Commands are crisper than measurements. A hand that only trembles beside one that works is left out."""
    found, reaches = [], []
    for side, numbers in hands.items():
        commanded, measured = (
            _together([n for n in numbers if channels[n].is_command == c and travel[n]], motions) for c in (True, False)
        )
        if not (own := commanded or measured):
            continue
        levels = [motion.values[:, own].mean(axis=1) for motion in motions]
        low, high = (
            np.quantile([level.min() for level in levels], 0.25),
            np.quantile([level.max() for level in levels], 0.75),
        )
        if high > low:
            first = channels[own[0]]
            name = side if side.startswith("channel") else f"{side} gripper".strip()
            keys, states = ([channels[n].key for n in group] for group in (own, measured if commanded else ()))
            found.append(
                GripperChannels(name, keys, float(low), float(high), states, first.closes_upwards, first.hand is None)
            )
            reaches.append(np.quantile([np.ptp(level) for level in levels], 0.75))
    return [one for one, reach in zip(found, reaches, strict=True) if reach >= _ACTIVE_SHARE * max(reaches)]


def _together(numbers: list[int], motions: Sequence[EpisodeMotion]) -> list[int]:
    """The fingers that move with the one that moves most; two jaws may mirror each other, and would cancel."""
    if len(numbers) < 2:
        return numbers
    values = np.concatenate([motion.values[:, numbers] - motion.values[:, numbers].mean(axis=0) for motion in motions])
    products = (values.T.astype(np.float64) @ values)[values.std(axis=0).argmax()]
    return [
        number for number, product in zip(numbers, products, strict=True) if product > _LEAST_SHARE * products.max()
    ]
