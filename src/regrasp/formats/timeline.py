"""When each row of an episode's arrays, and each frame of its videos, was recorded.

Arrays named like `timestamp` time the arrays of their length, in any unit from seconds to nanoseconds. So do `ts` and
`elapsed_time` if they rise, and Unix time under any name or in a state's or an action's first or last channel. With
none, a stated rate is used, and else one is assumed. `camera_timestamps` times any camera of its length. A clock with
another origin is taken to start with the rows, and `clocks_differ` says so.

A video with a frame for every third step, say, stays with those steps, and the assumed rate is three times the video's.
Where a video's own times show that it dropped frames, the others keep their places, and `stream_gap` says so.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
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
from regrasp.formats.roles import camera_role, is_camera_name, is_signal, natural_key
from regrasp.model.channels import vocabulary, words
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
from regrasp.model.wording import count_of
from regrasp.video.container import read_header, read_index
from regrasp.video.stills import LazyFrames

TIME_WORDS = frozenset({"t", "time", "times", "timestamp", "timestamps", "stamp", "stamps", "ts"})
_MAYBE_TIMES = re.compile(r"(\w+ )*ts( [mun]?s)?|t ([mun]?s|secs?)|(time )?elapsed( time)?( ([mun]?s|secs?|seconds))?")
_SPAN_WORDS = vocabulary("step dt delta duration elapsed latency out")
_CAMERA_WORDS = vocabulary("camera cameras cam cams image images img video")
_UNIT_WORDS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_UNIX_TIME_S = (1e9, 4e9)
_FEWEST_TICKS = 5
_MOST_DROPPED = 10  # Times as many frames as are left. Past that, the video's times are at fault.

ArrayOrFrames: TypeAlias = NDArray[Any] | LazyFrames | list[Any]
"""An array as a reader gets it from a file. Pictures stay in the file until they are asked for."""
Column: TypeAlias = NDArray[Any] | pa.Array | Sequence[bytes]
"""A row for each step: numbers, text or ragged lists, or image files."""


class Timeline:
    """The times of the rows, and those of arrays that have their own."""

    def __init__(self, columns: Mapping[str, Column], rows: int, rate_hz: float | None, assumed_hz: float) -> None:
        self._rows = rows
        clocks = {name: column.reshape(-1) for name, column in columns.items() if is_times(column, name)}
        self._clocks = {name: column for name, column in clocks.items() if _is_named_as_times(column, name)}
        is_named = any(len(column) == rows for column in self._clocks.values())
        # A plain `timestamp` outranks a `ts`, except for a camera.
        spare = [name for name in clocks if name not in self._clocks]
        self._clocks |= {n: clocks[n] for n in spare if not is_named or len(clocks[n]) != rows or _is_of_camera(n)}
        self.findings: list[Finding] = []
        self.unequal: list[str] = []
        own = [name for name, column in self._clocks.items() if len(column) == rows]
        own = [name for name in own if np.isfinite(self._clocks[name]).all()] or own
        self.name = min(own, key=lambda n: (n in spare, len(words(n)), natural_key(n)), default=None)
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
                # A `ts` that keeps to a stated rate adds only jitter, which would change the episode's ID.
                is_even = np.abs(times.times_ns - self._main.times_ns).max() < NS_PER_S / self.rate_hz / 2
                is_stated = rate_hz and is_even and self.name in spare
                self._main = replace(self._main, start_ns=times.start_ns) if is_stated else times
                self.is_assumed = False
                self.rate_hz = rate_hz if rate_hz and abs(measured_hz / rate_hz - 1) < 0.1 else measured_hz
        self.start_ns = self._main.start_ns

    def times_for(
        self, name: str, count: int, own_hz: float | None, *, is_camera: bool
    ) -> tuple[NDArray[np.int64], Clock] | None:
        if own_hz:
            return steady_times_ns(count, own_hz), Clock.SYNTHETIC
        is_near = abs(count - self._rows) <= max(2, self._rows // 10)
        if (clock := self._clock_of(name, count, is_camera)) and clock != self.name:
            times, _ = self._read(clock)
            offset_ns = times.start_ns - self.start_ns
            if self.name and not times.problem and abs(offset_ns) < self._main.times_ns[-1] + NS_PER_S:
                # However steady its frames, a camera that started at another time does not go by row.
                return times.times_ns + offset_ns, Clock.HOST if is_camera and offset_ns else times.clock
            if not (is_near or times.problem or self.is_assumed) and count > 1:
                self.findings += self._started_together(name, times) if name == clock else []
                return times.times_ns, times.clock
        if count == self._rows:
            return self._main.times_ns, self._main.clock
        # A last observation with no action, or a camera that stopped early.
        if count > 1 and (is_near or is_camera_name(name)):
            self.unequal += [name] * (abs(count - self._rows) > 2)
            return self._by_position(count), self._main.clock
        return None

    def camera(self, name: str, file: File) -> Camera:
        header, shown_s = read_header(file), read_index(file).frame_times_s
        count, first_s, shown_s = len(shown_s), shown_s[:1].sum(), shown_s - shown_s[:1]
        spec = StreamSpec(name, camera_role(name, header.shape), "video", header.shape)
        video_hz, clip = header.rate_hz or self.rate_hz, VideoClip(file, 0, count, header.turn)
        is_timed = self._clock_of(name, count, True) not in (None, self.name)
        if is_timed and (timed := self.times_for(name, count, None, is_camera=True)):
            return Camera(spec, *timed, clip)
        if self.is_assumed and (stride := stride_of(count, self._rows)) > 1:
            return Camera(spec, steady_times_ns(count, self.rate_hz / stride), Clock.SYNTHETIC, clip)
        # Phones and webcams drop frames, and slow down in poor light.
        if self._rows and (kept_ns := self._around_drops(name, shown_s, first_s)) is not None:
            return Camera(spec, kept_ns, Clock.HOST, clip)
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

    def _around_drops(self, name: str, shown_s: NDArray[np.float64], first_s: float) -> NDArray[np.int64] | None:
        """The times of a video's frames, if it fits the rows better with those that it dropped."""
        if not (step_s := typical_step(shown_s)):
            return None
        places = _places(shown_s, step_s)
        if places[-1] + 1 + (late := max(round(first_s / step_s), 0)) == self._rows:
            places += late
        total = int(places[-1]) + 1
        dropped = total - len(places)
        whole = stride_of(total, self._rows) if self.is_assumed else 1
        stride = whole if whole > 1 else self.rate_hz * step_s
        by_row, by_time = abs(total - self._rows), abs(total * stride - self._rows)
        if not 0 < dropped < _MOST_DROPPED * len(places) or min(by_row, by_time) >= abs(len(places) - self._rows):
            return None
        paced_ns = self._by_position(total) if by_row <= by_time else steady_times_ns(total, self.rate_hz / stride)
        first = int(np.argmax(places != np.arange(len(places))))
        start_s, end_s = (paced_ns[[first, places[first]]] / NS_PER_S).tolist()
        message = f"its video dropped {count_of(dropped, 'frame')} of {total:,}; the others keep their times"
        evidence = {"dropped_frames": dropped, "gap_s": end_s - start_s}
        remedy = "A copy shows the nearest frame in their place."
        self.findings.append(Finding("stream_gap", Severity.WARNING, message, name, start_s, end_s, evidence, remedy))
        return paced_ns[places]

    def _started_together(self, clock: str, times: Times) -> list[Finding]:
        """It is likely enough if they also end together."""
        own_s, rows_s = times.times_ns[-1] / NS_PER_S, self._main.times_ns[-1] / NS_PER_S
        is_as_long = abs(own_s - rows_s) <= max(rows_s / 10, 2 * own_s / len(times.times_ns))
        message = f"{clock} ({own_s:.3g} s) is on another clock than the steps ({rows_s:.3g} s), and starts with them"
        severity = Severity.INFO if is_as_long else Severity.WARNING
        return [Finding("clocks_differ", severity, message, remedy="Stamp all streams by one clock.")]

    def _by_position(self, count: int) -> NDArray[np.int64]:
        times_ns = self._main.times_ns
        if count == self._rows:
            return times_ns
        beyond = times_ns[-1] + steady_times_ns(max(count - self._rows, 0) + 1, self.rate_hz)[1:]
        return np.append(times_ns, beyond)[:count]

    def _clock_of(self, name: str, count: int, is_camera: bool) -> str | None:
        """Of the columns of times as long as it, the one that says most about it and nothing about another."""
        own = set(natural_words(name))
        about = {
            clock: set(natural_words(clock)) - TIME_WORDS - _UNIT_WORDS.keys() - {"capture"}
            for clock, column in self._clocks.items()
            if len(column) == count
        }
        likely = own | _CAMERA_WORDS if is_camera else own
        fitting = [clock for clock in about if about[clock] <= likely] or (list(about) if count != self._rows else [])
        if not (fitting or is_camera) and _is_of_camera(self.name or ""):
            fitting = [clock for clock in about if not _is_of_camera(clock)]
        return max(fitting, key=lambda clock: (len(about[clock] & own), len(about[clock] & likely)), default=None)

    def _read(self, name: str) -> tuple[Times, float | None]:
        recorded = self._clocks[name]
        step, unit = typical_step(recorded), time_unit(recorded, name)
        measured_hz = nominal_rate(TICKS_PER_SECOND[unit] / step) if step else None
        return interpret_times(recorded, measured_hz or self.rate_hz, unit), measured_hz


