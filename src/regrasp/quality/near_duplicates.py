"""Copies that were trimmed, resampled or encoded again. Hashes of the path pick the few pairs worth comparing."""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role
from regrasp.quality.measure.series import Array, at_places, fast_length, smooth
from regrasp.quality.measurement import TRACE_LEVELS, Measurement

REMEDY = "Copies weigh twice in training, and leak into tests."
_AXES = 4
_CELLS = 64  # Along the path's own size.
_HASHES_PER_LEVEL = 24
_LARGEST_BUCKET = 12  # More episodes than this share a cell only where all of them pass.
_FEWEST_SHARED, _MOST_COMPARED = 3, 3
_LEAST_OVERLAP, _SHORTEST_S = 0.6, 1.5
_SAME_SIGNALS, _SAME_PICTURES = 0.002, 0.01
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], np.uint64)


@dataclass(frozen=True)
class _Path:
    label: str
    id: str
    rate_hz: float
    is_from_pictures: bool
    place: int
    shape: tuple[int, ...]


class NearDuplicates:
    """Paths wait in a temporary file; only their hashes stay in memory."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._paths: list[_Path] = []
        self._hashes: list[Array] = []
        self._reported = 0

    def add(self, measured: Measurement, label: str) -> None:
        values, is_from_pictures = _path_of(measured)
        if values is None or len(values) < _SHORTEST_S * measured.trace_hz or not (size := _size(values)):
            return
        place = self._file.seek(0, 2)
        self._file.write(values.astype(np.float32).tobytes())
        self._paths.append(_Path(label, measured.id, measured.trace_hz, is_from_pictures, place, values.shape))
        self._hashes.append(_hashes(values, size * (4 if is_from_pictures else 1)))

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """For the episodes added since the last call that repeat an earlier one, by label."""
        first, self._reported = self._reported, len(self._paths)
        for later, candidates in _candidates(self._hashes, first).items():
            for earlier in candidates:
                if finding := self._compare(self._paths[earlier], self._paths[later]):
                    yield self._paths[later].label, finding
                    break

    def _load(self, path: _Path) -> Array:
        self._file.seek(path.place)
        raw = self._file.read(4 * int(np.prod(path.shape)))
        return np.frombuffer(raw, np.float32).reshape(path.shape).astype(np.float64)

    def _compare(self, original: _Path, copy: _Path) -> Finding | None:
        if original.shape[1] != copy.shape[1] or original.is_from_pictures != copy.is_from_pictures:
            return None
        rate_hz, whole = min(original.rate_hz, copy.rate_hz), self._load(copy)
        apart, start, other_start, length = min(
            _match(one, other, rate_hz)
            for one in _at_rate(self._load(original), original.rate_hz / rate_hz)
            for other in _at_rate(whole, copy.rate_hz / rate_hz)
        )
        limit = _SAME_PICTURES if copy.is_from_pictures else _SAME_SIGNALS
        if apart > limit:
            return None
        start_s, length_s = other_start / rate_hz, length / rate_hz
        return Finding(
            "near_duplicate",
            Severity.WARNING,
            f"for {length_s:.1f} s it repeats episode {original.label}, from {start / rate_hz:.1f} s on",
            start_s=start_s,
            end_s=start_s + length_s,
            evidence={
                "original": original.label,
                "original_id": original.id,
                "apart_share": apart,
                "limit_share": limit,
            },
            remedy=REMEDY,
        )


def _path_of(measured: Measurement) -> tuple[Array | None, bool]:
    """The arm's joints; without any, the brightness of the first camera's quarters."""
    for role in (Role.STATE, Role.ACTION):
        blocks = []
        for name, trace in sorted(measured.traces.items()):
            summary = measured.signals[name]
            if summary.role == role and summary.moves[trace.channels].any():
                block = np.zeros((len(trace.samples), len(summary.low)))
                block[:, trace.channels] = trace.samples * (summary.travel[trace.channels] / TRACE_LEVELS)
                is_arm = ~summary.is_gripper & ~summary.is_force & (summary.is_position | (role is Role.ACTION))
                blocks.append((block + summary.low)[:, is_arm][:, :256])
        if blocks and sum(block.shape[1] for block in blocks):
            return np.hstack(blocks), False
    seen = (
        camera.pictures.quarters for camera in measured.cameras.values() if camera.pictures and not camera.is_lifeless
    )
    return (None if measured.signals else next((quarters for quarters in seen if quarters is not None), None)), True


def _size(values: Array) -> float:
    return float(np.linalg.norm(np.ptp(values, axis=0)))


@cache
def _axes(width: int) -> Array:
    return np.asarray(np.random.default_rng(0).normal(size=(width, _AXES)) / _AXES**0.5)


def _hashes(values: Array, size: float) -> Array:
    """The smallest hashes of the cells that the path visits. Trimming may halve its size, so at several levels."""
    points, octave = values @ _axes(values.shape[1]), int(np.floor(np.log2(size / _CELLS)))
    kept = []
    for level in (octave + 1, octave, octave - 3, octave - 4):
        cells = np.floor(points / 2.0**level).clip(-1e18, 1e18).astype(np.int64).view(np.uint64)
        mixed = cells @ _MIXERS + np.uint64(level % 4096)
        mixed = (mixed ^ mixed >> np.uint64(29)) * _MIXERS[0]
        kept.append(np.unique(mixed ^ mixed >> np.uint64(32))[:_HASHES_PER_LEVEL])
    return np.concatenate(kept)


def _candidates(hashes: list[Array], first: int) -> dict[int, list[int]]:
    """For each path from `first` on, the earlier ones with which it shares most hashes."""
    if len(hashes) <= max(first, 1):
        return {}
    owners, flat = np.repeat(np.arange(len(hashes), dtype=np.int64), list(map(len, hashes))), np.concatenate(hashes)
    order = np.argsort(flat, kind="stable")
    owners, flat = owners[order], flat[order]
    sizes = np.diff(np.flatnonzero(np.r_[True, flat[1:] != flat[:-1], True]))
    is_kept = np.repeat((sizes > 1) & (sizes <= _LARGEST_BUCKET), sizes)
    owners, flat = owners[is_kept], flat[is_kept]
    pairs = []
    for apart in range(1, _LARGEST_BUCKET):
        is_pair = (flat[apart:] == flat[:-apart]) & (owners[apart:] >= first) & (owners[apart:] > owners[:-apart])
        pairs.append(owners[apart:][is_pair] * len(hashes) + owners[:-apart][is_pair])
    keys, shared = np.unique(np.concatenate(pairs), return_counts=True)
    candidates: dict[int, list[int]] = {}
    for key in keys[np.argsort(-shared, kind="stable")[: np.count_nonzero(shared >= _FEWEST_SHARED)]].tolist():
        own = candidates.setdefault(key // len(hashes), [])
        if len(own) < _MOST_COMPARED:
            own.append(key % len(hashes))
    return candidates


def _at_rate(values: Array, step: float) -> list[Array]:
    """Thinned by `step`, once for each sample at which the thinning may have begun."""
    if step < 1.1:
        return [values]
    return [at_places(values, np.arange(phase, len(values) - 0.99, step)) for phase in range(min(round(step), 5))]


def _match(one: Array, other: Array, rate_hz: float) -> tuple[float, int, int, int]:
    """How far apart the closest overlap is, as a share of its size; then where it is."""
    start, other_start, length = _best_overlap(one, other)
    part = one[start : start + length]
    difference = smooth(part - other[other_start : other_start + length], 0.1 * rate_hz)
    is_telling = _size(part) > 0.3 * _size(other)  # Any two episodes rest alike.
    apart = np.sqrt(np.mean(np.sum(difference**2, axis=1))) / _size(part) if is_telling else np.inf
    return float(apart), start, other_start, length


def _best_overlap(one: Array, other: Array) -> tuple[int, int, int]:
    """Where in each the closest overlap starts, and its length."""
    centre, size = one.mean(axis=0), fast_length(len(one) + len(other))
    one, other = one - centre, other - centre
    shifts = np.arange(-len(other) + 1, len(one))
    spectrum = (np.fft.rfft(one, size, axis=0) * np.fft.rfft(other, size, axis=0).conj()).sum(axis=1)
    starts, other_starts = shifts.clip(0), (-shifts).clip(0)
    lengths = np.minimum(len(one) - starts, len(other) - other_starts)
    squares = -2 * np.fft.irfft(spectrum, size)[shifts]
    for values, own_starts in ((one, starts), (other, other_starts)):
        running = np.append(0, np.cumsum((values**2).sum(axis=1)))
        squares += running[own_starts + lengths] - running[own_starts]
    best = int(np.where(lengths >= _LEAST_OVERLAP * min(len(one), len(other)), squares / lengths, np.inf).argmin())
    return int(starts[best]), int(other_starts[best]), int(lengths[best])
