"""Small operations on `(samples, channels)` arrays."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

TURNS = (2 * np.pi, 360.0)


def runs(mask: Array) -> list[tuple[int, int]]:
    """The half-open ranges in which `mask` holds."""
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    edges = (padded[1:] != padded[:-1]).nonzero()[0].tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def running_median(values: Array, width: int) -> Array:
    """Over 5 or 9 samples. Networks of comparisons are several times quicker than sorting each window."""
    half, length = width // 2, len(values)
    padded = values[_reflected(length, half)]
    if width == 5:
        low, high = np.minimum(padded[:-1], padded[1:]), np.maximum(padded[:-1], padded[1:])
        inner = np.maximum(low[:length], low[2 : length + 2]), np.minimum(high[:length], high[2 : length + 2])
        return _middle(*inner, padded[4:])
    first, second, third = padded[:-2], padded[1:-1], padded[2:]
    low, high = np.minimum(np.minimum(first, second), third), np.maximum(np.maximum(first, second), third)
    lows, middles, highs = (
        [part[i : i + length] for i in (0, 3, 6)] for part in (low, _middle(first, second, third), high)
    )
    return _middle(reduce(np.maximum, lows), _middle(*middles), reduce(np.minimum, highs))


def _middle(first: Array, second: Array, third: Array) -> Array:
    return np.asarray(np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third)))


def _reflected(length: int, margin: int) -> Array:
    places = np.arange(-margin, length + margin) % max(2 * length - 2, 1)
    return np.asarray(np.minimum(places, 2 * length - 2 - places).clip(0))


def median(values: Array) -> Array:
    """Of each channel, which must hold no NaN. NumPy sorts short columns quicker than it partitions them."""
    ordered = np.sort(values.T, axis=1)
    return np.asarray((ordered[:, (len(values) - 1) // 2] + ordered[:, len(values) // 2]) / 2)


def middle(values: Array) -> float:
    """The median of one short series without NaN, in a tenth of NumPy's time."""
    return float(median(values[:, None])[0])


def nearly_largest(values: Array) -> Array:
    """The largest of each channel once a few extremes, which may be the fault, are set aside."""
    rank = len(values) - 1 - min(max(6, len(values) // 50), len(values) // 4)
    return np.asarray(np.partition(values, rank, axis=0)[rank])


def fill_invalid(values: Array) -> Array:
    """Bridge NaN and infinity, so that they are reported once and not again as spikes."""
    is_finite = np.isfinite(values)
    if is_finite.all():
        return values.clip(-1e100, 1e100)
    filled = np.where(is_finite, values, 0.0).clip(-1e100, 1e100)
    for channel in np.flatnonzero(~is_finite.all(axis=0) & is_finite.any(axis=0)):
        known = np.flatnonzero(is_finite[:, channel])
        filled[:, channel] = np.interp(np.arange(len(values)), known, filled[known, channel])
    return filled


def make_continuous(values: Array) -> Array:
    """Undo the leaps that rotations make without moving: wrapped angles, and flipped quaternions or vectors."""
    if len(values) < 2 or not _leaps(values):
        return values.copy()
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
        # A gripper at 1 or -1 beside three small steps is nearly of unit length too, but does not make up for them.
        is_unit = np.abs(lengths - 1).max() < 0.01 and np.ptp(lengths) <= np.ptp(np.abs(block).max(axis=1))
        fits = is_unit if width == 4 else lengths.max() < 1.01 * norm
        if block.shape[1] == width and fits and is_flip.any() and (width == 4 or _flips_whole(block, is_flip)):
            is_flipped = np.cumsum(np.append(False, is_flip)) % 2 == 1
            block[is_flipped] *= -1 if width == 4 else (1 - 2 * np.pi / lengths[is_flipped].clip(1e-9))[:, None]
            return width
    return 0


def _flips_whole(block: Array, is_flip: Array) -> bool:
    """Two coordinates beside an angle that wraps look like a rotation vector, but they do not change sign."""
    minor = np.argsort(np.abs(block[1:][is_flip]).mean(axis=0))[:2]
    before, after = block[:-1][is_flip][:, minor], block[1:][is_flip][:, minor]
    return bool(np.abs(after + before).sum() < np.abs(after - before).sum())


def peak_of(curve: Array) -> float:
    """Where a curve is highest, between its samples."""
    top = int(curve.argmax())
    if not 0 < top < len(curve) - 1:
        return float(top)
    before, at, after = curve[top - 1 : top + 2].tolist()
    return float(top + (before - after) / min(2 * (before - 2 * at + after), -1e-12))


def smooth(values: Array, sigma: float, *, without: float | None = None) -> Array:
    """A Gaussian low-pass along time, taking all to be zero outside; less a wider one, a band-pass. In samples."""
    size = fast_length(len(values) + int(3 * (without or sigma)) + 1)
    decay = -2 * (np.pi * np.fft.rfftfreq(size)) ** 2
    gain = np.exp(decay * sigma**2) - (np.exp(decay * without**2) if without else 0)
    spectrum = np.fft.rfft(values.astype(np.float32, copy=False), size, axis=0) * gain.astype(np.float32)[:, None]
    return np.fft.irfft(spectrum, size, axis=0)[: len(values)]


def fast_length(samples: int) -> int:
    """The next length, of the form 2**n or 3 * 2**n, for which an FFT is quick."""
    power = 1 << max(samples - 1, 3).bit_length()
    return power * 3 // 4 if power * 3 // 4 >= samples else power


def lagged_products(leading: Array, trailing: Array, reach: int) -> Array:
    """For each lag from `-reach` to `reach` and each channel, the sum of `leading[t] * trailing[t + lag]`."""
    size = fast_length(len(leading) + reach)
    spectrum = np.fft.rfft(trailing, size, axis=0) * np.fft.rfft(leading, size, axis=0).conj()
    return np.asarray(np.fft.irfft(spectrum, size, axis=0)[np.arange(-reach, reach + 1)])


def at_places(values: Array, places: Array) -> Array:
    """Linear interpolation of each channel at fractional sample numbers; the ends are held."""
    places = places.clip(0, len(values) - 1)
    before = places.astype(np.intp)
    share = (places - before).astype(values.dtype)[:, None]
    return np.asarray(values[before] + share * (values[np.minimum(before + 1, len(values) - 1)] - values[before]))
