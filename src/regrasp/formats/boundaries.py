"""Which axis of a file's arrays is time, and where its episodes begin and end.

What the file says is followed. Where it allows several readings it is refused, until a rig's `layout` chooses.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.arrays import MAX_ATTRIBUTE_VALUES, is_pictures, refuse_oversized
from regrasp.formats.roles import guess_role, names_a_device, natural_key, precedence
from regrasp.formats.selections import ArraySlice, EpisodeArrays, Index, StoredArray
from regrasp.model.channels import vocabulary, words
from regrasp.model.errors import SourceError, UnclearLayoutError
from regrasp.model.stream import Role
from regrasp.model.wording import count_of, some_of, suggestion

MAX_EPISODES = 1_000_000
WHOLE, NAMED, CHANNELS_FIRST = "whole", "named", "channels_first"
EPISODES_FIRST, STEPS_FIRST = "episodes_first", "steps_first"
_MARKED = "marked"  # One episode, or several end to end if an array marks them.

_EPISODE = "(?:episode|ep|demo|demonstration|traj|trajectory|rollout|trial|run)"
_INDEX = re.compile(rf"{_EPISODE}s?( (index|indices|idx|ids?|num|number|no))?")
_ENDS = re.compile(rf"{_EPISODE} ends?( (idxs?|indices))?")
_STARTS = re.compile(rf"{_EPISODE} starts?( (idxs?|indices))?")
_LENGTHS = re.compile(rf"({_EPISODE} |seq )?(lens?|lengths?)")
_FIRST = re.compile("is first|first")
_DONE = re.compile("(is |next )?(dones?|terminals?|terminated|terminations?|truncated|truncations?|timeouts?|last)")
_COUNTER = re.compile("(step|frame|timestep|time step)s?( (index|idx|id))?|t")
_CLOCK = re.compile(
    rf"(({_EPISODE}|elapsed|sim|rel|relative) )?(t|times?|(time ?)?stamps?)( (s|secs?|seconds|[mun]s))?"
)
_SERIES = re.compile(
    "(task|session|scene|subject|operator|user|condition)( (name|id|index|idx))?|(language )?instruction"
)
_STEP = re.compile("(?<![a-z])((time)?step|frame|t)s?[_/-]?[0-9]", re.I)
_VALID = re.compile("(is )?valids?( mask)?")
_NUMBER = re.compile(rf"(?P<word>(?<![a-z]){_EPISODE}[_-]?)?(?P<number>[0-9]{{1,7}})(?![a-z0-9])", re.I)
_ONE_EPISODE = vocabulary("episode ep demo traj")
_POSE_MATRICES = ((3, 3), (3, 4), (4, 4))
_FEWEST_STEPS, _MOST_CHANNELS = 12, 64

Arrays = Mapping[str, StoredArray]


def is_named_as_episode(name: str) -> bool:
    """As `episode_3.npz` and `demo_0` are."""
    return not _ONE_EPISODE.isdisjoint(words(name)) and bool(re.search("[0-9]", re.sub(r"\.\w+$", "", name)))


def divide(location: str, arrays: Arrays, layout: str | None, *, name: str = "") -> list[EpisodeArrays] | None:
    """The episodes in these arrays; `None` if they are one episode with a row for each step, as they stand.

    Args:
        layout: A rig's choice: one of the layouts above, or the arrays that mark the episodes, joined by `+`.
        name: Of the file or group. If that says that it is one episode, a done flag in it ends none.
    """
    file, is_one = _ArrayFile(location, arrays), any(map(is_named_as_episode, name.split("/")))
    if not layout:
        refuse_steps(location, name, arrays)
    layout = layout or file.layout(is_one)
    if layout == WHOLE:
        return None
    if layout == CHANNELS_FIRST:
        return [EpisodeArrays.whole(arrays, is_transposed=True)]
    if layout == NAMED:
        episodes = file.by_name()
    elif layout in (EPISODES_FIRST, STEPS_FIRST):
        episodes = file.by_axis(int(layout == STEPS_FIRST))
    else:
        return file.by_rows(is_one, None if layout == _MARKED else layout)
    if not episodes:
        raise SourceError(f'{location}: does not fit the rig\'s layout = "{layout}". {file.listing} Choose another.')
    return episodes


def refuse_steps(location: str, name: str, arrays: Arrays, count: int = 1) -> None:
    """Refuse a file, or the first of `count` groups, that holds one step, whose joints would be taken for time."""
    file = _ArrayFile(location, arrays)
    if file.is_one_step(name, count):
        holder = f"each of its {count:,} sets of arrays seems" if count > 1 else "it seems"
        remedy = "Stack each episode's steps, as np.stack does, so that every array has a row for each step."
        raise file.unclear(f"which axis is time, and {holder} to hold a single step", remedy, kind="steps")


@dataclass(frozen=True)
class _ArrayFile:
    location: str
    arrays: Arrays

    def layout(self, is_one: bool) -> str:
        if sets := self._named_sets():
            used, first = {path for own in sets.values() for path in own.values()}, next(iter(sets.values()))
            own = {name: array for name, array in self.arrays.items() if name not in used}
            own |= {name: self.arrays[path] for name, path in first.items()}
            refuse_steps(self.location, next(iter(first.values())), own, len(sets))
            return self._named_or_whole(sets)
        if not (shapes := [self.arrays[name].shape for name in self._mains()]):
            return _MARKED
        if len(shapes[0]) == 3 and all(len(shape) >= 3 for shape in shapes) and shapes[0][1:] not in _POSE_MATRICES:
            return self._stacked_layout(*shapes[0][:2], is_one)
        if all(len(shape) == 2 and 0 < shape[0] <= _MOST_CHANNELS and shape[0] < shape[1] for shape in shapes):
            return self._wide_layout(shapes)
        return _MARKED

    def is_one_step(self, name: str, count: int) -> bool:
        shapes = [self.arrays[main].shape for main in self._mains()]
        sizes = [shape[0] for shape in shapes if len(shape) == 1 and 0 < shape[0] <= _MOST_CHANNELS]
        is_named = bool(_STEP.search(name))
        if not sizes:
            return is_named and bool(shapes) and all(shape[0] == 1 for shape in shapes)
        tables = (array.shape[0] for array in self.arrays.values() if len(array.shape) == 2)
        if any(map(self._has_steps, sizes)) or any(rows - sizes[0] in (0, 1) for rows in tables):
            return False
        if is_named or max(sizes) - min(sizes) > 1:
            return True
        is_numbered = count > sizes[0] and not is_named_as_episode(name)
        return len(sizes) == len(shapes) and (is_numbered or (len(sizes) == 2 and sizes[0] < _FEWEST_STEPS))

    @property
    def listing(self) -> str:
        shapes = (f"{name} {list(self.arrays[name].shape)}" for name in sorted(self.arrays, key=natural_key))
        return f"It holds {some_of(shapes, 12)}."

    def _ambiguous(self, question: str, readings: Mapping[str, str]) -> SourceError:
        lines = (f'  layout = "{layout}"  # {meaning}.' for layout, meaning in readings.items())
        return self.unclear(question, 'Give --rig a file with name = "my_robot" and one of these lines:', *lines)

    def unclear(self, question: str, *remedy: str, kind: str = "") -> SourceError:
        error = UnclearLayoutError(f"{self.location}: does not say {question}. {self.listing}", *remedy)
        error.question = kind or question
        return error

    def _with_role(self, role: Role) -> list[str]:
        return [
            name
            for name, array in self.arrays.items()
            if array.shape
            and guess_role(name) is role
            and array.dtype.kind in "biuf"
            and not is_pictures(name, array.shape, array.dtype)
        ]

    def _mains(self) -> list[str]:
        """The main action and the main state, where there are such."""
        found = map(self._with_role, (Role.ACTION, Role.STATE))
        return [min(own, key=lambda name: (precedence(name), -prod(self.arrays[name].shape))) for own in found if own]

    def _matching(self, pattern: re.Pattern[str]) -> list[str]:
        """The arrays whose own names, without their groups', are such."""
        return [name for name in self.arrays if pattern.fullmatch(" ".join(words(name.rpartition("/")[2])))]

    def _read(self, name: str, index: Index = ()) -> NDArray[Any]:
        selection = ArraySlice(self.arrays[name], index)
        refuse_oversized(name, selection.shape, selection.array.dtype.itemsize, is_camera=False)
        return np.asarray(selection.read())

    def _has_steps(self, *shape: int) -> bool:
        """Whether times, rewards or flags have just this shape, or pictures do."""
        return any(
            array.shape[:-3] == shape
            if is_pictures(name, array.shape[-4:], array.dtype) and len(array.shape) > 3
            else array.shape in (shape, (*shape, 1)) and guess_role(name) is Role.LABEL
            for name, array in self.arrays.items()
        )

    # Episodes by name: `actions_3`, `actions/3`, `ep3_actions`, `pick/demo_3/actions`, `pick/actions`.

    def _named_sets(self) -> dict[str, dict[str, str]]:
        """For each would-be episode, its arrays by the names that they have within it."""
        leads = set(self._with_role(Role.ACTION) or self._with_role(Role.STATE) or self.arrays)
        if len(leads) < 2:
            return {}
        groups = {name.rpartition("/")[0] for name in leads if precedence(name.rpartition("/")[2]) == 0}
        groups = {g for g in groups if g and guess_role(g.rpartition("/")[2]) not in (Role.STATE, Role.ACTION)}
        for places in (_by_group(self.arrays, groups), _by_number(self.arrays)):
            sets: dict[str, dict[str, str]] = defaultdict(dict)
            for path, key, name in places:
                sets[key][name] = path
            sets = {key: own for key, own in sets.items() if not leads.isdisjoint(own.values())}
            shared = leads.difference(*(own.values() for own in sets.values()))
            if len(sets) > 1 and not any(precedence(name) == 0 for name in shared):
                return {key: sets[key] for key in sorted(sets, key=natural_key)}
        return {}

    def _named_or_whole(self, sets: Mapping[str, Mapping[str, str]]) -> str:
        shapes = [self.arrays[min(own.items(), key=_lead_rank)[1]].shape for own in sets.values()]
        lengths, used = {shape[:1] for shape in shapes}, {path for own in sets.values() for path in own.values()}
        if all(is_named_as_episode(key) or _INDEX.fullmatch(" ".join(words(key)[-1:])) for key in sets):
            return NAMED
        if not self._mains() or (len(lengths) == 1 and all(prod(shape[1:]) == 1 for shape in shapes)):
            return _MARKED  # Each is one channel.
        if len(lengths) > 1:
            return NAMED
        shared = [name for name, array in self.arrays.items() if name not in used and array.shape[:1] in lengths]
        if any(guess_role(name) is Role.STATE for name in shared):
            return _MARKED
        if len(sets) > 2 and not shared:
            return NAMED
        readings = {NAMED: f"{len(sets):,} episodes: {some_of(sets)}", WHOLE: "one episode, as of several arms"}
        raise self._ambiguous("whether its sets of arrays are episodes or parts of one", readings)

    def by_name(self) -> list[EpisodeArrays]:
        sets = self._named_sets()
        used = {path for own in sets.values() for path in own.values()}
        numbers = [int(found[-1]) if (found := re.findall("[0-9]{1,7}", key)) else -1 for key in sets]
        numbers = numbers if len(set(numbers) - {-1}) == len(sets) else list(range(len(sets)))
        rest = [name for name in self.arrays if name not in used]
        episodes = []
        for position, (number, own) in enumerate(zip(numbers, sets.values(), strict=True)):
            steps = self.arrays[min(own.items(), key=_lead_rank)[1]].shape[:1]
            timed = {name: ArraySlice(self.arrays[name]) for name in rest if self.arrays[name].shape[:1] == steps}
            selections = timed | {name: ArraySlice(self.arrays[path]) for name, path in own.items()}
            episodes.append(self._episode(number, selections, set(rest) - set(timed), position, len(sets)))
        return episodes

    def _episode(
        self, number: int, selections: Mapping[str, ArraySlice], rest: Iterable[str], position: int, count: int
    ) -> EpisodeArrays:
        """Of the `rest`, an array has an entry for each of `count` episodes, describes them all, or is left out."""
        fields, left_out = {}, {}
        for name in sorted(rest):
            array = self.arrays[name]
            if array.shape[:1] == (count,) and prod(array.shape[1:]) <= MAX_ATTRIBUTE_VALUES:
                fields[name] = ArraySlice(array, (position,))
            elif prod(array.shape) <= MAX_ATTRIBUTE_VALUES:
                fields[name] = ArraySlice(array)
            else:
                left_out[name] = f"has shape {list(array.shape)}, which fits neither the steps nor the episodes"
        return EpisodeArrays(number, {**fields, **selections}, left_out)

    # Episodes along an axis.

    def _wide_layout(self, shapes: list[tuple[int, ...]]) -> str:
        """For matrices that have more columns than rows."""
        (rows, columns), (other_rows, other_columns) = shapes[0], shapes[-1]
        if abs(columns - other_columns) > 1 or self._has_steps(rows):
            return _MARKED
        if self._has_steps(columns) or self._has_steps(1, columns):
            return CHANNELS_FIRST
        if columns <= _MOST_CHANNELS:
            return _MARKED
        if abs(rows - other_rows) > 1:
            return CHANNELS_FIRST
        readings = {CHANNELS_FIRST: f"{columns:,} steps of {rows} channels", WHOLE: f"{rows} steps of {columns:,}"}
        raise self._ambiguous("which axis is time", readings)

    def _stacked_layout(self, outer: int, inner: int, is_one: bool) -> str:
        if inner <= 1 or not outer:
            return _MARKED
        has_lengths = any(self.arrays[name].shape == (outer,) for name in self._matching(_LENGTHS))
        if has_lengths or outer < _FEWEST_STEPS <= inner:
            return EPISODES_FIRST
        sample = self._read(self._mains()[-1], (slice(0, 8), slice(0, 8))).astype(np.float64)
        across, along = (np.abs(np.diff(np.nan_to_num(sample), axis=axis)).sum() for axis in (0, 1))
        # A robot moves less from one step to the next than from one episode to another.
        if inner >= _FEWEST_STEPS and (4 * along < across or (self._has_steps(inner) and inner != outer)):
            return EPISODES_FIRST
        is_time_first = outer >= _FEWEST_STEPS and (inner < _FEWEST_STEPS or 4 * across < along)
        if is_time_first and self._has_steps(outer, inner):
            return STEPS_FIRST
        if is_time_first and (is_one or self._has_steps(outer)):
            return _MARKED
        raise self._ambiguous(
            "which axis is time and which counts episodes",
            {
                EPISODES_FIRST: f"{count_of(outer, 'episode')} of {inner:,} steps",
                STEPS_FIRST: f"{inner:,} environments side by side, for {outer:,} steps",
                WHOLE: f"one episode of {outer:,} steps",
            },
        )

    def by_axis(self, axis: int) -> list[EpisodeArrays]:
        """`axis` counts episodes, or environments that each run several. The other of the first two is time."""
        mains = self._mains() or sorted(self.arrays, key=lambda name: -prod(self.arrays[name].shape))[:1]
        if not mains or any(len(self.arrays[name].shape) < 2 for name in mains):
            return []
        count, steps = (self.arrays[mains[0]].shape[n] for n in (axis, 1 - axis))
        self._refuse_many(count)
        sizes = {n: a.shape[1 - axis] for n, a in self.arrays.items() if len(a.shape) > 1 and a.shape[axis] == count}
        stacked = {name: size - steps for name, size in sizes.items() if size - steps in (0, 1)}
        shared = [n for n, array in self.arrays.items() if array.shape == (steps,) and (axis or steps != count)]

        def lanes(name: str) -> NDArray[Any]:
            return np.moveaxis(self._read(name), axis, 0)[:, :steps].reshape(count, steps, -1)

        is_used = np.zeros((count, steps), bool)  # Short episodes are padded with zeros or NaN.
        for name in stacked.keys() & mains:
            is_used |= np.nan_to_num(lanes(name)).any(axis=2)
        for name in stacked.keys() & self._matching(_VALID):
            is_used[:] = lanes(name).astype(bool).all(axis=2)
        lengths = steps - is_used[:, ::-1].argmax(axis=1)
        for name in (name for name in self._matching(_LENGTHS) if self.arrays[name].shape == (count,)):
            lengths = self._whole_numbers(name, steps)
        flags = [lanes(name).astype(bool).any(axis=2) for name in stacked.keys() & self._matching(_DONE)]
        is_done = np.any([np.zeros_like(is_used), *flags], axis=0)
        episodes: list[EpisodeArrays] = []
        rest = self.arrays.keys() - stacked.keys() - set(shared)
        for lane, length in enumerate(lengths.tolist()):
            for start, stop in pairwise([0, *(_starts_after(is_done[lane, :length]) or ()), length]):
                selections = {name: ArraySlice(self.arrays[name], (slice(start, stop),)) for name in shared}
                for name, extra in stacked.items():
                    rows = slice(start, stop + extra * (stop == length))
                    selections[name] = ArraySlice(self.arrays[name], (rows, lane) if axis else (lane, rows))
                episodes.append(self._episode(len(episodes), selections, rest, lane, count))
            self._refuse_many(len(episodes))
        return episodes

    # Episodes end to end.

    def by_rows(self, is_one: bool, chosen: str | None) -> list[EpisodeArrays] | None:
        lengths = [self.arrays[name].shape[0] for name in self._mains()[:1]]
        rows = max(lengths or [array.shape[0] for array in self.arrays.values() if array.shape], default=0)
        columns = [name for name, array in self.arrays.items() if array.shape in ((rows,), (rows, 1))]
        marks = [] if chosen is None else [chosen] if chosen in columns else chosen.split("+")
        if chosen is not None and not set(marks) <= set(columns):
            layouts = [WHOLE, NAMED, EPISODES_FIRST, STEPS_FIRST, CHANNELS_FIRST, *columns]
            raise SourceError(f"{self.location}: the rig's layout {chosen} is not known. {suggestion(chosen, layouts)}")
        if len(marks) > 1:
            starts, numbers = sorted({start for name in marks for start in self._starts_by(name)[0]}), list[int]()
        else:
            starts, numbers = self._starts_by(marks[0]) if marks else self._starts(rows, columns, is_one)
        if not starts:
            return None
        count = len(starts) + 1
        self._refuse_many(count)
        # An array may also have the final observation of each episode, or of the last one alone.
        extras = {
            n: a.shape[0] - rows for n, a in self.arrays.items() if a.shape and a.shape[0] - rows in (0, 1, count)
        }
        episodes, rest = [], self.arrays.keys() - extras.keys()
        for n, (start, stop) in enumerate(pairwise([0, *starts, rows])):
            plain, longer = (slice(start, stop),), (slice(start + n, stop + n + 1),)
            own = {
                name: ArraySlice(self.arrays[name], longer if more == count else plain) for name, more in extras.items()
            }
            episodes.append(self._episode(numbers[n] if numbers else n, own, rest, n, count))
        return episodes

    def _starts(self, rows: int, columns: list[str], is_one: bool) -> tuple[list[int], list[int]]:
        """The first row of each episode after the first, and the episodes' numbers if they have any."""
        if rows < 2:
            return [], []
        for pattern in (_ENDS, _STARTS, _LENGTHS):
            for name in self._matching(pattern):
                if name not in columns and len(shape := self.arrays[name].shape) == 1 and shape[0] > 1:
                    listed = self._listed_starts(name, pattern, rows)
                    if listed is not None:
                        return listed, []

        def columns_like(*patterns: re.Pattern[str]) -> list[str]:
            return [name for pattern in patterns for name in self._matching(pattern) if name in columns]

        clocks = {} if is_one else {name: _restarts(self._read(name).ravel()) for name in columns_like(_CLOCK)}
        clock, restarts = max(clocks.items(), key=lambda entry: len(entry[1]), default=("", list[int]()))
        marked = [self._numbered(name, columns_like(_SERIES), restarts) for name in columns_like(_INDEX)]
        if marked or is_one:
            starts, numbers = max(marked, key=lambda found: len(found[0]), default=([], []))
            if _apart(restarts, starts):
                index = columns_like(_INDEX)[marked.index((starts, numbers))]
                question = f"where its episodes end, since {clock} starts again within one {index}"
                raise self._ambiguous(question, self._readings(index, f"{index}+{clock}"))
            return starts, numbers
        for name in columns_like(_FIRST, _STARTS, _COUNTER):
            values = self._read(name).ravel()
            if values.dtype.kind in "biuf" and name in columns_like(_COUNTER):
                jumps = np.flatnonzero(np.diff(values.astype(np.float64)) != 1) + 1
                if 0 < 2 * len(jumps) < rows and np.all(values[jumps] == values[0]):
                    return jumps.tolist(), []
            elif _are_flags(values) and values[0] and not values.all():
                return np.flatnonzero(values)[1:].tolist(), []
        flags = {name: values for name in columns_like(_DONE, _ENDS) if _are_flags(values := self._read(name).ravel())}
        each = {name: _starts_after(values.astype(bool)) for name, values in flags.items()}
        if None in each.values():
            question = "where its episodes end, since a done flag stays on for several steps and then goes off"
            raise self._ambiguous(question, {**self._readings(*flags), WHOLE: "one episode"})
        starts = sorted({start for own in each.values() for start in own or ()})
        if len(restarts) == 1 and not starts:
            question = f"whether {clock} starts again for a second episode, or because a clock was reset"
            raise self._ambiguous(question, {**self._readings(clock), WHOLE: "one episode"})
        return sorted([*starts, *_apart(restarts, starts)]), []

    def _readings(self, *layouts: str) -> dict[str, str]:
        """How many episodes each layout of marks gives."""
        marks = {layout: [layout] if layout in self.arrays else layout.split("+") for layout in layouts}
        starts = {layout: {row for name in own for row in self._starts_by(name)[0]} for layout, own in marks.items()}
        return {layout: count_of(len(rows) + 1, "episode") for layout, rows in starts.items()}

    def _numbered(self, name: str, series: list[str], restarts: list[int]) -> tuple[list[int], list[int]]:
        """By a column of episode numbers, which may start again for each task or other of the `series`."""
        values, (starts, numbers) = self._read(name).ravel(), self._starts_by(name)
        keys = [values]
        for other in series:
            labels = self._read(other).ravel()
            changes = _changes(labels)
            inside = set(changes) - set(starts)
            if inside <= set(restarts):
                keys.append(labels)
            elif starts and np.all(values[changes] == values[0]):
                question = f"where its episodes end, since {other} changes within one {name}"
                raise self._ambiguous(question, self._readings(f"{other}+{name}", name))
        every = sorted({start for key in keys for start in _changes(key)})
        names = set(zip(*(key[[0, *every]].tolist() for key in keys), strict=True))
        if len(names) <= len(every) and every != restarts:
            question = f"where its episodes end, since the rows of each {name} do not follow one another"
            raise self._ambiguous(question, {**self._readings(name), WHOLE: "one episode"})
        return every, numbers if every == starts else []

    def _listed_starts(self, name: str, pattern: re.Pattern[str], rows: int) -> list[int] | None:
        is_surely_of_episodes = len(words(name.rpartition("/")[2])) > 1
        if self.arrays[name].dtype.kind not in "iu" and not is_surely_of_episodes:
            return None
        values = self._whole_numbers(name, np.inf)
        ends = (
            np.cumsum(values) if pattern is _LENGTHS else np.append(values[1:], rows) if pattern is _STARTS else values
        )
        ends = ends + int(pattern is _ENDS and ends[-1] == rows - 1)  # Each is then the episode's last row.
        if ends[-1] == rows and np.all(np.diff(ends, prepend=0) > 0) and not (pattern is _STARTS and values[0]):
            return [int(end) for end in ends[:-1]]
        if not is_surely_of_episodes:
            return None
        question = f"where its episodes end, since {name} ({some_of(values)}) does not fit its {rows:,} rows"
        raise self._ambiguous(question, {WHOLE: "one episode, which --cut can divide"})

    def _starts_by(self, name: str) -> tuple[list[int], list[int]]:
        """By a column of times or of flags, or one that says which episode each row is of."""
        values = self._read(name).ravel()
        if name in self._matching(_CLOCK) + self._matching(_COUNTER) and values.dtype.kind in "iuf":
            return _restarts(values) or (np.flatnonzero(values[1:] < values[:-1]) + 1).tolist(), []
        if name not in self._matching(_INDEX) + self._matching(_SERIES) and _are_flags(values):
            is_on = values.astype(bool)
            is_first = name in self._matching(_FIRST) + self._matching(_STARTS)
            return (np.flatnonzero(is_on[1:] & ~is_on[:-1] if is_first else is_on[:-1] & ~is_on[1:]) + 1).tolist(), []
        starts = _changes(values)
        names = values[[0, *starts]].tolist()
        is_distinct = len(set(names)) == len(names)
        if len(names) == len(values) or (not is_distinct and 2 * len(names) > len(values)):
            sorting = "" if is_distinct else f"; or else sort the rows by {name}"
            question = f"where its episodes end, since {name} changes from row to row"
            raise self._ambiguous(question, {WHOLE: f"one episode{sorting}"})
        is_numbered = values.dtype.kind in "iuf" and all(0 <= number < 1e9 and not number % 1 for number in names)
        return starts, list(map(int, names)) if is_numbered and is_distinct else []

    def _whole_numbers(self, name: str, most: float) -> NDArray[np.int64]:
        values = self._read(name)
        if values.dtype.kind not in "iuf" or not np.all((values >= 0) & (values <= most) & (values == values.round())):
            readings = {WHOLE: "one episode, which --cut can divide"}
            raise self._ambiguous(f"where its episodes end, since {name} does not count its steps", readings)
        return values.astype(np.int64)

    def _refuse_many(self, count: int) -> None:
        if count > MAX_EPISODES:
            raise SourceError(f"{self.location}: holds more than the limit of {MAX_EPISODES:,} episodes. Split it.")


