"""The lists and counts, among a file's arrays or attributes, that say how its rows fall into episodes."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from regrasp.formats.array_file import MAX_EPISODES, WHOLE, ArrayFile, Arrays
from regrasp.formats.marks import EPISODE, LENGTHS, plain_name
from regrasp.model.channels import vocabulary, words
from regrasp.model.errors import SourceError
from regrasp.model.wording import count_of, some_of

ENDS = re.compile(rf"{EPISODE} ends?( (idxs?|indices))?")
STARTS = re.compile(rf"{EPISODE} starts?( (idxs?|indices))?")
_BOUNDS = re.compile(rf"{EPISODE}s? (boundar(y|ies)|bounds|offsets?|ptr|ranges?|splits?|start ends?( ids)?)")
_CUTS = re.compile(rf"({EPISODE} )?indices|boundaries|offsets|starts|ends")
_COUNT = re.compile(rf"(num|n|total|number of) ({EPISODE}|trajectorie)s|{EPISODE} count")
_EACH = re.compile(rf"{EPISODE} (len|length|steps)|steps per {EPISODE}")
_USED = re.compile(rf"(num |n )?(steps|samples|frames)|{LENGTHS.pattern}")
_OF_ONE_EPISODE = vocabulary("phase stage subtask skill segment key keyframe waypoint chunk size shape")


def stated_lists(attributes: Mapping[str, Any]) -> Arrays:
    """The attributes that are named as lists or counts of episodes and hold whole numbers, as arrays."""
    patterns = (ENDS, STARTS, _BOUNDS, _COUNT, _EACH, _USED)
    named = (name for name in attributes if any(p.fullmatch(plain_name(str(name))) for p in patterns))
    return {name: numbers for name in named if (numbers := _numbers(attributes[name])) is not None}


class EpisodeLists(ArrayFile):
    """Its arrays are those with no row for each step."""

    @classmethod
    def among(cls, file: ArrayFile, rows: int, stated: Arrays) -> Self:
        return cls(file.location, {**stated, **{n: a for n, a in file.arrays.items() if a.shape[:1] != (rows,)}})

    def starts(self, file: ArrayFile, rows: int) -> list[int] | None:
        """The first row of each episode after the first, by a list whose name says what it is."""
        for pattern in (ENDS, STARTS, LENGTHS, _BOUNDS):
            for name in self.matching(pattern):
                shape, is_sure = self.arrays[name].shape, " " in plain_name(name)
                is_list = shape[1:] in ((), (2,) if pattern is _BOUNDS else ()) and shape[:1] > (1,)
                if not is_list or not (is_sure or self.arrays[name].dtype.kind in "iu"):
                    continue
                if (starts := _starts_in(self.whole_numbers(name, np.inf), pattern, rows)) is not None:
                    return starts
                if is_sure:
                    raise _unfitting(file, f"{name} ({some_of(self.read(name).ravel())})", rows)
        return None

    def unnamed_starts(self, file: ArrayFile, rows: int) -> list[int]:
        """Where nothing else divides the file: by its counts, if they agree. Whatever else could divide it is asked."""
        count, each = (next(iter(self._counts(pattern).items()), ("", 0)) for pattern in (_COUNT, _EACH))
        if count[1] * each[1] == rows:
            return list(range(each[1], rows, each[1]))
        if readings := {n: count_of(len(own) + 1, "episode") for n in self.arrays if (own := self.starts_by(n, rows))}:
            raise file.ambiguous(f"whether {some_of(readings)} divides it", {**readings, WHOLE: "one episode"})
        if count[1] > 1:
            raise _unfitting(file, f"{count[0]} ({count[1]:,})", rows)
        return []

    def starts_by(self, name: str, rows: int) -> list[int]:
        """If this could be a count of equal episodes, their length, or a list of their lengths or of their edges."""
        array = self.arrays[name]
        if number := self._counts(_COUNT, _EACH).get(name):
            steps = rows // number if name in self.matching(_COUNT) else number
            return list(range(steps, rows, steps)) if steps > 1 and not rows % number else []
        is_list = array.shape[1:] in ((), (2,)) and 1 < prod(array.shape) <= min(rows // 2, MAX_EPISODES)
        if not is_list or array.dtype.kind not in "iu" or not _OF_ONE_EPISODE.isdisjoint(words(name)):
            return []
        values = self.read(name).astype(np.int64)
        patterns = [_BOUNDS] if values.ndim == 2 or name in self.matching(_CUTS) else [ENDS]
        return next(filter(None, (_starts_in(values, pattern, rows) for pattern in (*patterns, LENGTHS))), [])

    def rows_used(self, file: ArrayFile, rows: int) -> int:
        """Fewer than all if it says so, and the others were allocated and never filled."""
        for used in self._counts(_USED).values():
            unused = (np.nan_to_num(file.read(name, (slice(used + 1, rows),))) for name in file.mains())
            if 1 < used < rows - 1 and file.mains() and not any(values.any() for values in unused):
                return used
        return rows

    def _counts(self, *patterns: re.Pattern[str]) -> dict[str, int]:
        named = (name for pattern in patterns for name in self.matching(pattern))
        lone = (n for n in named if prod(self.arrays[n].shape) == 1 and self.arrays[n].dtype.kind in "iu")
        return {name: max(int(self.read(name).item()), 0) for name in lone}


def _numbers(value: Any) -> NDArray[Any] | None:
    try:
        numbers = np.asarray(value)
    except ValueError:
        return None
    return numbers if numbers.dtype.kind in "iu" else None


def _unfitting(file: ArrayFile, mark: str, rows: int) -> SourceError:
    question = f"where its episodes end, since {mark} does not fit its {rows:,} rows"
    return file.ambiguous(question, {WHOLE: "one episode, which --cut can divide"})


def _starts_in(values: NDArray[np.int64], pattern: re.Pattern[str], rows: int) -> list[int] | None:
    """`None` if the episodes that they give are not just the file's rows."""
    if values.ndim == 2:
        ends = values[:, 1] + int(values[-1, 1] == rows - 1)
        ends = ends if np.array_equal(values[:, 0], [0, *ends[:-1]]) else np.zeros(1, np.int64)
    elif pattern is LENGTHS:
        ends = np.cumsum(values)
    elif pattern is STARTS:
        ends = np.append(values[1:], rows * (not values[0]))
    else:
        ends = values + int(values[-1] == rows - 1 and values[0] > 0)  # Each is then the episode's last row.
        if pattern is _BOUNDS:  # Either outer edge may be listed.
            ends = np.append(ends[int(not ends[0]) : len(ends) - int(ends[-1] == rows)], rows)
    return [int(end) for end in ends[:-1]] if ends[-1] == rows and np.all(np.diff(ends, prepend=0) > 0) else None