def _is_of_camera(clock: str) -> bool:
    return is_camera_name(clock) or not _CAMERA_WORDS.isdisjoint(words(clock))


def time_unit(times: NDArray[Any], name: str) -> str:
    step, last = typical_step(times), "".join(words(name)[-1:])
    return _UNIT_WORDS.get(last) or _unix_unit(times) or (guess_unit(step, 30) if step else "seconds")


def unix_units(time: float) -> list[str]:
    """The unit, if any, in which it is a date of our age."""
    return [unit for unit, ticks in TICKS_PER_SECOND.items() if _UNIX_TIME_S[0] < float(time) / ticks < _UNIX_TIME_S[1]]


def _unix_unit(times: NDArray[Any]) -> str | None:
    dated = unix_units(times[0])
    return next((unit for unit in dated if 1e-4 <= (typical_step(times) or 0) / TICKS_PER_SECOND[unit] <= 100), None)


def is_unix_time(values: NDArray[Any]) -> bool:
    """Whatever its name. A count of whole seconds could as well be an encoder's."""
    if len(values) < _FEWEST_TICKS or not (unit := _unix_unit(values)) or not _rises(values):
        return False
    return unit != "seconds" or bool(np.any(values % 1))


def _rises(values: NDArray[Any]) -> bool:
    """As times do, of which a few may be out of order, and durations do not."""
    return len(values) > 2 and bool(np.mean(values[1:] > values[:-1]) >= 0.9)