def _are_flags(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and bool(np.isin(values, (0, 1)).all())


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


def _starts_after(is_done: NDArray[np.bool_]) -> list[int] | None:
    """A flag that stays on to the end divides nothing. `None` if one stays on and goes off again."""
    starts = np.flatnonzero(is_done[:-1] & ~is_done[1:]) + 1
    if is_done[starts[starts > 1] - 2].any():
        return None
    return [int(start) for start in starts if start < len(is_done) - 1]  # A lone last row is a final observation.


def _lead_rank(entry: tuple[str, str]) -> tuple[bool, bool, int]:
    role = guess_role(entry[0])
    return role is not Role.ACTION, role is not Role.STATE, precedence(entry[0])


def _by_group(paths: Iterable[str], groups: set[str]) -> Iterator[tuple[str, str, str]]:
    """Each array's path, its group, and its name in there."""
    groups = {group for group in groups if not names_a_device(group.rpartition("/")[2])}
    for path in paths:
        places = (path[: slash.start()] for slash in re.finditer("/", path))
        if group := next((place for place in places if place in groups), None):
            yield path, group, path[len(group) + 1 :]


def _by_number(paths: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Each array's path, its number, and its name without it. The 0 of `robot0` or `cam_0` counts no episode."""
    for path in paths:
        found = [m for m in _NUMBER.finditer(path) if m["word"] or not names_a_device(_word_before(path, m.start()))]
        if match := max(reversed(found), key=lambda match: bool(match["word"]), default=None):
            before, after = path[: match.start()].rstrip("_-./"), path[match.end() :]
            name = before + after if before else after.lstrip("_-./")
            yield path, f"{(match['word'] or '').lower()}{int(match['number'])}", name or "values"


def _word_before(path: str, position: int) -> str:
    return match[1] if (match := re.search(r"([A-Za-z]+)[_-]?$", path[:position])) else ""
