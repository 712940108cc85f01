"""When each row of an episode's arrays, and each frame of its videos, was recorded.

Arrays named like `timestamp` time the arrays of their length, in any unit from seconds to nanoseconds. With none, a
stated rate is used, and else one is assumed. A video with a frame for every third step, say, stays with those steps,
and the assumed rate is three times the video's.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from regrasp.align.clocks import (
    TICKS_PER_SECOND,
    Times,
    guess_unit,
    interpret_times,
    nominal_rate,
    stride_of,
    typical_step,
)
from regrasp.formats.roles import camera_role, is_camera_name, natural_key
from regrasp.model.channels import words
from regrasp.model.errors import DamagedFileError
from regrasp.model.files import File
from regrasp.model.finding import Finding, Severity
from regrasp.model.stream import (
    NS_PER_S,
    Camera,
    Clock,
    StreamSpec,
    VideoClip,
    steady_times_ns,
)
from regrasp.video.container import read_header, read_index
from regrasp.video.stills import LazyFrames

TIME_WORDS = frozenset({"t", "time", "times", "timestamp", "timestamps", "stamp", "stamps"})
_UNIT_WORDS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIX_TIME_S = (1e9, 4e9)

ArrayOrFrames: TypeAlias = NDArray[Any] | LazyFrames | list[Any]
"""An array as a reader gets it from a file. Pictures stay in the file until they are asked for."""
Column: TypeAlias = NDArray[Any] | pa.Array | Sequence[bytes]
"""A row for each step: numbers, text or ragged lists, or image files."""


class Timeline:
    """The times of the rows, and those of arrays that have their own."""

    def __init__(self, columns: Mapping[str, Column], rows: int, rate_hz: float | None, assumed_hz: float) -> None:
        self._rows = rows
        self._clocks = {name: column.reshape(-1) for name, column in columns.items() if is_times(column, name)}
        self.findings: list[Finding] = []
        self.unequal: list[str] = []
        own = [name for name, column in self._clocks.items() if len(column) == rows]
        own = [name for name in own if np.isfinite(self._clocks[name]).all()] or own
        self.name = min(own, key=lambda name: (len(words(name)), natural_key(name)), default=None)
        self.rate_hz, self.is_assumed = rate_hz or assumed_hz, rate_hz is None
        self._main = Times(0, steady_times_ns(rows, self.rate_hz), Clock.SYNTHETIC)
        if self.name is not None:
            times, measured_hz = self._read(self.name)
            if times.problem:
                message = f"{times.problem}; frames were taken to be evenly spaced"
                remedy = "Record times as float64 or int64."
                self.findings.append(
                    Finding("unusable_timestamps", Severity.WARNING, message, self.name, remedy=remedy)
                )
                self.name = None
            elif measured_hz:
                self._main, self.is_assumed = times, False
                self.rate_hz = rate_hz if rate_hz and abs(measured_hz / rate_hz - 1) < 0.1 else measured_hz
        self.start_ns = self._main.start_ns

    def times_for(self, name: str, count: int, own_hz: float | None) -> tuple[NDArray[np.int64], Clock] | None:
        if own_hz:
            return steady_times_ns(count, own_hz), Clock.SYNTHETIC
        if (clock := self._clock_of(name, count)) and clock != self.name:
            times, _ = self._read(clock)
            offset_ns = times.start_ns - self.start_ns
            if self.name and not times.problem and abs(offset_ns) < self._main.times_ns[-1] + NS_PER_S:
                return times.times_ns + offset_ns, times.clock
        if count == self._rows:
            return self._main.times_ns, self._main.clock
        # A last observation with no action, or a camera that stopped early.
        if count > 1 and (abs(count - self._rows) <= max(2, self._rows // 10) or is_camera_name(name)):
            self.unequal += [name] * (abs(count - self._rows) > 2)
            return self._by_position(count), self._main.clock
        return None

    def camera(self, name: str, file: File) -> Camera:
        header, shown_s = read_header(file), read_index(file).frame_times_s
        count, shown_s = len(shown_s), shown_s - shown_s[:1]
        spec = StreamSpec(name, camera_role(name, header.shape), "video", header.shape)
        video_hz, clip = header.rate_hz or self.rate_hz, VideoClip(file, 0, count, header.turn)
        is_timed = self._clock_of(name, count) not in (None, self.name)
        if is_timed and (timed := self.times_for(name, count, None)):
            return Camera(spec, *timed, clip)
        if self.is_assumed and (stride := stride_of(count, self._rows)) > 1:
            return Camera(spec, steady_times_ns(count, self.rate_hz / stride), Clock.SYNTHETIC, clip)
        # Phones and webcams drop frames, and slow down in poor light.
        is_uneven = bool(np.any(np.abs(shown_s * video_hz - np.arange(count)) > 0.5)) and not self._rows
        if is_uneven and (step_s := typical_step(shown_s)):
            video_hz = 1 / step_s
        if not self._rows and self.is_assumed:
            self.rate_hz, self.is_assumed = nominal_rate(video_hz), False
        if is_uneven:
            return Camera(spec, np.rint(shown_s * NS_PER_S).astype(np.int64), Clock.HOST, clip)
        is_by_row = self._rows and abs(count - self._rows) <= abs(count * self.rate_hz / video_hz - self._rows)
        times_ns = self._by_position(count) if is_by_row else steady_times_ns(count, video_hz)
        return Camera(spec, times_ns, self._main.clock if is_by_row else Clock.SYNTHETIC, clip)

    def _by_position(self, count: int) -> NDArray[np.int64]:
        times_ns = self._main.times_ns
        if count == self._rows:
            return times_ns
        beyond = times_ns[-1] + steady_times_ns(max(count - self._rows, 0) + 1, self.rate_hz)[1:]
        return np.append(times_ns, beyond)[:count]

    def _clock_of(self, name: str, count: int) -> str | None:
        """Of the columns of times as long as it, the one that says most about it and nothing about another."""
        own = set(natural_words(name))
        about = {
            clock: set(natural_words(clock)) - TIME_WORDS - _UNIT_WORDS.keys() - {"capture"}
            for clock, column in self._clocks.items()
            if len(column) == count
        }
        fitting = [clock for clock in about if about[clock] <= own] or (list(about) if count != self._rows else [])
        return max(fitting, key=lambda clock: len(about[clock] & own), default=None)

    def _read(self, name: str) -> tuple[Times, float | None]:
        recorded = self._clocks[name]
        step = typical_step(recorded)
        dated = (unit for unit in unix_units(recorded[0]) if 1e-4 <= (step or 0) / TICKS_PER_SECOND[unit] <= 100)
        unit = _UNIT_WORDS.get(words(name)[-1]) or next(dated, guess_unit(step, 30) if step else "seconds")
        measured_hz = nominal_rate(TICKS_PER_SECOND[unit] / step) if step else None
        return interpret_times(recorded, measured_hz or self.rate_hz, unit), measured_hz


def unix_units(time: float) -> list[str]:
    """The unit, if any, in which it is a date of our age."""
    return [unit for unit, ticks in TICKS_PER_SECOND.items() if _UNIX_TIME_S[0] < float(time) / ticks < _UNIX_TIME_S[1]]


def likely_rate(videos: Iterable[File], rows: int) -> float | None:
    """Of rows with no times, where a video has a frame for every second or third one, and so on."""
    for file in videos:
        with suppress(DamagedFileError):
            if (stride := stride_of(read_index(file).frames, rows)) > 1 and read_header(file).rate_hz:
                return nominal_rate(stride * read_header(file).rate_hz)
    return None


def natural_words(name: str) -> list[str]:
    """With the numbers, which tell `cam_0` from `cam_1`."""
    return [word for part in natural_key(name) for word in (words(part) if isinstance(part, str) else [str(part)])]


def is_times(column: Column, name: str) -> TypeGuard[NDArray[Any]]:
    if not isinstance(column, np.ndarray) or column.dtype.kind == "b" or not column.ndim or column.size != len(column):
        return False
    named = words(name)
    is_counter = column.dtype.kind in "iu" and len(column) > 1 and bool(np.all(np.diff(column.reshape(-1)) == 1))
    is_span = not {"step", "dt", "delta", "duration", "elapsed", "latency", "out"}.isdisjoint(named)
    is_named = words(name.rpartition("/")[2]) == ("t",) if "t" in named else not TIME_WORDS.isdisjoint(named)
    return is_named and not is_counter and not is_span
