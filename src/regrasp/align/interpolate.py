"""A signal's value at other times."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from regrasp.align import rotations
from regrasp.align.rules import declared_rotations, rotation_channels
from regrasp.align.units import in_si
from regrasp.model.stream import Signal

Nanoseconds = NDArray[np.int64]
_ROUNDING_NS = 1000


def latest(times_ns: Nanoseconds, wanted_ns: Nanoseconds) -> NDArray[np.intp]:
    """The last sample at or before each time; -1 before the first."""
    return np.searchsorted(np.maximum.accumulate(times_ns), wanted_ns + _ROUNDING_NS, "right") - 1


def nearest(times_ns: Nanoseconds, wanted_ns: Nanoseconds) -> NDArray[np.intp]:
    ordered = np.maximum.accumulate(times_ns)
    return np.searchsorted(ordered[:-1] + np.diff(ordered) // 2, wanted_ns)


def interpolated(signal: Signal, wanted_ns: Nanoseconds) -> Signal:
    """Linear for numbers, and flat beyond the ends.

    A rotation follows the shortest arc if its form is declared, and is otherwise the nearest sample.
    """
    spec, times_ns = signal.spec, np.maximum.accumulate(signal.times_ns)
    before = latest(times_ns, wanted_ns).clip(0)
    after = np.minimum(before + 1, len(signal) - 1)
    share = ((wanted_ns - times_ns[before]) / np.maximum(times_ns[after] - times_ns[before], 1)).clip(0, 1)
    rows = signal.values.reshape(len(signal), spec.width)
    start, end = rows[before].astype(np.float64), rows[after].astype(np.float64)
    with np.errstate(invalid="ignore"):
        # Halfway between two spellings of one angle lies the opposite angle.
        turn, is_flipped = _leaps(start, end)
        values = start + (end - start - np.sign(end - start) * turn) * share[:, None]
        lowest = np.where(np.minimum(start, end) < 0, -turn / 2, 0)
        values = np.where(turn > 0, (values - lowest) % turn + lowest, values)
    is_picked = is_flipped | rotation_channels(signal)
    values = np.where(is_picked, np.where(share[:, None] < 0.5, start, end), values)
    for own in declared_rotations(spec):
        form, scale = spec.convention["rotation"], in_si(spec.channel_units[own.start])[1]
        ends = (rotations.to_quaternions(side[:, own] * scale, form) for side in (start, end))
        between = rotations.from_quaternions(rotations.slerp(next(ends), next(ends), share), form) / scale
        if own.stop - own.start == 3:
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


def _leaps(start: rotations.Array, end: rotations.Array) -> tuple[rotations.Array, NDArray[np.bool_]]:
    """The size of a full turn where an angle wraps round, else 0; and where three leap to another spelling."""
    largest = np.fmax.reduce(np.abs(np.vstack([start, end])), axis=0, initial=0)
    turn, found = np.zeros(start.shape), np.zeros(start.shape, bool)
    for scale in (1, math.pi / 180):
        one, other = (np.where(largest * scale < 6.3, side * scale, np.nan) for side in (start, end))
        step = np.abs(other - one)
        turn[np.abs(step - math.tau) < 1] = math.tau / scale
        if start.shape[1] >= 3:
            # Euler angles turn the first and the third by a half; a rotation vector of a half turn changes sign.
            is_half = np.abs(step - math.pi) < 1
            length, miss = (np.linalg.norm(sliding_window_view(v, 3, axis=1), axis=2) for v in (one, one + other))
            flips = (is_half[:, :-2] & is_half[:, 2:]) | ((np.abs(length - math.pi) < 0.5) & (miss < 1))
            for axis in range(3):
                found[:, axis : axis + flips.shape[1]] |= flips
    return turn, found
