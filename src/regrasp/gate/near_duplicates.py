"""The gate's findings of copies that were trimmed, resampled or encoded again.

Landmarks along the path choose the few pairs that are compared. Without joints it goes by the first camera's
brightness. Episodes of under a second are not compared.
"""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regrasp.align.series import Array
from regrasp.catalog.fingerprints import SAME_PICTURES, SAME_SIGNALS, CopyFinder, Trajectory, find_landmarks
from regrasp.gate.measurement import TRACE_LEVELS, Measurement
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import Role

REMEDY = "Copies weigh twice in training, and leak into tests. Keep only one."


@dataclass(frozen=True, eq=False)
class MarkedPath:
    values: Array
    rate_hz: float
    limit_share: float
    landmarks: Array


def marked_path(measured: Measurement) -> MarkedPath | None:
    values, is_from_pictures = _path_of(measured)
    if values is None:
        return None
    values, limit = values.clip(-1e30, 1e30).astype(np.float32), SAME_PICTURES if is_from_pictures else SAME_SIGNALS
    return MarkedPath(values, measured.trace_hz, limit, find_landmarks(_trajectory(values, measured.trace_hz, limit)))


@dataclass(frozen=True)
class _Saved:
    label: str
    id: str
    rate_hz: float
    limit_share: float
    place: int
    shape: tuple[int, ...]


class NearDuplicates:
    """Paths wait in a temporary file; only their landmarks stay in memory."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, self._file.close)
        self._saved: list[_Saved] = []
        self._waiting: list[Array] = []
        self._finder = CopyFinder(self._load)

    def add(self, path: MarkedPath, label: str, episode_id: str) -> None:
        place = self._file.seek(0, 2)
        self._saved.append(_Saved(label, episode_id, path.rate_hz, path.limit_share, place, path.values.shape))
        self._file.write(path.values.tobytes())
        self._waiting.append(path.landmarks)

    def findings(self) -> Iterator[tuple[str, Finding]]:
        """For the episodes added since the last call that repeat an earlier one, by label."""
        waiting, self._waiting = self._waiting, []
        for match in self._finder.match(waiting):
            original, start_s = self._saved[match.earlier], max(match.start_s + match.offset_s, 0)
            evidence = {"original": original.label, "original_id": original.id, "offset_s": match.offset_s}
            yield (
                self._saved[match.later].label,
                Finding(
                    "near_duplicate",
                    Severity.WARNING,
                    f"for {match.end_s - match.start_s:.1f} s it repeats episode {original.label}, "
                    f"from {start_s:.1f} s on",
                    start_s=match.start_s,
                    end_s=match.end_s,
                    evidence={**evidence, "apart_share": match.apart_share, "limit_share": original.limit_share},
                    remedy=REMEDY,
                ),
            )

    def _load(self, number: int) -> Trajectory:
        saved = self._saved[number]
        self._file.seek(saved.place)
        raw = self._file.read(4 * int(np.prod(saved.shape)))
        return _trajectory(np.frombuffer(raw, np.float32).reshape(saved.shape), saved.rate_hz, saved.limit_share)


def _trajectory(values: Array, rate_hz: float, limit_share: float) -> Trajectory:
    return Trajectory(np.arange(len(values)) / rate_hz, values.astype(np.float64), limit_share)


def _path_of(measured: Measurement) -> tuple[Array | None, bool]:
    """The channels of the state, else of the actions; without any, the brightness of the first camera's quarters."""
    for role in (Role.STATE, Role.ACTION):
        blocks = []
        for name, trace in sorted(measured.traces.items()):
            summary = measured.signals[name]
            if summary.role == role and summary.moves[trace.channels].any():
                block = np.zeros((len(trace.samples), len(summary.low)))
                block[:, trace.channels] = trace.samples * (summary.travel[trace.channels] / TRACE_LEVELS)
                blocks.append((block + summary.low)[:, :256])
        if blocks and sum(block.shape[1] for block in blocks):
            return np.hstack(blocks), False
    decoded = (
        camera.pictures.quarters for camera in measured.cameras.values() if camera.pictures and not camera.is_lifeless
    )
    return (None if measured.signals else next((quarters for quarters in decoded if quarters is not None), None)), True
