"""Episodes that lie end to end in a file's arrays, and the lists, columns, flags and clocks that mark them.

Lists such as `episode_ends` or `traj_lengths` may be arrays, attributes or keys of the JSON beside the file. A column
such as `episode_index` may start again for each `task` or `session`; the episodes then count from 0. Starts are marked
by `is_first`, `reset`, `step_type`, a step counter, or times that return to their first value, though a single return
could be a clock's reset and is refused. Ends are marked by `done`, `terminals`, `timeouts` or `truncated`, or by zeros
in `not_done`, `masks` or `discount`; also by `end_of_episode`, or the end of a run of `is_pad`. No flag divides a file
named like `episode_3`.

A file with none of these is refused if its times pause for over 5 s and 50 steps (twice, if the file is numbered), or
if the state leaps wherever some other column changes. `layout` or `--cut` then says what is meant.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.align.clocks import TICKS_PER_SECOND, typical_step
from regrasp.formats.array_file import (
    CHANNELS_FIRST,
    EPISODES_FIRST,
    NAMED,
    STEPS_FIRST,
    WHOLE,
    ArrayFile,
    Arrays,
    starts_after,
)
from regrasp.formats.episode_lists import ENDS, STARTS, EpisodeLists
from regrasp.formats.marks import DONE, EPISODE, INDEX, PADDED, VALID, are_flags
from regrasp.formats.roles import is_signal
from regrasp.formats.selections import ArraySlice, EpisodeArrays
from regrasp.formats.timeline import time_unit
from regrasp.model.errors import SourceError
from regrasp.model.wording import count_of, some_of, suggestion

_FIRST = re.compile(f"(is )?(first( step)?|resets?|(new|start of) {EPISODE})|is ({EPISODE} )?start")
_SEQUENCE = re.compile("(sequence|seq|take|clip|recording) (index|idx|id|num|number)")
_GOES_ON = re.compile("not dones?|masks|discounts?|continues?")
_STEP_TYPE = re.compile("step types?")
_LANE = re.compile("(env|environment|joint|motor|robot|arm|agent|sensor|topic|type|name)( (name|id|idx|index))?")
_COUNTER = re.compile("(step|frame|timestep|time step)s?( (index|idx|id))?|t")
_CLOCK = re.compile(
    rf"(({EPISODE}|elapsed|sim|rel|relative) )?(ts?|times?|(time ?)?stamps?)( (s|secs?|seconds|[mun]s))?"
)
_SERIES = re.compile(
    "(task|session|scene|subject|operator|user|condition)( (name|id|index|idx))?|(language )?instruction"
)
_FEWEST_STEPS = 5
_PAUSE_S, _PAUSE_STEPS = 5, 50
_LEAP = 5  # Times the state's large steps elsewhere.


class EndToEndFile(ArrayFile):
    def by_rows(
        self, chosen: str | None, stated: Arrays, *, is_one: bool, is_numbered: bool
    ) -> list[EpisodeArrays] | None:
        """One of many numbered files may repeat what the whole run was set to, such as `num_episodes`."""
        rows, columns = self._table()
        marks = [] if chosen is None else [chosen] if chosen in columns else chosen.split("+")
        lists, numbers = EpisodeLists.among(self, rows, stated), list[int]()
        if chosen is None:
            if rows < 2:
                return None
            self._refuse_interleaved(columns)
            listed = (EpisodeLists.among(self, rows, {}) if is_one else lists).starts(self, rows)
            starts, numbers = self._starts(rows, columns, is_one) if listed is None else (listed, [])
            if not (starts or numbers or is_numbered):
                starts = lists.unnamed_starts(self, rows)
        elif len(marks) > 1 and set(marks) <= set(columns):
            starts = sorted({start for name in marks for start in self._starts_by(name)[0]})
        elif chosen in columns:
            starts, numbers = self._starts_by(chosen)
        elif not (starts := lists.starts_by(chosen, rows) if chosen in lists.arrays else []):
            layouts = [WHOLE, NAMED, EPISODES_FIRST, STEPS_FIRST, CHANNELS_FIRST, *columns]
            raise SourceError(f"{self.location}: the rig's layout {chosen} is not known. {suggestion(chosen, layouts)}")
        used = rows if starts else lists.rows_used(self, rows)
        if not starts and used == rows:
            return None
        count = len(starts) + 1
        self.refuse_many(count)
        # An array may also have the final observation of each episode, or of the last one alone.
        extras = {
            n: a.shape[0] - rows for n, a in self.arrays.items() if a.shape and a.shape[0] - rows in (0, 1, count)
        }
        episodes, rest = [], self.arrays.keys() - extras.keys()
        for n, (start, stop) in enumerate(pairwise([0, *starts, used])):
            plain, longer = (slice(start, stop),), (slice(start + n, stop + n + 1),)
            own = {
                name: ArraySlice(self.arrays[name], longer if more == count else plain) for name, more in extras.items()
            }
            episodes.append(self.episode(numbers[n] if numbers else n, own, rest, n, count))
        return episodes

    def _table(self) -> tuple[int, list[str]]:
        """How many rows it has, and the arrays with one value in each."""
        lengths = [self.arrays[name].shape[0] for name in self.mains()[:1]]
        rows = max(lengths or [array.shape[0] for array in self.arrays.values() if array.shape], default=0)
        return rows, [name for name, array in self.arrays.items() if array.shape in ((rows,), (rows, 1))]

    def refuse_unmarked(self, fewest_pauses: int) -> None:
        """Where no usual mark divides it, but something suggests that it holds several episodes."""
        rows, columns = self._table()
        if rows < 2 * _FEWEST_STEPS or any(name in columns for name in self.matching(INDEX)):
            return
        for name in (name for name in self.matching(_CLOCK) if name in columns):
            if len(pauses := _pauses_s(self.read(name).ravel(), name)) >= fewest_pauses:
                question = f"whether episodes end where {name} pauses, for {min(pauses.values()):.3g} s or more"
                readings = {**self._readings(name), WHOLE: "one episode"}
                error = self.ambiguous(question, readings)
                error.args += (f"Or give --cut gap:{_PAUSE_S}, which divides it at every such pause.",)
                raise error
        marks = {}
        for name in (name for name in columns if not is_signal(name)):
            if 0 < len(_changes(self.read(name).ravel())) <= 2 * rows // _FEWEST_STEPS:
                with suppress(SourceError):
                    marks[name] = self._starts_by(name)[0]
        if names := self._at_leaps(marks, rows):
            question = f"whether episodes end where {some_of(names)} changes and the state leaps"
            raise self.ambiguous(question, {**self._readings(*names), WHOLE: "one episode"})

    def _at_leaps(self, marks: dict[str, list[int]], rows: int) -> list[str]:
        """The marks at most of whose starts the state leaps, as at a reset."""
        marks = {name: own for name, own in marks.items() if own and min(np.diff([0, *own, rows])) >= _FEWEST_STEPS}
        states = [name for name in self.mains()[-1:] if self.arrays[name].shape[0] == rows]
        if not (marks and states):
            return []
        values = np.nan_to_num(self.read(states[0]).reshape(rows, -1).astype(np.float64), posinf=0, neginf=0)
        steps = np.abs(np.diff(values, axis=0)) / (np.ptp(values, axis=0) + 1e-12)
        is_leap = steps > _LEAP * np.quantile(steps, 0.9, axis=0) + 1e-3
        # One channel, such as a gripper or a goal, may leap at any time.
        is_reset = np.append(False, 2 * is_leap.sum(axis=1) > max(np.ptp(values, axis=0).astype(bool).sum(), 2))
        return [name for name, starts in marks.items() if is_reset[starts].mean() > 0.5]

    def _refuse_interleaved(self, columns: list[str]) -> None:
        """A table with a row for each joint, or for each environment, at every step."""
        clocks = [name for name in self.matching(_CLOCK) + self.matching(_COUNTER) if name in columns]
        for name in (name for name in self.matching(_LANE) if name in columns):
            lanes = self.read(name).ravel()
            if lanes.dtype.kind in "biuf" and all(
                2 * len(_changes(self.read(c).ravel())) >= len(lanes) for c in clocks
            ):
                continue
            if len(set(map(str, lanes))) <= len(lanes) // 2 < len(_changes(lanes)):
                remedy = f"Give each {name} columns of its own, or sort the rows by it if each has its own episodes."
                raise self.unclear(f"which rows are steps, since it has a row for each {name} in turn", remedy)

    def _starts(self, rows: int, columns: list[str], is_one: bool) -> tuple[list[int], list[int]]:
        """The first row of each episode after the first, and the episodes' numbers if they have any."""

        def columns_like(*patterns: re.Pattern[str]) -> list[str]:
            return [name for pattern in patterns for name in self.matching(pattern) if name in columns]

        clocks = {} if is_one else {name: _restarts(self.read(name).ravel()) for name in columns_like(_CLOCK)}
        clock, restarts = max(clocks.items(), key=lambda entry: len(entry[1]), default=("", list[int]()))
        # A sequence's number may also count the messages.
        runs = (name for name in columns_like(_SEQUENCE) if _has_runs(self.read(name).ravel()))
        indexes = columns_like(INDEX) or ([] if is_one else list(runs))
        marked = [self._numbered(name, columns_like(_SERIES), restarts) for name in indexes]
        if marked or is_one:
            starts, numbers = max(marked, key=lambda found: len(found[0]), default=([], []))
            if _apart(restarts, starts):
                index = indexes[marked.index((starts, numbers))]
                question = f"where its episodes end, since {clock} starts again within one {index}"
                raise self.ambiguous(question, self._readings(index, f"{index}+{clock}"))
            return starts, numbers
        for name in columns_like(_FIRST, STARTS, _STEP_TYPE, _COUNTER):
            values = self._flags(name)
            if values.dtype.kind in "biuf" and name in columns_like(_COUNTER):
                jumps = np.flatnonzero(np.diff(values.astype(np.float64)) != 1) + 1
                if 0 < 2 * len(jumps) < rows and np.all(values[jumps] == values[0]):
                    return jumps.tolist(), []
            elif are_flags(values) and values[0] and not values.all():
                return self._starts_by(name)
        flags = {name: values for name in columns_like(DONE, ENDS) if are_flags(values := self._flags(name))}
        for name in columns_like(_FIRST, _GOES_ON):  # Such a name can mean other things, unless it fits the file's end.
            values = self._flags(name)
            if are_flags(values) and not values[0] and (values[-1] or "done" in name):
                flags[name] = values
        for name in (name for name in columns_like(PADDED) if are_flags(self._flags(name))):
            if padded := [start for start in self._starts_by(name)[0] if not self._flags(name)[:start].all()]:
                return padded, []
        each = {name: starts_after(values.astype(bool)) for name, values in flags.items()}
        if None in each.values():
            question = "where its episodes end, since a done flag stays on for several steps and then goes off"
            raise self.ambiguous(question, {**self._readings(*flags), WHOLE: "one episode"})
        starts = sorted({start for own in each.values() for start in own or ()})
        if len(restarts) == 1 and not starts:
            question = f"whether {clock} starts again for a second episode, or because a clock was reset"
            raise self.ambiguous(question, {**self._readings(clock), WHOLE: "one episode"})
        return sorted([*starts, *_apart(restarts, starts)]), []

    def _flags(self, name: str) -> NDArray[Any]:
        """A column, with dm_env's step types as flags of first steps, and `not_done` as `done`."""
        values = self.read(name).ravel()
        is_turned = name in self.matching(_STEP_TYPE) or (name in self.matching(_GOES_ON) and are_flags(values))
        return np.asarray(values == 0) if is_turned else values

    def _readings(self, *layouts: str) -> dict[str, str]:
        """How many episodes each layout of marks gives."""
        marks = {layout: [layout] if layout in self.arrays else layout.split("+") for layout in layouts}
        starts = {layout: {row for name in own for row in self._starts_by(name)[0]} for layout, own in marks.items()}
        return {layout: count_of(len(rows) + 1, "episode") for layout, rows in starts.items()}

    def _numbered(self, name: str, series: list[str], restarts: list[int]) -> tuple[list[int], list[int]]:
        """By a column of episode numbers, which may start again for each task or other of the `series`."""
        values, (starts, numbers) = self.read(name).ravel(), self._starts_by(name)
        keys = [values]
        for other in series:
            labels = self.read(other).ravel()
            changes = _changes(labels)
            inside = set(changes) - set(starts)
            if inside <= set(restarts):
                keys.append(labels)
            elif starts and np.all(values[changes] == values[0]):
                question = f"where its episodes end, since {other} changes within one {name}"
                raise self.ambiguous(question, self._readings(f"{other}+{name}", name))
        every = sorted({start for key in keys for start in _changes(key)})
        names = set(zip(*(key[[0, *every]].tolist() for key in keys), strict=True))
        if len(names) <= len(every) and every != restarts:
            question = f"where its episodes end, since the rows of each {name} do not follow one another"
            raise self.ambiguous(question, {**self._readings(name), WHOLE: "one episode"})
        return every, numbers if every == starts else []

    def _starts_by(self, name: str) -> tuple[list[int], list[int]]:
        """By a column of times or of flags, or one that says which episode each row is of."""
        values = self._flags(name)
        if name in self.matching(_CLOCK) + self.matching(_COUNTER) and values.dtype.kind in "iuf":
            falls = (np.flatnonzero(values[1:] < values[:-1]) + 1).tolist()
            return _restarts(values) or falls or list(_pauses_s(values, name)), []
        is_usual = any(name in self.matching(one) for one in (DONE, ENDS, STARTS, PADDED, VALID, _FIRST, _GOES_ON))
        is_label = name in self.matching(INDEX) + self.matching(_SERIES) or (not is_usual and _has_runs(values))
        if not is_label and are_flags(values):
            is_on = values.astype(bool)
            is_first = name in self.matching(STARTS) + self.matching(_STEP_TYPE)
            is_first |= name in self.matching(_FIRST) and (is_on[0] or not is_on[-1])
            is_first |= not is_usual and is_on[0] and not is_on[-1]
            return (np.flatnonzero(is_on[1:] & ~is_on[:-1] if is_first else is_on[:-1] & ~is_on[1:]) + 1).tolist(), []
        starts = _changes(values)
        names = values[[0, *starts]].tolist()
        is_distinct = len(set(names)) == len(names)
        if len(names) == len(values) or (not is_distinct and 2 * len(names) > len(values)):
            sorting = "" if is_distinct else f"; or else sort the rows by {name}"
            question = f"where its episodes end, since {name} changes from row to row"
            raise self.ambiguous(question, {WHOLE: f"one episode{sorting}"})
        is_numbered = values.dtype.kind in "iuf" and all(0 <= number < 1e9 and not number % 1 for number in names)
        return starts, list(map(int, names)) if is_numbered and is_distinct else []


