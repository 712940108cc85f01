"""Which axis of a file's arrays is time, and where its episodes begin and end.

What the file says is followed. Where it allows several readings it is refused, until a rig's `layout` chooses.

Episodes may be numbered arrays or groups (`actions_3`, `pick/demo_3/actions`; but `robot0` is a part of one). They may
be stacked as (episodes, steps, ...), up to `lengths`, a mark of padding, or zeros or NaN; or as (steps, environments,
...), up to each flag. Observations may have one more row for each episode, and rows of zeros past a stated `num_steps`
are left out. A `layout` may also name the column, list or count that marks the episodes, and `task+episode` divides
wherever either does.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.array_file import (
    CHANNELS_FIRST,
    EPISODES_FIRST,
    NAMED,
    STEPS_FIRST,
    TO_BE_CUT,
    WHOLE,
    ArrayFile,
    Arrays,
    is_chosen,
    starts_after,
)
from regrasp.formats.arrays import is_pictures
from regrasp.formats.end_to_end import EndToEndFile
from regrasp.formats.episode_lists import stated_lists
from regrasp.formats.marks import DONE, EPISODE, INDEX, LENGTHS
from regrasp.formats.padding import is_mark, left_out_by, real_steps
from regrasp.formats.roles import guess_role, is_signal, names_a_device, natural_key, precedence
from regrasp.formats.selections import ArraySlice, EpisodeArrays
from regrasp.model.channels import vocabulary, words
from regrasp.model.errors import SourceError
from regrasp.model.stream import Role
from regrasp.model.wording import count_of, some_of

_MARKED = "marked"  # One episode, or several end to end if an array marks them.

_STEP = re.compile("(?<![a-z])((time)?step|frame|t)s?[_/-]?[0-9]", re.I)
_NUMBER = re.compile(rf"(?P<word>(?<![a-z]){EPISODE}[_-]?)?(?P<number>[0-9]{{1,7}})(?![a-z0-9])", re.I)
_ONE_EPISODE = vocabulary("episode ep demo traj")
_POSE_MATRICES = ((3, 3), (3, 4), (4, 4))
_FEWEST_STEPS, _MOST_CHANNELS = 12, 64


def is_named_as_episode(name: str) -> bool:
    """As `episode_3.npz` and `demo_0` are."""
    return not _ONE_EPISODE.isdisjoint(words(name)) and bool(re.search("[0-9]", re.sub(r"\.\w+$", "", name)))


def divide(
    location: str, arrays: Arrays, layout: str | None, *, name: str = "", attributes: Mapping[str, Any] | None = None
) -> list[EpisodeArrays] | None:
    """The episodes in these arrays; `None` if they are one episode with a row for each step, as they stand.

    Args:
        layout: A rig's choice: a layout such as `WHOLE`, or the arrays that mark the episodes, joined by `+`.
        name: Of the file or group. If that says that it is one episode, a done flag in it ends none.
        attributes: What is stated beside the arrays, such as `episode_lengths`.
    """
    file, is_one = _ShapedFile(location, arrays), any(map(is_named_as_episode, name.split("/")))
    is_cut = layout == TO_BE_CUT
    if layout is None or not is_chosen(layout):
        refuse_steps(location, name, arrays)
        layout = file.layout(is_one)
    if layout == WHOLE:
        return None
    if layout == CHANNELS_FIRST:
        return [EpisodeArrays.whole(arrays, is_transposed=True)]
    if layout == NAMED:
        episodes = file.by_name()
    elif layout in (EPISODES_FIRST, STEPS_FIRST):
        episodes = file.by_axis(int(layout == STEPS_FIRST))
    else:
        is_numbered = is_one or bool(re.search(r"(^|[_/-]|run|trial|rollout)[0-9]+(\.\w+)?$", name))
        chosen = None if layout == _MARKED else layout
        stated = stated_lists(attributes or {})
        flat = EndToEndFile(location, arrays)
        divided = flat.by_rows(chosen, stated, is_one=is_one, is_numbered=is_numbered)
        if not (divided or chosen or is_one or is_cut):
            flat.refuse_unmarked(fewest_pauses=1 + is_numbered)
        return divided
    if not episodes:
        raise SourceError(f'{location}: does not fit the rig\'s layout = "{layout}". {file.listing} Choose another.')
    return episodes


def refuse_steps(location: str, name: str, arrays: Arrays, count: int = 1) -> None:
    """Refuse a file, or the first of `count` groups, that holds one step, whose joints would be taken for time."""
    file = _ShapedFile(location, arrays)
    if file.is_one_step(name, count):
        holder = f"each of its {count:,} sets of arrays seems" if count > 1 else "it seems"
        remedy = "Stack each episode's steps, as np.stack does, so that every array has a row for each step."
        raise file.unclear(f"which axis is time, and {holder} to hold a single step", remedy, kind="steps")


class _ShapedFile(ArrayFile):
    def layout(self, is_one: bool) -> str:
        if sets := self._named_sets():
            used, first = {path for own in sets.values() for path in own.values()}, next(iter(sets.values()))
            own = {name: array for name, array in self.arrays.items() if name not in used}
            own |= {name: self.arrays[path] for name, path in first.items()}
            refuse_steps(self.location, next(iter(first.values())), own, len(sets))
            return self._named_or_whole(sets)
        if not (shapes := [self.arrays[name].shape for name in self.mains()]):
            return _MARKED
        if len(shapes[0]) == 3 and all(len(shape) >= 3 for shape in shapes) and shapes[0][1:] not in _POSE_MATRICES:
            return self._stacked_layout(*shapes[0][:2], is_one)
        if all(len(shape) == 2 and 0 < shape[0] <= _MOST_CHANNELS and shape[0] < shape[1] for shape in shapes):
            return self._wide_layout(shapes)
        return _MARKED

    def is_one_step(self, name: str, count: int) -> bool:
        shapes = [self.arrays[main].shape for main in self.mains()]
        sizes = [shape[0] for shape in shapes if len(shape) == 1 and 0 < shape[0] <= _MOST_CHANNELS]
        is_named = bool(_STEP.search(name))
        if not sizes:
            return is_named and bool(shapes) and all(shape[0] == 1 for shape in shapes)
        tables = (array.shape[0] for array in self.arrays.values() if len(array.shape) == 2)
        if any(map(self.has_steps, sizes)) or any(rows - sizes[0] in (0, 1) for rows in tables):
            return False
        lone = (a.shape for n, a in self.arrays.items() if len(a.shape) == 3 and is_pictures(n, (1, *a.shape), a.dtype))
        if is_named or max(sizes) - min(sizes) > 1 or any(shape[0] - sizes[0] not in (0, 1) for shape in lone):
            return True
        is_numbered = count > sizes[0] and not is_named_as_episode(name)
        is_short = sizes[0] < _FEWEST_STEPS or bool(re.fullmatch(r"[0-9]+\.npz", name))
        return len(sizes) == len(shapes) and (is_numbered or (len(sizes) == 2 and is_short))

    # Episodes by name: `actions_3`, `actions/3`, `ep3_actions`, `pick/demo_3/actions`, `pick/actions`.

    def _named_sets(self) -> dict[str, dict[str, str]]:
        """For each would-be episode, its arrays by the names that they have within it."""
        leads = set(self.with_role(Role.ACTION) or self.with_role(Role.STATE) or self.arrays)
        if len(leads) < 2:
            return {}
        groups = {name.rpartition("/")[0] for name in leads if precedence(name.rpartition("/")[2]) == 0}
        groups = {g for g in groups if g and not is_signal(g.rpartition("/")[2])}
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
        if all(is_named_as_episode(key) or INDEX.fullmatch(" ".join(words(key)[-1:])) for key in sets):
            return NAMED
        if not self.mains() or (len(lengths) == 1 and all(prod(shape[1:]) == 1 for shape in shapes)):
            return _MARKED  # Each is one channel.
        if len(lengths) > 1:
            return NAMED
        shared = [name for name, array in self.arrays.items() if name not in used and array.shape[:1] in lengths]
        if any(guess_role(name) is Role.STATE for name in shared):
            return _MARKED
        if len(sets) > 2 and not shared:
            return NAMED
        readings = {NAMED: f"{len(sets):,} episodes: {some_of(sets)}", WHOLE: "one episode, as of several arms"}
        raise self.ambiguous("whether its sets of arrays are episodes or parts of one", readings)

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
            episodes.append(self.episode(number, selections, set(rest) - set(timed), position, len(sets)))
        return episodes

    # Episodes along an axis.

    def _wide_layout(self, shapes: list[tuple[int, ...]]) -> str:
        """For matrices that have more columns than rows."""
        (rows, columns), (other_rows, other_columns) = shapes[0], shapes[-1]
        if abs(columns - other_columns) > 1 or self.has_steps(rows):
            return _MARKED
        if self.has_steps(columns) or self.has_steps(1, columns):
            return CHANNELS_FIRST
        if columns <= _MOST_CHANNELS:
            return _MARKED
        if abs(rows - other_rows) > 1:
            return CHANNELS_FIRST
        readings = {CHANNELS_FIRST: f"{columns:,} steps of {rows} channels", WHOLE: f"{rows} steps of {columns:,}"}
        raise self.ambiguous("which axis is time", readings)

    def _stacked_layout(self, outer: int, inner: int, is_one: bool) -> str:
        if inner <= 1 or not outer:
            return _MARKED
        has_lengths = any(self.arrays[name].shape == (outer,) for name in self.matching(LENGTHS))
        if has_lengths or outer < _FEWEST_STEPS <= inner:
            return EPISODES_FIRST
        sample = self.read(self.mains()[-1], (slice(0, 8), slice(0, 8))).astype(np.float64)
        across, along = (np.abs(np.diff(np.nan_to_num(sample), axis=axis)).sum() for axis in (0, 1))
        # A robot moves less from one step to the next than from one episode to another.
        if inner >= _FEWEST_STEPS and (4 * along < across or (self.has_steps(inner) and inner != outer)):
            return EPISODES_FIRST
        is_time_first = outer >= _FEWEST_STEPS and (inner < _FEWEST_STEPS or 4 * across < along)
        if is_time_first and self.has_steps(outer, inner):
            return STEPS_FIRST
        if is_time_first and (is_one or self.has_steps(outer)):
            return _MARKED
        raise self.ambiguous(
            "which axis is time and which counts episodes",
            {
                EPISODES_FIRST: f"{count_of(outer, 'episode')} of {inner:,} steps",
                STEPS_FIRST: f"{inner:,} environments side by side, for {outer:,} steps",
                WHOLE: f"one episode of {outer:,} steps",
            },
        )

    def by_axis(self, axis: int) -> list[EpisodeArrays]:
        """`axis` counts episodes, or environments that each run several. The other of the first two is time."""
        mains = self.mains() or sorted(self.arrays, key=lambda name: -prod(self.arrays[name].shape))[:1]
        if not mains or any(len(self.arrays[name].shape) < 2 for name in mains):
            return []
        count, steps = (self.arrays[mains[0]].shape[n] for n in (axis, 1 - axis))
        self.refuse_many(count)
        sizes = {n: a.shape[1 - axis] for n, a in self.arrays.items() if len(a.shape) > 1 and a.shape[axis] == count}
        stacked = {name: size - steps for name, size in sizes.items() if size - steps in (0, 1)}
        shared = [n for n, array in self.arrays.items() if array.shape == (steps,) and (axis or steps != count)]

        def lanes(name: str) -> NDArray[Any]:
            return np.moveaxis(self.read(name), axis, 0)[:, :steps].reshape(count, steps, -1)

        is_used = np.zeros((count, steps), bool)  # Short episodes are padded with zeros or NaN.
        for name in stacked.keys() & mains:
            is_used |= np.nan_to_num(lanes(name)).any(axis=2)
        lengths = steps - is_used[:, ::-1].argmax(axis=1)
        marks = [name for name in sorted(stacked) if is_mark(name) and self.arrays[name].dtype.kind in "biuf"]
        marks = [name for name in marks if prod(self.arrays[name].shape[2:]) == 1 or "valid" in name]
        reals = {name: real for name in marks if not (real := real_steps(name, lanes(name).min(axis=2))).all()}
        if reals.keys() - set(self.matching(DONE)):  # A row of zeros is then real if the mark says so.
            lengths[:] = steps
        for name in (name for name in self.matching(LENGTHS) if self.arrays[name].shape == (count,)):
            lengths = self.whole_numbers(name, steps)
            reals = {name: real for name, real in reals.items() if name not in self.matching(DONE)}
        is_real = np.all([np.arange(steps) < lengths[:, None], *reals.values()], axis=0)
        flags = [lanes(name).astype(bool).any(axis=2) for name in stacked.keys() & self.matching(DONE)]
        is_done = np.any([np.zeros_like(is_used), *flags], axis=0)
        episodes: list[EpisodeArrays] = []
        rest = self.arrays.keys() - stacked.keys() - set(shared)
        for lane in np.flatnonzero(is_real.any(axis=1)).tolist():
            first, length = int(is_real[lane].argmax()), steps - int(is_real[lane, ::-1].argmax())
            starts = (first + start for start in starts_after(is_done[lane, first:length]) or ())
            padding = next((left_out_by(name) for name, real in reals.items() if not real[lane].all()), {})
            for start, stop in pairwise([first, *starts, length]):
                selections = {name: ArraySlice(self.arrays[name], (slice(start, stop),)) for name in shared}
                for name, extra in stacked.items():
                    rows = slice(start, stop + extra * (stop == length))
                    selections[name] = ArraySlice(self.arrays[name], (rows, lane) if axis else (lane, rows))
                episode = self.episode(len(episodes), selections, rest, lane, count)
                episodes.append(replace(episode, left_out={**episode.left_out, **padding}))
            self.refuse_many(len(episodes))
        return episodes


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