def with_clocks_apart(columns: Mapping[str, Column], kept: Collection[str]) -> Iterator[tuple[str, Column]]:
    """Unix time in the first or last channel of a state or an action is its clock, except in those to be `kept`."""
    for name, column in columns.items():
        if isinstance(column, np.ndarray) and column.shape[1:] > (1,) and column.ndim == 2 and is_signal(name):
            at = next((at for at in (0, -1) if is_unix_time(column[:, at])), None)
            if at is not None and name not in kept and f"{name}/timestamp" not in columns:
                yield from ((name, np.delete(column, at, axis=1)), (f"{name}/timestamp", column[:, at]))
                continue
        yield name, column


def likely_rate(videos: Iterable[File], rows: int) -> float | None:
    """Of rows with no times, where a video has a frame for every second or third one, and so on."""
    for file in videos:
        with suppress(DamagedFileError):
            if (stride := stride_of(read_index(file).frames, rows)) > 1 and read_header(file).rate_hz:
                return nominal_rate(stride * read_header(file).rate_hz)
            step_s = typical_step(shown_s := read_index(file).frame_times_s)
            if step_s and (stride := stride_of(int(_places(shown_s, step_s)[-1]) + 1, rows)) > 1:
                return nominal_rate(stride / step_s)
    return None


def _places(shown_s: NDArray[np.float64], step_s: float) -> NDArray[np.int64]:
    """The numbers that a video's frames would have if none had been dropped. Jitter drops none."""
    counted = np.append(0, np.cumsum(np.rint(np.diff(shown_s) / step_s).clip(1))).astype(np.int64)
    is_jitter = round(float(np.ptp(shown_s)) / step_s) < len(shown_s)
    return np.arange(len(shown_s)) if is_jitter else counted


def natural_words(name: str) -> list[str]:
    """With the numbers, which tell `cam_0` from `cam_1`."""
    return [word for part in natural_key(name) for word in (words(part) if isinstance(part, str) else [str(part)])]


def is_times(column: Column, name: str) -> TypeGuard[NDArray[Any]]:
    if not isinstance(column, np.ndarray) or not column.ndim or column.size != len(column):
        return False
    if column.dtype.kind not in "iuf":
        return False
    values = column.reshape(-1)
    if _is_named_as_times(values, name) or is_unix_time(values):
        return True
    is_likely = _MAYBE_TIMES.fullmatch(" ".join(words(re.split("[/.]", name)[-1])))
    return bool(is_likely) and _rises(values) and not _is_counter(values, name)


def _is_named_as_times(values: NDArray[Any], name: str) -> bool:
    named = set(words(name)) - {"ts"}
    is_named = words(name.rpartition("/")[2]) == ("t",) if "t" in named else not TIME_WORDS.isdisjoint(named)
    return is_named and _SPAN_WORDS.isdisjoint(named) and not _is_counter(values, name)


def _is_counter(values: NDArray[Any], name: str) -> bool:
    """Milliseconds at 1 kHz count up too."""
    is_counting = values.dtype.kind in "iu" and len(values) > 1 and bool(np.all(np.diff(values) == 1))
    return is_counting and words(name)[-1:] not in (("ms",), ("s",)) and not _unix_unit(values)
