"""A signal's value at other times."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from regrasp.align import rotations
from regrasp.align.units import in_si
from regrasp.model.channels import channel_words, is_rotation
from regrasp.model.convention import ROTATION_CHANNELS
from regrasp.model.stream import Role, Signal

Nanoseconds = NDArray[np.int64]
_ROUNDING_NS = 1000


def latest(times_ns: Nanoseconds, wanted_ns: Nanoseconds) -> NDArray[np.intp]:
    """The last sample at or before each time; -1 before the first."""
    return np.searchsorted(np.maximum.accumulate(times_ns), wanted_ns + _ROUNDING_NS, "right") - 1


def nearest(times_ns: Nanoseconds, wanted_ns: Nanoseconds) -> NDArray[np.intp]:
    ordered = np.maximum.accumulate(times_ns)
    return np.searchsorted(ordered[:-1] + np.diff(ordered) // 2, wanted_ns)


def is_continuous(signal: Signal) -> bool:
    """Measurements are. Commands, counts and flags hold until the next one."""
    spec = signal.spec
    is_measured = spec.role is Role.STATE or (spec.role is Role.OTHER and "rotation_at" in spec.convention)
    return is_measured and signal.values.dtype.kind == "f"


def interpolated(signal: Signal, wanted_ns: Nanoseconds) -> Signal:
    """Linear for numbers, along the shortest arc for rotations, and flat beyond the ends."""
    spec, times_ns = signal.spec, np.maximum.accumulate(signal.times_ns)
    before = latest(times_ns, wanted_ns).clip(0)
    after = np.minimum(before + 1, len(signal) - 1)
    share = ((wanted_ns - times_ns[before]) / np.maximum(times_ns[after] - times_ns[before], 1)).clip(0, 1)
    rows = signal.values.reshape(len(signal), spec.width)
    start, end = rows[before].astype(np.float64), rows[after].astype(np.float64)
    with np.errstate(invalid="ignore"):
        values = start + (end - start) * share[:, None]
        # Halfway between two spellings of one angle lies the opposite angle.
        is_picked = _wraps(start, end) | np.array([_is_unknown_rotation(signal, n) for n in range(spec.width)])
    values = np.where(is_picked, np.where(share[:, None] < 0.5, start, end), values)
    for at in spec.convention.get("rotation_at", ()) if spec.convention.get("mode") != "velocity" else ():
        form, scale = spec.convention["rotation"], in_si(spec.channel_units[at])[1]
        own = slice(at, at + len(ROTATION_CHANNELS[form]))
        ends = (rotations.to_quaternions(side[:, own] * scale, form) for side in (start, end))
        between = rotations.from_quaternions(rotations.slerp(next(ends), next(ends), share), form) / scale
        if len(ROTATION_CHANNELS[form]) == 3:
            between = (
                _spelled_like(between * scale, np.where(share[:, None] < 0.5, start, end)[:, own] * scale, form) / scale
            )
        values[:, own] = np.where(np.isnan(between), start[:, own], between)
    values = np.where(((wanted_ns - times_ns[before]) <= _ROUNDING_NS)[:, None], start, values)
    return replace(signal, times_ns=wanted_ns, values=values.astype(spec.dtype).reshape(len(wanted_ns), *spec.shape))


def _spelled_like(angles: rotations.Array, recorded: rotations.Array, form: str) -> rotations.Array:
    """Of the triples that mean one rotation, the nearest to what was recorded."""
    if form == "rotvec":
        length = np.maximum(np.linalg.norm(angles, axis=1, keepdims=True), 1e-12)
        choices = [angles, angles * (1 - math.tau / length)]
    else:
        mirrored = angles * [1, -1, 1] + math.pi
        choices = [c + math.tau * np.rint((recorded - c) / math.tau) for c in (angles, mirrored)]
    misses = [np.abs(choice - recorded).sum(axis=1, keepdims=True) for choice in choices]
    return np.where(misses[1] < misses[0], choices[1], choices[0])


def _wraps(start: rotations.Array, end: rotations.Array) -> NDArray[np.bool_]:
    step = np.abs(end - start)
    largest = np.fmax.reduce(np.abs(start), axis=0, initial=0)
    return np.asarray(((np.abs(step - math.tau) < 1) & (largest < 6.3)) | ((np.abs(step - 360) < 60) & (largest < 361)))


def _is_unknown_rotation(signal: Signal, channel: int) -> bool:
    named = channel_words(signal.spec, channel)
    return "rotation_at" not in signal.spec.convention and "space" not in signal.spec.convention and is_rotation(named)
