"""The faults that `faults.py` plants: each kind's strengths, and the checks that count as naming its cause."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, STATE


@dataclass(frozen=True)
class Site:
    """Where one fault goes: a random camera, moment and pair of the joints that the task uses most."""

    bench: object
    random: np.random.Generator
    camera: str
    joint: int
    other_joint: int
    at_s: float
    donor: Callable

    @property
    def robot(self):
        return self.bench.robot

    def streams(self, where):
        """Where the commands are not the joints' own, a fault of the joints goes into the state."""
        return {"state": (STATE,), "action": (ACTION,), "both": (STATE, ACTION)}[
            where if self.robot.has("commands") else "state"
        ]

    def past_limit(self, recording, share):
        low, high = (limit[self.joint] for limit in self.bench.limits)
        return high + share * (high - low) - recording.signals[STATE][:, self.joint].max()

    def travel(self, recording):
        return float(np.ptp(recording.signals[STATE][:, self.joint]))


@dataclass(frozen=True)
class Kind:
    """`needs` names what a robot must have. A fault that needs no `pictures` is planted without decoding any."""

    name: str
    checks: tuple[str, ...]
    strengths: tuple
    plant: Callable
    pictures: bool = False
    needs: str = ""


def _same_length(values, frames):
    return values[:frames] if len(values) >= frames else values[np.arange(frames) * len(values) // frames]


def _pause(r, at_s, length_s, site):
    """A velocity is zero while the robot waits."""
    held = faults.pause(r, at_s, length_s)
    first = min(round(at_s * r.rate_hz), len(r.times_s) - 1)
    for stream, channels in site.robot.rates.items():
        held.signals[stream][first : first + round(length_s * r.rate_hz) + 1, channels] = 0
    return held


def _motionless(r, _, site):
    return _pause(r.take(np.arange(1)), 0, len(r.times_s) / r.rate_hz, site)


def _noisy(r, share, site, channels=None):
    values = r.signals[STATE].copy()
    channels = [site.joint] if channels is None else channels
    values[:, channels] += site.random.normal(
        0, share * np.ptp(values[:, channels], axis=0), (len(values), len(channels))
    )
    return faults.with_signal(r, STATE, values)


def _reversed_time(r, back_s, site):
    return replace(r, times_s=np.where(r.times_s > site.at_s, r.times_s - back_s, r.times_s).astype(np.float32))


def _skewed(r, skew_ms, _):
    return faults.with_signal(r, "timestamp.wrist", r.signals["timestamp.wrist"] + skew_ms / 1000)


def _moved(r, strength, site):
    share, turn_deg = strength
    angle = site.random.uniform(0, 2 * math.pi)
    return faults.move_camera(r, site.robot.fixed_camera, share * math.cos(angle), share * math.sin(angle), turn_deg)


def _offset(r, strength, site):
    degrees, where = strength
    streams = site.streams(where if site.robot.has("position_actions") else "state")
    return faults.recalibrate(
        r, site.joint, offset=math.radians(degrees) * site.bench.radian * site.random.choice([-1, 1]), streams=streams
    )


def _dead(r, how, site):
    held = faults.freeze_signal(r, site.at_s / 2 if how == "midway" else 0, 999, channel=site.joint)
    return faults.recalibrate(held, site.joint, gain=0) if how == "zero" else held


def _near_copy(_, how, site):
    copy = faults.excerpt(
        site.donor(), *{"encoded again": (0, 1), "trimmed": (0.1, 0.85), "trimmed, noisy": (0.15, 1)}[how]
    )
    copy = _noisy(copy, 0.001, site, list(range(site.robot.joints))) if "noisy" in how else copy
    return faults.expose(copy, site.camera, 1.02) if site.camera else copy


def _pictures(change):
    return lambda r, strength, site: faults.with_camera(
        r, site.camera, np.ascontiguousarray(change(r.cameras[site.camera], strength))
    )


_FLIPS = {"vertical": (1,), "horizontal": (2,), "half a turn": (1, 2)}

# Faults that are planted in the written files; `fault_episodes.py` does that.
UNDECODABLE = Kind(
    "undecodable video", ("undecodable_video", "unreadable"), (0.05, 0.3), lambda r, *_: r, needs="video"
)
OUT_OF_RANGE = Kind(
    "out of range",
    ("out_of_range",),
    (0.05, 0.2),
    lambda r, share, s: faults.recalibrate(r, s.joint, offset=s.past_limit(r, share)),
)

BASIC = (
    Kind("long pause", ("long_pause",), (3, 5, 8), lambda r, length, s: _pause(r, s.at_s, length, s), True),
    Kind("idle start", ("idle_start",), (4, 6, 9), lambda r, length, s: _pause(r, 0, length, s), True),
    Kind("idle end", ("idle_end",), (4, 6, 9), lambda r, length, s: _pause(r, 999, length, s), True),
    Kind("never moves", ("no_motion",), (None,), _motionless, True),
    Kind("spike", ("spike",), (0.3, 0.6, 2), lambda r, k, s: faults.spike(r, s.at_s, k * s.travel(r), channel=s.joint)),
    Kind("jump", ("jump",), (0.4, 0.8, 2), lambda r, k, s: faults.jump(r, s.at_s, k * s.travel(r), channel=s.joint)),
    Kind(
        "NaN or infinity",
        ("non_finite",),
        (math.nan, math.inf),
        lambda r, v, s: faults.spike(r, s.at_s, v, channel=s.joint),
    ),
    OUT_OF_RANGE,
    Kind("noisy joint", ("unusual_noise",), (0.03, 0.06, 0.12), _noisy),
    Kind("gap in time", ("time_gap",), (0.5, 1, 2), lambda r, length, s: faults.drop_frames(r, s.at_s, length), True),
    Kind("time runs back", ("time_reversal",), (0.4, 1), _reversed_time),
    Kind(
        "wrong rate",
        ("wrong_rate",),
        (0.7, 1.5),
        lambda r, factor, _: replace(r, times_s=r.times_s * np.float32(factor)),
    ),
    Kind("camera skew", ("camera_skew",), (15, 30, 80), _skewed, needs="camera_times"),
    Kind(
        "too short", ("too_short",), (0.3, 0.7), lambda r, length, _: r.take(np.arange(round(length * r.rate_hz))), True
    ),
    Kind("blank task", ("blank_task",), ("",), lambda r, task, _: replace(r, task=task), needs="task"),
    Kind(
        "short video",
        ("video_length",),
        (1, 5, 40),
        _pictures(lambda pictures, lost: pictures[: max(len(pictures) - lost, 1)]),
        True,
    ),
    UNDECODABLE,
    Kind("exact duplicate", ("duplicate",), (None,), lambda r, _, s: s.donor(pictures=False)),
)
DEEP = (
    Kind(
        "camera lag",
        ("camera_lag",),
        (0.1, -0.1, 0.2, 0.3, 0.5),
        lambda r, lag, s: faults.delay_camera(r, s.camera, lag),
        True,
    ),
    Kind(
        "action lag",
        ("action_lag",),
        (0.2, -0.2, 0.5),
        lambda r, lag, _: faults.with_signal(r, ACTION, faults.delayed(r.signals[ACTION], -round(lag * r.rate_hz))),
    ),
    Kind(
        "another episode's video",
        ("foreign_video", "duplicate_video"),
        (None,) * 3,
        lambda r, _, s: faults.with_camera(r, s.camera, _same_length(s.donor().cameras[s.camera], len(r.times_s))),
        True,
    ),
    Kind(
        "another episode's actions",
        ("foreign_actions",),
        (None,) * 3,
        lambda r, _, s: faults.with_signal(
            r, ACTION, _same_length(s.donor(pictures=False).signals[ACTION], len(r.times_s))
        ),
    ),
    Kind("camera moved", ("camera_moved",), ((0.04, 0), (0.08, 0), (0.15, 0), (0, 7)), _moved, True, "fixed_camera"),
    Kind(
        "cameras swapped",
        ("cameras_swapped",),
        (None,) * 3,
        lambda r, *_: faults.swap_cameras(r, *r.cameras),
        True,
        "cameras",
    ),
    Kind("joint offset", ("joint_offset",), ((15, "state"), (45, "state"), (45, "both"), (90, "both")), _offset),
    Kind(
        "joint reversed",
        ("joint_reversed",),
        ("state", "action", "both"),
        lambda r, where, s: faults.recalibrate(r, s.joint, gain=-1, streams=s.streams(where)),
    ),
    Kind(
        "units changed",
        ("units_changed",),
        ((57.296, "state"), (57.296, "both"), (0.017453, "both")),
        lambda r, how, s: faults.recalibrate(r, slice(s.robot.joints), gain=how[0], streams=s.streams(how[1])),
    ),
    Kind(
        "joints swapped",
        ("joints_swapped",),
        ("state", "action", "both"),
        lambda r, where, s: faults.swap_joints(r, s.joint, s.other_joint, streams=s.streams(where)),
    ),
    Kind("frozen state", ("frozen_state",), (0.5, 1, 3), lambda r, length, s: faults.freeze_signal(r, s.at_s, length)),
    Kind("dead joint", ("dead_joint",), ("held", "zero", "midway"), _dead),
    Kind("saturation", ("saturation",), (0.2, 0.35, 0.5), lambda r, share, s: faults.saturate(r, s.joint, share)),
    Kind(
        "gripper chatter",
        ("gripper_chatter",),
        ((1, 0.1), (2, 0.2), (3, 0.03)),
        lambda r, how, s: faults.chatter(r, s.robot.gripper[0], s.at_s, *how),
        needs="gripper",
    ),
    Kind(
        "gripper never responds",
        ("gripper_unresponsive",),
        (None,) * 2,
        lambda r, _, s: faults.freeze_signal(r, 0, 999, channel=s.robot.gripper[1]),
        needs="gripper_state",
    ),
    Kind(
        "frozen video",
        ("frozen_video",),
        (0.4, 1, 3),
        lambda r, t, s: faults.freeze_camera(r, s.camera, s.at_s, t),
        True,
    ),
    Kind(
        "black video",
        ("black_video",),
        (0.1, 0.5, 3),
        lambda r, t, s: faults.black_out_camera(r, s.camera, s.at_s, t),
        True,
    ),
    Kind(
        "lost focus", ("lost_focus",), (0.005, 0.01, 0.02), lambda r, share, s: faults.defocus(r, s.camera, share), True
    ),
    Kind("exposure", ("exposure",), (0.2, 0.4, 2, 4), lambda r, gain, s: faults.expose(r, s.camera, gain), True),
    Kind(
        "covered lens",
        ("covered_lens",),
        (0.4, 0.7, 1),
        lambda r, share, s: faults.cover_lens(r, s.camera, share),
        True,
    ),
    Kind(
        "red and blue swapped",
        ("swapped_colours",),
        (None,) * 2,
        _pictures(lambda pictures, _: pictures[..., ::-1]),
        True,
    ),
    Kind(
        "flipped",
        ("flipped_video",),
        tuple(_FLIPS),
        _pictures(lambda pictures, how: np.flip(pictures, _FLIPS[how])),
        True,
    ),
    Kind("cut off", ("cut_off",), (0.35, 0.5, 0.65), lambda r, share, _: faults.excerpt(r, 0, share), True),
    Kind(
        "near duplicate",
        ("near_duplicate", "duplicate"),
        ("encoded again", "trimmed", "trimmed, noisy"),
        _near_copy,
        True,
    ),
)
_OF_A_CAMERA = {"video_length", "camera_lag", "foreign_video", "frozen_video", "black_video", "lost_focus", "exposure"}
_OF_A_CAMERA |= {"covered_lens", "swapped_colours", "flipped_video"}
KINDS = {k.name: replace(k, needs="video") if k.checks[0] in _OF_A_CAMERA else k for k in (*BASIC, *DEEP)}

# Faults that begin at some episode and last. Each must be named with its first episode.
LASTING = (
    ("camera moved", (0.05, 0)),
    ("joint offset", (90, "both")),
    ("cameras swapped", None),
    ("joint reversed", "both"),
)
