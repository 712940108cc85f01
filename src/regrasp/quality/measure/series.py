"""Small operations on `(samples, channels)` arrays."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

TURNS = (2 * np.pi, 360.0)


def runs(mask: Array) -> list[tuple[int, int]]:
    """The half-open ranges in which `mask` holds."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def running_median(values: Array, width: int) -> Array:
    padded = np.pad(values, ((width // 2, width // 2), (0, 0)), mode="reflect" if len(values) > 1 else "edge")
    return np.sort(sliding_window_view(padded, width, axis=0), axis=-1)[..., width // 2]


def nearly_largest(values: Array) -> Array:
    """The largest of each channel once a few extremes, which may be the fault, are set aside."""
    rank = len(values) - 1 - min(max(6, len(values) // 50), len(values) // 4)
    return np.asarray(np.partition(values, rank, axis=0)[rank])


def fill_invalid(values: Array) -> Array:
    """Bridge NaN and infinity, so that they are reported once and not again as spikes."""
    is_finite = np.isfinite(values)
    filled = np.where(is_finite, values, 0.0).clip(-1e100, 1e100)
    for channel in np.flatnonzero(~is_finite.all(axis=0) & is_finite.any(axis=0)):
        known = np.flatnonzero(is_finite[:, channel])
        filled[:, channel] = np.interp(np.arange(len(values)), known, filled[known, channel])
    return filled


def make_continuous(values: Array) -> Array:
    """Undo the leaps that rotations make without moving: wrapped angles, and flipped quaternions or vectors."""
    values = values.copy()
    flips = values[1:] * values[:-1] < 0
    channel = 0
    while channel < values.shape[1]:
        is_leaping = flips[:, channel : channel + 4].any() and _leaps(values[:, channel : channel + 4])
        channel += (_align_rotation(values, channel) if is_leaping else 0) or 1
    steps = np.diff(values, axis=0)
    for turn in TURNS:
        near_seam = (np.abs(np.abs(values) - turn / 2) < 0.1 * turn) | (
            np.abs(np.abs(values - turn / 2) - turn / 2) < 0.1 * turn
        )
        wraps = (np.abs(np.abs(steps) - turn) < 0.1 * turn) & near_seam[1:] & near_seam[:-1]
        wraps &= np.ptp(values, axis=0) < 1.01 * turn
        if wraps.any():
            values[1:] -= np.cumsum(wraps * np.sign(steps), axis=0) * turn
    return values


def _leaps(block: Array) -> bool:
    return bool(np.abs(np.diff(block, axis=0)).max() > 0.9)


def _align_rotation(values: Array, start: int) -> int:
    """Mend a quaternion or a rotation vector that starts at channel `start`; return its width, or 0."""
    for width, norm in ((4, 1.0), (3, np.pi)):
        block = values[:, start : start + width]
        lengths = np.linalg.norm(block, axis=1)
        is_flip = np.sum(block[1:] * block[:-1], axis=1) < -0.9 * norm**2
        fits = np.abs(lengths - 1).max() < 0.01 if width == 4 else lengths.max() < 1.01 * norm
        if block.shape[1] == width and fits and is_flip.any():
            is_flipped = np.cumsum(np.append(False, is_flip)) % 2 == 1
            block[is_flipped] *= -1 if width == 4 else (1 - 2 * np.pi / lengths[is_flipped].clip(1e-9))[:, None]
            return width
    return 0