def _has_runs(values: NDArray[Any]) -> bool:
    """Whether it changes, and keeps each value for as long as an episode lasts."""
    changes = _changes(values)
    return bool(changes) and np.diff([0, *changes, len(values)]).min() >= _FEWEST_STEPS


def _pauses_s(times: NDArray[Any], name: str) -> dict[int, float]:
    """By the row that follows each. None, if a fault of the clock could have made them."""
    if times.dtype.kind not in "iuf" or not np.all(times[1:] >= times[:-1]) or not (step := typical_step(times)):
        return {}
    ticks, steps = TICKS_PER_SECOND[time_unit(times, name)], np.diff(times.astype(np.float64))
    rows = np.flatnonzero(steps > max(_PAUSE_S * ticks, _PAUSE_STEPS * step)) + 1
    return {int(row): steps[row - 1] / ticks for row in rows if _FEWEST_STEPS <= row <= len(times) - _FEWEST_STEPS}


def _changes(values: NDArray[Any]) -> list[int]:
    return [int(row) + 1 for row in np.flatnonzero(values[1:] != values[:-1])]


def _restarts(times: NDArray[Any]) -> list[int]:
    """The rows at which a clock is back at its first value and runs on from there, as after no glitch or padding."""
    if times.dtype.kind not in "iuf":
        return []
    times = np.where(np.isfinite(times), times, np.nan)
    steps = np.diff(times)
    if not (steps < 0).any() or not (steps > 0).any():
        return []
    step, drops, onward = np.median(steps[steps > 0]), -steps[:-1], steps[1:]
    is_back = (drops > 3 * step) & (np.abs(times[1:-1] - times[0]) <= 3 * step)
    return [int(row) + 1 for row in np.flatnonzero(is_back & (onward > 0) & (2 * onward < drops))]


def _apart(rows: Iterable[int], starts: Iterable[int]) -> list[int]:
    """Those that are not at one of the `starts`, or next to it as after a final observation."""
    near = {start + offset for start in starts for offset in (-1, 0, 1)}
    return [row for row in rows if row not in near]
